"""Panel logits beside survival's clogit and lme4's glmer: `python benchmarks/xtlogit.py [ROWS]`.

glmer is timed with its default of one quadrature point, which is less work than ours and less exact.
"""

import math
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from race import HERE, PEERS, Timing, time_emfdsl
from workloads import Workload, events

WANTED = 3
RIVALS = {"fe": ("clogit", 1e-5), "re": ("glmer", 2e-2)}  # and how closely each should agree


def race(model: str, rows: int) -> bool:
    job = Workload(events, rows, f"xtlogit(event ~ x1 + x2 + x3, model={model}), panel(firm, year)", WANTED)
    table, (rival, tolerance) = job.table(np.random.default_rng(1), rows), RIVALS[model]
    with tempfile.TemporaryDirectory() as folder:
        table.to_parquet(file := Path(folder, "firms.parquet"))
        printed = subprocess.check_output([PEERS / "r/bin/Rscript", HERE / "xtlogit.R", rival, file], text=True)
    ours, peer = time_emfdsl(job, table, 3), Timing(*map(float, printed.split()), rival)
    print(f"{len(table):,} rows, {job.spec}\n{peer}\n{ours}   {peer.seconds / ours.seconds:.1f}x, wanted {WANTED}x")
    return peer.seconds >= WANTED * ours.seconds and math.isclose(ours.coefficient, peer.coefficient, rel_tol=tolerance)


if __name__ == "__main__":
    held = [race(model, int(sys.argv[1]) if sys.argv[1:] else 200_000) for model in RIVALS]
    sys.exit(not all(held))
