"""Fitting on the rows where the likelihood has a maximum."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emfdsl.compiler.columns import Column, fill, lay_out
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.estimators.glm import culprits
from emfdsl.estimators.glm.families import Family
from emfdsl.estimators.glm.outcomes import Outcome, without_constant_groups
from emfdsl.estimators.glm.solver import Divergence, Maximum, Problem, Rows
from emfdsl.estimators.linear.regression import collinearity_notes, refuse_unidentified
from emfdsl.estimators.linear.workspace import Workspace
from emfdsl.numerics.jit import Array, Floats

_FAR = 100  # times a column's range in the other rows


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
        y = workspace.prepare([Column.of(outcome.numbers), *written])[0]
        kept = workspace.solve(written, y).kept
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
    """Rows that are only far out look separated, and hide those that are. They sit out the search, and then return."""
    groupings = [effect.grouping for effect in design.equation.effects if effect.intercept]

    def laid_out(sample: Sample) -> Layout:
        return Layout.of(design, outcome, without_constant_groups(sample, outcome, family, groupings))

    if design.settings.offset and not family.is_binary:
        culprits.refuse_unlogged_exposure(design.sample, outcome.numbers, design.settings.offset)
    whole = near = laid_out(design.sample)
    while isinstance(found := _attempt(near, outcome, family, seeks_separation=True), _Separation):
        searched, sample = near.workspace.sample, whole.workspace.sample
        cause, separated = culprits.loss(outcome.written, found.moving, searched, found.rows)
        rest = laid_out(searched.without((cause, separated)))
        if (far := _far_out(found, near, rest)).any():
            near = laid_out(searched.without(("far out", far)))
        elif near is whole:
            whole = near = rest
        else:
            whole = laid_out(sample.without((cause, np.isin(sample.positions, searched.positions[separated]))))
            near = rest
    if near is whole:
        return whole, found
    if alone := [column for column in whole.columns if column not in near.columns]:  # the far rows are separated too
        sample = whole.workspace.sample
        far = np.isin(sample.positions, near.workspace.sample.positions, invert=True)
        whole = laid_out(sample.without(culprits.loss(outcome.written, alone, sample, far)))
    found = _attempt(whole, outcome, family, seeks_separation=False)
    assert isinstance(found, Maximum)
    return whole, found


class _Separation(NamedTuple):
    rows: Array
    moving: list[Column]


def _attempt(layout: Layout, outcome: Outcome, family: Family, seeks_separation: bool) -> Maximum | _Separation:
    try:
        return layout.problem(family).maximise(seeks_separation)
    except Divergence as divergence:
        direction, separated = divergence.direction, divergence.separated
    reach = np.abs(direction) * [np.ptp(x.values) for x in layout.workspace.prepare(layout.columns)]
    moving = culprits.moving(layout.columns, reach)
    if separated is None:
        raise culprits.no_convergence(moving, layout.rows.offset)
    if _leaves_one_outcome(family, layout.y[~separated]):
        alone = culprits.separating_alone(layout.columns, layout.workspace.sample, layout.y)
        raise culprits.no_estimate(outcome.written, alone or moving)
    return _Separation(separated, moving)


def _far_out(found: _Separation, layout: Layout, rest: Layout) -> Array:
    """Of the rows that seem separated, the outliers. Columns that truly separate are collinear on the rest."""
    if found.moving and len(rest.columns) >= len(layout.columns):
        return found.rows
    far = np.zeros(len(found.rows), bool)
    for column in rest.columns:
        x = fill([column], layout.workspace.sample)[0]
        if spread := np.ptp(others := x[~found.rows]):
            far |= np.abs(x - others.mean()) > _FAR * spread
    return far


def _leaves_one_outcome(family: Family, y: Floats) -> bool:
    return not len(y) or (family.is_binary and y.min() == y.max())
