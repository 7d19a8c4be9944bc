"""Analysis of variance and of covariance: a regression, told by its terms."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import INTERCEPT, Column
from emfdsl.compiler.design import Design
from emfdsl.errors import DataError, SpecError
from emfdsl.estimators.classic.groups import Groups, dots
from emfdsl.estimators.classic.layout import Layout
from emfdsl.estimators.classic.squares import columns_by_term, hypotheses
from emfdsl.estimators.linear.fitted import linear_fit
from emfdsl.estimators.linear.regression import regress
from emfdsl.estimators.linear.workspace import Workspace
from emfdsl.estimators.registry import Estimator, register
from emfdsl.language.arguments import as_integer
from emfdsl.language.options import OptionRule, standard
from emfdsl.language.spec import Option
from emfdsl.language.terms import Grouping, Term
from emfdsl.numerics.jit import Matrix
from emfdsl.results.charts import Chart, Series
from emfdsl.results.estimate import Estimate, Findings
from emfdsl.results.result import Result

_TYPES = {
    1: "each term after those above it",
    2: "each term after all that do not contain it",
    3: "each term after all others, with sum contrasts",
}
_MOST_PRINTED_GROUPS = 24


@dataclass(frozen=True)
class Analysis:
    layout: Layout
    hypotheses: list[tuple[str, Matrix]]  # each term's, about all the coefficients
    residual: float  # sums of squares
    total: float

    @classmethod
    def of(cls, layout: Layout, by_term: dict[Term, list[Column]], regression: Estimate, kind: int) -> "Analysis":
        fitted, sample = linear_fit(regression), layout.sample
        slopes = fitted.columns[1:]
        if kind == 3:
            layout.require_type_3([f"`{x.name}`" for x in itertools.chain(*by_term.values()) if x not in slopes])
        # No hypothesis involves the intercept, which is the first coefficient.
        matrices = [np.pad(each, [(0, 0), (1, 0)]) for each in hypotheses(by_term, slopes, sample, kind)]
        residual = regression.statistics["sigma"] ** 2 * regression.statistics["df_resid"]
        total = float(np.var(sample.numbers(fitted.outcome))) * len(sample)
        return cls(layout, list(zip(map(layout.term_name, by_term), matrices, strict=True)), residual, total)

    def notes(self) -> list[str]:
        idle = [name for name, matrix in self.hypotheses if not len(matrix)]
        return [f"`{name}` adds nothing to the terms that it follows, and has no test." for name in idle]


def fit(design: Design) -> Estimate:
    """Analysis of variance: an F test of each term of a least-squares regression.

    Text and `C(g)` are factors, and numbers are covariates. `pairwise("g")` gives Tukey's comparisons.
    """
    equation, kind = design.equation, design.settings.own["type"]
    if not (equation.terms.terms and equation.terms.intercept):
        cause = "`anova` needs one or more terms, and the intercept."
        raise SpecError(cause, design.spec.formulas[0].terms.span, "Write `anova(y ~ a*b)`.")
    workspace = Workspace.of(design, ())
    layout, by_term = Layout(equation.terms, workspace.sample), columns_by_term(equation.terms.terms, workspace.sample)
    columns = list(itertools.chain(*by_term.values()))
    if not columns:
        raise DataError(f"`{equation.terms.factors()[0]}` has one level in the sample, and so nothing to compare.")
    estimate = regress("Analysis of variance", workspace, equation.outcome, [INTERCEPT, *columns])
    analysis = Analysis.of(layout, by_term, estimate, kind)
    return replace(
        estimate,
        statistics=estimate.statistics | {"residual_sum_sq": analysis.residual},
        shown={"residual_sum_sq": "Residual sum of squares", "df_resid": "Residual df", **estimate.shown},
        notes=[*layout.notes(kind), *estimate.notes, *analysis.notes()],
        plots={"means": _charts} if layout.factors else {},
        facts={"Sums of squares": f"type {kind}: {_TYPES[kind]}"},
        details=analysis,
        findings=_findings,
        methods=estimate.methods | {"groups": _groups, "effect_sizes": _effect_sizes},
        listing=_tests,
    )


def _tests(result: Result) -> pd.DataFrame:
    names, matrices = zip(*result.estimation.details.hypotheses, strict=True)
    rows = [_test(result, matrix) for matrix in matrices]
    return pd.DataFrame(rows, list(names), ["df", "sum_sq", "mean_sq", "statistic", "pvalue"])


def _test(result: Result, hypothesis: Matrix) -> tuple[int, float, float, float, float]:
    if not (df := len(hypothesis)):
        return 0, 0.0, math.nan, math.nan, math.nan
    values = hypothesis @ result.estimation.coefficients
    squares, test = float(values @ values), result.reference.test(result, "", values, hypothesis)
    if result.design.settings.errors.kind == "iid" and (sigma := result.estimation.statistics["sigma"]):
        test = replace(test, statistic=squares / df / sigma**2)  # the same, without squaring the condition number
    return df, squares, squares / df, test.statistic, test.pvalue


def _effect_sizes(result: Result) -> pd.DataFrame:
    analysis, tests, noise = result.estimation.details, result.tidy(), result.estimation.statistics["sigma"] ** 2
    squares = tests["sum_sq"]
    return pd.DataFrame(
        {
            "eta2": squares / analysis.total,
            "partial_eta2": squares / (squares + analysis.residual),
            "omega2": (squares - tests["df"] * noise) / (analysis.total + noise),
        }
    )


def _cells(result: Result, most_factors: int | None = None) -> tuple[Groups, pd.DataFrame]:
    """A group's own interval would ignore clusters, and so is left out with them."""
    layout, outcome = result.estimation.details.layout, result.design.equation.outcome
    if layout.factors:
        groups = Groups.of(layout.sample, outcome, layout.factors[:most_factors])
    else:
        groups = Groups.lone("all", layout.sample.numbers(outcome))
    return groups, groups.moments() if result.about.clusters else groups.table(result.about.level)


def _groups(result: Result) -> pd.DataFrame:
    return _cells(result)[1]


def _findings(result: Result) -> Findings:
    layout, groups = result.estimation.details.layout, _groups(result)
    sizes = _effect_sizes(result).set_axis(["η²", "Partial η²", "ω²"], axis=1)
    tables = {"Effect sizes": sizes}
    if 1 < len(groups) <= _MOST_PRINTED_GROUPS:
        tables[f"Observed means by {', '.join(map(layout.name, layout.factors))}"] = groups
    untested = result.tidy().query("df > 0 and statistic.isna()").index
    return Findings(tables=tables, notes=[f"These errors are too coarse to test `{name}`." for name in untested])


def _charts(result: Result) -> list[Chart]:
    """With one factor, the rows too. With more, the first runs along the axis and the second has the colours."""
    layout, about = result.estimation.details.layout, result.about
    (groups, table), (first, *others) = _cells(result, 2), layout.factors
    title = "Observed means" + f", with {100 * about.level:g}% intervals" * ("lower" in table)
    series = [dots(table), *groups.cloud()]
    if others:
        rows = layout.sample.codes(Grouping((first, others[0]))).representatives()
        along, across = (_levels_at(layout, Grouping((node,)), rows) for node in (first, others[0]))
        series = [Series("dots", along.categories, np.full(len(along.categories), np.nan))]  # fixes their order
        for colour, level in enumerate(across.categories):
            part = table.set_axis(list(along))[across == level]
            series.append(dots(part, f"{layout.name(others[0])} = {level}", colour))
    return [Chart(title, layout.name(first), about.outcome, series)]


def _levels_at(layout: Layout, grouping: Grouping, rows: np.ndarray) -> pd.Categorical:
    return pd.Categorical.from_codes(layout.sample.codes(grouping).values[rows], layout.sample.level_names(grouping))


def _read_type(option: Option, rule: OptionRule) -> int:
    return as_integer(rule.argument(option), "`type`, which is 1, 2 or 3,", 1, 3)


register(
    Estimator(
        name="anova",
        title="Analysis of variance",
        usage="anova(y ~ a*b + x, type=2)",
        fit=fit,
        options=(
            OptionRule("type", "type=1 | 2 | 3", "the sums of squares, type 2 by default", _read_type, 2),
            *standard("iid", "robust", "cluster"),
        ),
        plots=("means",),
    )
)
