"""The same panel gives the same numbers in every file format and kind of frame."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest

import emfdsl as emf

SPECS = [
    "ret ~ lag(x) + share + sector | firm, cluster(gvkey), panel(firm, date)",
    "profit ~ x + I(share - 0.7 >= 0), where(share != 0.3 and date >= '2001-04'), cluster(ticker)",
]
FRAMES = {
    "pandas": lambda table: table,
    "nullable": lambda table: table.convert_dtypes(),
    "backed by Arrow": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda table: table.astype(dict.fromkeys(["gvkey", "ticker", "sector"], "category")),
    "indexed": lambda table: table.set_index(["firm", "date", "gvkey"]),
    "arrays": lambda table: {name: column.to_numpy() for name, column in table.items()},
    "arrow": pa.table,
    "polars": pl.from_pandas,
    "lazy": lambda table: pl.from_pandas(table).lazy().unique(),
    "dask": lambda table: dd.from_pandas(table, npartitions=3).shuffle("ticker"),
}
FILES = {
    "a.csv": lambda table, path: table.to_csv(path, index=False),
    "a.tsv.gz": lambda table, path: table.to_csv(path, sep="\t", index=False),
    "a.xlsx": lambda table, path: in_doubles(table).to_excel(path, index=False),
    "a.parquet": lambda table, path: table.to_parquet(path),
    "spark.parquet": lambda table, path: table.to_parquet(path, use_deprecated_int96_timestamps=True),
    "a.feather": lambda table, path: table.to_feather(path),
    "polars.arrow": lambda table, path: pl.from_pandas(table).cast({"gvkey": pl.Categorical}).write_ipc(path),
    "old.dta": lambda table, path: table.to_stata(path, version=114, convert_dates={"date": "td"}),
    "new.dta": lambda table, path: table.to_stata(path, version=118, convert_dates={"date": "tm"}),
    "a.xpt": lambda table, path: pyreadstat.write_xport(in_doubles(table), str(path)),
    "folder": lambda table, path: table.to_parquet(path, partition_cols=["sector", "gvkey"]),
}


def in_doubles(table):
    """For the formats that have no single precision."""
    return table.astype(dict.fromkeys(["ret", "share"], str)).astype(dict.fromkeys(["ret", "share"], float))


@pytest.fixture(scope="module", params=range(2))
def panel(request):
    """As people have it, with codes and in single precision, and the results from its clean twin."""
    rng = np.random.default_rng(request.param)
    firm, month = np.divmod(rng.permutation(12 * 14)[:150], 14)
    clean = pd.DataFrame(
        {
            "firm": firm,
            "date": pd.date_range("2001-01-01", periods=14, freq="MS")[month],
            "gvkey": pd.Series([f"{each // 2 + 1:06d}" for each in firm]).where(rng.random(150) > 0.1),
            "ticker": rng.choice(["NB", "F", "IBM", "ND", "GE"], 150),
            "sector": rng.choice(["Énergie", "Santé", "Banks"], 150),
            "share": rng.integers(1, 10, 150) / 10,
            "x": np.where(rng.random(150) > 0.05, rng.normal(size=150), np.nan),
            "ret": np.where(rng.random(150) > 0.1, rng.integers(-1000, 1000, 150) / 10_000, np.nan),
            "profit": np.append(-99, rng.normal(0, 50, 149).round(2)),
        }
    )
    messy = clean.assign(
        gvkey=clean.gvkey.fillna(pd.Series(rng.choice(["NA", "nan", "\\N"], 150))),
        ticker=clean.ticker.replace("NB", "NA"),
        ret=clean.ret.fillna(pd.Series(rng.choice([-66, -77, -88, -99], 150))),
    )
    return messy.astype(dict.fromkeys(["ret", "share"], "float32")), [emf.fit(spec, clean) for spec in SPECS]


@pytest.mark.parametrize("kind", [*FRAMES, *FILES])
def test_one_panel_gives_one_result(panel, kind, tmp_path, assert_same):
    messy, results = panel
    if kind in FILES:
        FILES[kind](messy, data := tmp_path / kind)
    else:
        data = FRAMES[kind](messy)
    for spec, expected in zip(SPECS, results, strict=True):
        found = emf.fit(spec, data)
        assert (found.nobs, list(found.coef().index)) == (expected.nobs, list(expected.coef().index))
        assert_same(found, expected)
