"""Polynomials and splines, as R makes them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from emfdsl.compiler.functions.registry import Invocation, function
from emfdsl.compiler.values import Basis, Value
from emfdsl.errors import DataError, SpecError
from emfdsl.language.arguments import as_flag, as_integer, as_number, elements


@function("poly(x, degree, raw=false)", "an orthogonal polynomial; with raw, plain powers")
def _poly(call: Invocation) -> Value:
    from formulaic.transforms import poly

    degree = as_integer(call.arguments["degree"], "The degree", 1, 25)
    if "raw" in call.arguments and as_flag(call.arguments["raw"], "`raw`"):
        return Basis([call.numbers() ** power for power in range(1, degree + 1)])
    return _basis(call, degree, lambda values, state: np.asarray(poly(values, degree, _state=state)).T)


@function("bs(x, df=3, degree=3, knots=list)", "a B-spline basis, with knots at quantiles or as listed")
def _spline(call: Invocation) -> Value:
    from formulaic.transforms import basis_spline

    degree = as_integer(call.arguments["degree"], "The degree", 1, 10) if "degree" in call.arguments else 3
    options: dict[str, Any] = {"degree": degree, "extrapolation": "extend"}
    if "df" in call.arguments and "knots" in call.arguments:
        raise SpecError("`bs` takes `df` or `knots`, not both.", call.node.span)
    if "df" in call.arguments:
        options["df"] = as_integer(call.arguments["df"], "`df`", degree, 500)
    if "knots" in call.arguments:
        options["knots"] = sorted(as_number(knot, "A knot") for knot in elements(call.arguments["knots"]))
    return _basis(call, degree, lambda values, state: list(basis_spline(values, **options, _state=state).values()))


def _basis(call: Invocation, degree: int, transform: Callable[[Any, dict[str, Any]], Any]) -> Basis:
    values = call.numbers()

    def learn() -> dict[str, Any]:
        state: dict[str, Any] = {}
        if len(np.unique(informative := values[call.informative(values)])) <= degree:
            cause = f"`{call.arguments['x']}` has too few distinct values for degree {degree}."
            raise DataError(cause, call.node.span, "Lower the degree, or make it categorical with C(...).")
        try:
            transform(informative, state)
        except ValueError as error:
            raise DataError(f"`{call.node}` cannot be made: {error}", call.node.span) from error
        return state

    known = np.isfinite(values)
    columns = np.array(transform(values[known], call.scope.remembered(call.node, learn)))
    padded = np.full((len(columns), len(values)), np.nan)
    padded[:, known] = columns
    return Basis(list(padded))
