"""A model's parameters, and the maximum of its likelihood, on returns whose least-squares errors have variance one."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from emfdsl.errors import EstimationError
from emfdsl.numerics import volatility
from emfdsl.numerics.jit import Array, Floats, Matrix, Rows

_FEWEST_DEGREES, _MOST_DEGREES = 2.05, 500.0
_MOST_TRIES, _AT_KINK = 150, 0.25
_LEAST_OMEGA = 1e-9
# The sums of the slopes and of the betas, from which a search starts: the usual one, and those near its rivals.
_USUAL = 0.08, 0.89
_RIVALS = (0.015, 0.98), (0.0, 0.999), (0.15, 0.6), (0.3, 0.0), (0.02, 0.65), (0.05, 0.05), (1.0, 0.3)
_CLEAR, _WILD = 0.025, 6.0  # a standard error of the betas' sum, and a shock, beyond which the maximum may have a rival


class Process(NamedTuple):
    kind: str
    alphas: int
    betas: int
    has_t_errors: bool

    def __str__(self) -> str:
        name = {"garch": "GARCH" if self.betas else "ARCH", "gjr": "GJR-GARCH", "egarch": "EGARCH"}[self.kind]
        orders = f"{self.alphas}" if name == "ARCH" else f"{self.alphas},{self.betas}"
        return f"{name}({orders}){', with t errors' if self.has_t_errors else ''}"

    @property
    def is_log(self) -> bool:
        return self.kind == "egarch"

    @property
    def sides(self) -> int:
        return 1 if self.kind == "garch" else 2

    @property
    def lags(self) -> int:
        return max(self.alphas, self.betas)

    @property
    def shape(self) -> Rows:
        return np.array([self.alphas, self.sides, self.betas, self.is_log, self.has_t_errors, self.lags], np.int64)

    @property
    def names(self) -> list[str]:
        counts = {"alpha": self.alphas, "gamma": self.alphas * (self.sides - 1), "beta": self.betas}
        lags = (f"{name}{lag + 1}" for name, count in counts.items() for lag in range(count))
        return ["omega", *lags, *["nu"] * self.has_t_errors]

    def joined(self, omega: float, slope: float, beta: float, tail: float) -> Floats:
        """A value for each of the variance's parameters."""
        return np.repeat([omega, slope, beta, tail], [1, self.alphas * self.sides, self.betas, self.has_t_errors])

    def to_written(self, variance: float) -> tuple[Matrix, Floats]:
        """The matrix and the shift that give arch's parameters, for returns whose errors have this variance."""
        matrix, shift = np.eye(len(self.names)), np.zeros(len(self.names))
        if self.sides == 2:
            mix = [[0.5, 0.5], [0.5, -0.5]] if self.is_log else [[1, 0], [-1, 1]]
            matrix[1 : 1 + 2 * self.alphas, 1 : 1 + 2 * self.alphas] = np.kron(mix, np.eye(self.alphas))
        if self.is_log:
            matrix[0], shift[0] = self.joined(1, volatility.MEAN_SIZE / 2, -math.log(variance), 0), math.log(variance)
        else:
            matrix[0, 0] = variance
        return matrix, shift


class Likelihood:
    """Its points are those of `numerics.volatility`."""

    def __init__(self, process: Process, y: Floats, x: Matrix) -> None:
        """By period, with NaN at the gaps. The regressors are orthonormal."""
        self.process, self.means, self._shape = process, len(x), process.shape
        self.y, self.x = np.full(process.lags + len(y), np.nan), np.zeros((len(x), process.lags + len(y)))
        self.y[process.lags :], self.x[:, process.lags :] = y, np.where(np.isnan(y), 0, x)
        self.count, self.size = int(np.count_nonzero(y == y)), len(x) + len(process.names)

    def parameters(self, point: Array) -> Floats:
        return np.append(point[:-1], 1 / point[-1]) if self.process.has_t_errors else point

    def variances(self, point: Array, ahead: int = 0) -> tuple[Floats, Floats]:
        """And the errors: by period, and for so many more. EGARCH's future is that of its expected logarithm."""
        y, x = np.append(self.y, np.full(ahead, np.nan)), np.hstack([self.x, np.zeros((self.means, ahead))])
        work = np.empty((volatility.NEWS_G + 1, len(y)))
        volatility.recursion(point, self._shape, y, x, work)
        errors = np.where(np.isnan(y), np.nan, work[volatility.ERROR])
        return work[volatility.VARIANCE, self.process.lags :].copy(), errors[self.process.lags :]

    def scores(self, point: Array) -> Matrix:
        """Parameters by periods."""
        work, slopes = self._room()
        self._climbed(point, self._bounds, 1, work, slopes)
        scores = slopes * work[volatility.L_G]
        scores[: self.means] -= self.x * work[volatility.L_E]
        if self.process.has_t_errors:
            scores[-1] = -work[volatility.L_NU] / point[-1] ** 2
        return scores[:, self.process.lags :]

    def maximise(self) -> "Maximum":
        """From the usual start; and from several more, unless that gives a clear maximum and no wild shock."""
        (work, slopes), found = self._room(), []
        for start in self._starts():
            if not (reached := self._searched(start, work, slopes)).left:
                found.append(reached)
                if len(found) == 1 and self._is_beyond_doubt(reached, work):
                    break
        if not found:
            hint = "Use lower orders, `dist=t` or a longer series, and look for wild outliers."
            if self.process.is_log:
                hint = f"Where there is little ARCH, EGARCH may have none. Try `kind=gjr`. {hint}"
            raise EstimationError(f"The likelihood of {self.process} reached no maximum.", hint=hint)
        return max(found, key=lambda each: round(each.loglik, 7))

    @functools.cached_property
    def _bounds(self) -> Matrix:
        lowest = (-np.inf, -np.inf) if self.process.is_log else (_LEAST_OMEGA, 0.0)
        lower, upper = (*lowest, 0, 1 / _MOST_DEGREES), (np.inf, np.inf, 1, 1 / _FEWEST_DEGREES)
        return np.array([self._joined(-np.inf, *lower), self._joined(np.inf, *upper)])

    def _joined(self, mean: float, omega: float, slope: float, beta: float, tail: float) -> Floats:
        return np.append(np.full(self.means, mean), self.process.joined(omega, slope, beta, tail))

    def _room(self) -> tuple[Matrix, Matrix]:
        return np.empty((volatility.ROWS, len(self.y))), np.zeros((self.size, len(self.y)))

    def _climbed(self, start: Floats, bounds: Matrix, tries: int, work: Matrix, slopes: Matrix) -> "Maximum":
        point, information = start.copy(), np.empty((self.size,) * 2)
        loglik, left = volatility.climb(point, bounds, tries, self._shape, self.y, self.x, work, slopes, information)
        return Maximum(point, loglik, information, self._bounds, left)

    def _searched(self, start: Floats, work: Matrix, slopes: Matrix) -> "Maximum":
        found = self._climbed(start, self._bounds, _MOST_TRIES, work, slopes)
        if not (found.left and self.process.is_log and self.means):
            return found
        # |z| has a kink wherever an error is zero, and the mean may have come to rest on one.
        held = np.where(np.arange(self.size) < self.means, found.point, self._bounds)
        found = self._climbed(found.point, held, _MOST_TRIES, work, slopes)
        left = self._climbed(found.point, self._bounds, 1, work, slopes).left
        return found if left < _AT_KINK else replace(found, left=left)

    def _is_beyond_doubt(self, found: "Maximum", work: Matrix) -> bool:
        slopes, betas = self._joined(0, 0, 1, 0, 0), self._joined(0, 0, 0, 1, 0)
        is_calm = (work[volatility.ERROR] ** 2 < _WILD**2 * work[volatility.VARIANCE]).all()
        is_clear = self.process.betas < 2 and 0 <= betas @ found.inverse @ betas < _CLEAR**2
        return bool(is_calm and is_clear and (slopes @ found.point) ** 2 > 16 * slopes @ found.inverse @ slopes > 0)

    def _starts(self) -> Iterator[Floats]:
        return (np.concatenate([np.zeros(self.means), start]) for start in _starts_of(self.process))


@functools.cache
def _starts_of(process: Process) -> list[Floats]:
    """The lags share each sum evenly; and where the betas' is large, each beta in turn takes it all."""
    starts = []
    for slope, beta in (_USUAL, *_RIVALS):
        slope, beta = (2 * slope, min(beta + slope, 0.999)) if process.is_log else (slope, beta)
        slope, beta = (slope, beta) if process.betas else (slope + beta / 4, 0.0)
        omega = -slope * volatility.MEAN_SIZE if process.is_log else max(1 - slope - beta, 0.1 * (slope >= 1))
        starts.append(process.joined(omega, slope / process.alphas, beta / max(1, process.betas), 1 / 8))
        for place in range(process.betas if process.betas > 1 and beta > 0.5 else 0):
            starts.append(process.joined(omega, slope / process.alphas, 0, 1 / 8))
            starts[-1][1 + process.alphas * process.sides + place] = beta
    return starts


@dataclass(frozen=True)
class Maximum:
    point: Floats
    loglik: float
    information: Matrix
    bounds: Matrix
    left: float  # of the way to it, in squared errors: zero once it is reached

    @property
    def is_held(self) -> Array:
        """At a bound."""
        return (self.point <= self.bounds[0]) | (self.point >= self.bounds[1])

    @functools.cached_property
    def inverse(self) -> Matrix:
        """Of the free parameters' information; NaN if the likelihood is flat in them."""
        free, inverse = np.ix_(~self.is_held, ~self.is_held), np.zeros(self.information.shape)
        scale = np.sqrt(np.abs(np.diag(own := self.information[free])) + 1e-300)
        sizes, directions = np.linalg.eigh(own / scale / scale[:, None])
        is_curved = (sizes > 1e-11).all()
        inverse[free] = (directions / sizes) @ directions.T / scale / scale[:, None] if is_curved else np.nan
        return inverse
