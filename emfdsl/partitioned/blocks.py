"""Partitions as a Dask bag of Arrow tables: mapping, summing, keeping and shuffling them."""

import contextlib
import functools
import operator
import sys
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import dask
import dask.bag
import numpy as np
import pyarrow as pa
from dask.delayed import delayed

from emfdsl.data.resources import active_client, remove_temporary, track_temporary
from emfdsl.errors import DataError, EmfError, RowsNeededError
from emfdsl.numerics.codes import compacted
from emfdsl.numerics.jit import Array
from emfdsl.numerics.threads import one_thread, thread_count

_QUIET_SECONDS = 1  # a shorter pass shows no progress
_T = TypeVar("_T")
Block = Any  # an Arrow table
Buffer = Any  # tables in Arrow's stream format, one after another


class Blocks:
    """Bound to the cluster that was active when they were first read, or else to this machine's threads."""

    def __init__(self, bag: Any, client: Any, folders: Sequence[object] = (), is_kept: bool = False) -> None:
        self._bag, self._client, self._is_kept = bag, client, is_kept
        self._folders = folders  # the temporary ones that it reads, which go when nothing refers to them

    @classmethod
    def of(cls, bag: Any) -> "Blocks":
        return cls(bag, active_client())

    def __reduce__(self) -> tuple[Any, ...]:
        return Blocks, (None, None)  # a pickled result holds its summaries, and no data

    @property
    def bag(self) -> Any:
        if self._bag is None or (self._client and self._client.status != "running"):
            raise RowsNeededError("With its partitions no longer at hand, this")
        return self._bag

    def mapped(self, function: Callable[..., Any], *others: "Blocks") -> "Blocks":
        bag = self.bag.map(_Task(function), *(other.bag for other in others))
        return Blocks(bag, self._client, [folder for each in (self, *others) for folder in each._folders])

    def summed(self, function: Callable[[Block], _T | None], combine: Callable[[_T, _T], _T] = operator.add) -> Any:
        """The blocks' summaries, combined in a tree and in order. None stands for nothing."""
        merge = functools.partial(_merged, combine)
        return self._computed(self.mapped(function).bag.reduction(merge, merge, split_every=4))

    def head(self, rows: int) -> Block:
        """The first rows of the first block that has any."""
        for part in self.mapped(lambda block: block.take(np.arange(min(rows, len(block))))).bag.to_delayed():
            block = next(iter(self._computed(part)), None)
            if block is not None and len(block):
                break
        return block

    def kept(self) -> "Blocks":
        """Computed once: on the cluster's workers, or in this machine's temporary folder."""
        if self._is_kept:
            return self
        if self._client:
            return self._persisted()
        with _Folder() as folder:
            files = self._computed(self.mapped(functools.partial(_written, folder.name)).bag)
        return _in_files(files, folder)

    def shuffled(self, buckets: Callable[[Block, int], Array], arrange: Callable[[Block], Block]) -> "Blocks":
        """Each bucket's rows as one block, arranged and kept. Dask moves whole pieces, far quicker than rows."""
        count = self.bag.npartitions
        pieces = self.mapped(functools.partial(_pieces, buckets, count))
        if self._client:
            groups = pieces.bag.map_partitions(_items).groupby(operator.itemgetter(0), shuffle="tasks")
            joined = Blocks(groups.map(lambda group: _joined(piece for _, piece in group[1])), self._client)
            return joined.mapped(arrange).kept()
        import partd  # Dask's own store for shuffles on one machine

        with _Folder() as folder:
            store = partd.File(folder.name)
            files = list(map(store.filename, sorted(pieces.summed(functools.partial(_stored, store), operator.or_))))
            Blocks(dask.bag.from_sequence(files, partition_size=1), None).summed(functools.partial(_rewritten, arrange))
        return _in_files(files, folder)

    def frame(self, function: Callable[[Block], Any], meta: Any) -> Any:
        """A lazy Dask DataFrame or Series, with one pandas partition for each block."""
        import dask.dataframe

        parts = self.mapped(function).bag.map_partitions(functools.partial(_one_frame, meta, self._folders))
        with dask.config.set({"dataframe.convert-string": False}):
            lazy = [delayed(operator.itemgetter(0))(part) for part in parts.to_delayed()]
            return dask.dataframe.from_delayed(lazy, meta, verify_meta=False)

    def _persisted(self) -> "Blocks":
        kept = Blocks(self._client.persist(self.bag), self._client, is_kept=True)
        try:
            kept.summed(len)
        except BaseException:  # Ctrl-C too, whose traceback would keep the work alive
            self._client.cancel(kept.bag)
            raise
        return kept

    def _computed(self, collection: Any) -> Any:
        """With progress, and so that Ctrl-C leaves nothing running."""
        shows_progress = sys.stderr is not None and sys.stderr.isatty()
        if self._client:
            return _on_cluster(self._client, collection, shows_progress)
        return _on_threads(collection, shows_progress)


def _on_threads(collection: Any, shows_progress: bool) -> Any:
    from dask.diagnostics.progress import ProgressBar

    progress = ProgressBar(minimum=_QUIET_SECONDS, out=sys.stderr) if shows_progress else contextlib.nullcontext()
    # Leaving the pool waits for its tasks, so that none writes to a folder after Ctrl-C has removed it.
    with progress, ThreadPoolExecutor(thread_count()) as pool:
        return collection.compute(scheduler="threads", pool=pool)


def _on_cluster(client: Any, collection: Any, shows_progress: bool) -> Any:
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


class _Folder:
    """A temporary one, which goes when nothing refers to it, or at once if filling it fails or is interrupted."""

    def __init__(self) -> None:
        self.name = tempfile.mkdtemp(prefix="emfdsl-", dir=dask.config.get("temporary-directory", None))
        track_temporary(Path(self.name))
        self._remove = weakref.finalize(self, remove_temporary, Path(self.name))

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (self.name,)  # a copy must not own it

    def __enter__(self) -> "_Folder":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error:
            self._remove()
        if isinstance(error, OSError):
            hint = "Make room, or name another folder in the environment variable TMPDIR."
            raise DataError(f"Partitions could not be kept in {Path(self.name).parent}: {error}.", hint=hint) from error


class _Task:
    """A function as Dask runs it on each block."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._token = function, uuid.uuid4().hex

    def __call__(self, *blocks: Block) -> Any:
        with one_thread():  # Dask already runs a task on each core
            return self._function(*blocks)

    def __dask_tokenize__(self) -> str:
        return self._token  # or Dask would name it by pickling all that it refers to, several times over


def _merged(combine: Callable[[_T, _T], _T], summaries: Iterable[_T | None]) -> _T | None:
    present = [each for each in summaries if each is not None]
    return functools.reduce(combine, present) if present else None


def _written(folder: str, block: Block) -> str:
    with pa.ipc.new_stream(path := str(Path(folder, uuid.uuid4().hex)), block.schema) as file:
        file.write_table(block)
    return path


def _rewritten(arrange: Callable[[Block], Block], path: str) -> None:
    """In place, which needs no further room on the disk or in its cache."""
    with pa.OSFile(path) as file:
        block = arrange(_joined([file.read_buffer()]))
    with Path(path).open("r+b") as file:
        with pa.ipc.new_stream(file, block.schema) as stream:
            stream.write_table(block)
        file.truncate()


def _in_files(files: list[str], folder: _Folder) -> Blocks:
    bag = dask.bag.from_sequence(files, partition_size=1)
    return Blocks(bag.map(lambda file: _joined([pa.memory_map(file).read_buffer()])), None, [folder], is_kept=True)


def _pieces(buckets: Callable[[Block, int], Array], count: int, block: Block) -> dict[int, Buffer]:
    """By bucket. An empty block still has a piece, so that its columns' types live on."""
    codes, present = compacted(buckets(block, count), count)
    ordered, starts = block.take(codes.order()), codes.starts()
    pieces = {int(key): ordered[start:end] for key, start, end in zip(present, starts, starts[1:], strict=False)}
    return {key: _serialised(piece) for key, piece in (pieces or {0: block}).items()}


def _serialised(block: Block) -> Buffer:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), block.schema) as stream:
        stream.write_table(block)
    return sink.getvalue()


def _stored(store: Any, pieces: dict[int, Buffer]) -> set[int]:
    store.append(pieces)
    return set(pieces)


def _items(dicts: Iterable[dict[int, Any]]) -> list[tuple[int, Any]]:
    """As a list: `Bag.flatten` would leave an `itertools.chain`, which Python 3.14 and later cannot pickle."""
    return [item for each in dicts for item in each.items()]


def _joined(buffers: Iterable[Buffer]) -> Block:
    tables = []
    for reader in map(pa.BufferReader, buffers):
        while reader.tell() < reader.size():
            tables.append(pa.ipc.open_stream(reader).read_all())
    return stacked(tables)


def stacked(blocks: Sequence[Block]) -> Block:
    """A column that is empty or whole in one block may be wider in another."""
    return pa.concat_tables([block for block in blocks if len(block)] or blocks[:1], promote_options="permissive")


def _one_frame(meta: Any, folders: object, frames: Iterable[Any]) -> list[Any]:
    import pandas as pd

    return [pd.concat([frame for frame in frames if frame is not None] or [meta])]
