"""The methods of Result that predict, test and average, whatever the estimator."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from emfdsl.inference.tests import Test
from emfdsl.results.after import contrasts, hypotheses, margins, prediction, units
from emfdsl.results.after.arguments import At, Names
from emfdsl.results.after.tabulating import Asked

if TYPE_CHECKING:
    from emfdsl.results.result import Result


class PostEstimation:
    def predict(
        self, new: object = None, interval: str | None = None, level: float | None = None, scale: str | None = None
    ) -> Any:
        """The prediction for each row of `new`, or of the fitted table; missing where an input or level is unknown.

        `interval` is "confidence" or "prediction", and gives a table of fit, se, lower and upper. `scale` is "link"
        for the linear index, or "levels" for `y` itself where the outcome is `log(y)`.
        """
        return prediction.predict(self._result, new, interval, level, scale)

    def test(self, restrictions: str | Sequence[str]) -> Test:
        """A Wald test of restrictions on the coefficients, linear or not: `"x1 = x2, x3 = 0"`."""
        return hypotheses.test(self._result, restrictions)

    def estimate(self, expressions: str | Sequence[str]) -> "Result":
        """Functions of the coefficients, with delta-method errors: `"x1 + x2, ratio = x1 / x2"`."""
        return hypotheses.estimate(self._result, expressions)

    def margins(self, variables: Names = None, at: At = None, by: Names = None, scale: str | None = None) -> "Result":
        """Each variable's average effect, through every term that it enters; `at` given values, or `by` group."""
        return margins.margins(Asked(self._result, variables, at, by, scale))

    def elasticities(self, variables: Names = None, at: At = None, by: Names = None) -> "Result":
        """Each variable's average elasticity; for an outcome `log(y)`, that of `y`."""
        return margins.elasticities(Asked(self._result, variables, at, by, None))

    def means(self, variables: Names = None, at: At = None, by: Names = None, scale: str | None = None) -> "Result":
        """The average prediction if every row had each level of a factor, or the values in `at`."""
        return margins.means(Asked(self._result, variables, at, by, scale))

    def contrasts(
        self,
        factor: str,
        against: str = "reference",
        adjust: str = "none",
        at: At = None,
        by: Names = None,
        scale: str | None = None,
    ) -> "Result":
        """Each level's adjusted mean against the "reference" level's, the "previous" one's or their "mean"."""
        return contrasts.contrasts(Asked(self._result, factor, at, by, scale), against, adjust)

    def pairwise(
        self, factor: str, adjust: str = "tukey", at: At = None, by: Names = None, scale: str | None = None
    ) -> "Result":
        """Every pair of a factor's levels, adjusted by "tukey", "sidak", "bonferroni" or "none"."""
        return contrasts.contrasts(Asked(self._result, factor, at, by, scale), "each", adjust)

    def standardized(self) -> "Result":
        """The coefficients in standard deviations of their columns and of the outcome."""
        return units.standardized(self._result)

    @property
    def _result(self) -> "Result":
        return cast("Result", self)
