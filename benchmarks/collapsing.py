"""Daily returns in Parquet files, collapsed to stock-months: `python benchmarks/collapsing.py`.

Each run has a fresh process, whose peak resident memory is reported. The files are in order of date, so a stock's rows
are scattered over all of them. Needs Linux, and about 10 GB of temporary disk space.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from memory import resident_bytes

import emfdsl as emf

DAYS, FILE_ROWS, WARM_UP_ROWS = pd.bdate_range("2000-01-03", periods=5000), 1_000_000, 1_200_000
MOST_BYTES, MOST_SLOWDOWN = 2e9, 1.2  # the second is of the time that a row takes
BY_MONTH = "by(stock, month = yearmonth(date))"
JOBS = {
    "moments": f"keep if price > 5\ncollapse value = sd(ret), ret = compound(ret), n = count(ret), {BY_MONTH}",
    "ivol": f"join market, on(date)\ncollapse value = sigma(ret ~ mkt, min=15), {BY_MONTH}",
    "last price": f"panel stock, date\ncollapse value = last(price), {BY_MONTH}",
    "window": f"panel stock, date\ngenerate v = sd(ret, window=252, min=120)\ncollapse value = mean(v), {BY_MONTH}",
}
MARKET = pd.DataFrame({"date": DAYS, "mkt": np.random.default_rng(0).normal(0, 0.01, len(DAYS))})


def write(folder: Path, rows: int, shuffle: bool) -> None:
    stocks, files = rows // len(DAYS), max(1, rows // FILE_ROWS)
    days = np.random.default_rng(0).permutation(len(DAYS)) if shuffle else np.arange(len(DAYS))
    for number, own in enumerate(np.array_split(days, files)):
        rng, (day, stock) = np.random.default_rng(number), np.divmod(np.arange(len(own) * stocks), stocks)
        part = MARKET.iloc[own[day]].assign(stock=10001 + stock, price=rng.lognormal(3, 1, len(day)))
        part = part.assign(ret=part.pop("mkt") + rng.normal(0, 0.02, len(day)))
        part.to_parquet(folder / f"{number}.parquet", index=False)


def ours(job: str, folder: Path) -> float:
    return emf.prepare(JOBS[job], folder, tables={"market": MARKET})["value"].mean().compute()


def polars(job: str, folder: Path) -> float:
    """Its streaming engine, on the first job."""
    import polars as pl

    rows = pl.scan_parquet(folder).filter(pl.col("price") > 5)
    values = {"value": pl.col("ret").std(), "ret": pl.col("ret").log1p().sum().exp() - 1, "n": pl.col("ret").count()}
    groups = rows.group_by("stock", month=pl.col("date").dt.truncate("1mo")).agg(**values).sort("stock", "month")
    return groups.collect(engine="streaming")["value"].mean()


def measured(run: Callable[[str, Path], float], job: str, folder: Path, small: Path) -> tuple[float, int, float]:
    run(job, small)  # imports and kernels
    start = time.perf_counter()
    mean = run(job, folder)
    return time.perf_counter() - start, resident_bytes("VmHWM"), mean


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)}")
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000_000, 100_000_000])
    parser.add_argument("--shuffle", action="store_true", help="days in random order")
    args, failed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as root:
        folders = {rows: Path(root, str(rows)) for rows in (WARM_UP_ROWS, *args.rows)}
        for rows, folder in folders.items():
            folder.mkdir()
            write(folder, rows, args.shuffle)
        for job, run in [*((job, ours) for job in args.jobs or JOBS), ("moments", polars)]:
            costs = []
            for rows in args.rows:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    seconds, peak, mean = process.submit(
                        measured, run, job, folders[rows], folders[WARM_UP_ROWS]
                    ).result()
                costs.append(1e9 * seconds / rows)
                cost = f"{seconds:6.1f} s {costs[-1]:4.0f} ns a row {peak / 1e9:5.2f} GB"
                print(f"{job:11}{run.__name__:7}{rows:>12,} rows {cost}   mean {mean:.10g}", flush=True)
                failed |= run is ours and (peak > MOST_BYTES or costs[-1] > MOST_SLOWDOWN * costs[0])
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
