"""The reduced form and the first stages. Every estimate is small algebra on their coordinates.

The coordinates are on an orthonormal basis whose first directions span the controls. The rest, the excluded
directions, span what the instruments add, so the controls are partialled out by leaving the first rows aside.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emfdsl.compiler.columns import Column
from emfdsl.errors import EstimationError, counted, listed
from emfdsl.estimators.iv.roles import Roles
from emfdsl.estimators.linear.regression import collinearity_notes, prepare_model
from emfdsl.estimators.linear.workspace import Prepared, Workspace
from emfdsl.inference.sandwich import count_parameters
from emfdsl.language.nodes import Node
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.numerics.least_squares import Solution, solve
from emfdsl.numerics.sums import combination


@dataclass(frozen=True, eq=False)
class Stages:
    workspace: Workspace
    outcome: Node
    offset: Node | None
    y: Prepared
    roles: Roles  # the columns that were kept
    reduced: Solution  # the outcome on the controls and the instruments
    first: list[Solution]  # each endogenous regressor on the same

    @classmethod
    def of(cls, workspace: Workspace, outcome: Node, offset: Node | None, roles: Roles) -> "Stages":
        exogenous = [*roles.controls, *roles.instruments]
        y, *_ = prepare_model(workspace, outcome, [*exogenous, *roles.endogenous], offset)
        reduced = workspace.solve(exogenous, y)
        controls, instruments, lost = _survivors(workspace, roles.controls, roles.instruments, reduced)
        _refuse_saturated(workspace, len(reduced.kept))
        kept = [x.values for x in workspace.prepare([*controls, *instruments])]
        first = {
            column: solve(kept, x.values, workspace.weights, np.zeros(len(kept)))
            for column, x in zip(roles.endogenous, workspace.prepare(roles.endogenous), strict=True)
        }

        def with_only(endogenous: list[Column]) -> "Stages":
            chosen = Roles(
                controls, endogenous, instruments, [*roles.notes, *(f"Instruments: {each}" for each in lost)]
            )
            return cls(workspace, outcome, offset, y, chosen, reduced, [first[column] for column in endogenous])

        stages = with_only(roles.endogenous)
        if not roles.endogenous or stages._unidentified():  # perhaps only because some are collinear
            stages = with_only(_independent_endogenous(workspace, controls, roles.endogenous, y))
            stages._refuse_unidentified(lost)
        return stages

    @property
    def rows(self) -> int:
        return self.workspace.rows

    @property
    def df_resid(self) -> int:
        """Of the first stage."""
        return self.rows - count_parameters(len(self.reduced.kept), self.workspace.effects.absorbed)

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
            others = " apart from the other instrumented regressors" * (len(endogenous) > 1)
            cause = f"The instruments ({_named(instruments)}) do not move {_named(unidentified)}{others}."
            raise EstimationError(cause, hint="Use an instrument that predicts it.")


def _survivors(
    workspace: Workspace, controls: list[Column], others: list[Column], solution: Solution
) -> tuple[list[Column], list[Column], list[str]]:
    """The controls and the other columns that the solution kept, and why any of the others went."""
    kept = [j - len(controls) for j in solution.kept if j >= len(controls)]
    return (
        [controls[j] for j in solution.kept if j < len(controls)],
        [others[j] for j in kept],
        collinearity_notes(others, kept, workspace),
    )


def _independent_endogenous(
    workspace: Workspace, controls: list[Column], endogenous: list[Column], y: Prepared
) -> list[Column]:
    _, kept, lost = _survivors(workspace, controls, endogenous, workspace.solve([*controls, *endogenous], y))
    if not kept:
        hint = "It must vary apart from the controls and effects."
        raise EstimationError("No instrumented regressor is left to estimate.", hint="\n".join([*lost, hint]))
    return kept


def _refuse_saturated(workspace: Workspace, columns: int) -> None:
    rows, parameters = len(workspace.sample), count_parameters(columns, workspace.effects.absorbed)
    if rows <= parameters:
        cause = f"{counted(rows, 'row')} cannot identify a first stage of {counted(parameters, 'parameter')}."
        raise EstimationError(cause, hint="\n".join([*workspace.sample.notes(), "Use fewer instruments or terms."]))


def _named(columns: Sequence[Column]) -> str:
    return listed(f"`{column.name}`" for column in columns)
