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
from emfdsl.expressions.records import record_of
from emfdsl.expressions.scope import Scope
from emfdsl.language.nodes import Call, Name, Node, Number, Operation, Prefixed, call, chain, is_call, unchained
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.time.values import MONTHS_IN

# A library's name, after the prefix of a join and before a suffix for its source or frequency.
_NAME = r"(.+\.|ff\d?_)?({})([._ -]?(\d+[a-z]{{0,2}}|ff\d?|rate)|[._ -]([xydwmqa]|right|pct|daily|monthly))*"
_RATE_NAME = re.compile(_NAME.format(r"r_?f|r_?free|risk.?free|t.?bills?"), re.IGNORECASE)
_FACTOR_NAME = re.compile(
    _NAME.format(
        r"(ex|r_?)?(mkt|market)(.?(rf|excess|ret))?|(rm|ret).?rf|rm|[ve]wret[dx]|sprtrn"
        r"|smb|hml|rmw|cma|umd|mom|wml|bab|qmj|[sl]t.?rev|r_(me|ia|roe|eg)"
    ),
    re.IGNORECASE,
)
_ENOUGH_ROWS = 5000
_FEWEST_ROWS = 6

# By the year, and read as decimals.
_HIGHEST_RATE = 0.4  # that returns do not keep up with
_HIGHEST_MEAN = 0.6
_USUAL_MEAN = 0.3  # at most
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
        values = values[np.isfinite(values)]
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
        if self.is_percent and not _keeps_units(node):  # a percent must be converted before it is compounded
            return node.rewritten(lambda part: self.converted(part) if isinstance(part, Name) else part)
        return chain("/" if self.is_percent else "*", [node, Number(100.0)])


def names_a_rate(name: str) -> bool:
    return bool(_RATE_NAME.fullmatch(name)) and not _FACTOR_NAME.fullmatch(name)  # as `Mkt.RF` is


class Library:
    """Knows a factor library's series by their names, and the columns that are derived from them."""

    def __init__(self, definitions: Iterable[tuple[str, Node]]) -> None:
        self._rates: dict[str, bool] = {}
        self._factors: dict[str, bool] = {}
        for name, node in definitions:
            self._rates[name], self._factors[name] = self.is_rate(node) and not is_given(node), self.is_factor(node)

    def is_rate(self, node: Node) -> bool:
        return bool(node.names()) and all(map(self._is_rate, node.names()))

    def is_factor(self, node: Node) -> bool:
        """Such as `SMB` or `lead(mkt) - lead(rf)`, but not `scale(mkt)` or `mkt*recession`."""
        names = [name for name in node.names() if not self._is_rate(name)]
        if len(names) != 1 or is_given(node) or not _keeps_units(node):
            return False
        return self._factors.get(names[0]) or bool(_FACTOR_NAME.fullmatch(names[0]))

    def _is_rate(self, name: str) -> bool:
        return self._rates.get(name) or names_a_rate(name)


def _keeps_units(node: Node) -> bool:
    if any(isinstance(part, Operation) and "^" in part.operators for part in node.walk()):
        return False
    return all(record_of(part).keeps_units for part in node.walk() if isinstance(part, Call))


def is_given(node: Node) -> bool:
    """Whether all its columns stand inside `I()`, which turns the checks off."""
    with_columns = [child for child in node.children if child.names()]
    return is_call(node, "I") or (bool(with_columns) and all(map(is_given, with_columns)))


def refuse_mixed_excess_returns(sample: AnySample, nodes: Iterable[Node], library: Library) -> None:
    """Wherever these expressions take a factor library's `RF` from a return."""
    for (returns, rate, is_ratio), whole in {each: node for node in nodes for each in _excesses(node, library)}.items():
        values, rates = np.hstack(sample.summed(functools.partial(_pairs, returns, rate)))
        if mismatch := rate_mismatch(values, rates, functools.partial(Frequency.sought, sample.scope)):
            if is_ratio and not mismatch.is_percent:  # only decimals can be added to one
                converted = _replaced(whole, returns, chain("/", [returns, Number(100.0)]))
            else:
                converted = _replaced(whole, rate, mismatch.converted(rate))
            hint = (
                f"Write `{converted}`, and convert any factors from the same file likewise. The rate must be that of "
                "one period, not of a year. "
                f"If the units are as you mean them, write `{_replaced(whole, rate, call('I', rate))}`."
            )
            raise DataError(mismatch.cause(f"The riskless rate `{rate}`", returns), rate.span, hint)


def _replaced(node: Node, old: Node, new: Node) -> Node:
    return new if node == old else node.with_children(_replaced(child, old, new) for child in node.children)


def takes_percent_rate(sample: AnySample, node: Node, frequency: Frequency, library: Library) -> bool:
    """Whether it is an excess return whose rate is plainly in percent, as it must then be itself."""
    rates = [np.nanmean(sample.example.numbers(each.rate)) for each in _excesses(node, library)]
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
        # A short bond fund in percent varies as a stock does in decimals, but earns more than stocks as a rule do.
        is_usual = returns.mean * frequency().per_year < _USUAL_MEAN
        if is_too_coarse and is_usual and returns.could_be_decimals(frequency()):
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


class _Excess(NamedTuple):
    returns: Node
    rate: Node
    is_ratio: bool  # `(1 + ret)/(1 + RF)`; else a difference


def _excesses(node: Node, library: Library) -> Iterator[_Excess]:
    """Each place where a riskless rate is taken from a return."""
    if is_call(node, "I"):
        return
    if isinstance(node, Operation) and node.operators[0] in ("+", "-", "*", "/"):
        is_ratio = node.operators[0] in ("*", "/")
        parts = list(_net_returns(node) if is_ratio else _summands(node))
        added = [part for part, is_taken in parts if not is_taken and part.names() and not library.is_rate(part)]
        for part, is_taken in parts:
            if is_taken and added and library.is_rate(part) and not is_given(part):
                yield _Excess(chain("+", added), part, is_ratio)
    for child in node.children:
        yield from _excesses(child, library)


def _summands(node: Operation) -> Iterator[tuple[Node, bool]]:
    """Each without its sign, and whether it is taken away."""
    for sign, operand in [("+", node.operands[0]), *node.steps()]:
        if isinstance(operand, Prefixed) and operand.operator == "negate":
            yield operand.operands[0], sign == "+"
        else:
            yield operand, sign == "-"


def _net_returns(node: Operation) -> Iterator[tuple[Node, bool]]:
    """The `x` of each `1 + x` in a product, and whether it divides."""
    for sign, operand in [("*", node.operands[0]), *node.steps()]:
        parts = unchained(operand, "+")
        if len(parts) == 2 and Number(1.0) in parts:
            yield parts[1] if parts[0] == Number(1.0) else parts[0], sign == "/"


def _pairs(returns: Node, rate: Node, sample: Sample) -> list[Matrix]:
    rows = _some_rows(len(sample))
    rows = rows if sample.rows is None else sample.rows[rows]
    if isinstance(sample.scope.value(rate), Labels):  # dates, which can be subtracted too
        return [np.empty((2, 0))]
    return [np.array([sample.scope.numbers(node)[rows] for node in (returns, rate)])]


def _some_rows(count: int) -> Array:
    """Drawn, since even steps through a panel may meet the same period every time."""
    return np.arange(count) if count <= _ENOUGH_ROWS else np.random.default_rng(0).integers(count, size=_ENOUGH_ROWS)
