"""The layout of summary statistics."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from emfdsl.report.tables.figures import decimals_for, figure
from emfdsl.report.tables.grid import Cell, Grid, Row, one_line, stub
from emfdsl.report.tables.names import Labeller
from emfdsl.report.tables.publication import PublicationTable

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
        sections.append([*[heading] * bool(by), *map(row, members)])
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
