"""What `capm` and `sorts` share: factors, time-series regressions on them, and checks on their units and dates.

The checks refuse a factor or a riskless rate in other units or of another period than the returns, and weights that
look ahead.
"""

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from emfdsl.compiler.derived import definitions_of
from emfdsl.compiler.design import Design
from emfdsl.compiler.returns import (
    Frequency,
    Mismatch,
    Returns,
    is_given,
    names_a_rate,
    rate_mismatch,
    takes_percent_rate,
)
from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import encode
from emfdsl.data.panel import Panel
from emfdsl.errors import DataError, EstimationError, SpecError, counted
from emfdsl.estimators.linear.workspace import refuse_extreme
from emfdsl.expressions.records import reach_of, record_of, subject_of
from emfdsl.language.nodes import Call, Name, Node, call, is_call, label, number
from emfdsl.language.terms import Terms
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Matrix, Rows
from emfdsl.numerics.least_squares import is_well_conditioned
from emfdsl.numerics.timeline import Timeline

_LIBRARY_FACTOR = re.compile(
    r"(ex|r_?)?(mkt|market)(.?(rf|excess|ret))?|rm(.?rf)?|[ve]wret[dx]|sprtrn"
    r"|smb|hml|rmw|cma|umd|mom|wml|bab|qmj|[sl]t.?rev|r_(me|ia|roe|eg)",
    re.IGNORECASE,
)
_FEWEST_PERIODS = 6
_WATCHED_ASSETS = 100
_WATCHED_ROWS = 10_000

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


def are_collinear(factors: Matrix) -> bool:
    centred = factors - factors.mean(axis=1, keepdims=True)
    return not np.ptp(factors, axis=1).all() or not is_well_conditioned(centred @ centred.T)


def refuse_collinear(factors: Matrix) -> None:
    if factors.shape[1] < len(factors) + 2:
        cause = f"{counted(factors.shape[1], 'period')} cannot identify a mean and {counted(len(factors), 'beta')}."
        raise EstimationError(cause, hint="Use a longer sample.")
    if are_collinear(factors):
        raise EstimationError("A factor is constant over time, or a combination of the others.", hint="Leave it out.")


class _Use(NamedTuple):
    """A column that an expression reads, and how many periods ahead."""

    column: str
    lead: int
    is_given: bool = False


class _Dating:
    """The periods that expressions refer to, through derived columns too."""

    def __init__(self, design: Design) -> None:
        self._definitions = definitions_of(design.scope.table)[1]
        outcome = self.uses(design.equation.outcomes[0])
        self.rates = [use for use in outcome if names_a_rate(use.column) and not use.is_given]
        leads = [use.lead for use in outcome if not names_a_rate(use.column)] or [0]
        self.first, self.last = min(leads), max(leads)  # the periods of the return

    def lead(self, node: Node) -> int | None:
        """Of its latest column; None if it is taken as given."""
        return max((use.lead for use in self.uses(node) if not use.is_given), default=None)

    def uses(self, node: Node) -> set[_Use]:
        uses = _uses(node)
        for name, definition in reversed(self._definitions):
            if outer := {use for use in uses if use.column == name}:
                inner = _uses(definition)
                uses -= outer
                uses |= {_Use(b.column, a.lead + b.lead, a.is_given or b.is_given) for a in outer for b in inner}
        return uses


def _uses(node: Node) -> set[_Use]:
    if isinstance(node, Name):
        return {_Use(node.name, 0)}
    inner, lead = _unshifted(node)
    if inner is not node:
        return {use._replace(lead=use.lead + lead) for use in _uses(inner)}
    uses = {use for child in node.children for use in _uses(child)}
    return {use._replace(is_given=True) for use in uses} if is_call(node, "I") else uses


def _unshifted(node: Node) -> tuple[Node, int]:
    """What a `lag` or `lead` is of, and the periods ahead."""
    first, last = reach_of(node)
    return (subject_of(node), first) if record_of(node).sees == "window" and first == last else (node, 0)


def _shifted(node: Node, periods: int) -> Node:
    """The expression so many periods later, as a user would write it."""
    inner, lead = _unshifted(node)
    if not (lead := lead + periods):
        return inner
    name = "lead" if lead > 0 else "lag"
    return call(name, inner) if abs(lead) == 1 else call(name, inner, number(abs(lead)))


def _correlation(first: Array, second: Array) -> tuple[float, int]:
    """Over the places where both have a value, and how many those are. It is zero where it is undefined."""
    both = np.isfinite(first) & np.isfinite(second)
    if (count := int(both.sum())) < _FEWEST_PERIODS:
        return 0.0, count
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.corrcoef(first[both], second[both])[0, 1])), count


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
        self._refuse_early()
        self._refuse_mixed_units()

    def _refuse_early(self) -> None:
        dating, outcome = _Dating(self.design), self.design.equation.outcomes[0]
        leads = {node: lead for node in self.factors if (lead := dating.lead(node)) is not None}
        behind = {node: max(dating.last - lead, 1) for node, lead in leads.items()}
        # A column may have been led before it got here, so what the data shows comes before what the spec says.
        shown = {node: self._shown_early(node, periods) for node, periods in behind.items()}
        in_step = {leads[node] for node in leads if self._is_in_step(node)}
        early = {
            node: behind[node]
            for node, lead in leads.items()
            if (shown[node] and lead >= 0) or (dating.last > max(lead, 0) and lead not in in_step)
            if not self._has_later_twin(node, behind[node])
        }
        if early:
            node = max(early, key=lambda node: (bool(shown[node]), leads[node]))
            # Factors that are written alike came from the same table, and are as early as the one that shows it.
            moved = [
                _shifted(each, early[node] if each in early or leads.get(each) == leads[node] else 0)
                for each in self.factors
            ]
            cause = f"The factor `{label(node)}` is dated before the return `{outcome}`{shown[node]}."
            hint = f"Write `{self.written(moved)}`. If you mean the earlier period's factor, write `I({node})`."
            raise DataError(cause, node.span, hint)
        if dating.last > 0:
            self._refuse_early_rate(dating, in_step)

    def _refuse_early_rate(self, dating: _Dating, in_step: set[int]) -> None:
        rates: dict[Node, int | None] = {_shifted(Name(use.column), use.lead): use.lead for use in dating.rates}
        if option := self.design.settings.own.get("rf"):
            rates[option] = dating.lead(option)
        for rate, lead in rates.items():
            if lead is not None and lead < dating.last and lead not in in_step:
                cause = f"The riskless rate `{rate}` is dated before the return `{self.design.equation.outcomes[0]}`."
                hint = (
                    f"Write `{_shifted(rate, dating.last - lead)}` in its place. "
                    f"If it is already the rate of the period ahead, write `I({rate})`."
                )
                raise DataError(cause, rate.span, hint)

    def _later(self, node: Node, periods: int) -> Array:
        return pd.Series(self.factors[node], self.periods).reindex(self.periods + periods).to_numpy()

    def _is_in_step(self, node: Node) -> bool:
        now, count = _correlation(self.average, self.factors[node])
        later = _correlation(self.average, self._later(node, 1))[0]
        return abs(now) > max(0.5, 3 / math.sqrt(max(count, 1)), abs(later))

    def _shown_early(self, node: Node, periods: int) -> str:
        """The evidence, if the assets move with the factor's later values and not with these."""
        now = _correlation(self.average, self.factors[node])[0]
        later, count = _correlation(self.average, self._later(node, periods))
        if later <= max(0.7, 2 * abs(now)) or count < 24:
            return ""
        return f": the average asset's correlation is {now:.2f} with it, and {later:.2f} with its later values"

    def _has_later_twin(self, node: Node, periods: int) -> bool:
        """As in Dimson's (1979) betas, where a factor's earlier values stand beside its own."""
        later = self._later(node, periods)
        return any(_correlation(later, values)[0] > 0.999 for each, values in self.factors.items() if each != node)

    def _refuse_mixed_units(self) -> None:
        if len(average := self.average[np.isfinite(self.average)]) < _FEWEST_PERIODS:
            return
        frequency, returns = Frequency.of(self.panel), Returns.of(average)
        found = {node: each for node in self.factors if (each := self._mismatch(node, returns, frequency))}
        if found:
            node, mismatch = next(iter(found.items()))
            converted = [call("I", found[each].converted(each)) if each in found else each for each in self.factors]
            hint = f"Write `{self.written(converted)}`. If you mean the factor as it is, write `I({node})`."
            cause = mismatch.cause(f"The factor `{label(node)}`", self.design.equation.outcomes[0])
            raise DataError(cause, node.span, hint)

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
        if not _is_library_factor(node) and not self._is_the_market(node, is_percent, frequency):
            return None
        evidence = f"the factor typically moves by {factor.deviation:.3g}, and the average asset by "
        return Mismatch(is_percent, f"{evidence}{returns.deviation:.3g}")

    def _are_decimals(self, returns: Returns, frequency: Frequency) -> bool:
        """Beside factors in percent. Bonds in percent would need a beta beyond any stock's, or a wilder market."""
        if not returns.could_be_decimals(frequency):
            return False
        if takes_percent_rate(self.design.any_sample, self.design.equation.outcomes[0], frequency):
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
        return correlation, correlation * np.nanstd(self.average) / self.factors[node].std()


def _is_library_factor(node: Node) -> bool:
    """Such as `SMB` or `lead(mkt) - lead(rf)`, but not `scale(mkt)` or `mkt*recession`."""
    names = [name for name in node.names() if not names_a_rate(name)]
    is_plain = all(_unshifted(part)[0] is not part for part in node.walk() if isinstance(part, Call))
    is_linear = not any("^" in getattr(part, "operators", ()) for part in node.walk())
    return is_plain and is_linear and len(names) == 1 and bool(_LIBRARY_FACTOR.fullmatch(names[0]))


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
    if (lead := dating.lead(weight)) is None or lead < dating.first:
        return
    watched = pd.concat(design.any_sample.summed(functools.partial(_of_first_assets, outcome, weight)))
    assets = encode(watched["asset"]).codes
    periods = np.unique(panel.periods_of(pd.Index(watched["time"])), return_inverse=True)[1]
    timeline = Timeline(np.where(assets.values < _WATCHED_ASSETS, periods, -1), assets)
    weights, returns = (np.append(watched[name], np.nan) for name in ("weight", "return"))
    rows = np.flatnonzero((before := timeline.earlier(1)) >= 0)[:_WATCHED_ROWS]
    # By ranks, which neither the returns' units nor an issue of shares can disturb.
    growth = pd.Series(weights[rows] / weights[before[rows]]).rank().to_numpy()
    earlier, own, later = (
        _correlation(growth, pd.Series(returns[timeline.earlier(back)[rows]]).rank().to_numpy())[0]
        for back in (1, 0, -1)
    )
    closest, noise = max(own, later), 1 / math.sqrt(max(len(rows), 1))
    if closest > max(0.5, 4 * noise) and -closest / 2 < earlier < closest - 2 * noise * (1 - closest**2):
        cause = (
            f"The weight `{weight}` already holds the period's own return: its growth has a rank correlation of "
            f"{closest:.2f} with `{outcome}`" + ("." if own >= later else " of the period after.")
        )
        hint = (
            f"Weight by the value before the return: `weights({_shifted(weight, -1 if own >= later else -2)})`. "
            f"If you mean the weight as it is, write `weights(I({weight}))`."
        )
        raise DataError(cause, weight.span, hint)


def _of_first_assets(outcome: Node, weight: Node, sample: Sample) -> list[pd.DataFrame]:
    """The first assets of any part include those of the whole, so that each is seen in all its periods."""
    panel = sample.scope.panel("`sorts`")
    assert panel.entity
    sample = sample.selected(np.flatnonzero(sample.labels(panel.entity).codes.values < _WATCHED_ASSETS))
    keys = {"asset": sample.labels(panel.entity).series(), "time": sample.labels(panel.time).series()}
    return [pd.DataFrame({**keys, "return": sample.numbers(outcome), "weight": sample.numbers(weight)})]
