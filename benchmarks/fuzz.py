"""Feed emfdsl damaged input: `python benchmarks/fuzz.py {specs,configs,files} --seconds 1200 --seed 1`.

Nothing but an EmfError may come out. Each input that raises anything else, hangs or crashes the process is saved with
its traceback, and the command exits with 1. A case depends only on the seed and its number. For Linux.
"""

import argparse
import faulthandler
import itertools
import multiprocessing
import os
import re
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from ctypes import c_long
from pathlib import Path
from random import Random

from fuzz_targets import TARGETS

import emfdsl as emf

HUNG_CPU_SECONDS, HUNG_SECONDS, MOST_BYTES = 20, 600, 8 << 30
LEADS_OUTSIDE = re.compile(rb"""scheduler|\.\.|(^|[\s"'`=\[(,])(/|~\w)""")  # a cluster, or a path out of the folder
WRITING = {"os.mkdir": 0, "os.rename": 1, "os.remove": 0, "open": 0}  # audit events, and which argument is the path


def confine(folder: Path) -> None:
    """From here on, Python opens no connection, and writes only in `folder` and the caches of compiled code."""

    def audit(event: str, arguments: tuple) -> None:
        if event in ("socket.connect", "socket.getaddrinfo"):
            raise PermissionError("The fuzzer makes no connections")
        if event in WRITING and (event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            path = arguments[WRITING[event]]
            real = folder if isinstance(path, int) else Path(os.path.realpath(os.fsdecode(path)))
            if not real.is_relative_to(folder) and "__pycache__" not in real.parts:
                raise PermissionError(f"The fuzzer does not write to {path}")

    os.chdir(folder)
    os.environ["HOME"] = tempfile.tempdir = str(folder)
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    sys.addaudithook(audit)


def save(args: argparse.Namespace, number: int, case: Path, kind: str, details: str) -> None:
    name = f"{args.target}-{args.seed}-{number}"
    shutil.copy(case, args.out / f"{name}{''.join(case.suffixes)}")
    (args.out / f"{name}.log").write_text(f"{kind}\n{details}", errors="replace")


def kind_of(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if frame.filename.startswith(emf.__path__[0])] or frames
    return f"{type(error).__name__} in {Path(ours[-1].filename).name}:{ours[-1].name}"


def work(args: argparse.Namespace, folder: Path, begun: c_long, run: c_long, seconds: float) -> None:
    """Run cases until the time is spent. The parent sees to a case that ends this process."""
    confine(args.out)
    os.chdir(folder)
    sys.stdout = sys.stderr = (folder / "printed").open("w", errors="replace")
    os.dup2(sys.stderr.fileno(), 2)
    faulthandler.enable()
    for timer in (signal.SIGPROF, signal.SIGALRM):
        faulthandler.register(timer, chain=True)
    target = TARGETS[args.target]()
    for number in itertools.count(begun.value + 1):
        if time.process_time() > seconds or time.time() > args.deadline:
            return
        signal.setitimer(signal.ITIMER_PROF, HUNG_CPU_SECONDS)
        signal.alarm(HUNG_SECONDS)
        begun.value, case = number, target.make(Random(f"{args.seed}:{number}"))
        if args.target != "files" and LEADS_OUTSIDE.search(case.content):
            continue
        (path := folder / f"case{case.suffix}").write_bytes(case.content)
        run.value += 1
        try:
            target.run(path)
        except emf.EmfError as error:
            str(error)
        except BaseException as error:  # a panic in Rust is no Exception
            save(args, number, path, kind_of(error), traceback.format_exc())
        path.unlink()


def cpu_seconds() -> float:
    return os.times().children_user + os.times().children_system


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=list(TARGETS))
    parser.add_argument("--seconds", type=float, default=60, help="of CPU time")
    parser.add_argument("--wall", type=float, default=float("inf"), help="stop after this many seconds on the clock")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, help="the folder for failures and scratch files; by default a new one")
    args = parser.parse_args()
    args.out, args.deadline = (args.out or Path(tempfile.mkdtemp(prefix="fuzz-"))).resolve(), time.time() + args.wall
    args.out.mkdir(parents=True, exist_ok=True)
    os.environ["MPLCONFIGDIR"] = str(args.out / "matplotlib")
    processes, start = multiprocessing.get_context("fork"), cpu_seconds()
    begun, run = processes.RawValue(c_long, 0), processes.RawValue(c_long, 0)
    while (left := args.seconds - (cpu_seconds() - start)) > 0 and time.time() < args.deadline:
        with tempfile.TemporaryDirectory(dir=args.out) as folder:
            worker = processes.Process(target=work, args=(args, Path(folder), begun, run, left))
            worker.start()
            worker.join()
            if worker.exitcode:
                printed = Path(folder, "printed").read_text(errors="replace")[-8000:]
                if not (case := next(Path(folder).glob("case.*"), None)):
                    sys.exit(f"The fuzzer itself failed:\n{printed}")
                has_hung = -worker.exitcode in (signal.SIGPROF, signal.SIGALRM)
                save(args, begun.value, case, "hung" if has_hung else f"crashed with {worker.exitcode}", printed)
    kinds = Counter(log.read_text().partition("\n")[0] for log in args.out.glob(f"{args.target}-{args.seed}-*.log"))
    print(f"{args.target}, seed {args.seed}: {run.value:,} cases in {cpu_seconds() - start:.0f} CPU seconds", end=", ")
    print(f"{kinds.total()} failures in {args.out}", *(f"{n:6} {kind}" for kind, n in kinds.most_common()), sep="\n")
    return bool(kinds)


if __name__ == "__main__":
    sys.exit(main())
