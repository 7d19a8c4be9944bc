"""Where searches for the maximum start."""

from collections.abc import Iterator

import numpy as np

from emfdsl.estimators.arima.likelihood import Regression
from emfdsl.estimators.arima.orders import (
    Orders,
    Polynomial,
    coefficients_at,
    inverse_roots,
    point_near,
)
from emfdsl.estimators.series.correlations import lagged_products
from emfdsl.numerics.jit import Floats

# Polynomials with their roots on the unit circle.
_REAL_ROOTS = np.array([[1.0, -1.0], [1.0, 1.0]])
_PAIRS_OF_ROOTS = np.array([[1, 0, -1], *([1, -2 * np.cos(angle), 1] for angle in np.linspace(0.04, 0.96, 12) * np.pi)])
_LOOSE, _TIGHT = (0.85, 0.92), (0.97, 0.995)  # the radii of a start's AR and MA roots


class Starts:
    """Hannan and Rissanen (1982): regress the series on its lags, and on those of a long autoregression's shocks."""

    def __init__(self, orders: Orders, regression: Regression) -> None:
        from scipy.linalg import solve_toeplitz

        self._values = values = np.nan_to_num(orders.differenced(regression.columns[-1]))
        lags = min(len(values) // 3, max(3 * orders.period, int(np.log(len(values) + 1) ** 1.5)))
        products = lagged_products(values, lags)
        phi = solve_toeplitz(products[:-1], products[1:]) if lags and products[0] else []
        self._shocks = np.convolve(values, np.append(1, np.negative(phi)))[: len(values)]

    def first(self, orders: Orders) -> Floats:
        lagged = np.zeros((sum(orders.degrees), len(self._values)))
        for each in orders.polynomials:
            source = self._values if each.is_autoregressive else self._shocks
            for order, row in enumerate(lagged[each.places], 1):
                row[order * each.spacing :] = source[: -order * each.spacing]
        coefficients = np.linalg.lstsq(lagged @ lagged.T, lagged @ self._values, rcond=1e-6)[0]
        return point_near(orders, coefficients, 0.97)


def other_starts(orders: Orders, starts: Starts, found: Floats) -> Iterator[Floats]:
    """Near the places where rival maxima lie: at unit roots, and where AR and MA roots all but cancel."""
    yield np.zeros(sum(orders.degrees))
    ar, ma, seasonal_ar, seasonal_ma = orders.polynomials
    for pair in ((ar, ma), (seasonal_ar, seasonal_ma)):
        yield from _pushed_to_circle(pair[1], found)
        shared = min(each.degree for each in pair)
        choices: list[tuple[tuple[Polynomial, ...], Floats, tuple[float, float]]] = []
        choices += [((each,), factor, _LOOSE) for each in pair if each.degree for factor in _REAL_ROOTS]
        choices += [(pair, factor, radii) for factor in _REAL_ROOTS if shared for radii in (_LOOSE, _TIGHT)]
        choices += [(pair, factor, _LOOSE) for factor in _PAIRS_OF_ROOTS if shared > 1]
        yield from (_with_factor(orders, starts, *choice) for choice in choices)


def _pushed_to_circle(average: Polynomial, point: Floats) -> Iterator[Floats]:
    """The point with each real root of the moving average in turn, or each pair, next to the unit circle."""
    roots = inverse_roots(average, point)
    if average.degree < 2:
        return
    for root in roots[(roots.imag >= 0) & (roots != 0)]:
        is_moved, start = (roots == root) | (roots == root.conjugate()), point.copy()
        start[average.places] = np.poly(np.where(is_moved, roots * _TIGHT[1] / abs(root), roots))[1:].real
        yield start


def _with_factor(
    orders: Orders, starts: Starts, chosen: tuple[Polynomial, ...], factor: Floats, radii: tuple[float, float]
) -> Floats:
    """A smaller model's start, with the chosen polynomials multiplied by the factor, its roots drawn in."""
    extra = len(factor) - 1
    smaller = orders.with_degrees(*(each.degree - (extra if each in chosen else 0) for each in orders.polynomials))
    base, parts = coefficients_at(smaller, starts.first(smaller)), []
    for each, small in zip(orders.polynomials, smaller.polynomials, strict=True):
        sign, radius = (-1, radii[0]) if each.is_autoregressive else (1, radii[1])
        damped = factor * radius ** np.arange(len(factor)) if each in chosen else np.ones(1)
        parts.append(sign * np.convolve(np.append(1, sign * base[small.places]), damped)[1:])
    return point_near(orders, np.concatenate(parts), 0.995)
