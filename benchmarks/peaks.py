"""Whether `garch` finds as high a maximum as the arch package, and `arima`'s spectral search as high as its exact one.

It needs arch: `pip install arch`.
"""

import argparse
import math
import warnings
from collections import Counter
from unittest import mock

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import emfdsl as emf
from emfdsl.estimators.arima import search

ROUNDING = 1e-3  # in the log likelihood


def returns(rng: np.random.Generator) -> np.ndarray:
    """From no ARCH to an integrated variance, with thin tails or fat, and now and then a crash."""
    alpha, gamma = rng.choice([0, 0.03, 0.08, 0.2]), rng.choice([0, 0.08])
    beta, nu = rng.choice([0, 0.6, 0.9, 0.98, 1]) * (1 - alpha - gamma / 2), rng.choice([4, 8, 1000])
    errors, variance = rng.standard_t(nu, rng.choice([250, 500, 1000, 3000])) * math.sqrt(1 - 2 / nu), 1.0
    for t in range(len(errors)):
        errors[t] *= math.sqrt(variance)
        slope = alpha + gamma * (errors[t] < 0)
        variance = max(0.005, 1 - alpha - gamma / 2 - beta) + slope * errors[t] ** 2 + beta * variance
    errors[rng.integers(len(errors))] *= rng.choice([1, 1, 1, 8])
    return 0.05 + errors


def against_arch(rng: np.random.Generator) -> tuple[str, float]:
    """Its estimate is judged by its own likelihood, started from the mean squared residual as ours is."""
    from arch import arch_model

    y, kind, dist = returns(rng), rng.choice(["garch", "garch", "gjr", "egarch"]), rng.choice(["normal", "t"])
    p, q = [(1, 1), (1, 1), (1, 1), (2, 1), (1, 2)][rng.integers(5)]
    model = arch_model(y, vol="EGARCH" if kind == "egarch" else "GARCH", p=p, o=p * (kind != "garch"), q=q, dist=dist)
    theirs = model.fit(disp="off", backcast=y.var(), show_warning=False)
    errors, own = y - theirs.params.iloc[0], theirs.params.to_numpy()[1:]
    start, count, variances = np.mean(errors**2), model.volatility.num_params, np.empty(len(y))
    bounds = np.tile([1e-12, 1e12], (len(y), 1))
    model.volatility.compute_variance(
        own[:count], errors, variances, model.volatility.backcast_transform(start), bounds
    )
    loglik = model.distribution.loglikelihood(own[count:], errors, variances)
    spec = f"garch(y ~ 1, order=[{p}, {q}], kind={kind}, dist={dist})"
    return kind, emf.fit(spec, pd.DataFrame({"y": y})).glance()["loglik"] - loglik


def against_exact(rng: np.random.Generator) -> tuple[str, float]:
    """On long series whose roots all but cancel, or that have been differenced once too often."""
    root, differences = rng.uniform(-0.99, 0.99), int(rng.random() < 0.2)
    y = lfilter([1, rng.choice([0, 0.01, 0.3]) - root], [1, -root], rng.normal(size=rng.choice([12_000, 30_000])))
    spec, table = (
        f"arima(y ~ 1, order=[{rng.integers(1, 3)}, {differences}, {rng.integers(1, 3)}])",
        pd.DataFrame({"y": y}),
    )
    ours = emf.fit(spec, table).glance()["loglik"]
    with mock.patch.object(search, "_LONG", math.inf):
        return "arima", ours - emf.fit(spec, table).glance()["loglik"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["garch", "arima"])
    parser.add_argument("--series", type=int, default=600)
    options, verdicts = parser.parse_args(), Counter()
    warnings.simplefilter("ignore")
    for seed in range(options.series):
        try:
            kind, gain = (against_arch if options.model == "garch" else against_exact)(np.random.default_rng(seed))
        except emf.EmfError as error:
            print(seed, error.cause)
            verdicts["refused"] += 1
            continue
        verdicts[f"{kind}: {'lower' if gain < -ROUNDING else 'higher' if gain > ROUNDING else 'equal'}"] += 1
        if gain < -ROUNDING:
            print(seed, kind, f"{gain:.3f}")
    for verdict, count in sorted(verdicts.items()):
        print(f"{count:6,}  {verdict}")


if __name__ == "__main__":
    main()
