"""The peak memory that a two-way clustered fit adds, as a multiple of its columns' size. Needs Linux.

`python benchmarks/memory.py` exits with 1 where that is more than is wanted.
"""

import argparse
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from workloads import WORKLOADS, X

import emfdsl as emf

WANTED = 1.5
JOB = WORKLOADS["twoway"]
COLUMNS = ["y", *X.split(" + "), "firm", "year"]


def resident_bytes(field: str) -> int:
    """This process's memory now (VmRSS) or at its peak (VmHWM). getrusage's peak would be the parent's."""
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields[field].split()[0]) * 1024


def load_kernels() -> None:
    emf.fit(JOB.spec, JOB.table(np.random.default_rng(0), 20_000)).se()


def bytes_added_by_fit(folder: Path) -> int:
    load_kernels()
    # Bare arrays, read last: a parser would leave freed memory behind, in which the fit could hide.
    df = pd.DataFrame({column: np.load(folder / f"{column}.npy") for column in COLUMNS}, copy=False)
    before = resident_bytes("VmRSS")
    emf.fit(JOB.spec, df).se()
    return resident_bytes("VmHWM") - before


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    df = JOB.table(np.random.default_rng(1), parser.parse_args().rows)[COLUMNS]
    load_kernels()  # compiled here, so that the compiler's peak is not the fresh process's
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process,
    ):
        for column in COLUMNS:
            np.save(Path(folder, column), df[column].to_numpy())
        added = fresh_process.submit(bytes_added_by_fit, Path(folder)).result()
    size = df.memory_usage(index=False).sum()
    print(f"{len(df):,} rows, {JOB.spec}")
    print(f"    {added / 1e6:.0f} MB added to {size / 1e6:.0f} MB: {added / size:.2f}x, wanted at most {WANTED}x")
    return int(added > WANTED * size)


if __name__ == "__main__":
    sys.exit(main())
