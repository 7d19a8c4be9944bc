"""Commands that list, tabulate, plot and explain models."""

from typing import Any

import pandas as pd

from emfdsl.api.explaining import explain
from emfdsl.cli.shell.lines import Arguments, cut, unquoted, words
from emfdsl.cli.shell.registry import command
from emfdsl.cli.shell.session import Output, Session, results_of
from emfdsl.errors import EmfError, SpecError, suggestion
from emfdsl.language.parser import split_items
from emfdsl.report.plots import plot
from emfdsl.report.tables import as_one_frame, from_frame, table
from emfdsl.results.result import Result
from emfdsl.results.results import Results

_TABLE_OPTIONS = ("names", "keep", "drop", "order", "below", "stars", "digits", "statistics", "title", "notes")
_LISTS = ("names", "keep", "drop", "order", "statistics")


@command("models", "text")
def models(session: Session, text: str) -> pd.DataFrame | str:
    """List the models. Those you did not name are fit1, fit2 and so on."""
    rows = {
        name: [
            " then ".join([" ".join(model.spec.split()), *model.verbs]),
            model.fitted.nobs if isinstance(model.fitted, Result) else f"{len(model.fitted):,} models",
            model.data.name,
        ]
        for name, model in session.models.items()
    }
    return pd.DataFrame(list(rows.values()), list(rows), ["spec", "N", "data"]) if rows else "There are no models yet."


@command("forget MODELS", "models")
def forget(session: Session, text: str) -> None:
    """Remove models, so that `table` and `save` leave them out."""
    for name in {name: session.model(name) for name in words(text) or [session.last_name]}:
        del session.models[name]


@command("table [MODELS] [, OPTIONS] [> FILE]", "models", "esttab", _TABLE_OPTIONS)
def tabulate_models(session: Session, text: str) -> object:
    """Set models side by side: table m1 m2, below(t) > t.tex.

    Without names it takes the models that you named, or else all. The file's ending chooses the format.
    """
    text, file = cut(text, ">")
    arguments = Arguments.of(text, _TABLE_OPTIONS)
    named = [name for name, model in session.models.items() if model.is_named]
    chosen = {name: session.model(name) for name in arguments.operands or named or [*session.models, session.last_name]}
    options = option_values(arguments.options)
    made = table(*results_of(chosen), labels=session.labels, **options)
    return made if file is None else write(session, made, unquoted(file), Output("table", chosen, options))


@command("plot [MODELS] [KIND] [> FILE]", "models", "coefplot", ("title",))
def plot_models(session: Session, text: str) -> object:
    """Plot the last model, or those named: plot m1 m2 > f.pdf.

    `plot_kinds` lists a model's plots. Without a file the figure opens in a window, if there is a display.
    """
    text, file = cut(text, ">")
    arguments = Arguments.of(text, ["title", "kind"])
    names, options = list(arguments.operands), option_values(arguments.options)
    if names and names[-1] not in session.models and session.models:
        kinds = {kind: None for result in results_of(session.models) for kind in result.plot_kinds}
        if names[-1] not in kinds:
            mend = suggestion(names[-1], [*session.models, *kinds], "choices")
            raise EmfError(f"There is no model or plot `{names[-1]}`.", mend=mend)
        options["kind"] = names.pop()
    chosen = {name: session.model(name) for name in names or [session.last_name]}
    figure = plot(*results_of(chosen), labels=session.labels, **options)
    return figure if file is None else write(session, figure, unquoted(file), Output("figure", chosen, options))


@command("explain SPEC", "spec")
def explain_spec(session: Session, text: str) -> str:
    """Say what a spec means, without fitting it."""
    if not text:
        raise SpecError("`explain` needs a spec.", mend="Write `explain y ~ x | firm`.")
    return explain(text, session.loaded.table if session.loaded else None, define=session.define)


def write(session: Session, value: object, file: str, output: Output | None = None) -> str:
    """Save a table or figure, in the format that the file's ending names."""
    path = session.writable(file)
    if (frame := as_one_frame(value)) is not None:
        value = from_frame(frame)
    elif isinstance(value, Result | Results):
        value = table(value, labels=session.labels)
    if not hasattr(value, "save"):
        raise EmfError("Only a table or a figure can be written to a file.", mend="For models, write `table > FILE`.")
    value.save(path)
    session.outputs.pop(path, None)
    if output:
        session.outputs[path] = output
    return f"Wrote {file}."


def option_values(options: dict[str, str]) -> dict[str, Any]:
    """Options as the keyword arguments of the function that takes them."""
    return {name: _option_value(name, text) for name, text in options.items()}


def _option_value(name: str, text: str) -> object:
    if name in ("title", "notes"):
        return unquoted(text)
    inner = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    items = split_items(inner) if name == "names" and "," in inner else words(inner)
    if name in _LISTS:
        return list(map(unquoted, items))
    values = list(map(_scalar, items)) or [True]
    return values if len(values) > 1 else values[0]


def _scalar(word: str) -> object:
    try:
        return int(word) if word.isdecimal() else float(word)
    except ValueError:
        return {"true": True, "false": False}.get(word.lower(), unquoted(word))
