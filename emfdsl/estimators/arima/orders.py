"""A model's orders, the options that give them, and the roots of its four polynomials.

The optimiser works on points in place of coefficients, so that every autoregression that it tries is stationary.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from emfdsl.errors import SpecError
from emfdsl.language.arguments import as_integer, constant, elements
from emfdsl.language.nodes import Node
from emfdsl.language.options import OptionRule, read_flag
from emfdsl.language.spec import Option
from emfdsl.numerics.jit import Array, Floats, Rows

_MOST_LAGS, _MOST_SEASONAL_LAGS, _MOST_DIFFERENCES, _LONGEST_PERIOD = 60, 8, 3, 400


class Order(NamedTuple):
    """Of the ordinary or the seasonal part of a model."""

    ar: int = 0
    differences: int = 0
    ma: int = 0

    def __str__(self) -> str:
        return f"({self.ar},{self.differences},{self.ma})"


class Polynomial(NamedTuple):
    """One of a model's four."""

    prefix: str  # of its coefficients' names
    first: int  # its place among the coefficients
    degree: int
    spacing: int  # of its lags

    @property
    def places(self) -> slice:
        return slice(self.first, self.first + self.degree)

    @property
    def is_autoregressive(self) -> bool:
        return self.prefix.endswith("ar")


class Orders(NamedTuple):
    ordinary: Order = Order()
    seasonal: Order = Order()
    period: int = 1

    @property
    def degrees(self) -> tuple[int, int, int, int]:
        return self.ordinary.ar, self.ordinary.ma, self.seasonal.ar, self.seasonal.ma

    @property
    def shape(self) -> Rows:
        return np.array([*self.degrees, self.period], np.int64)

    @property
    def polynomials(self) -> list[Polynomial]:
        firsts, spacings = itertools.accumulate(self.degrees, initial=0), (1, 1, self.period, self.period)
        return list(map(Polynomial, ("ar", "ma", "sar", "sma"), firsts, self.degrees, spacings))

    @property
    def names(self) -> list[str]:
        return [f"{each.prefix}{lag + 1}" for each in self.polynomials for lag in range(each.degree)]

    @property
    def differences(self) -> int:
        return self.ordinary.differences + self.seasonal.differences

    @property
    def difference_lags(self) -> list[int]:
        return [1] * self.ordinary.differences + [self.period] * self.seasonal.differences

    @property
    def differencing(self) -> Floats:
        """The coefficients of (1 − B)ᵈ(1 − Bˢ)ᴰ."""
        factors = (np.array([1.0, *[0.0] * (lag - 1), -1.0]) for lag in self.difference_lags)
        return functools.reduce(np.convolve, factors, np.ones(1))

    def differenced(self, values: Floats) -> Floats:
        for lag in self.difference_lags:
            values = values[lag:] - values[:-lag]
        return values

    def with_degrees(self, p: int, q: int, seasonal_p: int, seasonal_q: int) -> "Orders":
        ordinary, seasonal = self.ordinary._replace(ar=p, ma=q), self.seasonal._replace(ar=seasonal_p, ma=seasonal_q)
        return Orders(ordinary, seasonal, self.period)

    def __str__(self) -> str:
        return f"ARIMA{self.ordinary}{self.seasonal}[{self.period}]" if any(self.seasonal) else f"ARIMA{self.ordinary}"


class Season(NamedTuple):
    """As written. None leaves the order to the data, and the period to the clock."""

    order: Order | None
    period: int | None


def _read_order(option: Option, rule: OptionRule) -> Order | None:
    order, rest = _leading_order(option, rule, _MOST_LAGS)
    if rest:
        raise _miswritten(option, rule)
    return order


def _read_season(option: Option, rule: OptionRule) -> Season:
    order, rest = _leading_order(option, rule, _MOST_SEASONAL_LAGS)
    if len(rest) > 1:
        raise _miswritten(option, rule)
    return Season(order, as_integer(rest[0], "The seasonal period", 2, _LONGEST_PERIOD) if rest else None)


def _leading_order(option: Option, rule: OptionRule, most: int) -> tuple[Order | None, list[Node]]:
    items = [element for argument in option.children for element in elements(argument)]
    if items and constant(items[0]) == "auto":
        return None, items[1:]
    if len(items) < 3:
        raise _miswritten(option, rule)
    limits = {"An AR order": most, "The number of differences": _MOST_DIFFERENCES, "An MA order": most}
    numbers = (as_integer(item, what, 0, limits[what]) for item, what in zip(items, limits, strict=False))
    return Order(*numbers), items[3:]


def _miswritten(option: Option, rule: OptionRule) -> SpecError:
    hint = f"Write `{rule.usage}`: {rule.summary}."
    return SpecError(f"`{option}` is not how `{rule.name}` is written.", option.span, hint)


OPTIONS = (
    OptionRule("order", "order=[1, 1, 1]", "AR terms, differences and MA terms, or `auto`", _read_order),
    OptionRule(
        "seasonal",
        "seasonal=[0, 1, 1, 12]",
        "seasonal AR terms, differences and MA terms, or `auto`; then the period, unless the dates give it",
        _read_season,
        Season(Order(), 1),
    ),
    OptionRule("drift", "drift=true", "a linear trend; after one difference, the mean change", read_flag),
)


def coefficients_at(orders: Orders, point: Floats) -> Floats:
    from emfdsl.numerics.kalman import from_partials

    coefficients = point.copy()
    for each in orders.polynomials:
        if each.is_autoregressive:
            coefficients[each.places] = from_partials(np.tanh(point[each.places]))
    return coefficients


def point_near(orders: Orders, coefficients: Floats, largest_root: float) -> Floats:
    """For any coefficients: each polynomial is shrunk until none of its inverse roots is larger."""
    from emfdsl.numerics.kalman import to_partials

    point = coefficients.copy()
    for each in orders.polynomials:
        if (largest := np.abs(inverse_roots(each, point)).max(initial=0)) > largest_root:
            point[each.places] *= (largest_root / largest) ** np.arange(1, each.degree + 1)
        if each.is_autoregressive:
            point[each.places] = np.arctanh(to_partials(point[each.places]))
    return point


def inverse_roots(polynomial: Polynomial, coefficients: Floats) -> Array:
    """They lie inside the unit circle if it is stationary, or invertible."""
    own = coefficients[polynomial.places] * (1 if polynomial.is_autoregressive else -1)
    if len(own) < 2:
        return own
    companion = np.eye(len(own), k=-1)
    companion[0] = own
    return np.linalg.eigvals(companion)


def invertible(orders: Orders, point: Floats) -> Floats:
    """A moving average's likelihood is the same when a root is mirrored in the unit circle."""
    point = point.copy()
    for each in orders.polynomials:
        if not each.is_autoregressive and (outside := np.abs(roots := inverse_roots(each, point)) > 1).any():
            roots[outside] = 1 / roots[outside]
            point[each.places] = np.poly(roots)[1:].real
    return point


def resized(point: Floats, source: Orders, target: Orders) -> Floats:
    """Another model's point, with terms cut off or added as zeros."""
    start = np.zeros(sum(target.degrees))
    for old, new in zip(source.polynomials, target.polynomials, strict=True):
        kept = min(old.degree, new.degree)
        start[new.places][:kept] = point[old.places][:kept]
    return start


def largest_roots(orders: Orders, point: Floats) -> dict[Polynomial, float]:
    """The modulus of each polynomial's largest inverse root."""
    coefficients = coefficients_at(orders, point)
    return {each: float(np.abs(inverse_roots(each, coefficients)).max()) for each in orders.polynomials if each.degree}
