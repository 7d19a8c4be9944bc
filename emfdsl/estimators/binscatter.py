"""A binned scatter plot. Controls enter one regression with the bins' dummies, as in Cattaneo et al. (2024).

Residualising the variables first, as Stata's `binscatter` does, bends the curve unless it is straight.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.errors import EstimationError, SpecError, listed
from emfdsl.estimators import ols
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.language.nodes import Keyword, Node, Prefixed, call, chain, label, number
from emfdsl.language.options import Settings, VcovSpec, standard, whole_number
from emfdsl.language.terms import Grouping, Terms
from emfdsl.numerics.jit import Array
from emfdsl.numerics.sums import group_sums
from emfdsl.postestimation.charts import Chart, Series
from emfdsl.postestimation.estimate import Estimate
from emfdsl.results.result import Result


def fit(design: Design) -> Estimate:
    """The outcome's mean in bins of the first term, holding the other terms and the effects at their means.

    `plot()` draws them, with the line of the same regression without bins.
    """
    equation, sample = design.equation, design.sample
    first, *controls = equation.terms.terms or [()]
    if len(first) != 1 or not equation.terms.intercept or any(first[0] in term for term in controls):
        hint = "Write `binscatter(y ~ x + controls | effects)`."
        raise SpecError("`binscatter` bins its first term, which no other may hold.", design.spec.span, hint)
    x, values = first[0], sample.numbers(first[0])
    bins = _bins(design, x, sample)
    if (codes := sample.codes(Grouping((bins,)))).count < 2:
        raise EstimationError(
            f"`{x}` has too few values to make two bins.", x.span, "Raise `bins`, or bin another term."
        )
    binned = replace(design, equations=(replace(equation, terms=Terms(((call("C", bins),), *controls), True)),))
    means = Result.of(binned, ols.fit(binned), ()).means(str(bins)).estimation
    weights = sample.weights(design.settings.weights)
    sums, totals = group_sums([values, np.ones(len(values))], codes, weights)
    straight = ols.fit(design)
    slope = dict(zip(straight.names, straight.coefficients, strict=True)).get(label(x), np.nan)
    return replace(
        means,
        title="Binned scatter plot",
        names=[f"bin[{place}]" for place in range(1, codes.count + 1)],
        facts={
            "Bins": f"{codes.count} of {label(x)}",
            "Controls": listed(":".join(map(label, term)) for term in controls),
        },
        statistics={"slope": slope},
        shown={"slope": "Slope without bins"},
        listing=lambda result: result.coefficients().assign(x=sums / totals, n=codes.sizes),
        plots={"bins": partial(_chart, label(x), totals / totals.sum())},
    )


def _bins(design: Design, x: Node, sample: Sample) -> Node:
    """Quantiles among the complete rows, common to the groups of `by`; or the values themselves, if they are few."""
    count, values = design.settings.own["bins"], sample.numbers(x)
    if len(np.unique(values[: 100 * count])) <= count and len(np.unique(values)) <= count:
        return x
    is_complete = chain("and", [Prefixed((call("missing", node),), "not") for node in design.equation.variables()])
    return call("ntile", x, number(count), Keyword((is_complete,), "breaks"))


def _chart(name: str, shares: Array, result: Result) -> list[Chart]:
    tidy = result.tidy()
    x, y = tidy["x"].to_numpy(), tidy["estimate"].to_numpy()
    line = shares @ y + result.estimation.statistics["slope"] * (x - shares @ x)
    series = [Series("dots", x, y, tidy["lower"], tidy["upper"]), Series("dashes", x, line, colour=1)]
    return [Chart("", name, result.overview.outcome, series)]


def _equation(written: Written, settings: Settings) -> str:
    x, *controls = written.regressors or [""]
    return f"{written.outcome} = {replace(written, regressors=controls).index('ε', intercept=f'μ[bin of {x}]')}"


register(
    Estimator(
        name="binscatter",
        title="Binned scatter plot",
        usage="binscatter(y ~ x + controls | firm, bins=20), cluster(firm)",
        fit=fit,
        options=(
            whole_number("bins", 10, 2, "the number of bins of equal size, twenty by default", 20, most=200),
            *standard("iid", "robust", "cluster", "nw", "dk", "conley", "weights", errors=VcovSpec("hc1")),
        ),
        parts=("effects",),
        needs=Needs(drops_singletons=True),
        plots=("bins",),
        equation=_equation,
    )
)
