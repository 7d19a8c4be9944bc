"""What an estimator returns, and the table of coefficients that it makes once its errors are chosen."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import AnySample
from emfdsl.errors import EmfError, EstimationError, SpecError
from emfdsl.inference.averages import Gradients
from emfdsl.inference.covariance import Covariance, covariance, without
from emfdsl.inference.resampling import (
    ByDowndating,
    ByRefitting,
    Refits,
    Refitting,
    clusters_of,
    on_drawn_rows,
    resampled,
)
from emfdsl.inference.sandwich import Sandwich
from emfdsl.inference.tests import TabulatedTest, Test, critical_value, two_sided_pvalues
from emfdsl.inference.wild import PValueCurve, WildBootstrap
from emfdsl.language.options import VcovSpec
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.numerics.threads import serial_blas
from emfdsl.postestimation.charts import Chart
from emfdsl.postestimation.index import LinearPredictor

_MOST_KEPT = 200  # curves, each of which holds five numbers for every draw


class RowFit(Protocol):
    """A model's account of each row, on the caller's own index."""

    def fitted(self) -> Any:
        """A Series, or a table with a column for each equation or level."""

    def residuals(self) -> Any: ...

    def effects(self) -> dict[str, pd.Series]: ...


_COLUMNS = pd.Index(["estimate", "se", "statistic", "pvalue", "lower", "upper"])


@dataclass(frozen=True)
class Extras:
    """What an estimator adds once the errors are chosen."""

    statistics: dict[str, float] = field(default_factory=dict)  # for `glance()`
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # for the summary, by title
    lines: list[str] = field(default_factory=list)  # for the summary, beneath its tests
    notes: list[str] = field(default_factory=list)


class Derivation(NamedTuple):
    """Coefficients that are functions of another estimate's."""

    source: "Estimate"
    jacobian: Matrix
    gradients: Gradients | None = None  # where they are averages of its predictions or slopes

    def covariance(self, found: Covariance, errors: VcovSpec) -> Covariance:
        """From the source's."""
        if self.gradients:
            return self.gradients.covariance(found, self.source.sandwich, errors)
        return found.mapped(self.jacobian)


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """One fit, before its errors are chosen. Its functions are given the `Result`, and only when they are needed."""

    title: str
    names: list[str]
    coefficients: Array
    sandwich: Sandwich
    sample: AnySample  # the rows that were used in the end

    auxiliary: int = 0  # the last so many are parameters such as σ, whose names start with a slash
    hides_auxiliary: bool = False  # it is the same model without them, as users see it

    # What is said of the fit.
    statistics: dict[str, float] = field(default_factory=dict)  # for `glance()`
    shown: dict[str, str] = field(default_factory=dict)  # the labels of those that summaries and tables print
    notes: list[str] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)  # lines for the head of the summary
    effects: dict[str, int] = field(default_factory=dict)  # each absorbed effect's number of groups
    observations: int | None = None  # where they are not the sample's rows
    error_prefix: str = ""  # what the errors are errors of, where they are not a regression's

    # Inference, where it is not the sandwich's with a t or normal distribution.
    own_covariance: Callable[[VcovSpec], Covariance] | None = None
    resamples_from_sandwich: bool = False  # as refits can give errors where its own covariance has none
    refitting: Refitting | None = None  # for the jackknife and the bootstrap, where it is not plain least squares
    refit: Callable[[Design], "Estimate"] | None = None  # what made it from its design, for other rows or conventions
    derivation: Derivation | None = None
    reference: "TestDistribution" = field(default_factory=lambda: TestDistribution())

    # What it says of rows.
    rows: RowFit | None = None
    indices: tuple[LinearPredictor, ...] = ()  # how each equation predicts its outcome

    # What depends on the errors, and so is worked out anew after `with_errors`.
    tests: Callable[[Any], dict[str, Test]] | None = None
    tests_slopes: bool = True  # whether "all slopes are zero" means anything
    extras: Callable[[Any], Extras] | None = None
    # What `tidy()`, the summary and tables show in place of the coefficients. With no `estimate`, it holds F tests.
    listing: Callable[[Any], pd.DataFrame] | None = None

    # The declared methods that apply to it, by name. A table is ready, so it never needs the rows.
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    methods: dict[str, Callable[..., Any]] = field(default_factory=dict)
    # Its own plots by kind, the one that suits it first.
    plots: dict[str, Callable[[Any], list[Chart]]] = field(default_factory=dict)
    details: Any = None  # whatever its own functions need

    @property
    def has_errors(self) -> bool:
        return not self.sandwich.is_calculated

    def without_auxiliary(self) -> "Estimate":
        if not self.auxiliary:
            return self
        count = len(self.names) - self.auxiliary
        names, values, derivation = (
            self.names[:count],
            self.coefficients[:count],
            Derivation(self, np.eye(len(self.names))[:count]),
        )
        return replace(self, names=names, coefficients=values, auxiliary=0, hides_auxiliary=True, derivation=derivation)

    @functools.cached_property
    def _resampled(self) -> dict[VcovSpec, Covariance]:
        return {}

    def covariance(self, errors: VcovSpec, design: Design | None = None) -> Covariance:
        """With the `design`, it can be fitted again on other rows."""
        if self.derivation:
            source = self.derivation.source.covariance(errors, design)
            return self.derivation.covariance(source, errors).noting_missing_errors(self.names)
        if errors.resampling and errors not in self._resampled and (refits := self._refits(errors, design)):
            plain = replace(self, own_covariance=None) if self.resamples_from_sandwich else self
            self._resampled[errors] = resampled(refits, errors, plain.covariance(errors.analytic), self.names)
        if errors.resampling and errors in self._resampled:
            return self._resampled[errors]
        if self.own_covariance:
            return self.own_covariance(errors)
        return covariance(self.sandwich, errors, self.names)

    def _refits(self, errors: VcovSpec, design: Design | None) -> Refits | None:
        sandwich = self.sandwich
        if len(sandwich.frequencies) and not errors.clusters:
            cause = f"Under `frequencies`, `{errors.name}` takes clusters, and cannot draw a row's copies one by one."
            raise EstimationError(cause, errors.span, "Name a cluster, or use `robust`.")
        if sandwich.least_squares and not self.refitting:
            clusters = clusters_of(sandwich.units, len(sandwich.multiplier), errors)
            return ByDowndating(sandwich.least_squares, clusters, errors.name == "jackknife")
        refitting = self.refitting or (
            design and self.refit and on_drawn_rows(design, self.sample, self.names, self._refitted)
        )
        if not refitting:
            return None
        original = dict(zip(self.names, self.coefficients, strict=True))
        return ByRefitting(refitting, clusters_of(refitting.units, refitting.count, errors), original)

    def _refitted(self, design: Design) -> dict[str, float]:
        assert self.refit
        found = self.refit(design)
        return dict(zip(found.names, found.coefficients, strict=True))


@dataclass(frozen=True, eq=False, repr=False)
class Coefficients:
    """An estimate under one covariance: all that a test or an interval needs. `Fit` adds what is said of the model."""

    # What estimators and post-estimation build on; not part of the users' interface.
    design: Design
    estimation: Estimate
    covariance: Covariance

    def coef(self) -> pd.Series:
        """The coefficients."""
        return self._by_name(self.estimation.coefficients, "estimate")

    def se(self) -> pd.Series:
        """The standard errors."""
        self._require_errors()
        return self._by_name(self.covariance.se, "se")

    def tstat(self) -> pd.Series:
        """The t (or z) statistics."""
        return self._by_name(self.reference.statistics(self), "statistic")

    def pvalue(self) -> pd.Series:
        """The two-sided p-values."""
        return self._by_name(self.reference.pvalues(self), "pvalue")

    def vcov(self) -> pd.DataFrame:
        """The coefficients' covariance."""
        self._require_errors()
        matrix = without(self.covariance.matrix, np.isnan(self.covariance.se))
        return pd.DataFrame(matrix, self.estimation.names, self.estimation.names, copy=True)

    def confint(self, level: float | None = None) -> pd.DataFrame:
        """Confidence intervals, by default at the spec's level."""
        lower, upper = self.reference.bounds(self, self.level_of(level))
        return pd.DataFrame({"lower": lower, "upper": upper}, self.estimation.names)

    def coefficients(self) -> pd.DataFrame:
        """One row for each coefficient: estimate, se, statistic, pvalue, lower, upper."""
        if not self.estimation.has_errors:
            return self.coef().to_frame()
        reference = self.reference
        columns = [self.estimation.coefficients, self.covariance.se, reference.statistics(self)]
        columns += [reference.pvalues(self), *reference.bounds(self, self.level_of(None))]
        return pd.DataFrame(np.column_stack(columns), self._names.view(), _COLUMNS.view())

    def level_of(self, level: float | None) -> float:
        """The confidence level that was asked for, or else the spec's."""
        level = self.design.settings.level if level is None else level
        if not isinstance(level, float) or not 0 < level < 1:
            raise SpecError(f"A confidence level lies between 0 and 1, such as 0.95, not {level}.")
        return level

    @functools.cached_property
    def reference(self) -> "TestDistribution":
        self._require_errors()
        errors = self.design.settings.errors
        return WildDistribution.of(self.estimation, errors) if self.covariance.draws else self.estimation.reference

    def _require_errors(self) -> None:
        if not self.estimation.has_errors:
            cause = f"This result ({self.estimation.title}) is calculated, not estimated: it has no standard errors."
            raise EmfError(cause, hint="`coef()` and `tidy()` give its numbers.")

    @functools.cached_property
    def _names(self) -> pd.Index:
        """Slow to make, so it is made once. Tables take views, on which a caller may set a name."""
        return pd.Index(self.estimation.names)

    def _by_name(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values, self._names.view(), name=name, copy=True)


@dataclass(frozen=True)
class TestDistribution:
    """Where p-values and intervals come from: the t or normal distribution, unless a subclass says otherwise."""

    def statistics(self, result: Coefficients) -> Array:
        with np.errstate(all="ignore"):  # a perfect fit has no error
            return result.estimation.coefficients / result.covariance.se

    def pvalues(self, result: Coefficients) -> Array:
        return two_sided_pvalues(self.statistics(result), result.covariance.df)

    def bounds(self, result: Coefficients, level: float) -> tuple[Array, Array]:
        centre, reach = result.estimation.coefficients, self.multiple(result, level) * result.covariance.se
        return centre - reach, centre + reach

    def multiple(self, result: Coefficients, level: float) -> float:
        """How many standard errors an interval reaches on each side."""
        return critical_value(level, result.covariance.df)

    def test(self, result: Coefficients, hypothesis: str, values: Array, jacobian: Matrix) -> Test:
        """That some functions of the coefficients, which have these values and derivatives, are all zero."""
        return result.covariance.mapped(jacobian).test(hypothesis, values)

    def test_of_slopes(self, result: Coefficients, places: list[int]) -> Test:
        coefficients = result.estimation.coefficients
        return self.test(result, "All slopes are zero", coefficients[places], np.eye(len(coefficients))[places])


@dataclass(frozen=True, eq=False)
class WildDistribution(TestDistribution):
    """The wild cluster bootstrap. Coefficients that derive from a regression's are linear combinations of them.

    Where the estimate adjusts for a family of comparisons, it adjusts the t that each bootstrap p-value amounts to.
    """

    bootstrap: WildBootstrap
    combined: Matrix  # the result's coefficients by the regression's

    @classmethod
    def of(cls, estimate: Estimate, errors: VcovSpec) -> "WildDistribution":
        if estimate.derivation:
            combined, estimate = estimate.derivation.jacobian, estimate.derivation.source
        else:
            combined = np.eye(len(estimate.names))
        while estimate.derivation:
            combined, estimate = combined @ estimate.derivation.jacobian, estimate.derivation.source
        return cls(WildBootstrap(estimate.sandwich, errors), combined)

    def pvalues(self, result: Coefficients) -> Array:
        pairs = zip(self._curves(result), result.estimation.coefficients, strict=True)
        alone = np.array([curve.pvalue(gap) if curve and math.isfinite(gap) else math.nan for curve, gap in pairs])
        estimate, found = result.estimation, result.covariance
        if estimate.reference == TestDistribution():
            return alone
        equivalent = found.se * [critical_value(1 - max(pvalue, 1e-15), found.df) for pvalue in alone]
        return estimate.reference.pvalues(replace(result, estimation=replace(estimate, coefficients=equivalent)))

    def bounds(self, result: Coefficients, level: float) -> tuple[Array, Array]:
        if level not in self._reaches:
            multiple = result.estimation.reference.multiple(result, level)
            each = 1 - float(two_sided_pvalues(np.array(multiple), result.covariance.df))
            ends = [[x.reach(each, side) if x else math.nan for side in (-1, 1)] for x in self._curves(result)]
            self._reaches[level] = np.reshape(ends, (-1, 2)).T
        below, above = self._reaches[level]
        return result.estimation.coefficients - below, result.estimation.coefficients + above

    @serial_blas()
    def test(self, result: Coefficients, hypothesis: str, values: Array, jacobian: Matrix) -> Test:
        wald = super().test(result, hypothesis, values, jacobian)
        if math.isnan(wald.statistic):
            return wald
        if math.isnan(pvalue := self.bootstrap.joint_pvalue(jacobian @ self.combined, values)):
            return replace(wald, statistic=math.nan)
        name = f"wild bootstrap {wald.distribution}"
        return TabulatedTest(
            hypothesis,
            wald.statistic,
            wald.df,
            wald.df_denominator,
            name=name,
            probability=pvalue,
            draws=result.covariance.draws,
        )

    def _curves(self, result: Coefficients) -> Iterator[PValueCurve | None]:
        """None for a coefficient with no standard error."""
        for place, (row, error) in enumerate(zip(self.combined, result.covariance.se, strict=True)):
            if place in self._kept:
                yield self._kept[place]
                continue
            with serial_blas():
                curve = self.bootstrap.curve(row) if error > 0 and np.isfinite(row).all() else None
            if place < _MOST_KEPT:
                self._kept[place] = curve
            yield curve

    @functools.cached_property
    def _kept(self) -> dict[int, PValueCurve | None]:
        return {}

    @functools.cached_property
    def _reaches(self) -> dict[float, Matrix]:
        """By confidence level, as they are asked for."""
        return {}
