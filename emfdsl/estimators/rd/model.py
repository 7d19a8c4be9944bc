"""One design, fitted: what its summary, checks and plots all start from."""

from dataclasses import dataclass, replace

from emfdsl.compiler.columns import Column, fill, lay_out
from emfdsl.compiler.design import Design
from emfdsl.errors import SpecError
from emfdsl.estimators.linear.workspace import refuse_extreme
from emfdsl.estimators.rd.bandwidths import choose
from emfdsl.estimators.rd.effect import LocalFit
from emfdsl.estimators.rd.options import Plan
from emfdsl.estimators.rd.sides import Sides, split
from emfdsl.expressions.times import Operand, time_difference
from emfdsl.language.nodes import Node, Number, Operation, String, call
from emfdsl.results.result import Result


@dataclass(frozen=True)
class Model:
    plan: Plan
    columns: list[Column]  # as in each side
    sides: Sides
    fit: LocalFit
    notes: list[str]

    @classmethod
    def of(cls, design: Design) -> "Model":
        plan, equation = Plan.of(design.spec, design.settings), design.equation
        written = _score(design)
        if score := _time_since_cutoff(design, written):
            plan = replace(plan, cutoff=0.0)
        score = score or written
        design.scope.numbers(score)  # refuses text, before it can be laid out as a factor
        laid_out = replace(equation.terms, terms=((score,), *equation.terms.terms[1:]))
        terms, notes = lay_out(laid_out, design.sample, constant_absorbed=True)
        responses = [Column.of(node) for node in (equation.outcome, plan.treatment) if node is not None]
        columns = [*responses, *(column for column in terms if column != Column.of(score))]
        refuse_extreme(*fill(columns, design.sample))
        sides = split(design.sample, score, plan.cutoff, columns, design.settings.weights)
        return cls.on(sides, plan, columns, *notes)

    @classmethod
    def on(cls, sides: Sides, plan: Plan, columns: list[Column], *notes: str) -> "Model":
        bandwidths, on_choice = (plan.given, []) if plan.given else choose(sides, plan)
        fit = LocalFit.of(sides, plan, bandwidths)
        dropped = [
            f"`{column.name}` dropped: within the bandwidth, the polynomials and earlier covariates explain it."
            for j, column in enumerate(columns[plan.responses :])
            if j not in fit.adjustment.kept
        ]
        return cls(plan, columns, sides, fit, [*notes, *dropped, *on_choice])

    @property
    def score(self) -> Node:
        return self.sides[0].score

    @property
    def covariates(self) -> list[str]:
        return [self.columns[self.plan.responses + j].name for j in self.fit.adjustment.kept]


def model_of(result: Result) -> Model:
    return result.estimation.details


def _time_since_cutoff(design: Design, score: Node) -> Node | None:
    """Where both are times, distances are in days or periods: as numbers, 200112 and 200201 would be 89 apart."""
    cutoff = design.settings.own["cutoff"]
    origin = String(cutoff) if isinstance(cutoff, str) else Number(cutoff)
    if time_difference(Operand(score, design.scope.value(score)), Operand(origin, cutoff)) is not None:
        return call("I", Operation((score, origin), ("-",)), span=score.span)
    if isinstance(cutoff, str):
        raise SpecError(f"The cutoff is a date, and `{score}` does not hold dates.", score.span)
    return None


def _score(design: Design) -> Node:
    terms, (formula,) = design.equation.terms, design.spec.formulas
    hint = f"Write `{design.spec.estimator}(y ~ score + covariates, cutoff=0)`."
    if not terms.terms or len(terms.terms[0]) != 1:
        raise SpecError("The formula's first term must be the score, by itself.", formula.terms.span, hint)
    if not terms.intercept:
        raise SpecError("Each side has an intercept, which cannot be removed.", formula.terms.span, hint)
    return terms.terms[0][0]
