"""`match`: the effect on the treated, against controls that are weighted or matched to resemble them."""

import re
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import fill
from emfdsl.compiler.design import Design
from emfdsl.errors import DataError, EstimationError, SpecError, listed
from emfdsl.estimators.glm.families import LOGIT, POISSON, Outcome
from emfdsl.estimators.likelihood.core import (
    Basis,
    Index,
    Likelihood,
    Local,
    Maximum,
    NoMaximumError,
    Stratum,
    binary,
    by_stratum,
)
from emfdsl.estimators.linear.workspace import refuse_extreme
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.inference.identification import Regressors
from emfdsl.inference.sandwich import RowUnits, Sandwich
from emfdsl.language.nodes import Name, label
from emfdsl.language.options import RESAMPLED, Settings, VcovSpec, choice, standard
from emfdsl.language.spec import Spec
from emfdsl.numerics.jit import Array, Floats
from emfdsl.numerics.least_squares import measure
from emfdsl.numerics.threads import row_blocks
from emfdsl.postestimation.charts import Chart, Series
from emfdsl.postestimation.estimate import Estimate, Extras
from emfdsl.results.result import Result, own_method

_METHODS = {
    "entropy": "Entropy balancing",
    "ipw": "Inverse probability weights",
    "nearest": "Nearest-neighbour matching",
}
_MATCH = "`match(y ~ treated + x)`"
_BALANCED = 1e-6  # in standard deviations
_SURE = 1 - 1e-7  # a treated row with this score resembles no control
_UNTREATED = re.compile(r" is ((?:un|non|not?\b|never|without|control|placebo).*), not ", re.IGNORECASE)
_TIED = 1e-12
_MOST_PRINTED = 40


@dataclass(frozen=True)
class _Groups:
    """The controls' rows come first."""

    basis: Basis
    controls: slice
    treated: slice
    prior: Floats  # the spec's weights

    def first_step(self, method: str) -> Maximum:
        """Entropy's weights maximise a likelihood too, whose scores are the gaps in balance (Hainmueller, 2012)."""
        indices, is_entropy = (Index(0, self.basis),), method == "entropy"
        strata = [
            Stratum(self.controls, indices, _tilted if is_entropy else partial(binary, LOGIT, -1)),
            Stratum(self.treated, indices, _targeted if is_entropy else partial(binary, LOGIT, 1)),
        ]
        odds = self.prior[self.treated].sum() / self.prior[self.controls].sum()
        start = np.log(odds) * self.basis.fit_to(np.ones(len(self.prior)))
        return Likelihood(strata, self.basis.weights, len(start)).maximise(start)

    def sums(self, values: Floats, rows: slice) -> Array:
        """Of each orthonormal column times these values."""
        return self.basis.whitener.T @ np.array([x[rows] @ values for x in self.basis.values])


def _tilted(rows: slice, index: Array) -> Local:
    weights = POISSON.mean(index)
    return Local(-weights, (-weights,), {(0, 0): weights})


def _targeted(rows: slice, index: Array) -> Local:
    return Local(index, (np.ones(len(index)),), {})


@dataclass(frozen=True)
class _Matched:
    groups: _Groups
    shares: Floats  # of each row in its own group's mean

    @cached_property
    def balance(self) -> pd.DataFrame:
        basis, controls, treated, prior = (
            getattr(self.groups, name) for name in ("basis", "controls", "treated", "prior")
        )
        rows = {}
        for column in (each for each in basis.written if each.parts):
            (values,) = fill([column], basis.sample)
            own, count = measure([values[treated]], self.shares[treated], centre=False), len(values[treated])
            spread = np.sqrt(own.spread[0] * count / max(count - 1, 1))
            means = np.average(values[controls], weights=prior[controls]), self.shares[controls] @ values[controls]
            # Where the treated do not vary, as in a level that they lack, the whole sample's spread serves.
            spread = spread if spread**2 > own.negligible()[0] else values.std() or np.nan
            rows[column.name] = [own.mean[0], *means, *((own.mean[0] - mean) / spread for mean in means)]
        return pd.DataFrame.from_dict(rows, "index", float, ["treated", "controls", "weighted", "before", "after"])


def fit(design: Design) -> Estimate:
    """The average effect on the treated, given that the covariates explain who is treated.

    The first term is the treatment. `balance()` shows how alike the groups are made by the `weights()`.
    """
    method, (first, *others) = design.settings.own["method"], design.equation.terms.terms or [()]
    if len(first) != 1 or any(first[0] in term for term in others) or not design.equation.terms.intercept:
        raise SpecError(
            "`match` takes its first term as the treatment, which no other may hold.",
            design.spec.span,
            f"Write {_MATCH}.",
        )
    treatment = Outcome.of(first[0], design.sample, LOGIT)
    if treatment.success and isinstance(first[0], Name) and (found := _UNTREATED.search(treatment.success)):
        cause = f"The later label counts as treated, and here that is `{found[1]}`."
        raise DataError(cause, first[0].span, f'Say which rows are treated: `I({first[0]} != "{found[1]}")`.')
    sample, (controls, treated) = by_stratum(
        design.sample, design.sample.numbers(treatment.numbers).astype(np.int32), 2
    )
    if min(controls.stop, treated.stop - treated.start) < 2:
        raise DataError(f"`{label(first[0])}` must leave at least two treated rows and two controls.", first[0].span)
    basis = Basis.of(design, replace(design.equation.terms, terms=tuple(others)), sample)
    groups = _Groups(basis, controls, treated, basis.weights if len(basis.weights) else np.ones(len(sample)))
    refuse_extreme(y := sample.numbers(design.equation.outcome))
    maximum, index = _first_step(groups, method)
    shares = groups.prior.copy()
    shares[controls] *= POISSON.mean(index[controls])
    for rows in (controls, treated):
        shares[rows] /= shares[rows].sum()
    smooth, left = shares[controls], y.copy()
    if method == "nearest":
        scores, prior = LOGIT.mean(index), groups.prior[controls]
        shares = np.append(_nearest_shares(scores[controls], prior, scores[treated], shares[treated]), shares[treated])
        left -= _given_score(scores, y, controls, prior)
    effect = shares[treated] @ y[treated] - shares[controls] @ y[controls]

    # Each row moves the effect through its own group's mean, and through the first step.
    left[treated] -= shares[treated] @ left[treated]
    left[controls] -= smooth @ left[controls]
    through = basis.index(maximum.inverse @ groups.sums(smooth * left[controls], controls))
    for stratum in maximum.likelihood.strata:
        for rows in row_blocks(stratum.rows.stop - stratum.rows.start, start=stratum.rows.start):
            through[rows] *= groups.prior[rows] * stratum.local(rows, index[rows]).scores[0]
    left[controls] *= -1
    left *= shares
    sandwich = _sandwich(groups, np.subtract(left, through, out=left))
    statistics = {
        "treated": treated.stop - treated.start,
        "controls": controls.stop,
        "effective_controls": 1 / (shares[controls] @ shares[controls]),
    }
    return Estimate(
        title=_METHODS[method],
        names=["ATT"],
        coefficients=np.array([effect]),
        sandwich=sandwich,
        sample=sample,
        statistics=statistics,
        shown={"treated": "Treated", "controls": "Controls", "effective_controls": "Effective controls"},
        notes=basis.notes,
        facts={"Treated": treatment.success or label(first[0])},
        tests_slopes=False,
        details=_Matched(groups, shares),
        methods={"balance": balance, "weights": weights},
        plots={"balance": _balance_chart} if others else {},
        extras=_extras,
    )


def _first_step(groups: _Groups, method: str) -> tuple[Maximum, Floats]:
    """With each row's log odds of treatment."""
    try:
        maximum = groups.first_step(method)
    except NoMaximumError as error:
        raise _no_overlap(groups, method, error.parameters) from None
    index = groups.basis.index(maximum.point.parameters)
    if method == "entropy":
        has_failed = np.abs(maximum.point.scores).max() > _BALANCED * groups.prior[groups.treated].sum()
    else:
        has_failed = LOGIT.mean(index[groups.treated].max()) > _SURE
    if has_failed:
        raise _no_overlap(groups, method, maximum.point.parameters)
    return maximum, index


def _no_overlap(groups: _Groups, method: str, parameters: Array) -> EstimationError:
    basis = groups.basis
    reach = np.abs(basis.to_written @ parameters)[1:] * fill(basis.columns[1:], basis.sample).std(axis=1)
    named = listed(
        f"`{x.name}`" for x, size in zip(basis.columns[1:], reach, strict=True) if not size < 0.2 * reach.max()
    )
    if method == "entropy":
        cause = f"Balance cannot be reached: no weights on the controls give the treated rows' means of {named}."
    else:
        cause = f"There is no overlap: by {named}, some treated rows resemble no control."
    return EstimationError(cause, hint="Use fewer covariates, or leave out the treated rows that have no counterpart.")


def _nearest_shares(scores: Floats, prior: Floats, wanted: Floats, demands: Floats) -> Floats:
    """Each treated row's share goes to its nearest controls, and is split among all that tie."""
    order = np.argsort(scores)
    is_new = np.append(True, np.diff(scores[order]) > _TIED)
    codes = np.empty(len(scores), np.int64)
    codes[order] = np.cumsum(is_new) - 1
    distinct, totals = scores[order][is_new], np.bincount(codes, prior)
    after = np.searchsorted(distinct, wanted)
    sides = np.clip([after - 1, after], 0, len(distinct) - 1)
    gaps = np.abs(distinct[sides] - wanted)
    is_nearest = gaps <= gaps.min(axis=0) + _TIED
    each = is_nearest * demands / (is_nearest * totals[sides]).sum(axis=0)
    return np.bincount(sides.ravel(), each.ravel(), len(distinct))[codes] * prior


def _given_score(scores: Floats, y: Floats, controls: slice, prior: Floats) -> Floats:
    """The controls' mean outcome at each row's score, for the errors: a line through the means of some bins."""
    own, count = scores[controls], int(np.cbrt(controls.stop))
    shares = np.linspace(0, 1, count + 1)[1:-1]
    edges = np.unique(np.append(np.quantile(own, shares), np.quantile(scores[controls.stop :], shares)))
    bins = np.searchsorted(edges, own)
    # A bin of few controls would fit their noise, and so joins the one before it.
    bins = np.cumsum(np.append(False, np.bincount(bins)[1:] >= 10))[bins]
    totals = np.bincount(bins, prior)
    x, means = (np.bincount(bins, prior * each)[totals > 0] / totals[totals > 0] for each in (own, y[controls]))
    return np.interp(scores, x, means)


def _sandwich(groups: _Groups, influence: Floats) -> Sandwich:
    """Its regressors are the two groups, so that one that lies in a single cluster leaves the effect with no error."""
    count, sizes = (
        len(influence),
        np.array([groups.prior[rows].sum() for rows in (groups.controls, groups.treated)]) ** -0.5,
    )
    is_treated = np.arange(count) >= groups.treated.start
    classical = np.array([[influence @ influence]])
    sandwich = Sandwich.of_scores(
        np.eye(1), [influence], classical, RowUnits(groups.basis.sample), count=count, uses_t=False
    )
    regressors = Regressors(
        [1.0 - is_treated, 1.0 * is_treated], np.diag(sizes), (sizes * [-1, 1])[None], groups.basis.weights
    )
    return replace(sandwich, regressors=(regressors,))


@own_method(_MATCH)
def balance(result: Result) -> pd.DataFrame:
    """Each covariate's means, and the treated's less the controls' `before` and `after`, in standard deviations."""
    return result.estimation.details.balance.copy()


@own_method(_MATCH)
def weights(result: Result) -> pd.Series:
    """Each row's weight. The treated have a mean of one, and the controls the same total."""
    groups, shares = result.estimation.details.groups, result.estimation.details.shares
    return groups.basis.sample.series(shares * (groups.treated.stop - groups.treated.start), "weight")


def _extras(result: Result) -> Extras:
    table = balance(result)
    return Extras(tables={"Balance": table} if 0 < len(table) <= _MOST_PRINTED else {})


def _balance_chart(result: Result) -> list[Chart]:
    table = balance(result)
    series = [
        Series("dots", list(table.index), table[x], label=x.title(), colour=j)
        for j, x in enumerate(("before", "after"))
    ]
    return [Chart("Balance", "", "Standardised difference", series, y_rules=[0], sideways=True)]


def _describe(spec: Spec, settings: Settings) -> dict[str, str]:
    if settings.own["method"] == "nearest" and settings.errors.resampling:
        cause = f"The {settings.errors.name} is not valid for nearest neighbours (Abadie and Imbens, 2008)."
        raise SpecError(cause, settings.errors.span, "Use `robust` or `cluster(...)`.")
    return {}


def _equation(written: Written, settings: Settings) -> str:
    treatment, *others = written.regressors or [""]
    alike = f", made alike in {listed(others, 30)}" if others else ""
    return f"the mean {written.outcome} where {treatment} holds, less that of the other rows{alike}"


register(
    Estimator(
        name="match",
        title="Matching",
        usage="match(y ~ treated + x1 + x2, method=entropy)",
        fit=fit,
        options=(
            choice("method", list(_METHODS), "entropy balancing, inverse probability weights or nearest neighbours"),
            *standard("robust", "cluster", "dk", "conley", *RESAMPLED, "weights", errors=VcovSpec("hc1")),
        ),
        plots=("balance",),
        equation=_equation,
        describe=_describe,
    )
)
