"""The two-pass test of a factor model (Fama and MacBeth, 1973).

Long or wide returns take one shape. The first pass gives each asset's betas and the GRS test, and the second each
period's slopes on the betas. Their means are the premia, whose errors take Shanken's (1992) correction.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import INTERCEPT, Column
from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import encode
from emfdsl.data.panel import Panel
from emfdsl.data.table import as_table
from emfdsl.errors import DataError, EstimationError, SpecError, counted, listed
from emfdsl.estimators.factors import (
    PERFECT_FIT,
    FactorChecks,
    by_period,
    grs_test,
    is_common,
    plain_terms,
    refuse_collinear,
    refuse_mixed_rate,
)
from emfdsl.estimators.linear.regression import regress
from emfdsl.estimators.linear.workspace import Workspace, refuse_extreme
from emfdsl.estimators.periods import PeriodUnits, average_r2, mean_over_periods, means_at, over_time, present_periods
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.expressions.scope import Scope
from emfdsl.inference.covariance import Covariance, covariance
from emfdsl.inference.sandwich import Sandwich
from emfdsl.inference.tests import Test
from emfdsl.language.nodes import Name, Node, chain, label
from emfdsl.language.options import (
    RESAMPLED,
    OptionRule,
    Settings,
    VcovSpec,
    choice,
    flag,
    read_expression,
    standard,
    whole_number,
)
from emfdsl.language.spec import Option, Spec
from emfdsl.language.terms import Grouping
from emfdsl.numerics.aggregates import REGRESSION, Reduction
from emfdsl.numerics.by_group import regress_runs
from emfdsl.numerics.codes import Codes, compacted
from emfdsl.numerics.jit import Array, Floats, Ints, Matrix, Rows
from emfdsl.numerics.timeline import Timeline, Window, fewest_periods, periods_for
from emfdsl.postestimation.charts import Chart, Series
from emfdsl.postestimation.estimate import Estimate
from emfdsl.results.result import Result, own_table


def fit(design: Design) -> Estimate:
    """The two-pass test: each asset's betas over time, then their premia across assets, period by period.

    Data is long, with a panel, or wide, with a column for each asset: `capm(cols("S?V?") ~ mkt, rf=rf)`.
    """
    own, factors = design.settings.own, plain_terms(design.equation.terms, "factor")
    if not factors:
        raise SpecError("`capm` needs at least one factor.", design.spec.span, "Write `capm(ret ~ mkt)`.")
    factor_names, assets = list(map(label, factors)), Assets.of(design, factors)
    first = FirstPass.of(assets, factor_names, None if own["window"] else own["min"])
    second = SecondPass.of(design, assets, first)
    units = PeriodUnits(assets.panel, assets.period_codes[second.periods])
    premia = Premia.of(second, assets.factors[:, second.periods], factor_names, units, own["shanken"])
    grs, grs_notes = first.grs(assets)
    slopes = pd.DataFrame(second.slopes, units.index(), second.names)
    market_line = partial(_security_market_line, second.regressor_means, second.return_means, premia.factor_means)
    r2_label = "Average R²" if design.equation.terms.intercept else "Average raw R²"
    estimate = Estimate(
        title="Two-pass factor model",
        names=second.names,
        coefficients=premia.coefficients,
        sandwich=premia.sandwich,
        refitting=units.refitting(partial(_refitted, design, assets, first, second)),
        sample=assets.sample if assets.is_wide else assets.sample.without(*second.dropped),
        statistics={"periods": len(second.periods), "assets": len(second.return_means), "r2": second.r2},
        shown={"periods": "Periods (T)", "assets": "Assets", "r2": r2_label},
        notes=[*_dropped_cells(design, assets, second), *grs_notes],
        tables={"periods": slopes, "betas": first.betas, "alphas": first.alphas},
        plots={"sml": market_line, "periods": over_time},
        error_prefix="Fama-MacBeth with Shanken's correction" if own["shanken"] else "Fama-MacBeth",
        facts={
            "Betas": f"rolling, over the {own['window']} periods before" if own["window"] else "from the full sample",
            "Factor means": ", ".join(f"{name} {mean:.5g}" for name, mean in premia.factor_means.items()),
        },
        observations=second.observations,
        tests=partial(premia.tests, grs),
        tests_slopes=False,
    )
    return _with_one_cross_section(estimate, design, second, premia, grs) if own["second"] == "means" else estimate


def _with_one_cross_section(
    by_period: Estimate, design: Design, second: "SecondPass", premia: "Premia", grs: Test | None
) -> Estimate:
    """The second pass as Lintner (1965) ran it, and textbooks do."""
    found = second.on_means(design)
    return replace(
        by_period,
        names=found.names,
        coefficients=found.coefficients,
        sandwich=found.sandwich,
        own_covariance=partial(_across_assets, found, premia.sandwich),
        statistics=by_period.statistics | {name: found.statistics[name] for name in ("r2", "adj_r2", "sigma")},
        shown=by_period.shown | {"r2": found.shown["r2"]},
        notes=by_period.notes + found.notes,
        tables={name: table for name, table in by_period.tables.items() if name != "periods"},
        plots={"sml": by_period.plots["sml"]},
        error_prefix="across assets",
        facts=by_period.facts | {"Second pass": "one cross-section of mean returns, with the betas taken as known"},
        observations=len(second.return_means),
        tests=lambda result: {"grs": grs} if grs else {},
    )


def _across_assets(found: Estimate, of_periods: Sandwich, errors: VcovSpec) -> Covariance:
    """Clusters are asked for only beneath a resampling, which is of periods."""
    if errors.kind == "nw":
        raise SpecError("One cross-section has no time for `nw`.", errors.span, "Remove `second=means`.")
    return covariance(of_periods, errors, found.names) if errors.clusters else found.covariance(errors)


def _refitted(
    design: Design, assets: "Assets", first: "FirstPass", second: "SecondPass", places: Rows
) -> dict[str, float]:
    """Both passes, on some of the periods. Rolling betas stay as they were."""
    own = design.settings.own
    if not own["window"]:
        assets = assets.in_periods(second.periods[places])
        second = SecondPass.of(design, assets, FirstPass.of(assets, list(first.betas), own["min"]))
        places = np.arange(len(second.periods))
    if own["second"] == "periods":
        return means_at(second.slopes, second.names, places)
    found = second.on_means(design)
    return dict(zip(found.names, found.coefficients, strict=True))


@dataclass(frozen=True)
class Assets:
    """Long or wide returns in one shape: a cell for each asset and period that has a return."""

    sample: Sample
    rows: Rows  # each cell's place in the sample
    assets: Codes
    names: pd.Index
    periods: Ints  # each cell's column of `factors`
    period_codes: Rows  # of those columns, in the panel
    panel: Panel
    returns: Floats  # in excess of `rf`
    factors: Matrix  # factors by periods
    is_wide: bool

    @classmethod
    def of(cls, design: Design, factors: list[Node]) -> "Assets":
        outcomes = design.equation.outcomes
        is_wide = len(outcomes) > 1
        panel = _clock_of_wide(design) if is_wide else _panel_of_long(design)
        sample = _placed(design.sample, panel)
        periods, period_codes = present_periods(sample, panel)
        series = by_period(sample, periods, factors, "A characteristic goes in `extra=[...]`, or in `fm(...)`.")
        refuse_collinear(series)
        returns = np.array([sample.numbers(outcome) for outcome in outcomes])
        columns, rows = np.nonzero(np.isfinite(returns))
        cells, cell_periods = returns[columns, rows], periods.values[rows]
        with np.errstate(invalid="ignore"):  # a wide row may have no return at all
            average = np.bincount(cell_periods, cells, periods.count) / np.bincount(cell_periods, None, periods.count)
        by_factor = dict(zip(factors, series, strict=True))
        FactorChecks(design, panel, period_codes, average, by_factor, _as_terms).refuse_mismatches()
        if (riskless := design.settings.own["rf"]) is not None:
            rates = sample.numbers(riskless)[rows]
            refuse_mixed_rate(design, panel, cells, rates)
            cells -= rates
        if is_wide:
            assets, present = compacted(columns, len(outcomes))
            names = pd.Index([label(outcomes[j]) for j in present], name="asset")
        else:
            entity = Grouping(design.scope.panel_keys[:1])
            assets, names = sample.codes(entity), sample.levels(entity)
        return cls(
            sample=sample,
            rows=rows,
            assets=assets,
            names=names,
            periods=cell_periods,
            period_codes=period_codes,
            panel=panel,
            returns=cells,
            factors=series,
            is_wide=is_wide,
        )

    def in_periods(self, chosen: Rows) -> "Assets":
        """A period that is chosen twice becomes two."""
        periods = Codes(self.periods, np.bincount(self.periods, minlength=len(self.period_codes)))
        order, starts = periods.order(), periods.starts()
        cells = np.concatenate([order[starts[period] : starts[period + 1]] for period in chosen])
        assets, present = compacted(self.assets.values[cells], self.assets.count)
        return replace(
            self,
            rows=self.rows[cells],
            assets=assets,
            names=self.names[present],
            periods=np.repeat(np.arange(len(chosen), dtype=np.int32), periods.sizes[chosen]),
            period_codes=self.period_codes[chosen],
            returns=self.returns[cells],
            factors=self.factors[:, chosen],
        )

    def columns(self) -> Matrix:
        """The factors and then the return, for each cell."""
        return np.vstack([np.take(self.factors, self.periods, axis=1), self.returns])

    def timeline(self) -> Timeline:
        return Timeline(self.panel.period_ticks[self.period_codes[self.periods]], self.assets)

    def balanced(self, chosen: Array) -> tuple[Matrix, Matrix]:
        """The chosen assets' returns, and the factors, over the periods that all of those assets have."""
        cells, count = chosen[self.assets.values], int(chosen.sum())
        shared = np.bincount(self.periods[cells], minlength=len(self.period_codes)) == count
        cells &= shared[self.periods]
        rows, columns = np.cumsum(chosen) - 1, np.cumsum(shared) - 1
        returns = np.empty((count, int(shared.sum())))
        returns[rows[self.assets.values[cells]], columns[self.periods[cells]]] = self.returns[cells]
        return returns, self.factors[:, shared]


def _as_terms(factors: Sequence[Node]) -> str:
    return f"~ {chain('+', factors)}"


def _placed(sample: Sample, panel: Panel) -> Sample:
    """The rows that have an asset and a period."""
    keys = [panel.time, panel.entity] if panel.entity else [panel.time]
    sample = sample.without(*(("the asset or the time is missing", sample.take(key.codes.values) < 0) for key in keys))
    panel.refuse_repeats(sample.rows)
    return sample


def _panel_of_long(design: Design) -> Panel:
    panel = design.scope.panel("`capm` on one column of returns")
    if not panel.entity:
        hint = 'Name a column for each, `capm(cols("ret_*") ~ mkt)`, or add `panel(asset, time)`.'
        raise DataError("`capm` needs several assets.", hint=hint)
    return panel


def _clock_of_wide(design: Design) -> Panel:
    scope, settings = design.scope, design.settings
    if len(settings.panel) == 2:
        hint = "Write `time(date)`, not `panel(...)`."
        raise DataError("With a column for each asset, a row is a period.", hint=hint)
    try:
        panel = scope.panel("`capm`")
    except DataError:
        if scope.declared_panel_keys or settings.own["window"] is not None or settings.errors.kind == "nw":
            raise
        return Panel(None, encode(np.arange(len(scope.table))), "", "row")  # the periods' order does not matter
    return Panel(None, panel.time, "", panel.time_name)


@dataclass(frozen=True)
class FirstPass:
    """Each asset's own regression on the factors; NaN where its periods cannot give betas."""

    betas: pd.DataFrame
    alphas: pd.DataFrame  # with the regression's other statistics
    lacking: str  # what the assets without betas have

    @classmethod
    def of(cls, assets: Assets, factor_names: list[str], fewest: int | None) -> "FirstPass":
        sizes, parameters = assets.assets.sizes, len(factor_names) + 1
        fewest = periods_for(len(factor_names), fewest)
        with np.errstate(over="ignore", invalid="ignore"):
            fits = regress_runs(np.take(assets.columns(), assets.assets.order(), axis=1), assets.assets.starts())
        means = fits.moments.extent.mean[:, -1].copy()
        refuse_extreme(means)
        usable = np.where((sizes < fewest) | np.isnan(fits.intercepts), np.nan, 1.0)
        variance, r2 = fits.residual_squares / (usable * (sizes - parameters)), fits.r2() * usable
        error = np.sqrt(variance * fits.intercept_multipliers())
        statistics = {
            "alpha": fits.intercepts * usable,
            "se": error,
            "statistic": fits.intercepts / np.where(r2 < 1 - PERFECT_FIT, error, np.nan),  # an asset may be a factor
            "r2": r2,
            "idio": variance,
            "mean": means,
            "periods": sizes,
        }
        betas = pd.DataFrame(fits.slopes * usable[:, None], assets.names, factor_names)
        lacking = f"under {fewest} periods"
        if np.isnan(usable[sizes >= fewest]).any():
            lacking += ", or periods in which a factor is constant or a combination of the others"
        return cls(betas, pd.DataFrame(statistics, assets.names), lacking)

    def grs(self, assets: Assets) -> tuple[Test | None, list[str]]:
        """Gibbons, Ross and Shanken (1989), over the periods that all assets with betas have; and notes on it."""
        returns, factors = assets.balanced(self.alphas["alpha"].notna().to_numpy())
        return grs_test(returns, factors, len(assets.period_codes), "asset")


def _security_market_line(
    regressors: pd.DataFrame, earned: pd.Series, factor_means: pd.Series, result: Result
) -> list[Chart]:
    """Each asset's mean return against its mean beta; with several factors, against what its betas predict."""
    if len(factor_means) > 1:
        return [_earned_against_predicted(regressors[factor_means.index] @ factor_means, earned)]
    beta, premia = regressors.iloc[:, 0], result.coef()
    others = regressors.iloc[:, 1:].drop(columns="beta2", errors="ignore").mean()
    level = premia.get("Intercept", 0.0) + others @ premia[others.index]
    grid = np.linspace(min(0, beta.min()), 1.1 * max(1, beta.max()), 50)
    fitted = level + premia[beta.name] * grid + premia.get("beta2", 0.0) * grid**2
    series = [
        _assets(beta, earned),
        Series("line", grid, fitted, label="Fitted, at average extras" if len(others) else "Fitted", colour=1),
        Series("dashes", grid, factor_means.iloc[0] * grid, label="Theoretical", colour=-1),
    ]
    return [Chart("Security market line", f"Beta on {beta.name}", "Mean excess return", series)]


def _earned_against_predicted(predicted: pd.Series, earned: pd.Series) -> Chart:
    ends = [min(predicted.min(), earned.min()), max(predicted.max(), earned.max())]
    series = [Series("dashes", ends, ends, label="Theory: no alpha", colour=-1), _assets(predicted, earned)]
    return Chart("Earned against predicted", "Betas times factor means", "Mean excess return", series)


def _assets(x: pd.Series, y: pd.Series) -> Series:
    names = list(map(str, x.index)) if len(x) <= 25 else []
    return Series("dots" if len(x) <= 100 else "cloud", x, y, texts=names)


@dataclass(frozen=True)
class SecondPass:
    """Each period's regression of returns on betas, across assets."""

    names: list[str]
    slopes: Matrix  # periods by coefficients
    periods: Rows  # those that identify the slopes, among the assets' own
    r2: float  # the average
    dropped: list[tuple[str, Array]]  # the cells left out, by cause
    observations: int
    regressor_means: pd.DataFrame  # by asset, over the cells used
    return_means: pd.Series

    @classmethod
    def of(cls, design: Design, assets: Assets, first: FirstPass) -> "SecondPass":
        loadings, idio, lacking = _loadings(design, assets, first)
        has_betas, has_intercept = np.isfinite(idio), design.equation.terms.intercept
        if not has_betas.any():
            hint = "Use a longer sample, or lower `min`."
            raise EstimationError(f"No asset has betas: each has {lacking}.", hint=hint)
        regressors = loadings | _extras(design, assets, loadings, idio)
        names = ["Intercept", *regressors] if has_intercept else list(regressors)

        periods, present = compacted(np.where(has_betas, assets.periods, -1), len(assets.period_codes))
        matrix = np.take([*regressors.values(), assets.returns], periods.order(), axis=1)
        fits = regress_runs(matrix, periods.starts(), has_intercept)
        slopes = np.column_stack([fits.intercepts, fits.slopes]) if has_intercept else fits.slopes
        identified = ~np.isnan(slopes).any(axis=1)
        _refuse_too_few(int(identified.sum()), len(loadings) + 2, names, int(periods.sizes.max()))

        used = has_betas & identified[periods.values]
        thin = f"in {counted(int((~identified).sum()), 'period')} with too few assets, or too little variation"
        dropped = [(f"the asset has {lacking}", ~has_betas), (thin, has_betas & ~used)]
        regressor_means, return_means = _means_by_asset(assets, regressors, used)
        return cls(
            names=names,
            slopes=slopes[identified],
            periods=present[identified],
            r2=average_r2(fits.r2()[identified]),
            dropped=dropped,
            observations=int(used.sum()),
            regressor_means=regressor_means,
            return_means=return_means,
        )

    def on_means(self, design: Design) -> Estimate:
        """One regression of the assets' mean returns on their mean regressors."""
        outcome, has_intercept = Name("(mean return)"), design.equation.terms.intercept
        table = as_table(self.regressor_means.assign(**{outcome.name: self.return_means}).reset_index(drop=True))
        columns = [Column.of(Name(name)) for name in self.regressor_means]
        workspace = Workspace(Sample(Scope(table), unit="asset"), (), None, has_intercept)
        return regress("", workspace, outcome, [INTERCEPT, *columns] if has_intercept else columns)


def _loadings(design: Design, assets: Assets, first: FirstPass) -> tuple[dict[str, Floats], Floats, str]:
    """Each cell's betas and residual variance, and what an asset lacks where they are missing."""
    window, names = design.settings.own["window"], list(first.betas)
    if window is None:
        *betas, idio = np.take(np.vstack([first.betas.T, first.alphas["idio"]]), assets.assets.values, axis=1)
        lacking = first.lacking
    else:
        fewest = fewest_periods(window, design.settings.own["min"], len(names))
        slopes_and_sigma = (*range(len(names)), len(names) + 1)
        regression = Reduction(REGRESSION, tuple(assets.columns()), slopes_and_sigma, fewest)
        *betas, sigma = regression.by_window(assets.timeline(), Window(-window, -1))
        idio = sigma**2
        lacking = f"under {fewest} of the {window} periods before"
    return dict(zip(names, betas, strict=True)), idio, lacking


def _extras(design: Design, assets: Assets, loadings: dict[str, Floats], idio: Floats) -> dict[str, Floats]:
    extras: dict[str, Floats] = {}
    for extra in design.settings.own["extra"]:
        if extra == "beta2":
            extras |= {f"beta2[{name}]" if len(loadings) > 1 else "beta2": beta**2 for name, beta in loadings.items()}
        elif extra == "idio":
            extras["idio"] = idio
        else:
            extras[label(extra)] = _characteristic(extra, assets)
    if clashes := [name for name in extras if name in (*loadings, "Intercept")]:
        raise SpecError(f"Two coefficients would be called `{clashes[0]}`.", hint="Rename that column.")
    return extras


def _characteristic(node: Node, assets: Assets) -> Floats:
    if assets.is_wide:
        raise SpecError("A characteristic needs long data: a row for each asset and period.", node.span)
    values = assets.sample.numbers(node)
    if is_common(values, assets.sample.labels(assets.panel.periods).codes):
        cause = f"`{label(node)}` is the same for all assets in a period, so it is no characteristic."
        raise EstimationError(cause, node.span, "A factor goes after the `~`, and not in `extra`.")
    return values[assets.rows]


def _refuse_too_few(periods: int, needed: int, names: list[str], most_assets: int) -> None:
    if periods >= needed:
        return
    cause = f"The second pass needs {needed} periods that identify {listed(names)}, and has {periods}."
    if most_assets < len(names):
        raise EstimationError(cause, hint=f"That takes {len(names)} assets, and no period has over {most_assets}.")
    raise EstimationError(cause, hint="Use a longer sample, or leave out a term that the others determine.")


def _means_by_asset(assets: Assets, regressors: dict[str, Floats], used: Array) -> tuple[pd.DataFrame, pd.Series]:
    owners, present = compacted(assets.assets.values[used], assets.assets.count)

    def means(values: Floats) -> pd.Series:
        return pd.Series(np.bincount(owners.values, values[used]) / owners.sizes, assets.names[present])

    return pd.DataFrame({name: means(values) for name, values in regressors.items()}), means(assets.returns)


@dataclass(frozen=True)
class Premia:
    coefficients: Array
    sandwich: Sandwich
    factor_means: pd.Series
    gaps: Array  # each premium less its factor's mean
    of_gaps: Sandwich

    @classmethod
    def of(cls, second: SecondPass, factors: Matrix, names: list[str], units: PeriodUnits, shanken: bool) -> "Premia":
        """`factors` has the second pass's periods."""
        priced = [second.names.index(name) for name in names]
        means, sandwich = mean_over_periods(second.slopes, units)
        gaps, of_gaps = mean_over_periods(second.slopes[:, priced] - factors.T, units)
        if shanken:
            refuse_collinear(factors)
            spread, of_factors = np.atleast_2d(np.cov(factors)), np.zeros((len(means), len(means)))
            of_factors[np.ix_(priced, priced)] = spread / len(second.periods)
            inflation = float(means[priced] @ np.linalg.solve(spread, means[priced]))
            sandwich = replace(sandwich, adjust=partial(_shanken, inflation, of_factors))
            of_gaps = replace(of_gaps, adjust=partial(_shanken, inflation, 0.0))  # the factors' own noise has cancelled
        return cls(means, sandwich, pd.Series(factors.mean(axis=1), names), gaps, of_gaps)

    def tests(self, grs: Test | None, result: Result) -> dict[str, Test]:
        found, tests = result.covariance, {}
        if result.design.equation.terms.intercept:
            tests["zero_intercept"] = found.of(slice(1)).test("The intercept is zero", self.coefficients[:1])
        of_gaps = covariance(self.of_gaps, result.design.settings.errors.analytic, list(self.factor_means.index))
        hypothesis = "The premium is the factor's mean" if len(self.gaps) == 1 else "The premia are the factors' means"
        tests["premia_are_means"] = of_gaps.test(hypothesis, self.gaps)
        return tests | {"grs": grs} if grs else tests


def _shanken(inflation: float, of_factors: Matrix | float, matrix: Matrix) -> Matrix:
    corrected = (1 + inflation) * (matrix - of_factors) + of_factors
    if (np.diag(corrected) < 0).any():
        cause = "Shanken's correction gives a negative variance: a premium varies far less than its factor."
        raise EstimationError(cause, hint="Write `shanken=false`, or leave out `nw`.")
    return corrected


def _dropped_cells(design: Design, assets: Assets, second: SecondPass) -> list[str]:
    """A wide row holds many returns, so the sample's count of dropped rows cannot hold these."""
    if not assets.is_wide:
        return []
    missing = len(assets.sample) * len(design.equation.outcomes) - len(assets.returns)
    counts = [("the return is missing", missing), *((cause, int(lost.sum())) for cause, lost in second.dropped)]
    return [f"{counted(count, 'asset-period')} dropped: {cause}." for cause, count in counts if count]


def _read_extras(option: Option, rule: OptionRule) -> tuple[str | Node, ...]:
    return tuple(label(node) if node in (Name("beta2"), Name("idio")) else node for node in rule.expressions(option))


def _describe(spec: Spec, settings: Settings) -> dict[str, str]:
    if settings.own["second"] == "means" and settings.own["window"]:
        raise SpecError("One cross-section needs one beta for each asset.", spec.span, "Remove `window`.")
    return {}


def _equation(written: Written, settings: Settings) -> str:
    returns = f"{written.outcome} − {settings.own['rf']}" if settings.own["rf"] else written.outcome
    first = written.index("ε", intercept="α[i]", term="β{j}[i]·{name}")
    if settings.own["second"] == "means":
        means = written.index(
            "(extra terms) + η" if settings.own["extra"] else "η", intercept="λ0", term="λ{j}·β{j}[i]"
        )
        return f"{returns} = {first}, for each asset i\nmean({returns}) = {means}, across assets"
    rest = "(extra terms) + η" if settings.own["extra"] else "η"
    second = written.index(rest, intercept="λ0[t]", term="λ{j}[t]·β{j}[i]")
    return f"{returns} = {first}, for each asset i\n{returns} = {second}, in each period t"


register(
    Estimator(
        name="capm",
        title="Two-pass factor model",
        usage="capm(ret ~ mkt, rf=rf)",
        fit=fit,
        options=(
            OptionRule("rf", "rf=RF", "the riskless rate, to subtract from the assets' returns", read_expression),
            flag("shanken", True, "leave out the errors' correction for estimated betas"),
            OptionRule("extra", "extra=[beta2, idio, size]", "further terms of the second pass", _read_extras, ()),
            whole_number("window", 60, 3, "roll the betas over this many earlier periods"),
            whole_number("min", 24, 3, "the fewest periods that give a beta"),
            choice("second", ("periods", "means"), "a cross-section in each period, or one of mean returns"),
            *standard("iid", "robust", "nw", *RESAMPLED),
        ),
        needs=Needs(panel=None, joint_outcomes=True),
        plots=("sml", "periods"),
        equation=_equation,
        describe=_describe,
    )
)
own_table("betas", "Each asset's or portfolio's betas on the factors, over the full sample.", "`capm(ret ~ mkt)`")
own_table("alphas", "Each asset's alpha, with its error, R², residual variance and mean return.", "`capm(ret ~ mkt)`")
