"""What the summary adds under the result's own errors: each side's rows, and a fuzzy design's two stages."""

import pandas as pd

from emfdsl.estimators.rd.model import Model, model_of
from emfdsl.estimators.rd.variance import describe_errors
from emfdsl.results.estimate import Findings
from emfdsl.results.result import Result

_WEAK = 10  # the rule of thumb of Staiger and Stock (1997)
_FEW_CLUSTERS = 20


def findings(result: Result) -> Findings:
    model, settings = model_of(result), result.design.settings
    plan, statistics, tables, notes = model.plan, {}, {"Each side of the cutoff": _sides(model)}, []
    if not plan.given and settings.errors != plan.errors:
        notes.append(
            f"The bandwidth is the one chosen for the errors that the model was fitted with "
            f"({describe_errors(plan.errors)}). For the one that suits these errors, put them in the spec."
        )
    if (fewest := min(result.covariance.clusters.values(), default=_FEW_CLUSTERS)) < _FEW_CLUSTERS:
        notes.append(f"Only {fewest} clusters lie near the cutoff. With so few, z tests reject too often.")
    if plan.treatment is not None:
        outcome, treatment = (model.fit.change_in(j).tidy(settings.errors, settings.level) for j in range(2))
        tables[f"First stage: {model.columns[1].name}"] = treatment
        tables[f"Reduced form: {model.columns[0].name}"] = outcome
        strength = float(treatment["statistic"]["robust"]) ** 2
        statistics = {"first_stage": float(treatment["estimate"]["conventional"]), "first_stage_f": strength}
        if strength < _WEAK:
            notes.append(
                f"The first stage is weak: the {plan.change} in `{model.columns[1].name}` has a robust F of "
                f"{strength:.2f}, under {_WEAK}. The ratio and its interval may mislead; rely on the reduced form."
            )
    lines = ["Report the conventional estimate, with the robust p-value and interval."]
    return Findings(statistics, tables, lines, notes)


def _sides(model: Model) -> pd.DataFrame:
    columns = {
        "Rows": [len(side) for side in model.sides],
        "Within bandwidth": model.fit.rows,
        "Bandwidth": model.fit.bandwidths.main,
        "Bias bandwidth": model.fit.bandwidths.bias,
    }
    return pd.DataFrame(columns, [side.name for side in model.sides])
