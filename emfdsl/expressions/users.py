"""Calling the functions that a user passed as `functions=`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from emfdsl.data.columns import Labels
from emfdsl.data.table import as_table
from emfdsl.errors import DataError
from emfdsl.expressions.values import Basis, Factor, Value, as_labels, as_numbers
from emfdsl.language.arguments import constant
from emfdsl.language.nodes import Call, Keyword, List, Name, Node


def call_users_function(
    function: Callable[..., Any], node: Call, evaluate: Callable[[Node], Value], index: pd.Index
) -> Value:
    """Columns go in as copies, on the table's index; one value comes back for each row, in one column or several."""
    positional = [_argument(each, evaluate, index) for each in node.operands if not isinstance(each, Keyword)]
    named = {each.name: _argument(each.value, evaluate, index) for each in node.operands if isinstance(each, Keyword)}
    try:
        returned = function(*positional, **named)
    except Exception as error:
        raise DataError(f"Your function `{node.name}` raised {type(error).__name__}: {error}", node.span) from error
    rows = len(index)
    if np.ndim(returned) not in (1, 2) or len(returned) != rows:
        cause = f"Your function `{node.name}` returned shape {np.shape(returned)} for {rows:,} rows."
        raise DataError(cause, node.span, "It must return one value for each row.")
    frame = pd.DataFrame(returned)
    is_positional = isinstance(frame.index, pd.RangeIndex) and frame.index.equals(pd.RangeIndex(rows))
    if not is_positional and not frame.index.equals(index):
        if not (index.is_unique and frame.index.is_unique and frame.index.isin(index).all()):
            cause = f"Your function `{node.name}` returned rows under another index than it was given."
            raise DataError(cause, node.span, "Keep the index, or return an array in the rows' order.")
        frame = frame.reindex(index)
    table = as_table(frame.set_axis(range(frame.shape[1]), axis=1).reset_index(drop=True))
    if len(table.names) == 1:
        return table.numbers("0") if table.is_numeric("0") else table.labels("0")
    if not all(map(table.is_numeric, table.names)):
        raise DataError(f"Your function `{node.name}` returned several columns, not all of numbers.", node.span)
    return Basis([table.numbers(name) for name in table.names])


def _argument(node: Node, evaluate: Callable[[Node], Value], index: pd.Index) -> object:
    if isinstance(node, List):
        return [_argument(element, evaluate, index) for element in node.operands]
    if not isinstance(node, Name) and (literal := constant(node)) is not None:
        return int(literal) if isinstance(literal, float) and literal.is_integer() else literal
    if isinstance(value := evaluate(node), Labels | Factor):
        return as_labels(value, node, len(index)).series().set_axis(index)
    return pd.Series(as_numbers(value, node), index, copy=True)
