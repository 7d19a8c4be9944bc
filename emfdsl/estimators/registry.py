"""The record of each estimator. Checking, help, completion, `explain` and the reference all derive from it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.errors import SpecError, suggestion
from emfdsl.language.options import STANDARD_OPTIONS, OptionRule, Settings, VcovSpec, read_options
from emfdsl.language.spec import Spec
from emfdsl.postestimation.estimate import Estimate
from emfdsl.results.registry import Registry

_MOST_TERMS = 30


@dataclass(frozen=True)
class Written:
    """What a formula holds, by name, from which `explain` states the model as an equation."""

    outcome: str
    has_intercept: bool
    regressors: list[str]
    others: list[str]  # absorbed effects and the offset
    place: int = 0  # among the spec's formulas
    is_joint: bool = False  # whether it has several outcomes

    def index(self, *extra: str, intercept: str = "β0", term: str = "β{j}·{name}") -> str:
        """The sum of its terms. An empty `intercept` leaves that out."""
        terms = [intercept] if self.has_intercept and intercept else []
        terms += [term.format(j=j, name=name) for j, name in enumerate(self.regressors[:_MOST_TERMS], 1)]
        if len(self.regressors) > _MOST_TERMS:
            terms.append(f"… ({len(self.regressors) - _MOST_TERMS:,} more)")
        return " + ".join([*terms, *self.others, *extra]) or "0"


def linear(written: Written, settings: Settings) -> str:
    return f"{written.outcome} = {written.index('ε')}"


@dataclass(frozen=True)
class Estimator:
    name: str
    title: str
    usage: str
    fit: Callable[[Design], Estimate]  # its docstring is the estimator's help
    options: tuple[OptionRule, ...]
    parts: tuple[str, ...] = ()  # of "effects" and "instruments", those that its formula may have
    needs: Needs = field(default_factory=Needs)
    formulas: range = range(1, 2)
    plots: tuple[str, ...] = ()  # the kinds that are its own, so that a study's can be checked before it runs
    equation: Callable[[Written, Settings], str] = linear  # the model, as `explain` states it
    # The lines of `explain` that are not a regression's. It also refuses options that cannot hold together.
    describe: Callable[[Spec, Settings], dict[str, str]] | None = None
    spreads_groups: bool = False  # whether the groups of `by` are worth threads, as each is mostly compiled work
    weighted_errors: VcovSpec | None = None  # the default under `weights`, where it differs

    @property
    def plot_kinds(self) -> list[str]:
        """Those that its results may have."""
        return list(dict.fromkeys([*self.plots, "fit", "coefficients", "residuals", "responses"]))

    def estimate(self, design: Design) -> Estimate:
        whole = replace(self.fit(design), refit=self.fit)
        return replace(whole.without_auxiliary(), refit=self.estimate)

    def suited_to(self, spec: Spec) -> "Estimator":
        """With the options and defaults that hold for this spec. With no formula there is no standard option."""
        if self.weighted_errors and any(option.name == "weights" for option in spec.options):
            rules = (replace(x, default=self.weighted_errors) if x.setting == "errors" else x for x in self.options)
            return replace(self, options=tuple(rules))
        if spec.formulas or 0 not in self.formulas:
            return self
        of_data = {rule.name for rule in self.options} & set(STANDARD_OPTIONS)
        for option in spec.options:
            if option.name in of_data:
                hint = f"Name the outcome, as in `{self.name}(y ~ 1, ...)`, or remove it."
                raise SpecError(f"`{option.name}` needs data, and so a formula.", option.span, hint)
        options = tuple(rule for rule in self.options if rule.name not in of_data)
        return replace(self, options=options, needs=Needs(data=False))

    def settings(self, spec: Spec) -> Settings:
        """The spec's options, once its shape is known to suit this estimator."""
        if len(spec.formulas) not in self.formulas:
            taken = "takes two formulas" if self.formulas[0] == 2 else "takes one formula"
            amount = taken if spec.formulas else "needs a formula"
            raise SpecError(f"`{self.name}` {amount}.", spec.span, f"Write `{self.usage}`.")
        for formula in spec.formulas:
            for part in ("effects", "instruments"):
                if (written := getattr(formula, part)) and part not in self.parts:
                    raise SpecError(f"`{self.name}` does not take {part}.", written.span, f"Write `{self.usage}`.")
        return read_options(spec, self.options)


ESTIMATORS = Registry[Estimator]()


def register(estimator: Estimator) -> None:
    ESTIMATORS[estimator.name] = estimator


def estimator_for(spec: Spec) -> Estimator:
    name = spec.estimator or "ols"
    if name not in ESTIMATORS:
        hint = suggestion(name, ESTIMATORS, "estimators") if spec.formulas else "A model reads like `y ~ x`."
        raise SpecError(f"There is no estimator `{name}`.", spec.span, hint)
    return ESTIMATORS[name].suited_to(spec)
