"""The weights that two-way fixed effects put on each treated row (de Chaisemartin and D'Haultfœuille, 2020)."""

from collections.abc import Sequence

from emfdsl.compiler.columns import Column, fill
from emfdsl.estimators.did.treatment import Treatment
from emfdsl.estimators.linear.workspace import Workspace
from emfdsl.language.terms import Effect
from emfdsl.numerics.sums import product

LABELS = {"negative_weights": "Negative TWFE weights", "negative_weight_sum": "Sum of negative weights"}
_ROUNDING = 1e-10


def two_way(treatment: Treatment) -> tuple[Effect, ...]:
    """The effects of entities and periods, and any that the formula adds."""
    time = Effect(treatment.time)
    return tuple(dict.fromkeys([Effect(treatment.entity), time, *treatment.design.equation.effects]))


def negative_weights(workspace: Workspace, treatment: Column, covariates: Sequence[Column] = ()) -> dict[str, float]:
    """A treated row's weight is its part of the treatment that the effects and covariates leave unexplained."""
    residuals = workspace.solve(covariates, workspace.prepare([treatment, *covariates])[0]).residuals
    weights = product(residuals, workspace.weights)[fill([treatment], workspace.sample)[0] == 1]
    weights /= weights.sum()
    negative = weights[weights < -_ROUNDING]
    return {"negative_weights": len(negative), "negative_weight_sum": float(negative.sum())}
