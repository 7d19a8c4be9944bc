"""The plots that suit any model."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from emfdsl.results.charts import Chart, Series

if TYPE_CHECKING:
    from emfdsl.results.result import Result

_MOST_POINTS = 5000
_MOST_EQUATIONS = 12


def coefficients(*results: "Result", labels: Mapping[str, str] | None = None) -> list[Chart]:
    """Estimates with their intervals. The intercept is left out, as its scale would hide the rest."""
    series = []
    for number, result in enumerate(results):
        tidy = result.coefficients()
        slopes = tidy[~tidy.index.str.fullmatch("(.*::)?Intercept")]
        tidy = slopes if len(slopes) else tidy
        names = [(labels or {}).get(name, name) for name in tidy.index]
        label = (result.name or f"({number + 1})") * (len(results) > 1)
        series.append(
            Series("dots", names, tidy["estimate"], tidy.get("lower"), tidy.get("upper"), label=label, colour=number)
        )
    outcomes = dict.fromkeys(result.about.outcome for result in results)
    levels = " or ".join(dict.fromkeys(f"{100 * result.about.level:g}%" for result in results))
    title = ", ".join((labels or {}).get(outcome, outcome) for outcome in outcomes)
    meaning = f"Estimate and {levels} interval" if any(each.lower is not None for each in series) else "Value"
    return [Chart(title, "", meaning, series, y_rules=[0], sideways=True)]


def residuals(result: "Result") -> list[Chart]:
    """Against the fit, against the normal distribution, in size against the fit, and as a histogram."""
    from scipy.special import ndtri

    if len(result.estimation.indices) > 1:
        return _residuals_by_equation(result)
    fitted, errors = np.ravel(result.fitted()), np.ravel(result.resid())
    standardised = errors / (errors.std() or 1)
    ranks = np.unique(np.concatenate([spread_over(len(errors)), np.arange(-20, 20) % len(errors)]))  # with both tails
    normal = ndtri((ranks + 0.5) / len(errors))
    counts, edges = np.histogram(errors, bins=min(60, max(8, int(len(errors) ** 0.5))))
    return [
        Chart("Residuals against the fit", "Fitted value", "Residual", cloud(fitted, errors), y_rules=[0]),
        Chart(
            "Normal quantiles",
            "Normal quantile",
            "Standardised residual",
            [
                Series("dashes", normal[[0, -1]], normal[[0, -1]], colour=-1),
                Series("cloud", normal, np.sort(standardised)[ranks]),
            ],
        ),
        Chart(
            "Spread against the fit",
            "Fitted value",
            "√|standardised residual|",
            cloud(fitted, abs(standardised) ** 0.5),
        ),
        Chart("Distribution", "Residual", "Rows", [Series("bars", (edges[1:] + edges[:-1]) / 2, counts)]),
    ]


def _residuals_by_equation(result: "Result") -> list[Chart]:
    """Against the fit, and apart, as each equation has its own scale."""
    indices, fitted, errors = result.estimation.indices, result.fitted().to_numpy(), result.resid().to_numpy()
    used = np.sort(np.concatenate([index.sample.positions for index in indices]))
    charts = []
    for number, index in enumerate(indices[:_MOST_EQUATIONS]):
        own = np.isin(used, index.sample.positions) if index.across else np.s_[:, number]
        charts.append(Chart(index.equation, "Fitted value", "Residual", cloud(fitted[own], errors[own]), y_rules=[0]))
    return charts


def spread_over(count: int, most: int = _MOST_POINTS) -> np.ndarray:
    """Up to `most` positions among `count`, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def cloud(x: np.ndarray, y: np.ndarray, trend: bool = True) -> Sequence[Series]:
    """A scatter thinned to what the eye can see, extremes kept, with the means of all rows in bins of x."""
    shown = np.unique(np.concatenate([spread_over(len(x)), [x.argmin(), x.argmax(), y.argmin(), y.argmax()]]))
    if not trend or len(x) < 40:
        return [Series("cloud", x[shown], y[shown])]
    edges = np.unique(np.quantile(x[shown], np.linspace(0, 1, min(20, len(x) // 20) + 1)[1:-1]))
    bins = np.searchsorted(edges, x)
    counts = np.bincount(bins)
    mean_x, mean_y = (np.bincount(bins, values)[counts > 0] / counts[counts > 0] for values in (x, y))
    return [Series("cloud", x[shown], y[shown]), Series("line", mean_x, mean_y, colour=1)]
