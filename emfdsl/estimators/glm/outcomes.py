"""Reading binary and count outcomes, and dropping the groups that say nothing about the slopes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emfdsl.compiler.sample import Sample
from emfdsl.compiler.values import Factor
from emfdsl.data.labels import Labels, level_text
from emfdsl.errors import DataError, counted, listed
from emfdsl.estimators.glm.families import Family
from emfdsl.language.effects import Grouping
from emfdsl.language.nodes import Node, String, call, chain, label
from emfdsl.numerics.sums import group_sums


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
        values = sample.numbers(node)
        if (others := values[(values != 0) & (values != 1)]).size:
            cause = f"`{node}` must be 0 or 1, true or false, or one of two labels; it has {level_text(others[0])}."
            mend = f"Say what counts as success: `I({node} == {level_text(values.max())})` or `I({node} > 0)`."
            raise DataError(cause, node.span, mend)
        if values.min() == values.max():
            raise DataError(f"`{node}` is {values[0]:.0f} in all {counted(len(values), 'row')}.", node.span)
        return cls(node, node)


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
    values = sample.numbers(node)
    if negative := np.count_nonzero(values < 0):
        mend = f"If those are codes for missing values, add `where({node} >= 0)`."
        raise DataError(
            f"`{node}` is negative in {counted(int(negative), 'row')}, and so is no count.", node.span, mend
        )
    if not values.any():
        raise DataError(f"`{node}` is 0 in all {counted(len(values), 'row')}.", node.span)


def without_constant_groups(sample: Sample, outcome: Outcome, family: Family, groupings: Sequence[Grouping]) -> Sample:
    """A group whose outcomes are all 0 (or all 1) has an infinite effect. Dropping one may leave others so."""
    while True:
        before = sample
        for grouping in groupings:
            codes = sample.codes(grouping)
            is_constant = np.abs(group_sums([family.bound(sample.numbers(outcome.numbers))], codes)[0]) == codes.sizes
            if is_constant.any():
                state = "does not vary" if family.is_binary else "is always 0"
                sample = sample.without(
                    (f"`{label(outcome.written)}` {state} in their `{grouping}`", is_constant[codes.values])
                )
        sample = sample.without_singletons(tuple(groupings))
        if sample is before:
            return sample
