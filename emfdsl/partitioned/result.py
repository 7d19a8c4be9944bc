"""The Result of a fit on partitions."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import methodcaller
from typing import Any

import pandas as pd

from emfdsl.partitioned import rows
from emfdsl.partitioned.coverage import RowsNeededError, collecting
from emfdsl.partitioned.planning import Plan
from emfdsl.results import pictures
from emfdsl.results.after.verbs import PostEstimation
from emfdsl.results.charts import Chart
from emfdsl.results.particular import ParticularMethods
from emfdsl.results.result import Result

# An estimator's own methods that work from its summaries.
_OF_SUMMARIES = ("first_stage", "reduced_form", "anderson_rubin", "iv_checks", "odds_ratios", "rate_ratios")


@dataclass(frozen=True, eq=False, repr=False)
class PartitionedResult(Result):
    """What its summaries cannot answer is asked of its twin: the same result from the collected columns."""

    plan: Plan = field(kw_only=True)
    twin: Callable[[], Result] = field(kw_only=True)

    def settled(self) -> "PartitionedResult":
        """With all that its summary needs, so that it prints after the cluster has gone."""
        self.findings, self._tests  # noqa: B018
        return self

    def named(self, name: str) -> Result:
        return self._like(super().named(name), methodcaller("named", name))

    def noting(self, *notes: str) -> Result:
        return self._like(super().noting(*notes), methodcaller("noting", *notes))

    def fitted(self) -> Any:
        return rows.fitted(self, "fitted")

    def resid(self) -> Any:
        return rows.fitted(self, "resid")

    def fixef(self) -> dict[str, pd.Series]:
        return self.effect_values.named() if self.estimation.effects and self.estimation.indices else super().fixef()

    def predict(
        self, new: object = None, interval: str | None = None, level: float | None = None, scale: str | None = None
    ) -> Any:
        return rows.predict(self, new, interval, level, scale)

    @functools.cached_property
    def effect_values(self) -> Any:
        return rows.effect_values(self)

    def in_memory(self, what: str = "This") -> Result:
        with collecting(what):
            return self._collected

    @functools.cached_property
    def _collected(self) -> Result:
        return self.twin()

    @property
    def _plots(self) -> dict[str, Callable[[Result], list[Chart]]]:
        own = {} if self.estimation.indices and not self.estimation.indices[0].is_linear else self.estimation.plots
        return {**own, "coefficients": pictures.coefficients}

    def _own(self, name: str, example: str) -> Callable[..., Any]:
        if name in self.estimation.methods and name not in _OF_SUMMARIES:
            raise RowsNeededError("This")
        return super()._own(name, example)

    def _recipe(self) -> None:
        """Its rows are too many for a pickle."""

    def _descendant(self, other: Result, step: Callable[[Result], Result]) -> "PartitionedResult":
        """The result that `step` made of this one. As a plain Result it would take the skeleton for its rows."""
        parts = {each.name: getattr(other, each.name) for each in fields(Result)}
        return PartitionedResult(**parts, plan=self.plan, twin=functools.partial(_after, self, step))

    def _like(self, other: Result, step: Callable[[Result], Result]) -> Result:
        """A copy under another name or with more notes keeps what has been worked out."""
        copy = self._descendant(other, step)
        vars(copy).update({key: value for key, value in vars(self).items() if key in ("findings", "_tests")})
        return copy


def _after(result: PartitionedResult, step: Callable[[Result], Result]) -> Result:
    return step(result._collected)


def _falling_back(name: str) -> Callable[..., Any]:
    own = getattr(PartitionedResult, name)

    @functools.wraps(getattr(Result, name))
    def method(self: PartitionedResult, *args: Any, **kwargs: Any) -> Any:
        step = methodcaller(name, *args, **kwargs)
        try:
            found = own(self, *args, **kwargs)
            return self._descendant(found, step).settled() if isinstance(found, Result) else found
        except RowsNeededError as error:
            obstacle = f"`{name}`" if error.what == "This" else error.what
        return step(self.in_memory(obstacle))

    return method


for _name in ["fitted", "resid", "fixef", "with_errors", *vars(PostEstimation), *vars(ParticularMethods)]:
    if _name[0] != "_" and inspect.isfunction(getattr(Result, _name)):
        setattr(PartitionedResult, _name, _falling_back(_name))
