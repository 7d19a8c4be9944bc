"""The between estimator."""

from dataclasses import replace

from emfdsl.compiler.columns import lay_out
from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.errors import EstimationError
from emfdsl.estimators.equations import Written
from emfdsl.estimators.linear.regression import regress
from emfdsl.estimators.linear.workspace import Workspace
from emfdsl.estimators.panel.entities import LevelsFit, entity_and_time, entity_means, with_panel_fit
from emfdsl.estimators.registry import Estimator, register
from emfdsl.inference.sandwich import EntityUnits, RowUnits
from emfdsl.language.options import Settings, standard
from emfdsl.results.estimate import Estimate


def fit(design: Design) -> Estimate:
    """Least squares on the entities' means, with each entity counting equally."""
    equation, sample = design.equation, design.sample
    entities = sample.codes(entity := entity_and_time(design)[0])
    if entities.count < 2:
        raise EstimationError(f"`be` compares entities, and there is only one `{entity}`.", hint="Fit `y ~ x`.")
    columns, notes = lay_out(equation.terms, sample)
    workspace = Workspace(sample, (), None, equation.terms.intercept, lambda _, matrix: entity_means(matrix, entities))
    estimate = regress("Between entities", workspace, equation.outcome, columns)
    in_levels = LevelsFit.of(estimate, sample)
    estimate = replace(
        estimate,
        sandwich=replace(estimate.sandwich, units=EntityUnits(RowUnits(sample), entities)),
        notes=notes + estimate.notes,
        rows=in_levels,
        observations=entities.count,
    )
    return with_panel_fit(estimate, design, in_levels)


def _equation(written: Written, settings: Settings) -> str:
    return f"mean({written.outcome}) = {written.index('ε', term='β{j}·mean({name})')}, with a row for each entity"


register(
    Estimator(
        name="be",
        title="Between entities",
        usage="be(y ~ x)",
        fit=fit,
        options=standard("iid", "robust", "cluster"),
        needs=Needs(panel=True),
        equation=_equation,
    )
)
