"""A result's summary, as text and as HTML."""

import html
import math
import textwrap
from dataclasses import dataclass

import pandas as pd

from emfdsl.errors import listed
from emfdsl.inference.tests import degrees_text, one_draw_in
from emfdsl.postestimation.fit import Fit
from emfdsl.report.grid import Cell, Grid, TextLayout, printed_width, stub
from emfdsl.report.markup import html_table
from emfdsl.report.numbers import STAR_LEGEND, fixed, on_decimal_point, significant, stars, statistic

_DECIMALS: dict[object, int] = {"statistic": 2, "pvalue": 3}
_F_HEADERS = {"sum_sq": "Sum of squares", "mean_sq": "Mean square", "statistic": "F", "pvalue": "P>F"}
_TEST_HEADERS = {
    "statistic": "Statistic",
    "pvalue": "P-value",
    "trace_critical": "critical",
    "max_critical": "critical",
}

Columns = list[list[str]]  # each with its header first


@dataclass(frozen=True)
class Summary:
    heading: str
    facts: dict[str, str]
    columns: Columns
    statistics: list[str]
    tables: dict[str, Columns]  # further ones, by title
    notes: list[str]

    def text(self) -> str:
        table = _ruled(self.columns)
        width = len(table[1]) if table else 0
        legend = [line.rjust(width) for line in self._legend]
        notes = [
            textwrap.fill(note, max(width, 100), initial_indent="Note: ", subsequent_indent="      ")
            for note in self.notes
        ]
        further = [[title, *_ruled(columns)] for title, columns in self.tables.items()]
        blocks = [[self.heading], fact_lines(self.facts), [*table, *legend, *self.statistics], *further, notes]
        return "\n\n".join("\n".join(block) for block in blocks if block)

    def html(self) -> str:
        facts = _html_table(Grid([], [[[stub(name), stub(value)] for name, value in self.facts.items()]]))
        further = "".join(_html_title(title) + _html_table(_grid(columns)) for title, columns in self.tables.items())
        return (
            f'<div class="emfdsl">{_html_title(self.heading)}{facts}{_html_table(_grid(self.columns))}'
            f"{_html_lines([*self.statistics, *self._legend])}{further}"
            f"{_html_lines([f'Note: {note}' for note in self.notes])}</div>"
        )

    @property
    def _legend(self) -> list[str]:
        has_stars = len(self.columns[0]) > 1 and any(column[0].startswith(("P>", "P-")) for column in self.columns)
        return [STAR_LEGEND] if has_stars else []


def _grid(columns: Columns) -> Grid:
    """The names and the stars align left, and the numbers right."""
    header, *rows = (
        [stub(name), *(Cell(number, "right") for number in numbers), stub(marks)]
        for name, *numbers, marks in zip(*columns, strict=True)
    )
    return Grid([header], [rows])


def _ruled(columns: Columns) -> list[str]:
    grid = _grid(columns)
    header, *rows = map(TextLayout(grid, gap=2).line, grid.rows)
    rule = "-" * max(map(printed_width, [header, *rows]))
    return [header, rule, *rows, rule] if rows else []


def _html_table(grid: Grid) -> str:
    return html_table(grid, "emf-summary") if grid.rows else ""


def _html_title(title: str) -> str:
    return f"<p><b>{html.escape(title)}</b></p>"


def _html_lines(lines: list[str]) -> str:
    return f"<p>{'<br>'.join(map(html.escape, lines))}</p>" if lines else ""


def fact_lines(facts: dict[str, str]) -> list[str]:
    width = max(map(len, facts), default=0)
    return [f"{name:{width}}  {value}".replace("\n", "\n" + " " * (width + 2)) for name, value in facts.items()]


def summarise(result: Fit) -> Summary:
    overview = result.overview
    rows = f"{overview.rows:,}"
    if overview.dropped_rows:
        rows += f" of {overview.rows + sum(count for _, count in overview.dropped_rows):,}"
    if result.nobs != overview.rows:
        rows = f"{result.nobs:,}, from {rows} rows"
    letter, draws = "z" if math.isinf(overview.df) else "t", result.covariance.draws
    facts = {
        "Group": overview.group,
        "Observations": rows if result.nobs or overview.rows else "",
        "Panel": overview.panel,
        "Absorbed effects": listed((f"{name} ({count:,})" for name, count in overview.effects.items()), most=20),
        **overview.facts,
        "Standard errors": overview.errors
        if letter == "z" or draws
        else f"{overview.errors}; t({degrees_text(overview.df)})",
    }
    headers = {"estimate": "Estimate", "se": "Std. error", "statistic": letter, "pvalue": f"P>|{letter}|"}
    headers |= {"lower": f"[{100 * overview.level:g}%", "upper": "interval]"}
    tidy = result.tidy()
    shown = [f"{label} {statistic(name, value)}" for name, label, value in overview.statistics]
    wrapped = textwrap.wrap("   ".join(text.replace(" ", "\0") for text in shown), 100, break_on_hyphens=False)
    statistics = [line.replace("\0", " ") for line in wrapped] + list(map(repr, result.tests().values()))
    return Summary(
        f"{overview.title}: {result.spec}",
        {name: value for name, value in facts.items() if value},
        _columns(tidy, headers if "estimate" in tidy else _F_HEADERS if "sum_sq" in tidy else _TEST_HEADERS, draws),
        statistics + result.extras.lines,
        {title: _columns(table, headers) for title, table in result.extras.tables.items()},
        result.notes,
    )


def _columns(table: pd.DataFrame, headers: dict[str, str], draws: int | None = None) -> Columns:
    """The names, each column of numbers, and the stars."""
    columns = [["", *map(str, table.index)]]
    for name, values in table.items():
        if name in _DECIMALS and not (name == "statistic" and headers is _TEST_HEADERS):
            zero = f"<{one_draw_in(draws, 3)}" if draws and name == "pvalue" else fixed(0, _DECIMALS[name])
            texts = [fixed(value, _DECIMALS[name]) if value else zero for value in values]
        else:
            texts = on_decimal_point(f"{value:,}" if isinstance(value, int) else significant(value) for value in values)
        columns.append([headers.get(str(name), str(name)), *texts])
    return [*columns, ["", *map(stars, table.get("pvalue", [1.0] * len(table)))]]
