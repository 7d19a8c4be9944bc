"""Example tables, each with its panel declared: `emf.datasets.load("grunfeld")`."""

import textwrap
from importlib import resources

import pandas as pd

from emfdsl.datasets.catalogue import CATALOGUE, Dataset
from emfdsl.errors import DataError, suggestion

__all__ = ["NAMES", "describe", "load"]

NAMES = tuple(CATALOGUE)


def load(name: str) -> pd.DataFrame:
    """A fresh copy of an example table. `attrs["panel"]` is its (entity, time), or (time,) for a lone series."""
    dataset = _find(name)
    if dataset.simulate:
        table = dataset.simulate()
    else:
        with resources.files(__name__).joinpath(f"{name}.csv").open(encoding="utf-8") as file:
            table = pd.read_csv(file, parse_dates=list(dataset.dates))
    if dataset.panel:
        table.attrs["panel"] = dataset.panel
    return table


def describe(name: str) -> str:
    """What an example table is, what its columns hold, and whom to credit."""
    dataset = _find(name)
    width = max(map(len, dataset.columns))
    columns = "\n".join(f"  {column:{width}}  {meaning}" for column, meaning in dataset.columns.items())
    return "\n\n".join([textwrap.dedent(dataset.description).strip(), columns, textwrap.fill(dataset.credit, 100)])


def _find(name: str) -> Dataset:
    if name not in NAMES:
        raise DataError(f"There is no example table `{name}`.", hint=suggestion(str(name), NAMES, "example tables"))
    return CATALOGUE[name]
