"""One text for many: `c(a, b)`, `cols("x*")`, `lag(x, 1:3)` and the stepwise functions, and a limit on them all."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from emfdsl.errors import SpecError
from emfdsl.language import limits
from emfdsl.language.arguments import as_integer, bind, constant, elements, matching_columns
from emfdsl.language.nodes import Call, Dot, Keyword, List, Node, Number, Operation, call, chain, is_call, number
from emfdsl.language.spec import Formula, Spec

STEPWISE = ("sw", "csw", "sw0", "csw0")
_NOTHING = List(())  # the empty step of `sw0`


def is_multiple(node: Node) -> bool:
    return isinstance(node, List) or is_call(node, "c", "cols")


def is_formula(node: Node) -> bool:
    """As in `coef(y ~ c(a, b), a)`, where the list is of that regression's terms."""
    return isinstance(node, Operation) and node.operators == ("~",)


def members(node: Node, columns: Sequence[str] | None) -> list[Node]:
    """What `[a, b]`, `c(a, b)` or `cols("x*")` lists. Without data, `cols` stands for itself."""
    found: list[Node] = []
    for element in elements(node):
        found += matching_columns(element, columns) if is_call(element, "cols") and columns is not None else [element]
    return list(dict.fromkeys(found))


def alternatives(node: Node, columns: Sequence[str] | None) -> list[Node]:
    """Each single expression that an arithmetic one stands for: `log(c(a, b))` is `log(a)` and `log(b)`."""
    if is_multiple(node):
        if (listed := members(node, columns)) == [node]:
            return listed
        found: list[Node] = []
        for member in listed:
            found += alternatives(member, columns)
            limits.enforce(len(found), limits.NODES, "expressions", node.span, "List fewer.")
        return found
    if not node.children or isinstance(node, Keyword) or is_formula(node):
        return [node]
    if isinstance(node, Call) and node.name in ("lag", "lead"):
        arguments = bind(node, ("x", "k"), 1, f"{node.name}(x, k)")
        choices = [alternatives(arguments["x"], columns), periods(arguments.get("k", Number(1.0)))]
    else:
        # The list in `x in [1, 2]` is one value.
        before = ("", *node.operators) if isinstance(node, Operation) else ("",) * len(node.children)
        choices = [
            [child] if operator.endswith("in") else alternatives(child, columns)
            for operator, child in zip(before, node.children, strict=True)
        ]
    limits.enforce(math.prod(map(len, choices)), limits.TERMS, "terms", node.span, "List fewer.")
    return [node.with_children(children) for children in itertools.product(*choices)]


def periods(node: Node) -> list[Node]:
    """The whole numbers in `2`, `1:3` or `[1, 12]`."""
    found: list[Node] = []
    for element in elements(node):
        ends = element.operands if isinstance(element, Operation) and element.operators == (":",) else (element,) * 2
        first, last = (as_integer(end, "A number of periods") for end in ends)
        limits.enforce(len(found) + abs(last - first), limits.TERMS, "terms", element.span, "Shorten the range.")
        step = 1 if first <= last else -1
        found += map(number, range(first, last + step, step))
    return found


def lists_models(spec: Spec, split_outcomes: bool = True) -> bool:
    """Whether the text asks for a list of models, even if the data makes it a list of one."""
    outcomes = [node for formula in spec.formulas for node in formula.outcome.walk()]
    several_outcomes = split_outcomes and any(is_call(node, "c", "cols") for node in outcomes)
    return several_outcomes or any(is_call(node, *STEPWISE) for node in spec.nodes())


def single_models(spec: Spec, columns: Sequence[str] | None, split_outcomes: bool = True) -> list[Spec]:
    """One Spec for each model: by effects, then by outcome, then by terms."""
    _refuse_runaway(spec, columns, split_outcomes)
    choices = [_single_formulas(formula, columns, split_outcomes) for formula in spec.formulas]
    limits.enforce(math.prod(map(len, choices)), limits.MODELS, "models", spec.span, "Split the spec.")
    return [replace(spec, formulas=formulas) for formulas in itertools.product(*choices)]


def _single_formulas(formula: Formula, columns: Sequence[str] | None, split_outcomes: bool) -> list[Formula]:
    choices = {name: _steps(part, columns) for name, part in formula.parts().items()}
    outcomes = [each for outcome in choices["outcome"] for each in alternatives(outcome, columns)]
    if not outcomes:
        raise SpecError("The formula has no outcome.", formula.outcome.span)
    choices["outcome"] = outcomes if split_outcomes else [outcomes[0] if len(outcomes) == 1 else call("c", *outcomes)]
    order = sorted(choices, key=lambda name: name != "effects")
    limits.enforce(math.prod(map(len, choices.values())), limits.MODELS, "models", formula.span, "Split the spec.")
    formulas = []
    for parts in itertools.product(*(choices[name] for name in order)):
        written = {name: part for name, part in zip(order, parts, strict=True) if part is not _NOTHING}
        formulas.append(Formula(**{"terms": Number(1.0), **written}, span=formula.span))
    return formulas


def _steps(node: Node, columns: Sequence[str] | None) -> list[Node]:
    """What the node is in each model that its stepwise functions ask for."""
    if isinstance(node, Call) and node.name in STEPWISE:
        steps = [member for argument in node.operands for member in _step_members(argument, columns)]
        if not steps:
            raise SpecError(f"`{node.name}` needs at least one term.", node.span, f"Write `{node.name}(a, b)`.")
        if node.name.startswith("c"):
            steps = [_sum([("+", step) for step in steps[: end + 1]], node) for end in range(len(steps))]
        return [_NOTHING, *steps] if node.name.endswith("0") else steps
    choices = [_steps(child, columns) for child in node.children]
    if all(len(choice) == 1 and choice[0] is child for choice, child in zip(choices, node.children, strict=True)):
        return [node]
    limits.enforce(math.prod(map(len, choices)), limits.MODELS, "models", node.span, "Split the spec.")
    return [_with_step(node, children) for children in itertools.product(*choices)]


def _step_members(argument: Node, columns: Sequence[str] | None) -> list[Node]:
    return members(argument, columns) if is_multiple(argument) else [argument]


def _with_step(node: Node, children: tuple[Node, ...]) -> Node:
    if isinstance(node, Operation) and node.operators[0] in "+-":
        return _sum(list(zip(("+", *node.operators), children, strict=True)), node)
    present = [child for child in children if child is not _NOTHING]
    if len(present) == len(children):
        return node.with_children(children)
    is_crossing = isinstance(node, Operation) and set(node.operators) == {"*"}
    return chain("*", present, node.span) if is_crossing and present else _NOTHING


def _sum(signed: list[tuple[str, Node]], written: Node) -> Node:
    flat: list[tuple[str, Node]] = []
    for sign, node in signed:
        if sign == "+" and isinstance(node, Operation) and set(node.operators) == {"+"}:
            flat += [("+", operand) for operand in node.operands]
        elif node is not _NOTHING:
            flat.append((sign, node))
    if not flat:
        return _NOTHING
    if flat[0][0] == "-":
        flat.insert(0, ("+", Number(1.0)))
    signs, operands = zip(*flat, strict=True)
    return operands[0] if len(operands) == 1 else Operation(operands, signs[1:], span=written.span)


# The size of a spec, estimated before any of it is written out. Each expansion has a limit of its own, but they
# multiply: 10,000 outcomes with 10,000 lags each break neither.


class _Size(NamedTuple):
    """Terms and words are the mean over the models. Repeated terms count, as they cost as much to make."""

    models: float = 1
    terms: float = 1
    words: float = 1


def _refuse_runaway(spec: Spec, columns: Sequence[str] | None, split_outcomes: bool) -> None:
    size_of = _SizeEstimator(columns).size
    options = _summed([size_of(argument) for option in spec.options for argument in option.children])
    parts = []
    for formula in spec.formulas:
        for name, part in formula.parts().items():
            size = size_of(part, among_terms=name != "outcome")
            if name == "outcome" and split_outcomes and size.terms:
                size = _Size(size.models * size.terms, 1, size.words / size.terms)
            parts.append(size)
    whole = _summed(parts)
    if (words := whole.models * whole.words + options.words) > limits.WORDS:
        each = f"{whole.models:,.0f} models" if whole.models > 1 else "one model"
        raise SpecError(
            f"Written out, this is {each} with {words:,.0f} words in all. The limit is {limits.WORDS:,} words.",
            spec.formulas[0].span if spec.formulas else spec.span,
            "Shorten the ranges and lists, or split the spec.",
        )


class _SizeEstimator:
    def __init__(self, columns: Sequence[str] | None) -> None:
        self._columns = columns

    def size(self, node: Node, among_terms: bool = False) -> _Size:
        """Among terms, operators combine them; elsewhere they are arithmetic, and only lists make several of one."""
        if isinstance(node, Dot) or is_call(node, "cols"):
            count = self._columns_in(node)
            return _Size(1, count, count)
        if isinstance(node, List) or is_call(node, "c"):
            return _summed([self.size(child, among_terms) for child in node.children])
        match node:
            case Call(name="sw" | "sw0" | "csw" | "csw0"):
                return self._stepwise(node, among_terms)
            case Call(name="lag" | "lead"):
                return _crossed([_Size(), *(self._argument_of_lag(*each) for each in enumerate(node.children))])
            case Keyword():
                return self.size(node.value)._replace(terms=1)
            case Operation(operators=(*_, "in" | "not in"), operands=(*tested, values)):  # the list is one value
                return _crossed([*map(self.size, tested), _Size(1, 1, _numbers_in(values))])
            case Operation() if among_terms:
                return _combined(node, [self.size(child, among_terms) for child in node.children])
        return _crossed([_Size(), *map(self.size, node.children)])

    def _columns_in(self, node: Node) -> int:
        if self._columns is None:
            return 1
        return len(self._columns if isinstance(node, Dot) else matching_columns(node, self._columns))

    def _argument_of_lag(self, position: int, argument: Node) -> _Size:
        is_periods = argument.name == "k" if isinstance(argument, Keyword) else position == 1
        if not is_periods:
            return self.size(argument)
        count = _numbers_in(argument.value if isinstance(argument, Keyword) else argument)
        return _Size(1, count, count)

    def _stepwise(self, node: Call, among_terms: bool) -> _Size:
        steps: list[_Size] = []
        for member in (member for argument in node.operands for member in elements(argument)):
            if is_call(member, "cols"):
                steps += [_Size()] * self._columns_in(member)
            else:
                steps.append(self.size(member, among_terms))
        if not steps:
            return _Size()
        total = _summed(steps)
        share = (len(steps) + 1) / 2 / len(steps) if node.name.startswith("c") else 1 / len(steps)
        return _Size(sum(step.models for step in steps), total.terms * share, total.words * share)


def _numbers_in(node: Node) -> float:
    """How many `[1:3, 12]` lists."""
    count = 0.0
    for element in elements(node):
        match [constant(end) for end in element.children]:
            case [float(first), float(last)]:
                count += min(abs(last - first), limits.TERMS) + 1  # a longer range has its own refusal
            case _:
                count += 1
    return count


def _combined(node: Operation, sizes: Sequence[_Size]) -> _Size:
    if node.operators == ("^",) and isinstance(order := constant(node.operands[1]), float):
        return _raised(sizes[0], order)
    if "*" in node.operators:  # (1 + a):(1 + b), less the 1
        crossed = _crossed(size._replace(terms=size.terms + 1) for size in sizes)
        return crossed._replace(terms=crossed.terms - 1)
    return _crossed(sizes) if node.operators[0] == ":" else _summed(sizes)


def _summed(sizes: Sequence[_Size]) -> _Size:
    models = min(math.prod(size.models for size in sizes), limits.WORDS)
    return _Size(models, sum(size.terms for size in sizes), sum(size.words for size in sizes))


def _crossed(sizes: Iterable[_Size]) -> _Size:
    models = terms = 1.0
    words = 0.0
    for size in sizes:
        models = min(models * size.models, limits.WORDS)
        terms, words = _within_limit(terms * size.terms, words * size.terms + size.words * terms)
    return _Size(models, terms, words)


def _raised(base: _Size, order: float) -> _Size:
    """`(a + b + c)^2` has each choice of one or two of its terms."""
    terms = factors = 0.0
    count = round(base.terms)
    for chosen in range(1, min(int(order), count) + 1):
        terms += math.comb(count, chosen)
        factors += chosen * math.comb(count, chosen)
        if terms > limits.TERMS:
            break
    return _Size(base.models, *_within_limit(terms, factors * base.words / count)) if terms else base


def _within_limit(terms: float, words: float) -> tuple[float, float]:
    """A product stops at the limit on terms, with a message that says more."""
    return (terms, words) if terms <= limits.TERMS else (limits.TERMS, words * limits.TERMS / terms)
