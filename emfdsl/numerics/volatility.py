"""The likelihood of GARCH, GJR and EGARCH models, with its exact derivatives, and the climb to its maximum.

All three are one recursion. The state is the variance, or for EGARCH its logarithm, and it is a constant, plus slopes
times past news, plus betas times past states. The news is the squared error, or for EGARCH the size of the standardised
one. An asymmetric model has one slope for a rise and another for a fall.

Where the outcome is NaN (before the sample, in a gap or in the future) the news is its expectation, half of each sign.
The first periods, as many as the longest lag, are before the sample, and their variance is the mean squared error.

The parameters are the mean's, the constant, the slopes for a rise, any for a fall, the betas, and for t errors 1/ν.
"""

import math

import numpy as np

from emfdsl.numerics.jit import Floats, FloatsOut, Matrix, MatrixOut, Rows, at, inlined, kernel

_TOLERANCE, _SLACK, _SHORTEST = 1e-10, 1e-9, 1e-6  # of a step's squared length, a fall that it brings, and its share
MEAN_SIZE = math.sqrt(2 / math.pi)  # of a standard normal shock

# The rows of `work`. A name such as L_EG is the second derivative of the log-likelihood in the error and the state.
ERROR, STATE, VARIANCE, RISE, NEWS, NEWS_E, NEWS_G, L_E, L_G, L_NU, L_EE, L_EG, L_GG, L_NU_E, L_NU_G = range(15)
L_NU_NU, ADJOINT, WITH_STATE, WITH_ERROR, ROWS = range(15, 20)
# The entries of `shape`.
SLOPES, SIDES, BETAS, IS_LOG, IS_T, LAGS = range(6)


@kernel
def recursion(parameters: Floats, shape: Rows, y: Floats, x: Matrix, work: MatrixOut) -> None:
    """Fills the rows of `work` up to NEWS_G."""
    _recursion(parameters, shape, y, x, work)


@kernel
def climb(
    point: FloatsOut,
    bounds: Matrix,
    tries: int,
    shape: Rows,
    y: Floats,
    x: Matrix,
    work: MatrixOut,
    slopes: MatrixOut,
    information: MatrixOut,
) -> tuple[float, float]:
    """Newton's method within bounds. It is all compiled, so that many series can be fitted in threads.

    Gives the log-likelihood, and the squared length of the step that is left, which is zero at a maximum.
    """
    size, best, left, share = len(point), -math.inf, math.inf, 1.0
    trial, target, gradient = point.copy(), point.copy(), np.empty(size)
    hessian, room = np.empty((size, size)), np.empty((size + 3, size))
    for _ in range(tries):
        loglik = _likelihood(trial, shape, y, x, work, slopes, gradient, hessian)
        if loglik >= best - _SLACK and math.isfinite(loglik + hessian.sum()):
            for a in range(size):
                point[a] = trial[a]
                for b in range(size):
                    information[a, b] = -hessian[a, b]
            best, left, share = loglik, _step(point, bounds, gradient, information, room, target), 1.0
            if left < _TOLERANCE:
                return best, 0.0
        elif share < _SHORTEST or math.isinf(best):
            break
        else:
            share /= 2
        for a in range(size):
            trial[a] = target[a] + (1 - share) * (point[a] - target[a])
    return best, left


@inlined
def _step(
    point: Floats, bounds: Matrix, gradient: Floats, information: Matrix, room: MatrixOut, target: FloatsOut
) -> float:
    """Up the quadratic until a bound is met, and then on along it. Gives the step's squared length, in errors."""
    size, is_free, pull, move, ridge = len(point), room[-1], room[-2], room[-3], 0.0
    for a in range(size):
        target[a] = point[a]
        is_free[a] = point[a] != bounds[int(gradient[a] > 0), a]  # unless the gradient presses it against a bound
    while not _factor(information, is_free, ridge, room) and ridge < 1e6:  # the likelihood need not be concave
        ridge = max(4 * ridge, 1e-9)
    for _ in range(size):
        for a in range(size):
            pull[a] = gradient[a] * is_free[a]
            for b in range(size):
                pull[a] -= information[a, b] * (target[b] - point[b]) * is_free[a]
        _factor(information, is_free, 2 * ridge, room)
        _substitute(room, pull, move)
        share, met = 1.0, -1
        for a in range(size):
            reach = (bounds[int(move[a] > 0), a] - target[a]) / move[a] if move[a] != 0 else math.inf
            if reach < share:
                share, met = reach, a
        for a in range(size):
            target[a] = bounds[int(move[a] > 0), a] if a == met else target[a] + share * move[a]
        if met < 0:
            break
        is_free[met] = 0.0
    return _dot(gradient, target) - _dot(gradient, point)


@inlined
def _factor(matrix: Matrix, is_free: Floats, ridge: float, root: MatrixOut) -> bool:
    """Cholesky's, of the free parameters' part with its diagonal raised; false if that is not positive definite."""
    for a in range(len(matrix)):
        for b in range(a + 1):
            total = matrix[a, b] * is_free[a] * is_free[b] - _dot(root[a, :b], root[b, :b])
            if a == b:
                total += ridge * abs(matrix[a, a]) if is_free[a] else 1.0
                if is_free[a] and not total > 1e-13 * abs(matrix[a, a]):
                    return False
            root[a, b] = math.sqrt(total) if a == b else total / root[b, b]
    return True


@inlined
def _substitute(root: Matrix, right: Floats, found: FloatsOut) -> None:
    for a in range(len(right)):
        found[a] = (right[a] - _dot(root[a, :a], found[:a])) / root[a, a]
    for a in range(len(right) - 1, -1, -1):
        for b in range(a + 1, len(right)):
            found[a] -= root[b, a] * found[b]
        found[a] /= root[a, a]


@inlined
def _likelihood(
    parameters: Floats,
    shape: Rows,
    y: Floats,
    x: Matrix,
    work: MatrixOut,
    slopes: MatrixOut,
    gradient: FloatsOut,
    hessian: MatrixOut,
) -> float:
    """`slopes` takes each state's derivatives. `x` is orthonormal, and zero at the gaps."""
    hessian[:] = 0.0
    _recursion(parameters, shape, y, x, work)
    loglik = _densities(1 / parameters[-1], shape, y, work)
    _state_slopes(parameters, shape, y, x, work, slopes)
    through_start = _adjoints(parameters, shape, y, len(x), work)
    for a in range(len(parameters)):
        gradient[a] = _dot(work[L_G], slopes[a]) - (_dot(work[L_E], x[a]) if a < len(x) else 0.0)
        _half_row(a, shape, x, slopes[a], work)
        for b in range(len(parameters)):
            half = _dot(work[WITH_STATE], slopes[b]) - (_dot(work[WITH_ERROR], x[b]) if b < len(x) else 0.0)
            hessian[a, b] += half
            hessian[b, a] += half
    for a in range(len(x)):  # the first variance is a quadratic in the mean's parameters
        hessian[a, a] += 2 * through_start / (work[VARIANCE, 0] if shape[IS_LOG] else 1.0)
        for b in range(len(x)):
            hessian[a, b] -= shape[IS_LOG] * through_start * slopes[a, 0] * slopes[b, 0]
    if shape[IS_T]:  # from ν to its inverse, in which the likelihood is nearer a quadratic
        nu, slope = 1 / parameters[-1], work[L_NU].sum()
        gradient[-1], hessian[-1, -1] = -slope * nu**2, work[L_NU_NU].sum() + 2 * slope / nu
        for a in range(len(parameters)):
            hessian[a, -1] *= -(nu**2)
            hessian[-1, a] *= -(nu**2)
    return loglik


@inlined
def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for t in range(len(first)):
        total += first[t] * second[t]
    return total


@inlined
def _parts(parameters: Floats, shape: Rows, means: int) -> tuple[Floats, Floats, Floats]:
    """The slopes for a rise and for a fall, and the betas."""
    first, end = means + 1, means + 1 + shape[SLOPES] * shape[SIDES]
    return (
        parameters[first : first + shape[SLOPES]],
        parameters[end - shape[SLOPES] : end],
        parameters[end:][: shape[BETAS]],
    )


@inlined
def _recursion(parameters: Floats, shape: Rows, y: Floats, x: Matrix, work: MatrixOut) -> None:
    errors, states, rises, news = work[ERROR], work[STATE], work[RISE], work[NEWS]
    (up, down, betas), constant, is_log, count = _parts(parameters, shape, len(x)), parameters[len(x)], shape[IS_LOG], 0
    for t in range(len(y)):
        count += y[t] == y[t]
        errors[t] = y[t] if y[t] == y[t] else 0.0
    for a in range(len(x)):
        for t in range(len(y)):
            errors[t] -= parameters[a] * x[a, t]
    start = _dot(errors, errors) / count
    state, lags, last = math.log(start) if is_log else start, shape[LAGS], betas[0] if len(betas) else 0.0
    for t in range(len(y)):  # all that does not wait for the state
        rises[t] = 0.5 if y[t] != y[t] else 1.0 * (errors[t] >= 0)
        news[t], work[NEWS_E, t], work[NEWS_G, t] = errors[t] * errors[t], 2 * errors[t], 0.0
    for t in range(len(y)):
        if t >= lags:
            total = constant
            for i in range(len(up)):
                total += _slope(up, down, i, rises[at(t - 1 - i)]) * news[at(t - 1 - i)]
            for i in range(1, len(betas)):
                total += betas[i] * states[at(t - 1 - i)]
            state = total + last * state
        states[t] = work[VARIANCE, t] = state
        if is_log:
            deviation = math.exp(state / 2)
            slope, work[VARIANCE, t] = (2 * rises[t] - 1) / deviation, deviation * deviation
            news[t] = slope * errors[t] if y[t] == y[t] else MEAN_SIZE
            work[NEWS_E, t], work[NEWS_G, t] = slope, -slope * errors[t] / 2
        elif y[t] != y[t]:
            news[t], work[NEWS_G, t] = state, 1.0


@inlined
def _densities(nu: float, shape: Rows, y: Floats, work: MatrixOut) -> float:
    """Each period's own derivatives, by way of the log variance."""
    is_log, is_t, total = shape[IS_LOG], shape[IS_T], 0.0
    constant, constant_slope, constant_bend = _t_constant(nu) if is_t else (-math.log(2 * math.pi) / 2, 0.0, 0.0)
    for t in range(len(y)):
        seen, precision = 1.0 * (y[t] == y[t]), 1 / work[VARIANCE, t]
        pull, scale = work[ERROR, t] * precision, 1.0 if is_log else precision
        square, weight, bend = pull * work[ERROR, t], 1.0, 0.0
        if is_t:
            shrink, tail = 1 / (nu - 2 + square), math.log1p(square / (nu - 2))
            weight, of_nu = (nu + 1) * shrink, (square - 3) * shrink * shrink
            bend = -square * weight * shrink
            work[L_NU, t] = (weight * square / (nu - 2) - tail) / 2 + seen * constant_slope
            work[L_NU_E, t], work[L_NU_G, t] = -of_nu * pull, of_nu * square * scale / 2
            work[L_NU_NU, t] = square * (shrink + of_nu - weight / (nu - 2)) / (2 * (nu - 2)) + seen * constant_bend
            total += (nu + 1) * tail
        else:
            total += square
        total -= 2 * seen * constant
        of_log = seen * (weight * square - 1) / 2
        work[L_E, t], work[L_G, t] = -weight * pull, of_log * scale
        work[L_EE, t], work[L_EG, t] = -(weight + 2 * bend) * precision, (weight + bend) * pull * scale
        work[L_GG, t] = (-square * (weight + bend) / 2 - (1 - is_log) * of_log) * scale * scale
    return -(total + _sum_of_logs(work[VARIANCE], y)) / 2


@inlined
def _t_constant(nu: float) -> tuple[float, float, float]:
    """The logarithm of the density's constant, and two derivatives. numba has no digamma, so it takes differences."""
    step, gammas = 1e-3 * nu, _log_gamma_ratio(nu)
    down, up = _log_gamma_ratio(nu - step), _log_gamma_ratio(nu + step)
    slope = (8 * (up - down) - _log_gamma_ratio(nu + 2 * step) + _log_gamma_ratio(nu - 2 * step)) / (12 * step)
    bend = (up - 2 * gammas + down) / step**2
    return gammas - math.log(math.pi * (nu - 2)) / 2, slope - 0.5 / (nu - 2), bend + 0.5 / (nu - 2) ** 2


@inlined
def _log_gamma_ratio(nu: float) -> float:
    return math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2)


@inlined
def _sum_of_logs(values: Floats, y: Floats) -> float:
    """Where `y` is seen. One logarithm serves the product of sixteen."""
    total = 0.0
    for first in range(0, len(y), 16):
        product = 1.0
        for t in range(at(first), at(min(first + 16, len(y)))):
            product *= values[t] if y[t] == y[t] else 1.0
        total += math.log(product)
    return total if math.isfinite(total) else math.inf


@inlined
def _slope(up: Floats, down: Floats, i: int, rise: float) -> float:
    return down[i] + (up[i] - down[i]) * rise if i < len(up) else 0.0


@inlined
def _term(a: int, shape: Rows, means: int) -> tuple[int, float, float]:
    """Of a slope or a beta: its lag, and the shares of a fall's news and a rise's that it multiplies."""
    place, count = a - means - 1, shape[SLOPES] * shape[SIDES]
    if place >= count:
        return place - count + 1, 0.0, 0.0
    is_for_rise = place < shape[SLOPES]
    return place % shape[SLOPES] + 1, 1.0 * (shape[SIDES] == 1 or not is_for_rise), 1.0 * is_for_rise


@inlined
def _state_slopes(parameters: Floats, shape: Rows, y: Floats, x: Matrix, work: Matrix, slopes: MatrixOut) -> None:
    """What each parameter adds to a state directly, and then what the past states carry."""
    (up, down, betas), lags, means = _parts(parameters, shape, len(x)), shape[LAGS], len(x)
    count, rises = len(parameters) - shape[IS_T], work[RISE]
    for a in range(count):
        own = slopes[a, lags:]
        own[:] = 1.0 * (a == means)
        for i in range(len(up) if a < means else 0):
            rise, of_error, column = rises[lags - 1 - i :], work[NEWS_E, lags - 1 - i :], x[a, lags - 1 - i :]
            for t in range(len(own)):
                own[t] -= _slope(up, down, i, rise[t]) * of_error[t] * column[t]
        if a < means:
            first = -2 * _dot(work[ERROR], x[a]) / _dot(x[a], x[a])
            slopes[a, :lags] = first / work[VARIANCE, 0] if shape[IS_LOG] else first
        elif a > means:
            lag, of_fall, of_rise = _term(a, shape, means)
            rise, news, states = rises[lags - lag :], work[NEWS, lags - lag :], work[STATE, lags - lag :]
            for t in range(len(own)):
                own[t] = (of_fall + (of_rise - of_fall) * rise[t]) * news[t] if of_fall + of_rise else states[t]
    for t in range(lags, len(y)):
        for i in range(lags):
            past = at(t - 1 - i)
            carried = (betas[i] if i < len(betas) else 0.0) + _slope(up, down, i, rises[past]) * work[NEWS_G, past]
            for a in range(count):
                slopes[a, at(t)] += carried * slopes[a, past]


@inlined
def _adjoints(parameters: Floats, shape: Rows, y: Floats, means: int, work: MatrixOut) -> float:
    """How the whole likelihood moves with each state, last to first; it returns that of the states before the sample.

    These weight the recursion's own curvature, so that no state's second derivatives are ever formed.
    """
    (up, down, betas), adjoints, through_start = _parts(parameters, shape, means), work[ADJOINT], 0.0
    for back in range(len(y)):
        t, of_news, of_state = at(len(y) - 1 - back), 0.0, 0.0
        for i in range(min(shape[LAGS], back)):
            later = adjoints[t + at(1 + i)]
            of_news += _slope(up, down, i, work[RISE, t]) * later
            of_state += betas[i] * later if i < len(betas) else 0.0
        adjoints[t] = work[L_G, t] + of_state + of_news * work[NEWS_G, t]
        if t < shape[LAGS]:
            through_start, adjoints[t] = through_start + adjoints[t], 0.0
        elif shape[IS_LOG]:
            work[L_EG, t] -= of_news * work[NEWS_E, t] / 2
            work[L_GG, t] -= of_news * work[NEWS_G, t] / 2
        else:
            work[L_EE, t] += 2 * of_news
    return through_start


@inlined
def _half_row(a: int, shape: Rows, x: Matrix, slope: Floats, work: MatrixOut) -> None:
    """What multiplies the states' and the errors' slopes in row `a` of M, where the Hessian is M + M'."""
    with_state, with_error, count = work[WITH_STATE], work[WITH_ERROR], len(slope)
    for t in range(count):
        with_state[t], with_error[t] = work[L_GG, t] * slope[t] / 2, work[L_EG, t] * slope[t]
    if a < len(x):
        for t in range(count):
            with_error[t] -= work[L_EE, t] * x[a, t] / 2
    elif a > len(x) + shape[SLOPES] * shape[SIDES] + shape[BETAS]:
        for t in range(count):
            with_state[t], with_error[t] = work[L_NU_G, t], work[L_NU_E, t]
    elif a > len(x):
        lag, of_fall, of_rise = _term(a, shape, len(x))
        later, is_beta = work[ADJOINT, lag:], 1.0 * (of_fall + of_rise == 0)
        for t in range(len(later)):
            share = later[t] * (of_fall + (of_rise - of_fall) * work[RISE, t])
            with_state[t] += share * work[NEWS_G, t] + is_beta * later[t]
            with_error[t] += share * work[NEWS_E, t]
