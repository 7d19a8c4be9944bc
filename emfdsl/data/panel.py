"""A panel: who each row is, and when. One that nobody declared is inferred, where the data proves it."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from emfdsl.data.columns import Labels, level_text, places_in
from emfdsl.data.table import Table
from emfdsl.errors import DataError, listed
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Rows
from emfdsl.numerics.timeline import Timeline
from emfdsl.time.clock import Clock, own_ticks, read_clock
from emfdsl.time.columns import UnclearTimeError, times_of
from emfdsl.time.placing import period_names, ticks_holding

_TIME_NAME = re.compile(
    r"t|time|period|wave|f?year|yr|f?quarter|qtr|month|week|day|date|datetime|timestamp"
    r"|yyyymm(dd)?|ym|yq|year_?(mon|month|qtr|quarter)|datadate|caldt|mthcaldt|dlycaldt",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class Panel:
    entity: Labels | None  # None for a lone series
    time: Labels
    entity_name: str
    time_name: str
    declared_step: str = ""
    shared_clock: Clock | None = None  # for a partition, the clock of all the data
    fitted: "Panel | None" = None  # for new rows, the panel that the model was fitted on
    passed_over: Array | None = None  # marks the rows whose period another of the entity's rows stands for

    @property
    def entity_codes(self) -> Codes | None:
        return self.entity.codes if self.entity else None

    @functools.cached_property
    def _reading(self) -> Clock | UnclearTimeError:
        """A model that only groups by time does without a clock."""
        if self.shared_clock:
            return self.shared_clock
        levels = self.time.levels
        try:
            if self.time.ordered and levels.dtype.kind not in "iuf" and times_of(levels, self.time_name) is None:
                return Clock(levels, np.arange(len(levels)), "level")
            like = self.fitted.clock if self.fitted and self.fitted.time is not self.time else None
            return read_clock(levels, self.time_name, self.time.codes, self.entity_codes, self.declared_step, like)
        except UnclearTimeError as error:
            return error

    @property
    def has_clock(self) -> bool:
        return isinstance(self._reading, Clock)

    @property
    def clock(self) -> Clock:
        if isinstance(self._reading, UnclearTimeError):
            raise self._reading
        return self._reading

    @functools.cached_property
    def ticks(self) -> Array:
        """For each level of the time column, the steps since the first period."""
        return ticks_of(self.time, self.clock) if self.shared_clock else self.clock.ticks

    @functools.cached_property
    def entity_ticks(self) -> Array:
        """For each row, its period as its own entity counts them, or -1. A stock skips weekends beside a coin."""
        if self.entity and self.clock.weeks_differ:
            return own_ticks(self.clock, self.time.codes, self.entity.codes)
        return self.time.by_row(self.ticks, -1)

    def clock_of(self, row: int) -> Clock:
        """The clock that `entity_ticks` counts on for this row's entity."""
        clock = self.clock
        if not (self.entity and clock.weeks_differ and clock.times):
            return clock
        rows = np.flatnonzero((self.entity.codes.values == self.entity.codes.values[row]) & (self.entity_ticks >= 0))
        own, firsts = np.unique(self.time.codes.values[rows], return_index=True)
        times = clock.times.take(own)
        step = "day" if len(set(times.dates.day_of_week)) == 7 else "trading day"
        return Clock(clock.levels[own], self.entity_ticks[rows[firsts]], step, times)

    @functools.cached_property
    def periods(self) -> Labels:
        """The periods in order of time. One that holds several dates is named by the last."""
        if not self.has_clock or (np.diff(self.ticks) > 0).all():
            return self.time
        ticks, period_of_level = np.unique(self.ticks, return_inverse=True)
        last_level = np.empty(len(ticks), np.int64)
        last_level[period_of_level] = np.arange(len(period_of_level))
        return Labels.from_keys(self.time.by_row(period_of_level, -1), self.time.levels[last_level])

    @property
    def calendar_periods(self) -> Labels:
        """The periods, under names that do not depend on the other rows."""
        return Labels(self.periods.codes, period_names(self.period_ticks, self.clock))

    @functools.cached_property
    def period_ticks(self) -> Array:
        """For each period, the steps since the first."""
        return np.unique(self.ticks)

    def periods_of(self, times: pd.Index) -> Array:
        """The codes of the periods that these times fall in."""
        return self.periods.codes.values[self.time.codes.representatives()[places_in(self.time.levels, times)]]

    def ticks_holding(self, times: pd.Index, name: str, for_none: str = ", and 0 or nothing for never") -> Array:
        """The tick of the period that holds each of another column's times, though no row be in that period."""
        known = self.time.codes_of(times)
        ticks = self.ticks[known].astype(float)
        if (known < 0).any():
            others = times[known < 0]
            if (placed := ticks_holding(others, name, self.clock)) is None:
                shown, like = listed(map(level_text, others), 3), level_text(self.time.levels[0])
                cause = f"`{name}` holds {shown}, which the clock of `{self.time_name}` lacks."
                raise DataError(cause, hint=f"Write each like {like}{for_none}.")
            ticks[known < 0] = placed
        return ticks

    @functools.cached_property
    def timeline(self) -> Timeline:
        if self.passed_over is not None:
            return Timeline(np.where(self.passed_over, -1, self.entity_ticks), self.entity_codes)
        is_own = self.entity and self.clock.weeks_differ
        timeline = Timeline(self.entity_ticks, self.entity_codes) if is_own else self.timeline_within(self.entity_codes)
        if timeline.has_ties:
            self.refuse_repeats(None)
        return timeline

    @functools.cached_property
    def shared_timeline(self) -> Timeline:
        """On which every entity counts every period, whether or not its own market is open."""
        own = self.timeline  # which refuses repeated rows
        return self.timeline_within(self.entity_codes) if self.clock.weeks_differ else own

    def timeline_within(self, groups: Codes | None) -> Timeline:
        times = self.time.codes.values
        return Timeline(
            self.ticks, groups, times if self.passed_over is None else np.where(self.passed_over, -1, times)
        )

    def preferring(self, choices: Iterable[Array]) -> "Panel":
        """By the first choice of rows that leaves an entity just one in each period, as `format == "INDL"` may."""
        cells = self._cells.values
        for chosen in choices:
            passed_over = ~chosen & np.isin(cells, cells[chosen])
            if np.count_nonzero(~passed_over & (cells >= 0)) == self._cells.count:
                return replace(self, passed_over=passed_over)
        return self

    @functools.cached_property
    def _cells(self) -> Codes:
        return self.entity.codes.crossed(self.periods.codes) if self.entity else self.periods.codes

    @functools.cached_property
    def identifies_rows(self) -> bool:
        return _identify_rows(self.entity_codes, self.periods.codes)

    def refuse_repeats(self, rows: Rows | None) -> None:
        """Raise if an entity has two of these rows (None: of any rows) in one period."""
        if self.identifies_rows or not len(repeated := self._repeated(rows)):
            return
        when = f"{self.time_name} {_text_at(self.time, repeated[0])}"
        if self.entity:
            who = f"{self.entity_name} {_text_at(self.entity, repeated[0])}"
            cause = f"{who} has more than one row in the {self.step} of {when}"
            hint = "Choose one of each with `where(...)`, combine them, or declare the columns that identify a row."
        else:
            cause, hint = f"there is more than one row for {when}", f"For a panel, write `panel(id, {self.time_name})`."
        if self.joins_dates:
            hint += f" To make each date a period, write `{self._declaration('observed')}`."
        raise DataError(f"Time matters here, but {cause} ({len(repeated):,} repeated in all).", hint=hint)

    def refuse_merged_dates(self, rows: Rows | None) -> None:
        """Raise if a step that was only guessed would put two of an entity's dates, in these rows, in one period."""
        if self.declared_step or not self.joins_dates or self.identifies_rows:
            return
        rows = np.arange(len(self._cells.values)) if rows is None else rows
        dated = pd.DataFrame({"cell": self._cells.values[rows], "date": self.time.codes.values[rows]}, rows)
        if len(merged := self._repeated(dated.drop_duplicates().index.to_numpy())):
            who = f"{self.entity_name} {_text_at(self.entity, merged[0])}" if self.entity else "The series"
            step = self._declaration(self.step.removesuffix("-year"))
            raise DataError(
                f"{who} has two dates in the {self.step} of {self.time_name} {_text_at(self.time, merged[0])}.",
                hint=f"To count them as one period, write `{step}`; as two, `{self._declaration('observed')}`.",
            )

    def _repeated(self, rows: Rows | None) -> Rows:
        rows = np.flatnonzero(self._cells.values >= 0) if rows is None else rows
        return rows[pd.Series(self._cells.values[rows]).duplicated().to_numpy()]

    def _declaration(self, step: str) -> str:
        if self.entity:
            return f"panel({self.entity_name}, {self.time_name}, step={step})"
        return f"time({self.time_name}, step={step})"

    @property
    def step(self) -> str:
        return self.clock.step if self.has_clock and self.clock.step not in ("unit", "level") else "period"

    @property
    def joins_dates(self) -> bool:
        return self.has_clock and self.clock.joins_dates

    def __str__(self) -> str:
        keys = f"{self.entity_name} by {self.time_name}" if self.entity else self.time_name
        if not self.has_clock:
            return keys
        text = f"{keys}, in steps of one {self.clock.step}"
        if self.clock.weeks_differ:
            return f"{text} (each entity skips the days on which its market is shut)"
        return f"{text} (rows are {self.clock.stride:,} apart)" if self.clock.stride > 1 else text


def ticks_of(time: Labels, clock: Clock) -> Array:
    """For each of the levels, which are some of the clock's."""
    return clock.ticks[places_in(clock.levels, time.levels)]


def _identify_rows(entities: Codes | None, times: Codes) -> bool:
    return entities.identifies_rows_with(times) if entities else bool((times.sizes == 1).all())


def _text_at(labels: Labels, row: int) -> str:
    return level_text(labels.levels[labels.codes.values[row]])


class NoClockError(DataError):
    """The table has no column that could be its time."""


def names_a_time(name: str) -> bool:
    return bool(_TIME_NAME.fullmatch(name))


def looks_like_time(table: Table, name: str) -> bool:
    dtype = table.column(name).values.dtype
    return names_a_time(name) or dtype.kind == "M" or str(dtype).startswith("period")


def panel_of_index(table: Table) -> tuple[str, ...]:
    """A two-level index is (entity, time), unless only its first level looks like a time."""
    if len(table.index_names) != 2:
        return ()
    first, second = table.index_names
    return (second, first) if looks_like_time(table, first) and not looks_like_time(table, second) else (first, second)


def infer_panel(table: Table, needed_by: str) -> tuple[str, ...]:
    """The one time column that, alone or with one identifier, identifies every row."""
    if table.inferred_panel is None:
        table.inferred_panel = _proven_panel(table, needed_by)
    return table.inferred_panel


def _proven_panel(table: Table, needed_by: str) -> tuple[str, ...]:
    table.load(table.names)
    times = [name for name in table.names if looks_like_time(table, name)]
    cause = f"{needed_by} needs to know each row's entity and time"
    if not times:
        hint = "Add `panel(entity, time)` with your own column names, or `time(date)` for a lone series."
        raise NoClockError(f"{cause}, and no column looks like a time.", hint=hint)
    identifiers = [name for name in table.names if name not in times and _could_be_identifier(table, name)]
    candidates = [keys for time in times for keys in _identifying_keys(table, time, identifiers)]
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        hint = "Add one of " + ", ".join(f"`{_option(keys)}`" for keys in candidates[:8]) + "."
        raise DataError(f"{cause}, and several columns would serve.", hint=hint)
    guess = _option((identifiers[0] if identifiers else "entity", times[0]))
    raise DataError(
        f"{cause}, and no pair of columns identifies every row.",
        hint=f"Times: {listed(times)}. Identifiers: {listed(identifiers) or 'none'}. Add, for example, `{guess}`.",
    )


def _option(keys: tuple[str, ...]) -> str:
    return f"{'panel' if len(keys) == 2 else 'time'}({', '.join(keys)})"


def _could_be_identifier(table: Table, name: str) -> bool:
    """Entities recur and are never fractions, which tells them from most measurements."""
    if table.is_numeric(name) and any(0 < value % 1 < 1 for value in table.numbers(name)[:1000].tolist()):
        return False
    try:
        labels = table.labels(name)
    except DataError:
        return False
    is_whole = labels.levels.dtype.kind != "f" or not (labels.levels % 1).to_numpy(float).any()
    return is_whole and 1 < labels.codes.count <= 0.6 * (len(table) - labels.codes.missing)


def _identifying_keys(table: Table, time: str, identifiers: list[str]) -> list[tuple[str, ...]]:
    times = table.labels(time).codes
    if times.missing > len(table) / 2:
        return []
    if _identify_rows(None, times):
        return [(time,)]
    found: dict[str, Codes] = {}
    for name in identifiers:
        codes = table.labels(name).codes
        # A ticker and a number for the same firms are one answer, not two.
        alike = (known for known in found.values() if known.count == codes.count)
        repeats = not codes.missing and any(map(codes.is_nested_in, alike))
        if not repeats and codes.missing <= len(table) / 10 and _identify_rows(codes, times):
            found[name] = codes
    return [(name, time) for name in found]
