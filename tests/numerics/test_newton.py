"""The one maximiser, on functions whose maxima are known."""

import numpy as np
import pytest

from emfdsl.numerics.newton import Derivatives, central_differences, maximise_smooth, stencil


def likelihood(value, gradient, hessian):
    return lambda x: Derivatives(x, float(value(x[0])), np.array([gradient(x)]), -np.array([hessian(x)]))


# Newton's whole steps overshoot the first from beyond 1, and would descend the second there.
HYPERBOLA = likelihood(lambda x: -np.hypot(1, x), lambda x: -x / np.hypot(1, x), lambda x: -(np.hypot(1, x) ** -3))
CAUCHY = likelihood(
    lambda x: -np.log1p(x**2), lambda x: -2 * x / (1 + x**2), lambda x: 2 * (x**2 - 1) / (1 + x**2) ** 2
)


@pytest.mark.parametrize("at", [HYPERBOLA, CAUCHY])
@pytest.mark.parametrize("start", [-30.0, 0.3, 2.0])
def test_the_maximum_is_found_where_whole_steps_would_leave_it(at, start):
    point, converged = maximise_smooth(at, np.array([start]))
    assert converged
    assert point.parameters[0] == pytest.approx(0, abs=1e-7)


def test_a_minimum_is_not_taken_for_a_maximum():
    assert not maximise_smooth(likelihood(np.cos, lambda x: -np.sin(x), lambda x: -np.cos(x)), np.array([np.pi]), 3)[1]


def test_a_parameter_that_runs_off_has_not_converged_though_the_gains_vanish():
    at = likelihood(lambda x: -np.exp(-x), lambda x: np.exp(-x), lambda x: -np.exp(-x))
    point, converged = maximise_smooth(at, np.zeros(1), iterations=60)
    assert not converged
    assert point.parameters[0] == pytest.approx(60)


def test_a_step_that_no_halving_saves_ends_the_search_where_it_was():
    at = likelihood(lambda x: np.nan if x else 0.0, np.ones_like, lambda x: -np.ones(1))
    point, converged = maximise_smooth(at, np.zeros(1))
    assert (point.parameters[0], converged) == (0, False)


def test_central_differences_are_exact_for_a_quadratic():
    rng = np.random.default_rng(0)
    slope, half, centre = rng.normal(size=3), rng.normal(size=(3, 3)), rng.normal(size=3)
    values = np.array([slope @ x + x @ half @ x for x in centre + 0.1 * stencil(3)])
    gradient, hessian = central_differences(values, 3, 0.1)
    np.testing.assert_allclose(hessian, half + half.T)
    np.testing.assert_allclose(gradient, slope + (half + half.T) @ centre)


def test_a_long_step_may_not_lower_the_likelihood_even_a_little():
    """From x the whole step goes to -x³, which is a little lower, so half of it is taken."""
    point, _ = maximise_smooth(HYPERBOLA, np.array([1.01]), iterations=1)
    assert point.parameters[0] == pytest.approx((1.01 - 1.01**3) / 2)
