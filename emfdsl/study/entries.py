"""A config file's values, each of which knows its line, and the problems found among them."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from emfdsl.api.loading import name_and_options
from emfdsl.errors import EmfError, counted, listed, suggestion
from emfdsl.report.saving import as_path

Keys = tuple[str | int, ...]  # the way from the top of the file to a value

_KINDS = {str: "text", bool: "true or false", int: "a whole number", float: "a number", list: "a list", dict: "a table"}
_ESCAPES = {ord(character): f"\\{letter}" for character, letter in zip("\a\b\v\f\r\x1b", "abvfre", strict=True)}
BACKSLASHES = "Within double quotes a backslash starts an escape. Use single quotes, or forward slashes in a path."


@dataclass
class Document:
    """A config file. The shell's study has one with no lines, whose problems are raised as they are met."""

    path: Path = Path("study.toml")
    text: str = ""
    line_of: Callable[[Keys], int] | None = None
    problems: list[tuple[int, str]] = field(default_factory=list)

    @property
    def folder(self) -> Path:
        """Where its paths start from."""
        return self.path.parent.absolute()

    def raise_problems(self) -> None:
        if messages := [message for _, message in sorted(dict.fromkeys(self.problems), key=lambda each: each[0])]:
            total = [f"{counted(len(messages), 'error')} in {self.path}."] if len(messages) > 1 else []
            raise EmfError("\n\n".join([*messages, *total]))


@dataclass(frozen=True, eq=False)
class Entry:
    """A value. Its readers record what is wrong and return what they can, so that one pass finds every problem."""

    document: Document
    value: Any
    keys: Keys = ()
    is_excerpt: bool = False  # whether it is one line of the longer text that the keys lead to

    @property
    def name(self) -> str:
        return next((key for key in reversed(self.keys) if isinstance(key, str)), self.document.path.name)

    @property
    def line(self) -> int:
        first = self.document.line_of(self.keys) if self.document.line_of else 1
        if not self.is_excerpt:
            return first
        start, lines = self.value.partition("\n")[0].strip(), self.document.text.split("\n")[first - 1 :]
        return next((number for number, line in enumerate(lines, first) if start in line), first)

    def locating(self, error: EmfError) -> str:
        return f"{self.document.path}:{self.line}: {error}"

    def report(self, error: EmfError) -> None:
        if self.document.line_of is None:
            raise error
        self.document.problems.append((self.line, self.locating(error)))

    def refuse(self, cause: str, hint: str = "") -> None:
        self.report(EmfError(cause, hint=hint))

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except EmfError as error:
            self.report(error)

    def holds(self, *kinds: type) -> bool:
        if type(self.value) in kinds:
            return True
        found = "empty" if self.value is None else _KINDS.get(type(self.value), "a date")
        hint = (
            "Put it in quotes; in YAML, an unquoted `#` starts a comment."
            if self.value is None
            else "Put it in quotes."
        )
        wanted = " or ".join(_KINDS[kind] for kind in kinds)
        self.refuse(f"`{self.name}` should be {wanted}, but is {found}.", hint if kinds == (str,) else "")
        return False

    def prose(self) -> str:
        """Text for readers, which may be blank: a column can go without a heading."""
        if not self.holds(str):
            return ""
        if (spelt := self.value.translate(_ESCAPES)) != self.value:
            self.refuse(f"`{spelt}` holds a control character.", BACKSLASHES)
            return ""
        return self.value.strip()

    def text(self) -> str:
        if isinstance(self.value, str) and not self.value.strip():
            self.refuse(f"`{self.name}` is empty.")
            return ""
        return self.prose()

    def file(self) -> str:
        """A path, which Windows users write with backslashes."""
        if (text := self.text()).translate(dict.fromkeys(range(32))) != text:
            self.refuse(f"The path {text!r} holds a control character.", BACKSLASHES)
            return ""
        with self.reporting():
            options = name_and_options(text, self.document.folder)[1]  # whose backslashes stay, as in missing("\N")
            as_path(text := text.removesuffix(options).replace("\\", "/") + options)
            return text
        return ""

    def choice(self, *choices: str) -> str:
        if (text := self.text()) and text not in choices:
            self.refuse(f"`{self.name}` cannot be `{text}`.", suggestion(text, choices, "choices"))
        return text

    def items(self) -> list["Entry"]:
        """A list's items; a lone value stands for a list of one."""
        if not isinstance(self.value, list):
            return [self]
        return [Entry(self.document, item, (*self.keys, index)) for index, item in enumerate(self.value)]

    def texts(self) -> list[str]:
        return [text for item in self.items() if (text := item.text())]

    def labels(self) -> dict[str, str]:
        labels: dict[str, str] = {}
        for name, label in self.table().items():
            if isinstance(label.value, dict):  # TOML reads the key `Sepal.Length` as a table within a table
                labels |= {f"{name}.{rest}": text for rest, text in label.labels().items()}
            else:
                labels[name] = label.prose()
        return labels

    def table(self, known: Collection[str] | None = None, required: Collection[str] = ()) -> dict[str, "Entry"]:
        if not self.holds(dict):
            return {}
        entries = {key: Entry(self.document, value, (*self.keys, key)) for key, value in self.value.items()}
        unknown = [key for key in entries if known is not None and key not in known]
        for key in unknown:
            within = f" in `{self.name}`" if self.keys else ""
            entries.pop(key).refuse(f"There is no key `{key}`{within}.", suggestion(key, known or (), "keys"))
        if missing := [f"`{key}`" for key in required if key not in entries]:
            self.refuse(f"`{self.name}` needs {listed(missing)}.")
        return entries
