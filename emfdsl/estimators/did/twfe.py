"""Two-way fixed effects, static and as an event study, and the negative weights that they can put on treated rows."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import Column, Part, fill
from emfdsl.compiler.sample import Sample, in_memory
from emfdsl.data.columns import encode
from emfdsl.data.resources import shortage
from emfdsl.errors import EstimationError, counted
from emfdsl.estimators.did.aggregation import Aggregation, Method, event_names, few_clusters, on_one_cluster
from emfdsl.estimators.did.treatment import CohortGrid, Treatment
from emfdsl.estimators.linear.fitted import linear_fit
from emfdsl.estimators.linear.regression import regress
from emfdsl.estimators.linear.workspace import Workspace
from emfdsl.inference.covariance import Covariance, covariance
from emfdsl.inference.tests import Test
from emfdsl.language import limits
from emfdsl.language.nodes import Name
from emfdsl.language.options import VcovSpec
from emfdsl.language.terms import Effect
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.numerics.sums import moments, product
from emfdsl.postestimation.estimate import Estimate, Extras
from emfdsl.postestimation.fit import derived
from emfdsl.results.result import Result

WEIGHT_LABELS = {"negative_weights": "Negative TWFE weights", "negative_weight_sum": "Sum of negative weights"}
_ROUNDING = 1e-10
_EVENT = Name("(event time)")
_MOST_UNASKED = 3e7  # values in the dummies of an event study that is made only for the summary's test


class TwoWayFixedEffects(Method):
    title = "Two-way fixed effects"
    kinds = ("event", "simple")

    def __init__(self, treatment: Treatment) -> None:
        self._treatment, self._effects = treatment, two_way(treatment)
        self._absorbed = tuple(effect.grouping for effect in self._effects if effect.intercept)
        self._sample = treatment.design.sample.without_singletons(self._absorbed)
        entities, status = self._sample.codes(treatment.entity), self._sample.take(treatment.status)
        self.treated = int(np.count_nonzero(np.bincount(entities.values, status)))
        self._stays_on = not len(treatment.switches_off())

    @property
    def plot_kinds(self) -> list[str]:
        return ["event"] if self._stays_on else []

    def estimate(self) -> Estimate:
        return self._static

    @functools.cached_property
    def _static(self) -> Estimate:
        treatment = self._treatment
        workspace = Workspace.of(treatment.design, self._effects, self._sample)
        (status,) = workspace.prepare([treatment.column])
        if moments(status.values, workspace.weights)[1] <= status.negligible:
            cause = f"There is no control group: the absorbed effects explain all of `{treatment.name}`."
            raise EstimationError(cause, hint="Some entities' treatment must change while others' does not.")
        covariates, notes = treatment.covariates(workspace.sample)
        estimate = regress(self.title, workspace, treatment.design.equation.outcome, [treatment.column, *covariates])
        weights = negative_weights(workspace, treatment.column, linear_fit(estimate).columns[1:])
        if count := int(weights["negative_weights"]):
            notes.append(
                f"The effects of {counted(count, 'treated row')} have negative weights, which sum to "
                f"{weights['negative_weight_sum']:.3g}. If effects vary, ATT may even have the wrong sign: "
                f"compare `method={'cs' if self._stays_on else 'dcdh'}`."
            )
        return replace(
            estimate,
            statistics=estimate.statistics | weights,
            shown={"within_r2": estimate.shown["within_r2"], **WEIGHT_LABELS},
            notes=notes + estimate.notes,
            tests_slopes=False,
            extras=self._few_clusters,
        )

    def _few_clusters(self, result: Result) -> Extras:
        """The controls are the rows that are untreated while others are treated."""
        sample, treatment = self._sample, self._treatment
        treated, periods = sample.take(treatment.status) == 1, sample.codes(treatment.time).values
        controls = ~treated & (np.bincount(periods, treated) > 0)[periods]
        return Extras(notes=few_clusters(sample, treated, controls, result))

    def aggregate(self, kind: str, result: Result) -> Aggregation:
        if kind == "simple":
            return Aggregation(_combined(result, self._static, ["ATT"], np.eye(len(self._static.names))[:1]))
        regression, events, sizes, reference = self._event_study
        chosen = 1.0 * (np.array(event_names(events))[:, None] == np.array(regression.names))
        kept = chosen.any(axis=1)
        events, chosen, sizes = events[kept], chosen[kept], np.where(events >= 0, sizes, 0)[kept]
        if not sizes.any():
            raise EstimationError("No effect after treatment can be told from the absorbed effects.")
        jacobian = np.vstack([sizes / sizes.sum() @ chosen, chosen])
        estimate = _combined(result, regression, ["ATT", *event_names(events)], jacobian)
        cluster_notes = functools.partial(self._of_event_times, in_memory(regression.sample), events)
        return Aggregation(replace(estimate, notes=regression.notes, extras=cluster_notes), events, reference)

    def _of_event_times(self, sample: Sample, events: Array, result: Result) -> Extras:
        times = sample.numbers(_EVENT)

        def are_alone(clusters: Array) -> Array:
            counts = pd.Series(clusters).groupby(times).nunique()
            return np.append(False, counts[events] == 1)  # `ATT` comes first

        alone = []
        if self._keeps_errors(sample, result.design.errors):
            alone = on_one_cluster(lambda way: sample.codes(way).values, times >= 0, are_alone, result)
        return Extras(notes=[*alone, *self._few_clusters(result).notes])

    def _keeps_errors(self, sample: Sample, errors: VcovSpec) -> bool:
        """An event time that one cluster of entities has keeps fixest's error, if the treated lie in several."""
        entities, treated = sample.codes(self._treatment.entity), sample.numbers(_EVENT) >= 0
        ways = [sample.codes(way) for way in errors.clusters]
        are_spread = (entities.is_nested_in(way) and len(np.unique(way.values[treated])) > 1 for way in ways)
        return bool(ways) and all(are_spread)

    def _event_covariance(self, regression: Estimate, errors: VcovSpec) -> Covariance:
        sandwich = regression.sandwich
        if self._keeps_errors(in_memory(regression.sample), errors):
            sandwich = replace(sandwich, regressors=())
        return covariance(sandwich, errors, ())  # the aggregation names those that have no error

    def pretrend(self, result: Result) -> Test | None:
        if not self._stays_on:
            return None
        try:
            is_small = len(encode(self._events).levels) * len(self._sample) <= _MOST_UNASKED
            return super().pretrend(result) if is_small else None
        except EstimationError:  # the static regression may be identified where the event study is not
            return None

    @functools.cached_property
    def _grid(self) -> CohortGrid:
        grid = CohortGrid(self._treatment, self._sample, self._treatment.onsets(), 0)
        return grid.without_entities("their entity's treatment began at an unknown time", grid.entity_onsets == -np.inf)

    @property
    def _events(self) -> Array:
        """Each row's event time, held within the window; missing for the controls."""
        grid = self._grid
        events = grid.ticks[grid.periods.codes.values] - grid.entity_onsets[grid.entities.values]
        return np.where(np.isinf(events), np.nan, events.clip(*self._treatment.design.settings.own["window"]))

    @functools.cached_property
    def _event_study(self) -> tuple[Estimate, Array, Array, int]:
        """The regression; the event times but the reference, and the weight of their rows; and the reference."""
        design, sample = self._treatment.design, self._grid.sample
        by_row = np.full(len(design.scope.table), np.nan)
        by_row[sample.positions] = self._events
        sample = replace(sample, scope=design.scope.supposing({_EVENT: by_row})).without_singletons(self._absorbed)
        times = sample.labels(encode(by_row))
        events = times.levels.to_numpy(int)
        if not len(events) or events[0] >= 0:
            raise EstimationError(f"No entity is seen before `{self._treatment.name}` begins.")
        if len(events) > limits.COLUMNS or shortage(len(events) * len(sample)):
            hint = "Pool the distant ones with `window=[-12, 12]`, or use `method=sunab`."
            raise EstimationError(f"{len(events):,} event times of {len(sample):,} rows are too many.", hint=hint)
        weights = None if design.settings.weights is None else sample.numbers(design.settings.weights)
        sizes = np.bincount(times.codes.values + 1, weights)[1:]
        reference = int(events[events < 0].max())
        events, sizes = events[events != reference], sizes[events != reference]
        # Without controls one more dummy is collinear. The last is dropped, so the earliest lead goes last.
        dummies = [Column((Part(_EVENT, str(event)),), f"e[{event}]") for event in events[::-1]]
        workspace = Workspace(sample, self._effects, design.settings.weights, has_constant=True)
        columns = [*dummies, *self._treatment.covariates(sample)[0]]
        try:
            regression = regress(self.title, workspace, design.equation.outcome, columns)
        except EstimationError as error:
            hint = 'Pool event times with `window=[-1, 0]`, or draw the estimate alone: `plot("coefficients")`.'
            raise EstimationError(f"There is no event study. {error.cause}", error.span, hint) from None
        notes, own = regression.notes + self._grid.timing.notes, functools.partial(self._event_covariance, regression)
        return replace(regression, notes=notes, own_covariance=own), events, sizes, reference


def _combined(result: Result, source: Estimate, names: list[str], jacobian: Matrix) -> Estimate:
    fitted = Result.of(result.design, source, result.rules)
    return derived(fitted, "", names, jacobian @ source.coefficients, jacobian).estimation


def two_way(treatment: Treatment) -> tuple[Effect, ...]:
    """The effects of entities and periods, and any that the formula adds."""
    time = Effect(treatment.time)
    return tuple(dict.fromkeys([Effect(treatment.entity), time, *treatment.design.equation.effects]))


def negative_weights(workspace: Workspace, treatment: Column, covariates: Sequence[Column] = ()) -> dict[str, float]:
    """De Chaisemartin and D'Haultfœuille (2020): a treated row's weight is its treatment's residual."""
    residuals = workspace.solve(covariates, workspace.prepare([treatment, *covariates])[0]).residuals
    weights = product(residuals, workspace.weights)[fill([treatment], workspace.sample)[0] == 1]
    weights /= weights.sum()
    negative = weights[weights < -_ROUNDING]
    return {"negative_weights": len(negative), "negative_weight_sum": float(negative.sum())}
