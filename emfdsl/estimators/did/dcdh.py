"""De Chaisemartin and D'Haultfœuille (2020): entities that switch, against those that stay as they were."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emfdsl.compiler.columns import fill, lay_out
from emfdsl.errors import EstimationError, counted, listed
from emfdsl.estimators.did.aggregation import (
    Aggregation,
    Method,
    event_names,
    few_clusters,
    from_influence,
    on_one_cluster,
)
from emfdsl.estimators.did.treatment import Grid, Treatment
from emfdsl.estimators.did.twfe import WEIGHT_LABELS, negative_weights, two_way
from emfdsl.estimators.entities import take_out_means
from emfdsl.estimators.linear.workspace import Workspace
from emfdsl.language.terms import Terms
from emfdsl.numerics.codes import compacted
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.numerics.least_squares import measure, solve
from emfdsl.postestimation.estimate import Estimate, Extras
from emfdsl.results.result import Result

_ORIGINS = {"joiners": 0, "leavers": 1}  # the treatment that they switch from


class _Effect(NamedTuple):
    value: float
    influence: Array
    switches: int
    movers: Array  # marks the entities that switch


class _Slopes(NamedTuple):
    values: Array  # zero for a covariate that was dropped
    influence: Matrix  # covariates by entities


class Switchers(Method):
    title = "de Chaisemartin-D'Haultfœuille"
    kinds = ("event", "group", "calendar", "simple")

    def __init__(self, treatment: Treatment) -> None:
        design = treatment.design
        self._grid = grid = Grid(treatment, design.sample)
        self._outcome, self._weights = grid.outcome(), grid.weights()
        self._status = grid.spread(grid.sample.take(treatment.status).astype(np.int8), absent=-1)
        switches = self._status[1:] + self._status[:-1] == 1
        self.treated, self._switches = int(switches.any(axis=0).sum()), int(switches.sum())
        if not self._switches:
            hint = "The treatment is 1 only while it is on, as in `treated:post`."
            raise EstimationError(f"`{treatment.name}` never changes from one period to the next.", hint=hint)
        others = Terms(tuple(term for term in design.equation.terms.terms if term != treatment.term), True)
        columns, self._notes = lay_out(others, grid.sample, constant_absorbed=True)
        self._covariates = np.array([grid.spread(x) for x in fill(columns, grid.sample)]).reshape(-1, *grid.shape)
        self._slopes = [self._slopes_among_stayers(origin) for origin in _ORIGINS.values()] if columns else []
        is_used = np.any([each.values != 0 for each in self._slopes], axis=0)
        if idle := [f"`{x.name}`" for x, used in zip(columns, np.atleast_1d(is_used), strict=False) if not used]:
            self._notes.append(
                f"{listed(idle)} dropped: its changes add nothing among the entities that do not switch."
            )
        if not (overall := self._effect()):
            cause = "There is no control group: whenever entities switch, none stays as they were."
            raise EstimationError(cause, hint="Add entities whose treatment does not change in those periods.")
        self._overall = overall

    def estimate(self) -> Estimate:
        grid, treatment, placebo = self._grid, self._grid.treatment, self._effect(lag=1)
        workspace = Workspace.of(treatment.design, two_way(treatment))
        statistics = {
            "entities": grid.shape[1],
            "switchers": self._overall.switches,
            "placebo": placebo.value if placebo else np.nan,
            **negative_weights(workspace, treatment.column),
        }
        shown = {"entities": "Entities", "switchers": "Switches", "placebo": "Placebo", **WEIGHT_LABELS}
        lost = self._switches - self._overall.switches
        notes = [f"{counted(lost, 'switch', 'switches')} left out, as no entity stayed as they were."] if lost else []
        estimate = replace(self._with_overall([], []), effects=grid.effects)
        return replace(estimate, statistics=statistics, shown=shown, notes=self._notes + notes)

    def aggregate(self, kind: str, result: Result) -> Aggregation:
        grid = self._grid
        if kind == "simple":
            return Aggregation(self._with_overall([], []))
        if kind == "event":
            lags = range(min(result.design.settings.own["placebos"], grid.shape[0]), -1, -1)
            places, effects = _known({-lag: self._effect(lag) for lag in lags})
            names = event_names(places)
        elif kind == "group":
            places, effects = _known({name: self._effect(origins=[origin]) for name, origin in _ORIGINS.items()})
            names = places.tolist()
        else:
            periods, effects = _known({period: self._effect(periods=[period]) for period in range(1, grid.shape[0])})
            places, names = grid.calendar(periods)
        return Aggregation(self._with_overall(names, effects), places)

    def _cluster_notes(self, by_effect: Matrix, result: Result) -> Extras:
        def are_alone(clusters: Array) -> Array:
            return np.array([not np.ptp(clusters[movers]) for movers in by_effect])

        moves, stays = np.zeros((2, self._grid.shape[1]), bool)
        for *_, movers, stayers in self._groups(0, (), (0, 1)):
            moves[movers], stays[stayers] = True, True
        entities = self._grid.entities.values
        few = few_clusters(self._grid.sample, moves[entities], stays[entities], result)
        return Extras(notes=on_one_cluster(self._grid.clusters, self._overall.movers, are_alone, result) + few)

    def _with_overall(self, names: list[str], effects: list[_Effect]) -> Estimate:
        values, influence, _, movers = map(np.array, zip(self._overall, *effects, strict=True))
        estimate = from_influence(self._grid, ["ATT", *names], values, influence, self._overall.movers, uses_t=False)
        return replace(estimate, extras=functools.partial(self._cluster_notes, movers))

    def _slopes_among_stayers(self, origin: int) -> _Slopes:
        """Of the outcome's changes on the covariates', with an effect for each period."""
        count, stays = len(self._covariates), (self._status[1:] == origin) & (self._status[:-1] == origin)
        slopes = _Slopes(np.zeros(count), np.zeros((count, self._grid.shape[1])))
        if not stays.any():
            return slopes
        (periods, entities), weights = np.nonzero(stays), self._weights[1:][stays]
        changes = np.array([np.diff(each, axis=0)[stays] for each in (self._outcome, *self._covariates)])
        sizes = np.square(self._covariates[:, 1:][:, stays]) @ weights
        negligible = np.maximum(measure(changes[1:], weights, centre=False).negligible(), 1e-26 * sizes)
        take_out_means(changes, compacted(periods, len(stays))[0], weights)
        found = solve(changes[1:], changes[0], weights, negligible)
        scores = [np.bincount(entities, x * weights * found.residuals, self._grid.shape[1]) for x in found.basis]
        slopes.values[found.kept] = found.coefficients
        slopes.influence[found.kept] = found.bread @ np.reshape(scores, (-1, self._grid.shape[1]))
        return slopes

    def _effect(self, lag: int = 0, periods: Sequence[int] = (), origins: Sequence[int] = (0, 1)) -> _Effect | None:
        """The switchers' mean effect; with a `lag`, the placebo from the change that many periods before."""
        gains, mass = np.zeros((2, self._grid.shape[1]))
        switches = 0
        for period, origin, movers, stayers in self._groups(lag, periods, origins):
            end, sign = period - lag, 1 - 2 * origin
            changes = sign * (self._outcome[end] - self._outcome[end - 1])
            moving, staying = self._weights[period][movers], self._weights[period][stayers]
            if self._slopes:
                shifts, slopes = sign * (self._covariates[:, end] - self._covariates[:, end - 1]), self._slopes[origin]
                changes -= slopes.values @ shifts
                gap = shifts[:, movers] @ moving - shifts[:, stayers] @ staying * (moving.sum() / staying.sum())
                gains -= gap @ slopes.influence  # which adds up to zero, and so moves only the error
            changes -= changes[stayers] @ staying / staying.sum()
            gains[movers] += moving * changes[movers]
            gains[stayers] -= staying * changes[stayers] * (moving.sum() / staying.sum())
            mass[movers] += moving
            switches += len(movers)
        if not switches:
            return None
        value = gains.sum() / mass.sum()
        return _Effect(value, (gains - value * mass) / mass.sum(), switches, mass > 0)

    def _groups(
        self, lag: int, periods: Sequence[int], origins: Sequence[int]
    ) -> Iterator[tuple[int, int, Array, Array]]:
        """Those that switch and those that stay, among entities whose treatment had held for `lag` changes."""
        for period in periods or range(lag + 1, self._grid.shape[0]):
            for origin in origins:
                steady, now = (self._status[period - lag - 1 : period] == origin).all(axis=0), self._status[period]
                movers, stayers = np.flatnonzero(steady & (now == 1 - origin)), np.flatnonzero(steady & (now == origin))
                if len(movers) and len(stayers):
                    yield period, origin, movers, stayers


def _known(effects: dict[int, _Effect | None] | dict[str, _Effect | None]) -> tuple[Array, list[_Effect]]:
    return np.array([key for key, effect in effects.items() if effect]), list(filter(None, effects.values()))
