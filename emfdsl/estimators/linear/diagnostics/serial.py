"""Tests of serial correlation. They pair rows by the clock: never across entities, and never across a gap."""

import math
from typing import NamedTuple

import numpy as np

from emfdsl.errors import DataError, EmfError, EstimationError, counted, listed
from emfdsl.estimators.linear.diagnostics.auxiliary import Fitted
from emfdsl.expressions.records import reach_of, record_of
from emfdsl.inference.tests import TabulatedTest, Test, durbin_watson_tails, wald
from emfdsl.language.nodes import Name
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Floats, Rows
from emfdsl.numerics.sums import group_sums, product
from emfdsl.numerics.timeline import Timeline
from emfdsl.results.after.arguments import whole_number

_FEWEST_ENTITIES = 10
_MOST_LAGS = 1000
_ALTERNATIVES = ("positive", "negative", "two-sided")


class _Clock(NamedTuple):
    earlier: list[Rows]  # for each lag, each row's earlier row, or -1
    entities: Codes | None
    periods: Codes
    text: str


def breusch_godfrey(fitted: Fitted, lags: int = 1) -> Test:
    """Breusch (1978) and Godfrey (1978), with zero for a lagged residual that does not exist."""
    lags = whole_number(lags, "`lags`", 1, min(_MOST_LAGS, fitted.sandwich.count))
    clock = _clock(fitted, "`breusch_godfrey()`", lags)
    hypothesis = f"No serial correlation to lag {lags} in {clock.text}"
    if fitted.fit.absorber:
        return _within(fitted, clock, hypothesis)
    unweight = 1 / np.sqrt(fitted.fit.weights)
    lagged = np.array([product(_lagged(fitted.residuals, rows), unweight) for rows in clock.earlier])
    auxiliary = fitted.extended("Breusch-Godfrey", lagged)
    if fitted.errors.kind == "iid":
        return auxiliary.n_r_squared(hypothesis)
    return auxiliary.score_test(hypothesis, [fitted.errors])


def durbin_watson(fitted: Fitted, alternative: str = "positive") -> Test:
    """Durbin and Watson (1950), summed over the pairs of rows that are one period apart."""
    if alternative not in _ALTERNATIVES:
        raise EmfError(f"`alternative` cannot be {alternative!r}.", hint=f"Choose from {listed(_ALTERNATIVES)}.")
    fit, hint = fitted.fit, "Use `breusch_godfrey()`."
    if fit.absorber:
        raise EstimationError("Absorbed effects correlate the residuals, which misleads Durbin-Watson.", hint=hint)
    if lagged := _lagged_outcome(fitted):
        raise EstimationError(f"Durbin-Watson is biased towards 2 by the lagged outcome in `{lagged}`.", hint=hint)
    clock, residuals = _clock(fitted, "`durbin_watson()`", 1), fitted.residuals
    if len(residuals) - len(fit.columns) < 2:
        raise EstimationError("Durbin-Watson needs two more rows than coefficients.")
    later = np.flatnonzero(clock.earlier[0] >= 0)
    earlier = clock.earlier[0][later]
    statistic = float(np.square(residuals[later] - residuals[earlier]).sum() / (residuals @ residuals))
    basis = fit.solution.whitener.T @ np.array([product(each, np.sqrt(fit.weights)) for each in fit.solution.basis])
    below, above = durbin_watson_tails(statistic, basis, later, earlier)
    pvalue = {"positive": below, "negative": above}.get(alternative, 2 * min(below, above))
    kind = "" if alternative == "two-sided" else f"{alternative} "
    hypothesis = f"No {kind}serial correlation in {clock.text} (Durbin-Watson{fitted.iid_caveat})"
    return TabulatedTest(hypothesis, statistic, 1, name="d", probability=pvalue)


def _clock(fitted: Fitted, needed_by: str, lags: int) -> _Clock:
    sample = fitted.fit.absorbed.sample
    if len(sample) != fitted.sandwich.count:
        raise EstimationError(f"This regression's observations are entities, and {needed_by} needs periods.")
    panel = sample.panel(needed_by)
    periods, entities = sample.labels(panel.periods).codes, sample.labels(panel.entity).codes if panel.entity else None
    for name, codes in ((panel.time_name, periods), (panel.entity_name, entities)):
        if codes and codes.missing:
            raise DataError(f"`{name}` is missing in {codes.missing:,} of the fitted rows.", hint="Fit without them.")
    timeline = Timeline(sample.take(panel.entity_ticks), entities)
    earlier = [timeline.earlier(lag) for lag in range(1, lags + 1)]
    if all(rows.max() < 0 for rows in earlier):
        cause = f"No two rows of a series lie within {counted(lags, panel.step)} of each other."
        raise EstimationError(cause, hint="If the times are day numbers, make them dates; or number them 1, 2, 3.")
    return _Clock(earlier, entities, periods, " by ".join(filter(None, [panel.entity_name, panel.time_name])))


def _lagged(values: Floats, earlier: Rows) -> Floats:
    return np.append(values, 0.0)[earlier]


def _lagged_outcome(fitted: Fitted) -> str | None:
    """A regressor that looks back at any column of the outcome."""
    names = {node for node in fitted.fit.outcome.walk() if isinstance(node, Name)}
    for column in fitted.fit.columns:
        calls = (
            node
            for part in column.parts
            for node in part.node.walk()
            if record_of(node).keeps_units and reach_of(node)[0] < 0
        )
        if any(names.intersection(call.walk()) for call in calls):
            return column.name
    return None


def _within(fitted: Fitted, clock: _Clock, hypothesis: str) -> Test:
    """Born and Breitung (2016): each entity's autocovariances, less what taking out a mean puts into them."""
    entities, residuals = clock.entities, fitted.residuals
    if entities is None or entities.count < max(_FEWEST_ENTITIES, 2 * len(clock.earlier)):
        raise EstimationError(
            f"With absorbed effects, serial correlation is tested across entities: at least {_FEWEST_ENTITIES}, "
            "and twice the lags.",
            hint="For a few long series, write the effects as terms: `y ~ x + C(firm)`.",
        )
    if lagged := _lagged_outcome(fitted):
        raise EstimationError(f"With absorbed effects, the lagged outcome in `{lagged}` biases the residuals' lags.")
    shares = _shares_of_mean(fitted, entities, clock.periods)
    squares, free = group_sums([residuals**2, 1 - shares**2], entities)
    variances = np.divide(squares, free, out=np.zeros(entities.count), where=free > 1e-9)[entities.values]
    products = [residuals * _lagged(residuals, r) + variances * shares * _lagged(shares, r) for r in clock.earlier]
    moments = group_sums(products, entities)
    test = wald(f"{hypothesis} (Born-Breitung)", moments.sum(axis=1), moments @ moments.T, math.inf)
    if math.isnan(test.statistic) or np.abs(moments).max() < 1e-7:
        cause = f"The entities have too few periods to test {counted(len(moments), 'lag')} beside their effects."
        raise EstimationError(cause, hint="It takes two more periods than lags.")
    return test


def _shares_of_mean(fitted: Fitted, entities: Codes, periods: Codes) -> Floats:
    """s such that the effects give two residuals of an entity the covariance -s·s', for errors of variance one."""
    fit = fitted.fit
    effects = fit.absorbed.absorbed
    lasting = [effect.codes for effect in effects if not effect.codes.is_nested_in(periods)]
    if not lasting:
        return np.zeros(len(entities.values))
    finest = max(lasting, key=lambda codes: codes.count)
    has_slopes = any(effect.slopes for effect in fit.absorbed.written)
    if has_slopes or not entities.is_nested_in(finest) or not all(map(finest.is_nested_in, lasting)):
        raise EstimationError(
            "These effects correlate an entity's residuals in a way that no serial test here allows for.",
            hint="Each must be an intercept that holds whole entities, or that lies within a period.",
        )
    totals = group_sums([fit.weights], finest)[0] if len(fit.weights) else finest.sizes
    return np.sqrt(product(fit.weights, 1 / totals[finest.values]))
