"""Files are named without their folders in whatever is written for others: a folder tells of its owner's machine."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from emfdsl.data.files import SUFFIXES as DATA_SUFFIXES
from emfdsl.report.saving import FIGURE_SUFFIXES
from emfdsl.report.tables import SUFFIXES as TABLE_SUFFIXES

_DELIMITERS = r"""\s"'`=,()\[\]{}<>"""
_PLAIN_PART = rf"[^{_DELIMITERS}/\\]+"
_ROOT = re.compile(r"/|~\w*[/\\]|[A-Za-z]:[/\\]|\.\.?[/\\]|file:")
_WEB_ADDRESS = re.compile(r"(?!file:)[a-z]{2,}://")
_SUFFIXES = (*DATA_SUFFIXES, *TABLE_SUFFIXES, *FIGURE_SUFFIXES, ".json", ".htm", ".toml", ".yaml", ".yml")
_FILE_ENDING = re.compile(rf"(?:{'|'.join(map(re.escape, _SUFFIXES))})\b", re.IGNORECASE)


class FolderRemover:
    """Removes the folders from the paths in a text.

    A slash may also divide, as in `debt/assets`, so a path is what starts at a root, has a file's ending, or ends like
    one of the `known` paths. Those also show which spaces belong to a folder's name.
    """

    def __init__(self, known: Iterable[Path]) -> None:
        paths = {spelling for path in known for spelling in (path.absolute(), Path(os.path.realpath(path)))}
        home = Path(os.path.expanduser("~"))  # noqa: PTH111 (Path.home raises if there is none)
        self._endings = {(path.parent.name, path.name) for path in paths}
        self._folders = {part for path in paths for part in path.parent.parts} | set(home.parts)
        names = self._folders | {path.name for path in paths}
        with_spaces = sorted((name for name in names if re.search(f"[{_DELIMITERS}]", name)), key=len, reverse=True)
        part = "|".join([*map(re.escape, with_spaces), _PLAIN_PART])
        self._path = re.compile(rf"(?<![^{_DELIMITERS}])[/\\]*(?:(?P<parent>{part})[/\\]+)+(?P<name>{part})")

    def from_text(self, text: str) -> str:
        return self._path.sub(self._shortened, text) if "/" in text or "\\" in text else text

    def from_json(self, value: Any) -> Any:
        if isinstance(value, dict):
            keys = list(map(self.from_text, value))
            if len(set(keys)) < len(keys):  # only their folders told them apart
                keys = [f"{key} ({number})" for number, key in enumerate(keys, 1)]
            return dict(zip(keys, map(self.from_json, value.values()), strict=True))
        if isinstance(value, list):
            return list(map(self.from_json, value))
        return self.from_text(value) if isinstance(value, str) else value

    def _shortened(self, found: re.Match[str]) -> str:
        name = found["name"].rstrip(".:;")
        if _WEB_ADDRESS.match(found[0]):
            return found[0]
        if _FILE_ENDING.search(name) or (found["parent"], name) in self._endings:
            return found["name"]
        if _ROOT.match(found[0]):
            return "…" if name in self._folders else found["name"]
        return found[0]
