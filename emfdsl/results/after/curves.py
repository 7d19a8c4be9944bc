"""The picture of a model with one regressor: its data, its curve and both bands."""

from typing import TYPE_CHECKING

import numpy as np

from emfdsl.compiler.design import variables_of
from emfdsl.expressions.records import uses_clock
from emfdsl.language.nodes import Name, Node, label
from emfdsl.results.after.scales import link_for
from emfdsl.results.charts import Chart, Series
from emfdsl.results.pictures import cloud

if TYPE_CHECKING:
    from emfdsl.results.result import Result


def lone_regressor(result: "Result") -> Node | None:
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


def curve(result: "Result") -> list[Chart]:
    (index,), regressor = result.estimation.indices, lone_regressor(result)
    assert regressor
    sample, name, percent = index.sample, label(regressor), f"{100 * result.about.level:g}%"
    x = sample.numbers(regressor)
    steps = np.linspace(0, 1, 100)
    grid = np.unique([*np.quantile(x, steps), *(x.min() + np.ptp(x) * steps)])
    mean = result.predict({name: grid}, "confidence")
    observed = (
        result.fitted() + result.resid() if result.estimation.rows else sample.series(sample.numbers(index.outcome), "")
    )
    legend = f"Mean, with its {percent} interval"
    series = [
        *cloud(sample.series(x, name).to_numpy(), observed.to_numpy(), trend=False),
        Series("line", grid, mean["fit"], mean["lower"], mean["upper"], label=legend, colour=1),
    ]
    if index.noise is not None and not result.about.weights:
        one = result.predict({name: grid}, "prediction")
        series.append(Series("dashes", grid, one["lower"], label=f"{percent} interval for one outcome", colour=-1))
        series.append(Series("dashes", grid, one["upper"], colour=-1))
    return [Chart(result.about.title, name, label(index.outcome), series)]
