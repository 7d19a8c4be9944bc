"""A two-arm experiment, its power, and the size or effect that gives a wanted power."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from emfdsl.errors import EstimationError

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
    from scipy import special

    if df > _NORMAL_DF:
        return float(special.ndtr(special.ndtri(alpha / 2) + np.array([shift, -shift])).sum())
    cut = special.stdtrit(df, alpha / 2)
    if shift > _CERTAIN_SHIFT:
        return float(special.chdtr(df, df * min(-shift / cut, 1e100) ** 2))
    near, far = special.nctdtr(df, [-shift, shift], cut)
    # SciPy gives NaN for some tails that are all but zero or one.
    return min(1.0, float(np.nan_to_num(near, nan=shift > -cut) + np.nan_to_num(far)))


def _of_proportions(p1: float, p2: float, n: float, ratio: float, alpha: float) -> float:
    """Fleiss's normal approximation: the test pools the arms, and the far tail is not counted."""
    from scipy import special

    pooled = (p1 + ratio * p2) / (1 + ratio)
    under_null = math.sqrt(pooled * (1 - pooled) * (1 + 1 / ratio))
    in_truth = math.sqrt(p1 * (1 - p1) + max(0, p2 * (1 - p2)) / ratio)
    return float(special.ndtr((abs(p2 - p1) * math.sqrt(n) + special.ndtri(alpha / 2) * under_null) / in_truth))


def _root(rising: Callable[[float], float], low: float, high: float) -> float:
    """Of a function that is negative at `low`. `high` is doubled until it is not."""
    from scipy.optimize import brentq

    for _ in range(_DOUBLINGS):
        if rising(high) >= 0:
            return float(brentq(rising, low, high, xtol=1e-300, rtol=1e-13, maxiter=500))
        low, high = high, 2 * high
    raise EstimationError("No experiment of any real size has this power.", hint="Check `effect` and its units.")
