"""Laying out tables of the data: summary statistics, correlations, and two groups' means."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from emfdsl.numerics.jit import Matrix
from emfdsl.report.grid import Cell, Grid, Row, one_line, stub
from emfdsl.report.names import Labeller
from emfdsl.report.numbers import STAR_LEGEND, decimals_for, figure, stars
from emfdsl.report.tables import PublicationTable

_HEADINGS = {"n": "N", "sd": "SD"}
_COUNTS = ("n", "missing")


class Described(NamedTuple):
    """One variable's statistics in one group."""

    group: str
    name: str
    values: Mapping[str, float]


def descriptive_table(
    described: Sequence[Described],
    statistics: Sequence[str],
    by: str,
    label: Labeller,
    digits: int | None,
    title: str,
    notes: Sequence[str],
) -> PublicationTable:
    """A row for each variable, and a panel for each group of `by`."""
    sizes = _sizes(described)

    def row(each: Described) -> Row:
        decimals = decimals_for([sizes[each.name]]) if digits is None else digits
        # Only a variable that is tiny throughout gets exponents: a centred one's mean of 1e-17 reads best as 0.
        is_tiny = digits is None and not round(sizes[each.name], decimals)
        cells = (
            figure(each.values.get(name, math.nan), 0 if name in _COUNTS else decimals, never_zero=is_tiny)
            for name in statistics
        )
        return [stub(label(each.name)), *cells]

    sections = []
    for group, members in itertools.groupby(described, lambda each: each.group):
        heading = [Cell(label.group(f"{by} = {group}"), "left", span=len(statistics) + 1, is_heading=True)]
        rows = list(map(row, members))
        sections.append([heading, *rows] if by else rows)
    header = [stub(), *(Cell(_HEADINGS.get(name, name.capitalize())) for name in statistics)]
    index = pd.MultiIndex.from_tuples([each[:2] for each in described], names=[by, "variable"])
    numbers = pd.DataFrame([each.values for each in described], index if by else index.droplevel(0), list(statistics))
    return PublicationTable(Grid([header], sections, title, notes=list(map(one_line, notes))), numbers)


def _sizes(described: Sequence[Described]) -> dict[str, float]:
    """Each variable's largest mean or standard deviation, over the groups."""
    sizes = dict.fromkeys((each.name for each in described), 0.0)
    for each in described:
        values = (abs(each.values.get(name, math.nan)) for name in ("mean", "sd"))
        sizes[each.name] = max([sizes[each.name], *filter(math.isfinite, values)])
    return sizes


def correlation_table(
    correlations: pd.DataFrame,
    pvalues: Matrix | None,
    shows_above: bool,
    label: Labeller,
    digits: int | None,
    title: str,
    notes: Sequence[str],
) -> PublicationTable:
    """The columns are numbered after the rows, so that long names do not widen them."""
    values, count = correlations.to_numpy(), len(correlations)

    def cell(row: int, column: int) -> Cell:
        marks = "" if pvalues is None or row == column else stars(pvalues[row, column])
        shown = figure(values[row, column], 3 if digits is None else digits, stars=marks)
        return shown if shows_above or column <= row else Cell()

    header = [stub(), *(Cell(f"({number})") for number in range(1, count + 1))]
    rows = [
        [stub(f"({row + 1}) {label(name)}"), *(cell(row, column) for column in range(count))]
        for row, name in enumerate(correlations.index)
    ]
    legend = "" if pvalues is None else f"{STAR_LEGEND}."
    return PublicationTable(Grid([header], [rows], title, legend, list(map(one_line, notes))), correlations)


def two_group_table(
    numbers: pd.DataFrame,
    groups: Sequence[str],
    has_stars: bool,
    label: Labeller,
    digits: int | None,
    title: str,
    notes: Sequence[str],
) -> PublicationTable:
    header = [
        [stub(), *(Cell(group, span=2, is_heading=True) for group in groups), Cell(span=2)],
        [stub(), *map(Cell, ["N", "Mean", "N", "Mean", "Difference", "t"])],
    ]
    rows = []
    for name, found in numbers.iterrows():
        decimals = decimals_for(found[["mean1", "mean2", "difference"]]) if digits is None else digits
        cells = [figure(found[part], decimals if "mean" in part else 0) for part in ("n1", "mean1", "n2", "mean2")]
        difference = figure(found["difference"], decimals, stars=stars(found["pvalue"]) if has_stars else "")
        rows.append([stub(label(str(name))), *cells, difference, figure(found["statistic"], 2)])
    legend = f"{STAR_LEGEND}." if has_stars else ""
    return PublicationTable(Grid(header, [rows], title, legend, list(map(one_line, notes))), numbers)
