"""What the panel estimators share: the entities of a sample, and fit within and between them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import Column, fill
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.errors import DataError, EmfError, counted
from emfdsl.language.effects import Grouping
from emfdsl.language.nodes import Node
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import ONES, Array, Floats, Matrix
from emfdsl.numerics.sums import Columns, group_sums, moments, product
from emfdsl.results.estimate import Estimate


def entity_and_time(design: Design) -> tuple[Grouping, Grouping]:
    name = f"`{design.spec.estimator}`"
    *entity, time = design.scope.find_panel_keys(name)
    if not entity:
        raise DataError(f"{name} needs a panel, and `{time}` is only a time.", mend=f"Add `panel(entity, {time})`.")
    return Grouping((entity[0],)), Grouping((time,))


def repeats_note(design: Design, sample: Sample) -> list[str]:
    """These estimators do not need each entity-period once, but a repeat is often a faulty merge."""
    entity, time = entity_and_time(design)
    entities, times = sample.codes(entity), sample.codes(time)
    if entities.identifies_rows_with(times):
        return []
    repeats = counted(len(sample) - entities.crossed(times).count, "row repeats", "rows repeat")
    return [f"{repeats} another's `{entity}` and `{time}`; all were kept."]


def rows_per_entity(entities: Codes) -> str:
    fewest, most = entities.sizes.min(), entities.sizes.max()
    return f"{fewest:,}" if fewest == most else f"{fewest:,} to {most:,}, {entities.sizes.mean():.1f} on average"


def entity_means(columns: Columns, entities: Codes, weights: Floats = ONES) -> Matrix:
    """Columns by entities."""
    return group_sums(columns, entities, weights) / (
        group_sums([weights], entities) if len(weights) else entities.sizes
    )


@dataclass(frozen=True)
class LevelsFit:
    """The coefficients applied to the data as it stands, whatever it was fitted on."""

    sample: Sample
    outcome: Node
    columns: Sequence[Column]
    coefficients: Array
    entity_effects: pd.Series | None = None

    def index(self) -> Floats:
        return self.coefficients @ fill(self.columns, self.sample)

    def fitted(self) -> pd.Series:
        return self.sample.series(self.index(), "fitted")

    def residuals(self) -> pd.Series:
        return self.sample.series(self.sample.numbers(self.outcome) - self.index(), "resid")

    def effects(self) -> dict[str, pd.Series]:
        if self.entity_effects is None:
            raise EmfError("This model estimates no effects.", mend="Use `fe(...)` or `re(...)`.")
        return {str(self.entity_effects.name): self.entity_effects.copy()}


def with_panel_fit(estimate: Estimate, design: Design, fit: LevelsFit) -> Estimate:
    """Add Stata's three R²: the squared correlations of y and xb within entities, between them, and overall."""
    sample = fit.sample
    entities = sample.codes(entity_and_time(design)[0])
    weights = ONES if design.settings.weights is None else sample.numbers(design.settings.weights)
    pair = np.array([sample.numbers(fit.outcome), fit.index()])
    means = entity_means(pair, entities, weights)
    noise = [1e-24 * moments(values, weights)[1] for values in pair]
    statistics = {
        "within_r2": _squared_correlation(pair - np.take(means, entities.values, axis=1), weights, noise),
        "between_r2": _squared_correlation(means, ONES, noise),
        "overall_r2": _squared_correlation(pair, weights, noise),
        "entities": entities.count,
    }
    shown = {"entities": "Entities", "within_r2": "Within R²", "between_r2": "Between R²", "overall_r2": "Overall R²"}
    return replace(
        estimate,
        statistics=statistics | estimate.statistics,  # a regression on absorbed effects has its own within R²
        shown=shown | {name: text for name, text in estimate.shown.items() if "r2" not in name},
        facts={**estimate.facts, "Rows per entity": rows_per_entity(entities)},
        notes=estimate.notes + repeats_note(design, sample),
    )


def _squared_correlation(pair: Matrix, weights: Floats, noise: list[float]) -> float:
    total = weights.sum() if len(weights) else pair.shape[1]
    y, index = (values - moments(values, weights)[0] / total for values in pair)
    spreads = np.array([moments(values, weights)[1] for values in (y, index)])
    return float((product(y, weights) @ index) ** 2 / spreads.prod()) if (spreads > noise).all() else np.nan
