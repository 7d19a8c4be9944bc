"""How a result came about: its fit, and the methods called since. A pickle holds that, so that it can be done again."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import pandas as pd

from emfdsl.compiler.design import Design
from emfdsl.data.excerpt import Excerpt
from emfdsl.data.table import Table
from emfdsl.errors import EmfError
from emfdsl.language.multiples import alternatives
from emfdsl.language.nodes import Call, Name, Node, is_call
from emfdsl.results.after.arguments import grouping_of

if TYPE_CHECKING:
    from emfdsl.results.result import Result

_Method = TypeVar("_Method", bound=Callable[..., Any])
STEPS: set[str] = set()  # the methods that make one result of another


class Step(NamedTuple):
    method: str
    arguments: dict[str, Any]
    design: Design  # of the result that it gave


@dataclass(frozen=True)
class Origin:
    design: Design  # of the fit
    steps: tuple[Step, ...] = ()
    is_narrowed: bool = False  # to the rows of a stored sample

    def recipe(self) -> dict[str, Any]:
        """What it takes to make the result again, with no column that was not used."""
        design, scope = self.design, self.design.scope
        designs = [design, *(step.design for step in self.steps)]
        parts: list[object] = [
            (each.equations, each.settings, each.panel and each.scope.panel_keys) for each in designs
        ]
        if design.spec.estimator:  # which may look at a declared panel without needing one
            parts.append(scope.declared_panel_keys)
        groupings = [grouping_of(step.arguments["by"], scope.table) for step in self.steps if step.arguments.get("by")]
        nodes = list(_nodes_in([parts, groupings]))
        used = {node.name for node in nodes if isinstance(node, Name)}
        named = {node.name for node in design.spec.nodes() if isinstance(node, Name)}
        named.update(
            name for node in design.spec.nodes() if is_call(node, "cols") for name in _matched(node, scope.table)
        )
        called = {node.name for node in nodes if isinstance(node, Call)}
        has_own_rows = self.is_narrowed or design.settings.common  # other models' columns had a say in them
        return {
            "spec": str(design.spec),
            "table": Excerpt.of(scope.table, used, named, any(each.panel for each in designs)),
            "functions": {name: function for name, function in scope.plan.functions.items() if name in called},
            "group": design.group,
            "sample": (design.sample.positions, design.sample.dropped_rows) if has_own_rows else None,
            "steps": [(step.method, step.arguments) for step in self.steps],
        }


def _matched(cols: Node, table: Table) -> list[str]:
    return [node.name for node in alternatives(cols, table.names) if isinstance(node, Name)]


def _nodes_in(value: object) -> Iterator[Node]:
    if isinstance(value, Node):
        yield from value.walk()
    elif isinstance(value, Mapping):
        yield from _nodes_in(list(value.values()))
    elif is_dataclass(value):
        yield from _nodes_in([getattr(value, each.name) for each in fields(value)])
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _nodes_in(each)


def recorded(method: _Method) -> _Method:
    """For a method that makes one result of another: the new one knows the call."""
    STEPS.add(name := method.__name__)
    signature = inspect.signature(method)

    @functools.wraps(method)
    def step(result: "Result", *arguments: Any, **keywords: Any) -> "Result":
        _, *given = signature.bind(result, *arguments, **keywords).arguments.items()
        plain = {key: _copied(value) for key, value in given}
        result = result._able_to(name)
        try:
            found = method(result, **plain)
        except EmfError as error:
            table = result.design.scope.table
            if isinstance(table, Excerpt) and (hint := table.hint_for(error.cause)):
                raise type(error)(error.cause, error.span, hint) from None
            raise
        return followed(result, found, name, plain)

    return cast(_Method, step)


def followed(result: "Result", found: "Result", method: str, arguments: dict[str, Any]) -> "Result":
    origin = result.origin or Origin(result.design)
    return replace(found, origin=replace(origin, steps=(*origin.steps, Step(method, arguments, found.design))))


def _copied(value: object) -> object:
    """As plain lists, which later edits do not reach, and which hold nothing of a caller's table."""
    if isinstance(value, Mapping):
        return {key: _copied(each) for key, each in value.items()}
    if isinstance(value, Iterable) and pd.api.types.is_list_like(value):
        return list(value)
    return value
