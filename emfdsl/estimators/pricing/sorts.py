"""Portfolio sorts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.errors import SpecError, counted, listed
from emfdsl.estimators.equations import Written
from emfdsl.estimators.linear.period_means import PeriodUnits, cross_sectional_panel, mean_over_periods
from emfdsl.estimators.linear.periods import gathered_by_period, in_periods
from emfdsl.estimators.pricing.factors import FactorModel, plain_terms
from emfdsl.estimators.pricing.plots import sorted_portfolios
from emfdsl.estimators.pricing.portfolios import Portfolios, Sorting
from emfdsl.estimators.registry import Estimator, register
from emfdsl.inference.sandwich import Sandwich
from emfdsl.language.arguments import as_integer, as_number, elements
from emfdsl.language.nodes import List, Node, is_call, label
from emfdsl.language.options import OptionRule, Settings, flag, read_expression, read_expressions, standard
from emfdsl.language.spec import Option
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.results.estimate import Estimate


def fit(design: Design) -> Estimate:
    """Mean returns of portfolios formed each period on one signal or two, and of the long-short portfolio.

    The signal and weights are taken as given, so lag them: `sorts(ret ~ lag(bm)), weights(lag(size))`.
    """
    factors, sample, panel = design.settings.own["alpha"], design.sample, cross_sectional_panel(design)
    signals = plain_terms(design.equation.terms, "signal")
    sorting = Sorting(design.equation.outcome, signals, _breakpoint_shares(design, len(signals)), design.settings)
    period_codes, totals = gathered_by_period(sample, panel, sorting.totals)
    portfolios = Portfolios.of(sorting, totals)
    units, counts = PeriodUnits(panel, period_codes[portfolios.complete]), portfolios.counts
    series = pd.DataFrame(portfolios.with_spreads(sorting.names), units.index())
    values, sandwich, tables = _measured(series, units, factors, totals.factors[portfolios.complete].T)
    measure = "Alpha" if factors else "Mean return"
    return Estimate(
        title="Portfolio alphas" if factors else "Portfolio means",
        names=list(series),
        coefficients=values,
        sandwich=sandwich,
        sample=_in_complete_periods(sample, portfolios, totals.times),
        statistics={"periods": len(series), "average_size": counts.mean(), "smallest_size": counts.min()},
        shown={"periods": "Periods (T)", "average_size": "Average portfolio size", "smallest_size": "Smallest size"},
        tables={"portfolios": series, **tables},
        plots={"sorts": partial(sorted_portfolios, sorting.names, portfolios.shape, measure)},
        error_prefix="from the portfolios' time series",
        facts=_facts(sorting),
        tests_slopes=False,
    )


def _measured(
    series: pd.DataFrame, units: PeriodUnits, factors: Sequence[Node], factor_values: Matrix
) -> tuple[Array, Sandwich, dict[str, pd.DataFrame]]:
    """The series' means or, with factors, their alphas and a table of their betas."""
    means, of_means = mean_over_periods(series.to_numpy(), units)
    if not factors:
        return means, of_means, {}
    model = FactorModel.of(series.to_numpy().T, factor_values)
    betas = pd.DataFrame(model.betas, series.columns, list(map(label, factors)))
    return model.alphas, _of_alphas(model, of_means), {"betas": betas}


def _in_complete_periods(sample: Sample, portfolios: Portfolios, times: Array) -> Sample:
    if not len(lost := times[~portfolios.complete]):
        return sample
    cause = f"in {counted(len(lost), 'period')} with an empty portfolio ({portfolios.ever_empty})"
    return sample.excluding(cause, partial(in_periods, lost))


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
        "Breakpoints": f"from rows where {own['breaks']}" if own["breaks"] else "",
        "Weights": label(weights) if weights else "equal",
        "Factors": listed(map(label, own["alpha"])),
    }


def _of_alphas(model: FactorModel, of_means: Sandwich) -> Sandwich:
    parameters, weights = model.betas.shape[1] + 1, model.alpha_weights
    classical = model.alpha_covariance(len(weights) - parameters)
    bread, scores = np.eye(len(model.alphas)), list(np.ascontiguousarray(model.residuals))
    return replace(
        of_means, bread=bread, columns=scores, multiplier=weights, classical=classical, parameters=parameters
    )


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
            OptionRule("breaks", "breaks=nyse", "the rows that set the breakpoints", read_expression),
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
