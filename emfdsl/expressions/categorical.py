"""Functions that make factors, and the columns that a factor is coded by."""

import functools
from dataclasses import dataclass, field, replace

import pandas as pd

from emfdsl.data.columns import Labels, level_text
from emfdsl.errors import SpecError, suggestion
from emfdsl.expressions.records import function
from emfdsl.expressions.scope import Invocation, Scope
from emfdsl.expressions.values import Factor, Value
from emfdsl.language.arguments import as_choice, constant, elements
from emfdsl.language.multiples import periods
from emfdsl.language.nodes import Name, Node, Operation, is_call, label
from emfdsl.numerics.jit import Floats

CONTRASTS = ("treatment", "sum", "helmert", "diff", "poly")  # by formulaic's names


@dataclass(frozen=True)
class Contrast:
    """A column that gives each level a weight."""

    name: str
    levels: tuple[str, ...] = field(hash=False)  # as printed
    weights: Floats = field(compare=False)


# Which of an expression's columns: a level's dummy (by its printed name), a contrast, one of a basis, or the only one.
Choice = str | Contrast | int | None


def _subject(call: Invocation) -> Node:
    node = call.arguments["g"]
    while is_call(node, "C", "factor") and len(node.children) == 1:
        node = node.children[0]
    if isinstance(node, Operation) and set(node.operators) == {"^"} and all(each.names() for each in node.operands):
        crossed = ":".join(f"C({each})" for each in node.operands)
        hint = f"Write `{crossed}` for each combination, or absorb them: `y ~ x | {node}`. A power is `C(I({node}))`."
        raise SpecError(f"`{node}` could mean the combinations or a power.", node.span, hint)
    return node


def _labelled(scope: Scope, node: Node) -> Labels:
    """A Stata column's levels go by their labels."""
    labels = scope.labels(node)
    if isinstance(node, Name) and (names := scope.origin.table.column(node.name).value_labels):
        texts = pd.Index([names.get(level, level_text(level)) for level in labels.levels])
        return Labels(labels.codes, texts, texts) if texts.is_unique else labels
    return labels


def _learn_references(call: Invocation) -> tuple[str, ...]:
    node, written = _subject(call), call.arguments.get("ref")
    wanted = [level for element in elements(written) for level in _levels(element)] if written else []
    return tuple(_level(each, _labelled(call.scope, node), call.scope.labels(node), node) for each in wanted)


def _factor(call: Invocation) -> Factor:
    node = _subject(call)
    return Factor(_labelled(call.scope, node), label(node), call.learnt)


def _levels(node: Node) -> list[Node]:
    return periods(node) if isinstance(node, Operation) and node.operators == (":",) else [node]


def _level(written: Node, labels: Labels, coded: Labels, column: Node) -> str:
    """A level may be written by its label or by its code."""
    text = level_text(constant(written))
    if (code := labels.code_of_text.get(text, coded.code_of_text.get(text))) is None:
        coding = text.lower().removeprefix("contr.")  # as R and patsy write it
        hint = (
            f"Write `contrasts={coding}`." if coding in CONTRASTS else suggestion(text, labels.code_of_text, "levels")
        )
        raise SpecError(f"`{column}` has no level {written}.", written.span, hint)
    return level_text(labels.levels[code])


_factor_function = functools.partial(
    function, learns="levels", learn=_learn_references, returns="factor", words=("ref", "contrasts")
)


@_factor_function(
    "C(g, ref=level, contrasts=treatment)",
    "categorical: a dummy for each level but the reference, or sum, helmert, diff or poly contrasts",
)
@_factor_function("factor(g, ref=level, contrasts=treatment)", "the same as C")
def _categorical(call: Invocation) -> Value:
    factor = _factor(call)
    if len(factor.references) > 1:
        raise SpecError("`C` has one reference level.", call.node.span, "To omit several, write `i(g, ref=[-1, -2])`.")
    if "contrasts" not in call.arguments:
        return factor
    contrasts = as_choice(call.arguments["contrasts"], "`contrasts`", CONTRASTS)
    if contrasts != "treatment" and "ref" in call.arguments:
        cause = f"With `contrasts={contrasts}` there is no reference level."
        raise SpecError(
            cause, call.arguments["ref"].span, "Remove `ref`. An ordered categorical sets the levels' order."
        )
    return replace(factor, contrasts=contrasts)


@_factor_function("i(g, x=slope, ref=level)", "a dummy, or a slope of x, for each level but the references")
def _dummies(call: Invocation) -> Value:
    if "x" in call.arguments:  # as a term, it has been split into dummies times x by now
        raise SpecError("`i(g, x)` makes several columns, but one is needed here.", call.node.span)
    return replace(_factor(call), always_omits_references=True)
