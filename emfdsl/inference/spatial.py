"""Conley's (1999) errors, for scores that are correlated between places within some distance."""

import numpy as np
import scipy  # loads each submodule when it is first used

from emfdsl.compiler.sample import in_memory
from emfdsl.data.columns import encode
from emfdsl.errors import DataError, EstimationError
from emfdsl.inference.sandwich import RowUnits, Sandwich
from emfdsl.language.options import Neighbours
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Matrix, Rows
from emfdsl.numerics.threads import parallel_map

_EARTH_RADIUS = 6376.0  # km, as in fixest
_PAIRS_AT_ONCE = 1 << 21


def places_of(sandwich: Sandwich, neighbours: Neighbours) -> tuple[Codes, Matrix]:
    """Each row's place, and the places as points on the unit sphere."""
    assert isinstance(sandwich.units, RowUnits)
    sample, angles = in_memory(sandwich.units.sample), []
    for node, name, low, high in ((neighbours.lat, "latitude", -90, 90), (neighbours.lon, "longitude", -180, 360)):
        degrees = sample.numbers(node)
        if missing := np.count_nonzero(np.isnan(degrees)):
            hint = "Fit again with these errors in the spec, so that those rows leave the sample."
            raise DataError(f"`{node}` is missing in {missing:,} of the rows that were fitted.", node.span, hint)
        if not low <= degrees.min() <= degrees.max() <= high:
            cause = f"`{node}` runs from {degrees.min():g} to {degrees.max():g}, which is no {name} in degrees."
            raise DataError(cause, node.span, "Write the latitude first: `conley(lat, lon, km=100)`.")
        angles.append(degrees)
    places = encode(angles[0]).codes.crossed(encode(angles[1]).codes)
    lat, lon = np.radians(np.array(angles)[:, places.representatives()])
    return places, np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


def conley_meat(sandwich: Sandwich, neighbours: Neighbours) -> Matrix:
    """Every pair within the great-circle distance counts in full."""
    places, points = places_of(sandwich, neighbours)
    scores = sandwich.summing.by_period(sandwich.columns, sandwich.multiplier, places).T
    tree, chord = scipy.spatial.KDTree(points), 2 * np.sin(min(neighbours.km / _EARTH_RADIUS, np.pi) / 2)
    counts = tree.query_ball_point(points[tree.indices], chord, return_length=True)
    if counts.min() == places.count:
        cause = f"Every place lies within {neighbours.km:g} km of every other, so all the scores cancel."
        raise EstimationError(cause, hint="Lower `km`.")

    def of_block(block: Rows) -> Matrix:
        pairs = scipy.spatial.KDTree(points[block]).sparse_distance_matrix(tree, chord, output_type="ndarray")
        near = scipy.sparse.coo_array((np.ones(len(pairs)), (pairs["i"], pairs["j"])), (len(block), len(points)))
        return scores[block].T @ (near @ scores)

    # In the tree's own order, a block is a compact region.
    blocks = np.split(tree.indices, np.flatnonzero(np.diff(np.cumsum(counts) // _PAIRS_AT_ONCE)) + 1)
    return np.sum(parallel_map(of_block, blocks, 20 * counts.sum()), axis=0)
