"""The events of a study: their table, and the entity and period of each in the panel of returns."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from emfdsl.data.columns import Column, level_text
from emfdsl.data.gathered import Gathered, Origin, origins_of, table_of
from emfdsl.data.keys import Key, shared_groups
from emfdsl.data.panel import Panel
from emfdsl.data.table import Table
from emfdsl.errors import DataError, SpecError, suggestion
from emfdsl.expressions.scope import Scope
from emfdsl.language.arguments import constant
from emfdsl.language.nodes import Name, Node, String
from emfdsl.language.options import Settings
from emfdsl.numerics.codes import at_rows
from emfdsl.numerics.jit import Array, Ints, Rows
from emfdsl.numerics.timeline import Window

_LONGEST_CLOSURE = 6  # days after a date on which an entity's own market may open again


@dataclass(frozen=True)
class Given:
    """What an option names. The compiler does not look for it among the data's columns."""

    nodes: tuple[Node, ...]


def source_of(settings: Settings) -> list[str]:
    """The events' table. With no `on`, `events` is a condition on the data's rows."""
    events, on = settings.own["events"], settings.own["on"]
    return [str(constant(events.nodes[0]))] if events and on else []


@dataclass(frozen=True, eq=False)
class Events:
    """As a table's source: the events' own columns, and then the data's others as they are at time 0."""

    own: Table
    data: Scope
    entities: Ints
    ticks: Rows  # as each entity counts them; -1 for an event that has no time 0
    lost: list[tuple[str, Array]]  # those, by cause

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.own.names, *self.data.table.names]))

    @property
    def row_count(self) -> int:
        return len(self.ticks)

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        return {name: (self.own if name in self.own else self._at_time_zero).column(name) for name in names}

    @functools.cached_property
    def _at_time_zero(self) -> Table:
        panel = self.data.panel("`event`")
        return _rows_of(self.data, panel.timeline.around(np.maximum(self.entities, 0), self.ticks, Window(0, 0))[:, 0])


def _rows_of(data: Scope, rows: Ints) -> Table:
    origins, panel = origins_of(data.table, rows), data.panel("`event`")
    if panel.joins_dates:  # so that a cluster is a whole period
        periods = table_of({panel.time_name: Column(panel.periods.take(rows).series())})
        origins[panel.time_name] = Origin(periods, panel.time_name)
    return Table(Gathered(origins))


def events_of(data: Scope, settings: Settings, tables: Mapping[str, Table]) -> tuple[Table, list[tuple[str, Array]]]:
    panel = data.panel("`event`")
    if tables:
        ((name, own),) = tables.items()
        table = Table(events := _placed(own, name, settings.own["on"].nodes, data))
        table.counts = own.counts
        return table, events.lost
    rows = _rows_meeting(data, settings.own["events"].nodes[0])
    entities, ticks = _entities(panel)[rows], panel.entity_ticks[rows]
    lost = [("it has no entity or time", (entities < 0) | (ticks < 0))]
    return Table(Events(_rows_of(data, rows), data, entities, ticks, lost)), lost


def _entities(panel: Panel) -> Ints:
    return panel.entity.codes.values if panel.entity else np.zeros(len(panel.time.codes.values), np.int32)


def _rows_meeting(data: Scope, condition: Node) -> Ints:
    if isinstance(condition, String) or (isinstance(condition, Name) and condition.name not in data.table):
        hint = f"If it is a table, name its entity and date: `events={condition}, on=[permno, announced]`."
        raise SpecError(
            f"With no `on`, `events` is a condition, and there is no column {condition}.", condition.span, hint
        )
    if not len(rows := np.flatnonzero(np.broadcast_to(data.truth(condition), len(data.table)) == 1)):
        raise DataError(f"`{condition}` holds in no row, so there is no event.", condition.span)
    return rows.astype(np.int32)


def _placed(own: Table, name: str, on: tuple[Node, ...], data: Scope) -> Events:
    panel, scope = data.panel("`event`"), Scope(own)
    if len(on) != len(data.panel_keys):
        cause = f"`on` names the events' {'entity and date' if panel.entity else 'date, as the data is a lone series'}."
        raise SpecError(cause, on[0].span, f"Write `on={'[permno, announced]' if panel.entity else 'announced'}`.")
    for key in (key for key in on if isinstance(key, Name) and key.name not in own):
        raise SpecError(f"`{name}` has no column `{key.name}`.", key.span, suggestion(key.name, own.names, "columns"))
    if not len(own):
        raise DataError(f"`{name}` has no rows, so there is no event.")
    own.load(column for key in on for column in key.names())
    dates = scope.labels(on[-1])
    ticks = dates.by_row(panel.ticks_holding(dates.levels, str(on[-1]), ", and name the date last in `on`"))
    entities = np.zeros(len(own), np.int32)
    if panel.entity:
        known = panel.entity.take(panel.entity.codes.representatives())
        groups = shared_groups(
            [(Key(scope.labels(on[0]), str(on[0]), name), Key(known, panel.entity_name, "the data"))]
        )
        entity_of_group = np.full(groups.number + 1, -1, np.int32)
        entity_of_group[groups.right[groups.right >= 0]] = np.flatnonzero(groups.right >= 0)
        entities = entity_of_group[groups.left]
    is_outside = ~((ticks >= 0) & (ticks <= panel.period_ticks[-1]))
    if is_outside.all() and len(dates.levels):
        spans = [f"{level_text(each[0])} to {level_text(each[-1])}" for each in (dates.levels, panel.time.levels)]
        cause = (
            f"No event lies within the data: `{on[-1]}` runs from {spans[0]}, and `{panel.time_name}` from {spans[1]}."
        )
        raise DataError(cause, on[-1].span)
    lost = [
        *((f"`{key}` is missing", scope.labels(key).codes.values < 0) for key in on),
        (f"the data has no such `{panel.entity_name}`", entities < 0),
        ("its date is outside the data", is_outside),
    ]
    ticks = np.where(is_outside | (entities < 0), -1, ticks).astype(np.int64)
    if panel.clock.weeks_differ:
        found = panel.shared_timeline.around(np.maximum(entities, 0), ticks, Window(0, _LONGEST_CLOSURE))
        rows = np.where(ticks < 0, -1, found[np.arange(len(found)), (found >= 0).argmax(axis=1)])
        ticks = at_rows(panel.entity_ticks, rows, -1)
        lost.append(("its entity has no row in the week from its date", rows < 0))
    return Events(own, data, entities, ticks, lost)
