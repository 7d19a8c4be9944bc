"""An outcome within groups: their means, and the picture of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from emfdsl.compiler.sample import Sample
from emfdsl.inference.tests import critical_value
from emfdsl.language.nodes import Node
from emfdsl.language.terms import Grouping
from emfdsl.numerics.jit import Array, Floats
from emfdsl.results.charts import Series

_MOST_POINTS = 1000


@dataclass(frozen=True)
class Groups:
    names: list[str]
    codes: Array  # each value's group
    values: Floats

    @classmethod
    def of(cls, sample: Sample, outcome: Node, factors: Sequence[Node]) -> "Groups":
        """One for each combination of the factors' levels that has rows."""
        grouping = Grouping(tuple(factors))
        return cls(sample.level_names(grouping), sample.codes(grouping).values, sample.numbers(outcome))

    @classmethod
    def lone(cls, name: str, values: Floats) -> "Groups":
        return cls([name], np.zeros(len(values), int), values)

    def moments(self) -> pd.DataFrame:
        """Each group's n, mean and sd."""
        found = pd.Series(self.values).groupby(self.codes).agg(["size", "mean", "std"])
        return pd.DataFrame(found.to_numpy(), self.names, ["n", "mean", "sd"]).astype({"n": int})

    def table(self, level: float) -> pd.DataFrame:
        """With each mean's error and interval, from its own group's spread."""
        table = self.moments()
        errors = table["sd"] / np.sqrt(table["n"])
        reach = errors * [critical_value(level, size - 1) for size in table["n"]]
        return table.assign(se=errors, lower=table["mean"] - reach, upper=table["mean"] + reach)

    def reversed(self) -> "Groups":
        return Groups(self.names[::-1], len(self.names) - 1 - self.codes, self.values)

    def cloud(self) -> list[Series]:
        """The values, unless they are so many that their range would dwarf the means' intervals."""
        if len(self.values) > _MOST_POINTS:
            return []
        return [Series("cloud", np.array(self.names)[self.codes], self.values, colour=-1)]


def dots(table: pd.DataFrame, label: str = "", colour: int = 0) -> Series:
    """The means in a table of groups, with their intervals if it has them."""
    means, lower, upper = table.reindex(columns=["mean", "lower", "upper"]).to_numpy().T
    return Series("dots", list(table.index), means, lower, upper, label=label, colour=colour)
