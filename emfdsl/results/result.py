"""The Result that every estimator returns."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from emfdsl.compiler.design import Design
from emfdsl.errors import EmfError, SpecError, listed
from emfdsl.inference.covariance import Covariance, covariance
from emfdsl.inference.tests import Test, critical_value, two_sided_pvalues, wald
from emfdsl.language.nodes import label
from emfdsl.language.options import OptionRule, read_options
from emfdsl.language.parser import parse_items
from emfdsl.language.spec import Spec, as_option
from emfdsl.numerics.jit import Array
from emfdsl.results import pictures
from emfdsl.results.about import About, Statistic
from emfdsl.results.charts import Chart
from emfdsl.results.estimate import Estimate, RowFit
from emfdsl.results.summary import summarise

if TYPE_CHECKING:
    from emfdsl.report.drawing import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A fitted model. It never changes: each method returns something new."""

    # What estimators and post-estimation build on; not part of the users' interface.
    design: Design
    estimation: Estimate
    covariance: Covariance
    _rules: tuple[OptionRule, ...]  # the options that its estimator takes
    name: str = ""

    @classmethod
    def of(cls, design: Design, estimate: Estimate, rules: tuple[OptionRule, ...], name: str = "") -> "Result":
        return cls(design, estimate, covariance(estimate.sandwich, design.settings.errors, estimate.names), rules, name)

    @property
    def spec(self) -> Spec:
        """The spec of this one model."""
        return self.design.spec

    @property
    def nobs(self) -> int:
        """The number of observations."""
        return len(self.estimation.sample) if self.estimation.observations is None else self.estimation.observations

    @property
    def notes(self) -> list[str]:
        """Each row and column that was dropped, with its reason, and whatever else was decided for the user."""
        design, estimate = self.design, self.estimation
        panel = design.scope.panel_was_inferred and design.panel_text()
        inferred = [f"The panel was inferred from the data: {panel}."] if panel else []
        read = design.scope.notes_on(design.nodes)
        return [*estimate.sample.notes(), *estimate.notes, *self.covariance.notes, *inferred, *read]

    @property
    def about(self) -> About:
        """What summaries and tables say of the model beside its coefficients."""
        design, estimate, found = self.design, self.estimation, self.covariance
        prefix = estimate.error_prefix
        return About(
            title=estimate.title,
            outcome=listed((label(outcome) for equation in design.equations for outcome in equation.outcomes), most=3),
            group=design.group and f"{design.settings.by} = {design.group}",
            panel=design.panel_text(),
            weights=label(design.settings.weights) if design.settings.weights else "",
            effects=dict(estimate.effects),
            facts={name: text for name, text in estimate.facts.items() if text},
            errors=", ".join(
                filter(None, [prefix, "" if prefix and found.description == "iid" else found.description])
            ),
            clusters=dict(found.clusters),
            df=found.df,
            level=design.settings.level,
            rows=len(estimate.sample),
            ledger=estimate.sample.ledger,
            statistics=tuple(Statistic(name, text, estimate.statistics[name]) for name, text in estimate.shown.items()),
        )

    def named(self, name: str) -> "Result":
        """The same result under the name that tables and plots show."""
        return replace(self, name=name)

    def noting(self, *notes: str) -> "Result":
        """The same result with more notes."""
        return replace(self, estimation=replace(self.estimation, notes=[*self.estimation.notes, *notes]))

    def coef(self) -> pd.Series:
        """The coefficients."""
        return self._by_name(self.estimation.coefficients, "estimate")

    def se(self) -> pd.Series:
        """The standard errors."""
        return self._by_name(self._errors, "se")

    def tstat(self) -> pd.Series:
        """The t (or z) statistics."""
        return self._by_name(self._statistics, "statistic")

    def pvalue(self) -> pd.Series:
        """The two-sided p-values."""
        return self._by_name(two_sided_pvalues(self._statistics, self.covariance.df), "pvalue")

    def vcov(self) -> pd.DataFrame:
        """The coefficients' covariance."""
        return pd.DataFrame(self.covariance.matrix, self.estimation.names, self.estimation.names, copy=True)

    def confint(self, level: float | None = None) -> pd.DataFrame:
        """Confidence intervals, by default at the spec's level."""
        level = self.design.settings.level if level is None else level
        if not 0 < level < 1:
            raise SpecError(f"A confidence level lies between 0 and 1, such as 0.95, not {level}.")
        centre, reach = self.estimation.coefficients, critical_value(level, self.covariance.df) * self._errors
        return pd.DataFrame({"lower": centre - reach, "upper": centre + reach}, self.estimation.names)

    def tidy(self) -> pd.DataFrame:
        """One row for each coefficient: estimate, se, statistic, pvalue, lower, upper."""
        return pd.concat([self.coef(), self.se(), self.tstat(), self.pvalue(), self.confint()], axis=1)

    def glance(self) -> pd.Series:
        """The statistics of the whole model."""
        statistics = {"nobs": self.nobs, **self.estimation.statistics, "df": self.covariance.df}
        for name, test in self._tests.items():
            statistics |= {name: test.statistic, f"{name}_pvalue": test.pvalue}
        return pd.Series(statistics, dtype=float)

    def tests(self) -> dict[str, Test]:
        """The tests that the summary prints, by their names in `glance()`."""
        return {name: test for name, test in self._tests.items() if not math.isnan(test.statistic)}

    def fitted(self) -> pd.Series:
        """The fitted values of the rows used, on the table's own index."""
        return self._rows("fitted values").fitted()

    def resid(self) -> pd.Series:
        """The residuals of the rows used, on the table's own index."""
        return self._rows("residuals").residuals()

    def fixef(self) -> dict[str, pd.Series]:
        """The absorbed effects' values, by effect and level."""
        return self._rows("single value for each effect").effects()

    def periods(self) -> pd.DataFrame:
        """Each period's coefficients in a Fama-MacBeth regression."""
        return self._table("periods", "fm(y ~ x)")

    def betas(self) -> pd.DataFrame:
        """Each asset's or portfolio's betas on the factors, over the full sample."""
        return self._table("betas", "capm(ret ~ mkt)")

    def alphas(self) -> pd.DataFrame:
        """Each asset's alpha, with its error, R², residual variance and mean return."""
        return self._table("alphas", "capm(ret ~ mkt)")

    def portfolios(self) -> pd.DataFrame:
        """Each sorted portfolio's return in each period."""
        return self._table("portfolios", "sorts(ret ~ signal)")

    def correlations(self) -> pd.DataFrame:
        """The correlations of a system's least-squares residuals."""
        return self._table("correlations", "sur(y1 ~ x, y2 ~ z)")

    def with_errors(self, errors: str) -> "Result":
        """The same fit under other standard errors, such as `"cluster(firm)"`."""
        options = [as_option(item) for item in parse_items(errors)]
        read_options(options, self._rules, self.spec.estimator or "ols")
        setting = {rule.name: rule.setting for rule in self._rules}
        for option in options:
            if setting[option.name] not in ("errors", "level"):
                mend = "Put it in the spec, and fit again."
                raise SpecError(f"`{option}` belongs to the fit, not to its errors.", option.span, mend)
        replaced = {setting[option.name] for option in options}
        spec = self.spec.with_options(
            [*(each for each in self.spec.options if setting[each.name] not in replaced), *options]
        )
        settings = read_options(spec.options, self._rules, spec.estimator or "ols")
        return Result.of(replace(self.design, spec=spec, settings=settings), self.estimation, self._rules, self.name)

    @property
    def plot_kinds(self) -> list[str]:
        """The plots of this model, the default first."""
        return list(self._plots)

    def plot(
        self, kind: str | None = None, labels: Mapping[str, str] | None = None, title: str | None = None
    ) -> "Figure":
        """The picture that suits the model, or another of `plot_kinds`, as a matplotlib figure."""
        from emfdsl.report.plots import plot

        return plot(self, kind=kind, labels=labels, title=title)

    def charts(self, kind: str) -> list[Chart]:
        """What a plot shows, as plain values."""
        return self._plots[kind](self)

    def summary(self) -> str:
        """The printed result."""
        return summarise(self).text()

    def to_dict(self) -> dict[str, Any]:
        """The result as plain JSON values; what is undefined is None."""
        tidy = self.tidy().rename(columns={"estimate": "coef"})
        return {
            "spec": str(self.spec),
            **({"name": self.name} if self.name else {}),
            "estimator": self.estimation.title,
            "nobs": self.nobs,
            **{column: _plain(values) for column, values in tidy.items()},
            "level": self.design.settings.level,
            "errors": self.about.errors,
            "effects": dict(self.estimation.effects),
            "glance": _plain(self.glance()),
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return summarise(self).html()

    @property
    def _errors(self) -> Array:
        return np.sqrt(np.maximum(np.diag(self.covariance.matrix), 0))

    @property
    def _statistics(self) -> Array:
        with np.errstate(all="ignore"):  # a perfect fit has no error
            return self.estimation.coefficients / self._errors

    @functools.cached_property
    def _tests(self) -> dict[str, Test]:
        estimate, found = self.estimation, self.covariance
        own = estimate.tests(self) if estimate.tests else {}
        slopes = [j for j, name in enumerate(estimate.names) if name.rpartition("::")[2] != "Intercept"]
        if not slopes or not estimate.tests_slopes:
            return own
        joint = wald(
            "All slopes are zero", estimate.coefficients[slopes], found.matrix[np.ix_(slopes, slopes)], found.df
        )
        return {"chi2" if math.isinf(found.df) else "f": joint, **own}

    @property
    def _plots(self) -> dict[str, Callable[["Result"], list[Chart]]]:
        of_rows = {"residuals": pictures.residuals} if self.estimation.rows else {}
        return {**self.estimation.plots, "coefficients": pictures.coefficients, **of_rows}

    def _by_name(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values, self.estimation.names, name=name, copy=True)

    def _rows(self, what: str) -> RowFit:
        if self.estimation.rows is None:
            raise EmfError(f"This model ({self.estimation.title}) has no {what}.")
        return self.estimation.rows

    def _table(self, name: str, example: str) -> pd.DataFrame:
        if name not in self.estimation.tables:
            raise EmfError(
                f"This model ({self.estimation.title}) has no `{name}()`.", mend=f"It belongs to `{example}`."
            )
        return self.estimation.tables[name].copy()


def _plain(values: pd.Series) -> dict[str, float | None]:
    return {str(name): float(value) if math.isfinite(value) else None for name, value in values.items()}
