"""Input of the kinds that benchmarks/fuzz.py makes, from which only an EmfError may come."""

import struct
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import feather


@pytest.mark.parametrize("spec", ["re(y ~ x + huge)", "rd(huge ~ x)"])
def test_values_whose_squares_overflow(spec, panel, assert_refused):
    assert_refused(spec, panel.assign(huge=panel.z * 1e200), "too large", "Rescale", panel=("firm", "year"))


def test_a_name_too_long_for_a_file(assert_refused):
    assert_refused("y ~ x", "x" * 300, "neither a file nor an example")


def test_a_feather_file_whose_text_lies_outside_it(tmp_path, assert_refused):
    path = tmp_path / "damaged.feather"
    feather.write_feather(pa.table({"y": [1.0, 2.0, 4.0], "g": ["aa", "bbb", "aa"]}), path, compression="uncompressed")
    sound, damaged = (np.array([0, 2, offset, 7], "<i4").tobytes() for offset in (5, 1 << 30))
    path.write_bytes(path.read_bytes().replace(sound, damaged))
    assert_refused("y ~ g", path, "cannot be read as a Feather file")


def test_a_workbook_that_makes_its_parser_panic(tmp_path, assert_refused):
    book = openpyxl.Workbook()
    for row in (["y", "x"], [1, -1e300]):
        book.active.append(row)
    book.active["B2"].number_format = "yyyy-mm-dd"
    book.save(path := tmp_path / "damaged.xlsx")
    assert_refused("y ~ x", path, "cannot be read as a workbook")


def test_a_cell_beyond_the_last_column(tmp_path, assert_refused):
    path, sound = tmp_path / "damaged.xlsb", Path(__file__).parent / "data/formats/table.xlsb"
    cell, moved = (struct.pack("<iid", column, 0, -1.234) for column in (2, 1 << 20))
    with zipfile.ZipFile(sound) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(cell, moved))
    assert_refused("y ~ x", path, "beyond a sheet's last column")
