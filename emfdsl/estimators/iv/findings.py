"""What a careful user checks, made under the result's own errors and only when asked for."""

import math

import pandas as pd

from emfdsl.estimators.iv import diagnostics
from emfdsl.estimators.iv.anderson_rubin import EMPTY_NOTE, Intervals, confidence_set, describe_set
from emfdsl.estimators.iv.methods import first_stage, reduced_form
from emfdsl.estimators.iv.model import Instrumented, unpacked
from emfdsl.estimators.iv.stages import Stages
from emfdsl.inference.tests import Test
from emfdsl.language.nodes import label
from emfdsl.language.options import VcovSpec
from emfdsl.results.estimate import Findings
from emfdsl.results.result import Result

_WEAK = 10  # the rule of thumb of Staiger and Stock (1997)
_STRENGTH_OF_ONE = {"first_stage_f": "first-stage F", "effective_f": "effective F"}
_STRENGTH_OF_SEVERAL = {"kleibergen_paap": "Kleibergen-Paap F"}
_MOST_INSTRUMENTS, _MOST_STAGES = 10, 4  # that a summary prints


def tests(result: Result) -> dict[str, Test]:
    model, errors = unpacked(result)
    stages, endogenous = model.stages, model.stages.roles.endogenous
    found = {
        "first_stage_f" + f"::{column.name}" * (len(endogenous) > 1): diagnostics.first_stage_test(stages, j, errors)
        for j, column in enumerate(endogenous)
    }
    if stages.surplus and errors.kind == "iid":
        found["sargan"] = diagnostics.sargan(stages, model.tested)
    elif stages.surplus:
        found["hansen_j"] = diagnostics.hansen(stages, model.tested, errors)
    found["wu_hausman"] = diagnostics.wu_hausman(stages, errors)
    return found | {"anderson_rubin": diagnostics.anderson_rubin_test(stages, errors)}


def findings(result: Result) -> Findings:
    model, errors = unpacked(result)
    stages, level = model.stages, result.design.settings.level
    statistics, lines = _statistics(result, model, errors), []
    notes = [*_strength_notes(stages, statistics), *_validity_notes(result, model)]
    if len(stages.first) == 1:
        # Under iid errors or with one instrument, all three are one number.
        if errors.kind != "iid" and stages.surplus and not math.isnan(statistics["effective_f"]):
            lines.append(f"Effective F (Montiel Olea-Pflueger) {statistics['effective_f']:,.3f}")
        if (intervals := confidence_set(stages, errors, level)) is not None:
            name = stages.roles.endogenous[0].name
            lines.append(f"Anderson-Rubin {100 * level:g}% set for {name}: {describe_set(intervals)}")
            notes += _set_notes(intervals)
    return Findings(statistics, _tables(result, stages), lines, notes)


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
    cut = f" (the first {len(names)} of {len(instruments):,} instruments)" * (len(names) < len(instruments))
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


def _set_notes(intervals: Intervals) -> list[str]:
    if not intervals:
        return [EMPTY_NOTE]
    if math.isinf(intervals[-1][1]):
        return ["The Anderson-Rubin set is unbounded: the first stage is not significant at this level."]
    return []
