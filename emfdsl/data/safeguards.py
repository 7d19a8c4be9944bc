"""What this process owes the disk: never to write over a file that it read, and to leave no temporary one behind."""

import contextlib
import os
import shutil
import signal
import threading
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

# Kept for the life of the process, as a table or a figure outlives the results that it shows.
_inputs: set[Path] = set()
_temporaries: dict[Path, int] = {}  # each with the process that made it, which a forked child is not
_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


def protect(files: Iterable[Path]) -> None:
    """Record these as inputs."""
    _inputs.update(file.absolute() for file in files)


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
