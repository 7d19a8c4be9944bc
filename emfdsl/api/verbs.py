"""A result's methods, and tests between models, as lines of text: `with_errors cluster(firm)`, `hausman fe re`.

Every public member of Result is a verb, and every public function that requires only results is a test, so a new one
needs nothing here.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import pandas as pd

from emfdsl.data.frames import PandasSource
from emfdsl.data.table import Table, data_named
from emfdsl.errors import EmfError, SpecError, counted, suggestion
from emfdsl.language.arguments import constant
from emfdsl.language.nodes import Keyword, List, Name, Node
from emfdsl.language.parser import parse_expression
from emfdsl.language.statements import Statement, is_string, option_in, phrases, unbracketed, unquoted, words
from emfdsl.report.tables import as_one_frame
from emfdsl.results.result import Result, members
from emfdsl.results.results import Results

_PLUMBING = {"of", "overview", "charts", "named", "noting", "in_memory", "level_of", "index", "count", "save"}
_TABLES = ("new", "data")  # parameters that take a table, which a line gives by its path
_PYTHON_WORDS = {"True": True, "False": False, "None": None}

_Parameters = Mapping[str, inspect.Parameter]


def verbs(kind: type[Result] | type[Results] = Result) -> dict[str, str]:
    """Each verb, with the first line of its help."""
    public = {name: member for name, member in members(kind).items() if name not in _PLUMBING}
    described = {name: member for name, member in public.items() if callable(member) or isinstance(member, property)}
    return {name: (inspect.getdoc(member) or "").partition("\n")[0] for name, member in described.items()}


def all_verbs() -> dict[str, str]:
    return verbs(Results) | verbs()


def verb_of(line: str) -> tuple[str, str]:
    """The verb that a line starts with, and the text of its arguments: in parentheses, or after a space or a comma."""
    statement = Statement.of(line)
    is_unclosed = statement.arguments == statement.rest and statement.rest.startswith("(")
    if statement.name or statement.model or not statement.word.isidentifier() or is_unclosed:
        raise SpecError(f"`{line.strip()}` is no command.", hint="Write a verb and then its arguments: `confint 0.9`.")
    if statement.word not in (known := all_verbs()):
        raise SpecError(f"A result has no `{statement.word}`.", hint=suggestion(statement.word, known, "commands"))
    return statement.word, statement.arguments


def apply_verb(fitted: Result | Results, line: str, folder: Path = Path()) -> object:
    """What the method returns; by model name, where `Results` has no such method of its own."""
    name, text = verb_of(line)
    if isinstance(fitted, Results) and name not in verbs(Results):
        return {result.name: apply_verb(result, line, folder) for result in fitted}
    if name not in verbs(type(fitted)):
        raise EmfError(f"`{name}` needs several models.")
    bound, member = _bound(type(fitted), name, text), getattr(fitted, name)
    for key in _TABLES:
        if isinstance(table := bound.arguments.get(key), str):
            bound.arguments[key] = data_named(table, folder)
    try:
        return member(*bound.args, **bound.kwargs) if callable(member) else member
    except TypeError as error:
        raise _refusal(name, text, bound.signature, error) from error


def table_of_model(fitted: Result | Results, line: str) -> Table:
    """What a source such as `ff.portfolios` stands for."""
    if (frame := as_one_frame(apply_verb(fitted, line))) is None:
        raise EmfError(f"`{line}` gives no table.", hint="Name a verb that does, such as `portfolios` or `tidy`.")
    if frame.index.names[-1] is None and not isinstance(frame.index, pd.RangeIndex | pd.DatetimeIndex):
        frame = frame.rename_axis([*frame.index.names[:-1], "term"])
    frame = pd.DataFrame(frame.reset_index() if frame.index.nlevels > 1 else frame)  # two levels would declare a panel
    return Table(PandasSource(frame))  # not as an original, whose file would be guarded from being overwritten


def tables_in(line: str) -> list[str]:
    """The tables that a line reads. It needs no result, and refuses arguments that the verb cannot take."""
    name, text = verb_of(line)
    arguments = _bound(Result if name in verbs() else Results, name, text).arguments
    return [table for key in _TABLES if isinstance(table := arguments.get(key), str)]


def _bound(kind: type, name: str, text: str) -> inspect.BoundArguments:
    member: Callable[..., object] = members(kind)[name]
    signature = inspect.Signature(list(inspect.signature(member).parameters.values())[1:] if callable(member) else [])
    unnamed, named = _sorted_items(text, signature.parameters)
    places = [each for each in signature.parameters.values() if each.kind != each.KEYWORD_ONLY]
    if len(unnamed) > 1 and places and not _are_separate(unnamed, places):
        unnamed = [", ".join(item[1:-1] if is_string(item) else item for item in unnamed)]
    try:
        return signature.bind(
            *(_value(item, places[min(j, len(places) - 1)]) if places else item for j, item in enumerate(unnamed)),
            **{key: _value(item, signature.parameters[key]) for key, item in named.items()},
        )
    except TypeError as error:
        raise _refusal(name, text, signature, error) from error


def _refusal(name: str, text: str, signature: inspect.Signature, error: TypeError) -> SpecError:
    fault = f"cannot take `{text}`" if text else "cannot stand alone"
    usage = ", ".join(signature.parameters) or "none"
    return SpecError(f"`{name}` {fault}: {error}.", hint=f"Its arguments are: {usage}.")


def _sorted_items(text: str, parameters: _Parameters) -> tuple[list[str], dict[str, str]]:
    """The arguments without a name, and those with: `by=g`, or as in Stata `at(x = 1) by(g)` and a bare flag."""
    unnamed: list[str] = []
    named: dict[str, str] = {}
    for phrase in phrases(text):
        options = [option_in(word) for word in words(phrase)]
        is_series = all(option and option.form == "bracketed" for option in options)
        for item in words(phrase) if is_series and options[0] and options[0].name in parameters else [phrase]:
            option = option_in(item)
            parameter = parameters.get(option.name) if option else None
            if not (option and parameter) or (option.form == "flag" and not isinstance(parameter.default, bool)):
                unnamed.append(item)
            elif option.name in named:
                raise SpecError(f"`{option.name}` is given twice.")
            else:
                named[option.name] = "true" if option.form == "flag" else option.value
    return unnamed, named


def _are_separate(items: list[str], places: list[inspect.Parameter]) -> bool:
    """Bare text is one argument, commas and all, as in `test x1 = 0, x2 = 0`."""
    has_room = len(items) <= len(places) or places[-1].kind == places[-1].VAR_POSITIONAL
    return has_room and (places[0].name in _TABLES or all(is_string(item) for item in items[:-1]))


def _value(text: str, parameter: inspect.Parameter) -> object:
    """A number, flag or list as such; anything else is left as text for the method to read."""
    if is_string(text):
        return text[1:-1]
    if text in _PYTHON_WORDS:
        return _PYTHON_WORDS[text]
    if parameter.name in _TABLES or parameter.annotation in (str, str | None, "str", "str | None"):
        return text
    try:
        node = parse_expression(text)
    except SpecError:
        return text
    if isinstance(node, Name):
        return text  # with its backticks, without which Mkt-RF would be a difference
    return _literal(node) if isinstance(node, List) or constant(node) is not None else text


def _literal(node: Node) -> object:
    if isinstance(node, List):
        if node.operands and all(isinstance(element, Keyword) for element in node.operands):
            return {each.name: _literal(each.value) for each in node.operands if isinstance(each, Keyword)}
        return list(map(_literal, node.operands))
    value = constant(node)
    if value is None:
        return str(node)
    return int(value) if isinstance(value, float) and value.is_integer() else value


# Tests between models


def comparisons() -> dict[str, Callable[..., object]]:
    package = import_module("emfdsl")  # late, as it imports this module
    functions = {name: each for name in package.__all__ if inspect.isfunction(each := getattr(package, name))}
    return {name: function for name, function in functions.items() if _takes_results(function)}


def required(function: Callable[..., object]) -> list[inspect.Parameter]:
    parameters = inspect.signature(function).parameters.values()
    return [
        each
        for each in parameters
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def _takes_results(function: Callable[..., object]) -> bool:
    kinds = [getattr(each.annotation, "__name__", str(each.annotation)) for each in required(function)]
    return bool(kinds) and all(kind.rpartition(".")[2] == "Result" for kind in kinds)


@dataclass(frozen=True)
class Comparison:
    test: str
    models: tuple[str, ...]

    @classmethod
    def of(cls, line: str) -> "Comparison":
        """From `hausman a b` or `hausman(a, b)`. A name with spaces is quoted."""
        statement = Statement.of(line)
        test, models = statement.word or line, list(map(unquoted, words(unbracketed(statement.arguments))))
        if statement.name or test not in (known := comparisons()):
            raise SpecError(f"There is no test `{test}` between models.", hint=suggestion(test, known, "tests"))
        _require_count(test, len(models))
        return cls(test, tuple(models))

    def run(self, results: Sequence[Result]) -> object:
        _require_count(self.test, len(results))  # a name may stand for several
        return comparisons()[self.test](*results)

    def __str__(self) -> str:
        return " ".join([self.test, *self.models])


def _require_count(test: str, count: int) -> None:
    wanted = [parameter.name.upper() for parameter in required(comparisons()[test])]
    if count != len(wanted):
        cause = f"`{test}` takes {counted(len(wanted), 'model')}, not {count}."
        raise SpecError(cause, hint=f"Write `{test} {' '.join(wanted)}`.")
