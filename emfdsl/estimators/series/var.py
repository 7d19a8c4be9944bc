"""`var`: a vector autoregression, by least squares on each equation (Sims, 1980; Lütkepohl, 2005)."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import Column, fill, lay_out
from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.errors import EstimationError, SpecError, listed, suggestion
from emfdsl.estimators.linear.fitted import LinearFit, linear_fit
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.estimators.series import dynamics
from emfdsl.estimators.series.correlations import lagged_products
from emfdsl.estimators.series.forecasts import HORIZON, forecast, looks_ahead, made_from_past
from emfdsl.estimators.series.lags import criteria_of_var, lags_option, too_short
from emfdsl.estimators.series.time_series import TimeSeries, with_every_outcome
from emfdsl.estimators.systems import (
    Member,
    System,
    SystemFit,
    coefficient_names,
    correlations_of,
    fit_alone,
    indices_of,
)
from emfdsl.inference.factored import Factored
from emfdsl.inference.sandwich import RowUnits
from emfdsl.inference.tests import Test, information_criteria
from emfdsl.language.nodes import Node, call, label, number
from emfdsl.language.options import Settings, standard
from emfdsl.language.parser import parse_items
from emfdsl.numerics.autoregression import roots
from emfdsl.numerics.jit import Matrix
from emfdsl.postestimation.estimate import Estimate
from emfdsl.postestimation.scenarios import Names
from emfdsl.results.result import Result, own_method, own_table

_MOST_SHOWN, _MOST_COEFFICIENTS = 8, 10_000
_PORTMANTEAU_LAGS = 16
_SHOWN = {"loglik": "Log likelihood", "aic": "AIC", "bic": "BIC"}
_UNSTABLE = "The VAR is not stable: it has a root of one or more, so responses do not die out. See `coint`."


def fit(design: Design) -> Estimate:
    """A vector autoregression: each of `c(y1, y2)` on the lags of all, and on any other terms.

    `irf()` gives the responses to impulses, `fevd()` the variance decomposition, and `granger("y1")` a test.
    """
    series, lags = TimeSeries.of(design, with_every_outcome(design)), design.settings.own["lags"]
    if lags is not None:
        return _with_lags(design, series, lags)
    outcomes, others = design.equation.outcomes, fill(lay_out(design.equation.terms, series.sample)[0], series.sample)
    candidates = criteria_of_var(_at_lag(series, outcomes, 0), others, partial(_at_lag, series, outcomes))
    estimate = _with_lags(design, series, int(candidates.index[0]))
    facts = {"Lags": f"chosen by BIC, from 1 to {len(candidates)}"}
    return replace(estimate, facts=facts, tables=estimate.tables | {"candidates": candidates})


def _with_lags(design: Design, series: TimeSeries, lags: int) -> Estimate:
    outcomes, terms, nodes = design.equation.outcomes, design.equation.terms, _lag_nodes(design, lags, series.stride)
    lacking = np.isnan(np.sum([_at_lag(series, outcomes, lag + 1) for lag in range(lags)], axis=(0, 1)))
    sample = series.sample.dropping((f"a lag is missing (a step is one {design.scope.panel('`var`').step})", lacking))
    terms = replace(terms, terms=(*terms.terms, *((node,) for node in nodes)))
    if len(sample) < len(terms.terms) + terms.intercept + len(outcomes):
        raise too_short(len(sample), len(terms.terms) + terms.intercept)
    members = [Member(label(each), replace(design.equation, outcome=each, terms=terms), sample) for each in outcomes]
    alone = {member.name: fit_alone(design, member) for member in members}
    system = System([linear_fit(each) for each in alone.values()])
    model = _dynamics(design, replace(TimeSeries.of(design, sample), stride=series.stride), system.fits, nodes, lags)
    # Where the equations share their regressors, GLS is least squares.
    sandwich, rows = system.solve(RowUnits(sample)).sandwich, len(sample)
    correction = rows / (rows - model.coefficients.shape[1])
    assert isinstance(sandwich.classical, Factored)
    loglik = -rows * (len(outcomes) * math.log(2 * math.pi * math.e) + np.linalg.slogdet(system.spread)[1]) / 2
    statistics = {"lags": lags, **information_criteria(loglik, model.coefficients.size, rows)}
    correlations = pd.DataFrame(correlations_of(system.spread), list(alone), list(alone))
    estimate = Estimate(
        title=f"VAR({lags})",
        names=coefficient_names(alone),
        coefficients=model.coefficients.ravel(),
        sandwich=replace(sandwich, classical=sandwich.classical.times(correction), uses_t=True),
        sample=sample,
        statistics=statistics | {f"r2::{name}": each.statistics["r2"] for name, each in alone.items()},
        shown={f"r2::{name}": f"R² of {name}" for name in list(alone)[:_MOST_SHOWN]} | _SHOWN,
        notes=alone[members[0].name].notes,
        rows=SystemFit(members, model.errors.T, is_stacked=False),
        indices=tuple(indices_of(alone, system.spread * correction, None)),
        tests=_tests,
        tests_slopes=False,
        details=model,
        tables={"correlations": correlations},
        methods={"forecast": forecast},
    )
    return _with_dynamics(estimate, design, model)


def _with_dynamics(estimate: Estimate, design: Design, model: dynamics.Dynamics) -> Estimate:
    """Unless a term carries the series' past too, which the lags alone would then misstate."""
    if own := made_from_past(model.series, model.outcomes, model.others):
        note = f"`{own[0].name}` is made from the series' past, so there are no responses, roots or Granger tests."
        return replace(estimate, notes=[*estimate.notes, f"{note} For those, write the VAR in levels, with `lags`."])
    eigenvalues, plots = _roots(model), {"responses": dynamics.response_charts, "variance": dynamics.variance_charts}
    largest = eigenvalues["modulus"].iloc[0]
    return replace(
        estimate,
        statistics=estimate.statistics | {"largest_root": largest},
        shown=estimate.shown | {"largest_root": "Largest root"},
        notes=estimate.notes + ([_UNSTABLE] if largest >= 1 else []),
        tables=estimate.tables | {"roots": eigenvalues},
        methods=estimate.methods | {each.__name__: each for each in (dynamics.irf, dynamics.fevd, granger)},
        plots=plots
        | ({"forecast": dynamics.forecast_charts} if looks_ahead(design, model.series, model.others) else {}),
    )


def _lag(node: Node, lag: int) -> Node:
    return call("lag", node, number(lag), span=node.span)


def _at_lag(series: TimeSeries, outcomes: tuple[Node, ...], lag: int) -> Matrix:
    values = np.array([series.sample.numbers(_lag(node, lag * series.stride) if lag else node) for node in outcomes])
    return np.where(np.isfinite(values), values, np.nan)


def _lag_nodes(design: Design, lags: int, stride: int) -> list[Node]:
    outcomes = design.equation.outcomes
    if (count := len(outcomes) ** 2 * lags) > _MOST_COEFFICIENTS:
        cause = f"The VAR has {count:,} coefficients; the limit is {_MOST_COEFFICIENTS:,}."
        raise EstimationError(cause, hint="Use fewer series or lags.")
    nodes = [_lag(node, lag * stride) for lag in range(1, lags + 1) for node in outcomes]
    for factor in design.equation.terms.factors():
        if factor in outcomes or (factor,) in set(design.equation.terms.terms) & {(node,) for node in nodes}:
            raise SpecError(f"`{factor}` is in the VAR already.", factor.span, "Remove the term, and set `lags`.")
    return nodes


def _dynamics(
    design: Design, series: TimeSeries, fits: list[LinearFit], nodes: list[Node], lags: int
) -> dynamics.Dynamics:
    outcomes, columns = design.equation.outcomes, list(fits[0].columns)
    if lost := [f"`{node}`" for node in nodes if Column.of(node) not in columns]:
        cause = f"The series are collinear: {listed(lost)} adds nothing to the terms before it."
        raise EstimationError(cause, hint="Leave out a series that is constant, or that others add up to.")
    values, others = np.full((lags + len(series), len(outcomes)), np.nan), columns[: -len(nodes)]
    for lag in range(lags + 1):
        values[lags - lag + series.places] = _at_lag(series, outcomes, lag).T
    coefficients = np.array([each.coefficients for each in fits])
    errors = np.column_stack([each.solution.residuals for each in fits])
    return dynamics.Dynamics(series, outcomes, others, fill(others, series.sample), coefficients, values, errors)


def _roots(model: dynamics.Dynamics) -> pd.DataFrame:
    scale = model.errors.std(axis=0)  # so that the series' units cost no digits
    found = roots(model.slopes * np.tile(scale, model.lags) / scale[:, None])
    table = pd.DataFrame({"modulus": np.abs(found), "real": found.real, "imaginary": found.imag})
    return table.sort_values(["modulus", "imaginary"], ascending=False, ignore_index=True)


def _tests(result: Result) -> dict[str, Test]:
    """The adjusted portmanteau test (Lütkepohl, 2005, section 4.4.3)."""
    model: dynamics.Dynamics = result.estimation.details
    (rows, width), lags = model.errors.shape, max(min(_PORTMANTEAU_LAGS, result.nobs // 4), model.lags + 1)
    shocks = np.nan_to_num(model.series.spread(np.linalg.qr(model.errors)[0].T))
    pairs = lagged_products(np.isfinite(model.series.spread(np.ones(rows))).astype(float), lags)[1:]
    squares = np.array([np.square(shocks[:, lag:] @ shocks[:, :-lag].T).sum() for lag in range(1, lags + 1)])
    hypothesis = f"No residual autocorrelation to lag {lags} (portmanteau)"
    return {"portmanteau": Test(hypothesis, rows**2 * squares @ (1 / pairs.clip(1)), width**2 * (lags - model.lags))}


@own_method(dynamics.VAR)
def granger(result: Result, cause: Names, effect: Names = None) -> Test:
    """Test that the lags of `cause` help to predict none of `effect`, which by default is the other series."""
    model: dynamics.Dynamics = result.estimation.details
    causes = _places(model, cause)
    effects = _places(model, effect) if effect else [j for j in range(len(model.names)) if j not in causes]
    if not causes or not effects:
        raise SpecError("A Granger test needs a series to predict from, and another to predict.")
    lags = len(model.others) + np.add.outer(len(model.names) * np.arange(model.lags), causes)
    places = np.add.outer(model.coefficients.shape[1] * np.array(effects), lags).ravel()
    named = (listed(f"`{model.names[j]}`" for j in each) for each in (causes, effects))
    found = result.covariance.of(places).test(
        "{} does not help to predict {}".format(*named), model.coefficients.ravel()[places]
    )
    # As in R's vars, a test across equations counts the degrees of freedom of them all.
    return (
        found
        if effect and len(effects) == 1
        else replace(found, df_denominator=len(model.names) * found.df_denominator)
    )


def _places(model: dynamics.Dynamics, names: Names) -> list[int]:
    written = [names] if isinstance(names, str) else list(names or ())
    found = [x for text in written for x in ([text] if text in model.names else map(label, parse_items(text)))]
    for name in found:
        if name not in model.names:
            raise SpecError(f"The VAR has no series `{name}`.", hint=suggestion(name, model.names, "series"))
    return list(dict.fromkeys(map(model.names.index, found)))


def _equation(written: Written, settings: Settings) -> str:
    last = str(settings.own["lags"] or "p")
    lags = "A1·lag(y, 1)" + {"1": "", "2": " + A2·lag(y, 2)"}.get(last, f" + … + A{last}·lag(y, {last})")
    return f"y = {written.index(lags, 'ε')}, where y is {written.outcome}"


register(
    Estimator(
        name="var",
        title="Vector autoregression",
        usage="var(c(y1, y2, y3) ~ 1, lags=2)",
        fit=fit,
        options=(
            lags_option(1, "the lags of every series; by default `auto`, by BIC"),
            HORIZON,
            *standard("iid", "robust", "nw"),
        ),
        needs=Needs(panel=True, joint_outcomes=True),
        plots=("responses", "variance", "forecast"),
        equation=_equation,
    )
)
own_table(
    "roots", "The eigenvalues of a VAR's companion matrix. It is stable if each modulus is below one.", dynamics.VAR
)
