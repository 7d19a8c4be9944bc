"""Newton's method, for likelihoods that need not be concave."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from emfdsl.numerics.jit import Array, Matrix

TOLERANCE = 1e-15  # of a step's squared length, in standard errors
_MOST_ITERATIONS, _MOST_HALVINGS = 50, 30
_AT_REST = 1e-4  # in the parameters' own units; where they run off, their errors grow faster than their steps
_FLAT = 1e-13  # a curvature this small, beside the others, is rounding error
_TRUSTED = 0.1  # a step this short gains less than a quadrature's error may hide, so it is taken untested


class Point(NamedTuple):
    parameters: Array
    loglik: float
    scores: Matrix  # entities first
    information: Matrix

    def step(self) -> tuple[Array, float]:
        """Uphill even where the curvature is not. Its squared length in standard errors is then infinite."""
        scale = np.sqrt(np.abs(np.diag(self.information)) + 1e-300)
        values, vectors = np.linalg.eigh(self.information / scale / scale[:, None])
        gradient = self.scores.sum(axis=0)
        step = vectors @ (gradient / scale @ vectors / np.maximum(np.abs(values), _FLAT)) / scale
        return step, float(step @ gradient) if (values > _FLAT).all() else np.inf


def ascend(at: Callable[[Array], Point], start: Array) -> tuple[Point, bool]:
    """The last point reached, and whether it is a maximum."""
    point = at(start)
    for _ in range(_MOST_ITERATIONS):
        step, length = point.step()
        if length < TOLERANCE and np.abs(step).max(initial=0) < _AT_REST:
            return point, True
        for halvings in range(_MOST_HALVINGS):
            tried = at(point.parameters + step / 2**halvings)
            if tried.loglik >= point.loglik - _TRUSTED * (length < _TRUSTED):
                point = tried
                break
        else:
            break
    return point, False
