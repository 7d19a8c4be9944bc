"""Test statistics and their distributions. scipy.special is imported late, and scipy.stats never: both are slow."""

import math
from dataclasses import dataclass

import numpy as np

from emfdsl.encoding import printable
from emfdsl.numerics.jit import Array, Matrix


@dataclass(frozen=True)
class Test:
    """A χ² test on `df` degrees of freedom or, with a finite `df_denominator`, an F test."""

    __test__ = False  # not one of pytest's

    hypothesis: str
    statistic: float
    df: int
    df_denominator: float = math.inf

    @property
    def pvalue(self) -> float:
        from scipy import special

        if math.isinf(self.df_denominator):
            return float(special.chdtrc(self.df, self.statistic))
        return float(special.fdtrc(self.df, self.df_denominator, self.statistic))

    @property
    def distribution(self) -> str:
        if math.isinf(self.df_denominator):
            return f"χ²({self.df})"
        return f"F({self.df}, {degrees_text(self.df_denominator)})"

    def __repr__(self) -> str:
        return printable(f"H0: {self.hypothesis}; {self.distribution} = {self.statistic:,.3f}, {self._pvalue_text()}")

    def _pvalue_text(self) -> str:
        return "p < 0.0001" if self.pvalue < 1e-4 else f"p = {self.pvalue:.4f}"


@dataclass(frozen=True, kw_only=True, repr=False)
class TabulatedTest(Test):
    """A test whose p-value was worked out for this sample, from no standard distribution."""

    name: str  # of the statistic
    probability: float
    draws: int | None = None  # where the p-value is a share of so many

    @property
    def pvalue(self) -> float:
        return self.probability

    @property
    def distribution(self) -> str:
        return self.name

    def _pvalue_text(self) -> str:
        return f"p < {one_draw_in(self.draws, 4)}" if self.draws and not self.pvalue else super()._pvalue_text()


def one_draw_in(draws: int, decimals: int) -> str:
    """What a p-value is known to lie under when no draw was as extreme as the sample."""
    return f"{math.ceil(10**decimals / (draws + 1)) / 10**decimals:.{decimals}f}"


def degrees_text(df: float) -> str:
    """Degrees of freedom, which need not be whole."""
    return f"{df:.2f}".removesuffix(".00")


def two_sided_pvalues(statistics: Array, df: float) -> Array:
    from scipy import special

    return 2 * (special.ndtr(-np.abs(statistics)) if math.isinf(df) else special.stdtr(df, -np.abs(statistics)))


def critical_value(level: float, df: float) -> float:
    from scipy import special

    return float(special.ndtri((1 + level) / 2) if math.isinf(df) else special.stdtrit(df, (1 + level) / 2))


def wald(hypothesis: str, values: Array, covariance: Matrix, df: float) -> Test:
    """That the values are all zero. The statistic is NaN where their covariance is singular."""
    scale = np.sqrt(np.maximum(np.diag(covariance), 0))
    statistic = math.nan
    if len(values) and (scale > 0).all():
        eigenvalues, vectors = np.linalg.eigh(covariance / scale / scale[:, None])
        if eigenvalues[0] > 1e-14 * eigenvalues[-1]:
            statistic = float(((values / scale) @ vectors) ** 2 @ (1 / eigenvalues))
    return Test(hypothesis, statistic if math.isinf(df) else statistic / max(1, len(values)), len(values), df)
