"""The methods of Result that only some estimators provide. On any other model, each says where it belongs."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from emfdsl.errors import EmfError
from emfdsl.inference.tests import Test
from emfdsl.results.estimate import Estimate
from emfdsl.results.origin import recorded

if TYPE_CHECKING:
    from emfdsl.results.result import Result

_ARIMA = "arima(y ~ 1, order=[1, 1, 1])"
_DID = "did(y ~ treated)"
_INSTRUMENTED = "y ~ x | d ~ z"
_DISCONTINUITY = "rd(y ~ score, cutoff=0)"
_POWER = "power(effect=0.5, power=0.8)"


class ParticularMethods:
    estimation: Estimate

    def periods(self) -> pd.DataFrame:
        """Each period's coefficients in a Fama-MacBeth regression."""
        return self._own("periods", "fm(y ~ x)")()

    def betas(self) -> pd.DataFrame:
        """Each asset's or portfolio's betas on the factors, over the full sample."""
        return self._own("betas", "capm(ret ~ mkt)")()

    def alphas(self) -> pd.DataFrame:
        """Each asset's alpha, with its error, R², residual variance and mean return."""
        return self._own("alphas", "capm(ret ~ mkt)")()

    def portfolios(self) -> pd.DataFrame:
        """Each sorted portfolio's return in each period."""
        return self._own("portfolios", "sorts(ret ~ signal)")()

    def correlations(self) -> pd.DataFrame:
        """The correlations of a system's least-squares residuals."""
        return self._own("correlations", "sur(y1 ~ x, y2 ~ z)")()

    def groups(self) -> pd.DataFrame:
        """Each group's size, mean and spread, with the mean's own interval."""
        return self._own("groups", "ttest(y ~ g)")()

    def effect_sizes(self) -> pd.DataFrame:
        """Cohen's d and Hedges' g of a t test, or each term's η² and ω² in an analysis of variance."""
        return self._own("effect_sizes", "anova(y ~ g)")()

    def designs(self) -> pd.DataFrame:
        """Each experiment of a power calculation, with all that was given and found."""
        return self._own("designs", _POWER)()

    def savings(self) -> pd.DataFrame:
        """The experiment's size after each change that would shrink it."""
        return self._own("savings", _POWER)()

    @recorded
    def first_stage(self, endogenous: str | None = None) -> "Result":
        """An instrumented regressor's regression on the instruments and controls."""
        return self._own("first_stage", _INSTRUMENTED)(endogenous)

    @recorded
    def reduced_form(self) -> "Result":
        """The outcome's regression on the instruments and controls."""
        return self._own("reduced_form", _INSTRUMENTED)()

    def anderson_rubin(self, level: float | None = None) -> pd.DataFrame:
        """The confidence set that holds however weak the instruments: one row for each of its intervals."""
        return self._own("anderson_rubin", _INSTRUMENTED)(level)

    def iv_checks(self, endogenous: str | None = None) -> pd.DataFrame:
        """An instrumented regressor's slope by OLS, 2SLS, LIML and the strongest instrument alone."""
        return self._own("iv_checks", _INSTRUMENTED)(endogenous)

    def forecast(self, steps: int, new: object = None, level: float | None = None) -> pd.DataFrame:
        """The next `steps` periods' fit, se, lower and upper, by date. `new` holds the regressors' future values."""
        return self._own("forecast", _ARIMA)(steps, new, level)

    def ljung_box(self, lags: int | None = None) -> Test:
        """Test that an ARIMA model leaves no autocorrelation in its residuals, up to `lags`."""
        return self._own("ljung_box", _ARIMA)(lags)

    def candidates(self) -> pd.DataFrame:
        """The AICc of each model that the automatic choice of orders tried, the best first."""
        return self._own("candidates", "arima(y ~ 1, order=auto)")()

    @recorded
    def aggregate(self, kind: str = "event") -> "Result":
        """A treatment's effects by "event" time, "group", "calendar" period or in "cells"; or their "simple" mean."""
        return self._own("aggregate", _DID)(kind)

    def bands(self, level: float | None = None) -> pd.DataFrame:
        """Intervals that cover all of an aggregation's effects at once; by default the event study's."""
        return self._own("bands", _DID)(level)

    def diagnostics(self) -> pd.DataFrame:
        """Every test of a regression's assumptions that applies to it, in one table."""
        return self._diagnostic("diagnostics")()

    def breusch_pagan(self, studentize: bool = True) -> Test:
        """Test that the errors' variance does not change with the regressors."""
        return self._diagnostic("breusch_pagan")(studentize)

    def white(self) -> Test:
        """Test that the errors' variance does not change with the regressors, their squares or their products."""
        return self._diagnostic("white")()

    def breusch_godfrey(self, lags: int = 1) -> Test:
        """Test that the errors are unrelated to those of the last `lags` periods."""
        return self._diagnostic("breusch_godfrey")(lags)

    def durbin_watson(self, alternative: str = "positive") -> Test:
        """Test against `positive`, `negative` or `two-sided` correlation with the last period's error."""
        return self._diagnostic("durbin_watson")(alternative)

    def reset(self, power: int = 3) -> Test:
        """Ramsey's test that powers of the fitted values, up to `power`, add nothing."""
        return self._diagnostic("reset")(power)

    def jarque_bera(self) -> Test:
        """Test that the errors have the normal distribution's skewness and kurtosis."""
        return self._diagnostic("jarque_bera")()

    def vif(self) -> pd.Series:
        """How many times collinearity multiplies each slope's variance."""
        return self._diagnostic("vif")()

    @recorded
    def odds_ratios(self) -> "Result":
        """A logit's coefficients as odds ratios, or a Poisson's as rate ratios, each tested against one."""
        return self._own("odds_ratios", "logit(y ~ x)")()

    @recorded
    def rate_ratios(self) -> "Result":
        """A Poisson's coefficients as rate ratios, each tested against one."""
        return self._own("rate_ratios", "poisson(y ~ x)")()

    def classification(self, threshold: float = 0.5) -> pd.DataFrame:
        """Actual against predicted outcomes, where a probability from `threshold` up predicts success."""
        return self._own("classification", "logit(y ~ x)")(threshold)

    def roc(self) -> pd.DataFrame:
        """The rates of false and true positives at each threshold."""
        return self._own("roc", "logit(y ~ x)")()

    def density_test(self, bw: float | Sequence[float] | None = None) -> Test:
        """Test that the score's density has no jump at the cutoff, as it would if scores were manipulated."""
        return self._own("density_test", _DISCONTINUITY)(bw)

    def densities(self, bw: float | Sequence[float] | None = None) -> pd.DataFrame:
        """The score's density just below and just above the cutoff, as `density_test` estimates it."""
        return self._own("densities", _DISCONTINUITY)(bw)

    def sensitivity(self, bandwidths: float | Sequence[float] | None = None) -> pd.DataFrame:
        """A discontinuity or kink at other bandwidths: by default from half to twice its own."""
        return self._own("sensitivity", _DISCONTINUITY)(bandwidths)

    def placebo_cutoffs(self, cutoffs: float | Sequence[float] | None = None) -> pd.DataFrame:
        """The outcome's jump or kink where there should be none: by default at each side's quartiles."""
        return self._own("placebo_cutoffs", _DISCONTINUITY)(cutoffs)

    def _diagnostic(self, name: str) -> Callable[..., Any]:
        if name not in self.estimation.methods:
            raise EmfError(
                f"`{name}()` examines one least-squares regression, which this model ({self.estimation.title}) is not.",
                hint="It belongs to `y ~ x`, with or without effects and weights, and to the panel estimators.",
            )
        return self._own(name, "y ~ x")

    def _own(self, name: str, example: str) -> Callable[..., Any]:
        estimate = self.estimation
        if name in estimate.tables:
            return estimate.tables[name].copy
        if name not in estimate.methods:
            raise EmfError(f"This model ({estimate.title}) has no `{name}()`.", hint=f"It belongs to `{example}`.")
        return functools.partial(estimate.methods[name], self)
