"""Fitting on the rows where the likelihood has a maximum, and naming what predicts the others perfectly."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from emfdsl.compiler.columns import INTERCEPT, Column, fill, lay_out
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import AnySample, Sample, in_memory
from emfdsl.errors import EstimationError, listed
from emfdsl.estimators.glm.families import Family, Outcome, without_constant_groups
from emfdsl.estimators.glm.solver import Divergence, Maximum, Problem, Rows
from emfdsl.estimators.linear.regression import collinearity_notes, refuse_unidentified
from emfdsl.estimators.linear.workspace import AnyWorkspace, workspace_of
from emfdsl.expressions.records import record_of
from emfdsl.language.nodes import Node, is_call, label
from emfdsl.numerics.jit import Array, Floats

_WIDEST_RATES = 15  # in logarithms: rates three million times apart
_FAR = 100  # times a column's range in the other rows


@dataclass(frozen=True)
class Layout:
    """A model's independent columns on one sample."""

    workspace: AnyWorkspace
    rows: Rows
    written: list[Column]
    columns: list[Column]
    notes: list[str]

    @classmethod
    def of(cls, design: Design, outcome: Outcome, sample: AnySample) -> "Layout":
        workspace = workspace_of(design, design.equation.effects, sample)
        written, notes = lay_out(design.equation.terms, workspace.sample, workspace.effects.span_constant)
        y = workspace.prepare([Column.of(outcome.numbers), *written])[0]
        kept = workspace.solve(written, y).kept
        notes += collinearity_notes(written, kept, workspace)
        rows = Rows(outcome.numbers, design.settings.weights, design.settings.offset)
        return cls(workspace, rows, written, [written[j] for j in kept], notes)

    @property
    def sample(self) -> Sample:
        return in_memory(self.workspace.sample)

    @property
    def y(self) -> Floats:
        return self.sample.numbers(self.rows.outcome)


def maximise(design: Design, outcome: Outcome, family: Family) -> tuple[Layout, Maximum]:
    """Rows that are only far out look separated, and hide those that are. They sit out the search, and then return."""
    groupings = [effect.grouping for effect in design.equation.effects if effect.intercept]

    def laid_out(sample: AnySample) -> Layout:
        sample = without_constant_groups(sample, outcome, family, groupings, design.settings.keeps_singletons)
        return Layout.of(design, outcome, sample)

    if design.settings.offset and not family.is_binary:
        _refuse_unlogged_exposure(design.any_sample, outcome.numbers, design.settings.offset)
    whole = near = laid_out(design.any_sample)
    while isinstance(found := _attempt(near, outcome, family, seeks_separation=True), _Separation):
        searched, sample = near.sample, whole.sample
        cause, separated = _exclusion(outcome.written, found.moving, searched, found.rows)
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
        sample = whole.sample
        far = np.isin(sample.positions, near.sample.positions, invert=True)
        whole = laid_out(sample.without(_exclusion(outcome.written, alone, sample, far)))
    found = _attempt(whole, outcome, family, seeks_separation=False)
    assert isinstance(found, Maximum)
    return whole, found


class _Separation(NamedTuple):
    rows: Array
    moving: list[Column]


def _attempt(layout: Layout, outcome: Outcome, family: Family, seeks_separation: bool) -> Maximum | _Separation:
    refuse_unidentified(layout.workspace, layout.written, layout.columns, layout.notes)
    try:
        return Problem(family, layout.workspace, layout.columns, layout.rows, seeks_separation).maximise(
            layout.workspace.rules.conventions.has_observed_information
        )
    except Divergence as divergence:
        direction, separated = divergence.direction, divergence.separated
    reach = np.abs(direction) * [np.ptp(x.values) for x in layout.workspace.prepare(layout.columns)]
    moving = _moving_columns(layout.columns, reach)
    if separated is None:
        raise _no_convergence(moving, layout.rows.offset)
    if _leaves_one_outcome(family, layout.y[~separated]):
        alone = _separating_alone(layout.columns, layout.sample, layout.y)
        raise _no_estimate(outcome.written, alone or moving)
    return _Separation(separated, moving)


def _far_out(found: _Separation, layout: Layout, rest: Layout) -> Array:
    """Of the rows that seem separated, the outliers. Columns that truly separate are collinear on the rest."""
    if found.moving and len(rest.columns) >= len(layout.columns):
        return found.rows
    far = np.zeros(len(found.rows), bool)
    for column in rest.columns:
        x = fill([column], layout.sample)[0]
        if spread := np.ptp(others := x[~found.rows]):
            far |= np.abs(x - others.mean()) > _FAR * spread
    return far


def _leaves_one_outcome(family: Family, y: Floats) -> bool:
    return not len(y) or (family.is_binary and y.min() == y.max())


def _moving_columns(columns: Sequence[Column], reach: Array) -> list[Column]:
    """Those that carry a divergence, given how far each one alone moves the index."""
    least = 1e-3 * reach.max(initial=1)
    return [column for column, size in zip(columns, reach, strict=True) if column != INTERCEPT and size > least]


def _separating_alone(columns: Sequence[Column], sample: Sample, y: Array) -> list[Column]:
    """Those with a threshold that parts the zeros from the other outcomes."""

    def separates(x: Array) -> bool:
        low, high = sorted([x[y == 0], x[y != 0]], key=np.mean)
        return bool(low.max() < high.min())

    return [column for column in columns if separates(fill([column], sample)[0])]


def _named(columns: Sequence[Column]) -> str:
    """Several levels of a factor go by its name."""
    by_term: dict[str, list[str]] = {}
    for column in columns:
        by_term.setdefault(":".join(label(part.node) for part in column.parts), []).append(column.name)
    terms = (f"`{names[0] if len(names) == 1 else term}`" for term, names in by_term.items())
    return listed(terms) or "the absorbed effects"


def _exclusion(outcome: Node, separating: Sequence[Column], sample: Sample, separated: Array) -> tuple[str, Array]:
    """The separated rows, by cause. A reference level has no column, so it is named apart."""
    cause = f"`{label(outcome)}` is perfectly predicted by {_named(separating)}"
    factors = {x.parts[0].node: x for x in separating if len(x.parts) == 1 and isinstance(x.parts[0].choice, str)}
    for node, column in factors.items():
        labels = sample.labels(sample.scope.labels(node))
        left = np.bincount(labels.codes.values[~separated], minlength=labels.codes.count)
        lost = [level for level, code in labels.code_of_text.items() if not left[code]]
        named = [x.parts[0].choice for x in separating if x.parts[0].node == node]
        if lost and (len(lost) > 1 or named != lost):
            cause += f", where `{column.name.removesuffix(f'[{column.parts[0].choice}]')}` is {listed(lost)}"
    return cause, separated


def _no_estimate(outcome: Node, separating: Sequence[Column]) -> EstimationError:
    cause = f"`{label(outcome)}` is perfectly predicted by {_named(separating)} (separation), so no estimate exists."
    return EstimationError(cause, hint="Remove it, or check whether the outcome was made from it.")


def _no_convergence(separating: Sequence[Column], offset: Node | None) -> EstimationError:
    growing = f"the effect of {_named(separating)}" if separating else "an absorbed effect"
    cause = f"The likelihood reached no maximum: {growing} keeps growing."
    hint = "It predicts the outcome all but perfectly. Remove it, or merge rare levels."
    if offset:
        hint += f" Or the offset `{offset}` is too large: it is added to the index as it is."
    return EstimationError(cause, hint=hint)


def _refuse_unlogged_exposure(sample: AnySample, outcome: Node, offset: Node) -> None:
    """An offset that implies means far further apart than any positive outcomes are is no logarithm."""
    if any(is_call(part, "I", "log1p") or record_of(part).log_base for part in offset.walk()):
        return
    ends: Array = sample.summed(partial(_ends, outcome, offset), lambda a, b: np.maximum(a, b))
    lowest, highest, least, most = -ends[0], ends[1], -ends[2], ends[3]
    if 0 <= lowest < highest and highest - lowest > math.log(most / least) + _WIDEST_RATES:
        cause = (
            f"The offset `{offset}` runs from {lowest:,.4g} to {highest:,.4g} where `{label(outcome)}` runs from "
            f"{least:,.4g} to {most:,.4g}. An offset is added to the logarithm of the mean, so this is far too wide."
        )
        hint = f"For an exposure write `offset(log({offset}))`. If it is meant as it is, write `offset(I({offset}))`."
        raise EstimationError(cause, offset.span, hint)


def _ends(outcome: Node, offset: Node, sample: Sample) -> Array:
    """Where the outcome is positive: the largest of minus the offset, the offset, minus the outcome and the outcome."""
    y, x = sample.numbers(outcome), sample.numbers(offset)
    return np.array([each.max(where=y > 0, initial=-np.inf) for each in (-x, x, -y, y)])
