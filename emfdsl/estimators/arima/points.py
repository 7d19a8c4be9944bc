"""Between a model's coefficients and the optimiser's points, at which every autoregression is stationary."""

import numpy as np

from emfdsl.estimators.arima.orders import Orders, Polynomial
from emfdsl.numerics.jit import Array, Floats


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


def largest_roots(orders: Orders, point: Floats) -> dict[Polynomial, float]:
    """The modulus of each polynomial's largest inverse root."""
    coefficients = coefficients_at(orders, point)
    return {each: float(np.abs(inverse_roots(each, coefficients)).max()) for each in orders.polynomials if each.degree}
