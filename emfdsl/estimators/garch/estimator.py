"""`garch`: GARCH (Bollerslev, 1986), GJR (Glosten, Jagannathan and Runkle, 1993) and EGARCH (Nelson, 1991)."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.errors import DataError, EstimationError, SpecError, listed
from emfdsl.estimators.garch import model as fitted
from emfdsl.estimators.garch.likelihood import Likelihood, Maximum, Process
from emfdsl.estimators.likelihood.core import Basis, Lazy
from emfdsl.estimators.linear.workspace import refuse_extreme
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.estimators.series.correlations import autocorrelations
from emfdsl.estimators.series.forecasts import HORIZON, forecast, lag_of, looks_ahead, not_known_before
from emfdsl.estimators.series.time_series import SeriesFit, TimeSeries
from emfdsl.inference.covariance import without
from emfdsl.inference.sandwich import RowUnits, Sandwich
from emfdsl.inference.tests import information_criteria
from emfdsl.language.arguments import as_integer
from emfdsl.language.nodes import Node
from emfdsl.language.options import OptionRule, Settings, choice, standard
from emfdsl.language.spec import Option
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.postestimation.charts import Chart
from emfdsl.postestimation.estimate import Estimate

_FEWEST_ROWS, _ROWS_A_PARAMETER, _MOST_LAGS = 30, 5, 30
_LIKE_PRICES = 0.8  # an autocorrelation that no return has
_STALE, _DEGENERATE = 0.1, 2.1  # a share of zero returns, and the degrees of freedom to which they drive t errors
_COLLAPSED = 1e-6  # a variance, as a share of the errors' mean square
_SHOWN = {"persistence": "Persistence", "loglik": "Log likelihood", "aic": "AIC", "bic": "BIC"}


def fit(design: Design) -> Estimate:
    """A regression whose errors' variance depends on their past, by maximum likelihood.

    `volatility()` gives each period's standard deviation, and `forecast(steps)` the future's. See `value_at_risk()`.
    """
    process, series, outcome = _process(design.settings), TimeSeries.of(design), design.equation.outcome
    basis = Basis.of(design, design.equation.terms, series.sample).orthonormal()
    names = [*(column.name for column in basis.columns), *process.names]
    if len(series.sample) < (fewest := max(_FEWEST_ROWS, _ROWS_A_PARAMETER * len(names))):
        cause = f"{process} needs at least {fewest} observations, and the series has {len(series.sample)}."
        raise EstimationError(cause, hint="Some hundreds are usual.")
    refuse_extreme(y := series.sample.numbers(outcome))
    least_squares = basis.fit_to(y)
    errors = series.spread(residuals := y - basis.index(least_squares))
    if (unit := math.sqrt(residuals @ residuals / len(y))) <= 1e-12 * np.abs(y).max():
        beyond = " beyond what its regressors explain" if design.equation.terms.terms else ""
        raise EstimationError(f"`{outcome}` does not vary{beyond}, so it has no variance to model.", outcome.span)
    _refuse_prices(outcome, errors)
    likelihood = Likelihood(process, errors / unit, series.spread(np.asarray(basis.values)))
    maximum = likelihood.maximise()
    point, means = maximum.point, slice(len(basis))

    jacobian, values = np.zeros((len(names),) * 2), np.zeros(len(names))
    jacobian[means, means], values[means] = unit * basis.to_written, basis.to_written @ least_squares
    jacobian[means.stop :, means.stop :], values[means.stop :] = process.to_written(unit**2)
    values += jacobian @ likelihood.parameters(point)
    jacobian[-1, -1] *= -(values[-1] ** 2) if process.has_t_errors else 1
    model = fitted.Model(series, outcome, basis.columns, dict(zip(names, values, strict=True)), likelihood, point, unit)
    notes = _on_stale_returns(model, y)
    is_missing, on_bounds = _without_errors(process, maximum, jacobian, names)
    statistics = model.statistics() if _has_arch(process, maximum) else {}
    if statistics.get("persistence", 0) >= 1:
        notes.append("The persistence is one or more, so the variance has no long-run level. Look for a break in it.")
    statistics |= information_criteria(maximum.loglik - len(y) * math.log(unit), len(names), len(y))
    return Estimate(
        title=str(process),
        names=names,
        coefficients=values,
        sandwich=_sandwich(model, np.nan_to_num(maximum.inverse), jacobian, is_missing),
        sample=series.sample,
        statistics=statistics,
        shown={name: text for name, text in _SHOWN.items() if name in statistics},
        notes=[*basis.notes, *series.notes("the variance moves on through them as expected"), *on_bounds, *notes],
        rows=SeriesFit(series, outcome, lambda: model.errors),
        indices=(basis.predictor(outcome),) if len(basis) else (),
        tests=fitted.tests,
        tests_slopes=False,
        details=model,
        methods={each.__name__: each for each in (forecast, fitted.volatility, fitted.value_at_risk, fitted.arch_test)},
        plots=_plots(design, model),
    )


def _plots(design: Design, model: fitted.Model) -> dict[str, Callable[[Any], list[Chart]]]:
    plots: dict[str, Callable[[Any], list[Chart]]] = {
        "volatility": fitted.volatility_chart,
        "residuals": fitted.shock_charts,
    }
    if not not_known_before(model.series, model.columns):
        plots["risk"] = fitted.risk_chart
    if looks_ahead(design, model.series, [each for each in model.columns if not lag_of(model.outcome, each)]):
        plots["forecast"] = fitted.forecast_charts
    return plots


def _process(settings: Settings) -> Process:
    alphas, betas = settings.own["order"]
    return Process(settings.own["kind"], alphas, betas, settings.own["dist"] == "t")


def _refuse_prices(outcome: Node, errors: Floats) -> None:
    if (correlation := autocorrelations(errors, 1)[0]) > _LIKE_PRICES:
        cause = f"`{outcome}` looks like a price, and not a return: its autocorrelation is {correlation:.2f}."
        hint = f"Model `diff(log({outcome}))`. For a level such as an interest rate, add `lag({outcome})` to the terms."
        raise DataError(cause, outcome.span, hint)


def _on_stale_returns(model: fitted.Model, y: Floats) -> list[str]:
    """Returns that are exactly zero let the density peak without limit."""
    share, outcome = np.mean(y == 0), model.outcome
    zeros = f"{share:.0%} of `{outcome}` is exactly zero"
    hint = "Leave out the days with no trades, or take longer returns."
    if (model.volatility.min() / model.unit) ** 2 < _COLLAPSED:
        cause = f"The variance of `{outcome}` all but falls to zero in some periods, so it has no estimate."
        raise EstimationError(cause, outcome.span, hint if share else "Model a return, and not a change that grows.")
    if share > _STALE and model.coefficients.get("nu", math.inf) < _DEGENERATE:
        raise EstimationError(f"{zeros}, which t errors can fit only by collapsing.", outcome.span, hint)
    return [f"{zeros}, which the model does not allow for. {hint}"] if share > _STALE else []


def _has_arch(process: Process, maximum: Maximum) -> bool:
    return not maximum.is_held[-len(process.names) :][process.joined(0, 1, 0, 0) == 1].all()


def _without_errors(process: Process, maximum: Maximum, jacobian: Matrix, names: list[str]) -> tuple[Array, list[str]]:
    """The coefficients that have no standard error, and why."""
    is_held, own = np.count_nonzero(jacobian[:, ~maximum.is_held], axis=1) == 0, slice(-len(process.names), None)
    if np.isnan(maximum.inverse).any():
        note = "The likelihood is flat at its maximum, so there are no standard errors. Use a simpler model."
        return np.ones(len(names), bool), [note]
    if not _has_arch(process, maximum):
        is_held[own] |= process.joined(1, 1, 1, 0) == 1
        note = "There is no ARCH: the alphas are at their bound of zero. The variance's other terms then mean nothing."
        return is_held, [note]
    bounded = [name.replace("gamma", f"alpha{name[5:]} + gamma") for name in compress(names, maximum.is_held)]
    note = f"The maximum lies at a bound of {listed(f'`{name}`' for name in bounded)}, where z tests do not hold."
    return is_held, [note] if bounded else []


def _sandwich(model: fitted.Model, inverse: Matrix, jacobian: Matrix, is_missing: Array) -> Sandwich:
    series, bread = model.series, jacobian @ inverse
    units, count = RowUnits(series.sample), len(series.sample)
    return replace(
        Sandwich.of_scores(bread, [], bread @ jacobian.T, units, count=count, uses_t=False),
        columns=Lazy(lambda: model.likelihood.scores(model.point).take(series.places, axis=1), len(inverse)),
        adjust=partial(without, is_missing=is_missing) if is_missing.any() else None,
    )


def _read_order(option: Option, rule: OptionRule) -> tuple[int, int]:
    if len(nodes := rule.arguments(option)) != 2:
        raise SpecError(f"`{option}` is not how `order` is written.", option.span, f"Write `{rule.usage}`.")
    alphas = as_integer(nodes[0], "The number of alphas", 1, _MOST_LAGS)
    return alphas, as_integer(nodes[1], "The number of betas", 0, _MOST_LAGS)


def _equation(written: Written, settings: Settings) -> str:
    process = _process(settings)
    state, news = ("log σ²", "(|z| − √(2/π))") if process.is_log else ("σ²", "ε²")
    parts = {"alpha": news, "gamma": "z" if process.is_log else "(ε²·[ε < 0])", "beta": state}
    terms = [
        f"{name}·{parts[prefix]}[t−{name.removeprefix(prefix)}]"
        for name in process.names
        if (prefix := name.rstrip("0123456789")) in parts
    ]
    shock = "t with nu degrees of freedom and a variance of one" if process.has_t_errors else "standard normal"
    mean = f"{written.outcome} = {written.index('ε')}, where ε = σ·z and z is {shock}"
    return f"{mean}\n{state} = omega + {' + '.join(terms)}"


register(
    Estimator(
        name="garch",
        title="GARCH",
        usage="garch(ret ~ 1, order=[1, 1], kind=gjr, dist=t)",
        fit=fit,
        options=(
            OptionRule("order", "order=[1, 1]", "the numbers of alphas and of betas", _read_order, (1, 1)),
            choice("kind", ("garch", "gjr", "egarch"), "whether falls count apart from rises, and how"),
            choice("dist", ("normal", "t"), "the shocks' distribution"),
            HORIZON,
            *standard("iid", "robust", "nw"),
        ),
        needs=Needs(panel=None),
        plots=("volatility", "forecast", "risk"),
        equation=_equation,
        spreads_groups=True,
    )
)
