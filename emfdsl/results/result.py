"""The Result that every estimator returns: the public face of a fit, and the methods that estimators add to it."""

import functools
import inspect
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MethodType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar, cast

import numpy as np
import pandas as pd

from emfdsl.compiler.design import Design, Shared
from emfdsl.compiler.sample import in_memory
from emfdsl.data.excerpt import Excerpt
from emfdsl.encoding import printable
from emfdsl.errors import EmfError, SpecError
from emfdsl.inference.tests import Test
from emfdsl.language.options import OptionRule, read_options
from emfdsl.language.parser import parse_items
from emfdsl.language.spec import as_option
from emfdsl.postestimation import contrasts, hypotheses, margins, plots, prediction
from emfdsl.postestimation.charts import Chart
from emfdsl.postestimation.estimate import Estimate, RowFit
from emfdsl.postestimation.fit import Fit
from emfdsl.postestimation.margins import Asked
from emfdsl.postestimation.scenarios import At, Names
from emfdsl.report.plots import plot
from emfdsl.results.record import Origin, Record, Step, pickled, record_of, write
from emfdsl.results.registry import Registry
from emfdsl.results.summary import summarise

if TYPE_CHECKING:
    from emfdsl.report.drawing import Figure  # matplotlib is slow to import

_Function = TypeVar("_Function", bound=Callable[..., Any])


def routed(function: _Function) -> _Function:
    """For a method that may need the rows, or that makes another result. Each call goes through `Result._answer`."""
    signature, is_step = inspect.signature(function), makes_result(function)

    @functools.wraps(function)
    def method(result: "Result", *arguments: Any, **keywords: Any) -> Any:
        bound = signature.bind(result, *arguments, **keywords)
        _, *names = bound.arguments
        given = {name: _copied(bound.arguments[name]) if is_step else bound.arguments[name] for name in names}
        bound.arguments.update(given)
        return result._answer(Step(function.__name__, given), lambda: function(*bound.args, **bound.kwargs))

    return cast(_Function, method)


def makes_result(member: object) -> bool:
    """Whether it is a method that returns a Result, and so is a step of that result's origin."""
    returns = member.__annotations__.get("return") if inspect.isfunction(member) else None
    return getattr(returns, "__name__", returns) == "Result"  # within the class, the annotation is text


@dataclass(frozen=True, eq=False, repr=False)
class Result(Fit):
    """A fitted model. It never changes: each method returns something new."""

    rules: tuple[OptionRule, ...]  # the options that its estimator takes
    origin: Origin | None = field(default=None, kw_only=True)  # None for a fit itself

    # What other layers build on, and completion should not offer.
    _INTERNAL: ClassVar = {
        "of",
        "rules",
        "origin",
        "noting",
        "in_memory",
        "level_of",
        "extras",
        "reference",
        "with_auxiliary",
    }

    @classmethod
    def of(cls, design: Design, estimate: Estimate, rules: tuple[OptionRule, ...], name: str = "") -> "Result":
        return cls(design, estimate, estimate.covariance(design.errors, design), rules, name=name)

    def named(self, name: str) -> "Result":
        """The same result under the name that tables and plots show."""
        return self._same_but(name=name)

    @routed
    def noting(self, *notes: str) -> "Result":
        """The same result with more notes."""
        return self._same_but(estimation=replace(self.estimation, notes=[*self.estimation.notes, *notes]))

    def in_memory(self, what: str = "") -> "Result":
        """The same model with its rows at hand, which `what` needs."""
        return self

    @routed
    def fitted(self) -> pd.Series:
        """The fitted values of the rows used, on the table's own index."""
        return self._rows("fitted values").fitted()

    @routed
    def resid(self) -> pd.Series:
        """The residuals of the rows used, on the table's own index."""
        return self._rows("residuals").residuals()

    @routed
    def fixef(self) -> dict[str, pd.Series]:
        """The absorbed effects' values, by effect and level."""
        return self._rows("single value for each effect").effects()

    @routed
    def with_errors(self, errors: str) -> "Result":
        """The same fit under other standard errors, such as `"cluster(firm)"` or `"conventions(stata)"`."""
        options = [as_option(item) for item in parse_items(errors)]
        setting = {rule.name: rule.setting for rule in self.rules}
        for option in options:
            if setting.get(option.name, "errors") not in ("errors", "conventions", "level"):
                hint = "Put it in the spec, and fit again."
                raise SpecError(f"`{option}` belongs to the fit, not to its errors.", option.span, hint)
        replaced = {setting.get(option.name) for option in options}
        spec = self.spec.with_options(
            [*(each for each in self.spec.options if setting[each.name] not in replaced), *options]
        )
        design = replace(self.design, spec=spec, settings=read_options(spec, self.rules)).with_settled_errors()
        is_same = design.settings.conventions == self.design.settings.conventions
        estimate = self.estimation if is_same else self._under_conventions(design)
        return replace(self, design=design, estimation=estimate, covariance=estimate.covariance(design.errors, design))

    def _under_conventions(self, design: Design) -> Estimate:
        own = self.estimation
        in_memory(own.sample, "`conventions`")
        if own.refit is None:
            raise SpecError("Conventions belong to the model that this comes from.", hint="Give them to that first.")
        found = own.refit(replace(design, shared=Shared()))
        is_alike = found.names == own.names and len(found.sample) == len(own.sample)
        if not (
            is_alike
            and np.allclose(found.coefficients, own.coefficients, 1e-7, 1e-9 * np.nan_to_num(self.covariance.se))
        ):
            cause = f"These conventions change the {'estimates' if is_alike else 'sample'}, and not only the errors."
            raise SpecError(cause, hint="Put them in the spec, and fit again.")
        return found

    @routed
    def predict(
        self,
        new: object = None,
        interval: str | None = None,
        level: float | None = None,
        scale: str | None = None,
        at: At = None,
    ) -> Any:
        """The prediction for each row of `new`, or of the fitted table; missing where an input or level is unknown.

        `interval` is "confidence" or "prediction", and gives a table of fit, se, lower and upper. `scale` is "link"
        for the linear index, or "levels" for `y` itself where the outcome is `log(y)`. `at="x=100"`
        predicts at typed values, with an interval.
        """
        new, interval = prediction.at_points(self, new, at, interval)
        return prediction.predict(self.with_auxiliary, new, interval, level, scale)

    @routed
    def test(self, restrictions: str | Sequence[str]) -> Test:
        """A Wald test of restrictions on the coefficients, linear or not: `"x1 = x2, x3 = 0"`; or `"x1 > 0"`."""
        return hypotheses.test(self.with_auxiliary, restrictions)

    @routed
    def estimate(self, expressions: str | Sequence[str]) -> "Result":
        """Functions of the coefficients, with delta-method errors: `"x1 + x2, ratio = x1 / x2"`."""
        return hypotheses.estimate(self.with_auxiliary, expressions)

    @routed
    def margins(self, variables: Names = None, at: At = None, by: Names = None, scale: str | None = None) -> "Result":
        """Each variable's average effect, through every term that it enters; `at` given values, or `by` group."""
        return margins.margins(Asked(self.with_auxiliary, variables, at, by, scale))

    @routed
    def elasticities(self, variables: Names = None, at: At = None, by: Names = None) -> "Result":
        """Each variable's average elasticity; for an outcome `log(y)`, that of `y`."""
        return margins.elasticities(Asked(self.with_auxiliary, variables, at, by, None))

    @routed
    def means(self, variables: Names = None, at: At = None, by: Names = None, scale: str | None = None) -> "Result":
        """The average prediction if every row had each level of a factor, or the values in `at`."""
        return margins.means(Asked(self.with_auxiliary, variables, at, by, scale))

    @routed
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
        return contrasts.contrasts(Asked(self.with_auxiliary, factor, at, by, scale), against, adjust)

    @routed
    def pairwise(
        self, factor: str, adjust: str = "tukey", at: At = None, by: Names = None, scale: str | None = None
    ) -> "Result":
        """Every pair of a factor's levels, adjusted by "tukey", "sidak", "bonferroni" or "none"."""
        return contrasts.contrasts(Asked(self.with_auxiliary, factor, at, by, scale), "each", adjust)

    @routed
    def standardized(self) -> "Result":
        """The coefficients in standard deviations of their columns and of the outcome."""
        return margins.standardized(self)

    def plot(
        self, kind: str | None = None, labels: Mapping[str, str] | None = None, title: str | None = None
    ) -> "Figure":
        """The picture that suits the model, or another of `plot_kinds`, as a matplotlib figure."""
        return plot(self, kind=kind, labels=labels, title=title)

    def summary(self) -> str:
        """The printed result."""
        return printable(summarise(self).text())

    def to_dict(self) -> dict[str, Any]:
        """The result as plain JSON values; what is undefined is None."""
        errors = {"level": self.design.settings.level, "errors": self.overview.errors}
        columns = _by_column(self.coefficients())
        return {
            "spec": str(self.spec),
            **({"name": self.name} if self.name else {}),
            "estimator": self.estimation.title,
            "nobs": self.nobs,
            "coef": columns.pop("estimate"),
            **columns,
            **(errors if self.estimation.has_errors else {"se": {}}),
            **({"tidy": _by_column(self.tidy())} if self.estimation.listing else {}),
            "effects": dict(self.estimation.effects),
            "glance": _plain(self.glance()),
            "notes": self.notes,
        }

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write its numbers and notes, and no rows, to a JSON file that `emf.load` opens."""
        return write(path, {"model": record_of(self)})

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """The methods that estimators declare."""
        if name not in OWN_METHODS:
            return object.__getattribute__(self, name)  # for Python's own error, or that of the property
        if name not in self._own_methods:
            raise self._refusal(name)
        return MethodType(OWN_METHODS[name].call, self)

    def __dir__(self) -> list[str]:
        return [*(name for name in super().__dir__() if name not in self._INTERNAL), *self._own_methods]

    def __reduce__(self) -> str | tuple[Any, ...]:
        recipe = self._recipe()
        content = {"model": record_of(self), "recipe": recipe, "plots": self.plot_kinds, "methods": self._own_methods}
        if recipe is None:
            content["tables"] = self.estimation.tables
        return pickled("result", content)

    def __copy__(self) -> "Result":
        return self

    def __deepcopy__(self, memo: object) -> "Result":
        return self

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return summarise(self).html()

    def _answer(self, step: Step, attempt: Callable[[], Any]) -> Any:
        """Runs a `routed` method. A result without its rows overrides this, to ask `in_memory` where it must."""
        try:
            found = attempt()
        except EmfError as error:
            table = self.design.scope.table
            is_step = makes_result(members().get(step.method))
            if is_step and isinstance(table, Excerpt) and (hint := table.hint_for(error.cause)):
                raise type(error)(error.cause, error.span, hint) from None
            raise
        return found._same_but(origin=self._origin.then(step, found.design)) if isinstance(found, Result) else found

    def _same_but(self, **changes: Any) -> "Result":
        """A copy with the same numbers, which keeps what has been worked out from them."""
        copy = replace(self, **changes)
        vars(copy).update({key: value for key, value in vars(self).items() if key in ("extras", "_tests")})
        return copy

    @property
    def _origin(self) -> Origin:
        return self.origin or Origin((self.design,))

    def _recipe(self) -> Record | None:
        """What its pickle holds beside the numbers, so that the model can be fitted again."""
        return self._origin.recipe()

    @property
    def _own_methods(self) -> list[str]:
        return [*self.estimation.methods, *self.estimation.tables]

    def _refusal(self, name: str) -> "NoMethodError":
        declared = OWN_METHODS[name]
        cause = declared.refusal.format(name=name, title=self.estimation.title)
        return NoMethodError(cause, hint=f"It belongs to {declared.belongs_to}.")

    @property
    def _plots(self) -> dict[str, Callable[[Any], list[Chart]]]:
        found = dict(self.estimation.plots)
        if plots.lone_regressor(self):
            found["fit"] = plots.curve
        found["coefficients"] = plots.coefficients
        if self.estimation.rows:
            found.setdefault("residuals", functools.partial(plots.residuals, self.estimation.rows))
        return found

    def _rows(self, what: str) -> RowFit:
        if self.estimation.rows is None:
            raise EmfError(f"This model ({self.estimation.title}) has no {what}.")
        return self.estimation.rows


class NoMethodError(EmfError, AttributeError):
    """The method is another kind of model's, so `hasattr` is false for it."""


class OwnMethod(NamedTuple):
    call: Callable[..., Any]  # with the declared signature and docstring
    belongs_to: str
    refusal: str
    needs_rows: bool


OWN_METHODS = Registry[OwnMethod]()
_REFUSAL = "This model ({title}) has no `{name}()`."


def own_method(belongs_to: str, refusal: str = _REFUSAL, needs_rows: bool = True) -> Callable[[_Function], _Function]:
    """Declares a method of some results by a function's name (less any `_`), docstring and parameters after the first.

    It applies to those whose `Estimate.methods` has its name, and they say which function runs: this one, or another
    with the same parameters. Any other result refuses, and says what the method `belongs_to`.
    """

    def declare(function: _Function) -> _Function:
        name, signature = function.__name__.lstrip("_"), inspect.signature(function)

        @functools.wraps(function)
        def call(result: Result, *arguments: Any, **keywords: Any) -> Any:
            bound = signature.bind(result, *arguments, **keywords)
            bound.apply_defaults()
            return result.estimation.methods[name](*bound.args)

        call.__name__ = name
        OWN_METHODS[name] = OwnMethod(routed(call), belongs_to, refusal, needs_rows)
        return function

    return declare


def own_table(name: str, description: str, belongs_to: str) -> None:
    """Declares the method that gives one of `Estimate.tables`."""

    def table(result: Result) -> pd.DataFrame:
        return result.estimation.tables[name].copy()

    table.__name__, table.__qualname__, table.__doc__ = name, name, description
    OWN_METHODS[name] = OwnMethod(routed(table), belongs_to, _REFUSAL, needs_rows=False)


def members(kind: type = Result) -> dict[str, Any]:
    """A class's public members by name; for Result, with those that any estimator declares."""
    found = {name: getattr(kind, name) for name in dir(kind) if not name.startswith("_")}
    return found | {name: each.call for name, each in OWN_METHODS.items()} if issubclass(kind, Result) else found


def _by_column(table: pd.DataFrame) -> dict[str, dict[str, float | None]]:
    return {str(column): _plain(values) for column, values in table.items()}


def _plain(values: pd.Series) -> dict[str, float | None]:
    return {str(name): float(value) if math.isfinite(value) else None for name, value in values.items()}


def _copied(value: object) -> object:
    """As plain lists, which later edits do not reach, and which hold nothing of a caller's table."""
    if isinstance(value, Mapping):
        return {key: _copied(each) for key, each in value.items()}
    if isinstance(value, Iterable) and pd.api.types.is_list_like(value):
        return list(value)
    return value
