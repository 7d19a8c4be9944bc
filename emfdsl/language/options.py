"""What each option means, and the Settings that a spec's options add up to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from emfdsl.errors import Span, SpecError, nearest, suggestion
from emfdsl.language import limits
from emfdsl.language.arguments import as_choice, as_flag, as_integer, as_name, as_number, bind, constant, elements
from emfdsl.language.conventions import DEFAULTS, Conventions, Twins, UnknownRuleError
from emfdsl.language.multiples import alternatives
from emfdsl.language.nodes import Keyword, Name, Node, Number, String, chain, unchained
from emfdsl.language.spec import Formula, Option, Spec
from emfdsl.language.terms import Grouping, read_crossed, read_groupings


@dataclass(frozen=True)
class Bootstrap:
    """How the wild cluster bootstrap draws."""

    reps: int
    seed: int
    weights: str | None  # None leaves the choice to the number of clusters


@dataclass(frozen=True)
class Resampling:
    method: str  # jackknife or bootstrap
    reps: int = 0
    seed: int = 0
    needs_whole_entities: bool = False


@dataclass(frozen=True)
class Neighbours:
    """The rows whose places lie within so many kilometres."""

    lat: Node
    lon: Node
    km: float


@dataclass(frozen=True)
class VcovSpec:
    """A choice of standard errors."""

    kind: str = "iid"  # iid, hc0 to hc3, cluster, nw, dk, hodrick or conley
    clusters: tuple[Grouping, ...] = ()
    lags: int | None = None  # None leaves the choice to the data
    wild: Bootstrap | None = None  # for the p-values and intervals, with one way of clusters
    resampling: Resampling | None = None  # of one way of clusters or, under hc1, of the observations
    neighbours: Neighbours | None = None
    span: Span | None = field(default=None, compare=False)
    # What the outcome adds to them.
    fewest_lags: int = field(default=0, compare=False)  # that the data may choose, as so many periods overlap
    outcome: Node | None = field(default=None, compare=False)  # for `hodrick`, which takes its window apart

    @property
    def analytic(self) -> "VcovSpec":
        """The sandwich that these errors rest on, without any draws."""
        return replace(self, wild=None, resampling=None)

    @property
    def name(self) -> str:
        return self.resampling.method if self.resampling else "wild" if self.wild else self.kind


STEPS = ("day", "week", "month", "quarter", "half", "year", "observed")
COLLINEAR = 1e-7  # a column of which others leave less than this share of its spread is dropped
BY_ENTITY = VcovSpec("cluster")  # a default that names no cluster, as the panel may be known only from the table


@dataclass(frozen=True)
class Settings:
    errors: VcovSpec = field(default_factory=VcovSpec)
    overlap_errors: tuple[str, ...] | None = None  # unless errors were written: of `nw` and `dk`, those on offer
    conventions: Conventions = DEFAULTS
    weights: Node | None = None  # of each row: the analytic weight times the frequency
    analytic_weights: Node | None = None
    frequencies: Node | None = None
    keeps_singletons: bool = False
    collinearity: float | None = None  # none where the estimator does not take the option
    offset: Node | None = None
    where: Node | None = None
    by: Grouping | None = None
    panel: tuple[Node, ...] = ()  # entity and time, or time alone
    step: str = ""  # of the panel's clock; by default it is read from the times
    level: float = 0.95
    common: bool = False
    own: Mapping[str, Any] = field(default_factory=dict)  # the estimator's own options, by name


@dataclass(frozen=True)
class OptionRule:
    """One option. Checking, help and the reference all derive from these."""

    name: str
    usage: str
    summary: str
    read: Callable[[Option, "OptionRule"], Any]
    default: Any = None
    setting: str = ""  # the field of Settings that it sets; none for an estimator's own option

    def argument(self, option: Option, name: str = "value") -> Node:
        return bind(option, (name,), 1, self.usage)[name]

    def arguments(self, option: Option) -> list[Node]:
        """One or more, none of them named."""
        found = [element for argument in option.children for element in elements(argument)]
        if not found or any(isinstance(argument, Keyword) for argument in found):
            raise SpecError(f"`{option}` is not how `{self.name}` is written.", option.span, f"Write `{self.usage}`.")
        return found

    def expressions(self, option: Option) -> tuple[Node, ...]:
        return tuple(
            dict.fromkeys(
                each
                for node in self.arguments(option)
                for part in unchained(as_name(node), "+")
                for each in alternatives(part, None)
            )
        )


def choice(name: str, choices: Sequence[str], summary: str) -> OptionRule:
    """An estimator's own option that is one of some words, by default the first."""
    return OptionRule(name, f"{name}={' | '.join(choices)}", summary, partial(_read_choice, choices), choices[0])


def flag(name: str, default: bool, summary: str) -> OptionRule:
    return OptionRule(name, f"{name}={str(not default).lower()}", summary, read_flag, default)


def whole_number(
    name: str, example: int, least: int, summary: str, default: int | None = None, most: int = 10**9
) -> OptionRule:
    return OptionRule(name, f"{name}={example}", summary, partial(_read_integer, least, most), default)


def _read_choice(choices: Sequence[str], option: Option, rule: OptionRule) -> str:
    return as_choice(rule.argument(option), f"`{rule.name}`", choices)


def _read_integer(least: int, most: int, option: Option, rule: OptionRule) -> int:
    return as_integer(rule.argument(option), f"`{rule.name}`", least, most)


def read_grouping(option: Option, rule: OptionRule) -> Grouping:
    return read_crossed(*rule.arguments(option))


def read_expressions(option: Option, rule: OptionRule) -> tuple[Node, ...]:
    return rule.expressions(option)


def read_flag(option: Option, rule: OptionRule) -> bool:
    return as_flag(rule.argument(option), f"`{rule.name}`") if option.children else True


def read_expression(option: Option, rule: OptionRule) -> Node:
    return as_name(rule.argument(option))


def _bare_errors(option: Option, rule: OptionRule) -> VcovSpec:
    bind(option, (), 0, rule.usage)
    return VcovSpec(rule.name, span=option.span)


def _robust(option: Option, rule: OptionRule) -> VcovSpec:
    kind = bind(option, ("type",), 0, rule.usage).get("type", Name("hc1"))
    return VcovSpec(as_choice(kind, "The kind of robust errors", ("hc0", "hc1", "hc2", "hc3")), span=option.span)


def _cluster(option: Option, rule: OptionRule) -> VcovSpec:
    ways = read_groupings(*rule.arguments(option))
    limits.enforce(len(ways), limits.CLUSTER_WAYS, "ways of clustering", option.span, "Keep the coarsest few.")
    return VcovSpec("cluster", ways, span=option.span)


def _wild(option: Option, rule: OptionRule) -> VcovSpec:
    given = bind(option, ("cluster", "reps", "seed", "weights"), 1, rule.usage)
    ways = read_groupings(given["cluster"])
    if len(ways) != 1 or any(isinstance(argument, Name) for argument in option.children[1:2]):
        hint = f"Write `{rule.usage}`, with the way that has the fewest clusters; or use `cluster(...)`."
        raise SpecError("`wild` clusters in one way.", option.span, hint)
    bootstrap = Bootstrap(
        as_integer(given.get("reps", Number(9999.0)), "`reps`", 99, 10**7),
        as_integer(given.get("seed", Number(1.0)), "`seed`", 0, 2**53),
        as_choice(given["weights"], "The bootstrap's weights", ("rademacher", "webb")) if "weights" in given else None,
    )
    return VcovSpec("cluster", ways, wild=bootstrap, span=option.span)


def _resampled(by_entity: bool, option: Option, rule: OptionRule) -> VcovSpec:
    given = bind(option, ("cluster",) if rule.name == "jackknife" else ("cluster", "reps", "seed"), 0, rule.usage)
    ways = read_groupings(given["cluster"]) if "cluster" in given else ()
    if len(ways) > 1 or any(isinstance(argument, Name) for argument in option.children[1:2]):
        raise SpecError(f"`{rule.name}` clusters in one way.", option.span, "Choose one, or use `cluster(...)`.")
    resampling = Resampling(
        rule.name,
        as_integer(given.get("reps", Number(999.0)), "`reps`", 10, 10**6),
        as_integer(given.get("seed", Number(1.0)), "`seed`", 0, 2**53),
        by_entity,
    )
    return VcovSpec("cluster" if ways or by_entity else "hc1", ways, resampling=resampling, span=option.span)


def _conley(option: Option, rule: OptionRule) -> VcovSpec:
    given = bind(option, ("lat", "lon", "km"), 3, rule.usage)
    km = as_number(given["km"], "The distance in kilometres", 0, 20_000)
    return VcovSpec("conley", neighbours=Neighbours(as_name(given["lat"]), as_name(given["lon"]), km), span=option.span)


def _singletons(option: Option, rule: OptionRule) -> bool:
    return as_choice(rule.argument(option), "`singletons`", ("keep", "drop")) == "keep"


def _collinearity(option: Option, rule: OptionRule) -> float:
    share = as_number(rule.argument(option), "The share", 0, 1)
    if share < 1e-12:
        raise SpecError(
            "A share under 1e-12 cannot be told from rounding error.", option.span, f"Write `{rule.usage}`."
        )
    return share


def _conventions(twins: Twins, option: Option, rule: OptionRule) -> Callable[[Formula], Conventions]:
    words = [as_choice(each, "`conventions`", ("stata", "small", "default")) for each in rule.arguments(option)]
    if words == ["default"]:
        return lambda formula: DEFAULTS
    if words not in (["stata"], ["stata", "small"]):
        raise SpecError(f"`{option}` is not how it is written.", option.span, "Write `conventions(stata, small)`.")
    return partial(twins.of, is_small="small" in words, span=option.span)


def _autocorrelated(option: Option, rule: OptionRule) -> VcovSpec:
    lags = bind(option, ("lags",), 0, rule.usage).get("lags")
    return VcovSpec(
        rule.name, lags=None if lags is None else as_integer(lags, "The number of lags", 0), span=option.span
    )


def _where(option: Option, rule: OptionRule) -> Node:
    if len(option.children) == 1 and isinstance(keyword := option.children[0], Keyword):
        hint = f"Write `where({Name(keyword.name)} == {keyword.value})`."
        raise SpecError("A comparison is written `==`.", keyword.span, hint)
    if isinstance(condition := rule.argument(option, "condition"), String):
        raise SpecError("A condition takes no quotes.", condition.span, f"Write `where({condition.value})`.")
    return condition


def _panel(option: Option, rule: OptionRule) -> tuple[Node, ...]:
    columns = option.with_children(each for each in option.children if not _is_step(each))
    keys = tuple(map(as_name, rule.arguments(columns)))
    if len(keys) != (2 if rule.name == "panel" else 1) or len(set(keys)) < len(keys):
        hint = "Write `panel(firm, year)` for a panel, or `time(date)` for a lone series."
        raise SpecError("A panel is an entity and then a time.", option.span, hint)
    return keys


def _is_step(argument: Node) -> bool:
    return isinstance(argument, Keyword) and argument.name == "step"


def _step(panel: Option | None) -> str:
    written = [each for each in panel.children if _is_step(each)] if panel else []
    return as_choice(written[-1].children[0], "The step", STEPS) if written else ""


def _level(option: Option, rule: OptionRule) -> float:
    return as_number(rule.argument(option), "A confidence level, such as 0.95,", 0, 1)


_Reader = Callable[[Option, OptionRule], Any]
_STANDARD: list[tuple[str, str, _Reader, str, str]] = [
    ("iid", "errors", _bare_errors, "iid", "classical standard errors"),
    ("robust", "errors", _robust, "robust(hc1)", "heteroskedasticity-robust errors; most regressions take hc0 to hc3"),
    ("cluster", "errors", _cluster, "cluster(firm, year)", "errors clustered in any number of ways"),
    ("wild", "errors", _wild, "wild(firm, reps=9999, seed=1)", "wild cluster bootstrap p-values and intervals"),
    ("nw", "errors", _autocorrelated, "nw(6)", "Newey-West errors; bare `nw` chooses the lag"),
    ("dk", "errors", _autocorrelated, "dk(4)", "Driscoll-Kraay errors; bare `dk` chooses the lag"),
    ("hodrick", "errors", _bare_errors, "hodrick", "Hodrick's errors, for a lone series' sum of future returns"),
    ("conley", "errors", _conley, "conley(lat, lon, km=100)", "Conley's errors, for correlation between places"),
    ("jackknife", "errors", partial(_resampled, False), "jackknife(firm)", "CR3 errors, for few clusters"),
    (
        "bootstrap",
        "errors",
        partial(_resampled, False),
        "bootstrap(firm, reps=999, seed=1)",
        "errors from refits on clusters, or on rows, that are drawn anew",
    ),
    (
        "conventions",
        "conventions",
        partial(_conventions, Twins()),
        "conventions(stata)",
        "the numbers of the model's twin in Stata; `conventions(stata, small)` for `ivregress, small`",
    ),
    ("weights", "analytic_weights", read_expression, "weights(w)", "analytic weights"),
    ("frequencies", "frequencies", read_expression, "frequencies(n)", "each row stands for so many"),
    ("singletons", "keeps_singletons", _singletons, "singletons(keep)", "keep rows that are alone in an effect"),
    ("collinearity", "collinearity", _collinearity, "collinearity(1e-10)", "how nearly collinear a column may be"),
    ("offset", "offset", read_expression, "offset(z)", "a term whose coefficient is fixed at one"),
    ("where", "where", _where, "where(year >= 1990)", "a subsample"),
    ("by", "by", read_grouping, "by(industry)", "one model for each group"),
    ("panel", "panel", _panel, "panel(firm, year)", "the entity and the time; `step=month` sets the clock"),
    ("time", "panel", _panel, "time(date)", "a lone series' clock"),
    ("level", "level", _level, "level(0.90)", "the confidence level"),
    ("common", "common", read_flag, "common", "all of the spec's models use the same rows"),
]
STANDARD_OPTIONS = {
    name: OptionRule(name, usage, summary, read, setting=setting) for name, setting, read, usage, summary in _STANDARD
}

# What users of Stata and R type.
_ALIASES = {"vce": "cluster", "vcov": "cluster", "cl": "cluster", "r": "robust", "hetero": "robust", "hac": "nw"}
_ALIASES |= {"hc0": "robust", "hc1": "robust", "hc2": "robust", "hc3": "robust", "newey": "nw", "aw": "weights"}
_ALIASES |= {"if": "where", "subset": "where", "split": "by", "index": "panel", "xtset": "panel", "tsset": "time"}
_ALIASES |= {"boottest": "wild", "wildbootstrap": "wild", "boot": "bootstrap", "cr3": "jackknife", "jack": "jackknife"}
_ALIASES |= {"fw": "frequencies", "fweight": "frequencies", "keepsingletons": "singletons", "tol": "collinearity"}
_ALIASES |= {"stata": "conventions", "small": "conventions"}

RESAMPLED = ("jackknife", "bootstrap")
# What the models that are fitted by weighted least squares on rows, at once or in steps, have in common.
OF_REGRESSIONS = ("nw", "dk", "conley", *RESAMPLED, "weights", "frequencies", "singletons", "collinearity")


def standard(*names: str, errors: VcovSpec | None = None) -> tuple[OptionRule, ...]:
    """These standard options, and those that every estimator with data takes. `errors` is the default, if not iid."""
    rules = (STANDARD_OPTIONS[name] for name in (*names, "where", "by", "panel", "time", "level", "common"))
    defaults = {"errors": errors, "collinearity": COLLINEAR}
    return tuple(replace(rule, default=defaults.get(rule.setting)) for rule in rules)


def resampling_entities() -> tuple[OptionRule, ...]:
    """`jackknife` and `bootstrap`, for an estimator that needs each entity's rows together."""
    return tuple(replace(STANDARD_OPTIONS[name], read=partial(_resampled, True)) for name in RESAMPLED)


def in_stata(twins: Twins) -> OptionRule:
    """`conventions`, for an estimator that has these twins."""
    return replace(STANDARD_OPTIONS["conventions"], read=partial(_conventions, twins))


def read_options(spec: Spec, rules: Sequence[OptionRule]) -> Settings:
    by_name = {rule.name: rule for rule in rules}
    values = {rule.setting: rule.default for rule in rules if rule.setting and rule.default is not None}
    own = {rule.name: rule.default for rule in rules if not rule.setting}
    written: dict[str, Option] = {}
    for option in spec.options:
        if (rule := by_name.get(option.name)) is None:
            raise _unknown_option(option, by_name, spec.estimator or "ols")
        value = rule.read(option, rule)
        earlier = written.setdefault(rule.setting or rule.name, option)
        if earlier is not option and rule.name == "where":
            value = chain("and", [values["where"], value])
        elif earlier is not option:
            raise SpecError(f"`{earlier}` and `{option}` cannot both hold.", option.span, _keep_one(earlier, option))
        (values if rule.setting else own)[rule.setting or rule.name] = value
    if "errors" not in written:
        values["overlap_errors"] = tuple(kind for kind in ("nw", "dk") if kind in by_name)
    if factors := [values[name] for name in ("analytic_weights", "frequencies") if name in values]:
        values["weights"] = chain("*", factors)
    if (twin_of := values.pop("conventions", None)) and spec.formulas:
        values["conventions"] = conventions = twin_of(spec.formulas[0])
        values["errors"] = _errors_under(conventions, values.get("errors", VcovSpec()), "errors" in written)
        if "weights" in values and not conventions.takes_weights:
            cause = f"Stata's `{conventions.command}` takes no weights."
            raise UnknownRuleError(cause, values["weights"].span, "Remove them, or `conventions(stata)`.")
        values.setdefault("keeps_singletons", conventions.keeps_singletons)
    return Settings(**values, step=_step(written.get("panel")), own=own)


def _errors_under(conventions: Conventions, errors: VcovSpec, are_written: bool) -> VcovSpec:
    if not are_written and errors.kind not in conventions.errors:
        errors = VcovSpec(conventions.errors[0])
    conventions.refuse_unknown(errors.name, len(errors.clusters), errors.span)
    return BY_ENTITY if errors.kind == "hc1" and conventions.robust_clusters_by_entity else errors


def _keep_one(first: Option, second: Option) -> str:
    if first.name == second.name == "cluster":
        return f"For two-way clusters write `cluster({', '.join(map(str, first.children + second.children))})`."
    if {first.name, second.name} == {"robust", "cluster"}:
        return "Clustered errors are robust already: keep only `cluster`."
    for name in ("wild", *RESAMPLED):
        if {first.name, second.name} == {name, "cluster"}:
            return f"`{name}` clusters the errors already: keep only `{name}`."
    return "Keep one of them."


def _unknown_option(option: Option, rules: Mapping[str, OptionRule], estimator: str) -> SpecError:
    if option.name == "conventions":
        cause = f"Stata's rules for `{estimator}` are not known, so it does not take `conventions`."
        return UnknownRuleError(cause, option.span, "Remove it.")
    if option.name in STANDARD_OPTIONS:
        hint = f"Remove it. Its options are {', '.join(rules)}."
        return SpecError(f"`{estimator}` does not use the option `{option.name}`.", option.span, hint)
    words = [str(constant(argument)).lower() for argument in option.children if option.name in ("vce", "vcov")]
    meant = next((_ALIASES.get(word, word) for word in words if word in rules or word in _ALIASES), None)
    meant = meant or _ALIASES.get(option.name.lower()) or nearest(option.name, rules)
    if option.name in ("absorb", "fe"):
        hint = "Effects follow a bar in the formula: `y ~ x | firm + year`."
    elif option.name in ("noconstant", "nocons"):
        hint = "For no intercept write `y ~ 0 + x`."
    elif meant and meant in rules:
        hint = f"Did you mean `{meant}`? It is written `{rules[meant].usage}`."
    else:
        hint = suggestion(option.name, rules, "options")
        if isinstance(option, Name):
            hint += " Terms are joined by `+`."
    return SpecError(f"`{estimator}` has no option `{option.name}`.", option.span, hint)
