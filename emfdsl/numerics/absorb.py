"""Absorbing effects: the residuals of columns on any number of intercepts and slopes by group.

The largest effect is projected out exactly, group by group, from rows that hold each of its groups
together. What remains is a small system in the other effects' levels. Columns that are split by
cluster are too many to absorb row by row, so `Projection` works in the space of the levels alone.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # loads each submodule when it is first used

from emfdsl.errors import EstimationError
from emfdsl.numerics.by_group import Direction, orthogonal_directions, project_out, raw_coefficients, run_blocks
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Floats, Matrix, Rows
from emfdsl.numerics.schur import Schur, Solver, not_converged
from emfdsl.numerics.sums import Columns, add_by_group, moments, product, subtract_by_group
from emfdsl.numerics.threads import BLOCK_ROWS, parallel_map

Sparse = Any

_TOLERANCE = 1e-9  # of a column's error, relative to its length
_MOST_ROUNDS = 100
_MOST_LEVERAGE_LEVELS = 4000
_UNWANTED = np.empty(0)
_PROJECTION_TOLERANCE = 1e-10  # of a projection's error, relative to the column's length


class Absorbed(NamedTuple):
    """One effect: its groups, and a loading for its intercept (`UNWEIGHTED`, first) and for each slope."""

    codes: Codes
    loadings: Sequence[Floats]

    @property
    def has_intercept(self) -> bool:
        return not len(self.loadings[0])

    @property
    def parameters(self) -> int:
        return self.codes.count * len(self.loadings)


class Absorber:
    def __init__(self, effects: Sequence[Absorbed], starts: Rows, weights: Floats) -> None:
        """`starts` bounds the runs of rows that are the groups of the first effect."""
        self._starts, self._weights, self._rows = starts, weights, int(starts[-1])
        self._absorbed = effects
        self._effects = [orthogonal_directions(*effect, weights) for effect in effects]
        self._main = self._effects[0]
        self._rest = [direction for effect in self._effects[1:] for direction in effect]
        self._weighted_loadings = [product(weights, direction.loading) for direction in self._rest]
        ends = np.cumsum([direction.codes.count for direction in self._rest], dtype=int).tolist()
        self._levels = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
        self._size = ends[-1] if ends else 0
        self._blocks = [
            (slice(starts[block.start], starts[block.stop - 1]), starts[block] - starts[block.start])
            for block in run_blocks(starts, max(BLOCK_ROWS, 8 * self._size))
        ]
        self._solver: Solver | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_solver": None}  # a sparse factor cannot be pickled, and can be made again

    @property
    def starts(self) -> Rows:
        return self._starts

    @property
    def weights(self) -> Floats:
        return self._weights

    @property
    def effects(self) -> Sequence[Absorbed]:
        return self._absorbed

    @property
    def smaller_directions(self) -> list[Direction]:
        return self._rest

    def reweighted(self, weights: Floats) -> "Absorber":
        return self if weights is self._weights else Absorber(self._absorbed, self._starts, weights)

    def taken(self, rows: Rows) -> "Absorber":
        """For some of the rows, in their order."""

        def of_rows(values: Floats) -> Floats:
            return values[rows] if len(values) else values

        effects = [Absorbed(each.codes.take(rows), list(map(of_rows, each.loadings))) for each in self._absorbed]
        starts = effects[0].codes.run_starts()
        assert starts is not None
        return Absorber(effects, starts, of_rows(self._weights))

    def rectangles(self, rows: Rows) -> Array:
        """Some sets of four of these rows, a, b, c and d, such that (a - b) - (c - d) is free of every effect.

        With firms and years, they are two firms in the same two years. No row is in more than four sets.
        """
        if not self._rest or any(len(each.loadings) > 1 or not each.has_intercept for each in self._absorbed):
            return np.empty((4, 0), int)
        main, *rest = (each.codes.values for each in self._absorbed)
        first, second = rows[:-1], rows[1:]
        within = main[first] == main[second]
        first, second = first[within], second[within]
        levels = np.array([codes[each] for codes in rest for each in (first, second)])
        order = np.lexsort(levels)
        levels = levels.take(order, axis=1)
        alike = (levels[:, :-1] == levels[:, 1:]).all(axis=0)
        upper, lower = order[:-1][alike], order[1:][alike]
        return np.array([first[upper], second[upper], first[lower], second[lower]])

    @property
    def solver(self) -> Solver:
        if self._solver is None:
            nanoseconds = self._rows * (1.0 * len(self._main) + 1.2 * len(self._rest)) + 30_000
            self._solver = Solver(self.schur(), lambda vectors: self.sweep(None, -vectors)[0], nanoseconds)
        return self._solver

    def schur(self) -> Schur:
        return Schur(self._starts, self._main, self._rest, self._weights)

    def absorb(self, columns: Columns, negligible: Array) -> Matrix:
        """Replace the columns by their residuals, and return their coefficients on the smaller effects."""
        sums, squares = self.sweep(columns, None)
        if not self._rest:
            return sums

        def sweep(active: Array, step: Matrix) -> tuple[Matrix, Array]:
            return self.sweep([columns[j] for j in active.tolist()], step)

        return settle(self.solver, sweep, sums, squares, negligible)

    def decompose(self, total: Floats) -> list[list[Array]]:
        """For a sum of effects, one solution: each effect's coefficients by group, for each of its loadings."""
        rest = self.absorb([total.copy()], np.array([1e-26 * moments(total, self._weights)[1]]))[0]
        remainder = total.copy()
        for direction, levels in zip(self._rest, self._levels, strict=True):
            subtract_by_group(direction.codes.values, rest[levels], direction.loading, remainder)
        by_direction = []
        for direction in self._main:
            by_run, by_group = np.empty((2, len(self._starts) - 1))
            project_out(self._starts, direction.loading, self._weights, remainder, by_run)
            by_group[direction.codes.values[self._starts[:-1]]] = by_run
            by_direction.append(by_group)
        pieces = iter(by_direction + [rest[levels] for levels in self._levels])
        return [raw_coefficients(effect, [next(pieces) for _ in effect]) for effect in self._effects]

    def leverage(self) -> Floats:
        """Each row's d'(D'WD)⁻d, where D holds every effect's columns."""
        leverage = np.zeros(self._rows)
        for main in self._main:
            leverage += product(main.inverse_squares()[main.codes.values], main.loading, main.loading)
        for orthonormal in self.orthonormal_rest():
            leverage += orthonormal**2
        return leverage

    def main_variances(self) -> Array:
        """The inverse of each total weight in the largest effect's groups."""
        return self._main[0].inverse_squares()

    def orthonormal_rest(self) -> Iterator[Floats]:
        """A basis of what the smaller effects add to the largest."""
        if self._size > _MOST_LEVERAGE_LEVELS:
            raise EstimationError(
                f"Leverage cannot be computed for {self._size:,} levels beside the largest effect's.",
                hint=f"The limit is {_MOST_LEVERAGE_LEVELS:,}. Do without hc2, hc3 and intervals of predictions.",
            )
        for coefficients in self.solver.inverse_root() if self._rest else ():
            orthonormal = np.zeros((1, self._rows))
            self.sweep(orthonormal, coefficients[None])
            yield orthonormal[0]

    def sweep(self, columns: Columns | None, step: Matrix | None) -> tuple[Matrix, Array]:
        """Take `step` times the smaller effects, then the largest effect, out of the columns (None: zeros).

        Returns each column's weighted sums over the smaller effects' levels, and its sum of squares.
        """
        count = len(step) if step is not None else len(columns)  # type: ignore[arg-type]
        step = None if step is None else np.ascontiguousarray(step)

        def of_block(block: tuple[slice, Rows]) -> tuple[Matrix, Array]:
            rows, starts = block
            sums, squares, weights = np.zeros((count, self._size)), np.empty(count), self._weights[rows]
            rest = [
                (direction.codes.values[rows], direction.loading[rows], weighted[rows], levels)
                for direction, weighted, levels in zip(self._rest, self._weighted_loadings, self._levels, strict=True)
            ]
            for j in range(count):
                values = np.zeros(starts[-1]) if columns is None else columns[j][rows]
                if step is not None:
                    for codes, loading, _, levels in rest:
                        subtract_by_group(codes, step[j, levels], loading, values)
                for main in self._main:
                    project_out(starts, main.loading[rows], weights, values, _UNWANTED)
                for codes, _, weighted, levels in rest:
                    add_by_group(codes, values, weighted, sums[j, levels])
                squares[j] = moments(values, weights)[1]
            return sums, squares

        sums, squares = zip(*parallel_map(of_block, self._blocks, self._rows * count), strict=True)
        return sum(sums[1:], sums[0]), sum(squares[1:], squares[0])


def settle(
    solver: Solver,
    sweep: Callable[[Array, Matrix], tuple[Matrix, Array]],
    sums: Matrix,
    squares: Array,
    negligible: Array,
) -> Matrix:
    """Solve for the smaller effects and `sweep` them out of the columns that are still active, until none is.

    Convergence is judged on the residuals themselves, whatever the solver claims. A column is
    also done once its sum of squares is `negligible`: the effects explain it wholly.
    """
    coefficients, active = np.zeros_like(sums), np.flatnonzero(squares > negligible)
    for _ in range(_MOST_ROUNDS):
        if not len(active):
            return coefficients
        step = solver.solve(sums[active], _TOLERANCE**2 * squares[active])
        coefficients[active] += step
        sums[active], squares[active] = sweep(active, step)
        unsettled = solver.error(sums[active]) > _TOLERANCE**2 * squares[active]
        active = active[unsettled & (squares[active] > negligible[active])]
    raise not_converged()


class Projection:
    """With D the effects' columns, a'WD (D'WD)⁻ D'Wb needs of a and b only their sums over the levels."""

    def __init__(self, absorber: Absorber) -> None:
        self._effects, self.absorbed = absorber._effects, absorber.effects
        main, *others = self._effects
        rest = [direction for effect in others for direction in effect]
        self._absorber, self._weights, self._directions = absorber, absorber.weights, [*main, *rest]
        self._main_inverse = np.concatenate([direction.inverse_squares() for direction in main])[:, None]
        self.levels = sum(direction.codes.count for direction in self._directions)
        overlaps = [self.sums(direction.loading, direction.codes)[: len(self._main_inverse)] for direction in rest]
        self._overlap = scipy.sparse.hstack(overlaps, format="csr") if rest else None

    @property
    def levels_by_effect(self) -> list[slice]:
        ends = np.cumsum([0, *(len(effect) * effect[0].codes.count for effect in self._effects)])
        return [slice(*pair) for pair in itertools.pairwise(ends)]

    @functools.cached_property
    def design(self) -> Sparse:
        """D itself: rows by levels."""
        return self._side_by_side([(each.codes.values, each.loading) for each in self._directions])

    def design_of(self, loadings: Sequence[tuple[Array, Floats]]) -> Sparse:
        """The same for other rows, given their groups and what they multiply, for each intercept and slope."""
        written, made = iter(loadings), list[tuple[Array, Floats]]()
        for effect in self._effects:
            earlier: list[Floats] = []
            for direction, (codes, raw) in zip(effect, written, strict=False):
                if len(raw):
                    taken = sum(product(share[codes], x) for share, x in zip(direction.shares, earlier, strict=True))
                    raw = (raw - taken) * (direction.squares[codes] > 0)
                earlier.append(raw)
                made.append((codes, raw))
        return self._side_by_side(made)

    def _side_by_side(self, loadings: Sequence[tuple[Array, Floats]]) -> Sparse:
        tables = []
        for direction, (codes, loading) in zip(self._directions, loadings, strict=True):
            entries = (loading if len(loading) else np.ones(len(codes)), codes, np.arange(len(codes) + 1))
            tables.append(scipy.sparse.csr_array(entries, shape=(len(codes), direction.codes.count)))
        return scipy.sparse.hstack(tables, format="csr")

    def standardised(self, sums: Matrix) -> Matrix:
        """Sums over the levels, as they would be if each level's column had a sum of squares of one."""
        return sums * np.sqrt(np.concatenate([each.inverse_squares() for each in self._directions]))[:, None]

    def solved(self, sums: Matrix) -> Matrix:
        """The `coefficients` for sums of any size."""
        sizes = np.linalg.norm(self.standardised(sums), axis=0)
        sizes[sizes == 0] = 1
        return self.coefficients(sums / sizes, 1.0) * sizes

    def sums(self, column: Floats, groups: Codes) -> Sparse:
        """Levels by groups: D'W times the column's part in each group."""
        tables = []
        for direction in self._directions:
            values = product(column, self._weights, direction.loading)
            cells = (values if len(values) else np.ones(len(groups.values)), (direction.codes.values, groups.values))
            tables.append(scipy.sparse.csr_array(cells, shape=(direction.codes.count, groups.count)))
        return scipy.sparse.vstack(tables, format="csr")

    def coefficients(self, sums: Matrix, squares: float) -> Matrix:
        """Levels by columns: (D'WD)⁻ times the sums of columns whose sum of squares is about `squares`."""
        of_main, of_rest = np.split(sums, [len(self._main_inverse)])
        main = self._main_inverse * of_main
        if self._overlap is None:
            return main
        right = np.ascontiguousarray((of_rest - self._overlap.T @ main).T)
        rest = self._absorber.solver.solve(right, np.full(len(right), _PROJECTION_TOLERANCE**2 * squares)).T
        return np.concatenate([main - self._main_inverse * (self._overlap @ rest), rest])
