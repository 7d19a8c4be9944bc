"""Polynomials and splines, as R makes them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from emfdsl.errors import DataError, SpecError
from emfdsl.expressions.records import function
from emfdsl.expressions.scope import Invocation
from emfdsl.expressions.values import Basis, Value
from emfdsl.language.arguments import as_flag, as_integer, as_number, elements
from emfdsl.numerics.jit import Floats

Transform = Callable[[Floats, dict[str, Any]], Any]  # of values, and formulaic's state


def _polynomial(call: Invocation) -> tuple[int, Transform]:
    from formulaic.transforms import poly

    degree = as_integer(call.arguments["degree"], "The degree", 1, 25)
    return degree, lambda values, state: np.asarray(poly(values, degree, _state=state)).T


def _spline(call: Invocation) -> tuple[int, Transform]:
    from formulaic.transforms import basis_spline

    degree = as_integer(call.arguments["degree"], "The degree", 1, 10) if "degree" in call.arguments else 3
    options: dict[str, Any] = {"degree": degree, "extrapolation": "extend"}
    if "df" in call.arguments and "knots" in call.arguments:
        raise SpecError("`bs` takes `df` or `knots`, not both.", call.node.span)
    if "df" in call.arguments:
        options["df"] = as_integer(call.arguments["df"], "`df`", degree, 500)
    if "knots" in call.arguments:
        options["knots"] = sorted(as_number(knot, "A knot") for knot in elements(call.arguments["knots"]))
    return degree, lambda values, state: list(basis_spline(values, **options, _state=state).values())


def _basis(usage: str, summary: str, read: Callable[[Invocation], tuple[int, Transform]], **traits: Any) -> None:
    """`read` gives a call's degree and transform."""

    def learn(call: Invocation) -> dict[str, Any]:
        (degree, transform), values = read(call), call.numbers()
        if len(np.unique(informative := values[call.informative(values)])) <= degree:
            cause = f"`{call.arguments['x']}` has too few distinct values for degree {degree}."
            raise DataError(cause, call.node.span, "Lower the degree, or make it categorical with C(...).")
        state: dict[str, Any] = {}
        try:
            transform(informative, state)
        except ValueError as error:
            raise DataError(f"`{call.node}` cannot be made: {error}", call.node.span) from error
        return state

    @function(usage, summary, learns="distribution", learn=learn, returns="basis", **traits)
    def kernel(call: Invocation) -> Value:
        (degree, transform), values = read(call), call.numbers()
        if "raw" in call.arguments and as_flag(call.arguments["raw"], "`raw`"):
            return Basis([values**power for power in range(1, degree + 1)])
        known = np.isfinite(values)
        columns = np.array(transform(values[known], call.learnt))
        padded = np.full((len(columns), len(values)), np.nan)
        padded[:, known] = columns
        return Basis(list(padded))


_basis(
    "poly(x, degree, raw=false)",
    "an orthogonal polynomial; with raw, plain powers",
    _polynomial,
    is_centred=True,
    words=("raw",),
)
_basis("bs(x, df=3, degree=3, knots=list)", "a B-spline basis, with knots at quantiles or as listed", _spline)
