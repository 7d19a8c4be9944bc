"""How a table prints estimates: their decimals, their stars, and what stands beneath them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from emfdsl.errors import EmfError, listed, suggestion
from emfdsl.postestimation.fit import Overview
from emfdsl.report.grid import Cell, Row, stub
from emfdsl.report.numbers import STAR_LEGEND, decimals_for, figure, stars, written
from emfdsl.report.tables import (
    BELOW,
    read_flag,
)


@dataclass(frozen=True)
class Style:
    """How estimates are printed."""

    below: str
    stars: bool
    digits: int | None
    percent: bool = False

    def __post_init__(self) -> None:
        if self.below not in BELOW:
            hint = suggestion(str(self.below), BELOW, "choices")
            raise EmfError(f"`below` cannot be {self.below!r}.", hint=hint)
        if not isinstance(self.stars, bool):
            raise EmfError(f"`stars` is true or false, not {self.stars!r}.", hint=f"They mark {STAR_LEGEND}.")
        read_flag("percent", self.percent)

    def scaled(self, tidy: pd.DataFrame) -> pd.DataFrame:
        if not self.percent:
            return tidy
        return tidy.assign(**{part: 100 * tidy[part] for part in ("estimate", "se", "lower", "upper") if part in tidy})

    def rows(self, lines: Sequence[tuple[str, Sequence[Mapping[Any, float]]]]) -> list[Row]:
        """Each line is its name, and a row of `tidy()` for each column."""
        sized = ("estimate", "se") if self.below == "se" else ("estimate",)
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
        if "estimate" not in found:  # a test, such as a term's F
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
        if self.percent:
            sentences.insert(0, "Estimates are in percent.")
        if tests := [tidy for tidy in tidies if "estimate" not in tidy]:
            pvalues = "" if self.below == "none" else ", with p-values in parentheses"
            shown = "Analyses of variance show F" if all("sum_sq" in tidy for tidy in tests) else "Tests show their"
            sentences.append(f"{shown} statistics{pvalues}.")
        if self.stars and any("pvalue" in tidy for tidy in tidies):
            sentences.append(f"{STAR_LEGEND}.")
        return " ".join(sentences)
