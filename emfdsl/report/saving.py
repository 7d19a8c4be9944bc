"""Writing a file whole or not at all, and never over an input."""

import os
import secrets
import shutil
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path

from emfdsl.data.files import refuse_overwriting
from emfdsl.data.resources import is_one_file, remove_temporary, track_temporary
from emfdsl.errors import EmfError

FIGURE_SUFFIXES = (".png", ".pdf", ".svg", ".eps", ".jpg")  # here, so that knowing them does not import matplotlib


def as_path(given: object) -> Path:
    """A user's path, with `~` expanded."""
    if not isinstance(given, str | os.PathLike) or "\0" in str(given):
        raise EmfError(f"{given!r} is not a path.", hint="Give a file's name as text.")
    try:
        return Path(given).expanduser()
    except RuntimeError:
        raise EmfError(f"{given} names a home folder that does not exist.", hint="Check the path.") from None


def real_path(given: object) -> Path:
    """With its links followed. `Path.resolve` would raise on a loop of them."""
    return Path(os.path.realpath(as_path(given)))


def same_file(first: Path, second: Path) -> bool:
    """Names that differ only in case count as one, as they are on Windows and macOS."""
    if len({unicodedata.normalize("NFC", os.path.realpath(path)).casefold() for path in (first, second)}) == 1:
        return True
    return is_one_file(first, second)


def input_at(path: Path, inputs: Iterable[Path]) -> Path | None:
    """The input that a write to `path` would change: the same file, or a folder that holds it."""
    real = real_path(path)
    return next((each for each in inputs for place in (real, *real.parents) if same_file(place, each)), None)


def write_atomically(
    path: str | os.PathLike[str], content: str | bytes | Callable[[Path], None], spares_frames: bool = True
) -> Path:
    """Make any missing folders and replace the file in one step, so that a failure leaves the old one.

    `content` may be a function that writes to a path.
    Everything that is saved goes through here, so no file that this process has read as data is ever replaced.
    With `spares_frames`, nor is one that has the columns of a frame that was given.
    """
    target = real_path(path)
    refuse_overwriting(target, spares_frames)
    if os.path.lexists(target) and not os.access(target, os.W_OK):  # renaming asks only for the folder's permission
        raise EmfError(f"{path} is read-only.", hint="Choose another name, or allow the file to be written.")
    draft = target.with_name(f".{secrets.token_hex(6)}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        track_temporary(draft)
        try:
            if callable(content):
                content(draft)
            else:
                draft.write_bytes(content.encode() if isinstance(content, str) else content)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            remove_temporary(draft)
    except OSError as error:
        hint = "Check the folder and its permissions, and close any program that has the file open."
        raise EmfError(f"{path} cannot be written: {error.strerror or error}.", hint=hint) from error
    return target
