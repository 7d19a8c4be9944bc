"""Make the files that release 0.1.0 stored: run this with that release installed, in this folder.

For each name, stored.tar.xz gets a pickle and the JSON of `to_dict()`, which also says what the pickle should give.
"""

import io
import json
import os
import pickle
import tarfile
import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import emfdsl as emf

SPECS = {
    "ols": "y ~ x + industry | year, weights(staff), cluster(firm)",
    "2sls": "y ~ industry | x ~ z + staff, robust",
    "liml": "liml(y ~ industry | x ~ z + staff)",
    "gmm": "gmm(y ~ industry | x ~ z + staff)",
    "pooled": "pooled(y ~ x), wild(industry)",
    "fe": "fe(y ~ x + lag(staff)), dk(2)",
    "re": "re(y ~ x + industry)",
    "be": "be(y ~ x)",
    "fd": "fd(y ~ x + staff)",
    "sur": "sur(y ~ x, staff ~ z)",
    "fm": "fm(y ~ x), nw(2)",
    "capm": "capm(y ~ mkt)",
    "sorts": "sorts(y ~ staff, n=3)",
    "logit": "logit(default ~ x + industry)",
    "probit": "probit(default ~ x), robust",
    "poisson": "poisson(staff ~ x | year), cluster(firm)",
    "xtlogit": "xtlogit(default ~ x, model=re)",
    "ttest": "ttest(staff ~ default)",
    "anova": "anova(y ~ industry + x)",
    "power": "power(effect=[0.3, 0.5], power=0.8)",
    "arima": "arima(staff ~ 1, order=[1, 0, 0]), where(firm == 1)",
    "did": "did(y ~ cohort(first), method=cs)",
    "rd": "rd(y ~ z)",
    "rk": "rk(y ~ z)",
    "by": "y ~ x, by(industry)",
    "common": "y ~ sw(z, x), common",
}
STUDY = """data = "firms.csv"
panel = ["firm", "year"]
[models]
within = "fe(y ~ x)"
random = "re(y ~ x)"
[tests]
choice = "hausman within random"
[output]
json = "all.json"
"""


def make_table(firms=16, years=8):
    rng = np.random.default_rng(1)
    firm, year = np.divmod(np.arange(firms * years), years)
    effect, mkt = rng.normal(size=firms)[firm], rng.normal(0.5, 1, years)[year]
    z, shock, noise = rng.normal(size=(3, len(firm)))
    x = z + shock
    columns = {
        "firm": firm + 1,
        "year": year + 2000,
        "industry": np.array(["steel", "banks", "R&D"])[firm % 3],
        "staff": rng.integers(20, 120, len(firm)),
        "first": np.array([0, 2003, 0, 2005])[firm % 4],
        "default": x + 1.5 * effect + rng.logistic(size=len(firm)) > 0,
        "mkt": mkt,
        "z": z,
        "x": np.where(rng.random(len(firm)) < 0.03, np.nan, x),
        "y": 0.5 * x + effect + mkt * (1 + firm / firms) + noise,
    }
    return pd.DataFrame(columns).round(3)


def of_every_kind(table):
    """Columns of each kind that pandas pickles in a way of its own, on an index of dates."""
    dates = pd.to_datetime(table["year"].astype(str))
    kinds = {
        "category": table["industry"].astype("category"),
        "objects": table["industry"].astype(object),
        "nullable": table["staff"].astype("Int64"),
        "arrow": table["staff"].astype("int64[pyarrow]"),
        "bins": pd.cut(table["z"], 3),
        "zoned": dates.dt.tz_localize("Europe/Paris"),
        "period": dates.dt.to_period("Y"),
        "day": dates.dt.date,
        "sparse": table["first"].astype(pd.SparseDtype(int, 0)),
    }
    return table.assign(**kinds).set_index(["firm", dates.rename("date")])


def results(table):
    fitted = {name: emf.fit(spec, table, panel=("firm", "year")) for name, spec in SPECS.items()}
    robust = emf.fit("logit(default ~ x*industry + z), robust", table)
    table.to_csv("firms.csv", index=False)
    Path("study.toml").write_text(STUDY)
    return fitted | {
        "with_errors": emf.fit("y ~ z, cluster(x)", table).with_errors("cluster(industry)"),
        "margins": robust.margins(),
        "margins_at_by": robust.margins("x", at="z=[0, 1]", by="industry"),
        "means": robust.means("industry"),
        "pairwise": robust.pairwise("industry"),
        "odds_ratios": robust.odds_ratios(),
        "estimate": robust.estimate("x / z"),
        "named_estimate": robust.estimate("ratio = x / z"),
        "aggregate": fitted["did"].aggregate("event"),
        "first_stage": fitted["2sls"].first_stage(),
        "inferred": emf.fit("y ~ lag(x)", table),
        "function": emf.fit("y ~ squash(x)", table, functions={"squash": np.tanh}),
        "kinds": emf.fit("y ~ nullable + category + bins | period, cluster(zoned)", of_every_kind(table)),
        "file": emf.fit("y ~ x + industry, cluster(firm)", "firms.csv"),
        "polars": emf.fit("y ~ x + industry, cluster(firm)", pl.from_pandas(table)),
        "arrow": emf.fit("y ~ x + industry, cluster(firm)", pa.table(table)),
        "dask": emf.fit("y ~ x + industry, cluster(firm)", dd.from_pandas(table, 2)),
        "study": emf.run("study.toml"),
    }


if __name__ == "__main__":
    with tarfile.open("stored.tar.xz", "w:xz") as archive, tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name, result in results(make_table()).items():
            plain = Path("all.json").read_bytes() if name == "study" else json.dumps(result.to_dict()).encode()
            for suffix, content in (("pickle", pickle.dumps(result)), ("json", plain)):
                entry = tarfile.TarInfo(f"{name}.{suffix}")
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
