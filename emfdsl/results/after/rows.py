"""The rows of a table of margins, and their plot."""

import itertools
from typing import TYPE_CHECKING, NamedTuple

from emfdsl.results.after.averages import Averages
from emfdsl.results.after.scenarios import Conditions
from emfdsl.results.charts import Chart, Series

if TYPE_CHECKING:
    from emfdsl.results.result import Result


class Row(NamedTuple):
    term: str
    conditions: Conditions
    averages: Averages
    group: int  # which of them

    @property
    def name(self) -> str:
        where = _text(self.conditions)
        return f"{self.term} ({where})" if self.term and where else self.term or where or "mean"


def _text(conditions: Conditions) -> str:
    return ", ".join(
        f"{name}={value if isinstance(value, str) else f'{value:.10g}'}" for name, value in conditions.items()
    )


def charts_of(rows: list[Row], meaning: str, result: "Result") -> list[Chart]:
    """Along the condition that takes most values. Effects have a chart for each term; means share one."""
    across = max(rows[0].conditions, key=lambda name: len({row.conditions[name] for row in rows}))
    tidy, is_mean = result.tidy().filter(["estimate", "lower", "upper"]).to_numpy(), meaning.startswith("Mean")
    charts: dict[str, dict[str, list[int]]] = {}
    for place, row in enumerate(rows):
        others = row._replace(
            term=row.term * is_mean, conditions={k: v for k, v in row.conditions.items() if k != across}
        )
        line = others.name if others.term or others.conditions else ""
        charts.setdefault("" if is_mean else row.term, {}).setdefault(line, []).append(place)

    def series(colour: int, line: str, places: list[int]) -> Series:
        if not isinstance(rows[places[0]].conditions[across], str):
            places = sorted(places, key=lambda place: rows[place].conditions[across])
        x = [rows[place].conditions[across] for place in places]
        mark = "line" if len(x) > 2 and not isinstance(x[0], str) else "dots"
        return Series(mark, x, *tidy[places].T, label=line, colour=colour)

    return [
        Chart(term, across, meaning, [series(j, *each) for j, each in enumerate(lines.items())], [0] * (not is_mean))
        for term, lines in itertools.islice(charts.items(), 12)
    ]
