"""Partitions as a Dask bag of Arrow tables: mapping, summing, keeping and shuffling them."""

import contextlib
import functools
import operator
import sys
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import dask
import dask.bag
import numpy as np
import pyarrow as pa
from dask.delayed import Delayed, delayed

from emfdsl.data.resources import (
    active_client,
    refuse_large_partition,
    refuse_too_large,
    remove_temporary,
    track_temporary,
)
from emfdsl.errors import DataError, EmfError, RowsNeededError
from emfdsl.numerics.codes import compacted
from emfdsl.numerics.jit import Array
from emfdsl.numerics.threads import one_thread, thread_count
from emfdsl.progress import is_terminal, with_progress

ORDER = "\0order"
_ROW_BITS = 32
_QUIET_SECONDS = 1  # a shorter pass shows no progress
_T = TypeVar("_T")
Block = Any  # an Arrow table
Buffer = Any  # tables in Arrow's stream format, one after another


class Blocks:
    """Bound to the cluster that was active when they were first read, or else to this machine's threads."""

    def __init__(self, bag: Any, client: Any, stores: Sequence[object] = (), is_kept: bool = False) -> None:
        self._bag, self._client, self._is_kept = bag, client, is_kept
        self._stores = stores  # the folders or workers' data that it reads, which go when nothing refers to them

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
        return Blocks(bag, self._client, [store for each in (self, *others) for store in each._stores])

    def summed(self, function: Callable[[Block], _T | None], combine: Callable[[_T, _T], _T] = operator.add) -> Any:
        """The blocks' summaries, combined in a tree and in order. None stands for nothing."""
        merge = functools.partial(_merged, combine)
        return self._computed(self.mapped(function).bag.reduction(merge, merge, split_every=4))

    def selected(self, names: Sequence[str]) -> "Blocks":
        """With those of these columns that they have."""
        return self.mapped(functools.partial(_selected, list(dict.fromkeys(names))))

    def without(self, names: Sequence[str]) -> "Blocks":
        return self.mapped(operator.methodcaller("drop_columns", list(names)))

    def numbered(self) -> "Blocks":
        """With each row's place, as `ORDER`: the number of its block, and then its own there."""
        numbers = Blocks(dask.bag.from_sequence(range(self.bag.npartitions), partition_size=1), self._client)
        return self.mapped(_with_places, numbers)

    def in_order(self) -> "Blocks":
        """As they were when they were numbered."""
        return self.shuffled(_first_blocks, sorted_by_place, count=1 + (self.summed(_last_place, max) or 0))

    def gathered(self, names: Sequence[str]) -> Block:
        """All of them as one, if that fits in memory. `names` are its columns as the user knows them."""
        kept = self.kept()
        rows, size = kept.summed(_size)
        refuse_too_large(names, rows, size)
        return stacked(kept.summed(_listed))

    def one_by_one(self, description: str) -> Iterator[Block]:
        """Each in turn, on this machine."""
        for part in with_progress(self.kept()._parts(), lambda _: description):
            yield from self._computed(part, is_quiet=True)

    def head(self, rows: int) -> Block:
        """The first rows of the first block that has any."""
        for part in self.mapped(functools.partial(_first_rows, rows))._parts():
            for block in self._computed(part):
                if len(block):
                    return block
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

    def shuffled(
        self, buckets: Callable[[Block, int], Array], arrange: Callable[[Block], Block], count: int = 0
    ) -> "Blocks":
        """Each bucket's rows as one block, arranged and kept. Dask moves whole pieces, far quicker than rows."""
        pieces = self.mapped(functools.partial(_pieces, buckets, count or self.bag.npartitions))
        if self._client:
            groups = pieces.bag.map_partitions(_items).groupby(operator.itemgetter(0), shuffle="tasks")
            arranged = Blocks(groups, self._client).mapped(functools.partial(_arranged, arrange)).kept()
            return arranged._by_bucket()
        import partd  # Dask's own store for shuffles on one machine

        with _Folder() as folder:
            store = partd.File(folder.name)
            files = list(map(store.filename, sorted(pieces.summed(functools.partial(_stored, store), operator.or_))))
            Blocks(dask.bag.from_sequence(files, partition_size=1), None).summed(functools.partial(_rewritten, arrange))
        return _in_files(files, folder)

    def frame(self, function: Callable[[Block], Any], meta: Any) -> Any:
        """A lazy Dask DataFrame or Series, with one pandas partition for each block."""
        import dask.dataframe

        parts = self.mapped(function).bag.map_partitions(functools.partial(_one_frame, meta, self._stores))
        with dask.config.set({"dataframe.convert-string": False}):
            lazy = [delayed(operator.itemgetter(0))(part) for part in parts.to_delayed(optimize_graph=False)]
            return dask.dataframe.from_delayed(lazy, meta, verify_meta=False)

    def _parts(self) -> list[Any]:
        return self.bag.to_delayed(optimize_graph=False)

    def _by_bucket(self) -> "Blocks":
        """From pairs of a bucket and its block, of which a partition may have any number."""
        parts, buckets = self._parts(), self._computed(self.bag.map_partitions(_buckets_in))
        places = sorted((bucket, part, at) for part, own in enumerate(buckets) for at, bucket in enumerate(own))
        blocks = [delayed(_block_at)(parts[part], at) for _, part, at in places]
        return Blocks(dask.bag.from_delayed(blocks), self._client, self._stores, is_kept=True)

    def _persisted(self) -> "Blocks":
        bag = self._client.persist(self.bag, optimize_graph=False)
        kept = Blocks(bag, self._client, [Blocks(bag, self._client)], is_kept=True)
        try:
            kept.summed(len)
        except BaseException:  # Ctrl-C too, whose traceback would keep the work alive
            self._client.cancel(kept.bag)
            raise
        return kept

    def _computed(self, collection: Any, is_quiet: bool = False) -> Any:
        """With progress, and so that Ctrl-C leaves nothing running."""
        shows_progress = is_terminal() and not is_quiet
        if self._client:
            return _on_cluster(self._client, collection, shows_progress)
        return _on_threads(collection, shows_progress)


def _is_one_part(collection: Any) -> bool:
    """Its graph must be cut down to that part. A bag's is left alone: fusing it breaks on some of Dask's own frames."""
    return isinstance(collection, Delayed)


def _on_threads(collection: Any, shows_progress: bool) -> Any:
    from dask.diagnostics.progress import ProgressBar

    progress = ProgressBar(minimum=_QUIET_SECONDS, out=sys.stderr) if shows_progress else contextlib.nullcontext()
    # Leaving the pool waits for its tasks, so that none writes to a folder after Ctrl-C has removed it.
    with progress, ThreadPoolExecutor(thread_count()) as pool:
        return collection.compute(scheduler="threads", pool=pool, optimize_graph=_is_one_part(collection))


def _on_cluster(client: Any, collection: Any, shows_progress: bool) -> Any:
    from distributed import KilledWorker, progress, wait

    future = client.compute(collection, optimize_graph=_is_one_part(collection))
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
        raise EmfError("Each worker that took up one part of the work died.", hint=hint) from error
    except CancelledError as error:
        hint = "Check that the scheduler is still running, and try again."
        raise EmfError(f"The cluster gave up the work: {error}", hint=hint) from error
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


def _first_rows(rows: int, block: Block) -> Block:
    return block if len(block) <= rows else block.take(np.arange(rows))  # a slice would hold the whole block


def _selected(names: Sequence[str], block: Block) -> Block:
    return block.select([name for name in names if name in block.column_names])


def _with_places(block: Block, number: int) -> Block:
    return block.append_column(ORDER, [np.arange(len(block)) + (number << _ROW_BITS)])


def _first_blocks(block: Block, count: int) -> Array:
    return block[ORDER].to_numpy() >> _ROW_BITS


def _last_place(block: Block) -> int | None:
    return int(block[ORDER].to_numpy().max() >> _ROW_BITS) if len(block) else None


def sorted_by_place(block: Block) -> Block:
    return block.combine_chunks().take(np.argsort(block[ORDER].to_numpy(), kind="stable"))


def _size(block: Block) -> Array:
    return np.array([len(block), block.nbytes])


def _listed(block: Block) -> list[Block]:
    return [block]


def _arranged(arrange: Callable[[Block], Block], group: tuple[int, list[tuple[int, Buffer]]]) -> tuple[int, Block]:
    return group[0], arrange(_joined(piece for _, piece in group[1]))


def _buckets_in(pairs: Iterable[tuple[int, Block]]) -> list[list[int]]:
    return [[bucket for bucket, _ in pairs]]


def _block_at(pairs: Sequence[tuple[int, Block]], place: int) -> list[Block]:
    return [pairs[place][1]]


def _written(folder: str, block: Block) -> str:
    with pa.ipc.new_stream(path := str(Path(folder, uuid.uuid4().hex)), block.schema) as file:
        file.write_table(block)
    return path


def _rewritten(arrange: Callable[[Block], Block], path: str) -> None:
    """In place, which needs no further room on the disk or in its cache."""
    with pa.OSFile(path) as file:
        refuse_large_partition(file.size())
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
    if not len(block):
        return {0: _serialised(block)}
    codes, present = compacted(buckets(block, count), count)
    ordered, starts = block.take(codes.order()), codes.starts()
    pieces = {int(key): ordered[start:end] for key, start, end in zip(present, starts, starts[1:], strict=False)}
    return {key: _serialised(piece) for key, piece in pieces.items()}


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


def _one_frame(meta: Any, stores: object, frames: Iterable[Any]) -> list[Any]:
    import pandas as pd

    return [pd.concat([frame for frame in frames if frame is not None] or [meta])]
