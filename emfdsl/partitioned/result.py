"""The Result of a fit on partitions."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

import pandas as pd

from emfdsl.errors import RowsNeededError
from emfdsl.partitioned import rows
from emfdsl.partitioned.coverage import collecting
from emfdsl.partitioned.planning import Query
from emfdsl.postestimation import plots
from emfdsl.postestimation.charts import Chart
from emfdsl.postestimation.prediction import at_points
from emfdsl.postestimation.scenarios import At
from emfdsl.results.record import Step
from emfdsl.results.result import OWN_METHODS, Result, routed


@dataclass(frozen=True, eq=False, repr=False)
class PartitionedResult(Result):
    """What its sums over partitions cannot answer is asked of the same result on the collected columns."""

    query: Query = field(kw_only=True)
    twin: Callable[[], Result] = field(kw_only=True)  # the fit on the collected columns, before any step; made once

    def settled(self) -> "PartitionedResult":
        """With all that its summary needs, so that it prints after the cluster has gone."""
        self.extras, self._tests  # noqa: B018
        return self

    @routed
    def fitted(self) -> Any:
        return rows.fitted(self, self.query, lambda: self._effects, "fitted")

    @routed
    def resid(self) -> Any:
        return rows.fitted(self, self.query, lambda: self._effects, "resid")

    @routed
    def fixef(self) -> dict[str, pd.Series]:
        return self._effects.named() if self.estimation.effects and self.estimation.indices else super().fixef()

    @routed
    def predict(
        self,
        new: object = None,
        interval: str | None = None,
        level: float | None = None,
        scale: str | None = None,
        at: At = None,
    ) -> Any:
        new, interval = at_points(self, new, at, interval)
        return rows.predict(self, self.query, lambda: self._effects, new, interval, level, scale)

    def in_memory(self, what: str = "This") -> Result:
        with collecting(what):
            return self._collected

    def _answer(self, step: Step, attempt: Callable[[], Any]) -> Any:
        obstacle = f"`{step.method}`"
        if step.method not in OWN_METHODS or not OWN_METHODS[step.method].needs_rows:
            try:
                found = super()._answer(step, attempt)
                return self._on_partitions(found).settled() if isinstance(found, Result) else found
            except RowsNeededError as error:
                obstacle = obstacle if error.what == "This" else error.what
        return step.on(self.in_memory(obstacle))

    def _on_partitions(self, derived: Result) -> "PartitionedResult":
        """As a plain Result it would take the skeleton for its rows."""
        if isinstance(derived, PartitionedResult):
            return derived
        parts = {each.name: getattr(derived, each.name) for each in fields(Result)}
        return PartitionedResult(**parts, query=self.query, twin=self.twin)

    @functools.cached_property
    def _effects(self) -> Any:
        return rows.effect_values(self)

    @functools.cached_property
    def _collected(self) -> Result:
        result = self.twin()
        for step in self._origin.steps:
            result = step.on(result)
        return result.named(self.name)

    @property
    def _plots(self) -> dict[str, Callable[[Any], list[Chart]]]:
        own = {} if self.estimation.indices and not self.estimation.indices[0].is_linear else self.estimation.plots
        return {**own, "coefficients": plots.coefficients}

    def _recipe(self) -> None:
        """Its rows are too many for a pickle."""
