"""Averages of a model's predictions and slopes over its sample, with their gradients in the coefficients."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy  # loads each submodule when it is first used

from emfdsl.compiler.columns import Column, Part, fill
from emfdsl.compiler.sample import Sample
from emfdsl.expressions.scope import Scope
from emfdsl.expressions.slopes import slope
from emfdsl.language.nodes import Node
from emfdsl.numerics.absorb import Sparse
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import UNWEIGHTED, Array, Floats, Matrix
from emfdsl.numerics.sums import Columns, combination, group_sums, product
from emfdsl.postestimation.fit import Fit
from emfdsl.postestimation.index import LinearPredictor, Link, log_base


@dataclass(frozen=True)
class Averages:
    """One for each group, with its gradients. They add and subtract as numbers do."""

    table: Matrix  # groups by: the average, its gradient in the coefficients, and that of the same effect on the index
    of_effects: tuple[tuple[float, Sparse], ...] = ()  # multiples of gradients in absorbed effects: groups by levels

    def __add__(self, other: "Averages") -> "Averages":
        return Averages(self.table + other.table, self.of_effects + other.of_effects)

    def __sub__(self, other: "Averages") -> "Averages":
        return self + other * -1.0

    def __mul__(self, factor: float) -> "Averages":
        return Averages(self.table * factor, tuple((factor * share, each) for share, each in self.of_effects))


class Averager:
    def __init__(self, result: Fit, index: LinearPredictor, link: Link, groups: Codes) -> None:
        """Rows are weighted as in the fit. Those with no group count for nothing."""
        weights = result.design.settings.weights
        self._index, self._link, self._is_linear = index, link, type(link) is Link
        self._coefficients, self._count = result.estimation.coefficients[index.places], len(result.estimation.names)
        self._weights = index.sample.numbers(weights) if weights else UNWEIGHTED
        if groups.missing:
            self._weights = product(self._weights, (groups.values >= 0).astype(float))
        self._groups = Codes(np.maximum(groups.values, 0), groups.sizes)
        self._totals = group_sums([self._weights], self._groups)[0] if len(self._weights) else groups.sizes

    def mean(self, scope: Scope, is_compared: bool = False) -> Averages:
        """Of the predictions. If it `is_compared` with another, a linear model's effects are left out: they cancel."""
        columns = self._supposed(scope)
        if is_compared and self._is_linear:
            return self._through_origin(columns, self._offset(scope), UNWEIGHTED)
        values = self._linear(columns, scope)
        rate = UNWEIGHTED if self._is_linear else self._link.slope(values)
        found = self._with_level(self._link.mean(values), columns, rate) + self._of_link(lambda link: link.mean(values))
        if not is_compared:
            return found
        return found + self._directly({j: columns[j] for j in self._moved(scope) if j in columns}, UNWEIGHTED)

    def slope(self, scope: Scope, variable: Node, is_elasticity: bool = False) -> Averages:
        """Of the prediction's derivative, or of that times the variable over the prediction."""
        slopes, of_offset = self._column_slopes(scope, variable), self._offset_slope(scope, variable)
        times = self._per_log(scope, variable) if is_elasticity else UNWEIGHTED
        base = log_base(self._index.outcome) if is_elasticity else 1.0
        if self._is_linear and base:  # the slope does not depend on the level
            return self._through_origin(slopes, of_offset, times) * (np.log(base) if is_elasticity else 1.0)
        columns = self._supposed(scope)
        values, inner = self._linear(columns, scope), product(self._combined(slopes) + of_offset, times)
        rate, change = _rates(self._link, values, is_elasticity)
        found = self._with_level(rate * inner, columns, change * inner) + self._directly(slopes, times)
        found += self._of(gradient=self._gradient(slopes, product(rate, times)))
        return found + self._of_link(lambda link: _rates(link, values, is_elasticity)[0] * inner)

    def _per_log(self, scope: Scope, variable: Node) -> Floats:
        """The variable's change for one in the natural logarithm of what it measures."""
        if base := log_base(variable):
            return np.full(len(self._index.sample), 1 / np.log(base))
        return self._rows(scope).numbers(variable)

    def _average(self, columns: Columns, scale: Floats = UNWEIGHTED) -> Matrix:
        return (group_sums(columns, self._groups, product(self._weights, scale)) / self._totals).T

    def _of(self, values: Array | float = 0.0, gradient: Array | float = 0.0, direct: Array | float = 0.0) -> Averages:
        table = np.empty((self._groups.count, 1 + 2 * self._count))
        table[:, 0], table[:, 1 : 1 + self._count], table[:, 1 + self._count :] = values, gradient, direct
        return Averages(table)

    def _gradient(self, columns: dict[int, Floats], scale: Floats) -> Matrix:
        """What these columns, by their place in the index, contribute."""
        found = np.zeros((self._groups.count, self._count))
        found[:, [self._index.first + j for j in columns]] = self._average(list(columns.values()), scale)
        return found

    def _directly(self, columns: dict[int, Floats], scale: Floats) -> Averages:
        return self._of(direct=self._gradient(columns, scale))

    def _through_origin(self, columns: dict[int, Floats], offset: Floats | float, scale: Floats) -> Averages:
        """Of what is linear in the coefficients, and so is its gradient times them, and the offset's part."""
        gradient = self._gradient(columns, scale)
        values = gradient[:, self._index.places] @ self._coefficients
        if isinstance(offset, np.ndarray):
            values += self._average([offset], scale)[:, 0]
        return self._of(values, gradient, gradient)

    def _with_level(self, values: Floats, columns: dict[int, Floats], scale: Floats) -> Averages:
        """Of values that move by `scale` with each row's index."""
        average, gradient = self._average([values])[:, 0], self._gradient(columns, scale)
        if not self._index.absorbed:
            return self._of(average, gradient)
        found = self._of(average, gradient - self._gradient(dict(enumerate(self._fitted_columns)), scale))
        return replace(found, of_effects=((1.0, self._in_effects(scale) if len(scale) else self._evenly_in_effects),))

    def _in_effects(self, scale: Floats) -> Sparse:
        assert self._index.absorbed
        groups, sample = self._groups.values, self._index.sample
        shares = product(1 / self._totals[groups], self._weights, scale)
        return scipy.sparse.csr_array((shares, (groups, np.arange(len(sample))))) @ self._index.absorbed.design(sample)

    @functools.cached_property
    def _evenly_in_effects(self) -> Sparse:
        return self._in_effects(UNWEIGHTED)

    def _of_link(self, quantity: Callable[[Link], Floats]) -> Averages:
        """The gradient in the coefficients that shape the link itself."""
        gradient = np.zeros((self._groups.count, self._count))
        for place, step, above, below in self._link.neighbours():
            gradient[:, place] = self._average([quantity(above) - quantity(below)])[:, 0] / step
        return self._of(gradient=gradient)

    def _moved(self, scope: Scope) -> list[int]:
        """The places of the columns that the scope's suppositions change."""
        written = enumerate(self._index.columns)
        return [j for j, column in written if any(scope.is_supposed(part.node) for part in column.parts)]

    def _rows(self, scope: Scope) -> Sample:
        return replace(self._index.sample, scope=scope)

    def _supposed(self, scope: Scope) -> dict[int, Floats]:
        """The columns under the scope's suppositions, by place, but for dummies that are then zero."""
        written, moved = self._index.columns, self._moved(scope)
        live = [j for j in moved if not _is_absent(scope, written[j].parts)]
        held = {j: self._columns[j] for j in sorted(set(range(len(written))) - set(moved))}
        return held | dict(zip(live, fill([written[j] for j in live], self._rows(scope)), strict=True))

    def _combined(self, columns: dict[int, Floats]) -> Floats:
        return combination(list(columns.values()), self._coefficients[list(columns)], len(self._index.sample))

    def _linear(self, columns: dict[int, Floats], scope: Scope) -> Floats:
        return self._effects + self._offset(scope) + self._combined(columns)

    def _offset(self, scope: Scope) -> Floats | float:
        return self._rows(scope).numbers(self._index.offset) if self._index.offset else 0.0

    def _offset_slope(self, scope: Scope, variable: Node) -> Floats | float:
        if not self._index.offset or not scope.depends(self._index.offset, {variable}):
            return 0.0
        return self._rows(scope).take(np.zeros(len(scope.table)) + slope(scope, self._index.offset, variable))

    def _column_slopes(self, scope: Scope, variable: Node) -> dict[int, Floats]:
        """By the product rule."""
        rows, slopes = self._rows(scope), dict[int, Floats]()
        of_node = functools.cache(lambda node: slope(scope, node, variable))
        for j, column in enumerate(self._index.columns):
            for place, part in enumerate(column.parts):
                if part.is_categorical or not scope.depends(part.node, {variable}):
                    continue
                own = np.asarray(of_node(part.node))
                own = own[part.choice] if own.ndim == 2 and isinstance(part.choice, int) else own
                values = fill([Column(column.parts[:place] + column.parts[place + 1 :], "")], rows)[0]
                values *= rows.take(own) if np.ndim(own) else own
                slopes[j] = slopes[j] + values if j in slopes else values
        return slopes

    @functools.cached_property
    def _columns(self) -> Matrix:
        return fill(self._index.columns, self._index.sample)

    @functools.cached_property
    def _effects(self) -> Floats | float:
        return self._index.absorbed.values(self._index.sample) if self._index.absorbed else 0.0

    @functools.cached_property
    def _fitted_columns(self) -> Matrix:
        assert self._index.absorbed
        return self._index.absorbed.fitted_columns(self._index.sample)


class ChoiceAverager(Averager):
    """Of one level's probability in a multinomial logit, which moves with every equation."""

    def __init__(self, result: Fit, index: LinearPredictor, link: Link, groups: Codes) -> None:
        super().__init__(result, index, link, groups)
        assert index.choice
        self._level, self._firsts = index.choice
        coefficients, count = result.estimation.coefficients, len(index.columns)
        self._by_level = np.array([np.zeros(count) if j is None else coefficients[j : j + count] for j in self._firsts])

    def mean(self, scope: Scope, is_compared: bool = False) -> Averages:
        columns = self._supposed(scope)
        shares = scipy.special.softmax(self._each_levels(columns), axis=0)
        own = shares[self._level]
        return self._of(self._average([own])[:, 0], self._through_levels(columns, own * self._against(shares)))

    def slope(self, scope: Scope, variable: Node, is_elasticity: bool = False) -> Averages:
        columns, slopes = self._supposed(scope), self._column_slopes(scope, variable)
        shares, rates = scipy.special.softmax(self._each_levels(columns), axis=0), self._each_levels(slopes)
        rates -= (shares * rates).sum(axis=0)  # now those of the log probabilities
        against, times = self._against(shares), self._per_log(scope, variable) if is_elasticity else shares[self._level]
        of_index = -shares * rates + (0 if is_elasticity else against * rates[self._level])
        gradient = self._through_levels(columns, times * of_index) + self._through_levels(slopes, times * against)
        return self._of(self._average([times * rates[self._level]])[:, 0], gradient)

    def _each_levels(self, columns: dict[int, Floats]) -> Matrix:
        rows = len(self._index.sample)
        return np.array([combination(list(columns.values()), each[list(columns)], rows) for each in self._by_level])

    def _against(self, shares: Matrix) -> Matrix:
        """The derivatives of the log probability in each level's index."""
        return (np.arange(len(shares)) == self._level)[:, None] - shares

    def _through_levels(self, columns: dict[int, Floats], scales: Matrix) -> Matrix:
        found = np.zeros((self._groups.count, self._count))
        for first, scale in zip(self._firsts, scales, strict=True):
            if first is not None:
                found[:, [first + j for j in columns]] = self._average(list(columns.values()), scale)
        return found


def _rates(link: Link, index: Array, is_elasticity: bool) -> tuple[Array, Array]:
    """How fast the mean, or its logarithm, changes with the index, and how fast that rate does."""
    rate, change = link.slope(index), link.curvature(index)
    if not is_elasticity:
        return rate, change
    mean = link.mean(index)
    return rate / mean, change / mean - (rate / mean) ** 2


def _is_absent(scope: Scope, parts: Sequence[Part]) -> bool:
    for node, choice in parts:
        if isinstance(choice, str):
            labels = scope.labels(node)
            if choice not in labels.code_of_text or not labels.codes.sizes[labels.code_of_text[choice]]:
                return True
    return False
