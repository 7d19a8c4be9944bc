"""The steps that run on partitions. Each block goes through the code that takes a table in memory.

What takes all the rows to decide is decided first, in a pass over only the columns concerned.
"""

import contextlib
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from emfdsl.compiler.derived import Definition, tracing
from emfdsl.data.columns import Labels, places_in
from emfdsl.data.frames import ArrowSource, with_decision
from emfdsl.data.gathered import taken
from emfdsl.data.keys import Key as JoinKey
from emfdsl.data.table import Table
from emfdsl.errors import DataError, RowsNeededError
from emfdsl.expressions.aggregates import aggregates_in, from_aggregates
from emfdsl.expressions.comparisons import notes_on
from emfdsl.expressions.records import Functions
from emfdsl.expressions.scope import Plan, Scope
from emfdsl.expressions.values import Value
from emfdsl.language.nodes import Call, Keyword, Name, Node
from emfdsl.language.steps import Collapse, Filter, Generate, Join, Rename, Select, Step
from emfdsl.language.terms import Grouping, read_crossed
from emfdsl.numerics.codes import Codes, renumbered
from emfdsl.numerics.jit import Rows
from emfdsl.partitioned.blocks import ORDER, Block, sorted_by_place
from emfdsl.partitioned.evaluation import at_rows, in_arrow, scope_of, with_column, with_values
from emfdsl.partitioned.fitting import refuse_mixed_units
from emfdsl.partitioned.groups import SIZE, Groups, Merger, adds_up, stored_name
from emfdsl.partitioned.planning import query_of
from emfdsl.partitioned.prepared import PreparedSource
from emfdsl.partitioned.reading import BLOCK_ROWS, INDEX
from emfdsl.partitioned.staging import Key, Stage, across_rows, key_for
from emfdsl.steps import shapes
from emfdsl.steps.columns import expression_of, rename, select
from emfdsl.steps.join import Outcome, Sides, match
from emfdsl.steps.rows import filter_count, rows_left_by

_MOST_KEYS = 20_000_000  # distinct values of a join's key, which are all held at once
_MOST_STATES = BLOCK_ROWS // 5  # in a block. A state is as large as several rows
_EXAMPLE_ROWS = 1000


def apply_step(
    step: Step, table: Table, functions: Functions, mentioned: Collection[str], other: tuple[Table, str] | None
) -> Table:
    """`other` is a join's table and its name. RowsNeededError says that the step must have the rows in memory."""
    table = Table(PreparedSource.of(table.source)).following(table)

    def evaluating(nodes: Sequence[Node], stored: Sequence[Node] | None = None) -> _Evaluation:
        return _Evaluation(table, nodes, nodes if stored is None else stored, functions, mentioned)

    match step:
        case Select():
            made = select(step, table)
            return _renamed(table, made, dict(zip(made.names, made.names, strict=True)))
        case Rename():
            made = rename(step, table)
            return _renamed(table, made, dict(zip(made.names, table.names, strict=True)))
        case Generate():
            return _generate(step.name, evaluating([expression_of(step, table)]))
        case Filter():
            return _filter(step, evaluating([step.condition]))
        case Collapse():
            return _collapse(step, table, functions, evaluating)
        case Join() if other:
            return _join(step, Sides(table, *other, Plan(functions=functions)), evaluating)
    raise RowsNeededError(f"`{str(step).split()[0]}`")


class _Evaluation:
    """Some expressions on a table: their plan, and blocks in which they need no other rows."""

    def __init__(
        self,
        table: Table,
        nodes: Sequence[Node],
        stored: Sequence[Node],
        functions: Functions,
        mentioned: Collection[str],
    ) -> None:
        """`stored` are the parts of `nodes` in which calls that look at other rows are to be computed."""
        self.table, self.nodes, self._stored = table, nodes, stored
        self.source = PreparedSource.of(table.source)
        self.query, self.sketch = query_of(table, nodes, functions)
        self.plan = self.query.plan
        self._keys = [key_for(call, self.plan) for call in across_rows(stored)]
        # Passes and shuffles are dear, so they are made once, with the columns that later steps will ask for.
        self._names = [name for name in table.names if name in mentioned]
        self._stage: Stage | None = None
        refuse_mixed_units(self.query, stored)

    def stage(self, names: Sequence[str] = ()) -> Stage:
        """With these columns too."""
        if not self._keys:
            return self._started(names)
        if self._stage is None or not set(names) <= set(self._names):
            self._names = list(dict.fromkeys([*self._names, *names]))
            self._stage = self._started(self._names).storing(self._stored)
        return self._stage

    def first_rows(self) -> Block:
        return self._started(()).blocks.head(_EXAMPLE_ROWS)

    def _started(self, names: Sequence[str]) -> Stage:
        return replace(self.source.stage([*self.query.names, *names]), plan=self.plan)

    def made(self, names: Sequence[str], make: Callable[[list[str]], Stage], rows: int | None = None) -> Table:
        source = self.source
        return Table(PreparedSource(names, make, source.origin, lambda: source.row_count if rows is None else rows))


def _after(stage: Stage, function: Callable[[Block], Block], changed: Collection[str] = ()) -> Stage:
    """The rows stay parted as they were, unless that was by a column which has changed, or by more than columns."""
    keys = stage.key.grouping.keys if stage.key else ()
    is_same = bool(keys) and all(isinstance(key, Name) and key.name not in changed for key in keys)
    return replace(stage, blocks=stage.blocks.mapped(function), key=Key(Grouping(keys)) if is_same else None)


# Columns


def _renamed(table: Table, made: Table, old_names: Mapping[str, str]) -> Table:
    """With the columns and the panel of `made`."""
    source = PreparedSource.of(table.source)
    changed = [name for name in table.names if old_names.get(name) != name]

    def make(names: list[str]) -> Stage:
        stage = source.stage([old_names[name] for name in names])
        return _after(stage, functools.partial(_with_names, [*names, INDEX, ORDER]), changed)

    return Table(PreparedSource(made.names, make, source.origin, lambda: source.row_count)).following(made)


def _with_names(names: list[str], block: Block) -> Block:
    schema = pa.schema(field.with_name(name) for field, name in zip(block.schema, names, strict=True))
    return pa.table(block.columns, schema=schema)


def _generate(name: str, evaluation: _Evaluation) -> Table:
    table, (node,) = evaluation.table, evaluation.nodes
    example = evaluation.first_rows()
    kind = pa.null()
    # A few rows show a mistake on its own line. They may be too few for a group or a window, though.
    with contextlib.suppress(DataError) if any(across_rows([node])) else contextlib.nullcontext():
        kind = with_column(evaluation.plan, None, name, node, example).field(name).type

    def make(names: list[str]) -> Stage:
        if name not in names:
            return evaluation.source.stage(names)
        stage = evaluation.stage([each for each in names if each != name])
        return _after(stage, functools.partial(_with_typed_column, stage.plan, name, node, kind), [name])

    made = evaluation.made(list(dict.fromkeys([*table.names, name])), make).following(table)
    return tracing(made, table, Definition(name, node))


def _with_typed_column(plan: Plan, name: str, node: Node, kind: Any, block: Block) -> Block:
    """Where a block has no value, later steps must still see whether the column is of numbers, dates or text."""
    block = with_column(plan, None, name, node, block)
    if not pa.types.is_null((field := block.field(name)).type):
        return block
    return with_values(block, field.with_type(kind), pa.nulls(len(block), kind))


# Rows


def _filter(step: Filter, evaluation: _Evaluation) -> Table:
    stage, table = evaluation.stage(), evaluation.table
    before, after, undecided = map(int, stage.blocks.summed(functools.partial(_tally, stage.plan, step)))

    def make(names: list[str]) -> Stage:
        stage = evaluation.stage(names)
        return _after(stage, functools.partial(_filtered, stage.plan, step, [*names, INDEX, ORDER]))

    count = filter_count(step, before, after, undecided, (evaluation.plan.unmatched or {}).values())
    return evaluation.made(table.names, make, after).following(table, count)


def _tally(plan: Plan, step: Filter, block: Block) -> Rows:
    rows, undecided = rows_left_by(step, scope_of(plan, block)) if len(block) else ((), 0)
    return np.array([len(block), len(rows), undecided])


def _filtered(plan: Plan, step: Filter, names: list[str], block: Block) -> Block:
    wanted = block.select(names)
    return wanted.take(rows_left_by(step, scope_of(plan, block))[0]) if len(block) else wanted


# Groups


def _collapse(step: Collapse, table: Table, functions: Functions, evaluating: Callable[..., _Evaluation]) -> Table:
    """The groups are collected, so that the steps and models which follow run in memory."""
    outline = Scope(table, Plan(functions=functions))
    values = {item.name: shapes.within_groups(outline, item.value, step.by) for item in step.values}
    calls = tuple(dict.fromkeys(call for value in values.values() for call in aggregates_in(outline, value)))
    by = [Keyword((shapes.crossed_keys(step.by),), "by")] if step.by else []
    keys = read_crossed(*by[0].children).keys if by else ()
    inner = [*keys, *(child for call in calls for child in call.children)]
    grouped: dict[Node, Node] = {call: call.with_children([*call.children, *by]) for call in calls}
    evaluation = evaluating([*keys, *grouped.values()], inner)
    combined = [
        value.rewritten(lambda node: grouped.get(node, node)) for value in values.values() if value not in calls
    ]
    refuse_mixed_units(evaluation.query, combined)
    block = _groups_of(evaluation, keys, calls)
    if not len(block):
        raise RowsNeededError("A table with no rows")
    found, names = scope_of(Plan(), block), [stored_name(key) for key in keys]
    rows = found.codes(Grouping(tuple(map(Name, names)))).representatives() if keys else np.zeros(1, int)
    columns = {}
    for item in step.by:
        column = found.table.column(stored_name(read_crossed(shapes.crossed_keys([item])).keys[0]))
        notes = tuple(notes_on(evaluation.sketch, [item.value]))
        columns[item.name] = replace(column, values=taken(column.values, rows), notes=notes)
    answers: dict[Node, Value] = {call: _at(found.value(Name(stored_name(call))), rows) for call in calls}
    for name, value in values.items():
        notes = tuple(notes_on(evaluation.sketch, [value]))
        columns[name] = shapes.as_column(from_aggregates(value, answers, len(rows), functions), notes)
    sizes = block[SIZE].to_numpy()
    return shapes.collapsed(step, table, columns, int(sizes.sum()), int(sizes.sum() - sizes[rows].sum()))


def _groups_of(evaluation: _Evaluation, keys: tuple[Node, ...], calls: tuple[Call, ...]) -> Block:
    """Where the aggregates' states merge, and are far fewer than the rows, only those are shuffled."""
    stage, key = evaluation.stage(), Key(Grouping(keys))
    stage = replace(stage, blocks=stage.blocks.without([INDEX]))
    groups, example = Groups(stage.plan, None, keys, calls), stage.blocks.head(BLOCK_ROWS)
    if not len(example):
        return example
    scope = scope_of(stage.plan, example)
    unmerged = [call for call in calls if not adds_up(call, scope)]
    if unmerged and not keys:
        raise RowsNeededError(f"`{unmerged[0]}` of a whole column")
    if unmerged or (keys and (stage.holds(key) or scope.codes(key.grouping).count > _MOST_STATES)):
        with contextlib.suppress(DataError):  # a mistake should not wait for the shuffle
            groups.answers(example[:_EXAMPLE_ROWS])
        blocks = stage.partitioned_by(key).blocks.mapped(groups.answers)
    else:
        buckets = functools.partial(Key(groups.grouping).buckets, Plan())
        states = stage.blocks.mapped(functools.partial(_states, groups))
        blocks = states.shuffled(buckets, functools.partial(_answers, groups.merging(example[:_EXAMPLE_ROWS])))
    return blocks.gathered([str(each) for each in (*keys, *calls)])


def _states(groups: Groups, block: Block) -> Block:
    """With their block's place, so that they are merged in the same order in every run."""
    states = groups.states(block)
    return states.append_column(ORDER, [np.full(len(states), block[ORDER][0].as_py())]) if len(block) else states


def _answers(merger: Merger, states: Block) -> Block:
    return merger.answers(sorted_by_place(states)) if len(states) else states


def _at(value: Value, rows: Rows) -> Value:
    assert isinstance(value, Labels | np.ndarray)
    return value.take(rows)


# Joins


def _join(step: Join, sides: Sides, evaluating: Callable[..., _Evaluation]) -> Table:
    table, (comparisons, asof) = sides.left, sides.conditions(step)
    added, own = sides.added_names(comparisons), [each[0] for each in (*comparisons, *filter(None, [asof]))]
    paired = [node for node in step.prefer if sides.needs_left(node)]
    if any(across_rows(paired)):
        raise RowsNeededError("A `prefer` that looks at other rows")
    evaluation = evaluating([*own, *(Name(name) for node in paired for name in node.names() if name in table)])
    stage = evaluation.stage()
    plan = replace(stage.plan, functions=sides.plan.functions)
    matching = _Matching(step, table.names, sides.right_keys(step), sides.name, plan, {})
    matching = replace(matching, levels=stage.blocks.summed(matching.levels_in, _all_levels) or {})
    if (outcome := stage.blocks.summed(matching.outcome_in)) is None:
        raise RowsNeededError("A table with no rows")
    count = outcome.count(step, has_places=not stage.was_shuffled)

    @functools.cache
    def theirs(name: str) -> tuple[Any, Any]:
        column = sides.right.column(added[name])
        kind = taken(column.values, np.array([-1])).dtype if outcome.unmatched and not step.only_matched else None
        values = in_arrow(column.values if kind is None else column.values.astype(kind), name)
        return with_decision(pa.field(name, values.type), column), values

    def make(names: list[str]) -> Stage:
        own, new = [name for name in names if name not in added], [name for name in names if name in added]
        if not new and count.after == count.before and not step.many:
            return evaluation.source.stage(names)
        sides.right.load(added[name] for name in new)
        joined = functools.partial(matching.joined, [*own, INDEX, ORDER], list(map(theirs, new)))
        return _after(evaluation.stage(own), joined, added)

    return evaluation.made([*table.names, *added], make, count.after).following(table, count)


@dataclass(frozen=True)
class _Matching:
    """How any block is matched. Its keys are read as the whole table's are: as dates or not, by day or by month."""

    step: Join
    names: Sequence[str]  # of the left
    right: Table
    right_name: str
    plan: Plan
    levels: Mapping[str, pd.Series]  # each key's values in all the blocks, and their rows

    def levels_in(self, block: Block) -> dict[str, pd.Series] | None:
        keys = self._sides(block).left_keys(self.step) if len(block) else ()
        return {key.name: pd.Series(key.labels.codes.sizes, key.labels.levels) for key in keys} or None

    def outcome_in(self, block: Block) -> Outcome | None:
        return match(self.step, self._sides(block))[1] if len(block) else None

    def joined(self, names: list[str], theirs: Sequence[tuple[Any, Any]], block: Block) -> Block:
        left, right = match(self.step, self._sides(block))[0] if len(block) else (None, np.empty(0, int))
        block = block.select(names) if left is None else block.select(names).take(left)
        for field, values in theirs:
            block = block.append_column(field, at_rows(values, right))
        return block

    def _sides(self, block: Block) -> Sides:
        absent = [name for name in self.names if name not in block.column_names]  # which tell whose a name is
        left = functools.reduce(lambda table, name: table.append_column(name, pa.nulls(len(block))), absent, block)
        return Sides(Table(ArrowSource(left)), self.right, self.right_name, self.plan, self._among_all)

    def _among_all(self, key: JoinKey) -> JoinKey:
        if (sizes := self.levels.get(key.name)) is None:
            return key
        codes = key.labels.codes
        values = renumbered(codes.values, places_in(sizes.index, key.labels.levels)) if codes.count else codes.values
        return replace(key, labels=Labels(Codes(values, sizes.to_numpy(), codes.missing), sizes.index))


def _all_levels(first: dict[str, pd.Series], second: dict[str, pd.Series]) -> dict[str, pd.Series]:
    merged = {name: _added(first[name], second[name]) for name in first}
    for name in (name for name, sizes in merged.items() if len(sizes) > _MOST_KEYS):
        raise RowsNeededError(f"A join on `{name}`, which has over {_MOST_KEYS:,} different values,")
    return merged


def _added(first: pd.Series, second: pd.Series) -> pd.Series:
    if not (len(first) and len(second)):
        return first if len(first) else second
    return pd.concat([first, second]).groupby(level=0).sum()
