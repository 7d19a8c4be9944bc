"""Running a vector autoregression forward. Its `slopes` have a row for each series, and the columns of lag 1 first."""

import numpy as np

from emfdsl.numerics.jit import Array, Matrix, MatrixOut, Rows, kernel


@kernel
def autoregress(slopes: Matrix, periods: Rows, pushes: Matrix, values: MatrixOut) -> None:
    """Sets the values of these periods in turn, each to what its past predicts plus its push. Periods come first."""
    width = values.shape[1]
    for place, period in enumerate(periods):
        for series in range(width):
            total = pushes[place, series]
            for lag in range(slopes.shape[1] // width):
                for other in range(width):
                    total += slopes[series, lag * width + other] * values[period - 1 - lag, other]
            values[period, series] = total


def continued(slopes: Matrix, recent: Matrix, pushes: Matrix) -> Matrix:
    """The periods that follow the `recent` ones, which are as many as the lags."""
    values = np.ascontiguousarray(np.vstack([recent, pushes]))
    autoregress(np.ascontiguousarray(slopes), np.arange(len(recent), len(values)), np.ascontiguousarray(pushes), values)
    return values[len(recent) :]


def responses(slopes: Matrix, impacts: Matrix, horizon: int) -> Array:
    """Horizons by responses by impulses, where each column of `impacts` is an impulse."""
    width, lags = len(slopes), slopes.shape[1] // len(slopes)
    first = np.eye(horizon + 1, 1)
    return np.stack([continued(slopes, np.zeros((lags, width)), first * each) for each in impacts.T], axis=2)


def roots(slopes: Matrix) -> Array:
    """The companion matrix's eigenvalues, which lie inside the unit circle if it is stable."""
    companion = np.eye(slopes.shape[1], k=-len(slopes))
    companion[: len(slopes)] = slopes
    return np.linalg.eigvals(companion)
