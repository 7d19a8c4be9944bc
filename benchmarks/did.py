"""Differences in differences: did.py [ROWS]. `dcdh` beside py-did-multiplegt-dyn, and memory with many cells.

In the race the treatment stays on, as only then is the peer's first effect the same estimator. race.py times `cs`.
"""

import json
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from timing import best_of
from workloads import adopters

WANTED, PERIODS, COHORTS, MEGABYTE = 10, 200, 50, 1e6


def time_peer(file: str) -> None:
    """Run by the peers' own Python."""
    import polars
    from did_multiplegt_dyn import DidMultiplegtDyn

    def first_effect() -> float:
        model = DidMultiplegtDyn(table, "y", "firm", "year", "treated", effects=1, placebo=1)
        model.fit()
        return float(np.asarray(model.result["did_multiplegt_dyn"]["Effects"])[0, 0])

    table = polars.read_parquet(file)
    print(json.dumps(best_of(first_effect, 3)))


def race(rows: int) -> bool:
    from race import PEERS

    import emfdsl as emf

    table = adopters(np.random.default_rng(1), rows)
    table["treated"] = 1 * table["first"].between(1, table["year"])
    ours, fit = best_of(lambda: emf.fit("did(y ~ treated, method=dcdh), panel(firm, year)", table).to_dict(), 3)
    with tempfile.TemporaryDirectory() as folder:
        table.to_parquet(file := Path(folder, "table.parquet"))
        printed = subprocess.check_output([PEERS / "dcdh/bin/python", "-W", "ignore", __file__, "--peer", file])
    theirs, effect = json.loads(printed.splitlines()[-1])
    print(
        f"dcdh, {len(table):,} rows: {ours:.3f} s, py-did-multiplegt-dyn {theirs:.3f} s: {theirs / ours:.1f}x, "
        f"wanted {WANTED}x; effects {fit['coef']['ATT']:.6f} and {effect:.6f}"
    )
    return theirs >= WANTED * ours and abs(fit["coef"]["ATT"] - effect) < 1e-6


def long_panel(firms: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    firm, period = np.divmod(np.arange(firms * PERIODS), PERIODS)
    first = np.resize([*range(26, 26 + 3 * COHORTS, 3), *[0] * 25], firms)[firm]
    y = rng.normal((first > 0) & (period + 1 >= first))
    return pd.DataFrame({"firm": firm, "period": period + 1, "first": first, "x": rng.normal(size=firms)[firm], "y": y})


def peak(run: Callable[[], object]) -> str:
    tracemalloc.start()
    start = time.perf_counter()
    run()
    seconds, most = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{most / MEGABYTE:5.0f} MB {seconds:4.1f} s"


def memory(firms: int) -> None:
    import emfdsl as emf

    table, spec = long_panel(firms), "did(y ~ cohort(first) + x), panel(firm, period)"
    emf.fit(spec, table)  # so that imports are not counted
    stored = 8 * firms * COHORTS * (PERIODS - 1) / MEGABYTE
    size = table.memory_usage().sum() / MEGABYTE
    print(f"\n{firms:,} firms: the table is {size:.0f} MB, and every cell's influence would be {stored:,.0f} MB")
    print("  cs fit                 ", peak(lambda: emf.fit(spec, table)))
    print("  with its pre-trend test", peak(lambda: emf.fit(spec, table).summary()))
    print("  with the cells' errors ", peak(lambda: emf.fit(spec, table).aggregate("cells").tidy()))
    print("  sunab, with its test   ", peak(lambda: emf.fit(f"{spec}, method=sunab", table).summary()))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        time_peer(sys.argv[2])
    else:
        size = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
        won = race(size // 2)
        for rows in (size, 2 * size):
            memory(rows // PERIODS)
        sys.exit(not won)
