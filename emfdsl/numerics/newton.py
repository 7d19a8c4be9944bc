"""Newton's method: the maximiser of every likelihood but GARCH's, whose climb must be compiled to run in threads.

A model that has its scores and information as arrays hands them to `maximise_smooth`. One whose step is found in
another way, as a GLM's is by weighted least squares, is a `Likelihood` for `maximise`. One that has only values gets
its gradient and Hessian from `central_differences`.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from emfdsl.numerics.jit import Array, Floats, Matrix

_TOLERANCE = 1e-15  # of a step's squared length, in standard errors
_AT_REST = 1e-4  # in the parameters' own units; where they run off, their errors grow faster than their steps
_FLAT = 1e-13  # a curvature this small, beside the others, is rounding error
_TRUSTED = 0.1  # a step this short gains less than a quadrature's error may hide, so it is taken untested


class Point(Protocol):
    @property
    def loglik(self) -> float: ...


class Step(Protocol):
    @property
    def has_converged(self) -> bool:
        """Whether it is too short to matter, so that its point is a maximum."""

    @property
    def slack(self) -> float:
        """The fall in the log-likelihood that is put down to numerical error."""


_P = TypeVar("_P", bound=Point)
_S = TypeVar("_S", bound=Step)


class Likelihood(Protocol[_P, _S]):
    def step(self, point: _P, /) -> _S: ...

    def moved(self, point: _P, step: _S, share: float, /) -> _P: ...


def maximise(likelihood: Likelihood[_P, _S], point: _P, iterations: int = 50, halvings: int = 30) -> tuple[_P, _S]:
    """The last point reached and the step from it, which says whether the point is a maximum.

    Each step is halved until the likelihood does not fall. One that no halving saves ends the search.
    """
    step = likelihood.step(point)
    for _ in range(iterations):
        if step.has_converged:
            break
        for halved in range(halvings):
            tried = likelihood.moved(point, step, 0.5**halved)
            if tried.loglik >= point.loglik - step.slack:
                break
        else:
            break
        point = tried
        step = likelihood.step(point)
    return point, step


class Curvature(NamedTuple):
    """The eigenvalues of the information, which is minus the Hessian, and their directions."""

    values: Floats
    directions: Matrix

    @classmethod
    def of(cls, information: Matrix) -> "Curvature":
        return cls(*np.linalg.eigh(information))

    def uphill(self, gradient: Floats, least: float) -> Floats:
        """Newton's step. With each curvature taken as positive and at least `least`, it rises under any Hessian."""
        return self.directions @ (gradient @ self.directions / np.maximum(np.abs(self.values), least))


class Derivatives(NamedTuple):
    """A log-likelihood at some parameters, with all that a step or a sandwich needs."""

    parameters: Array
    loglik: float
    scores: Matrix  # a row for each independent unit; they add up to the gradient
    information: Matrix


def maximise_smooth(
    at: Callable[[Array], Derivatives], start: Array, iterations: int = 50, tolerance: float = _TOLERANCE
) -> tuple[Derivatives, bool]:
    """The last point reached, and whether it is a maximum. The likelihood need not be concave."""
    point, step = maximise(_Smooth(at, tolerance), at(start), iterations)
    return point, step.has_converged


class _Move(NamedTuple):
    direction: Floats
    has_converged: bool
    slack: float


class _Smooth(NamedTuple):
    at: Callable[[Array], Derivatives]
    tolerance: float

    def step(self, point: Derivatives) -> _Move:
        scale = np.sqrt(np.abs(np.diag(point.information)) + 1e-300)
        curvature, gradient = Curvature.of(point.information / scale / scale[:, None]), point.scores.sum(axis=0)
        direction = curvature.uphill(gradient / scale, _FLAT) / scale
        length = direction @ gradient if (curvature.values > _FLAT).all() else np.inf  # squared, in standard errors
        has_converged = length < self.tolerance and np.abs(direction).max(initial=0) < max(_AT_REST, self.tolerance)
        return _Move(direction, bool(has_converged), _TRUSTED if length < _TRUSTED else 0.0)

    def moved(self, point: Derivatives, step: _Move, share: float) -> Derivatives:
        return self.at(point.parameters + share * step.direction)


def stencil(size: int) -> Matrix:
    """Where central differences look: the centre, up each axis, down each, up each pair of axes, and down each pair."""
    axes, (rows, columns) = np.eye(size), np.tril_indices(size, -1)
    pairs = axes[rows] + axes[columns]
    return np.vstack([np.zeros(size), axes, -axes, pairs, -pairs])


def central_differences(values: Floats, size: int, width: float) -> tuple[Floats, Matrix]:
    """The gradient and Hessian of a function, from its values at `centre + width * stencil(size)`."""
    rows, columns = np.tril_indices(size, -1)
    up, down, both_up, both_down = np.split(values[1:] - values[0], [size, 2 * size, 2 * size + len(rows)])
    hessian = np.diag(own := up + down)
    hessian[rows, columns] = hessian[columns, rows] = (both_up + both_down - own[rows] - own[columns]) / 2
    return (up - down) / (2 * width), hessian / width**2
