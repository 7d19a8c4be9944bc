"""Reading binary and count outcomes, and dropping the groups that say nothing about the slopes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import Labels, level_text
from emfdsl.errors import DataError, counted, listed
from emfdsl.estimators.glm.families import Family
from emfdsl.expressions.values import Factor
from emfdsl.language.nodes import Node, String, call, chain, label
from emfdsl.language.terms import Grouping
from emfdsl.numerics.jit import Array


@dataclass(frozen=True)
class Outcome:
    written: Node
    numbers: Node  # the same as 0 and 1, or as counts
    success: str = ""  # for the summary

    @classmethod
    def of(cls, node: Node, sample: Sample, family: Family) -> "Outcome":
        if not family.is_binary:
            _refuse_negative(node, sample)
            return cls(node, node)
        if isinstance(sample.scope.value(node), Labels | Factor):
            return _two_labels(node, sample)
        values = np.unique(sample.summed(partial(_telling_values, node)))
        if (others := values[(values != 0) & (values != 1)]).size:
            cause = f"`{node}` must be 0 or 1, true or false, or one of two labels; it has {level_text(others[-1])}."
            hint = f"Say what counts as success: `I({node} == {level_text(values.max())})` or `I({node} > 0)`."
            raise DataError(cause, node.span, hint)
        if len(values) == 1:
            raise DataError(f"`{node}` is {values[0]:.0f} in all {counted(len(sample), 'row')}.", node.span)
        return cls(node, node)


def _telling_values(node: Node, sample: Sample) -> list[float]:
    values = sample.numbers(node)
    return [values.min(), values.max(), *values[(values != 0) & (values != 1)][:1]]


def _count_signs(node: Node, sample: Sample) -> Array:
    values = sample.numbers(node)
    return np.array([np.count_nonzero(values < 0), np.count_nonzero(values)])


def _bounds(family: Family, node: Node, sample: Sample) -> Array:
    return family.bound(sample.numbers(node))


def _two_labels(node: Node, sample: Sample) -> Outcome:
    levels = [level_text(level) for level in sample.labels(sample.scope.labels(node)).levels]
    if len(levels) != 2:
        cause = f"`{node}` must have two values, and has {len(levels):,}: {listed(levels)}."
        raise DataError(cause, node.span, f'Say what counts as success: `I({node} == "{levels[-1]}")`.')
    value = sample.scope.value(node)
    failure, success = levels[::-1] if isinstance(value, Factor) and levels[1] in value.references else levels
    numbers = call("I", chain("==", [node, String(success)]))
    return Outcome(node, numbers, f"{label(node)} is {success}, not {failure}")


def _refuse_negative(node: Node, sample: Sample) -> None:
    negative, other_than_zero = sample.summed(partial(_count_signs, node))
    if negative:
        hint = f"If those are codes for missing values, add `where({node} >= 0)`."
        raise DataError(
            f"`{node}` is negative in {counted(int(negative), 'row')}, and so is no count.", node.span, hint
        )
    if not other_than_zero:
        raise DataError(f"`{node}` is 0 in all {counted(len(sample), 'row')}.", node.span)


def without_constant_groups(sample: Sample, outcome: Outcome, family: Family, groupings: Sequence[Grouping]) -> Sample:
    """A group whose outcomes are all 0 (or all 1) has an infinite effect. Dropping one may leave others so."""
    state, bounds = "does not vary" if family.is_binary else "is always 0", partial(_bounds, family, outcome.numbers)
    while True:
        before = sample
        for grouping in groupings:
            sample = sample.without_groups(
                f"`{label(outcome.written)}` {state} in their `{grouping}`", grouping, bounds
            )
        sample = sample.without_singletons(tuple(groupings))
        if sample is before:
            return sample
