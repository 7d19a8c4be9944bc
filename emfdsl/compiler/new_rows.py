"""New data, evaluated as the data that a model was fitted on was."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from emfdsl.compiler.sample import Sample
from emfdsl.data.conforming import Conformed, extends_order
from emfdsl.data.source import Column
from emfdsl.data.table import Table
from emfdsl.errors import DataError, listed
from emfdsl.expressions.records import reach_of, uses_clock
from emfdsl.expressions.scope import Scope
from emfdsl.language.effects import Grouping
from emfdsl.language.nodes import Name, Node
from emfdsl.numerics.jit import Rows


def new_rows(fitted: Scope, table: Table, nodes: Sequence[Node]) -> Sample:
    """The table's rows, for evaluating `nodes`. Their lags reach back into the fitted table."""
    keys = fitted.panel_keys if any(map(uses_clock, nodes)) else ()
    needed = [name for name in dict.fromkeys(_of_own_period([*nodes, *keys])) if name in fitted.table]
    if absent := [f"`{name}`" for name in needed if name not in table]:
        raise DataError(f"The new data has no {listed(absent)}.", hint=f"It needs {listed(needed, most=30)}.")
    table = table.read_like(fitted.table)
    table.load(needed)
    table = Table(Conformed(table, fitted.table), like=table)
    scope = fitted.on(table)
    if not keys:
        return Sample(scope)
    grouping = Grouping(keys)
    cells, own = fitted.codes(grouping), fitted.codes_of(scope, grouping)
    passed_over, twins = fitted.panel("A lag").passed_over, np.full(cells.count + 1, -1)
    earlier = np.flatnonzero((cells.values >= 0) & (True if passed_over is None else ~passed_over))
    twins[cells.values[earlier]] = earlier
    twins, history = twins[own], earlier[~np.isin(cells.values[earlier], own)]
    return Sample(fitted.on(Table(_WithHistory(table, fitted.table, twins, history))), np.arange(len(table)))


def _of_own_period(nodes: Iterable[Node]) -> Iterable[str]:
    for node in nodes:
        if isinstance(node, Name):
            yield node.name
        elif (reach := reach_of(node))[0] <= 0 <= reach[1]:
            yield from _of_own_period(node.children)


class _WithHistory:
    """The new rows, then the old ones that they do not replace. A column that they lack is their twins'."""

    def __init__(self, new: Table, old: Table, twins: Rows, history: Rows) -> None:
        self._new, self._old, self._twins, self._history = new, old, twins, history
        self.names = old.names

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        return {name: Column(self._stacked(name)) for name in names}

    def _stacked(self, name: str) -> pd.Series:
        old = self._old.column(name).values.reset_index(drop=True)
        new = self._new.column(name).values if name in self._new else old.reindex(self._twins)
        if extends_order(new, old):
            old = old.astype(new.dtype)
        return pd.concat([new, old.take(self._history)], ignore_index=True)
