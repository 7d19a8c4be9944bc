"""The errors that users see: the cause, the place in the spec, and the hint."""

import difflib
from collections.abc import Iterable
from typing import NamedTuple

_EXCERPT_WIDTH = 100


class Span(NamedTuple):
    """A stretch of a spec, or of one of its fragments."""

    text: str
    start: int
    end: int

    def underlined(self) -> str:
        """The line that holds the span, with carets beneath it."""
        line_start = self.text.rfind("\n", 0, self.start) + 1
        line = self.text[line_start:].partition("\n")[0].replace("\t", " ").rstrip()
        column = self.start - line_start
        skipped = max(0, column - _EXCERPT_WIDTH // 2) if len(line) > _EXCERPT_WIDTH else 0
        excerpt = line[skipped : skipped + _EXCERPT_WIDTH]
        width = max(1, min(self.end - self.start, len(excerpt) - (column - skipped)))
        before = "…" if skipped else ""
        after = "…" if skipped + _EXCERPT_WIDTH < len(line) else ""
        return f"    {before}{excerpt}{after}\n    {' ' * (len(before) + column - skipped)}{'^' * width}"


class EmfError(Exception):
    """The base of every error caused by a spec, its data or a file."""

    def __init__(self, cause: str, span: Span | None = None, hint: str = "") -> None:
        super().__init__(cause, span, hint)
        self.cause, self.span, self.hint = cause, span, hint

    def __str__(self) -> str:
        return "\n".join(filter(None, [self.cause, self.span and self.span.underlined(), self.hint]))


class SpecError(EmfError):
    """The spec is malformed, or names something that does not exist."""


class DataError(EmfError):
    """The table or file cannot be used as the spec asks."""


class EstimationError(EmfError):
    """The model cannot be estimated on its sample."""


class RowsNeededError(EstimationError):
    """The work needs all the rows in one place. Whoever can collect them catches this."""

    def __init__(self, what: str, *_: object) -> None:
        super().__init__(f"{what} needs the rows in memory.", hint="Fit the model on a table in memory.")
        self.what, self.args = what, (what,)


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` most likely misspells."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None


def suggestion(name: str, known: Iterable[str], plural: str) -> str:
    """A hint for an unknown name: its nearest match, or else what there is to choose from."""
    known = list(known)
    if match := nearest(name, known):
        return f"Did you mean `{match}`?"
    return f"The {plural} are {listed(known, most=30)}." if known else f"There are no {plural}."


def listed(items: Iterable[object], most: int = 8) -> str:
    """`a, b and c`, cut short after `most` items."""
    words = [str(item) for item in items]
    if len(words) > most:
        words[most:] = [f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: int, singular: str, plural: str = "") -> str:
    """`1 row`, `1,200 rows`."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"
