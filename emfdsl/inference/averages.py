"""The covariance of averages and predictions, which move with the absorbed effects as well as the coefficients.

With D the effects' dummies, a quantity whose gradient in them is s gains the score d'(D'WD)⁻s times each row's
multiplier, beside that of the coefficients. So it joins the model's own sandwich as one more column, and every kind of
errors applies to it. All of this is done among the effects' levels, and that column is never written out.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy  # loads each submodule when it is first used

from emfdsl.compiler.sample import by_row
from emfdsl.data.resources import shortage
from emfdsl.errors import EstimationError
from emfdsl.inference.covariance import Covariance, Piecewise, covariance, ways_of
from emfdsl.inference.factored import Factored
from emfdsl.inference.identification import MOST, BlindSpot
from emfdsl.inference.sandwich import Sandwich, Summing, cells_of
from emfdsl.language.options import VcovSpec
from emfdsl.numerics.absorb import Projection, Sparse
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.numerics.sums import group_sums

PIECE = 256  # quantities whose errors are made together
_BLOCK_CELLS = 1 << 22


@dataclass(frozen=True)
class EffectGradients:
    """Of some quantities in the absorbed effects, as combinations of a few gradients that they share."""

    projection: Projection
    dispersion: float  # the variance of iid errors, at a weight of one
    mix: Sparse  # quantities by those gradients
    shared: Sparse  # those gradients by the effects' levels

    def mapped(self, jacobian: Matrix) -> "EffectGradients":
        return replace(self, mix=scipy.sparse.csr_array(jacobian) @ self.mix)

    def fewest(self) -> tuple[Sparse, Sparse]:
        """A mix and shared gradients with the same product, and no more of those than are needed."""
        used = np.unique(self.mix.indices)
        if len(used) <= self.mix.shape[0]:
            return self.mix[:, used], self.shared[used]
        return scipy.sparse.eye_array(self.mix.shape[0], format="csr"), self.mix @ self.shared

    def condensed(self) -> Matrix:
        """A row for each quantity, with the rank of their gradients, and about the size of the error that they add."""
        mix, shared = self.fewest()
        triangle = np.asarray(np.linalg.qr(self.projection.standardised(shared.T.toarray()), mode="r"))
        return mix @ triangle.T * self.dispersion**0.5


@dataclass(frozen=True)
class Gradients:
    """Of averages, or predictions."""

    coefficients: Matrix
    direct: Matrix | None  # those of the same effect on the index, without whose error an effect on the mean has none
    effects: EffectGradients | None = None

    def mapped(self, jacobian: Matrix) -> "Gradients":
        effects = self.effects and self.effects.mapped(jacobian)
        return Gradients(jacobian @ self.coefficients, None if self.direct is None else jacobian @ self.direct, effects)

    def covariance(self, found: Covariance, sandwich: Sandwich, errors: VcovSpec) -> Covariance:
        """`found` is that of the coefficients."""
        if self.effects and self.effects.fewest()[1].shape[0] > 2 * PIECE:
            combine = functools.partial(self._of_combinations, found, sandwich, errors)
            return Piecewise(combine, len(self.coefficients), PIECE)
        return self._at_once(found, sandwich, errors)

    def _of_combinations(self, found: Covariance, sandwich: Sandwich, errors: VcovSpec, jacobian: Matrix) -> Covariance:
        return self.mapped(jacobian)._at_once(found, sandwich, errors)

    def _at_once(self, found: Covariance, sandwich: Sandwich, errors: VcovSpec) -> Covariance:
        jacobian = self.coefficients
        rests_on_one_cluster = (
            self.direct is not None and bool(found.blind_spots) and found.mapped(self.direct).rests_on_one_cluster
        )
        if self.effects and self.effects.mix.nnz:
            mix, shared = self.effects.fewest()
            found = _joined(found, sandwich, errors, self.effects, shared)
            jacobian = np.hstack([jacobian, mix.toarray()])
        # Every dummy and effect touches an average a little, through the level of the index.
        spots = tuple(replace(spot, tolerated=MOST) for spot in found.blind_spots)
        averaged = replace(found, blind_spots=spots).mapped(jacobian)
        return replace(averaged, undefined=averaged.is_undefined | rests_on_one_cluster)


def _joined(
    found: Covariance, sandwich: Sandwich, errors: VcovSpec, effects: EffectGradients, gradients: Sparse
) -> Covariance:
    """Of the coefficients, and then of the effects' part of a quantity with each of these gradients."""
    count, projection = gradients.shape[0], effects.projection
    if cause := shortage(count * (projection.levels + count)):
        raise EstimationError(
            f"The errors of {count:,} estimates need the effects' {projection.levels:,} levels each. {cause}",
            hint="Ask for fewer groups or values at once.",
        )
    sums = gradients.T.toarray()
    loadings = projection.solved(sums)
    spread = Factored.of(gradients @ loadings)  # under iid errors of variance one
    joined = replace(
        sandwich,
        bread=scipy.linalg.block_diag(sandwich.bread, np.eye(count)),
        classical=Factored.of(sandwich.classical).beside(spread.times(effects.dispersion)),
        summing=_SummingEffects(projection.design, loadings),
        regressors=(),
    )
    both = covariance(joined, replace(errors.analytic, lags=found.lags), ())
    nothing = Factored.of_root(np.zeros((count, 0)))
    spots = [BlindSpot(x.whole.beside(spread), x.unseen.beside(nothing), x.cluster) for x in found.blind_spots]
    spots += _of_levels_within_clusters(sandwich, errors, projection, sums, spread)
    if errors != errors.analytic:
        drawn = errors.name if errors.resampling else "wild bootstrap"
        note = f"These lean on the absorbed effects, which the {drawn} does not draw: their errors and tests are plain."
        found = replace(found, description=both.description, notes=(*both.notes, note), draws=None)
    return replace(
        found,
        dense=None,
        factors=both.factored,
        classical=both.classical,
        undefined=np.append(found.is_undefined, np.zeros(count, bool)),
        blind_spots=tuple(spots),
    )


def _of_levels_within_clusters(
    sandwich: Sandwich, errors: VcovSpec, projection: Projection, sums: Matrix, spread: Factored
) -> list[BlindSpot]:
    """The dummy of a level that lies within one cluster is blind, absorbed or not."""
    root, spots = sandwich.regressors[0].root, []
    whole, nothing = Factored.of_root(root).beside(spread), Factored.of_root(root[:, :0])
    for name, clusters in ways_of(sandwich, errors).items():
        if clusters is None:
            continue
        standardised = projection.standardised(sums)
        for effect, levels in zip(projection.absorbed, projection.levels_by_effect, strict=True):
            codes = by_row(effect.codes)
            levels_of_cells = codes.values[codes.crossed(by_row(clusters)).representatives()]
            is_within = np.tile(np.bincount(levels_of_cells) == 1, effect.parameters // codes.count)
            if len(unseen := standardised[levels][is_within]):
                spots.append(BlindSpot(whole, nothing.beside(Factored.of(unseen.T @ unseen)), name))
    return spots


@dataclass(frozen=True)
class _SummingEffects(Summing):
    """After the columns that it is given come the effects' dummies times each column of the loadings."""

    design: Sparse  # rows by levels
    loadings: Matrix

    def cell_meat(self, columns: Sequence[Floats], multiplier: Floats, together: Sequence[Codes]) -> Matrix:
        cells = cells_of(together)
        if cells is None:
            given = np.array([column * multiplier for column in columns])
        else:
            given = group_sums(columns, cells, multiplier)
        return self._squares(given, self._by_level(multiplier, cells))

    def by_period(self, columns: Sequence[Floats], multiplier: Floats, periods: Codes) -> Matrix:
        of_effects = self._by_level(multiplier, periods) @ self.loadings
        return np.vstack([group_sums(columns, periods, multiplier), of_effects.T])

    def by_unit(self, columns: Sequence[Floats], multiplier: Floats) -> Iterator[Floats]:
        if cause := shortage(len(multiplier) * self.loadings.shape[1]):
            raise EstimationError(f"`nw` needs each row's scores. {cause}", hint="Use `cluster(...)` or `dk`.")
        yield from super().by_unit(columns, multiplier)
        yield from (multiplier * (self.design @ each) for each in self.loadings.T)

    def _by_level(self, multiplier: Floats, cells: Codes | None) -> Sparse:
        """Cells, or rows, by levels: the sums of the dummies' scores."""
        rows = np.arange(len(multiplier))
        return scipy.sparse.csr_array((multiplier, (rows if cells is None else cells.values, rows))) @ self.design

    def _squares(self, given: Array, by_level: Sparse) -> Matrix:
        count = by_level.shape[0]
        given, size = given.reshape(-1, count), max(1, _BLOCK_CELLS // count)
        blocks = np.split(self.loadings, range(size, self.loadings.shape[1], size), axis=1)
        own = self.loadings.T @ np.hstack([by_level.T @ (by_level @ each) for each in blocks])
        cross = (by_level.T @ given.T).T @ self.loadings
        return np.block([[given @ given.T, cross], [cross.T, own]])
