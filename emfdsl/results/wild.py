"""P-values, intervals and tests from the wild cluster bootstrap."""

import functools
import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from emfdsl.inference.tests import TabulatedTest, Test, critical_value, two_sided_pvalues
from emfdsl.inference.wild import PValueCurve, WildBootstrap
from emfdsl.language.options import Errors
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.numerics.threads import serial_blas
from emfdsl.results.estimate import Estimate
from emfdsl.results.reference import Reference

if TYPE_CHECKING:
    from emfdsl.results.coefficients import Coefficients


@dataclass(frozen=True, eq=False)
class WildReference(Reference):
    """Coefficients that derive from a regression's are bootstrapped as linear combinations of them.

    Where the estimate adjusts for a family of comparisons, it adjusts the t that each bootstrap p-value amounts to.
    """

    bootstrap: WildBootstrap
    combined: Matrix  # the result's coefficients by the regression's

    @classmethod
    def of(cls, estimate: Estimate, errors: Errors) -> "WildReference":
        combined = np.eye(len(estimate.names))
        while estimate.derivation:
            combined, estimate = combined @ estimate.derivation.jacobian, estimate.derivation.source
        return cls(WildBootstrap(estimate.sandwich, errors), combined)

    def pvalues(self, result: "Coefficients") -> Array:
        pairs = zip(self._curves, result.estimation.coefficients, strict=True)
        alone = np.array([curve.pvalue(gap) if curve and math.isfinite(gap) else math.nan for curve, gap in pairs])
        estimate, found = result.estimation, result.covariance
        if estimate.reference == Reference():
            return alone
        equivalent = found.errors * [critical_value(1 - max(pvalue, 1e-15), found.df) for pvalue in alone]
        return estimate.reference.pvalues(replace(result, estimation=replace(estimate, coefficients=equivalent)))

    def bounds(self, result: "Coefficients", level: float) -> tuple[Array, Array]:
        if level not in self._reaches:
            multiple = result.estimation.reference.multiple(result, level)
            each = 1 - float(two_sided_pvalues(np.array(multiple), result.covariance.df))
            self._reaches[level] = np.array(
                [[curve.reach(each, side) if curve else math.nan for curve in self._curves] for side in (-1, 1)]
            )
        below, above = self._reaches[level]
        return result.estimation.coefficients - below, result.estimation.coefficients + above

    @serial_blas()
    def test(self, result: "Coefficients", hypothesis: str, values: Array, jacobian: Matrix) -> Test:
        wald = super().test(result, hypothesis, values, jacobian)
        if math.isnan(wald.statistic):
            return wald
        if math.isnan(pvalue := self.bootstrap.joint_pvalue(jacobian @ self.combined, values)):
            return replace(wald, statistic=math.nan)
        name = f"wild bootstrap {wald.distribution}"
        return TabulatedTest(
            hypothesis,
            wald.statistic,
            wald.df,
            wald.df_denominator,
            name=name,
            probability=pvalue,
            draws=result.covariance.draws,
        )

    @functools.cached_property
    @serial_blas()
    def _curves(self) -> list[PValueCurve | None]:
        return [self.bootstrap.curve(row) if row.any() and np.isfinite(row).all() else None for row in self.combined]

    @functools.cached_property
    def _reaches(self) -> dict[float, Matrix]:
        """By confidence level, as they are asked for."""
        return {}
