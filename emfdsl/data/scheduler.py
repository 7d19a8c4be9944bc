"""Dask, which is optional, and the cluster that partitioned data is sent to."""

import contextlib
import importlib.util
import sys
from collections.abc import Iterator
from typing import Any

from emfdsl.errors import EmfError

_SECONDS_TO_CONNECT = 10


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
