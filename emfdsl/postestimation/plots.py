"""The plots that suit any model: its coefficients, its residuals, its curve, and its path across horizons."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from emfdsl.compiler.design import variables_of
from emfdsl.expressions.records import uses_clock
from emfdsl.language.arguments import constant
from emfdsl.language.nodes import Name, Node, is_call, label
from emfdsl.postestimation.charts import Chart, Series, cloud, ranks_with_tails, response_chart
from emfdsl.postestimation.estimate import RowFit
from emfdsl.postestimation.fit import Fit
from emfdsl.postestimation.index import link_for
from emfdsl.postestimation.prediction import predict

_MOST_EQUATIONS = 12


def coefficients(*results: Fit, labels: Mapping[str, str] | None = None) -> list[Chart]:
    """Estimates with their intervals. The intercept is left out, as its scale would hide the rest."""
    series = []
    for number, result in enumerate(results):
        tidy = result.coefficients()
        slopes = tidy[~tidy.index.str.fullmatch("(.*::)?Intercept")]
        tidy = slopes if len(slopes) else tidy
        names = [(labels or {}).get(name, name) for name in tidy.index]
        label = (result.name or f"({number + 1})") if len(results) > 1 else ""
        series.append(
            Series("dots", names, tidy["estimate"], tidy.get("lower"), tidy.get("upper"), label=label, colour=number)
        )
    outcomes = dict.fromkeys(result.overview.outcome for result in results)
    levels = " or ".join(dict.fromkeys(f"{100 * result.overview.level:g}%" for result in results))
    title = ", ".join((labels or {}).get(outcome, outcome) for outcome in outcomes)
    meaning = f"Estimate and {levels} interval" if any(each.lower is not None for each in series) else "Value"
    return [Chart(title, "", meaning, series, y_rules=[0], sideways=True)]


def horizon_of(result: Fit) -> tuple[Node, int] | None:
    """Of a local projection: its outcome without the lead, and how far that leads."""
    outcome = result.spec.formulas[0].outcome if result.spec.formulas else None
    leads = [node for node in outcome.walk() if is_call(node, "lead") and len(node.children) == 2] if outcome else []
    if not outcome or len(set(leads)) != 1 or not isinstance(horizon := constant(leads[0].children[1]), float):
        return None
    return outcome.rewritten(lambda node: node.children[0] if node == leads[0] else node), int(horizon)


def are_projections(results: Sequence[Fit]) -> bool:
    """Whether they are one regression at several horizons, for each of some outcomes and groups."""
    keys = {(horizon_of(result), result.design.group) for result in results}
    if len(keys) < len(results) or not all(found for found, _ in keys) or not all(map(_impulse, results)):
        return False
    return len(set(map(_impulse, results))) == 1 and len({found[1] for found, _ in keys if found}) > 1


def _impulse(result: Fit) -> str:
    return next((name for name in result.estimation.names if name != "Intercept"), "")


def projections(results: Sequence[Fit]) -> list[Chart]:
    """The first term's coefficient at each horizon: a chart for each outcome, with a line for each group."""
    rows: dict[Node, dict[str, dict[int, pd.Series]]] = {}
    for result in results:
        outcome, horizon = horizon_of(result) or (Name(""), 0)
        path = rows.setdefault(outcome, {}).setdefault(result.design.group, {})
        path[horizon] = result.coefficients().loc[_impulse(result)]
    return [
        response_chart(
            _impulse(results[0]), label(outcome), {name: pd.DataFrame(x).T.sort_index() for name, x in groups.items()}
        )
        for outcome, groups in rows.items()
    ]


def residuals(rows: RowFit, result: Fit) -> list[Chart]:
    """Against the fit, against the normal distribution, in size against the fit, and as a histogram."""
    from scipy.special import ndtri

    if len(result.estimation.indices) > 1 and (result.estimation.indices[0].across or rows.fitted().ndim > 1):
        return _residuals_by_equation(rows, result)
    fitted, errors = np.ravel(rows.fitted()), np.ravel(rows.residuals())
    standardised = errors / (errors.std() or 1)
    ranks = ranks_with_tails(len(errors))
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


def _residuals_by_equation(rows: RowFit, result: Fit) -> list[Chart]:
    """Against the fit, and apart, as each equation has its own scale."""
    indices, fitted, errors = result.estimation.indices, rows.fitted().to_numpy(), rows.residuals().to_numpy()
    used = np.sort(np.concatenate([index.sample.positions for index in indices]))
    charts = []
    for number, index in enumerate(indices[:_MOST_EQUATIONS]):
        own = np.isin(used, index.sample.positions) if index.across else np.s_[:, number]
        charts.append(Chart(index.equation, "Fitted value", "Residual", cloud(fitted[own], errors[own]), y_rules=[0]))
    return charts


def lone_regressor(result: Fit) -> Node | None:
    """The one continuous column that the prediction depends on, if there is just one."""
    if len(result.estimation.indices) != 1:
        return None
    (index,) = result.estimation.indices
    names = {part for node in index.inputs for part in node.walk() if isinstance(part, Name)}
    if len(names) != 1 or index.absorbed or any(map(uses_clock, index.inputs)):
        return None
    if link_for(index, None).groups:  # it depends on other rows too
        return None
    variables = variables_of(index.factors, index.sample)
    return variables[0].node if variables and variables[0].node in names and not variables[0].levels else None


def curve(result: Fit) -> list[Chart]:
    """The data, the fitted curve and both its bands."""
    (index,), regressor = result.estimation.indices, lone_regressor(result)
    assert regressor
    sample, name, percent = index.sample, label(regressor), f"{100 * result.overview.level:g}%"
    x = sample.numbers(regressor)
    steps = np.linspace(0, 1, 100)
    grid = np.unique([*np.quantile(x, steps), *(x.min() + np.ptp(x) * steps)])
    mean = predict(result.with_auxiliary, {name: grid}, "confidence", None, None)
    rows = result.estimation.rows
    observed = rows.fitted() + rows.residuals() if rows else sample.series(sample.numbers(index.outcome), "")
    legend = f"{index.quantity}, with its {percent} interval"
    series = [
        *cloud(sample.series(x, name).to_numpy(), observed.to_numpy(), trend=False),
        Series("line", grid, mean["fit"], mean["lower"], mean["upper"], label=legend, colour=1),
    ]
    if index.noise is not None and not result.overview.weights:
        one = predict(result, {name: grid}, "prediction", None, None)
        series.append(Series("dashes", grid, one["lower"], label=f"{percent} interval for one outcome", colour=-1))
        series.append(Series("dashes", grid, one["upper"], colour=-1))
    return [Chart(result.overview.title, name, label(index.outcome), series)]
