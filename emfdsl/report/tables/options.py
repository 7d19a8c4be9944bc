"""Checks of the options that tables share."""

import numbers
from collections.abc import Iterable, Mapping, Set

from emfdsl.errors import EmfError
from emfdsl.language.parser import split_items
from emfdsl.report.tables.grid import one_line

BELOW = ("se", "t", "p", "ci", "none")  # what can stand under an estimate


def read_texts(option: str, given: object) -> list[str]:
    """A list of texts, or a lone one."""
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping | Set) else [given]
    if not all(isinstance(item, str) for item in items):
        raise EmfError(f"`{option}` takes text or a list of texts, not {given!r}.", hint=f'Write {option}=["a", "b"].')
    return list(map(str, items))


def read_names(option: str, given: object) -> list[str]:
    """A list of names, or one text with commas between them."""
    return split_items(given) if isinstance(given, str) else read_texts(option, given)


def read_title(title: object) -> str:
    if not isinstance(title, str | None):
        raise EmfError(f"`title` is text, not {title!r}.", hint="Put it in quotes.")
    return one_line(title or "")


def read_digits(digits: object) -> int | None:
    if digits is None:
        return None
    if isinstance(digits, bool) or not isinstance(digits, numbers.Integral) or not 0 <= int(digits) <= 15:
        raise EmfError(f"`digits` is a whole number from 0 to 15, not {digits!r}.", hint="Write digits=3.")
    return int(digits)


def read_labels(labels: object) -> Mapping[str, str]:
    hint = 'Write labels={"bm": "Book-to-market"}.'
    if not isinstance(labels, Mapping | None):
        raise EmfError(f"`labels` maps names to their labels, and cannot be {labels!r}.", hint=hint)
    for name, text in (labels or {}).items():
        if not (isinstance(name, str) and isinstance(text, str)):
            raise EmfError(f"In `labels`, {name!r}: {text!r} is not a pair of texts.", hint=hint)
    return labels or {}
