"""What is read for a spec or a step, and the plan that every block is given: its clock, and the texts that no row has.

The spec is tried on a few rows first, so that a mistake costs no pass.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emfdsl.compiler.compile import Compiler, Model, Needs, columns_named
from emfdsl.compiler.derived import Definition, defined, definitions_of
from emfdsl.compiler.returns import names_a_rate
from emfdsl.compiler.timing import overlap_of
from emfdsl.data.columns import Column, encode
from emfdsl.data.files.columnar import ParquetFile
from emfdsl.data.frames import ArrowSource
from emfdsl.data.table import Table
from emfdsl.errors import DataError, RowsNeededError
from emfdsl.expressions.comparisons import equalities, unmatched_texts
from emfdsl.expressions.records import Functions, is_factor_call, uses_clock
from emfdsl.expressions.scope import Plan, Scope
from emfdsl.expressions.times import Operand
from emfdsl.language.nodes import Name, Node, String, label
from emfdsl.language.options import Settings, VcovSpec
from emfdsl.language.spec import Spec
from emfdsl.partitioned import coverage
from emfdsl.partitioned.blocks import ORDER, Block, Blocks
from emfdsl.partitioned.evaluation import hashed, scope_of
from emfdsl.partitioned.prepared import PreparedSource
from emfdsl.partitioned.reading import read
from emfdsl.partitioned.staging import Stage, across_rows, staged
from emfdsl.time.clock import Clock, read_clock
from emfdsl.time.columns import UnclearTimeError

_HEAD_ROWS = 1000
_SAMPLED_ENTITIES = 256  # whose own times the clock is read from
_Comparison = tuple[Node, Node]
_Notes = dict[_Comparison, str]


@dataclass(frozen=True)
class Query:
    """What is read and computed for a spec. It is kept with the result, to be done again for predictions."""

    table: Table
    names: list[str]
    definitions: list[Definition]
    plan: Plan
    where: Node | None
    nodes: list[Node]

    @property
    def source(self) -> Any:
        return definitions_of(self.table)[0]

    @property
    def is_of_files(self) -> bool:
        return isinstance(self.source, ParquetFile)

    def start(self, filters: bool = True) -> tuple[Stage, Callable[[], int]]:
        """Also a count of the rows, with those that were not read.

        Row groups are skipped only where no lag, clock or earlier column could miss them.
        """
        is_safe = filters and not self.definitions and not any(map(uses_clock, self.nodes))
        is_safe &= not any(across_rows([self.where] if self.where else []))
        source, where = self.source, self.where if is_safe else None
        as_stored = set(self.names) - {name for name, _ in self.definitions}
        stage, rows = _read(source, self.names, where)
        has_cheap_keys = self.is_of_files or bool(stage.read_keys)

        def read_keys(column: Node) -> Blocks | None:
            is_cheap = has_cheap_keys and isinstance(column, Name) and column.name in as_stored
            return _read(source, column.names(), where)[0].blocks if is_cheap else None

        return replace(stage, plan=self.plan, read_keys=read_keys), rows

    def only(self, nodes: Sequence[Node], where: Node | None = None) -> Stage:
        """Just what these expressions need, of every row group that may meet the condition."""
        definitions = _needed(self.definitions, nodes)
        written = [*nodes, *(node for _, node in definitions)]
        if any(map(uses_clock, written)):
            written += self.plan.panel
        is_plain = not definitions and not any(across_rows(nodes))
        stage, _ = _read(self.source, _among(self.names, written), where if is_plain else None)
        return staged(replace(stage, plan=self.plan, read_keys=None), definitions, None, nodes)

    def count_undecided(self, where: Node) -> int:
        """The rows on which the condition is missing."""
        stage = self.only([where], where)
        return stage.blocks.summed(functools.partial(_count_undecided, stage.plan, where))


def planned(
    table: Table, functions: Functions, spec: Spec, settings: Settings, needs: Needs
) -> tuple[Query, list[Model]]:
    coverage.refuse_model(spec, settings, needs)
    head, declared = _head_of(table), tuple(map(Name, table.declared_panel))
    head.load(columns_named(spec, head))
    keys = settings.panel or declared
    models = Model.all_in(spec, needs, Scope(head, Plan(panel=keys, functions=functions)))
    nodes = [node for model in models for node in (*model.variables(settings), *model.group_keys(settings))]
    nodes += filter(None, [settings.weights])
    in_spec = [*nodes, *filter(None, [settings.where])]
    definitions = _needed(definitions_of(table)[1], [*in_spec, *keys])
    written = [*in_spec, *(node for _, node in definitions)]
    coverage.refuse_functions(written, functions)
    if declared and keys != declared and any(uses_clock(node) for _, node in definitions):
        raise RowsNeededError("A column whose lags go by another panel than the model's")
    in_time = spec.estimator if needs.panel else "dk" if settings.errors.kind == "dk" else None
    if in_time and not keys:
        raise RowsNeededError(f"`{in_time}` without a declared `panel(entity, time)`")
    is_timed = in_time or any(map(uses_clock, written)) or _is_clustered_by_date(settings.errors, keys, head)
    is_timed = is_timed or (
        bool(keys) and overlap_of((model.equations[0].outcome for model in models), table.lineage) > 1
    )
    keys = keys if is_timed or needs.panel is None or spec.estimator == "pooled" else ()
    names = _among(definitions_of(table)[0].names, [*written, *keys])
    sketch = _sketch(head, names, written, keys, settings.step if settings.panel else table.declared_step)
    _refuse_mistakes(sketch, models, settings, needs)
    query = Query(table, names, definitions, sketch.plan, settings.where, nodes)
    return _settled(query, written, sketch, bool(is_timed)), models


def query_of(table: Table, nodes: Sequence[Node], functions: Functions) -> tuple[Query, Scope]:
    """For a data step's expressions. Also the first rows, under the same plan."""
    coverage.refuse_functions(nodes, functions)
    is_timed = any(map(uses_clock, nodes))
    keys = tuple(map(Name, table.declared_panel)) if is_timed or any(map(_has_rate, nodes)) else ()
    names = _among(table.names, [*nodes, *keys])
    sketch = _sketch(_head_of(table), names, nodes, keys, table.declared_step)
    query = _settled(Query(table, names, [], sketch.plan, None, list(nodes)), nodes, sketch, is_timed)
    return query, Scope(sketch.table, query.plan)


def _has_rate(node: Node) -> bool:
    """Whether it names a riskless rate, whose units are judged by the panel's frequency."""
    return any(map(names_a_rate, node.names()))


def _read(source: Any, names: Sequence[str], where: Node | None = None) -> tuple[Stage, Callable[[], int]]:
    if isinstance(source, PreparedSource):
        stage = source.stage(names)
        return replace(stage, blocks=stage.blocks.without([ORDER])), lambda: source.row_count
    blocks, rows = read(source, names, where)
    return Stage(blocks, Plan()), rows


def _head_of(table: Table) -> Table:
    source, definitions = definitions_of(table)
    head = Table(_Head(source)).with_panel(table.declared_panel, table.declared_step)
    return functools.reduce(defined, definitions, head)


def _sketch(head: Table, names: Sequence[str], written: Sequence[Node], keys: Sequence[Node], step: str) -> Scope:
    head.load(names)
    # A block may lack a factor's reference level, and needs none to give its values.
    references = {part: () for node in written for part in node.walk() if is_factor_call(part)}
    return Scope(head, Plan(None, tuple(keys), step, stored=_bare_words(written, head), learnt=references))


def _settled(query: Query, written: Sequence[Node], sketch: Scope, is_timed: bool) -> Query:
    """With what takes all the rows to tell."""
    coverage.refuse_orders(written, sketch)
    if query.plan.panel and is_timed:
        query = replace(query, plan=replace(query.plan, clock=_clock_of(query.only(query.plan.panel))))
        coverage.refuse_cohorts(written, query.plan.clock)
    return replace(query, plan=replace(query.plan, unmatched=_unmatched(written, sketch, query)))


def _count_undecided(plan: Plan, where: Node, block: Block) -> int:
    return int(np.isnan(scope_of(plan, block).numbers(where)).sum()) if len(block) else 0


def _is_clustered_by_date(errors: VcovSpec, keys: Sequence[Node], head: Table) -> bool:
    """Such clusters go by the clock, as a period may hold several dates."""
    if not keys or not any(keys[-1] in grouping.keys for grouping in errors.clusters):
        return False
    value = Scope(head).value(keys[-1])
    return Operand(keys[-1], value).may_be_time


def _refuse_mistakes(sketch: Scope, models: list[Model], settings: Settings, needs: Needs) -> None:
    for key in sketch.plan.panel:
        sketch.labels(key)
    with contextlib.suppress(DataError):  # which a few rows may cause, and all of them may not
        Compiler(sketch.table, {}).exclusions(sketch, models, settings, needs)
    with contextlib.suppress(DataError):
        if settings.where:
            sketch.value(settings.where)


class _Head:
    """A source's first rows."""

    def __init__(self, source: Any) -> None:
        self._source, self.names = source, source.names

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        return ArrowSource(_read(self._source, names)[0].blocks.head(_HEAD_ROWS)).read(names)


def _among(names: Iterable[str], nodes: Sequence[Node]) -> list[str]:
    used = {name for node in nodes for name in node.names()}
    return [name for name in names if name in used]


def _needed(definitions: list[Definition], nodes: Sequence[Node]) -> list[Definition]:
    names, needed = {name for node in nodes for name in node.names()}, list[Definition]()
    for name, node in reversed(definitions):
        if name in names:
            names |= set(node.names())
            needed.insert(0, Definition(name, node))
    return needed


def _bare_words(nodes: Sequence[Node], table: Table) -> dict[Node, Node]:
    """The levels that are written without quotes, as in `industry == banks`, and the text of each."""
    return {
        right: String(right.name, span=right.span)
        for left, right in equalities(nodes)
        if isinstance(right, Name) and right.name not in table
        if isinstance(left, Name) and left.name in table and not table.is_numeric(left.name)
    }


def _unmatched(nodes: Sequence[Node], sketch: Scope, query: Query) -> _Notes:
    """A note on each text that no row has. Only one that the first rows lack costs a pass, over its own column."""
    if not (doubted := list(unmatched_texts(sketch, equalities(nodes)))):
        return {}
    stage = query.only([left for left, _ in doubted])
    notes = stage.blocks.summed(functools.partial(_unmatched_in, stage.plan, doubted), _in_both) or {}
    for _, text in notes:
        if isinstance(text, Name) and text in sketch.plan.stored:
            sketch.existing(text)  # raises: it is neither a level nor a column
    return notes


def _unmatched_in(plan: Plan, pairs: Sequence[_Comparison], block: Block) -> _Notes | None:
    return unmatched_texts(scope_of(plan, block), pairs) if len(block) else None


def _in_both(first: _Notes, second: _Notes) -> _Notes:
    """The longer note is the one that names a near miss."""
    return {text: max(note, second[text], key=len) for text, note in first.items() if text in second}


class _Times(NamedTuple):
    levels: pd.Index
    rows: pd.DataFrame  # those of the entities whose hashes are smallest


def _clock_of(stage: Stage) -> Clock:
    """Read from all the distinct times, and from some entities' own."""
    *entity, time = stage.plan.panel
    if (found := stage.blocks.summed(functools.partial(_times, stage.plan), _merged_times)) is None:
        raise DataError("The table has no rows.")
    levels, rows = found
    times = encode(pd.concat([levels.to_series(), rows["time"]], ignore_index=True))
    owners = encode(np.concatenate([np.full(len(levels), np.nan), pd.factorize(rows["hash"])[0]])).codes
    try:
        clock = read_clock(times.levels, label(time), times.codes, owners if entity else None, stage.plan.step)
    except UnclearTimeError:
        raise RowsNeededError(f"A time, `{time}`, whose step is unknown") from None
    if clock.weeks_differ:
        raise RowsNeededError(f"A time, `{time}`, in which only some entities trade at weekends")
    return clock


def _times(plan: Plan, block: Block) -> _Times | None:
    if not len(block):
        return None
    *entities, time = map(scope_of(plan, block).labels, plan.panel)
    if time.ordered:
        raise RowsNeededError("A time that is an ordered category")
    rows, owners = np.empty(0, int), np.empty(0, np.uint64)
    for entity in entities:
        hashes = hashed(entity.levels)
        is_sampled = hashes <= np.sort(hashes)[:_SAMPLED_ENTITIES].max(initial=0)
        rows = np.flatnonzero(entity.by_row(is_sampled, False) & (time.codes.values >= 0))
        owners = hashes[entity.codes.values[rows]]
    sampled = pd.DataFrame({"hash": owners, "time": time.levels[time.codes.values[rows]]})
    return _Times(time.levels, sampled.drop_duplicates())


def _merged_times(first: _Times, second: _Times) -> _Times:
    rows = pd.concat([first.rows, second.rows]).drop_duplicates()
    is_sampled = rows["hash"].isin(np.unique(rows["hash"])[:_SAMPLED_ENTITIES])
    return _Times(first.levels.union(second.levels), rows[is_sampled])
