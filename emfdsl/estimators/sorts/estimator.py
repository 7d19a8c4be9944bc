"""`sorts`: assets sorted into portfolios, and the means or alphas of their returns."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import AnySample, in_memory
from emfdsl.compiler.timing import notes_on_survival, refuse_look_ahead
from emfdsl.data.panel import Panel
from emfdsl.errors import SpecError, listed
from emfdsl.estimators.factors import (
    FactorChecks,
    grs_test,
    plain_terms,
    refuse_collinear,
    refuse_grown_weights,
)
from emfdsl.estimators.periods import PeriodUnits, cross_sectional_panel, gathered_by_period
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.estimators.sorts.exhibits import characteristics, performance
from emfdsl.estimators.sorts.portfolios import Portfolios, Sorting, Totals, refuse_unformed
from emfdsl.estimators.sorts.series import SeriesFits
from emfdsl.expressions.ntile import even_shares, read_shares
from emfdsl.inference.tests import Test
from emfdsl.language.arguments import as_integer
from emfdsl.language.nodes import Boolean, List, Node, call, is_call, label
from emfdsl.language.options import (
    RESAMPLED,
    OptionRule,
    Settings,
    flag,
    read_expression,
    read_expressions,
    standard,
    whole_number,
)
from emfdsl.language.spec import Option
from emfdsl.numerics.jit import Array, Matrix, Rows
from emfdsl.postestimation.charts import Chart, Series
from emfdsl.postestimation.estimate import Estimate
from emfdsl.results.result import Result, own_table
from emfdsl.time.columns import on_axis


def fit(design: Design) -> Estimate:
    """Mean returns of portfolios formed on one signal or two, and of the long-short portfolio.

    The signal and weights must be known before the return, so lag them: `sorts(ret ~ lag(bm)), weights(lag(size))`.
    They are formed in each period in which `form` holds, and kept for `hold` periods.
    """
    settings, panel, outcome = design.settings, cross_sectional_panel(design), design.equation.outcome
    factors, signals = settings.own["alpha"], plain_terms(design.equation.terms, "signal")
    sorting = Sorting(outcome, signals, _breakpoint_shares(design, len(signals)), settings)
    refuse_ahead = partial(refuse_look_ahead, outcome, sample=design.any_sample, lineage=design.lineage)
    refuse_ahead("signal", signals)
    refuse_ahead("condition", filter(None, [sorting.breaks]), form="breaks={}")
    sample, period_codes, totals = _held(design, sorting, panel)
    portfolios = Portfolios.of(sorting, totals)
    units, counts = PeriodUnits(panel, period_codes[portfolios.formed]), portfolios.counts
    factor_values = totals.factors[portfolios.formed].T
    if factors:
        refuse_collinear(factor_values)
    average, by_factor = np.nanmean(portfolios.returns, axis=1), dict(zip(factors, factor_values, strict=True))
    FactorChecks(design, panel, units.periods, average, by_factor, _as_option).refuse_mismatches()
    refuse_grown_weights(design, panel)  # first, as the data may show that a weight needs a longer lag
    refuse_ahead("weight", filter(None, [settings.weights]), form="weights({})")
    if settings.own["hold"] == 1 and counts.sum() < len(sample):
        sample = sample.excluding(_why_unsorted(sorting), sorting.unsorted)
    series = pd.DataFrame(portfolios.with_spreads(sorting.names), units.index())
    fits = SeriesFits.of(series, factor_values)
    betas = {"betas": pd.DataFrame(fits.betas, fits.names, list(map(label, factors)))} if factors else {}
    sizes, measure = counts[counts > 0], "Alpha" if factors else "Mean return"
    grs, grs_notes = _grs(portfolios.returns, factor_values, design.overlap) if factors else (None, [])
    return Estimate(
        title="Portfolio alphas" if factors else "Portfolio means",
        names=fits.names,
        coefficients=fits.alphas,
        sandwich=fits.sandwich(units),
        refitting=units.refitting(partial(_alphas_at, series, factor_values)),
        sample=sample,
        statistics={"periods": len(series), "average_size": sizes.mean(), "smallest_size": sizes.min()},
        shown={"periods": "Periods (T)", "average_size": "Average portfolio size", "smallest_size": "Smallest size"},
        notes=_notes_on_gaps(series, fits.names)
        + grs_notes
        + notes_on_survival(outcome, settings.where, design.lineage),
        reference=fits.reference,
        tests=lambda result: {"grs": grs} if grs else {},
        tables={"portfolios": series, **betas},
        methods={"characteristics": characteristics, "performance": performance},
        plots={"sorts": partial(_sorted_portfolios, sorting.names, sorting.shape, measure)},
        details=sorting,
        error_prefix="from the portfolios' time series",
        facts=_facts(sorting),
        tests_slopes=False,
    )


def _alphas_at(series: pd.DataFrame, factors: Matrix, periods: Rows) -> dict[str, float]:
    fits = SeriesFits.of(series.iloc[periods], factors[:, periods])
    return dict(zip(fits.names, fits.alphas, strict=True))


def _held(design: Design, sorting: Sorting, panel: Panel) -> tuple[AnySample, Rows, Totals]:
    """The rows that count, the codes of their periods, and the portfolios' returns in those."""
    if (hold := design.settings.own["hold"]) == 1:
        return design.any_sample, *gathered_by_period(design.any_sample, panel, sorting.totals)
    if panel.entity is None:
        raise SpecError("`hold` must follow each asset over time.", design.spec.span, "Write `panel(permno, date)`.")
    if design.settings.common:
        hint = "Give the models one `where`, such as `where(not missing(bm + size))`."
        raise SpecError(
            "`common` cannot hold with `hold`, as a member stays whatever its signals.", design.spec.span, hint
        )
    cohorts = sorting.form(in_memory(design.any_sample, "`hold`"))
    if cohorts.cells.max() < 0:
        refuse_unformed(sorting)
    sample = cohorts.held_rows(hold)
    return sample, *gathered_by_period(sample, panel, partial(cohorts.totals, hold=hold))


def _why_unsorted(sorting: Sorting) -> str:
    causes = [f"`form={form}` does not hold"] if (form := sorting.settings.own["form"]) else []
    if sorting.breaks:
        causes.append(f"no row where {sorting.breaks} sets their breakpoints")
    return ", or ".join(causes)


def _grs(returns: Matrix, factors: Matrix, overlap: int) -> tuple[Test | None, list[str]]:
    """Of the portfolios themselves, and not their spreads."""
    if overlap > 1:
        return None, ["There is no GRS test, as it needs returns that do not overlap."]
    returns = returns[:, ~np.isnan(returns).all(axis=0)]
    is_whole = ~np.isnan(returns).any(axis=1)
    return grs_test(returns[is_whole].T, factors[:, is_whole], len(returns), "portfolio")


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
    shares = [np.array(each) for each in own["at"]] or [even_shares(n) for n in own["n"] or (5,)]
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
        "Formed": f"in the periods where {own['form']}" if own["form"] else "",
        "Held": f"for {own['hold']:,} periods" if own["hold"] > 1 else "",
        "Weights": label(weights) if weights else "equal",
        "Factors": listed(map(label, own["alpha"])),
    }


def _sorted_portfolios(signals: Sequence[str], shape: Sequence[int], measure: str, result: Result) -> list[Chart]:
    """The means or alphas along the last signal, and the running sum of its long-short return."""
    series, width = result.portfolios(), shape[-1]
    tidy, spread = result.tidy().reindex(series.columns), series.iloc[:, -1].dropna()
    names = [f"P{place + 1}" for place in range(width)]
    legends = [f"{signals[0]}: P{place + 1}" for place in range(shape[0])] if len(shape) > 1 else [""]
    dots = []
    for row, legend in enumerate(legends):
        part = tidy.iloc[row * width : (row + 1) * width]
        dots.append(Series("dots", names, part["estimate"], part["lower"], part["upper"], label=legend, colour=row))
    running = [
        Series("line", on_axis(spread.index), spread.cumsum() / result.design.overlap)
    ]  # each period counts once
    return [
        Chart(result.overview.title, signals[-1], measure, dots, y_rules=[0]),
        Chart(f"Long-short, P{width}-P1", "", "Cumulative sum of returns", running, y_rules=[0]),
    ]


def _read_breaks(option: Option, rule: OptionRule) -> Node:
    """A row that lacks the condition's value sets no breakpoint, but stays in the sample."""
    return call("coalesce", read_expression(option, rule), Boolean(False))


def _read_counts(option: Option, rule: OptionRule) -> tuple[int, ...]:
    return tuple(as_integer(node, "The number of portfolios", 2, 100) for node in rule.arguments(option))


def _read_shares(option: Option, rule: OptionRule) -> tuple[tuple[float, ...], ...]:
    """One list for all the signals, or a list of lists with one for each."""
    written = rule.argument(option)
    is_nested = _is_list(written) and any(map(_is_list, written.children))
    return tuple(map(read_shares, written.children if is_nested else [written]))


def _is_list(node: Node) -> bool:
    return isinstance(node, List) or is_call(node, "c")


def _equation(written: Written, settings: Settings) -> str:
    measure = f"alpha on {listed(settings.own['alpha'])}" if settings.own["alpha"] else "mean"
    when = f"whenever {settings.own['form']}" if settings.own["form"] else "each period"
    held = f" and held for {settings.own['hold']:,}" if settings.own["hold"] > 1 else ""
    return f"{written.outcome} in portfolios sorted {when} on {listed(written.regressors)}{held}: each one's {measure}"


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
            OptionRule("form", "form=month(date) == 7", "the periods in which portfolios are formed", read_expression),
            whole_number("hold", 12, 1, "the periods for which each is held, starting with that one", 1),
            flag("dependent", False, "sort on the second signal within the portfolios of the first"),
            OptionRule(
                "alpha", "alpha=[mkt, smb]", "report alphas on these factors in place of means", read_expressions, ()
            ),
            *standard("iid", "nw", *RESAMPLED, "weights"),
        ),
        needs=Needs(panel=True, partitions="period"),
        plots=("sorts",),
        equation=_equation,
    )
)
own_table("portfolios", "Each sorted portfolio's return in each period.", "`sorts(ret ~ signal)`")
