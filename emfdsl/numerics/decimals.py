"""Numbers in single or half precision as the decimals that were typed: 0.1, and not 0.10000000149."""

import functools
from typing import Annotated

import numpy as np

from emfdsl.numerics.jit import Array, Floats, FloatsOut, Ints, kernel
from emfdsl.numerics.threads import parallel_map, row_blocks

Singles = Annotated[Array, "float32", 1, "readonly"]

_POWERS = np.array([float(10**power) for power in range(23)])  # those of ten that a double holds exactly
_SMALLEST, _LARGEST = 1e-13, 1e27  # between which those powers reach every digit
_IDENTIFIERS = 2.0**31


def as_typed(values: Array) -> Floats:
    """Each as the shortest decimal that rounds to it.

    Whole numbers may be identifiers or dates, and stay. Only billions of six digits or fewer, such as 1.5e10, move.
    """
    if values.dtype.itemsize == 2:
        return _halves()[values.view(np.uint16)]
    singles, decimals = np.require(values, np.float32, ["C", "A"]), np.empty(len(values))

    def convert(rows: slice) -> None:
        block, out = singles[rows], decimals[rows]
        if _shortest(block, block.view(np.int32), _decades(), out):
            is_extreme = (block != 0) & ((np.abs(out) < _SMALLEST) | (np.abs(out) > _LARGEST))
            out[is_extreme] = block[is_extreme].astype(str).astype(float)

    parallel_map(convert, row_blocks(len(singles)), 4 * len(singles))
    return decimals


@functools.cache
def _halves() -> Floats:
    """Of every number in half precision, by its bits."""
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(invalid="ignore"):
        return np.where(halves == np.floor(halves), halves, halves.astype(str).astype(float))


@functools.cache
def _decades() -> Floats:
    """For each exponent's bits, the power of ten at or below its least number, and then the next power's value."""
    decades = np.floor((np.arange(256) - 127) * np.log10(2))
    return np.column_stack([decades, 10 ** (decades + 1)]).ravel()


@kernel
def _shortest(values: Singles, bits: Ints, decades: Floats, out: FloatsOut) -> int:
    """Returns the count of values that are too small or too large for it, which it only copies."""
    extremes = 0
    for row in range(len(values)):
        single = values[row]
        value = decimal = np.float64(single)
        size = abs(value)
        if _SMALLEST <= size <= _LARGEST:
            exponent = 2 * ((bits[row] >> 23) & 255)
            # The decimal places of six digits, which is as many as single precision always keeps apart.
            places = 5 - int(decades[exponent]) - (size >= decades[exponent + 1])
            if value != np.rint(value):
                for more in range(3, -1, -1):  # with no early exit, whose branch could not be predicted
                    scale = _POWERS[max(places + more, 0)]
                    rounded = np.rint(value * scale) / scale
                    decimal = rounded if np.float32(rounded) == single else decimal
            elif size > _IDENTIFIERS:
                rounded = np.rint(value / _POWERS[-places]) * _POWERS[-places]
                decimal = rounded if np.float32(rounded) == single else decimal
        elif size > 0:
            extremes += 1
        out[row] = decimal
    return extremes
