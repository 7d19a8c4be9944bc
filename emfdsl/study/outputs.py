"""A study's tables, figures and summaries, each made from its models or its data."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from emfdsl.api import browsing
from emfdsl.api.describing import summarize
from emfdsl.errors import EmfError, listed
from emfdsl.report.plots import plot
from emfdsl.report.printing import is_figure
from emfdsl.report.regression import table
from emfdsl.report.tables import PublicationTable, as_one_frame, from_frame
from emfdsl.results.result import Result
from emfdsl.study.runner import Runner
from emfdsl.study.study import DATA_OUTPUTS, Output

if TYPE_CHECKING:
    from emfdsl.report.drawing import Figure

_BROWSERS: dict[str, Any] = {"correlate": browsing.correlate, "tabulate": browsing.tabulate, "head": browsing.head}


def make(runner: Runner, output: Output) -> "PublicationTable | Figure | pd.DataFrame | None":
    """None if all of its models failed."""
    own = output.options.get("labels", {})
    labels = {name: text for name, text in (runner.study.labels | own).items() if own.get(name) != name}
    if output.kind in DATA_OUTPUTS:
        return _of_data(runner, output, labels)
    names = output.model_names or list(runner.study.models)
    if is_of_verb(runner, output):
        return _of_verb(runner.verb_output(names[0]), names[0], output)
    chosen = [(name, runner.results(name, is_alone=len(names) == 1)) for name in names]
    if not (results := [result for _, each in chosen for result in each]):
        return None
    options: dict[str, Any] = output.options | {"labels": labels}
    return _table(chosen, options) if output.kind == "table" else plot(*results, **options)


def write(made: Any, path: Path) -> None:
    (from_frame(made) if isinstance(made, pd.DataFrame) else made).save(path)


def _of_data(runner: Runner, output: Output, labels: dict[str, str]) -> PublicationTable | pd.DataFrame:
    data, define, functions = runner.table(output.data), runner.study.define, runner.plan.functions
    options = dict(output.options)
    if output.kind == "summary":
        options["labels"] = labels
        return summarize(data, **options, define=define, functions=functions)
    selection = browsing.Selection.of(data, options.pop("columns", None), options.pop("where", None), define, functions)
    if output.kind == "describe":
        return browsing.describe(selection, labels)
    return _BROWSERS[output.kind](selection, **options)


def is_of_verb(runner: Runner, output: Output) -> bool:
    """Whether its one name is a line of `then` that gave a table or a figure, and not models to make one of."""
    value = runner.verb_output(output.model_names[0]) if len(output.models) == 1 else None
    return is_figure(value) if output.kind == "figure" else is_table(value)


def is_table(value: object) -> bool:
    return isinstance(value, PublicationTable) or as_one_frame(value) is not None


def _of_verb(value: Any, name: str, output: Output) -> "PublicationTable | Figure":
    frame = as_one_frame(value)
    if unused := [f"`{key}`" for key in output.options if key != "title" or frame is None]:
        what = f"a finished {output.kind}" if frame is None else "a table of numbers, which takes only a `title`"
        raise EmfError(f"`{name}` is {what}.", hint=f"Remove {listed(unused)}.")
    return value if frame is None else from_frame(frame, output.options.get("title"))


def _table(chosen: list[tuple[str, list[Result]]], options: dict[str, Any]) -> PublicationTable:
    if missing := [name for name, results in chosen if not results]:
        options["notes"] = [*options.get("notes", ()), f"Missing, as the fit failed: {', '.join(missing)}."]
        # Headings go by position, so those of the missing models must go too.
        places = [bool(results) for _, results in chosen for _ in range(len(results) or 1)]
        if len(headings := options.pop("names", ())) == len(places):
            options["names"] = [heading for heading, kept in zip(headings, places, strict=True) if kept]
    return table(*(result for _, results in chosen for result in results), **options)
