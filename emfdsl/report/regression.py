"""Models side by side: their coefficients, and beneath those how each was fitted and how well."""

import itertools
import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

import pandas as pd

from emfdsl.errors import EmfError, listed, suggestion
from emfdsl.postestimation.fit import Fit, Overview, Statistic
from emfdsl.report.estimates import Style
from emfdsl.report.grid import Cell, Grid, Row, stub
from emfdsl.report.names import Labeller, aligned, matching, shared_rows
from emfdsl.report.numbers import are_whole, figure
from emfdsl.report.panels import Block, Spans, for_each_model, own_rows, read_spans, stacked
from emfdsl.report.portfolios import portfolio_rows
from emfdsl.report.tables import (
    PublicationTable,
    from_frame,
    read_digits,
    read_labels,
    read_names,
    read_notes,
    read_texts,
    read_title,
)

Models = Fit | Iterable["Models"] | Mapping[str, "Models"]
Names = str | Sequence[str] | None
KINDS = ("models", "grid")


# These mean the same whatever the estimator.
_UNIVERSAL = {"df": "Degrees of freedom", "f": "F", "f_pvalue": "p-value of F", "chi2": "χ²"}
_UNIVERSAL |= {"chi2_pvalue": "p-value of χ²"}


_WIDEST_LINE = 22


def table(
    *models: Models | pd.DataFrame | pd.Series,
    names: Names = None,
    labels: Mapping[str, str] | None = None,
    keep: Names = None,
    drop: Names = None,
    order: Names = None,
    below: Literal["se", "t", "p", "ci", "none"] | None = None,
    stars: bool = True,
    digits: int | None = None,
    statistics: Names = None,
    title: str | None = None,
    notes: Names = None,
    percent: bool = False,
    rows: Mapping[str, object] | None = None,
    tests: Mapping[str, str] | None = None,
    headings: Spans | None = None,
    panels: Spans | Mapping[str, Models] | None = None,
    kind: Literal["models", "grid"] = "models",
) -> PublicationTable:
    """Models side by side, as a journal prints them.

    `models` are results, lists of them, or a dict by name. `keep`, `drop` and `order` take coefficients, whole terms
    and `*` patterns. `labels` renames coefficients, outcomes, effects and clusters. `below` is what stands under each
    estimate, `digits` fixes the decimals, and `statistics` chooses the last rows by their names in `glance()`.
    `rows` adds rows of your own, and `tests` a p-value for each model. `headings` span columns, and `panels` set
    models beneath others. `kind="grid"` lays out sorted portfolios. One DataFrame is printed as it stands.
    """
    of_models = {"keep": keep, "drop": drop, "order": order, "statistics": statistics, "rows": rows, "tests": tests}
    if len(models) == 1 and isinstance(models[0], pd.DataFrame | pd.Series):
        of_estimates = {"names": names, "below": below, "percent": percent or None, "panels": panels}
        _refuse_unused("a table of numbers", of_models | of_estimates | {"headings": headings})
        return from_frame(models[0], title, labels, digits, notes)
    if kind not in KINDS:
        raise EmfError(f"`kind` cannot be {kind!r}.", hint=suggestion(str(kind), KINDS, "kinds"))
    style = Style(below or ("t" if kind == "grid" else "se"), stars, read_digits(digits), percent)
    label, parts = Labeller(read_labels(labels)), _in_panels(models, panels, names)
    results = [result for _, named in parts for _, result in named]
    overviews, tidies = [result.overview for result in results], [style.scaled(_shown(result)) for result in results]
    tidies = list(map(pd.DataFrame.set_axis, tidies, aligned([list(tidy.index) for tidy in tidies])))
    shown, own_notes = _chosen(_terms(tidies), keep, drop, order), _errors_note(overviews)
    if kind == "grid":
        _refuse_unused("a grid", of_models | {"headings": headings})
        blocks = _grids(parts, style, label)
        own_notes = own_notes or [f"Standard errors: {'; '.join(dict.fromkeys(each.errors for each in overviews))}."]
    else:
        sizes, blocks = [len(named) for _, named in parts], []
        added = own_rows(rows, tests, results, sizes)
        for (heading, named), end in zip(parts, itertools.accumulate(sizes), strict=True):
            own = slice(end - len(named), end)
            beneath = [
                *([stub(text), *cells[own]] for text, cells in added.facts),
                *_design_rows(overviews[own], label, names_errors=not own_notes),
                *_statistic_rows(results[own], statistics, label, results),
                *([stub(text), *cells[own]] for text, cells in added.tests),
            ]
            header = _header([name for name, _ in named], overviews[own], label)
            blocks.append(Block(heading, header, [style.rows(_lines(tidies[own], shown, label)), beneath]))
        own_notes += _references_note(results, shown, label)
    header, sections = stacked(blocks, headings)
    legend = style.legend(overviews, tidies)
    grid = Grid(header, sections, read_title(title), legend, [*own_notes, *read_notes(notes)])
    return PublicationTable(grid, _unrounded(tidies, shown))


def _refuse_unused(what: str, options: Mapping[str, object]) -> None:
    if given := [f"`{name}`" for name, value in options.items() if value is not None]:
        raise EmfError(f"This is {what}, which does not take {listed(given)}.", hint="Remove what it does not take.")


def _in_panels(models: object, panels: object, names: Names) -> list[tuple[str, list[tuple[str, Fit]]]]:
    """Each panel's heading, and its models with their names."""
    if isinstance(panels, Mapping) and not any(isinstance(each, int) for each in panels.values()):
        if models:
            raise EmfError("`panels` holds models, and others are given beside it.", hint="Put them all in `panels`.")
        models, panels = list(panels.values()), {key: len(list(flattened(each))) for key, each in panels.items()}
    named = list(flattened(models))
    spans = [("", len(named))] if panels is None or not named else read_spans("panels", panels, len(named))
    sizes = [size for _, size in spans]
    if names is not None:
        names = for_each_model("names", read_texts("names", names), sizes)
    remaining = iter(_renamed(named, names))
    return [(heading, list(itertools.islice(remaining, size))) for heading, size in spans]


def _lines(tidies: list[pd.DataFrame], shown: list[str], label: Labeller) -> list[tuple[str, list[dict[str, float]]]]:
    models = [_by_term(tidy) for tidy in tidies]
    return [
        (text, [model[terms[place]] if place in terms else {} for place, model in enumerate(models)])
        for text, terms in shared_rows([name for name in shown if any(name in each for each in models)], models, label)
    ]


def _grids(parts: list[tuple[str, list[tuple[str, Fit]]]], style: Style, label: Labeller) -> list[Block]:
    """Sorts on one signal share a grid, a row each. One on two signals is a grid of its own."""
    blocks = []
    for heading, named in parts:
        laid = [(name, *portfolio_rows(name, result, style, label)) for name, result in named]
        if all(len(lines) == 1 and header[1] == laid[0][1][1] for _, header, lines in laid):
            header = laid[0][1] if all(header == laid[0][1] for _, header, _ in laid) else laid[0][1][1:]
            blocks.append(Block(heading, header, [style.rows([lines[0] for _, _, lines in laid])]))
            continue
        for name, header, lines in laid:
            own = ": ".join(filter(None, [heading, label.whole(name) if len(laid) > 1 else ""]))
            blocks.append(Block(own, header, [style.rows(lines)]))
    return blocks


def _by_term(tidy: pd.DataFrame) -> dict[str, dict[str, float]]:
    """As `tidy.to_dict("index")`, in a tenth of the time."""
    columns, rows = tidy.columns.tolist(), tidy.to_numpy(object).tolist()
    return {term: dict(zip(columns, row, strict=True)) for term, row in zip(tidy.index.tolist(), rows, strict=True)}


def _unrounded(tidies: list[pd.DataFrame], shown: list[str]) -> pd.DataFrame:
    kept = [tidy.loc[[name for name in shown if name in tidy.index]] for tidy in tidies]
    return pd.concat(kept, keys=range(1, len(tidies) + 1), names=["model", "term"])


def flattened(models: object) -> Iterator[tuple[str, Fit]]:
    if isinstance(models, Fit):
        # A model that is named by its whole formula needs no name here: its column shows that formula.
        yield (models.overview.group.partition(" = ")[2] if " ~ " in models.name else models.name), models
    elif isinstance(models, Mapping):
        for key, inner in models.items():
            for name, result in flattened(inner):
                yield (f"{key}: {name}" if name and not isinstance(inner, Fit) else str(key)), result
    elif isinstance(models, Iterable) and not isinstance(models, str | bytes | pd.DataFrame):
        for each in models:
            yield from flattened(each)
    else:
        hint = 'Fit the models first: table(fit("y ~ x", data), fit("y ~ x + z", data)).'
        raise EmfError(f"A table is made of results, and cannot take a {type(models).__name__}.", hint=hint)


def _renamed(named: list[tuple[str, Fit]], names: Names) -> list[tuple[str, Fit]]:
    if not named:
        raise EmfError("A table needs one or more results.", hint="Write table(first, second).")
    if names is None:
        return [("" if name == result.overview.outcome else name, result) for name, result in named]
    return [(name, result) for name, (_, result) in zip(names, named, strict=True)]


def _terms(tidies: list[pd.DataFrame]) -> list[str]:
    """In order of appearance, but event times in their own order, whichever model has them."""
    names = list(dict.fromkeys(name for tidy in tidies for name in tidy.index))
    times = {name: int(found[1]) for name in names if (found := re.fullmatch(r"e\[(-?\d+)\]", name))}
    in_order = iter(sorted(times, key=times.__getitem__))
    return [next(in_order) if name in times else name for name in names]


def _chosen(names: list[str], keep: Names, drop: Names, order: Names) -> list[str]:
    def covered(option: str, given: Names) -> list[str]:
        return [] if given is None else matching(option, read_names(option, given), names)

    kept = set(names if keep is None else covered("keep", keep)) - set(covered("drop", drop))
    if names and not kept:
        raise EmfError("`keep` and `drop` leave no coefficient to show.", hint=f"The models have {listed(names)}.")
    intercept_last = sorted(names, key=lambda name: name == "Intercept")
    return [name for name in dict.fromkeys([*covered("order", order), *intercept_last]) if name in kept]


def _header(names: list[str], overviews: list[Overview], label: Labeller) -> list[Row]:
    runs = itertools.groupby(label.whole(overview.outcome) for overview in overviews)
    rows = [
        [Cell(outcome, span=len(list(run)), is_heading=bool(outcome)) for outcome, run in runs],
        [Cell(label.whole(name)) for name in names],
        [Cell(f"({number})") for number in range(1, len(names) + 1)],
    ]
    return [[stub(), *row] for row in rows if any(cell.text for cell in row)]


def _errors_note(overviews: list[Overview]) -> list[str]:
    """Errors that all the models share are named once, in a note. Clusters always have a row."""
    kinds = {overview.errors for overview in overviews}
    return [f"Standard errors: {kind}." for kind in kinds if kind and len(kinds) == 1 and not overviews[0].clusters]


def _design_rows(overviews: list[Overview], label: Labeller, names_errors: bool) -> list[Row]:
    rows: list[Row] = []
    effects = [{"^".join(sorted(name.split("^"))): name for name in overview.effects} for overview in overviews]
    for key, name in {key: name for each in effects for key, name in each.items()}.items():
        rows.append([stub(f"{label.grouping(name)} FE"), *(Cell("Yes" if key in each else "No") for each in effects)])
    if len({overview.title for overview in overviews}) > 1:
        rows += _stacked("Estimator", [[overview.title] for overview in overviews])
    rows += _stacked("Weights", [[overview.weights and label(overview.weights)] for overview in overviews])
    for name in ("Quantile", "Frequencies", "Conventions"):
        rows += _stacked(name, [[label.whole(overview.facts.get(name, ""))] for overview in overviews])
    if names_errors:
        rows += _stacked("Standard errors", [_errors(overview) for overview in overviews])
    return rows + _stacked("Clustered by", [list(map(label.grouping, overview.clusters)) for overview in overviews])


def _errors(overview: Overview) -> list[str]:
    parts = re.sub(r"(clustered|jackknife|bootstrap) by .*\)", r"\1", overview.errors).split(", ")
    return [part if part == "iid" else part[:1].upper() + part[1:] for part in parts]


def _stacked(name: str, lines_by_model: list[list[str]]) -> list[Row]:
    """Several short lines keep a column narrow."""
    short = ([part for line in lines for part in _wrapped(line)] for lines in lines_by_model)
    lines = [line for line in itertools.zip_longest(*short, fillvalue="") if any(line)]
    return [[stub("" if number else name), *map(Cell, line)] for number, line in enumerate(lines)]


def _wrapped(line: str) -> list[str]:
    return textwrap.wrap(line, _WIDEST_LINE, break_long_words=False, break_on_hyphens=False)


def _statistic_rows(results: list[Fit], wanted: Names, label: Labeller, in_table: list[Fit]) -> list[Row]:
    if wanted is None:
        models = list(map(_offered, results))
        texts = [each.label for model in models for each in model]
    else:
        models, known = ([[*(own := _offered(x)), *_unlisted(x, own)] for x in each] for each in (results, in_table))
        texts = [text for name in read_names("statistics", wanted) for text in _labels_of(name, known)]
    rows: list[Row] = []
    for text in dict.fromkeys(texts):
        found = [next((each for each in model if each.label == text), Statistic("", "", math.nan)) for model in models]
        if not all(math.isnan(each.value) for each in found):
            rows.append([stub(label(text)), *_cells(found)])
    return rows


def _offered(result: Fit) -> list[Statistic]:
    return [Statistic("nobs", "Observations", result.nobs or math.nan), *result.overview.statistics]


def _unlisted(result: Fit, offered: list[Statistic]) -> list[Statistic]:
    """The rest of `glance()`. With no label to say what they mean, different estimators' are kept apart."""
    names, title = {each.name for each in offered}, result.overview.title
    rest = {str(name): value for name, value in result.glance().items() if name not in names}
    return [Statistic(name, _UNIVERSAL.get(name, f"{name} ({title})"), value) for name, value in rest.items()]


def _labels_of(name: str, models: list[list[Statistic]]) -> list[str]:
    if texts := [each.label for model in models for each in model if name in (each.name, each.label)]:
        return texts
    known = dict.fromkeys(each.name for model in models for each in model)
    raise EmfError(f"No model has a statistic `{name}`.", hint=suggestion(name, known, "statistics"))


def _cells(found: list[Statistic]) -> list[Cell]:
    values = [each.value for each in found]
    is_fraction = any("r2" in each.name or "pvalue" in each.name for each in found)
    if are_whole(values) and not is_fraction:
        return [replace(figure(value, 0), align="centre") for value in values]
    cells = [figure(value, 1 if abs(value) >= 100 else 3, never_zero=not is_fraction) for value in values]
    # A long number would push the column's estimates aside if their points were in line.
    return [replace(cell, align="centre") for cell in cells] if any(abs(value) >= 100 for value in values) else cells


def _references_note(results: Sequence[Fit], shown: Sequence[str], label: Labeller) -> list[str]:
    """A row can hold differences from different levels."""
    by_factor: dict[str, dict[str, list[str]]] = {}
    for number, result in enumerate(results if len(results) > 1 else (), 1):
        for factor, omitted in dict.fromkeys(filter(None, map(result.omitted_levels.get, shown))):
            by_factor.setdefault(label(factor), {}).setdefault(omitted, []).append(f"({number})")
    return [
        f"{factor} is relative to {'; '.join(f'{level} in {listed(each)}' for level, each in levels.items())}."
        for factor, levels in by_factor.items()
        if len(levels) > 1
    ]


def _shown(result: Fit) -> pd.DataFrame:
    """Its main table, if that has one number to print in each row."""
    tidy = result.tidy()
    return tidy if "estimate" in tidy or "statistic" in tidy else result.coefficients()
