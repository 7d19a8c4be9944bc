"""The expression tree. Nodes are values: equal when they read the same, wherever they were written."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

from emfdsl.errors import Span

_LEVELS = ["=", "|", "~", "or", "and", "not", "== != < <= > >= in not_in", "+ -", "* /", ":", "negate", "^"]
PRECEDENCE = {operator.replace("_", " "): level for level, row in enumerate(_LEVELS) for operator in row.split()}
_ATOM = len(_LEVELS)
_UNSPACED = {"=", "*", "/", ":", "^"}
_RESERVED = {"and", "or", "not", "in", "true", "false"}
_PLAIN_NAME = re.compile(r"[A-Za-z_À-ÖØ-öø-ӿ][A-Za-z_À-ÖØ-öø-ӿ0-9.]*")


@dataclass(frozen=True)
class Node:
    span: Span | None = field(default=None, compare=False, repr=False, kw_only=True)

    @property
    def precedence(self) -> int:
        return _ATOM

    @property
    def children(self) -> tuple["Node", ...]:
        return ()

    def with_children(self, children: Iterable["Node"]) -> Self:
        return self

    def walk(self) -> Iterator["Node"]:
        """This node, then all beneath it."""
        yield self
        for child in self.children:
            yield from child.walk()

    def names(self) -> list[str]:
        """The bare words within it, which as a rule are columns."""
        return [part.name for part in self.walk() if isinstance(part, Name)]

    def rewritten(self, rule: Callable[["Node"], "Node"]) -> "Node":
        """The tree with `rule` applied to each node, from the leaves up."""
        if not self.children:
            return rule(self)
        return rule(self.with_children(child.rewritten(rule) for child in self.children))

    def binding(self, precedence: int) -> str:
        """The text, in parentheses if it binds less tightly than `precedence`."""
        return str(self) if self.precedence >= precedence else f"({self})"


@dataclass(frozen=True)
class Name(Node):
    name: str

    def __str__(self) -> str:
        is_plain = _PLAIN_NAME.fullmatch(self.name) and self.name not in _RESERVED
        return self.name if is_plain else f"`{self.name}`"


@dataclass(frozen=True)
class Number(Node):
    value: float

    def __str__(self) -> str:
        return repr(float(self.value)).removesuffix(".0")


@dataclass(frozen=True)
class String(Node):
    value: str

    def __str__(self) -> str:
        return f"'{self.value}'" if '"' in self.value else f'"{self.value}"'


@dataclass(frozen=True)
class Boolean(Node):
    value: bool

    def __str__(self) -> str:
        return str(self.value).lower()


@dataclass(frozen=True)
class Fragment(Node):
    name: str

    def __str__(self) -> str:
        return f"@{self.name}"


@dataclass(frozen=True)
class Dot(Node):
    def __str__(self) -> str:
        return "."


@dataclass(frozen=True)
class Branch(Node):
    operands: tuple[Node, ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return self.operands

    def with_children(self, children: Iterable[Node]) -> Self:
        return replace(self, operands=tuple(children))


@dataclass(frozen=True)
class List(Branch):
    def __str__(self) -> str:
        return f"[{joined(self.operands)}]"


@dataclass(frozen=True)
class Subscript(Branch):
    """`firm[trend]`: the first operand, then those in brackets."""

    def __str__(self) -> str:
        return f"{self.operands[0].binding(_ATOM)}[{joined(self.operands[1:])}]"


@dataclass(frozen=True)
class Call(Branch):
    name: str

    def __str__(self) -> str:
        return f"{self.name}({joined(self.operands)})"


@dataclass(frozen=True)
class Keyword(Branch):
    """`name=value`. The name is no operand, so it is never taken for a column."""

    name: str

    @property
    def value(self) -> Node:
        return self.operands[0]

    def __str__(self) -> str:
        return f"{Name(self.name)}={self.value}"


@dataclass(frozen=True)
class Prefixed(Branch):
    operator: str  # "not" or "negate"

    @property
    def precedence(self) -> int:
        return PRECEDENCE[self.operator]

    def __str__(self) -> str:
        return ("not " if self.operator == "not" else "-") + self.operands[0].binding(self.precedence)


@dataclass(frozen=True)
class Operation(Branch):
    """Operands joined by operators of one precedence, as in `a + b - c`."""

    operators: tuple[str, ...]

    @property
    def precedence(self) -> int:
        return PRECEDENCE[self.operators[0]]

    def steps(self) -> Iterator[tuple[str, Node]]:
        """Each operand after the first, with the operator before it."""
        return zip(self.operators, self.operands[1:], strict=True)

    def __str__(self) -> str:
        text = [self.operands[0].binding(self.precedence + 1)]
        for operator, operand in self.steps():
            text.append(operator if operator in _UNSPACED else f" {operator} ")
            text.append(operand.binding(PRECEDENCE["negate"] if operator == "^" else self.precedence + 1))
        return "".join(text)


def joined(nodes: Iterable[object]) -> str:
    return ", ".join(map(str, nodes))


def call(name: str, *operands: Node, span: Span | None = None) -> Call:
    return Call(operands, name, span=span)


def number(value: float) -> Node:
    """A number as the parser would give it: the sign is an operator."""
    return Prefixed((Number(-float(value)),), "negate") if value < 0 else Number(float(value))


def chain(operator: str, operands: Iterable[Node], span: Span | None = None) -> Node:
    """The operands joined by one operator; a lone operand stands for itself."""
    nodes = tuple(operands)
    return nodes[0] if len(nodes) == 1 else Operation(nodes, (operator,) * (len(nodes) - 1), span=span)


def unchained(node: Node, *operators: str) -> tuple[Node, ...]:
    """The operands that only these operators join, however they are nested."""
    if isinstance(node, Operation) and set(node.operators) <= set(operators):
        return tuple(leaf for operand in node.operands for leaf in unchained(operand, *operators))
    return (node,)


def is_call(node: Node, *names: str) -> bool:
    return isinstance(node, Call) and node.name in names


def label(node: Node) -> str:
    """How results name a term: a column by its own name, anything else by its canonical text."""
    if not isinstance(node, Name):
        return str(node)
    return "`Intercept`" if node.name == "Intercept" else node.name  # not to be taken for the constant
