"""P-values, intervals and tests from the wild cluster bootstrap."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from emfdsl.inference.tests import TabulatedTest, Test, critical_value, two_sided_pvalues
from emfdsl.inference.wild import PValueCurve, WildBootstrap
from emfdsl.language.options import VcovSpec
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.numerics.threads import serial_blas
from emfdsl.results.estimate import Estimate
from emfdsl.results.reference import Reference

if TYPE_CHECKING:
    from emfdsl.results.coefficients import Coefficients

_MOST_KEPT = 200  # curves, each of which holds five numbers for every draw


@dataclass(frozen=True, eq=False)
class WildReference(Reference):
    """Coefficients that derive from a regression's are bootstrapped as linear combinations of them.

    Where the estimate adjusts for a family of comparisons, it adjusts the t that each bootstrap p-value amounts to.
    """

    bootstrap: WildBootstrap
    combined: Matrix  # the result's coefficients by the regression's

    @classmethod
    def of(cls, estimate: Estimate, errors: VcovSpec) -> "WildReference":
        if estimate.derivation:
            combined, estimate = estimate.derivation.jacobian, estimate.derivation.source
        else:
            combined = np.eye(len(estimate.names))
        while estimate.derivation:
            combined, estimate = combined @ estimate.derivation.jacobian, estimate.derivation.source
        return cls(WildBootstrap(estimate.sandwich, errors), combined)

    def pvalues(self, result: "Coefficients") -> Array:
        pairs = zip(self._curves(result), result.estimation.coefficients, strict=True)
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
            ends = [[x.reach(each, side) if x else math.nan for side in (-1, 1)] for x in self._curves(result)]
            self._reaches[level] = np.reshape(ends, (-1, 2)).T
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

    def _curves(self, result: "Coefficients") -> Iterator[PValueCurve | None]:
        """None for a coefficient with no standard error."""
        for place, (row, error) in enumerate(zip(self.combined, result.covariance.errors, strict=True)):
            if place in self._kept:
                yield self._kept[place]
                continue
            with serial_blas():
                curve = self.bootstrap.curve(row) if error > 0 and np.isfinite(row).all() else None
            if place < _MOST_KEPT:
                self._kept[place] = curve
            yield curve

    @functools.cached_property
    def _kept(self) -> dict[int, PValueCurve | None]:
        return {}

    @functools.cached_property
    def _reaches(self) -> dict[float, Matrix]:
        """By confidence level, as they are asked for."""
        return {}
