"""The read options that concern a column's values, and so apply to a file of any format."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from emfdsl.data.files.cells import MISSING_CODE, notes_on_missing
from emfdsl.data.files.numbers import matching, numbers_among
from emfdsl.data.files.options import ReadOptions
from emfdsl.data.files.typed import as_text, to_series
from emfdsl.data.source import Column, Source
from emfdsl.errors import DataError, suggestion
from emfdsl.time.spellings import parse_dates


class Overridden:
    """A file's columns under `missing`, `text`, `dates` and `pivot`."""

    def __init__(self, source: Source, path: Path, options: ReadOptions) -> None:
        for name in options.columns:
            if name not in source.names:
                raise DataError(f"{path.name} has no column `{name}`.", hint=suggestion(name, source.names, "columns"))
        self.path, self.names, self.index_names = path, source.names, getattr(source, "index_names", [])
        self._source, self._options = source, options

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        return {name: self._overridden(column, name) for name, column in self._source.read(names).items()}

    def _overridden(self, column: Column, name: str) -> Column:
        options = self._options
        if options.missing:
            column = _without_codes(column, name, options)
        if name in options.text:
            return Column(_as_written(column.values), column.notes)
        if pattern := dict(options.dates).get(name):
            return _as_dates(column, name, pattern, options.pivot)
        if options.pivot and isinstance(column.values.dtype, pd.CategoricalDtype) and not column.fault:
            try:
                return _as_dates(column, name, "", options.pivot)
            except DataError as doubt:
                return replace(column, fault=str(doubt))
        return column


def _without_codes(column: Column, name: str, options: ReadOptions) -> Column:
    values, words = column.values, options.missing_words
    numbers = [*options.missing_numbers, *numbers_among(pa.array(words, pa.string()), options.decimal or ".")]
    if values.dtype.kind in "iuf":
        numbers += [code for code, label in column.value_labels.items() if label in words]
        # A Python number is compared in the column's own precision.
        coded = np.any([(values == float(number)).to_numpy(bool, na_value=False) for number in numbers], axis=0)
    else:
        value_of_row, distinct = pd.factorize(values)
        texts = _texts(pd.Index(distinct))
        is_code = np.isin(texts.to_pylist(), words) | np.isin(numbers_among(texts, options.decimal or "."), numbers)
        coded = np.append(is_code, False)[value_of_row]
    if not coded.any():
        return column
    notes = (*column.notes, *notes_on_missing(Counter(_as_written(values[coded]).value_counts().to_dict()), name))
    if isinstance(values.dtype, pd.CategoricalDtype):
        return replace(column, values=values.mask(coded).cat.remove_unused_categories(), notes=notes)
    return replace(column, values=to_series(pa.array(values, mask=coded | values.isna().to_numpy()), name), notes=notes)


def _as_written(values: pd.Series) -> pd.Series:
    value_of_row, distinct = pd.factorize(values)
    return as_text(_texts(pd.Index(distinct)).take(pa.array(value_of_row, mask=value_of_row < 0)))


def _texts(values: pd.Index) -> pa.Array:
    """A whole number is written without a point, whatever type holds it."""
    if values.dtype.kind == "f":
        return pa.array([np.format_float_positional(value, trim="-") for value in values.to_numpy()], pa.string())
    return pa.array(list(values.astype(str)), pa.string())


def _as_dates(column: Column, name: str, pattern: str, pivot: int | None) -> Column:
    if column.values.dtype.kind == "M" or isinstance(column.values.dtype, pd.PeriodDtype):
        raise DataError(f"`{name}` is stored as dates, so it has no spelling.", hint="Leave it out of `dates`.")
    written = _as_written(column.values).cat
    is_code = matching(pa.array(list(written.categories), pa.string()), MISSING_CODE)
    written = written.remove_categories(written.categories[is_code]).cat
    dates = parse_dates(written.categories, name, pattern, pivot)
    if dates is None and not pattern:
        return column
    if dates is None:
        raise DataError(f'`{name}` holds no dates of the form "{pattern}".', hint="Check the pattern.")
    return Column(pd.Series(dates.array.take(written.codes.to_numpy(np.intp), allow_fill=True)), column.notes)
