"""Fitting on the rows where the likelihood has a maximum."""

from dataclasses import dataclass

import numpy as np

from emfdsl.compiler.columns import Column, lay_out
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.estimators.glm import culprits
from emfdsl.estimators.glm.families import Family
from emfdsl.estimators.glm.outcomes import Outcome, without_constant_groups
from emfdsl.estimators.glm.solver import Divergence, Maximum, Problem, Rows
from emfdsl.estimators.linear.regression import collinearity_notes, refuse_unidentified
from emfdsl.estimators.linear.workspace import Workspace
from emfdsl.numerics.jit import Floats
from emfdsl.numerics.least_squares import solve


@dataclass(frozen=True)
class Layout:
    """A model's independent columns on one sample."""

    workspace: Workspace
    rows: Rows
    written: list[Column]
    columns: list[Column]
    notes: list[str]

    @classmethod
    def of(cls, design: Design, outcome: Outcome, sample: Sample) -> "Layout":
        workspace = Workspace.of(design, design.equation.effects, sample)
        written, notes = lay_out(design.equation.terms, workspace.sample, workspace.effects.span_constant)
        y, *prepared = workspace.prepare([Column.of(outcome.numbers), *written])
        negligible = np.array([x.negligible for x in prepared])
        kept = solve([x.values for x in prepared], y.values, workspace.weights, negligible).kept
        notes += collinearity_notes(written, kept, workspace)
        rows = Rows(outcome.numbers, design.settings.weights, design.settings.offset)
        return cls(workspace, rows, written, [written[j] for j in kept], notes)

    @property
    def y(self) -> Floats:
        return self.workspace.sample.numbers(self.rows.outcome)

    def problem(self, family: Family) -> Problem:
        refuse_unidentified(self.workspace, self.written, self.columns, self.notes)
        return Problem(family, self.workspace, self.columns, self.rows)


def maximise(design: Design, outcome: Outcome, family: Family) -> tuple[Layout, Maximum]:
    groupings = [effect.grouping for effect in design.equation.effects if effect.intercept]
    layout = Layout.of(design, outcome, without_constant_groups(design.sample, outcome, family, groupings))
    seeks_separation = True
    while True:
        try:
            return layout, layout.problem(family).maximise(seeks_separation)
        except Divergence as divergence:
            direction, separated = divergence.direction, divergence.separated
        reach = np.abs(direction) * [np.ptp(x.values) for x in layout.workspace.prepare(layout.columns)]
        moving, sample = culprits.moving(layout.columns, reach), layout.workspace.sample
        if separated is None:
            raise culprits.no_convergence(moving)
        if _leaves_one_outcome(family, layout.y[~separated]):
            alone = culprits.separating_alone(layout.columns, sample, layout.y)
            raise culprits.no_estimate(outcome.written, alone or moving)
        sample = sample.without(culprits.loss(outcome.written, moving, sample, separated))
        smaller = Layout.of(design, outcome, without_constant_groups(sample, outcome, family, groupings))
        # Columns that truly separate are collinear on the rest. Otherwise those rows are only far out, and stay.
        seeks_separation = not moving or len(smaller.columns) < len(layout.columns)
        layout = smaller if seeks_separation else layout


def _leaves_one_outcome(family: Family, y: Floats) -> bool:
    return not len(y) or (family.is_binary and y.min() == y.max())
