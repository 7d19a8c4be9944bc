"""Refusing to collect partitioned data that this machine cannot hold."""

from collections.abc import Sequence

from emfdsl.errors import DataError, listed

_WORKING_COPIES = 3  # the table, its conversion, and an estimator's workspace


class TooLargeError(DataError):
    """The columns do not fit in memory."""


def available_bytes() -> int:
    import psutil
    from distributed.system import MEMORY_LIMIT  # which knows a container's limit

    return min(psutil.virtual_memory().available, MEMORY_LIMIT)


def refuse_too_large(names: Sequence[str], rows: int, size: float) -> None:
    """`size` is the columns' own, in bytes."""
    if (needed := _WORKING_COPIES * max(size, 8 * rows * len(names))) > (free := available_bytes()):
        cause = f"Collecting {listed(f'`{name}`' for name in names)} ({rows:,} rows) would take about "
        cause += f"{needed / 1e9:,.3g} GB of memory, and {free / 1e9:,.3g} GB is free."
        raise TooLargeError(cause, mend="Use fewer rows, or a model that runs on partitions.")
