"""The grammar's parsers: text to expression trees and tokens, comments, and why a text does not parse."""

import functools
import math
import re
import unicodedata
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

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
    unchained,
)

_CANONICAL_OPERATORS = {"**": "^", "&": "and", "&&": "and", "||": "or", "!": "not"}
_BARE_DATE = re.compile(
    r"""(?: [12]\d{3} ([-/]) [01]?\d \1 [0-3]?\d               # 2008-01-31
          | [0-3]?\d ([-/]) [0-3]?\d \2 (?:[12]\d{3}|[0-9]\d)  # 1/31/2008
          | [12]\d{3} \s*-\s* 0\d (?:\s*-\s*\d\d)?             # 2008-01, whose zero no number has
          | (?<![*/^]) [12]\d{3} - 1[0-2]
        ) (?![\w.])""",
    re.VERBOSE,
)

_EXPRESSION_RULES = ("spec", "hypotheses", "read_options")
_CLOSERS = {"(": ")", "[": "]"}

Tree = lark.Tree[lark.Token]


def grammar_text() -> str:
    package = Path(__file__).parent.parent
    # A wheel holds the grammar inside the package, a checkout beside it.
    folder = package / "grammar" if (package / "grammar").is_dir() else package.parent / "grammar"
    return (folder / "emfdsl.lark").read_text(encoding="utf-8")


@functools.cache
def _parser(start: str) -> lark.Lark:
    head, expressions, lines = re.split("(?=// ---- )", grammar_text())
    section, postlex = (expressions, None) if start in _EXPRESSION_RULES else (lines, _BracketPairs())
    # Every run needs the parser of specs, so Lark keeps its tables beside the bytecode, where it can.
    cache = str(Path(__file__).parent / "__pycache__" / "spec.lark-tables") if start == "spec" else False
    # The contextual lexer would read `x order` as `x or der`.
    return lark.Lark(
        head + section, start=start, parser="lalr", lexer="basic", keep_all_tokens=True, postlex=postlex, cache=cache
    )


# Expressions


def parse_items(text: str) -> tuple[Node, ...]:
    """The comma-separated expressions in `text`."""
    if not isinstance(text, str):
        raise SpecError(f"A spec is text, not {type(text).__name__}.", hint='Write it as in fit("y ~ x", data).')
    return _operands(*_expression_tree(text, "spec"), depth=0)


def parse_expression(text: str) -> Node:
    first, *others = parse_items(text)
    if others:
        raise SpecError("Only one expression can stand here.", others[0].span)
    return first


def parse_read_options(text: str) -> tuple[Node, ...]:
    """`header(6) missing("ND")`, with spaces or commas between the options."""
    return _operands(*_expression_tree(text, "read_options"), depth=0) if text.strip() else ()


class Restriction(NamedTuple):
    """`a = b = 0`, or a lone expression."""

    text: str
    sides: tuple[Node, ...]


def parse_hypotheses(text: str) -> list[Restriction]:
    """The comma-separated restrictions in `text`, where `==` is as good as `=`."""
    tree, text = _expression_tree(text, "hypotheses")
    restrictions = []
    for each in subtrees(tree):
        sides = (side for node in _operands(each, text, depth=0) for side in unchained(node, "=="))
        restrictions.append(Restriction(text_of(each, text), tuple(sides)))
    return restrictions


@functools.lru_cache(maxsize=64)  # a simulation or a loop over samples parses one spec again and again
def _expression_tree(text: str, start: str) -> tuple[Tree, str]:
    """The tree, and the normalised text that its positions refer to."""
    limits.enforce(len(text), limits.CHARACTERS, "characters", None, 'Name many columns at once with cols("x*").')
    text = unicodedata.normalize("NFC", text)
    try:
        return _parser(start).parse(text), text
    except lark.UnexpectedCharacters as error:
        raise _explain_character(text, error.pos_in_stream or 0) from None
    except lark.UnexpectedToken as error:
        unexpected = None if error.token.type == "$END" else span_of(error.token, text)
        before = [
            span_of(token, text) for token in _parser(start).lex(text[: unexpected.start] if unexpected else text)
        ]
        raise _explain_token(before, unexpected) from None


def subtrees(tree: Tree) -> list[Tree]:
    return [child for child in tree.children if isinstance(child, lark.Tree)]


def span_of(part: Tree | lark.Token, text: str) -> Span:
    first = last = part
    while isinstance(first, lark.Tree):
        first = first.children[0]
    while isinstance(last, lark.Tree):
        last = last.children[-1]
    return Span(text, first.start_pos or 0, last.end_pos or 0)


def text_of(tree: Tree, text: str) -> str:
    return _written(span_of(tree, text)) if tree.children else ""


def _written(span: Span) -> str:
    return span.text[span.start : span.end]


def _operands(tree: Tree, text: str, depth: int) -> tuple[Node, ...]:
    return tuple(_node(child, text, depth + 1) for child in subtrees(tree))


def _node(tree: Tree, text: str, depth: int) -> Node:
    span = span_of(tree, text)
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


# Lines


class Token(NamedTuple):
    kind: str  # the grammar's name for it
    text: str
    start: int
    end: int


@functools.lru_cache(maxsize=8)  # one line is asked about several times: for its comment, its brackets and its end
def tokens(line: str) -> tuple[Token, ...]:
    """Those of any text, finished or not."""
    found = _parser("statement").lex(line) if line else ()
    return tuple(Token(each.type, str(each), each.start_pos or 0, each.end_pos or 0) for each in found)


def parse_line(line: str, start: str) -> Tree:
    """By one of the grammar's rules for lines. Only `assignment` and `option` can fail, with Lark's own error."""
    return _parser(start).parse(line)


def open_brackets(line: str) -> list[int]:
    """The positions of the brackets that are not yet closed."""
    return [token.start for token in tokens(line) if token.kind == "SIGN" and token.text in _CLOSERS]


class _BracketPairs(lark.lark.PostLex):
    """Any bracket closes any other, as in the level `(0, 5]`."""

    def process(self, stream: Iterator[lark.Token]) -> Iterator[lark.Token]:
        found, opened = list(stream), []
        for token in found:
            if token in _CLOSERS:
                opened.append(token)
            elif opened and token in _CLOSERS.values():
                opened.pop().type, token.type = "OPEN", "CLOSE"
        return iter(found)


# Comments. `y ~ x # z` and `y ~ x # baseline` read alike, so the grammar takes both for comments. Only the columns can
# tell that the first is Stata's interaction.

_TERM_END = re.compile(r"""[\w)\]`."'][ \u00a0]?\Z""")
_CROSSING = re.compile(
    r"""(?P<sign>\#\#?) [^\S\n]*
    (?P<calls> (?: (?: [ci]\. | [^\W\d][\w.]* )? \( [^\S\n]* (?: [0-9.]+ [^\S\n]* [-+*/] [^\S\n]* )? )* )
    (?: `(?P<quoted>[^`\n]+)` | (?P<bare> (?: @ | \d+\. )? [^\W\d][\w.]*) )
    (?P<end> (?= [^\S\n]* (?: [+*/:^~|,=<>&\#)\]] | != | -(?![^\W\d]) | if\b | $ ) ) )?  # `firm-level` has no minus
    """,
    re.VERBOSE | re.MULTILINE,
)
_OPTIONS_IN_COMMENTS = (
    "cluster",
    "wild",
    "weights",
    "offset",
    "where",
    "by",
    "panel",
    "time",
)  # that were switched off
_STATA_PREFIX = re.compile(r"^(?:(?:c|i|i?b(?:n|\d+)|[ilfdsLFDS]?\d*)\.)+")  # as in c.x, ib2.g and L.x


class Crossing(NamedTuple):
    """A `#` or `##` between a term and a name, which is an interaction if the name is a column's."""

    sign: Span
    name: str

    def names_one_of(self, columns: Container[str]) -> bool:
        name = unicodedata.normalize("NFC", self.name)
        return name.startswith("@") or name in columns or _STATA_PREFIX.sub("", name) in columns

    def refusal(self) -> SpecError:
        cause = f"`#` starts a comment, so `{self.name}` and the rest of the line would be lost."
        hint = "Write `a:b` for Stata's `a#b`, and `a*b` for `a##b`. If it is a comment, put two spaces before it."
        return SpecError(cause, self.sign, hint)


def crossings(text: str) -> Iterator[Crossing]:
    """Each `#` that may be meant as an interaction."""
    depth, has_formula, separator = 0, False, ","
    for token in tokens(text) if "#" in text else ():
        if token.text in _CLOSERS:
            depth += 1
        elif token.text in _CLOSERS.values():
            depth -= 1
        elif token.text in (",", "=", "~"):
            has_formula |= token.text == "~"
            separator = separator if depth else token.text
        elif found := _CROSSING.match(text, token.start):
            follows_option = has_formula and not depth and separator == ","
            is_term = found["end"] is not None or found["calls"].startswith(("c.", "i."))
            is_option = found["calls"].partition("(")[0] in _OPTIONS_IN_COMMENTS
            if (
                is_term
                and not (follows_option or is_option)
                and _TERM_END.search(text, max(0, token.start - 2), token.start)
            ):
                yield Crossing(Span(text, *found.span("sign")), found["quoted"] or found["bare"])


def refuse_crossings(text: str, columns: Container[str]) -> None:
    """Raise if a `#` in the text stands between a term and one of the columns."""
    for crossing in crossings(text):
        if crossing.names_one_of(columns):
            raise crossing.refusal()


def refuse_crossings_around(nodes: Iterable[Node], columns: Container[str]) -> None:
    """`refuse_crossings` for each text, fragments included, that the nodes were parsed from."""
    for text in dict.fromkeys(node.span.text for node in nodes if node.span):
        refuse_crossings(text, columns)


def without_comments(text: str, columns: Container[str] = ()) -> str:
    """The text less its comments. Given the columns, a `#` that is meant as an interaction is refused."""
    refuse_crossings(text, columns)
    for token in reversed(tokens(text)):
        if token.kind == "COMMENT":
            text = text[: token.start] + text[token.end :]
    return text


# Syntax errors

_BACKTICKS = "A column name with spaces or signs goes in backticks: `book/market`."
_CHARACTER_HINTS = {
    "%": "Write `x in [1, 2]` for membership and `mod(x, 2)` for a remainder. " + _BACKTICKS,
    "$": "Name the column alone; its table is given beside the spec. " + _BACKTICKS,
    "#": "Write `a:b` for Stata's `a#b`, and `a*b` for `a##b`. A comment follows a space.",
    ";": "Options are separated by commas.",
    "{}": "Arithmetic goes in I(...). If this was meant as an f-string, its `f` is missing.",
    "−–—": "Type a plain hyphen, `-`.",
    "“”‘’„": 'Type plain quotes, "like this".',
    "×·": "Write `a*b` or `a:b`.",
    "@": "A fragment's name follows the `@` directly, as in `@controls`.",
}


def _explain_character(text: str, position: int) -> SpecError:
    character, span = text[position], Span(text, position, position + 1)
    if character in "\"'`":
        return SpecError("This quote is never closed.", span, f"Add the closing {character}.")
    hint = next((hint for characters, hint in _CHARACTER_HINTS.items() if character in characters), _BACKTICKS)
    return SpecError(f"`{character}` has no meaning in a spec.", span, hint)


def _explain_token(before: list[Span], unexpected: Span | None) -> SpecError:
    """`unexpected` is the first token that cannot follow those `before` it; None is the end of the text."""
    if not before and not unexpected:
        return SpecError("The spec is empty.", hint="A model reads like `y ~ x1 + x2 | firm, cluster(firm)`.")
    unclosed: list[Span] = []
    for token in before:
        if _written(token) in _CLOSERS:
            unclosed.append(token)
        elif _written(token) in _CLOSERS.values():
            unclosed.pop()
    previous, word = _written(before[-1]) if before else "", _written(unexpected) if unexpected else ""
    follows_value = bool(re.search(r"[\w`\"')\].]$", previous)) and previous not in ("and", "or", "not", "in")
    if unexpected and not (follows_value and word in _CLOSERS.values()):
        return SpecError(
            f"`{word}` cannot stand here.", unexpected, _hint(previous, follows_value, word, bool(unclosed))
        )
    if unclosed and follows_value:
        span, opener = unclosed[-1], _written(unclosed[-1])
        for crossing in crossings(span.text):
            if crossing.sign.start > span.start and _CLOSERS[opener] in _rest_of_line(crossing.sign):
                return crossing.refusal()
        return SpecError(f"This `{opener}` is never closed.", span, f"Add the matching `{_CLOSERS[opener]}`.")
    if unexpected is None:
        return SpecError(f"Something is missing after `{previous}`.", before[-1])
    return SpecError(f"This `{word}` closes nothing.", unexpected, "Remove it, or add its opening partner.")


def _rest_of_line(span: Span) -> str:
    return span.text[span.end :].partition("\n")[0]


def _hint(previous: str, follows_value: bool, word: str, in_brackets: bool) -> str:
    if word == "~" and previous in ("(", "=", ""):
        return "A formula starts with its outcome, `y ~ x`, and an option names columns bare: `cluster(firm)`."
    if word == "~":
        return (
            "A formula has one `~`; instruments follow a bar: `y ~ x | endogenous ~ instrument`."
            if follows_value
            else "The outcome comes first: `y ~ x`."
        )
    if word == "=":
        return "Compare with `==`, `<=` or `>=`."
    if word in ("and", "or", "in") and not follows_value:
        return f"A column called {word} goes in backticks: `{word}`."
    if word == previous == "/":
        return "A comment starts with `#`."
    if not follows_value:
        return f"Something is missing between `{previous}` and `{word}`." if previous else ""
    if previous == "cluster":
        return f"Write `cluster({word})`."
    if word == "if":
        return "A subsample is an option: `y ~ x, where(year >= 2000)`."
    if word == ",":
        return "A list goes in square brackets: `[1, 2]`."
    if previous == ")" and not in_brackets and word.isidentifier():
        return f"Put `,` before `{word}` if it is an option, or `+` if it is a term."
    separator = "`,` or an operator" if in_brackets else "`+`, `~` or `,`"
    return f"Put {separator} between `{previous}` and `{word}`. {_BACKTICKS}"
