"""Which variables margins are taken of, at which values, and in which groups."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from emfdsl.compiler.scope import Scope
from emfdsl.compiler.values import Value
from emfdsl.compiler.variables import Variable, variables_of
from emfdsl.data.labels import level_text
from emfdsl.errors import EmfError, SpecError, listed, suggestion
from emfdsl.language import limits
from emfdsl.language.arguments import constant, elements
from emfdsl.language.effects import Grouping, read_groupings
from emfdsl.language.multiples import periods
from emfdsl.language.nodes import Keyword, Name, Node, Operation, is_call, label
from emfdsl.language.parser import parse_items, split_items
from emfdsl.numerics.codes import Codes
from emfdsl.results.index import Index

if TYPE_CHECKING:
    from emfdsl.results.result import Result

Names = str | Sequence[str] | None
At = str | Mapping[str, object] | None
Conditions = dict[str, float | str]  # the value of each variable in `at`, and the group of `by`


class Scenario(NamedTuple):
    conditions: Conditions
    values: dict[Node, Value]


class Scenarios:
    """For one equation."""

    def __init__(self, result: "Result", index: Index, at: At, by: Names) -> None:
        self.index, self.scope, self._weights = index, index.sample.scope, result.design.settings.weights
        self.variables = {each.name: each for each in variables_of(index.factors, index.sample)}
        self._at = [self._settings(name, values) for name, values in self._read(at)]
        count = math.prod(map(len, self._at))
        limits.enforce(count, limits.MODELS, "combinations of values", None, "List fewer values in `at`.")
        rows = len(index.sample)
        self.groups = Codes(np.zeros(rows, np.int32), np.array([rows]))
        self.group_conditions: list[Conditions] = [{}]
        if by:
            self._group(Grouping(tuple(key for each in read_groupings(*map(Name, _listed(by))) for key in each.keys)))

    def __iter__(self) -> Iterator[Scenario]:
        for chosen in itertools.product(*self._at):
            conditions = {name: value for each in chosen for name, value in each.conditions.items()}
            yield Scenario(conditions, {node: value for each in chosen for node, value in each.values.items()})

    def named(self, names: Names) -> list[Variable]:
        return [self._variable(name) for name in _listed(names)]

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

    def obstacle(self, variable: Variable) -> str:
        """Why the model does not determine the variable's effect."""
        index, own = self.index, {variable.node}
        if index.absorbed and any(self.scope.depends(node, own) for node in index.absorbed.variables):
            return "the absorbed effects depend on it"
        dropped = [each for each in index.dropped if any(self.scope.depends(part.node, own) for part in each.parts)]
        return f"{listed(f'`{each.name}`' for each in dropped)} could not be estimated" if dropped else ""

    def supposing(self, scenario: Scenario, more: Mapping[Node, Value] | None = None) -> Scope:
        return self.scope.supposing({**scenario.values, **(more or {})})

    def _variable(self, name: str) -> Variable:
        if name not in self.variables:
            node = Name(name) if name in self.scope.table else parse_items(name)[0]
            node = node.children[0] if is_call(node, "C", "factor") else node
            if label(node) in self.variables:
                return self.variables[label(node)]
            if isinstance(node, Name) and any(self.scope.depends(each, {node}) for each in self.index.factors):
                return variables_of([node], self.index.sample)[0]  # it enters through conditions alone
            cause = f"`{name}` is not a variable of this model."
            raise SpecError(cause, mend=f"Its variables are {listed((f'`{each}`' for each in self.variables), 30)}.")
        return self.variables[name]

    def _read(self, at: At) -> list[tuple[str, Sequence[object]]]:
        if at is None or isinstance(at, Mapping):
            return [(str(name), np.ravel(np.array(values, object)).tolist()) for name, values in (at or {}).items()]
        found: dict[str, Sequence[object]] = {}
        for item in parse_items(at):
            if item == Name("means"):
                continuous = [name for name, each in self.variables.items() if not self.is_discrete(each)]
                found = {name: ["means"] for name in continuous} | found
            elif isinstance(item, Keyword):
                found[item.name] = _values(item.value)
            elif isinstance(item, Operation) and item.operators == ("=",):
                found[str(item.operands[0])] = _values(item.operands[1])
            else:
                raise SpecError(f"`{item}` gives no value.", item.span, 'Write at="x=[1, 2], g=b", or at="means".')
        return list(found.items())

    def _settings(self, name: str, values: Sequence[object]) -> list[Scenario]:
        variable = self._variable(name)
        if not len(values):
            raise SpecError(f"`at` lists no value for `{name}`.")
        return [self._setting(variable, value) for value in dict.fromkeys(values)]

    def _setting(self, variable: Variable, value: object) -> Scenario:
        if variable.levels:
            if (level := level_text(value)) not in variable.levels:
                cause = f"`{variable.name}` has no level {level} in the sample."
                raise SpecError(cause, mend=suggestion(level, variable.levels, "levels"))
            return Scenario({variable.name: level}, {variable.node: variable.at_level(self.scope, level)})
        sample = self.index.sample
        if value in ("mean", "means"):
            weights = sample.numbers(self._weights) if self._weights else None
            number = float(np.average(sample.numbers(variable.node), weights=weights))
        elif isinstance(value, int | float | np.number) and math.isfinite(value):
            number = float(value)
        else:
            raise SpecError(f"`{variable.name}` cannot be set to {value!r}.", mend="Give numbers, or `mean`.")
        return Scenario({} if value == "means" else {variable.name: number}, {variable.node: number})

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


def _listed(names: Names) -> list[str]:
    return split_items(names) if isinstance(names, str) else list(map(str, names or ()))


def _values(node: Node) -> list[object]:
    spelt = [
        periods(each) if isinstance(each, Operation) and ":" in each.operators else [each] for each in elements(node)
    ]
    return [str(each) if constant(each) is None else constant(each) for each in itertools.chain(*spelt)]
