"""Computing a Dask collection, with progress, and so that Ctrl-C leaves nothing running."""

import contextlib
import sys
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

from emfdsl.errors import EmfError
from emfdsl.numerics.threads import thread_count

_QUIET_SECONDS = 1  # a shorter pass shows no progress


def on_threads(collection: Any, shows_progress: bool) -> Any:
    from dask.diagnostics.progress import ProgressBar

    progress = ProgressBar(minimum=_QUIET_SECONDS, out=sys.stderr) if shows_progress else contextlib.nullcontext()
    # Leaving the pool waits for its tasks, so that none writes to a folder after Ctrl-C has removed it.
    with progress, ThreadPoolExecutor(thread_count()) as pool:
        return collection.compute(scheduler="threads", pool=pool)


def on_cluster(client: Any, collection: Any, shows_progress: bool) -> Any:
    from distributed import KilledWorker, progress, wait

    future = client.compute(collection)
    try:
        if shows_progress:
            try:
                wait(future, timeout=_QUIET_SECONDS)
            except TimeoutError:
                with contextlib.redirect_stdout(sys.stderr):
                    progress(future)
        return future.result()
    except KilledWorker as error:
        hint = "See the workers' logs. If they ran out of memory, give them more, or use smaller partitions."
        raise EmfError("Each worker that took up one part of the fit died.", hint=hint) from error
    except CancelledError as error:
        hint = "Check that the scheduler is still running, and fit again."
        raise EmfError(f"The cluster gave up the fit: {error}", hint=hint) from error
    finally:
        future.cancel()
