"""How long a whole `emfdsl fit` of a small file takes: the first time, and then against importing its dependencies.

`python benchmarks/startup.py` exits with 1 where either is longer than is wanted.
"""

import argparse
import compileall
import importlib
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
from timing import best_of
from workloads import WORKLOADS

WANTED_FIRST_SECONDS, WANTED_RATIO = 10, 1.5
IMPORTS = "import pandas, formulaic, scipy.linalg, scipy.special, lark"
PACKAGES = ["emfdsl", "formulaic", "lark", "llvmlite", "numba", "numpy", "pandas", "pyarrow", "scipy"]
JOB = WORKLOADS["twoway"]


def seconds_to_run(command: list[str], kernel_cache: Path) -> float:
    environment = os.environ | {"NUMBA_CACHE_DIR": str(kernel_cache)}
    return best_of(lambda: subprocess.check_output(command, env=environment), repeats=1)[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    repeats = parser.parse_args().repeats
    # pip compiles bytecode as it installs, but uv and editable installs do not.
    for package in PACKAGES:
        compileall.compile_dir(importlib.import_module(package).__path__[0], quiet=2)

    with tempfile.TemporaryDirectory() as folder:
        file, kernel_cache = Path(folder, "small.csv"), Path(folder, "kernels")
        JOB.table(np.random.default_rng(1), 2_000).to_csv(file, index=False)
        fit = [str(Path(sysconfig.get_path("scripts"), "emfdsl")), "fit", JOB.spec, str(file)]
        commands = [fit, [sys.executable, "-c", IMPORTS]]
        first = seconds_to_run(fit, kernel_cache)
        # In turns, so that a busy spell slows both alike.
        turns = [[seconds_to_run(command, kernel_cache) for command in commands] for _ in range(repeats)]
    later, imports = np.min(turns, axis=0)

    print(f'emfdsl fit "{JOB.spec}" small.csv')
    print(f"    first run {first:8.2f} s   wanted under {WANTED_FIRST_SECONDS} s")
    print(f"    later runs{later:8.2f} s   {later / imports:.2f}x the imports, wanted at most {WANTED_RATIO}x")
    print(f"    imports   {imports:8.2f} s   {IMPORTS}")
    return int(first >= WANTED_FIRST_SECONDS or later > WANTED_RATIO * imports)


if __name__ == "__main__":
    sys.exit(main())
