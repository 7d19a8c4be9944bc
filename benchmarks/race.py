"""Race emfdsl against its peers on the same tables: `python benchmarks/race.py [WORKLOAD ...]`.

Each contestant starts from a table in memory, may use every core, and ends with coefficients and
standard errors. Run install-peers.sh once first. Exits with 1 where a lead falls short.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from timing import best_of
from workloads import WORKLOADS, Workload

import emfdsl as emf

HERE = Path(__file__).parent
PEERS = Path(os.environ.get("EMFDSL_PEERS", Path.home() / ".cache" / "emfdsl-peers"))
COMMANDS = {"R": [PEERS / "r/bin/Rscript", HERE / "peers.R"], "py": [PEERS / "py/bin/python", HERE / "peers.py"]}


class Timing(NamedTuple):
    seconds: float
    coefficient: float
    contestant: str

    def __str__(self) -> str:
        return f"    {self.contestant:20}{self.seconds:9.4f} s   coefficient = {self.coefficient:.8f}"


def time_peers(name: str, df: pd.DataFrame, repeats: int, languages: list[str]) -> list[Timing]:
    timings = []
    with tempfile.TemporaryDirectory() as folder:
        df.to_parquet(file := Path(folder, "table.parquet"))
        for language in languages:
            output = subprocess.check_output([*COMMANDS[language], name, file, str(repeats)], text=True)
            reports = (line.split() for line in output.splitlines() if line.startswith(f"{language}:"))
            timings += [Timing(float(seconds), float(value), peer) for peer, seconds, value in reports]
    return timings


def time_emfdsl(job: Workload, df: pd.DataFrame, repeats: int) -> Timing:
    def run() -> float:
        fitted = emf.fit(job.spec, df.copy(deep=False))  # a new frame, so that pandas has nothing cached
        results = list(fitted) if isinstance(fitted, emf.Results) else [fitted]
        for result in results:
            result.se()
        return results[0].coef()[job.coefficient]

    emf.fit(job.spec, job.table(np.random.default_rng(0), len(df)))  # compile kernels, on other data
    return Timing(*best_of(run, repeats), "emfdsl")


def race(name: str, args: argparse.Namespace) -> str | None:
    """Print one workload's timings, and return how emfdsl fell short, if it did."""
    job, rng = WORKLOADS[name], np.random.default_rng(args.seed)
    df = job.table(rng, int(job.rows * args.scale))
    if args.shuffle:
        df = df.sample(frac=1, random_state=rng, ignore_index=True)
    repeats = args.repeats * (10 if len(df) < 50_000 else 1)  # short runs are noisier
    print(f"{name}: {len(df):,} rows, {job.spec}", flush=True)
    peers = time_peers(name, df, repeats, args.languages)
    if not peers:
        return f"{name} has no peer in {' or '.join(args.languages)}"
    print(*peers, sep="\n", flush=True)
    if args.peers_only:
        return None
    ours = time_emfdsl(job, df, repeats)
    lead = min(peers).seconds / ours.seconds
    print(f"{ours}   {lead:.1f}x, wanted {job.lead}x")
    if not any(math.isclose(ours.coefficient, peer.coefficient, rel_tol=job.tolerance) for peer in peers):
        return f"{name} disagrees"
    return f"{name} {lead:.1f}x of {job.lead}x" if lead < job.lead else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--shuffle", action="store_true", help="rows in random order")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--languages", nargs="+", default=list(COMMANDS), choices=list(COMMANDS))
    parser.add_argument("--peers-only", action="store_true")
    args = parser.parse_args()
    if unknown := [name for name in args.workloads if name not in WORKLOADS]:
        parser.error(f"no workload {unknown[0]}; there are {', '.join(WORKLOADS)}")
    if not all(COMMANDS[language][0].exists() for language in args.languages):
        parser.error(f"the peers are not in {PEERS}; run {HERE / 'install-peers.sh'}")
    shortfalls = [shortfall for name in args.workloads if (shortfall := race(name, args))]
    if not args.peers_only:
        print("short: " + "; ".join(shortfalls) if shortfalls else "every lead holds")
    return int(bool(shortfalls))


if __name__ == "__main__":
    sys.exit(main())
