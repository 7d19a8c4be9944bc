"""The wild cluster bootstrap beside pyfixest's: wild.py [ROWS]. Each fits, and tests every slope with 9,999 draws.

emfdsl also inverts the tests for their intervals, which pyfixest does not. Its time for one slope alone is shown too.
"""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import best_of

DRAWS, WANTED, SLOPES = 9999, 2, ["x1", "x2", "x3", "x4", "x5"]
MODELS = {"50 clusters": (50, ""), "50 clusters, year effects": (50, " | year"), "500 clusters": (500, "")}


def make_table(rows: int, clusters: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    firm = rng.integers(clusters, size=rows)
    values = rng.normal(size=(rows, 6)) + rng.normal(size=(clusters, 6))[firm]
    return pd.DataFrame(values, columns=["y", *SLOPES]).assign(firm=firm, year=rng.integers(20, size=rows))


def time_peer(formula: str, file: str) -> None:
    """Run by the peers' own Python."""
    import pyfixest

    def pvalues(table: pd.DataFrame, slopes: list[str]) -> list[float]:
        fit = pyfixest.feols(formula, table, vcov={"CRV1": "firm"})
        return [float(fit.wildboottest(reps=DRAWS, param=slope, seed=1)["Pr(>|t|)"]) for slope in slopes]

    table = pd.read_parquet(file)
    print(json.dumps([best_of(partial(pvalues, table, slopes), 3) for slopes in (SLOPES[:1], SLOPES)]))


def race(name: str, rows: int) -> bool:
    from race import PEERS

    import emfdsl as emf

    clusters, effects = MODELS[name]
    table, formula = make_table(rows, clusters), f"y ~ {' + '.join(SLOPES)}{effects}"
    ours, tidy = best_of(lambda: emf.fit(f"{formula}, wild(firm, reps={DRAWS})", table).tidy(), 3)
    with tempfile.TemporaryDirectory() as folder:
        table.to_parquet(file := Path(folder, "table.parquet"))
        printed = subprocess.check_output([PEERS / "py/bin/python", "-W", "ignore", __file__, formula, file])
    (one, _), (theirs, pvalues) = json.loads(printed.splitlines()[-1])
    gap = np.abs(tidy["pvalue"][SLOPES] - pvalues).max()
    print(
        f"{name:26} {ours:6.3f} s   pyfixest {theirs:.3f} s ({one:.3f} s for one slope): "
        f"{theirs / ours:.1f}x, wanted {WANTED}x; p-values within {gap:.3f}"
    )
    return theirs >= WANTED * ours and gap < 3 / DRAWS**0.5  # four standard errors of the difference, at most


if __name__ == "__main__":
    if len(sys.argv) == 3:
        time_peer(*sys.argv[1:])
    else:
        won = [race(name, int(sys.argv[1]) if sys.argv[1:] else 100_000) for name in MODELS]
        sys.exit(not all(won))
