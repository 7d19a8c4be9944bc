"""Coefficients in other units."""

from typing import TYPE_CHECKING

import numpy as np

from emfdsl.compiler.columns import Column, fill
from emfdsl.errors import EmfError
from emfdsl.numerics.least_squares import measure
from emfdsl.results.after.derived import derived
from emfdsl.results.after.scales import indices_of

if TYPE_CHECKING:
    from emfdsl.results.result import Result


def standardized(result: "Result") -> "Result":
    """The standard deviations are the sample's, and are taken as known."""
    estimate, weights = result.estimation, result.design.settings.weights
    indices, factors = indices_of(result, "standardized"), np.zeros(len(estimate.names))
    for index in indices:
        sample = index.sample
        own = sample.weights(weights)
        outcome = [Column.of(index.outcome)] * index.is_linear
        spreads = measure(fill([*index.columns, *outcome], sample), own, centre=True).spread
        unit = spreads[-1] if outcome else (own.mean() if weights else 1) * (len(sample) - 1)
        factors[index.places] = np.sqrt(spreads[: len(index.columns)] / unit) * [bool(x.parts) for x in index.columns]
    if not len(places := np.flatnonzero(factors)):
        raise EmfError("The model has no slope to standardize.")
    of_what = "standard deviations of the outcome" if indices[0].is_linear else "the index"
    return derived(
        result,
        "Standardized coefficients",
        [estimate.names[place] for place in places],
        (factors * estimate.coefficients)[places],
        np.diag(factors)[places],
        facts={"Quantity": f"{of_what.capitalize()}, for one standard deviation of each column"},
    )
