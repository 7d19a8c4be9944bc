"""What summaries, tables and reports say of a model beside its coefficients."""

from dataclasses import dataclass
from typing import NamedTuple


class Statistic(NamedTuple):
    name: str  # as in `glance()`
    label: str  # statistics share a row of a table only if they share a label
    value: float


@dataclass(frozen=True)
class About:
    title: str  # of the estimator
    outcome: str
    group: str  # such as `industry = energy`, for a model of `by`
    panel: str  # with its step, if the model used one
    weights: str
    effects: dict[str, int]  # each absorbed effect's number of groups
    facts: dict[str, str]  # what else the estimator says of itself
    errors: str  # in words
    clusters: dict[str, int]
    df: float  # of the t tests; infinite for z
    level: float
    rows: int  # of the table that were used
    dropped_rows: tuple[tuple[str, int], ...]  # each cause of lost rows, and how many
    statistics: tuple[Statistic, ...]  # those worth printing for this kind of model
