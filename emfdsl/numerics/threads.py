"""Spreading work over threads. They live for one call, so a forked child inherits nothing."""

import collections
import contextlib
import contextvars
import functools
import itertools
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from emfdsl.errors import EmfError

_T = TypeVar("_T")
_R = TypeVar("_R")

_WORTH_THREADS = 400_000  # array elements; below this, starting threads costs more than it saves
BLOCK_ROWS = 1 << 16  # a few columns of this many rows stay in a core's cache


class _Task(threading.local):
    """What the running thread knows of the larger job that it is part of."""

    threads: int | None = None  # its share, so that work spread within work keeps to the total
    abandoned: tuple[threading.Event, ...] = ()  # one for each `parallel_map` around it


_task = _Task()


def thread_count() -> int:
    """`EMFDSL_THREADS`, or else the cores that the process may use."""
    return _threads_asked_for() or _usable_cores(os.getpid())


def _threads_asked_for() -> int | None:
    if not (text := os.environ.get("EMFDSL_THREADS", "").strip()):
        return None
    if not re.fullmatch(r"[1-9][0-9]{0,5}", text):
        raise EmfError(f"EMFDSL_THREADS is `{text}`.", hint="Set it to a number of threads, 1 or more, or unset it.")
    return int(text)


@functools.cache
def _usable_cores(process: int) -> int:
    """Asked once by each process, as it takes some reading."""
    from joblib import cpu_count  # which knows the process's affinity and a container's quota

    return cpu_count()


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """For work that is already one task among many."""
    before, _task.threads = _task.threads, 1
    try:
        with serial_blas():
            yield
    finally:
        _task.threads = before


def threads_for(elements: float) -> int:
    """How many threads to give to work on about this many array elements."""
    return 1 if elements < _WORTH_THREADS else _task.threads or thread_count()


def parallel_map(function: Callable[[_T], _R], items: Iterable[_T], elements: float) -> list[_R]:
    """`function` of each item, in order. `elements` is about how many array elements all the calls touch.

    Starting a thread is a good share of a short pass, so the caller's own is one of the workers.
    """
    items, threads = list(items), threads_for(elements)
    if (workers := min(threads, len(items))) < 2:
        return [function(item) for item in items]
    outer, abandoned = (_task.threads, _task.abandoned), threading.Event()
    waiting, results, failures = collections.deque(enumerate(items)), dict[int, _R](), dict[int, Exception]()

    def work() -> None:
        _task.threads, _task.abandoned = threads // workers, (*outer[1], abandoned)
        with contextlib.suppress(IndexError):  # no item is left
            while not (failures or abandoned.is_set()):
                place, item = waiting.popleft()
                try:
                    results[place] = function(item)
                except Exception as error:
                    failures[place] = error

    others = [threading.Thread(target=contextvars.copy_context().run, args=(work,)) for _ in range(workers - 1)]
    try:
        for thread in others:
            thread.start()
        work()
        _join(others)
    finally:
        abandoned.set()
        _task.threads, _task.abandoned = outer
        _join(others)
    if failures:
        raise failures[min(failures)]  # the one that a single thread would have met
    return [results[place] for place in range(len(items))]


def _join(threads: list[threading.Thread]) -> None:
    """In short waits, as one with no end can miss a Ctrl-C that comes just as it begins."""
    for thread in threads:
        while thread.is_alive():
            thread.join(0.2)


def stop_if_abandoned() -> None:
    """Ctrl-C reaches only the main thread, which would otherwise wait for the others to finish their tasks."""
    for event in _task.abandoned:
        if event.is_set():
            raise CancelledError


def fork_safe_lock() -> contextlib.AbstractContextManager[bool]:
    """A lock that a fork waits for, so that no child inherits it held, or what it guards half done."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


def row_blocks(rows: int, size: int = BLOCK_ROWS, start: int = 0) -> list[slice]:
    """Consecutive slices of about `size` rows. They do not depend on the threads, so neither do results."""
    count = max(1, round(rows / size))
    edges = [start + rows * i // count for i in range(count + 1)]
    return [slice(*pair) for pair in itertools.pairwise(edges)]


def in_parts(function: Callable[[slice], _R], rows: int, fewest: int = 0) -> list[_R]:
    """`function` of one slice of the rows for each thread, for a short pass whose result the slices cannot change."""
    if rows < _WORTH_THREADS:
        return [function(slice(0, rows))]
    return parallel_map(function, row_blocks(rows, max(rows // threads_for(rows), fewest, _WORTH_THREADS // 2)), rows)


class _SerialBlas:
    """Holds BLAS to one thread while any fit runs: its idle threads spin, and would slow ours by half."""

    def __init__(self) -> None:
        self._lock, self._holders = fork_safe_lock(), 0
        self._limits: Any = None

    @functools.cached_property
    def _controller(self) -> Any:
        import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, which must be loaded to be found)
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController()

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        _threads_asked_for()  # so that a bad setting shows at once, however small the work
        with self._lock:
            if not self._holders:
                self._limits = self._controller.limit(limits=1, user_api="blas")
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limits.restore_original_limits()


serial_blas = _SerialBlas()
