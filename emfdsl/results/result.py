"""The Result that every estimator returns."""

import functools
import math
import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from emfdsl.compiler.design import Design
from emfdsl.data.excerpt import reduced
from emfdsl.encoding import printable
from emfdsl.errors import EmfError, SpecError, listed
from emfdsl.expressions.comparisons import notes_on
from emfdsl.inference.tests import Test
from emfdsl.language.nodes import Name, label
from emfdsl.language.options import OptionRule, read_options
from emfdsl.language.parser import parse_items
from emfdsl.language.spec import Spec, as_option
from emfdsl.results import pictures
from emfdsl.results.about import About, Statistic
from emfdsl.results.after import curves
from emfdsl.results.after.verbs import PostEstimation
from emfdsl.results.charts import Chart
from emfdsl.results.coefficients import Coefficients
from emfdsl.results.estimate import Estimate, Findings, RowFit
from emfdsl.results.origin import Origin, followed, recorded
from emfdsl.results.particular import ParticularMethods
from emfdsl.results.record import Record, record_of, write
from emfdsl.results.summary import summarise

if TYPE_CHECKING:
    from emfdsl.report.drawing import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Result(Coefficients, PostEstimation, ParticularMethods):
    """A fitted model. It never changes: each method returns something new."""

    rules: tuple[OptionRule, ...]  # the options that its estimator takes
    name: str = ""
    origin: Origin | None = field(default=None, kw_only=True)  # None for a fit itself

    estimate = recorded(PostEstimation.estimate)
    margins = recorded(PostEstimation.margins)
    elasticities = recorded(PostEstimation.elasticities)
    means = recorded(PostEstimation.means)
    contrasts = recorded(PostEstimation.contrasts)
    pairwise = recorded(PostEstimation.pairwise)
    standardized = recorded(PostEstimation.standardized)

    def __post_init__(self) -> None:
        if len(set(names := self.estimation.names)) < len(names):
            name = Counter(names).most_common(1)[0][0]
            hint = f"A column has a name that the model gives to something else. Rename it, or write `I({Name(name)})`."
            raise SpecError(f"Two coefficients would be called `{name}`.", hint=hint)

    @classmethod
    def of(cls, design: Design, estimate: Estimate, rules: tuple[OptionRule, ...], name: str = "") -> "Result":
        return cls(design, estimate, estimate.covariance(design.errors), rules, name)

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
        read = notes_on(design.scope, design.nodes)
        return [
            *estimate.sample.notes(),
            *estimate.notes,
            *self.covariance.notes,
            *self.findings.notes,
            *design.notes_on_panel(),
            *read,
        ]

    @property
    def about(self) -> About:
        """What summaries and tables say of the model beside its coefficients."""
        design, estimate, found = self.design, self.estimation, self.covariance
        prefix = estimate.error_prefix
        return About(
            title=estimate.title,
            outcome=listed((label(outcome) for equation in design.equations for outcome in equation.outcomes), most=3),
            group=design.group and f"{design.settings.by} = {design.group}",
            panel=self._panel_text(),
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
            dropped_rows=estimate.sample.dropped_rows,
            statistics=tuple(Statistic(name, text, self._statistic(name)) for name, text in estimate.shown.items()),
        )

    def named(self, name: str) -> "Result":
        """The same result under the name that tables and plots show."""
        return replace(self, name=name)

    def noting(self, *notes: str) -> "Result":
        """The same result with more notes."""
        noted = replace(self, estimation=replace(self.estimation, notes=[*self.estimation.notes, *notes]))
        return followed(self, noted, "noting", {"notes": notes})

    def in_memory(self, what: str = "") -> "Result":
        """The same model with its rows at hand, which `what` needs."""
        return self

    def tidy(self) -> pd.DataFrame:
        """The main table: as a rule `coefficients()`, and for `anova` a row for each term."""
        return self.estimation.listing(self) if self.estimation.listing else self.coefficients()

    def glance(self) -> pd.Series:
        """The statistics of the whole model."""
        statistics = {"nobs": self.nobs, **self.estimation.statistics}
        statistics |= {"df": self.covariance.df} if self.estimation.has_errors else {}
        statistics |= self.findings.statistics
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

    @recorded
    def with_errors(self, errors: str) -> "Result":
        """The same fit under other standard errors, such as `"cluster(firm)"`."""
        options = [as_option(item) for item in parse_items(errors)]
        read_options(options, self.rules, self.spec.estimator or "ols")
        setting = {rule.name: rule.setting for rule in self.rules}
        for option in options:
            if setting[option.name] not in ("errors", "level"):
                hint = "Put it in the spec, and fit again."
                raise SpecError(f"`{option}` belongs to the fit, not to its errors.", option.span, hint)
        replaced = {setting[option.name] for option in options}
        spec = self.spec.with_options(
            [*(each for each in self.spec.options if setting[each.name] not in replaced), *options]
        )
        settings = read_options(spec.options, self.rules, spec.estimator or "ols")
        design = replace(self.design, spec=spec, settings=settings).clustered_by_period()
        return replace(self, design=design, covariance=self.estimation.covariance(design.errors))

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
        return printable(summarise(self).text())

    def to_dict(self) -> dict[str, Any]:
        """The result as plain JSON values; what is undefined is None."""
        errors = {"level": self.design.settings.level, "errors": self.about.errors}
        return {
            "spec": str(self.spec),
            **({"name": self.name} if self.name else {}),
            "estimator": self.estimation.title,
            "nobs": self.nobs,
            **_by_column(self.coefficients().rename(columns={"estimate": "coef"})),
            **(errors if self.estimation.has_errors else {"se": {}}),
            **({"tidy": _by_column(self.tidy())} if self.estimation.listing else {}),
            "effects": dict(self.estimation.effects),
            "glance": _plain(self.glance()),
            "notes": self.notes,
        }

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write its numbers and notes, and no rows, to a JSON file that `emf.load` opens."""
        return write(path, {"model": record_of(self)})

    def __reduce__(self) -> str | tuple[Any, ...]:
        content = {"model": record_of(self), "recipe": self._recipe(), "plots": self.plot_kinds}
        if content["recipe"] is None:
            content["tables"] = self.estimation.tables
        return reduced("result", content)

    def __copy__(self) -> "Result":
        return self

    def __deepcopy__(self, memo: object) -> "Result":
        return self

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return summarise(self).html()

    @functools.cached_property
    def findings(self) -> Findings:
        return self.estimation.findings(self) if self.estimation.findings else Findings()

    @functools.cached_property
    def omitted_levels(self) -> dict[str, tuple[str, str]]:
        """For each level's coefficient: its factor, and the level that it is a difference from."""
        found: dict[str, tuple[str, str]] = {}
        for index in self.estimation.indices[:1]:
            dummies = [each for each in index.written if len(each.parts) == 1 and isinstance(each.parts[0].choice, str)]
            for node in dict.fromkeys(each.parts[0].node for each in dummies):
                own = {each.parts[0].choice: each.name for each in dummies if each.parts[0].node == node}
                level, name = next(iter(own.items()))
                levels = index.sample.labels(index.sample.scope.labels(node)).code_of_text
                omitted = listed(each for each in levels if each not in own) or "zero"
                found |= dict.fromkeys(own.values(), (name.removesuffix(f"[{level}]"), omitted))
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
    def _plots(self) -> dict[str, Callable[["Result"], list[Chart]]]:
        of_rows = {"residuals": pictures.residuals} if self.estimation.rows else {}
        of_one = {"fit": curves.curve} if curves.lone_regressor(self) else {}
        return {**self.estimation.plots, **of_one, "coefficients": pictures.coefficients, **of_rows}

    def _panel_text(self) -> str:
        return str(self.design.panel or "")

    def _able_to(self, method: str) -> "Result":
        """The result that can run the method: this one, unless it was stored."""
        return self

    def _recipe(self) -> Record | None:
        """What its pickle holds beside the numbers, so that the model can be fitted again."""
        return (self.origin or Origin(self.design)).recipe()

    def _statistic(self, name: str) -> float:
        return self.estimation.statistics[name] if name in self.estimation.statistics else self.glance()[name]

    def _rows(self, what: str) -> RowFit:
        if self.estimation.rows is None:
            raise EmfError(f"This model ({self.estimation.title}) has no {what}.")
        return self.estimation.rows


def _by_column(table: pd.DataFrame) -> dict[str, dict[str, float | None]]:
    return {str(column): _plain(values) for column, values in table.items()}


def _plain(values: pd.Series) -> dict[str, float | None]:
    return {str(name): float(value) if math.isfinite(value) else None for name, value in values.items()}
