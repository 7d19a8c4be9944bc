"""What estimators declare by name as they are imported, which they are only once something asks for them."""

from collections.abc import Callable, Iterator, MutableMapping
from typing import TypeVar

_T = TypeVar("_T")


class Registry(MutableMapping[str, _T]):
    """In alphabetical order. It calls `complete` before it lists its names, or says that it lacks one."""

    def __init__(self) -> None:
        self._entries: dict[str, _T] = {}
        self.complete: Callable[[], None] = lambda: None

    def __getitem__(self, name: str) -> _T:
        if name not in self._entries:
            self.complete()
        return self._entries[name]

    def __setitem__(self, name: str, entry: _T) -> None:
        self._entries[name] = entry

    def __delitem__(self, name: str) -> None:
        del self._entries[name]

    def __iter__(self) -> Iterator[str]:
        self.complete()
        return iter(sorted(self._entries))

    def __len__(self) -> int:
        self.complete()
        return len(self._entries)
