"""What an estimator returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import pandas as pd

from emfdsl.compiler.sample import Sample
from emfdsl.inference.averages import Gradients
from emfdsl.inference.covariance import Covariance, covariance
from emfdsl.inference.sandwich import Sandwich
from emfdsl.inference.tests import Test
from emfdsl.language.options import VcovSpec
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.results.charts import Chart
from emfdsl.results.index import Index
from emfdsl.results.reference import Reference

if TYPE_CHECKING:
    from emfdsl.results.result import Result


class RowFit(Protocol):
    """A model's account of each row, on the caller's own index."""

    def fitted(self) -> pd.Series: ...

    def residuals(self) -> pd.Series: ...

    def effects(self) -> dict[str, pd.Series]: ...


@dataclass(frozen=True)
class Findings:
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
    """One fit, before its errors are chosen. Each function of a `Result` is called only when it is needed."""

    title: str
    names: list[str]
    coefficients: Array
    sandwich: Sandwich
    sample: Sample  # the rows that were used in the end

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
    derivation: Derivation | None = None
    reference: Reference = field(default_factory=Reference)

    # What it says of rows.
    rows: RowFit | None = None
    indices: tuple[Index, ...] = ()  # how each equation predicts its outcome

    # What depends on the errors, and so is worked out anew after `with_errors`.
    tests: Callable[["Result"], dict[str, Test]] | None = None
    tests_slopes: bool = True  # whether "all slopes are zero" means anything
    findings: Callable[["Result"], Findings] | None = None
    # What `tidy()`, the summary and tables show in place of the coefficients. With no `estimate`, it holds F tests.
    listing: Callable[["Result"], pd.DataFrame] | None = None

    # Those of `ParticularMethods` that it has, by name. A table is ready, so on partitions it never needs the rows.
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    methods: dict[str, Callable[..., Any]] = field(default_factory=dict)
    # Its own plots by kind, the one that suits it first.
    plots: dict[str, Callable[["Result"], list[Chart]]] = field(default_factory=dict)
    details: Any = None  # whatever its own functions need

    @property
    def has_errors(self) -> bool:
        return not self.sandwich.is_calculated

    def covariance(self, errors: VcovSpec) -> Covariance:
        if self.derivation:
            return self.derivation.covariance(self.derivation.source.covariance(errors), errors).naming(self.names)
        if self.own_covariance:
            return self.own_covariance(errors)
        return covariance(self.sandwich, errors, self.names)
