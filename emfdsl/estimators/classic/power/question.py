"""The options of `power`: what is given, what is asked, and what cannot hold together."""

import itertools
import math
from dataclasses import dataclass
from functools import partial

from emfdsl.errors import SpecError, listed
from emfdsl.language import limits
from emfdsl.language.arguments import as_number, constant
from emfdsl.language.nodes import Node
from emfdsl.language.options import OptionRule, Settings, read_grouping
from emfdsl.language.spec import Option, Spec

Given = dict[str, float]

_MOST_DESIGNS = 1000


def _numbers(name: str, example: float, summary: str, low: float, high: float, end: float | None = None) -> OptionRule:
    """One number or a list, each between `low` and `high` or equal to `end`."""
    return OptionRule(name, f"{name}={example}", summary, partial(_read, low, high, end), ())


def _read(low: float, high: float, end: float | None, option: Option, rule: OptionRule) -> tuple[float, ...]:
    def number(node: Node) -> float:
        return float(end) if end is not None and constant(node) == end else as_number(node, f"`{rule.name}`", low, high)

    return tuple(dict.fromkeys(map(number, rule.arguments(option))))


_NUMBERS = (
    _numbers("n", 100, "units in the control arm", 0, 1e15),
    _numbers("effect", 0.5, "the difference in means, in standard deviations or given units", -math.inf, math.inf),
    _numbers("p1", 0.1, "the control arm's proportion", 0, 1),
    _numbers("p2", 0.12, "the treated arm's proportion", 0, 1),
    _numbers("power", 0.8, "the chance of detecting the effect", 0, 1),
    _numbers("alpha", 0.05, "the two-sided test's level, 0.05 by default", 1e-30, 1),
    _numbers("sd", 10, "the outcome's standard deviation, in the units of `effect`", 0, math.inf),
    _numbers("ratio", 2, "treated units for each control", 1e-6, 1e6),
    _numbers("r2", 0.5, "the share of the variance that covariates absorb", 0, 1, end=0),
    _numbers("icc", 0.05, "the correlation of outcomes within a cluster", 0, 1, end=0),
    _numbers("size", 20, "the rows in each cluster that is assigned as one", 1, 1e15, end=1),
    _numbers("share", 0.2, "the share of all traffic that is targeted", 1e-9, 1, end=1),
)
OPTIONS = (*_NUMBERS, OptionRule("cluster", "cluster(store)", "the pilot data's units of assignment", read_grouping))


@dataclass(frozen=True)
class Question:
    unknown: str  # n, effect, p2 or power
    given: dict[str, tuple[float, ...]]

    @classmethod
    def of(cls, spec: Spec, settings: Settings) -> "Question":
        given = {rule.name: values for rule in _NUMBERS if (values := settings.own[rule.name])}
        if fault := _clash(set(given), bool(spec.formulas), bool(settings.own.get("cluster"))):
            raise SpecError(fault[0], spec.span, fault[1])
        limits.enforce(math.prod(map(len, given.values())), _MOST_DESIGNS, "designs", spec.span, "List fewer values.")
        question = cls(_unknown(given, spec), given | {"alpha": given.get("alpha", (0.05,))})
        for case in question.cases():
            _require_possible(case, question.unknown, spec)
        return question

    @property
    def varied(self) -> list[str]:
        return [name for name, values in self.given.items() if len(values) > 1]

    def cases(self) -> list[Given]:
        """Every combination of the listed values."""
        return [dict(zip(self.given, values, strict=True)) for values in itertools.product(*self.given.values())]

    def conditions(self, case: Given, without: tuple[str, ...] = ()) -> str:
        """What sets a case apart from the others."""
        return ", ".join(f"{name}={case[name]:.10g}" for name in self.varied if name not in without)

    def given_text(self) -> str:
        texts = {name: ", ".join(f"{value:.10g}" for value in values) for name, values in self.given.items()}
        return ", ".join(f"{name} = " + (f"[{text}]" if name in self.varied else text) for name, text in texts.items())


def _clash(given: set[str], has_pilot: bool, has_clusters: bool) -> tuple[str, str] | None:
    """The cause and hint, if some options cannot hold together."""
    if has_pilot and (extra := sorted(given & {"p1", "p2", "sd", "r2"})):
        hint = "Remove it, or the formula. With pilot data, `effect` is in the outcome's units, also for a 0/1 outcome."
        return f"The pilot data gives the outcome's spread, so `{extra[0]}` has no use.", hint
    if has_clusters and "icc" in given:
        return "`cluster` measures the correlation that `icc` gives.", "Keep one of them."
    if not has_clusters and len(given & {"icc", "size"}) == 1:
        return "`icc` and `size` describe clusters together.", "Give both, or pilot data with `cluster(...)`."
    if "p2" in given and "p1" not in given:
        return "`p2` needs `p1`, the control arm's proportion.", "Write `power(p1=0.1, p2=0.12, power=0.8)`."
    if "p1" in given and (extra := sorted(given & {"effect", "sd"})):
        return f"`{extra[0]}` is for means, and `p1` for proportions.", "Write `power(p1=0.1, p2=0.12, power=0.8)`."
    return None


def _unknown(given: dict[str, tuple[float, ...]], spec: Spec) -> str:
    three = ("n", "p2" if "p1" in given else "effect", "power")
    missing = [name for name in three if name not in given]
    if len(missing) != 1:
        fault = f"{listed(f'`{name}`' for name in missing)} are left out" if missing else "all three are given"
        example = "p1=0.1, p2=0.12" if "p1" in given else "effect=0.5"
        raise SpecError(
            f"`power` finds one of {listed(f'`{name}`' for name in three)} from the other two, but {fault}.",
            spec.span,
            f"For `n`, write `power({example}, power=0.8)`.",
        )
    return missing[0]


def _require_possible(case: Given, unknown: str, spec: Spec) -> None:
    if case.get("power", 1) <= case["alpha"]:
        cause = f"A power of {case['power']:g} is impossible to aim at: it is not above `alpha`, {case['alpha']:g}."
        raise SpecError(cause, spec.span, "A test rejects that often with no effect at all. The usual power is 0.8.")
    if unknown == "n" and not (case["p2"] - case["p1"] if "p1" in case else case["effect"]):
        cause = "`p1` equals `p2`, so the effect is zero" if "p1" in case else "The `effect` is zero"
        raise SpecError(f"{cause}, and no `n` has that power.", spec.span, "Give the smallest effect worth finding.")
