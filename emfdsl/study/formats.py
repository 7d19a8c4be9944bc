"""TOML and YAML, as people save them, to entries."""

import functools
import re
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from emfdsl.data.decoding import as_utf8, not_text
from emfdsl.errors import EmfError, Span
from emfdsl.language.comments import crossings
from emfdsl.study.entries import BACKSLASHES, Document, Entry, Keys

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
