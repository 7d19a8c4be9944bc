"""The exact likelihood of a regression with ARIMA errors, by the Kalman filter on Harvey's (1989) state.

The state's first element is the series itself. Differencing is part of the autoregression, and its unknown starting
values are diffuse, so gaps need no special care. Variances are in units of the shocks'.

A model's `shape` is p, q, P, Q and the period. Its `point` has that many numbers for each of the four polynomials: the
coefficients of a moving average, and atanh of an autoregression's partial autocorrelations, which keeps it stationary.

This module imports numba, for the kernels' shared parts, so import it late.
"""

import math

import numpy as np
from numba.extending import register_jitable

from emfdsl.numerics.jit import CubeOut, Floats, FloatsOut, Matrix, MatrixOut, Rows, RowsOut, at, kernel

_SETTLED = 1e-14  # once the state's covariance changes by less, the gain is kept until the next gap


@kernel
def likelihoods(
    points: Matrix, shape: Rows, differences: Floats, columns: Matrix, roots: CubeOut, objectives: FloatsOut
) -> None:
    """At each point: the Cholesky root of the standardised innovations' products, and the objective.

    The objective is the negative log likelihood for each observation, less a constant.
    The last column is the outcome, and is NaN at each gap.
    """
    count, length = columns.shape
    errors, variances, scales = np.empty((count, length)), np.empty(length), np.empty(length)
    for place in range(len(points)):
        _filter(points[place], shape, differences, columns, errors, variances)
        used, total, variance, logarithm, scale = 0, 0.0, 1.0, 0.0, 1.0
        for t in range(length):
            if math.isnan(columns[-1, t]) or math.isinf(variances[t]):
                scales[t] = 0.0
                continue
            if variances[t] != variance:
                variance = variances[t]
                logarithm, scale = math.log(variance), 1 / math.sqrt(variance)
            used, total, scales[t] = used + 1, total + logarithm, scale
        for j in range(count):
            for t in range(length):
                errors[j, t] = (columns[j, t] - errors[j, t]) * scales[t] if scales[t] else 0.0
        _root_of_products(errors, roots[place])
        objectives[place] = math.log(roots[place, -1, -1] / math.sqrt(used)) + total / (2 * used)


@kernel
def predict(
    point: Floats, shape: Rows, differences: Floats, columns: Matrix, predictions: MatrixOut, variances: FloatsOut
) -> None:
    """Each period's prediction from the earlier ones, and its variance: infinite where it rests on starting values."""
    _filter(point, shape, differences, columns, predictions, variances)


@register_jitable
def from_partials(partials: Floats) -> FloatsOut:
    """An autoregression's coefficients from its partial autocorrelations, by Durbin and Levinson."""
    coefficients = partials.copy()
    for k in range(1, len(partials)):
        _mix_with_reverse(coefficients, k, -partials[k], 1.0)
    return coefficients


@register_jitable
def to_partials(coefficients: Floats) -> FloatsOut:
    partials = coefficients.copy()
    for k in range(len(partials) - 1, 0, -1):
        _mix_with_reverse(partials, k, partials[k], 1 - partials[k] ** 2)
    return partials


@register_jitable
def _mix_with_reverse(values: FloatsOut, count: int, weight: float, divisor: float) -> None:
    for j in range((count + 1) // 2):
        front, back = values[j], values[count - 1 - j]
        values[j], values[count - 1 - j] = (front + weight * back) / divisor, (back + weight * front) / divisor


@register_jitable
def _filter(
    point: Floats, shape: Rows, differences: Floats, columns: Matrix, predictions: MatrixOut, variances: FloatsOut
) -> None:
    p, q, seasonal_p, period = shape[0], shape[1], shape[2], shape[4]
    ar = _autoregression(point[:p], 1, np.ones(1))
    ar = _autoregression(point[p + q : p + q + seasonal_p], period, ar)
    ma = _times(_times(np.ones(1), point[p : p + q], 1, 1.0), point[p + q + seasonal_p :], period, 1.0)
    whole = _times(ar, differences[1:], 1, 1.0)
    size = max(len(whole) - 1, len(ma))
    phi, theta = _padded(whole[1:], size, -1.0), _padded(ma, size, 1.0)
    unknown = np.zeros((len(differences) - 1, size + 1))
    for j in range(len(unknown)):
        for k in range(len(ar)):
            unknown[j, j + k] = ar[k]
    gains, gain_of = np.empty((len(variances), size + 1)), np.empty(len(variances), np.int64)
    _find_gains(phi, theta, _stationary_covariance(ar, ma, size), unknown, columns[-1], gains, gain_of, variances)
    for j in range(len(columns)):
        _follow(phi, gains, gain_of, columns[j], predictions[j])


@register_jitable
def _autoregression(free: Floats, spacing: int, factor: Floats) -> FloatsOut:
    partials = np.empty(len(free))
    for j in range(len(free)):
        partials[j] = math.tanh(free[j])
    return _times(factor, from_partials(partials), spacing, -1.0)


@register_jitable
def _times(polynomial: Floats, coefficients: Floats, spacing: int, sign: float) -> FloatsOut:
    """The polynomial times 1 ± c₁Bˢ ± c₂B²ˢ ± …"""
    product = np.zeros(len(polynomial) + spacing * len(coefficients))
    for i in range(len(polynomial)):
        product[i] += polynomial[i]
        for j in range(len(coefficients)):
            product[i + spacing * (j + 1)] += sign * coefficients[j] * polynomial[i]
    return product


@register_jitable
def _padded(values: Floats, size: int, sign: float) -> FloatsOut:
    padded = np.zeros(size)
    for j in range(len(values)):
        padded[j] = sign * values[j]
    return padded


@register_jitable
def _autocovariances(phi: Floats, ma: Floats) -> FloatsOut:
    """To lag p: those of the pure autoregression, from its partial autocorrelations, through the moving average."""
    p, partials = len(phi), to_partials(phi)
    pure, coefficients, unexplained = np.zeros(p + len(ma)), partials.copy(), 1.0
    pure[0] = 1.0
    for k in range(len(pure) - 1):
        for j in range(min(k, p)):
            pure[k + 1] += coefficients[j] * pure[k - j]
        if k < p:
            pure[k + 1] += partials[k] * unexplained
            unexplained *= 1 - partials[k] ** 2
            _mix_with_reverse(coefficients, k, -partials[k], 1.0)
    gamma = np.zeros(p + 1)
    for shift in range(len(ma)):
        weight = 0.0
        for j in range(len(ma) - shift):
            weight += ma[j] * ma[j + shift] / unexplained
        for lag in range(p + 1):
            gamma[lag] += weight * (pure[lag + shift] + (pure[abs(lag - shift)] if shift else 0.0))
    return gamma


@register_jitable
def _stationary_covariance(ar: Floats, ma: Floats, size: int) -> MatrixOut:
    """The upper triangle, bordered by zeros. Its first row determines the rest, so it takes size² steps."""
    p, phi, theta = len(ar) - 1, _padded(ar[1:], size, -1.0), _padded(ma, size, 1.0)
    gamma, psi, covariance = _autocovariances(phi[:p], ma), ma.copy(), np.zeros((size + 1, size + 1))
    for k in range(len(psi)):
        for j in range(min(k, p)):
            psi[k] += phi[j] * psi[k - 1 - j]
    first = covariance[0]
    for j in range(size):
        for k in range(j, p):
            first[j] += phi[k] * gamma[k - j + 1]
        for k in range(j, len(ma)):
            first[j] += ma[k] * psi[k - j]
    for i in range(size - 1, 0, -1):
        for j in range(i, size):
            through_first = phi[i] * (phi[j] * first[0] + first[j + 1]) + phi[j] * first[i + 1]
            covariance[i, j] = covariance[i + 1, j + 1] + through_first + theta[i] * theta[j]
    return covariance


@register_jitable
def _find_gains(
    phi: Floats,
    theta: Floats,
    covariance: MatrixOut,
    unknown: MatrixOut,
    outcome: Floats,
    gains: MatrixOut,
    gain_of: RowsOut,
    variances: FloatsOut,
) -> None:
    """All that does not depend on the values: each period's variance, and its row of `gains` (-1 at a gap).

    The rows of `unknown` are the directions in which the state is diffuse. An observation that bears on one removes it.
    """
    size, left, count, t = len(phi), len(unknown), 0, 0
    first, following = np.empty(size + 1), np.zeros((size + 1, size + 1))
    while t < len(outcome):
        for j in range(size + 1):
            first[j] = covariance[0, j]
        is_diffuse = left > 0 and _bring_pivot_last(unknown, left)
        variances[t], gain_of[t], is_settled = math.inf if is_diffuse else first[0], count, False
        if math.isnan(outcome[t]):
            gain_of[t] = -1
            _advance_widely(covariance, following, first, phi, theta)
        elif is_diffuse:
            left -= 1
            _eliminate(unknown, left, gains[count])
            _advance_widely(covariance, following, first, -gains[count, 1:], theta)
        else:
            change, precision = 0.0, 1 / first[0]
            for i in range(size):
                gain, shock = first[i + 1] * precision, theta[i]
                gains[count, i + 1] = gain
                for j in range(at(i), at(size)):
                    following[i, j] = covariance[i + 1, j + at(1)] - gain * first[j + at(1)] + shock * theta[j]
                change = max(change, abs(following[i, i] - covariance[i, i]))
            is_settled = not left and change * precision < _SETTLED
        covariance, following = following, covariance
        for row in range(left):
            start = unknown[row, 0]
            for j in range(size):
                unknown[row, j] = unknown[row, j + 1] + phi[j] * start
        t += 1
        while is_settled and t < len(outcome) and not math.isnan(outcome[t]):
            variances[t], gain_of[t] = first[0], count
            t += 1
        count += 1


@register_jitable
def _advance_widely(covariance: Matrix, following: MatrixOut, first: Floats, carried: Floats, theta: Floats) -> None:
    """The next covariance, where each element inherits `carried` times the error in the first."""
    for i in range(len(theta)):
        for j in range(i, len(theta)):
            inherited = carried[i] * (carried[j] * first[0] + first[j + 1]) + carried[j] * first[i + 1]
            following[i, j] = covariance[i + 1, j + 1] + inherited + theta[i] * theta[j]


@register_jitable
def _bring_pivot_last(unknown: MatrixOut, left: int) -> bool:
    """Whether any direction moves the next value. The one that moves it most becomes the last."""
    pivot = 0
    for row in range(left):
        if abs(unknown[row, 0]) > abs(unknown[pivot, 0]):
            pivot = row
    for j in range(unknown.shape[1]):
        unknown[pivot, j], unknown[left - 1, j] = unknown[left - 1, j], unknown[pivot, j]
    return bool(abs(unknown[left - 1, 0]) > 1e-6)


@register_jitable
def _eliminate(unknown: MatrixOut, pivot: int, gain: FloatsOut) -> None:
    for j in range(len(gain)):
        gain[j] = unknown[pivot, j] / unknown[pivot, 0]
    for row in range(pivot):
        share = unknown[row, 0]
        for j in range(len(gain)):
            unknown[row, j] -= share * gain[j]


@register_jitable
def _follow(phi: Floats, gains: Matrix, gain_of: Rows, column: Floats, predictions: FloatsOut) -> None:
    state, expected, one = np.zeros(len(phi) + 1), 0.0, at(1)
    for t in range(len(column)):
        predictions[t] = expected
        if gain_of[t] < 0:
            value, expected = expected, state[0] + phi[0] * expected
            for j in range(one, at(len(phi))):
                state[j - one] = state[j] + phi[j] * value
            continue
        value, row = column[t], at(gain_of[t])
        surprise = value - expected
        expected = state[0] + phi[0] * value + gains[row, 1] * surprise
        for j in range(one, at(len(phi))):
            state[j - one] = state[j] + phi[j] * value + gains[row, j + one] * surprise


@register_jitable
def _root_of_products(columns: Matrix, root: MatrixOut) -> None:
    for i in range(len(columns)):
        for j in range(i + 1):
            product = 0.0
            for t in range(columns.shape[1]):
                product += columns[i, t] * columns[j, t]
            for k in range(j):
                product -= root[i, k] * root[j, k]
            root[i, j] = math.sqrt(product) if i == j else product / root[j, j]
