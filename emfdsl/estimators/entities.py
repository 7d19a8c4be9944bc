"""What the panel estimators share: the entities of a sample, their means, and the fit within and between them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import INTERCEPT, Column, fill
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import AnySample, Sample, in_memory
from emfdsl.errors import DataError, EmfError, counted
from emfdsl.estimators.linear.fitted import linear_fit
from emfdsl.estimators.linear.regression import regress
from emfdsl.estimators.linear.workspace import workspace_on
from emfdsl.inference.covariance import Covariance
from emfdsl.language.nodes import Node, call
from emfdsl.language.options import VcovSpec
from emfdsl.language.terms import Effect, Grouping
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import UNWEIGHTED, Array, Floats, Matrix, MatrixOut
from emfdsl.numerics.sums import Columns, cross_products, group_sums, subtract_by_group
from emfdsl.postestimation.estimate import Estimate

_T = TypeVar("_T")
_LEVELS = ("within", "between", "overall")


def entity_and_time(design: Design) -> tuple[Grouping, Grouping]:
    name = f"`{design.spec.estimator}`"
    *entity, time = design.scope.find_panel_keys(name)
    if not entity:
        raise DataError(f"{name} needs a panel, and `{time}` is only a time.", hint=f"Add `panel(entity, {time})`.")
    return Grouping((entity[0],)), Grouping((time,))


def entity_and_period(design: Design) -> tuple[Grouping, Grouping]:
    """For effects of time: entities that date a period differently still share it."""
    entity, time = entity_and_time(design)
    if not design.scope.panel(f"`{design.spec.estimator}`").joins_dates:
        return entity, time
    design.any_sample.summed(_refuse_merged_dates)
    return entity, Grouping((call("period", *time.keys),))


def _refuse_merged_dates(sample: Sample) -> None:
    sample.scope.panel("An effect of time").refuse_merged_dates(sample.rows)


def repeats_note(design: Design, sample: AnySample) -> list[str]:
    """These estimators do not need each entity-period once, but a repeat is often a faulty merge."""
    entity, time = entity_and_time(design)
    repeats = sample.summed(partial(_count_repeats, entity, time))
    note = f"{counted(repeats, 'row repeats', 'rows repeat')} another's `{entity}` and `{time}`; all were kept."
    return [note] if repeats else []


def _count_repeats(entity: Grouping, time: Grouping, sample: Sample) -> int:
    entities, times = sample.codes(entity), sample.codes(time)
    return 0 if entities.identifies_rows_with(times) else int((entities.crossed(times).sizes - 1).sum())


def size_tally(entities: Codes) -> Counter[int]:
    """How many entities have each number of rows."""
    return Counter({size: count for size, count in enumerate(np.bincount(entities.sizes).tolist()) if count})


def rows_per_entity(tally: Counter[int]) -> str:
    fewest, most, mean = min(tally), max(tally), np.average(list(tally), weights=list(tally.values()))
    return f"{fewest:,}" if fewest == most else f"{fewest:,} to {most:,}, {mean:.1f} on average"


def entity_means(columns: Columns, entities: Codes, weights: Floats = UNWEIGHTED) -> Matrix:
    """Columns by entities."""
    return group_sums(columns, entities, weights) / entity_totals(entities, weights)


def entity_totals(entities: Codes, weights: Floats) -> Floats:
    return group_sums([weights], entities)[0] if len(weights) else entities.sizes.astype(float)


def take_out_means(
    matrix: MatrixOut, entities: Codes, weights: Floats = UNWEIGHTED, share: Array | float = 1.0
) -> Matrix:
    """Subtract a share of each entity's means from the columns, in place, and return those means."""
    means = entity_means(matrix, entities, weights)
    for column, of_entities in zip(matrix, means, strict=True):
        subtract_by_group(entities.values, share * of_entities, UNWEIGHTED, column)
    return means


def are_constant(columns: Sequence[Column], sample: Sample, entity: Grouping) -> bool:
    """Whether none of them changes within an entity."""
    matrix, entities = fill(columns, sample), sample.codes(entity)
    return bool((matrix == matrix[:, entities.representatives()[entities.values]]).all())


@dataclass(frozen=True)
class LevelsFit:
    """The coefficients applied to the data as it stands, whatever it was fitted on."""

    any_sample: AnySample
    outcome: Node
    columns: Sequence[Column]
    coefficients: Array
    entity_effects: Callable[["LevelsFit"], pd.Series] | None = None

    @classmethod
    def of(cls, estimate: Estimate, sample: AnySample) -> "LevelsFit":
        fitted = linear_fit(estimate)
        return cls(sample, fitted.outcome, fitted.columns, fitted.coefficients)

    @property
    def sample(self) -> Sample:
        return in_memory(self.any_sample)

    def index(self) -> Floats:
        return self.coefficients @ fill(self.columns, self.sample)

    def fitted(self) -> pd.Series:
        return self.sample.series(self.index(), "fitted")

    def residuals(self) -> pd.Series:
        return self.sample.series(self.errors(), "resid")

    def effects(self) -> dict[str, pd.Series]:
        if self.entity_effects is None:
            raise EmfError("This model estimates no effects.", hint="Use `fe(...)` or `re(...)`.")
        effects = self.entity_effects(self)
        return {str(effects.name): effects}

    def summed(self, function: Callable[["LevelsFit"], _T]) -> _T:
        """Over the sample's parts, each with this fit."""
        outcome, columns, coefficients = self.outcome, self.columns, self.coefficients
        return self.any_sample.summed(lambda part: function(LevelsFit(part, outcome, columns, coefficients)))

    def refitted(self, effects: tuple[Effect, ...] = (), weights: Node | None = None) -> Estimate:
        """Least squares on the same columns, untransformed."""
        workspace = workspace_on(self.any_sample, effects, weights, bool(effects) or INTERCEPT in self.columns)
        return regress("", workspace, self.outcome, self.columns)

    def errors(self) -> Floats:
        return self.sample.numbers(self.outcome) - self.index()


def judged_in_levels(estimate: Estimate, entity: Grouping, in_levels: Callable[[], Estimate]) -> Estimate:
    """A transform within entities smears the dummy of one period or row over others, and it still rests on that one.

    So whatever is blind in the regression on the same columns `in_levels` is blind here too.
    """
    return replace(estimate, own_covariance=partial(_covariance_beside_levels, estimate, entity, in_levels))


def _covariance_beside_levels(
    estimate: Estimate, entity: Grouping, in_levels: Callable[[], Estimate], errors: VcovSpec
) -> Covariance:
    found = estimate.covariance(errors)
    if not _may_be_smeared(estimate, entity, errors):
        return found
    levels = in_levels()
    if levels.names != estimate.names or any(levels.sample.codes(way).missing for way in errors.clusters):
        return found
    spots = levels.covariance(errors.analytic).blind_spots
    return replace(found, blind_spots=found.blind_spots + spots).noting_missing_errors(estimate.names)


def _may_be_smeared(estimate: Estimate, entity: Grouping, errors: VcovSpec) -> bool:
    """It spares most fits the regression in levels."""
    entities = estimate.sample.codes(entity)
    if errors.kind in ("iid", "cluster"):
        return not all(entities.is_nested_in(estimate.sample.codes(way)) for way in errors.clusters)
    if errors.kind == "dk" or entities.count < 2:
        return True
    # What rests on one row rests on one entity, however it is smeared.
    return bool(estimate.covariance(VcovSpec("cluster", (entity,))).blind_spots)


def with_panel_fit(estimate: Estimate, design: Design, fit: LevelsFit) -> Estimate:
    """Add Stata's three R²: the squared correlations of y and xb within entities, between them, and overall."""
    entity, example = entity_and_time(design)[0], replace(fit, any_sample=fit.any_sample.example)
    origins = np.median([example.sample.numbers(fit.outcome), example.index()], axis=1)
    parts = fit.summed(partial(_moments, entity, design.settings.weights, origins))
    sums, tally = np.sum([part[0] for part in parts], axis=0), sum((part[1] for part in parts), Counter[int]())
    noise = 1e-24 * (np.diag(sums[-1])[1:] + sums[-1, 0, 0] * origins**2)
    statistics = {f"{name}_r2": _squared_correlation(each, noise) for name, each in zip(_LEVELS, sums, strict=True)}
    statistics["entities"] = tally.total()
    shown = {"entities": "Entities", "within_r2": "Within R²", "between_r2": "Between R²", "overall_r2": "Overall R²"}
    return replace(
        estimate,
        statistics=statistics | estimate.statistics,  # a regression on absorbed effects has its own within R²
        shown=shown | {name: text for name, text in estimate.shown.items() if "r2" not in name},
        facts={**estimate.facts, "Rows per entity": rows_per_entity(tally)},
        notes=estimate.notes + repeats_note(design, fit.any_sample),
    )


def _moments(
    entity: Grouping, weighted_by: Node | None, origins: Array, fit: LevelsFit
) -> list[tuple[Array, Counter[int]]]:
    """At each of the three levels, the cross-products of one, y and xb; and the entities' sizes."""
    sample, entities = fit.sample, fit.sample.codes(entity)
    weights = sample.weights(weighted_by)
    ones, pair = np.ones(len(sample)), np.array([sample.numbers(fit.outcome), fit.index()]) - origins[:, None]
    overall = cross_products([ones, *pair], np.sqrt(weights))
    means = take_out_means(pair, entities, weights)
    within, between = cross_products([ones, *pair], np.sqrt(weights)), cross_products([ones[: entities.count], *means])
    return [(np.array([within, between, overall]), size_tally(entities))]


def _squared_correlation(sums: Matrix, noise: Array) -> float:
    centred = sums[1:, 1:] - np.outer(sums[0, 1:], sums[0, 1:]) / sums[0, 0]
    varies = np.diag(centred) > np.maximum(noise, 1e-14 * np.diag(sums)[1:])
    return float(centred[0, 1] ** 2 / np.diag(centred).prod()) if varies.all() else np.nan
