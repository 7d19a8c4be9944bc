"""Expressions that are times: which they are, and their comparisons, differences and shifts.

Whole numbers such as 200112 are times only against another time, and only if every value is one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from emfdsl.data.columns import Labels, encode, level_text
from emfdsl.errors import DataError, SpecError, listed
from emfdsl.expressions.scope import Scope
from emfdsl.expressions.values import Factor, Value, as_labels
from emfdsl.language.nodes import Node, label
from emfdsl.numerics.jit import Array
from emfdsl.time.columns import (
    are_a_few_amounts,
    are_spelt_alike,
    as_dates,
    may_be_dates,
    stand_ins,
    time_named,
    times_of,
    times_of_both,
)
from emfdsl.time.values import Times, can_be_subtracted, difference, is_longer, moved, sides

_EARLIEST_YEAR, _FEW = 1500, 12
_PERIOD_OF = {"month": "yearmonth", "quarter": "yearquarter", "year": "year"}


class Operand(NamedTuple):
    node: Node
    value: Value
    fitted: Value | None = None  # for new rows, its value on the fitted table, which decides whether it is a time

    @classmethod
    def of(cls, scope: Scope, node: Node) -> "Operand":
        value = scope.value(node)
        is_decided = scope.parent and not isinstance(value, float | str)
        return cls(node, value, scope.origin.value(node) if is_decided else None)

    @property
    def as_fitted(self) -> "Operand":
        return self if self.fitted is None else Operand(self.node, self.fitted)

    @property
    def may_be_time(self) -> bool:
        """More than a plain year, by a quick look."""
        value = self.as_fitted.value
        if isinstance(value, float | np.ndarray):
            return may_be_dates(np.atleast_1d(value))
        return isinstance(value, Labels | Factor)

    def labels(self) -> Labels:
        """A constant has one row."""
        return as_labels(self.value, self.node, len(self.value) if isinstance(self.value, np.ndarray) else 1)


def time_sides(left: Operand, right: Operand) -> Array | None:
    """-1, 0 or 1 for each row where both are times of which a plain comparison would be wrong, and otherwise None."""
    if not (left.may_be_time or right.may_be_time) or _are_in_order(left.as_fitted.value, right.as_fitted.value):
        return None
    if both := _as_times(left, right):
        return sides(*both)
    if isinstance(right.value, float) and right.value >= _EARLIEST_YEAR and left.may_be_time:
        _refuse_beside_dates(left.as_fitted, right.node)
    return None


def _refuse_beside_dates(column: Operand, number: Node) -> None:
    """Every yyyymm number is above 2003.06, so the comparison would keep all the rows."""
    levels = column.labels().levels
    times = times_of(levels, label(column.node)) if levels.dtype.kind in "iuf" and len(levels) > _FEW else None
    if times:
        cause = f"`{column.node}` holds {times.unit}s as numbers, and {number} is no date."
        raise DataError(cause, number.span, 'Write a date in quotes, as in "2001-12".')


def time_difference(left: Operand, right: Operand) -> Array | None:
    """Dates in days, and periods in their own unit; None unless both are times."""
    if not (left.may_be_time or right.may_be_time) or (both := _as_times(left, right)) is None:
        return None
    if can_be_subtracted(*both):
        return difference(*both)
    if isinstance(right.value, float) and both[1].unit == "year" and dates_in(left):
        return None  # `date - 1825` is five years earlier
    first, second = (each.unit for each in both)
    shorter, unit = (right, first) if is_longer(first, second) else (left, second)
    hint = f"For a number of {unit}s, write `{_PERIOD_OF[unit]}({shorter.node})`." if unit in _PERIOD_OF else ""
    cause = f"`{left.node}` holds {first}s and `{right.node}` {second}s, so their difference has no unit."
    raise DataError(cause, shorter.node.span, hint or "Write both in one unit.")


def dates_in(operand: Operand) -> Labels | None:
    """Its dates or periods, if it holds such or spells them as text. Numbers such as 200112 stay plain."""
    if not isinstance(operand.value, Labels | str):
        return None
    labels = operand.labels()
    if labels.holds_dates:
        return labels
    dates = as_dates(labels.levels, label(operand.node))
    return None if dates is None else labels.relabelled(dates)


def shifted(dates: Labels, steps: Array | float, name: str) -> Labels:
    """Dates so many days on, or periods so many periods."""
    if not isinstance(steps, np.ndarray) and np.isfinite(steps):
        return dates.relabelled(moved(dates.levels, np.full(len(dates.levels), steps), name))
    codes, steps = np.broadcast_arrays(dates.codes.values, steps)
    rows = np.flatnonzero((codes >= 0) & np.isfinite(steps))
    known, keys = encode(pd.Series(moved(dates.levels[codes[rows]], steps[rows], name))), np.full(len(codes), -1)
    keys[rows] = known.codes.values
    return Labels.from_keys(keys, known.levels)


def level_sides(labels: Labels, name: str, text: str, written: Node) -> Array | None:
    """-1, 0 or 1 for each level, against the whole span that the text names. None unless the levels are times."""
    named = time_named(text, labels.levels)
    if (times := times_of(labels.levels, name)) is None:
        return None
    if named is None:
        raise SpecError(f"{written} is not a date.", written.span, 'Write "2001-12-31", "2001-12" or "2001Q4".')
    return sides(times, named)


def _are_in_order(left: Value, right: Value) -> bool:
    """Whether both are numbers that compare rightly as they are, even if they are dates."""
    if not (isinstance(left, float | np.ndarray) and isinstance(right, float | np.ndarray)):
        return False
    return are_spelt_alike(np.atleast_1d(left), np.atleast_1d(right))


def _as_times(left: Operand, right: Operand) -> tuple[Times, Times] | None:
    """Both by row, or as one value if it is a constant."""
    both = _read(left.as_fitted, right.as_fitted)
    if both is None or (left.fitted is None and right.fitted is None):
        return both
    own, other = (
        times if each.fitted is None else _like(each, times) for each, times in zip((left, right), both, strict=True)
    )
    return own, other


def _like(operand: Operand, fitted: Times) -> Times:
    labels = operand.labels()
    times = times_of(labels.levels, label(operand.node), fitted.unit) if len(labels.levels) else fitted
    if times is None:
        cause = f"`{operand.node}` held {fitted.unit}s when the model was fitted, and now has other values."
        raise DataError(cause, operand.node.span, "Write them as they were then.")
    return times.take(labels.codes.values)


def _read(left: Operand, right: Operand) -> tuple[Times, Times] | None:
    if isinstance(left.value, str) and not isinstance(right.value, str):
        both = _read(right, left)
        return (both[1], both[0]) if both else None
    own, other, names = left.labels(), right.labels(), (label(left.node), label(right.node))
    if isinstance(right.value, str):
        times, named = times_of(own.levels, names[0]), time_named(right.value, own.levels)
        return (times.take(own.codes.values), named) if times and named else None
    if are_a_few_amounts(own.levels, other.levels):
        return None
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
