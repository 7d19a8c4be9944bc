"""`sur`: from its equations to one Estimate."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.errors import EstimationError
from emfdsl.estimators.equations import Written, linear
from emfdsl.estimators.linear.regression import linear_fit
from emfdsl.estimators.registry import Estimator, register
from emfdsl.estimators.sur.members import SystemFit, by_formula, by_level, fit_alone
from emfdsl.estimators.sur.system import Solved, System, correlations_of
from emfdsl.inference.tests import Test
from emfdsl.language.options import OptionRule, Settings, read_grouping, standard
from emfdsl.language.terms import Grouping
from emfdsl.numerics.jit import Matrix
from emfdsl.results.estimate import Estimate
from emfdsl.results.index import Index
from emfdsl.results.result import Result

_MOST_COEFFICIENTS = 10_000
_MOST_SHOWN = 12  # equations whose R² the summary prints


def fit(design: Design) -> Estimate:
    """Seemingly unrelated regressions by two-step GLS: several formulas, or one for each level of `across`."""
    across = design.settings.own["across"]
    sample, members, units = by_level(design, across) if across else by_formula(design)
    alone = {member.name: fit_alone(design, member) for member in members}
    names = _coefficient_names(alone)
    system = System([linear_fit(each) for each in alone.values()])
    solved = system.solve(units)
    statistics, shown = _statistics(alone, solved)
    return Estimate(
        title="Seemingly unrelated regressions",
        names=names,
        coefficients=solved.coefficients,
        sandwich=solved.sandwich,
        sample=sample,
        statistics=statistics,
        shown=shown,
        notes=[f"In {name}: {note}" for name, each in alone.items() for note in each.notes],
        rows=SystemFit(members, solved.errors, bool(across)),
        tables={"correlations": pd.DataFrame(correlations_of(system.spread), list(alone), list(alone))},
        tests=_independence,
        indices=tuple(_indices(alone, system.spread, across)),
    )


def _indices(alone: dict[str, Estimate], spread: Matrix, across: Grouping | None) -> Iterator[Index]:
    first = 0
    for (name, estimate), variance in zip(alone.items(), np.diag(spread), strict=True):
        yield replace(estimate.indices[0], first=first, noise=variance, equation=name, across=across)
        first += len(estimate.names)


def _coefficient_names(alone: dict[str, Estimate]) -> list[str]:
    names = [f"{equation}::{name}" for equation, each in alone.items() for name in each.names]
    if len(names) > _MOST_COEFFICIENTS:
        cause = f"The system has {len(names):,} coefficients; the limit is {_MOST_COEFFICIENTS:,}."
        raise EstimationError(cause, hint="Use fewer equations or terms, or fit each alone with `by(...)`.")
    return names


def _statistics(alone: dict[str, Estimate], solved: Solved) -> tuple[dict[str, float], dict[str, str]]:
    """The statistics, and the labels of those that are shown."""
    r2 = {
        f"r2::{name}": 1 - inflation * (1 - each.statistics["r2"])
        for (name, each), inflation in zip(alone.items(), solved.inflation, strict=True)
    }
    shown = {f"r2::{name}": f"R² of {name}" for name in list(alone)[:_MOST_SHOWN]}
    return {"equations": len(alone), "rows_each": solved.errors.shape[1], **r2}, {"equations": "Equations", **shown}


def _independence(result: Result) -> dict[str, Test]:
    correlations = result.correlations().to_numpy()
    pairs = correlations[np.triu_indices(len(correlations), 1)]
    statistic = result.estimation.statistics["rows_each"] * float(pairs @ pairs)
    return {"breusch_pagan": Test("The equations' errors are uncorrelated (Breusch-Pagan)", statistic, len(pairs))}


def _equation(written: Written, settings: Settings) -> str:
    across = settings.own["across"]
    return linear(written, settings) + f", with its own coefficients for each {across}" * bool(across)


register(
    Estimator(
        name="sur",
        title="Seemingly unrelated regressions",
        usage="sur(y1 ~ x, y2 ~ x + z)",
        fit=fit,
        options=(
            OptionRule("across", "across=firm", "one equation for each level", read_grouping),
            *standard("iid", "robust", "cluster", "nw", "weights"),
        ),
        needs=Needs(panel_option="across"),
        formulas=range(1, 1001),
        equation=_equation,
    )
)
