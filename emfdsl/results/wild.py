"""P-values, intervals and tests from the wild cluster bootstrap."""

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from emfdsl.inference.tests import TabulatedTest, Test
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
    """Coefficients that derive from a regression's are bootstrapped as linear combinations of them."""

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
        return np.array([curve.pvalue(value) if curve and math.isfinite(value) else math.nan for curve, value in pairs])

    def bounds(self, result: "Coefficients", level: float) -> tuple[Array, Array]:
        if level not in self._reaches:
            self._reaches[level] = np.array(
                [[curve.reach(level, side) if curve else math.nan for curve in self._curves] for side in (-1, 1)]
            )
        below, above = self._reaches[level]
        return result.estimation.coefficients - below, result.estimation.coefficients + above

    @serial_blas()
    def test(self, result: "Coefficients", hypothesis: str, values: Array, jacobian: Matrix) -> Test:
        wald = super().test(result, hypothesis, values, jacobian)
        if math.isnan(wald.statistic) or len(values) >= self.bootstrap.clusters.count:
            return Test(hypothesis, math.nan, wald.df, wald.df_denominator)
        pvalue = self.bootstrap.joint_pvalue(jacobian @ self.combined, values)
        name = f"wild bootstrap {wald.distribution}"
        return TabulatedTest(hypothesis, wald.statistic, wald.df, wald.df_denominator, name=name, probability=pvalue)

    @functools.cached_property
    @serial_blas()
    def _curves(self) -> list[PValueCurve | None]:
        return [self.bootstrap.curve(row) if row.any() and np.isfinite(row).all() else None for row in self.combined]

    @functools.cached_property
    def _reaches(self) -> dict[float, Matrix]:
        """By confidence level, as they are asked for."""
        return {}
