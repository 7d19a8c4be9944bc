"""Text to expression trees."""

import functools
import math
import re
import unicodedata
from pathlib import Path

import lark

from emfdsl.errors import Span, SpecError
from emfdsl.language import limits
from emfdsl.language.nodes import (
    Boolean,
    Call,
    Dot,
    Fragment,
    Keyword,
    List,
    Name,
    Node,
    Number,
    Operation,
    Prefixed,
    String,
    Subscript,
)
from emfdsl.language.syntax_errors import explain_character, explain_token

_CANONICAL_OPERATORS = {"**": "^", "&": "and", "&&": "and", "||": "or", "!": "not"}
_BARE_DATE = re.compile(
    r"""(?: [12]\d{3} ([-/]) [01]?\d \1 [0-3]?\d               # 2008-01-31
          | [0-3]?\d ([-/]) [0-3]?\d \2 (?:[12]\d{3}|[0-9]\d)  # 1/31/2008
          | [12]\d{3} \s*-\s* 0\d (?:\s*-\s*\d\d)?             # 2008-01, whose zero no number has
          | (?<![*/^]) [12]\d{3} - 1[0-2]
        ) (?![\w.])""",
    re.VERBOSE,
)

_Tree = lark.Tree[lark.Token]


def grammar_text() -> str:
    package = Path(__file__).parent.parent
    # A wheel holds the grammar inside the package, a checkout beside it.
    folder = package / "grammar" if (package / "grammar").is_dir() else package.parent / "grammar"
    return (folder / "emfdsl.lark").read_text(encoding="utf-8")


@functools.cache
def _parser() -> lark.Lark:
    # The contextual lexer would read `x order` as `x or der`.
    return lark.Lark(grammar_text(), parser="lalr", lexer="basic", keep_all_tokens=True)


def parse_items(text: str) -> tuple[Node, ...]:
    """The comma-separated expressions in `text`."""
    if not isinstance(text, str):
        raise SpecError(f"A spec is text, not {type(text).__name__}.", hint='Write it as in fit("y ~ x", data).')
    limits.enforce(len(text), limits.CHARACTERS, "characters", None, 'Name many columns at once with cols("x*").')
    text = unicodedata.normalize("NFC", text)
    try:
        tree = _parser().parse(text)
    except lark.UnexpectedCharacters as error:
        raise explain_character(text, error.pos_in_stream or 0) from None
    except lark.UnexpectedToken as error:
        tokens_before = []
        for token in _parser().lex(text[: None if error.token.type == "$END" else error.token.start_pos]):
            tokens_before.append((str(token), _span(text, token, token)))
        culprit = None if error.token.type == "$END" else (str(error.token), _span(text, error.token, error.token))
        raise explain_token(tokens_before, culprit) from None
    return _operands(tree, text, depth=0)


def parse_expression(text: str) -> Node:
    first, *others = parse_items(text)
    if others:
        raise SpecError("Only one expression can stand here.", others[0].span)
    return first


def split_items(text: str, separator: str = ",") -> list[str]:
    """`text` cut at the commas (or `=`) outside brackets and quotes. The pieces need not parse."""
    items, start, depth = [], 0, 0
    for mark in re.finditer(r""""[^"]*"|'[^']*'|`[^`]*`|[][(),=]""", text):
        depth += (mark[0] in "([") - (mark[0] in ")]")
        if mark[0] == separator and not depth:
            items.append(text[start : mark.start()])
            start = mark.end()
    return [item.strip() for item in (*items, text[start:]) if item.strip()]


def _span(text: str, first: _Tree | lark.Token, last: _Tree | lark.Token) -> Span:
    while isinstance(first, lark.Tree):
        first = first.children[0]
    while isinstance(last, lark.Tree):
        last = last.children[-1]
    return Span(text, first.start_pos or 0, last.end_pos or 0)


def _operands(tree: _Tree, text: str, depth: int) -> tuple[Node, ...]:
    return tuple(_node(child, text, depth + 1) for child in tree.children if isinstance(child, lark.Tree))


def _node(tree: _Tree, text: str, depth: int) -> Node:
    span = _span(text, tree, tree)
    limits.enforce(depth, limits.NESTING, "levels of nesting", span, "Compute part of it as a column first.")
    rule, operands = str(tree.data), _operands(tree, text, depth)
    tokens = [str(child) for child in tree.children if isinstance(child, lark.Token)]
    return (
        _branch(rule, tokens, operands, span) if operands or rule in ("call", "list") else _leaf(rule, tokens[0], span)
    )


def _leaf(rule: str, token: str, span: Span) -> Node:
    match rule:
        case "name":
            return Name(token.strip("`"), span=span)
        case "number" if math.isinf(float(token)):
            raise SpecError("This number is too large.", span)
        case "number" if date := _BARE_DATE.match(span.text, span.start):
            hint = f'Put a date in quotes: "{date[0].replace(" ", "")}". For arithmetic, add spaces.'
            raise SpecError(f"`{date[0]}` would be taken for arithmetic.", span._replace(end=date.end()), hint)
        case "number":
            return Number(float(token), span=span)
        case "string":
            return String(token[1:-1], span=span)
        case "boolean":
            return Boolean(token == "true", span=span)
        case "fragment":
            return Fragment(token[1:], span=span)
    return Dot(span=span)


def _branch(rule: str, tokens: list[str], operands: tuple[Node, ...], span: Span) -> Node:
    match rule:
        case "group":
            return operands[0]
        case "call":
            return Call(operands, tokens[0], span=span)
        case "list":
            return List(operands, span=span)
        case "subscript":
            return Subscript(operands, span=span)
        case "prefixed" if tokens[0] == "+":
            return operands[0]
        case "prefixed":
            return Prefixed(operands, "negate" if tokens[0] == "-" else "not", span=span)
        case "item" if isinstance(operands[0], Name):
            return Keyword(operands[1:], operands[0].name, span=span)
    # `not in` is one operator in two tokens.
    operators = re.findall(r"not in|\S+", " ".join(_CANONICAL_OPERATORS.get(token, token) for token in tokens))
    return Operation(operands, tuple(operators), span=span)
