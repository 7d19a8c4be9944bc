"""What a fit needs of the machine: memory, the disk, and a Dask cluster.

What cannot be held is refused. No input file is written over, and no temporary one is left behind.
"""

import contextlib
import importlib.util
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from emfdsl.errors import DataError, EmfError, listed

_WORKING_COPIES = 3  # the table, its conversion, and an estimator's workspace
_DESIGN_COPIES = 2  # the columns, and their residuals or scores
_ALWAYS_FITS = 1 << 26  # bytes, for which the system is not asked
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# Kept for the life of the process, as a table or a figure outlives the results that it shows.
_inputs: set[Path] = set()
_frames: set[frozenset[str]] = set()  # the names of their columns, as a frame does not tell its file
_temporaries: dict[Path, int] = {}  # each with the process that made it, which a forked child is not
_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
_SECONDS_TO_CONNECT = 10


class TooLargeError(DataError):
    """The columns do not fit in memory."""


def available_bytes() -> int:
    import psutil

    return min(psutil.virtual_memory().available, total_bytes())


def total_bytes() -> int:
    import psutil

    return min([psutil.virtual_memory().total, *_cgroup_limits()])


def _cgroup_limits() -> Iterator[int]:
    """Of the process's control group and of each around it, in either version's layout. psutil does not know them."""
    for line in _text_of(_OWN_CGROUPS).splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers in ("", "memory"):
            group, file = Path(name.lstrip("/")), "memory.limit_in_bytes" if controllers else "memory.max"
            limits = (_text_of(_CGROUPS / controllers / each / file) for each in (group, *group.parents))
            yield from (int(limit) for limit in limits if limit.isdigit())


def _text_of(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text(encoding="utf-8").strip()
    return ""


def shortage(values: int) -> str:
    """Why a design of this many values cannot be held, if so. What is free does not count: it changes by the minute."""
    if (needed := _DESIGN_COPIES * 8 * values) <= _ALWAYS_FITS or needed <= (total := total_bytes()):
        return ""
    return f"They would take about {needed / 1e9:,.1f} GB of memory, and there are {total / 1e9:,.1f} GB in all."


def refuse_too_large(names: Sequence[str], rows: int, size: float) -> None:
    """`size` is the columns' own, in bytes."""
    if (needed := _WORKING_COPIES * max(size, 8 * rows * len(names))) > (free := available_bytes()):
        cause = f"Collecting {listed(f'`{name}`' for name in names)} ({rows:,} rows) would take about "
        cause += f"{needed / 1e9:,.3g} GB of memory, and {free / 1e9:,.3g} GB is free."
        raise TooLargeError(cause, hint="Use fewer rows, or only what runs on partitions.")


def refuse_large_partition(size: int) -> None:
    if (needed := _WORKING_COPIES * size) > _ALWAYS_FITS and needed > (free := available_bytes()):
        cause = f"One group's rows would take about {needed / 1e9:,.3g} GB of memory, and {free / 1e9:,.3g} GB is free."
        raise TooLargeError(cause, hint="Use smaller groups, or fewer rows or columns.")


def protect(files: Iterable[Path]) -> None:
    """Record these as inputs."""
    _inputs.update(file.absolute() for file in files)


def release(file: Path) -> None:
    _inputs.discard(file.absolute())


def protect_frame(names: Iterable[str]) -> None:
    _frames.add(frozenset(names))


def protected_frames() -> list[frozenset[str]]:
    return list(_frames)


def protected_file(path: Path) -> Path | None:
    """The input that `path` is, by whatever link or spelling."""
    inputs = _inputs.copy() if os.path.lexists(path) else set()  # a copy, as another thread may be opening a file
    return next((file for file in inputs if is_one_file(path, file)), None)


def is_one_file(first: Path, second: Path) -> bool:
    """Whether both exist, and are the same."""
    try:
        if (status := first.stat()).st_ino:
            return os.path.samestat(status, second.stat())
        return first.resolve() == second.resolve()  # some network drives on Windows number every file 0
    except OSError:
        return False


def track_temporary(path: Path) -> None:
    """Have a file or folder removed if a signal ends the process before `remove_temporary` is called.

    Such signals skip `finally` and `atexit`. A handler that the user has set is left alone: if it exits, those run.
    """
    _temporaries[path] = os.getpid()
    _swap_handlers(signal.SIG_DFL, _end_cleanly)


def remove_temporary(path: Path) -> None:
    if _temporaries.get(path) == os.getpid():
        _remove(path)
    _temporaries.pop(path, None)
    if not _temporaries:
        _swap_handlers(_end_cleanly, signal.SIG_DFL)  # which need not wait for a running kernel


def _swap_handlers(old: "signal._HANDLER", new: "signal._HANDLER") -> None:
    if threading.current_thread() is threading.main_thread():  # no other may set one
        for number in _ENDING_SIGNALS:
            if signal.getsignal(number) is old:
                signal.signal(number, new)


def _end_cleanly(number: int, _: FrameType | None) -> None:
    if signal.getsignal(number) is not _end_cleanly:
        return  # a later handler passes the signal on, and decides itself whether to end
    for path, owner in _temporaries.copy().items():
        if owner == os.getpid():
            _remove(path)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # a container's first process outlives its own signal


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        if not path.is_dir():
            path.unlink()
            return
        path = path.rename(path.with_suffix(".gone"))  # so that threads that are still running can add no file
    shutil.rmtree(path, ignore_errors=True)


def require_dask(what: str) -> None:
    if not all(map(importlib.util.find_spec, ("dask", "distributed", "partd"))):
        raise EmfError(f"{what} needs Dask, which is not installed.", hint='Run: pip install "emfdsl[dask]"')


def active_client() -> Any:
    """The caller's `distributed.Client`, if there is one."""
    with contextlib.suppress(KeyError, ValueError):
        return sys.modules["distributed"].default_client()


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[None]:
    """With no address, whatever scheduler is in force stays so."""
    if address is None:
        yield
        return
    require_dask("A scheduler")
    from distributed import Client

    try:
        client = Client(address, timeout=_SECONDS_TO_CONNECT)
    except (OSError, ValueError) as error:
        hint = "Start one with `dask scheduler`, and give the address that it prints."
        raise EmfError(f"No Dask scheduler answers at {address}: {error}", hint=hint) from error
    with client:
        if not client.nthreads():
            raise EmfError(f"The scheduler at {address} has no workers.", hint=f"Run `dask worker {address}`.")
        yield
