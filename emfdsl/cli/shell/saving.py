"""The session as a config file."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from emfdsl import datasets
from emfdsl.cli.shell.folding import folded
from emfdsl.cli.shell.lines import Arguments, cut, unquoted, words
from emfdsl.cli.shell.recipes import Recipe, panel_of, recipes_for
from emfdsl.cli.shell.registry import command
from emfdsl.cli.shell.session import Model, Session, results_of
from emfdsl.errors import EmfError, SpecError, listed
from emfdsl.language.spec import parse
from emfdsl.report.saving import write_atomically


@command("save FILE.toml [MODELS] [, replace]", "file", options=("replace",))
def save(session: Session, text: str) -> str:
    """Write a config file that reproduces the models.

    It holds their data, panel, columns, fragments and labels, the tests between them, and the tables and figures that
    you wrote. Models that saw different versions of a column go to a further file. A file is overwritten only
    with `, replace`.
    """
    import tomlkit

    operands, options = cut(text, ",")
    file, *names = map(unquoted, words(operands) or [""])
    flags = Arguments.of(f",{options or ''}", ["replace"])
    if not file.lower().endswith(".toml"):
        raise SpecError("`save` writes a .toml file.", mend="Write `save study.toml`; quote a name that has spaces.")
    chosen = names + flags.operands or [*session.models] or [session.last_name]
    models = {name: folded(session.model(name)) for name in chosen}
    first, recipes = session.writable(file), recipes_for(models)
    paths = [first, *(first.with_stem(f"{first.stem}-{number}") for number in range(2, len(recipes) + 1))]
    shown = [str(Path(file).with_name(path.name)) for path in paths]
    existing = [name for name, path in zip(shown, paths, strict=True) if os.path.lexists(path)]
    if existing and "replace" not in flags.options:
        raise EmfError(f"{existing[0]} already exists.", mend=f"To overwrite it, write `save {operands}, replace`.")
    texts = [tomlkit.dumps(_config(session, recipe, first.parent)) for recipe in recipes]
    for path, content in zip(paths, texts, strict=True):
        write_atomically(path, content)
    lines = [f"Wrote {name}, with {listed(recipe.models)}." for name, recipe in zip(shown, recipes, strict=True)]
    lines += ["These models saw different columns, so one file could not hold them all."] * (len(recipes) > 1)
    return "\n".join([*lines, *_left_out(session, recipes)])


def _left_out(session: Session, recipes: list[Recipe]) -> list[str]:
    made = [(path.name, output.models) for path, output in session.outputs.items()]
    made += [(name, tested.models) for name, tested in session.tests.items()]
    return [
        f"{name} is left out: its models have changed since, or are not in one file."
        for name, used in made
        if not any(_holds(recipe, used) for recipe in recipes)
    ]


def _config(session: Session, recipe: Recipe, folder: Path) -> dict[str, Any]:
    panels = {panel_of(model) for model in recipe.models.values()}
    panel = recipe.panel or (panels.pop() if len(panels) == 1 else ())
    data = _data_name(recipe.origin, folder)
    models: dict[str, object] = {}
    for name, model in recipe.models.items():
        entry: dict[str, Any] = {"spec": _spec_text(model, session.define)}
        if (own := _data_name(model.data.origin, folder)) not in (data, ""):
            entry["data"] = own
        if panel_of(model) not in (panel, ()):
            entry["panel"] = list(panel_of(model))
        if len(model.verbs) > 1:
            raise EmfError(f"A config file cannot chain the verbs that made `{name}`.", mend=f"Type `forget {name}`.")
        if model.verbs:
            entry["then"] = {"result": model.verbs[0]}
        models[name] = entry if len(entry) > 1 else entry["spec"]
    config = {
        "data": data,
        "panel": list(panel),
        "define": session.define,
        "columns": recipe.columns(),
        "labels": session.labels,
        "models": models,
        "tests": _tests(session, recipe),
        "output": _outputs(session, recipe, folder),
    }
    return {key: value for key, value in config.items() if value}


def _outputs(session: Session, recipe: Recipe, folder: Path) -> dict[str, list[object]]:
    outputs: dict[str, list[object]] = {}
    for path, output in session.outputs.items():
        if _holds(recipe, output.models):
            entry = {"file": _relative(path, folder), "models": [_saved_name(recipe, name) for name in output.models]}
            if output.kind == "table" and any(recipe.models[name].verbs for name in output.models):
                entry["names"] = [result.name for result in results_of(output.models)]  # m2, and not m2.result
            outputs.setdefault(output.kind, []).append(entry | output.options)
    return outputs


def _tests(session: Session, recipe: Recipe) -> dict[str, str]:
    held = {name: tested.comparison for name, tested in session.tests.items() if _holds(recipe, tested.models)}
    return {
        name: str(replace(comparison, models=tuple(_saved_name(recipe, model) for model in comparison.models)))
        for name, comparison in held.items()
    }


def _holds(recipe: Recipe, models: dict[str, Model]) -> bool:
    return all(name in recipe.models and recipe.models[name].fitted is model.fitted for name, model in models.items())


def _saved_name(recipe: Recipe, name: str) -> str:
    return name + ".result" * bool(recipe.models[name].verbs)


def _spec_text(model: Model, define: dict[str, str]) -> str:
    """With its fragments, unless they have come to mean something else."""
    fitted = parse(model.spec, model.define)
    try:
        return str(parse(model.spec)) if parse(model.spec, define) == fitted else str(fitted)
    except SpecError:
        return str(fitted)


def _data_name(origin: Path | str | None, folder: Path) -> str:
    if origin is None:
        mend = "Write the table to a file, `use` that file, and fit the models again."
        raise EmfError("A config file cannot read a notebook's variable.", mend=mend)
    if isinstance(origin, str):
        if (folder / origin).is_file():
            raise EmfError(f"The file {folder / origin} would hide the example of that name.", mend="Save elsewhere.")
        return origin
    name = _relative(origin.parent.resolve() / origin.name, folder)
    return f"./{name}" if name in datasets.NAMES or name.startswith("~") else name


def _relative(path: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:  # on another Windows drive
        return path.as_posix()
