"""A panel: who each row is, and when."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from emfdsl.data.clock import Calendar, Clock, read_clock
from emfdsl.data.labels import Labels, level_text, places_in
from emfdsl.errors import DataError
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Rows
from emfdsl.numerics.timeline import Timeline


@dataclass(frozen=True, eq=False)
class Panel:
    entity: Labels | None  # None for a lone series
    time: Labels
    entity_name: str
    time_name: str
    calendar: Calendar | None = None
    passed_over: Array | None = None  # marks the rows whose period another of the entity's rows stands for

    @property
    def entity_codes(self) -> Codes | None:
        return self.entity.codes if self.entity else None

    @functools.cached_property
    def _clock(self) -> Clock | None:
        return (
            self.calendar.clock(self.time)
            if self.calendar
            else read_clock(self.time, self.entity_codes, self.time_name)
        )

    @property
    def clock(self) -> Clock:
        if self._clock is None:
            raise DataError(
                f"The order of `{self.time_name}` in time is unknown: `{self.time.levels[0]}` is no date or number.",
                mend="Use dates, numbers or an ordered categorical. In `panel(...)` the entity comes first.",
            )
        return self._clock

    @functools.cached_property
    def periods(self) -> Labels:
        """The periods in order of time. One that holds several dates is named by the last."""
        if self._clock is None or (np.diff(self._clock.ticks) > 0).all():
            return self.time
        ticks, period_of_level = np.unique(self._clock.ticks, return_inverse=True)
        last_level = np.empty(len(ticks), np.int64)
        last_level[period_of_level] = np.arange(len(period_of_level))
        return Labels.from_keys(self.time.by_row(period_of_level, -1), self.time.levels[last_level])

    @functools.cached_property
    def period_ticks(self) -> Array:
        """For each period, the steps since the first."""
        return np.unique(self.clock.ticks)

    def periods_of(self, times: pd.Index) -> Array:
        """The codes of the periods that these times fall in."""
        return self.periods.codes.values[self.time.codes.representatives()[places_in(self.time.levels, times)]]

    @functools.cached_property
    def timeline(self) -> Timeline:
        ticks = self.periods.by_row(self.period_ticks, -1)
        if self.passed_over is None:
            self.refuse_repeats(None)
        else:
            ticks[self.passed_over] = -1
        return Timeline(ticks, self.entity_codes)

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
        return identify_rows(self.entity_codes, self.periods.codes)

    def refuse_repeats(self, rows: Rows | None) -> None:
        """Raise if an entity has two of these rows (None: of any rows) in one period."""
        if self.identifies_rows:
            return
        rows = np.flatnonzero(self._cells.values >= 0) if rows is None else rows
        repeated = rows[pd.Series(self._cells.values[rows]).duplicated().to_numpy()]
        if not len(repeated):
            return
        when = f"{self.time_name} {_text_at(self.time, repeated[0])}"
        if self.entity:
            who = f"{self.entity_name} {_text_at(self.entity, repeated[0])}"
            cause = f"{who} has more than one row in the {self.step} of {when}"
            mend = "Choose one of each with `where(...)`, combine them, or declare the columns that identify a row."
        else:
            cause, mend = f"there is more than one row for {when}", f"For a panel, write `panel(id, {self.time_name})`."
        raise DataError(f"Time matters here, but {cause} ({len(repeated):,} repeated in all).", mend=mend)

    @property
    def step(self) -> str:
        return self._clock.step if self._clock and self._clock.step not in ("unit", "level") else "period"

    @property
    def stride(self) -> int:
        """The steps of which every two periods are a multiple apart: 2 for half-years, on their clock of quarters."""
        return int(np.gcd.reduce(self.whole.ticks)) or 1

    @property
    def whole(self) -> Calendar:
        """All the data's times, of which a partition has only some."""
        return self.calendar or Calendar(self.time.levels, self.clock.ticks, self.clock.step)

    @property
    def joins_dates(self) -> bool:
        """Whether some period holds several, as where fiscal years end in different months."""
        return self._clock is not None and len(np.unique(self.whole.ticks)) < len(self.whole.ticks)

    def __str__(self) -> str:
        keys = f"{self.entity_name} by {self.time_name}" if self.entity else self.time_name
        if not self._clock:
            return keys
        return f"{keys}, in steps of one {self._clock.step}" + f" (rows are {self.stride:,} apart)" * (self.stride > 1)


def identify_rows(entities: Codes | None, times: Codes) -> bool:
    return entities.identifies_rows_with(times) if entities else bool((times.sizes == 1).all())


def _text_at(labels: Labels, row: int) -> str:
    return level_text(labels.levels[labels.codes.values[row]])
