"""Which models can share one config file, whose `[columns]` hold for all of them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from emfdsl.cli.shell.session import PREDICTED, Model, Step
from emfdsl.errors import EmfError
from emfdsl.language.nodes import Dot, Name, Node, is_call, label
from emfdsl.language.spec import parse


@dataclass(frozen=True)
class Recipe:
    """Models, and the steps that make the columns they use."""

    models: dict[str, Model]
    steps: tuple[Step, ...]

    @property
    def origin(self) -> Path | str | None:
        """The data that the steps act on."""
        return max(self.models.values(), key=lambda model: bool(_own_steps(model))).data.origin

    @property
    def panel(self) -> tuple[str, ...]:
        return next((step.panel for step in self.steps if step.panel), ())

    def with_model(self, name: str, model: Model) -> "Recipe":
        added = [step for step in _own_steps(model) if step not in self.steps]
        return Recipe({**self.models, name: model}, (*self.steps, *added))

    @property
    def is_faithful(self) -> bool:
        """Whether each model would find its columns just as it did in the shell."""
        has_helpers = len({step.name for step in self.steps}) < len(self.steps)
        return self._has_one_panel() and all(
            _steps_behind(model, self.steps) == _own_steps(model)
            and (model.data.origin == self.origin or not _own_steps(model))
            and not (_has_wildcard(model) and (has_helpers or (self.panel and not panel_of(model))))
            for model in self.models.values()
        )

    def _has_one_panel(self) -> bool:
        """A key that is replaced both before and after a lag goes by another name then, so it is no key."""
        for position, step in enumerate(self.steps):
            before, after = ({each.name for each in part} for part in (self.steps[:position], self.steps[position:]))
            if step.panel and (step.panel != self.panel or before & after & set(step.panel)):
                return False
        return True

    def columns(self) -> dict[str, str]:
        """A name can be a key only once, so a column's earlier versions become x_1, x_2 and so on."""
        taken = {name for model in self.models.values() for name in model.data.table.names}
        columns: dict[str, str] = {}
        current: dict[str, str] = {}

        def renamed(node: Node) -> Node:
            return replace(node, name=current.get(node.name, node.name)) if isinstance(node, Name) else node

        for position, step in enumerate(self.steps):
            name = step.name
            if any(later.name == name for later in self.steps[position + 1 :]):
                numbered = (f"{step.name}_{number}" for number in itertools.count(1))
                name = next(free for free in numbered if free not in taken and free not in columns)
            columns[name] = str(step.expression.rewritten(renamed))
            current[step.name] = name
        return columns


def recipes_for(models: dict[str, Model]) -> list[Recipe]:
    """One, unless a column meant different things to different models."""
    recipes: list[Recipe] = []
    for name, model in models.items():
        _refuse_predictions(name, model)
        for position, recipe in enumerate([*recipes, Recipe({}, ())]):
            if (larger := recipe.with_model(name, model)).is_faithful:
                recipes[position : position + 1] = [larger]
                break
        else:
            raise EmfError(
                f"A config file cannot reproduce `{name}`: its columns were made under two panels, "
                "or it lists them with `.` or `cols` after one of them was made and then replaced.",
                mend="Make each column in one step under one panel, or name the other models: `save FILE m1 m2`.",
            )
    return recipes


def _refuse_predictions(name: str, model: Model) -> None:
    if column := next((step.name for step in _own_steps(model) if step.expression == PREDICTED), None):
        raise EmfError(
            f"A config file cannot reproduce `{name}`: it rests on the column `{column}`, which `predict` made.",
            mend="Name the other models: `save FILE m1 m2`. To repeat it all, pipe the lines to `emfdsl repl`.",
        )


def panel_of(model: Model) -> tuple[str, ...]:
    """Declared, or else inferred by the fit: the file must not impose another."""
    scope = model.results[0].design.scope
    is_inferred = scope.panel_was_inferred and not _has_wildcard(model)  # `.` leaves out a declared panel's keys
    return model.data.table.declared_panel or tuple(map(label, scope.panel_keys)) * is_inferred


def _nodes(model: Model) -> list[Node]:
    return list(parse(model.spec, model.define).nodes())


def _has_wildcard(model: Model) -> bool:
    return any(isinstance(node, Dot) or is_call(node, "cols") for node in _nodes(model))


def _own_steps(model: Model) -> list[Step]:
    return _steps_behind(model, model.data.steps)


def _steps_behind(model: Model, steps: Sequence[Step]) -> list[Step]:
    """Of `steps`, those that decide what the model reads."""
    if _has_wildcard(model):
        return list(steps)
    wanted = {node.name for node in _nodes(model) if isinstance(node, Name)} | set(panel_of(model))
    wanted |= {step.name for step in steps for verb in model.verbs if step.name in verb}  # a verb may name any column
    needed: list[Step] = []
    for step in reversed(steps):
        if step.name in wanted:
            needed.insert(0, step)
            wanted -= {step.name}
            wanted |= {node.name for node in step.expression.walk() if isinstance(node, Name)} | set(step.panel)
    return needed
