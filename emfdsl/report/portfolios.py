"""Sorted portfolios laid out as papers print them: across the page, or as a grid with its spreads."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from emfdsl.errors import EmfError
from emfdsl.language.nodes import label as name_of
from emfdsl.language.terms import Vocabulary, expand_terms
from emfdsl.postestimation.fit import Fit, derived
from emfdsl.report.estimates import Style
from emfdsl.report.grid import Cell, Row, stub
from emfdsl.report.names import Labeller

_SPREAD = "High−Low"
_Found = Mapping[str, float]


def signals_of(result: Fit) -> list[str]:
    if result.spec.estimator != "sorts" or not any(name.startswith("P1") for name in result.estimation.names):
        raise EmfError(
            f"A grid is of sorted portfolios, and this is not ({result.overview.title}).", hint="Remove `kind`."
        )
    return list(map(name_of, expand_terms(result.spec.formulas[0].terms, Vocabulary()).factors()))


def _shape(result: Fit) -> list[int]:
    places = [name[1:].split(".") for name in result.estimation.names if name[1:].replace(".", "").isdecimal()]
    return np.array(places, int).max(axis=0).tolist()


def _headings(count: int) -> list[str]:
    return ["Low", *map(str, range(2, count)), "High", _SPREAD]


def _across(prefix: str, count: int) -> list[str]:
    return [*(f"{prefix}{place}" for place in range(1, count + 1)), f"{prefix}{count}-{prefix}1"]


def portfolio_rows(
    name: str, result: Fit, style: Style, label: Labeller
) -> tuple[list[Row], list[tuple[str, list[_Found]]]]:
    """The header, and each line's estimates."""
    signals, (*rows, columns) = signals_of(result), _shape(result)
    found: dict[str, _Found] = style.scaled(result.coefficients()).to_dict("index")
    header: list[Row] = [
        [stub(), Cell(label(signals[-1]), span=columns + 1, is_heading=True)],
        [stub(label(signals[0]) if rows else ""), *map(Cell, _headings(columns))],
    ]
    if not rows:
        text = label.whole(name) or _described(result, label(signals[0]))
        return header, [(text, [found.get(each, {}) for each in _across("P", columns)])]
    lines = [[found.get(each, {}) for each in _across(f"P{row}.", columns)] for row in range(1, rows[0] + 1)]
    spreads = [f"P{rows[0]}.{column}-P1.{column}" for column in range(1, columns + 1)]
    lines.append([*(found.get(each, {}) for each in spreads), _corner(result, spreads, style)])
    return header, list(zip(_headings(rows[0]), lines, strict=True))


def _described(result: Fit, signal: str) -> str:
    facts = result.overview.facts
    held = f"held {facts['Held']}" if "Held" in facts else ""
    return ", ".join(filter(None, [signal, held, "alphas" if "Factors" in facts else ""]))


def _corner(result: Fit, spreads: list[str], style: Style) -> _Found:
    """The difference between the last spread and the first."""
    names = pd.Index(result.estimation.names)
    if not {spreads[0], spreads[-1]} <= set(names):
        return {}
    contrast = ((names == spreads[-1]).astype(float) - (names == spreads[0]))[None]
    corner = derived(result, "", ["corner"], contrast @ result.estimation.coefficients, contrast)
    return style.scaled(corner.coefficients()).iloc[0].to_dict()
