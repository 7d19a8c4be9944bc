"""A fitted model as a frozen value, which post-estimation, tables and plots read. `Result` is its public face."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeVar

import pandas as pd

from emfdsl.data.counts import RowCount
from emfdsl.errors import EmfError, SpecError, listed
from emfdsl.expressions.categorical import Contrast
from emfdsl.expressions.comparisons import notes_on
from emfdsl.inference.averages import Gradients
from emfdsl.inference.tests import Test
from emfdsl.language import limits
from emfdsl.language.nodes import Name, label
from emfdsl.language.options import VcovSpec
from emfdsl.language.spec import Spec
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.postestimation.charts import Chart
from emfdsl.postestimation.estimate import Coefficients, Derivation, Estimate, Extras
from emfdsl.postestimation.index import LinearPredictor


class Statistic(NamedTuple):
    name: str  # as in `glance()`
    label: str  # statistics share a row of a table only if they share a label
    value: float


@dataclass(frozen=True)
class Overview:
    """What summaries, tables and reports say of a model beside its coefficients."""

    title: str  # of the estimator
    outcome: str
    group: str  # such as `industry = energy`, for a model of `by`
    panel: str  # with its step, if the model used one
    weights: str
    effects: dict[str, int]  # each absorbed effect's number of groups
    facts: dict[str, str]  # what else the estimator says of itself
    errors: str  # in words
    clusters: dict[str, int]
    df: float  # of the t tests; infinite for z
    level: float
    rows: int  # of the table that were used
    steps: tuple[RowCount, ...]  # those that made the table
    dropped_rows: tuple[tuple[str, int], ...]  # each cause, and how many
    statistics: tuple[Statistic, ...]  # those worth printing for this kind of model


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Coefficients):
    """A design, its estimate and their covariance, with all that can be read off them."""

    name: str = field(default="", kw_only=True)

    def __post_init__(self) -> None:
        if len(set(names := self.estimation.names)) < len(names):
            name = Counter(names).most_common(1)[0][0]
            hint = f"A column has a name that the model gives to something else. Rename it, or write `I({Name(name)})`."
            raise SpecError(f"Two coefficients would be called `{name}`.", hint=hint)

    @property
    def spec(self) -> Spec:
        """The spec of this one model."""
        return self.design.spec

    @property
    def nobs(self) -> int:
        """The number of observations."""
        estimate = self.estimation
        return estimate.sample.observations if estimate.observations is None else estimate.observations

    @property
    def notes(self) -> list[str]:
        """Each row and column that was dropped, with its reason, and whatever else was decided for the user."""
        design, estimate = self.design, self.estimation
        read = notes_on(design.scope, design.nodes)
        return [
            *map(str, design.scope.table.counts),
            *estimate.sample.notes(),
            *estimate.notes,
            *self.covariance.notes,
            *self.extras.notes,
            *design.notes_on_overlap(),
            *design.notes_on_panel(),
            *read,
        ]

    @property
    def overview(self) -> Overview:
        """What summaries and tables say of the model beside its coefficients."""
        design, estimate, found = self.design, self.estimation, self.covariance
        errors, settings = found.description, design.settings
        chosen = {"Frequencies": str(settings.frequencies or ""), "Conventions": settings.conventions.name}
        facts = estimate.facts | {name: text for name, text in chosen.items() if text}
        if (prefix := estimate.error_prefix) and not settings.errors.resampling:
            errors = prefix if errors in ("iid", "") else f"{prefix}, {errors}"
        return Overview(
            title=estimate.title,
            outcome=listed((label(outcome) for equation in design.equations for outcome in equation.outcomes), most=3),
            group=design.group and f"{design.settings.by} = {design.group}",
            panel=self._panel_text(),
            weights=label(settings.analytic_weights) if settings.analytic_weights else "",
            effects=dict(estimate.effects),
            facts={name: text for name, text in facts.items() if text},
            errors=errors,
            clusters=dict(found.clusters),
            df=found.df,
            level=design.settings.level,
            rows=len(estimate.sample),
            steps=design.any_sample.scope.table.counts,
            dropped_rows=estimate.sample.dropped_rows,
            statistics=tuple(Statistic(name, text, self._statistic(name)) for name, text in estimate.shown.items()),
        )

    def tidy(self) -> pd.DataFrame:
        """The main table: as a rule `coefficients()`, and for `anova` a row for each term."""
        return self.estimation.listing(self) if self.estimation.listing else self.coefficients()

    def glance(self) -> pd.Series:
        """The statistics of the whole model."""
        statistics = {"nobs": self.nobs, **self.estimation.statistics}
        if self.estimation.has_errors:
            statistics["df"] = self.covariance.df
        statistics |= self.extras.statistics
        for name, test in self._tests.items():
            statistics |= {name: test.statistic, f"{name}_pvalue": test.pvalue}
        return pd.Series(statistics, dtype=float)

    def tests(self) -> dict[str, Test]:
        """The tests that the summary prints, by their names in `glance()`."""
        return {name: test for name, test in self._tests.items() if not math.isnan(test.statistic)}

    @property
    def plot_kinds(self) -> list[str]:
        """The plots of this model, the default first."""
        return list(self._plots)

    def charts(self, kind: str) -> list[Chart]:
        """What a plot shows, as plain values."""
        return self._plots[kind](self)

    @functools.cached_property
    def extras(self) -> Extras:
        found, whole = self.estimation.extras(self) if self.estimation.extras else Extras(), self.with_auxiliary
        if whole is self:
            return found
        table = whole.coefficients().iloc[len(self.estimation.names) :, :2].rename(lambda name: name.removeprefix("/"))
        errors = {f"{name}_se": error for name, error in table["se"].items()}
        return replace(found, statistics=errors | found.statistics, tables={"Other parameters": table} | found.tables)

    @functools.cached_property
    def with_auxiliary(self) -> Self:
        """With parameters such as σ after the coefficients, since predictions and margins move with them too."""
        derivation = self.estimation.derivation
        if not (derivation and derivation.source.auxiliary and self.estimation.hides_auxiliary):
            return self
        source = derivation.source
        return replace(self, estimation=source, covariance=source.covariance(self.design.errors, self.design))

    @functools.cached_property
    def omitted_levels(self) -> dict[str, tuple[str, str]]:
        """For each level's coefficient: its factor, and the level that it is a difference from."""
        found: dict[str, tuple[str, str]] = {}
        for index in self.estimation.indices[:1]:
            dummies = [each for each in index.written if len(each.parts) == 1 and isinstance(each.parts[0].choice, str)]
            for node in dict.fromkeys(each.parts[0].node for each in dummies):
                own = {each.parts[0].choice: each.name for each in dummies if each.parts[0].node == node}
                level, name = next(iter(own.items()))
                levels = index.any_sample.skeleton.labels(index.any_sample.scope.labels(node)).code_of_text
                omitted = listed(each for each in levels if each not in own) or "zero"
                found |= dict.fromkeys(own.values(), (name.removesuffix(f"[{level}]"), omitted))
            for column in index.written:
                if len(column.parts) == 1 and isinstance(contrast := column.parts[0].choice, Contrast):
                    levels_used = f"the levels {listed(contrast.levels, len(contrast.levels))}"
                    found[column.name] = column.name.removesuffix(contrast.name), levels_used
        return found

    @functools.cached_property
    def _tests(self) -> dict[str, Test]:
        estimate, found = self.estimation, self.covariance
        own = estimate.tests(self) if estimate.tests else {}
        slopes = [j for j, name in enumerate(estimate.names) if name.rpartition("::")[2] != "Intercept"]
        if not slopes or not estimate.tests_slopes:
            return own
        joint = self.reference.test_of_slopes(self, slopes)
        return {"chi2" if math.isinf(found.df) else "f": joint, **own}

    @property
    def _plots(self) -> dict[str, Callable[[Any], list[Chart]]]:
        return self.estimation.plots

    def _panel_text(self) -> str:
        return str(self.design.panel or "")

    def _statistic(self, name: str) -> float:
        return self.estimation.statistics[name] if name in self.estimation.statistics else self.glance()[name]


AnyFit = TypeVar("AnyFit", bound=Fit)


def derived(
    result: AnyFit, title: str, names: Sequence[str], values: Array, jacobian: Matrix | Gradients, **fields: Any
) -> AnyFit:
    """Functions of the coefficients, with delta-method errors. `fields` are further ones of their Estimate."""
    refuse_too_many(len(names))
    source = result.estimation
    if isinstance(jacobian, Gradients):
        derivation = Derivation(source, jacobian.coefficients, jacobian)
    else:
        derivation = Derivation(source, jacobian)
    estimate = Estimate(
        title=title,
        names=list(names),
        coefficients=values,
        sandwich=source.sandwich,
        sample=source.sample,
        effects=source.effects,
        error_prefix=source.error_prefix,
        observations=source.observations,
        tests_slopes=False,
        derivation=derivation,
    )
    estimate = replace(estimate, **fields)
    if estimate.has_errors:
        found = derivation.covariance(result.covariance, result.design.errors).noting_missing_errors(names)
    else:
        found = estimate.covariance(VcovSpec())
    return replace(result, estimation=estimate, covariance=found)


def refuse_too_many(estimates: int) -> None:
    limits.enforce(estimates, limits.TERMS, "estimates", None, "Ask for fewer values, groups or comparisons at once.")


def indices_of(result: Fit, verb: str, scale: str | None = None) -> tuple[LinearPredictor, ...]:
    """On the scale of the link, the levels of an ordered outcome share one index, and a multinomial's base has none."""
    if not (indices := result.estimation.indices):
        cause = f"This model ({result.estimation.title}) gives no outcome as a function of regressors, so no `{verb}`."
        hint = next((note for note in result.estimation.notes if note.startswith("No finite estimate")), "")
        usable = "Its coefficients can still be used in `test` and `estimate`." if result.estimation.has_errors else ""
        raise EmfError(cause, hint=hint or usable)
    if scale == "link" and indices[0].choice:
        return tuple(
            replace(x, choice=None) for x in indices if x.choice and x.choice.firsts[x.choice.level] is not None
        )
    if scale == "link" and len(indices) > 1 and indices[0].places == indices[1].places:
        return (replace(indices[0], equation=""),)
    return indices
