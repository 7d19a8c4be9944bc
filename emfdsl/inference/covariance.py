"""Every covariance, once. The corrections and degrees of freedom are fixest's."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from emfdsl.errors import EstimationError, listed
from emfdsl.inference.autocorrelation import bartlett_meat, newey_west_lags
from emfdsl.inference.draws import Draws
from emfdsl.inference.factored import Factored, formed
from emfdsl.inference.sandwich import Sandwich, count_parameters
from emfdsl.inference.tests import Test, wald
from emfdsl.language.effects import Grouping
from emfdsl.language.options import Bootstrap, Errors
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.numerics.timeline import Timeline

_WILD = "wild bootstrap tests, "
_ROUNDING = 1e-13  # of a variance, as a share of the iid one


@dataclass(frozen=True)
class Covariance:
    matrix: Matrix
    df: float  # of the t tests; infinite for z
    description: str
    notes: tuple[str, ...] = ()
    clusters: dict[str, int] = field(default_factory=dict)
    lags: int | None = None  # of `nw` or `dk`, whether given or chosen
    draws: int | None = None  # of the wild bootstrap
    capacity: float = math.inf  # where scores are summed within groups, the restrictions that so many can test
    classical: Factored | None = None  # the iid covariance, beside which this one can be seen to be rounding error
    factors: Factored | None = None  # of the matrix, where they are known

    @property
    def errors(self) -> Array:
        return np.where(self.cancels, np.nan, np.sqrt(np.maximum(np.diag(self.matrix), 0)))

    @functools.cached_property
    def cancels(self) -> Array:
        """The variances that are rounding error, because the scores sum to zero in every group."""
        if self.classical is None or math.isinf(self.capacity):
            return np.zeros(len(self.matrix), bool)
        return np.abs(np.diag(self.matrix)) < _ROUNDING * self.classical.variances(np.eye(len(self.matrix)))

    @functools.cached_property
    def factored(self) -> Factored:
        return self.factors or Factored.of(self.matrix)

    def test(self, hypothesis: str, values: Array, as_chi2: bool = False) -> Test:
        """That the values, whose covariance this is, are all zero. Undefined where the groups cannot support it."""
        df = math.inf if as_chi2 else self.df
        is_supported = len(values) <= self.capacity and not np.isnan(self.errors).any()
        if whitened := is_supported and self.factored.whitened(values, self.classical or self.factored):
            return wald(hypothesis, *whitened, df)
        return Test(hypothesis, math.nan, len(values), df)

    def of(self, places: slice | Array) -> "Covariance":
        """Of some of the coefficients."""
        return self.mapped(np.eye(len(self.matrix))[places])

    def mapped(self, jacobian: Matrix) -> "Covariance":
        """The delta method. An undefined variance spoils only what depends on it."""
        factors = self.factored.mapped(jacobian)
        matrix, spoilt = factors.matrix(), jacobian[:, np.isnan(np.diag(self.matrix))].any(axis=1)
        spoilt |= np.isnan(self.factored.variances(jacobian.T))
        matrix[spoilt], matrix[:, spoilt] = np.nan, np.nan
        return replace(
            self, matrix=matrix, factors=factors, classical=self.classical and self.classical.mapped(jacobian)
        )

    def variances(self, gradients: Matrix) -> Array:
        """Of the combination that each column gives; missing where `errors` would be."""
        variances = self.factored.variances(gradients)
        variances[gradients[np.isnan(np.diag(self.matrix))].any(axis=0)] = np.nan
        if self.classical and self.cancels.any():
            variances[variances < _ROUNDING * self.classical.variances(gradients)] = np.nan
        return variances

    def times(self, factor: float) -> "Covariance":
        factors = self.factors and Factored(math.sqrt(factor) * self.factors.outer, self.factors.inner)
        return replace(self, matrix=factor * self.matrix, factors=factors)


def covariance(sandwich: Sandwich, errors: Errors, names: Sequence[str]) -> Covariance:
    if sandwich.is_calculated:
        return Covariance(np.full((len(names),) * 2, np.nan), math.inf, "")
    sandwich.summing.check(errors)
    if errors.bootstrap:
        found = _bootstrapped(sandwich, errors, errors.bootstrap)
    elif errors.kind == "cluster":
        found = _clustered(sandwich, errors.clusters)
    elif errors.kind in ("nw", "dk"):
        found = _autocorrelated(sandwich, errors, names)
    else:
        found = _independent(sandwich, errors)
    if errors.kind != "iid":
        found = _beside_classical(found, Factored.of(sandwich.classical))
    if sandwich.adjust:
        found = replace(found, matrix=sandwich.adjust(found.matrix), factors=None)
    return found if sandwich.uses_t else replace(found, df=math.inf)


def _beside_classical(found: Covariance, classical: Factored) -> Covariance:
    found = replace(found, classical=classical)
    note = "A coefficient whose scores cancel within every cluster or period, as its dummy's do, has no standard error."
    return replace(found, notes=(*found.notes, note)) if found.cancels.any() else found


def describe(errors: Errors) -> str:
    if errors.kind == "cluster":
        return _WILD * bool(errors.bootstrap) + f"clustered by {listed(errors.clusters)}"
    if errors.kind in ("nw", "dk"):
        lags = "lag chosen from the data" if errors.lags is None else f"{errors.lags} lag" + "s" * (errors.lags != 1)
        return f"{'Newey-West' if errors.kind == 'nw' else 'Driscoll-Kraay'}, {lags}"
    return "iid" if errors.kind == "iid" else f"robust ({errors.kind.upper()})"


def _correction(sandwich: Sandwich, groups: int, clusters: tuple[Codes, ...] = ()) -> float:
    parameters = count_parameters(sandwich.parameters, sandwich.absorbed, clusters)
    return groups / (groups - 1) * (sandwich.count - 1) / (sandwich.count - parameters)


def _independent(sandwich: Sandwich, errors: Errors) -> Covariance:
    df = sandwich.count - count_parameters(sandwich.parameters, sandwich.absorbed)
    if errors.kind == "iid":
        factors = sandwich.classical if isinstance(sandwich.classical, Factored) else None
        return Covariance(formed(sandwich.classical), sandwich.classical_df or df, describe(errors), factors=factors)
    multiplier = sandwich.multiplier
    if errors.kind in ("hc2", "hc3"):
        if sandwich.leverage is None:
            raise EstimationError(
                f"This model has no leverage to make {errors.kind} from.", errors.span, "Use `robust`."
            )
        free = 1 - sandwich.leverage()
        if count := np.count_nonzero(free < 1e-9):
            cause = (
                f"{errors.kind.upper()} is undefined: the model fits {count:,} of the rows perfectly (leverage one)."
            )
            raise EstimationError(cause, errors.span, "Use `robust`, or drop the levels that have a single row.")
        multiplier = multiplier / (np.sqrt(free) if errors.kind == "hc2" else free)
    meat = sandwich.summing.meat(sandwich.columns, multiplier) * (sandwich.count / df if errors.kind == "hc1" else 1)
    factors = Factored.of(meat, sandwich.bread)
    return Covariance(factors.matrix(), df, describe(errors), factors=factors)


def _clustered(sandwich: Sandwich, groupings: tuple[Grouping, ...]) -> Covariance:
    ways = {grouping: sandwich.units.clusters(grouping) for grouping in groupings}
    notes = []
    for grouping, codes in reversed(list(ways.items())):
        if codes.count < 2:
            mend = "Cluster by a finer group, or use `robust`."
            raise EstimationError(f"`{grouping}` has a single cluster in the sample.", grouping.span, mend)
        if coarser := [other for other in ways if other != grouping and codes.is_nested_in(ways[other])]:
            notes.append(
                f"`{grouping}` is nested in `{coarser[0]}`, so clustering by both is clustering by `{coarser[0]}`."
            )
            del ways[grouping]
    meat = sandwich.summing.meat(sandwich.columns, sandwich.multiplier, list(ways.values()))
    fewest = min(codes.count for codes in ways.values())
    factors = Factored.of(meat * _correction(sandwich, fewest, tuple(ways.values())), sandwich.bread)
    counts = {str(grouping): codes.count for grouping, codes in ways.items()}
    found = Covariance(
        factors.matrix(), fewest - 1, clustered_by(counts), tuple(notes), counts, capacity=fewest - 1, factors=factors
    )
    return _repaired(found) if len(ways) > 1 and _has_negative_eigenvalue(found.matrix) else found


def _repaired(found: Covariance) -> Covariance:
    """With its negative eigenvalues at zero, by Jacobi's method, which alone is exact beside a regressor in dollars."""
    from scipy.linalg.lapack import dgejsv

    sizes, _, vectors, scaling, *_ = dgejsv(found.matrix, joba=2)
    matrix = (found.matrix + (vectors * (sizes * scaling[0] / scaling[1])) @ vectors.T) / 2
    notes = [*found.notes, "The multi-way covariance had negative eigenvalues, which were set to zero."]
    if (vanished := np.diag(matrix) <= 1e-10 * np.abs(np.diag(found.matrix))).any():
        matrix[vanished], matrix[:, vanished] = np.nan, np.nan
        notes.append("That left a coefficient with no variance, and so no standard error. Cluster in fewer ways.")
    return replace(found, matrix=matrix, notes=tuple(notes), factors=None)


def clustered_by(counts: dict[str, int]) -> str:
    return "clustered by " + listed(f"{name} ({count:,})" for name, count in counts.items())


def _bootstrapped(sandwich: Sandwich, errors: Errors, bootstrap: Bootstrap) -> Covariance:
    """The clustered covariance. The draws wait until a p-value is asked for."""
    if sandwich.least_squares is None:
        cause = "The wild bootstrap is for plain least squares: not for instruments, nor for comparing estimators."
        raise EstimationError(cause, errors.span, f"Use `cluster({errors.clusters[0]})`.")
    found = _clustered(sandwich, errors.clusters)
    draws = Draws(bootstrap, *found.clusters.values())
    note = f"P-values and intervals are from the restricted wild cluster bootstrap ({draws}); the errors are clustered."
    return replace(found, description=_WILD + found.description, notes=(*found.notes, note), draws=draws.count)


def _has_negative_eigenvalue(matrix: Matrix) -> bool:
    """Judged in units of the standard errors, so that a small coefficient's counts as much as a large one's."""
    return bool(np.linalg.eigvalsh(Factored.of(matrix).inner).min(initial=0) < -1e-9)


def _autocorrelated(sandwich: Sandwich, errors: Errors, names: Sequence[str]) -> Covariance:
    times = sandwich.units.times(errors.kind)
    periods = times.periods.count
    if periods < 2:
        raise EstimationError(f"`{errors.kind}` needs at least two periods.", errors.span, "Use `robust`.")
    if errors.kind == "dk":
        timeline = Timeline(times.ticks)
        scores = list(sandwich.summing.by_period(sandwich.columns, sandwich.multiplier, times.periods))
    else:
        ticks = times.ticks[times.periods.values] if times.own_ticks is None else times.own_ticks
        timeline = Timeline(ticks, times.entities)
        scores = [timeline.ordered(column * sandwich.multiplier) for column in sandwich.columns]
    lags = errors.lags if errors.lags is not None else times.usual_lags
    if lags is None:
        is_lone_series = errors.kind == "nw" and periods == sandwich.count and bool(scores)
        lags = newey_west_lags(sandwich, scores, names) if is_lone_series else math.isqrt(math.isqrt(periods))
    if errors.lags is None:  # the rules count periods, which may be several steps apart
        lags = (lags + 1) * int(np.gcd.reduce(times.ticks)) - 1 if lags else 0
    if 0 < lags < (closest := int(np.diff(times.ticks).min())):
        raise EstimationError(
            f"No two periods are closer than {closest:,} steps, so a lag of {lags} would correct nothing.",
            errors.span,
            "If the times are day numbers, make them dates. Otherwise number the periods 1, 2, 3, or lengthen the lag.",
        )
    notes = [times.note] * bool(times.note)
    if lags > times.ticks[-1]:
        notes.append(f"The {lags:,} lags reach past the sample's {periods:,} periods, which shrinks the errors.")
    factors = Factored.of(bartlett_meat(scores, timeline, lags) * _correction(sandwich, periods), sandwich.bread)
    description, capacity = describe(replace(errors, lags=lags)), periods - 1 if errors.kind == "dk" else math.inf
    return Covariance(
        factors.matrix(), periods - 1, description, tuple(notes), lags=lags, capacity=capacity, factors=factors
    )
