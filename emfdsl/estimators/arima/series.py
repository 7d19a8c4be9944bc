"""The sample as one series, on an unbroken run of periods."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from emfdsl.compiler.compile import missing_group
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import places_in
from emfdsl.data.panel import NoClockError, Panel
from emfdsl.errors import DataError, SpecError, counted
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Rows
from emfdsl.time.clock import season
from emfdsl.time.placing import times_at

_SPARSEST = 50  # periods for each observation


@dataclass(frozen=True, eq=False)
class TimeSeries:
    sample: Sample  # in order of time
    ticks: Rows  # of each row, on the panel's clock; with no clock, its place among the rows
    stride: int  # the ticks in one period
    panel: Panel | None
    members: Array  # which of the table's rows belong to it, whether or not they were fitted

    @classmethod
    def of(cls, design: Design) -> "TimeSeries":
        by = design.settings.by
        in_group = _sharing(design.sample, design.scope.codes(by) if by else None)
        try:
            keys = design.scope.find_panel_keys("`arima`")
        except NoClockError:
            passes = design.scope.passes_where
            members = in_group if passes is None else in_group & passes
            return cls(design.sample, np.cumsum(members)[design.sample.positions] - 1, 1, None, members)
        sample = design.sample
        for cause, lost in (loss for key in keys for loss in missing_group(design.scope, key)):
            sample = sample.without((cause, sample.take(lost)))
        _refuse_several(sample, design.scope.panel("`arima`"))
        panel = sample.panel("`arima`")
        ticks = sample.take(panel.entity_ticks)
        order = np.argsort(ticks)
        stride = int(np.gcd.reduce(ticks - ticks[0])) or 1
        series = cls(
            sample.selected(order), ticks[order], stride, panel, in_group & _sharing(sample, panel.entity_codes)
        )
        if len(series) > _SPARSEST * len(sample):
            cause = f"`{panel.time_name}` spans {len(series):,} steps, and only {len(sample):,} of them have a value."
            raise DataError(cause, hint="Use dates, or number the periods 1, 2, 3. Look too for a mistyped time.")
        return series

    def __len__(self) -> int:
        """The periods from the first observation to the last."""
        return int(self.ticks[-1] - self.ticks[0]) // self.stride + 1

    @property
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

    def ticks_at(self, places: Rows) -> Rows:
        return self.ticks[0] + self.stride * places

    def rows_at(self, places: Rows) -> Rows:
        """The table's row for each of these periods; -1 where it has none, or several."""
        rows = np.flatnonzero(self.members)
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

    def season(self) -> int:
        """The periods in a year, or for daily data in a week."""
        steps = season(self.panel.clock_of(self.sample.positions[0])) if self.panel else 1
        if steps % self.stride or steps == self.stride:
            hint = "Write it last, as in `seasonal=[0, 1, 1, 12]` or `seasonal=[auto, 12]`."
            raise SpecError("The series' times do not show how long a season is.", hint=hint)
        return steps // self.stride

    def notes(self) -> list[str]:
        notes = []
        if not self.panel:
            notes.append("No time was declared, so the rows are taken as one series, in their order.")
        elif self.stride > 1:
            apart = counted(self.stride, self.panel.clock.step)
            notes.append(f"The observations are multiples of {apart} apart, which is taken as one period.")
        if gaps := len(self) - len(self.sample):
            notes.append(f"The series has {counted(gaps, 'period')} with no observation; the likelihood allows for it.")
        return notes


def _refuse_several(sample: Sample, panel: Panel) -> None:
    if panel.entity and (count := sample.labels(panel.entity).codes.count) > 1:
        name = panel.entity_name
        hint = f"Add `by({name})` for a model of each, or choose one with `where({name} == ...)`."
        raise DataError(f"`arima` fits one series, and the sample has {count:,}: one for each `{name}`.", hint=hint)


def _sharing(sample: Sample, groups: Codes | None) -> Array:
    """Which of the table's rows are in the same group as the sample's."""
    return groups.values == groups.values[sample.positions[0]] if groups else np.ones(len(sample.scope.table), bool)
