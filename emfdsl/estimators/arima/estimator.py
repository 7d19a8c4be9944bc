"""The `arima` estimator, and its choice of orders by Hyndman and Khandakar's (2008) stepwise search."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.errors import EstimationError, SpecError, counted, listed
from emfdsl.estimators.arima.differences import ordinary_differences, seasonal_differences
from emfdsl.estimators.arima.likelihood import Likelihood, too_short
from emfdsl.estimators.arima.model import (
    Candidate,
    Model,
    Problem,
    correlograms,
    criteria,
    forecast_plot,
    one_step,
)
from emfdsl.estimators.arima.orders import OPTIONS, Order, Orders, Polynomial, largest_roots, resized
from emfdsl.estimators.arima.search import Optimum, maximise, quasi_newton
from emfdsl.estimators.linear.fitted import UnknownEffects
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.estimators.series.correlations import ljung_box, usual_lags
from emfdsl.estimators.series.forecasts import HORIZON, forecast
from emfdsl.estimators.series.time_series import SeriesFit
from emfdsl.inference.sandwich import Sandwich
from emfdsl.inference.tests import Test
from emfdsl.language.options import Settings, standard
from emfdsl.language.spec import Spec
from emfdsl.numerics.jit import Floats
from emfdsl.postestimation.estimate import Estimate
from emfdsl.postestimation.index import LinearPredictor
from emfdsl.postestimation.scenarios import whole_number
from emfdsl.results.result import Result, own_method, own_table

_FIRST = ((2, 2, 1, 1), (0, 0, 0, 0), (1, 0, 1, 0), (0, 1, 0, 1))
_MOVES = ((-1, 0), (0, -1), (1, 0), (0, 1), (-1, -1), (-1, 1), (1, -1), (1, 1))
_MOST_TERMS, _MOST_SEASONAL_TERMS = 5, 2
_LARGEST_ROOT = 1 / 1.01  # nearer the unit circle, forecasts are unstable
_SHOWN = {"sigma": "σ", "loglik": "Log likelihood", "aic": "AIC", "aicc": "AICc", "bic": "BIC"}
_FROM_THE_PAST = UnknownEffects(
    "Without its past, a row says nothing of a series' errors",
    "Use `forecast(steps)` for the future, and `fitted()` for the one-step-ahead predictions of the past.",
)
_UNIT_ROOT = 0.999


def fit(design: Design) -> Estimate:
    """Regression with seasonal ARIMA errors, by exact maximum likelihood.

    Orders that are `auto` are chosen by tests for the differences, and then by AICc. `forecast(steps)` looks ahead.
    """
    own, problem = design.settings.own, Problem.of(design)
    ordinary, (seasonal, period), drift = own["order"], own["seasonal"], own["drift"]
    period = period or problem.series.season()
    if ordinary and seasonal:
        candidate = Candidate(Orders(ordinary, seasonal, period), bool(drift))
        return _as_estimate(design, problem, candidate, maximise(*problem.prepared(candidate)))
    search = _Search(problem, ordinary, seasonal, period, drift)
    estimate = _as_estimate(design, problem, *search.run())
    facts = {"Orders": f"chosen by AICc among {counted(len(search.aiccs), 'model')}"}
    return replace(estimate, facts=facts, tables={"candidates": search.table()})


def _as_estimate(design: Design, problem: Problem, candidate: Candidate, optimum: Optimum) -> Estimate:
    orders, regression, sample = candidate.orders, optimum.likelihood.regression, problem.series.sample
    offered, coefficients = problem.columns(candidate), optimum.coefficients()
    columns, terms = [offered[j] for j in regression.kept], len(optimum.point)
    names = [*orders.names, *(column.name if column else "drift" for column in columns)]
    model = Model(problem, orders, optimum.point, columns, coefficients[terms:], optimum.sigma)
    notes = list(problem.notes)
    if dropped := [f"`{column.name if column else 'drift'}`" for column in offered if column not in columns]:
        otherwise = ", or removed by differencing" if orders.differences else ""
        notes.append(f"{listed(dropped, most=200)} dropped: collinear with earlier terms{otherwise}.")
    written = [column for column in columns if column]
    return Estimate(
        title=str(candidate),
        names=names,
        coefficients=coefficients,
        sandwich=replace(Sandwich.without_scores(sample, optimum.covariance(), len(names)), uses_t=False),
        sample=sample,
        statistics={
            "sigma": optimum.sigma,
            **criteria(optimum.likelihood, optimum.objective),
            **_orders_by_name(orders),
        },
        shown=_SHOWN,
        notes=notes + _cautions(optimum),
        rows=SeriesFit(problem.series, design.equation.outcome, lambda: model.surprises),
        plots={"forecast": forecast_plot, "acf": correlograms, "fit": one_step},
        error_prefix="observed information",
        observations=regression.count,
        tests=_tests,
        tests_slopes=False,
        details=model,
        methods={"forecast": forecast, "ljung_box": _ljung_box},
        indices=(LinearPredictor(sample, design.equation.outcome, written, first=terms, absorbed=_FROM_THE_PAST),),
    )


def _orders_by_name(orders: Orders) -> dict[str, float]:
    seasonal = zip(("P", "D", "Q", "period"), (*orders.seasonal, orders.period), strict=True)
    return dict(zip("pdq", orders.ordinary, strict=True)) | (dict(seasonal) if orders.period > 1 else {})


def _cautions(optimum: Optimum) -> list[str]:
    notes = []
    for polynomial, root in largest_roots(optimum.likelihood.orders, optimum.point).items():
        if root > _UNIT_ROOT:
            part = "AR" if polynomial.is_autoregressive else "MA"
            if polynomial.spacing > 1:
                part = f"seasonal {part}"
            cause = "need a difference" if polynomial.is_autoregressive else "have a difference or a term too many"
            notes.append(
                f"The {part} part has a root next to the unit circle, where z tests fail. The model may {cause}."
            )
    if not optimum.is_curved:
        notes.append(
            "The likelihood is flat at its maximum, so the ARMA terms have no standard errors. Use fewer terms."
        )
    return notes


def _tests(result: Result) -> dict[str, Test]:
    return {"ljung_box": _ljung_box(result, None)}


@own_method("`arima(y ~ 1, order=[1, 1, 1])`")
def _ljung_box(result: Result, lags: int | None = None) -> Test:
    """Test that an ARIMA model leaves no autocorrelation in its residuals, up to `lags`."""
    model: Model = result.estimation.details
    terms = len(model.point)
    if lags is None:
        return ljung_box(model.shocks, usual_lags(result.nobs, model.orders.period, terms), terms)
    what = f"With {counted(terms, 'ARMA term')} and {counted(result.nobs, 'observation')}, the number of lags"
    return ljung_box(model.shocks, whole_number(lags, what, terms + 1, result.nobs - 1), terms)


def _equation(written: Written, settings: Settings) -> str:
    ordinary, (seasonal, period) = settings.own["order"], settings.own["seasonal"]
    is_differenced = any(each.differences for each in (ordinary, seasonal) if each)
    terms = ["drift·t", "u"] if settings.own["drift"] else ["u"]
    index = written.index(*terms, intercept="" if is_differenced else "β0")
    process = f"ARIMA{ordinary or '(p,d,q)'}"
    if seasonal is None or any(seasonal):
        process += f"{seasonal or '(P,D,Q)'}[{period or 's'}]"
    lines = [f"{written.outcome} = {index}, where u is {process}"]
    if not (ordinary and seasonal):
        caveat = "; a difference would remove β0" if index.startswith("β0") else ""
        lines.append(f"The data choose the orders{caveat}.")
    return "\n".join(lines)


def _describe(spec: Spec, settings: Settings) -> dict[str, str]:
    own = settings.own
    if own["drift"] and sum(each.differences for each in (own["order"], own["seasonal"].order) if each) > 1:
        raise SpecError("Two differences remove a drift.", spec.span, "Take one difference, or leave `drift` out.")
    return {"Standard errors": "observed information"}


@dataclass(frozen=True)
class _Search:
    """Whatever is None is to be chosen."""

    problem: Problem
    ordinary: Order | None
    seasonal: Order | None
    period: int
    drift: bool | None
    aiccs: dict[Candidate, float] = field(default_factory=dict)  # infinite for a model that is unfit
    _points: dict[Candidate, Floats] = field(default_factory=dict)

    def run(self) -> tuple[Candidate, Optimum]:
        base = self._differenced()
        drifts = [True, False] if self._may_drift(base) else [bool(self.drift)]
        first = [Candidate(self._within_limits(base, degrees), drifts[0]) for degrees in _FIRST]
        simplest = first[1]._replace(drift=drifts[-1])
        for candidate in (*first, simplest):
            self._aicc(candidate)
        while math.isfinite(self.aiccs[best := min(self.aiccs, key=self._aicc)]):
            neighbours = self._neighbours(best, drifts)
            if not any(self._aicc(each, best) < self.aiccs[best] for each in neighbours) and (
                optimum := self._confirmed(best)
            ):
                return best, optimum
        regression = self.problem.prepared(simplest)[0].regression
        if regression.count <= sum(simplest.orders.degrees) + len(regression.kept) + 2:
            raise too_short(simplest.orders, regression.count, len(regression.kept))
        hint = "Give the orders, as in `order=[1, 1, 1]`."
        raise EstimationError("No model that was tried could be fitted.", hint=hint)

    def table(self) -> pd.DataFrame:
        ranked = sorted(self.aiccs, key=self._aicc)
        table = pd.DataFrame({"aicc": map(self._aicc, ranked)}, pd.Index(list(map(str, ranked)), name="model"))
        return table.replace(math.inf, math.nan)

    def _differenced(self) -> Orders:
        """The differences, judged on what the regressors leave: the seasonal one first."""
        errors = self.problem.regression(Candidate(Orders(), False)).columns[-1]
        seasonal = self.seasonal or Order(differences=seasonal_differences(errors, self.period))
        errors = Orders(Order(), seasonal, self.period).differenced(errors)
        most = 1 - seasonal.differences if self.drift else 2
        ordinary = self.ordinary or Order(differences=min(most, ordinary_differences(errors)))
        return Orders(ordinary, seasonal, self.period)

    def _may_drift(self, base: Orders) -> bool:
        """Not if it was ruled on, nor if the formula has no constant, or a trend already."""
        if self.drift is not None or self.ordinary or base.differences != 1 or not self.problem.has_intercept:
            return False
        with_it, without = (self.problem.prepared(Candidate(base, drift))[0].regression for drift in (True, False))
        return len(with_it.kept) > len(without.kept)

    def _within_limits(self, base: Orders, degrees: tuple[int, ...] | Floats) -> Orders:
        length = len(self.problem.series)
        is_seasonal = self.seasonal is None or any(self.seasonal)
        most = min(_MOST_TERMS, length // 3, self.period - 1 if is_seasonal else _MOST_TERMS)
        most_seasonal = min(_MOST_SEASONAL_TERMS, length // (3 * self.period))
        p, q, seasonal_p, seasonal_q = np.clip(degrees, 0, [most, most, most_seasonal, most_seasonal]).tolist()
        chosen = base.with_degrees(p, q, seasonal_p, seasonal_q)
        return Orders(self.ordinary or chosen.ordinary, self.seasonal or chosen.seasonal, self.period)

    def _neighbours(self, centre: Candidate, drifts: list[bool]) -> Iterator[Candidate]:
        for move in [*((0, 0, *move) for move in _MOVES), *((*move, 0, 0) for move in _MOVES)]:
            yield centre._replace(orders=self._within_limits(centre.orders, np.add(centre.orders.degrees, move)))
        yield from (centre._replace(drift=drift) for drift in drifts)

    def _aicc(self, candidate: Candidate, neighbour: Candidate | None = None) -> float:
        """It may start from the neighbour's estimates, so that a model with a term more never fits worse."""
        if candidate not in self.aiccs:
            likelihood, starts = self.problem.prepared(candidate)
            self.aiccs[candidate] = math.inf
            if math.isfinite(criteria(likelihood, 0.0)["aicc"]):
                points = [starts.first(candidate.orders)]
                if neighbour:
                    points.append(resized(self._points[neighbour], neighbour.orders, candidate.orders))
                start = points[np.nan_to_num(likelihood.objectives(np.array(points)), nan=np.inf).argmin()]
                found = quasi_newton(likelihood, start, 1e-2)
                self._record(candidate, likelihood, found.objective, found.point)
        return self.aiccs[candidate]

    def _confirmed(self, candidate: Candidate) -> Optimum | None:
        """The search tries one start for each model. Its choice is fitted as if its orders had been written."""
        self.aiccs[candidate] = math.inf
        with contextlib.suppress(EstimationError):
            optimum = maximise(*self.problem.prepared(candidate))
            if optimum.is_curved:
                self._record(candidate, optimum.likelihood, optimum.objective, optimum.point)
        return optimum if math.isfinite(self.aiccs[candidate]) else None

    def _chooses(self, polynomial: Polynomial) -> bool:
        return (self.seasonal if polynomial.spacing > 1 else self.ordinary) is None

    def _record(self, candidate: Candidate, likelihood: Likelihood, objective: float, point: Floats) -> None:
        """Only the polynomials that are being chosen must keep clear of the unit circle."""
        roots = largest_roots(candidate.orders, point).items()
        chosen = (root ** (1 / each.spacing) for each, root in roots if self._chooses(each))
        if max(chosen, default=0) < _LARGEST_ROOT:
            self.aiccs[candidate] = criteria(likelihood, objective)["aicc"]
            self._points[candidate] = point


register(
    Estimator(
        name="arima",
        title="ARIMA",
        usage="arima(y ~ x, order=[1, 1, 1], seasonal=[0, 1, 1, 12])",
        fit=fit,
        options=(*OPTIONS, HORIZON, *standard("iid")),
        needs=Needs(panel=None),
        plots=("forecast", "acf"),
        equation=_equation,
        describe=_describe,
    )
)
own_table(
    "candidates",
    "The information criteria of each model that the automatic choice of orders or lags tried, the best first.",
    "`arima(y ~ 1, order=auto)` and `var(c(y, z) ~ 1, lags=auto)`",
)
