"""A formula's right side: its terms, by Wilkinson's algebra, and the groupings of its absorbed effects."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from emfdsl.errors import Span, SpecError
from emfdsl.language import limits
from emfdsl.language.arguments import as_name, bind, constant, elements
from emfdsl.language.multiples import alternatives, is_multiple, members
from emfdsl.language.nodes import (
    Call,
    Dot,
    Keyword,
    List,
    Name,
    Node,
    Number,
    Operation,
    Prefixed,
    Subscript,
    call,
    chain,
    is_call,
    joined,
    label,
    unchained,
)

Term = tuple[Node, ...]  # factors, multiplied together
_Terms = dict[frozenset[Node], Term]  # in written order; `a:b` and `b:a` are one term


@dataclass(frozen=True)
class Vocabulary:
    """The little that the algebra must know of the data."""

    columns: Sequence[str] | None = None  # None where there is no data
    used: frozenset[str] = frozenset()  # the columns that `.` leaves out
    is_categorical: Callable[[Node], bool] = lambda _: True


@dataclass(frozen=True)
class Terms:
    terms: tuple[Term, ...]
    intercept: bool

    def factors(self) -> list[Node]:
        return list(dict.fromkeys(factor for term in self.terms for factor in term))


def expand_terms(node: Node, vocabulary: Vocabulary) -> Terms:
    algebra = _Algebra(vocabulary)
    terms = algebra.sum(node, at_top=True)
    return Terms(tuple(terms.values()), algebra.intercept)


def _misread(node: Node, cause: str) -> SpecError:
    if any(isinstance(part, Operation) and "~" in part.operators for part in node.walk()):
        return SpecError(cause, node.span, "Instruments follow a bar: `y ~ x | endogenous ~ instrument`.")
    return SpecError(cause, node.span, f"For arithmetic, write `I({node.rewritten(_colons_as_products)})`.")


def _colons_as_products(node: Node) -> Node:
    return chain("*", node.operands) if isinstance(node, Operation) and node.operators[0] == ":" else node


def _collected(terms: Iterable[Term]) -> _Terms:
    collected: _Terms = {}
    for term in terms:
        collected.setdefault(frozenset(term), term)
    return collected


def _is_sum(node: Node) -> bool:
    return isinstance(node, Operation) and node.operators[0] in "+-"


class _Algebra:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self.intercept = True

    def sum(self, node: Node, at_top: bool = False) -> _Terms:
        signed = [("+", node)]
        if isinstance(node, Operation) and _is_sum(node):
            signed = [("+", node.operands[0]), *node.steps()]
        terms: _Terms = {}
        for position, (sign, operand) in enumerate(signed):
            if at_top and (value := constant(operand)) in (-1, 0, 1) and isinstance(value, float):
                self.intercept = (value == 1) == (sign == "+")
            elif sign == "+":
                terms |= {key: term for key, term in self._terms(operand).items() if key not in terms}
            else:
                removed = self._terms(operand)
                # A removal that names a group, like `- (a + b)`, must find every member.
                if not removed.keys() <= terms.keys():
                    difference = chain("-", [signed[position - 1][1], operand])
                    cause = f"`-` removes a term, and `{operand}` is not in the model."
                    raise SpecError(cause, operand.span, f"To subtract, write `I({difference})`.")
                terms = {key: term for key, term in terms.items() if key not in removed}
            limits.enforce(len(terms), limits.TERMS, "terms", node.span, "List fewer.")
        return terms

    def _terms(self, node: Node) -> _Terms:
        columns = self._vocabulary.columns
        match node:
            case Operation() if _is_sum(node):
                self._refuse_constants(node)
                return self.sum(node)
            case Operation(operands=(base, exponent), operators=("^",)):
                return self._power(node, base, exponent)
            case Operation() if node.operators[0] in "*/:":
                self._refuse_constants(node)
                return self._product(node)
            case Operation(operands=(Number(), group), operators=("or",)):
                hint = f"To absorb an effect write `y ~ x | {group}`."
                raise SpecError("emfdsl has no mixed-model terms.", node.span, hint)
            case Dot() if columns is not None:
                return _collected(
                    (Name(name, span=node.span),) for name in columns if name not in self._vocabulary.used
                )
            case _ if is_multiple(node) and (listed := members(node, columns)) != [node]:
                return _collected(term for member in listed for term in self._terms(member).values())
            case Name() | Call() | Dot():
                return _collected(map(_factors, alternatives(node, columns)))
            case Subscript(operands=(_, Keyword(operands=(weight,)))):
                raise SpecError("Weights are an option.", node.span, f"Write `y ~ x, weights({weight})`.")
            case Operation() | Prefixed():
                raise _misread(node, f"`{node}` is arithmetic, which cannot stand bare among the terms.")
        hint = "Terms are columns and functions of them. A column with an unusual name goes in backticks."
        raise SpecError(f"`{node}` is not a term.", node.span, hint)

    @staticmethod
    def _refuse_constants(node: Operation) -> None:
        if any(isinstance(constant(operand), float) for operand in node.operands):
            raise _misread(node, "Among terms, operators combine variables; they do not compute with numbers.")

    def _product(self, node: Operation) -> _Terms:
        terms = self._terms(node.operands[0])
        for operator, operand in node.steps():
            right = self._terms(operand)
            if operator == "/":
                outer = tuple(dict.fromkeys(factor for term in terms.values() for factor in term))
                if not all(map(self._vocabulary.is_categorical, outer)):
                    raise _misread(
                        node, "Among terms, `a/b` nests `b` within the levels of `a`, which is numeric here."
                    )
                terms = _collected([*terms.values(), *self._crossed(_collected([outer]), right, node)])
                continue
            if len(terms) == 1 and terms.keys() == right.keys():
                cause = f"`{operand}` crossed with itself is just `{operand}`."
                raise SpecError(cause, node.span, f"For its square, write `I({chain('^', [operand, Number(2.0)])})`.")
            main_effects = [*terms.values(), *right.values()] if operator == "*" else []
            terms = _collected([*main_effects, *self._crossed(terms, right, node)])
        return terms

    @staticmethod
    def _crossed(left: _Terms, right: _Terms, node: Node) -> list[Term]:
        hint = "Cross fewer variables; `(a + b + c)^2` stops at pairs."
        limits.enforce(len(left) * len(right), limits.PRODUCTS, "products", node.span, hint)
        crossed = _collected(tuple(dict.fromkeys(a + b)) for a in left.values() for b in right.values())
        limits.enforce(len(crossed), limits.TERMS, "terms", node.span, hint)
        return list(crossed.values())

    def _power(self, node: Operation, base: Node, exponent: Node) -> _Terms:
        if isinstance(base, Name | Call) and not is_call(base, "c", "cols"):
            return self._terms(call("I", node, span=node.span))
        order = constant(exponent)
        if not (_is_sum(base) or isinstance(base, Dot) or is_multiple(base)):
            raise _misread(node, "Among terms, only a column or a sum of terms can be raised to a power.")
        if not isinstance(order, float) or not order.is_integer() or order < 1:
            raise _misread(node, "A sum of terms is crossed with itself by a whole power, such as `(a + b)^2`.")
        try:
            terms = main_effects = self._terms(base)
        except SpecError as error:
            raise (_misread(node, error.cause) if "`I(" in error.hint else error) from None
        for _ in range(min(int(order), len(main_effects)) - 1):
            terms = _collected([*terms.values(), *self._crossed(terms, main_effects, node)])
        return terms


def _factors(node: Node) -> Term:
    """`i(g, x)` is the dummies of `g` times `x`; plain `i(g)` is `C(g)`."""
    if not isinstance(node, Call) or node.name != "i":
        return (node,)
    arguments = bind(node, ("g", "x", "ref"), 1, "i(g, x, ref=level)")
    if "x" in arguments and isinstance(constant(arguments["x"]), float | bool):
        hint = f"For a reference level, write `i({arguments['g']}, ref={arguments['x']})`."
        raise SpecError("The second argument of `i` is a variable, whose slopes it makes.", arguments["x"].span, hint)
    if len(arguments) == 1:
        return (call("C", arguments["g"], span=node.span),)
    reference = [Keyword((arguments["ref"],), "ref")] if "ref" in arguments else []
    dummies = call("i", arguments["g"], *reference, span=node.span)
    return (dummies, arguments["x"]) if "x" in arguments else (dummies,)


# Groupings (`firm`, `industry^year`), and the effects built on them


@dataclass(frozen=True)
class Grouping:
    """Rows belong together when they agree in every key."""

    keys: tuple[Node, ...]

    @property
    def span(self) -> Span | None:
        return self.keys[0].span

    def __str__(self) -> str:
        return "^".join(map(label, self.keys))


@dataclass(frozen=True)
class Effect:
    grouping: Grouping
    slopes: tuple[Node, ...] = ()
    intercept: bool = True

    def __str__(self) -> str:
        slopes = f"[{joined(self.slopes)}]" if self.slopes else ""
        return f"{self.grouping}{slopes if self.intercept else f'[{slopes}]'}"


def read_groupings(*nodes: Node) -> tuple[Grouping, ...]:
    """The groupings in `firm, year`, `firm + year` or `[firm, year]`."""
    return tuple(dict.fromkeys(_grouping(unchained(part, "^", ":")) for part in _summands(*nodes)))


def read_crossed(*nodes: Node) -> Grouping:
    """Those groupings as one, with a group for each combination of theirs."""
    return _grouping(tuple(_as_key(key) for part in _summands(*nodes) for key in unchained(part, "^", ":")))


def _as_key(node: Node) -> Node:
    """`size > 5` and `year - first` can only be values, whereas `a*b` may be meant as a crossing."""
    is_value = isinstance(node, Operation) and not {"*", "~"} & set(node.operators)
    if is_value and (crossing := next(filter(_looks_crossed, node.children), None)):
        hint = "To cross groups, put the rest in parentheses, as in `month^(size > 5)`. For a power, use I(...)."
        raise SpecError(f"In `{node}`, `{crossing}` would be a power.", crossing.span, hint)
    return call("I", node, span=node.span) if is_value or isinstance(node, Prefixed) else node


def _looks_crossed(node: Node) -> bool:
    return isinstance(node, Operation) and any(
        (operator == "^" and not isinstance(right, Number)) or _looks_crossed(left) or _looks_crossed(right)
        for left, operator, right in zip(node.operands, node.operators, node.operands[1:], strict=False)
    )


def read_effects(node: Node | None) -> tuple[Effect, ...]:
    """The effects part of a formula. Effects on one grouping are merged: `firm + firm[t]` is `firm[t]`."""
    merged: dict[frozenset[Node], Effect] = {}
    for part in _summands(node) if node and node != Number(0.0) else ():
        effect = _effect(part)
        if earlier := merged.get(key := frozenset(effect.grouping.keys)):
            slopes = tuple(dict.fromkeys(earlier.slopes + effect.slopes))
            effect = Effect(earlier.grouping, slopes, earlier.intercept or effect.intercept)
        merged[key] = effect
    return tuple(merged.values())


def _summands(*nodes: Node) -> list[Node]:
    return [
        summand
        for node in nodes
        for part in unchained(node, "+")
        for summand in ([part] if elements(part) == (part,) else _summands(*elements(part)))
    ]


def _effect(node: Node) -> Effect:
    *keys, last = unchained(node, "^", ":")
    if not isinstance(last, Subscript):
        return Effect(_grouping((*keys, last)))
    base, *slopes = last.operands
    slopes_only = len(slopes) == 1 and isinstance(slopes[0], List)
    grouping = _grouping((*keys, *unchained(base, "^", ":")))
    if not (variables := tuple(dict.fromkeys(variable for slope in slopes for variable in elements(slope)))):
        raise SpecError("The brackets name no slope.", node.span, "Write `firm[trend]`.")
    return Effect(grouping, variables, not slopes_only)


def _grouping(keys: tuple[Node, ...]) -> Grouping:
    bare = [as_name(key.children[0] if is_call(key, "C", "factor") and key.children else key) for key in keys]
    for key in bare:
        if not isinstance(key, Name | Call):
            hint = "List groups as `firm + year`, combine them as `industry^year`, and put arithmetic in I(...)."
            raise SpecError(f"`{key}` does not name a group.", key.span, hint)
    return Grouping(tuple(dict.fromkeys(bare)))
