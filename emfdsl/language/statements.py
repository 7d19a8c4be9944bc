"""Statements, in the shell and in a config file's tables: where one ends, and the parts that they share."""

import re
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from dataclasses import dataclass

from emfdsl.errors import SpecError, suggestion
from emfdsl.language.parser import parse_expression, split_items, without_comments

_QUOTED = r""""[^"\n]*"|'[^'\n]*'|`[^`]*`"""
_LAST_OPERATOR = re.compile(r"([-+*/:^~|,=&<>]|\b(and|or|not|in))$")


def masked(text: str) -> str:
    """`text` at its own length, with whatever is inside quotes blanked out."""
    return re.sub(_QUOTED, lambda quoted: quoted[0][0] + "_" * (len(quoted[0]) - 2) + quoted[0][-1], text)


def uncommented(text: str, columns: Container[str] = ()) -> str:
    """Given the columns, a `#` that is meant as an interaction is refused."""
    if re.match(r"\s*(\*|//)", text):  # as in a do-file
        return ""
    return without_comments(text, columns).strip()


def open_brackets(text: str) -> list[int]:
    """The positions of the brackets that are not yet closed."""
    opened: list[int] = []
    for bracket in re.finditer(r"[][()]", masked(text)):
        opened = [*opened, bracket.start()] if bracket[0] in "([" else opened[:-1]
    return opened


def is_unfinished(text: str) -> bool:
    """Whether a bracket is open or the text ends in an operator. A blank line ends any statement."""
    if not text.rpartition("\n")[2].strip():
        return False
    text = uncommented(text)
    return bool(open_brackets(text) or _LAST_OPERATOR.search(text))


def split_statements(lines: Iterable[str], goes_on: Callable[[str], bool]) -> Iterator[tuple[int, str]]:
    """Each statement, with the number of its first line."""
    pending: list[str] = []
    for number, line in enumerate(lines, 1):
        pending.append(line.rstrip("\r\n"))
        if not goes_on("\n".join(pending)):
            yield number - len(pending) + 1, "\n".join(pending)
            pending = []
    if pending:
        yield number - len(pending) + 1, "\n".join(pending)


def model_and_verb(text: str) -> tuple[str, str] | None:
    """The two parts of `m1.confint 0.9`. In `crsp.ret - rf ~ mkt` the dot is part of a column's name."""
    found = re.fullmatch(r"(\w+)\.(.+)", text, re.DOTALL)
    if not found or (has_formula(text) and not re.match(r"\w+(\(|\s+[\w`])", found[2])):
        return None
    return found[1], found[2]


def has_formula(text: str) -> bool:
    return bool(re.search(r"~(?![/\\])", masked(text)))  # `~/` starts a path


def _outermost(pattern: str, text: str) -> Iterator[re.Match[str]]:
    return (found for found in re.finditer(pattern, masked(text)) if not open_brackets(text[: found.start()]))


def cut(text: str, pattern: str) -> tuple[str, str | None]:
    """What stands before and after the first match outside brackets and quotes."""
    found = next(_outermost(pattern, text), None)
    return (text[: found.start()].strip(), text[found.end() :].strip()) if found else (text.strip(), None)


def words(text: str) -> list[str]:
    """`text` cut at the commas and spaces outside brackets and quotes."""
    edges = [0, *(edge for gap in _outermost(r"[\s,]+", text) for edge in gap.span()), len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True) if start < end]


def unquoted(text: str) -> str:
    return text[1:-1] if re.fullmatch(_QUOTED, text) else text


def assignment(text: str, usage: str) -> tuple[str, str]:
    """The two sides of `name = value`."""
    name, value = cut(text, r"(?<![<>!=])=(?!=)")
    if not value or len(words(name)) != 1:
        raise SpecError("This needs one name, `=` and a value.", hint=f"Write `{usage}`.")
    return unquoted(name), value


@dataclass(frozen=True)
class Arguments:
    """`a b, option(value)`, as in Stata. Commas may also part the operands, and `if` stands for `where`."""

    operands: list[str]
    options: dict[str, str]  # a flag's text is empty

    @classmethod
    def of(cls, text: str, known: Collection[str]) -> "Arguments":
        first, rest = cut(text, ",")
        first, condition = cut(first, r"(?<!\S)if\s") if "where" in known else (first, None)
        operands, options = _expressions(first), {"where": condition} if condition else {}
        for item in (word for each in split_items(rest or "") for word in _expressions(each)):
            option = re.fullmatch(r"(\w+)\s*(?:\((.*)\)|=(?!=)\s*(.*))?", item, re.DOTALL)
            if not option or option[1] not in known:
                if option and option[3] is not None:
                    raise SpecError(f"There is no option `{option[1]}`.", hint=suggestion(option[1], known, "options"))
                operands.append(item)
            elif option[1] in options:
                raise SpecError(f"`{option[1]}` is given twice.", hint="Join the two, or keep one.")
            else:
                options[option[1]] = (option[2] or option[3] or "").strip()
        return cls(operands, options)


def _expressions(text: str) -> list[str]:
    """One expression, such as `a / b`, or else several with spaces between."""
    try:
        parse_expression(text)
    except SpecError:
        return words(text)
    return [text]
