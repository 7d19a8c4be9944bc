"""Commands that list, tabulate, plot and explain models, and save the study."""

import os
from dataclasses import replace

import pandas as pd

from emfdsl.api.explaining import explain
from emfdsl.cli.shell.registry import command, option_values
from emfdsl.cli.shell.session import Session, unique
from emfdsl.errors import EmfError, SpecError, listed, suggestion
from emfdsl.language.statements import Arguments, cut, unquoted, words
from emfdsl.report.saving import input_at, write_atomically
from emfdsl.results.result import Result
from emfdsl.study.study import Model, NamedTable, Part, Study

_TABLE_OPTIONS = ("names", "keep", "drop", "order", "below", "stars", "digits", "statistics", "title", "notes")


@command("models", "text")
def models(session: Session, text: str) -> pd.DataFrame | str:
    """List the models. Those you did not name are fit1, fit2 and so on."""
    rows = {}
    for name, model in session.models.items():
        fitted = session.fitted(name)
        verbs: list[str] = []
        while model.origin:
            verbs.insert(0, model.origin[1].line)
            model = session.study.models[model.origin[0]]
        rows[name] = [
            " then ".join([" ".join(model.spec.value.split()), *verbs]),
            fitted.nobs if isinstance(fitted, Result) else f"{len(fitted):,} models",
            session.study.root_of(session.study.tables[model.data[0].name]).source.name if model.data else "",
        ]
    return pd.DataFrame(list(rows.values()), list(rows), ["spec", "N", "data"]) if rows else "There are no models yet."


@command("forget MODELS", "models")
def forget(session: Session, text: str) -> None:
    """Remove models, so that `table` and `save` leave them out."""
    for name in {name: session.model(name) for name in words(text) or [session.last_name]}:
        session.forget(name)


@command("table [MODELS] [, OPTIONS] [> FILE]", "models", "esttab", _TABLE_OPTIONS)
def tabulate_models(session: Session, text: str) -> object:
    """Set models side by side: table m1 m2, below(t) > t.tex.

    Without names it takes the models that you named, or else all. The file's ending chooses the format.
    """
    text, file = cut(text, ">")
    arguments = Arguments.of(text, _TABLE_OPTIONS)
    named = [name for name in session.models if name not in session.unnamed]
    names = arguments.operands or named or [*session.models, session.last_name]
    return publish_models(session, "table", names, option_values(arguments.options), file and unquoted(file))


@command("plot [MODELS] [KIND] [> FILE]", "models", "coefplot", ("title",))
def plot_models(session: Session, text: str) -> object:
    """Plot the last model, or those named: plot m1 m2 > f.pdf.

    `plot_kinds` lists a model's plots. Without a file the figure opens in a window, if there is a display.
    """
    text, file = cut(text, ">")
    arguments = Arguments.of(text, ["title", "kind"])
    names, options = list(arguments.operands), option_values(arguments.options)
    if names and names[-1] not in session.models and session.models:
        kinds = {kind: None for result in session.results() for kind in result.plot_kinds}
        if names[-1] not in kinds:
            hint = suggestion(names[-1], [*session.models, *kinds], "choices")
            raise EmfError(f"There is no model or plot `{names[-1]}`.", hint=hint)
        options["kind"] = names.pop()
    return publish_models(session, "figure", names or [session.last_name], options, file and unquoted(file))


def publish_models(
    session: Session, kind: str, names: list[str], options: dict[str, object], file: str | None
) -> object:
    models = [session.model(name).name for name in dict.fromkeys(names)]
    return session.publish(kind, {"models": models, **options}, file)


@command("explain SPEC", "spec")
def explain_spec(session: Session, text: str) -> str:
    """Say what a spec means, without fitting it."""
    if not text:
        raise SpecError("`explain` needs a spec.", hint="Write `explain y ~ x | firm`.")
    return explain(text, session.table if session.current else None, define=session.study.define)


@command("save FILE.toml [MODELS] [, replace]", "file", options=("replace",))
def save(session: Session, text: str) -> str:
    """Write a config file that reproduces the models.

    It holds their data, panel, columns, fragments and labels, their tests, and the tables, summaries and figures that
    you made. A file is overwritten only with `, replace`.
    """
    from emfdsl.study.writing import as_toml  # tomlkit is slow to import

    operands, options = cut(text, ",")
    file, *names = map(unquoted, words(operands) or [""])
    flags = Arguments.of(f",{options or ''}", ["replace"])
    if not file.lower().endswith(".toml"):
        raise SpecError("`save` writes a .toml file.", hint="Write `save study.toml`; quote a name that has spaces.")
    path, chosen = session.writable(file), names + flags.operands
    if os.path.lexists(path) and "replace" not in flags.options:
        raise EmfError(f"{file} already exists.", hint=f"To overwrite it, write `save {operands}, replace`.")
    study, remarks = _to_save(session, chosen)
    if not (study.models or study.outputs or any(table.steps for table in study.tables.values())):
        raise EmfError("There is nothing to save yet.", hint="Type a spec first, such as `y ~ x`.")
    saved_as = {model.name: name for name, model in session.models.items() if model.name in study.models}
    held = f", with {listed(saved_as.values())}" if saved_as else ""
    for model in study.models.values():
        if model.name not in saved_as:
            name = saved_as[model.name] = unique(f"{model.heading}_old", [*saved_as.values()])
            remarks.append(f"{name} is an earlier {model.heading}, on which a model, column, test or output rests.")
    write_atomically(path, as_toml(study, saved_as, path.parent))
    return "\n".join([f"Wrote {file}{held}.", *remarks])


def _to_save(session: Session, names: list[str]) -> tuple[Study, list[str]]:
    """The study of these models, or else of all, with what they rest on; and why any file or test is left out."""
    study, remarks = session.study, []

    def reads_variable(part: Part) -> bool:
        return any(isinstance(each, NamedTable) and each.is_variable for each in study.with_needs([part]))

    def obstacle(part: Part) -> str:
        others = [each.heading for each in study.needs(part) if isinstance(each, Model) and each.heading not in names]
        if names and others:
            return f"it needs {listed(dict.fromkeys(others))}"
        return "it was made from a notebook's variable" if reads_variable(part) else ""

    wanted: list[Part] = [session.model(name) for name in names or session.models]
    if not names and session.current and not reads_variable(session.current):
        wanted.append(session.current)
    optional: list[tuple[str, Part]] = [(name, comparison) for name, (_, comparison) in study.tests.items()]
    optional += [(output.files[0][0].value if output.files else "", output) for output in study.outputs]
    for name, part in optional:
        if not (reason := obstacle(part)):
            wanted.append(part)
        elif name:
            remarks.append(f"{name} is left out, as {reason}.")
    parts = set(study.with_needs(wanted))
    saved = replace(
        study,
        tables={name: table for name, table in study.tables.items() if table in parts},
        models={name: model for name, model in study.models.items() if model in parts},
        tests={name: test for name, test in study.tests.items() if test[1] in parts},
        outputs=[output for output in study.outputs if output in parts],
    )
    inputs = saved.inputs
    for output in [each for each in saved.outputs if each.files and input_at(each.files[0][1], inputs)]:
        saved.outputs.remove(output)
        remarks.append(f"{output.files[0][0].value} is not written again, as the study reads it as data.")
    return saved, remarks
