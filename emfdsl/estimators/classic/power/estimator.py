"""`power`, as an estimator whose coefficients are calculated."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from emfdsl.compiler.design import Design
from emfdsl.errors import EmfError
from emfdsl.estimators.classic.power import plots
from emfdsl.estimators.classic.power.experiment import Experiment
from emfdsl.estimators.classic.power.pilot import Pilot
from emfdsl.estimators.classic.power.question import OPTIONS, Given, Question
from emfdsl.estimators.classic.power.savings import can_be_resized, savings
from emfdsl.estimators.registry import Estimator, register
from emfdsl.inference.sandwich import Sandwich
from emfdsl.language.options import Settings, standard
from emfdsl.language.spec import Spec
from emfdsl.results.estimate import Estimate, Findings
from emfdsl.results.result import Result

_MEASURED = {"sd": "Standard deviation", "r2": "Adjusted R²", "icc": "Intraclass correlation"}
_MEASURED |= {"size": "Average cluster size", "design_effect": "Design effect"}


@dataclass(frozen=True)
class Answer:
    question: Question
    experiments: list[Experiment]
    unadjusted: dict[str, float]  # the first one's fields, were it without its covariates

    @property
    def counts(self) -> list[str]:
        """Those of `whole_units` that say something here."""
        clusters = ["clusters"] * any(each.size > 1 for each in self.experiments)
        return ["control", "treated", "total", *clusters, *["traffic"] * ("share" in self.question.given)]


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
    drawn = {"answers": partial(plots.answers, question)} if question.varied else {}
    return Estimate(
        title="Power analysis",
        names=[f"{unknown} ({question.conditions(case)})" if question.varied else unknown for case in cases],
        coefficients=np.array([getattr(each, unknown) for each in experiments]),
        sandwich=Sandwich.of_calculation(design.sample),
        sample=design.sample,
        statistics=measured,
        shown={name: _MEASURED[name] for name in measured},
        notes=pilot.notes + _notes(question, experiments),
        plots={"power": partial(plots.curves, question, experiments), **drawn},
        facts=_facts(question, design.spec),
        tests_slopes=False,
        details=Answer(question, experiments, pilot.unadjusted or ({"r2": 0.0} if experiments[0].r2 else {})),
        findings=_findings,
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
    if any(each.p1 is not None and each.size > 1 and each.whole_units()["clusters"] < 30 for each in experiments):
        notes.append("With fewer than 30 clusters, the normal approximation overstates the power.")
    return notes


def _fewest_events(experiment: Experiment, p1: float) -> float:
    return experiment.n * min(p1, 1 - p1, experiment.ratio * min(experiment.p2, 1 - experiment.p2))


def _facts(question: Question, spec: Spec) -> dict[str, str]:
    units = f"the units of {spec.formulas[0].outcome}" if spec.formulas else "standard deviations"
    of_means = f"t test of two means; the effect is in {'the units of sd' if 'sd' in question.given else units}"
    return {
        "Test": "two-sided " + ("z test of two proportions" if "p1" in question.given else of_means),
        "Given": question.given_text(),
        "Solved for": question.unknown + ", the size of the control arm" * (question.unknown == "n"),
    }


def _designs(result: Result) -> pd.DataFrame:
    answer = result.estimation.details
    inputs = dict.fromkeys([answer.question.unknown, *answer.question.given])
    inputs |= dict.fromkeys(name for name in _MEASURED if name in result.estimation.statistics)
    rows = [{name: getattr(each, name) for name in inputs} | each.whole_units() for each in answer.experiments]
    return pd.DataFrame(rows, result.estimation.names)[[*inputs, *answer.counts]]


def _listing(result: Result) -> pd.DataFrame:
    return result.coefficients().join(_designs(result)[result.estimation.details.counts])


def _savings(result: Result) -> pd.DataFrame:
    answer = result.estimation.details
    if not can_be_resized(planned := answer.experiments[0]):
        cause = f"With n = {planned.n:.6g} and a power of {planned.power:.6g}, there is no size to compare with."
        raise EmfError(cause, hint="Solve for `n` at a usual power, with a smaller effect if need be.")
    return savings(planned, answer.unadjusted)[["n", *answer.counts, "change"]]


def _findings(result: Result) -> Findings:
    answer = result.estimation.details
    question = answer.question
    if not can_be_resized(answer.experiments[0]):
        return Findings()
    table = _savings(result).drop(columns=["control", "treated"])
    table["change"] = (100 * table["change"]).round().astype(int)
    title = ", at ".join(filter(None, ["Ways to shrink it", question.conditions(question.cases()[0])]))
    return Findings(tables={title: table.rename(columns={"change": "change, %"})})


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
