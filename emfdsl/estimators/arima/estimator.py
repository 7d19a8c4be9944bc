"""The `arima` estimator."""

from dataclasses import replace

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.errors import SpecError, counted, listed
from emfdsl.estimators.arima import plots
from emfdsl.estimators.arima.correlations import ljung_box, usual_lags
from emfdsl.estimators.arima.forecasts import forecast
from emfdsl.estimators.arima.maximum import Summit, maximise
from emfdsl.estimators.arima.model import Model
from emfdsl.estimators.arima.orders import OPTIONS, Orders
from emfdsl.estimators.arima.points import largest_roots
from emfdsl.estimators.arima.problem import Candidate, Problem, criteria
from emfdsl.estimators.arima.search import Search
from emfdsl.estimators.linear.fitted import UnknownEffects
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.inference.sandwich import Sandwich
from emfdsl.inference.tests import Test
from emfdsl.language.options import Settings, standard
from emfdsl.language.spec import Spec
from emfdsl.results.after.arguments import whole_number
from emfdsl.results.estimate import Estimate
from emfdsl.results.index import Index
from emfdsl.results.result import Result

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
    search = Search(problem, ordinary, seasonal, period, drift)
    estimate = _as_estimate(design, problem, *search.run())
    facts = {"Orders": f"chosen by AICc among {counted(len(search.scores), 'model')}"}
    return replace(estimate, facts=facts, tables={"candidates": search.table()})


def _as_estimate(design: Design, problem: Problem, candidate: Candidate, summit: Summit) -> Estimate:
    orders, regression, sample = candidate.orders, summit.likelihood.regression, problem.series.sample
    offered, coefficients = problem.columns(candidate), summit.coefficients()
    columns, terms = [offered[j] for j in regression.kept], len(summit.point)
    names = [*orders.names, *(column.name if column else "drift" for column in columns)]
    model = Model(problem, orders, summit.point, columns, coefficients[terms:], summit.sigma)
    dropped = [f"`{column.name if column else 'drift'}`" for column in offered if column not in columns]
    cause = "collinear with earlier terms" + ", or removed by differencing" * bool(orders.differences)
    written = [column for column in columns if column]
    return Estimate(
        title=str(candidate),
        names=names,
        coefficients=coefficients,
        sandwich=replace(Sandwich.without_scores(sample, summit.covariance(), len(names)), uses_t=False),
        sample=sample,
        statistics={"sigma": summit.sigma, **criteria(summit.likelihood, summit.loss), **_orders_by_name(orders)},
        shown=_SHOWN,
        notes=[*problem.notes, *[f"{listed(dropped, most=200)} dropped: {cause}."] * bool(dropped), *_cautions(summit)],
        rows=model,
        plots={"forecast": plots.forecast, "acf": plots.correlograms, "fit": plots.one_step},
        error_prefix="observed information",
        observations=regression.count,
        tests=_tests,
        tests_slopes=False,
        details=model,
        methods={"forecast": forecast, "ljung_box": _ljung_box},
        indices=(Index(sample, design.equation.outcome, written, first=terms, absorbed=_FROM_THE_PAST),),
    )


def _orders_by_name(orders: Orders) -> dict[str, float]:
    seasonal = zip(("P", "D", "Q", "period"), (*orders.seasonal, orders.period), strict=True)
    return dict(zip("pdq", orders.ordinary, strict=True)) | (dict(seasonal) if orders.period > 1 else {})


def _cautions(summit: Summit) -> list[str]:
    notes = []
    for polynomial, root in largest_roots(summit.likelihood.orders, summit.point).items():
        if root > _UNIT_ROOT:
            part = "seasonal " * (polynomial.spacing > 1) + ("AR" if polynomial.is_autoregressive else "MA")
            cause = "need a difference" if polynomial.is_autoregressive else "have a difference or a term too many"
            notes.append(
                f"The {part} part has a root next to the unit circle, where z tests fail. The model may {cause}."
            )
    if not summit.is_curved:
        notes.append(
            "The likelihood is flat at its maximum, so the ARMA terms have no standard errors. Use fewer terms."
        )
    return notes


def _tests(result: Result) -> dict[str, Test]:
    return {"ljung_box": _ljung_box(result, None)}


def _ljung_box(result: Result, lags: int | None) -> Test:
    model: Model = result.estimation.details
    terms = len(model.point)
    if lags is None:
        return ljung_box(model.shocks, usual_lags(result.nobs, model.orders.period, terms), terms)
    what = f"With {counted(terms, 'ARMA term')} and {counted(result.nobs, 'observation')}, the number of lags"
    return ljung_box(model.shocks, whole_number(lags, what, terms + 1, result.nobs - 1), terms)


def _equation(written: Written, settings: Settings) -> str:
    ordinary, (seasonal, period) = settings.own["order"], settings.own["seasonal"]
    is_differenced = any(each.differences for each in (ordinary, seasonal) if each)
    index = written.index(*["drift·t"] * bool(settings.own["drift"]), "u", intercept="" if is_differenced else "β0")
    process = f"ARIMA{ordinary or '(p,d,q)'}"
    if seasonal is None or any(seasonal):
        process += f"{seasonal or '(P,D,Q)'}[{period or 's'}]"
    lines = [f"{written.outcome} = {index}, where u is {process}"]
    if not (ordinary and seasonal):
        lines.append("The data choose the orders" + "; a difference would remove β0" * index.startswith("β0") + ".")
    return "\n".join(lines)


def _describe(spec: Spec, settings: Settings) -> dict[str, str]:
    own = settings.own
    if own["drift"] and sum(each.differences for each in (own["order"], own["seasonal"].order) if each) > 1:
        raise SpecError("Two differences remove a drift.", spec.span, "Take one difference, or leave `drift` out.")
    return {"Standard errors": "observed information"}


register(
    Estimator(
        name="arima",
        title="ARIMA",
        usage="arima(y ~ x, order=[1, 1, 1], seasonal=[0, 1, 1, 12])",
        fit=fit,
        options=(*OPTIONS, *standard("iid")),
        needs=Needs(panel=None),
        plots=("forecast", "acf"),
        equation=_equation,
        describe=_describe,
    )
)
