"""How well fitted probabilities tell successes from failures. Rows count by their weights."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emfdsl.errors import EmfError
from emfdsl.numerics.jit import Floats
from emfdsl.results.after.scenarios import Scenarios
from emfdsl.results.charts import Chart, Series
from emfdsl.results.estimate import Findings
from emfdsl.results.pictures import spread_over
from emfdsl.results.result import Result

_MOST_CURVES = 6


class _Rows(NamedTuple):
    probability: Floats
    successes: Floats
    failures: Floats

    @classmethod
    def of(cls, result: Result) -> "_Rows":
        sample, weights = result.estimation.sample, result.design.settings.weights
        probability = result.fitted().to_numpy()
        y = np.round(probability + result.resid().to_numpy())
        size = sample.series(sample.numbers(weights), "").to_numpy() if weights else np.ones(1)
        size = size / size.mean()
        return cls(probability, y * size, (1 - y) * size)


def classification(result: Result, threshold: float) -> pd.DataFrame:
    if not isinstance(threshold, float) or not 0 < threshold < 1:
        raise EmfError(f"A threshold is a probability, such as 0.5, not {threshold!r}.")
    probability, successes, failures = _Rows.of(result)
    predicted = probability >= threshold
    counts = np.array([[actual[~predicted].sum(), actual[predicted].sum()] for actual in (failures, successes)])
    counts = np.vstack([counts, counts.sum(axis=0)])
    table = pd.DataFrame(counts, ["failure", "success", "all"], ["predicted failure", "predicted success"])
    table = table if result.design.settings.weights else table.astype(int)
    return table.assign(correct=np.append(np.diag(counts), np.trace(counts)) / counts.sum(axis=1))


def roc(result: Result) -> pd.DataFrame:
    probability, successes, failures = _Rows.of(result)
    order = np.argsort(-probability)
    ends = np.append(np.flatnonzero(np.diff(probability[order])), len(order) - 1)  # of each run of ties
    rates = (np.append(0, np.cumsum(each[order])[ends] / each.sum()) for each in (failures, successes))
    thresholds = pd.Index(np.append(np.inf, probability[order[ends]]), name="threshold")
    return pd.DataFrame(dict(zip(["false_positive_rate", "true_positive_rate"], rates, strict=True)), thresholds)


def findings(result: Result) -> Findings:
    if result.estimation.sample.is_partitioned:  # the area needs all the probabilities in order
        return Findings()
    false, true = roc(result).to_numpy().T
    area, correct = float(np.diff(false) @ (true[1:] + true[:-1]) / 2), classification(result, 0.5)["correct"]["all"]
    line = f"Area under the ROC curve {area:.4f}   Correctly classified at 0.5: {100 * correct:.1f}%"
    return Findings({"auc": area, "correct": correct}, lines=[line])


def _roc_chart(result: Result) -> list[Chart]:
    curve = roc(result)
    false, true = curve.to_numpy()[spread_over(len(curve))].T
    series = [Series("dashes", [0, 1], [0, 1], colour=-1), Series("line", false, true)]
    return [Chart(f"ROC curve, area {result.glance()['auc']:.3f}", "False positive rate", "True positive rate", series)]


def _probability_label(result: Result) -> str:
    success = result.about.facts.get("Success", "").rpartition(", not ")[0]
    return f"Probability that {success}" if success else f"Probability of {result.about.outcome}"


def probability_charts(result: Result) -> list[Chart]:
    """The average probability along each variable, with the others as they are."""
    (index,) = result.estimation.indices
    scenarios = Scenarios(result, index, None, None)
    known = [each for each in scenarios.variables.values() if not scenarios.obstacle(each)]
    charts = []
    for variable in itertools.islice(sorted(known, key=scenarios.is_discrete), _MOST_CURVES):
        if scenarios.is_discrete(variable):
            mark, x, tidy = "dots", [*(variable.levels or "01")], result.means([variable.name]).tidy()
        else:
            low, high = np.quantile(index.sample.numbers(variable.node), [0.002, 0.998])
            grid = np.linspace(low, high, 25)
            mark, x, tidy = "line", list(np.unique(grid)), result.means(at={variable.name: grid}).tidy()
        lower, upper = (tidy[end].clip(0, 1) for end in ("lower", "upper"))
        series = Series(mark, x, tidy["estimate"], lower, upper)
        charts.append(Chart("", variable.name, _probability_label(result), [series]))
    if not charts:
        raise EmfError("The model has no variable to plot the probability along.")
    return charts


METHODS: dict[str, Callable[..., Any]] = {"classification": classification, "roc": roc}
PLOTS: dict[str, Callable[[Result], list[Chart]]] = {"probability": probability_charts, "roc": _roc_chart}
