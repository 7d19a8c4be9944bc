"""Time everything at three sizes: `python benchmarks/survey.py [--part PART] [--only TEXT]`.

It finds the slow paths, and whatever grows faster than its job: a path is marked where ten times the rows cost over
twenty times as much. Estimators are timed to their printed summary, from Python and through each other interface.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import best_of
from workloads import variables

import emfdsl as emf

PANEL, MONTHS = ("firm", "month"), 40
ESTIMATORS = [
    *(f"y ~ x1 + x2 | firm + month, {errors}" for errors in ("cluster(firm, month)", "robust(hc3)", "nw(3)", "dk(3)")),
    "y ~ x1 + x2, wild(sector)",
    *(f"{name}(y ~ x1 + x2)" for name in ("ols", "pooled", "fe", "re", "be", "fd", "fm")),
    *(f"{name}(y ~ x1 | d ~ x3 + x4), cluster(firm)" for name in ("ols", "liml", "gmm")),
    "sur(y ~ x1 + x2, y2 ~ x3)",
    "capm(y ~ mkt)",
    "sorts(y ~ x1)",
    *(f"{name}(event ~ x1 + x2 | month)" for name in ("logit", "probit", "poisson")),
    *(f"xtlogit(event ~ x1 + x2, model={model})" for model in ("fe", "re", "pa")),
    "ttest(y ~ event)",
    "anova(y ~ sector*C(event))",
    "power(y ~ x1, effect=0.1, power=0.8), cluster(firm)",
    "arima(y ~ x1, order=[1, 0, 1]), time(row)",
    *(f"did(y ~ cohort(first), method={method})" for method in ("cs", "dcdh", "sunab", "twfe")),
    *(f"{name}(y ~ x1)" for name in ("rd", "rk")),
]
TERMS = [
    *("log(w)", "I(x1*x2/w)", "ifelse(x1 > 0, x1, x2)", "poly(x1, 3)", "bs(x1, df=6)", "sector*x1", "i(month, x1)"),
    *("lag(x1, 1:3)", "lead(x1)", "diff(x1)", "rollbeta(y2, mkt, window=12)", "year(month)", "I(sector in [a, b])"),
    *(f"{name}(x1{by})" for name in ("winsor", "rank", "scale") for by in ("", ", by=month", ", by=firm")),
]
VERBS: dict[str, Callable[[emf.Result], object]] = {
    **{name: getattr(emf.Result, name) for name in ("fitted", "resid", "predict", "margins", "elasticities")},
    **{name: getattr(emf.Result, name) for name in ("standardized", "diagnostics", "vif", "to_dict")},
    "predict, with an interval": lambda r: r.predict(interval="confidence"),
    "margins at 10 values": lambda r: r.margins("x1", at="x2=1:10"),
    "pairwise": lambda r: r.pairwise("sector").tidy(),
    "test": lambda r: r.test("x1 / x2 = 1, sector"),
    "with_errors": lambda r: r.with_errors("cluster(firm, month)"),
    "plot": lambda r: r.plot("residuals").canvas.draw(),
}
VERBS_OF = {
    "linear": "y ~ x1*x2 + sector",
    "absorbed": "y ~ x1*x2 + sector:x1 + sector | month",
    "logit": "logit(event ~ x1*x2 + sector)",
}
WRITERS: dict[str, Callable[[pd.DataFrame, Path], object]] = {
    ".csv": partial(pd.DataFrame.to_csv, index=False),
    ".csv.gz": partial(pd.DataFrame.to_csv, index=False, compression={"method": "gzip", "compresslevel": 1}),
    ".parquet": pd.DataFrame.to_parquet,
    ".feather": pd.DataFrame.to_feather,
    ".dta": pd.DataFrame.to_stata,
    ".xlsx": partial(pd.DataFrame.to_excel, index=False),
}
MOST_WORKBOOK_ROWS = 100_000
Jobs = Iterator[tuple[str, Callable[[], object]]]


def panel(rows: int) -> pd.DataFrame:
    rng, (firm, age) = np.random.default_rng(0), np.divmod(np.arange(rows), MONTHS)
    months, df = pd.date_range("2000-01-31", periods=MONTHS, freq="ME"), variables(rng, firm, age)
    return df.assign(
        firm=firm,
        month=months[age],
        row=np.arange(rows),
        sector=np.array(list("abcdefgh"))[firm % 8],
        first=pd.DatetimeIndex([pd.NaT, *months[10:40:10]])[firm % 4],
        mkt=rng.normal(size=MONTHS)[age],
        w=rng.uniform(1, 2, rows),
        d=df.x3 + df.x4 + rng.normal(size=rows),
        event=(0.3 * df.y + rng.logistic(size=rows) > 0) * 1,
    )


def printed(spec: str, data: object) -> str:
    return emf.fit(spec, data, panel=PANEL).summary()


def estimators(df: pd.DataFrame, folder: Path) -> Jobs:
    return ((spec, partial(printed, spec, df)) for spec in ESTIMATORS)


def terms(df: pd.DataFrame, folder: Path) -> Jobs:
    return ((term, partial(printed, f"y ~ {term}", df)) for term in TERMS)


def verbs(df: pd.DataFrame, folder: Path) -> Jobs:
    for kind, spec in VERBS_OF.items():
        result = emf.fit(spec, df, panel=PANEL)
        skipped = ("diagnostics", "vif") * (kind == "logit")
        yield from ((f"{kind}: {name}", partial(verb, result)) for name, verb in VERBS.items() if name not in skipped)


def files(df: pd.DataFrame, folder: Path) -> Jobs:
    for suffix, write in WRITERS.items():
        if suffix != ".xlsx" or len(df) <= MOST_WORKBOOK_ROWS:
            write(df[["y", "x1", "x2", "x3", "sector", "firm", "month"]], path := folder / f"panel{suffix}")
            yield f"read {suffix}", partial(printed, "y ~ lag(x1) + sector", path)
    table = emf.table(emf.fit("c(y, y2) ~ csw(x1, x2, sector) | month", df))
    for suffix in (".tex", ".html", ".md", ".docx", ".xlsx", ".csv"):
        yield f"write {suffix}", partial(table.save, folder / f"table{suffix}")
    yield "summarize", partial(emf.summarize, df)


def interfaces(df: pd.DataFrame, folder: Path) -> Jobs:
    def run(*arguments: object, lines: str = "") -> None:
        subprocess.run(
            [sys.executable, "-m", "emfdsl", *map(str, arguments)],
            input=lines,
            text=True,
            capture_output=True,
            check=True,
        )

    df.to_parquet(data := folder / "panel.parquet")
    for spec in ESTIMATORS:
        yield f"command: {spec}", partial(run, "fit", spec, data, "--panel", ",".join(PANEL))
    models = "\n".join(f"m{number} = '{spec}'" for number, spec in enumerate(ESTIMATORS))
    (study := folder / "study.toml").write_text(f"data = 'panel.parquet'\npanel = {list(PANEL)}\n[models]\n{models}")
    yield "config: all of them", partial(run, "run", study)
    yield "shell: all of them", partial(run, "repl", data, "--panel", ",".join(PANEL), lines="\n".join(ESTIMATORS))


PARTS = {part.__name__: part for part in (estimators, terms, verbs, files, interfaces)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--only", default="", help="the paths whose names hold this text")
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 100_000, 1_000_000])
    args = parser.parse_args()
    tables = [panel(rows) for rows in args.rows]
    for part in args.part:
        seconds: dict[str, list[float]] = {}
        for df in tables:
            with tempfile.TemporaryDirectory() as folder:
                for name, job in PARTS[part](df, Path(folder)):
                    if args.only in name:
                        seconds.setdefault(name, []).append(best_of(job, 1 + (part != "interfaces"))[0])
        print(f"{part:70}" + "".join(f"{rows:>11,}" for rows in args.rows))
        for name, each in sorted(seconds.items(), key=lambda item: -item[1][-1]):
            is_steep = len(each) == len(tables) > 1 and each[-1] / each[-2] > 2 * args.rows[-1] / args.rows[-2]
            print(f"  {name:68}" + "".join(f"{value:11.3f}" for value in each) + "  steep" * is_steep, flush=True)


if __name__ == "__main__":
    main()
