"""The table of coefficients that every result has."""

import functools
from dataclasses import dataclass

import numpy as np
import pandas as pd

from emfdsl.compiler.design import Design
from emfdsl.errors import EmfError, SpecError
from emfdsl.inference.covariance import Covariance, without
from emfdsl.numerics.jit import Array
from emfdsl.results.estimate import Estimate
from emfdsl.results.reference import Reference
from emfdsl.results.wild import WildReference


@dataclass(frozen=True, eq=False, repr=False)
class Coefficients:
    # What estimators and post-estimation build on; not part of the users' interface.
    design: Design
    estimation: Estimate
    covariance: Covariance

    def coef(self) -> pd.Series:
        """The coefficients."""
        return self._by_name(self.estimation.coefficients, "estimate")

    def se(self) -> pd.Series:
        """The standard errors."""
        self._require_errors()
        return self._by_name(self.covariance.errors, "se")

    def tstat(self) -> pd.Series:
        """The t (or z) statistics."""
        return self._by_name(self.reference.statistics(self), "statistic")

    def pvalue(self) -> pd.Series:
        """The two-sided p-values."""
        return self._by_name(self.reference.pvalues(self), "pvalue")

    def vcov(self) -> pd.DataFrame:
        """The coefficients' covariance."""
        self._require_errors()
        matrix = without(self.covariance.matrix, np.isnan(self.covariance.errors))
        return pd.DataFrame(matrix, self.estimation.names, self.estimation.names, copy=True)

    def confint(self, level: float | None = None) -> pd.DataFrame:
        """Confidence intervals, by default at the spec's level."""
        lower, upper = self.reference.bounds(self, self.level_of(level))
        return pd.DataFrame({"lower": lower, "upper": upper}, self.estimation.names)

    def coefficients(self) -> pd.DataFrame:
        """One row for each coefficient: estimate, se, statistic, pvalue, lower, upper."""
        if not self.estimation.has_errors:
            return self.coef().to_frame()
        return pd.concat([self.coef(), self.se(), self.tstat(), self.pvalue(), self.confint()], axis=1)

    def level_of(self, level: float | None) -> float:
        """The confidence level that was asked for, or else the spec's."""
        level = self.design.settings.level if level is None else level
        if not isinstance(level, float) or not 0 < level < 1:
            raise SpecError(f"A confidence level lies between 0 and 1, such as 0.95, not {level}.")
        return level

    @functools.cached_property
    def reference(self) -> Reference:
        self._require_errors()
        errors = self.design.settings.errors
        return WildReference.of(self.estimation, errors) if self.covariance.draws else self.estimation.reference

    def _require_errors(self) -> None:
        if not self.estimation.has_errors:
            cause = f"This result ({self.estimation.title}) is calculated, not estimated: it has no standard errors."
            raise EmfError(cause, hint="`coef()` and `tidy()` give its numbers.")

    def _by_name(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values, self.estimation.names, name=name, copy=True)
