"""Read options: what a user says of a file, which overrides every guess."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any

from emfdsl.errors import SpecError, suggestion
from emfdsl.language.arguments import as_integer, as_name, bind, constant, elements
from emfdsl.language.nodes import Call, Keyword, Name, Node, Number, String
from emfdsl.language.parser import parse_read_options

USAGE = {
    "header": "header(6)",
    "table": "table(2)",
    "missing": 'missing("ND", -99)',
    "text": "text(cusip, sic)",
    "dates": 'dates(maturity="%m/%d/%y")',
    "pivot": "pivot(2060)",
    "encoding": 'encoding("gbk")',
    "separator": 'separator(";")',
    "decimal": 'decimal(",")',
}
_LISTS = ("missing", "text", "dates")
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """Each is false unless it was given."""

    header: int = 0  # the line of the names, from 1
    table: int = 0
    missing: tuple[str | float, ...] = ()
    text: tuple[str, ...] = ()
    dates: tuple[tuple[str, str], ...] = ()  # pairs of a column and its pattern
    pivot: int | None = None
    encoding: str = ""
    separator: str = ""
    decimal: str = ""

    @classmethod
    def parse(cls, text: str) -> "ReadOptions":
        """From `header(6) missing("ND")`, with spaces or commas between the options."""
        return cls()._with(parse_read_options(text))

    def with_key(self, name: str, value: object) -> "ReadOptions":
        """With an option as a config file gives it: `missing = ["ND", -99]`, `dates = {t = "%Y0%q"}`."""
        if isinstance(value, dict):
            arguments = [Keyword((_as_node(pattern, name),), str(column)) for column, pattern in value.items()]
            return self._with([Call(tuple(arguments), name)])
        values = value if isinstance(value, list) else [value]
        return self._with([Call(tuple(_as_node(each, name) for each in values), name)])

    def _with(self, nodes: Iterable[Node]) -> "ReadOptions":
        options = self
        for node in nodes:
            name = getattr(node, "name", str(node))
            if name not in USAGE:
                raise SpecError(f"`{name}` is not a read option.", node.span, suggestion(name, USAGE, "read options"))
            if not isinstance(node, Call) or not node.children:
                raise SpecError(f"`{name}` needs a value in parentheses.", node.span, f"Write `{USAGE[name]}`.")
            if name in _LISTS:
                members = [_member(name, each) for child in node.children for each in elements(child)]
                value: Any = (*getattr(options, name), *members)
            elif getattr(options, name):
                raise SpecError(f"`{name}` is given twice.", node.span)
            else:
                value = _setting(name, bind(node, ["value"], 1, USAGE[name])["value"])
            options = replace(options, **{name: value})
            options._require_agreement(node)
        return options

    def _require_agreement(self, latest: Node) -> None:
        if self.header and self.table:
            raise SpecError("`header` and `table` both say where the table is.", latest.span, "Keep one of them.")
        dated = [column for column, _ in self.dates]
        for column in dated:
            if column in self.text or dated.count(column) > 1:
                raise SpecError(f"`{column}` is given two readings.", latest.span, "Keep one of them.")

    @property
    def given(self) -> list[str]:
        return [field.name for field in fields(self) if getattr(self, field.name)]

    @property
    def missing_words(self) -> list[str]:
        return [code for code in self.missing if isinstance(code, str)]

    @property
    def missing_numbers(self) -> list[float]:
        return [code for code in self.missing if not isinstance(code, str)]

    @property
    def columns(self) -> list[str]:
        """Those whose kind is given."""
        return [*self.text, *(column for column, _ in self.dates)]

    def offer(self, file_name: str, **changes: Any) -> str:
        """What to type to read the file with these changes."""
        return f"`{file_name}, {replace(self, **changes)}`"

    def __str__(self) -> str:
        return " ".join(str(Call(self._arguments(name), name)) for name in self.given)

    def _arguments(self, name: str) -> tuple[Node, ...]:
        if name == "text":
            return tuple(map(Name, self.text))
        if name == "dates":
            return tuple(Keyword((String(pattern),), column) for column, pattern in self.dates)
        values = self.missing if name == "missing" else [getattr(self, name)]
        return tuple(String(each.replace("\t", "tab")) if isinstance(each, str) else Number(each) for each in values)


def _as_node(value: object, option: str) -> Node:
    if isinstance(value, str):
        return String(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Number(float(value))
    raise SpecError(f"`{option}` takes text or numbers, not {value}.", hint="Put it in quotes.")


def _member(option: str, node: Node) -> str | float | tuple[str, str]:
    if option == "missing" and isinstance(code := constant(node), str | float):
        return code.strip() if isinstance(code, str) else code
    if option == "text" and isinstance(column := as_name(node), Name):
        return column.name
    if option == "dates" and isinstance(node, Keyword) and isinstance(node.value, String) and node.value.value:
        return node.name, node.value.value
    raise SpecError(f"`{option}` cannot take `{node}`.", node.span, f"Write `{USAGE[option]}`.")


def _setting(option: str, node: Node) -> int | str:
    if option in ("header", "table"):
        return as_integer(node, f"`{option}`", least=1)
    if option == "pivot":
        return as_integer(node, "`pivot`", least=1100, most=9999)
    word = node.value if isinstance(node, String) else str(node)
    if option == "separator":
        word = _NAMED_SEPARATORS.get(word, word)
        if len(word) != 1 or not word.isascii() or word.isalnum() or word in '"\r\n':
            raise SpecError(f"{node} cannot be a separator.", node.span, 'Give one sign, such as ";", "tab" or " ".')
    elif option == "decimal":
        if word not in (".", ","):
            raise SpecError(f"{node} cannot be a decimal mark.", node.span, 'Write `decimal(",")` or `decimal(".")`.')
    else:
        try:
            "a".encode(word)
        except (LookupError, ValueError):
            hint = 'Use Python\'s name for it, such as "gbk", "shift-jis", "cp1250" or "utf-16".'
            raise SpecError(f"There is no encoding {node}.", node.span, hint) from None
    return word
