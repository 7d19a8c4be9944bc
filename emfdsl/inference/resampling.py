"""The jackknife and the bootstrap: errors from how the estimates change as clusters are left out or drawn anew."""

import abc
import contextlib
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from emfdsl.compiler.design import Design
from emfdsl.compiler.resampled import drawn_design, holds_whole_entities
from emfdsl.compiler.sample import AnySample, Sample, by_row, in_memory
from emfdsl.data.columns import Labels
from emfdsl.errors import DataError, EstimationError, counted, listed
from emfdsl.expressions.values import Factor
from emfdsl.inference.covariance import Covariance, describe, without
from emfdsl.inference.sandwich import LeastSquares, RowUnits, Units
from emfdsl.language.nodes import Node, label
from emfdsl.language.options import Resampling, VcovSpec
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.downdating import NOTHING, Shares
from emfdsl.numerics.jit import Array, Matrix, Rows
from emfdsl.numerics.sums import cross_products, moments, product
from emfdsl.numerics.threads import parallel_map, row_blocks, serial_blas, thread_count
from emfdsl.progress import with_progress

_MOST_REFITS = 100_000
_CELLS_AT_ONCE = 1 << 21
_COST_OF_A_ROW = 60  # in multiplications, for each column that is absorbed anew
_ROUNDS = 50  # of a progress bar


class Refits(abc.ABC):
    """How the coefficients change: samples by coefficients, missing where a sample does not identify one."""

    clusters: Codes
    at_once = 1  # samples

    @abc.abstractmethod
    def under(self, counts: Matrix) -> Matrix:
        """With each cluster so many times."""

    def without(self, left_out: slice) -> Matrix:
        if (count := self.clusters.count) > _MOST_REFITS:
            cause = f"The jackknife would fit this model {count:,} times, and the limit is {_MOST_REFITS:,}."
            raise EstimationError(cause, hint="Use `bootstrap`, or `cluster(...)`.")
        return self.under(1.0 * (np.arange(count)[left_out, None] != np.arange(count)))


@dataclass(frozen=True)
class Refitting:
    """How an estimator is run again on some of its units. `fit` is also told which copy of its cluster each is in."""

    units: Units
    count: int
    fit: Callable[[Rows, Rows], Mapping[str, float]]


def on_drawn_rows(
    design: Design, sample: AnySample, names: Sequence[str], fit: Callable[[Design], dict[str, float]]
) -> Refitting:
    """For an estimator that is simply run again."""
    rows, errors = in_memory(sample), design.errors
    assert errors.resampling
    is_panel = errors.resampling.needs_whole_entities and len(design.scope.panel_keys) == 2
    if is_panel and not holds_whole_entities(design, rows):
        cause = f"This model needs each entity's rows together, and `{errors.clusters[0]}` splits them."
        raise EstimationError(cause, errors.span, f"Write `{errors.name}({design.scope.panel_keys[0]})`.")
    terms = (node for equation in design.equations for node in equation.terms.factors())
    bases = [_Base.of(node, rows, names) for node in terms if isinstance(rows.scope.value(node), Labels | Factor)]

    def refit(positions: Rows, copies: Rows) -> dict[str, float]:
        found = fit(drawn_design(design, rows, positions, copies))
        for base in bases:
            if base.rows.any() and not base.rows[positions].any():
                found = {name: value for name, value in found.items() if name not in base.relative}
        return found

    return Refitting(RowUnits(rows), len(rows), refit)


class _Base(NamedTuple):
    """A factor's omitted level. In a sample that lacks it, the coefficients measured from it mean other things."""

    rows: Array
    relative: set[str]

    @classmethod
    def of(cls, factor: Node, sample: Sample, names: Sequence[str]) -> "_Base":
        labels, prefix = sample.labels(sample.scope.labels(factor)), f"{label(factor)}["
        own = [name for name in names if prefix in name]
        is_omitted = np.array([not any(f"{prefix}{level}]" in name for name in own) for level in labels.code_of_text])
        constants = (name for name in names if name.endswith("Intercept"))
        return cls(is_omitted[labels.codes.values] & bool(own), {*own, *constants})


class ByRefitting(Refits):
    def __init__(self, refitting: Refitting, clusters: Codes, original: Mapping[str, float]) -> None:
        self._fit, self.clusters, self._original = refitting.fit, clusters, original

    def under(self, counts: Matrix) -> Matrix:
        changes = np.full((len(counts), len(self._original)), np.nan)
        for change, of_clusters in zip(changes, counts, strict=True):
            copies = of_clusters.astype(np.int64)[self.clusters.values]
            units = np.concatenate([np.flatnonzero(copies > copy) for copy in range(copies.max())])
            numbers = np.repeat(np.arange(copies.max()), np.cumsum(np.bincount(copies)[:0:-1])[::-1])
            with contextlib.suppress(DataError, EstimationError):
                found = self._fit(units, numbers)
                change[:] = [found.get(name, np.nan) - value for name, value in self._original.items()]
        return changes


class ByDowndating(Refits):
    """For least squares. Where the smaller effects' dummies are too many for that, the effects are absorbed anew."""

    def __init__(self, problem: LeastSquares, clusters: Codes, is_jackknife: bool) -> None:
        self._problem, self.clusters, solution = problem, clusters, problem.solution
        self._columns = [*solution.basis, solution.residuals]
        shares = Shares(self._columns, problem.weights, problem.absorber, clusters)
        summed = shares.cells / clusters.count if is_jackknife else clusters.count / 4
        cost = shares.width**2 * (summed + shares.dummies / 6)
        anew = len(clusters.values) * len(self._columns) * (_COST_OF_A_ROW if problem.absorber else len(self._columns))
        applies = shares.are_available and (is_jackknife or shares.are_additive) and cost < anew + 1e6
        self._shares, self._width = shares.prepared() if applies else None, shares.width
        self._total = self._shares.total() if self._shares and is_jackknife else None
        if self._shares:
            each = shares.width**2 + (0 if is_jackknife else clusters.count // 4)
            self.at_once = max(1, min(_CELLS_AT_ONCE // each, clusters.count // 4 if is_jackknife else 250))

    def without(self, left_out: slice) -> Matrix:
        if self._shares is None:
            return super().without(left_out)
        return self._solved(self._shares.without_dummies(self._total - self._shares.of(left_out)))

    def under(self, counts: Matrix) -> Matrix:
        if self._shares is None:
            return self._solved(np.array([self._reweighted(each) for each in counts]))
        blocks = row_blocks(self.clusters.count, max(1, _CELLS_AT_ONCE // self._width**2))
        parts = (np.tensordot(counts[:, block], self._shares.of(block), 1) for block in blocks)
        return self._solved(self._shares.without_dummies(functools.reduce(np.add, parts)))

    def _reweighted(self, counts: Array) -> Matrix:
        problem, columns = self._problem, self._columns
        weights = product(problem.weights, counts[self.clusters.values])
        if problem.absorber:
            negligible = 1e-3 * NOTHING * np.array([moments(each, problem.weights)[1] for each in columns])
            problem.absorber.reweighted(weights).absorb(columns := [each.copy() for each in columns], negligible)
        return cross_products(columns, np.sqrt(weights))

    def _solved(self, grams: Array) -> Matrix:
        """The residuals' regression on the columns. A coefficient that moves with a lost direction is missing."""
        whitener, root = self._problem.solution.whitener, self._problem.root
        sizes, directions = np.linalg.eigh(whitener.T @ grams[:, :-1, :-1] @ whitener)
        along = np.einsum("sj,sjd->sd", grams[:, -1, :-1] @ whitener, directions)
        is_lost, moves = sizes < NOTHING, root @ directions
        changes = np.einsum("skd,sd->sk", moves, along / np.where(is_lost, np.inf, sizes))
        unseen = np.einsum("skd,sd->sk", moves**2, is_lost)
        return np.where(unseen > 1e3 * NOTHING * np.square(root).sum(axis=1), np.nan, changes)


def clusters_of(units: Units, count: int, errors: VcovSpec) -> Codes:
    if errors.clusters:
        return by_row(units.clusters(errors.clusters[0]))
    return Codes.of_single_rows(count)


@serial_blas()
def resampled(refits: Refits, errors: VcovSpec, analytic: Covariance, names: Sequence[str]) -> Covariance:
    """`analytic` is the sandwich under the same clusters, which knows what rests on one of them."""
    assert errors.resampling
    count, resampling = refits.clusters.count, errors.resampling
    if count < 2:
        raise EstimationError(f"`{resampling.method}` needs at least two clusters.", errors.span)
    if resampling.method == "jackknife":
        matrix, notes = _jackknife(_collected(refits.without, count, refits.at_once, "jackknife"), names, analytic)
        found = replace(analytic, df=count - 1)
    else:
        draw = functools.partial(_drawn, refits, resampling.seed)
        matrix, notes = _bootstrap(_collected(draw, resampling.reps, refits.at_once, "bootstrap"), names, resampling)
        found = replace(analytic, max_restrictions=min(analytic.max_restrictions, resampling.reps - 1))
    matrix = without(matrix, analytic.is_undefined | np.isnan(np.diag(matrix)))
    description = describe(errors, analytic.clusters)
    return replace(found, dense=matrix, factors=None, description=description, notes=(*analytic.notes, *notes))


def _collected(changes: Callable[[slice], Matrix], count: int, at_once: int, what: str) -> Matrix:
    """The batches do not depend on the threads, so neither does the result."""
    batches = row_blocks(count, at_once)
    size = max(4 * thread_count(), len(batches) // _ROUNDS)
    rounds = [batches[start : start + size] for start in range(0, len(batches), size)]
    shown = with_progress(rounds, lambda each: f"{what}: {each[0].start:,} of {count:,}") if len(rounds) > 1 else rounds
    return np.vstack([part for each in shown for part in parallel_map(changes, each, np.inf)])


def _drawn(refits: Refits, seed: int, draws: slice) -> Matrix:
    count = refits.clusters.count
    generators = (np.random.default_rng([seed, draw]) for draw in range(draws.start, draws.stop))
    return refits.under(
        np.array([np.bincount(each.integers(count, size=count), minlength=count) for each in generators], float)
    )


def _jackknife(changes: Matrix, names: Sequence[str], analytic: Covariance) -> tuple[Matrix, list[str]]:
    count, is_missing = len(changes), np.isnan(changes)
    if (failed := is_missing.all(axis=1)).any() and not np.isnan(analytic.se).all() and len(names):
        cause = f"The jackknife failed: the model cannot be fitted without {failed.sum():,} of its {count:,} clusters."
        raise EstimationError(cause, hint="Use `cluster(...)`, or fewer terms.")
    unexplained = [f"`{name}`" for name in itertools.compress(names, is_missing.any(axis=0) & ~np.isnan(analytic.se))]
    note = f"The jackknife gives no error for {listed(unexplained, 6)}: some cluster is needed for the estimate."
    return (count - 1) / count * changes.T @ changes, [note] if unexplained else []


def _bootstrap(changes: Matrix, names: Sequence[str], resampling: Resampling) -> tuple[Matrix, list[str]]:
    """Each coefficient's variance is over the draws that identify it, if they are more than half."""
    reps, is_known = resampling.reps, ~np.isnan(changes)
    failed = int(np.count_nonzero(~is_known.any(axis=1))) if len(names) else 0
    if 2 * failed >= reps:
        cause = f"The bootstrap failed: {failed:,} of its {reps:,} draws could not be fitted."
        raise EstimationError(cause, hint="Use `cluster(...)` or `robust`, or fewer terms.")
    draws = np.where(2 * is_known.sum(axis=0) > reps, is_known.sum(axis=0), np.nan)
    deviations = np.where(is_known, changes - np.nansum(changes, axis=0) / draws, 0) / np.sqrt(draws - 1)
    notes = [f"{counted(failed, 'draw')} of {reps:,} could not be fitted, and counted for nothing."] if failed else []
    lacking = reps - failed - is_known.sum(axis=0)
    if short := [f"`{name}` ({count:,})" for name, count in zip(names, lacking, strict=True) if count]:
        notes.append(f"Some draws could not identify {listed(short, 6)}; they count for the other coefficients.")
    return deviations.T @ deviations, notes
