"""The tests of an event study, on cumulative abnormal returns."""

import math

import numpy as np
import pandas as pd

from emfdsl.estimators.event.returns import Study, blocks_of
from emfdsl.inference.tests import two_sided_pvalues
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.numerics.threads import row_blocks

_ROUNDING = 1e-12  # of the returns' variation, below which a model fits exactly
_CORRELATED_AT_ONCE = 500


def tests_of(study: Study) -> pd.DataFrame:
    """A row for each window. An event whose model fits exactly, or on too few returns, is not standardised."""
    models = study.models
    explained = (
        np.einsum("ei,eij,ej->e", models.slopes, models.grams, models.slopes) + models.sizes * models.intercepts**2
    )
    varies = (models.residual_squares > _ROUNDING * explained) & (models.sizes > study.returns.parameters + 2)
    count, standardised, df = len(varies), int(varies.sum()), (models.sizes - study.returns.parameters)[varies]
    positive, correlation = _share_positive(study), _mean_correlation(study, np.flatnonzero(varies))
    rows = {}
    for window in study.windows:
        cars = study.abnormal(window).sum(axis=1)
        scars = cars[varies] / np.sqrt(
            study.returns.prediction_variances(study.rows(window, varies), models.take(varies))
        )
        with np.errstate(all="ignore"):
            bmp = _t_ratio(scars)
            statistics = {
                "t": (_t_ratio(cars), count - 1),
                "patell": (scars.sum() / np.sqrt(np.sum(df / (df - 2))), math.inf),
                "bmp": (bmp, standardised - 1),
                "kolari_pynnonen": (
                    bmp * np.sqrt((1 - correlation) / (1 + (standardised - 1) * correlation)),
                    standardised - 1,
                ),
                "sign": ((np.sum(cars > 0) - count * positive) / np.sqrt(count * positive * (1 - positive)), math.inf),
            }
        rows[f"CAR[{window.first}:{window.last}]"] = {
            key: value
            for name, (statistic, freedom) in statistics.items()
            for key, value in ((name, statistic), (f"{name}_pvalue", two_sided_pvalues(np.array(statistic), freedom)))
        }
    return pd.DataFrame.from_dict(rows, orient="index").astype(float)


def _t_ratio(values: Array) -> float:
    return values.mean() / values.std(ddof=1) * math.sqrt(len(values)) if len(values) > 1 else math.nan


def _share_positive(study: Study) -> np.float64:
    """Cowan's (1992) p: the average event's share of positive residuals."""
    blocks = blocks_of(len(study.ticks), study.estimation)
    counts = [np.count_nonzero(study.abnormal(study.estimation, block) > 0, axis=1) for block in blocks]
    sizes = study.models.sizes
    return np.sum(np.concatenate(counts) / np.maximum(sizes, 1)) / (np.count_nonzero(sizes) or np.nan)


def _mean_correlation(study: Study, events: Array) -> np.float64:
    """Kolari and Pynnönen's (2010), over all pairs. Those with different times 0 are taken as uncorrelated."""
    events = events[np.argsort(study.ticks[events], kind="stable")]
    total = np.float64(0)
    for together in np.split(events, np.flatnonzero(np.diff(study.ticks[events])) + 1):
        if len(together) > 1:
            residuals = study.abnormal(study.estimation, together)
            for block in row_blocks(len(together), _CORRELATED_AT_ONCE):
                total += np.nansum(np.triu(_correlations(residuals[block], residuals[block.start :]), 1))
    return total / max(math.comb(len(events), 2), 1)


def _correlations(first: Matrix, second: Matrix) -> Matrix:
    """Of each of the first's rows with each of the second's, over the periods that both have."""
    (has_x, x), (has_y, y) = ((np.isfinite(each).astype(float), np.nan_to_num(each)) for each in (first, second))
    counts, x_sums, y_sums = has_x @ has_y.T, x @ has_y.T, has_x @ y.T
    with np.errstate(all="ignore"):
        spreads = (counts * (x**2 @ has_y.T) - x_sums**2) * (counts * (has_x @ y.T**2) - y_sums**2)
        return np.where((counts > 2) & (spreads > 0), (counts * (x @ y.T) - x_sums * y_sums) / np.sqrt(spreads), np.nan)
