"""Fama-MacBeth regressions."""

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import INTERCEPT, lay_out
from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.errors import EstimationError, counted
from emfdsl.estimators.equations import Written
from emfdsl.estimators.linear.cross_sections import CrossSections, regress_by_period
from emfdsl.estimators.linear.indices import UnknownEffects, dropped_columns
from emfdsl.estimators.linear.period_means import PeriodUnits, cross_sectional_panel, mean_over_periods, over_time
from emfdsl.estimators.linear.regression import PERFECT
from emfdsl.estimators.registry import Estimator, register
from emfdsl.language.options import Settings, standard
from emfdsl.results.estimate import Estimate
from emfdsl.results.index import Index


def fit(design: Design) -> Estimate:
    """Fama-MacBeth: one regression in each period, then the mean of their coefficients.

    Errors come from how the coefficients vary over time. The default, `iid`, takes the periods as independent: these
    are the errors that a summary calls "Fama-MacBeth". Weights act, and effects are absorbed, within each period.
    """
    equation, sample = design.equation, design.sample
    panel = cross_sectional_panel(design)
    constant_absorbed = any(effect.intercept for effect in equation.effects)
    columns, notes = lay_out(equation.terms, sample, constant_absorbed)
    sections = regress_by_period(sample, panel, equation.outcome, columns, equation.effects, design.settings.weights)
    _refuse_too_few(sections, panel.time_name)
    _refuse_constant(sections)
    is_perfect = bool((sections.r2 > 1 - 1e-14).all() and (sections.sizes > len(columns)).all())
    units = PeriodUnits(panel, sections.periods)
    mean, sandwich = mean_over_periods(sections.coefficients, units)
    names = [column.name for column in sections.columns]
    r2_label = "Average R²" if constant_absorbed or equation.terms.intercept else "Average raw R²"
    dropped = dropped_columns(columns, sections.columns)
    absorbed = UnknownEffects("Each period has its own effects", "Write them as terms.") if equation.effects else None
    return Estimate(
        title="Fama-MacBeth",
        names=names,
        coefficients=mean,
        sandwich=sandwich,
        sample=sections.sample,
        statistics=_statistics(sections),
        shown={"periods": "Periods (T)", "average_n": "Average N", "r2": r2_label},
        notes=notes + sections.notes + [PERFECT] * is_perfect,
        effects={str(effect): sections.sample.codes(effect.grouping).count for effect in equation.effects},
        rows=sections,
        tables={"periods": pd.DataFrame(sections.coefficients, units.index(), names)},
        plots={"periods": over_time},
        error_prefix="Fama-MacBeth",
        indices=(Index(sections.sample, equation.outcome, sections.columns, dropped=dropped, absorbed=absorbed),),
    )


def _refuse_too_few(sections: CrossSections, time: str) -> None:
    if (count := len(sections.periods)) < 2:
        cause = f"Fama-MacBeth needs at least two periods of `{time}`, and has {counted(count, 'usable one')}."
        raise EstimationError(cause, hint="\n".join(sections.sample.notes()) or "For one cross-section, fit `y ~ x`.")


def _refuse_constant(sections: CrossSections) -> None:
    if sections.columns != [INTERCEPT] and np.isnan(sections.r2).all():
        cause = f"The outcome `{sections.outcome}` does not vary within any period."
        raise EstimationError(cause, sections.outcome.span, "Fit a series over time as `y ~ x, nw`.")


def _statistics(sections: CrossSections) -> dict[str, float]:
    r2 = sections.r2[~np.isnan(sections.r2)]
    return {
        "r2": r2.mean() if len(r2) else np.nan,
        "periods": len(sections.periods),
        "average_n": sections.sizes.mean(),
    }


def _equation(written: Written, settings: Settings) -> str:
    index = written.index("ε", intercept="β0[t]", term="β{j}[t]·{name}")
    return f"{written.outcome} = {index}, in each period t"


register(
    Estimator(
        name="fm",
        title="Fama-MacBeth",
        usage="fm(ret ~ beta + log(size)), nw(6)",
        fit=fit,
        options=standard("iid", "nw", "weights"),
        parts=("effects",),
        needs=Needs(panel=True, partitions="period"),
        plots=("periods",),
        equation=_equation,
    )
)
