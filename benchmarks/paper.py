"""The paper's sample and factors from CSV files of 5M stock-months, beside pandas and Polars. Needs Linux.

`python benchmarks/paper.py FOLDER` simulates the files there if they are missing. Each contestant has a fresh process,
in which it first runs on a small set of files. They must agree. Exits with 1 where a figure falls short.
"""

import argparse
import multiprocessing
import runpy
import sys
import tempfile
import tomllib
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from memory import resident_bytes
from paper_peers import in_pandas, in_polars
from timing import best_of

import emfdsl as emf

EXAMPLE = Path(__file__).parent.parent / "examples" / "paper"


def in_emfdsl(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    study = tomllib.loads((EXAMPLE / "paper.toml").read_text(encoding="utf-8"))
    with chdir(folder.parent):
        sample = emf.prepare("use stocks\nkeep PERMNO date EXCHCD ret me size mom beta be bm", tables=study["tables"])
    six = emf.fit(study["models"]["six"], sample, define=study["define"]).portfolios()
    return sample, pd.DataFrame({"smb": -six["size[P2-P1]"], "hml": six["bm[P3-P1]"]})


CONTESTANTS = {"emfdsl": in_emfdsl, "pandas": in_pandas, "Polars": in_polars}


class Run(NamedTuple):
    seconds: float
    gigabytes: float
    figures: list[float]


def run(name: str, small: Path, large: Path) -> Run:
    CONTESTANTS[name](small)
    seconds, figures = best_of(partial(figures_of, name, large), 3)
    return Run(seconds, resident_bytes("VmHWM") / 1e9, figures)


def figures_of(name: str, folder: Path) -> list[float]:
    sample, factors = CONTESTANTS[name](folder)
    columns = [sample[each] for each in ("ret", "size", "mom", "beta", "bm")] + [factors["smb"], factors["hml"]]
    return [len(sample), *(column.mean() for column in columns)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    large, simulate = parser.parse_args().folder / "data", runpy.run_path(str(EXAMPLE / "simulate.py"))["simulate"]
    if not large.exists():
        simulate(large, seed=1, firms=31_000, years=98, daily_years=0)
    runs = {}
    with tempfile.TemporaryDirectory() as folder:
        simulate(small := Path(folder, "data"), seed=2, firms=2000, years=20, daily_years=0)
        for name in CONTESTANTS:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
                runs[name] = found = fresh_process.submit(run, name, small, large).result()
            print(f"{name:8}{found.seconds:7.2f} s{found.gigabytes:7.2f} GB{found.figures[0]:>12,} rows")
            np.testing.assert_allclose(found.figures, runs["emfdsl"].figures, rtol=1e-5)
    ours, pandas, polars = runs.values()
    return int(ours.seconds > min(pandas.seconds / 5, polars.seconds) or ours.gigabytes > pandas.gigabytes)


if __name__ == "__main__":
    sys.exit(main())
