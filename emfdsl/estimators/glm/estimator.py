"""Logit, probit and Poisson regressions, and what follows them: ratios, classification and the ROC curve."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import INTERCEPT, Column, fill
from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample, in_memory
from emfdsl.errors import EmfError
from emfdsl.estimators.glm.families import LOGIT, POISSON, PROBIT, Family, Outcome
from emfdsl.estimators.glm.separation import Layout, maximise
from emfdsl.estimators.glm.solver import Maximum, Problem, Rows
from emfdsl.estimators.linear.fitted import FittedEffects, dropped_columns
from emfdsl.estimators.linear.regression import PERFECT, uncentring
from emfdsl.estimators.linear.workspace import AnyEffects, workspace_on
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.inference.factored import Factored
from emfdsl.inference.identification import Regressors
from emfdsl.inference.sandwich import RowUnits, Sandwich
from emfdsl.inference.tests import information_criteria
from emfdsl.language.conventions import PPMLHDFE, Twins, of_likelihood
from emfdsl.language.nodes import Node
from emfdsl.language.options import OF_REGRESSIONS, Settings, VcovSpec, in_stata, standard
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.numerics.sums import moments
from emfdsl.postestimation.charts import Chart, Series, spread_over
from emfdsl.postestimation.estimate import Coefficients, Estimate, Extras, TestDistribution
from emfdsl.postestimation.fit import derived
from emfdsl.postestimation.index import LinearPredictor
from emfdsl.postestimation.scenarios import Scenarios
from emfdsl.results.result import Result, own_method

_MOST_CURVES = 6
_SHORT_GROUP = 30  # rows; the bias from estimating a group's effect is of the order of one over its rows


def fit_logit(design: Design) -> Estimate:
    """Logistic regression of a binary outcome, with any number of absorbed effects. Coefficients are log-odds."""
    return _fit(design, LOGIT)


def fit_probit(design: Design) -> Estimate:
    """Probit regression of a binary outcome, with any number of absorbed effects."""
    return _fit(design, PROBIT)


def fit_poisson(design: Design) -> Estimate:
    """Poisson regression of counts, or of any outcome that is not negative, with any number of absorbed effects."""
    return _fit(design, POISSON)


@dataclass(frozen=True)
class GlmFit:
    family: Family
    rows: Rows
    columns: list[Column]
    coefficients: Array
    absorbed: AnyEffects
    maximum: Maximum
    mean_weight: float  # the likelihood is that of weights with a mean of one

    @property
    def sample(self) -> Sample:
        return in_memory(self.absorbed.sample)

    @property
    def outcome(self) -> Node:
        return self.rows.outcome

    def mean(self) -> Floats:
        return self.family.mean(self.maximum.point.index)

    def fitted(self) -> pd.Series:
        return self.sample.series(self.mean(), "fitted")

    def residuals(self) -> pd.Series:
        return self.sample.series(self.sample.numbers(self.outcome) - self.mean(), "resid")

    def effects(self) -> dict[str, pd.Series]:
        return self.absorbed.values(self.maximum.absorber, self.effects_total)

    def effects_total(self) -> Floats:
        sample, offset = self.sample, self.rows.offset
        return (
            self.maximum.point.index
            - (sample.numbers(offset) if offset else 0)
            - self.coefficients @ fill(self.columns, sample)
        )

    def fitted_effects(self) -> FittedEffects | None:
        if not self.absorbed.written:
            return None
        return FittedEffects(self.absorbed, self.maximum.absorber, self.columns, self.effects_total, self.mean_weight)

    def leverage(self) -> Floats:
        absorber = self.maximum.absorber
        return self.maximum.information * (self.maximum.solution.leverage() + (absorber.leverage() if absorber else 0))


def _fit(design: Design, family: Family) -> Estimate:
    outcome = Outcome.of(design.equation.outcome, design.any_sample, family)
    return estimate_of(design, family, outcome, *maximise(design, outcome, family))


def estimate_of(design: Design, family: Family, outcome: Outcome, layout: Layout, maximum: Maximum) -> Estimate:
    sample, effects, columns = layout.workspace.sample, layout.workspace.effects, layout.columns
    to_written = uncentring(layout.workspace, columns)
    coefficients = to_written @ maximum.point.coefficients
    fit = GlmFit(family, layout.rows, columns, coefficients, effects, maximum, layout.workspace.mean_weight)
    notes = layout.notes + _bias_notes(family, effects)
    if maximum.pearson <= 1e-22 * abs(maximum.point.loglik):
        notes.append(PERFECT)
    index = LinearPredictor(
        sample,
        outcome.written,
        columns,
        dropped=dropped_columns(layout.written, columns),
        offset=design.settings.offset,
        absorbed=fit.fitted_effects(),
        links={"response": family},
    )
    return Estimate(
        title=family.title,
        names=[column.name for column in columns],
        coefficients=fit.coefficients,
        sandwich=replace(
            _sandwich(fit, to_written),
            conventions=design.settings.conventions,
            frequencies=layout.workspace.frequencies,
        ),
        sample=sample,
        statistics=_statistics(family, layout, maximum),
        shown={"loglik": "Log-likelihood", "pseudo_r2": "Pseudo R² (McFadden)"},
        notes=notes,
        effects=effects.sizes(),
        rows=fit,
        plots=BINARY_PLOTS if family.is_binary else {},
        facts={"Success": outcome.success},
        extras=binary_extras if family.is_binary else _dispersion,
        methods={**_RATIO_METHODS.get(family.title, {}), **(BINARY_METHODS if family.is_binary else {})},
        indices=(index,),
    )


def _sandwich(fit: GlmFit, to_written: Matrix) -> Sandwich:
    maximum, solution, absorbed = fit.maximum, fit.maximum.solution, fit.absorbed.as_written
    root = to_written @ solution.root
    return Sandwich(
        bread=to_written @ solution.bread,
        columns=solution.basis,
        multiplier=maximum.scores,
        summing=maximum.summing,
        classical=Factored.of_root(math.sqrt(fit.mean_weight) * root),
        units=RowUnits(fit.absorbed.sample),
        parameters=len(root),
        absorbed=absorbed,
        regressors=(Regressors(solution.basis, solution.whitener, root, maximum.information, maximum.absorber),),
        leverage=fit.leverage,
        uses_t=False,
    )


def _statistics(family: Family, layout: Layout, maximum: Maximum) -> dict[str, float]:
    sample, rows = layout.workspace.sample, layout.rows
    count, parameters = sample.observations, len(layout.columns) + layout.workspace.absorbed_parameters
    weight, total, constant = sample.summed(partial(_totals, family, rows))
    if rows.offset:
        null = Problem(family, workspace_on(sample, (), rows.weights, True), [INTERCEPT], rows).maximise().point.loglik
    else:  # with one index for all rows, the likelihood is linear in the outcome
        at_zero, at_one = family.local(np.array([0.0, 1.0]), family.index(np.full(2, total / weight))).loglik
        null = weight * at_zero + total * (at_one - at_zero)
    unit = layout.workspace.mean_weight
    loglik, null = (maximum.point.loglik + constant) / unit, (null + constant) / unit
    return {
        **information_criteria(loglik, parameters, count),
        "null_loglik": null,
        "pseudo_r2": 1 - loglik / null,
        "df_resid": count - parameters,
        **({} if family.is_binary else {"dispersion": maximum.pearson / unit / (count - parameters)}),
    }


def _totals(family: Family, rows: Rows, sample: Sample) -> Array:
    """Of the weights, the outcomes, and the likelihood's constant."""
    y, weights = sample.numbers(rows.outcome), sample.weights(rows.weights)
    return np.array([weights.sum() if len(weights) else len(y), moments(y, weights)[0], family.constant(y, weights)])


def _bias_notes(family: Family, effects: AnyEffects) -> list[str]:
    if not family.is_binary or not effects.absorbed:
        return []
    effect, size = effects.by_size[0], len(effects.sample) / effects.absorbed[0].codes.count
    note = (
        f"With {size:.3g} rows for each `{effect.grouping}`, estimating its effects biases the coefficients away from "
        "zero. The conditional logit, `xtlogit(..., model=fe)`, has no such bias."
    )
    return [note] if size < _SHORT_GROUP else []


def _dispersion(result: Result) -> Extras:
    dispersion = result.estimation.statistics["dispersion"]
    note = (
        f"The outcome's variance is {dispersion:.3g} times its mean, where iid errors assume that they are equal. "
        "Use `robust` or `cluster(...)`."
    )
    is_off = result.design.settings.errors.kind == "iid" and abs(math.log(dispersion or 1e-300)) > math.log(1.5)
    return Extras(notes=[note] if is_off else [])


def _equation(family: Family, written: Written, settings: Settings) -> str:
    return family.equation(written.outcome, written.index())


@dataclass(frozen=True)
class _OnLogScale(TestDistribution):
    """A ratio is tested against one, and its interval is that of its logarithm."""

    def statistics(self, result: Coefficients) -> Array:
        ratios = result.estimation.coefficients
        return np.log(ratios) * ratios / result.covariance.se

    def bounds(self, result: Coefficients, level: float) -> tuple[Array, Array]:
        ratios = result.estimation.coefficients
        with np.errstate(over="ignore"):
            factor = np.exp(self.multiple(result, level) * result.covariance.se / ratios)
        return ratios / factor, ratios * factor


@own_method("`logit(y ~ x)`", needs_rows=False)
def odds_ratios(result: Result) -> Result:
    """A logit's coefficients as odds ratios, or a Poisson's as rate ratios, each tested against one."""
    return _exponentiated("Odds ratios", result)


@own_method("`poisson(y ~ x)`", needs_rows=False)
def _rate_ratios(result: Result) -> Result:
    """A Poisson's coefficients as rate ratios, each tested against one."""
    return _exponentiated("Rate ratios", result)


def _exponentiated(title: str, result: Result) -> Result:
    estimate = result.estimation
    places = sorted({j for index in estimate.indices for j in range(len(estimate.names))[index.places]})
    names, ratios = [estimate.names[j] for j in places], np.exp(np.clip(estimate.coefficients[places], -300, 300))
    jacobian = ratios[:, None] * np.eye(len(estimate.names))[places]
    facts = {**result.estimation.facts, "Tests": "of a ratio of one"}
    plots = {"ratios": _ratio_chart}
    return derived(result, title, names, ratios, jacobian, reference=_OnLogScale(), facts=facts, plots=plots)


def _ratio_chart(result: Result) -> list[Chart]:
    tidy = result.tidy().filter(regex="(?<!Intercept)$", axis=0) if len(result.coef()) > 1 else result.tidy()
    dots = Series("dots", list(tidy.index), tidy["estimate"], tidy["lower"], tidy["upper"])
    return [Chart(result.overview.outcome, "", result.overview.title, [dots], y_rules=[1], sideways=True)]


class _Predictions(NamedTuple):
    """Successes and failures count by their rows' weights."""

    probability: Floats
    successes: Floats
    failures: Floats

    @classmethod
    def of(cls, result: Result) -> "_Predictions":
        sample, weights = in_memory(result.estimation.sample), result.design.settings.weights
        probability = result.fitted().to_numpy()
        y = np.round(probability + result.resid().to_numpy())
        size = sample.series(sample.numbers(weights), "").to_numpy() if weights else np.ones(1)
        size = size * sample.observations / size.sum() if weights else size
        return cls(probability, y * size, (1 - y) * size)


@own_method("`logit(y ~ x)`")
def classification(result: Result, threshold: float = 0.5) -> pd.DataFrame:
    """Actual against predicted outcomes, where a probability from `threshold` up predicts success."""
    if not isinstance(threshold, float) or not 0 < threshold < 1:
        raise EmfError(f"A threshold is a probability, such as 0.5, not {threshold!r}.")
    probability, successes, failures = _Predictions.of(result)
    predicted = probability >= threshold
    counts = np.array([[actual[~predicted].sum(), actual[predicted].sum()] for actual in (failures, successes)])
    counts = np.vstack([counts, counts.sum(axis=0)])
    table = pd.DataFrame(counts, ["failure", "success", "all"], ["predicted failure", "predicted success"])
    table = table if result.design.settings.analytic_weights else table.round().astype(int)
    return table.assign(correct=np.append(np.diag(counts), np.trace(counts)) / counts.sum(axis=1))


@own_method("`logit(y ~ x)`")
def roc(result: Result) -> pd.DataFrame:
    """The rates of false and true positives at each threshold."""
    probability, successes, failures = _Predictions.of(result)
    order = np.argsort(-probability)
    ends = np.append(np.flatnonzero(np.diff(probability[order])), len(order) - 1)  # of each run of ties
    rates = (np.append(0, np.cumsum(each[order])[ends] / each.sum()) for each in (failures, successes))
    thresholds = pd.Index(np.append(np.inf, probability[order[ends]]), name="threshold")
    return pd.DataFrame(dict(zip(["false_positive_rate", "true_positive_rate"], rates, strict=True)), thresholds)


def binary_extras(result: Result) -> Extras:
    if not isinstance(result.estimation.sample, Sample):  # the area needs all the probabilities in order
        return Extras()
    false, true = roc(result).to_numpy().T
    area, correct = float(np.diff(false) @ (true[1:] + true[:-1]) / 2), classification(result, 0.5)["correct"]["all"]
    line = f"Area under the ROC curve {area:.4f}   Correctly classified at 0.5: {100 * correct:.1f}%"
    return Extras({"auc": area, "correct": correct}, lines=[line])


def _roc_chart(result: Result) -> list[Chart]:
    curve = roc(result)
    false, true = curve.to_numpy()[spread_over(len(curve))].T
    series = [Series("dashes", [0, 1], [0, 1], colour=-1), Series("line", false, true)]
    return [Chart(f"ROC curve, area {result.glance()['auc']:.3f}", "False positive rate", "True positive rate", series)]


def _probability_label(result: Result) -> str:
    success = result.overview.facts.get("Success", "").rpartition(", not ")[0]
    return f"Probability that {success}" if success else f"Probability of {result.overview.outcome}"


def _probability_charts(result: Result) -> list[Chart]:
    """The average probability along each variable, with the others as they are."""
    (index,) = result.estimation.indices
    scenarios = Scenarios(result, index, None, None)
    known = [each for each in scenarios.variables.values() if not scenarios.obstacle(each)]
    charts = []
    for variable in itertools.islice(sorted(known, key=scenarios.is_discrete), _MOST_CURVES):
        mark, x, tidy = scenarios.means_along(variable, result.means, points=25)
        lower, upper = (tidy[end].clip(0, 1) for end in ("lower", "upper"))
        series = Series(mark, x, tidy["estimate"], lower, upper)
        charts.append(Chart("", variable.name, _probability_label(result), [series]))
    if not charts:
        raise EmfError("The model has no variable to plot the probability along.")
    return charts


BINARY_METHODS: dict[str, Callable[..., Any]] = {"classification": classification, "roc": roc}
BINARY_PLOTS: dict[str, Callable[[Result], list[Chart]]] = {"probability": _probability_charts, "roc": _roc_chart}
_RATIO_METHODS = {
    "Logit": {"odds_ratios": odds_ratios},
    "Poisson": {"odds_ratios": _rate_ratios, "rate_ratios": _rate_ratios},
}

for _name, _family, _fit_one in [
    ("logit", LOGIT, fit_logit),
    ("probit", PROBIT, fit_probit),
    ("poisson", POISSON, fit_poisson),
]:
    register(
        Estimator(
            name=_name,
            title=_family.title,
            usage=f"{_name}(y ~ x1 + x2 | year), cluster(firm)",
            fit=_fit_one,
            options=(
                *standard("iid", "robust", "cluster", *OF_REGRESSIONS, "offset"),
                in_stata(Twins(of_likelihood(_name), None if _family.is_binary else PPMLHDFE)),
            ),
            parts=("effects",),
            needs=Needs(partitions="rows"),
            plots=tuple(BINARY_PLOTS) if _family.is_binary else (),
            equation=partial(_equation, _family),
            weighted_errors=VcovSpec("hc1"),
        )
    )
