"""Callaway and Sant'Anna (2021): each cohort against its controls, two periods at a time."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from emfdsl.compiler.columns import fill
from emfdsl.errors import EstimationError, listed
from emfdsl.estimators.did.aggregation import (
    Aggregation,
    Cells,
    Loadings,
    Method,
    left_out_note,
    refuse_no_effects,
    test_zero,
    with_cohort_facts,
)
from emfdsl.estimators.did.treatment import FROM_THE_START, CohortGrid, Treatment
from emfdsl.estimators.linear.workspace import refuse_extreme
from emfdsl.inference.tests import Test
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.postestimation.estimate import Estimate
from emfdsl.results.result import Result

_SURE = 0.999  # a propensity score from here up leaves an entity with no counterpart
_TRIMMED = 0.995  # a control from here up gets no weight
_SINGULAR = 1e-11
_MOST_ITERATIONS = 60
_CONTROLS = {"never": "never treated", "notyet": "not yet treated"}
_ADJUSTMENTS = {"dr": "doubly robust", "reg": "by regression", "ipw": "by inverse probability weights"}
_MOST_TESTED_CELLS = 100


class NoOverlap(Exception):
    """Some treated entities resemble no control."""


class AnyComparison(Protocol):
    contrast: Array  # the effect is the changes times this
    logit: Array | None

    def influence(self, changes: Matrix, /) -> Matrix: ...


class Comparison:
    """One difference in differences between two periods, adjusted for covariates (Sant'Anna and Zhao, 2020).

    The effect and its influence function are linear in the outcome's changes. So one propensity score and one
    factored regression serve every pair of periods that has the same entities and covariates.
    """

    def __init__(self, treated: int, weights: Floats, covariates: Matrix, adjust: str, logit: Array | None) -> None:
        """The first `treated` entities are the treated. `logit` is that of an earlier copy, which spares refitting."""
        self._treated, self._controls = slice(treated), slice(treated, None)
        self._weights = weights / weights.sum()
        self._x = orthonormal(covariates, self._weights)
        self._regresses, self._reweights = (len(self._x) > 1 and adjust != other for other in ("ipw", "reg"))
        self.logit = logit
        self._shares = self._weights.copy()  # each entity's part in its own group's mean
        if self._regresses:
            self._projection = projection(self._x[:, self._controls], self._weights[self._controls])
        if self._reweights:
            propensity = Propensity(self._x, np.arange(len(weights)) < treated, self._weights, logit)
            self.logit, self._logit_influence = propensity.logit, propensity.influence
            self._shares[self._controls] *= propensity.odds[self._controls]
        self._shares[self._treated] /= self._shares[self._treated].sum()
        self._shares[self._controls] /= -self._shares[self._controls].sum()
        self.contrast = self._shares.copy()  # the effect is the changes times this
        if self._regresses:
            self._correction = (self._x @ self._shares) @ self._projection
            self.contrast[self._controls] -= self._correction

    def influence(self, changes: Matrix) -> Matrix:
        """For each row of changes, what each entity adds to the error of its effect."""
        treated, controls = self._treated, self._controls
        if self._regresses:
            changes = changes - (changes[:, controls] @ self._projection.T) @ self._x
        influence = np.empty_like(changes)
        for group, sign in ((treated, 1), (controls, -1)):
            mean = sign * changes[:, group] @ self._shares[group]
            influence[:, group] = (changes[:, group] - mean[:, None]) * self._shares[group]
        if self._reweights:
            influence += (influence[:, controls] @ self._x[:, controls].T) @ self._logit_influence
        if self._regresses:
            influence[:, controls] -= changes[:, controls] * self._correction
        return influence


def projection(x: Matrix, weights: Floats) -> Matrix:
    """What carries a group's outcomes to their coefficients."""
    gram = (weighted := x * weights) @ x.T
    if x.shape[1] <= len(x) or np.linalg.eigvalsh(gram)[0] < _SINGULAR * gram[0, 0]:
        raise NoOverlap("the controls are too few, or too alike, to predict for the treated")
    return np.linalg.inv(gram) @ weighted


class Propensity:
    """The odds of being treated, which are zero for a control that is trimmed, and each entity's influence on them."""

    def __init__(self, x: Matrix, is_treated: Array, weights: Floats, logit: Array | None) -> None:
        self.logit = _fit_logit(x, is_treated, weights) if logit is None else logit
        odds = _odds(self.logit @ x)
        scores = odds / (1 + odds)
        if scores.max() >= _SURE or scores[~is_treated].min() >= _TRIMMED:
            raise NoOverlap("the covariates tell some of the treated from every control")
        self.odds = odds * (scores < _TRIMMED)
        self.influence = _inverse_information(x, scores, weights) @ (x * (weights * (is_treated - scores)))


def orthonormal(covariates: Matrix, weights: Floats) -> Matrix:
    """A constant, and a basis of what the covariates add to it among these entities."""
    x = covariates - covariates[:, :1]  # so that a constant one is exactly zero
    x -= (x @ weights)[:, None]
    with np.errstate(over="ignore", invalid="ignore"):
        gram = (x * weights) @ x.T
    scale = np.sqrt(np.diag(gram))
    if len(scale):
        refuse_extreme(scale)
    scale[scale == 0] = 1
    eigenvalues, vectors = np.linalg.eigh(gram / scale / scale[:, None])
    kept = eigenvalues > _SINGULAR
    basis = np.ones((1 + kept.sum(), len(weights)))
    np.dot((vectors[:, kept] / np.sqrt(eigenvalues[kept])).T / scale, x, out=basis[1:])
    return basis


def _odds(index: Floats) -> Floats:
    return np.exp(np.minimum(index, 300))


def _inverse_information(x: Matrix, scores: Floats, weights: Floats) -> Matrix:
    # A level that only controls have sends their scores to zero, which is harmless but leaves no curvature.
    return np.linalg.inv((x * (weights * scores * (1 - scores))) @ x.T + 1e-15 * np.eye(len(x)))


def _fit_logit(x: Matrix, is_treated: Array, weights: Floats) -> Array:
    """Newton's method on orthonormal columns, halving any step that lowers the likelihood.

    Unlike the logit estimators' solvers, it lets coefficients run off: only the scores need to settle.
    """
    target = x @ (weights * is_treated)
    coefficients, step, best = np.zeros(len(x)), np.zeros(len(x)), -np.inf
    step[0] = np.log(target[0] / (1 - target[0]))
    for _ in range(_MOST_ITERATIONS):
        odds = _odds((coefficients + step) @ x)
        loglik = (coefficients + step) @ target - np.log(1 + odds) @ weights
        if loglik < best - 1e-13 or odds.max() > 1e100:
            step /= 2
            continue
        coefficients, best, scores = coefficients + step, loglik, odds / (1 + odds)
        gradient = target - x @ (weights * scores)
        step = _inverse_information(x, scores, weights) @ gradient
        if gradient @ step < 1e-11 * target[0]:  # one more step squares what is left
            return coefficients + step
    raise NoOverlap("the propensity score has no maximum likelihood")


class Block(NamedTuple):
    """Cells of one cohort that share their entities, weights and covariates, and so one `Comparison`."""

    cohort: int
    first_control: int  # the earliest cohort among the controls
    periods: Array
    bases: Array
    logit: Array | None = None


class CallawaySantAnna(Method):
    title = "Callaway-Sant'Anna"

    def __init__(self, treatment: Treatment) -> None:
        self.options = treatment.design.settings.own
        self.grid = grid = cohort_grid(treatment)
        self.treated = grid.treated
        self._columns, self._notes = treatment.covariates(grid.sample)
        self._outcome = grid.outcome()
        self._covariates = [self._compact(grid.spread(values)) for values in fill(self._columns, grid.sample)]
        is_weighted = treatment.design.settings.weights is not None
        self._weights = self._compact(grid.weights()) if is_weighted else np.ones((1, grid.shape[1]))
        self.entity_weights = self._at_first(self._weights)
        self.cohort_weights = np.add.reduceat(self.entity_weights, grid.starts[:-1])[:-1]
        self._after = self._cells(placebos=False)
        refuse_no_effects(self._after)

    def estimate(self) -> Estimate:
        adjusted = f"{listed(column.name for column in self._columns)}; {_ADJUSTMENTS[self.options['adjust']]}"
        facts = {"Controls": _CONTROLS[self.options["control"]], "Covariates": adjusted if self._columns else ""}
        return with_cohort_facts(self._after.estimate(self._after.by_cohort()), self._after, facts, self._notes)

    def aggregate(self, kind: str, result: Result) -> Aggregation:
        cells = self._all if kind in ("event", "cells") else self._after
        found = cells.aggregate(kind, self.options["window"])
        return replace(found, estimate=replace(found.estimate, notes=cells.placebo_notes))

    def pretrend(self, result: Result) -> Test | None:
        """Of each cell before treatment, if the cohorts are large enough to bear that."""
        cells = self._all
        before = np.flatnonzero(cells.events < -self.grid.anticipation)
        strain = np.sum(np.bincount(cells.cohorts[before], minlength=len(self.grid.onsets)) ** 2 / self.grid.sizes[:-1])
        if not 0 < len(before) <= min(_MOST_TESTED_CELLS, self.most_restrictions(result)) or strain > 1:
            return super().pretrend(result)
        return test_zero("No pre-trend, in any cell", result, self.aggregate("cells", result).estimate, 1 + before)

    def compare(self, block: Block) -> tuple[Array, Matrix, AnyComparison] | None:
        """The entities seen in both periods, their changes and their comparison; None if either group has none."""
        grid, pair = self.grid, [block.periods[0], block.bases[0]]
        counts = np.arange(grid.shape[1]) >= grid.starts[block.first_control]
        counts[grid.members(block.cohort)] = False
        seen = grid.seen[pair[0]] & grid.seen[pair[1]]
        treated = grid.starts[block.cohort] + np.flatnonzero(seen[grid.members(block.cohort)])
        entities = np.concatenate([treated, np.flatnonzero(counts & seen)])
        if not 0 < len(treated) < len(entities):
            return None
        base_values = (each[min(pair) % len(each)] for each in (self._weights, *self._covariates))
        weights, *covariates = (values.take(entities) for values in base_values)
        x = np.reshape(covariates, (-1, len(entities)))
        comparison = Comparison(len(treated), weights, x, self.options["adjust"], block.logit)
        changes = np.empty((len(block.periods), len(entities)))
        for out, period, base in zip(changes, block.periods, block.bases, strict=True):
            (self._outcome[period] - self._outcome[base]).take(entities, out=out, mode="clip")
        return entities, changes, comparison

    @functools.cached_property
    def _all(self) -> "_GroupTime":
        return self._cells(placebos=True)

    def _cells(self, placebos: bool) -> "_GroupTime":
        grid, blocks, effects = self.grid, [], []
        lacking: dict[bool, list[Block]] = {True: [], False: []}  # by whether they follow treatment
        for block in self._blocks(placebos):
            follows = grid.ticks[block.periods].max() >= grid.onsets[block.cohort]
            try:
                found = self.compare(block)
            except NoOverlap as fault:
                if follows:
                    raise self._no_overlap(block, fault) from None
                found = None
            if found is None:
                lacking[follows].append(block)
            else:
                blocks.append(block._replace(logit=found[2].logit))
                effects.append(found[1] @ found[2].contrast)
        cohorts, periods = _cells_of(blocks)
        order = np.lexsort((periods, cohorts))
        cause = "they lack treated entities or like controls that are seen in both periods"
        notes, placebo_notes = (left_out_note(grid, *_cells_of(lacking[key]), cause) for key in (True, False))
        places = np.split(np.argsort(order), np.cumsum([len(block.periods) for block in blocks])[:-1])
        cohorts, values = cohorts[order], np.concatenate([[], *effects])[order]
        weights = self.cohort_weights[cohorts]
        return _GroupTime(grid, cohorts, periods[order], values, weights, notes, placebo_notes, self, blocks, places)

    def _blocks(self, placebos: bool) -> Iterator[Block]:
        grid, patterns = self.grid, dict[bytes, int]()
        pattern = [patterns.setdefault(np.packbits(seen).tobytes(), len(patterns)) for seen in grid.seen]
        varies = any(len(each) > 1 for each in (self._weights, *self._covariates))
        for cohort in range(len(grid.onsets)):
            alike = defaultdict(list)
            for pair in self._pairs(cohort, placebos):
                seen = frozenset(pattern[period] for period in pair)
                alike[self._first_controls[max(pair)], seen, min(pair) if varies else 0].append(pair)
            for (first_control, *_), pairs in alike.items():
                yield Block(cohort, int(first_control), *np.array(pairs).T)

    @functools.cached_property
    def _first_controls(self) -> Array:
        """For each period, the earliest cohort among the controls."""
        grid = self.grid
        if self.options["control"] == "never":
            return np.full(len(grid.ticks), len(grid.onsets))
        return grid.onsets.searchsorted(grid.ticks + grid.anticipation, "right")

    def _pairs(self, cohort: int, placebos: bool) -> Iterator[tuple[int, int]]:
        """Each period, with the base that it is compared to."""
        ticks, onset = self.grid.ticks, self.grid.onsets[cohort]
        last_before = int(ticks.searchsorted(onset - self.grid.anticipation)) - 1
        for period in range(0 if placebos else int(ticks.searchsorted(onset)), len(ticks)):
            base = period - 1 if ticks[period] < onset and self.options["base"] == "varying" else last_before
            if base not in (-1, period):
                yield period, base

    def _at_first(self, values: Matrix) -> Array:
        return values[self.grid.first_seen % len(values), np.arange(values.shape[1])]

    def _compact(self, values: Matrix) -> Matrix:
        """One row for all the periods, if no entity's value changes."""
        first = self._at_first(values)
        return values if ((values != first) & self.grid.seen).any() else first[None]

    def _no_overlap(self, block: Block, fault: NoOverlap) -> EstimationError:
        cause = f"There is no overlap for the cohort of {self.grid.cohort_name(block.cohort)}: {fault}."
        hint = "Use fewer covariates or coarser ones, or leave out the entities that have no counterpart."
        if self.options["adjust"] != "reg":
            hint += " `adjust=reg` extrapolates."
        return EstimationError(cause, hint=hint)


@dataclass(frozen=True, eq=False)
class _GroupTime(Cells):
    """The cells' influence functions are never kept: each average makes them again, a block at a time."""

    placebo_notes: list[str]
    method: CallawaySantAnna
    blocks: list[Block]
    places: list[Array]  # of each block's cells

    @property
    def reference(self) -> int | None:
        return self.grid.shared_reference() if self.method.options["base"] == "universal" else None

    def by_cohort(self) -> Loadings:
        """Over time within each cohort, and then across cohorts."""
        after = self.events >= 0
        return self.averages(after, weights=self.weights / np.bincount(self.cohorts, after).clip(1)[self.cohorts])[1]

    def overall(self, kind: str, parts: Loadings, later: Array) -> Loadings:
        return self.by_cohort() if kind in ("group", "cells") else parts.mean(later)

    def influence(self, loadings: Loadings) -> Matrix:
        grid, method, count = self.grid, self.method, len(self.effects)
        influence = np.zeros((loadings.height, grid.shape[1]))
        rows, on_sizes = loadings.block(slice(count, count + len(grid.onsets)))
        for cohort in np.flatnonzero(on_sizes.any(axis=0)).tolist():
            shares = method.entity_weights[grid.members(cohort)] / method.cohort_weights[cohort]
            influence[rows, grid.members(cohort)] = np.outer(on_sizes[:, cohort], shares)
        for cohort in np.unique(self.cohorts[loadings.within(slice(0, count)).columns]):
            cells = self.of_cohort(cohort)
            rows, on_cells = loadings.block(cells)
            for block, places in self._blocks_by_cohort[cohort]:
                self._add(influence, block, rows, on_cells[:, places - cells.start])
        return influence

    @functools.cached_property
    def _blocks_by_cohort(self) -> dict[int, list[tuple[Block, Array]]]:
        by_cohort = defaultdict(list)
        for block, places in zip(self.blocks, self.places, strict=True):
            by_cohort[block.cohort].append((block, places))
        return by_cohort

    def _add(self, influence: Matrix, block: Block, rows: Array, on_cells: Matrix) -> None:
        """The block's part in these rows of the influence, given their loadings on its cells."""
        used, reached = on_cells.any(axis=0), on_cells.any(axis=1)
        if used.any():
            found = self.method.compare(block._replace(periods=block.periods[used], bases=block.bases[used]))
            assert found
            entities, changes, comparison = found
            parts = comparison.influence(on_cells[np.ix_(reached, used)] @ changes)
            for row, values in zip(rows[reached], parts, strict=True):
                influence[row][entities] += values


def cohort_grid(treatment: Treatment, is_panel: bool = True) -> CohortGrid:
    options = treatment.design.settings.own
    grid = CohortGrid(treatment, treatment.design.sample, treatment.onsets(), options["anticipation"])
    first_seen = grid.ticks[grid.first_seen if is_panel else 0]
    grid = grid.without_entities(FROM_THE_START, first_seen + grid.anticipation >= grid.entity_onsets)
    if options["control"] == "never" and not grid.sizes[-1] and len(grid.onsets) > 1:
        hint = "Add `control=notyet`, to compare each cohort with those treated later."
        raise EstimationError("There is no control group: no entity is never treated.", hint=hint)
    return grid.with_controls()


def _cells_of(blocks: list[Block]) -> tuple[Array, Array]:
    """Each cell's cohort and period."""
    cells = [(block.cohort, period) for block in blocks for period in block.periods]
    cohorts, periods = np.array(cells, int).reshape(-1, 2).T
    return cohorts, periods
