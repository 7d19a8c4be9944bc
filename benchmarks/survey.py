"""Time everything at three sizes: `python benchmarks/survey.py [--part PART] [--only TEXT]`.

It finds the slow paths, and whatever grows faster than its job: a path is marked where ten times the rows cost over
twenty times as much. Models are timed to their printed summary. The other interfaces are timed as whole processes.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import tomlkit
from timing import best_of
from workloads import variables

import emfdsl as emf
from emfdsl.api.verbs import apply_verb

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
    *(f"did(y ~ cohort(first), method={method})" for method in ("cs", "dcdh", "sunab", "twfe", "imputation")),
    *("tobit(y ~ x1 + x2, lower=0)", "heckman(y ~ x1, event ~ x1 + x2)", "qreg(y ~ x1 + x2, q=[0.25, 0.75])"),
    *(f"{name}(ntile(y, 4) ~ x1 + x2)" for name in ("ologit", "oprobit", "mlogit")),
    "negbin(ntile(y, 9)^2 ~ x1 | month)",
    *(f"match(y ~ event + x1 + x2, method={method})" for method in ("entropy", "ipw", "nearest")),
    "abond(y ~ lag(y) + x1, gmm=lag(y, 2:4), collapse=true)",
    *(f"garch(y2 ~ x1, kind={kind}), time(row)" for kind in ("garch", "egarch")),
    *(f"unitroot(y ~ 1, test={test}), time(row)" for test in ("adf", "pp", "kpss")),
    *(f"{model}, time(row)" for model in ("var(c(y, y2) ~ 1)", "coint(y ~ x1)", "coint(c(y, x1, x2) ~ 1)")),
    *(f"{name}(y ~ x1)" for name in ("rd", "rk")),
]
TERMS = [
    *("log(w)", "I(x1*x2/w)", "ifelse(x1 > 0, x1, x2)", "poly(x1, 3)", "bs(x1, df=6)", "sector*x1", "i(month, x1)"),
    *("lag(x1, 1:3)", "lead(x1)", "diff(x1)", "rollbeta(y2, mkt, window=12)", "year(month)", "I(sector in [a, b])"),
    *(f"{name}(x1{by})" for name in ("winsor", "rank", "scale") for by in ("", ", by=month", ", by=firm")),
]
OF_TERMS = [f"y ~ {term}" for term in TERMS]
OF_FILES, OF_TABLES = "y ~ lag(x1) + sector", "c(y, y2) ~ csw(x1, x2, sector) | month"
VERBS = [
    *("fitted", "resid", "predict", "predict interval=confidence", "margins", "margins x1, at(x2 = 1:10)"),
    *("elasticities", "standardized", "pairwise sector", "test x1 / x2 = 1, sector", "diagnostics", "vif"),
    *("with_errors cluster(firm, month)", "to_dict"),
]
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
TABLES = (".tex", ".html", ".md", ".docx", ".xlsx", ".csv")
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
    return ((spec, partial(printed, spec, df)) for spec in OF_TERMS)


def verbs_of(kind: str) -> list[str]:
    return [line for line in VERBS if kind != "logit" or line not in ("diagnostics", "vif")]


def verbs(df: pd.DataFrame, folder: Path) -> Jobs:
    for kind, spec in VERBS_OF.items():
        result = emf.fit(spec, df, panel=PANEL)
        yield from ((f"{kind}: {line}", partial(apply_verb, result, line)) for line in verbs_of(kind))
        yield f"{kind}: plot", lambda result=result: result.plot("residuals").canvas.draw()


def saved_in_each_format(df: pd.DataFrame, folder: Path) -> Iterator[tuple[str, Path]]:
    for suffix, write in WRITERS.items():
        if suffix != ".xlsx" or len(df) <= MOST_WORKBOOK_ROWS:
            write(df[["y", "x1", "x2", "x3", "sector", "firm", "month"]], path := folder / f"narrow{suffix}")
            yield suffix, path


def files(df: pd.DataFrame, folder: Path) -> Jobs:
    for suffix, path in saved_in_each_format(df, folder):
        yield f"read {suffix}", partial(printed, OF_FILES, path)
    table = emf.table(emf.fit(OF_TABLES, df))
    yield from ((f"write {suffix}", partial(table.save, folder / f"table{suffix}")) for suffix in TABLES)
    yield "summarize", partial(emf.summarize, df)


def run(folder: Path, *arguments: object, lines: Sequence[str] = ()) -> None:
    command = [sys.executable, "-m", "emfdsl", *map(str, arguments)]
    subprocess.run(command, input="\n".join(lines), cwd=folder, text=True, capture_output=True, check=True)


def command(df: pd.DataFrame, folder: Path) -> Jobs:
    def fit(spec: str, data: object) -> Callable[[], None]:
        return partial(run, folder, "fit", spec, data, "--panel", ",".join(PANEL))

    df.to_parquet(folder / "panel.parquet")
    yield from ((spec, fit(spec, "panel.parquet")) for spec in (*ESTIMATORS, *OF_TERMS))
    yield from ((f"read {suffix}", fit(OF_FILES, path)) for suffix, path in saved_in_each_format(df, folder))


def config(df: pd.DataFrame, folder: Path) -> Jobs:
    def study(*models: object, data: str = "panel.parquet", **more: object) -> Callable[[], None]:
        named = {f"m{number}": model for number, model in enumerate(models)}
        (folder / "study.toml").write_text(tomlkit.dumps({"data": data, "panel": PANEL, "models": named, **more}))
        return partial(run, folder, "run", "study.toml")

    df.to_parquet(folder / "panel.parquet")
    yield "every estimator", study(*ESTIMATORS)
    yield "every term", study(*OF_TERMS)
    for kind, spec in VERBS_OF.items():
        yield f"{kind}: every verb", study({"spec": spec, "then": verbs_of(kind)})
    yield from (
        (f"read {suffix}", study(OF_FILES, data=path.name)) for suffix, path in saved_in_each_format(df, folder)
    )
    yield "every table format", study(OF_TABLES, output={"table": {"file": [f"table{suffix}" for suffix in TABLES]}})
    yield "report", study(OF_TABLES, output={"report": "report.html"})


def shell(df: pd.DataFrame, folder: Path) -> Jobs:
    def typed(*lines: str, data: object = "panel.parquet") -> Callable[[], None]:
        return partial(run, folder, "repl", data, "--panel", ",".join(PANEL), lines=lines)

    df.to_parquet(folder / "panel.parquet")
    yield "every estimator", typed(*ESTIMATORS)
    yield "every term", typed(*OF_TERMS)
    yield from ((f"{kind}: every verb", typed(spec, *verbs_of(kind))) for kind, spec in VERBS_OF.items())
    yield from ((f"read {suffix}", typed(OF_FILES, data=path)) for suffix, path in saved_in_each_format(df, folder))
    yield "every table format", typed(OF_TABLES, *(f"table > table{suffix}" for suffix in TABLES))
    yield "summarize", typed("summarize")


IN_PYTHON = (estimators, terms, verbs, files)
PARTS = {part.__name__: part for part in (*IN_PYTHON, command, config, shell)}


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
                        seconds.setdefault(name, []).append(best_of(job, 1 + (PARTS[part] in IN_PYTHON))[0])
        print(f"{part:70}" + "".join(f"{rows:>11,}" for rows in args.rows))
        for name, each in sorted(seconds.items(), key=lambda item: -item[1][-1]):
            is_steep = len(each) == len(tables) > 1 and each[-1] / each[-2] > 2 * args.rows[-1] / args.rows[-2]
            print(f"  {name:68}" + "".join(f"{value:11.3f}" for value in each) + "  steep" * is_steep, flush=True)


if __name__ == "__main__":
    main()
