"""A Parquet folder or a Dask DataFrame as blocks, of only the columns and row groups that are needed."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dask.bag
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import delayed

from emfdsl.compiler.comparisons import COMPARISONS, MIRRORED
from emfdsl.data.dask_frames import DaskSource
from emfdsl.data.files.columnar import ParquetFile
from emfdsl.data.frames import PandasSource
from emfdsl.data.labels import EXACT_DIGITS
from emfdsl.data.moments import span_named
from emfdsl.errors import DataError
from emfdsl.language.arguments import constant
from emfdsl.language.nodes import Name, Node, Operation, unchained
from emfdsl.partitioned.blocks import Block, Blocks, stacked

INDEX = "\0index"  # the caller's own, or else the row's number
BLOCK_ROWS = 1_000_000


class Reading(NamedTuple):
    blocks: Blocks
    rows: Callable[[], int]  # with those that were not read, as the condition excludes them all


class _RowGroup(NamedTuple):
    fragment: Any
    first_row: int


def read(source: ParquetFile | DaskSource, names: Sequence[str], where: Node | None = None) -> Reading:
    if isinstance(source, DaskSource):
        frame = source.selected(names)
        converted = [delayed(_from_pandas)(part, names) for part in frame.to_delayed()]
        return Reading(Blocks.of(dask.bag.from_delayed(converted)), frame.__len__)
    dataset, stored = source.whole(), source.stored_names(names)
    bundles, rows = _bundles(dataset, _pushed_down(where, dataset.schema) if where else None)
    reader = functools.partial(_from_parquet, source, dataset.schema, stored)
    return Reading(Blocks.of(dask.bag.from_delayed([delayed(reader)(_Opaque(each)) for each in bundles])), lambda: rows)


class _Opaque:
    """Keeps Dask from searching a list for tasks."""

    def __init__(self, groups: list[_RowGroup]) -> None:
        self.groups = groups


def _bundles(dataset: Any, condition: Any) -> tuple[list[list[_RowGroup]], int]:
    """The row groups that may meet the condition, about `BLOCK_ROWS` rows to a bundle, and all the rows' number."""
    bundles: list[list[_RowGroup]] = [[]]
    row, filled = 0, 0
    wanted_files = {fragment.path for fragment in dataset.get_fragments(condition)}
    for file in dataset.get_fragments():
        chosen = file.subset(condition, dataset.schema) if condition is not None else file
        wanted = {group.id for group in chosen.row_groups} if file.path in wanted_files else set()
        for group in file.row_groups:
            if group.id in wanted:
                if filled and filled + group.num_rows / 2 > BLOCK_ROWS:
                    bundles.append([])
                    filled = 0
                bundles[-1].append(_RowGroup(file.subset(row_group_ids=[group.id]), row))
                filled += group.num_rows
            row += group.num_rows
    return bundles, row


def _pushed_down(where: Node, schema: Any) -> Any:
    """What Parquet's statistics can judge of the condition. It only spares reading: rows are tested in full later."""
    conditions = []
    for part in unchained(where, "and"):
        if isinstance(part, Operation) and set(part.operators) <= {"==", *MIRRORED}:
            for left, (sign, right) in zip(part.operands, part.steps(), strict=False):
                conditions += _bounds(schema, left, sign, right)
                conditions += _bounds(schema, right, MIRRORED.get(sign, sign), left)
    return functools.reduce(operator.and_, conditions) if conditions else None


def _bounds(schema: Any, column: Node, sign: str, other: Node) -> list[Any]:
    if not isinstance(column, Name) or column.name not in schema.names or isinstance(other, Name):
        return []
    kind, field, value = schema.field(column.name).type, pc.field(column.name), constant(other)
    if isinstance(value, float) and pa.types.is_float64(kind):
        return [COMPARISONS[sign](field, value)]
    if (
        isinstance(value, float)
        and pa.types.is_signed_integer(kind)
        and value.is_integer()
        and abs(value) < EXACT_DIGITS
    ):
        return [COMPARISONS[sign](field, int(value))]
    is_dated = pa.types.is_date(kind) or (pa.types.is_timestamp(kind) and not kind.tz)
    if not (is_dated and isinstance(value, str) and (span := span_named(value))):
        return []
    days = span.start_time.floor("D"), span.end_time.floor("D") + pd.Timedelta(days=1)
    first, after = (pa.scalar(day.date() if pa.types.is_date(kind) else day, kind) for day in days)
    return [field >= first] * (sign[0] != "<") + [field < after] * (sign[0] != ">")


def _from_parquet(source: ParquetFile, schema: Any, stored: dict[str, str], bundle: _Opaque) -> list[Block]:
    parts = [schema.empty_table().select(list(stored)).append_column(INDEX, pa.array([], pa.int64()))]
    for fragment, first_row in bundle.groups:
        with source.explaining_failures():
            table = fragment.to_table(schema, list(stored), use_threads=False)
        parts.append(table.append_column(INDEX, pa.array(np.arange(first_row, first_row + table.num_rows))))
    block = stacked(parts)
    columns = [pc.utf8_trim_whitespace(each) if _is_text(each) else each for each in map(_decoded, block.columns)]
    return [pa.table(columns, [*stored.values(), INDEX])]


def _from_pandas(frame: pd.DataFrame, names: Sequence[str]) -> list[Block]:
    source = PandasSource(frame)
    columns = {name: _in_arrow(source.series(name), name) for name in names}
    levels = {str(at): _in_arrow(frame.index.get_level_values(at), "index") for at in range(frame.index.nlevels)}
    index = levels["0"] if len(levels) == 1 else pa.StructArray.from_arrays(list(levels.values()), list(levels))
    return [pa.table(columns | {INDEX: index})]


def index_of(block: Block, names: list[Any]) -> pd.Index:
    if len(names) > 1:
        return pd.MultiIndex.from_arrays([level.to_pandas() for level in block[INDEX].flatten()], names=names)
    return pd.Index(block[INDEX].to_pandas()).set_names(names)


def _in_arrow(values: pd.Series | pd.Index, name: str) -> Any:
    try:
        converted = pa.array(values, from_pandas=True)
    except pa.ArrowException as error:
        raise DataError(f"`{name}` mixes kinds of values: {error}", mend="Give it one type.") from error
    return _decoded(converted.combine_chunks() if isinstance(converted, pa.ChunkedArray) else converted)


def _is_text(values: Any) -> bool:
    return pa.types.is_string(values.type) or pa.types.is_large_string(values.type)


def _decoded(values: Any) -> Any:
    """A dictionary would travel with every piece of a shuffle. One that gives an order must."""
    kind = values.type
    return values.cast(kind.value_type) if pa.types.is_dictionary(kind) and not kind.ordered else values
