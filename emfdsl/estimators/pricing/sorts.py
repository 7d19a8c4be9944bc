"""Portfolio sorts."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.errors import SpecError, listed
from emfdsl.estimators.equations import Written
from emfdsl.estimators.linear.period_means import PeriodUnits, cross_sectional_panel
from emfdsl.estimators.linear.periods import gathered_by_period
from emfdsl.estimators.pricing.checks import FactorChecks, refuse_grown_weights
from emfdsl.estimators.pricing.factors import plain_terms, refuse_collinear
from emfdsl.estimators.pricing.plots import sorted_portfolios
from emfdsl.estimators.pricing.portfolios import Portfolios, Sorting
from emfdsl.estimators.pricing.series import SeriesFits
from emfdsl.estimators.registry import Estimator, register
from emfdsl.language.arguments import as_integer, as_number, elements
from emfdsl.language.nodes import Boolean, List, Node, call, is_call, label
from emfdsl.language.options import OptionRule, Settings, flag, read_expression, read_expressions, standard
from emfdsl.language.spec import Option
from emfdsl.numerics.jit import Array
from emfdsl.results.estimate import Estimate


def fit(design: Design) -> Estimate:
    """Mean returns of portfolios formed each period on one signal or two, and of the long-short portfolio.

    The signal and weights must be known before the return, so lag them: `sorts(ret ~ lag(bm)), weights(lag(size))`.
    """
    factors, sample, panel = design.settings.own["alpha"], design.sample, cross_sectional_panel(design)
    signals = plain_terms(design.equation.terms, "signal")
    sorting = Sorting(design.equation.outcome, signals, _breakpoint_shares(design, len(signals)), design.settings)
    period_codes, totals = gathered_by_period(sample, panel, sorting.totals)
    portfolios = Portfolios.of(sorting, totals)
    units, counts = PeriodUnits(panel, period_codes[portfolios.formed]), portfolios.counts
    factor_values = totals.factors[portfolios.formed].T
    if factors:
        refuse_collinear(factor_values)
    average, by_factor = np.nanmean(portfolios.returns, axis=1), dict(zip(factors, factor_values, strict=True))
    FactorChecks(design, panel, units.periods, average, by_factor, _as_option).refuse_slips()
    refuse_grown_weights(design, panel)
    if counts.sum() < len(sample):
        sample = sample.excluding(f"no row where {sorting.breaks} sets their breakpoints", sorting.unsorted)
    series = pd.DataFrame(portfolios.with_spreads(sorting.names), units.index())
    fits = SeriesFits.of(series, factor_values)
    betas = {"betas": pd.DataFrame(fits.betas, fits.names, list(map(label, factors)))} if factors else {}
    sizes, measure = counts[counts > 0], "Alpha" if factors else "Mean return"
    return Estimate(
        title="Portfolio alphas" if factors else "Portfolio means",
        names=fits.names,
        coefficients=fits.alphas,
        sandwich=fits.sandwich(units),
        sample=sample,
        statistics={"periods": len(series), "average_size": sizes.mean(), "smallest_size": sizes.min()},
        shown={"periods": "Periods (T)", "average_size": "Average portfolio size", "smallest_size": "Smallest size"},
        notes=_notes_on_gaps(series, fits.names),
        reference=fits.reference,
        tables={"portfolios": series, **betas},
        plots={"sorts": partial(sorted_portfolios, sorting.names, sorting.shape, measure)},
        error_prefix="from the portfolios' time series",
        facts=_facts(sorting),
        tests_slopes=False,
    )


def _as_option(factors: Sequence[Node]) -> str:
    return f"alpha={List(tuple(factors))}"


def _notes_on_gaps(series: pd.DataFrame, estimated: list[str]) -> list[str]:
    periods, notes = series.count(), []
    if shorter := [f"{name} ({count:,})" for name, count in periods[estimated].items() if count < len(series)]:
        notes.append(
            f"An empty portfolio has no return, so these rest on fewer than the {len(series):,} periods, "
            f"with fewer degrees of freedom: {listed(shorter)}."
        )
    if lacking := [f"{name} ({count:,})" for name, count in periods.drop(estimated).items()]:
        notes.append(f"These have a return in too few periods for an estimate: {listed(lacking)}.")
    return notes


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
        cause = f"Breakpoints are given for {len(shares)} signals, and the formula has {signals}."
        raise SpecError(cause, span, "Write `sorts(ret ~ bm, n=5)` or `sorts(ret ~ size + bm, n=[2, 3])`.")
    return shares * (signals // len(shares))


def _facts(sorting: Sorting) -> dict[str, str]:
    own, weights = sorting.settings.own, sorting.settings.weights
    cuts = [
        f"{signal} at {listed(f'{100 * share:g}%' for share in at)}" if own["at"] else f"{signal} into {len(at) + 1}"
        for signal, at in zip(sorting.names, sorting.shares, strict=True)
    ]
    return {
        "Sorted on": (", then within each on " if own["dependent"] else " and, independently, ").join(cuts),
        "Breakpoints": f"from rows where {sorting.breaks}" if sorting.breaks else "",
        "Weights": label(weights) if weights else "equal",
        "Factors": listed(map(label, own["alpha"])),
    }


def _read_breaks(option: Option, rule: OptionRule) -> Node:
    """A row that lacks the condition's value sets no breakpoint, but stays in the sample."""
    return call("coalesce", read_expression(option, rule), Boolean(False))


def _read_counts(option: Option, rule: OptionRule) -> tuple[int, ...]:
    return tuple(as_integer(node, "The number of portfolios", 2, 100) for node in rule.arguments(option))


def _read_shares(option: Option, rule: OptionRule) -> tuple[tuple[float, ...], ...]:
    """One list for all the signals, or a list of lists with one for each."""
    written = rule.argument(option)
    is_nested = _is_list(written) and any(map(_is_list, written.children))
    return tuple(
        tuple(sorted({as_number(node, "A breakpoint", 0, 1) for node in elements(each) or [each]}))
        for each in (written.children if is_nested else [written])
    )


def _is_list(node: Node) -> bool:
    return isinstance(node, List) or is_call(node, "c")


def _equation(written: Written, settings: Settings) -> str:
    measure = f"alpha on {listed(settings.own['alpha'])}" if settings.own["alpha"] else "mean"
    return f"{written.outcome} in portfolios sorted each period on {listed(written.regressors)}: each one's {measure}"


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
            OptionRule("breaks", "breaks=nyse", "the rows that set the breakpoints", _read_breaks),
            flag("dependent", False, "sort on the second signal within the portfolios of the first"),
            OptionRule(
                "alpha", "alpha=[mkt, smb]", "report alphas on these factors in place of means", read_expressions, ()
            ),
            *standard("iid", "nw", "weights"),
        ),
        needs=Needs(panel=True, partitions="period"),
        plots=("sorts",),
        equation=_equation,
    )
)
