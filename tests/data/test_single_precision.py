"""A number in single precision is the decimal that was typed."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

import emfdsl as emf
from emfdsl.data.table import as_table
from emfdsl.numerics.decimals import as_typed

TYPED = [0.1, 0.7, -2.35, np.nan, 50.0]


def test_every_fraction_is_its_shortest_decimal():
    rng = np.random.default_rng(0)
    anywhere = rng.integers(0, 2**32, 60_000, np.uint32).view(np.float32)
    edges = np.float32([*2.0 ** np.arange(-149, 24), *10.0 ** np.arange(-20, 8)])
    singles = np.concatenate([anywhere, edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf)])
    singles = singles[np.isfinite(singles)]
    fractions = singles[singles != np.rint(singles)]
    assert as_typed(fractions).tolist() == [float(str(each)) for each in fractions]
    assert np.array_equal(as_typed(singles).astype(np.float32), singles)


def test_identifiers_and_dates_do_not_move():
    whole = [20010132, 33554448, 123456792, 200000992, 4000000256, 0, np.inf, -np.inf]
    assert as_typed(np.float32(whole)).tolist() == whole


def test_round_billions_are_as_typed():
    assert as_typed(np.float32([1.5e10, -9.87e12, 1e20, 3e38])).tolist() == [1.5e10, -9.87e12, 1e20, 3e38]


@pytest.mark.parametrize(
    "frame",
    [
        *(pd.DataFrame({"x": TYPED}, dtype=kind) for kind in ("f2", "f4", ">f4", "Float32", "float32[pyarrow]")),
        pd.DataFrame({"x": pd.arrays.SparseArray(np.float32(TYPED))}),
        pd.DataFrame({"x": pd.Categorical(np.float32(TYPED))}),
        pd.DataFrame({"x": pd.Series(list(np.float32(TYPED)), dtype=object)}),
        pd.DataFrame(index=pd.Index(np.float32(TYPED), name="x")),
        pl.DataFrame({"x": np.float32(TYPED)}),
        pa.table({"x": np.float32(TYPED)}),
        pa.table({"x": np.float16(TYPED)}),
    ],
)
def test_every_kind_of_frame_gives_the_decimals(frame):
    np.testing.assert_array_equal(as_table(frame).column("x").values.to_numpy(float), TYPED)


def test_a_running_variable_less_its_cutoff_keeps_its_side():
    share = np.repeat(np.arange(60, 80) / 100, 2)
    table = pd.DataFrame({"share": np.float32(share), "y": np.arange(40.0)})
    assert emf.fit("y ~ 1, where(share - 0.7 >= 0)", table).nobs == 20


@pytest.mark.parametrize("given", ["frame", "file", "folder"])
def test_decimal_columns_and_half_precision_are_as_typed_too(given, tmp_path):
    cents = [Decimal(each) / 100 for each in range(100)]
    table = pa.table({"y": np.arange(100) / 100, "price": cents, "half": np.float16(cents)})
    parquet.write_table(table, file := tmp_path / "a.parquet")
    data = {"frame": table, "file": file, "folder": tmp_path}[given]
    assert emf.fit("y ~ 1, where(price == y and half == y)", data).nobs == 100


def test_whole_numbers_in_half_precision_do_not_move():
    whole = [4108, 32768, 65504]
    assert as_typed(np.float16(whole)).tolist() == whole
