"""Rolling betas into Fama-MacBeth, and portfolio sorts, beside tidyfinance: `python benchmarks/pricing.py`.

Each contestant starts from the same raw table in memory, makes its own lags, and ends with an estimate and its
standard error. Run install-peers.sh once first. Exits with 1 where a lead falls short or the estimates differ.
"""

import argparse
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from race import HERE, PEERS, Timing
from timing import best_of

import emfdsl as emf

MONTHS = 600
RACES = {  # the spec, the coefficient to compare, and the lead wanted
    "betas": (
        "fm(ret ~ rollbeta(ret, mkt, window=60) + lag(log(size)) + winsor(lag(bm), 0.01, by=month)), nw(6)",
        "rollbeta(ret, mkt, window=60)",
        10,
    ),
    "sorts": ("sorts(ret ~ lag(bm), n=10), weights(lag(size))", "P10-P1", 3),
}


def stocks(seed: int, rows: int) -> pd.DataFrame:
    """Stocks that list in different months, each for 200 months without a gap."""
    rng, count = np.random.default_rng(seed), rows // 200
    permno, age = np.divmod(np.arange(count * 200), 200)
    month = (rng.integers(0, MONTHS // 200, count) * 170 + rng.integers(0, 20, count) * 3)[permno] + age
    mkt, bm = rng.normal(0.006, 0.045, MONTHS)[month], rng.lognormal(-0.5, 0.6, len(age))
    return pd.DataFrame(
        {
            "permno": permno,
            "month": pd.date_range("1970-01-01", periods=MONTHS, freq="MS")[month],
            "ret": rng.normal(1, 0.4, count)[permno] * mkt + rng.normal(0, 0.1, len(age)),
            "mkt": mkt,
            "size": rng.lognormal(6, 2, len(age)),
            "bm": bm,
        }
    )


def time_emfdsl(spec: str, coefficient: str, table: pd.DataFrame, repeats: int) -> Timing:
    def run(rows: pd.DataFrame) -> float:
        result = emf.fit(f"{spec}, panel(permno, month)", rows.copy(deep=False))  # so that pandas has nothing cached
        result.se()
        return result.coef()[coefficient]

    run(stocks(0, len(table)))  # compile kernels, on other data
    return Timing(*best_of(lambda: run(table), repeats), "emfdsl")


def time_peer(name: str, file: Path, repeats: int) -> Timing:
    command = [PEERS / "py/bin/python", HERE / "pricing_peers.py", name, file, str(repeats)]
    seconds, value = subprocess.check_output(command, text=True).split()[-2:]
    return Timing(float(seconds), float(value), "tidyfinance")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    table, failed = stocks(1, args.rows), False
    with tempfile.TemporaryDirectory() as folder:
        table.to_parquet(file := Path(folder, "stocks.parquet"))
        for name, (spec, coefficient, wanted) in RACES.items():
            ours, peer = time_emfdsl(spec, coefficient, table, args.repeats), time_peer(name, file, args.repeats)
            lead, agree = peer.seconds / ours.seconds, math.isclose(ours.coefficient, peer.coefficient, rel_tol=1e-6)
            print(f"{name}, {len(table):,} rows: {spec}\n{ours}\n{peer}")
            print(f"    {lead:.1f}x, wanted {wanted}x" + "; the estimates differ" * (not agree))
            failed |= lead < wanted or not agree
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
