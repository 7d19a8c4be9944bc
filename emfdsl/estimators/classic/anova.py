"""Analysis of variance and of covariance: a regression, reported by its terms.

Each term's sum of squares is a linear hypothesis about the regression's coefficients.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import INTERCEPT, Column, Part, fill, lay_out
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import Labels
from emfdsl.errors import DataError, EstimationError, SpecError, counted, listed
from emfdsl.estimators.classic.ttest import Groups, dots
from emfdsl.estimators.linear.fitted import linear_fit
from emfdsl.estimators.linear.regression import regress
from emfdsl.estimators.linear.workspace import Workspace
from emfdsl.estimators.registry import Estimator, register
from emfdsl.expressions.records import record_of
from emfdsl.expressions.values import Factor
from emfdsl.language import limits
from emfdsl.language.arguments import as_integer
from emfdsl.language.nodes import Name, Node, label
from emfdsl.language.options import RESAMPLED, OptionRule, standard
from emfdsl.language.spec import Option
from emfdsl.language.terms import Grouping, Term, Terms
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.numerics.least_squares import independent_columns, measure
from emfdsl.postestimation.charts import Chart, Series
from emfdsl.postestimation.estimate import Estimate, Extras
from emfdsl.results.result import Result, own_method

_FEW_VALUES = 10
_TYPES = {
    1: "each term after those above it",
    2: "each term after all that do not contain it",
    3: "each term after all others, with sum contrasts",
}
_MOST_PRINTED_GROUPS = 24


@dataclass(frozen=True)
class Layout:
    """A formula's factors and covariates, and what the user should know of them."""

    terms: Terms
    sample: Sample
    weights: Floats  # with a mean of one over the observations

    @property
    def factors(self) -> list[Node]:
        return [node for node in self.terms.factors() if isinstance(self.sample.scope.value(node), Labels | Factor)]

    def name(self, node: Node) -> str:
        """As its coefficients spell it: `g` for `C(g)`, unless `g` is a covariate too."""
        value = self.sample.scope.value(node)
        return value.name if isinstance(value, Factor) and Name(value.name) not in self.terms.factors() else label(node)

    def term_name(self, term: Term) -> str:
        return ":".join(map(self.name, term))

    def notes(self, kind: int) -> list[str]:
        notes = [f"{text}, which costs it degrees of freedom." for text in self._empty_cells()]
        covariates = [node for node in self.terms.factors() if node not in self.factors]
        for node in covariates:
            count = len(np.unique(self.sample.numbers(node))) if isinstance(node, Name) else 0
            if 2 < count <= min(_FEW_VALUES, len(self.sample) / 2):
                notes.append(
                    f"`{node}` is numeric, and so a covariate with one slope. "
                    f"To compare its {count} values as groups, write `C({node})`."
                )
        interacted = {node for term in self.terms.terms if len(term) > 1 for node in term}
        return notes + [
            f"Type 3 tests the terms that `{node}` is crossed with at {node} = 0. "
            f"For its mean write `center({node})`; for equally weighted groups, `C({node})`."
            for node in covariates
            if kind == 3 and node in interacted and not record_of(node).is_centred
        ]

    def require_type_3(self, dropped: list[str]) -> None:
        """Its hypotheses are about equally weighted cells, so every cell and coefficient must exist."""
        for node in self.factors:
            value = self.sample.scope.value(node)
            if isinstance(value, Factor) and value.always_omits_references:
                hint = f"Write `C({value.name})`."
                raise SpecError(f"Type 3 has no reference levels, and `{node}` insists on one.", node.span, hint)
        if dropped:
            fault = next(self._empty_cells(), f"{listed(dropped)} cannot be told from the other terms")
            raise EstimationError(
                f"Type 3 tests are not defined here: {fault}.", hint="Use `type=2`, or drop the term."
            )

    def _empty_cells(self) -> Iterator[str]:
        """Of fully crossed factors. Those nested in others lack most combinations by design."""
        written = set(self.terms.terms)
        for term in self.terms.terms:
            if len(term) > 1 and all(node in self.factors and (node,) in written for node in term):
                present = set(self.sample.level_names(Grouping(term)))
                levels = [self.sample.level_names(Grouping((node,))) for node in term]
                if empty := [f"({cell})" for cell in map(", ".join, itertools.product(*levels)) if cell not in present]:
                    yield f"`{self.term_name(term)}` has {counted(len(empty), 'empty cell')}, {listed(empty, 4)}"


@dataclass(frozen=True)
class _Analysis:
    layout: Layout
    hypotheses: list[tuple[str, Matrix]]  # each term's, about all the coefficients
    residual: float  # sums of squares
    total: float

    @classmethod
    def of(cls, layout: Layout, by_term: dict[Term, list[Column]], regression: Estimate, kind: int) -> "_Analysis":
        fitted, sample = linear_fit(regression), layout.sample
        slopes = fitted.columns[1:]
        if kind == 3:
            layout.require_type_3([f"`{x.name}`" for x in itertools.chain(*by_term.values()) if x not in slopes])
        # No hypothesis involves the intercept, which is the first coefficient.
        matrices = [np.pad(each, [(0, 0), (1, 0)]) for each in _hypotheses(by_term, slopes, layout, kind)]
        residual = regression.statistics["sigma"] ** 2 * regression.statistics["df_resid"]
        total = float(measure([sample.numbers(fitted.outcome)], layout.weights, centre=False).spread[0])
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
    layout = Layout(equation.terms, workspace.sample, workspace.weights / workspace.mean_weight)
    by_term = _columns_by_term(equation.terms.terms, workspace.sample)
    columns = list(itertools.chain(*by_term.values()))
    if not columns:
        raise DataError(f"`{equation.terms.factors()[0]}` has one level in the sample, and so nothing to compare.")
    estimate = regress("Analysis of variance", workspace, equation.outcome, [INTERCEPT, *columns])
    analysis = _Analysis.of(layout, by_term, estimate, kind)
    return replace(
        estimate,
        statistics=estimate.statistics | {"residual_sum_sq": analysis.residual},
        shown={"residual_sum_sq": "Residual sum of squares", "df_resid": "Residual df", **estimate.shown},
        notes=[*layout.notes(kind), *estimate.notes, *analysis.notes()],
        plots={"means": _charts} if layout.factors else {},
        facts={"Sums of squares": f"type {kind}: {_TYPES[kind]}"},
        details=analysis,
        extras=_extras,
        methods=estimate.methods | {"groups": _groups, "effect_sizes": _effect_sizes},
        listing=_tests,
    )


def _columns_by_term(terms: Sequence[Term], sample: Sample) -> dict[Term, list[Column]]:
    """Main effects first, as in R. A term's columns are those that it adds to the terms before it."""
    hint = "Cross fewer factors; `(a + b + c)^2` stops at pairs."
    limits.enforce(len(terms), limits.ANOVA_TERMS, "terms to test", terms[-1][0].span, hint)
    ordered, seen, found = tuple(sorted(terms, key=len)), {INTERCEPT}, {}
    for count, term in enumerate(ordered, 1):
        columns, _ = lay_out(Terms(ordered[:count], intercept=True), sample)
        found[term] = [column for column in columns if column not in seen]
        seen.update(columns)
    return found


def _hypotheses(by_term: dict[Term, list[Column]], slopes: list[Column], layout: Layout, kind: int) -> list[Matrix]:
    """For each term, a matrix with a row for each degree of freedom.

    Its product with the coefficients of `slopes` is the fit's coordinates in an orthonormal basis of what the term adds
    to those it is adjusted for. Their squares add up to the term's sum of squares.
    """
    columns, sample = list(itertools.chain(*by_term.values())), layout.sample
    matrix = fill(columns, sample)
    if kind == 3:
        matrix = np.concatenate([matrix, *(_sum_coded(own, sample) for own in by_term.values())])
    negligible = measure(matrix, layout.weights, centre=True).negligible()  # centring takes out the intercept
    matrix *= np.sqrt(layout.weights) if len(layout.weights) else 1
    triangle = np.asarray(np.linalg.qr(matrix.T, mode="r"))  # the same lengths and angles, in few rows
    numbers = itertools.count(len(matrix) - len(columns))
    places = {term: [next(numbers) for _ in own] for term, own in by_term.items()}
    fitted = triangle[:, [columns.index(column) for column in slopes]]
    found = []
    for term, own in places.items():
        before = [place for other in _adjusted_for(term, list(by_term), kind) for place in places[other]]
        found.append(_added_directions(triangle, before, own, negligible).T @ fitted)
    return found


def _adjusted_for(term: Term, terms: list[Term], kind: int) -> list[Term]:
    if kind == 1:
        return terms[: terms.index(term)]
    return [other for other in terms if other != term and (kind == 3 or not set(term) < set(other))]


def _added_directions(triangle: Matrix, before: list[int], own: list[int], negligible: Array) -> Matrix:
    both = np.array(before + own, int)
    kept = np.array(independent_columns(triangle[:, both], negligible[both]), int)
    return np.linalg.qr(triangle[:, both[kept]])[0][:, kept >= len(before)]


def _sum_coded(columns: list[Column], sample: Sample) -> Matrix:
    """One term's columns, with each factor that omits a level coded to sum to zero over its levels."""
    levels: dict[tuple[tuple[Node, ...], Node], set[object]] = defaultdict(set)
    for column in columns:
        for part in column.parts:
            levels[_nodes(column), part.node].add(part.choice)

    def coded(column: Column, part: Part) -> Array:
        values = fill([Column((part,), "")], sample)[0]
        count = sample.codes(Grouping((part.node,))).count if isinstance(part.choice, str) else 0
        return values - 1 / count if len(levels[_nodes(column), part.node]) < count else values

    products = [np.prod([coded(column, part) for part in column.parts], axis=0) for column in columns]
    return np.reshape(products, (len(columns), len(sample)))


def _nodes(column: Column) -> tuple[Node, ...]:
    return tuple(part.node for part in column.parts)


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


@own_method("`anova(y ~ g)`")
def _effect_sizes(result: Result) -> pd.DataFrame:
    """Cohen's d and Hedges' g of a t test, or each term's η² and ω² in an analysis of variance."""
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
    groups = replace(groups, weights=layout.weights, frequencies=layout.sample.weights(layout.sample.frequencies))
    return groups, groups.moments() if result.overview.clusters else groups.table(result.overview.level)


def _groups(result: Result) -> pd.DataFrame:
    return _cells(result)[1]


def _extras(result: Result) -> Extras:
    layout, groups = result.estimation.details.layout, _groups(result)
    sizes = _effect_sizes(result).set_axis(["η²", "Partial η²", "ω²"], axis=1)
    tables = {"Effect sizes": sizes}
    if 1 < len(groups) <= _MOST_PRINTED_GROUPS:
        tables[f"Observed means by {', '.join(map(layout.name, layout.factors))}"] = groups
    untested = result.tidy().query("df > 0 and statistic.isna()").index
    return Extras(tables=tables, notes=[f"These errors are too coarse to test `{name}`." for name in untested])


def _charts(result: Result) -> list[Chart]:
    """With one factor, the rows too. With more, the first runs along the axis and the second has the colours."""
    layout, overview = result.estimation.details.layout, result.overview
    (groups, table), (first, *others) = _cells(result, 2), layout.factors
    title = f"Observed means, with {100 * overview.level:g}% intervals" if "lower" in table else "Observed means"
    series = [dots(table), *groups.cloud()]
    if others:
        rows = layout.sample.codes(Grouping((first, others[0]))).representatives()
        along, across = (_levels_at(layout, Grouping((node,)), rows) for node in (first, others[0]))
        series = [Series("dots", along.categories, np.full(len(along.categories), np.nan))]  # fixes their order
        for colour, level in enumerate(across.categories):
            part = table.set_axis(list(along))[across == level]
            series.append(dots(part, f"{layout.name(others[0])} = {level}", colour))
    return [Chart(title, layout.name(first), overview.outcome, series)]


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
            *standard("iid", "robust", "cluster", *RESAMPLED, "weights", "frequencies"),
        ),
        plots=("means",),
    )
)
