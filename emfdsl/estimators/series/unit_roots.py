"""`unitroot`: the tests of Dickey and Fuller (1979), Phillips and Perron (1988), and Kwiatkowski and others (1992).

Their distributions come from statsmodels, which is slow to import.
"""

import functools
import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.errors import EstimationError, SpecError
from emfdsl.estimators.linear.workspace import refuse_extreme
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.estimators.series.correlations import (
    count_seen,
    kpss,
    lagged,
    lagged_products,
    long_run_variance,
    usual_reach,
)
from emfdsl.estimators.series.lags import complete, criteria_by_lags, lags_option, too_short
from emfdsl.estimators.series.time_series import TimeSeries
from emfdsl.inference.sandwich import Sandwich
from emfdsl.inference.tests import TabulatedTest, Test
from emfdsl.language.options import Settings, choice, flag, standard
from emfdsl.language.spec import Spec
from emfdsl.numerics.jit import UNWEIGHTED, Floats, Matrix
from emfdsl.numerics.least_squares import Solution, solve
from emfdsl.postestimation.charts import Chart, Series
from emfdsl.postestimation.estimate import Estimate
from emfdsl.results.result import Result

_TITLES = {"adf": "Augmented Dickey-Fuller test", "pp": "Phillips-Perron test", "kpss": "KPSS test"}
DETERMINISTIC = ("none", "a constant", "a constant and a trend")
_MACKINNON = ("n", "c", "ct")
_LEVELS = ("1%", "5%", "10%")
_FEWEST_PERIODS = 10
TREND = flag("trend", False, "allow for a linear trend")
AT_GAPS = "no change or lag reaches across one"


@dataclass(frozen=True)
class Outcome:
    """Of a test."""

    statistic: float
    pvalue: float
    critical: Floats  # at `_LEVELS`
    lags: int
    count: int  # of the periods used

    @classmethod
    def of_unit_root(cls, statistic: float, lags: int, count: int, terms: int, series: int = 1) -> "Outcome":
        """By MacKinnon (1994, 2010), for so many deterministic terms, and the residuals of so many series."""
        from statsmodels.tsa.adfvalues import mackinnoncrit, mackinnonp

        pvalue = float(mackinnonp(statistic, _MACKINNON[terms], series))
        critical = mackinnoncrit(series, _MACKINNON[terms], count) if terms or series == 1 else np.full(3, np.nan)
        return cls(statistic, pvalue, critical, lags, count)

    def statistics(self) -> dict[str, float]:
        critical = {f"critical_{level[:-1]}": value for level, value in zip(_LEVELS, self.critical, strict=True)}
        return {"statistic": self.statistic, "pvalue": self.pvalue, "lags": self.lags, **critical}

    def test(self, hypothesis: str, name: str = "τ") -> Test:
        return TabulatedTest(hypothesis, self.statistic, 1, name=name, probability=self.pvalue)


def deterministic_terms(design: Design, periods: int) -> Matrix:
    """None, a constant, or a constant and a trend."""
    has_constant, has_trend = design.equation.terms.intercept, design.settings.own["trend"]
    if has_trend and not has_constant:
        raise SpecError("A trend needs a constant too.", design.spec.span, "Write `~ 1`, or leave `trend` out.")
    return np.array([np.ones(periods), np.linspace(-1, 1, periods)])[: has_constant + has_trend]


def regression(columns: Matrix) -> Solution:
    """Of the last on the others, in the periods that have all."""
    *x, y = columns = complete(columns)
    if len(y) < max(len(columns) + 1, _FEWEST_PERIODS - 2):
        raise too_short(len(y), len(x))
    found = solve(x, y, UNWEIGHTED, 1e-20 * np.array([each @ each for each in x]))
    if len(found.kept) < len(x) or found.residuals @ found.residuals <= 1e-20 * (y @ y):
        cause = "The series is constant, or its trend and its past predict it exactly, so there is nothing to test."
        raise EstimationError(cause)
    return found


def dickey_fuller(values: Floats, fixed: Matrix, lags: int | None) -> tuple[float, int, int]:
    """The t statistic of the last level in a regression of the change, with the lags and the periods that it took."""
    changes, fixed = values - lagged(values, 1), np.vstack([lagged(values, 1), fixed])
    if lags is None:
        most = min(usual_reach(count := count_seen(values)), count // 2 - len(fixed))
        lags = int(criteria_by_lags(changes[None], fixed, partial(lagged, changes[None]), 0, most)["aic"].idxmin())
    found = regression(np.vstack([fixed, *(lagged(changes, lag + 1) for lag in range(lags)), changes]))
    return found.coefficients[0] / _error_of_first(found), lags, len(found.residuals)


def _error_of_first(found: Solution) -> float:
    variance = found.residuals @ found.residuals / (len(found.residuals) - len(found.kept))
    return math.sqrt(variance * found.root[0] @ found.root[0])


def _by_period(columns: Matrix, residuals: Floats) -> Floats:
    found = columns.sum(axis=0)
    found[~np.isnan(found)] = residuals
    return found


def _phillips_perron(values: Floats, fixed: Matrix, lags: int | None) -> tuple[float, int, int]:
    """Hamilton's (1994) Z-τ."""
    found = regression(columns := np.vstack([lagged(values, 1), fixed, values - lagged(values, 1)]))
    count, squares, error = len(found.residuals), found.residuals @ found.residuals, _error_of_first(found)
    lags = _within(min(usual_reach(count_seen(values)), count - 1) if lags is None else lags, count)
    short, long = squares / count, long_run_variance(_by_period(columns, found.residuals), lags)
    correction = (long - short) / 2 * count * error / math.sqrt(squares / (count - len(found.kept)))
    return (math.sqrt(short) * found.coefficients[0] / error - correction) / math.sqrt(long), lags, count


def _stationarity(values: Floats, fixed: Matrix, lags: int | None) -> Outcome:
    columns = np.vstack([fixed, values])
    residuals, count = _by_period(columns, regression(columns).residuals), count_seen(values)
    if lags is None:  # Hobijn, Franses and Ooms (2004)
        products = lagged_products(np.nan_to_num(residuals), int(count ** (2 / 9)))
        ratio = 2 * products @ np.arange(len(products)) / (2 * products.sum() - products[0])
        lags = min(int(1.1447 * np.cbrt(ratio**2 * count)), count - 1)
    statistic, critical = kpss(residuals, _within(lags, count)), _kpss_critical(len(fixed))
    levels = [float(level[:-1]) / 100 for level in critical]
    pvalue = np.interp(statistic, list(critical.values()), levels, right=np.nextafter(levels[-1], 0))
    return Outcome(statistic, float(pvalue), np.array([critical[level] for level in _LEVELS]), lags, count)


@functools.cache
def _kpss_critical(terms: int) -> dict[str, float]:
    """statsmodels gives them only with a test. This series' statistic lies within them, so that it does not warn."""
    from statsmodels.tsa import stattools

    return stattools.kpss(np.arange(6.0) ** 2, _MACKINNON[terms], nlags=0, result_object=True).critical_values


def _within(lags: int, count: int) -> int:
    if lags >= count:
        raise EstimationError(f"A series of {count:,} periods has no lag {lags}.", hint="Use fewer lags.")
    return lags


def fit(design: Design) -> Estimate:
    """Tests whether a series has a unit root. Under `test=kpss` the hypothesis is that it is stationary."""
    own, series, outcome = design.settings.own, TimeSeries.of(design), design.equation.outcome
    if design.equation.terms.terms:
        hint = f"Write `unitroot({outcome} ~ 1)`, with `trend=true` for a trend. For several series, see `coint`."
        raise SpecError("`unitroot` takes no regressors.", design.spec.span, hint)
    refuse_extreme(y := series.sample.numbers(outcome))
    fixed = deterministic_terms(design, len(series))
    values, notes = series.spread(y - y.mean() if len(fixed) else y), series.notes(AT_GAPS)
    if own["test"] == "kpss":
        if not len(fixed):
            raise SpecError("The KPSS test needs a constant.", design.spec.span, f"Write `{outcome} ~ 1`.")
        found, hypothesis = _stationarity(values, fixed, own["lags"]), f"`{outcome}` is stationary"
        if not found.critical[-1] < found.statistic < found.critical[0]:
            side = "less" if found.pvalue < 0.05 else "more"
            notes.append(f"The statistic is beyond the table's range, so the p-value is {side} than {found.pvalue:g}.")
    else:
        test = dickey_fuller if own["test"] == "adf" else _phillips_perron
        found = Outcome.of_unit_root(*test(values, fixed, own["lags"]), len(fixed))
        hypothesis = f"`{outcome}` has a unit root"
    row = {"statistic": found.statistic, "pvalue": found.pvalue, **dict(zip(_LEVELS, found.critical, strict=True))}
    return Estimate(
        title=_TITLES[own["test"]],
        names=[own["test"]],
        coefficients=np.array([found.statistic]),
        sandwich=Sandwich.of_calculation(series.sample),
        sample=series.sample,
        observations=found.count,
        statistics=found.statistics(),
        shown={"lags": "Lags"},
        notes=notes,
        facts={"Hypothesis": hypothesis, "Deterministic terms": DETERMINISTIC[len(fixed)]},
        tests_slopes=False,
        listing=lambda result: pd.DataFrame([row], [own["test"].upper()]),
        plots={"series": partial(series_chart, series, series.spread(y), "")},
    )


def series_chart(series: TimeSeries, values: Floats, name: str, result: Result) -> list[Chart]:
    line = Series("line", series.axis(), values)
    return [Chart(result.overview.title, series.time_name, name or result.overview.outcome, [line])]


def _equation(written: Written, settings: Settings) -> str:
    y, trend = written.outcome, ["δ·t"] * settings.own["trend"]
    if settings.own["test"] == "kpss":
        return f"{y} = {written.index(*trend, 'u')}, and the hypothesis is that u is stationary"
    lags = [f"lags of Δ{y}"] * (settings.own["test"] == "adf")
    return f"Δ{y} = {written.index(*trend, f'γ·lag({y})', *lags, 'ε')}, and the hypothesis is that γ = 0"


def without_errors(spec: Spec, settings: Settings) -> dict[str, str]:
    return {"Standard errors": ""}


register(
    Estimator(
        name="unitroot",
        title="Unit-root test",
        usage="unitroot(y ~ 1, test=adf, lags=4, trend=true)",
        fit=fit,
        options=(
            choice("test", list(_TITLES), "augmented Dickey-Fuller, Phillips-Perron or KPSS"),
            lags_option(0, "the lagged changes, or for `pp` and `kpss` the autocovariances; by default `auto`"),
            TREND,
            *standard(),
        ),
        needs=Needs(panel=None),
        plots=("series",),
        equation=_equation,
        describe=without_errors,
    )
)
