"""Fits on a folder of Parquet files, beside reading it and fitting in memory: `python benchmarks/partitioned.py`.

Each fit has a fresh process, whose peak resident memory is reported. The files are in order of month, so a firm's rows
are scattered over all of them. Needs Linux, and about 20 GB of temporary disk space.
"""

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from memory import resident_bytes
from race import HERE, PEERS
from workloads import X

import emfdsl as emf

MONTHS, FILE_ROWS = 600, 1_000_000
SPECS = {
    "two-way": f"y ~ {X} | firm + month, cluster(firm, month)",
    "fm": f"fm(y ~ {X}), nw(6), panel(firm, month)",
}
SHARED_WITH_DUCKREG = "y ~ grade + treated, robust"  # it needs regressors with few values
MOST_BYTES, MOST_SLOWDOWN = 3e9, 4


def write(folder: Path, rows: int) -> None:
    firms, files = rows // MONTHS, max(1, rows // FILE_ROWS)
    firm_effects = np.random.default_rng(0).normal(size=firms)
    for number, months in enumerate(np.array_split(np.arange(MONTHS), files)):
        rng, (month, firm) = np.random.default_rng(number), np.divmod(np.arange(len(months) * firms), firms)
        effect = firm_effects[firm] + rng.normal(size=len(months))[month]
        part = pd.DataFrame({f"x{j}": rng.normal(size=len(firm)) + 0.3 * effect for j in range(1, 6)})
        part = part.assign(firm=firm, month=months[month], grade=firm % 10, treated=rng.integers(0, 2, len(firm)))
        part.assign(y=0.5 * part.x1 + effect + rng.normal(size=len(firm))).to_parquet(folder / f"{number}.parquet")


def on_partitions(spec: str, folder: Path) -> emf.Result:
    return emf.fit(spec, folder)


def in_memory(spec: str, folder: Path) -> emf.Result:
    return emf.fit(spec, pd.read_parquet(folder, columns=["y", *X.split(" + "), "firm", "month"]))


def measured(fit: Callable[[str, Path], emf.Result], spec: str, folder: Path, small: Path) -> tuple[float, int, float]:
    fit(spec, small)  # imports and kernels
    start = time.perf_counter()
    error = fit(spec, folder).se().iloc[-1]
    return time.perf_counter() - start, resident_bytes("VmHWM"), error


def fresh(*arguments: object) -> tuple[float, int, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measured, *arguments).result()


def report(name: str, rows: int, seconds: float, peak: float, error: float) -> None:
    cost = f"{seconds:7.1f} s {1e9 * seconds / rows:5.0f} ns a row {peak / 1e9:5.2f} GB"
    print(f"    {name:14}{rows:>13,} rows {cost}   se {error:.8g}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000_000, 30_000_000, 100_000_000])
    sizes, failed = parser.parse_args().rows, False
    with tempfile.TemporaryDirectory() as root:
        folders = {rows: Path(root, str(rows)) for rows in (1_200_000, *sizes)}
        for rows, folder in folders.items():
            folder.mkdir()
            write(folder, rows)
        for name, spec in SPECS.items():
            print(f"{name}: {spec}", flush=True)
            baseline = fresh(in_memory, spec, folders[sizes[0]], folders[1_200_000])
            report("in memory", sizes[0], *baseline)
            for rows in sizes:
                report("partitioned", rows, *(found := fresh(on_partitions, spec, folders[rows], folders[1_200_000])))
                failed |= found[1] > MOST_BYTES or found[0] / rows > MOST_SLOWDOWN * baseline[0] / sizes[0]
        print(SHARED_WITH_DUCKREG)
        report(
            "partitioned", sizes[-1], *fresh(on_partitions, SHARED_WITH_DUCKREG, folders[sizes[-1]], folders[1_200_000])
        )
        printed = subprocess.check_output(
            [PEERS / "py/bin/python", HERE / "duckreg_peer.py", folders[sizes[-1]]], text=True
        )
        report("duckreg", sizes[-1], *map(float, printed.split()[-3:]))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
