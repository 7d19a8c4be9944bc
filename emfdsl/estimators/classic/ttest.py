"""Student's and Welch's t tests, and the groups' means that they and `anova` show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.errors import DataError, EstimationError, SpecError, counted, listed
from emfdsl.estimators.linear.workspace import refuse_extreme
from emfdsl.estimators.registry import Estimator, register
from emfdsl.expressions.values import Factor
from emfdsl.inference.sandwich import Sandwich
from emfdsl.inference.tests import critical_value
from emfdsl.language.nodes import Node, Number, label
from emfdsl.language.options import Settings, flag, standard
from emfdsl.language.spec import Spec
from emfdsl.language.terms import Grouping
from emfdsl.numerics.jit import UNWEIGHTED, Array, Floats
from emfdsl.postestimation.charts import Chart, Series
from emfdsl.postestimation.estimate import Estimate, Extras
from emfdsl.results.result import Result, own_method

_MOST_POINTS = 1000
# Each kind's title, and what its error comes from.
_KINDS = {
    "welch": ("Welch's t test", "unequal variances"),
    "pooled": ("Two-sample t test", "pooled variance"),
    "paired": ("Paired t test", "from the pairs' differences"),
    "one": ("One-sample t test", "iid"),
}
_WHERE_CONSTANT = {"paired": "from pair to pair in its difference", "one": "in the sample"}
_SHAPE = "Write `ttest(y ~ g)` for two groups, or `ttest(y ~ 1)` to test that the mean is zero."


@dataclass(frozen=True)
class Groups:
    """An outcome within groups."""

    names: list[str]
    codes: Array  # each value's group
    values: Floats
    weights: Floats = field(default_factory=lambda: UNWEIGHTED)  # any frequencies are among them
    frequencies: Floats = field(default_factory=lambda: UNWEIGHTED)

    @classmethod
    def of(cls, sample: Sample, outcome: Node, factors: Sequence[Node]) -> "Groups":
        """One for each combination of the factors' levels that has rows."""
        grouping = Grouping(tuple(factors))
        return cls(sample.level_names(grouping), sample.codes(grouping).values, sample.numbers(outcome))

    @classmethod
    def lone(cls, name: str, values: Floats) -> "Groups":
        return cls([name], np.zeros(len(values), int), values)

    def moments(self) -> pd.DataFrame:
        """Each group's n, mean and sd."""
        weights, copies = (
            each if len(each) else np.ones(len(self.values)) for each in (self.weights, self.frequencies)
        )
        sizes, totals = np.bincount(self.codes, copies), np.bincount(self.codes, weights)
        deviations = self.values - (origins := np.bincount(self.codes, weights * self.values) / totals)[self.codes]
        shifts = np.bincount(self.codes, weights * deviations) / totals  # the rounding error of the first pass
        spreads = np.bincount(self.codes, weights * (deviations - shifts[self.codes]) ** 2) / totals
        deviation = np.sqrt(spreads * sizes / np.where(sizes > 1, sizes - 1, np.nan))
        return pd.DataFrame({"n": sizes.astype(int), "mean": origins + shifts, "sd": deviation}, self.names)

    def table(self, level: float) -> pd.DataFrame:
        """With each mean's error and interval, from its own group's spread."""
        table = self.moments()
        errors = table["sd"] / np.sqrt(table["n"])
        reach = errors * [critical_value(level, size - 1) for size in table["n"]]
        return table.assign(se=errors, lower=table["mean"] - reach, upper=table["mean"] + reach)

    def reversed(self) -> "Groups":
        return Groups(self.names[::-1], len(self.names) - 1 - self.codes, self.values)

    def cloud(self) -> list[Series]:
        """The values, unless they are so many that their range would dwarf the means' intervals."""
        if len(self.values) > _MOST_POINTS:
            return []
        return [Series("cloud", np.array(self.names)[self.codes], self.values, colour=-1)]


def dots(table: pd.DataFrame, label: str = "", colour: int = 0) -> Series:
    """The means in a table of groups, with their intervals if it has them."""
    means, lower, upper = table.reindex(columns=["mean", "lower", "upper"]).to_numpy().T
    return Series("dots", list(table.index), means, lower, upper, label=label, colour=colour)


@dataclass(frozen=True)
class _Compared:
    groups: Groups  # as the user knows them
    tested: Groups  # independent values: those same groups, or the pairs' differences
    factor: str = ""


def fit(design: Design) -> Estimate:
    """A t test of the first group's mean less the second's; with `y ~ 1`, of the mean itself.

    Variances may differ (Welch) unless `equal=true`. `paired=true` matches rows by the panel's entity.
    """
    kind, outcome, factor = _kind(design.spec, design.settings), design.equation.outcome, _factor(design)
    if factor is None:
        whole = Groups.lone(label(outcome), design.sample.numbers(outcome))
        return _estimate(kind, "mean", design.sample, _Compared(whole, whole))
    sample, levels = design.sample, _two_levels(design.sample, factor)
    facts = {"Difference": f"{levels[0]} less {levels[1]}, by {label(factor)}"}
    if kind != "paired":
        groups = _in_order(Groups.of(sample, outcome, [factor]), levels)
        return replace(_estimate(kind, "difference", sample, _Compared(groups, groups, label(factor))), facts=facts)
    entity = _pairing_key(sample, factor)
    sample = _in_pairs(sample, entity, factor)
    groups = _in_order(Groups.of(sample, outcome, [factor]), levels)
    differences = Groups.lone(" − ".join(levels), groups.values[groups.codes == 0] - groups.values[groups.codes == 1])
    facts["Paired by"] = label(entity)
    if not sample.scope.declared_panel_keys:
        facts["Paired by"] += ", inferred from the data"
    estimate = _estimate(kind, "difference", sample, _Compared(groups, differences, label(factor)))
    return replace(estimate, observations=len(differences.values), facts=facts)


def _kind(spec: Spec, settings: Settings) -> str:
    equal, paired = settings.own["equal"], settings.own["paired"]
    if equal and paired:
        raise SpecError("A paired test has only one variance, that of the differences.", spec.span, "Remove `equal`.")
    if not isinstance(spec.formulas[0].terms, Number):
        return "paired" if paired else "pooled" if equal else "welch"
    if equal or paired:
        option = "equal" if equal else "paired"
        hint = "Remove it. `ttest(after - before ~ 1)` is a paired test as it is."
        raise SpecError(f"`{option}` needs two groups, and `~ 1` has one.", spec.span, hint)
    return "one"


def _factor(design: Design) -> Node | None:
    terms = design.equation.terms
    if len(factors := terms.factors()) > 1:
        hint = f"{_SHAPE} For several factors or covariates, use `anova`."
        raise SpecError("`ttest` compares the groups of one variable.", factors[1].span, hint)
    if not terms.intercept or not (factors or isinstance(design.spec.formulas[0].terms, Number)):
        raise SpecError("This formula is no t test.", design.spec.formulas[0].terms.span, _SHAPE)
    return factors[0] if factors else None


def _two_levels(sample: Sample, factor: Node) -> list[str]:
    """A reference level comes first."""
    levels = sample.level_names(Grouping((factor,)))
    if len(levels) != 2:
        more = "Choose two with `where`, or compare them all with `anova`."
        raise DataError(
            f"A t test compares two groups, and `{label(factor)}` has {len(levels):,}: {listed(levels, 5)}.",
            factor.span,
            more if len(levels) > 2 else "\n".join([*sample.notes(), _SHAPE]),
        )
    value = sample.scope.value(factor)
    return levels[::-1] if isinstance(value, Factor) and value.references == (levels[1],) else levels


def _in_order(groups: Groups, levels: list[str]) -> Groups:
    return groups if groups.names == levels else groups.reversed()


def _pairing_key(sample: Sample, group: Node) -> Node:
    """The panel's entity."""
    *entity, time = sample.scope.find_panel_keys("A paired test")
    if not entity or entity[0] == group:
        fault = f"which is `{group}` itself" if entity else "and there is none"
        cause = f"Rows are paired by the panel's entity, {fault}."
        raise DataError(cause, time.span, f"Name the subjects first: `panel(id, {label(group)})`.")
    return entity[0]


def _in_pairs(sample: Sample, entity: Node, group: Node) -> Sample:
    """The entities seen in both groups: each one's row of the first group, and then its row of the second."""
    by_entity, by_group = Grouping((entity,)), Grouping((group,))
    sample = sample.without((f"missing `{label(entity)}`", sample.codes(by_entity).values < 0))
    both = Grouping((entity, group))
    if (sizes := sample.codes(both).sizes).max() > 1:
        who, _, which = sample.level_names(both)[int(sizes.argmax())].rpartition(", ")
        raise DataError(
            f"Rows cannot be paired: {label(entity)} {who} has {sizes.max():,} rows where `{label(group)}` is {which}.",
            hint=f"Keep one row of each `{label(entity)}` in each group: choose it with `where`, or average them.",
        )
    entities = sample.codes(by_entity)
    alone = entities.sizes[entities.values] < 2
    sample = sample.without((f"their `{label(entity)}` has no row in the other group", alone))
    return sample.selected(np.lexsort((sample.codes(by_group).values, sample.codes(by_entity).values)))


def _estimate(kind: str, name: str, sample: Sample, compared: _Compared) -> Estimate:
    largest = np.abs(compared.groups.values).max(keepdims=True)
    refuse_extreme(largest)
    sizes, means, spreads = compared.tested.moments().to_numpy().T
    _require_rows(kind, sizes, compared.tested.names)
    pooled_df = sizes.sum() - len(sizes)
    pooled = np.nansum((sizes - 1) * spreads**2) / pooled_df
    if math.sqrt(pooled) <= 1e-14 * largest[0]:
        where = _WHERE_CONSTANT.get(kind, "within either group")
        raise EstimationError(f"The outcome does not vary {where}, so there is no error to test against.")
    variances = (spreads**2 if kind == "welch" else pooled) / sizes
    shares = variances / variances.sum()
    df = 1 / (shares**2 / (sizes - 1)).sum() if kind == "welch" else pooled_df  # Satterthwaite's
    value = means[0] - means[1:].sum()
    d = value / math.sqrt(pooled)
    classical = np.array([[variances.sum()]])
    return Estimate(
        title=_KINDS[kind][0],
        names=[name],
        coefficients=np.array([value]),
        sandwich=replace(Sandwich.without_scores(sample, classical, len(sizes)), classical_df=float(df)),
        sample=sample,
        statistics={"cohens_d": d, "hedges_g": d * _unbiasing(pooled_df)},
        shown={"cohens_d": "Cohen's d", "hedges_g": "Hedges' g"},
        plots={"means": _charts},
        error_prefix=_KINDS[kind][1],
        tests_slopes=False,
        details=compared,
        extras=_extras,
        methods={"groups": _groups, "effect_sizes": _effect_sizes},
    )


def _require_rows(kind: str, sizes: np.ndarray, names: list[str]) -> None:
    if sizes.sum() == len(sizes):
        unit = "pair" if kind == "paired" else "row"
        raise EstimationError(f"A spread cannot be estimated from {counted(len(sizes), unit)}.")
    if kind == "welch" and sizes.min() < 2:
        cause = f"The group {names[sizes.argmin()]} has one row, and so no variance of its own."
        raise EstimationError(cause, hint="`equal=true` takes the other group's for both.")


def _unbiasing(df: float) -> float:
    """Hedges' (1981) exact factor."""
    return math.exp(math.lgamma(df / 2) - math.lgamma((df - 1) / 2)) / math.sqrt(df / 2) if df > 1 else math.nan


@own_method("`ttest(y ~ g)`")
def _groups(result: Result) -> pd.DataFrame:
    """Each group's size, mean and spread, with the mean's own interval."""
    return result.estimation.details.groups.table(result.overview.level)


def _effect_sizes(result: Result) -> pd.DataFrame:
    return pd.DataFrame(result.estimation.statistics, result.estimation.names)


def _extras(result: Result) -> Extras:
    return Extras(tables={"Means": _groups(result)})


def _charts(result: Result) -> list[Chart]:
    compared, overview = result.estimation.details, result.overview
    groups, tested, interval = compared.groups, compared.tested, f"{100 * overview.level:g}% interval"
    of_groups = [dots(_groups(result)), *groups.cloud()]
    if not compared.factor:
        return [Chart(f"Mean, with its {interval}", "", overview.outcome, of_groups, y_rules=[0])]
    difference = result.coefficients().rename(columns={"estimate": "mean"}).set_axis([" − ".join(groups.names)])
    of_difference = [dots(difference, colour=1), *(tested.cloud() if tested is not groups else ())]
    return [
        Chart(f"Means, with {interval}s", compared.factor, overview.outcome, of_groups),
        Chart(f"Difference, with its {interval}", compared.factor, overview.outcome, of_difference, y_rules=[0]),
    ]


def _describe(spec: Spec, settings: Settings) -> dict[str, str]:
    (formula,), kind = spec.formulas, _kind(spec, settings)
    hypothesis = "is zero" if kind == "one" else f"is the same in the two groups of {formula.terms}"
    title, errors = _KINDS[kind]
    return {"Model": f"the mean of {formula.outcome} {hypothesis}", "Estimator": title, "Standard errors": errors}


register(
    Estimator(
        name="ttest",
        title="t test",
        usage="ttest(y ~ g)",
        fit=fit,
        options=(
            flag("equal", False, "take the groups' variances to be equal, and pool them"),
            flag("paired", False, "match the groups' rows by the panel's entity"),
            *standard(),
        ),
        plots=("means",),
        describe=_describe,
    )
)
