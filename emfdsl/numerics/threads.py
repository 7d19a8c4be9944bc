"""Spreading work over threads. The pool lives for one call, so a forked child inherits nothing."""

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")

_WORTH_THREADS = 400_000  # array elements; below this, starting threads costs more than it saves
BLOCK_ROWS = 1 << 16  # a few columns of this many rows stay in a core's cache
_task = threading.local()


def thread_count() -> int:
    if (wanted := os.environ.get("EMFDSL_THREADS", "")).isdigit():
        return max(1, int(wanted))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """For work that is already one task among many."""
    _task.is_running = True
    try:
        with serial_blas():
            yield
    finally:
        _task.is_running = False


def parallel_map(function: Callable[[_T], _R], items: Iterable[_T], elements: float) -> list[_R]:
    """`function` of each item, in order. `elements` is about how many array elements all the calls touch."""
    items = list(items)
    if (
        elements < _WORTH_THREADS
        or getattr(_task, "is_running", False)
        or (threads := min(thread_count(), len(items))) < 2
    ):
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


def row_blocks(rows: int, size: int = BLOCK_ROWS, start: int = 0) -> list[slice]:
    """Consecutive slices of about `size` rows. They do not depend on the threads, so neither do results."""
    count = max(1, round(rows / size))
    edges = [start + rows * i // count for i in range(count + 1)]
    return [slice(*pair) for pair in itertools.pairwise(edges)]


class _SerialBlas:
    """Holds BLAS to one thread while any fit runs: its idle threads spin, and would slow ours by half."""

    def __init__(self) -> None:
        self._lock, self._holders = threading.Lock(), 0
        self._limits: Any = None

    @functools.cached_property
    def _controller(self) -> Any:
        import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, which must be loaded to be found)
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController()

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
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
