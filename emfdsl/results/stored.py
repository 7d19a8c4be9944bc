"""A result that was read from a file or a pickle. It answers from its numbers whatever needs no rows."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from emfdsl.compiler.compile import Compiler, Needs
from emfdsl.compiler.design import Design
from emfdsl.data.table import as_table
from emfdsl.errors import EmfError
from emfdsl.inference.sandwich import Sandwich
from emfdsl.inference.tests import Test
from emfdsl.language.options import Settings, VcovSpec
from emfdsl.language.spec import parse
from emfdsl.numerics.jit import Array
from emfdsl.results import pictures
from emfdsl.results.about import About
from emfdsl.results.charts import Chart
from emfdsl.results.coefficients import Coefficients
from emfdsl.results.estimate import Estimate, Findings, RowFit
from emfdsl.results.record import Record, lacks_matrix, no_covariances, read_errors, read_number, read_table, read_test
from emfdsl.results.reference import Reference
from emfdsl.results.result import Result


@dataclass(frozen=True, eq=False)
class _AsStored(Reference):
    """The p-values and intervals that were stored, whichever way they were found."""

    table: pd.DataFrame
    level: float

    def statistics(self, result: Coefficients) -> Array:
        return self.table["statistic"].to_numpy()

    def pvalues(self, result: Coefficients) -> Array:
        return self.table["pvalue"].to_numpy()

    def bounds(self, result: Coefficients, level: float) -> tuple[Array, Array]:
        stored = self.table["lower"].to_numpy(), self.table["upper"].to_numpy()
        if level == self.level:
            return stored
        if np.allclose(super().bounds(result, self.level), stored, rtol=1e-12, atol=0, equal_nan=True):
            return super().bounds(result, level)
        assert isinstance(result, StoredResult)
        fitted = result.in_memory("An interval of this kind at another level")
        return fitted.reference.bounds(fitted, level)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StoredResult(Result):
    """Its design has no rows. Where a pickle holds them, the model is fitted again when they are first needed."""

    record: Record
    recipe: Record | None = None
    refit: Callable[[], Result] | None = None
    plots: Sequence[str] = field(default_factory=list)  # the kinds that the fitted result has

    @classmethod
    def read(cls, record: Record, tables: Mapping[str, pd.DataFrame] | None = None) -> "StoredResult":
        settings = Settings(level=float(record["level"]))
        (design,) = Compiler(as_table({}), {}).designs(parse(record["spec"]), settings, Needs(data=False))
        assert isinstance(design, Design)
        sample = replace(
            design.sample, dropped_rows=tuple((str(cause), int(count)) for cause, count in record["dropped"])
        )
        table, tidy = read_table(record["coefficients"]), record["tidy"] and read_table(record["tidy"])
        tests = {name: read_test(test) for name, test in record["tests"].items()}
        further = {title: read_table(each) for title, each in record["tables"].items()}
        estimate = Estimate(
            title=record["estimator"],
            names=list(table.index),
            coefficients=table["estimate"].to_numpy(float),
            sandwich=Sandwich.of_calculation(sample),
            sample=sample,
            statistics={name: read_number(value) for name, value in record["statistics"].items()},
            shown=dict(record["labels"]),
            notes=list(record["notes"]),
            facts=dict(record["facts"]),
            effects=dict(record["effects"]),
            observations=int(record["nobs"]),
            tests=lambda _: tests,
            tests_slopes=False,
            findings=lambda _: Findings(tables=further, lines=list(record["lines"])),
            listing=None if tidy is None else lambda _: tidy.copy(),
            tables=dict(tables or {}),
        )
        if record["errors"] is not None:
            covariance = read_errors(record["errors"], table["se"].to_numpy(float))
            estimate = replace(
                estimate,
                sandwich=Sandwich.without_scores(sample),
                own_covariance=lambda _: covariance,
                reference=_AsStored(table[["statistic", "pvalue", "lower", "upper"]], settings.level),
            )
        return cls(design, estimate, estimate.covariance(VcovSpec()), (), record["name"], record=record)

    @property
    def notes(self) -> list[str]:
        estimate = self.estimation
        if estimate.derivation:
            return [*estimate.sample.notes(), *estimate.notes, *self.covariance.notes]
        return list(estimate.notes)

    @property
    def about(self) -> About:
        return replace(super().about, **{key: self.record[key] for key in ("outcome", "group", "weights", "rows")})

    @functools.cached_property
    def omitted_levels(self) -> dict[str, tuple[str, str]]:
        if self.estimation.derivation:
            return {}
        return {name: (factor, level) for name, (factor, level) in self.record["omitted_levels"].items()}

    def vcov(self) -> pd.DataFrame:
        if not lacks_matrix(self.covariance):
            return super().vcov()
        if self.refit is None:
            raise no_covariances()
        return self.refit().vcov()

    @functools.cached_property
    def reference(self) -> Reference:
        self._require_errors()
        return self.estimation.reference

    def noting(self, *notes: str) -> Result:
        noted = replace(self, estimation=replace(self.estimation, notes=[*self.estimation.notes, *notes]))
        if (refit := self.refit) is None or self.recipe is None:
            return noted
        recipe = self.recipe | {"steps": [*self.recipe["steps"], ("noting", {"notes": notes})]}
        return replace(noted, recipe=recipe, refit=lambda: refit().noting(*notes))

    def in_memory(self, what: str = "This") -> Result:
        if self.refit is None:
            cause = f"{what} needs the model's rows, and this result was stored without them."
            raise EmfError(cause, hint=f"Fit it again: emf.fit({str(self.spec)!r}, data).")
        fitted = self.refit()
        return fitted if fitted.name == self.name else fitted.named(self.name)

    def predict(
        self, new: object = None, interval: str | None = None, level: float | None = None, scale: str | None = None
    ) -> Any:
        return self.in_memory("`predict`").predict(new, interval, level, scale)

    def test(self, restrictions: str | Sequence[str]) -> Test:
        if self.covariance.draws:
            return self.in_memory("The wild bootstrap").test(restrictions)
        try:
            return super().test(restrictions)
        except EmfError:
            if self.refit is None:
                raise
        return self.refit().test(restrictions)  # it knows more, such as which pairs follow from others

    def charts(self, kind: str) -> list[Chart]:
        return super().charts(kind) if kind == "coefficients" else self.in_memory(f"The plot `{kind}`").charts(kind)

    @property
    def plot_kinds(self) -> list[str]:
        return list(self.plots or ["coefficients"])

    def plot(self, kind: str | None = None, labels: Mapping[str, str] | None = None, title: str | None = None) -> Any:
        if self.refit is None and kind not in (None, "coefficients"):
            self.in_memory("Any plot but `coefficients`")
        return super().plot(kind, labels, title)

    @property
    def _plots(self) -> dict[str, Callable[[Result], list[Chart]]]:
        return {"coefficients": pictures.coefficients}

    def _panel_text(self) -> str:
        return self.record["panel"]

    def _able_to(self, method: str) -> Result:
        if method != "estimate":
            return self.in_memory(f"`{method}`")
        return self.in_memory("The wild bootstrap") if self.refit or self.covariance.draws else self

    def _rows(self, what: str) -> RowFit:
        return self.in_memory(f"Finding the {what}")._rows(what)

    def _diagnostic(self, name: str) -> Callable[..., Any]:
        return self.in_memory(f"`{name}`")._diagnostic(name)

    def _own(self, name: str, example: str) -> Callable[..., Any]:
        if name in self.estimation.tables:
            return super()._own(name, example)
        return self.in_memory(f"`{name}`")._own(name, example)

    def _recipe(self) -> Record | None:
        return self.recipe
