"""The two-pass test of a factor model (Fama and MacBeth, 1973; Shanken, 1992)."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.errors import EstimationError, SpecError, counted, listed
from emfdsl.estimators.linear.period_means import PeriodUnits, mean_over_periods, over_time
from emfdsl.estimators.pricing.assets import Assets
from emfdsl.estimators.pricing.factors import plain_terms
from emfdsl.estimators.registry import Estimator, register
from emfdsl.inference.covariance import covariance
from emfdsl.inference.sandwich import Sandwich
from emfdsl.inference.tests import Test, wald
from emfdsl.language.nodes import Name, Node, label
from emfdsl.language.options import OptionRule, flag, read_expression, standard, whole_number
from emfdsl.language.spec import Option
from emfdsl.numerics.by_run import regress_runs
from emfdsl.numerics.codes import compacted
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.numerics.rolling import fewest_periods, rolling_regressions
from emfdsl.numerics.timeline import Timeline
from emfdsl.results.charts import Chart, Series
from emfdsl.results.estimate import Estimate
from emfdsl.results.result import Result


@dataclass(frozen=True)
class _Details:
    factor_means: pd.Series
    gaps: Array  # each premium less its factor's mean
    of_gaps: Sandwich
    grs: Test | None


def fit(design: Design) -> Estimate:
    """The two-pass test: each asset's betas over time, then their premia across assets, period by period.

    Data is long, with a panel, or wide, with a column for each asset: `capm(cols("S?V?") ~ mkt, rf=rf)`.
    """
    own, factors = design.settings.own, plain_terms(design.equation.terms, "factor")
    if not factors:
        raise SpecError("`capm` needs at least one factor.", design.spec.span, "Write `capm(ret ~ mkt)`.")
    factor_names, assets = list(map(label, factors)), Assets.of(design, factors)
    betas, alphas = assets.first_pass(factor_names)
    regressors, lacking = _regressors(design, assets, betas, alphas)
    has_intercept = design.equation.terms.intercept

    has_betas = np.isfinite(np.sum(list(regressors.values()), axis=0))
    periods, present = compacted(np.where(has_betas, assets.periods, -1), len(assets.period_codes))
    if not periods.count:
        raise EstimationError(f"No asset has betas: {lacking}.", mend="Use a longer sample, or a lower `min`.")
    matrix = np.take([*regressors.values(), assets.returns], periods.order(), axis=1)
    sections = regress_runs(matrix, periods.starts(), has_intercept)
    slopes = np.column_stack([sections.intercepts, sections.slopes]) if has_intercept else sections.slopes
    identified = ~np.isnan(slopes).any(axis=1)
    names = ["Intercept"] * has_intercept + list(regressors)
    if identified.sum() < len(factors) + 2:
        cause = f"Only {counted(int(identified.sum()), 'period')} can identify {listed(names)}"
        raise EstimationError(
            f"{cause}, with {counted(assets.assets.count, 'asset')}.", mend="Use more assets or fewer terms."
        )
    thin = has_betas & ~identified[periods.values]
    losses = [(lacking, ~has_betas), (f"in {counted(int((~identified).sum()), 'period')} with too few assets", thin)]
    is_wide = len(design.equation.outcomes) > 1
    notes = [
        f"{counted(int(lost.sum()), 'asset-period')} dropped: {cause}."
        for cause, lost in losses
        if is_wide and lost.any()
    ]

    slopes, present = slopes[identified], present[identified]
    units, series = PeriodUnits(assets.panel, assets.period_codes[present]), assets.factors[:, present]
    premia, sandwich = mean_over_periods(slopes, units)
    priced = slice(int(has_intercept), has_intercept + len(factors))
    gaps, of_gaps = mean_over_periods(slopes[:, priced] - series.T, units)
    if own["shanken"]:
        spread, fixed = np.atleast_2d(np.cov(series)), np.zeros((len(names), len(names)))
        inflation, fixed[priced, priced] = (
            premia[priced] @ np.linalg.solve(spread, premia[priced]),
            spread / len(slopes),
        )
        sandwich = replace(sandwich, adjust=functools.partial(_shanken, inflation, fixed))
        of_gaps = replace(of_gaps, adjust=functools.partial(_shanken, inflation, 0.0))
    grs, grs_notes = assets.grs()
    return Estimate(
        "Two-pass factor model",
        names,
        premia,
        sandwich,
        assets.sample if is_wide else assets.sample.without(*losses),
        {"periods": len(slopes), "assets": assets.assets.count, "r2": float(np.nanmean(sections.r2()[identified]))},
        {"periods": "Periods (T)", "assets": "Assets", "r2": "Average R²" if has_intercept else "Average raw R²"},
        [*assets.notes, *notes, *grs_notes],
        tables={"periods": pd.DataFrame(slopes, units.index(), names), "betas": betas, "alphas": alphas},
        plots={"sml": _security_market_line, "periods": over_time},
        error_prefix="Fama-MacBeth" + " with Shanken's correction" * own["shanken"],
        facts={
            "Betas": f"rolling, over the {own['window']} periods before" if own["window"] else "from the full sample",
            "Factor means": ", ".join(
                f"{name} {mean:.5g}" for name, mean in zip(factor_names, series.mean(axis=1), strict=True)
            ),
        },
        observations=int(periods.sizes[identified].sum()),
        tests=_hypotheses,
        tests_slopes=False,
        details=_Details(pd.Series(series.mean(axis=1), factor_names), gaps, of_gaps, grs),
    )


def _regressors(
    design: Design, assets: Assets, betas: pd.DataFrame, alphas: pd.DataFrame
) -> tuple[dict[str, Floats], str]:
    """The second pass's regressors for each cell, and why a cell may lack them."""
    own = design.settings.own
    if own["window"] is None:
        if own["min"] is not None:
            raise SpecError("`min` belongs with `window`.", mend="Write `window=60, min=24`.")
        *loadings, idio = np.take(np.vstack([betas.T, alphas["idio"]]), assets.assets.values, axis=1)
        lacking = "the asset has too few periods for its betas"
    else:
        fewest = fewest_periods(own["window"], own["min"], betas.shape[1])
        timeline = Timeline(assets.panel.period_ticks[assets.period_codes[assets.periods]], assets.assets)
        *loadings, idio = rolling_regressions(timeline, assets.columns(), own["window"], fewest)
        lacking = f"the asset has under {fewest} of the {own['window']} periods before"
    regressors = dict(zip(betas.columns, loadings, strict=True))
    for extra in own["extra"]:
        if extra == "beta2":
            names = ["beta2"] if len(loadings) == 1 else [f"beta2[{name}]" for name in betas.columns]
            regressors |= {name: loading**2 for name, loading in zip(names, loadings, strict=True)}
        elif extra == "idio":
            regressors["idio"] = idio
        elif len(design.equation.outcomes) > 1:
            raise SpecError("A characteristic needs long data: a row for each asset and period.", extra.span)
        else:
            regressors[label(extra)] = assets.sample.numbers(extra)[assets.rows]
    return regressors, lacking


def _shanken(inflation: float, of_factors: Matrix | float, matrix: Matrix) -> Matrix:
    return (1 + inflation) * (matrix - of_factors) + of_factors


def _hypotheses(result: Result) -> dict[str, Test]:
    details, found, tests = result.estimation.details, result.covariance, {}
    if "Intercept" in result.estimation.names:
        tests["zero_intercept"] = wald(
            "The intercept is zero", result.estimation.coefficients[:1], found.matrix[:1, :1], found.df
        )
    of_gaps = covariance(details.of_gaps, result.design.settings.errors, list(details.factor_means.index))
    hypothesis = "The premium is the factor's mean" if len(details.gaps) == 1 else "The premia are the factors' means"
    tests["premia_are_means"] = wald(hypothesis, details.gaps, of_gaps.matrix, of_gaps.df)
    return tests | ({"grs": details.grs} if details.grs else {})


def _security_market_line(result: Result) -> list[Chart]:
    """Mean returns against beta; with several factors, against what the betas predict."""
    betas, means, premia = result.betas().dropna(), result.estimation.details.factor_means, result.coef()
    earned, intercept = result.alphas()["mean"][betas.index], premia.get("Intercept", 0.0)
    texts = list(map(str, betas.index)) if len(betas) <= 25 else []
    mark = "dots" if len(betas) <= 100 else "cloud"
    if len(means) > 1:
        predicted = betas @ means
        ends = [min(predicted.min(), earned.min()), max(predicted.max(), earned.max())]
        series = [
            Series("dashes", ends, ends, label="Theory: no alpha", colour=-1),
            Series(mark, predicted, earned, texts=texts),
        ]
        return [Chart("Earned against predicted", "Betas times factor means", "Mean excess return", series)]
    beta = betas.iloc[:, 0]
    grid = np.linspace(min(0, beta.min()), 1.1 * max(1, beta.max()), 50)
    fitted = intercept + premia[beta.name] * grid + premia.get("beta2", 0.0) * grid**2
    if others := [name for name in premia.index if name not in ("Intercept", "beta2", beta.name)]:
        fitted += earned.mean() - np.interp(beta, grid, fitted).mean()  # the other terms, at their average
    series = [
        Series(mark, beta, earned, texts=texts),
        Series("line", grid, fitted, label="Fitted" + f", at average {listed(others)}" * bool(others), colour=1),
        Series("dashes", grid, means.iloc[0] * grid, label="Theoretical", colour=-1),
    ]
    return [Chart("Security market line", f"Beta on {beta.name}", "Mean excess return", series)]


def _read_extras(option: Option, rule: OptionRule) -> tuple[str | Node, ...]:
    return tuple(label(node) if node in (Name("beta2"), Name("idio")) else node for node in rule.expressions(option))


register(
    Estimator(
        name="capm",
        title="Two-pass factor model",
        usage="capm(ret ~ mkt, rf=rf)",
        fit=fit,
        options=(
            OptionRule("rf", "rf=RF", "the riskless rate, to subtract from the assets' returns", read_expression),
            flag("shanken", True, "correct the errors for the betas being estimated"),
            OptionRule("extra", "extra=[beta2, idio, size]", "further terms of the second pass", _read_extras, ()),
            whole_number("window", 60, 3, "roll the betas over this many earlier periods"),
            whole_number("min", 24, 3, "the fewest of those periods that give a beta"),
            *standard("iid", "nw"),
        ),
        needs=Needs(panel=None, joint_outcomes=True),
    )
)
