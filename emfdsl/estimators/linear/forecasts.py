"""Whether a series can be predicted: forecasts out of sample, and Hodrick's errors beside Newey and West's."""

import contextlib
import numbers

import numpy as np
import pandas as pd
import scipy  # loads each submodule when it is first used

from emfdsl.compiler.columns import INTERCEPT, fill
from emfdsl.compiler.sample import Sample, in_memory
from emfdsl.compiler.timing import Outcome, refuse_look_ahead
from emfdsl.errors import EmfError, EstimationError, SpecError
from emfdsl.estimators.linear.fitted import linear_fit
from emfdsl.inference.covariance import covariance
from emfdsl.inference.hodrick import summed_returns
from emfdsl.inference.sandwich import RowUnits, Sandwich
from emfdsl.inference.tests import two_sided_pvalues
from emfdsl.language.options import VcovSpec
from emfdsl.numerics.aggregates import REGRESSION, SUM, THROUGH_ORIGIN, Reduction
from emfdsl.numerics.jit import Floats
from emfdsl.numerics.timeline import ENDLESS, Timeline, Window
from emfdsl.postestimation.estimate import Extras
from emfdsl.results.result import Result, own_method


@own_method("least squares on a lone series")
def out_of_sample(result: Result, min: int = 240) -> pd.Series:
    """Forecasts of each row from `min` or more earlier ones, against their mean: R² and Clark and West's test."""
    design, sample = result.design, in_memory(result.estimation.sample)
    columns, outcome = linear_fit(result.estimation).columns, Outcome.of(design.equation.outcome, design.lineage)
    if design.equation.effects or design.settings.weights or design.settings.offset:
        raise EmfError("`out_of_sample` takes no effects, weights or offset.", hint="Write any effects as `C(month)`.")
    if isinstance(min, bool) or not isinstance(min, numbers.Integral) or min <= len(columns):
        raise SpecError(f"`min` must be a whole number above {len(columns)}, the coefficients, and not {min!r}.")
    if not (times := RowUnits(sample).times("nw")).is_lone_series:
        hint = "Fit one entity with `where(...)`, or each with `by(...)`."
        raise EmfError("`out_of_sample` is for a lone series, and this is a panel.", hint=hint)
    refuse_look_ahead(outcome.node, "regressor", design.equation.terms.factors(), sample, design.lineage)
    if not (regressors := tuple(fill([each for each in columns if each != INTERCEPT], sample))):
        raise EmfError("With no regressor, the forecast is the mean that it is judged against.", hint="Add one.")

    y, timeline, known = sample.numbers(outcome.node), Timeline(times.unit_ticks), Window(-ENDLESS, -outcome.wait)
    state = REGRESSION if INTERCEPT in columns else THROUGH_ORIGIN
    slopes = Reduction(state, (*regressors, y), tuple(range(len(columns))), int(min)).by_window(timeline, known)
    forecasts = (slopes[: len(regressors)] * regressors).sum(axis=0) + slopes[len(regressors) :].sum(axis=0)
    (means,) = Reduction(SUM, (y,), (2,), int(min)).by_window(timeline, known)
    if len(rows := np.flatnonzero(np.isfinite(forecasts))) < 3:
        cause = f"Of the {len(sample):,} rows, fewer than three come after {min:,} outcomes that identify the model."
        raise EstimationError(cause, hint="Lower `min`.")
    y, forecasts, means = y[rows], forecasts[rows], means[rows]
    # Clark and West (2007) credit the model with the noise of estimating slopes that are zero.
    gains = (y - means) ** 2 - (y - forecasts) ** 2 + (forecasts - means) ** 2
    statistic = _t_ratio(gains, sample.selected(rows), outcome.overlap)
    r2 = 1 - np.sum((y - forecasts) ** 2) / np.sum((y - means) ** 2)
    return pd.Series({"r2": r2, "clark_west": statistic, "pvalue": scipy.special.ndtr(-statistic), "nobs": len(rows)})


def _t_ratio(values: Floats, sample: Sample, overlap: int) -> float:
    count, classical = len(values), np.array([[values.var(ddof=1) / len(values)]])
    scores = [values - values.mean()]
    sandwich = Sandwich.of_scores(np.eye(1) / count, scores, classical, RowUnits(sample), count=count, uses_t=True)
    errors = VcovSpec("nw", lags=overlap, fewest_lags=overlap) if overlap > 1 else VcovSpec()
    return values.mean() / covariance(sandwich, errors, ["gain"]).se[0]


def hodrick_beside(result: Result) -> Extras:
    """Newey and West's errors are too small where the outcome is a long return and a regressor is persistent."""
    design, estimate = result.design, result.estimation
    if design.settings.errors.kind in ("nw", "dk") and design.overlap > 1 and summed_returns(design.equation.outcome):
        with contextlib.suppress(EmfError):  # as for a panel
            se = estimate.covariance(VcovSpec("hodrick", outcome=design.equation.outcome)).se
            statistics = estimate.coefficients / se
            columns = {"se": se, "statistic": statistics, "pvalue": two_sided_pvalues(statistics, np.inf)}
            title = "Under Hodrick's errors, which hold if the outcome is a return that cannot be predicted"
            return Extras(tables={title: pd.DataFrame(columns, estimate.names)})
    return Extras()
