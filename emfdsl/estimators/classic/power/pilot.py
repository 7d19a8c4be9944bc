"""What pilot data says of the outcome's spread, its covariates and its clusters."""

from dataclasses import dataclass

import numpy as np

from emfdsl.compiler.columns import lay_out
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.errors import EstimationError, SpecError
from emfdsl.estimators.classic.layout import Layout
from emfdsl.estimators.linear.fitted import linear_fit
from emfdsl.estimators.linear.regression import regress
from emfdsl.estimators.linear.workspace import Workspace
from emfdsl.language.terms import Grouping
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Floats

_FEW_CLUSTERS = 30


@dataclass(frozen=True)
class Pilot:
    values: dict[str, float]  # fields of the Experiment
    unadjusted: dict[str, float]  # those that would differ without the covariates
    notes: list[str]

    @classmethod
    def of(cls, design: Design) -> "Pilot":
        equation, grouping = design.equation, design.settings.own["cluster"]
        if not equation.terms.intercept:
            cause, span = "The spread is measured about a mean, so the intercept stays.", design.spec.formulas[0].span
            raise SpecError(cause, span, "Write `power(y ~ 1, ...)`, or `power(y ~ x, ...)` with covariates.")
        workspace = Workspace.of(design, equation.effects)
        sample = workspace.sample
        columns, notes = lay_out(equation.terms, sample, workspace.effects.span_constant)
        estimate = regress("Pilot", workspace, equation.outcome, columns)
        outcome = sample.numbers(equation.outcome)
        values, unadjusted = {"sd": float(np.std(outcome, ddof=1))}, {}
        if equation.terms.terms or equation.effects:
            values["r2"], unadjusted["r2"] = estimate.statistics["adj_r2"], 0.0
            if values["r2"] > 1 - 1e-12:
                cause = f"The covariates predict `{equation.outcome}` perfectly, which leaves no noise to plan for."
                raise EstimationError(cause, hint="Use only what is known before the treatment.")
        if grouping:
            clusters = sample.codes(grouping)
            _require_clusters(design, sample, grouping)
            values |= _clustering(linear_fit(estimate).solution.residuals, clusters)
            unadjusted |= _clustering(outcome - outcome.mean(), clusters) if unadjusted else {}
            notes += _cluster_notes(clusters, values["icc"], str(grouping))
        return cls(values, unadjusted, notes + estimate.notes)


def _require_clusters(design: Design, sample: Sample, grouping: Grouping) -> None:
    clusters, name = sample.codes(grouping), str(grouping)
    if clusters.count < 2:
        raise EstimationError(f"`{name}` has a single cluster in the pilot data.", hint="Cluster by a finer group.")
    if clusters.sizes.max() == 1 and design.settings.own["size"]:
        cause = f"Each cluster of `{name}` has one row, so the correlation within larger ones is unknown."
        raise EstimationError(cause, hint="Give `icc` in place of `cluster`.")
    factors = [Grouping((node,)) for node in Layout(design.equation.terms, sample).factors]
    for control in [*factors, *(effect.grouping for effect in design.equation.effects)]:
        if sample.codes(control).is_nested_in(clusters):
            cause = f"The effects of `{control}` would absorb a treatment that is assigned by `{name}`."
            raise EstimationError(cause, hint="Remove them; the outcome's earlier value can be a covariate.")


def _clustering(residuals: Floats, clusters: Codes) -> dict[str, float]:
    """The design effect is the mean's clustered variance over its classical one; `icc` is what that implies."""
    rows, count = len(residuals), clusters.count
    totals = np.bincount(clusters.values, residuals)
    design_effect = (totals @ totals) * count / (count - 1) / (residuals @ residuals * rows / (rows - 1))
    size, seen_by_a_row = rows / count, float(np.square(clusters.sizes, dtype=float).sum()) / rows
    icc = float(np.clip((design_effect - 1) / (seen_by_a_row - 1), 0, 1)) if seen_by_a_row > 1 else 0.0
    return {"icc": icc, "size": size, "unevenness": seen_by_a_row / size}


def _cluster_notes(clusters: Codes, icc: float, name: str) -> list[str]:
    few = f"The pilot data has only {clusters.count} clusters, so its design effect is rough."
    none = f"Rows are no more alike within `{name}` than across it, so the design effect is taken as one."
    return [few] * (clusters.count < _FEW_CLUSTERS) + [none] * (not icc)
