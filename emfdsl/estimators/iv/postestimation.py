"""What a result with instruments adds: its methods, tests and notes, made under its own errors when asked for."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from emfdsl.compiler.design import Equation
from emfdsl.errors import EmfError, listed, suggestion
from emfdsl.estimators.iv import diagnostics, equations
from emfdsl.estimators.iv.diagnostics import EMPTY_NOTE, confidence_set, describe_set
from emfdsl.estimators.iv.equations import Structural, k_class, liml_excess
from emfdsl.estimators.iv.stages import Stages, instrumented_terms
from emfdsl.estimators.linear.regression import regress
from emfdsl.estimators.registry import ESTIMATORS
from emfdsl.inference.covariance import describe
from emfdsl.inference.tests import Test
from emfdsl.language.nodes import Name, Node, Number, call, chain, label, number
from emfdsl.language.options import VcovSpec, read_options
from emfdsl.language.spec import Formula, Option, Spec
from emfdsl.language.terms import Terms
from emfdsl.postestimation.estimate import Estimate, Extras
from emfdsl.results.result import Result, own_method

_WEAK = 10  # the rule of thumb of Staiger and Stock (1997)
_STRENGTH_OF_ONE = {"first_stage_f": "first-stage F", "effective_f": "effective F"}
_STRENGTH_OF_SEVERAL = {"kleibergen_paap": "Kleibergen-Paap F"}
_MOST_INSTRUMENTS, _MOST_STAGES = 10, 4  # that a summary prints


@dataclass(frozen=True)
class Instrumented:
    stages: Stages
    tested: Structural  # the fit whose residuals the instruments are tested on
    weighting: VcovSpec | None = None  # GMM's, as the spec asked for it

    def place_of(self, endogenous: str | None) -> int:
        """Which instrumented regressor is meant. A lone one needs no name."""
        names = [column.name for column in self.stages.roles.endogenous]
        if endogenous is None and len(names) > 1:
            cause = f"This model instruments {listed(f'`{name}`' for name in names)}."
            raise EmfError(cause, hint=f'Name one, such as "{names[0]}".')
        if endogenous is not None and endogenous not in names:
            hint = suggestion(str(endogenous), names, "instrumented regressors")
            raise EmfError(f"`{endogenous}` is not instrumented.", hint=hint)
        return names.index(endogenous) if endogenous else 0


def _model_and_errors(result: Result) -> tuple[Instrumented, VcovSpec]:
    model, errors = result.estimation.details, result.design.errors.analytic
    assert isinstance(model, Instrumented)
    return model, replace(errors, lags=result.covariance.lags)  # a lag chosen from the data holds for all the tests


class _EmptySet(pd.DataFrame):  # type: ignore[misc]
    """A table with no rows, which prints as what that means."""

    def __repr__(self) -> str:
        return EMPTY_NOTE

    _repr_html_ = __repr__


@own_method("`y ~ x | d ~ z`", needs_rows=False)
def first_stage(result: Result, endogenous: str | None = None) -> Result:
    """An instrumented regressor's regression on the instruments and controls."""
    model, _ = _model_and_errors(result)
    place = model.place_of(endogenous)
    outcome = equations.as_outcome(model.stages.roles.endogenous[place])
    return _regression(result, equations.first_stage(model.stages, place), outcome, without=("offset",))


@own_method("`y ~ x | d ~ z`", needs_rows=False)
def reduced_form(result: Result) -> Result:
    """The outcome's regression on the instruments and controls."""
    stages = _model_and_errors(result)[0].stages
    return _regression(result, equations.reduced_form(stages), stages.outcome)


@own_method("`y ~ x | d ~ z`", needs_rows=False)
def anderson_rubin(result: Result, level: float | None = None) -> pd.DataFrame:
    """The confidence set that holds however weak the instruments: one row for each of its intervals."""
    model, errors = _model_and_errors(result)
    if len(model.stages.first) > 1:
        hint = "`tests()` has the Anderson-Rubin test that they are all zero."
        raise EmfError("The Anderson-Rubin set is for one instrumented regressor, and here are several.", hint=hint)
    intervals = confidence_set(model.stages, errors, result.level_of(level))
    if intervals is None:
        cause = "The Anderson-Rubin set is undefined: the instruments' covariance is singular."
        hint = "It needs more clusters than instruments, each varying in several, and a fit that is not perfect."
        raise EmfError(cause, hint=hint)
    name = model.stages.roles.endogenous[0].name
    if not intervals:
        empty = _EmptySet(columns=["lower", "upper"], dtype=float)
        empty.attrs["caption"] = EMPTY_NOTE
        return empty
    return pd.DataFrame(intervals, [name] * len(intervals), ["lower", "upper"], dtype=float)


@own_method("`y ~ x | d ~ z`", needs_rows=False)
def iv_checks(result: Result, endogenous: str | None = None) -> pd.DataFrame:
    """An instrumented regressor's slope by OLS, 2SLS, LIML and the strongest instrument alone.

    The checklist of Angrist and Pischke (2009, section 4.6.4).
    """
    model, errors = _model_and_errors(result)
    stages, (controls, instrumented, *_) = model.stages, model.stages.roles
    name = instrumented[model.place_of(endogenous)].name

    def side(estimate: Estimate, used: Stages | None = None, is_biased: bool = False) -> dict[str, float]:
        fitted = replace(result, estimation=estimate, covariance=estimate.covariance(errors)).tidy().loc[name]
        strength = diagnostics.kleibergen_paap(used, errors) if used else math.nan
        return {
            **{column: fitted[column] for column in ("estimate", "se", "lower", "upper")},
            "instruments": len(used.roles.instruments) if used else 0,
            "first_stage_f": strength,
            "relative_bias": 1 / (strength + 1) if is_biased else math.nan,
        }

    def k_class_side(used: Stages, excess: float = 0.0, is_biased: bool = False) -> dict[str, float]:
        return side(equations.structural_equation("", used, k_class(used, excess)), used, is_biased)

    sides = {
        "OLS": side(regress("", stages.workspace, stages.outcome, [*controls, *instrumented], stages.offset)),
        "2SLS": k_class_side(stages, is_biased=True),
        "LIML": k_class_side(stages, liml_excess(stages)),
    }
    if result.spec.estimator == "gmm" or result.design.settings.own.get("fuller"):
        sides["GMM" if model.weighting else "Fuller"] = side(result.estimation, stages)
    if len(instrumented) == 1:
        alone = _with_strongest_instrument(stages)
        sides[f"Just identified ({alone.roles.instruments[0].name})"] = k_class_side(alone)
    return pd.DataFrame(sides)


def _with_strongest_instrument(stages: Stages) -> Stages:
    """The one whose correlation with the regressor is greatest, given the controls."""
    controls = len(stages.roles.controls)
    instruments = np.linalg.inv(stages.reduced.root[controls:, controls:])  # their own excluded coordinates
    best = np.argmax(np.abs(stages.excluded[:, 0] @ instruments) / np.linalg.norm(instruments, axis=0))
    roles = stages.roles._replace(instruments=[stages.roles.instruments[best]])
    return Stages.of(stages.workspace, stages.outcome, stages.offset, roles)


def _regression(result: Result, estimate: Estimate, outcome: Node, without: tuple[str, ...] = ()) -> Result:
    """A regression on the instruments and controls, as a result with a spec of its own."""
    (model, errors), design, rules = _model_and_errors(result), result.design, ESTIMATORS["ols"].options
    written, effects = design.equation, tuple(model.stages.workspace.effects.written)
    terms = Terms(instrumented_terms(written)[1] + written.terms.terms, written.terms.intercept)
    implied = [chain("^", each.grouping.keys) for each in effects if each not in written.effects]  # by `fe`
    absorbed = [*implied, *filter(None, [design.spec.formulas[0].effects])]
    summands = [chain(":", term) for term in terms.terms]
    if not terms.intercept:
        summands.insert(0, Number(0.0))
    formula = Formula(outcome, chain("+", summands), chain("+", absorbed) if absorbed else None)
    passed_on = {rule.name for rule in rules if rule.setting != "errors"} - set(without)
    options = [*_as_options(errors), *(option for option in design.spec.options if option.name in passed_on)]
    own = replace(
        design,
        spec=(spec := Spec(None, (formula,), tuple(options))),
        settings=read_options(spec, rules),
        equations=(Equation(outcome, terms, effects, None, None),),
    )
    return Result.of(own, estimate, rules)


def _as_options(errors: VcovSpec) -> list[Option]:
    if errors.kind == "cluster":
        return [call("cluster", *(chain("^", grouping.keys) for grouping in errors.clusters))]
    if near := errors.neighbours:
        return [call("conley", near.lat, near.lon, number(near.km))]
    if errors.lags is not None:
        return [call(errors.kind, number(errors.lags))]
    if errors.kind == "iid":
        return []
    return [Name("robust") if errors.kind == "hc1" else call("robust", Name(errors.kind))]


def tests(result: Result) -> dict[str, Test]:
    model, errors = _model_and_errors(result)
    stages, endogenous = model.stages, model.stages.roles.endogenous
    names = [f"first_stage_f::{column.name}" for column in endogenous] if len(endogenous) > 1 else ["first_stage_f"]
    found = {name: diagnostics.first_stage_test(stages, j, errors) for j, name in enumerate(names)}
    if stages.surplus and errors.kind == "iid":
        found["sargan"] = diagnostics.sargan(stages, model.tested)
    elif stages.surplus:
        found["hansen_j"] = diagnostics.hansen(stages, model.tested, errors)
    found["wu_hausman"] = diagnostics.wu_hausman(stages, errors)
    return found | {"anderson_rubin": diagnostics.anderson_rubin_test(stages, errors)}


def instrument_report(result: Result) -> Extras:
    model, errors = _model_and_errors(result)
    stages, level = model.stages, result.design.settings.level
    statistics, lines = _statistics(result, model, errors), []
    notes = [*_strength_notes(stages, statistics), *_validity_notes(result, model)]
    if drawn := result.design.errors.resampling:
        notes.append(f"The {drawn.method} does not reach the instruments' tests, whose errors are {describe(errors)}.")
    if len(stages.first) == 1:
        # Under iid errors or with one instrument, all three are one number.
        if errors.kind != "iid" and stages.surplus and not math.isnan(statistics["effective_f"]):
            lines.append(f"Effective F (Montiel Olea-Pflueger) {statistics['effective_f']:,.3f}")
        if (intervals := confidence_set(stages, errors, level)) is not None:
            name = stages.roles.endogenous[0].name
            lines.append(f"Anderson-Rubin {100 * level:g}% set for {name}: {describe_set(intervals)}")
            if not intervals:
                notes.append(EMPTY_NOTE)
            elif math.isinf(intervals[-1][1]):
                notes.append("The Anderson-Rubin set is unbounded: the first stage is not significant at this level.")
    return Extras(statistics, _tables(result, stages), lines, notes)


def _statistics(result: Result, model: Instrumented, errors: VcovSpec) -> dict[str, float]:
    stages = model.stages
    each = [test.statistic for name, test in result.tests().items() if name.startswith("first_stage_f")]
    statistics = {"first_stage_f": min(each, default=math.nan)}
    if len(stages.first) == 1:
        statistics["kleibergen_paap"] = statistics["first_stage_f"]
        statistics["effective_f"] = diagnostics.effective_f(stages, errors)
    else:
        statistics["kleibergen_paap"] = diagnostics.kleibergen_paap(stages, errors)
    if stages.surplus and errors.kind != "iid":
        statistics["sargan"] = diagnostics.sargan(stages, model.tested).statistic
    return statistics


def _tables(result: Result, stages: Stages) -> dict[str, pd.DataFrame]:
    _, endogenous, instruments, _ = stages.roles
    names = [column.name for column in instruments[:_MOST_INSTRUMENTS]]
    cut = f" (the first {len(names)} of {len(instruments):,} instruments)" if len(names) < len(instruments) else ""
    regressions = {f"First stage: {each.name}": first_stage(result, each.name) for each in endogenous[:_MOST_STAGES]}
    regressions[f"Reduced form: {label(stages.outcome)}"] = reduced_form(result)
    return {title + cut: regression.tidy().loc[names] for title, regression in regressions.items()}


def _strength_notes(stages: Stages, statistics: dict[str, float]) -> list[str]:
    is_lone = len(stages.first) == 1
    measures = _STRENGTH_OF_ONE if is_lone else _STRENGTH_OF_SEVERAL
    notes = []
    if math.isnan(statistics["first_stage_f"]):
        notes.append(
            "The first-stage F is undefined: the instruments' covariance is singular, "
            "as it is with no more clusters than instruments, or with an instrument that varies in only one."
        )
    if weak := [name for name in measures if statistics[name] < _WEAK]:
        notes.append(
            f"The instruments are weak: the {measures[weak[0]]} is {statistics[weak[0]]:.2f}, under {_WEAK}. "
            "The estimate may be biased, and its t tests and intervals mislead. "
            f"Rely on the Anderson-Rubin {'set' if is_lone else 'test'}."
        )
    return notes


def _validity_notes(result: Result, model: Instrumented) -> list[str]:
    notes, sargan = [], result.tests().get("sargan")
    if sargan and (within := diagnostics.sargan_within(model.stages, sargan)).statistic < 0.95 * sargan.statistic:
        notes.append(f"Sargan's nR² rejects too often where effects absorb so much of the sample. {within}.")
    weighting = model.weighting
    if weighting and model.stages.surplus and _family(weighting) != _family(result.design.settings.errors):
        notes.append(
            "The moments keep the weight matrix that they were fitted with. "
            "For the estimate that is efficient under these errors, put them in the spec."
        )
    return notes


def _family(errors: VcovSpec) -> VcovSpec:
    """The kinds of robust errors all have one weight matrix."""
    return VcovSpec("hc0") if errors.kind.startswith("hc") else errors


METHODS: dict[str, Callable[..., Any]] = {
    each.__name__: each for each in (first_stage, reduced_form, anderson_rubin, iv_checks)
}
