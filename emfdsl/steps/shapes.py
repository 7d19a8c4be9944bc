"""The steps that give a table another shape: `append`, `collapse` and `reshape`."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from emfdsl.compiler.derived import definitions_of
from emfdsl.compiler.returns import Library, refuse_mixed_excess_returns
from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import EXACT_DIGITS, Column, Labels, level_text
from emfdsl.data.counts import RowCount
from emfdsl.data.gathered import Gathered, Origin, origins_of, table_of, taken
from emfdsl.data.resources import shortage
from emfdsl.data.table import Table
from emfdsl.errors import DataError, SpecError, counted, listed
from emfdsl.expressions.aggregates import aggregates_in, by_group
from emfdsl.expressions.comparisons import notes_on
from emfdsl.expressions.records import Functions, arguments_of, is_group_call
from emfdsl.expressions.scope import Plan, Scope
from emfdsl.language.nodes import Keyword, Name, Node, call, chain, is_call
from emfdsl.language.steps import Append, Collapse, Long, Wide
from emfdsl.language.terms import Grouping
from emfdsl.numerics.codes import Codes
from emfdsl.steps.names import columns_in
from emfdsl.steps.rows import shown_rows

_MOST_COLUMNS = 100_000


# Stacking


def append(step: Append, table: Table, other: Table, other_name: str) -> Table:
    if not any(name in table for name in other.names):
        hint = f"Columns are matched by name, so `rename` them first. It has {listed(other.names)}."
        raise DataError(f"`{other_name}` has no column in common with the table.", hint=hint)
    made, remarks = Table(_Appended(table, other, other_name)), []
    if lacking := [f"`{name}`" for name in table.names if name not in other]:
        remarks.append(f"the new rows lack {listed(lacking)}")
    if lacking := [f"`{name}`" for name in other.names if name not in table]:
        remarks.append(f"the earlier rows lack {listed(lacking)}")
    return made.following(table, RowCount(str(step), len(table), len(made), tuple(remarks)))


class _Appended:
    def __init__(self, first: Table, second: Table, second_name: str) -> None:
        self._parts = {"the table": first, f"`{second_name}`": second}
        self.names = list(dict.fromkeys([*first.names, *second.names]))
        self.row_count = len(first) + len(second)

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        for table in self._parts.values():
            table.load(names)
        return {name: self._column(name) for name in names}

    def _column(self, name: str) -> Column:
        parts = {}
        for place, table in self._parts.items():
            column = table.column(name) if name in table else Column(pd.Series(np.full(len(table), np.nan)))
            parts[f"`{name}` in {place}"] = column
        return _stacked(parts)


def _stacked(parts: Mapping[str, Column]) -> Column:
    """End to end. The keys are what an error calls them. One with no values takes the others' kind."""
    filled = {name: each for name, each in parts.items() if each.values.notna().any()} or dict(parts)
    kinds = {_kind(each.values): name for name, each in filled.items()}
    if len(kinds) > 1:
        described = ", but ".join(f"{name} holds {kind}" for kind, name in list(kinds.items())[:2])
        hint = "Make them alike first: with `generate`, or with the read options `text`, `dates` and `missing`."
        raise DataError(f"The columns cannot be stacked: {described}.", hint=hint)
    model = next(iter(filled.values()))
    values = [
        each.values if name in filled else taken(model.values, np.full(len(each.values), -1))
        for name, each in parts.items()
    ]
    if "text" in kinds and len({each.dtype for each in values}) > 1:
        levels = (each.astype("category") for each in values)
        alike = [each.cat.rename_categories(each.cat.categories.astype(str)) for each in levels]
        values = [pd.Series(pd.api.types.union_categoricals(alike, ignore_order=True))]
    elif "numbers" in kinds and not all(each.dtype.kind == "b" for each in values):
        values = _long_whole_numbers(values) or list(map(_plain_numbers, values))
    labels = [each.value_labels for each in filled.values()]
    merged = {code: text for each in labels for code, text in each.items()}
    return Column(
        pd.concat(values, ignore_index=True),
        notes=tuple(dict.fromkeys(note for each in parts.values() for note in each.notes)),
        value_labels=merged if all(each.items() <= merged.items() for each in labels) else {},
        fault=next((each.fault for each in parts.values() if each.fault), ""),
        uses_codes=any(each.uses_codes for each in parts.values()),
    )


def _kind(values: pd.Series) -> str:
    dtype = values.dtype.categories.dtype if isinstance(values.dtype, pd.CategoricalDtype) else values.dtype
    if isinstance(dtype, pd.PeriodDtype):
        return f"periods ({dtype.freq.name})"
    if isinstance(dtype, pd.DatetimeTZDtype):
        return f"times in {dtype.tz}"
    return "numbers" if dtype.kind in "biuf" else "dates" if dtype.kind == "M" else "text"


def _long_whole_numbers(parts: Sequence[pd.Series]) -> list[pd.Series] | None:
    """Long identifiers stay whole where they can. Stacked with doubles, they would be rounded into each other."""
    if not any(each.dtype.kind in "iu" and (each.abs() >= EXACT_DIGITS).any() for each in parts):
        return None
    for dtype in ("Int64", "UInt64"):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return [each.astype(dtype) for each in parts]
    return None


def _plain_numbers(values: pd.Series) -> pd.Series:
    """pandas would stack true and false, or categories, with other numbers as objects."""
    return values.astype(float) if values.dtype.kind in "bO" else values


def reshape_long(step: Long, table: Table) -> Table:
    """Each row becomes one for each of the columns, in their order."""
    stacked = columns_in(step.columns, table)
    others = long_names(step, table)[:-2]
    rows, width = len(table), len(stacked)
    if reason := shortage(rows * width * (len(others) + 2)):
        raise DataError(f"This would make {rows * width:,} rows. {reason}", hint="Keep fewer rows or columns first.")
    table.load(stacked)
    values = _stacked({f"`{name}`": table.column(name) for name in stacked})
    values = replace(values, values=taken(values.values, np.arange(rows * width).reshape(width, rows).T.ravel()))
    names = pd.Series(pd.Categorical.from_codes(np.tile(np.arange(width, dtype=np.int32), rows), pd.Index(stacked)))
    new = table_of({step.names: Column(names), step.values: values})
    repeated = origins_of(table, np.repeat(np.arange(rows), width))
    made = Table(Gathered({name: repeated[name] for name in others} | origins_of(new)))
    return made.following(table, RowCount(str(step), rows, rows * width)).with_panel(())


def long_names(step: Long, table: Table) -> list[str]:
    stacked = set(columns_in(step.columns, table))
    names = [name for name in table.names if name not in stacked]
    for name in (step.names, step.values):
        if name in names:
            raise SpecError(f"There is already a column `{name}`.", hint="Choose another name, or drop it first.")
        names.append(name)
    return names


# Groups


def collapse(step: Collapse, table: Table, functions: Functions) -> Table:
    scope = Scope(table, Plan(functions=functions))
    table.load(name for item in (*step.by, *step.values) for name in item.names())
    if step.by:
        groups = scope.codes(Grouping(tuple(key.value for key in step.by)))
    else:
        groups = Codes(np.zeros(len(table), np.int32), np.array([len(table)] if len(table) else [], np.int64))
    rows, columns = groups.representatives(), {}
    for key in step.by:
        if isinstance(key.value, Name):
            column = table.column(key.value.name)
            columns[key.name] = replace(column, values=taken(column.values, rows))
        else:
            columns[key.name] = as_column(scope.labels(key.value).take(rows), notes_on(scope, [key.value]))
    for item in step.values:
        value = within_groups(scope, item.value, step.by)
        columns[item.name] = as_column(by_group(scope, value, groups), notes_on(scope, [value]))
    refuse_mixed_excess_returns(Sample(scope), [item.value for item in step.values], Library(definitions_of(table)[1]))
    return collapsed(step, table, columns, len(table), groups.missing)


def collapsed(step: Collapse, table: Table, columns: Mapping[str, Column], rows: int, keyless: int) -> Table:
    """The table of groups, with its count and what is left of the panel."""
    made = table_of(columns)
    made = made.following(table, RowCount(str(step), rows, len(made), _on_missing_keys(keyless)))
    keys = {key.name: key.value for key in step.by}
    if not all(name in keys for name in table.declared_panel):
        return made.with_panel(())
    is_same_clock = all(keys[name] == Name(name) for name in table.declared_panel)
    return made if is_same_clock else made.with_panel(table.declared_panel)


def within_groups(scope: Scope, value: Node, keys: Sequence[Keyword]) -> Node:
    """With the keys as the `by=` of each inner function that has none: `sum(x - mean(x))` has the group's mean."""
    if not keys:
        return value
    by = crossed_keys(keys)

    def inner(node: Node) -> Node:
        if is_group_call(node) and not is_call(node, *scope.plan.functions) and "by" not in arguments_of(node):
            return node.with_children([*node.children, Keyword((by,), "by")])
        return node

    def outer(node: Node) -> Node:
        if node in aggregates:
            return node.with_children(child.rewritten(inner) for child in node.children)
        return node.with_children(map(outer, node.children)) if node.children else node

    aggregates = set(aggregates_in(scope, value))
    return outer(value)


def crossed_keys(keys: Sequence[Keyword]) -> Node:
    """As `by=` takes them."""
    return chain("^", [key.value if isinstance(key.value, Name) else call("I", key.value) for key in keys])


def as_column(value: object, notes: Sequence[str]) -> Column:
    return Column(value.series() if isinstance(value, Labels) else pd.Series(value, copy=False), tuple(notes))


def _on_missing_keys(rows: int) -> tuple[str, ...]:
    return (f"{counted(rows, 'row')} had a missing key (dropped)",) if rows else ()


def reshape_wide(step: Wide, table: Table) -> Table:
    """With several values, the columns are named as in `ret_IBM`."""
    values, keys, (names,) = (columns_in(nodes, table) for nodes in (step.values, step.by, [Name(step.names)]))
    table.load([*keys, names])
    groups, labels = functools.reduce(Codes.crossed, (table.labels(key).codes for key in keys)), table.labels(names)
    width = labels.codes.count * len(values)
    size = f"This would make {counted(groups.count, 'row')} of {counted(width, 'column')}."
    if (reason := shortage(groups.count * width)) or width > _MOST_COLUMNS:
        hint = f"Each value of `{names}` makes a column. Keep fewer rows first, or leave the table long."
        raise DataError(f"{size} {reason or f'The most is {_MOST_COLUMNS:,} columns.'}", hint=hint)
    rows = np.flatnonzero((groups.values >= 0) & (labels.codes.values >= 0))
    places = labels.codes.values[rows], groups.values[rows]
    cells = np.full((labels.codes.count, groups.count), -1)
    cells[places] = rows
    if len(displaced := rows[cells[places] != rows]):
        other = cells[labels.codes.values[displaced[0]], groups.values[displaced[0]]]
        shown = shown_rows(table, np.array([displaced[0], other]), list(map(Name, [*keys, names, *values])))
        hint = "Add a key to `by`, or first leave one row for each cell with `distinct` or `collapse`."
        raise DataError(f"Two rows belong in one cell ({len(displaced):,} repeated in all):\n{shown}", hint=hint)
    at_groups = origins_of(table, groups.representatives())
    origins = {key: at_groups[key] for key in keys}
    for value in values:
        for level, chosen in zip(labels.levels, cells, strict=True):
            name = level_text(level) if len(values) == 1 else f"{value}_{level_text(level)}"
            if name in origins:
                raise DataError(f"Two columns would be called `{name}`.", hint=f"Rename the key, or change `{names}`.")
            origins[name] = Origin(table, value, chosen)
    count = RowCount(str(step), len(table), groups.count, _on_missing_keys(len(table) - len(rows)))
    made = Table(Gathered(origins)).following(table, count)
    return made if set(table.declared_panel) <= set(keys) else made.with_panel(())
