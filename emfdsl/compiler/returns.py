"""Telling returns and riskless rates in percent from those in decimals, and refusing to take one from the other.

Each test asks whether the numbers, read in one unit, are beyond anything that markets show. Where both readings are
possible, as for a rate near zero, they stand as given.
"""

import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emfdsl.compiler.sample import AnySample, Sample
from emfdsl.data.columns import Labels
from emfdsl.data.panel import Panel
from emfdsl.errors import DataError, EmfError
from emfdsl.expressions.scope import Scope
from emfdsl.language.nodes import Node, Number, Operation, call, chain, is_call
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.time.values import MONTHS_IN

_RATE_NAME = re.compile(r"r_?f|r_?free|risk_?free(_?rate)?", re.IGNORECASE)
_ENOUGH_ROWS = 5000
_FEWEST_ROWS = 6

# By the year, and read as decimals.
_HIGHEST_RATE = 0.4  # that returns do not keep up with
_HIGHEST_MEAN = 0.6
_HIGHEST_VOLATILITY = 1.2
_PERCENT_VOLATILITY = 2.0
_USUAL_RATES = (0.005, 0.17)


@dataclass(frozen=True)
class Frequency:
    """Periods in a year. Data with no calendar is judged as monthly."""

    per_year: float = 12
    is_known: bool = False
    years: float = 0  # that the table spans

    @classmethod
    def of(cls, panel: Panel) -> "Frequency":
        if not panel.has_clock:
            return cls()
        clock = panel.clock
        if clock.step in MONTHS_IN:
            years = float(np.ptp(clock.ticks)) * MONTHS_IN[clock.step] / 12
        else:
            years = 0 if clock.times is None else float(np.ptp(clock.times.days)) / 365.25
        return cls(float(np.ptp(clock.ticks)) / clock.stride / years, True, years) if years else cls()

    @classmethod
    def sought(cls, scope: Scope) -> "Frequency":
        try:
            return cls.of(scope.panel("The units of returns"))
        except EmfError:
            return cls()


class Returns(NamedTuple):
    """What a series of returns looks like."""

    mean: float
    deviation: float  # robust, so that neither outliers nor days without trades move it
    lowest: float
    negative_share: float
    size: int

    @classmethod
    def of(cls, values: Array) -> "Returns":
        distances = np.abs(values - np.median(values))
        deviation = 1.48 * float(np.median(distances[distances > 0])) if distances.any() else 0.0
        return cls(float(values.mean()), deviation, float(values.min()), float(np.mean(values < 0)), len(values))

    @property
    def standard_error(self) -> float:
        return self.deviation / math.sqrt(self.size)

    def volatility(self, frequency: Frequency) -> float:
        return self.deviation * math.sqrt(frequency.per_year)

    def are_percent(self, frequency: Frequency) -> bool:
        return self.lowest < -1 and self.volatility(frequency) > _PERCENT_VOLATILITY

    def could_be_decimals(self, frequency: Frequency) -> bool:
        """Bonds' returns in percent vary no more than stocks' do in decimals, but their mean gives them away."""
        highest_mean = _HIGHEST_MEAN / frequency.per_year + 2 * self.standard_error
        return self.volatility(frequency) < _HIGHEST_VOLATILITY and abs(self.mean) < highest_mean


class Mismatch(NamedTuple):
    """A rate or factor in other units than the returns."""

    is_percent: bool  # and the returns are decimals; else the other way round
    evidence: str

    def cause(self, what: str, returns: Node) -> str:
        own, other = ("percent", "decimals") if self.is_percent else ("decimals", "percent")
        return f"{what} is in {own}, but `{returns}` is in {other}: {self.evidence}."

    def converted(self, node: Node) -> Node:
        return chain("/" if self.is_percent else "*", [node, Number(100.0)])


def names_a_rate(name: str) -> bool:
    return bool(_RATE_NAME.fullmatch(name))


def is_given(node: Node) -> bool:
    """Whether all its columns stand inside `I()`, which turns the checks off."""
    with_columns = [child for child in node.children if child.names()]
    return is_call(node, "I") or (bool(with_columns) and all(map(is_given, with_columns)))


def refuse_mixed_excess_returns(sample: AnySample, nodes: Iterable[Node]) -> None:
    """Wherever these expressions take a factor library's `RF` from a return."""
    for whole, returns, rate in dict.fromkeys(each for node in nodes for each in _excess_returns(node)):
        values, rates = np.hstack(sample.summed(functools.partial(_pairs, returns, rate)))
        if mismatch := rate_mismatch(values, rates, functools.partial(Frequency.sought, sample.scope)):
            converted, given = (
                whole.with_children(new if each == rate else each for each in whole.children)
                for new in (mismatch.converted(rate), call("I", rate))
            )
            hint = (
                f"Write `{converted}`, and convert any factors from the same file likewise. The rate must be that of "
                f"one period, not of a year. If the units are as you mean them, write `{given}`."
            )
            raise DataError(mismatch.cause(f"The riskless rate `{rate}`", returns), rate.span, hint)


def takes_percent_rate(sample: AnySample, node: Node, frequency: Frequency) -> bool:
    """Whether it is an excess return whose rate is plainly in percent, as it must then be itself."""
    rates = [np.nanmean(sample.example.numbers(rate)) for *_, rate in _excess_returns(node)]
    return any(rate * frequency.per_year > 2 * _HIGHEST_RATE for rate in rates)


def rate_mismatch(values: Array, rates: Array, frequency: Callable[[], Frequency]) -> Mismatch | None:
    """Of returns, and the rates beside them. The frequency, which may be costly, is sought only in case of doubt."""
    rows = _some_rows(len(values))
    rows = rows[np.isfinite(values[rows]) & np.isfinite(rates[rows])]
    values, rates = values[rows], rates[rows]
    if len(values) < _FEWEST_ROWS:
        return None
    returns, rate, levels = Returns.of(values), float(rates.mean()), np.unique(rates)
    frequency = functools.cache(frequency)
    means = f"the rate averages {rate:.3g} a period and the returns {returns.mean:.3g}"
    if _is_never_earned(returns, rate) and _is_too_high(returns, rate, frequency()):
        return Mismatch(True, means)
    if (step := _printed_step(levels)) and returns.negative_share > 0.2:
        is_too_coarse = step * frequency().per_year > 0.1
        if is_too_coarse and returns.could_be_decimals(frequency()):
            return Mismatch(True, f"{means}, and the rate moves only in steps of {step:g}, as a rounded percent does")
    is_doubtful = returns.lowest < -1 and not step and 0 <= levels[0] < levels[-1] < _USUAL_RATES[1]
    if is_doubtful and returns.are_percent(frequency()) and _is_usual_in_decimals(levels, frequency()):
        reach = f"the rate runs from {levels[0]:.3g} to {levels[-1]:.3g}"
        return Mismatch(False, f"{reach}, and the returns reach {returns.lowest:.3g}")
    return None


def _is_never_earned(returns: Returns, rate: float) -> bool:
    """Even where inflation is high, returns keep up with the rate. A series with no losses may be a lower rate."""
    multiple = 3 if returns.negative_share > 0.05 else 30
    return rate > multiple * abs(returns.mean) and rate - returns.mean > 3 * returns.standard_error


def _is_too_high(returns: Returns, rate: float, frequency: Frequency) -> bool:
    if not frequency.is_known and rate > max(0.005, returns.deviation / 2) and returns.could_be_decimals(frequency):
        return True  # daily, it seems
    is_beside_decimals = returns.volatility(frequency) < _HIGHEST_VOLATILITY or rate > 2 * returns.deviation
    return is_beside_decimals and rate * frequency.per_year > _HIGHEST_RATE


def _printed_step(levels: Array) -> float | None:
    """Libraries round a monthly percent to 0.01 and a daily one to 0.001. Decimals would leap by a tenth a year."""
    return next((step for step in (0.01, 0.001) if len(levels) > 1 and _are_multiples(levels, step)), None)


def _is_usual_in_decimals(levels: Array, frequency: Frequency) -> bool:
    """A percent can be as small, but then it touches zero now and again, and is not so for decades on end."""
    lowest, highest = levels[[0, -1]] * frequency.per_year
    if not frequency.is_known or len(levels) < _FEWEST_ROWS or not 4 * _USUAL_RATES[0] < highest < _USUAL_RATES[1]:
        return False
    return frequency.years > 10 or (lowest > _USUAL_RATES[0] and _are_multiples(levels, 1e-5))


def _are_multiples(values: Array, step: float) -> bool:
    return bool(np.allclose(values, np.round(values / step) * step, rtol=1e-6, atol=0))  # in single precision too


def _excess_returns(node: Node) -> Iterator[tuple[Node, Node, Node]]:
    """Each difference that takes away a riskless rate, with its return and the rate."""
    if is_call(node, "I"):
        return
    if isinstance(node, Operation) and "-" in node.operators:
        steps = [("+", node.operands[0]), *node.steps()]
        added = [each for sign, each in steps if sign == "+" and each.names() and not _is_rate(each)]
        for sign, operand in steps:
            if sign == "-" and added and _is_rate(operand) and not is_given(operand):
                yield node, chain("+", added), operand
    for child in node.children:
        yield from _excess_returns(child)


def _is_rate(node: Node) -> bool:
    return bool(node.names()) and all(map(names_a_rate, node.names()))


def _pairs(returns: Node, rate: Node, sample: Sample) -> list[Matrix]:
    rows = _some_rows(len(sample))
    rows = rows if sample.rows is None else sample.rows[rows]
    if isinstance(sample.scope.value(rate), Labels):  # dates, which can be subtracted too
        return [np.empty((2, 0))]
    return [np.array([sample.scope.numbers(node)[rows] for node in (returns, rate)])]


def _some_rows(count: int) -> Array:
    """Drawn, since even steps through a panel may meet the same period every time."""
    return np.arange(count) if count <= _ENOUGH_ROWS else np.random.default_rng(0).integers(count, size=_ENOUGH_ROWS)
