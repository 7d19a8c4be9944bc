"""Every covariance, once. The corrections and degrees of freedom follow the sandwich's `Conventions`."""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from emfdsl.compiler.sample import Groups
from emfdsl.errors import EstimationError, counted, listed
from emfdsl.inference.factored import Factored, formed
from emfdsl.inference.hodrick import hodrick_meat
from emfdsl.inference.identification import TRACE, BlindSpot
from emfdsl.inference.sandwich import Sandwich, Summing
from emfdsl.inference.spatial import conley_meat, places_of
from emfdsl.inference.tests import Test, wald
from emfdsl.inference.wild import Draws
from emfdsl.language.options import Bootstrap, Neighbours, VcovSpec
from emfdsl.language.terms import Grouping
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.numerics.sums import cross_products
from emfdsl.numerics.threads import parallel_map, serial_blas
from emfdsl.numerics.timeline import Timeline

_WILD = "wild bootstrap tests, "
_NO_ERROR = "There is no standard error for"
_ROUNDING = 1e-13  # of a variance, as a share of the iid one


@dataclass(frozen=True)
class Covariance:
    dense: Matrix | None  # or none, where the factors give it: that of many comparisons is seldom wanted whole
    df: float  # of the t tests; infinite for z
    description: str
    notes: tuple[str, ...] = ()
    clusters: dict[str, int] = field(default_factory=dict)
    lags: int | None = None  # of `nw` or `dk`, whether given or chosen
    draws: int | None = None  # of the wild bootstrap
    max_restrictions: float = math.inf  # where scores are summed within groups, the restrictions that so many can test
    classical: Factored | None = None  # the iid covariance, beside which this one can be seen to be rounding error
    factors: Factored | None = None  # of the matrix, where they are known
    undefined: Array | None = None  # where there is no dense matrix to hold a missing variance
    blind_spots: tuple[BlindSpot, ...] = ()

    @functools.cached_property
    def matrix(self) -> Matrix:
        matrix = self.factored.matrix() if self.dense is None else self.dense
        return without(matrix, self.is_undefined | self.rests_on_one_cluster)

    @property
    def se(self) -> Array:
        is_missing = self.is_undefined | self.rests_on_one_cluster | self.cancels
        return np.where(is_missing, np.nan, np.sqrt(np.maximum(self._diagonal, 0)))

    @functools.cached_property
    def _diagonal(self) -> Array:
        return self.factored.diagonal() if self.dense is None else np.diag(self.dense)

    @property
    def is_undefined(self) -> Array:
        """These variances spoil whatever depends on them."""
        return np.isnan(self._diagonal) if self.undefined is None else self.undefined

    @functools.cached_property
    def rests_on_one_cluster(self) -> Array:
        """These rest on one cluster. A combination of them may not, as a difference of two dummies drops the base."""
        hidden = [spot.hides() for spot in self.blind_spots]
        return np.any([np.zeros(len(self._diagonal), bool), *hidden], axis=0)

    @functools.cached_property
    def cancels(self) -> Array:
        """The variances that are rounding error, because the scores sum to zero in every group."""
        if self.classical is None or math.isinf(self.max_restrictions):
            return np.zeros(len(self._diagonal), bool)
        return np.abs(self._diagonal) < _ROUNDING * self.classical.diagonal()

    @functools.cached_property
    def factored(self) -> Factored:
        return self.factors or Factored.of(self.matrix if self.dense is None else self.dense)

    def test(self, hypothesis: str, values: Array, as_chi2: bool = False) -> Test:
        """That the values, whose covariance this is, are all zero. Undefined where the groups cannot support it."""
        df = math.inf if as_chi2 else self.df
        is_supported = len(values) <= self.max_restrictions and not np.isnan(self.se).any()
        if whitened := is_supported and self.factored.whitened(values, self.classical or self.factored):
            return wald(hypothesis, *whitened, df)
        return Test(hypothesis, math.nan, len(values), df)

    def of(self, places: slice | Array) -> "Covariance":
        """Of some of the coefficients."""
        return self.mapped(selection(places, len(self._diagonal)))

    def mapped(self, jacobian: Matrix) -> "Covariance":
        """The delta method. An undefined variance spoils only what depends on it."""
        return replace(
            self,
            dense=None,
            factors=self.factored.mapped(jacobian),
            classical=self.classical and self.classical.mapped(jacobian),
            undefined=jacobian[:, self.is_undefined].any(axis=1) | np.isnan(self.factored.variances(jacobian.T)),
            blind_spots=tuple(spot.mapped(jacobian) for spot in self.blind_spots),
        )

    def times(self, factor: float) -> "Covariance":
        dense = None if self.dense is None else factor * self.dense
        return replace(self, dense=dense, factors=self.factors and self.factors.times(factor))

    def noting_missing_errors(self, names: Sequence[str]) -> "Covariance":
        """With a note on those of the estimates that rest on one cluster."""
        if not self.blind_spots:
            return self
        notes = [note for note in self.notes if not note.startswith(_NO_ERROR)]  # those were of other estimates
        is_missing = self.is_undefined | self.rests_on_one_cluster
        for cluster in dict.fromkeys(spot.cluster for spot in self.blind_spots):
            touched = np.any([spot.hides(TRACE) for spot in self.blind_spots if spot.cluster == cluster], axis=0)
            if named := [f"`{name}`" for name in itertools.compress(names, touched & is_missing)]:
                notes.append(
                    f"{_NO_ERROR} {listed(named, 6)}: {'it' if len(named) == 1 else 'each'} could "
                    f"not be estimated without {cluster}, whose own error the residuals therefore cannot show."
                )
        return replace(self, notes=tuple(notes))


class Piecewise(Covariance):
    """Of so many estimates that their errors are made a piece at a time. The whole is made only if it is asked for."""

    def __init__(self, combine: Callable[[Matrix], Covariance], count: int, piece: int) -> None:
        """`combine` gives the covariance of some linear combinations of the estimates."""
        self._combine, self._count = combine, count
        self._pieces = np.split(np.arange(count), range(piece, count, piece))
        first = self.of(np.arange(1))
        shared = ("df", "description", "notes", "clusters", "lags", "draws", "max_restrictions")
        vars(self).update({name: getattr(first, name) for name in shared}, dense=None)

    def of(self, places: slice | Array) -> Covariance:
        return self.mapped(selection(places, self._count))

    @serial_blas()
    def mapped(self, jacobian: Matrix) -> Covariance:
        return self._combine(jacobian)

    @functools.cached_property
    def se(self) -> Array:
        return np.concatenate([self.of(piece).se for piece in self._pieces])

    @functools.cached_property
    def matrix(self) -> Matrix:
        matrix = np.empty((self._count, self._count))
        for pair in itertools.combinations_with_replacement(self._pieces, 2):
            places = np.union1d(*pair)
            matrix[np.ix_(places, places)] = self.of(places).matrix
        return matrix

    def noting_missing_errors(self, names: Sequence[str]) -> Covariance:
        """The first piece speaks for them all."""
        named = copy.copy(self)
        vars(named).update(notes=self.of(self._pieces[0]).noting_missing_errors(names).notes)
        return named


def selection(places: slice | Array | list[int], count: int) -> Matrix:
    """Those rows of the identity."""
    return (np.arange(count)[places][:, None] == np.arange(count)).astype(float)


def without(matrix: Matrix, is_missing: Array) -> Matrix:
    """A covariance matrix with these rows and columns missing."""
    return np.where(is_missing | is_missing[:, None], np.nan, matrix) if is_missing.any() else matrix


def covariance(sandwich: Sandwich, errors: VcovSpec, names: Sequence[str]) -> Covariance:
    if sandwich.is_calculated:
        return Covariance(np.full((len(names),) * 2, np.nan), math.inf, "")
    sandwich.summing.check(errors)
    if errors.wild:
        found = _bootstrapped(sandwich, errors, errors.wild)
    elif errors.kind == "cluster":
        found = _clustered(sandwich, errors.clusters)
    elif errors.kind in ("nw", "dk"):
        found = _autocorrelated(sandwich, errors, names)
    elif errors.kind == "hodrick":
        found = _sandwiched(sandwich, hodrick_meat(sandwich, errors), math.inf, describe(errors))
    elif errors.neighbours:
        found = _spatial(sandwich, errors, errors.neighbours)
    else:
        found = _independent(sandwich, errors)
    if errors.kind != "iid":
        found = with_blind_spots(found, sandwich, errors).noting_missing_errors(names)
    if sandwich.adjust:
        found = replace(found, dense=sandwich.adjust(found.matrix), factors=None)
    if errors.resampling:
        found = replace(found, notes=(*found.notes, f"The {errors.name} does not reach these estimates."))
    return found if sandwich.uses_t and sandwich.conventions.correction != "none" else replace(found, df=math.inf)


def ways_of(sandwich: Sandwich, errors: VcovSpec) -> dict[str, Groups | None]:
    """The groups within which the scores are summed, by what one of them is called. None is each unit on its own."""
    if errors.kind == "cluster":
        return {f"one cluster of `{way}`": codes for way, codes in _ways(sandwich, errors.clusters)[0].items()}
    if errors.kind == "dk":
        return {"one period": sandwich.units.times(errors.kind).periods}
    if errors.neighbours:
        return {"one place": places_of(sandwich, errors.neighbours)[0]}
    return {} if errors.kind == "iid" else {"one observation": None}


def with_blind_spots(found: Covariance, sandwich: Sandwich, errors: VcovSpec) -> Covariance:
    """Flags the standard errors that rest on one cluster.

    If one state is treated, its residuals sum to zero whatever its shock was, so they hide that shock's variance.
    """
    spots = []
    for regressors in (each for each in sandwich.regressors if len(each.columns)):
        for name, clusters in ways_of(sandwich, errors).items():
            if (blind := sandwich.summing.blind_directions(regressors, clusters)).size:
                whole, unseen = Factored.of_root(regressors.root), Factored.of_root(regressors.root @ blind)
                spots.append(BlindSpot(whole, unseen, name, regressors.tolerated))
    found = replace(found, classical=Factored.of(sandwich.classical), blind_spots=tuple(spots))
    note = "A coefficient whose scores cancel within every cluster or period, as its dummy's do, has no standard error."
    return replace(found, notes=(*found.notes, note)) if (found.cancels & ~found.rests_on_one_cluster).any() else found


def describe(errors: VcovSpec, counts: dict[str, int] | None = None) -> str:
    """`counts` are those of the clusters, once they are known."""
    ways = listed([f"{name} ({count:,})" for name, count in counts.items()] if counts else errors.clusters)
    if drawn := errors.resampling:
        method = f"{drawn.method} by {ways or 'entity'}" if errors.kind == "cluster" else drawn.method
        return method if drawn.method == "jackknife" else f"{method}, {drawn.reps:,} draws, seed {drawn.seed}"
    if errors.kind == "cluster":
        return f"{_WILD if errors.wild else ''}clustered by {ways or 'entity'}"
    if errors.neighbours:
        return f"Conley, {errors.neighbours.km:,g} km"
    if errors.kind in ("nw", "dk"):
        chosen = f"at least {errors.fewest_lags:,} lags" if errors.fewest_lags else "lag chosen from the data"
        lags = chosen if errors.lags is None else counted(errors.lags, "lag")
        return f"{'Newey-West' if errors.kind == 'nw' else 'Driscoll-Kraay'}, {lags}"
    return {"iid": "iid", "hodrick": "Hodrick (1B)"}.get(errors.kind, f"robust ({errors.kind.upper()})")


def clustered_by(counts: dict[str, int]) -> str:
    return describe(VcovSpec("cluster"), counts)


def _sandwiched(sandwich: Sandwich, meat: Matrix, df: float, description: str, **details: Any) -> Covariance:
    factors = Factored.of(meat, sandwich.bread)
    return Covariance(factors.matrix(), df, description, factors=factors, **details)


def _correction(sandwich: Sandwich, groups: int, df_resid: int) -> float:
    """For scores that were summed in so many groups."""
    rule = sandwich.conventions.correction
    if rule == "none":
        return 1.0
    return groups / (groups - 1) * ((sandwich.count - 1) / df_resid if rule == "full" else 1)


def _independent(sandwich: Sandwich, errors: VcovSpec) -> Covariance:
    df, description = sandwich.df_resid(), describe(errors.analytic)
    if errors.kind == "hc1" and (sandwich.conventions.correction != "full"):
        description = "robust (HC0)" if sandwich.conventions.correction == "none" else "robust"
    if errors.kind == "iid":
        factors = sandwich.classical if isinstance(sandwich.classical, Factored) else None
        return Covariance(formed(sandwich.classical), sandwich.classical_df or df, description, factors=factors)
    # A row's score is that of all its copies, whose squares count one by one.
    copies = sandwich.frequencies if len(sandwich.frequencies) else None
    multiplier = sandwich.multiplier if copies is None else sandwich.multiplier / np.sqrt(copies)
    if errors.kind in ("hc2", "hc3"):
        if sandwich.leverage is None:
            raise EstimationError(
                f"This model has no leverage to make {errors.kind} from.", errors.span, "Use `robust`."
            )
        free = 1 - sandwich.leverage() / (1 if copies is None else copies)
        free[free < 1e-9] = np.inf  # such a row has no residual, and what rests on it no standard error
        multiplier = multiplier / (np.sqrt(free) if errors.kind == "hc2" else free)
    correction = _correction(sandwich, sandwich.count, df) if errors.kind == "hc1" else 1
    return _sandwiched(sandwich, sandwich.summing.meat(sandwich.columns, multiplier) * correction, df, description)


def _spatial(sandwich: Sandwich, errors: VcovSpec, neighbours: Neighbours) -> Covariance:
    meat = conley_meat(sandwich, neighbours) * _correction(sandwich, sandwich.count, df := sandwich.df_resid())
    found = _sandwiched(sandwich, meat, df, describe(errors))
    return _repaired(found, "Conley's", "Change `km`.") if _has_negative_eigenvalue(found.matrix) else found


def _ways(sandwich: Sandwich, groupings: tuple[Grouping, ...]) -> tuple[dict[Grouping, Groups], list[str]]:
    """Those that add something, and notes on the others."""
    ways = {grouping: sandwich.units.clusters(grouping) for grouping in groupings}
    notes = []
    for grouping, codes in reversed(list(ways.items())):
        if codes.count < 2:
            hint = "Cluster by a finer group, or use `robust`."
            raise EstimationError(f"`{grouping}` has a single cluster in the sample.", grouping.span, hint)
        if coarser := [other for other in ways if other != grouping and codes.is_nested_in(ways[other])]:
            notes.append(
                f"`{grouping}` is nested in `{coarser[0]}`, so clustering by both is clustering by `{coarser[0]}`."
            )
            del ways[grouping]
    return ways, notes


def _clustered(sandwich: Sandwich, groupings: tuple[Grouping, ...]) -> Covariance:
    ways, notes = _ways(sandwich, groupings)
    meat = sandwich.summing.meat(sandwich.columns, sandwich.multiplier, list(ways.values()))
    fewest = min(codes.count for codes in ways.values())
    meat *= _correction(sandwich, fewest, df_resid := sandwich.df_resid(tuple(ways.values())))
    counts = {str(grouping): codes.count for grouping, codes in ways.items()}
    df = min(fewest - 1, df_resid) if sandwich.conventions.counting == "connected sets" else fewest - 1
    found = _sandwiched(
        sandwich, meat, df, clustered_by(counts), notes=tuple(notes), clusters=counts, max_restrictions=fewest - 1
    )
    is_indefinite = len(ways) > 1 and _has_negative_eigenvalue(found.matrix)
    return _repaired(found, "The multi-way", "Cluster in fewer ways.") if is_indefinite else found


def _has_negative_eigenvalue(matrix: Matrix) -> bool:
    """Judged in units of the standard errors, so that a small coefficient's counts as much as a large one's."""
    return bool(np.linalg.eigvalsh(Factored.of(matrix).inner).min(initial=0) < -1e-9)


def _repaired(found: Covariance, whose: str, remedy: str) -> Covariance:
    """With its negative eigenvalues at zero, by Jacobi's method, which alone is exact beside a regressor in dollars."""
    from scipy.linalg.lapack import dgejsv

    sizes, _, vectors, scaling, *_ = dgejsv(found.matrix, joba=2)
    matrix = (found.matrix + (vectors * (sizes * scaling[0] / scaling[1])) @ vectors.T) / 2
    notes = [*found.notes, f"{whose} covariance had negative eigenvalues, which were set to zero."]
    if (vanished := np.diag(matrix) <= 1e-10 * np.abs(np.diag(found.matrix))).any():
        matrix[vanished], matrix[:, vanished] = np.nan, np.nan
        notes.append(f"That left a coefficient with no variance, and so no standard error. {remedy}")
    return replace(found, dense=matrix, notes=tuple(notes), factors=None)


def _bootstrapped(sandwich: Sandwich, errors: VcovSpec, bootstrap: Bootstrap) -> Covariance:
    """The clustered covariance. The draws wait until a p-value is asked for."""
    if sandwich.least_squares is None:
        cause = "The wild bootstrap is for plain least squares: not for instruments, nor for comparing estimators."
        raise EstimationError(cause, errors.span, f"Use `cluster({errors.clusters[0]})`.")
    found = _clustered(sandwich, errors.clusters)
    draws = Draws(bootstrap, *found.clusters.values())
    note = f"P-values and intervals are from the restricted wild cluster bootstrap ({draws}); the errors are clustered."
    return replace(found, description=_WILD + found.description, notes=(*found.notes, note), draws=draws.count)


def _autocorrelated(sandwich: Sandwich, errors: VcovSpec, names: Sequence[str]) -> Covariance:
    if errors.kind == "nw" and len(sandwich.frequencies):
        raise EstimationError("`nw` cannot put a row's copies in order of time.", errors.span, "Use `cluster` or `dk`.")
    times = sandwich.units.times(errors.kind)
    periods = times.periods.count
    if periods < 2:
        raise EstimationError(f"`{errors.kind}` needs at least two periods.", errors.span, "Use `robust`.")
    if errors.kind == "dk":
        timeline = Timeline(times.ticks)
        scores = list(sandwich.summing.by_period(sandwich.columns, sandwich.multiplier, times.periods))
    else:
        assert isinstance(sandwich.summing, Summing)  # no other passes its `check`
        timeline = Timeline(times.unit_ticks, times.entities)
        scores = list(map(timeline.ordered, sandwich.summing.by_unit(sandwich.columns, sandwich.multiplier)))
    lags = errors.lags if errors.lags is not None else times.usual_lags
    if lags is None:
        is_lone_series = errors.kind == "nw" and periods == sandwich.count and bool(scores)
        lags = _newey_west_lags(sandwich, scores, names) if is_lone_series else math.isqrt(math.isqrt(periods))
    if errors.lags is None:  # the rules count periods, which may be several steps apart
        lags = max((lags + 1) * int(np.gcd.reduce(times.ticks)) - 1 if lags else 0, errors.fewest_lags)
    closest = int(np.diff(times.ticks).min())
    if 0 < lags < closest and lags != errors.fewest_lags:
        raise EstimationError(
            f"No two periods are closer than {closest:,} steps, so a lag of {lags} would correct nothing.",
            errors.span,
            f"Lags count steps: for {lags} of these periods write `{errors.kind}({lags * closest})`. "
            "If the times are day numbers, make them dates.",
        )
    notes = [times.note] if times.note else []
    if lags and closest > 1:
        notes.append(
            f"The {lags:,} lags count steps of the clock, and the sample's periods are {closest:,} or more apart."
        )
    if lags > times.ticks[-1]:
        notes.append(f"The {lags:,} lags reach past the sample's {periods:,} periods, which shrinks the errors.")
    df_resid, by_periods = sandwich.df_resid(), sandwich.conventions.newey_west_counts_periods
    groups, df = (periods, periods - 1) if by_periods else (sandwich.count, df_resid)
    meat = _bartlett_meat(scores, timeline, lags) * _correction(sandwich, groups, df_resid)
    most = periods - 1 if errors.kind == "dk" else math.inf
    description = describe(replace(errors, lags=lags))
    return _sandwiched(sandwich, meat, df, description, notes=tuple(notes), lags=lags, max_restrictions=most)


def _newey_west_lags(sandwich: Sandwich, scores: list[Floats], names: Sequence[str]) -> int:
    """The plug-in lag of Newey and West (1994), from the slopes' scores prewhitened by a first-order VAR."""
    classical = formed(sandwich.classical)
    errors = np.sqrt(np.diag(classical))[:, None]
    if not errors.all():
        return 0
    # The rule is stated on the regressors as the user wrote them, not on the basis that they were fitted in.
    influence = sandwich.bread @ np.array(scores) / errors
    series = np.linalg.solve(classical / errors / errors.T, influence) / errors
    series = series[[name != "Intercept" or len(names) == 1 for name in names]].T
    past = series[:-1] / np.linalg.norm(series, axis=0)
    innovations = (series[1:] - past @ np.linalg.lstsq(past, series[1:], rcond=None)[0]).sum(axis=1)
    shifts = np.arange(min(int(3 * (len(series) / 100) ** (2 / 9)), len(innovations) - 1) + 1)
    covariances = np.array([innovations[shift:] @ innovations[: len(innovations) - shift] for shift in shifts])
    if not (long_run := 2 * covariances.sum() - covariances[0]):
        return 0
    bandwidth = 1.1447 * ((2 * shifts @ covariances / long_run) ** 2 * len(series)) ** (1 / 3)
    return min(int(bandwidth), len(series) - 1)


def _bartlett_meat(scores: list[Floats], timeline: Timeline, lags: int) -> Matrix:
    """Newey and West (1987), for scores in the timeline's order."""
    work = len(scores) * len(timeline.keys) * (lags + 1)
    trailing = parallel_map(lambda column: timeline.bartlett_sums(column, lags), scores, work)
    products, count = cross_products([*scores, *trailing]), len(scores)
    return products[:count, :count] + products[:count, count:] + products[count:, :count]
