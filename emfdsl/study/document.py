"""A config file's values, read from TOML or YAML as people save them. Each knows its line, and reports there."""

import functools
import re
import tomllib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from emfdsl.data.files.text import as_utf8, not_text
from emfdsl.data.table import name_and_options
from emfdsl.errors import EmfError, Span, counted, listed, suggestion
from emfdsl.language.parser import crossings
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
    excerpt_of: tuple[str, int] | None = None  # the longer text that the keys lead to, and this one's line in it

    @property
    def name(self) -> str:
        return next((key for key in reversed(self.keys) if isinstance(key, str)), self.document.path.name)

    @property
    def line(self) -> int:
        first = self.document.line_of(self.keys) if self.document.line_of else 1
        if not self.excerpt_of:
            return first
        # Quoting and escapes may shift the text's lines in the file, so this one is sought among those like it.
        whole, own = self.excerpt_of
        start, lines = self.value.partition("\n")[0].strip(), self.document.text.split("\n")[first - 1 :]
        earlier = sum(start in line for line in whole.split("\n")[: own - 1])
        found = [number for number, line in enumerate(lines, first) if start in line]
        return found[earlier] if earlier < len(found) else first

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


if TYPE_CHECKING:
    import yaml

_MOST_VALUES, _MOST_LEVELS = 50_000, 20
_MARK = "place-sought-by-emfdsl"
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][-+]?\d+)?")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_PROSE = {"labels", "title", "notes"}


def read_document(path: Path) -> Entry:
    reader = {".toml": _toml, ".yaml": _yaml, ".yml": _yaml}.get(path.suffix.lower())
    if reader is None:
        raise EmfError(f"{path} is not a config file.", hint="Its name ends in .toml, .yaml or .yml.")
    try:
        return reader(path, _text_of(path))
    except OSError as error:
        raise EmfError(f"{path} cannot be read: {error.strerror}.") from error
    except RecursionError:
        raise EmfError(f"{path} is nested too deeply.") from None


def _text_of(path: Path) -> str:
    text = as_utf8(path.read_bytes(), path).decode()
    if "\0" in text:
        raise not_text(path)
    return re.sub(r"\r+\n?", "\n", text)


def _syntax_error(path: Path, text: str, line: int, column: int, cause: str, hint: str) -> EmfError:
    written = "".join(text.split("\n")[line - 1 : line])
    if written.startswith("```"):
        hint = "Remove the Markdown fences, the lines that start with ```."
    elif "\\" in written and '"' in written:
        hint = BACKSLASHES
    elif re.search("[“”‘’]", written):
        hint = "Use straight quotes, not a word processor's curly ones."
    elif place := re.search("[:=]\xa0|\xa0=|^ *\xa0", text, re.MULTILINE):  # YAML notices only on a later line
        number = text.count("\n", 0, place.start()) + 1
        hint = f"Line {number} has a non-breaking space. Type a plain one in its place."
    return EmfError(f"{path}:{line}: {cause}.", Span(written, column, column + 1) if written else None, hint)


def _toml(path: Path, text: str) -> Entry:
    try:
        values = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        cause, _, place = str(error).partition(" (at ")
        line, column = map(int, re.findall(r"\d+", place) or (text.rstrip().count("\n") + 1, 1))
        hint = "Text goes in quotes, and so does a key with spaces or signs."
        if re.search("overwrite|twice|Duplicate", cause):
            cause, hint = "this key is given twice", "Remove or rename one of them."
        raise _syntax_error(path, text, line, column - 1, f"This is not valid TOML: {cause}", hint) from None
    return Entry(Document(path, text, functools.cache(functools.partial(_toml_line, text))), values)


def _toml_line(text: str, keys: Keys) -> int:
    """No TOML parser keeps positions, but tomlkit keeps the layout: mark the value, and see where it is printed."""
    import tomlkit
    from tomlkit.items import Table

    if not keys:
        return 1
    item: Any = tomlkit.parse(text)
    document = item
    for key in keys:
        parent, item = item, item[key]
    while isinstance(item, dict | list) and item and not (isinstance(item, Table) and not item.is_super_table()):
        key = next(iter(item)) if isinstance(item, dict) else 0
        parent, item = item, item[key]
    if isinstance(item, Table):
        item.comment(_MARK)
    else:
        parent[key] = _MARK
    return document.as_string().partition(_MARK)[0].count("\n") + 1


def _yaml(path: Path, text: str) -> Entry:
    import yaml

    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line, column = (mark.line + 1, mark.column) if mark else (1, 0)
        hint = "Indent with spaces, and put quotes around a value that holds `: ` or starts with a sign such as @ or `."
        raise _syntax_error(path, text, line, column, f"This is not valid YAML: {error.problem}", hint) from None
    except yaml.YAMLError as error:
        raise EmfError(f"{path} is not valid YAML: {str(error).splitlines()[0]}.") from None
    reader = _YamlReader(path, text)
    return Entry(reader.document, reader.value(root, ()) if root else {})


class _YamlReader:
    """Builds values itself, as YAML's own rules turn `no` and `on` into booleans and let a repeated key win."""

    def __init__(self, path: Path, text: str) -> None:
        self._lines: dict[Keys, int] = {(): 1}
        self._count = 0
        self.document = Document(path, text, self._lines.__getitem__)

    def value(self, node: "yaml.Node", keys: Keys) -> object:
        self._lines.setdefault(keys, node.start_mark.line + 1)
        self._spend(len(keys))
        if not node.tag.startswith("tag:yaml.org,2002:") or "python" in node.tag:
            self._refuse(node, f"YAML reads `{node.tag}` as a tag.", "Put the value in quotes.")
        if isinstance(node.value, str):
            return self._scalar(node, keys)
        if node.tag.endswith(":map"):
            values = {}
            for name, (key, value) in self._pairs(node, len(keys)).items():
                self._lines[(*keys, name)] = key.start_mark.line + 1
                values[name] = self.value(value, (*keys, name))
            return values
        items = [item for item in node.value if not isinstance(item, tuple)]
        return [self.value(item, (*keys, index)) for index, item in enumerate(items)]

    def _pairs(self, node: "yaml.Node", depth: int) -> dict[str, tuple["yaml.Node", "yaml.Node"]]:
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            self._spend(depth)
            if key.value == "<<" and value.tag.endswith(":map"):
                merged |= self._pairs(value, depth + 1)
            elif not isinstance(key.value, str):
                self._refuse(key, "A key should be text.", "Put it in quotes.")
            elif key.value in own:
                self._refuse(key, f"The key `{key.value}` is given twice.", "Remove or rename one of them.")
            else:
                own[key.value] = (key, value)
        return merged | own

    def _scalar(self, node: Any, keys: Keys) -> object:
        text: str = node.value
        if node.style:
            return text
        is_prose = bool(_PROSE.intersection(keys))
        comment = re.compile(r" +#(\S?)").match(self.document.text, node.end_mark.index)
        if comment and text and ((is_prose and comment[1]) or text.count('"') % 2 or text.count("`") % 2):
            self._refuse(node, f"YAML takes the `#` after `{text}` for a comment.", "Put the value in quotes.")
        if is_prose and text:
            return text
        if number := _NUMBER.fullmatch(text):
            return float(text) if number[2] or number[3] else int(text)
        if text.lower() in _WORDS:
            return _WORDS[text.lower()]
        is_terms = len(keys) == 2 and keys[0] in ("define", "columns") and not text[:1].isdigit()
        if is_terms or ("~" in text and "models" in keys[:1] and (len(keys) == 2 or keys[-1] == "spec")):
            # YAML would drop the `# z` of `y ~ x # z`, which only the columns can tell from a comment.
            whole = text + self.document.text[node.end_mark.index :].partition("\n")[0].rstrip()
            if comment and any(crossings(whole)):
                return whole
        return text

    def _spend(self, depth: int) -> None:
        self._count += 1
        if self._count > _MOST_VALUES or depth > _MOST_LEVELS:
            raise EmfError(
                f"{self.document.path} holds over {_MOST_VALUES:,} values or {_MOST_LEVELS} levels.",
                hint="Use fewer aliases within aliases.",
            )

    def _refuse(self, node: "yaml.Node", cause: str, hint: str) -> None:
        line = node.start_mark.line + 1
        self.document.problems.append((line, f"{self.document.path}:{line}: {cause}\n{hint}"))
