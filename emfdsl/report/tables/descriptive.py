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
    sizes: dict[str, list[float]] = {}
    for each in described:
        sizes.setdefault(each.name, []).extend(each.values.get(name, math.nan) for name in ("mean", "sd"))
    decimals = {name: decimals_for([_typical(values)]) if digits is None else digits for name, values in sizes.items()}

    def row(each: Described) -> Row:
        cells = (
            figure(each.values.get(name, math.nan), 0 if name in _COUNTS else decimals[each.name])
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


def _typical(values: list[float]) -> float:
    return max((abs(value) for value in values if math.isfinite(value)), default=0)
