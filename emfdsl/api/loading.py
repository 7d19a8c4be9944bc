"""Data by name, as the command line, config files and the shell give it."""

import os
from pathlib import Path

from emfdsl import datasets
from emfdsl.errors import DataError, listed, suggestion


def data_named(name: str, folder: Path = Path()) -> object:
    """A file, relative to `folder`, or else the example table of that name."""
    path = folder / Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises on an unknown user)
    if name in datasets.NAMES and not path.is_file():
        return datasets.load(name)
    if name.isidentifier() and not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a long name)
        files = sorted(each.name for each in folder.glob(f"{name}.*"))
        mend = f"Did you mean {listed(files)}?" if files else suggestion(name, datasets.NAMES, "example tables")
        raise DataError(f"`{name}` is neither a file nor an example table.", mend=mend)
    return path
