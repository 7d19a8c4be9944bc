"""The sample and factors of examples/paper/paper.toml, as an expert writes them in pandas and in Polars.

Each gives the sample, and SMB and HML by month. A window counts rows there, so each stock's gaps are filled first.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
import polars as pl

Column = TypeVar("Column", pd.Series, pl.Expr)
LETTERS = ["A", "B", "C", "E", "P", "S", "T"]  # CRSP's codes for a missing return, and for a link that has no end
STOCK_COLUMNS = ["PERMNO", "date", "SHRCD", "EXCHCD", "PERMCO", "DLSTCD", "DLRET", "PRC", "RET", "SHROUT"]
ITEMS = ["seq", "ceq", "pstk", "at", "lt", "txditc", "pstkrv", "pstkl"]
PAIRS = [("mkt", "mkt"), ("late", "late"), ("mkt", "late"), ("mkt", "y"), ("late", "y")]


def month_of(yyyymm: Column) -> Column:
    return yyyymm // 100 * 12 + yyyymm % 100 - 1


def summed_slopes(mean: Callable[..., Column]) -> Column:
    """Dimson's beta, from a function that averages a column or the product of two."""
    aa, bb, ab, ay, by = (mean(first, second) - mean(first) * mean(second) for first, second in PAIRS)
    return ((bb - ab) * ay + (aa - ab) * by) / (aa * bb - ab**2)


def monthly_factors(folder: Path) -> pd.DataFrame:
    table = pd.read_csv(folder / "factors_monthly.csv", skiprows=3, names=["date", "mkt", "smb", "hml", "RF"], header=0)
    table = table[table["date"].str.fullmatch(r"\d{6}")].astype(float)
    return pd.DataFrame({"month": month_of(table["date"].astype(int)), "mkt": table["mkt"] / 100, "RF": table["RF"]})


def in_pandas(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    stocks = pd.read_csv(folder / "msf.csv", usecols=STOCK_COLUMNS, na_values=LETTERS)
    stocks = stocks[stocks.SHRCD.isin([10, 11]) & stocks.EXCHCD.between(1, 3)]
    stocks["DLRET"] = stocks.DLRET.mask(stocks.DLRET.isna() & (stocks.DLSTCD >= 500), -0.3)
    stocks["value"] = stocks.PRC.abs() * stocks.SHROUT / 1000
    firm = [stocks.PERMCO, stocks.date]
    stocks["me"] = stocks.value.where(stocks.PRC != 0).groupby(firm).transform("sum", min_count=1)
    stocks = stocks.sort_values(["value", "PERMNO"], ascending=[False, True]).drop_duplicates(["PERMCO", "date"])
    stocks = stocks.assign(month=month_of(stocks.date // 100)).merge(monthly_factors(folder), how="left", on="month")
    total = ((1 + stocks.RET) * (1 + stocks.DLRET) - 1).fillna(stocks.RET).fillna(stocks.DLRET)
    stocks["ret"] = total - stocks.RF / 100

    lives = stocks.groupby("PERMNO").month.agg(["min", "max"])
    grid = lives.loc[lives.index.repeat(lives["max"] - lives["min"] + 1)].reset_index()
    grid["month"] = grid["min"] + grid.groupby("PERMNO").cumcount()
    stocks = grid[["PERMNO", "month"]].merge(stocks, how="left", on=["PERMNO", "month"])
    stock = stocks.PERMNO
    for name, month, lag in [("size", 5, 1), ("december", 11, 7)]:
        stocks[name] = stocks.me.where(stocks.month % 12 == month).groupby(stock).ffill(11).groupby(stock).shift(lag)
    stocks[["weight", "late"]] = stocks.groupby("PERMNO")[["me", "mkt"]].shift()
    past = np.log1p(stocks.RET).groupby(stock).shift(2)
    stocks["mom"] = np.expm1(past.groupby(stock).rolling(11, min_periods=8).sum().droplevel(0))

    def products(y: pd.Series) -> pd.DataFrame:
        table = stocks[["mkt", "late"]].assign(y=y)
        table = table.where(table.notna().all(axis=1))
        return table.assign(**{first + second: table[first] * table[second] for first, second in PAIRS})

    means = products(stocks.ret).groupby(stock).shift().groupby(stock).rolling(60, min_periods=24).mean().droplevel(0)
    early = summed_slopes(lambda *names: means["".join(names)]).where(stocks.date.notna()).dropna()
    stocks["decile"] = early.groupby(stocks.month).transform(pd.qcut, 10, labels=False)
    means = products(stocks.groupby(["decile", "month"]).ret.transform("mean")).groupby(stocks.decile).mean()
    stocks["beta"] = stocks.decile.map(summed_slopes(lambda *names: means["".join(names)]))
    stocks = stocks.dropna(subset="date").reset_index(drop=True)

    links = pd.read_csv(folder / "ccm.csv", na_values={"LINKENDDT": "E"})
    links = links[links.LINKTYPE.isin(["LU", "LC"]) & links.LINKPRIM.isin(["P", "C"])]
    pairs = stocks[["PERMNO", "date"]].reset_index().merge(links, left_on="PERMNO", right_on="LPERMNO")
    pairs = pairs[(pairs.date >= pairs.LINKDT) & ~(pairs.date > pairs.LINKENDDT)]
    pairs = pairs.sort_values("LINKPRIM").drop_duplicates("index", keep="last").set_index("index")
    stocks["gvkey"] = pairs.gvkey.reindex(stocks.index, fill_value=-1)
    books = pd.read_csv(folder / "funda.csv", usecols=["gvkey", "datadate", "indfmt", "datafmt", "curcd", *ITEMS])
    books = books.query("indfmt == 'INDL' and datafmt == 'STD' and curcd == 'USD'")
    equity = books.seq.fillna(books.ceq + books.pstk).fillna(books["at"] - books["lt"])
    books["be"] = equity + books.txditc.fillna(0) - books.pstkrv.fillna(books.pstkl).fillna(books.pstk).fillna(0)
    books["year"] = books.datadate // 10_000 + 1
    books = books.sort_values("datadate").drop_duplicates(["gvkey", "year"], keep="last")
    stocks["year"] = (stocks.month - 6) // 12
    stocks = stocks.merge(books[["gvkey", "year", "be"]], how="left", on=["gvkey", "year"])
    stocks["bm"] = stocks.be.where(stocks.be > 0) / stocks.december

    july = stocks[stocks.month % 12 == 6].dropna(subset=["size", "bm"])
    nyse = july[july.EXCHCD == 1].groupby("year")
    july["big"] = july["size"] > july.year.map(nyse["size"].median())
    july["high"] = sum(july.bm > july.year.map(nyse.bm.quantile(share)) for share in (0.3, 0.7))
    held = stocks.merge(july[["PERMNO", "year", "big", "high"]]).dropna(subset=["ret", "weight"])
    sums = held.assign(earned=held.ret * held.weight).groupby(["month", "big", "high"])[["earned", "weight"]].sum()
    six = (sums.earned / sums.weight).unstack(["big", "high"])
    smb = six[False].mean(axis=1) - six[True].mean(axis=1)
    return stocks, pd.DataFrame(
        {"smb": smb, "hml": (six.xs(2, axis=1, level=1) - six.xs(0, axis=1, level=1)).mean(axis=1)}
    )


def in_polars(folder: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    c = pl.col
    numbers = dict.fromkeys(["DLRET", "RET", "PRC"], pl.Float64) | {"DLSTCD": pl.Int64}
    stocks = (
        pl.scan_csv(folder / "msf.csv", null_values=LETTERS, schema_overrides=numbers)
        .select(STOCK_COLUMNS)
        .filter(c.SHRCD.is_in([10, 11]), c.EXCHCD.is_between(1, 3))
        .with_columns(
            DLRET=pl.coalesce("DLRET", pl.when(c.DLSTCD >= 500).then(-0.3)),
            value=c.PRC.abs() * c.SHROUT / 1000,
            month=month_of(c.date // 100),
        )
        .with_columns(me=c.value.sum().over("PERMCO", "date").replace(0, None))
        .sort("value", "PERMNO", descending=[True, False], nulls_last=True)
        .unique(["PERMCO", "date"], keep="first")
        .join(pl.from_pandas(monthly_factors(folder)).lazy(), on="month", how="left")
        .with_columns(ret=pl.coalesce((1 + c.RET) * (1 + c.DLRET) - 1, "RET", "DLRET") - c.RF / 100)
    )
    grid = stocks.group_by("PERMNO").agg(month=pl.int_range(c.month.min(), c.month.max() + 1)).explode("month")

    def product(y: str, *names: str) -> pl.Expr:
        first, *second = (c(y if name == "y" else name) for name in names)
        return pl.when(c.late.is_not_null(), c(y).is_not_null()).then(first * second[0] if second else first)

    def of_month(month: int, lag: int) -> pl.Expr:
        return pl.when(c.month % 12 == month).then("me").forward_fill(11).shift(lag).over("PERMNO")

    early = summed_slopes(lambda *names: product("ret", *names).rolling_mean(60, min_samples=24))
    stocks = (
        grid.join(stocks, on=["PERMNO", "month"], how="left", maintain_order="left")
        .with_columns(
            size=of_month(5, 1),
            december=of_month(11, 7),
            weight=c.me.shift().over("PERMNO"),
            late=c.mkt.shift().over("PERMNO"),
            mom=c.RET.log1p().shift(2).rolling_sum(11, min_samples=8).over("PERMNO").exp() - 1,
        )
        .with_columns(early=early.shift().over("PERMNO"))
        .drop_nulls("date")
        .with_columns(decile=((c.early.rank() - 1) * 10 / (c.early.count() - 1)).ceil().clip(1).over("month"))
        .with_columns(pooled=pl.when(c.decile.is_not_null()).then(c.ret.mean().over("decile", "month")))
        .with_columns(beta=summed_slopes(lambda *names: product("pooled", *names).mean()).over("decile"))
    )

    links = pl.scan_csv(folder / "ccm.csv", null_values="E").filter(
        c.LINKTYPE.is_in(["LU", "LC"]), c.LINKPRIM.is_in(["P", "C"])
    )
    pairs = (
        stocks.select("PERMNO", "date")
        .join(links, left_on="PERMNO", right_on="LPERMNO")
        .filter(c.date >= c.LINKDT, (c.date <= c.LINKENDDT).fill_null(True))
        .sort("LINKPRIM")
        .unique(["PERMNO", "date"], keep="last")
        .select("PERMNO", "date", "gvkey")
    )
    equity = pl.coalesce("seq", c.ceq + c.pstk, c.at - c("lt"))
    books = (
        pl.scan_csv(folder / "funda.csv")
        .filter(indfmt="INDL", datafmt="STD", curcd="USD")
        .sort("datadate")
        .select(
            "gvkey",
            year=c.datadate // 10_000 + 1,
            be=equity + c.txditc.fill_null(0) - pl.coalesce(*ITEMS[-2:], "pstk", 0),
        )
        .unique(["gvkey", "year"], keep="last")
    )
    sample = (
        stocks.join(pairs, on=["PERMNO", "date"], how="left")
        .with_columns(year=(c.month - 6) // 12)
        .join(books, on=["gvkey", "year"], how="left")
        .with_columns(bm=pl.when(c.be > 0).then(c.be / c.december))
        .collect()
    )

    def above(name: str, share: float) -> pl.Expr:
        return (c(name) > c(name).filter(c.EXCHCD == 1).quantile(share, "linear").over("year")).cast(pl.Int8)

    july = sample.lazy().filter(c.month % 12 == 6).drop_nulls(["size", "bm"])
    six = (
        sample.lazy()
        .join(
            july.select("PERMNO", "year", big=above("size", 0.5), high=above("bm", 0.3) + above("bm", 0.7)),
            on=["PERMNO", "year"],
        )
        .drop_nulls(["ret", "weight"])
        .group_by("month", "big", "high")
        .agg(ret=(c.ret * c.weight).sum() / c.weight.sum())
    )
    factors = six.group_by("month").agg(
        smb=c.ret.filter(big=0).mean() - c.ret.filter(big=1).mean(),
        hml=c.ret.filter(high=2).mean() - c.ret.filter(high=0).mean(),
    )
    return sample, factors.sort("month").collect()
