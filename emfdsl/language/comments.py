"""Comments, and the `#` that a user of Stata means as an interaction.

`y ~ x # z` and `y ~ x # baseline` read alike, so the parser takes both for comments. The columns tell them apart.
"""

import re
import unicodedata
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from emfdsl.errors import Span, SpecError
from emfdsl.language.nodes import Node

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
