"""The one stopwatch for every Python contestant."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
PATIENCE_SECONDS = 8


def best_of(run: Callable[[], T], repeats: int) -> tuple[float, T]:
    """The shortest of `repeats` runs (fewer once patience is spent), and what the run returned."""
    seconds: list[float] = []
    while len(seconds) < repeats and sum(seconds) < PATIENCE_SECONDS:
        start = time.perf_counter()
        value = run()
        seconds.append(time.perf_counter() - start)
    return min(seconds), value
