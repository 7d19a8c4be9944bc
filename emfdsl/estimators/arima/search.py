"""Choosing the orders by Hyndman and Khandakar's (2008) stepwise search, on the exact likelihood."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from emfdsl.errors import EstimationError
from emfdsl.estimators.arima.differences import ordinary_differences, seasonal_differences
from emfdsl.estimators.arima.likelihood import Likelihood, too_short
from emfdsl.estimators.arima.maximum import Summit, climb, maximise
from emfdsl.estimators.arima.orders import Order, Orders
from emfdsl.estimators.arima.points import largest_roots
from emfdsl.estimators.arima.problem import Candidate, Problem, criteria
from emfdsl.estimators.arima.starts import resized
from emfdsl.numerics.jit import Floats

_FIRST = ((2, 2, 1, 1), (0, 0, 0, 0), (1, 0, 1, 0), (0, 1, 0, 1))
_MOVES = ((-1, 0), (0, -1), (1, 0), (0, 1), (-1, -1), (-1, 1), (1, -1), (1, 1))
_MOST_TERMS, _MOST_SEASONAL_TERMS = 5, 2
_LARGEST_ROOT = 1 / 1.01  # nearer the unit circle, forecasts are unstable


@dataclass(frozen=True)
class Search:
    """Whatever is None is to be chosen."""

    problem: Problem
    ordinary: Order | None
    seasonal: Order | None
    period: int
    drift: bool | None
    scores: dict[Candidate, float] = field(default_factory=dict)  # each AICc; infinite for a model that is unfit
    _points: dict[Candidate, Floats] = field(default_factory=dict)

    def run(self) -> tuple[Candidate, Summit]:
        base = self._differenced()
        drifts = [True, False] if self._may_drift(base) else [bool(self.drift)]
        first = [Candidate(self._within_limits(base, degrees), drifts[0]) for degrees in _FIRST]
        simplest = first[1]._replace(drift=drifts[-1])
        for candidate in (*first, simplest):
            self._score(candidate)
        while math.isfinite(self.scores[best := min(self.scores, key=self._score)]):
            neighbours = self._neighbours(best, drifts)
            if not any(self._score(each, best) < self.scores[best] for each in neighbours) and (
                summit := self._confirmed(best)
            ):
                return best, summit
        regression = self.problem.prepared(simplest)[0].regression
        if regression.count <= sum(simplest.orders.degrees) + len(regression.kept) + 2:
            raise too_short(simplest.orders, regression.count, len(regression.kept))
        hint = "Give the orders, as in `order=[1, 1, 1]`."
        raise EstimationError("No model that was tried could be fitted.", hint=hint)

    def table(self) -> pd.DataFrame:
        ranked = sorted(self.scores, key=self._score)
        table = pd.DataFrame({"aicc": map(self._score, ranked)}, pd.Index(list(map(str, ranked)), name="model"))
        return table.replace(math.inf, math.nan)

    def _differenced(self) -> Orders:
        """The differences, judged on what the regressors leave: the seasonal one first."""
        errors = self.problem.regression(Candidate(Orders(), False)).columns[-1]
        seasonal = self.seasonal or Order(differences=seasonal_differences(errors, self.period))
        errors = Orders(Order(), seasonal, self.period).differenced(errors)
        most = 1 - seasonal.differences if self.drift else 2
        ordinary = self.ordinary or Order(differences=min(most, ordinary_differences(errors)))
        return Orders(ordinary, seasonal, self.period)

    def _may_drift(self, base: Orders) -> bool:
        """Not if it was ruled on, nor if the formula has no constant, or a trend already."""
        if self.drift is not None or self.ordinary or base.differences != 1 or not self.problem.has_intercept:
            return False
        with_it, without = (self.problem.prepared(Candidate(base, drift))[0].regression for drift in (True, False))
        return len(with_it.kept) > len(without.kept)

    def _within_limits(self, base: Orders, degrees: tuple[int, ...] | Floats) -> Orders:
        length = len(self.problem.series)
        is_seasonal = self.seasonal is None or any(self.seasonal)
        most = min(_MOST_TERMS, length // 3, self.period - 1 if is_seasonal else _MOST_TERMS)
        most_seasonal = min(_MOST_SEASONAL_TERMS, length // (3 * self.period))
        p, q, seasonal_p, seasonal_q = np.clip(degrees, 0, [most, most, most_seasonal, most_seasonal]).tolist()
        chosen = base.with_degrees(p, q, seasonal_p, seasonal_q)
        return Orders(self.ordinary or chosen.ordinary, self.seasonal or chosen.seasonal, self.period)

    def _neighbours(self, centre: Candidate, drifts: list[bool]) -> Iterator[Candidate]:
        for move in [*((0, 0, *move) for move in _MOVES), *((*move, 0, 0) for move in _MOVES)]:
            yield centre._replace(orders=self._within_limits(centre.orders, np.add(centre.orders.degrees, move)))
        yield from (centre._replace(drift=drift) for drift in drifts)

    def _score(self, candidate: Candidate, neighbour: Candidate | None = None) -> float:
        """It may start from the neighbour's estimates, so that a model with a term more never fits worse."""
        if candidate not in self.scores:
            likelihood, regressions = self.problem.prepared(candidate)
            self.scores[candidate] = math.inf
            if math.isfinite(criteria(likelihood, 0.0)["aicc"]):
                starts = [regressions.start(candidate.orders)]
                starts += [resized(self._points[neighbour], neighbour.orders, candidate.orders)] if neighbour else []
                start = starts[np.nan_to_num(likelihood.evaluate(np.array(starts))[0], nan=np.inf).argmin()]
                self._record(candidate, likelihood, *climb(likelihood, start, 1e-2))
        return self.scores[candidate]

    def _confirmed(self, candidate: Candidate) -> Summit | None:
        """The search climbs once for each model. Its choice is fitted as if its orders had been written."""
        self.scores[candidate] = math.inf
        with contextlib.suppress(EstimationError):
            summit = maximise(*self.problem.prepared(candidate))
            if summit.is_curved:
                self._record(candidate, summit.likelihood, summit.loss, summit.point)
        return summit if math.isfinite(self.scores[candidate]) else None

    def _record(self, candidate: Candidate, likelihood: Likelihood, loss: float, point: Floats) -> None:
        """Only the polynomials that are being chosen must keep clear of the unit circle."""
        roots = largest_roots(candidate.orders, point).items()
        chosen = (
            root ** (1 / each.spacing) for each, root in roots if not (self.ordinary, self.seasonal)[each.spacing > 1]
        )
        if max(chosen, default=0) < _LARGEST_ROOT:
            self.scores[candidate] = criteria(likelihood, loss)["aicc"]
            self._points[candidate] = point
