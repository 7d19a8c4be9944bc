"""Coefficients' names, `equation::factor[level]:factor`: finding them, and labelling them."""

import functools
import re
import unicodedata
from collections.abc import Container, Mapping, Sequence

from emfdsl.errors import EmfError, SpecError, suggestion
from emfdsl.expressions.records import is_factor_call
from emfdsl.language.nodes import Call, Keyword, Node, Number
from emfdsl.language.parser import parse_expression


def _cut(text: str, separator: str) -> list[str]:
    """At the separators outside brackets."""
    pieces, start, depth = [], 0, 0
    for mark in re.finditer(rf"[][()]|{re.escape(separator)}", text):
        if mark[0] != separator:
            depth += 1 if mark[0] in "([" else -1
        elif not depth:
            pieces.append(text[start : mark.start()])
            start = mark.end()
    return [*pieces, text[start:]]


def _factor_and_level(part: str) -> tuple[str, str]:
    match = re.fullmatch(r"(.+?)\[(.*)\]", part)
    return (match[1], match[2]) if match else (part, "")


def _plainest(node: Node) -> Node:
    if is_factor_call(node):
        return node.children[0]
    if isinstance(node, Call) and node.name in ("lag", "lead", "diff") and len(node.children) == 2:
        series, periods = node.children
        periods = periods.value if isinstance(periods, Keyword) else periods
        return node.with_children((series,) if periods == Number(1.0) else (series, periods))
    return node


@functools.lru_cache(maxsize=4096)
def _spelling(factor: str) -> str:
    """One text for all the ways to write a factor, such as `lag(x)` and `lag(x,1)`."""
    try:
        text = str(parse_expression(factor).rewritten(_plainest))
    except SpecError:  # a column's own name need not parse
        text = unicodedata.normalize("NFC", factor.strip())
    return re.sub(r"\s*([^\w\s])\s*", r"\1", text.replace("`", ""))


def _key(name: str, with_levels: bool = True) -> str:
    """Equal for names that mean the same, whatever the order of an interaction's factors."""
    *equation, term = _cut(name, "::")
    parts = (_factor_and_level(part.strip()) for part in _cut(term, ":"))
    keys = sorted(_spelling(factor) + (f"[{level}]" if level and with_levels else "") for factor, level in parts)
    return "::".join([*map(_spelling, equation), ":".join(keys)])


def _matches(wanted: str, name: str) -> bool:
    forms = {name, _cut(name, "::")[-1]}
    keys = {_key(form, with_levels) for form in forms for with_levels in (True, False)}
    if "*" not in wanted:
        return _key(wanted) in keys
    return any(fits_pattern(wanted, form) for form in forms | keys)


def fits_pattern(pattern: str, text: str) -> bool:
    """Only `*` is special."""
    return bool(re.fullmatch(".*".join(map(re.escape, re.split(r"\*+", pattern))), text))


def matching(option: str, wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    """The coefficients that these names, terms or patterns cover, in the order asked for."""
    found: list[str] = []
    for each in wanted:
        if not (covered := [name for name in names if _matches(each, name)]):
            known = dict.fromkeys([*names, *(_key(name, with_levels=False) for name in names if "[" in name)])
            raise EmfError(f"`{each}` in `{option}` matches no coefficient.", hint=suggestion(each, known, "names"))
        found += covered
    return list(dict.fromkeys(found))


class Labeller:
    """The user's labels, applied to whole names or else to their parts."""

    def __init__(self, labels: Mapping[str, str]) -> None:
        self._exact = labels
        self._by_key = {_key(name): text for name, text in labels.items()}

    def __call__(self, name: str) -> str:
        if (text := self._given(name)) is not None:
            return text
        for separator, joint in (("::", ": "), (":", " × ")):
            if len(parts := _cut(name, separator)) > 1 and all(part and part == part.strip() for part in parts):
                return joint.join(map(self, parts))
        factor, level = _factor_and_level(name)
        if level and (self._given(factor) is not None or level in self._exact):
            return f"{self(factor)}: {self._exact.get(level, level)}"
        return name

    def whole(self, name: str) -> str:
        """Of an outcome or a model, whose name has no parts: `1963:07` is no interaction."""
        text = self._given(name) if name else None
        return name if text is None else text

    def grouping(self, name: str) -> str:
        """Of an effect or a cluster: `industry^year`, or `firm[trend]`."""
        if (text := self._given(name)) is not None:
            return text
        keys, slopes = _factor_and_level(name)
        if not slopes:
            return " × ".join(map(self, _cut(keys, "^")))
        groups, variables = self.grouping(keys), ", ".join(self(each.strip()) for each in _cut(slopes.strip("[]"), ","))
        return f"{groups} × {variables}" if slopes.startswith("[") else f"{groups} and {groups} × {variables}"

    def group(self, text: str) -> str:
        """Of `industry = energy`."""
        name, _, level = text.partition(" = ")
        return text and f"{self.grouping(name)} = {self._exact.get(level, level)}"

    def _given(self, name: str) -> str | None:
        return self._exact.get(name, self._by_key.get(_key(name)) if self._by_key else None)


def aligned(models: Sequence[Sequence[str]]) -> list[list[str]]:
    """Each model's names, with an interaction's factors in the order of the first model that has it."""
    first: dict[str, str] = {}
    renamed = [[first.setdefault(_key(name), name) if ":" in name else name for name in names] for names in models]
    return [new if len(set(new)) == len(new) else list(old) for new, old in zip(renamed, models, strict=True)]


def shared_rows(
    names: Sequence[str], models: Sequence[Container[str]], label: Labeller
) -> list[tuple[str, dict[int, str]]]:
    """Each row's label, and its coefficient in each model that has one.

    Coefficients of different models that have one label share a row.
    """
    rows: list[tuple[str, dict[int, str]]] = []
    by_label: dict[tuple[str, ...], list[dict[int, str]]] = {}
    for name in names:
        text, places = label(name), [place for place, model in enumerate(models) if name in model]
        alike = by_label.setdefault(tuple(sorted(text.split(" × "))), [])
        for place in places:
            if all(place in row for row in alike):
                alike.append({})
                rows.append((text, alike[-1]))
            next(row for row in alike if place not in row)[place] = name
    return rows
