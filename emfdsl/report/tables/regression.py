"""Models side by side."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from emfdsl.errors import EmfError, counted, listed, suggestion
from emfdsl.report.tables import footer, options
from emfdsl.report.tables.figures import decimals_for, figure, written
from emfdsl.report.tables.grid import Cell, Grid, Row, one_line, stub
from emfdsl.report.tables.names import Labeller, aligned, matching, shared_rows
from emfdsl.report.tables.publication import PublicationTable
from emfdsl.results import numbers
from emfdsl.results.about import About
from emfdsl.results.result import Result

Models = Result | Iterable["Models"] | Mapping[str, "Models"]
Names = str | Sequence[str] | None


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
    style, label = _Style(below, stars, options.read_digits(digits)), Labeller(options.read_labels(labels))
    named = _renamed(list(_flattened(models)), names)
    results = [result for _, result in named]
    abouts, tidies = [result.about for result in results], [result.tidy() for result in results]
    tidies = list(map(pd.DataFrame.set_axis, tidies, aligned([list(tidy.index) for tidy in tidies])))
    shown = _chosen(_terms(tidies), keep, drop, order)
    sections = [
        style.rows(tidies, shown, label),
        [*footer.design_rows(abouts, label), *footer.statistic_rows(results, statistics, label)],
    ]
    own_notes = [] if notes is None else options.read_texts("notes", notes)
    grid = Grid(
        _header([name for name, _ in named], abouts, label),
        [section for section in sections if section],
        options.read_title(title),
        style.legend(abouts, tidies),
        [*footer.errors_note(abouts), *footer.references_note(results, shown, label), *map(one_line, own_notes)],
    )
    return PublicationTable(grid, _unrounded(tidies, shown))


def _unrounded(tidies: list[pd.DataFrame], shown: list[str]) -> pd.DataFrame:
    kept = [tidy.loc[[name for name in shown if name in tidy.index]] for tidy in tidies]
    return pd.concat(kept, keys=range(1, len(tidies) + 1), names=["model", "term"])


def _flattened(models: object) -> Iterator[tuple[str, Result]]:
    if isinstance(models, Result):
        # A model that is named by its whole formula needs no name here: its column shows that formula.
        yield (models.about.group.partition(" = ")[2] if " ~ " in models.name else models.name), models
    elif isinstance(models, Mapping):
        for key, inner in models.items():
            for name, result in _flattened(inner):
                yield (f"{key}: {name}" if name and not isinstance(inner, Result) else str(key)), result
    elif isinstance(models, Iterable) and not isinstance(models, str | bytes | pd.DataFrame):
        for each in models:
            yield from _flattened(each)
    else:
        hint = 'Fit the models first: table(fit("y ~ x", data), fit("y ~ x + z", data)).'
        raise EmfError(f"A table is made of results, and cannot take a {type(models).__name__}.", hint=hint)


def _renamed(named: list[tuple[str, Result]], names: Names) -> list[tuple[str, Result]]:
    if not named:
        raise EmfError("A table needs one or more results.", hint="Write table(first, second).")
    if names is None:
        return [(name * (name != result.about.outcome), result) for name, result in named]
    if len(given := options.read_texts("names", names)) != len(named):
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
        return [] if given is None else matching(option, options.read_names(option, given), names)

    kept = set(names if keep is None else covered("keep", keep)) - set(covered("drop", drop))
    if names and not kept:
        raise EmfError("`keep` and `drop` leave no coefficient to show.", hint=f"The models have {listed(names)}.")
    intercept_last = sorted(names, key=lambda name: name == "Intercept")
    return [name for name in dict.fromkeys([*covered("order", order), *intercept_last]) if name in kept]


def _header(names: list[str], abouts: list[About], label: Labeller) -> list[Row]:
    runs = itertools.groupby(label.whole(about.outcome) for about in abouts)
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
        if self.below not in options.BELOW:
            hint = suggestion(str(self.below), options.BELOW, "choices")
            raise EmfError(f"`below` cannot be {self.below!r}.", hint=hint)
        if not isinstance(self.stars, bool):
            raise EmfError(f"`stars` is true or false, not {self.stars!r}.", hint=f"They mark {numbers.STAR_LEGEND}.")

    def rows(self, tidies: list[pd.DataFrame], shown: list[str], label: Labeller) -> list[Row]:
        models = [tidy.to_dict("index") for tidy in tidies]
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
        stars = numbers.stars(found.get("pvalue", 1)) * self.stars
        if "estimate" not in found:  # a term's F test
            pvalue = Cell() if self.below == "none" else figure(found["pvalue"], 3, enclosed=True)
            return figure(found["statistic"], 2 if self.digits is None else self.digits, stars=stars), pvalue
        estimate = figure(found["estimate"], decimals, never_zero, stars)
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

    def legend(self, abouts: list[About], tidies: list[pd.DataFrame]) -> str:
        abouts = [about for about, tidy in zip(abouts, tidies, strict=True) if "se" in tidy]
        letters = sorted({"z" if math.isinf(about.df) else "t" for about in abouts})
        levels = listed(dict.fromkeys(f"{100 * about.level:g}%" for about in abouts))
        beneath = {
            "se": "Standard errors are in parentheses.",
            "t": f"{'- and '.join(letters)}-statistics are in parentheses.",
            "p": "p-values are in parentheses.",
            "ci": f"{levels} confidence intervals are in brackets.",
        }
        of_terms = f"Analyses of variance show F statistics{', with p-values in parentheses' * (self.below != 'none')}."
        sentences = [
            beneath.get(self.below) if abouts else "",
            of_terms * any("estimate" not in tidy for tidy in tidies),
            f"{numbers.STAR_LEGEND}." * (self.stars and any("pvalue" in tidy for tidy in tidies)),
        ]
        return " ".join(sentence for sentence in sentences if sentence)
