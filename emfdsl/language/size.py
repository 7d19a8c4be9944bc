"""How large a spec is once it is written out, reckoned before any of it is.

Each expansion has a limit of its own, but they multiply: 10,000 outcomes with 10,000 lags each break neither.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from emfdsl.errors import SpecError
from emfdsl.language import limits
from emfdsl.language.arguments import constant, elements, matching_columns
from emfdsl.language.nodes import Call, Dot, Keyword, List, Node, Operation, is_call
from emfdsl.language.spec import Spec


class _Size(NamedTuple):
    """Terms and words are the mean over the models. Repeated terms count, as they cost as much to make."""

    models: float = 1
    terms: float = 1
    words: float = 1


def refuse_runaway(spec: Spec, columns: Sequence[str] | None, split_outcomes: bool) -> None:
    reckon = _Reckoning(columns).size
    options = _summed([reckon(argument) for option in spec.options for argument in option.children])
    parts = []
    for formula in spec.formulas:
        for name, part in formula.parts().items():
            size = reckon(part, among_terms=name != "outcome")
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


class _Reckoning:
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
