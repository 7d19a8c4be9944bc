"""Refusing what this machine, or its container, cannot hold."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from emfdsl.errors import DataError, listed

_WORKING_COPIES = 3  # the table, its conversion, and an estimator's workspace
_DESIGN_COPIES = 2  # the columns, and their residuals or scores
_ALWAYS_FITS = 1 << 26  # bytes, for which the system is not asked
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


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
        raise TooLargeError(cause, hint="Use fewer rows, or a model that runs on partitions.")
