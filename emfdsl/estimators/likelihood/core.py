"""Maximum likelihood, as in Stata's `ml`.

A model gives each row's log-likelihood and its derivatives in a few linear indices. Everything else is done here: the
chain rule, the maximising, what has no finite estimate, and the scores from which every covariance is made.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from emfdsl.compiler.columns import INTERCEPT, Column, lay_out
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.errors import EstimationError, counted, listed
from emfdsl.estimators.glm.families import Family
from emfdsl.estimators.linear.fitted import dropped_columns
from emfdsl.estimators.linear.regression import collinearity_notes, uncentring
from emfdsl.estimators.linear.workspace import Rules, Workspace
from emfdsl.inference.identification import Regressors
from emfdsl.inference.sandwich import RowUnits, Sandwich
from emfdsl.inference.tests import information_criteria
from emfdsl.language.conventions import Twins, of_likelihood
from emfdsl.language.nodes import Node
from emfdsl.language.options import RESAMPLED, OptionRule, in_stata, standard
from emfdsl.language.terms import Terms
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import UNWEIGHTED, Array, Floats, Matrix
from emfdsl.numerics.least_squares import solve
from emfdsl.numerics.newton import Derivatives, maximise_smooth
from emfdsl.numerics.sums import Columns, combination, tile_products
from emfdsl.numerics.threads import parallel_map, row_blocks
from emfdsl.postestimation.estimate import Estimate
from emfdsl.postestimation.index import LinearPredictor

_BLOCK_CELLS = 1 << 17
_THINNED_ROWS = 10_000  # on which a large sample's start is found
_ITERATIONS, _ROUNDS = 35, 4  # in so many steps, a chance that tends to zero gets there
_TOLERANCE = 1e-15  # of the last step's squared length, in the errors that a single row would give
_FLAT = 1e-10  # of the largest curvature


@dataclass(frozen=True)
class Basis:
    """One equation's independent columns. Its parameters are coordinates in which those are orthonormal."""

    sample: Sample
    written: list[Column]
    columns: list[Column]
    notes: list[str]
    values: Columns
    whitener: Matrix  # carries the parameters to the coefficients of `values`
    to_written: Matrix  # and to those of the columns as written
    weights: Floats  # with a mean of one over the observations

    @classmethod
    def of(cls, design: Design, terms: Terms, sample: Sample, has_cuts: bool = False) -> "Basis":
        """With cut points there is no intercept among the columns, though it is still taken out of them."""
        terms = replace(terms, intercept=terms.intercept or has_cuts)
        workspace = Workspace(sample, (), design.settings.weights, terms.intercept, rules=Rules.of(design.settings))
        written, notes = lay_out(terms, sample)
        written = written[has_cuts:]
        prepared, zeros = workspace.prepare(written), np.zeros(len(sample))
        found = solve(
            [x.values for x in prepared], zeros, workspace.weights, np.array([x.negligible for x in prepared])
        )
        notes += collinearity_notes(written, found.kept, workspace)
        columns, scale = [written[j] for j in found.kept], math.sqrt(workspace.mean_weight * workspace.observations)
        to_written = uncentring(workspace, [INTERCEPT] * has_cuts + columns)[:, has_cuts:] @ found.root * scale
        weights = workspace.weights / workspace.mean_weight
        return cls(sample, written, columns, notes, found.basis, found.whitener * scale, to_written, weights)

    def __len__(self) -> int:
        return len(self.columns)

    def fit_to(self, target: Floats) -> Array:
        """The parameters of least squares."""
        weighted = target * self.weights if len(self.weights) else target
        return self.whitener.T @ np.array([x @ weighted for x in self.values]) / self.sample.observations

    def index(self, parameters: Array) -> Floats:
        return combination(self.values, self.whitener @ parameters, len(self.sample))

    def orthonormal(self) -> "Basis":
        """The same, with `values` that are one matrix and need no whitening."""
        values = np.empty((len(self), len(self.sample)))
        for own, parameters in zip(values, np.eye(len(self)), strict=True):
            own[:] = self.index(parameters)
        return replace(self, values=values, whitener=np.eye(len(self)))

    def predictor(self, outcome: Node, **fields: Any) -> LinearPredictor:
        dropped = dropped_columns(self.written, self.columns)
        return LinearPredictor(self.sample, outcome, self.columns, dropped=dropped, **fields)


class Index(NamedTuple):
    """The parameters from `first` on, times a basis. With no basis it is one parameter, the same in every row."""

    first: int
    basis: Basis | None = None

    @property
    def places(self) -> slice:
        return slice(self.first, self.first + (1 if self.basis is None else len(self.basis)))


class Local(NamedTuple):
    """For some rows: the log-likelihood, its derivative in each index, and minus its second derivatives by pairs."""

    loglik: Array
    scores: Sequence[Array]
    information: Mapping[tuple[int, int], Array]  # the later index first


class Stratum(NamedTuple):
    """Consecutive rows whose likelihood has one form, such as the censored ones."""

    rows: slice
    indices: Sequence[Index]
    local: Callable[..., Local]  # of a slice of the rows, and then of each index's values there


def binary(family: Family, side: int, rows: slice, index: Array) -> Local:
    """The likelihood of successes or, on the side -1, of failures."""
    loglik, score, curvature = family.of_success(side * index)
    return Local(loglik, (side * score,), {(0, 0): curvature})


def by_stratum(sample: Sample, strata: Array, count: int) -> tuple[Sample, list[slice]]:
    """The sample in the order of its rows' strata, and where each of those lies."""
    codes = Codes(strata.astype(np.int32, copy=False), np.bincount(strata, minlength=count))
    return sample.selected(codes.order()), list(itertools.starmap(slice, itertools.pairwise(codes.starts().tolist())))


@dataclass(frozen=True)
class Likelihood:
    strata: Sequence[Stratum]
    weights: Floats
    size: int  # of the parameters

    @np.errstate(all="ignore")  # where parameters run off
    def maximise(self, start: Array) -> "Maximum":
        if (step := self._rows // _THINNED_ROWS) >= 4:
            rough, has_converged = maximise_smooth(functools.partial(self.at, step=step), start, 12, 1e-2)
            start = rough.parameters if has_converged else start
        tolerance = _TOLERANCE * max(self._rows, 100)
        for _ in range(_ROUNDS):
            point, has_converged = maximise_smooth(self.at, start, _ITERATIONS, tolerance)
            if not np.isfinite(point.information).all():
                break
            sizes, directions = np.linalg.eigh(point.information)
            is_flat = (
                np.zeros(self.size, bool) if has_converged else np.abs(sizes) < _FLAT * max(sizes[-1], self._rows / 1e3)
            )
            sizes, curved, start = sizes[~is_flat], directions[:, ~is_flat], point.parameters
            if (sizes > 0).all() and np.sum((point.scores[0] @ curved) ** 2 / sizes) < 1e-8 + tolerance:
                return Maximum(self, point, curved / sizes @ curved.T, directions[:, is_flat])
        raise NoMaximumError(point.parameters)

    def at(self, parameters: Array, step: int = 1) -> Derivatives:
        """With a `step`, from every so many rows. The scores are added up."""
        natural = self._whitener @ parameters

        @np.errstate(all="ignore")  # a step that is too long shows in the likelihood, and is halved
        def of_block(block: tuple[Stratum, slice]) -> tuple[float, Array, Matrix]:
            tiles, weights, local = self._evaluated(natural, *block)
            gradient, information = np.zeros(self.size), np.zeros((self.size, self.size))
            places = [index.places for index in block[0].indices]
            for own, tile, score in zip(places, tiles, local.scores, strict=True):
                gradient[own] += _summed(tile, _times(score, weights), None)[:, 0]
            for (a, b), curvature in local.information.items():
                part = _summed(tiles[a], _times(curvature, weights), tiles[b])
                information[places[a], places[b]] += part
                information[places[b], places[a]] += part.T if a != b else 0
            loglik, count = _times(local.loglik, weights).sum(), len(local.loglik)
            share = (block[1].stop - block[1].start) / count
            return loglik * share, gradient * share, information * share

        logliks, gradients, parts = zip(
            *parallel_map(of_block, self._blocks(step), 20 * self._rows / step), strict=True
        )
        loglik, whitener = float(np.sum(logliks)), self._whitener
        gradient, information = np.sum(gradients, axis=0) @ whitener, whitener.T @ np.sum(parts, axis=0) @ whitener
        return Derivatives(
            parameters, loglik if np.isfinite(information).all() else -math.inf, gradient[None], information
        )

    def scores(self, parameters: Array) -> Matrix:
        """Parameters by rows."""
        scores, natural = np.zeros((self.size, self._rows)), self._whitener @ parameters

        @np.errstate(all="ignore")
        def of_block(block: tuple[Stratum, slice]) -> None:
            (tiles, weights, local), own = self._evaluated(natural, *block), scores[:, block[1]]
            for index, tile, score in zip(block[0].indices, tiles, local.scores, strict=True):
                own[index.places] += _times(score, weights) * (1 if tile is None else tile)
            own[:] = self._whitener.T @ own

        parallel_map(of_block, self._blocks(1), 20 * self._rows)
        return scores

    @property
    def _rows(self) -> int:
        return self.strata[-1].rows.stop

    @functools.cached_property
    def _whitener(self) -> Matrix:
        matrix = np.eye(self.size)
        for index in (index for stratum in self.strata for index in stratum.indices):
            matrix[index.places, index.places] = 1 if index.basis is None else index.basis.whitener
        return matrix

    def _blocks(self, step: int) -> Iterator[tuple[Stratum, slice]]:
        size = step * max(1024, _BLOCK_CELLS // max(8, self.size))
        for stratum in self.strata:
            if count := stratum.rows.stop - stratum.rows.start:
                own = max(1, min(step, count // 200))  # a small stratum is not thinned
                yield from ((stratum, slice(x.start, x.stop, own)) for x in row_blocks(count, size, stratum.rows.start))

    def _evaluated(self, natural: Array, stratum: Stratum, rows: slice) -> tuple[list[Matrix | None], Floats, Local]:
        count = len(range(self._rows)[rows])
        bases = {id(index.basis): index.basis for index in stratum.indices if index.basis is not None}
        made = {key: np.reshape([x[rows] for x in basis.values], (-1, count)) for key, basis in bases.items()}
        tiles = [made.get(id(index.basis)) for index in stratum.indices]
        values = (
            natural[index.first] if tile is None else natural[index.places] @ tile
            for index, tile in zip(stratum.indices, tiles, strict=True)
        )
        return tiles, self.weights[rows], stratum.local(rows, *values)


def _times(values: Array, weights: Floats) -> Array:
    return values * weights if len(weights) else values


def _summed(left: Matrix | None, middle: Array, right: Matrix | None) -> Matrix:
    """Over the rows. None stands for a column of ones."""
    if left is None:
        return np.reshape(middle.sum() if right is None else right @ middle, (1, -1))
    if right is None:
        return (left @ middle)[:, None]
    return tile_products(left, middle) if left is right else (left * middle) @ right.T


class NoMaximumError(EstimationError):
    def __init__(self, parameters: Array) -> None:
        hint = "Look for wild outliers, or for terms that predict the outcome all but perfectly."
        super().__init__("The likelihood reached no maximum.", hint=hint)
        self.parameters = parameters

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.parameters,)


@dataclass(frozen=True)
class Maximum:
    """Or the likelihood's limit, where it goes on rising as the parameters run off in the `flat` directions."""

    likelihood: Likelihood
    point: Derivatives
    inverse: Matrix  # of the information, in the other directions
    flat: Matrix

    def shifted(self, constant: float) -> "Maximum":
        """With what the model left out of the log-likelihood."""
        return replace(self, point=self.point._replace(loglik=self.point.loglik + constant))

    def are_infinite(self, jacobian: Matrix) -> Array:
        """Of some functions of the parameters."""
        return np.linalg.norm(jacobian @ self.flat, axis=1) > 1e-5 * np.linalg.norm(jacobian, axis=1)

    def estimate(
        self, title: str, sample: Sample, values: Mapping[str, float], jacobian: Matrix, auxiliary: int = 0
    ) -> Estimate:
        """`values` are functions of the parameters, of which the last are `auxiliary`. Infinite ones are left out."""
        if sample.observations <= self.likelihood.size:
            counts = counted(sample.observations, "row"), counted(self.likelihood.size, "parameter")
            raise EstimationError("{} cannot identify {} and their errors.".format(*counts), hint="Use fewer terms.")
        names, is_finite = np.array(list(values)), ~self.are_infinite(jacobian)
        lost = listed(f"`{name}`" for name in names[~is_finite])
        if not is_finite[: len(names) - auxiliary].any() or not is_finite[len(names) - auxiliary :].all():
            cause = f"The outcome is perfectly predicted (separation), so {lost or 'the model'} has no estimate."
            raise EstimationError(cause, hint="Check whether the outcome was made from a regressor.")
        note = (
            f"No finite estimate exists for {lost}: some rows' outcomes are perfectly predicted (separation). "
            "The others are the likelihood's limit. To predict, merge the levels or leave out the rows concerned."
        )
        jacobian, point = jacobian[is_finite], self.point
        return Estimate(
            title=title,
            names=names[is_finite].tolist(),
            coefficients=np.array(list(values.values()))[is_finite],
            sandwich=self.sandwich(sample, jacobian),
            sample=sample,
            auxiliary=auxiliary,
            statistics=information_criteria(point.loglik, self.likelihood.size, sample.observations),
            shown={"loglik": "Log-likelihood"},
            notes=[note] if lost else [],
        )

    def sandwich(self, sample: Sample, jacobian: Matrix) -> Sandwich:
        bread, rows, weights = jacobian @ self.inverse, len(sample), self.likelihood.weights
        indices = {x.first: x for stratum in self.likelihood.strata for x in stratum.indices}.values()
        scale = sample.observations**-0.5
        return Sandwich(
            bread=bread,
            columns=Lazy(functools.partial(self.likelihood.scores, self.point.parameters), self.likelihood.size),
            multiplier=np.ones(rows),
            classical=bread @ jacobian.T,
            units=RowUnits(sample),
            parameters=1,  # so the only corrections are n/(n − 1) and G/(G − 1)
            frequencies=sample.weights(sample.frequencies),
            regressors=tuple(
                Regressors(x.basis.values, x.basis.whitener * scale, jacobian[:, x.places] * scale, weights)
                for x in indices
                if x.basis is not None and len(x.basis.sample) == rows
            ),
            uses_t=False,
        )


class Lazy(Sequence[Floats]):
    """Each row's scores, which classical errors do not need."""

    def __init__(self, make: Callable[[], Matrix], count: int) -> None:
        self._make, self._count = functools.cache(make), count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, place: Any) -> Any:
        return self._make()[place]


def against_shares(estimate: Estimate, totals: Array) -> Estimate:
    """With McFadden's R², against the model that gives every row the levels' shares of these totals."""
    null = float(totals @ np.log(totals / totals.sum()))
    statistics = {"null_loglik": null, "pseudo_r2": 1 - estimate.statistics["loglik"] / null}
    shown = estimate.shown | {"pseudo_r2": "Pseudo R² (McFadden)"}
    return replace(estimate, statistics=estimate.statistics | statistics, shown=shown)


def totals_of(strata: Sequence[slice], weights: Floats = UNWEIGHTED) -> Array:
    return np.array([weights[rows].sum() if len(weights) else rows.stop - rows.start for rows in strata], float)


def options_of(stata: str, *names: str) -> tuple[OptionRule, ...]:
    """These models follow Stata's rules already."""
    errors = ("iid", "robust", "cluster", "nw", "dk", "conley", *RESAMPLED)
    twin = in_stata(Twins(of_likelihood(stata)))
    return (*standard(*errors, "weights", "frequencies", "collinearity", *names), twin)
