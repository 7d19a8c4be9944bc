"""Each period's regression of returns on betas, across assets."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from emfdsl.compiler.design import Design
from emfdsl.errors import EstimationError, SpecError, counted, listed
from emfdsl.estimators.pricing.assets import Assets
from emfdsl.estimators.pricing.factors import is_common
from emfdsl.estimators.pricing.first_pass import FirstPass
from emfdsl.language.nodes import Node, label
from emfdsl.numerics.by_group import regress_runs
from emfdsl.numerics.codes import compacted
from emfdsl.numerics.jit import Array, Floats, Matrix, Rows
from emfdsl.numerics.timeline import fewest_periods, rolling_regressions


@dataclass(frozen=True)
class SecondPass:
    names: list[str]
    slopes: Matrix  # periods by coefficients
    periods: Rows  # those that identify the slopes, among the assets' own
    r2: float  # the average
    losses: list[tuple[str, Array]]  # the cells left out, by cause
    observations: int
    regressor_means: pd.DataFrame  # by asset, over the cells used
    return_means: pd.Series

    @classmethod
    def of(cls, design: Design, assets: Assets, first: FirstPass) -> "SecondPass":
        loadings, idio, lacking = _loadings(design, assets, first)
        has_betas, has_intercept = np.isfinite(idio), design.equation.terms.intercept
        if not has_betas.any():
            raise EstimationError(
                f"No asset has betas: each has {lacking}.", hint="Use a longer sample, or lower `min`."
            )
        regressors = loadings | _extras(design, assets, loadings, idio)
        names = ["Intercept"] * has_intercept + list(regressors)

        periods, present = compacted(np.where(has_betas, assets.periods, -1), len(assets.period_codes))
        matrix = np.take([*regressors.values(), assets.returns], periods.order(), axis=1)
        fits = regress_runs(matrix, periods.starts(), has_intercept)
        slopes = np.column_stack([fits.intercepts, fits.slopes]) if has_intercept else fits.slopes
        identified = ~np.isnan(slopes).any(axis=1)
        _refuse_too_few(int(identified.sum()), len(loadings) + 2, names, int(periods.sizes.max()))

        used = has_betas & identified[periods.values]
        thin = f"in {counted(int((~identified).sum()), 'period')} with too few assets, or too little variation"
        losses = [(f"the asset has {lacking}", ~has_betas), (thin, has_betas & ~used)]
        regressor_means, return_means = _means_by_asset(assets, regressors, used)
        r2 = float(np.nanmean(fits.r2()[identified]))
        return cls(
            names=names,
            slopes=slopes[identified],
            periods=present[identified],
            r2=r2,
            losses=losses,
            observations=int(used.sum()),
            regressor_means=regressor_means,
            return_means=return_means,
        )


def _loadings(design: Design, assets: Assets, first: FirstPass) -> tuple[dict[str, Floats], Floats, str]:
    """Each cell's betas and residual variance, and what an asset lacks where they are missing."""
    window, names = design.settings.own["window"], list(first.betas)
    if window is None:
        *betas, idio = np.take(np.vstack([first.betas.T, first.alphas["idio"]]), assets.assets.values, axis=1)
        lacking = first.lacking
    else:
        fewest = fewest_periods(window, design.settings.own["min"], len(names))
        *betas, idio = rolling_regressions(assets.timeline(), assets.columns(), window, fewest)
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
