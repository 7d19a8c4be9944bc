"""The record of each function: its signature, its traits and its kernel.

Checking, help, margins, new data and partitions all ask the record, so a new function needs nothing else.
"""

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from emfdsl.errors import SpecError, nearest
from emfdsl.expressions.values import Value
from emfdsl.language.arguments import as_flag, bind
from emfdsl.language.multiples import STEPWISE
from emfdsl.language.nodes import Call, Keyword, Node, Number, call, chain
from emfdsl.language.options import STANDARD_OPTIONS
from emfdsl.numerics.jit import Array

Arguments = dict[str, Node]
Functions = Mapping[str, Callable[..., Any]]  # the user's own
Kernel = Callable[..., Value]
_K = TypeVar("_K", bound=Kernel)


@dataclass(frozen=True)
class Function:
    usage: str  # such as `lag(x, k=1)`. A parameter shown with a value is optional
    summary: str
    kernel: Kernel  # of an Invocation
    # What a row's value is made of: the row alone, the row and the panel's clock, its group, or its entity's periods.
    # A call with `window=` sees a window, whatever its function does without one.
    sees: Literal["row", "clock", "group", "window"] = "row"
    reach: Callable[[Arguments], tuple[int, int]] = lambda arguments: (0, 0)  # the first and last period; -1 is a lag
    # Which periods of its first argument it reads, if not the whole reach.
    reads: Callable[[Arguments], Iterable[tuple[Node, tuple[int, int]]]] | None = None
    # What it takes from the fitted table, and so applies to new rows too. Only moments add up over partitions.
    learns: Literal["", "levels", "moments", "distribution"] = ""
    learn: Callable[..., Any] | None = None  # of an Invocation on the fitted table
    reduction: Callable[..., Any] | None = None  # of an Invocation: what an aggregate computes from its rows
    returns: Literal["numbers", "same", "factor", "basis", "periods"] = "numbers"  # "same" is its argument's kind
    # How margins move it: by `derivative` or else by differences, not at all, or as a variable of its own.
    varies: Literal["smoothly", "in steps", "opaquely"] = "smoothly"
    derivative: Callable[[Array], Array | float] | None = None
    keeps_units: bool = False  # so that `lag(log(x))` is a logarithm too
    log_base: float | None = None
    is_centred: bool = False
    reads_dates: bool = False
    needs_order: bool = False  # of its group's rows, in time
    positional: int | None = None  # how many arguments may go without their names, if not all
    words: tuple[str, ...] = ()  # the parameters for which a bare word is a value, and not a column

    @property
    def name(self) -> str:
        return self.usage.partition("(")[0]

    @property
    def parameters(self) -> list[str]:
        return re.findall(r"[( ](\w+)[=,)]", self.usage)

    def bind(self, node: Call) -> Arguments:
        for extra in node.children[self.positional :] if self.positional else ():
            if not isinstance(extra, Keyword):
                hint = f"Name it, as in `by={extra}`. {_ACROSS_COLUMNS.get(self.name, f'Write `{self.usage}`.')}"
                raise SpecError(f"`{self.name}` has an argument too many.", extra.span, hint)
        return bind(node, self.parameters, len(self.parameters) - self.usage.count("="), self.usage)

    @functools.cached_property
    def over_window(self) -> "Function":
        return replace(self, sees="window", learns="", learn=None) if "window" in self.parameters else self


_ACROSS_COLUMNS = {
    "min": "For the least of several columns in each row, write `pmin(a, b)`.",
    "max": "For the greatest of several columns in each row, write `pmax(a, b)`.",
    "sum": "To add columns in each row, write `a + b`.",
}


FUNCTIONS: dict[str, Function] = {}
OPERATORS: dict[str, Kernel] = {}  # each of a Scope and the whole chain of operators
SEVERAL = ("c", "cols", *STEPWISE)  # these are expanded before anything is evaluated


def function(usage: str, summary: str, **traits: Any) -> Callable[[_K], _K]:
    """Register a kernel, with the traits in which it differs from plain arithmetic on one row."""

    def register(kernel: _K) -> _K:
        record = Function(usage, summary, kernel, **traits)
        FUNCTIONS[record.name] = record
        return kernel

    return register


_NO_FUNCTION = Function("", "", lambda call: 0.0)


def record_of(node: Node) -> Function:
    """The traits of this very call. Anything but a call of ours has none."""
    record = FUNCTIONS.get(node.name, _NO_FUNCTION) if isinstance(node, Call) else _NO_FUNCTION
    has_window = any(isinstance(each, Keyword) and each.name == "window" for each in node.children)
    return record.over_window if has_window else record


def arguments_of(node: Node) -> Arguments:
    assert isinstance(node, Call)
    return FUNCTIONS[node.name].bind(node)


def subject_of(node: Node) -> Node:
    """A call's first argument, however it is written."""
    return arguments_of(node)[record_of(node).parameters[0]]


def reach_of(node: Node) -> tuple[int, int]:
    """The first and last period that the call itself reads, counted from the row's own."""
    return record_of(node).reach(arguments_of(node)) if record_of(node).sees == "window" else (0, 0)


def is_clock_call(node: Node) -> bool:
    return record_of(node).sees in ("clock", "window") or record_of(node).needs_order


def uses_clock(node: Node) -> bool:
    return any(map(is_clock_call, node.walk()))


def is_group_call(node: Node) -> bool:
    """Whether it takes cut-offs or moments from the rows, as `winsor` does."""
    return record_of(node).sees == "group"


def learning_where(test: Node, node: Node) -> Node:
    """The call as it would be under `where(test)`: a group learns only from the rows that meet the condition."""
    if not (isinstance(node, Call) and is_group_call(node)):
        return node
    arguments, record = arguments_of(node), record_of(node)
    if "where" in record.parameters:
        name, value = "where", chain("and", [test, arguments["where"]]) if "where" in arguments else test
    else:
        name, value = "x", call("ifelse", test, arguments["x"], chain("/", [Number(0.0), Number(0.0)]))
    changed = arguments | {name: value}
    subject = changed.pop(record.parameters[0])
    return node.with_children([subject, *(Keyword((each,), key) for key, each in changed.items())])


def is_factor_call(node: Node) -> bool:
    return record_of(node).returns == "factor" and bool(node.children)


def needs_whole_column(node: Node) -> bool:
    """Whether it learns, from all the rows together, something that does not add up over their parts."""
    if record_of(node).learns != "distribution":
        return False
    arguments = arguments_of(node)
    return "by" not in arguments and not ("raw" in arguments and as_flag(arguments["raw"], "`raw`"))


# What users of Stata, R and pandas type.
_ALIASES = {"l": "lag", "L": "lag", "shift": "lag", "f": "lead", "F": "lead", "d": "diff", "D": "diff"}
_ALIASES |= {"as.factor": "C", "is.na": "missing", "isna": "missing", "normal": "pnorm"}
_ALIASES |= {"int": "floor", "ceil": "ceiling", "cond": "ifelse", "mi": "missing", "std": "scale", "xtile": "ntile"}
_IDIOMS = {
    "inrange": "Write `1 <= x <= 5`.",
    "inlist": "Write `x in [1, 2]`.",
    "ns": "Write `cr(x, df=4)` for a natural spline.",
    "sunab": "Write `did(y ~ cohort(first), method=sunab)`.",
}


def check_call(node: Call, users_functions: Iterable[str]) -> None:
    """Raise unless the call names a function."""
    known = [*users_functions, *FUNCTIONS, *SEVERAL]
    if node.name in known:
        return
    meant = _ALIASES.get(node.name) or nearest(node.name.rpartition(".")[2], known)
    if node.name in STANDARD_OPTIONS:
        hint = f"It is an option, and follows a comma: `y ~ x, {node}`."
    elif node.name in _IDIOMS:
        hint = _IDIOMS[node.name]
    elif meant and ("." not in node.name or node.children):
        hint = f"Did you mean `{FUNCTIONS[meant].usage if meant in FUNCTIONS else meant}`?"
    else:
        hint = "A spec is never run as Python. Pass your own function as fit(..., functions={'name': function})."
    span = node.span and node.span._replace(end=node.span.start + len(node.name))
    raise SpecError(f"There is no function `{node.name}`.", span, hint)
