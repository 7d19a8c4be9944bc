"""Fama-MacBeth regressions."""

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import lay_out
from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.errors import EstimationError, counted
from emfdsl.estimators.linear.cross_sections import regress_by_period
from emfdsl.estimators.linear.period_means import PeriodUnits, mean_over_periods
from emfdsl.estimators.registry import Estimator, register
from emfdsl.language.options import standard
from emfdsl.results.charts import Chart, Series
from emfdsl.results.estimate import Estimate
from emfdsl.results.result import Result


def fit(design: Design) -> Estimate:
    """Fama-MacBeth: one regression in each period, then the mean of their coefficients.

    Errors come from how the coefficients vary over time. Weights act, and effects are absorbed, within each period.
    """
    equation, sample = design.equation, design.sample
    # With only a time declared, a period has many rows by design.
    panel = sample.panel("`fm`") if len(design.scope.panel_keys) == 2 else design.scope.panel("`fm`")
    constant_absorbed = any(effect.intercept for effect in equation.effects)
    columns, notes = lay_out(equation.terms, sample, constant_absorbed)
    sections = regress_by_period(sample, panel, equation.outcome, columns, equation.effects, design.settings.weights)
    count = len(sections.periods)
    if count < 2:
        cause = (
            f"Fama-MacBeth needs at least two periods of `{panel.time_name}`, and has {counted(count, 'usable one')}."
        )
        raise EstimationError(cause, mend="\n".join(sections.sample.notes()) or "For one cross-section, fit `y ~ x`.")
    mean, sandwich = mean_over_periods(sections.coefficients, PeriodUnits(panel, sections.periods))
    names = [column.name for column in sections.columns]
    r2 = sections.r2[~np.isnan(sections.r2)]
    has_constant = constant_absorbed or equation.terms.intercept
    return Estimate(
        "Fama-MacBeth",
        names,
        mean,
        sandwich,
        sections.sample,
        {"r2": r2.mean() if len(r2) else np.nan, "periods": count, "average_n": sections.sizes.mean()},
        {"periods": "Periods (T)", "average_n": "Average N", "r2": "Average R²" if has_constant else "Average raw R²"},
        notes + sections.notes,
        {str(effect): sections.sample.codes(effect.grouping).count for effect in equation.effects},
        sections,
        {
            "periods": pd.DataFrame(
                sections.coefficients, panel.periods.levels[sections.periods].rename(panel.time_name), names
            )
        },
        plots={"periods": _over_time},
        error_prefix="Fama-MacBeth",
    )


def _over_time(result: Result) -> list[Chart]:
    """Each slope by period, with its mean and the mean's interval."""
    periods, tidy = result.periods(), result.tidy()
    charts = []
    for name in ([name for name in periods if name != "Intercept"] or list(periods))[:12]:
        mean, lower, upper = (np.full(len(periods), tidy.loc[name, part]) for part in ("estimate", "lower", "upper"))
        series = [
            Series("line", periods.index, periods[name]),
            Series("dashes", periods.index, mean, lower, upper, colour=1),
        ]
        charts.append(Chart(name, "", "Slope", series, y_rules=[0]))
    return charts


register(
    Estimator(
        name="fm",
        title="Fama-MacBeth",
        usage="fm(ret ~ beta + log(size)), nw(6)",
        fit=fit,
        options=standard("iid", "nw", "weights"),
        parts=("effects",),
        needs=Needs(panel=True),
    )
)
