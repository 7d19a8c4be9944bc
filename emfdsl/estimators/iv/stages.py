"""The columns' roles, the reduced form and the first stages. Every estimate is small algebra on their coordinates.

The coordinates are on an orthonormal basis whose first directions span the controls. The rest, the excluded
directions, span what the instruments add, so the controls are partialled out by leaving the first rows aside.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from emfdsl.compiler.columns import Column, lay_out
from emfdsl.compiler.design import Equation
from emfdsl.compiler.sample import AnySample
from emfdsl.errors import EstimationError, SpecError, counted, listed
from emfdsl.estimators.linear.regression import collinearity_notes, prepare_outcome, sandwich_of
from emfdsl.estimators.linear.workspace import AnyWorkspace, Prepared
from emfdsl.inference.covariance import Covariance, covariance
from emfdsl.language.conventions import DEFAULTS
from emfdsl.language.nodes import Call, Node, is_call, label
from emfdsl.language.options import VcovSpec
from emfdsl.language.terms import Term, Terms
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.numerics.least_squares import Solution, solve
from emfdsl.numerics.sums import combination


class Roles(NamedTuple):
    controls: list[Column]  # the exogenous regressors, which are their own instruments
    endogenous: list[Column]
    instruments: list[Column]  # the excluded ones
    notes: list[str]


@dataclass(frozen=True, eq=False)
class Stages:
    workspace: AnyWorkspace
    outcome: Node
    offset: Node | None
    y: Prepared
    roles: Roles  # the columns that were kept
    reduced: Solution  # the outcome on the controls and the instruments
    first: list[Solution]  # each endogenous regressor on the same

    @classmethod
    def of(cls, workspace: AnyWorkspace, outcome: Node, offset: Node | None, roles: Roles) -> "Stages":
        exogenous = [*roles.controls, *roles.instruments]
        y = prepare_outcome(workspace, outcome, [*exogenous, *roles.endogenous], offset)
        reduced = workspace.solve(exogenous, y)
        controls, instruments, lost = _survivors(workspace, roles.controls, roles.instruments, reduced)
        if (df := workspace.df_resid(len(reduced.kept))) <= 0:
            rows, parameters = counted(workspace.rows, "row"), counted(workspace.rows - df, "parameter")
            hint = "\n".join([*workspace.sample.notes(), "Use fewer instruments or terms."])
            raise EstimationError(f"{rows} cannot identify a first stage of {parameters}.", hint=hint)
        kept = [x.values for x in workspace.prepare([*controls, *instruments])]
        first = {
            column: solve(kept, x.values, workspace.weights, np.zeros(len(kept)))
            for column, x in zip(roles.endogenous, workspace.prepare(roles.endogenous), strict=True)
        }

        def with_only(endogenous: list[Column]) -> "Stages":
            chosen = Roles(controls, endogenous, instruments, roles.notes + [f"Instruments: {note}" for note in lost])
            return cls(workspace, outcome, offset, y, chosen, reduced, [first[column] for column in endogenous])

        stages = with_only(roles.endogenous)
        if not roles.endogenous or stages._unidentified():  # perhaps only because some are collinear
            stages = with_only(_independent_endogenous(workspace, controls, roles.endogenous, y))
            stages._refuse_unidentified(lost)
        return stages

    @property
    def rows(self) -> int:
        return self.workspace.observations

    @property
    def df_resid(self) -> int:
        """Of the first stage."""
        return self.workspace.df_resid(len(self.reduced.kept))

    @property
    def surplus(self) -> int:
        """The number of over-identifying restrictions."""
        return len(self.roles.instruments) - len(self.roles.endogenous)

    @functools.cached_property
    def coordinates(self) -> Matrix:
        """Directions by variables: the endogenous regressors, and last the outcome."""
        coefficients = np.array([each.coefficients for each in (*self.first, self.reduced)]).T
        return np.linalg.solve(self.reduced.root, coefficients)

    @property
    def excluded(self) -> Matrix:
        """The coordinates on the excluded directions."""
        return self.coordinates[len(self.roles.controls) :]

    @functools.cached_property
    def rotation(self) -> tuple[Matrix, Matrix]:
        """Q and R of the endogenous regressors' excluded coordinates. Q's later columns are the surplus directions."""
        rotation, triangle = np.linalg.qr(self.excluded[:, :-1], mode="complete")
        return rotation, triangle[: len(self.first)]

    def first_residuals(self, mix: Array) -> Floats:
        """The first-stage residuals of a combination of the endogenous regressors."""
        return combination([each.residuals for each in self.first], mix, len(self.y.values))

    def reduced_residuals(self, slopes: Array) -> Floats:
        """The reduced-form residuals of the outcome, less the endogenous regressors times these slopes."""
        residuals = [each.residuals for each in (self.reduced, *self.first)]
        return combination(residuals, np.concatenate([[1.0], -slopes]), len(self.y.values))

    def _unidentified(self) -> list[Column]:
        """The endogenous regressors that the instruments do not move apart from the earlier ones."""
        endogenous = self.roles.endogenous
        if self.surplus < 0:
            return endogenous
        moved = zip(endogenous, np.diag(self.rotation[1]) ** 2, self.workspace.prepare(endogenous), strict=True)
        return [column for column, squares, x in moved if squares <= x.negligible]

    def _refuse_unidentified(self, lost: list[str]) -> None:
        _, endogenous, instruments, notes = self.roles
        if self.surplus < 0:
            have = f"only {len(instruments):,} ({_named(instruments)})" if instruments else "none"
            cause = f"Instrumenting {_named(endogenous)} needs {counted(len(endogenous), 'instrument')}, "
            cause += f"and {have} {'is' if len(instruments) < 2 else 'are'} {'left' if lost else 'given'}."
            hint = "Add an instrument that is not a regressor and that varies apart from the controls and effects."
            raise EstimationError(cause, hint="\n".join([*notes, hint]))
        if unidentified := self._unidentified():
            others = " apart from the other instrumented regressors" if len(endogenous) > 1 else ""
            cause = f"The instruments ({_named(instruments)}) do not move {_named(unidentified)}{others}."
            raise EstimationError(cause, hint="Use an instrument that predicts it.")


def excluded_covariance(
    stages: Stages, residuals: Floats, errors: VcovSpec, within: Matrix | None = None
) -> Covariance:
    """Of a variable's excluded coordinates, or of those along the columns of `within`, from its residuals."""
    directions = last_directions(stages.reduced, len(stages.roles.instruments))
    directions = directions if within is None else directions @ within
    return covariance(sandwich_of(stages.workspace, stages.reduced, directions.T, residuals), errors, ())


def moment_covariance(stages: Stages, directions: Matrix, residuals: Floats, errors: VcovSpec) -> Covariance:
    """GMM's, from structural residuals. Of the usual corrections only the one for absorbed effects is kept."""
    sandwich = replace(
        sandwich_of(stages.workspace, stages.reduced, directions.T, residuals), regressors=(), conventions=DEFAULTS
    )
    if errors.kind.startswith("hc") or errors.neighbours:
        return covariance(replace(sandwich, parameters=0), errors if errors.neighbours else VcovSpec("hc1"), ())
    found = covariance(replace(sandwich, parameters=int(not stages.workspace.effects.span_constant)), errors, ())
    return found.times(found.df / (found.df + 1))


def last_directions(solution: Solution, count: int) -> Matrix:
    """Those that a regression's last columns add."""
    return np.eye(len(solution.kept))[:, len(solution.kept) - count :]


def _survivors(
    workspace: AnyWorkspace, controls: list[Column], others: list[Column], solution: Solution
) -> tuple[list[Column], list[Column], list[str]]:
    """The controls and the other columns that the solution kept, and why any of the others went."""
    kept = [j - len(controls) for j in solution.kept if j >= len(controls)]
    return (
        [controls[j] for j in solution.kept if j < len(controls)],
        [others[j] for j in kept],
        collinearity_notes(others, kept, workspace),
    )


def _independent_endogenous(
    workspace: AnyWorkspace, controls: list[Column], endogenous: list[Column], y: Prepared
) -> list[Column]:
    _, kept, lost = _survivors(workspace, controls, endogenous, workspace.solve([*controls, *endogenous], y))
    if not kept:
        hint = "It must vary apart from the controls and effects."
        raise EstimationError("No instrumented regressor is left to estimate.", hint="\n".join([*lost, hint]))
    return kept


def _named(columns: Sequence[Column]) -> str:
    return listed(f"`{column.name}`" for column in columns)


def roles_in(equation: Equation, sample: AnySample, constant_absorbed: bool) -> Roles:
    """Factors are coded as they would be in a regression on the controls and them."""
    controls, notes = lay_out(equation.terms, sample, constant_absorbed)
    if equation.instruments is None:
        return Roles(controls, [], [], notes)
    endogenous, instruments = instrumented_terms(equation)
    added = []
    for terms in (endogenous, instruments):
        together = Terms(equation.terms.terms + terms, equation.terms.intercept)
        columns, more = lay_out(together, sample, constant_absorbed)
        added.append([column for column in columns if column not in controls])
        notes += more
    return Roles(controls, added[0], added[1], [*dict.fromkeys(notes), *_cautions(equation, endogenous)])


def instrumented_terms(equation: Equation) -> tuple[tuple[Term, ...], tuple[Term, ...]]:
    """The endogenous terms and the excluded instruments, once no term is found in two roles that conflict."""
    endogenous, instruments, controls = equation.endogenous, equation.instruments, equation.terms
    assert endogenous and instruments
    if not (endogenous.intercept and instruments.intercept):
        hint = "For no intercept write `y ~ 0 + x | d ~ z`."
        raise SpecError("The intercept belongs to the regressors, before the first bar.", hint=hint)
    if not endogenous.terms:
        raise SpecError("No regressor is instrumented.", hint="Write `y ~ x | endogenous ~ instrument`.")
    for role, terms in (("instrumented", endogenous), ("an instrument", instruments)):
        for term in terms.terms:
            if equation.outcome in term:
                raise SpecError(f"The outcome `{equation.outcome}` is also {role}.", term[0].span, "Remove it.")
    for term in endogenous.terms:
        if _is_among(term, controls):
            hint = "Remove it from the terms before the first bar; it gets its coefficient all the same."
            raise SpecError(f"`{_text(term)}` is both exogenous and instrumented.", term[0].span, hint)
        if _is_among(term, instruments):
            hint = "If it is exogenous, put it before the first bar."
            raise SpecError(f"`{_text(term)}` is its own instrument.", term[0].span, hint)
    return endogenous.terms, tuple(term for term in instruments.terms if not _is_among(term, controls))


def _cautions(equation: Equation, endogenous: tuple[Term, ...]) -> list[str]:
    assert equation.instruments
    notes = [
        f"`{_text(term)}` is a regressor, so it does not count among the excluded instruments."
        for term in equation.instruments.terms
        if _is_among(term, equation.terms)
    ]
    for term in (*equation.terms.terms, *equation.instruments.terms):
        used = {*term, *(part for node in term if is_call(node, "I") for part in _arithmetic_parts(node))}
        notes += [
            f"`{_text(term)}` is taken as exogenous, though it is made from the instrumented `{_text(each)}`."
            for each in endogenous
            if used.issuperset(each)
        ]
    return notes


def _arithmetic_parts(node: Node) -> Iterator[Node]:
    """Without looking inside functions: a lag of an endogenous variable may well be exogenous."""
    for child in node.children:
        yield child
        if not isinstance(child, Call):
            yield from _arithmetic_parts(child)


def _is_among(term: Term, terms: Terms) -> bool:
    return set(term) in map(set, terms.terms)


def _text(term: Term) -> str:
    return ":".join(map(label, term))
