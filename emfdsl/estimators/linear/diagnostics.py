"""Tests of a regression's assumptions, as methods of its result: of variance, normality, serial correlation and form.

The serial tests pair rows by the clock: never across entities, and never across a gap.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import INTERCEPT, fill
from emfdsl.compiler.sample import by_row
from emfdsl.errors import DataError, EmfError, EstimationError, counted, listed
from emfdsl.estimators.linear.fitted import LinearFit, leverage
from emfdsl.expressions.records import reach_of, record_of
from emfdsl.inference.counting import count_parameters
from emfdsl.inference.covariance import covariance
from emfdsl.inference.sandwich import Sandwich
from emfdsl.inference.tests import TabulatedTest, Test, durbin_watson_tails, wald
from emfdsl.language.nodes import Name
from emfdsl.language.options import VcovSpec
from emfdsl.language.terms import Grouping
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import UNWEIGHTED, Floats, Matrix, Rows
from emfdsl.numerics.least_squares import Solution, measure, solve
from emfdsl.numerics.sums import Columns, combination, group_sums, moments, product
from emfdsl.numerics.threads import serial_blas
from emfdsl.numerics.timeline import Timeline
from emfdsl.postestimation.scenarios import whole_number
from emfdsl.results.result import Result, own_method

_diagnostic = own_method(
    "`y ~ x`, with any effects and weights but no `frequencies`, and to the panel estimators",
    "`{name}()` examines one least-squares regression on single rows, which this model ({title}) is not.",
)

_CONSTANT = "The variance is constant"
_MOST_WHITE_TERMS, _MOST_WHITE_CELLS = 1000, 2.5e8
_LONG_GROUP = 20  # rows for each parameter of an effect; from here its residuals are as good as independent
_FEWEST_ENTITIES = 10
_MOST_LAGS = 1000
_ALTERNATIVES = ("positive", "negative", "two-sided")


@dataclass(frozen=True)
class _Regression:
    """The regression under test."""

    fit: LinearFit
    result: Result

    @property
    def errors(self) -> VcovSpec:
        return self.result.design.errors.analytic

    @property
    def sandwich(self) -> Sandwich:
        return self.result.estimation.sandwich

    @property
    def iid_caveat(self) -> str:
        return "" if self.errors.kind == "iid" else "; under iid errors"

    @functools.cached_property
    def residuals(self) -> Floats:
        """Times the root of their weights, which should leave them one variance, and with a mean square of one."""
        if self.result.estimation.statistics["r2"] == 1:
            raise EstimationError("The fit is perfect, so its residuals are rounding error.")
        weighted = product(self.fit.solution.residuals, np.sqrt(self.fit.weights))
        return weighted / math.sqrt(moments(weighted, UNWEIGHTED)[1] / len(weighted))

    @property
    def unweighted_residuals(self) -> Floats:
        """On the same scale."""
        return product(self.residuals, 1 / np.sqrt(self.fit.weights))

    def extended(self, name: str, added: Matrix) -> "_Auxiliary":
        """The residuals' regression on the model's own columns and effects, and some more."""
        fit = self.fit
        negligible = measure(added, fit.weights, centre=False).negligible()
        if fit.absorber:
            fit.absorber.absorb(added, negligible)
        base, outcome = fit.solution.basis, self.unweighted_residuals
        solution = solve([*base, *added], outcome, fit.weights, np.concatenate([np.zeros(len(base)), negligible]))
        return _Auxiliary(name, solution, len(base), outcome, fit.weights, self.sandwich)


@dataclass(frozen=True)
class _Auxiliary:
    """A regression whose outcome is orthogonal to its first columns, and whose other columns are tested."""

    name: str
    solution: Solution
    first: int
    outcome: Floats
    weights: Floats
    like: Sandwich  # whose units and effects it has

    def __post_init__(self) -> None:
        if not self.tested:
            raise EstimationError(f"{self.name} has nothing to test: its terms add nothing to this model.")
        if self._free < 1:
            cause = f"{self.name} needs {counted(self.tested, 'more term')}, too many for {len(self.outcome):,} rows."
            raise EstimationError(cause)

    @classmethod
    def on_constant(cls, name: str, outcome: Floats, columns: Columns, like: Sandwich) -> "_Auxiliary":
        """The columns are centred in place."""
        negligible = np.concatenate([[0], measure(columns, UNWEIGHTED, centre=True).negligible()])
        centred = outcome - outcome.mean()
        solution = solve([np.ones(len(outcome)), *columns], centred, UNWEIGHTED, negligible)
        return cls(name, solution, 1, centred, UNWEIGHTED, replace(like, absorbed=()))

    @property
    def tested(self) -> int:
        return len(self.solution.kept) - self.first

    @property
    def explained(self) -> float:
        return moments(self.outcome - self.solution.residuals, self.weights)[1]

    def n_r_squared(self, hypothesis: str) -> Test:
        statistic = len(self.outcome) * self.explained / moments(self.outcome, self.weights)[1]
        return Test(f"{hypothesis} ({self.name})", statistic, self.tested)

    def lm_test(self, hypothesis: str, choices: Sequence[VcovSpec]) -> Test:
        """The robust counterpart of nR², whose variance comes from the residuals under the null.

        The most cautious of the choices of errors counts. A multi-way covariance can be nearly singular,
        so each of its ways is a choice too.
        """
        alone = [replace(each, clusters=(way,)) for each in choices for way in each.clusters]
        alone += [each for each in choices if not each.clusters]
        tests = [self._test(hypothesis, each, self.outcome) for each in alone]
        with contextlib.suppress(EstimationError):
            tests += [self._test(hypothesis, each, self.outcome) for each in choices if each not in alone]
        test = min(tests, key=lambda test: test.statistic)
        return Test(test.hypothesis, test.statistic * test.df, test.df)

    def wald_test(self, hypothesis: str, errors: VcovSpec) -> Test:
        return self._test(hypothesis, errors, self.solution.residuals)

    @property
    def _free(self) -> int:
        return len(self.outcome) - count_parameters(len(self.solution.kept), self.like.absorbed)

    def _test(self, hypothesis: str, errors: VcovSpec, residuals: Floats) -> Test:
        solution, tested = self.solution, slice(self.first, None)
        sandwich = Sandwich(
            bread=solution.bread,
            columns=solution.basis,
            multiplier=product(self.weights, residuals),
            classical=moments(residuals, self.weights)[1] / self._free * (solution.root @ solution.root.T),
            units=self.like.units,
            parameters=len(solution.kept),
            absorbed=self.like.absorbed,
            leverage=self._leverage,
        )
        found = covariance(sandwich, errors, [""] * len(solution.kept))
        name = self.name if errors.kind == "iid" else f"{self.name}; errors {found.description}"
        test = found.of(tested).test(f"{hypothesis} ({name})", solution.coefficients[tested])
        if math.isnan(test.statistic):
            cause = f"{self.name} cannot test {counted(test.df, 'term')} with errors {found.description}."
            raise EstimationError(cause, hint="It needs more clusters or periods than terms.")
        return test

    def _leverage(self) -> Floats:
        fit = self.like.least_squares
        return leverage(self.solution, self.weights, fit.absorber if fit and self.like.absorbed else None)


@_diagnostic
def breusch_pagan(model: _Regression, studentize: bool = True) -> Test:
    """Test that the errors' variance does not change with the regressors.

    Breusch and Pagan (1979); studentised, Koenker (1981).
    """
    if not isinstance(studentize, bool):
        raise EmfError(f"`studentize` is true or false, not {studentize!r}.")
    squares, regressors = _standardised(model) ** 2, _regressors(model)
    if studentize:
        return _constant_variance(model, "Breusch-Pagan", squares, regressors)
    if _dependence(model):
        cause = "The original Breusch-Pagan test needs independent normal residuals, and this model's are correlated."
        raise EstimationError(cause, hint="Use `breusch_pagan()`, which allows for that.")
    auxiliary = _Auxiliary.on_constant("Breusch-Pagan", squares / squares.mean(), regressors, model.sandwich)
    return Test(f"{_CONSTANT} (Breusch-Pagan, for normal errors)", auxiliary.explained / 2, auxiliary.tested)


@_diagnostic
def white(model: _Regression) -> Test:
    """Test that the errors' variance does not change with the regressors, their squares or their products.

    White (1980): Koenker's test on the regressors, their squares and their products.
    """
    count = sum(column != INTERCEPT for column in model.fit.columns)
    terms, rows = count * (count + 3) // 2, model.sandwich.count
    if terms > _MOST_WHITE_TERMS or terms * rows > _MOST_WHITE_CELLS:
        cause = f"White's test of {count:,} regressors would take {terms:,} terms on {rows:,} rows, which is too many."
        raise EstimationError(cause, hint="Use `breusch_pagan()`, or absorb the factors: `y ~ x | industry`.")
    regressors = _regressors(model)
    products = (first * second for first, second in itertools.combinations_with_replacement(regressors, 2))
    return _constant_variance(model, "White", _standardised(model) ** 2, [*regressors, *products])


@_diagnostic
def jarque_bera(model: _Regression) -> Test:
    """Test that the errors have the normal distribution's skewness and kurtosis.

    Jarque and Bera (1987).
    """
    if short := _short_groups(model):
        cause = f"With so few rows for each `{short}`, a residual mixes its group's errors, which hides their shape."
        raise EstimationError(cause, hint=f"Jarque-Bera needs about {_LONG_GROUP} rows in a group.")
    residuals = _standardised(model)
    standard = (residuals - residuals.mean()) / residuals.std()
    squares = standard * standard
    skewness, excess = np.mean(squares * standard), np.mean(squares * squares) - 3
    statistic = float(len(standard) * (skewness**2 / 6 + excess**2 / 24))
    return Test(f"The errors are normal (Jarque-Bera{model.iid_caveat})", statistic, 2)


def _constant_variance(model: _Regression, name: str, squares: Floats, columns: list[Floats]) -> Test:
    if np.ptp(squares) < 1e-9:
        raise EstimationError("The residuals are all of one size, so their variance has nothing to explain.")
    auxiliary = _Auxiliary.on_constant(name, squares, columns, model.sandwich)
    errors = _dependence(model)
    return auxiliary.lm_test(_CONSTANT, errors) if errors else auxiliary.n_r_squared(_CONSTANT)


def _regressors(model: _Regression) -> list[Floats]:
    """Those that vary, standardised. The variance depends on their levels, not on what the effects leave of them."""
    fit = model.fit
    matrix: Matrix = fill(fit.columns, fit.sample) if fit.absorber else np.array(fit.solution.basis)
    if len(matrix):
        extent = measure(matrix, UNWEIGHTED, centre=True)
        if varying := [column / column.std() for column in matrix[extent.spread > extent.negligible()]]:
            return varying
    raise EstimationError("The model has no regressor for the variance to depend on.")


def _standardised(model: _Regression) -> Floats:
    """Effects shrink the residuals of small groups most, which would pass for heteroskedasticity."""
    fit = model.fit
    if not fit.absorber:
        return model.residuals
    try:
        free = 1 - product(fit.weights, fit.absorber.leverage())
    except EstimationError as error:
        raise EstimationError(f"The residuals cannot be put on one scale. {error.cause}") from None
    if free.min() < 1e-9:
        cause = "The effects fit some rows perfectly, and those rows' residuals say nothing of their errors."
        raise EstimationError(cause, hint="Drop the groups that have no more rows than parameters.")
    return model.residuals / np.sqrt(free)


def _dependence(model: _Regression) -> list[VcovSpec]:
    """The errors that allow for each cause of correlation among the squared residuals."""
    declared = [model.errors] if model.errors.kind in ("cluster", "nw", "dk") else []
    short = _short_groups(model)
    return [*declared, VcovSpec("cluster", (short,))] if short else declared


def _short_groups(model: _Regression) -> Grouping | None:
    """The largest effect, if its groups are so short that their residuals are bound to each other."""
    effects = model.fit.absorbed
    if not effects.absorbed or model.sandwich.count >= _LONG_GROUP * effects.absorbed[0].parameters:
        return None
    largest = effects.absorbed[0].codes
    return next(effect.grouping for effect in effects.written if effects.sample.codes(effect.grouping) is largest)


class _Clock(NamedTuple):
    earlier: list[Rows]  # for each lag, each row's earlier row, or -1
    entities: Codes | None
    periods: Codes
    text: str


@_diagnostic
def breusch_godfrey(model: _Regression, lags: int = 1) -> Test:
    """Test that the errors are unrelated to those of the last `lags` periods.

    Breusch (1978) and Godfrey (1978), with zero for a lagged residual that does not exist.
    """
    lags = whole_number(lags, "`lags`", 1, min(_MOST_LAGS, model.sandwich.count))
    clock = _clock(model, "`breusch_godfrey()`", lags)
    hypothesis = f"No serial correlation to lag {lags} in {clock.text}"
    if model.fit.absorber:
        return _within(model, clock, hypothesis)
    unweight = 1 / np.sqrt(model.fit.weights)
    lagged = np.array([product(_lagged(model.residuals, rows), unweight) for rows in clock.earlier])
    auxiliary = model.extended("Breusch-Godfrey", lagged)
    if model.errors.kind == "iid":
        return auxiliary.n_r_squared(hypothesis)
    return auxiliary.lm_test(hypothesis, [model.errors])


@_diagnostic
def durbin_watson(model: _Regression, alternative: str = "positive") -> Test:
    """Test against `positive`, `negative` or `two-sided` correlation with the last period's error.

    Durbin and Watson (1950), summed over the pairs of rows that are one period apart.
    """
    if alternative not in _ALTERNATIVES:
        raise EmfError(f"`alternative` cannot be {alternative!r}.", hint=f"Choose from {listed(_ALTERNATIVES)}.")
    fit, hint = model.fit, "Use `breusch_godfrey()`."
    if fit.absorber:
        raise EstimationError("Absorbed effects correlate the residuals, which misleads Durbin-Watson.", hint=hint)
    if lagged := _lagged_outcome(model):
        raise EstimationError(f"Durbin-Watson is biased towards 2 by the lagged outcome in `{lagged}`.", hint=hint)
    clock, residuals = _clock(model, "`durbin_watson()`", 1), model.residuals
    if len(residuals) - len(fit.columns) < 2:
        raise EstimationError("Durbin-Watson needs two more rows than coefficients.")
    later = np.flatnonzero(clock.earlier[0] >= 0)
    earlier = clock.earlier[0][later]
    statistic = float(np.square(residuals[later] - residuals[earlier]).sum() / (residuals @ residuals))
    basis = fit.solution.whitener.T @ np.array([product(each, np.sqrt(fit.weights)) for each in fit.solution.basis])
    below, above = durbin_watson_tails(statistic, basis, later, earlier)
    pvalue = {"positive": below, "negative": above}.get(alternative, 2 * min(below, above))
    kind = "" if alternative == "two-sided" else f"{alternative} "
    hypothesis = f"No {kind}serial correlation in {clock.text} (Durbin-Watson{model.iid_caveat})"
    return TabulatedTest(hypothesis, statistic, 1, name="d", probability=pvalue)


def _clock(model: _Regression, needed_by: str, lags: int) -> _Clock:
    sample = model.fit.sample
    if len(sample) != model.sandwich.count:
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


def _lagged_outcome(model: _Regression) -> str | None:
    """A regressor that looks back at any column of the outcome."""
    names = {node for node in model.fit.outcome.walk() if isinstance(node, Name)}
    for column in model.fit.columns:
        nodes = (node for part in column.parts for node in part.node.walk())
        lags = (node for node in nodes if record_of(node).keeps_units and reach_of(node)[0] < 0)
        if any(names.intersection(lag.walk()) for lag in lags):
            return column.name
    return None


def _within(model: _Regression, clock: _Clock, hypothesis: str) -> Test:
    """Born and Breitung (2016): each entity's autocovariances, less what taking out a mean puts into them."""
    entities, residuals = clock.entities, model.residuals
    if entities is None or entities.count < max(_FEWEST_ENTITIES, 2 * len(clock.earlier)):
        raise EstimationError(
            f"With absorbed effects, serial correlation is tested across entities: at least {_FEWEST_ENTITIES}, "
            "and twice the lags.",
            hint="For a few long series, write the effects as terms: `y ~ x + C(firm)`.",
        )
    if lagged := _lagged_outcome(model):
        raise EstimationError(f"With absorbed effects, the lagged outcome in `{lagged}` biases the residuals' lags.")
    shares = _shares_of_mean(model, entities, clock.periods)
    squares, free = group_sums([residuals**2, 1 - shares**2], entities)
    variances = np.divide(squares, free, out=np.zeros(entities.count), where=free > 1e-9)[entities.values]
    products = [residuals * _lagged(residuals, r) + variances * shares * _lagged(shares, r) for r in clock.earlier]
    moments = group_sums(products, entities)
    test = wald(f"{hypothesis} (Born-Breitung)", moments.sum(axis=1), moments @ moments.T, math.inf)
    if math.isnan(test.statistic) or np.abs(moments).max() < 1e-7:
        cause = f"The entities have too few periods to test {counted(len(moments), 'lag')} beside their effects."
        raise EstimationError(cause, hint="It takes two more periods than lags.")
    return test


def _shares_of_mean(model: _Regression, entities: Codes, periods: Codes) -> Floats:
    """s such that the effects give two residuals of an entity the covariance -s·s', for errors of variance one."""
    fit = model.fit
    lasting = [by_row(effect.codes) for effect in fit.absorbed.absorbed if not effect.codes.is_nested_in(periods)]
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


@_diagnostic
def reset(model: _Regression, power: int = 3) -> Test:
    """Ramsey's test that powers of the fitted values, up to `power`, add nothing.

    Ramsey (1969), under the result's own errors.
    """
    powers, fit = range(2, whole_number(power, "`power`", 2, 6) + 1), model.fit
    if all(column == INTERCEPT for column in fit.columns):
        raise EstimationError("The model has no regressor whose form could be tested.")
    index = _index(model)
    if INTERCEPT in fit.columns or fit.absorbed.span_constant:
        index -= index.mean()
    index /= np.abs(index).max() or 1
    auxiliary = model.extended("RESET", np.array([index**each for each in powers]))
    return auxiliary.wald_test("The functional form is right", model.errors)


def _index(model: _Regression) -> Floats:
    """The regressors' part of the fitted values. Estimated effects are left out, as they hold the rows' own errors."""
    fit, solution = model.fit, model.fit.solution
    if fit.absorber:
        return fit.coefficients @ fill(fit.columns, fit.sample)
    on_basis = solution.whitener @ np.linalg.solve(solution.root, solution.coefficients)
    return combination(solution.basis, on_basis, len(solution.residuals))


@_diagnostic
def vif(model: _Regression) -> pd.Series:
    """How many times collinearity multiplies each slope's variance.

    1 / (1 - R²) of each regressor on the others, net of the constant and the effects.
    """
    fit = model.fit
    slopes = [j for j, column in enumerate(fit.columns) if column != INTERCEPT]
    if not slopes:
        raise EstimationError("The model has no regressor whose variance could be inflated.")
    # These are the diagonal of the inverse of the slopes' correlations, which is root @ root.T.
    root = fit.root[slopes] / np.linalg.norm(fit.root[slopes], axis=1, keepdims=True)
    inverse = np.linalg.inv(np.linalg.qr(root.T, mode="r"))
    return pd.Series(np.square(inverse).sum(axis=1), [fit.columns[j].name for j in slopes], name="vif")


_TESTS: tuple[Callable[..., Test], ...] = (breusch_pagan, white, breusch_godfrey, durbin_watson, reset, jarque_bera)


@_diagnostic
def diagnostics(model: _Regression) -> pd.DataFrame:
    """Every test of a regression's assumptions that applies to it, in one table."""
    rows, refusals = {}, []
    for run in _TESTS:
        try:
            test = run(model)
        except EmfError as error:
            refusals.append(error)
        else:
            rows[run.__name__] = (test.hypothesis, test.distribution, test.statistic, test.pvalue)
    if not rows:
        raise EmfError(f"No diagnostic applies to this model. {refusals[0].cause}")
    with contextlib.suppress(EmfError):
        inflation = vif(model)
        rows["vif"] = (f"Largest variance inflation: {inflation.round(6).idxmax()}", "", inflation.max(), float("nan"))
    return pd.DataFrame.from_dict(rows, "index", columns=["hypothesis", "distribution", "statistic", "pvalue"])


def diagnostic_methods(fit: LinearFit) -> dict[str, Callable[..., Any]]:
    """For `Estimate.methods`."""
    methods: tuple[Callable[..., Any], ...] = (*_TESTS, vif, diagnostics)
    return {method.__name__: partial(_called, method, fit) for method in methods}


def _called(method: Callable[..., Any], fit: LinearFit, result: Result, *arguments: object) -> Any:
    with serial_blas():
        return method(_Regression(fit, result), *arguments)
