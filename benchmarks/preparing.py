"""Data steps beside an expert's Polars: `python benchmarks/preparing.py [JOB ...]`. Needs Linux.

Both start from tables in memory, use every core, and must agree. It then times one window at several lengths, and
measures the peak memory of a chain of steps. Exits with 1 where a figure falls short.
"""

import argparse
import math
import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from memory import resident_bytes
from timing import best_of
from workloads import Rng, spells

import emfdsl as emf

Frames = dict[str, pd.DataFrame]
MONTHS, DAYS = pd.date_range("1970-01-31", periods=600, freq="ME"), pd.bdate_range("2000-01-03", periods=5000)
CHAIN = """panel stock, date
generate momentum = compound(ret, window=-12:-2, min=8)
generate excess = ret - mean(ret, by=industry^date, weights=size)
keep if size > 0.1
keep stock date momentum excess"""


def returns(rng: Rng, rows: int, calendar: pd.DatetimeIndex = MONTHS) -> Frames:
    """No stock's life has a gap, so Polars' windows of rows are windows of periods."""
    periods = len(calendar)
    lives = rng.integers(periods // 20, periods // 2, size=max(8, rows * 40 // (11 * periods)))
    stock, period = spells(rng, lives, periods)
    mkt = rng.normal(0, 0.04, periods)[period]
    columns = {"stock": 10001 + stock, "date": calendar[period], "industry": stock % 48, "mkt": mkt}
    return {
        "data": pd.DataFrame(columns).assign(ret=mkt + rng.normal(0, 0.08, len(mkt)), size=rng.lognormal(size=len(mkt)))
    }


def with_accounts(rng: Rng, rows: int) -> Frames:
    """Each stock changes its firm once, and each firm reports yearly."""
    data = returns(rng, rows)["data"][["stock", "date"]]
    lives = data.groupby("stock").date.agg(first="min", middle="median", last="max").reset_index()
    before = pd.DataFrame(
        {"code": lives.stock, "firm": 2 * lives.stock, "start": lives["first"], "end": lives.middle.dt.floor("D")}
    )
    after = before.assign(firm=before.firm + 1, start=before.end + pd.Timedelta(days=1), end=lives["last"])
    yearly = data[data.date.dt.month == 6]
    accounts = pd.concat([pd.DataFrame({"firm": 2 * yearly.stock + k, "known": yearly.date}) for k in (0, 1)])
    return {
        "data": data,
        "links": pd.concat([before, after]),
        "accounts": accounts.assign(value=rng.normal(size=len(accounts))),
    }


def over_window(expression: pl.Expr, data: pl.DataFrame) -> pl.DataFrame:
    return data.with_columns(value=expression.over("stock", order_by="date"))


def industry_adjusted(data: pl.DataFrame) -> pl.DataFrame:
    return data.with_columns(value=pl.col("ret") - pl.col("ret").median().over("industry", "date"))


def residual_volatility(data: pl.DataFrame) -> pl.DataFrame:
    rows = pl.len()
    variance = pl.col("ret").var() - pl.cov("ret", "mkt") ** 2 / pl.col("mkt").var()
    value = pl.when(rows >= 15).then((variance * (rows - 1) / (rows - 2)).sqrt())
    return data.group_by("stock", month=pl.col("date").dt.truncate("1mo")).agg(value=value).sort("stock", "month")


def linked(data: pl.DataFrame, links: pl.DataFrame, accounts: pl.DataFrame) -> pl.DataFrame:
    rows = data.with_row_index().sort("date")
    rows = rows.join_asof(
        links.sort("start"), left_on="date", right_on="start", by_left="stock", by_right="code", check_sortedness=False
    )
    rows = rows.with_columns(firm=pl.when(pl.col("date") <= pl.col("end")).then("firm"))
    rows = rows.join_asof(
        accounts.sort("known"), left_on="date", right_on="known", by="firm", tolerance="359d", check_sortedness=False
    )
    return rows.sort("index")


class Job(NamedTuple):
    tables: Callable[[Rng, int], Frames]
    rows: int
    steps: str
    polars: Callable[..., pl.DataFrame]
    lead: float = 2


daily_returns = partial(returns, calendar=DAYS)
MOMENTUM = pl.col("ret").log1p().shift(2).rolling_sum(11, min_samples=8).exp() - 1
BETA = pl.rolling_cov("ret", "mkt", window_size=60, min_samples=24) / pl.col("mkt").rolling_var(60, min_samples=24)
GENERATE = "panel stock, date\ngenerate value = "
JOBS = {
    "momentum": Job(
        returns, 5_000_000, GENERATE + "compound(ret, window=-12:-2, min=8)", partial(over_window, MOMENTUM)
    ),
    "rolling_sd": Job(
        daily_returns,
        6_000_000,
        GENERATE + "sd(ret, window=252, min=120)",
        partial(over_window, pl.col("ret").shift().rolling_std(252, min_samples=120)),
    ),
    "rolling_beta": Job(
        returns, 2_000_000, GENERATE + "coef(ret ~ mkt, mkt, window=60, min=24)", partial(over_window, BETA.shift())
    ),
    "groups": Job(returns, 5_000_000, "generate value = ret - median(ret, by=industry^date)", industry_adjusted, 1.5),
    "ivol": Job(
        daily_returns,
        6_000_000,
        "collapse value = sigma(ret ~ mkt, min=15), by(stock, month = yearmonth(date))",
        residual_volatility,
    ),
    "link": Job(
        with_accounts,
        4_000_000,
        "join links, on(stock == code, start <= date <= end)\njoin accounts, on(firm) asof(known <= date) within(360)",
        linked,
    ),
}


def prepare(steps: str, frames: Frames) -> pd.DataFrame:
    others = {name: frame.copy(deep=False) for name, frame in frames.items()}  # so that pandas has nothing cached
    return emf.prepare(steps, others.pop("data"), tables=others)


def holds_lead(name: str, args: argparse.Namespace) -> bool:
    job, rng = JOBS[name], np.random.default_rng(args.seed)
    prepare(job.steps, job.tables(rng, 100_000))  # compiles the kernels
    frames = job.tables(rng, int(job.rows * args.scale))
    if args.shuffle:
        frames["data"] = frames["data"].sample(frac=1, random_state=rng, ignore_index=True)
    seconds, ours = best_of(partial(prepare, job.steps, frames), 3)
    peer_seconds, theirs = best_of(partial(job.polars, **{name: pl.from_pandas(df) for name, df in frames.items()}), 3)
    np.testing.assert_allclose(ours["value"], theirs["value"].to_numpy(), rtol=1e-6, atol=1e-9)
    lead = peer_seconds / seconds
    print(f"{name:14}{len(frames['data']):>11,} rows {seconds:7.3f} s   Polars {peer_seconds:.3f} s", end="   ")
    print(f"{lead:.1f}x, wanted {job.lead}x")
    return lead >= job.lead


def ignores_window_length(statistic: str) -> bool:
    """A median may take the logarithm of the length."""
    frames, lengths = daily_returns(np.random.default_rng(0), 3_000_000), (10, 100, 1000)
    steps = [f"{GENERATE}{statistic}(ret, window={length}, min=5)" for length in lengths]
    seconds = [best_of(partial(prepare, each, frames), 3)[0] for each in steps]
    print(f"{statistic} over windows of {lengths}:", *(f"{each:.3f} s" for each in seconds))
    return seconds[-1] / seconds[0] < (math.log(lengths[-1], lengths[0]) if statistic == "median" else 1.5)


def peak_of_chain() -> float:
    """As a multiple of the table that it makes plus the columns that it reads."""
    prepare(CHAIN, returns(np.random.default_rng(0), 100_000))
    frames = returns(np.random.default_rng(1), 5_000_000)
    read = frames["data"].drop(columns="mkt").memory_usage(index=False).sum()
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of making the table
    before = resident_bytes("VmRSS")
    made = prepare(CHAIN, frames).memory_usage(index=False).sum()
    return (resident_bytes("VmHWM") - before + read) / (made + read)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--shuffle", action="store_true", help="rows in random order")
    args = parser.parse_args()
    met = [holds_lead(name, args) for name in args.jobs or JOBS]
    if not args.jobs:
        met += [ignores_window_length(statistic) for statistic in ("sd", "max", "median")]
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
            peak = fresh_process.submit(peak_of_chain).result()
        print(f"a chain of steps peaks at {peak:.2f}x what it reads and makes, wanted under 2x")
        met.append(peak < 2)
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
