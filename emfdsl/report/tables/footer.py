"""The rows beneath the coefficients: how each model was fitted, and how well."""

import itertools
import math
import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace

from emfdsl.errors import EmfError, listed, suggestion
from emfdsl.report.tables.figures import are_whole, figure
from emfdsl.report.tables.grid import Cell, Row, stub
from emfdsl.report.tables.names import Labeller
from emfdsl.report.tables.options import read_names
from emfdsl.results.about import About, Statistic
from emfdsl.results.result import Result

# These mean the same whatever the estimator.
_UNIVERSAL = {"df": "Degrees of freedom", "f": "F", "f_pvalue": "p-value of F", "chi2": "χ²"}
_UNIVERSAL |= {"chi2_pvalue": "p-value of χ²"}
_WIDEST_LINE = 22


def errors_note(abouts: list[About]) -> list[str]:
    """Errors that all the models share are named once, in a note. Clusters always have a row."""
    kinds = {about.errors for about in abouts}
    return [f"Standard errors: {kind}." for kind in kinds if kind and len(kinds) == 1 and not abouts[0].clusters]


def design_rows(abouts: list[About], label: Labeller) -> list[Row]:
    rows: list[Row] = []
    effects = [{"^".join(sorted(name.split("^"))): name for name in about.effects} for about in abouts]
    for key, name in {key: name for each in effects for key, name in each.items()}.items():
        rows.append([stub(f"{label.grouping(name)} FE"), *(Cell("Yes" if key in each else "No") for each in effects)])
    if len({about.title for about in abouts}) > 1:
        rows += _stacked("Estimator", [[about.title] for about in abouts])
    rows += _stacked("Weights", [[about.weights and label(about.weights)] for about in abouts])
    if not errors_note(abouts):
        rows += _stacked("Standard errors", [_errors(about) for about in abouts])
    return rows + _stacked("Clustered by", [list(map(label.grouping, about.clusters)) for about in abouts])


def _errors(about: About) -> list[str]:
    parts = re.sub("clustered by .*", "clustered", about.errors).split(", ")
    return [part if part == "iid" else part[:1].upper() + part[1:] for part in parts]


def _stacked(name: str, lines_by_model: list[list[str]]) -> list[Row]:
    """Several short lines keep a column narrow."""
    short = ([part for line in lines for part in _wrapped(line)] for lines in lines_by_model)
    lines = [line for line in itertools.zip_longest(*short, fillvalue="") if any(line)]
    return [[stub("" if number else name), *map(Cell, line)] for number, line in enumerate(lines)]


def _wrapped(line: str) -> list[str]:
    return textwrap.wrap(line, _WIDEST_LINE, break_long_words=False, break_on_hyphens=False)


def statistic_rows(results: list[Result], wanted: str | Sequence[str] | None, label: Labeller) -> list[Row]:
    models = [_offered(result) for result in results]
    if wanted is None:
        texts = [each.label for model in models for each in model]
    else:
        models = [[*model, *_unlisted(result, model)] for result, model in zip(results, models, strict=True)]
        texts = [text for name in read_names("statistics", wanted) for text in _labels_of(name, models)]
    rows: list[Row] = []
    for text in dict.fromkeys(texts):
        found = [next((each for each in model if each.label == text), Statistic("", "", math.nan)) for model in models]
        if not all(math.isnan(each.value) for each in found):
            rows.append([stub(label(text)), *_cells(found)])
    return rows


def _offered(result: Result) -> list[Statistic]:
    return [Statistic("nobs", "Observations", result.nobs or math.nan), *result.about.statistics]


def _unlisted(result: Result, offered: list[Statistic]) -> list[Statistic]:
    """The rest of `glance()`. With no label to say what they mean, different estimators' are kept apart."""
    names, title = {each.name for each in offered}, result.about.title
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


def references_note(results: Sequence[Result], shown: Sequence[str], label: Labeller) -> list[str]:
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
