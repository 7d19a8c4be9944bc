"""A paper's sample-selection table: the rows that each data step, and then each model, lost."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from emfdsl.data.counts import RowCount
from emfdsl.data.table import Table, as_table
from emfdsl.errors import EmfError
from emfdsl.postestimation.fit import Overview
from emfdsl.report.grid import Cell, Grid, Row, stub
from emfdsl.report.names import fits_pattern
from emfdsl.report.numbers import figure
from emfdsl.report.regression import flattened
from emfdsl.report.tables import PublicationTable, read_labels, read_title


class Line(NamedTuple):
    step: str
    change: int | None
    rows: int
    remarks: tuple[str, ...] = ()


def sample_table(
    *models: object, title: str | None = None, labels: Mapping[str, str] | None = None
) -> PublicationTable:
    """The rows through each data step, and then those that each model dropped.

    `models` are as in `table`, or one DataFrame from `prepare`. `labels` gives words for a step, by its line here, in
    which `*` stands for any text.
    """
    if len(models) == 1 and isinstance(models[0], pd.DataFrame | Table):
        table = as_table(models[0])
        return _printed([("", list(_through_steps(table.counts, len(table))))], title, labels)
    # Models on one table share its steps, and those that also drop the same rows share a panel.
    by_table: dict[tuple[Line, ...], dict[tuple[Line, ...], list[str]]] = {}
    for number, (name, result) in enumerate(flattened(models), 1):
        steps, own = selection_of(result.overview)
        by_table.setdefault(steps, {}).setdefault(own, []).append(name or f"({number})")
    if not by_table:
        raise EmfError("There is no model to count the rows of.", hint="Give results, or a frame from `prepare`.")
    panels: list[tuple[str, Sequence[Line]]] = []
    for steps, samples in by_table.items():
        users = ", ".join(name for names in samples.values() for name in names)
        panels.append((f"Data of {users}" if len(by_table) > 1 else "", steps))
        are_alike = len(by_table) == len(samples) == 1
        panels += [("" if are_alike else ", ".join(names), own) for own, names in samples.items()]
    return _printed(panels, title, labels)


def selection_of(overview: Overview) -> tuple[tuple[Line, ...], tuple[Line, ...]]:
    """The lines of the table's steps, and those of the model's own exclusions."""
    rows = overview.rows + sum(count for _, count in overview.dropped_rows)
    steps, own = tuple(_through_steps(overview.steps, rows)), []
    if rows != steps[-1].rows:  # a model of `by`, for one
        own.append(Line(overview.group or "Rows that the model considers", rows - steps[-1].rows, rows))
    for cause, count in overview.dropped_rows:
        rows -= count
        own.append(Line(f"less: {cause}", -count, rows))
    return steps, (*own, Line("Rows used", None, rows))


def _through_steps(counts: Sequence[RowCount], rows: int) -> Iterator[Line]:
    own = [count for count in counts if not count.table]
    yield Line("Rows in the data", None, own[0].before if own else rows)
    yield from (Line(count.step, count.after - count.before, count.after, count.remarks) for count in own)


def _printed(
    panels: Sequence[tuple[str, Sequence[Line]]], title: str | None, labels: Mapping[str, str] | None
) -> PublicationTable:
    words, sections = read_labels(labels), []
    notes: list[str] = []
    for heading, lines in panels:
        rows: list[Row] = [[Cell(heading, "left", span=3, is_heading=True)]] if heading else []
        for line in lines:
            step = line.step.replace("`", "")
            text = next((words[key] for key in words if fits_pattern(key.replace("`", ""), step)), step)
            if line.remarks:
                notes.append(f"({len(notes) + 1}) {'; '.join(line.remarks)}.".replace("`", ""))
                text += f" ({len(notes)})"
            rows.append([stub(text), Cell() if line.change is None else figure(line.change, 0), figure(line.rows, 0)])
        sections.append(rows)
    numbers = pd.DataFrame(
        [(heading, *line[:3]) for heading, lines in panels for line in lines],
        columns=["model", "step", "change", "rows"],
    )
    return PublicationTable(
        Grid([[stub(), Cell("Change"), Cell("Rows")]], sections, read_title(title), notes=notes), numbers
    )
