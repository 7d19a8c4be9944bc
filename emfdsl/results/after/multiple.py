"""P-values and intervals that hold for a whole family of comparisons."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from emfdsl.errors import SpecError, listed
from emfdsl.inference.tests import critical_value, range_quantile, range_tail
from emfdsl.numerics.jit import Array
from emfdsl.results.reference import Reference

if TYPE_CHECKING:
    from emfdsl.results.coefficients import Coefficients

_METHODS = {"tukey": "Tukey's method", "bonferroni": "Bonferroni's bound", "sidak": "Šidák's bound", "none": ""}


@dataclass(frozen=True)
class Adjusted(Reference):
    method: str
    comparisons: int
    levels: int

    @property
    def note(self) -> str:
        text = (
            f"P-values and intervals hold for all {self.comparisons:,} comparisons at once, by {_METHODS[self.method]}."
        )
        return text * (self.method != "none" and self.comparisons > 1)

    def pvalues(self, result: "Coefficients") -> Array:
        if self.method == "tukey":
            return range_tail(math.sqrt(2) * np.abs(self.statistics(result)), self.levels, result.covariance.df)
        alone = super().pvalues(result)
        if self.method == "sidak":
            return -np.expm1(self.comparisons * np.log1p(-np.minimum(alone, 1 - 1e-16)))
        return alone if self.method == "none" else np.minimum(1, self.comparisons * alone)

    def multiple(self, result: "Coefficients", level: float) -> float:
        if self.method == "tukey":
            return range_quantile(level, self.levels, result.covariance.df) / math.sqrt(2)
        each = {"sidak": level ** (1 / self.comparisons), "bonferroni": 1 - (1 - level) / self.comparisons}
        return critical_value(each.get(self.method, level), result.covariance.df)


def adjustment(method: str, comparisons: int, levels: int | None) -> Adjusted:
    """`levels` is given where the comparisons are all the pairs among that many."""
    if method not in _METHODS:
        raise SpecError(f"There is no adjustment {method!r}.", hint=f"Choose from {listed(_METHODS)}.")
    if method == "tukey" and levels is None:
        method = "sidak"  # which needs no structure among the comparisons
    return Adjusted(method, comparisons, levels or 0)
