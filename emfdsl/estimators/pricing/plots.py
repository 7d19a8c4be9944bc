"""The plots of the two-pass test and of sorts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from emfdsl.results.charts import Chart, Series
from emfdsl.results.result import Result


def security_market_line(
    regressors: pd.DataFrame, earned: pd.Series, factor_means: pd.Series, result: Result
) -> list[Chart]:
    """Each asset's mean return against its mean beta; with several factors, against what its betas predict."""
    if len(factor_means) > 1:
        return [_earned_against_predicted(regressors[factor_means.index] @ factor_means, earned)]
    beta, premia = regressors.iloc[:, 0], result.coef()
    others = regressors.iloc[:, 1:].drop(columns="beta2", errors="ignore").mean()
    level = premia.get("Intercept", 0.0) + others @ premia[others.index]
    grid = np.linspace(min(0, beta.min()), 1.1 * max(1, beta.max()), 50)
    fitted = level + premia[beta.name] * grid + premia.get("beta2", 0.0) * grid**2
    series = [
        _assets(beta, earned),
        Series("line", grid, fitted, label="Fitted, at average extras" if len(others) else "Fitted", colour=1),
        Series("dashes", grid, factor_means.iloc[0] * grid, label="Theoretical", colour=-1),
    ]
    return [Chart("Security market line", f"Beta on {beta.name}", "Mean excess return", series)]


def _earned_against_predicted(predicted: pd.Series, earned: pd.Series) -> Chart:
    ends = [min(predicted.min(), earned.min()), max(predicted.max(), earned.max())]
    series = [Series("dashes", ends, ends, label="Theory: no alpha", colour=-1), _assets(predicted, earned)]
    return Chart("Earned against predicted", "Betas times factor means", "Mean excess return", series)


def _assets(x: pd.Series, y: pd.Series) -> Series:
    names = list(map(str, x.index)) if len(x) <= 25 else []
    return Series("dots" if len(x) <= 100 else "cloud", x, y, texts=names)


def sorted_portfolios(signals: Sequence[str], shape: Sequence[int], measure: str, result: Result) -> list[Chart]:
    """The means or alphas along the last signal, and the running sum of its long-short return."""
    series, width = result.portfolios(), shape[-1]
    tidy, spread = result.tidy().reindex(series.columns), series.iloc[:, -1].dropna()
    names = [f"P{place + 1}" for place in range(width)]
    legends = [f"{signals[0]}: P{place + 1}" for place in range(shape[0])] if len(shape) > 1 else [""]
    dots = []
    for row, legend in enumerate(legends):
        part = tidy.iloc[row * width : (row + 1) * width]
        dots.append(Series("dots", names, part["estimate"], part["lower"], part["upper"], label=legend, colour=row))
    running = [Series("line", spread.index, spread.cumsum())]
    return [
        Chart(result.about.title, signals[-1], measure, dots, y_rules=[0]),
        Chart(f"Long-short, P{width}-P1", "", "Cumulative sum of returns", running, y_rules=[0]),
    ]
