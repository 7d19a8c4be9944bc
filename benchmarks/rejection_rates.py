"""How often 5% tests reject where there is nothing to find, as the tables of docs/accuracy.md."""

import argparse
import os
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from processes import Rng
from scipy.signal import lfilter

import emfdsl as emf

FIRMS, DAYS = 50, 400
EVENT_TESTS = ("t", "patell", "bmp", "kolari_pynnonen", "sign")


def prediction(months: int, horizon: int, persistence: float, rng: Rng) -> dict[str, float]:
    """Returns that nothing predicts, and a regressor whose shocks are unrelated to them."""
    signal = lfilter([1], [1, -persistence], rng.normal(size=months + 500))[500:]
    table = pd.DataFrame({"t": np.arange(months), "r": rng.normal(size=months), "x": signal})
    result = emf.fit(f"sum(r, window=1:{horizon}) ~ x", table, panel="t")
    errors = {"`iid`": "iid", "`nw(h)`": f"nw({horizon})", "`hodrick`": "hodrick"}
    others = {name: result.with_errors(each).pvalue()["x"] for name, each in errors.items()}
    return {"The default": result.pvalue()["x"], **others}


def announcements(dates: int, jump: float, rng: Rng) -> dict[str, float]:
    """An event for each firm, on one of some dates. Residuals correlate by 0.05, and on time 0 are times `jump`."""
    market, shared = rng.normal(0, 0.01, DAYS), rng.normal(size=DAYS)
    noise = 0.95**0.5 * rng.standard_t(6, (FIRMS, DAYS)) / 1.5**0.5 + 0.05**0.5 * shared
    days = rng.choice(np.arange(250, DAYS - 1, 3), dates, replace=False)[np.arange(FIRMS) % dates]
    is_event = np.arange(DAYS) == days[:, None]
    returns = market + rng.uniform(0.01, 0.04, (FIRMS, 1)) * noise * np.where(is_event, jump, 1)
    firm, day = np.indices(returns.shape).reshape(2, -1)
    table = pd.DataFrame(
        {"firm": firm, "day": day, "mkt": market[day], "ret": returns.ravel(), "news": is_event.ravel()}
    )
    tests = emf.fit("event(ret ~ mkt, events=news)", table, panel=("firm", "day")).event_tests().iloc[0]
    return {f"`{name}`": tests[f"{name}_pvalue"] for name in EVENT_TESTS}


TABLES: dict[str, dict[str, Callable[[Rng], dict[str, float]]]] = {
    "Months, h, persistence": {
        f"{months:,}, {horizon}, {persistence}": partial(prediction, months, horizon, persistence)
        for months, horizon, persistence in [(600, 12, 0), (600, 12, 0.98), (600, 36, 0.98), (1100, 60, 0.98)]
    },
    "Fifty events": {
        "each on its own date": partial(announcements, FIRMS, 1),
        "the same, with three times the volatility at time 0": partial(announcements, FIRMS, 3),
        "on five dates": partial(announcements, 5, 1),
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=2000)
    draws = parser.parse_args().draws
    os.environ["EMFDSL_THREADS"] = "1"
    for heading, cases in TABLES.items():
        for number, (name, pvalues) in enumerate(cases.items()):
            rng = np.random.default_rng(number)
            rates = (pd.DataFrame([pvalues(rng) for _ in range(draws)]) < 0.05).mean()
            if number == 0:
                print(f"\n| {heading} | {' | '.join(rates.index)} |\n|---{'|--:' * len(rates)}|")
            print(f"| {name} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)


if __name__ == "__main__":
    main()
