"""Portfolio sorts."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.compiler.operators import truth
from emfdsl.errors import EstimationError, SpecError, counted, listed
from emfdsl.estimators.linear.period_means import PeriodUnits, cross_sectional_panel, mean_over_periods
from emfdsl.estimators.pricing.factors import FactorModel, by_period, plain_terms
from emfdsl.estimators.registry import Estimator, register
from emfdsl.inference.sandwich import Sandwich
from emfdsl.language.arguments import as_integer, as_number
from emfdsl.language.nodes import List, Node, label
from emfdsl.language.options import OptionRule, flag, read_expression, read_expressions, standard
from emfdsl.language.spec import Option
from emfdsl.numerics.codes import compacted
from emfdsl.numerics.jit import Array, Ints, Matrix
from emfdsl.numerics.ranks import bins_of, group_quantiles
from emfdsl.results.charts import Chart, Series
from emfdsl.results.estimate import Estimate
from emfdsl.results.result import Result


def fit(design: Design) -> Estimate:
    """Mean returns of portfolios formed each period on one signal or two, and of the long-short portfolio.

    The signal and weights are taken as given, so lag them: `sorts(ret ~ lag(bm)), weights(lag(size))`.
    """
    own, sample, panel = design.settings.own, design.sample, cross_sectional_panel(design)
    signals = plain_terms(design.equation.terms, "signal")
    shares = _breakpoint_shares(design, len(signals))
    shape = [len(each) + 1 for each in shares]
    periods, period_codes = compacted(sample.take(panel.periods.codes.values), panel.periods.codes.count)
    cells, size = _cells(design, signals, shares, periods.values, periods.count), int(np.prod(shape))

    def totals(values: Array | None) -> Matrix:
        return np.bincount(cells + 1, values, periods.count * size + 1)[1:].reshape(periods.count, size)

    counts, returns = totals(None), sample.numbers(design.equation.outcome)
    complete = counts.min(axis=1) > 0
    contrasts = _contrasts(shape, list(map(label, signals)))
    empty = listed(name for name, fewest in zip(contrasts, counts.min(axis=0), strict=False) if not fewest)
    if complete.sum() < 2:
        cause = f"Sorts need two periods in which no portfolio is empty, and {complete.sum()} of {periods.count:,} are."
        mend = f"{empty} can be empty, through ties or too few assets. Lower `n`." if empty else "Use a longer sample."
        raise EstimationError(cause, mend=mend)
    weights = None if design.settings.weights is None else sample.numbers(design.settings.weights)
    sums, masses = (totals(returns), counts) if weights is None else (totals(returns * weights), totals(weights))
    series = (sums[complete] / masses[complete]) @ np.array(list(contrasts.values())).T
    units, names = PeriodUnits(panel, period_codes[complete]), list(contrasts)
    tables = {"portfolios": pd.DataFrame(series, units.index(), names)}
    means, sandwich = mean_over_periods(series, units)
    if own["alpha"]:
        model = FactorModel.of(
            series.T, by_period(sample, periods, own["alpha"], "`alpha` lists factors.")[:, complete]
        )
        means, sandwich = model.alphas, _of_alphas(model, sandwich)
        tables["betas"] = pd.DataFrame(model.betas, names, list(map(label, own["alpha"])))
    cause = f"in {counted(int((~complete).sum()), 'period')} with an empty portfolio ({empty})"
    how = [f"{label(signal)} ({count})" for signal, count in zip(signals, shape, strict=True)]
    return Estimate(
        "Portfolio alphas" if own["alpha"] else "Portfolio means",
        names,
        means,
        sandwich,
        sample if complete.all() else sample.without((cause, ~complete[periods.values])),
        {"periods": len(series), "average_size": counts[complete].mean(), "smallest_size": counts[complete].min()},
        {"periods": "Periods (T)", "average_size": "Average portfolio size", "smallest_size": "Smallest"},
        tables=tables,
        plots={"sorts": _picture},
        error_prefix="from the portfolios' time series",
        facts={
            "Sorted on": (", then within each on " if own["dependent"] else " and, independently, ").join(how),
            "Breakpoints": f"from rows where {own['breaks']}" if own["breaks"] else "",
            "Weights": label(design.settings.weights) if design.settings.weights else "equal",
            "Factors": listed(map(label, own["alpha"])),
        },
        tests_slopes=False,
        details=shape,
    )


def _breakpoint_shares(design: Design, signals: int) -> list[Array]:
    own, span = design.settings.own, design.spec.span
    if signals not in (1, 2) or not design.equation.terms.intercept:
        raise SpecError("`sorts` takes one signal or two.", span, "Write `sorts(ret ~ size + bm, n=[2, 3])`.")
    if own["dependent"] and signals == 1:
        raise SpecError("`dependent` needs two signals.", span, "Write `sorts(ret ~ size + bm, dependent=true)`.")
    if own["n"] and own["at"]:
        raise SpecError("`n` and `at` both set the breakpoints.", span, "Keep one of them.")
    shares = [np.array(each) for each in own["at"]] or [np.arange(1, n) / n for n in own["n"] or (5,)]
    if len(shares) > signals:
        raise SpecError(
            f"Breakpoints are given for {len(shares)} signals, and there is {counted(signals, 'signal')}.", span
        )
    return shares * (signals // len(shares))


def _cells(design: Design, signals: Sequence[Node], shares: list[Array], periods: Ints, count: int) -> Ints:
    """Each row's period and portfolio as one code; -1 where nothing sets its breakpoints."""
    own, sample = design.settings.own, design.sample
    sets_breaks = (
        own["breaks"] and sample.take(np.broadcast_to(truth(design.scope, own["breaks"]), len(design.scope.table))) == 1
    )
    cells, cell_count = periods, count
    for signal, at in zip(signals, shares, strict=True):
        groups, group_count = (cells, cell_count) if own["dependent"] else (periods, count)
        values = sample.numbers(signal)
        breaks = group_quantiles(
            values, groups if sets_breaks is None else np.where(sets_breaks, groups, np.int32(-1)), group_count, at
        )
        bins = bins_of(values, groups, breaks)
        cells, cell_count = (
            np.where((bins < 0) | (cells < 0), np.int32(-1), cells * np.int32(len(at) + 1) + bins),
            cell_count * (len(at) + 1),
        )
    return cells


def _contrasts(shape: list[int], signals: list[str]) -> dict[str, Array]:
    """Each reported portfolio's weights on the sorted ones, which come first."""
    places = list(itertools.product(*(range(1, count + 1) for count in shape)))
    names = ["P" + ".".join(map(str, place)) for place in places]
    contrasts = dict(zip(names, np.eye(len(names)), strict=True))
    grid = np.array(names).reshape(shape)
    for axis in range(len(shape)):
        pairs = zip(np.ravel(grid.take(-1, axis)), np.ravel(grid.take(0, axis)), strict=True)
        spreads = {f"{high}-{low}": contrasts[high] - contrasts[low] for high, low in pairs}
        contrasts |= spreads
        if len(shape) > 1:
            contrasts[f"{signals[axis]}[P{shape[axis]}-P1]"] = np.mean(list(spreads.values()), axis=0)
    return contrasts


def _of_alphas(model: FactorModel, of_means: Sandwich) -> Sandwich:
    parameters, weights = model.betas.shape[1] + 1, model.alpha_weights
    classical = model.residuals @ model.residuals.T / (len(weights) - parameters) * (weights @ weights)
    bread, scores = np.eye(len(model.alphas)), list(np.ascontiguousarray(model.residuals))
    return replace(
        of_means, bread=bread, columns=scores, multiplier=weights, classical=classical, parameters=parameters
    )


def _picture(result: Result) -> list[Chart]:
    """The means, and the running sum of the last long-short return."""
    tidy, shape, portfolios = result.tidy(), result.estimation.details, result.portfolios()
    series = []
    for row in range(shape[0] if len(shape) > 1 else 1):
        part = tidy.iloc[row * shape[-1] : (row + 1) * shape[-1]]
        names = [f"P{j + 1}" for j in range(shape[-1])]
        text = f"P{row + 1} of the first signal" * (len(shape) > 1)
        series.append(Series("dots", names, part["estimate"], part["lower"], part["upper"], text, row))
    spread = portfolios.iloc[:, -1]
    return [
        Chart(
            result.about.title,
            label(result.design.equation.terms.factors()[-1]),
            result.about.outcome,
            series,
            y_rules=[0],
        ),
        Chart(
            f"Long-short, {spread.name}",
            "",
            "Cumulative sum of returns",
            [Series("line", spread.index, spread.cumsum())],
            y_rules=[0],
        ),
    ]


def _read_counts(option: Option, rule: OptionRule) -> tuple[int, ...]:
    return tuple(as_integer(node, "The number of portfolios", 2, 100) for node in rule.arguments(option))


def _read_shares(option: Option, rule: OptionRule) -> tuple[tuple[float, ...], ...]:
    written = rule.argument(option)
    is_nested = bool(written.children) and all(isinstance(each, List) for each in written.children)
    lists = written.children if is_nested else [written]
    return tuple(
        tuple(sorted({as_number(node, "A breakpoint", 0, 1) for node in each.children or [each]})) for each in lists
    )


register(
    Estimator(
        name="sorts",
        title="Portfolio sorts",
        usage="sorts(ret ~ lag(bm), n=5), weights(lag(size)), nw(6)",
        fit=fit,
        options=(
            OptionRule("n", "n=5", "portfolios for each signal, five by default; `[2, 3]` for two", _read_counts, ()),
            OptionRule(
                "at", "at=[0.3, 0.7]", "breakpoints as shares, in place of n; a list for each signal", _read_shares, ()
            ),
            OptionRule("breaks", "breaks=nyse", "the rows that set the breakpoints", read_expression),
            flag("dependent", False, "sort on the second signal within the portfolios of the first"),
            OptionRule(
                "alpha", "alpha=[mkt, smb]", "report alphas on these factors in place of means", read_expressions, ()
            ),
            *standard("iid", "nw", "weights"),
        ),
        needs=Needs(panel=True),
    )
)
