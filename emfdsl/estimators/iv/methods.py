"""The methods that a result with instruments has of its own."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from emfdsl.compiler.design import Equation
from emfdsl.errors import EmfError
from emfdsl.estimators.iv import diagnostics, equations
from emfdsl.estimators.iv.anderson_rubin import EMPTY_NOTE, confidence_set
from emfdsl.estimators.iv.model import unpacked
from emfdsl.estimators.iv.roles import instrumented_terms
from emfdsl.estimators.iv.solvers import k_class, liml_excess
from emfdsl.estimators.iv.stages import Stages
from emfdsl.estimators.linear.regression import regress
from emfdsl.estimators.registry import ESTIMATORS
from emfdsl.language.nodes import Name, Node, Number, call, chain, number
from emfdsl.language.options import VcovSpec, read_options
from emfdsl.language.spec import Formula, Option, Spec
from emfdsl.language.terms import Terms
from emfdsl.results.estimate import Estimate
from emfdsl.results.result import Result


class _EmptySet(pd.DataFrame):  # type: ignore[misc]
    """A table with no rows, which prints as what that means."""

    def __repr__(self) -> str:
        return EMPTY_NOTE

    _repr_html_ = __repr__


def first_stage(result: Result, endogenous: str | None = None) -> Result:
    model, _ = unpacked(result)
    place = model.place_of(endogenous)
    outcome = equations.as_outcome(model.stages.roles.endogenous[place])
    return _regression(result, equations.first_stage(model.stages, place), outcome, without=("offset",))


def reduced_form(result: Result) -> Result:
    stages = unpacked(result)[0].stages
    return _regression(result, equations.reduced_form(stages), stages.outcome)


def anderson_rubin(result: Result, level: float | None = None) -> pd.DataFrame:
    model, errors = unpacked(result)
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


def iv_checks(result: Result, endogenous: str | None = None) -> pd.DataFrame:
    """The checklist of Angrist and Pischke (2009, section 4.6.4)."""
    model, errors = unpacked(result)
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
    (model, errors), design, rules = unpacked(result), result.design, ESTIMATORS["ols"].options
    written, effects = design.equation, tuple(model.stages.workspace.effects.written)
    terms = Terms(instrumented_terms(written)[1] + written.terms.terms, written.terms.intercept)
    implied = [chain("^", each.grouping.keys) for each in effects if each not in written.effects]  # by `fe`
    absorbed = [*implied, *filter(None, [design.spec.formulas[0].effects])]
    summands = [*[Number(0.0)] * (not terms.intercept), *(chain(":", term) for term in terms.terms)]
    formula = Formula(outcome, chain("+", summands), chain("+", absorbed) if absorbed else None)
    passed_on = {rule.name for rule in rules if rule.setting != "errors"} - set(without)
    options = [*_as_options(errors), *(option for option in design.spec.options if option.name in passed_on)]
    own = replace(
        design,
        spec=Spec(None, (formula,), tuple(options)),
        settings=read_options(options, rules, "ols"),
        equations=(Equation(outcome, terms, effects, None, None),),
    )
    return Result.of(own, estimate, rules)


def _as_options(errors: VcovSpec) -> list[Option]:
    if errors.kind == "cluster":
        return [call("cluster", *(chain("^", grouping.keys) for grouping in errors.clusters))]
    if errors.lags is not None:
        return [call(errors.kind, number(errors.lags))]
    if errors.kind == "iid":
        return []
    return [Name("robust") if errors.kind == "hc1" else call("robust", Name(errors.kind))]
