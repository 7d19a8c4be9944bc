"""How many lags an autoregression takes, by an information criterion."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from emfdsl.errors import EstimationError, counted
from emfdsl.estimators.linear.workspace import refuse_extreme
from emfdsl.estimators.series.correlations import usual_reach
from emfdsl.language.arguments import as_integer, constant
from emfdsl.language.options import OptionRule
from emfdsl.language.spec import Option
from emfdsl.numerics.jit import UNWEIGHTED, Matrix
from emfdsl.numerics.least_squares import condensed, independent_columns

MOST_LAGS = 400


def lags_option(least: int, summary: str) -> OptionRule:
    """Its value is None for `auto`."""

    def read(option: Option, rule: OptionRule) -> int | None:
        node = rule.argument(option)
        return None if constant(node) == "auto" else as_integer(node, "`lags`, if it is not `auto`,", least, MOST_LAGS)

    return OptionRule("lags", "lags=4", summary, read)


def complete(columns: Matrix) -> Matrix:
    """In the periods that have every one."""
    return columns.compress(~np.isnan(columns).any(axis=0), axis=1)


def criteria_by_lags(
    outcomes: Matrix, fixed: Matrix, lag: Callable[[int], Matrix], least: int, most: int
) -> pd.DataFrame:
    """Of the outcomes on the fixed columns and their first lags, on the rows that have the longest.

    That is `most`, or less where it would leave too few rows or, in a series with gaps, cost over half of them.
    """
    width, blocks = len(outcomes), [fixed]
    is_usable = ~np.isnan(outcomes).any(axis=0) & ~np.isnan(fixed).any(axis=0)
    half = np.count_nonzero(is_usable) / 2
    for order in range(1, most + 1):
        left = is_usable & ~np.isnan(block := lag(order)).any(axis=0)
        if order > least and np.count_nonzero(left) < max(half, len(fixed) + width * (order + 1) + 1):
            break
        blocks, is_usable = [*blocks, block], left
    columns = [column[is_usable] for block in (*blocks, outcomes) for column in block]
    if (rows := len(columns[0])) <= len(columns):
        raise too_short(rows, len(columns) - width)
    refuse_extreme(*columns)
    triangle, found = condensed(columns, UNWEIGHTED).T, {}
    kept = np.array(independent_columns(triangle[:, :-width], 1e-22 * (triangle[:, :-width] ** 2).sum(axis=0)), int)
    triangle = np.asarray(np.linalg.qr(triangle[:, [*kept, *range(-width, 0)]], "r"))
    for order in range(least, len(blocks)):
        count = np.count_nonzero(kept < len(fixed) + width * order)
        left = triangle[count:, -width:]
        penalties = np.array([2, math.log(rows), 2 * math.log(math.log(rows))]) * width * count / rows
        found[order] = np.linalg.slogdet(left.T @ left / rows)[1] + penalties
    return pd.DataFrame.from_dict(found, "index", float, ["aic", "bic", "hq"]).rename_axis("lags")


def criteria_of_var(outcomes: Matrix, fixed: Matrix, lag: Callable[[int], Matrix]) -> pd.DataFrame:
    """The best by BIC first. No more lags are tried than leave three rows for each coefficient."""
    rows = complete(outcomes).shape[1]
    most = max(1, min(usual_reach(rows), rows // (3 * len(outcomes) + 1)))
    return criteria_by_lags(outcomes, fixed, lag, 1, most).sort_values("bic", kind="stable")


def too_short(rows: int, coefficients: int) -> EstimationError:
    has, needs = counted(rows, "period"), counted(coefficients, "coefficient")
    cause = f"The series is too short: with its lags it has {has}, for {needs} in each equation."
    return EstimationError(cause, hint="Use fewer lags or a longer series. Each gap costs a period for each lag.")
