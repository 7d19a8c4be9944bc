"""Expressions that are times: which they are, and their comparisons and differences.

Whole numbers such as 200112 are times only against another time, and only if every value is one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from emfdsl.data.labels import Labels, encode, level_text
from emfdsl.errors import DataError, SpecError, listed
from emfdsl.expressions.values import Factor, Value
from emfdsl.language.nodes import Node, label
from emfdsl.numerics.jit import Array
from emfdsl.time.columns import may_be_dates, stand_ins, time_named, times_of, times_of_both
from emfdsl.time.values import Times, can_be_subtracted, difference, is_longer, sides

_PERIOD_OF = {"month": "yearmonth", "quarter": "yearquarter", "year": "year"}


class Operand(NamedTuple):
    node: Node
    value: Value

    @property
    def is_number(self) -> bool:
        return isinstance(self.value, float | np.ndarray)

    @property
    def may_be_time(self) -> bool:
        """More than a plain year, by a quick look."""
        if isinstance(self.value, float | np.ndarray):
            return may_be_dates(np.atleast_1d(self.value))
        return isinstance(self.value, Labels | Factor)

    def labels(self) -> Labels | None:
        if isinstance(self.value, float | np.ndarray):
            return encode(np.atleast_1d(self.value))
        if isinstance(self.value, Factor):
            return self.value.labels
        return self.value if isinstance(self.value, Labels) else None


def time_sides(left: Operand, right: Operand) -> Array | None:
    """-1, 0 or 1 for each row where both are times of which a plain comparison would be wrong, and otherwise None."""
    if left.is_number and right.is_number and _are_alike(left, right):
        return None
    both = _as_times(left, right)
    return None if both is None else sides(*both)


def time_difference(left: Operand, right: Operand) -> Array | None:
    """Dates in days, and periods in their own unit; None unless both are times."""
    if (both := _as_times(left, right)) is None:
        return None
    if can_be_subtracted(*both):
        return difference(*both)
    first, second = (each.unit for each in both)
    shorter, unit = (right, first) if is_longer(first, second) else (left, second)
    mend = f"For a number of {unit}s, write `{_PERIOD_OF[unit]}({shorter.node})`." if unit in _PERIOD_OF else ""
    cause = f"`{left.node}` holds {first}s and `{right.node}` {second}s, so their difference has no unit."
    raise DataError(cause, shorter.node.span, mend or "Write both in one unit.")


def level_sides(labels: Labels, name: str, text: str, written: Node) -> Array | None:
    """-1, 0 or 1 for each level, against the whole span that the text names. None unless the levels are times."""
    named = time_named(text, labels.levels)
    if (times := times_of(labels.levels, name)) is None:
        return None
    if named is None:
        raise SpecError(f"{written} is not a date.", written.span, 'Write "2001-12-31", "2001-12" or "2001Q4".')
    return sides(times, named)


def _are_alike(*operands: Operand) -> bool:
    """Whether the numbers have as many digits, so that they are in order even if they are dates."""
    if not any(each.may_be_time for each in operands):
        return True
    return len({_usual_digits(np.asarray(each.value)) for each in operands}) == 1


def _usual_digits(numbers: Array) -> int:
    positive = numbers[(numbers > 0) & (numbers < np.inf)]
    return len(f"{positive.min():.0f}") if len(positive) else 0


def _as_times(left: Operand, right: Operand) -> tuple[Times, Times] | None:
    """Both by row, or as one value if it is a constant."""
    if not (left.may_be_time or right.may_be_time):
        return None
    if isinstance(left.value, str):
        both = _as_times(right, left)
        return both and (both[1], both[0])
    if (own := left.labels()) is None:
        return None
    if isinstance(right.value, str):
        times, named = times_of(own.levels, label(left.node)), time_named(right.value, own.levels)
        return (times.take(own.codes.values), named) if times and named else None
    if (other := right.labels()) is None:
        return None
    names = label(left.node), label(right.node)
    if both := times_of_both(own.levels, other.levels, names):
        return both[0].take(own.codes.values), both[1].take(other.codes.values)
    _refuse_stand_ins((left, right), (own.levels, other.levels), names)
    return None


def _refuse_stand_ins(operands: Sequence[Operand], levels: Sequence[pd.Index], names: tuple[str, str]) -> None:
    """One 0 for "never" would turn a column of dates into plain numbers."""
    strays = [stand_ins(each) for each in levels]
    dated = [each[~each.isin(found)] if len(found) else each for each, found in zip(levels, strays, strict=True)]
    if not any(map(len, strays)) or not times_of_both(dated[0], dated[1], names):
        return
    node, found = next((each.node, found) for each, found in zip(operands, strays, strict=True) if len(found))
    texts = [level_text(each) for each in found]
    raise DataError(
        f"`{node}` holds dates as numbers, but also {listed(texts)}, which is no date.",
        node.span,
        f"Make that missing, as in `ifelse({node} in [{', '.join(texts)}], NA, {node})`, or give it a date.",
    )
