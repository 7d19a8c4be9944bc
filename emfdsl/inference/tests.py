"""Test statistics, their distributions, and information criteria.

scipy.special is imported late, and scipy.stats never: both are slow.
"""

import math
from dataclasses import dataclass

import numpy as np

from emfdsl.encoding import printable
from emfdsl.numerics.jit import Array, Matrix, Rows

_MOST_EXACT_ROWS = 1000  # beyond it, Durbin and Watson's d is taken to be normal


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


def information_criteria(loglik: float, parameters: int, rows: int) -> dict[str, float]:
    return {"loglik": loglik, "aic": 2 * parameters - 2 * loglik, "bic": math.log(rows) * parameters - 2 * loglik}


def range_tail(values: Array, means: int, df: float) -> Array:
    """The chance that the studentised range of normal means exceeds each value.

    SciPy's takes a hundredth of a second for each, which a table of pairs cannot spare.
    """
    from scipy import special

    # The integrands are smooth and die away at both ends, where the trapezoidal rule converges very fast.
    smallest = np.arange(-14, 8, 0.125)
    density = means * np.exp(-(smallest**2) / 2) / math.sqrt(2 * math.pi) * 0.125
    above = special.ndtr(-smallest)
    scales, weights = _chi_rule(df)

    def tail(value: float) -> float:
        beyond = special.ndtr(-(smallest + value * scales[:, None]))
        some_beyond = -np.expm1((means - 1) * np.log1p(-np.minimum(beyond / above, 1 - 1e-16)))
        return min(1.0, weights @ some_beyond @ (density * above ** (means - 1)))

    return np.array([math.nan if math.isnan(value) else tail(value) for value in values])


def range_quantile(level: float, means: int, df: float) -> float:
    from scipy.optimize import brentq

    return float(brentq(lambda value: range_tail(np.array([value]), means, df)[0] - (1 - level), 0, 1e5, xtol=1e-10))


def _chi_rule(df: float) -> tuple[Array, Array]:
    """Points and weights for averaging over sqrt(χ²/df), evenly spaced in its logarithm."""
    if math.isinf(df):
        return np.ones(1), np.ones(1)
    spread = 1 / math.sqrt(2 * df)
    logs = np.arange(-12 * spread - 30 / df, 9 * spread, min(0.1, spread / 1.5))
    weights = np.exp(df * (logs - np.expm1(2 * logs) / 2))
    return np.exp(logs), weights / weights.sum()


def durbin_watson_tails(statistic: float, basis: Matrix, later: Rows, earlier: Rows) -> tuple[float, float]:
    """The chances of a smaller and of a larger d = e'Ae / e'e, where e = Mu and u is normal noise.

    `basis` is the regressors made orthonormal, and A differences the pairs of `later` and `earlier` rows.
    """
    if basis.shape[1] > _MOST_EXACT_ROWS:
        mean, variance = _durbin_watson_moments(basis, later, earlier)
        z = (statistic - mean) / math.sqrt(2 * variance)
        return math.erfc(-z) / 2, math.erfc(z) / 2
    residual_space = np.linalg.qr(basis.T, mode="complete")[0][:, len(basis) :]
    changes = residual_space[later] - residual_space[earlier]
    below = _chance_of_negative(np.linalg.eigvalsh(changes.T @ changes) - statistic)
    return below, 1 - below


def _chance_of_negative(weights: Array) -> float:
    """Of a weighted sum of χ²(1), by Imhof (1961). Over log u his integrand is smooth and dies off both ways."""
    step = 0.04
    scaled = np.exp(np.arange(-40, 40, step))[:, None] * weights
    integrand = np.sin(np.arctan(scaled).sum(axis=1) / 2) * np.exp(-np.log1p(scaled**2).sum(axis=1) / 4)
    return float(np.clip(0.5 - step * integrand.sum() / math.pi, 0, 1))


def _durbin_watson_moments(basis: Matrix, later: Rows, earlier: Rows) -> tuple[float, float]:
    """The exact mean and variance, from the traces of MA and (MA)²."""
    count, rows = basis.shape
    changes, applied = basis[:, later] - basis[:, earlier], np.zeros_like(basis)
    applied[:, later] += changes
    applied[:, earlier] -= changes
    inner, neighbours = changes @ changes.T, np.bincount(np.concatenate([later, earlier]))
    trace = 2 * len(later) - np.trace(inner)
    trace_of_square = neighbours @ neighbours + 2 * len(later) - 2 * np.square(applied).sum() + np.square(inner).sum()
    free = rows - count
    return float(trace / free), float(2 * (trace_of_square - trace**2 / free) / (free * (free + 2)))
