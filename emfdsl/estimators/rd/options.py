"""The options of `rd` and `rk`, and the Plan that they add up to."""

from dataclasses import dataclass
from functools import partial

from emfdsl.errors import SpecError
from emfdsl.language.arguments import as_integer, as_number, elements
from emfdsl.language.nodes import Node, String
from emfdsl.language.options import (
    STANDARD_OPTIONS,
    OptionRule,
    Settings,
    VcovSpec,
    choice,
    flag,
    read_expression,
    standard,
)
from emfdsl.language.spec import Option, Spec
from emfdsl.time.columns import time_named

Pair = tuple[float, float]  # below the cutoff, and above it

SELECTORS = {
    "mserd": "MSE-optimal",
    "msetwo": "MSE-optimal on each side",
    "cerrd": "coverage-optimal",
    "certwo": "coverage-optimal on each side",
}
OF_SELECTION = ("bwselect", "sharp_bw")  # the options that only a chosen bandwidth uses
_HIGHEST_ORDER = 8
_SHAPES = {0: "constant", 1: "linear", 2: "quadratic", 3: "cubic"}


@dataclass(frozen=True)
class Bandwidths:
    main: Pair
    bias: Pair

    def times(self, factor: float) -> "Bandwidths":
        return Bandwidths(*((below * factor, above * factor) for below, above in (self.main, self.bias)))


@dataclass(frozen=True)
class Plan:
    derivative: int  # 0 for a jump, 1 for a kink
    cutoff: float
    cutoff_text: str
    order: int
    kernel: str
    treatment: Node | None  # of a fuzzy design
    divisor: float
    given: Bandwidths | None
    selector: str
    selects_sharply: bool
    errors: VcovSpec  # those that the bandwidth is chosen under

    @classmethod
    def of(cls, spec: Spec, settings: Settings) -> "Plan":
        _refuse_unused(spec)
        own = settings.own
        return cls(
            derivative=int(spec.estimator == "rk"),
            cutoff=0.0 if isinstance(own["cutoff"], str) else own["cutoff"],
            cutoff_text=own["cutoff"] if isinstance(own["cutoff"], str) else f"{own['cutoff']:.10g}",
            order=own["p"],
            kernel=own["kernel"],
            treatment=own["fuzzy"],
            divisor=own.get("slope_change", 1.0),
            given=Bandwidths(own["bw"], own["bias_bw"] or own["bw"]) if own["bw"] else None,
            selector=own["bwselect"],
            selects_sharply=own["sharp_bw"],
            errors=settings.errors,
        )

    @property
    def responses(self) -> int:
        """The outcome, and in a fuzzy design the treatment."""
        return 1 if self.treatment is None else 2

    @property
    def change(self) -> str:
        return "change of slope" if self.derivative else "jump"

    @property
    def fit_text(self) -> str:
        shape = _SHAPES.get(self.order, f"of order {self.order}")
        return f"{shape}, {self.kernel} kernel; bias from order {self.order + 1}"


def _refuse_unused(spec: Spec) -> None:
    written = {option.name: option for option in spec.options}
    for name, needed in (("bias_bw", "bw"), ("sharp_bw", "fuzzy")):
        if name in written and needed not in written:
            raise SpecError(f"`{name}` needs `{needed}`.", written[name].span, f"Add `{needed}=...`, or remove it.")
    for name, other in (*((name, "bw") for name in OF_SELECTION), ("slope_change", "fuzzy")):
        if name in written and other in written:
            cause = f"`{written[name]}` has no use beside `{written[other]}`."
            raise SpecError(cause, written[name].span, "Keep one of them.")


def _cutoff(option: Option, rule: OptionRule) -> float | str:
    """A number, or a date in quotes."""
    node = rule.argument(option)
    if isinstance(node, String) and time_named(node.value):
        return node.value
    try:
        return as_number(node, "The cutoff")
    except SpecError as error:
        hint = "For a cutoff that differs by row, subtract it from the running variable: `y ~ I(x - threshold)`."
        raise SpecError(error.cause, error.span, hint) from None


def _pair(option: Option, rule: OptionRule) -> Pair:
    widths = [as_number(node, "A bandwidth", 0) for node in elements(rule.argument(option))]
    if len(widths) not in (1, 2):
        hint = f"Write `{rule.usage}`, or `{rule.name}=[5, 10]` for below and above the cutoff."
        raise SpecError(f"`{rule.name}` is one bandwidth, or one for each side.", option.span, hint)
    return widths[0], widths[-1]


def _order(least: int, option: Option, rule: OptionRule) -> int:
    return as_integer(rule.argument(option), "The order `p`", least, _HIGHEST_ORDER)


def _slope_change(option: Option, rule: OptionRule) -> float:
    if not (change := as_number(rule.argument(option), "`slope_change`")):
        hint = "Give the policy's slope above the cutoff less its slope below."
        raise SpecError("A policy whose slope does not change has no kink.", option.span, hint)
    return change


def _rules(derivative: int, *more: OptionRule) -> tuple[OptionRule, ...]:
    order = derivative + 1
    cutoff = "the running variable's value, or a date in quotes, from which rows are treated"
    return (
        OptionRule("cutoff", "cutoff=0", cutoff, _cutoff, 0.0),
        OptionRule(
            "fuzzy", "fuzzy=d", "the treatment, where the running variable does not fully decide it", read_expression
        ),
        *more,
        OptionRule("p", f"p={order}", "the order of the local polynomials", partial(_order, derivative), order),
        choice("kernel", ("triangular", "uniform", "epanechnikov"), "how weight falls with distance from the cutoff"),
        OptionRule("bw", "bw=10", "the bandwidth, or [below, above]; by default chosen from the data", _pair),
        OptionRule("bias_bw", "bias_bw=20", "the bandwidth that estimates the bias; by default `bw`", _pair),
        choice("bwselect", tuple(SELECTORS), "how the bandwidth is chosen"),
        flag("sharp_bw", False, "choose a fuzzy design's bandwidth for the outcome alone"),
        # They take the place of `iid`, as the default.
        OptionRule("nn", "nn", "nearest-neighbour standard errors", STANDARD_OPTIONS["iid"].read, setting="errors"),
        *standard("robust", "cluster", "weights"),
    )


OF_JUMPS = _rules(0)
OF_KINKS = _rules(
    1, OptionRule("slope_change", "slope_change=-0.5", "the policy's known change of slope", _slope_change, 1.0)
)
