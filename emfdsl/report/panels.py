"""What an author adds to a table of models: panels, headings over its columns, and rows of their own."""

import itertools
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from emfdsl.errors import EmfError, SpecError, counted
from emfdsl.inference.tests import Test
from emfdsl.report.grid import Cell, Row, stub
from emfdsl.report.numbers import are_whole, decimals_for, figure
from emfdsl.report.tables import read_texts

Spans = Mapping[str, int] | Sequence[str]  # each heading with the number that it covers, or a heading for each
_T = TypeVar("_T")


class Block(NamedTuple):
    """One panel, laid out as if it stood alone."""

    heading: str
    header: list[Row]
    sections: list[list[Row]]


def read_spans(option: str, given: object, count: int) -> list[tuple[str, int]]:
    hint = f'Write {option}={{"Small": 2, "Large": 2}}, or a list with a heading for each model.'
    if isinstance(given, Mapping):
        spans = [(str(heading), size) for heading, size in given.items()]
    else:
        spans = [(heading, len(list(run))) for heading, run in itertools.groupby(read_texts(option, given))]
    if not all(type(size) is int and size > 0 for _, size in spans):
        raise EmfError(f"`{option}` gives each heading the number of models that it covers.", hint=hint)
    if (covered := sum(size for _, size in spans)) != count:
        raise EmfError(f"`{option}` covers {counted(covered, 'model')}, and there are {count}.", hint=hint)
    return spans


def for_each_model(option: str, values: Sequence[_T], sizes: Sequence[int]) -> list[_T]:
    """From a value for each model, or for each column of every panel."""
    if len(values) == sum(sizes):
        return list(values)
    if len(values) == max(sizes):
        return [value for size in sizes for value in values[:size]]
    unit = "name" if option == "names" else "value"
    cause = f"`{option}` has {counted(len(values), unit)} for {counted(sum(sizes), 'model')}."
    raise EmfError(cause, hint=f"Give a list with one {unit} for each column.")


def stacked(blocks: Sequence[Block], headings: object) -> tuple[list[Row], list[list[Row]]]:
    """The header and the sections. A line of the header that the panels do not share stands in each panel."""
    widths = [sum(cell.span for cell in block.header[0]) for block in blocks]
    width, widest = max(widths), blocks[widths.index(max(widths))]

    def padded(row: Row) -> Row:
        return [*row, *[Cell()] * (width - sum(cell.span for cell in row))]

    def is_shared(row: Row) -> bool:
        return all(any(list(row[: len(own)]) == list(own) for own in block.header) for block in blocks)

    shared, sections = list(filter(is_shared, widest.header)), []
    for block in blocks:
        own = [row for row in block.header if not any(list(each[: len(row)]) == list(row) for each in shared)]
        rows: list[Row] = [[Cell(block.heading, "left", span=width, is_heading=True)]] if block.heading else []
        rows += [[replace(cell, is_heading=False) for cell in row] for row in own]
        first, *others = [section for section in block.sections if section] or [[]]
        sections += [list(map(padded, section)) for section in ([*rows, *first], *others) if section]
    if headings is not None:
        spans = read_spans("headings", headings, width - 1)
        shared.insert(0, [stub(), *(Cell(text, span=size, is_heading=bool(text)) for text, size in spans)])
    return shared or [padded([stub()])], sections


class OwnRows(NamedTuple):
    """Each is its name, and a cell for every model."""

    facts: list[tuple[str, list[Cell]]]
    tests: list[tuple[str, list[Cell]]]


def own_rows(rows: object, tests: object, results: Sequence[Any], sizes: Sequence[int]) -> OwnRows:
    facts = []
    for name, given in _by_name("rows", rows, '{"Controls": ["No", "Yes"]}').items():
        values = list(given) if pd.api.types.is_list_like(given) else [given] * len(results)
        facts.append((str(name), _cells(for_each_model("rows", values, sizes))))
    hypotheses = _by_name("tests", tests, '{"p-value of equal slopes": "x1 = x2"}')
    return OwnRows(facts, [(str(name), _cells(_tested(text, results))) for name, text in hypotheses.items()])


def _by_name(option: str, given: object, example: str) -> Mapping[Any, Any]:
    if not isinstance(given, Mapping | None):
        raise EmfError(
            f"`{option}` is given by the rows' names, and cannot be {given!r}.", hint=f"Write {option}={example}."
        )
    return given or {}


def _tested(hypothesis: str, results: Sequence[Any]) -> list[Test | None]:
    """A model that lacks one of the coefficients is left blank, unless they all do."""
    found: list[Test | None] = []
    errors = []
    for result in results:
        try:
            found.append(result.test(hypothesis))
        except SpecError as error:
            found.append(None)
            errors.append(error)
    if len(errors) == len(results):
        raise errors[0]
    return found


def _cells(values: Sequence[object]) -> list[Cell]:
    found = [float(each) for each in values if isinstance(each, numbers.Real) and not isinstance(each, bool)]

    def cell(value: object) -> Cell:
        if isinstance(value, Test):
            return figure(value.pvalue, 3)
        if isinstance(value, bool | np.bool_ | None):
            return Cell("" if value is None else "Yes" if value else "No")
        if isinstance(value, numbers.Real):
            return (
                replace(figure(float(value), 0), align="centre")
                if are_whole(found)
                else figure(float(value), decimals_for(found))
            )
        return Cell(str(value))

    return list(map(cell, values))
