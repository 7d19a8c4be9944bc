"""A table that data steps have made of partitions. Its blocks are computed when asked for, of the columns asked for."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.dataframe
import numpy as np
import pandas as pd
import pyarrow as pa

from emfdsl.data.columns import Column
from emfdsl.data.frames import ArrowSource, from_arrow
from emfdsl.data.lazy import Collected
from emfdsl.data.table import Table
from emfdsl.errors import DataError
from emfdsl.expressions.scope import Plan
from emfdsl.language.nodes import Name, Node
from emfdsl.partitioned import reading
from emfdsl.partitioned.blocks import ORDER, Block, Blocks, sorted_by_place
from emfdsl.partitioned.reading import INDEX, index_of
from emfdsl.partitioned.staging import Stage


class PreparedSource:
    is_partitioned = True

    def __init__(
        self,
        names: Sequence[str],
        make: Callable[[list[str]], Stage],
        origin: Any,
        count_rows: Callable[[], int],
    ) -> None:
        """`make` gives blocks that have at least these columns. `origin` is the folder or frame of the first step."""
        self.names, self._make, self.origin, self._count_rows = list(names), make, origin, count_rows
        self.empty_index: pd.Index = origin.empty_index
        self._collected = Collected("Dask DataFrame", ".persist()")

    @classmethod
    def of(cls, source: Any) -> "PreparedSource":
        """A folder or a Dask frame as it stands."""
        if isinstance(source, PreparedSource):
            return source

        def make(names: list[str]) -> Stage:
            return Stage(reading.read(source, names).blocks.numbered(), Plan())

        return cls(source.names, make, source, lambda: source.row_count)

    def __getstate__(self) -> dict[str, object]:
        return {"names": self.names, "empty_index": self.empty_index, "_make": _gone}

    @functools.cached_property
    def row_count(self) -> int:
        return self._count_rows()

    def stage(self, names: Sequence[str]) -> Stage:
        """Of just these columns, with each row's index and place."""
        stage = self._make(names := list(dict.fromkeys(names)))
        is_cheap = not stage.was_shuffled and self.origin.has_fixed_blocks
        blocks = stage.blocks.selected([*names, INDEX, ORDER])
        return replace(stage, blocks=blocks, plan=Plan(), read_keys=self._keys if is_cheap else None)

    def _keys(self, column: Node) -> Blocks | None:
        return self.stage([column.name]).blocks if isinstance(column, Name) and column.name in self.names else None

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        wanted = self._collected.along_with(names)
        stage = self.stage(wanted)
        block = stage.blocks.selected([*wanted, ORDER]).gathered(names)
        run = ArrowSource(sorted_by_place(block) if stage.was_shuffled else block).read(wanted)
        return self._collected.columns(run, names)

    @functools.cached_property
    def whole(self) -> "Whole":
        stage = self.stage(self.names)
        blocks = stage.blocks.in_order() if stage.was_shuffled else stage.blocks.kept()
        return Whole(blocks, Layout.of(blocks, self.names, self.empty_index))


def _gone(names: list[str]) -> Stage:
    raise DataError("A stored result does not hold its partitions.", hint="Fit the model again.")


@dataclass(frozen=True)
class Layout:
    """The one type of each column. A block whose values are all missing, or all whole, may have had another."""

    schema: Any
    nullable: frozenset[str]  # the columns that lack a value somewhere
    empty_index: pd.Index

    @classmethod
    def of(cls, blocks: Blocks, names: Sequence[str], empty_index: pd.Index) -> "Layout":
        found = blocks.selected(names).summed(_types_and_gaps)
        filled = [schema for schema, _, rows in found if rows] or [found[0][0]]
        typed = [pa.schema(field for field in each if not pa.types.is_null(field.type)) for each in filled]
        schema = pa.unify_schemas([*typed, *filled], promote_options="permissive")
        nullable = frozenset(name for _, gaps, _ in found for name in gaps)
        return cls(pa.schema(map(schema.field, names)), nullable, empty_index)

    def frame(self, block: Block) -> pd.DataFrame:
        """With the index of the frame that the steps began with, unless its levels have become columns."""
        frame = pd.DataFrame({field.name: self._series(block, field) for field in self.schema}, copy=False)
        return frame if any(self.empty_index.names) else frame.set_axis(self._index(block))

    def _index(self, block: Block) -> pd.Index:
        return index_of(block, list(self.empty_index.names)) if len(block) else self.empty_index

    def _series(self, block: Block, field: Any) -> pd.Series:
        values = block[field.name] if len(block) else pa.nulls(0)
        if pa.types.is_null(values.type):
            values = pa.nulls(len(values), field.type)
        values = values if values.type == field.type else values.cast(field.type, safe=False)
        if pa.types.is_null(field.type):
            return pd.Series(np.full(len(values), np.nan))
        if pa.types.is_string(field.type) or pa.types.is_large_string(field.type):
            return values.to_pandas()
        if field.name in self.nullable and (pa.types.is_integer(field.type) or pa.types.is_boolean(field.type)):
            return from_arrow(values).astype(from_arrow(pa.nulls(1, field.type)).dtype)
        return from_arrow(values)

    def columns(self) -> dict[str, Column]:
        """With no rows, but with their notes and labels."""
        return ArrowSource(pa.table([pa.nulls(0, each.type) for each in self.schema], schema=self.schema)).read(
            self.schema.names
        )


def _types_and_gaps(block: Block) -> list[tuple[Any, list[str], int]]:
    return [(block.schema, [name for name in block.column_names if block[name].null_count], len(block))]


@dataclass(frozen=True)
class Whole:
    """All of a table's columns: computed once, kept, and with their rows in order."""

    blocks: Blocks
    layout: Layout

    def frames(self, description: str) -> Iterator[pd.DataFrame]:
        return map(self.layout.frame, self.blocks.one_by_one(description))


def as_dask_frame(table: Table) -> Any:
    """With its panel and counts, as `Table.to_frame` gives them."""
    if not getattr(table.source, "is_partitioned", False):
        with dask.config.set({"dataframe.convert-string": False}):
            return dask.dataframe.from_pandas(table.to_frame(), len(table) // reading.BLOCK_ROWS + 1, sort=False)
    whole = PreparedSource.of(table.source).whole
    as_frame = functools.partial(_as_frame, whole.layout, table.attrs(whole.layout.columns()))
    return whole.blocks.frame(as_frame, as_frame(whole.blocks.head(1)).iloc[:0])


def _as_frame(layout: Layout, attrs: dict[str, Any], block: Block) -> pd.DataFrame:
    frame = layout.frame(block)
    frame.attrs = attrs
    return frame
