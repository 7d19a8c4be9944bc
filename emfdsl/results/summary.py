"""A result's summary, as text and as HTML."""

import html
import math
import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING

from emfdsl.errors import listed
from emfdsl.results.numbers import STAR_LEGEND, fixed, on_decimal_point, significant, stars, statistic

if TYPE_CHECKING:
    from emfdsl.results.result import Result


@dataclass(frozen=True)
class Summary:
    heading: str
    facts: dict[str, str]
    columns: list[list[str]]  # each with its header first
    statistics: list[str]
    notes: list[str]

    def text(self) -> str:
        widths = [max(map(len, column)) for column in self.columns]
        aligned = [str.ljust, *[str.rjust] * (len(widths) - 2), str.ljust]
        header, *rows = (
            "  ".join(align(cell, width) for align, cell, width in zip(aligned, row, widths, strict=True)).rstrip()
            for row in zip(*self.columns, strict=True)
        )
        rule = "-" * max(map(len, [header, *rows]))
        notes = [
            textwrap.fill(note, max(len(rule), 100), initial_indent="Note: ", subsequent_indent="      ")
            for note in self.notes
        ]
        table = [header, rule, *rows, rule, STAR_LEGEND.rjust(len(rule))] if rows else []
        return "\n".join(
            [self.heading, "", *fact_lines(self.facts), "", *table, *self.statistics, *[""] * bool(notes), *notes]
        )

    def html(self) -> str:
        def row(tag: str, cells: tuple[str, ...], is_numeric: bool) -> str:
            sides = ["right" if is_numeric and 0 < j < len(cells) - 1 else "left" for j in range(len(cells))]
            marked = (
                f'<{tag} style="text-align:{side}">{html.escape(cell.strip())}</{tag}>'
                for side, cell in zip(sides, cells, strict=True)
            )
            return f"<tr>{''.join(marked)}</tr>"

        header, *rows = zip(*self.columns, strict=True)
        lines = [*self.statistics, STAR_LEGEND, *(f"Note: {note}" for note in self.notes)]
        return (
            f'<div class="emfdsl"><p><b>{html.escape(self.heading)}</b></p>'
            f"<table>{''.join(row('td', fact, False) for fact in self.facts.items())}</table>"
            f"<table><thead>{row('th', header, True)}</thead>"
            f"<tbody>{''.join(row('td', each, True) for each in rows)}</tbody></table>"
            f"<p>{'<br>'.join(map(html.escape, lines))}</p></div>"
        )


def fact_lines(facts: dict[str, str]) -> list[str]:
    width = max(map(len, facts))
    return [f"{name:{width}}  {value}".replace("\n", "\n" + " " * (width + 2)) for name, value in facts.items()]


def summarise(result: "Result") -> Summary:
    about = result.about
    rows = f"{about.rows:,}" + f" of {about.rows + sum(lost for _, lost in about.ledger):,}" * bool(about.ledger)
    letter = "z" if math.isinf(about.df) else "t"
    facts = {
        "Group": about.group,
        "Observations": rows if result.nobs == about.rows else f"{result.nobs:,}, from {rows} rows",
        "Panel": about.panel,
        "Absorbed effects": listed((f"{name} ({count:,})" for name, count in about.effects.items()), most=20),
        **about.facts,
        "Standard errors": about.errors + f"; t({about.df:.0f})" * (letter == "t"),
    }
    tidy, percent = result.tidy(), f"{100 * about.level:g}%"
    columns = [
        ["", *tidy.index],
        ["Estimate", *on_decimal_point(map(significant, tidy["estimate"]))],
        ["Std. error", *on_decimal_point(map(significant, tidy["se"]))],
        [letter, *(fixed(value, 2) for value in tidy["statistic"])],
        [f"P>|{letter}|", *(fixed(value, 3) for value in tidy["pvalue"])],
        [f"[{percent}", *on_decimal_point(map(significant, tidy["lower"]))],
        ["interval]", *on_decimal_point(map(significant, tidy["upper"]))],
        ["", *map(stars, tidy["pvalue"])],
    ]
    shown = [f"{label} {statistic(name, value)}" for name, label, value in about.statistics]
    wrapped = textwrap.wrap("   ".join(text.replace(" ", "\0") for text in shown), 100, break_on_hyphens=False)
    statistics = [line.replace("\0", " ") for line in wrapped] + list(map(repr, result.tests().values()))
    heading = f"{about.title}: {result.spec}"
    return Summary(heading, {name: value for name, value in facts.items() if value}, columns, statistics, result.notes)
