"""The size, detectable effect or power of a two-arm experiment, as an estimator whose coefficients are calculated.

A `Question` holds the options and a `Pilot` what any data says. Each case of the question is an `Experiment` to solve.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from emfdsl.compiler.design import Design
from emfdsl.errors import EmfError, SpecError, listed
from emfdsl.estimators.classic.experiment import FEW_CLUSTERS, Experiment, Pilot
from emfdsl.estimators.registry import Estimator, register
from emfdsl.inference.sandwich import Sandwich
from emfdsl.language import limits
from emfdsl.language.arguments import as_number, constant
from emfdsl.language.nodes import Node
from emfdsl.language.options import OptionRule, Settings, read_grouping, standard
from emfdsl.language.spec import Option, Spec
from emfdsl.postestimation.charts import Chart, Series, spread_over
from emfdsl.postestimation.estimate import Estimate, Extras
from emfdsl.results.result import Result, own_method

Given = dict[str, float]

_MOST_DESIGNS = 1000
_MOST_LINES = 7
_AXES = {"n": "n, in the control arm", "effect": "Effect", "power": "Power"}
_MEASURED = {
    "sd": "Standard deviation",
    "r2": "Adjusted R²",
    "icc": "Intraclass correlation",
    "size": "Average cluster size",
    "design_effect": "Design effect",
}


def _numbers(name: str, example: float, summary: str, low: float, high: float, end: float | None = None) -> OptionRule:
    """One number or a list, each between `low` and `high` or equal to `end`."""
    return OptionRule(name, f"{name}={example}", summary, partial(_read, low, high, end), ())


def _read(low: float, high: float, end: float | None, option: Option, rule: OptionRule) -> tuple[float, ...]:
    def number(node: Node) -> float:
        return float(end) if end is not None and constant(node) == end else as_number(node, f"`{rule.name}`", low, high)

    return tuple(dict.fromkeys(map(number, rule.arguments(option))))


_NUMBERS = (
    _numbers("n", 100, "units in the control arm", 0, 1e15),
    _numbers("effect", 0.5, "the difference in means, in standard deviations or given units", -math.inf, math.inf),
    _numbers("p1", 0.1, "the control arm's proportion", 0, 1),
    _numbers("p2", 0.12, "the treated arm's proportion", 0, 1),
    _numbers("power", 0.8, "the chance of detecting the effect", 0, 1),
    _numbers("alpha", 0.05, "the two-sided test's level, 0.05 by default", 1e-30, 1),
    _numbers("sd", 10, "the outcome's standard deviation, in the units of `effect`", 0, math.inf),
    _numbers("ratio", 2, "treated units for each control", 1e-6, 1e6),
    _numbers("r2", 0.5, "the share of the variance that covariates absorb", 0, 1, end=0),
    _numbers("icc", 0.05, "the correlation of outcomes within a cluster", 0, 1, end=0),
    _numbers("size", 20, "the rows in each cluster that is assigned as one", 1, 1e15, end=1),
    _numbers("share", 0.2, "the share of all traffic that is targeted", 1e-9, 1, end=1),
)


OPTIONS = (*_NUMBERS, OptionRule("cluster", "cluster(store)", "the pilot data's units of assignment", read_grouping))


@dataclass(frozen=True)
class Question:
    """What is given, and what is asked."""

    unknown: str  # n, effect, p2 or power
    given: dict[str, tuple[float, ...]]

    @classmethod
    def of(cls, spec: Spec, settings: Settings) -> "Question":
        given = {rule.name: values for rule in _NUMBERS if (values := settings.own[rule.name])}
        if fault := _clash(set(given), bool(spec.formulas), bool(settings.own.get("cluster"))):
            raise SpecError(fault[0], spec.span, fault[1])
        limits.enforce(math.prod(map(len, given.values())), _MOST_DESIGNS, "designs", spec.span, "List fewer values.")
        question = cls(_unknown(given, spec), given | {"alpha": given.get("alpha", (0.05,))})
        for case in question.cases():
            _require_possible(case, question.unknown, spec)
        return question

    @property
    def varied(self) -> list[str]:
        return [name for name, values in self.given.items() if len(values) > 1]

    def cases(self) -> list[Given]:
        """Every combination of the listed values."""
        return [dict(zip(self.given, values, strict=True)) for values in itertools.product(*self.given.values())]

    def conditions(self, case: Given, without: tuple[str, ...] = ()) -> str:
        """What sets a case apart from the others."""
        return ", ".join(f"{name}={case[name]:.10g}" for name in self.varied if name not in without)

    def given_text(self) -> str:
        texts = {name: ", ".join(f"{value:.10g}" for value in values) for name, values in self.given.items()}
        return ", ".join(f"{name} = " + (f"[{text}]" if name in self.varied else text) for name, text in texts.items())


def _clash(given: set[str], has_pilot: bool, has_clusters: bool) -> tuple[str, str] | None:
    """The cause and hint, if some options cannot hold together."""
    if has_pilot and (extra := sorted(given & {"p1", "p2", "sd", "r2"})):
        hint = "Remove it, or the formula. With pilot data, `effect` is in the outcome's units, also for a 0/1 outcome."
        return f"The pilot data gives the outcome's spread, so `{extra[0]}` has no use.", hint
    if has_clusters and "icc" in given:
        return "`cluster` measures the correlation that `icc` gives.", "Keep one of them."
    if not has_clusters and len(given & {"icc", "size"}) == 1:
        return "`icc` and `size` describe clusters together.", "Give both, or pilot data with `cluster(...)`."
    if "p2" in given and "p1" not in given:
        return "`p2` needs `p1`, the control arm's proportion.", "Write `power(p1=0.1, p2=0.12, power=0.8)`."
    if "p1" in given and (extra := sorted(given & {"effect", "sd"})):
        return f"`{extra[0]}` is for means, and `p1` for proportions.", "Write `power(p1=0.1, p2=0.12, power=0.8)`."
    return None


def _unknown(given: dict[str, tuple[float, ...]], spec: Spec) -> str:
    three = ("n", "p2" if "p1" in given else "effect", "power")
    missing = [name for name in three if name not in given]
    if len(missing) != 1:
        fault = f"{listed(f'`{name}`' for name in missing)} are left out" if missing else "all three are given"
        example = "p1=0.1, p2=0.12" if "p1" in given else "effect=0.5"
        raise SpecError(
            f"`power` finds one of {listed(f'`{name}`' for name in three)} from the other two, but {fault}.",
            spec.span,
            f"For `n`, write `power({example}, power=0.8)`.",
        )
    return missing[0]


def _require_possible(case: Given, unknown: str, spec: Spec) -> None:
    if case.get("power", 1) <= case["alpha"]:
        cause = f"A power of {case['power']:g} is impossible to aim at: it is not above `alpha`, {case['alpha']:g}."
        raise SpecError(cause, spec.span, "A test rejects that often with no effect at all. The usual power is 0.8.")
    if unknown == "n" and not (case["p2"] - case["p1"] if "p1" in case else case["effect"]):
        cause = "`p1` equals `p2`, so the effect is zero" if "p1" in case else "The `effect` is zero"
        raise SpecError(f"{cause}, and no `n` has that power.", spec.span, "Give the smallest effect worth finding.")


def _curves(question: Question, experiments: list[Experiment], result: Result) -> list[Chart]:
    """Power against n, with a dot for each design. Designs that differ only along a curve share it."""
    along = () if question.unknown in ("effect", "p2") else ("n", "power")
    lines = _lines(question, along)
    longest = 2 * max(experiments[place].n for places in lines.values() for place in places)
    series = []
    for colour, (name, places) in enumerate(lines.items()):
        first, marked = experiments[places[0]], [experiments[place] for place in places]
        found = "" if along else f"{question.unknown} {getattr(first, question.unknown):.3g}"
        label = ": ".join(filter(None, [name, found]))
        sizes = first.smallest_n + (longest - first.smallest_n) * np.linspace(0, 1, 200) ** 2
        series.append(Series("line", sizes, [replace(first, n=n).chance() for n in sizes], label=label, colour=colour))
        series.append(Series("dots", [each.n for each in marked], [each.power for each in marked], colour=colour))
    return [Chart("Power curve", _AXES["n"], "Power", series, y_rules=[0, *question.given.get("power", ())[:3]])]


def _answers(question: Question, result: Result) -> list[Chart]:
    """What was asked for, against the longest list."""
    across = max(question.varied, key=lambda name: len(question.given[name]))
    cases, found, series = question.cases(), result.coef().to_numpy(), []
    for colour, (name, places) in enumerate(_lines(question, (across,)).items()):
        x, y = np.array(sorted((cases[place][across], found[place]) for place in places)).T
        series += [Series("line", x, y, label=name, colour=colour), Series("dots", x, y, colour=colour)]
    x_label, y_label = (_AXES.get(name, name) for name in (across, question.unknown))
    return [Chart(f"{question.unknown} by {across}", x_label, y_label, series)]


def _lines(question: Question, along: tuple[str, ...]) -> dict[str, list[int]]:
    """The places of the cases on each line, by its label; of many lines, an even few."""
    lines: dict[str, list[int]] = {}
    for place, case in enumerate(question.cases()):
        lines.setdefault(question.conditions(case, along), []).append(place)
    every = list(lines.items())
    return dict(every[place] for place in spread_over(len(every), _MOST_LINES))


def _can_be_resized(planned: Experiment) -> bool:
    """Not at a power so near its ends that a wide range of sizes has it."""
    return planned.alpha * (1 + 1e-6) < planned.power < 1 - 1e-9 and planned.n > planned.smallest_n


def _traffic(experiment: Experiment) -> float:
    return experiment.n * (1 + experiment.ratio) / experiment.share


def _changes(planned: Experiment, unadjusted: dict[str, float]) -> Iterator[tuple[str, Experiment]]:
    """The ways to shrink an experiment, and the undoing of those already taken."""
    larger, alpha, power = replace(planned, effect=1.5 * planned.effect), 2 * planned.alpha, 2 * planned.power - 1
    if planned.p1 is None or 0 < larger.p2 < 1:
        yield "An effect half as large again", larger
    if alpha < planned.power:
        yield f"Twice the α: {alpha:.3g}", replace(planned, alpha=alpha)
    if power > planned.alpha:
        yield f"Twice the β: a power of {power:.6g}", replace(planned, power=power)
    if planned.ratio != 1:
        yield "Equal arms", replace(planned, ratio=1.0)
    if planned.size >= 4:
        yield "Clusters half the size", replace(planned, size=planned.size / 2)
    if planned.size > 1:
        yield "Assigning rows, not clusters", replace(planned, size=1.0, unevenness=1.0)
    if unadjusted:
        yield "Without the covariates", replace(planned, **unadjusted)
    else:
        yield "Covariates that absorb half the variance", replace(planned, r2=0.5)
    if planned.share < 1:
        diluted = replace(planned, effect=planned.share * planned.effect, share=1.0)
        yield "Without targeting, which dilutes the effect", diluted


@dataclass(frozen=True)
class _Answer:
    question: Question
    experiments: list[Experiment]
    unadjusted: dict[str, float]  # the first one's fields, were it without its covariates

    @property
    def counts(self) -> list[str]:
        """Those of `whole_units` that say something here."""
        counts = ["control", "treated", "total"]
        if any(each.size > 1 for each in self.experiments):
            counts.append("clusters")
        if "share" in self.question.given:
            counts.append("traffic")
        return counts


def fit(design: Design) -> Estimate:
    """The size, detectable effect or power of a two-arm experiment: whichever of n, effect and power is left out.

    It needs no data. With a formula, pilot data gives the spread, what covariates absorb and, with `cluster`, the
    design effect. Any number may be a list.
    """
    question = Question.of(design.spec, design.settings)
    pilot = Pilot.of(design) if design.equations else Pilot({}, {}, [])
    unknown, cases = question.unknown, question.cases()
    experiments = [_experiment(pilot.values | case).solved(unknown.replace("p2", "effect")) for case in cases]
    measured = _measured(question, pilot, experiments)
    drawn = {"answers": partial(_answers, question)} if question.varied else {}
    return Estimate(
        title="Power analysis",
        names=[f"{unknown} ({question.conditions(case)})" if question.varied else unknown for case in cases],
        coefficients=np.array([getattr(each, unknown) for each in experiments]),
        sandwich=Sandwich.of_calculation(design.sample),
        sample=design.sample,
        statistics=measured,
        shown={name: _MEASURED[name] for name in measured},
        notes=pilot.notes + _notes(question, experiments),
        plots={"power": partial(_curves, question, experiments), **drawn},
        facts=_facts(question, design.spec),
        tests_slopes=False,
        details=_Answer(question, experiments, pilot.unadjusted or ({"r2": 0.0} if experiments[0].r2 else {})),
        extras=_extras,
        methods={"designs": _designs, "savings": _savings},
        listing=_listing,
    )


def _measured(question: Question, pilot: Pilot, experiments: list[Experiment]) -> dict[str, float]:
    """What the pilot data says; and the design effect, which is the pilot's own or else one that all designs share."""
    measured = {name: value for name, value in pilot.values.items() if name in _MEASURED}
    if "size" in measured:
        measured["design_effect"] = Experiment(**pilot.values).design_effect
    elif "size" in question.given and len({each.design_effect for each in experiments}) == 1:
        measured["design_effect"] = experiments[0].design_effect
    return measured


def _experiment(given: Given) -> Experiment:
    fields = dict(given)
    if "p2" in fields:
        fields["effect"] = fields.pop("p2") - fields["p1"]
    return Experiment(**fields)


def _notes(question: Question, experiments: list[Experiment]) -> list[str]:
    notes = []
    if question.unknown == "n" and any(each.n == each.smallest_n for each in experiments):
        notes.append("The smallest experiment that can be tested has more than this power; `n` is its size.")
    if any(each.p1 is not None and _fewest_events(each, each.p1) < 5 for each in experiments):
        notes.append("An arm expects fewer than five successes or failures, so the normal approximation is rough.")
    if any(
        each.p1 is not None and each.size > 1 and each.whole_units()["clusters"] < FEW_CLUSTERS for each in experiments
    ):
        notes.append(f"With fewer than {FEW_CLUSTERS} clusters, the normal approximation overstates the power.")
    return notes


def _fewest_events(experiment: Experiment, p1: float) -> float:
    return experiment.n * min(p1, 1 - p1, experiment.ratio * min(experiment.p2, 1 - experiment.p2))


def _facts(question: Question, spec: Spec) -> dict[str, str]:
    units = f"the units of {spec.formulas[0].outcome}" if spec.formulas else "standard deviations"
    of_means = f"t test of two means; the effect is in {'the units of sd' if 'sd' in question.given else units}"
    return {
        "Test": "two-sided " + ("z test of two proportions" if "p1" in question.given else of_means),
        "Given": question.given_text(),
        "Solved for": "n, the size of the control arm" if question.unknown == "n" else question.unknown,
    }


@own_method("`power(effect=0.5, power=0.8)`")
def _designs(result: Result) -> pd.DataFrame:
    """Each experiment of a power calculation, with all that was given and found."""
    answer = result.estimation.details
    inputs = dict.fromkeys([answer.question.unknown, *answer.question.given])
    inputs |= dict.fromkeys(name for name in _MEASURED if name in result.estimation.statistics)
    rows = [{name: getattr(each, name) for name in inputs} | each.whole_units() for each in answer.experiments]
    return pd.DataFrame(rows, result.estimation.names)[[*inputs, *answer.counts]]


def _listing(result: Result) -> pd.DataFrame:
    return result.coefficients().join(_designs(result)[result.estimation.details.counts])


@own_method("`power(effect=0.5, power=0.8)`")
def _savings(result: Result) -> pd.DataFrame:
    """The experiment's size after each change that would shrink it."""
    answer = result.estimation.details
    if not _can_be_resized(planned := answer.experiments[0]):
        cause = f"With n = {planned.n:.6g} and a power of {planned.power:.6g}, there is no size to compare with."
        raise EmfError(cause, hint="Solve for `n` at a usual power, with a smaller effect if need be.")
    changed = {name: each.solved("n") for name, each in _changes(planned, answer.unadjusted)}
    rows = {
        name: {"n": each.n, **each.whole_units(), "change": _traffic(each) / _traffic(planned) - 1}
        for name, each in {"As planned": planned, **changed}.items()
    }
    return pd.DataFrame.from_dict(rows, "index")[["n", *answer.counts, "change"]]


def _extras(result: Result) -> Extras:
    answer = result.estimation.details
    question = answer.question
    if not _can_be_resized(answer.experiments[0]):
        return Extras()
    table = _savings(result).drop(columns=["control", "treated"])
    table["change"] = (100 * table["change"]).round().astype(int)
    title = ", at ".join(filter(None, ["Ways to shrink it", question.conditions(question.cases()[0])]))
    return Extras(tables={title: table.rename(columns={"change": "change, %"})})


def _describe(spec: Spec, settings: Settings) -> dict[str, str]:
    facts = _facts(Question.of(spec, settings), spec)
    return {**facts, "Assigned by": str(settings.own.get("cluster") or ""), "Standard errors": ""}


register(
    Estimator(
        name="power",
        title="Power analysis",
        usage="power(effect=0.5, alpha=0.05, power=0.8)",
        fit=fit,
        options=(*OPTIONS, *(rule for rule in standard() if rule.name != "level")),
        parts=("effects",),
        formulas=range(2),
        plots=("power", "answers"),
        describe=_describe,
    )
)
