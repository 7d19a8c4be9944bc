"""Data steps as values. Each is read from a line and prints as that line; emfdsl.steps applies it to a table."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from emfdsl.errors import SpecError, nearest, suggestion
from emfdsl.language.arguments import as_choice, as_name, as_number, elements
from emfdsl.language.nodes import Call, Keyword, Name, Node, Number, Operation, String, call, is_call, joined, unchained
from emfdsl.language.options import STEPS
from emfdsl.language.parser import parse_expression, parse_items, parse_read_options
from emfdsl.language.spec import Definitions, expand, parse_expanded
from emfdsl.language.statements import (
    Arguments,
    Clauses,
    Statement,
    assignment,
    is_unfinished,
    sides,
    split_statements,
    unbracketed,
    uncommented,
    unquoted,
    words,
)

_RESIDUALS = ("residuals", "residual", "resid", "res", "r")
_STATA_FREQUENCIES = ("yearly", "quarterly", "monthly", "weekly", "daily")
JOIN_OPTIONS = ("on", "asof", "within", "prefer", "many", "keep")
_ORDERINGS = {"<", "<=", ">", ">="}


@dataclass(frozen=True)
class Panel:
    """The declaration of a panel, or of a lone series' time."""

    keys: tuple[str, ...]
    step: str = ""  # of the clock; by default it is read from the times

    @classmethod
    def of(cls, text: str) -> "Panel":
        """From what follows the word `panel` in a line."""
        names, step = sides(text := unbracketed(text)) or (text, None)
        keys = list(map(unquoted, words(names)))
        is_well_formed = step is None or keys[-1:] == ["step"]
        if step is not None or (len(keys) > 2 and keys[-1] in _STATA_FREQUENCIES):  # `xtset firm date, monthly`
            keys = keys[:-1]
        panel = cls(tuple(keys), "" if step is None else _clock_step(step))
        if not (is_well_formed and panel.has_sound_keys):
            raise SpecError("A panel is an entity and then a time.", hint="Write `panel firm, year`, or `panel date`.")
        return panel

    @classmethod
    def given(cls, value: object) -> "Panel":
        """From `panel=` in Python or a config file: the columns' names as they are, and then any `step=month`."""
        if isinstance(value, Panel):
            return value
        if not isinstance(value, Sequence):
            hint = 'It names the entity and then the time: panel=("firm", "year").'
            raise SpecError(f"`panel` is {value!r}.", hint=hint)
        keys = [name.strip() for name in value.split(",")] if isinstance(value, str) else list(map(str, value))
        word, equals, step = keys[-1].partition("=") if keys else ("", "", "")
        if equals and word.strip() == "step":
            return cls(tuple(keys[:-1]), _clock_step(step))
        return cls(tuple(keys))

    @property
    def has_sound_keys(self) -> bool:
        return len(self.keys) in (1, 2) and len(set(self.keys)) == len(self.keys)

    def as_option(self) -> Call:
        """As a spec declares it."""
        step = [Keyword((Name(self.step),), "step")] if self.step else []
        return call("time" if len(self.keys) == 1 else "panel", *map(Name, self.keys), *step)

    def __str__(self) -> str:
        return f"panel {joined(self.as_option().operands)}"


def _clock_step(text: str) -> str:
    if not text.strip():
        raise SpecError("Something is missing after `step=`.", hint="Write `step=month`.")
    return as_choice(parse_expression(text), "The step", STEPS)


@dataclass(frozen=True)
class Generate:
    """`generate` or `replace`."""

    command: str
    name: str
    value: Node
    condition: Node | None

    @classmethod
    def of(cls, command: str, text: str, define: Definitions) -> "Generate":
        name, text = assignment(text, f"{command} size = log(assets)")
        value, condition, others = Clauses.of(text)
        if others:
            raise SpecError("Only one expression can stand here.", hint=f"Remove `, {others[0]}`.")
        return cls(command, name, parse_expanded(value, define), _condition(condition, define))

    def __str__(self) -> str:
        return f"{self.command} {Name(self.name)} = {self.value}{_if(self.condition)}"


@dataclass(frozen=True)
class Predict:
    """Keeps a model's predictions or residuals as a column."""

    model: str
    name: str
    condition: Node | None
    scale: str | None
    verb: str  # `resid`, `weights` or `volatility`, in place of predictions
    outcome: str = ""  # the equation or level, where there are several

    @classmethod
    def of(cls, model: str, text: str, define: Definitions) -> "Predict":
        arguments = Arguments.of(text, ("where", "scale", "outcome", "weights", "volatility", *_RESIDUALS))
        name, *unknown = map(unquoted, arguments.operands or [""])
        where, scale = arguments.options.get("where"), arguments.options.get("scale")
        verb = next((word for word in ("weights", "volatility") if word in arguments.options), "")
        verb = "resid" if any(word in arguments.options for word in _RESIDUALS) else verb
        if not name:
            raise SpecError("`predict` needs the new column's name.", hint=f"Write `{model}.predict yhat`.")
        if unknown or (verb and scale is not None):
            hint = f"Write `predict {name}`, `predict {name}, residuals` or `predict {name}, scale(link)`."
            raise SpecError(f"`predict` cannot take `{unknown[0] if unknown else 'scale'}` here.", hint=hint)
        outcome = unquoted(arguments.options.get("outcome", ""))
        return cls(model, name, _condition(where, define), scale and unquoted(scale), verb, outcome)

    def __str__(self) -> str:
        line = f"{self.model}.predict {Name(self.name)}{_if(self.condition)}"
        line += f", outcome({Name(self.outcome)})" if self.outcome else ""
        if self.verb:
            return f"{line}, {'residuals' if self.verb == 'resid' else self.verb}"
        return f"{line}, scale({self.scale})" if self.scale else line


def _condition(text: str | None, define: Definitions) -> Node | None:
    return None if text is None else parse_expanded(text, define)


def _if(condition: Node | None) -> str:
    return "" if condition is None else f" if {condition}"


@dataclass(frozen=True)
class Filter:
    """`keep if` or `drop if`."""

    command: str
    condition: Node

    def __str__(self) -> str:
        return f"{self.command} if {self.condition}"


@dataclass(frozen=True)
class Select:
    """`keep` or `drop`, of columns."""

    command: str
    columns: tuple[Node, ...]  # names, and calls of `cols`

    def __str__(self) -> str:
        return f"{self.command} {_spaced(self.columns)}"


def _keep_or_drop(command: str, text: str, define: Definitions) -> Filter | Select:
    operands, condition, others = Clauses.of(text)
    hint = f"Write `{command} if price > 5` for rows, or `{command} price volume` for columns."
    if condition is None:
        if not operands or any(sign in word for word in words(text) if word[0] != "`" for sign in "<>="):
            raise SpecError(f"`{command}` needs columns, or `if` and a condition.", hint=hint)
        return Select(command, _columns(words(text), define))
    if operands or others:
        raise SpecError(f"`{command}` takes either columns or one condition.", hint=hint)
    return Filter(command, parse_expanded(condition, define))


def _columns(written: Sequence[str], define: Definitions) -> tuple[Node, ...]:
    """Names, calls and fragments. As in Stata, `ret*` is a pattern."""
    found: list[Node] = []
    for word in written:
        if word != unquoted(word):
            found.append(Name(unquoted(word)))
        elif word.startswith("@") or word.endswith((")", "]")):
            nodes = (each for node in expand(parse_items(word), define) for each in elements(node))
            found += [as_name(each) for node in nodes for each in unchained(node, "+")]
        elif "*" in word or "?" in word:
            found.append(call("cols", String(word)))
        else:
            found.append(Name(word))
    return tuple(found)


def _spaced(items: Sequence[object]) -> str:
    return " ".join(map(str, items))


@dataclass(frozen=True)
class Rename:
    old: str
    new: str

    @classmethod
    def of(cls, text: str, define: Definitions) -> "Rename":
        names = list(map(unquoted, words(text)))
        if len(names) != 2 or not all(names) or sides(text):
            raise SpecError("`rename` takes the old name and then the new one.", hint="Write `rename PRC price`.")
        return cls(*names)

    def __str__(self) -> str:
        return f"rename {Name(self.old)} {Name(self.new)}"


@dataclass(frozen=True)
class Distinct:
    keys: tuple[Node, ...]  # with none, whole rows are compared
    prefer: tuple[Node, ...]

    @classmethod
    def of(cls, text: str, define: Definitions) -> "Distinct":
        usage = "distinct gvkey fyear, prefer(datadate)"
        keys, options = _operands_and_options(text, ("prefer",), usage, define)
        if options and not keys:
            raise SpecError("`prefer` chooses among the rows of a key, and none is named.", hint=f"Write `{usage}`.")
        return cls(keys, options.get("prefer", ()))

    def __str__(self) -> str:
        line = _spaced(["distinct", *self.keys])
        return f"{line}, prefer({joined(self.prefer)})" if self.prefer else line


def _operands_and_options(
    text: str, known: Sequence[str], usage: str, define: Definitions
) -> tuple[tuple[Node, ...], dict[str, tuple[Node, ...]]]:
    """The columns, and the arguments of each option."""
    if Clauses.of(text).condition:
        raise SpecError("This step takes no `if`.", hint="Choose the rows first, with `keep if`.")
    operands, options = [], {}
    for word in words(text):
        name, bracket, _ = word.partition("(")
        if not bracket or name not in known:
            operands.append(word)
        elif name in options:
            raise SpecError(f"`{name}` is given twice.", hint="Join the two, or keep one.")
        elif name == "by":
            options[name] = _columns(words(unbracketed(word.removeprefix(name))), define)
        else:
            options[name] = parse_expanded(word, define).children
    if not all(options.values()):
        raise SpecError("An option has nothing in its parentheses.", hint=f"Write `{usage}`.")
    return _columns(operands, define), options


@dataclass(frozen=True)
class Join:
    source: str  # a table's name or a file, with any read options after a comma
    on: tuple[Node, ...] = ()  # each a name, `left == right`, or an ordering such as `low <= left <= high`
    asof: Operation | None = None  # one `<`, `<=`, `>` or `>=`
    within: float = math.inf
    prefer: tuple[Node, ...] = ()
    many: bool = False
    only_matched: bool = False

    @classmethod
    def of(cls, text: str, define: Definitions) -> "Join":
        usage = "Write `join factors, on(date)`."
        # A file's name may hold a comma, but none that an option follows.
        found = re.fullmatch(r"""("[^"]*"|'[^']*'|.+?)\s*,\s*(\w+(?:\(|\s+\w+\(|\s*,).*)""", text, re.DOTALL)
        if not found:
            raise SpecError("`join` needs a table, a comma, and the keys to match.", hint=usage)
        options, reading = _join_options(found[2], define)
        on = tuple(as_name(each) for node in options.get("on", ()) for each in unchained(node, "and"))
        for node in on:
            _check_join_condition(node)
        if not on and "asof" not in options:
            raise SpecError("`join` needs `on(...)`, with the keys to match.", hint=usage)
        if "many" in options and "prefer" in options:
            raise SpecError("`many` keeps every match, and `prefer` chooses one.", hint="Remove one of them.")
        source = unquoted(found[1])
        return cls(
            f"{source}, {_spaced(reading)}" if reading else source,
            on,
            *_asof_and_within(options),
            prefer=options.get("prefer", ()),
            many="many" in options,
            only_matched="keep" in options and as_choice(options["keep"][0], "`keep`", ("all", "matched")) == "matched",
        )

    def __str__(self) -> str:
        options = [f"on({joined(self.on)})"] if self.on else []
        if self.asof:
            options.append(f"asof({self.asof}) within({Number(self.within)})")
        if self.prefer:
            options.append(f"prefer({joined(self.prefer)})")
        if self.many:
            options.append("many")
        if self.only_matched:
            options.append("keep(matched)")
        has_read_options = "," in self.source and self.source.endswith(")")
        return f"join {self.source}{' ' if has_read_options else ', '}{_spaced(options)}"


def _join_options(text: str, define: Definitions) -> tuple[dict[str, tuple[Node, ...]], list[Node]]:
    """The arguments of its own options, and the others, which are for reading a file."""
    options: dict[str, tuple[Node, ...]] = {}
    reading: list[Node] = []
    for node in parse_read_options(text):
        name = getattr(node, "name", "")
        if name in options:
            raise SpecError(f"`{name}` is given twice.", node.span, "Join the two, or keep one.")
        if name in JOIN_OPTIONS:
            if name == "many" and isinstance(node, Call):
                raise SpecError("`many` takes no value.", node.span, "Write `many` alone.")
            if name != "many" and not node.children:
                raise SpecError(f"`{name}` needs a value in parentheses.", node.span)
            if name in ("asof", "within", "keep") and len(node.children) > 1:
                raise SpecError(f"`{name}` takes one value.", node.span)
            options[name] = expand(node.children, define)
        elif name == "by" or nearest(name, JOIN_OPTIONS) or not isinstance(node, Call):
            raise SpecError(f"`join` has no option `{name}`.", node.span, suggestion(name, JOIN_OPTIONS, "options"))
        else:
            reading.append(node)
    return options, reading


def _check_join_condition(node: Node) -> None:
    operators = node.operators if isinstance(node, Operation) else ()
    is_ordering = len(operators) in (1, 2) and set(operators) <= _ORDERINGS
    if isinstance(node, Keyword):
        raise SpecError("Keys are compared with `==`.", node.span, f"Write `{Name(node.name)} == {node.value}`.")
    if not (isinstance(node, Name) or operators == ("==",) or is_ordering):
        hint = "Write a name that both tables have, `left == right`, or `low <= left <= high`."
        raise SpecError(f"`{node}` cannot be a condition of a join.", node.span, hint)


def _asof_and_within(options: dict[str, tuple[Node, ...]]) -> tuple[Operation | None, float]:
    if "asof" not in options:
        if "within" in options:
            raise SpecError("`within` limits how far `asof` looks, and there is no `asof`.", options["within"][0].span)
        return None, math.inf
    (asof,) = options["asof"]
    if not (isinstance(asof, Operation) and len(asof.operators) == 1 and asof.operators[0] in _ORDERINGS):
        raise SpecError("`asof` takes one `<=` or `<`.", asof.span, "Write `asof(announced <= date)`.")
    if "within" not in options:
        hint = "Add `within(12)`, in the key's own units, or `within(inf)` for no limit."
        raise SpecError("`asof` needs `within`, so that no stale row is matched unnoticed.", asof.span, hint)
    (within,) = options["within"]
    return asof, math.inf if within == Name("inf") else as_number(within, "`within`", low=0)


@dataclass(frozen=True)
class Append:
    source: str  # as in a join

    @classmethod
    def of(cls, text: str, define: Definitions) -> "Append":
        return cls(_file(text, "append later.csv"))

    def __str__(self) -> str:
        return f"append {quoted_if_needed(self.source)}"


@dataclass(frozen=True)
class Export:
    file: str

    @classmethod
    def of(cls, text: str, define: Definitions) -> "Export":
        return cls(_file(re.sub(r",\s*replace$", "", text), "export sample.parquet"))  # Stata's word is implied

    def __str__(self) -> str:
        return f"export {quoted_if_needed(self.file)}"


def _file(text: str, usage: str) -> str:
    if not (name := unquoted(text.strip())):
        raise SpecError(f"Something is missing after `{usage.split()[0]}`.", hint=f"Write `{usage}`.")
    return name


def quoted_if_needed(file: str) -> str:
    return f'"{file}"' if " #" in file else file


@dataclass(frozen=True)
class Collapse:
    values: tuple[Keyword, ...]
    by: tuple[Keyword, ...]  # a bare column is named after itself

    @classmethod
    def of(cls, text: str, define: Definitions) -> "Collapse":
        usage = "Write `collapse vol = sd(ret), by(permno, month = yearmonth(date))`."
        if not text or text.startswith("(") or Clauses.of(text).condition:
            raise SpecError("`collapse` takes named values, and then `by(...)`.", hint=usage)
        values, by = [], []
        for item in expand(parse_items(text), define):
            if is_call(item, "by"):
                by += [key for each in item.children for key in unchained(each, "^", "+")]
            else:
                values.append(item)
        keys = [Keyword((key,), key.name) if isinstance(key, Name) else key for key in map(as_name, by)]
        named: dict[str, Keyword] = {}
        for item in (*values, *keys):
            if not isinstance(item, Keyword):
                raise SpecError(f"`{item}` needs a name.", item.span, usage)
            if item.name in named:
                raise SpecError(f"Two columns would be called `{item.name}`.", item.span, "Rename one of them.")
            named[item.name] = item
        items = tuple(named.values())
        if not items:
            raise SpecError("`collapse` has no values and no keys.", hint=usage)
        return cls(items[: len(values)], items[len(values) :])

    def __str__(self) -> str:
        def written(item: Keyword) -> str:
            return str(item.value) if item.value == Name(item.name) else f"{Name(item.name)} = {item.value}"

        by = [f"by({joined(map(written, self.by))})"] if self.by else []
        return f"collapse {joined([*map(written, self.values), *by])}"


@dataclass(frozen=True)
class Long:
    columns: tuple[Node, ...]
    names: str
    values: str

    def __str__(self) -> str:
        return f"reshape long {_spaced(self.columns)}, names({Name(self.names)}) values({Name(self.values)})"


@dataclass(frozen=True)
class Wide:
    values: tuple[Node, ...]
    names: str
    by: tuple[Node, ...]

    def __str__(self) -> str:
        return f"reshape wide {_spaced(self.values)}, names({Name(self.names)}) by({joined(self.by)})"


def _reshape(text: str, define: Definitions) -> Long | Wide:
    usages = {
        "long": 'reshape long cols("S?V?"), names(portfolio) values(ret)',
        "wide": "reshape wide ret, names(portfolio) by(month)",
    }
    way = Statement.of(text)
    if way.word not in usages:
        raise SpecError("`reshape` is `long` or `wide`.", hint="Write `{long}`, or `{wide}`.".format(**usages))
    last, hint = "values" if way.word == "long" else "by", f"Write `{usages[way.word]}`."
    columns, options = _operands_and_options(way.rest, ("names", last), usages[way.word], define)
    if not columns or len(options) < 2:
        raise SpecError(f"`reshape {way.word}` needs columns, `names(...)` and `{last}(...)`.", hint=hint)

    def name_in(option: str) -> str:
        name, *others = map(as_name, options[option])
        if others or not isinstance(name, Name):
            raise SpecError(f"`{option}` takes one name.", name.span, hint)
        return name.name

    if way.word == "long":
        return Long(columns, name_in("names"), name_in("values"))
    return Wide(columns, name_in("names"), options["by"])


Step = (
    Panel | Generate | Predict | Filter | Select | Rename | Distinct | Join | Append | Collapse | Long | Wide | Export
)

# Each reads what follows its word.
READERS: dict[str, Callable[[str, Definitions], Step]] = {
    "generate": partial(Generate.of, "generate"),
    "replace": partial(Generate.of, "replace"),
    "panel": lambda text, define: Panel.of(text),
    "keep": partial(_keep_or_drop, "keep"),
    "drop": partial(_keep_or_drop, "drop"),
    "rename": Rename.of,
    "distinct": Distinct.of,
    "join": Join.of,
    "append": Append.of,
    "collapse": Collapse.of,
    "reshape": _reshape,
    "export": Export.of,
}
_OTHER_WORDS = {"merge": "join", "egen": "generate", "mutate": "generate", "filter": "keep if", "select": "keep"}


def parse_step(line: str, define: Definitions) -> Step:
    """The step that a line spells. A first line `use` is none: `source_in` reads that."""
    statement = Statement.of(line := uncommented(line))
    command = "" if statement.name or statement.model else statement.word
    if command and "generate".startswith(command):  # as in the shell
        command = "generate"
    if command in READERS:
        return READERS[command](statement.rest.strip(), define)
    if command == "use":
        raise SpecError("Only a table's first line is `use`.", hint="Give the other table a name of its own.")
    model, predicts, text = line.partition(".predict")  # a config file's model may have any name
    if predicts and not text[:1].isidentifier():
        return Predict.of(unquoted(model), text, define)
    hint = suggestion(command := line.split()[0], [*READERS, "MODEL.predict"], "steps")
    if statement.name:
        hint = f"Write `generate {statement}`."
    elif command in ("sort", "gsort", "arrange"):
        hint = "The order of the rows never matters: lags and windows follow `panel firm, year`."
    elif command in _OTHER_WORDS:
        hint = f"Write `{_OTHER_WORDS[command]}`."
    raise SpecError(f"There is no step `{command}`.", hint=hint)


def source_in(line: str) -> str:
    """What the line names, if it is a `use`."""
    statement = Statement.of(uncommented(line))
    return unquoted(statement.rest.strip()) if statement.word == "use" and not statement.name else ""


def lines_of(text: str) -> Iterator[tuple[int, str]]:
    """Each step's text, which may go on over several lines, with the number of the first."""
    return ((number, line) for number, line in split_statements(text.split("\n"), _goes_on) if uncommented(line))


def _goes_on(statement: str) -> bool:
    names_a_path = statement.split()[:1] in (["use"], ["append"], ["export"])  # which may end in `/`
    return not (names_a_path or is_column_pattern(statement)) and is_unfinished(statement)


def is_column_pattern(statement: str) -> bool:
    """Whether a last `*` ends a pattern, as in `keep ret*`, and is no product that the next line finishes."""
    return bool(re.fullmatch(r"\s*(keep|drop|distinct)\s+(?!if\b)[^()]*\*\s*(#.*)?", statement))
