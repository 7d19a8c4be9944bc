"""What `capm` and `sorts` share: factors, time-series regressions on them, and checks on their units and dates.

The checks refuse a factor or a riskless rate in other units or of another period than the returns, and weights that
look ahead.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from emfdsl.compiler.derived import definitions_of
from emfdsl.compiler.design import Design
from emfdsl.compiler.returns import (
    Frequency,
    Library,
    Mismatch,
    Returns,
    is_given,
    names_a_rate,
    rate_mismatch,
    takes_percent_rate,
)
from emfdsl.compiler.sample import Sample
from emfdsl.compiler.timing import Outcome
from emfdsl.data.columns import encode
from emfdsl.data.panel import Panel
from emfdsl.errors import DataError, EstimationError, SpecError, counted
from emfdsl.estimators.linear.workspace import refuse_extreme
from emfdsl.expressions.reach import shifted, unshifted, uses_of
from emfdsl.inference.tests import Test, wald
from emfdsl.language.nodes import Name, Node, Operation, call, label
from emfdsl.language.terms import Terms
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Matrix, Rows
from emfdsl.numerics.least_squares import is_well_conditioned
from emfdsl.numerics.timeline import Timeline

PERFECT_FIT = 1e-12  # the share of an asset's variance that rounding can leave unexplained
_FEWEST_PERIODS = 6
_WATCHED_ASSETS = 100
_WATCHED_ROWS = 10_000
_FEWEST_GROWTHS = 20

# What markets show, by the year and in decimals.
_FACTOR_VOLATILITY = 0.55  # at most
_MARKET_VOLATILITY = (0.08, 0.3)
_BETAS = (0.5, 2)  # of the average stock


def plain_terms(terms: Terms, what: str) -> list[Node]:
    for term in terms.terms:
        if len(term) > 1:
            hint = f"For a product, write `I({'*'.join(map(str, term))})`."
            raise SpecError(f"An interaction cannot be a {what}.", term[0].span, hint)
    return terms.factors()


def is_common(values: Array, periods: Codes) -> bool:
    """Whether all assets have the same value in each period, up to single precision."""
    one_each = values[periods.representatives()]
    return bool(np.abs(values - one_each[periods.values]).max() <= 1e-6 * np.abs(one_each).max())


def by_period(sample: Sample, periods: Codes, factors: Sequence[Node], hint: str) -> Matrix:
    """Factors by periods. A factor has one value in each period, whatever the asset."""
    rows, series = periods.representatives(), []
    for factor in factors:
        values = sample.numbers(factor)
        if not is_common(values, periods):
            cause = f"`{label(factor)}` differs across assets within a period, so it is no factor."
            raise DataError(cause, factor.span, hint)
        series.append(values[rows])
        refuse_extreme(series[-1])
    return np.array(series).reshape(len(factors), periods.count)


@dataclass(frozen=True)
class FactorModel:
    """Each of several return series on a constant and the same factors, which are not collinear."""

    alphas: Array
    betas: Matrix  # series by factors
    residuals: Matrix  # series by periods
    alpha_weights: Array  # an alpha is its series times these

    @classmethod
    def of(cls, returns: Matrix, factors: Matrix) -> "FactorModel":
        count = factors.shape[1]
        centred = factors - factors.mean(axis=1, keepdims=True)
        beta_weights = np.linalg.solve(centred @ centred.T, centred)
        alpha_weights = 1 / count - factors.mean(axis=1) @ beta_weights
        alphas, betas = returns @ alpha_weights, returns @ beta_weights.T
        return cls(alphas, betas, returns - alphas[:, None] - betas @ factors, alpha_weights)

    def alpha_covariance(self, df: int) -> Matrix:
        """Under errors that are iid over time, their covariance estimated on `df` degrees of freedom."""
        return self.residuals @ self.residuals.T / df * (self.alpha_weights @ self.alpha_weights)


def grs_test(returns: Matrix, factors: Matrix, all_periods: int, what: str) -> tuple[Test | None, list[str]]:
    """Gibbons, Ross and Shanken (1989), on the periods that every series has; and notes on it."""
    count, periods = returns.shape
    if (df := periods - count - len(factors)) <= 0:
        lack = f"{count:,} {what}s need over {count + len(factors):,} periods in common, and have {periods:,}"
        return None, [f"There is no GRS test: {lack}. Test {'' if what == 'asset' else 'fewer '}portfolios instead."]
    if are_collinear(factors):
        return None, [f"There is no GRS test: the factors are collinear in the periods that all {what}s have."]
    model = FactorModel.of(returns, factors)
    test = wald("All alphas are zero (GRS)", model.alphas, model.alpha_covariance(df), df)
    is_a_factor = (model.residuals.var(axis=1) <= PERFECT_FIT * returns.var(axis=1)).any()
    if is_a_factor or np.isnan(test.statistic):
        return None, [f"There is no GRS test: one {what} is a combination of the factors and the other {what}s."]
    return test, [f"The GRS test uses the {periods:,} periods that all {what}s have."] if periods < all_periods else []


def are_collinear(factors: Matrix) -> bool:
    centred = factors - factors.mean(axis=1, keepdims=True)
    return not np.ptp(factors, axis=1).all() or not is_well_conditioned(centred @ centred.T)


def refuse_collinear(factors: Matrix) -> None:
    if factors.shape[1] < len(factors) + 2:
        cause = f"{counted(factors.shape[1], 'period')} cannot identify a mean and {counted(len(factors), 'beta')}."
        raise EstimationError(cause, hint="Use a longer sample.")
    if are_collinear(factors):
        raise EstimationError("A factor is constant over time, or a combination of the others.", hint="Leave it out.")


class _Dating:
    """The periods that expressions refer to, through derived columns too."""

    def __init__(self, design: Design) -> None:
        self._lineage, outcome = design.lineage, design.equation.outcomes[0]
        self.rates = [use for use in uses_of(outcome, self._lineage) if names_a_rate(use.column) and not use.is_given]
        self.first, self.last = Outcome.of(outcome, self._lineage).periods

    def lead(self, node: Node) -> int | None:
        """Of its latest column; None if it is taken as given."""
        return max((use.last for use in uses_of(node, self._lineage) if not use.is_given), default=None)


def _correlation(first: Array, second: Array) -> tuple[float, int]:
    """Over the places where both have a value, and how many those are. It is zero where it is undefined."""
    both = np.isfinite(first) & np.isfinite(second)
    if (count := int(both.sum())) < _FEWEST_PERIODS:
        return 0.0, count
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.corrcoef(first[both], second[both])[0, 1])), count


class _Move(NamedTuple):
    """How many periods later a factor should be taken, and what in the data shows it."""

    periods: int
    evidence: str = ""


@dataclass(frozen=True)
class FactorChecks:
    """A pricing model's factors beside the average asset, in each of its periods."""

    design: Design
    panel: Panel
    periods: Rows  # their codes, in order
    average: Array  # return, before `rf` is taken from it
    factors: Mapping[Node, Array]
    written: Callable[[Sequence[Node]], str]  # how the estimator's spec lists factors

    def refuse_mismatches(self) -> None:
        dating = _Dating(self.design)
        leads = {node: lead for node in self.factors if (lead := dating.lead(node)) is not None}
        in_step = {lead for node, lead in leads.items() if self._is_in_step(node)}
        if self.design.overlap == 1:
            self._refuse_misdated(dating.last, leads, in_step)
        else:
            self._refuse_shorter(dating)
        if self.design.overlap == 1 and dating.last > 0:
            self._refuse_early_rate(dating, in_step)
        self._refuse_mixed_units()

    def _refuse_shorter(self, dating: _Dating) -> None:
        """A plain column may be a long return already, unless the assets move with its window."""
        for node, values in self.factors.items():
            if Outcome.of(node, self.design.lineage).overlap > 1 or dating.lead(node) is None:
                continue
            by_tick = pd.Series(values, self.panel.period_ticks[self.periods])
            summed = sum(
                by_tick.reindex(by_tick.index + each).to_numpy() for each in range(dating.first, dating.last + 1)
            )
            if (
                abs(_correlation(self.average, np.asarray(summed))[0])
                > abs(_correlation(self.average, values)[0]) + 0.2
            ):
                cause = f"The returns span {self.design.overlap:,} periods, and the factor `{label(node)}` only one."
                raise DataError(cause, node.span, f"Write `compound({node}, window={dating.first}:{dating.last})`.")

    def _refuse_misdated(self, last: int, leads: Mapping[Node, int], in_step: set[int]) -> None:
        moves: dict[Node, _Move] = {}
        for node, lead in leads.items():
            # A column may have been led before it got here, so what the data shows comes before what the spec says.
            move = self._shown_move(node, {last - lead, -1, 1} if lead >= 0 else {-1})  # a lag is meant to be early
            if not move and last > max(lead, 0) and lead not in in_step:
                move = _Move(last - lead)
            if move and not self._has_twin(node, move.periods):
                moves[node] = move
        if not moves:
            return
        node = max(moves, key=lambda node: (bool(moves[node].evidence), leads[node]))
        periods, evidence = moves[node]
        factors = {}
        for each in self.factors:
            own = moves[each].periods if each in moves else 0
            # Factors that are written alike came from the same table, and are as far off as the one that shows it.
            shift = periods if own * periods > 0 or leads.get(each) == leads[node] else own
            factors[shifted(each, shift)] = self._later(each, shift)
        moved = replace(self, factors=factors)
        line = moved._converted(moved._mismatches())  # so that one change is enough
        side, period = ("before", "earlier") if periods > 0 else ("after", "later")
        given = call("I", call("I", node) if isinstance(node, Operation) else node)
        cause = f"The factor `{label(node)}` is dated {side} the return `{self.design.equation.outcomes[0]}`{evidence}."
        hint = f"Write `{line}`. If you mean the {period} period's factor, write `{given}`."
        raise DataError(cause, node.span, hint)

    def _refuse_early_rate(self, dating: _Dating, in_step: set[int]) -> None:
        rates: dict[Node, int | None] = {shifted(Name(use.column), use.last): use.last for use in dating.rates}
        if (option := self.design.settings.own.get("rf")) and not is_given(option):
            rates[option] = dating.lead(option)
        for rate, lead in rates.items():
            if lead is not None and lead < dating.last and lead not in in_step:
                cause = f"The riskless rate `{rate}` is dated before the return `{self.design.equation.outcomes[0]}`."
                hint = (
                    f"Write `{shifted(rate, dating.last - lead)}` in its place. "
                    f"If it is already the rate of the period ahead, write `I({rate})`."
                )
                raise DataError(cause, rate.span, hint)

    def _later(self, node: Node, periods: int) -> Array:
        return pd.Series(self.factors[node], self.periods).reindex(self.periods + periods).to_numpy()

    def _is_in_step(self, node: Node) -> bool:
        now, count = _correlation(self.average, self.factors[node])
        later = _correlation(self.average, self._later(node, 1))[0]
        return abs(now) > max(0.5, 3 / math.sqrt(max(count, 1)), abs(later))

    def _shown_move(self, node: Node, candidates: set[int]) -> _Move | None:
        """If the assets move with the factor's values so many periods away, and not with these."""
        now = _correlation(self.average, self.factors[node])[0]
        (then, count), periods = max((_correlation(self.average, self._later(node, each)), each) for each in candidates)
        if then <= max(0.7, 2 * abs(now)) or count < 24:
            return None
        others = f"{then:.2f} with its {'later' if periods > 0 else 'earlier'} values"
        return _Move(periods, f": the average asset's correlation is {now:.2f} with it, and {others}")

    def _has_twin(self, node: Node, periods: int) -> bool:
        """As in Dimson's (1979) betas, where a factor's leads and lags stand beside its own values."""
        written, values = unshifted(shifted(node, periods)), self._later(node, periods)
        others = [each for each in self.factors if each != node]
        return any(unshifted(each) == written or _correlation(values, self.factors[each])[0] > 0.999 for each in others)

    def _refuse_mixed_units(self) -> None:
        if found := self._mismatches():
            node, mismatch = next(iter(found.items()))
            hint = f"Write `{self._converted(found)}`. If you mean the factor as it is, write `I({node})`."
            cause = mismatch.cause(f"The factor `{label(node)}`", self.design.equation.outcomes[0])
            raise DataError(cause, node.span, hint)

    def _converted(self, found: Mapping[Node, Mismatch]) -> str:
        return self.written(
            [call("I", found[each].converted(each)) if each in found else each for each in self.factors]
        )

    def _mismatches(self) -> dict[Node, Mismatch]:
        if any(np.isfinite(values).sum() < _FEWEST_PERIODS for values in (self.average, *self.factors.values())):
            return {}
        frequency, returns = Frequency.of(self.panel), Returns.of(self.average)
        return {node: each for node in self.factors if (each := self._mismatch(node, returns, frequency))}

    @functools.cached_property
    def _library(self) -> Library:
        return Library(definitions_of(self.design.scope.table)[1])

    def _mismatch(self, node: Node, returns: Returns, frequency: Frequency) -> Mismatch | None:
        factor = Returns.of(self.factors[node])
        if is_given(node) or factor.negative_share < 0.1:  # then it is no return
            return None
        if factor.are_percent(frequency) and self._are_decimals(returns, frequency):
            is_percent = True
        elif returns.are_percent(frequency) and factor.volatility(frequency) < _FACTOR_VOLATILITY:
            is_percent = False
        else:
            return None
        if not self._library.is_factor(node) and not self._is_the_market(node, is_percent, frequency):
            return None
        evidence = f"the factor typically moves by {factor.deviation:.3g}, and the average asset by "
        return Mismatch(is_percent, f"{evidence}{returns.deviation:.3g}")

    def _are_decimals(self, returns: Returns, frequency: Frequency) -> bool:
        """Beside factors in percent. Bonds in percent would need a beta beyond any stock's, or a wilder market."""
        if not returns.could_be_decimals(frequency):
            return False
        if takes_percent_rate(self.design.any_sample, self.design.equation.outcomes[0], frequency, self._library):
            return False
        closest = max(self.factors, key=self._regressed_on)
        correlation, slope = self._regressed_on(closest)
        if correlation < 0.4:
            return returns.volatility(frequency) < _MARKET_VOLATILITY[1]
        return 100 * slope < _BETAS[1] or not Returns.of(self.factors[closest]).are_percent(frequency)

    def _is_the_market(self, node: Node, is_percent: bool, frequency: Frequency) -> bool:
        """Whether, but for its units, it is much the same as the average asset. Other factors may be in any units."""
        correlation, slope = self._regressed_on(node)
        beta = slope * 100 if is_percent else slope / 100
        volatility = Returns.of(self.factors[node]).volatility(frequency) / (100 if is_percent else 1)
        is_volatile = volatility > _MARKET_VOLATILITY[0] or not frequency.is_known
        return correlation > 0.8 and _BETAS[0] < beta < _BETAS[1] and is_volatile

    def _regressed_on(self, node: Node) -> tuple[float, float]:
        """The average asset's correlation with the factor, and its slope."""
        correlation = _correlation(self.average, self.factors[node])[0]
        return correlation, correlation * np.nanstd(self.average) / np.nanstd(self.factors[node])


def refuse_mixed_rate(design: Design, panel: Panel, returns: Array, rates: Array) -> None:
    """Of the option `rf`, given each return and the rate beside it."""
    rate = design.settings.own["rf"]
    if not is_given(rate) and (mismatch := rate_mismatch(returns, rates, functools.partial(Frequency.of, panel))):
        hint = (
            f"Write `rf={mismatch.converted(rate)}`. The rate must be that of one period, not of a year. "
            f"If the units are as you mean them, write `rf=I({rate})`."
        )
        raise DataError(mismatch.cause(f"The riskless rate `{rate}`", design.equation.outcomes[0]), rate.span, hint)


def refuse_grown_weights(design: Design, panel: Panel) -> None:
    """A market value from the end of the period gives the period's winners more weight, and so lifts every mean."""
    weight, outcome = design.settings.weights, design.equation.outcome
    if weight is None or panel.entity is None:
        return
    dating = _Dating(design)
    if is_given(weight) or (lead := dating.lead(weight)) is None or lead < dating.first:
        return
    watched = pd.concat(design.any_sample.summed(functools.partial(_of_first_assets, outcome, weight)))
    if not (move := _held_return(watched, panel)):
        return
    cause = f"The weight `{weight}` already holds the period's own return: {move.evidence} with `{outcome}`"
    hint = (
        f"Weight by the value before the return: `weights({shifted(weight, move.periods)})`. "
        f"If you mean the weight as it is, write `weights(I({weight}))`."
    )
    raise DataError(f"{cause}." if move.periods == -1 else f"{cause} of the period after.", weight.span, hint)


def _held_return(watched: pd.DataFrame, panel: Panel) -> _Move | None:
    """Regresses the weights' growth on the returns before, of and after the period. Only the first may matter."""
    assets, is_used = encode(watched["asset"]).codes, watched["is_used"].to_numpy()
    periods = np.unique(panel.periods_of(pd.Index(watched["time"])), return_inverse=True)[1]
    timeline = Timeline(periods, assets)
    weights, returns = (np.append(watched[name], np.nan) for name in ("weight", "return"))
    with np.errstate(all="ignore"):
        growth = weights[:-1] / weights[timeline.earlier(1)]
    rows = np.flatnonzero(is_used & np.isfinite(growth))
    rows = rows[np.argsort(periods[rows], kind="stable")[:_WATCHED_ROWS]]
    if (df := len(rows) - len(np.unique(periods[rows]))) < _FEWEST_GROWTHS:
        return None
    # By ranks within the period, which neither the returns' units nor an issue of shares can disturb.
    columns = pd.DataFrame({back: returns[timeline.earlier(back)[rows]] for back in (1, 0, -1)})
    ranks = columns.assign(growth=growth[rows]).groupby(periods[rows]).rank(pct=True)
    ranks = (ranks - ranks.groupby(periods[rows]).transform("mean")).fillna(0.0).to_numpy()
    x, y = ranks[:, :-1], ranks[:, -1]
    inverse = np.linalg.pinv(x.T @ x)
    slopes = inverse @ x.T @ y
    errors = np.sqrt(np.diag(inverse) * np.sum((y - x @ slopes) ** 2) / (df - len(slopes)))
    for ahead in (2, 1):
        correlation = _correlation(y, x[:, ahead])[0]  # overlapping returns can have a slope without it
        if min(slopes[ahead], correlation) > 0.4 and slopes[ahead] > 5 * errors[ahead]:
            return _Move(-ahead, f"its growth has a rank correlation of {correlation:.2f}")
    return None


def _of_first_assets(outcome: Node, weight: Node, sample: Sample) -> list[pd.DataFrame]:
    """In all the table's rows, as `lag` sees them. The first assets of any part include those of the whole."""
    panel = sample.scope.panel("`sorts`")
    assert panel.entity
    codes, is_used = panel.entity.codes.values, np.zeros(len(sample.scope.table), bool)
    is_used[sample.positions] = True
    is_watched = np.arange(panel.entity.codes.count) < _WATCHED_ASSETS
    is_watched[np.flatnonzero(np.bincount(sample.take(codes)))[:_WATCHED_ASSETS]] = True
    rows = np.flatnonzero(is_watched[codes] & (codes >= 0) & (panel.time.codes.values >= 0))
    table = Sample(sample.scope, rows if panel.passed_over is None else rows[~panel.passed_over[rows]])
    keys = {"asset": table.labels(panel.entity).series(), "time": table.labels(panel.time).series()}
    values = {"return": table.numbers(outcome), "weight": table.numbers(weight), "is_used": table.take(is_used)}
    return [pd.DataFrame(keys | values)]
