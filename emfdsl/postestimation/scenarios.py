"""Which variables margins are taken of, at which values and in which groups, from the arguments as they are written."""

import contextlib
import functools
import itertools
import math
import numbers
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import Column, Part, fill
from emfdsl.compiler.design import Variable, variables_of
from emfdsl.data.columns import level_text
from emfdsl.data.table import Table
from emfdsl.errors import EmfError, SpecError, listed, suggestion
from emfdsl.expressions.records import is_factor_call
from emfdsl.expressions.scope import Scope
from emfdsl.expressions.values import Value
from emfdsl.language import limits
from emfdsl.language.arguments import constant, elements
from emfdsl.language.multiples import alternatives, periods
from emfdsl.language.nodes import Name, Node, Operation, label
from emfdsl.language.parser import parse_expression, refuse_crossings
from emfdsl.language.statements import phrases, sides
from emfdsl.language.terms import Grouping, read_crossed
from emfdsl.numerics.codes import Codes
from emfdsl.postestimation.fit import Fit
from emfdsl.postestimation.index import LinearPredictor, Relations

Names = str | Sequence[str] | None
At = str | Mapping[str, object] | None
Conditions = dict[str, float | str]  # the value of each variable in `at`, and the group of `by`


_MEANS = "means"
_AT = 'Write at="x=[1, 2], g=b", or at="means".'
_BARE_WORD = re.compile(r"[^\W_][\w ./-]*")  # as the levels `non-profit` and `2020-01-31` are


class Scenario(NamedTuple):
    conditions: Conditions
    values: dict[Node, Value]


class Scenarios:
    """For one equation."""

    def __init__(self, result: Fit, index: LinearPredictor, at: At, by: Names) -> None:
        self.index, self.scope, self._weights = index, index.any_sample.scope, result.design.settings.weights
        self.variables = {each.name: each for each in variables_of(index.factors, index.any_sample)}
        # In a system, a variable of another equation may be set too, though it changes nothing in this one.
        self._system = result.estimation.indices
        self._at = self._read(at)
        count = math.prod(map(len, self._at))
        limits.enforce(count, limits.MODELS, "combinations of values", None, "List fewer values in `at`.")
        rows = len(index.any_sample)
        self.groups = Codes(np.zeros(rows, np.int32), np.array([rows]))
        self.group_conditions: list[Conditions] = [{}]
        if by:
            self._group(grouping_of(by, self.scope.table))

    def __iter__(self) -> Iterator[Scenario]:
        for chosen in itertools.product(*self._at):
            conditions = {name: value for each in chosen for name, value in each.conditions.items()}
            yield Scenario(conditions, {node: value for each in chosen for node, value in each.values.items()})

    def named(self, names: Names) -> list[Variable]:
        """Those of this equation, among these of the model."""
        found = dict.fromkeys(node for name in _names_in(names) for node in self._nodes(name))
        return [self._variable(node) for node in found if self._enters(node, self.index)]

    def is_discrete(self, variable: Variable) -> bool:
        """A factor, or a variable that is only ever 0 or 1."""
        if variable.levels:
            return True
        values = self.index.sample.numbers(variable.node)
        return all(((part == 0) | (part == 1)).all() for part in (values[:100], values))

    def levels(self, variable: Variable) -> Iterator[tuple[str, Value]]:
        """Of a discrete variable."""
        for level in variable.levels or ("0", "1"):
            yield level, variable.at_level(self.scope, level) if variable.levels else float(level)

    def means_along(
        self, variable: Variable, means: Callable[..., Any], points: int
    ) -> tuple[Any, list[Any], pd.DataFrame]:
        """For a chart: its mark, the variable's levels or a grid over its range, and the result's `means` there."""
        if self.is_discrete(variable):
            return "dots", [*(variable.levels or "01")], means([variable.name]).tidy()
        low, high = np.quantile(self.index.sample.numbers(variable.node), [0.002, 0.998])
        grid = np.unique(np.linspace(low, high, points))
        return "line", list(grid), means(at={variable.name: grid}).tidy()

    def obstacle(self, variable: Variable) -> str:
        """Why the model does not determine the variable's effect."""
        if obstacle := self._obstacle_of_effects(variable):
            return obstacle
        if dropped := self._using(variable, self.index.dropped):
            return f"{listed(f'`{each.name}`' for each in dropped)} could not be estimated"
        partners = self._relations.partners() if self._relations else {}
        if partner := next(iter(self._using(variable, partners)), None):
            return f"it cannot be told from that of `{partners[partner].name}`, which was dropped"
        return ""

    def _obstacle_of_effects(self, variable: Variable) -> str:
        absorbed = self.index.absorbed
        if absorbed and any(self.scope.depends(node, {variable.node}) for node in absorbed.variables):
            return "the absorbed effects depend on it"
        has_own_term = any(len(column.parts) == 1 for column in self._using(variable, self.index.written))
        return "the absorbed effects hold its main effect" if not has_own_term and self._is_absorbed(variable) else ""

    def _using(self, variable: Variable, columns: Iterable[Column]) -> list[Column]:
        return [each for each in columns if any(self.scope.depends(part.node, {variable.node}) for part in each.parts)]

    @functools.cached_property
    def _relations(self) -> Relations | None:
        with contextlib.suppress(EmfError):  # effects that were removed unseen
            return Relations(self.index) if self.index.dropped else None
        return None

    def _is_absorbed(self, variable: Variable) -> bool:
        sample, absorbed = self.index.sample, self.index.absorbed
        column = Column((Part(variable.node, variable.reference or None),), variable.name)
        with contextlib.suppress(EmfError):
            if absorbed:
                values = fill([column], sample)
                return bool(np.ptp(values - absorbed.fitted_columns(sample, [column])) <= 1e-6 * np.ptp(values))
        return False

    def refuse_unknown_settings(self) -> None:
        """A slope may be taken at any values, but the data must determine a mean at them."""
        for scenario in (each for each in self if each.conditions):
            rows = replace(self.index.sample, scope=self.supposing(scenario))
            is_known = not self._relations or self._relations.hold_in(rows).all()
            why = self._obstacle_of_effects if is_known else self.obstacle
            for node in scenario.values:
                if label(node) in scenario.conditions and (obstacle := why(self._variable(node))):
                    raise EmfError(f"The effect of `{label(node)}` is not known: {obstacle}.")

    def has_slope(self, variable: Variable) -> bool:
        """Not if it enters through conditions alone, as in `I(x > 0)`."""
        inputs = [*self.index.factors, *filter(None, [self.index.offset])]
        return any(each.node == variable.node for each in variables_of(inputs, self.index.sample))

    def supposing(self, scenario: Scenario, more: Mapping[Node, Value] | None = None) -> Scope:
        return self.scope.supposing({**scenario.values, **(more or {})})

    def _nodes(self, name: str) -> list[Node]:
        """The model's variables that a name stands for, as `lag(x, 1:2)` does for two."""
        node = _node_of(name, self.scope.table)
        nodes = alternatives(node.children[0] if is_factor_call(node) else node, self.scope.table.names)
        if not all(any(self._enters(node, index) for index in self._system) for node in nodes):
            known = dict.fromkeys(
                f"`{each.name}`" for index in self._system for each in variables_of(index.factors, index.any_sample)
            )
            raise SpecError(
                f"`{name}` is not a variable of this model.", hint=f"Its variables are {listed(known, 30)}."
            )
        return nodes

    def _enters(self, node: Node, index: LinearPredictor) -> bool:
        """A column may also enter through conditions alone, or through the offset."""
        if isinstance(node, Name):
            return any(self.scope.depends(each, {node}) for each in [*index.factors, *filter(None, [index.offset])])
        return any(each.node == node for each in variables_of(index.factors, index.any_sample))

    def _variable(self, node: Node) -> Variable:
        return self.variables.get(label(node)) or variables_of([node], self.index.any_sample)[0]

    def _read(self, at: At) -> list[list[Scenario]]:
        written, at_means = values_in(at)
        continuous = [each.node for each in self.variables.values() if at_means and not self.is_discrete(each)]
        found: dict[Node, Sequence[object]] = dict.fromkeys(continuous, (_MEANS,))
        found |= {node: values for name, values in written.items() for node in self._nodes(name)}
        return [self._settings(self._variable(node), values) for node, values in found.items()]

    def _settings(self, variable: Variable, values: Sequence[object]) -> list[Scenario]:
        if not len(values):
            raise SpecError(f"`at` lists no value for `{variable.name}`.")
        settings = [self._setting(variable, value) for value in values]
        return list({tuple(each.conditions.values()): each for each in settings}.values())

    def _setting(self, variable: Variable, value: object) -> Scenario:
        if variable.levels:
            if (level := level_text(value)) not in variable.levels:
                cause = f"`{variable.name}` has no level {level} in the sample."
                raise SpecError(cause, hint=suggestion(level, variable.levels, "levels"))
            return Scenario({variable.name: level}, {variable.node: variable.at_level(self.scope, level)})
        sample = self.index.sample
        if isinstance(value, str) and value in ("mean", _MEANS):
            weights = sample.numbers(self._weights) if self._weights else None
            number = float(np.average(sample.numbers(variable.node), weights=weights))
        elif isinstance(value, int | float | np.number | np.bool_) and math.isfinite(value):
            number = float(value)
        else:
            raise SpecError(f"`{variable.name}` cannot be set to {value!r}.", hint="Give numbers, or `mean`.")
        return Scenario({} if value == _MEANS else {variable.name: number}, {variable.node: number})

    def _group(self, grouping: Grouping) -> None:
        self.groups = self.index.sample.codes(grouping)
        if not self.groups.count:
            raise EmfError(f"`{grouping}` has no value in the sample.")
        limits.enforce(self.groups.count, limits.MODELS, "groups", None, "Group by a coarser column.")
        rows = self.index.sample.positions[self.groups.representatives()]
        keys = {label(key): self.scope.labels(key) for key in grouping.keys}
        self.group_conditions = [
            {name: level_text(labels.levels[labels.codes.values[row]]) for name, labels in keys.items()} for row in rows
        ]


def _names_in(names: Names) -> list[str]:
    if not isinstance(names, Iterable | None):
        raise SpecError(f"{names!r} names no variable.", hint='Write "x", or ["x", "z"].')
    found = phrases(names) if isinstance(names, str) else map(str, () if names is None else names)
    return list(dict.fromkeys(found))


def _node_of(name: str, table: Table) -> Node:
    """A column's name needs no backticks."""
    if name in table:
        return Name(name)
    refuse_crossings(name, table.names)
    return parse_expression(name)


def grouping_of(by: Names, table: Table) -> Grouping:
    return read_crossed(*(_node_of(name, table) for name in _names_in(by)))


def values_in(at: At) -> tuple[dict[str, list[object]], bool]:
    """Each variable's values, and whether the other continuous ones are at their means."""
    if at is None or isinstance(at, Mapping):
        return {str(name): one_or_several(values) for name, values in (at or {}).items()}, False
    if not isinstance(at, str):
        raise SpecError(f"`at` cannot be {at!r}.", hint=_AT)
    items, found = phrases(at), dict[str, list[object]]()
    for item in (item for item in items if item != _MEANS):
        name, value = sides(item) or sides(item.replace("==", "=", 1)) or ("", "")
        if not (name and value):
            raise SpecError(f"`{item}` gives no value.", hint=_AT)
        found.setdefault(name, []).extend(_written(value))
    return found, _MEANS in items


def _written(text: str) -> list[object]:
    if text.startswith("[") and text.endswith("]"):
        return [value for item in phrases(text[1:-1]) for value in _written(item)]
    if text in ("True", "False"):
        return [text == "True"]
    try:
        node = parse_expression(text)
    except SpecError:
        if _BARE_WORD.fullmatch(text):
            return [text]
        raise
    if constant(node) is None and _BARE_WORD.fullmatch(text):
        return [text]
    spelt = [
        periods(each) if isinstance(each, Operation) and ":" in each.operators else [each] for each in elements(node)
    ]
    return [str(each) if constant(each) is None else constant(each) for each in itertools.chain(*spelt)]


def one_or_several(values: object) -> list[object]:
    return list(values) if isinstance(values, Iterable) and pd.api.types.is_list_like(values) else [values]


def whole_number(value: object, what: str, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise SpecError(f"{what} must be a whole number from {least:,} to {most:,}, not {value!r}.")
    return int(value)
