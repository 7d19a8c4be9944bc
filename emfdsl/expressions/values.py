"""What an expression can evaluate to, and the conversions between these."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from emfdsl.data.columns import Labels, encode
from emfdsl.errors import DataError, SpecError, listed
from emfdsl.language.nodes import Node
from emfdsl.numerics.jit import Floats


@dataclass(frozen=True)
class Basis:
    """Several numeric columns from one term, such as a polynomial's."""

    columns: list[Floats]


@dataclass(frozen=True)
class Factor:
    """Labels that a spec has made categorical."""

    labels: Labels
    name: str
    references: tuple[str, ...] = ()  # levels, as printed; by default the first in the sample
    always_omits_references: bool = False  # else only where other terms make them redundant
    contrasts: str = "treatment"  # how it is coded where they do


# True and false are the numbers 1 and 0, and NaN is missing.
Value = float | str | Floats | Labels | Basis | Factor


def as_numbers(value: Value, node: Node) -> Floats | float:
    if isinstance(value, float | np.ndarray):
        return value
    if isinstance(value, Labels) and value.levels.dtype.kind in "biuf":
        return value.by_row(value.levels.to_numpy(float))
    if isinstance(value, Labels) and value.holds_dates:
        hint = f"Use `year({node})` for a number, `C({node})` for dummies, or compare it with a date in quotes."
        raise DataError(f"`{node}` holds dates, but a number is needed here.", node.span, hint)
    if isinstance(value, Labels):
        hint = f'Compare it, as in `I({node} == "{next(iter(value.levels), "")}")`, or convert it to numbers first.'
        cause = (
            f"`{node}` holds text ({listed(map(repr, value.levels[:4].astype(str)), 3)}), but a number is needed here."
        )
        raise DataError(cause, node.span, hint)
    if isinstance(value, str):
        raise SpecError(f"{node} is text, but a number is needed here.", node.span, f"A column is written `{value}`.")
    raise SpecError(
        f"`{node}` makes several columns, but one is needed here.", node.span, "Use it as a term of its own."
    )


def as_labels(value: Value, node: Node, rows: int) -> Labels:
    if isinstance(value, Labels | Factor):
        return value.labels if isinstance(value, Factor) else value
    if isinstance(value, str):
        return Labels.from_keys(np.zeros(rows, np.int32), pd.Index([value]))
    return encode(np.broadcast_to(as_numbers(value, node), rows))


def refuse_continuous(labels: Labels, node: Node, remedy: str) -> None:
    """For where each level costs a column or a model."""
    if labels.looks_continuous:
        raise DataError(
            f"`{node}` makes a group of each of {len(labels.levels):,} values that look continuous.",
            node.span,
            f"{remedy}, or bin it, as in `ntile(x, 10)`. If they are names, store them as text.",
        )
