"""Lines of text as values: the shell's statements and their arguments.

The grammar's rules for lines find the parts, which stay text until it is known what each is.
"""

import itertools
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import lark

from emfdsl.errors import SpecError, suggestion
from emfdsl.language.parser import (
    open_brackets,
    parse_expression,
    parse_line,
    span_of,
    subtrees,
    text_of,
    tokens,
    without_comments,
)

_OPERATORS = {*"-+*/:^~|,=&<>", "==", "!=", "<=", ">=", "and", "or", "not", "in"}


# Statements


@dataclass(frozen=True)
class Statement:
    """`name = model.word rest`, of which any part may be absent."""

    name: str = ""
    model: str = ""
    word: str = ""  # a command, a verb or a test, unless it starts a formula
    rest: str = ""  # as written, from just after the word

    @classmethod
    def of(cls, line: str) -> "Statement":
        tree = parse_line(line, "statement")
        if tree.data == "headless":
            return cls(rest=line.lstrip())
        first, rest = str(tree.children[0]), line[span_of(tree.children[0], line).end :]
        if tree.data == "named":
            text = rest.lstrip().removeprefix("=").lstrip()
            value = cls.of(text) if parse_line(text, "statement").data == "headed" else cls(rest=text)
            return replace(value, name=first) if first.isidentifier() else cls(word=first, rest=rest)
        model, _, verb = first.partition(".")
        # In `crsp.ret - rf ~ mkt` the dot is part of a column's name.
        if verb and (not has_formula(rest) or rest.startswith("(") or is_name(tokens(rest)[0].text)):
            return cls(model=model, word=verb, rest=rest)
        return cls(word=first, rest=rest)

    @property
    def action(self) -> str:
        """All but the name and the model."""
        return self.word + self.rest

    @property
    def text(self) -> str:
        """All but the name."""
        return f"{self.model}.{self.action}" if self.model else self.action

    @property
    def arguments(self) -> str:
        """In parentheses, or after a space or a comma."""
        if self.rest.startswith("("):
            return unbracketed(self.rest.rstrip())
        return self.rest.strip().removeprefix(",").lstrip()

    @property
    def starts_formula(self) -> bool:
        """Whether the word belongs to a formula, as in `sum ~ x` or `logit(y ~ x)`. A `/` may start a path."""
        if self.model or not has_formula(self.rest):
            return False
        return tokens(self.rest)[0].text in tuple("-+*:^(~") or self.rest.split()[0] == "/"

    def __str__(self) -> str:
        return f"{self.name} = {self.text}" if self.name else self.text


def uncommented(text: str, columns: Container[str] = ()) -> str:
    """Given the columns, a `#` that is meant as an interaction is refused."""
    if text.lstrip().startswith(("*", "//")):  # as in a do-file
        return ""
    return without_comments(text, columns).strip()


def has_formula(text: str) -> bool:
    return "~" in text and any(token.text == "~" for token in tokens(text))


def is_unfinished(text: str) -> bool:
    """Whether a bracket is open or the text ends in an operator. A blank line ends any statement."""
    if not text.rpartition("\n")[2].strip() or not (text := uncommented(text)):
        return False
    return bool(open_brackets(text)) or any(token.text in _OPERATORS for token in tokens(text)[-1:])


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


def redirection(text: str, endings: tuple[str, ...] = ()) -> tuple[str, str | None]:
    """The text less any `> FILE` at its end, and that file.

    Where a `>` may be a comparison, as in `if date > "2001-01-01"`, only one of the `endings` tells a file.
    """
    depth = 0
    for token in tokens(text):
        depth += {"OPEN": 1, "CLOSE": -1}.get(token.kind, 0)
        if token.text == ">" and not depth:
            before, written = text[: token.start], text[token.end :].strip()
            file = unquoted(written)
            stands_apart = not before[-1:].strip() and (file != written or len(file.split()) == 1)
            if not endings or (stands_apart and file.lower().endswith(endings)):
                return before.strip(), file
    return text, None


# Arguments


class Clauses(NamedTuple):
    """`operands if condition, option, option`."""

    operands: str
    condition: str | None
    options: list[str]

    @classmethod
    def of(cls, text: str) -> "Clauses":
        tree = parse_line(text, "clauses")
        operands, *others = (text_of(part, text) for part in subtrees(tree))
        condition = others.pop(0) if tree.children[1:2] == ["if"] else None
        if condition == "":
            raise SpecError("Something is missing after `if`.")
        return cls(operands, condition, list(filter(None, others)))


class WrittenOption(NamedTuple):
    name: str
    form: str  # flag, bracketed or assigned: `detail`, `by(g)` or `by = g`
    value: str


def option_in(text: str) -> WrittenOption | None:
    try:
        tree = parse_line(text, "option")
    except lark.UnexpectedToken:
        return None
    if tree.children[1:2] == ["["]:  # a level, as in `union[yes]`
        return None
    return WrittenOption(str(tree.children[0]), tree.data, "".join(text_of(part, text) for part in subtrees(tree)))


@dataclass(frozen=True)
class Arguments:
    """`a b, option(value)`, as in Stata. Commas may also part the operands, and `if` stands for `where`."""

    operands: list[str]
    options: dict[str, str]  # a flag's text is empty

    @classmethod
    def of(cls, text: str, known: Collection[str]) -> "Arguments":
        first, condition, others = Clauses.of(text)
        if condition and "where" not in known:
            raise SpecError("This command takes no `if`.", hint="Remove the condition.")
        operands, options = _expressions(first), {"where": condition} if condition else {}
        for item in (item for phrase in others for item in _expressions(phrase)):
            option = option_in(item)
            if option and option.name in options:
                raise SpecError(f"`{option.name}` is given twice.", hint="Join the two, or keep one.")
            if option and option.name in known:
                options[option.name] = option.value
            elif option and option.form == "assigned":
                raise SpecError(f"There is no option `{option.name}`.", hint=suggestion(option.name, known, "options"))
            else:
                operands.append(item)
        return cls(operands, options)


def _expressions(text: str) -> list[str]:
    """One expression, such as `a / b`, or else several with spaces between."""
    try:
        parse_expression(text)
    except SpecError:
        return words(text)
    return [text]


def phrases(text: str) -> list[str]:
    """`text` cut at the commas outside brackets and quotes. The pieces need not be expressions."""
    return [text_of(phrase, text) for phrase in subtrees(parse_line(text, "phrases")) if phrase.children]


def has_comma(text: str) -> bool:
    """Outside brackets and quotes."""
    return "," in parse_line(text, "phrases").children


def words(text: str) -> list[str]:
    """`text` cut at the commas and spaces outside brackets and quotes."""
    found: list[str] = []
    previous_end = None
    for piece in itertools.chain(*(phrase.children for phrase in subtrees(parse_line(text, "phrases")))):
        _, start, end = span_of(piece, text)
        if start == previous_end:
            found[-1] += text[start:end]
        else:
            found.append(text[start:end])
        previous_end = end
    return found


def sides(text: str) -> tuple[str, str] | None:
    """What stands before and after the first `=` outside brackets and quotes."""
    try:
        target, value = subtrees(parse_line(text, "assignment"))
    except lark.UnexpectedToken:
        return None
    return text_of(target, text), text_of(value, text)


def assignment(text: str, usage: str) -> tuple[str, str]:
    """The name and the value in `name = value`."""
    name, value = sides(text) or ("", "")
    if not value or len(words(name)) != 1:
        raise SpecError("This needs one name, `=` and a value.", hint=f"Write `{usage}`.")
    return unquoted(name), value


def is_name(text: str) -> bool:
    """Whether it is one word, bare or in backticks."""
    return [token.kind for token in tokens(text)] in (["WORD"], ["QUOTED_NAME"])


def is_string(text: str) -> bool:
    return [token.kind for token in tokens(text)] == ["STRING"]


def unquoted(text: str) -> str:
    return text[1:-1] if text.startswith(('"', "'", "`")) and (is_string(text) or is_name(text)) else text


def unbracketed(text: str, opener: str = "(") -> str:
    """Less the brackets around the whole of it."""
    if text.startswith(opener):
        first, *others = subtrees(parse_line(text, "phrases"))
        if not others and len(first.children) == 1 and subtrees(first):
            return text.strip()[1:-1].strip()
    return text
