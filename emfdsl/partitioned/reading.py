"""A Parquet folder or a Dask DataFrame as blocks, of only the columns and row groups that are needed."""

import copy
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import dask.bag
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import delayed

from emfdsl.data.columns import EXACT_DIGITS, Column
from emfdsl.data.counts import as_decided
from emfdsl.data.files.columnar import ParquetFile, is_narrow
from emfdsl.data.frames import ArrowSource, PandasSource, in_double_precision, with_decision
from emfdsl.data.lazy import DaskSource
from emfdsl.data.missing_codes import Decision, Evidence, evidence_in, without_codes
from emfdsl.errors import DataError
from emfdsl.expressions.comparisons import COMPARISONS, MIRRORED
from emfdsl.language.arguments import constant
from emfdsl.language.nodes import Name, Node, Operation, unchained
from emfdsl.partitioned.blocks import Block, Blocks, stacked
from emfdsl.partitioned.evaluation import decoded, in_arrow, with_values
from emfdsl.time.columns import time_named

INDEX = "\0index"  # the caller's own, or else the row's number
BLOCK_ROWS = 1_000_000
_FIRST_ROWS = 10_000


class Reading(NamedTuple):
    blocks: Blocks
    rows: Callable[[], int]  # with those that were not read, as the condition excludes them all


class _RowGroup(NamedTuple):
    fragment: Any
    first_row: int


def read(source: ParquetFile | DaskSource, names: Sequence[str], where: Node | None = None) -> Reading:
    blocks, rows = _as_stored(source, names, where)
    prepared = source.prepared if isinstance(source, DaskSource) else {}
    known = {name: prepared[name] for name in names if name in prepared}
    decisions = _decisions(source, [name for name in names if name not in known])
    return Reading(blocks.mapped(functools.partial(_without_codes, decisions, known)), rows)


def read_like(new: Any, fitted: Any, names: Sequence[str]) -> Any:
    """The source as new rows of the fitted one, whose columns have decided what is a missing code."""
    if not all(isinstance(each, ParquetFile | DaskSource) for each in (new, fitted)):  # steps have read it already
        return new
    decided = _decisions(fitted, [name for name in names if name in fitted.names])
    source = copy.copy(new)
    source.decisions = {name: Decision(each.uses_codes, codes=None) for name, each in decided.items()}
    return source


def _decisions(source: ParquetFile | DaskSource, names: Sequence[str]) -> dict[str, Decision]:
    """Missing codes are decided once, on whole columns, whatever rows a condition leaves out."""
    if unknown := [name for name in names if name not in source.decisions]:
        evidence = _evident_at_once(source, unknown)
        if unsettled := [name for name in unknown if name not in evidence]:
            evidence |= _as_stored(source, unsettled).blocks.summed(_evidence_in, _added)
        for name in unknown:
            if (decision := evidence[name].decision(name)).fault:
                raise DataError(decision.fault)
            source.decisions[name] = decision
    return {name: source.decisions[name] for name in names}


def _evident_at_once(source: ParquetFile | DaskSource, names: Sequence[str]) -> dict[str, Evidence]:
    """Of the columns that need no pass: their type settles them, or their first rows, or Parquet's statistics."""
    if isinstance(source, DaskSource):
        empty = PandasSource(source.selected(names)._meta)
        kinds = {name: empty.series(name).dtype.kind for name in names}
        settled = {name: Evidence() for name in names if kinds[name] not in "fOU"}
        return settled | _refuted_by_first_rows(source, [name for name in names if kinds[name] == "f"])
    dataset, settled, floats = source.whole(), {}, []
    for stored, name in source.stored_names(names).items():
        kind = dataset.schema.field(stored).type
        if pa.types.is_floating(kind):
            extremes = list(_extremes(dataset, stored))
            evidence = evidence_in(pd.Series(extremes, dtype=float))
            if evidence.refutes or (evidence.supports and all(each is not None and each >= -1 for each in extremes)):
                settled[name] = evidence
            else:
                floats.append(name)
        elif pa.types.is_integer(kind) or pa.types.is_temporal(kind) or pa.types.is_boolean(kind):
            settled[name] = Evidence()
    return settled | _refuted_by_first_rows(source, floats)


def _refuted_by_first_rows(source: ParquetFile | DaskSource, names: Sequence[str]) -> dict[str, Evidence]:
    found = _evidence_in(_as_stored(source, names).blocks.head(_FIRST_ROWS)) if names else {}
    return {name: each for name, each in found.items() if each.refutes}


def _extremes(dataset: Any, stored: str) -> Iterator[float | None]:
    """The least and the greatest value of each row group, or None where the file does not say."""
    for file in dataset.get_fragments():
        metadata = file.metadata
        names = metadata.schema.names
        for group in range(metadata.num_row_groups):
            found = metadata.row_group(group).column(names.index(stored)).statistics if stored in names else None
            if found and found.has_min_max and not isinstance(found.min, bytes):  # as half precision's are
                yield from (found.min, found.max)
            else:
                yield None


def _evidence_in(block: Block) -> dict[str, Evidence]:
    columns = ArrowSource(block).read([name for name in block.column_names if name != INDEX])
    return {name: evidence_in(column.values) for name, column in columns.items()}


def _added(first: dict[str, Evidence], second: dict[str, Evidence]) -> dict[str, Evidence]:
    return {name: first[name] + second[name] for name in first}


def _without_codes(decisions: dict[str, Decision], prepared: dict[str, list[Any]], block: Block) -> Block:
    """The columns of a prepared frame are not judged again."""
    for name, decision in prepared.items():
        empty = ArrowSource(block[:0]).read([name])[name]
        block = with_values(block, with_decision(block.field(name), as_decided(empty, decision)), block[name])
    for name, (uses_codes, codes, notes, _) in decisions.items():
        values = block[name]
        if codes is None or codes:
            column = ArrowSource(block).read([name])[name]
            if (cleared := without_codes(column, name, uses_codes).values) is not column.values:
                values = in_arrow(cleared, name)
        field = with_decision(pa.field(name, values.type), Column(pd.Series(), notes, uses_codes=uses_codes))
        block = with_values(block, field, values)
    return block


def _as_stored(source: ParquetFile | DaskSource, names: Sequence[str], where: Node | None = None) -> Reading:
    if isinstance(source, DaskSource):
        frame = source.selected(names)
        converted = [delayed(_from_pandas)(part, names) for part in frame.to_delayed()]
        return Reading(Blocks.of(dask.bag.from_delayed(converted)), frame.__len__)
    dataset, stored = source.whole(), source.stored_names(names)
    bundles, rows = _bundles(dataset, _pushed_down(where, _exact_fields(dataset)) if where else None)
    reader = functools.partial(_from_parquet, source, dataset.schema, stored)
    tasks = [delayed(functools.partial(reader, each))() for each in bundles]  # Dask would search an argument for tasks
    return Reading(Blocks.of(dask.bag.from_delayed(tasks)), lambda: rows)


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


def _exact_fields(dataset: Any) -> Any:
    """Those whose statistics are of the values that are read, which those in single precision are not."""
    narrow = {field.name for file in dataset.get_fragments() for field in file.physical_schema if is_narrow(field.type)}
    return pa.schema([field for field in dataset.schema if field.name not in narrow])


def _pushed_down(where: Node, schema: Any) -> Any:
    """What Parquet's statistics can judge of the condition. It only spares reading: rows are tested in full later.

    Rows on which it is missing are read, to be counted.
    """
    conditions = []
    for part in unchained(where, "and"):
        if isinstance(part, Operation) and set(part.operators) <= {"==", *MIRRORED}:
            for left, (sign, right) in zip(part.operands, part.steps(), strict=False):
                conditions += _bounds(schema, left, sign, right)
                conditions += _bounds(schema, right, MIRRORED.get(sign, sign), left)
    if not conditions:
        return None
    nulls = (pc.field(name).is_null() for name in dict.fromkeys(where.names()) if name in schema.names)
    return functools.reduce(operator.or_, nulls, functools.reduce(operator.and_, conditions))


def _bounds(schema: Any, column: Node, sign: str, other: Node) -> list[Any]:
    if not isinstance(column, Name) or column.name not in schema.names or isinstance(other, Name):
        return []
    kind, field, value = schema.field(column.name).type, pc.field(column.name), constant(other)
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < EXACT_DIGITS
    if isinstance(value, float) and (pa.types.is_float64(kind) or (is_whole and pa.types.is_signed_integer(kind))):
        bound = COMPARISONS[sign](field, int(value) if pa.types.is_integer(kind) else value)
        if not (is_whole and time_named(str(int(value)))):
            return [bound]
        lowest = 10 ** (len(str(int(value))) - 1)  # a date of other digits is compared as a time, not as a number
        return [bound | (field < lowest) | (field >= 10 * lowest)]
    is_dated = pa.types.is_date(kind) or (pa.types.is_timestamp(kind) and not kind.tz)
    if not (is_dated and isinstance(value, str) and (span := time_named(value))):
        return []
    days = (pd.Timestamp(int(day), unit="D") for day in (span.days[0], span.last_days[0] + 1))
    first, after = (pa.scalar(day.date() if pa.types.is_date(kind) else day, kind) for day in days)
    return {"<": [field < after], ">": [field >= first], "=": [field >= first, field < after]}[sign[0]]


def _from_parquet(source: ParquetFile, schema: Any, stored: dict[str, str], bundle: list[_RowGroup]) -> list[Block]:
    parts = [schema.empty_table().select(list(stored)).append_column(INDEX, pa.array([], pa.int64()))]
    for fragment, first_row in bundle:
        with source.explaining_failures():
            table = source.table_of(fragment, list(stored), use_threads=False)
        parts.append(table.append_column(INDEX, pa.array(np.arange(first_row, first_row + table.num_rows))))
    block = stacked(parts)
    columns = [pc.utf8_trim_whitespace(each) if _is_text(each) else each for each in map(decoded, block.columns)]
    return [pa.table(columns, [*stored.values(), INDEX])]


def _from_pandas(frame: pd.DataFrame, names: Sequence[str]) -> list[Block]:
    source = PandasSource(frame)
    columns = {name: in_arrow(in_double_precision(source.series(name)), name) for name in names}
    levels = {str(at): in_arrow(frame.index.get_level_values(at), "index") for at in range(frame.index.nlevels)}
    index = levels["0"] if len(levels) == 1 else pa.StructArray.from_arrays(list(levels.values()), list(levels))
    return [pa.table(columns | {INDEX: index})]


def index_of(block: Block, names: list[Any]) -> pd.Index:
    if len(names) > 1:
        return pd.MultiIndex.from_arrays([level.to_pandas() for level in block[INDEX].flatten()], names=names)
    return pd.Index(block[INDEX].to_pandas()).set_names(names)


def _is_text(values: Any) -> bool:
    return pa.types.is_string(values.type) or pa.types.is_large_string(values.type)
