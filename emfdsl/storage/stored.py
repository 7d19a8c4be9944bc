"""A result that was read from a file or a pickle. It answers from its numbers whatever needs no rows.

For the rest, a pickle's model is fitted again from the recipe that it holds.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from emfdsl.api.fitting import Request
from emfdsl.compiler.compile import Compiler, Needs
from emfdsl.compiler.design import Design
from emfdsl.data.counts import from_records
from emfdsl.data.table import as_table
from emfdsl.errors import DataError, EmfError, counted
from emfdsl.inference.factored import Factored
from emfdsl.inference.identification import BlindSpot
from emfdsl.inference.sandwich import Sandwich
from emfdsl.inference.tests import TabulatedTest, Test
from emfdsl.language.options import Settings, VcovSpec
from emfdsl.language.spec import Spec, parse
from emfdsl.numerics.jit import Array, Rows
from emfdsl.postestimation.charts import Chart
from emfdsl.postestimation.estimate import Coefficients, Estimate, Extras, TestDistribution
from emfdsl.postestimation.fit import Overview
from emfdsl.report.numbers import significant
from emfdsl.results.record import Origin, Record, Step, StoredCovariance, lacks_matrix, no_covariances
from emfdsl.results.result import NoMethodError, Result, makes_result, members

_ROUNDING = 1e-6  # what iterations may differ by between machines and releases
_MOST_QUOTED = 3
_Error = TypeVar("_Error", bound=EmfError)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StoredResult(Result):
    """Its design has no rows. Where a pickle holds them, the model is fitted again when they are first needed."""

    record: Record
    recipe: Record | None = None
    refit: Callable[[], Result] | None = None
    # The names of those that the fitted result has.
    plots: Sequence[str] = ()
    methods: Sequence[str] = ()

    _INTERNAL = Result._INTERNAL | {"read", "record", "recipe", "refit", "plots", "methods"}

    @classmethod
    def read(cls, record: Record, tables: Mapping[str, pd.DataFrame] | None = None) -> "StoredResult":
        settings = Settings(level=float(record["level"]))
        (design,) = Compiler(as_table({}), {}).designs(parse(record["spec"]), settings, Needs(data=False))
        assert isinstance(design, Design)
        design.scope.table.counts = from_records(record.get("steps", ()))
        dropped = tuple((str(cause), int(count)) for cause, count in record["dropped"])
        sample = replace(design.sample, dropped_rows=dropped)
        table, tidy = _read_table(record["coefficients"]), record["tidy"] and _read_table(record["tidy"])
        tests = {name: read_test(test) for name, test in record["tests"].items()}
        further = {title: _read_table(each) for title, each in record["tables"].items()}
        estimate = Estimate(
            title=record["estimator"],
            names=list(table.index),
            coefficients=table["estimate"].to_numpy(float),
            sandwich=Sandwich.of_calculation(sample),
            sample=sample,
            statistics={name: _read_number(value) for name, value in record["statistics"].items()},
            shown=dict(record["labels"]),
            notes=list(record["notes"]),
            facts=dict(record["facts"]),
            effects=dict(record["effects"]),
            observations=int(record["nobs"]),
            tests=lambda _: tests,
            tests_slopes=False,
            extras=lambda _: Extras(tables=further, lines=list(record["lines"])),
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
        return cls(design, estimate, estimate.covariance(VcovSpec()), (), name=record["name"], record=record)

    @property
    def notes(self) -> list[str]:
        estimate = self.estimation
        if estimate.derivation:
            return [*estimate.sample.notes(), *estimate.notes, *self.covariance.notes]
        return list(estimate.notes)

    @property
    def overview(self) -> Overview:
        return replace(super().overview, **{key: self.record[key] for key in ("outcome", "group", "weights", "rows")})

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
    def reference(self) -> TestDistribution:
        self._require_errors()
        return self.estimation.reference

    def in_memory(self, what: str = "This") -> Result:
        if self.refit is None:
            raise self._without_rows(EmfError, what)
        fitted = self.refit()
        return fitted if fitted.name == self.name else fitted.named(self.name)

    @property
    def plot_kinds(self) -> list[str]:
        return list(self.plots or ["coefficients"])

    def plot(self, kind: str | None = None, labels: Mapping[str, str] | None = None, title: str | None = None) -> Any:
        if self.refit is None and kind not in (None, "coefficients"):
            self.in_memory("Any plot but `coefficients`")
        return super().plot(kind, labels, title)

    def charts(self, kind: str) -> list[Chart]:
        return super().charts(kind) if kind == "coefficients" else self.in_memory(f"The plot `{kind}`").charts(kind)

    def _panel_text(self) -> str:
        return self.record["panel"]

    def _answer(self, step: Step, attempt: Callable[[], Any]) -> Any:
        """Its numbers serve for notes, ready tables, `test` and `estimate`. All else is asked of the fit."""
        refit, name = self.refit, step.method
        if name == "noting" and refit and self.recipe:
            recipe = self.recipe | {"steps": [*self.recipe["steps"], tuple(step)]}
            return replace(attempt(), recipe=recipe, refit=lambda: step.on(refit()))
        if name == "noting" or name in self.estimation.tables:
            return attempt()
        if name not in ("test", "estimate"):
            return step.on(self.in_memory(f"`{name}`"))
        if self.covariance.draws:
            return step.on(self.in_memory("The wild bootstrap"))
        if refit is None:
            return attempt()
        if name == "test":
            with contextlib.suppress(EmfError):  # the fit knows more, such as which pairs follow from others
                return attempt()
        return step.on(self.in_memory())

    @property
    def _own_methods(self) -> list[str]:
        return [*self.methods, *self.estimation.tables]

    def _refusal(self, name: str) -> NoMethodError:
        return super()._refusal(name) if self.refit else self._without_rows(NoMethodError, f"`{name}`")

    def _without_rows(self, kind: type[_Error], what: str) -> _Error:
        cause = f"{what} needs the model's rows, and this result was stored without them."
        return kind(cause, hint=f"Fit it again: emf.fit({str(self.spec)!r}, data).")

    def _recipe(self) -> Record | None:
        return self.recipe


@dataclass(frozen=True, eq=False)
class _AsStored(TestDistribution):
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


def _read_number(value: float | str | None) -> float:
    if isinstance(value, int):
        return value
    return math.nan if value is None else float(value)


def _read_table(record: Record) -> pd.DataFrame:
    columns = {name: np.array(list(map(_read_number, values))) for name, values in record["columns"].items()}
    return pd.DataFrame(columns, list(map(str, record["index"])))


def read_test(record: Record) -> Test:
    parts = (record["hypothesis"], _read_number(record["statistic"]), record["df"], float(record["df_denominator"]))
    if "distribution" not in record:
        return Test(*parts)
    pvalue = _read_number(record["pvalue"])
    return TabulatedTest(*parts, name=record["distribution"], probability=pvalue, draws=record["draws"])


def read_errors(record: Record, errors: Array) -> StoredCovariance:
    """`errors` are the standard errors."""
    count, matrix = len(errors), record["covariance"]
    return StoredCovariance(
        None if matrix is None else np.array(matrix, float).reshape(count, count),
        _read_number(record["df"]),
        record["description"],
        notes=tuple(record["notes"]),
        clusters=dict(record["clusters"]),
        draws=record["draws"],
        max_restrictions=_read_number(record["most_restrictions"]),
        classical=record["iid_factors"] and _read_factors(record["iid_factors"], count),
        factors=record["factors"] and _read_factors(record["factors"], count),
        undefined=np.isin(np.arange(count), record["undefined"]) if "undefined" in record else None,
        blind_spots=tuple(
            BlindSpot(**spot | {part: _read_factors(spot[part], count) for part in ("whole", "unseen")})
            for spot in record.get("blind_spots", ())
        ),
        standard_errors=errors,
    )


def _read_factors(record: Record, count: int) -> Factored:
    size = len(record["inner"])
    outer, inner = np.array(record["outer"], float), np.array(record["inner"], float)
    return Factored(outer.reshape(count, size), inner.reshape(size, size))


def refit(recipe: Record) -> Result:
    fitted = Request.of(recipe["spec"]).fit(_OneModel(recipe))
    result = fitted if isinstance(fitted, Result) else fitted[0]
    result.design.shared.clear()
    result = replace(result, origin=Origin((result.design,), is_narrowed=recipe["sample"] is not None))
    for method, arguments in recipe["steps"]:
        if not makes_result(members().get(method)):
            raise DataError(f"The pickle asks for `{method}`, which is no method that makes a result.")
        result = Step(method, arguments).on(result)
    return result


class _OneModel(Compiler):
    """Of the groups of `by` it compiles only the recipe's, on the rows that it had."""

    def __init__(self, recipe: Record) -> None:
        if absent := [name for name, function in recipe["functions"].items() if function is None]:
            hint = f"Give it again: emf.load(path, functions={{{absent[0]!r}: ...}})."
            raise DataError(f"The spec calls `{absent[0]}`, a function of your own.", hint=hint)
        super().__init__(recipe["table"], recipe["functions"], recipe.get("other_tables", {}).__getitem__)
        self._recipe = recipe

    def designs(self, spec: Spec, settings: Settings, needs: Needs) -> Iterator[Design]:
        recipe, compiled = self._recipe, self._recipe["table"].designs
        if (key := (recipe["spec"], *map(id, recipe["functions"].values()))) not in compiled:
            designs = super().designs(spec, settings, needs)
            compiled[key] = {each.group: each for each in designs if isinstance(each, Design)}
        if (design := compiled[key].get(recipe["group"])) is None:
            raise DataError(f"The group {recipe['group']} has no rows to fit.")
        yield design if recipe["sample"] is None else _narrowed(design, *recipe["sample"])


def _narrowed(design: Design, positions: Rows, dropped_rows: Sequence[tuple[str, int]]) -> Design:
    sample = design.sample.without(("outside the stored sample", ~np.isin(design.sample.positions, positions)))
    if len(sample) == len(positions):
        sample = replace(sample, dropped_rows=tuple(dropped_rows))
    return replace(design, any_sample=sample)


def refitted(stored: Result, release: str, fit: Callable[[], Result]) -> Result:
    """Today's result, with a note of what has changed; or else the stored numbers, with the reason."""
    try:
        result = fit().named(stored.name)
    except EmfError as error:
        reason = " ".join(filter(None, [error.cause, error.hint]))
        return stored.noting(f"These are the numbers that {release} stored. They cannot be found again: {reason}")
    return noting_changes(stored, result, f"corrections since {release} have")


def noting_changes(stored: Result, result: Result, cause: str) -> Result:
    if not (changes := list(_changes(stored, result))):
        return result
    if len(changes) > _MOST_QUOTED:
        changes[_MOST_QUOTED:] = [f"and {counted(len(changes) - _MOST_QUOTED, 'other number')}"]
    return result.noting(f"It was fitted again, and {cause} changed {'; '.join(changes)}.")


def _changes(old: Result, new: Result) -> Iterator[str]:
    if old.nobs != new.nobs:
        yield f"the observations from {old.nobs:,} to {new.nobs:,}"
    before, after = _numbers(old), _numbers(new)
    for name in before | after:
        if name not in before or name not in after:
            yield f"whether there is a coefficient `{name}`"
            continue
        (estimate, error), noise = before[name], 1e-3 * _ROUNDING * np.nan_to_num(before[name][1])
        yield from _change(f"the coefficient of `{name}`", estimate, after[name][0], noise)
        yield from _change(f"the standard error of `{name}`", error, after[name][1], 0)
    for name, value in old.estimation.statistics.items():
        if name in new.estimation.statistics:
            yield from _change(f"`{name}`", value, new.estimation.statistics[name], 1e-12)


def _numbers(result: Result) -> dict[str, tuple[float, float]]:
    pairs = zip(result.estimation.coefficients, result.covariance.se, strict=True)
    return dict(zip(result.estimation.names, pairs, strict=True))


def _change(what: str, old: float, new: float, noise: float) -> Iterator[str]:
    if not (math.isclose(old, new, rel_tol=_ROUNDING, abs_tol=noise) or (math.isnan(old) and math.isnan(new))):
        first, second = ("missing" if math.isnan(value) else significant(value, 7) for value in (old, new))
        yield f"{what} from {first} to {second}"
