"""The peers' side of pricing.py, run in their own Python: `pricing_peers.py RACE FILE REPEATS`.

The table is sorted and has no gaps, so the peers may lag by a plain shift, their fastest way. tidyfinance's sorts
always make equal-weighted and capped returns too, where emfdsl makes the value-weighted ones alone.
"""

import sys

import polars as pl
import tidyfinance as tf
from linearmodels import FamaMacBeth
from timing import best_of


def lag(column: str) -> pl.Expr:
    return pl.when(pl.col("permno") == pl.col("permno").shift()).then(pl.col(column).shift())


def betas(table: pl.DataFrame) -> float:
    rolled = tf.estimate_betas(table, "ret ~ mkt", lookback="60mo", min_obs=24)
    known = rolled.select("permno", pl.col("date").dt.offset_by("1mo"), "beta_mkt")  # its window ends a month later
    low, high = (pl.col("bm").quantile(share, "linear").over("date") for share in (0.01, 0.99))
    lagged = table.with_columns(size=lag("size").log(), bm=lag("bm")).with_columns(pl.col("bm").clip(low, high))
    rows = lagged.join(known, on=["permno", "date"]).to_pandas().set_index(["permno", "date"])
    model = FamaMacBeth(rows["ret"], rows[["beta_mkt", "size", "bm"]].assign(constant=1.0), check_rank=False)
    result = model.fit(cov_type="kernel", bandwidth=6)
    _ = result.std_errors
    return result.params["beta_mkt"]


def sorts(table: pl.DataFrame) -> float:
    lagged = table.select("permno", "date", ret_excess="ret", mktcap_lag=lag("size"), bm=lag("bm")).drop_nulls()
    # tidyfinance sends a stock on a breakpoint to the higher portfolio; turning the signal over makes the two agree.
    portfolios = tf.compute_portfolio_returns(
        lagged.with_columns(-pl.col("bm")),
        "bm",
        "univariate",
        breakpoint_options_main=tf.breakpoint_options(n_portfolios=10),
        cap_weight_exchanges=None,
        quiet=True,
    )
    spread = tf.compute_long_short_returns(portfolios, "bottom_minus_top")["ret_excess_vw"]
    spread.std()
    return spread.mean()


if __name__ == "__main__":
    name, file, repeats = sys.argv[1:]
    stocks = pl.read_parquet(file).with_columns(date=pl.col("month").cast(pl.Date)).drop("month")
    race = {"betas": betas, "sorts": sorts}[name]
    print(*best_of(lambda: race(stocks), int(repeats)))
