"""A result's methods as lines of text, for the shell and config files: `with_errors cluster(firm)`.

Every public member of Result is a verb, so a new method needs nothing here.
"""

import inspect
import re

from emfdsl.errors import EmfError, SpecError, suggestion
from emfdsl.language.arguments import constant
from emfdsl.language.nodes import Keyword, List, Node
from emfdsl.language.parser import parse_expression, split_items
from emfdsl.results.result import Result
from emfdsl.results.results import Results

_PLUMBING = {"of", "about", "charts", "named", "noting", "level_of", "index", "count"}


def verbs(kind: type[Result] | type[Results] = Result) -> dict[str, str]:
    """Each verb, with the first line of its help."""
    members = {name: getattr(kind, name) for name in dir(kind) if name[0] != "_" and name not in _PLUMBING}
    described = {name: member for name, member in members.items() if callable(member) or isinstance(member, property)}
    return {name: (inspect.getdoc(member) or "").partition("\n")[0] for name, member in described.items()}


def verb_of(line: str) -> tuple[str, str]:
    """The verb that a line starts with, and the text of its arguments, with or without parentheses."""
    match = re.fullmatch(r"\s*(\w+)(?:\((.*)\)|\s+(.*?))?\s*", line, re.DOTALL)
    if not match:
        raise SpecError(f"`{line.strip()}` is no command.", mend="Write a verb and then its arguments: `confint 0.9`.")
    name, known = match[1], verbs() | verbs(Results)
    if name not in known:
        raise SpecError(f"A result has no `{name}`.", mend=suggestion(name, known, "commands"))
    return name, match[2] or match[3] or ""


def apply_verb(fitted: Result | Results, line: str) -> object:
    """What the method returns; by model name, where `Results` has no such method of its own."""
    name, text = verb_of(line)
    if isinstance(fitted, Results) and name not in verbs(Results):
        return {result.name: apply_verb(result, line) for result in fitted}
    if name not in verbs(type(fitted)):
        raise EmfError(f"`{name}` needs several models.")
    member = getattr(fitted, name)
    signature = inspect.signature(member if callable(member) else lambda: None)
    keywords: dict[str, object] = {}
    unnamed = []
    for item in split_items(text):
        key = re.match(r"(\w+)\s*=(?!=)(.*)", item, re.DOTALL)
        if key and key[1] in signature.parameters:
            keywords[key[1]] = _value(key[2])
        else:
            unnamed.append(item)
    try:
        # What is not named is one argument, as in `test x1 = 0, x2 = 0`.
        bound = signature.bind(*([_value(", ".join(unnamed))] if unnamed else []), **keywords)
        return member(*bound.args, **bound.kwargs) if callable(member) else member
    except TypeError as error:
        usage = ", ".join(signature.parameters)
        raise SpecError(
            f"`{name}` cannot take `{text}`: {error}.", mend=f"Its arguments are: {usage or 'none'}."
        ) from error


def _value(text: str) -> object:
    """A number, word or list as such; anything else is left as text for the method to read."""
    try:
        node = parse_expression(text)
    except SpecError:
        return text.strip()
    return _literal(node) if isinstance(node, List) or constant(node) is not None else text.strip()


def _literal(node: Node) -> object:
    if isinstance(node, List):
        if node.operands and all(isinstance(element, Keyword) for element in node.operands):
            return {each.name: _literal(each.value) for each in node.operands if isinstance(each, Keyword)}
        return list(map(_literal, node.operands))
    value = constant(node)
    return str(node) if value is None else int(value) if isinstance(value, float) and value.is_integer() else value
