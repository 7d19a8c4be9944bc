"""Long-run variances of scores that are correlated over time."""

from collections.abc import Sequence

import numpy as np

from emfdsl.inference.factored import formed
from emfdsl.inference.sandwich import Sandwich
from emfdsl.numerics.jit import Floats, Matrix
from emfdsl.numerics.sums import cross_products
from emfdsl.numerics.threads import parallel_map
from emfdsl.numerics.timeline import Timeline


def bartlett_meat(scores: list[Floats], timeline: Timeline, lags: int) -> Matrix:
    """Newey and West (1987), for scores in the timeline's order."""
    work = len(scores) * len(timeline.keys) * (lags + 1)
    trailing = parallel_map(lambda column: timeline.bartlett_sums(column, lags), scores, work)
    products, count = cross_products([*scores, *trailing]), len(scores)
    return products[:count, :count] + products[:count, count:] + products[count:, :count]


def newey_west_lags(sandwich: Sandwich, scores: list[Floats], names: Sequence[str]) -> int:
    """The plug-in lag of Newey and West (1994), from the slopes' scores prewhitened by a first-order VAR."""
    classical = formed(sandwich.classical)
    errors = np.sqrt(np.diag(classical))[:, None]
    if not errors.all():
        return 0
    # The rule is stated on the regressors as the user wrote them, not on the basis that they were fitted in.
    influence = sandwich.bread @ np.array(scores) / errors
    series = np.linalg.solve(classical / errors / errors.T, influence) / errors
    series = series[[name != "Intercept" or len(names) == 1 for name in names]].T
    past = series[:-1] / np.linalg.norm(series, axis=0)
    innovations = (series[1:] - past @ np.linalg.lstsq(past, series[1:], rcond=None)[0]).sum(axis=1)
    shifts = np.arange(min(int(3 * (len(series) / 100) ** (2 / 9)), len(innovations) - 1) + 1)
    covariances = np.array([innovations[shift:] @ innovations[: len(innovations) - shift] for shift in shifts])
    if not (long_run := 2 * covariances.sum() - covariances[0]):
        return 0
    bandwidth = 1.1447 * ((2 * shifts @ covariances / long_run) ** 2 * len(series)) ** (1 / 3)
    return min(int(bandwidth), len(series) - 1)
