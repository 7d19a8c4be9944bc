"""`coint`: Engle and Granger's (1987) test of one relation, and Johansen's (1991) of how many there are."""

from functools import partial

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import INTERCEPT, Column, fill, lay_out
from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.errors import EstimationError, SpecError, listed
from emfdsl.estimators.linear.workspace import refuse_extreme
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.estimators.series.correlations import lagged
from emfdsl.estimators.series.lags import complete, criteria_of_var, lags_option, too_short
from emfdsl.estimators.series.time_series import SeriesFit, TimeSeries, with_every_outcome
from emfdsl.estimators.series.unit_roots import (
    AT_GAPS,
    DETERMINISTIC,
    TREND,
    Outcome,
    deterministic_terms,
    dickey_fuller,
    series_chart,
    without_errors,
)
from emfdsl.inference.sandwich import Sandwich
from emfdsl.language.nodes import label
from emfdsl.language.options import Settings, standard
from emfdsl.numerics.jit import UNWEIGHTED, Matrix
from emfdsl.numerics.least_squares import condensed, independent_columns, solve
from emfdsl.postestimation.estimate import Estimate, Extras
from emfdsl.results.result import own_table

_MOST_IN_RELATION, _MOST_IN_SYSTEM = 6, 12  # for which there are critical values
_LEVELS = (0.9, 0.95, 0.99)
_NO_ERRORS = "The long-run coefficients have no standard errors, as the usual ones do not hold with unit roots."


def fit(design: Design) -> Estimate:
    """Tests whether series with unit roots move together.

    `coint(y ~ x)` is Engle and Granger's test, and `coint(c(a, b, c) ~ 1)` is Johansen's.
    """
    series = TimeSeries.of(design, with_every_outcome(design))
    columns, notes = lay_out(design.equation.terms, series.sample)
    columns, notes = [each for each in columns if each != INTERCEPT], notes + series.notes(AT_GAPS)
    fixed = deterministic_terms(design, len(series))
    test = _johansen if len(design.equation.outcomes) > 1 else _engle_granger
    return test(design, series, columns, fixed, notes)


def _values(series: TimeSeries, columns: list[Column], fixed: Matrix) -> tuple[Matrix, Matrix]:
    """By period and, if there is a constant, centred; and their origins."""
    for each in (values := fill(columns, series.sample)):
        refuse_extreme(each)
    origins = values.mean(axis=1, keepdims=True) * bool(len(fixed))
    found = series.spread(values - origins)
    seen = complete(np.vstack([fixed, found]))
    if seen.shape[1] <= len(seen):
        raise too_short(seen.shape[1], len(seen) - 1)
    sizes = np.append(np.zeros(len(fixed)), 1e-26 * (values**2).sum(axis=1)) + 1e-14 * (seen**2).sum(axis=1)
    kept = independent_columns(condensed(seen, UNWEIGHTED).T, sizes)
    if lost := [f"`{column.name}`" for j, column in enumerate(columns, len(fixed)) if j not in kept]:
        cause = f"{listed(lost)} is constant, or an exact combination of the other series and the trend."
        raise EstimationError(cause, hint="Leave it out: an identity needs no test.")
    return found, origins


def _engle_granger(
    design: Design, series: TimeSeries, columns: list[Column], fixed: Matrix, notes: list[str]
) -> Estimate:
    if not 0 < len(columns) < _MOST_IN_RELATION or any(x.is_categorical for each in columns for x in each.parts):
        cause = f"Engle and Granger's test takes 1 to {_MOST_IN_RELATION - 1} regressors, and no dummies."
        raise SpecError(cause, design.spec.span, "Write `coint(y ~ x)`, or for Johansen's test `coint(c(y, x) ~ 1)`.")
    values, origins = _values(series, [*columns, Column.of(design.equation.outcome)], fixed)
    *x, y = complete(np.vstack([fixed, values]))
    relation = solve(x, y, UNWEIGHTED, np.zeros(len(x)))
    residuals, coefficients = series.spread(relation.residuals), relation.coefficients.copy()
    if len(fixed) == 2:  # as a slope for each period, from one at the first
        coefficients[1] *= 2 / (len(series) - 1)
        coefficients[0] -= coefficients[1] * (len(series) + 1) / 2
    if len(fixed):
        coefficients[0] += origins[-1, 0] - coefficients[len(fixed) :] @ origins[:-1, 0]
    found = Outcome.of_unit_root(
        *dickey_fuller(residuals, fixed[:0], design.settings.own["lags"]), len(fixed), len(values)
    )
    critical = {f"critical_{level}": f"{level}% critical value" for level in (1, 5, 10) if len(fixed)}
    return Estimate(
        title="Engle-Granger test",
        names=[*["Intercept", "trend"][: len(fixed)], *(column.name for column in columns)],
        coefficients=coefficients,
        sandwich=Sandwich.of_calculation(series.sample),
        sample=series.sample,
        statistics=found.statistics(),
        shown={"statistic": "τ", "pvalue": "p-value", "lags": "Lags"} | critical,
        notes=[*notes, _NO_ERRORS],
        tests_slopes=False,
        tests=lambda result: {"cointegration": found.test("The series are not cointegrated")},
        rows=SeriesFit(series, design.equation.outcome, lambda: residuals),
        plots={"series": partial(series_chart, series, residuals, "Departure from the long-run relation")},
    )


def _johansen(design: Design, series: TimeSeries, columns: list[Column], fixed: Matrix, notes: list[str]) -> Estimate:
    from statsmodels.tsa.coint_tables import c_sja, c_sjt

    names, lags, level = list(map(label, design.equation.outcomes)), design.settings.own["lags"], design.settings.level
    if len(names) > _MOST_IN_SYSTEM or lags == 0 or level not in _LEVELS:
        cause = f"Johansen's test takes up to {_MOST_IN_SYSTEM} series, `lags` from 1, and `level` 0.9, 0.95 or 0.99."
        raise SpecError(cause, design.spec.span, "`lags` counts those of the VAR in levels.")
    values, _ = _values(series, [*columns, *map(Column.of, design.equation.outcomes)], fixed)
    others, levels = np.vstack([fixed, values[: len(columns)]]), values[len(columns) :]
    lags = lags or int(criteria_of_var(levels, others, partial(lagged, levels)).index[0])
    eigenvalues, vectors, adjustments, count = _reduced_rank(levels, others, lags)
    maxima, sizes, order = -count * np.log1p(-eigenvalues), range(len(names), 0, -1), len(fixed) - 1
    table = {"eigenvalue": eigenvalues}
    for name, statistics, critical in (("trace", maxima[::-1].cumsum()[::-1], c_sjt), ("max", maxima, c_sja)):
        table[name] = statistics
        table[f"{name}_critical"] = np.array([critical(size, order)[_LEVELS.index(level)] for size in sizes])
    ranks = pd.DataFrame(table, [f"rank {rank}" for rank in range(len(names))])
    rank = int(np.argmin([*(table["trace"] > table["trace_critical"]), False]))
    if columns:
        notes.append("The critical values do not allow for regressors, other than seasonal dummies.")
    index = pd.MultiIndex.from_product([range(1, len(names) + 1), names], names=["relation", "series"])
    relations = pd.DataFrame({"coefficient": vectors.T.ravel(), "adjustment": adjustments.T.ravel()}, index)
    first = {"The first relation": relations.xs(1)} if rank else {}
    return Estimate(
        title="Johansen test",
        names=names,
        coefficients=vectors[:, 0],
        sandwich=Sandwich.of_calculation(series.sample),
        sample=series.sample,
        observations=count,
        statistics={"rank": rank, "statistic": table["trace"][0], "lags": lags},
        shown={"rank": f"Rank, by the trace at {1 - level:.0%}", "statistic": "Trace at rank 0", "lags": "Lags"},
        notes=notes,
        facts={"Deterministic terms": DETERMINISTIC[len(fixed)] + ", unrestricted" * bool(len(fixed))},
        tests_slopes=False,
        extras=lambda result: Extras(tables=first),
        listing=lambda result: ranks.copy(),
        tables={"relations": relations},
        plots={"series": partial(series_chart, series, vectors[:, 0] @ levels, "The first relation")},
    )


def _reduced_rank(levels: Matrix, others: Matrix, lags: int) -> tuple[Matrix, Matrix, Matrix, int]:
    """The squared canonical correlations of the changes and the last levels, given the others and the earlier changes.

    With them come the relations, each a column that starts with one; the changes' loadings on those; and the periods.
    """
    width, changes = len(levels), levels - lagged(levels, 1)
    columns = complete(
        np.vstack([others, *(lagged(changes, lag) for lag in range(1, lags)), lagged(levels, 1), changes])
    )
    if (count := columns.shape[1]) <= len(columns):
        raise too_short(count, len(columns) - width)
    triangle = condensed(columns, UNWEIGHTED).T
    if len(independent_columns(triangle, 1e-18 * (triangle**2).sum(axis=0))) < len(columns):
        raise EstimationError("Some series' past predicts one of them exactly.", hint="Leave out lags and identities.")
    left = triangle[-2 * width :, -2 * width :]
    directions, correlations, _ = np.linalg.svd(np.linalg.qr(left[:, width:])[0][:width])
    vectors = np.linalg.solve(left[:width, :width], directions)
    return correlations**2, vectors / vectors[0], left[:width, width:].T @ directions * vectors[0], count


def _equation(written: Written, settings: Settings) -> str:
    trend = ["δ·t"] * settings.own["trend"]
    if written.is_joint:
        terms = written.index(*trend, "Π·lag(y)", "lags of Δy", "ε")
        return f"Δy = {terms}, where y is {written.outcome}, and the tests are of the rank of Π"
    return f"{written.outcome} = {written.index(*trend, 'u')}, and the hypothesis is that u has a unit root"


register(
    Estimator(
        name="coint",
        title="Cointegration test",
        usage="coint(y ~ x, lags=1)",
        fit=fit,
        options=(
            lags_option(0, "the residuals' lagged changes, or for Johansen the VAR's lags; by default `auto`"),
            TREND,
            *standard(),
        ),
        needs=Needs(panel=None, joint_outcomes=True),
        plots=("series",),
        equation=_equation,
        describe=without_errors,
    )
)
own_table(
    "relations", "Johansen's relations, the strongest first, and how each series adjusts.", "`coint(c(y, x) ~ 1)`"
)
