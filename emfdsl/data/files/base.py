"""What every reader shares: column names, the check that the file is unchanged, and failures as DataErrors."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from emfdsl.data.safeguards import protect
from emfdsl.data.source import Column
from emfdsl.errors import DataError, EmfError, suggestion


class FileSource(ABC):
    """A `Source` that holds no open file between reads, and so can be pickled."""

    kind: ClassVar[str]  # completes "cannot be read as ..."

    def __init__(self, path: Path) -> None:
        self.path = path
        with self.explaining_failures():
            self._stamps = self._current_stamps()
            protect(file for file, _, _ in self._stamps)
            if not any(size for _, size, _ in self._stamps):
                raise DataError(f"{path.name} is empty.", hint="Export or download it again.")
            self.names: Sequence[str] = _distinct(self._read_header())
        self._positions = {name: position for position, name in enumerate(self.names)}

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        for name in names:
            if name not in self._positions:
                raise DataError(
                    f"{self.path.name} has no column `{name}`.", hint=suggestion(name, self.names, "columns")
                )
        positions = {name: self._positions[name] for name in names}
        if not positions:
            return {}
        with self.explaining_failures():
            self._require_unchanged()
            columns = self._read_columns(list(positions.values()))
            self._require_unchanged()
        return dict(zip(positions, columns, strict=True))

    @abstractmethod
    def _read_header(self) -> Sequence[str]:
        """The columns' names as written, blank and repeated ones too."""

    @abstractmethod
    def _read_columns(self, positions: list[int]) -> list[Column]: ...

    def _files(self) -> list[Path]:
        return [self.path]

    def _current_stamps(self) -> list[tuple[Path, int, int]]:
        return [(file, (status := file.stat()).st_size, status.st_mtime_ns) for file in self._files()]

    def _require_unchanged(self) -> None:
        if not self.path.exists() or self._current_stamps() != self._stamps:
            raise DataError(f"{self.path.name} has changed on disk since it was opened.", hint="Load it again.")

    @contextmanager
    def explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except (EmfError, ImportError, KeyboardInterrupt, SystemExit):
            raise
        except MemoryError as error:
            cause = f"{self.path.name} is too large for this machine's memory, or is damaged and claims to be."
            raise DataError(
                cause, hint="Check that it is complete. Large data can be a folder of Parquet files."
            ) from error
        except PermissionError as error:
            raise DataError(
                f"{self.path} cannot be opened: permission is denied.",
                hint="Check its permissions, and close any program that has it open.",
            ) from error
        except BaseException as error:  # parsers raise anything on a damaged file; a panic in Rust is no Exception
            raise DataError(
                f"{self.path.name} cannot be read as {self.kind}: {str(error).rstrip('.')}.",
                hint="Check that the file is complete, and that its ending matches its format.",
            ) from error


def _distinct(header: Sequence[str]) -> tuple[str, ...]:
    """Trimmed names; a blank third one becomes `column3`, and a second `ret` becomes `ret_2`."""
    written = [unicodedata.normalize("NFC", " ".join(name.split())) for name in header]
    reserved = set(written)
    names: dict[str, None] = {}
    for position, given in enumerate(written, 1):
        name = stem = given or f"column{position}"
        copy = 1
        while name in names or (name != given and name in reserved):
            copy += 1
            name = f"{stem}_{copy}"
        names[name] = None
    return tuple(names)
