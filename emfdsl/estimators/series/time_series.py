"""The sample as one series, on an unbroken run of periods. Values by period are NaN at the gaps."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from emfdsl.compiler.compile import missing_group, unusable_value
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import places_in
from emfdsl.data.panel import NoClockError, Panel
from emfdsl.errors import DataError, EmfError, SpecError, counted
from emfdsl.language.nodes import Node
from emfdsl.language.terms import Grouping
from emfdsl.numerics.jit import Array, Floats, Rows
from emfdsl.time.clock import season
from emfdsl.time.columns import on_axis
from emfdsl.time.placing import times_at

_SPARSEST = 50  # periods for each observation


@dataclass(frozen=True, eq=False)
class TimeSeries:
    sample: Sample  # in order of time
    ticks: Rows  # of each row, on the panel's clock; with no clock, its place among the rows
    stride: int  # the ticks in one period
    panel: Panel | None
    by: Grouping | None

    @classmethod
    def of(cls, design: Design, sample: Sample | None = None) -> "TimeSeries":
        """Of the design's sample, or of a part of it."""
        sample, by, name = sample or design.sample, design.settings.by, f"`{design.spec.estimator}`"
        try:
            keys = design.scope.find_panel_keys(name)
        except NoClockError:
            return cls(sample, np.cumsum(_members(sample, None, by))[sample.positions] - 1, 1, None, by)
        for cause, lost in (each for key in keys for each in missing_group(design.scope, key)):
            sample = sample.without((cause, sample.take(lost)))
        _refuse_several(sample, design.scope.panel(name), name)
        panel = sample.panel(name)
        ticks = sample.take(panel.entity_ticks)
        if (steps := np.diff(ticks)).min(initial=1) < 0:
            order = np.argsort(ticks)
            sample, ticks, steps = sample.selected(order), ticks[order], np.diff(ticks[order])
        series = cls(sample, ticks, 1 if 1 in steps else int(np.gcd.reduce(steps)) or 1, panel, by)
        if len(series) > _SPARSEST * len(sample):
            cause = f"`{panel.time_name}` spans {len(series):,} steps, and only {len(sample):,} of them have a value."
            raise DataError(cause, hint="Use dates, or number the periods 1, 2, 3. Look too for a mistyped time.")
        return series

    def __len__(self) -> int:
        """The periods from the first observation to the last."""
        return int(self.ticks[-1] - self.ticks[0]) // self.stride + 1

    @functools.cached_property
    def places(self) -> Rows:
        return (self.ticks - self.ticks[0]) // self.stride

    @property
    def time_name(self) -> str:
        return self.panel.time_name if self.panel else "row"

    def spread(self, values: Array) -> Array:
        """The rows' values by period, with NaN in the gaps."""
        by_period = np.full((*values.shape[:-1], len(self)), np.nan)
        by_period[..., self.places] = values
        return by_period

    def by_period(self, node: Node) -> Floats:
        return self.spread(self.sample.numbers(node))

    def by_row(self, by_period: Floats, name: str) -> pd.Series:
        """On the caller's index, for the rows that have a value."""
        return self.sample.series(by_period[self.places], name).dropna()

    def ticks_at(self, places: Rows) -> Rows:
        return self.ticks[0] + self.stride * places

    def rows_at(self, places: Rows) -> Rows:
        """The table's row for each of these periods; -1 where it has none, or several."""
        rows = np.flatnonzero(_members(self.sample, self.panel, self.by))
        ticks = pd.Index(self.panel.entity_ticks[rows] if self.panel else range(len(rows)))
        is_alone = ~ticks.duplicated(keep=False)
        return np.append(rows[is_alone], -1)[ticks[is_alone].get_indexer(pd.Index(self.ticks_at(places)))]

    def times(self, places: Rows) -> pd.Index:
        """The names of these periods, which may be gaps or lie in the future."""
        ticks = self.ticks_at(places)
        if not self.panel:
            return pd.Index(ticks, name=self.time_name)
        clock = self.panel.clock_of(self.sample.positions[0])
        own = places_in(clock.levels, self.panel.time.levels[self.sample.take(self.panel.time.codes.values)])
        return times_at(clock, own, ticks).rename(self.time_name)

    def axis(self, places: Rows | None = None) -> pd.Index:
        """Where these periods lie on a plot; by default all of them."""
        found = on_axis(self.times(np.arange(len(self)) if places is None else places))
        return found if found.dtype.kind in "iufM" else pd.RangeIndex(len(found))

    def season(self) -> int:
        """The periods in a year, or for daily data in a week."""
        steps = season(self.panel.clock_of(self.sample.positions[0])) if self.panel else 1
        if steps % self.stride or steps == self.stride:
            hint = "Write it last, as in `seasonal=[0, 1, 1, 12]` or `seasonal=[auto, 12]`."
            raise SpecError("The series' times do not show how long a season is.", hint=hint)
        return steps // self.stride

    def notes(self, at_gaps: str = "the likelihood allows for it") -> list[str]:
        notes = []
        if not self.panel:
            notes.append("No time was declared, so the rows are taken as one series, in their order.")
        elif self.stride > 1:
            apart = counted(self.stride, self.panel.clock.step)
            notes.append(f"The observations are multiples of {apart} apart, which is taken as one period.")
        if gaps := len(self) - len(self.sample):
            notes.append(f"The series has {counted(gaps, 'period')} with no observation; {at_gaps}.")
        return notes


@dataclass(frozen=True, eq=False)
class SeriesFit:
    """A model's account of each row, from its errors by period."""

    series: TimeSeries
    outcome: Node
    errors: Callable[[], Floats]

    def fitted(self) -> pd.Series:
        return self.series.by_row(self.series.by_period(self.outcome) - self.errors(), "fitted")

    def residuals(self) -> pd.Series:
        return self.series.by_row(self.errors(), "resid")

    def effects(self) -> dict[str, pd.Series]:
        raise EmfError("This model absorbs no effects.", hint="Write them as terms, such as `C(month(date))`.")


def with_every_outcome(design: Design) -> Sample:
    """Where `c(a, b)` is one model, the compiler leaves their missing values to it."""
    sample, outcomes = design.sample, design.equation.outcomes
    if len(set(outcomes)) < len(outcomes):
        raise SpecError("A series is named twice.", design.equation.outcome.span)
    lacking = (each for node in outcomes for each in unusable_value(sample.scope, node))
    return sample.without(*((cause, sample.take(mask)) for cause, mask in lacking))


def _refuse_several(sample: Sample, panel: Panel, estimator: str) -> None:
    if panel.entity and np.ptp(codes := sample.take(panel.entity.codes.values)):
        name = panel.entity_name
        cause = f"{estimator} fits one series, and the sample has {len(np.unique(codes)):,}: one for each `{name}`."
        raise DataError(cause, hint=f"Add `by({name})` for a model of each, or choose one with `where({name} == ...)`.")


def _members(sample: Sample, panel: Panel | None, by: Grouping | None) -> Array:
    """Which of the table's rows belong to the series, whether or not they were fitted."""
    scope, members = sample.scope, np.ones(len(sample.scope.table), bool)
    for groups in filter(None, [scope.codes(by) if by else None, panel.entity_codes if panel else None]):
        members &= groups.values == groups.values[sample.positions[0]]
    return members if panel or scope.passes_where is None else members & scope.passes_where
