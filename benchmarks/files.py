"""From a CSV file to results, each as a whole process: one model beside pandas plus pyfixest, a study, the shell."""

import itertools
import os
import pty
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from race import PEERS
from timing import best_of
from workloads import WORKLOADS, X

EMFDSL = [sys.executable, "-m", "emfdsl"]
PEER = f"""
import sys, pandas, pyfixest
table = pandas.read_csv(sys.argv[1], engine="pyarrow", usecols="y {X.replace(" + ", " ")} firm year".split())
pyfixest.feols("y ~ {X} | firm + year", table, vcov={{"CRV1": "firm+year"}}, copy_data=False).summary()
"""


def seconds(*command: object) -> float:
    return best_of(lambda: subprocess.run(list(map(str, command)), capture_output=True, check=True).returncode, 3)[0]


def study() -> str:
    """Twenty models: five sets of regressors under four sets of effects."""
    terms = itertools.accumulate(X.split(" + "), "{} + {}".format)
    models = itertools.product(terms, ["firm + year", "firm", "year", "firm + industry^year"])
    lines = [f'm{j} = "y ~ {regressors} | {effects}"' for j, (regressors, effects) in enumerate(models)]
    return "\n".join(['data = "table.csv"', 'options = "cluster(firm, year)"', "[models]", *lines])


def seconds_to_prompt() -> float:
    ours, theirs = pty.openpty()
    start, shown = time.perf_counter(), b""
    with subprocess.Popen([*EMFDSL, "repl"], stdin=theirs, stdout=theirs, stderr=theirs) as shell:
        while b"emf>" not in shown:
            shown += os.read(ours, 4096)
        elapsed = time.perf_counter() - start
        shell.kill()
    return elapsed


def main() -> int:
    job = WORKLOADS["twoway"]
    with tempfile.TemporaryDirectory() as folder:
        job.table(np.random.default_rng(1), job.rows).to_csv(file := Path(folder, "table.csv"), index=False)
        (config := Path(folder, "study.toml")).write_text(study())
        one, peer = seconds(*EMFDSL, "fit", job.spec, file), seconds(PEERS / "py/bin/python", "-c", PEER, file)
        twenty = seconds(*EMFDSL, "run", config)
    prompt = min(seconds_to_prompt() for _ in range(3))
    print(f"one model       {one:6.2f} s   pandas plus pyfixest {peer:.2f} s: {peer / one:.1f}x, wanted 2x")
    print(f"twenty models   {twenty:6.2f} s   {twenty / one:.1f} times one model, wanted under 4")
    print(f"shell's prompt  {prompt:6.2f} s   wanted under 1 s")
    return int(peer < 2 * one or twenty > 4 * one or prompt > 1)


if __name__ == "__main__":
    sys.exit(main())
