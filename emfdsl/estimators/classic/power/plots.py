"""Power curves."""

from dataclasses import replace

import numpy as np

from emfdsl.estimators.classic.power.experiment import Experiment
from emfdsl.estimators.classic.power.question import Question
from emfdsl.results.charts import Chart, Series
from emfdsl.results.pictures import spread_over
from emfdsl.results.result import Result

_MOST_LINES = 7
_AXES = {"n": "n, in the control arm", "effect": "Effect", "power": "Power"}


def curves(question: Question, experiments: list[Experiment], result: Result) -> list[Chart]:
    """Power against n, with a dot for each design. Designs that differ only along a curve share it."""
    along = () if question.unknown in ("effect", "p2") else ("n", "power")
    lines = _lines(question, along)
    longest = 2 * max(experiments[place].n for places in lines.values() for place in places)
    series = []
    for colour, (name, places) in enumerate(lines.items()):
        first, marked = experiments[places[0]], [experiments[place] for place in places]
        found = f"{question.unknown} {getattr(first, question.unknown):.3g}" * (not along)
        label = ": ".join(filter(None, [name, found]))
        sizes = first.smallest_n + (longest - first.smallest_n) * np.linspace(0, 1, 200) ** 2
        series.append(Series("line", sizes, [replace(first, n=n).chance() for n in sizes], label=label, colour=colour))
        series.append(Series("dots", [each.n for each in marked], [each.power for each in marked], colour=colour))
    return [Chart("Power curve", _AXES["n"], "Power", series, y_rules=[0, *question.given.get("power", ())[:3]])]


def answers(question: Question, result: Result) -> list[Chart]:
    """What was asked for, against the longest list."""
    across = max(question.varied, key=lambda name: len(question.given[name]))
    cases, found, series = question.cases(), result.coef().to_numpy(), []
    for colour, (name, places) in enumerate(_lines(question, (across,)).items()):
        x, y = np.array(sorted((cases[place][across], found[place]) for place in places)).T
        series += [Series("line", x, y, label=name, colour=colour), Series("dots", x, y, colour=colour)]
    x_label, y_label = (_AXES.get(name, name) for name in (across, question.unknown))
    return [Chart(f"{question.unknown} by {across}", x_label, y_label, series)]


def _lines(question: Question, along: tuple[str, ...]) -> dict[str, list[int]]:
    """The places of the cases on each line, by its label; of many lines, an even few."""
    lines: dict[str, list[int]] = {}
    for place, case in enumerate(question.cases()):
        lines.setdefault(question.conditions(case, along), []).append(place)
    every = list(lines.items())
    return dict(every[place] for place in spread_over(len(every), _MOST_LINES))
