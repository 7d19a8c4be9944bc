"""The functions that a spec can call."""

from typing import TYPE_CHECKING

from emfdsl.compiler.functions import bases, categorical, cross_section, elementwise, in_time, treatment  # noqa: F401
from emfdsl.compiler.functions.registry import FUNCTIONS, Invocation
from emfdsl.compiler.functions.users import call_users_function
from emfdsl.compiler.values import Value
from emfdsl.errors import SpecError, nearest
from emfdsl.language.arguments import bind
from emfdsl.language.multiples import STEPWISE
from emfdsl.language.nodes import Call
from emfdsl.language.options import STANDARD_OPTIONS

if TYPE_CHECKING:
    from emfdsl.compiler.scope import Scope

__all__ = ["FUNCTIONS", "check_call", "evaluate_call"]

SEVERAL = ("c", "cols", *STEPWISE)  # these are expanded before anything is evaluated
_ELSEWHERE = {"ln": "log", "l": "lag", "L": "lag", "shift": "lag", "f": "lead", "F": "lead", "d": "diff", "D": "diff"}
_ELSEWHERE |= {"as.factor": "C", "is.na": "missing", "isna": "missing", "min": "pmin", "max": "pmax"}
_ELSEWHERE |= {"int": "floor", "ceil": "ceiling", "cond": "ifelse", "mi": "missing", "std": "scale", "xtile": "rank"}
_IDIOMS = {
    "inrange": "Write `1 <= x <= 5`.",
    "inlist": "Write `x in [1, 2]`.",
    "sunab": "Write `did(y ~ cohort(first), method=sunab)`.",
    "sd": "Write `scale(x, by=g)` to standardize; `summarize` gives standard deviations.",
}


def evaluate_call(scope: "Scope", node: Call) -> Value:
    if node.name in scope.functions:
        return call_users_function(scope, node)
    if node.name in SEVERAL:
        raise SpecError(f"`{node.name}(...)` stands for several expressions, but one is needed here.", node.span)
    check_call(node, list(scope.functions))
    function = FUNCTIONS[node.name]
    return function.apply(Invocation(scope, node, bind(node, function.parameters, function.required, function.usage)))


def check_call(node: Call, users_functions: list[str]) -> None:
    """Raise unless the call names a function."""
    known = [*users_functions, *FUNCTIONS, *SEVERAL]
    if node.name in known:
        return
    meant = _ELSEWHERE.get(node.name) or nearest(node.name.rpartition(".")[2], known)
    if node.name in STANDARD_OPTIONS:
        mend = f"It is an option, and follows a comma: `y ~ x, {node}`."
    elif node.name in _IDIOMS:
        mend = _IDIOMS[node.name]
    elif meant and ("." not in node.name or node.children):
        mend = f"Did you mean `{FUNCTIONS[meant].usage if meant in FUNCTIONS else meant}`?"
    else:
        mend = "A spec is never run as Python. Pass your own function as fit(..., functions={'name': function})."
    span = node.span and node.span._replace(end=node.span.start + len(node.name))
    raise SpecError(f"There is no function `{node.name}`.", span, mend)
