"""What an estimator returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import pandas as pd

from emfdsl.compiler.sample import Sample
from emfdsl.inference.covariance import Covariance, covariance
from emfdsl.inference.sandwich import Sandwich
from emfdsl.inference.tests import Test
from emfdsl.language.options import Errors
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


@dataclass(frozen=True)
class Estimate:
    title: str
    names: list[str]
    coefficients: Array
    sandwich: Sandwich
    sample: Sample  # the rows that were used in the end
    statistics: dict[str, float]  # for `glance()`
    shown: dict[str, str]  # the label of each statistic that summaries and tables print, by its name in `glance()`
    notes: list[str] = field(default_factory=list)
    effects: dict[str, int] = field(default_factory=dict)  # each absorbed effect's number of groups
    rows: RowFit | None = None
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # by the method of Result that gives them
    # Its own plots by kind, the one that suits it first.
    plots: dict[str, Callable[["Result"], list[Chart]]] = field(default_factory=dict)
    error_prefix: str = ""  # what the errors are errors of, where they are not a regression's
    facts: dict[str, str] = field(default_factory=dict)  # lines for the head of the summary
    observations: int | None = None  # where they are not the sample's rows
    tests: Callable[["Result"], dict[str, Test]] | None = None  # its own, made only when asked for
    tests_slopes: bool = True  # whether "all slopes are zero" means anything
    details: Any = None  # whatever its own tests and plots need
    findings: Callable[["Result"], Findings] | None = None  # made only when asked for
    methods: dict[str, Callable[..., Any]] = field(default_factory=dict)  # those of `ParticularMethods` that it has
    indices: tuple[Index, ...] = ()  # how each equation predicts its outcome
    reference: Reference = field(default_factory=Reference)
    derivation: Derivation | None = None
    # What `tidy()`, the summary and tables show in place of the coefficients. With no `estimate`, it holds F tests.
    listing: Callable[["Result"], pd.DataFrame] | None = None
    own_covariance: Callable[[Errors], Covariance] | None = None  # where the sandwich alone does not give it

    @property
    def has_errors(self) -> bool:
        return not self.sandwich.is_calculated

    def covariance(self, errors: Errors) -> Covariance:
        if self.derivation:
            return self.derivation.source.covariance(errors).mapped(self.derivation.jacobian)
        if self.own_covariance:
            return self.own_covariance(errors)
        return covariance(self.sandwich, errors, self.names)
