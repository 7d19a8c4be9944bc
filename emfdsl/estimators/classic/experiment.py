"""A two-arm experiment: its size, effect or power from the other two, and what pilot data says of its noise."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy  # loads each submodule when it is first used

from emfdsl.compiler.columns import lay_out
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.errors import EstimationError, SpecError
from emfdsl.estimators.classic.anova import Layout
from emfdsl.estimators.linear.fitted import linear_fit
from emfdsl.estimators.linear.regression import regress
from emfdsl.estimators.linear.workspace import Workspace
from emfdsl.language.terms import Grouping
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import UNWEIGHTED, Floats

FEW_CLUSTERS = 30
_NORMAL_DF = 1e9  # from here on, the t and normal powers agree to nine digits
_CERTAIN_SHIFT = 1e4  # beyond it only the estimated spread matters, and SciPy's series is slow or fails
_DOUBLINGS = 200


@dataclass(frozen=True)
class Experiment:
    n: float = math.nan  # in the control arm
    effect: float = math.nan  # in the outcome's units; for proportions, p2 - p1
    power: float = math.nan
    alpha: float = 0.05
    ratio: float = 1.0  # treated units for each control
    sd: float = 1.0
    p1: float | None = None  # given only for proportions
    r2: float = 0.0  # the share of the variance that covariates absorb
    icc: float = 0.0
    size: float = 1.0  # of the average cluster
    unevenness: float = 1.0  # one plus the squared coefficient of variation of the clusters' sizes
    share: float = 1.0  # of all traffic, which is targeted

    @property
    def p2(self) -> float:
        return (self.p1 or 0) + self.effect

    @property
    def design_effect(self) -> float:
        return 1 + (self.size * self.unevenness - 1) * self.icc

    @property
    def smallest_n(self) -> float:
        """That which leaves one degree of freedom."""
        return 3 * self.size / (1 + self.ratio)

    def whole_units(self) -> dict[str, int]:
        """Each arm rounded up to whole units of assignment."""
        clusters = [_rounded_up(arm / self.size) for arm in (self.n, self.n * self.ratio)]
        control, treated = (_rounded_up(count * self.size) for count in clusters)
        total = control + treated
        traffic = _rounded_up(total / self.share)
        return {"control": control, "treated": treated, "total": total, "clusters": sum(clusters), "traffic": traffic}

    def chance(self) -> float:
        """That the two-sided test rejects."""
        n = self.n / (self.design_effect * (1 - self.r2))  # independent units that hold as much information
        if self.p1 is not None:
            return _of_proportions(self.p1, self.p2, n, self.ratio, self.alpha)
        shift = abs(self.effect) / self.sd * math.sqrt(n / (1 + 1 / self.ratio))
        return _of_means(shift, self.n * (1 + self.ratio) / self.size - 2, self.alpha)

    def solved(self, unknown: str) -> "Experiment":
        """With its `n`, `effect` or `power` found from the other two."""
        if unknown == "n":
            return replace(self, n=self._needed_n())
        if self.n < self.smallest_n:
            units = "units" if self.size == 1 else f"clusters of {self.size:.4g}"
            hint = f"`n` counts the control arm's rows, and must be at least {math.ceil(self.smallest_n):,}."
            raise EstimationError(f"With n = {self.n:g} the two arms have fewer than three {units}.", hint=hint)
        return replace(self, power=self.chance()) if unknown == "power" else replace(self, effect=self._least_effect())

    def _needed_n(self) -> float:
        def surplus(n: float) -> float:
            return replace(self, n=n).chance() - self.power

        return (
            self.smallest_n if surplus(self.smallest_n) >= 0 else _root(surplus, self.smallest_n, 2 * self.smallest_n)
        )

    def _least_effect(self) -> float:
        def surplus(effect: float) -> float:
            return replace(self, effect=effect).chance() - self.power

        if self.p1 is None:
            return _root(surplus, 0, self.sd / math.sqrt(self.n))
        if surplus(1 - self.p1) < 0:
            cause = f"No proportion above {self.p1:g} is detected with a power of {self.power:g} when n is {self.n:g}."
            raise EstimationError(cause, hint="Raise `n`, or lower `power`.")
        return _root(surplus, 0, 1 - self.p1)


def _rounded_up(value: float) -> int:
    return math.ceil(value * (1 - 1e-13))  # 100 * 1.1 is not 111


def _of_means(shift: float, df: float, alpha: float) -> float:
    """Both tails of the noncentral t."""
    if df > _NORMAL_DF:
        return float(scipy.special.ndtr(scipy.special.ndtri(alpha / 2) + np.array([shift, -shift])).sum())
    cut = scipy.special.stdtrit(df, alpha / 2)
    if shift > _CERTAIN_SHIFT:
        return float(scipy.special.chdtr(df, df * min(-shift / cut, 1e100) ** 2))
    near, far = scipy.special.nctdtr(df, [-shift, shift], cut)
    # SciPy gives NaN for some tails that are all but zero or one.
    return min(1.0, float(np.nan_to_num(near, nan=shift > -cut) + np.nan_to_num(far)))


def _of_proportions(p1: float, p2: float, n: float, ratio: float, alpha: float) -> float:
    """Fleiss's normal approximation: the test pools the arms, and the far tail is not counted."""
    pooled = (p1 + ratio * p2) / (1 + ratio)
    under_null = math.sqrt(pooled * (1 - pooled) * (1 + 1 / ratio))
    in_truth = math.sqrt(p1 * (1 - p1) + max(0, p2 * (1 - p2)) / ratio)
    return float(
        scipy.special.ndtr((abs(p2 - p1) * math.sqrt(n) + scipy.special.ndtri(alpha / 2) * under_null) / in_truth)
    )


def _root(rising: Callable[[float], float], low: float, high: float) -> float:
    """Of a function that is negative at `low`. `high` is doubled until it is not."""
    for _ in range(_DOUBLINGS):
        if rising(high) >= 0:
            return float(scipy.optimize.brentq(rising, low, high, xtol=1e-300, rtol=1e-13, maxiter=500))
        low, high = high, 2 * high
    raise EstimationError("No experiment of any real size has this power.", hint="Check `effect` and its units.")


@dataclass(frozen=True)
class Pilot:
    """What pilot data says of the outcome's spread, its covariates and its clusters."""

    values: dict[str, float]  # fields of the Experiment
    unadjusted: dict[str, float]  # those that would differ without the covariates
    notes: list[str]

    @classmethod
    def of(cls, design: Design) -> "Pilot":
        equation, grouping = design.equation, design.settings.own["cluster"]
        if not equation.terms.intercept:
            cause, span = "The spread is measured about a mean, so the intercept stays.", design.spec.formulas[0].span
            raise SpecError(cause, span, "Write `power(y ~ 1, ...)`, or `power(y ~ x, ...)` with covariates.")
        workspace = Workspace.of(design, equation.effects)
        sample = workspace.sample
        columns, notes = lay_out(equation.terms, sample, workspace.effects.span_constant)
        estimate = regress("Pilot", workspace, equation.outcome, columns)
        outcome = sample.numbers(equation.outcome)
        values, unadjusted = {"sd": float(np.std(outcome, ddof=1))}, {}
        if equation.terms.terms or equation.effects:
            values["r2"], unadjusted["r2"] = estimate.statistics["adj_r2"], 0.0
            if values["r2"] > 1 - 1e-12:
                cause = f"The covariates predict `{equation.outcome}` perfectly, which leaves no noise to plan for."
                raise EstimationError(cause, hint="Use only what is known before the treatment.")
        if grouping:
            clusters = sample.codes(grouping)
            _require_clusters(design, sample, grouping)
            values |= _clustering(linear_fit(estimate).solution.residuals, clusters)
            if unadjusted:
                unadjusted |= _clustering(outcome - outcome.mean(), clusters)
            notes += _cluster_notes(clusters, values["icc"], str(grouping))
        return cls(values, unadjusted, notes + estimate.notes)


def _require_clusters(design: Design, sample: Sample, grouping: Grouping) -> None:
    clusters, name = sample.codes(grouping), str(grouping)
    if clusters.count < 2:
        raise EstimationError(f"`{name}` has a single cluster in the pilot data.", hint="Cluster by a finer group.")
    if clusters.sizes.max() == 1 and design.settings.own["size"]:
        cause = f"Each cluster of `{name}` has one row, so the correlation within larger ones is unknown."
        raise EstimationError(cause, hint="Give `icc` in place of `cluster`.")
    factors = [Grouping((node,)) for node in Layout(design.equation.terms, sample, UNWEIGHTED).factors]
    for control in [*factors, *(effect.grouping for effect in design.equation.effects)]:
        if sample.codes(control).is_nested_in(clusters):
            cause = f"The effects of `{control}` would absorb a treatment that is assigned by `{name}`."
            raise EstimationError(cause, hint="Remove them; the outcome's earlier value can be a covariate.")


def _clustering(residuals: Floats, clusters: Codes) -> dict[str, float]:
    """The design effect is the mean's clustered variance over its classical one; `icc` is what that implies."""
    rows, count = len(residuals), clusters.count
    totals = np.bincount(clusters.values, residuals)
    design_effect = (totals @ totals) * count / (count - 1) / (residuals @ residuals * rows / (rows - 1))
    size, seen_by_a_row = rows / count, float(np.square(clusters.sizes, dtype=float).sum()) / rows
    icc = float(np.clip((design_effect - 1) / (seen_by_a_row - 1), 0, 1)) if seen_by_a_row > 1 else 0.0
    return {"icc": icc, "size": size, "unevenness": seen_by_a_row / size}


def _cluster_notes(clusters: Codes, icc: float, name: str) -> list[str]:
    notes = []
    if clusters.count < FEW_CLUSTERS:
        notes.append(f"The pilot data has only {clusters.count} clusters, so its design effect is rough.")
    if not icc:
        notes.append(f"Rows are no more alike within `{name}` than across it, so the design effect is taken as one.")
    return notes
