"""Models side by side: their coefficients, and beneath those how each was fitted and how well."""

import itertools
import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import pandas as pd

from emfdsl.errors import EmfError, counted, listed, suggestion
from emfdsl.postestimation.fit import Fit, Overview, Statistic
from emfdsl.report.grid import Cell, Grid, Row, one_line, stub
from emfdsl.report.names import Labeller, aligned, matching, shared_rows
from emfdsl.report.numbers import STAR_LEGEND, are_whole, decimals_for, figure, stars, written
from emfdsl.report.tables import (
    BELOW,
    PublicationTable,
    read_digits,
    read_labels,
    read_names,
    read_texts,
    read_title,
)

Models = Fit | Iterable["Models"] | Mapping[str, "Models"]
Names = str | Sequence[str] | None


# These mean the same whatever the estimator.
_UNIVERSAL = {"df": "Degrees of freedom", "f": "F", "f_pvalue": "p-value of F", "chi2": "χ²"}
_UNIVERSAL |= {"chi2_pvalue": "p-value of χ²"}


_WIDEST_LINE = 22


def table(
    *models: Models,
    names: Names = None,
    labels: Mapping[str, str] | None = None,
    keep: Names = None,
    drop: Names = None,
    order: Names = None,
    below: Literal["se", "t", "p", "ci", "none"] = "se",
    stars: bool = True,
    digits: int | None = None,
    statistics: Names = None,
    title: str | None = None,
    notes: Names = None,
) -> PublicationTable:
    """Models side by side, as a journal prints them.

    `models` are results, lists of them, or a dict by name. `keep`, `drop` and `order` take coefficients, whole terms
    and `*` patterns. `labels` renames coefficients, outcomes, effects and clusters. `below` is what stands under each
    estimate, `digits` fixes the decimals, and `statistics` chooses the last rows by their names in `glance()`.
    """
    style, label = _Style(below, stars, read_digits(digits)), Labeller(read_labels(labels))
    named = _renamed(list(flattened(models)), names)
    results = [result for _, result in named]
    overviews, tidies = [result.overview for result in results], [result.tidy() for result in results]
    tidies = list(map(pd.DataFrame.set_axis, tidies, aligned([list(tidy.index) for tidy in tidies])))
    shown = _chosen(_terms(tidies), keep, drop, order)
    sections = [
        style.rows(tidies, shown, label),
        [*_design_rows(overviews, label), *_statistic_rows(results, statistics, label)],
    ]
    own_notes = [] if notes is None else read_texts("notes", notes)
    grid = Grid(
        _header([name for name, _ in named], overviews, label),
        [section for section in sections if section],
        read_title(title),
        style.legend(overviews, tidies),
        [*_errors_note(overviews), *_references_note(results, shown, label), *map(one_line, own_notes)],
    )
    return PublicationTable(grid, _unrounded(tidies, shown))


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
    if len(given := read_texts("names", names)) != len(named):
        cause = f"`names` has {counted(len(given), 'name')} for {counted(len(named), 'model')}."
        raise EmfError(cause, hint="Give a list with one name for each column.")
    return [(name, result) for name, (_, result) in zip(given, named, strict=True)]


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


@dataclass(frozen=True)
class _Style:
    """How estimates are printed."""

    below: str
    stars: bool
    digits: int | None

    def __post_init__(self) -> None:
        if self.below not in BELOW:
            hint = suggestion(str(self.below), BELOW, "choices")
            raise EmfError(f"`below` cannot be {self.below!r}.", hint=hint)
        if not isinstance(self.stars, bool):
            raise EmfError(f"`stars` is true or false, not {self.stars!r}.", hint=f"They mark {STAR_LEGEND}.")

    def rows(self, tidies: list[pd.DataFrame], shown: list[str], label: Labeller) -> list[Row]:
        models = [_by_term(tidy) for tidy in tidies]
        sized = ("estimate", "se") if self.below == "se" else ("estimate",)
        lines: list[tuple[str, list[Mapping[Any, float]]]] = [
            (text, [model[terms[place]] if place in terms else {} for place, model in enumerate(models)])
            for text, terms in shared_rows(shown, models, label)
        ]
        needed = [decimals_for(each.get(part, math.nan) for each in found for part in sized) for _, found in lines]
        common = min(max(needed, default=0), 4)  # one tiny coefficient does not lengthen all the others
        rows: list[Row] = []
        for (text, found), own in zip(lines, needed, strict=True):
            decimals = max(own, common) if own >= 3 else own
            decimals = decimals if self.digits is None else self.digits
            pairs = [self._cells(each, decimals) if each else (Cell(), Cell()) for each in found]
            upper, lower = zip(*pairs, strict=True)
            rows.append([stub(text), *upper])
            if any(cell.text for cell in lower):
                rows.append([stub(), *lower])
        return rows

    def _cells(self, found: Mapping[Any, float], decimals: int) -> tuple[Cell, Cell]:
        never_zero = self.digits is None
        marks = stars(found.get("pvalue", 1)) if self.stars else ""
        if "estimate" not in found:  # a term's F test
            pvalue = Cell() if self.below == "none" else figure(found["pvalue"], 3, enclosed=True)
            return figure(found["statistic"], 2 if self.digits is None else self.digits, stars=marks), pvalue
        estimate = figure(found["estimate"], decimals, never_zero, marks)
        match self.below if "se" in found else "none":
            case "se":
                return estimate, figure(found["se"], decimals, never_zero, enclosed=True)
            case "t":
                return estimate, figure(found["statistic"], 2, enclosed=True)
            case "p":
                return estimate, figure(found["pvalue"], 3, enclosed=True)
            case "ci" if all(ends := [written(found[end], decimals, never_zero) for end in ("lower", "upper")]):
                return estimate, Cell(f"[{', '.join(ends)}]", is_numeric=True)
        return estimate, Cell()

    def legend(self, overviews: list[Overview], tidies: list[pd.DataFrame]) -> str:
        overviews = [overview for overview, tidy in zip(overviews, tidies, strict=True) if "se" in tidy]
        letters = sorted({"z" if math.isinf(overview.df) else "t" for overview in overviews})
        levels = listed(dict.fromkeys(f"{100 * overview.level:g}%" for overview in overviews))
        beneath = {
            "se": "Standard errors are in parentheses.",
            "t": f"{'- and '.join(letters)}-statistics are in parentheses.",
            "p": "p-values are in parentheses.",
            "ci": f"{levels} confidence intervals are in brackets.",
        }
        sentences = [beneath[self.below]] if overviews and self.below in beneath else []
        if any("estimate" not in tidy for tidy in tidies):
            pvalues = "" if self.below == "none" else ", with p-values in parentheses"
            sentences.append(f"Analyses of variance show F statistics{pvalues}.")
        if self.stars and any("pvalue" in tidy for tidy in tidies):
            sentences.append(f"{STAR_LEGEND}.")
        return " ".join(sentences)


def _errors_note(overviews: list[Overview]) -> list[str]:
    """Errors that all the models share are named once, in a note. Clusters always have a row."""
    kinds = {overview.errors for overview in overviews}
    return [f"Standard errors: {kind}." for kind in kinds if kind and len(kinds) == 1 and not overviews[0].clusters]


def _design_rows(overviews: list[Overview], label: Labeller) -> list[Row]:
    rows: list[Row] = []
    effects = [{"^".join(sorted(name.split("^"))): name for name in overview.effects} for overview in overviews]
    for key, name in {key: name for each in effects for key, name in each.items()}.items():
        rows.append([stub(f"{label.grouping(name)} FE"), *(Cell("Yes" if key in each else "No") for each in effects)])
    if len({overview.title for overview in overviews}) > 1:
        rows += _stacked("Estimator", [[overview.title] for overview in overviews])
    rows += _stacked("Weights", [[overview.weights and label(overview.weights)] for overview in overviews])
    if not _errors_note(overviews):
        rows += _stacked("Standard errors", [_errors(overview) for overview in overviews])
    return rows + _stacked("Clustered by", [list(map(label.grouping, overview.clusters)) for overview in overviews])


def _errors(overview: Overview) -> list[str]:
    parts = re.sub("clustered by .*", "clustered", overview.errors).split(", ")
    return [part if part == "iid" else part[:1].upper() + part[1:] for part in parts]


def _stacked(name: str, lines_by_model: list[list[str]]) -> list[Row]:
    """Several short lines keep a column narrow."""
    short = ([part for line in lines for part in _wrapped(line)] for lines in lines_by_model)
    lines = [line for line in itertools.zip_longest(*short, fillvalue="") if any(line)]
    return [[stub("" if number else name), *map(Cell, line)] for number, line in enumerate(lines)]


def _wrapped(line: str) -> list[str]:
    return textwrap.wrap(line, _WIDEST_LINE, break_long_words=False, break_on_hyphens=False)


def _statistic_rows(results: list[Fit], wanted: str | Sequence[str] | None, label: Labeller) -> list[Row]:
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
