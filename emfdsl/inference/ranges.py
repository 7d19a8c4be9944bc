"""The studentised range. SciPy's takes a hundredth of a second for each value, which a table of pairs cannot spare."""

import math

import numpy as np

from emfdsl.numerics.jit import Array


def range_tail(values: Array, means: int, df: float) -> Array:
    """The chance that the range of normal means, over an independent estimate of their error, exceeds each value."""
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
