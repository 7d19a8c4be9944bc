"""Average marginal effects beside R's marginaleffects: `python benchmarks/margins.py [ROWS]`. The fit is not timed."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from race import HERE, PEERS, Timing
from timing import best_of
from workloads import firms

import emfdsl as emf

WANTED = 5

if __name__ == "__main__":
    table = firms(np.random.default_rng(1), int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
    table["sector"] = np.array(list("abcd"))[table["firm"] % 4]
    model = emf.fit("y ~ x1*x2 + I(x1^2) + x3*sector + x4 + x5", table)
    ours = Timing(*best_of(lambda: model.margins("x1, x3").se()["x1"], 3), "emfdsl")
    with tempfile.TemporaryDirectory() as folder:
        table.to_parquet(file := Path(folder, "firms.parquet"))
        printed = subprocess.check_output([PEERS / "r/bin/Rscript", HERE / "margins.R", file], text=True)
    peer = Timing(*map(float, printed.split()), "marginaleffects")
    print(f"{len(table):,} rows\n{ours}\n{peer}\n    {peer.seconds / ours.seconds:.1f}x, wanted {WANTED}x")
    sys.exit(peer.seconds < WANTED * ours.seconds or not np.isclose(ours.coefficient, peer.coefficient, rtol=1e-3))
