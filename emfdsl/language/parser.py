"""Text to expression trees.

Comments, and the `#` that a user of Stata means as an interaction.

`y ~ x # z` and `y ~ x # baseline` read alike, so the parser takes both for comments. The columns tell them apart.

Why a text does not parse, in the user's terms."""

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
)

_MARK = re.compile(r""""[^"\n]*"|'[^'\n]*'|`[^`]*`|(?P<comment>(?<![\w)\]`#])#[^\n]*)|#+|[][(),=~]""")
_TERM_END = re.compile(r"""[\w)\]`."'][ \u00a0]?\Z""")
_CROSSING = re.compile(
    r"""(?P<sign>\#\#?) [^\S\n]*
    (?: (?: [ci]\. | C | I | i | factor | log | lag )? \( )?
    (?: `(?P<quoted>[^`\n]+)` | (?P<bare>[^\W\d][\w.]*) )
    (?= [^\S\n]* (?: [+*/:^~|,=<>&\#)\]] | != | -(?![^\W\d]) | $ ) )  # the hyphen in `firm-level` is no operator
    """,
    re.VERBOSE | re.MULTILINE,
)
_STATA_PREFIX = re.compile(r"^(?:(?:c|i|i?b(?:n|\d+)|[ilfdsLFDS]?\d*)\.)+")  # as in c.x, ib2.g and L.x


class Crossing(NamedTuple):
    """A `#` or `##` between a term and a name, which is an interaction if the name is a column's."""

    sign: Span
    name: str

    def names_one_of(self, columns: Container[str]) -> bool:
        name = unicodedata.normalize("NFC", self.name)
        return name in columns or _STATA_PREFIX.sub("", name) in columns

    def refusal(self) -> SpecError:
        cause = f"`#` starts a comment, so `{self.name}` and the rest of the line would be lost."
        hint = "Write `a:b` for Stata's `a#b`, and `a*b` for `a##b`. If it is a comment, put two spaces before it."
        return SpecError(cause, self.sign, hint)


def crossings(text: str) -> Iterator[Crossing]:
    """Each `#` that may be meant as an interaction."""
    depth, has_formula, separator = 0, False, ","
    for mark in _MARK.finditer(text):
        if mark[0] in ("(", "["):
            depth += 1
        elif mark[0] in (")", "]"):
            depth -= 1
        elif mark[0] in (",", "=", "~"):
            has_formula |= mark[0] == "~"
            separator = separator if depth else mark[0]
        elif found := _CROSSING.match(text, mark.start()):
            follows_option = has_formula and not depth and separator == ","
            if not follows_option and _TERM_END.search(text, max(0, mark.start() - 2), mark.start()):
                yield Crossing(Span(text, *found.span("sign")), found["quoted"] or found["bare"])


def refuse_crossings(text: str, columns: Container[str]) -> None:
    """Raise if a `#` in the text stands between a term and one of the columns."""
    for crossing in crossings(text) if "#" in text else ():
        if crossing.names_one_of(columns):
            raise crossing.refusal()


def refuse_crossings_around(nodes: Iterable[Node], columns: Container[str]) -> None:
    """`refuse_crossings` for each text, fragments included, that the nodes were parsed from."""
    for text in dict.fromkeys(node.span.text for node in nodes if node.span):
        refuse_crossings(text, columns)


def without_comments(text: str, columns: Container[str] = ()) -> str:
    """The text less its comments. Given the columns, a `#` that is meant as an interaction is refused."""
    refuse_crossings(text, columns)
    return _MARK.sub(lambda mark: "" if mark["comment"] and _follows_space(mark) else mark[0], text)


def _follows_space(mark: re.Match[str]) -> bool:
    """A file's name may hold `#`, as in `book.xlsx#Returns`."""
    return not mark.string[mark.start() - 1 : mark.start()].strip()


Token = tuple[str, Span]

_CLOSERS = {"(": ")", "[": "]"}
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


def explain_character(text: str, position: int) -> SpecError:
    character, span = text[position], Span(text, position, position + 1)
    if character in "\"'`":
        return SpecError("This quote is never closed.", span, f"Add the closing {character}.")
    hint = next((hint for characters, hint in _CHARACTER_HINTS.items() if character in characters), _BACKTICKS)
    return SpecError(f"`{character}` has no meaning in a spec.", span, hint)


def explain_token(before: list[Token], culprit: Token | None) -> SpecError:
    """`culprit` is the first token that cannot follow those `before` it; None is the end of the text."""
    if not before and not culprit:
        return SpecError("The spec is empty.", hint="A model reads like `y ~ x1 + x2 | firm, cluster(firm)`.")
    unclosed: list[Token] = []
    for token in before:
        if token[0] in _CLOSERS:
            unclosed.append(token)
        elif token[0] in _CLOSERS.values():
            unclosed.pop()
    previous, previous_span = before[-1] if before else ("", None)
    follows_value = bool(re.search(r"[\w`\"')\].]$", previous)) and previous not in ("and", "or", "not", "in")
    if culprit is None or (follows_value and culprit[0] in _CLOSERS.values()):
        if unclosed and follows_value:
            opener, span = unclosed[-1]
            for crossing in crossings(span.text):
                if crossing.sign.start > span.start and _CLOSERS[opener] in _rest_of_line(crossing.sign):
                    return crossing.refusal()
            return SpecError(f"This `{opener}` is never closed.", span, f"Add the matching `{_CLOSERS[opener]}`.")
        if culprit is None:
            return SpecError(f"Something is missing after `{previous}`.", previous_span)
        return SpecError(f"This `{culprit[0]}` closes nothing.", culprit[1], "Remove it, or add its opening partner.")
    word, span = culprit
    return SpecError(f"`{word}` cannot stand here.", span, _hint(previous, follows_value, word, bool(unclosed)))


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
