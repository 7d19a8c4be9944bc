"""Data by name, as Python, the command line, config files and the shell give it: `h15.csv, header(6)`."""

import os
import re
from pathlib import Path

from emfdsl import datasets
from emfdsl.data.files import ReadOptions, open_file
from emfdsl.data.table import Table
from emfdsl.errors import DataError, listed, suggestion


def data_named(text: str, folder: Path = Path()) -> object:
    """A file, relative to `folder` and with any read options after a comma, or else the example table of that name."""
    name, written = name_and_options(text, folder)
    path, options = _path_of(name, folder), ReadOptions.parse(written)
    if name in datasets.NAMES and not path.is_file():
        if options.given:
            raise DataError(f"`{name}` is an example table, and only a file takes read options.", hint="Remove them.")
        return datasets.load(name)
    if name.isidentifier() and not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a long name)
        files = sorted(each.name for each in folder.glob(f"{name}.*"))
        hint = f"Did you mean {listed(files)}?" if files else suggestion(name, datasets.NAMES, "example tables")
        raise DataError(f"`{name}` is neither a file nor an example table.", hint=hint)
    return Table(open_file(path, options), is_original=True) if options.given else path


def name_and_options(text: str, folder: Path = Path()) -> tuple[str, str]:
    """The name of a file, which may itself hold commas, and the text of its read options."""
    commas = [at for at, character in enumerate(text) if character == ","]
    splits = [(_unquoted(text[:at].strip()), text[at + 1 :].strip()) for at in commas]
    for name, options in [(text, ""), *splits[::-1]]:
        if name and os.path.lexists(_path_of(name, folder)):
            return name, options
    # A sheet, an example or a file that is missing: the options are known by their form.
    for name, options in splits:
        if re.match(r"\w+\(", options) and options.endswith(")"):
            return name, options
    return text, ""


def _unquoted(name: str) -> str:
    return name[1:-1] if len(name) > 1 and name[0] == name[-1] in "\"'" else name


def _path_of(name: str, folder: Path) -> Path:
    return folder / Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises on an unknown user)
