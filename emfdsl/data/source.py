"""What a table in memory or in a file must offer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import pandas as pd


@dataclass(frozen=True)
class Column:
    """One column, with what its reader learnt about it."""

    values: pd.Series
    notes: tuple[str, ...] = ()  # shown with each result that uses the column
    value_labels: Mapping[float, str] = field(default_factory=dict)  # name the levels of a numeric column
    # Set on text that is nearly numbers or dates. It may still identify groups; any other use raises this.
    fault: str = ""
    uses_codes: bool = False  # whether `NA` or -99 is missing in this column, and so in new rows of it


class Source(Protocol):
    """Named columns of one length, read when asked for. A source can be pickled."""

    @property
    def names(self) -> Sequence[str]: ...

    def read(self, names: Sequence[str]) -> dict[str, Column]: ...
