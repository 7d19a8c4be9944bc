"""Plots of one model or several."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from emfdsl.errors import EmfError, suggestion
from emfdsl.postestimation import plots
from emfdsl.postestimation.charts import Chart
from emfdsl.postestimation.fit import Fit
from emfdsl.report.names import Labeller
from emfdsl.report.tables import read_labels

if TYPE_CHECKING:
    from emfdsl.report.drawing import Figure

# Plots that compare several models better than their coefficients do.
_COMPARABLE = ("event", "group", "calendar", "bins", "responses")


def plot(
    *models: Fit | Iterable[Fit],
    kind: str | None = None,
    labels: Mapping[str, str] | None = None,
    title: str | None = None,
) -> "Figure":
    """Plot one model, or several together. `kind` is one of `result.plot_kinds`; `labels` renames terms."""
    results = [result for each in models for result in (each if isinstance(each, Iterable) else [each])]
    if not results or not all(isinstance(result, Fit) for result in results):
        raise EmfError("A plot needs one or more results.", hint="Write plot(first, second).")
    return figure_of(_charts(results, _chosen_kind(results, kind), Labeller(read_labels(labels))), title)


def figure_of(charts: list[Chart], title: str | None) -> "Figure":
    from emfdsl.report.drawing import draw  # matplotlib is slow to import

    figure = draw([replace(charts[0], title=title)] if title is not None and len(charts) == 1 else charts)
    if title and len(charts) > 1:
        figure.suptitle(title, parse_math=False, fontweight="bold")
    return figure


def _chosen_kind(results: list[Fit], kind: str | None) -> str:
    kinds = [each for each in results[0].plot_kinds if all(each in result.plot_kinds for result in results)]
    kinds = ["responses", *kinds] if plots.are_projections(results) else kinds
    if kind is None:
        return kinds[0] if len(results) == 1 or kinds[0] in _COMPARABLE else "coefficients"
    if kind not in kinds:
        raise EmfError(f"There is no plot `{kind}` of this.", hint=suggestion(str(kind), kinds, "plots"))
    return kind


def _charts(results: list[Fit], kind: str, label: Labeller) -> list[Chart]:
    if kind == "coefficients":
        labels = {name: label(name) for result in results for name in result.coef().index}
        labels |= {result.overview.outcome: label.whole(result.overview.outcome) for result in results}
        return plots.coefficients(*results, labels=labels)
    if kind == "responses" and plots.are_projections(results):
        charts = plots.projections(results)
    else:
        charts = results[0].charts(kind) if len(results) == 1 else _overlaid(results, kind)
    return [_relabelled(chart, label) for chart in charts]


def _relabelled(chart: Chart, label: Labeller) -> Chart:
    title, x_label, y_label = (text and label(text) for text in (chart.title, chart.x_label, chart.y_label))
    series = [replace(each, label=label.whole(each.label)) for each in chart.series]
    return replace(chart, series=series, title=title, x_label=x_label, y_label=y_label)


def _overlaid(results: list[Fit], kind: str) -> list[Chart]:
    """Charts of one title become one, with a colour for each model."""
    merged: dict[str, Chart] = {}
    for number, result in enumerate(results):
        for chart in result.charts(kind):
            own = [each for each in chart.series if each.colour >= 0 or not each.label]  # without its backdrop
            first, *rest = (replace(series, colour=number, label="") for series in own)
            earlier = merged[chart.title].series if chart.title in merged else ()
            label = result.name or f"({number + 1}) {result.overview.title}"
            merged[chart.title] = replace(chart, series=[*earlier, replace(first, label=label), *rest])
    return list(merged.values())
