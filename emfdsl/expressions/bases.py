"""Polynomials and splines, as R makes them, by formulaic's transforms."""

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


def _b_spline(call: Invocation) -> tuple[int, Transform]:
    from formulaic.transforms import basis_spline

    degree = as_integer(call.arguments["degree"], "The degree", 1, 10) if "degree" in call.arguments else 3
    options = {"degree": degree, "extrapolation": "extend", **_df_or_knots(call, least_df=degree)}
    return degree, lambda values, state: list(basis_spline(values, **options, _state=state).values())


def _natural_spline(call: Invocation) -> tuple[int, Transform]:
    from formulaic.transforms import natural_cubic_spline

    # Centring takes the constant out of the basis, which would else be collinear with the intercept.
    options = {"constraints": "center", **(_df_or_knots(call, least_df=2) or {"df": 4})}
    size = options["df"] if "df" in options else len(options["knots"]) + 1
    return size, lambda values, state: list(natural_cubic_spline(values, **options, _state=state).values())


def _df_or_knots(call: Invocation, least_df: int) -> dict[str, Any]:
    if "df" in call.arguments and "knots" in call.arguments:
        raise SpecError(f"`{call.node.name}` takes `df` or `knots`, not both.", call.node.span)
    if "df" in call.arguments:
        return {"df": as_integer(call.arguments["df"], "`df`", least_df, 500)}
    if "knots" in call.arguments:
        return {"knots": sorted(as_number(knot, "A knot") for knot in elements(call.arguments["knots"]))}
    return {}


def _basis(
    usage: str, summary: str, read: Callable[[Invocation], tuple[int, Transform]], size: str = "degree", **traits: Any
) -> None:
    """`read` gives a call's transform, and its `size`, which the distinct values must outnumber."""

    def learn(call: Invocation) -> dict[str, Any]:
        (degree, transform), values = read(call), call.numbers()
        if len(np.unique(informative := values[call.informative(values)])) <= degree:
            cause = f"`{call.arguments['x']}` has too few distinct values for {size} {degree}."
            raise DataError(cause, call.node.span, f"Lower the {size}, or make it categorical with C(...).")
        state: dict[str, Any] = {}
        try:
            transform(informative, state)
        except ValueError as error:
            raise DataError(
                f"`{call.node}` cannot be made: {error}", call.node.span, "Keep the knots within the data."
            ) from error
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
_basis("bs(x, df=3, degree=3, knots=list)", "a B-spline basis, with knots at quantiles or as listed", _b_spline)
_basis(
    "cr(x, df=4, knots=list)",
    "a natural cubic spline, which is linear beyond the data",
    _natural_spline,
    size="df",
    is_centred=True,
)
