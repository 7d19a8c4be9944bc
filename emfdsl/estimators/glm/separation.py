"""Fitting on the rows where the likelihood has a maximum, and naming what predicts the others perfectly."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emfdsl.compiler.columns import INTERCEPT, Column, fill, lay_out
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.errors import EstimationError, listed
from emfdsl.estimators.glm.families import Family
from emfdsl.estimators.glm.outcomes import Outcome, without_constant_groups
from emfdsl.estimators.glm.solver import Divergence, Maximum, Problem
from emfdsl.estimators.linear.regression import collinearity_notes, refuse_unidentified
from emfdsl.estimators.linear.workspace import Workspace
from emfdsl.language.nodes import label
from emfdsl.numerics.jit import Array, Floats
from emfdsl.numerics.least_squares import solve


@dataclass(frozen=True)
class Layout:
    """A model's independent columns on one sample."""

    workspace: Workspace
    y: Floats
    offset: Floats
    written: list[Column]
    columns: list[Column]
    notes: list[str]

    @classmethod
    def of(cls, design: Design, outcome: Outcome, sample: Sample) -> "Layout":
        workspace = Workspace.of(design, design.equation.effects, sample)
        sample, offset = workspace.sample, design.settings.offset
        written, notes = lay_out(design.equation.terms, sample, workspace.effects.span_constant)
        y, prepared = sample.numbers(outcome.numbers), workspace.prepare(written) if written else []
        negligible = np.array([x.negligible for x in prepared])
        kept = solve([x.values for x in prepared], y, workspace.weights, negligible).kept
        notes += collinearity_notes(written, kept, workspace)
        known = sample.numbers(offset) if offset else np.zeros(len(y))
        return cls(workspace, y, known, written, [written[j] for j in kept], notes)

    def problem(self, family: Family) -> Problem:
        workspace = self.workspace
        values = [x.values for x in workspace.prepare(self.columns)]
        refuse_unidentified(workspace, self.written, self.columns, self.notes)
        return Problem(family, self.y, values, workspace.effects, workspace.weights, self.offset)


def maximise(design: Design, outcome: Outcome, family: Family) -> tuple[Layout, Maximum]:
    groupings = [effect.grouping for effect in design.equation.effects if effect.intercept]
    layout = Layout.of(design, outcome, without_constant_groups(design.sample, outcome, family, groupings))
    seeks_separation = True
    while True:
        try:
            return layout, layout.problem(family).maximise(seeks_separation)
        except Divergence as divergence:
            direction, separated = divergence.direction, divergence.separated
        if separated is None or separated.all():
            raise _no_maximum(layout, outcome, direction, separated is not None)
        cause = f"`{label(outcome.written)}` is perfectly predicted by {_culprits(layout, direction)}"
        sample = layout.workspace.sample.without((cause, separated))
        smaller = Layout.of(design, outcome, without_constant_groups(sample, outcome, family, groupings))
        if np.ptp(family.bound(smaller.y)) == 0 and family.is_binary:
            raise _no_maximum(layout, outcome, direction, is_proved=True)
        # True separation takes a parameter with it. Otherwise those rows are only far out, and belong in the fit.
        seeks_separation = bool(design.equation.effects) or len(smaller.columns) < len(layout.columns)
        layout = smaller if seeks_separation else layout


def _culprits(layout: Layout, direction: Array) -> str:
    reach = np.abs(direction) * [np.ptp(x.values) for x in layout.workspace.prepare(layout.columns)]
    moving = [
        x for x, size in zip(layout.columns, reach, strict=True) if x != INTERCEPT and size > 1e-3 * max(1, reach.max())
    ]
    return listed(_terms(moving)) or "the absorbed effects"


def _terms(columns: Sequence[Column]) -> list[str]:
    """Several levels of a factor go by its name."""
    by_term: dict[str, list[str]] = {}
    for column in columns:
        by_term.setdefault(":".join(label(part.node) for part in column.parts), []).append(column.name)
    return [f"`{names[0] if len(names) == 1 else term}`" for term, names in by_term.items()]


def _no_maximum(layout: Layout, outcome: Outcome, direction: Array, is_proved: bool) -> EstimationError:
    if not is_proved:
        cause = f"The likelihood reached no maximum: the effect of {_culprits(layout, direction)} keeps growing."
        return EstimationError(
            cause, mend="It predicts the outcome all but perfectly. Remove it, or merge rare levels."
        )
    alone = [column for column in layout.columns if _separates(fill([column], layout.workspace.sample)[0], layout.y)]
    culprits = listed(_terms(alone)) or _culprits(layout, direction)
    cause = f"`{label(outcome.written)}` is perfectly predicted by {culprits} (separation), so no estimate exists."
    return EstimationError(cause, mend="Remove it, or check whether the outcome was made from it.")


def _separates(x: Floats, y: Floats) -> bool:
    low, high = sorted([x[y == 0], x[y != 0]], key=np.mean)
    return bool(low.max() <= high.min() and np.ptp(x))
