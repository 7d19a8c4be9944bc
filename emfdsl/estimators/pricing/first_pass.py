"""Each asset's own regression on the factors, and the test that all their alphas are zero."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from emfdsl.estimators.magnitudes import refuse_extreme
from emfdsl.estimators.pricing.assets import Assets
from emfdsl.estimators.pricing.factors import FactorModel, are_collinear
from emfdsl.inference.tests import Test, wald
from emfdsl.numerics.by_group import regress_runs
from emfdsl.numerics.timeline import periods_for

_PERFECT_FIT = 1e-12  # the share of an asset's variance that rounding can leave unexplained


@dataclass(frozen=True)
class FirstPass:
    """By asset; NaN where its periods cannot give betas."""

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
            "statistic": fits.intercepts / np.where(r2 < 1 - _PERFECT_FIT, error, np.nan),  # an asset may be a factor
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
        count, periods = returns.shape
        if (df := periods - count - len(factors)) <= 0:
            lack = f"{count:,} assets need over {count + len(factors):,} periods in common, and have {periods:,}"
            return None, [f"There is no GRS test: {lack}. Test portfolios instead."]
        if are_collinear(factors):
            return None, ["There is no GRS test: the factors are collinear in the periods that all assets have."]
        model = FactorModel.of(returns, factors)
        test = wald("All alphas are zero (GRS)", model.alphas, model.alpha_covariance(df), df)
        is_a_factor = (model.residuals.var(axis=1) <= _PERFECT_FIT * returns.var(axis=1)).any()
        if is_a_factor or np.isnan(test.statistic):
            return None, ["There is no GRS test: an asset is a combination of the factors and the other assets."]
        is_partial = periods < len(assets.period_codes)
        return test, [f"The GRS test uses the {periods:,} periods that all assets have."] if is_partial else []
