"""The ways to shrink an experiment, and what those already taken are worth."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from emfdsl.estimators.classic.power.experiment import Experiment


def can_be_resized(planned: Experiment) -> bool:
    """Not at a power so near its ends that a wide range of sizes has it."""
    return planned.alpha * (1 + 1e-6) < planned.power < 1 - 1e-9 and planned.n > planned.smallest_n


def savings(planned: Experiment, unadjusted: dict[str, float]) -> pd.DataFrame:
    """The size after each change alone. `unadjusted` holds what the experiment would be without its covariates."""
    changed = {name: each.solved("n") for name, each in _changes(planned, unadjusted)}
    rows = {
        name: {"n": each.n, **each.whole_units(), "change": _traffic(each) / _traffic(planned) - 1}
        for name, each in {"As planned": planned, **changed}.items()
    }
    return pd.DataFrame.from_dict(rows, "index")


def _traffic(experiment: Experiment) -> float:
    return experiment.n * (1 + experiment.ratio) / experiment.share


def _changes(planned: Experiment, unadjusted: dict[str, float]) -> Iterator[tuple[str, Experiment]]:
    larger, alpha, power = replace(planned, effect=1.5 * planned.effect), 2 * planned.alpha, 2 * planned.power - 1
    if planned.p1 is None or 0 < larger.p2 < 1:
        yield "An effect half as large again", larger
    if alpha < planned.power:
        yield f"Twice the α: {alpha:.3g}", replace(planned, alpha=alpha)
    if power > planned.alpha:
        yield f"Twice the β: a power of {power:.6g}", replace(planned, power=power)
    if planned.ratio != 1:
        yield "Equal arms", replace(planned, ratio=1.0)
    if planned.size >= 4:
        yield "Clusters half the size", replace(planned, size=planned.size / 2)
    if planned.size > 1:
        yield "Assigning rows, not clusters", replace(planned, size=1.0, unevenness=1.0)
    if unadjusted:
        yield "Without the covariates", replace(planned, **unadjusted)
    else:
        yield "Covariates that absorb half the variance", replace(planned, r2=0.5)
    if planned.share < 1:
        diluted = replace(planned, effect=planned.share * planned.effect, share=1.0)
        yield "Without targeting, which dilutes the effect", diluted
