"""Formats that carry their own types, and what all readers share."""

import datetime
import decimal
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import emfdsl as emf
from emfdsl.data.files import SUFFIXES, open_file
from emfdsl.errors import DataError

FORMATS = Path(__file__).parent / "formats"
FRAME = pd.DataFrame(
    {
        "firm": [1, 2, 3],
        "day": pd.to_datetime(["2001-01-31", "2001-02-28", None]),
        "ret": [0.0, np.nan, -1.234],
        "tic": ["NA", "", "F"],
    }
)
WRITERS = {
    "csv": lambda path: FRAME.to_csv(path, index=False),
    "parquet": FRAME.to_parquet,
    "feather": FRAME.to_feather,
    "dta": lambda path: FRAME.to_stata(path, write_index=False, convert_dates={"day": "td"}),
    "xpt": lambda path: pyreadstat.write_xport(FRAME, str(path)),
    "xlsx": lambda path: FRAME.to_excel(path, index=False),
}


@pytest.fixture(params=WRITERS)
def saved(request, tmp_path):
    path = tmp_path / f"table.{request.param}"
    WRITERS[request.param](path)
    return path


def table(path):
    source = open_file(path)
    return {
        name: [None if pd.isna(value) else value for value in column.values]
        for name, column in source.read(source.names).items()
    }


def test_every_format_gives_the_same_table(saved):
    assert table(saved) == {
        "firm": [1, 2, 3],
        "day": [pd.Timestamp("2001-01-31"), pd.Timestamp("2001-02-28"), None],
        "ret": [0, None, -1.234],
        "tic": ["NA", None, "F"],
    }


@pytest.mark.parametrize("ending", ["sas7bdat", "xls", "xlsb", "ods"])
def test_formats_that_other_programs_wrote(ending):
    assert table(FORMATS / f"table.{ending}") == {
        "firm": [1, 2, 3],
        "day": [pd.Timestamp("2001-01-31"), pd.Timestamp("2001-02-28"), None],
        "ret": [0, None, -1.234],
        "tic": ["NA", None, "Nestlé"],
    }


def test_a_sas_data_set_in_the_encoding_that_it_declares(tmp_path):
    content = bytearray(
        (FORMATS / "table.sas7bdat").read_bytes().replace("Nestlé".encode(), "Nestlé ".encode("cp1252"))
    )
    content[70] = 62  # the header's code for Windows-1252
    (path := tmp_path / "table.sas7bdat").write_bytes(content)
    assert table(path)["tic"] == ["NA", None, "Nestlé"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_transport_file_declares_no_encoding(tmp_path, encoding):
    pyreadstat.write_xport(pd.DataFrame({"name": ["????????", "BP"]}), str(path := tmp_path / "table.xpt"))
    path.write_bytes(path.read_bytes().replace(b"????????", "€ à".encode(encoding).ljust(8)))
    assert table(path) == {"name": ["€ à", "BP"]}


def test_a_pickled_source_reads_any_subset(saved):
    source = pickle.loads(pickle.dumps(open_file(saved)))
    columns = source.read(["tic", "day", "tic"]) | source.read(["ret"]) | source.read([])
    assert {name: column.values.dtype.kind for name, column in columns.items()} == {"tic": "O", "day": "M", "ret": "f"}
    assert all(isinstance(column.values.index, pd.RangeIndex) for column in columns.values())
    with pytest.raises(DataError, match="Did you mean `ret`"):
        source.read(["rett"])


def test_a_changed_file_is_refused(saved):
    source = open_file(saved)
    saved.write_bytes(saved.read_bytes() + b"\n")
    with pytest.raises(DataError, match="changed on disk"):
        source.read(["ret"])


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("content", [b"", b"\0\x81damaged" * 50])
def test_empty_and_damaged_files(tmp_path, suffix, content):
    path = tmp_path / f"table{suffix}"
    path.write_bytes(content)
    with pytest.raises(DataError, match=path.name) as raised:
        table(path)
    assert raised.value.hint


def test_paths_that_hold_no_table(tmp_path):
    (tmp_path / "crsp.csv").touch()
    (tmp_path / "paper.pdf").touch()
    for name, message in {
        "crps.csv": "Did you mean `crsp.csv`",
        "nowhere/crsp.csv": "does not exist either",
        "paper.pdf": "known endings",
        ".": "folder with no Parquet",
    }.items():
        with pytest.raises(DataError, match=message):
            open_file(tmp_path / name)


def test_a_csv_imports_no_other_reader(tmp_path):
    FRAME.to_csv(path := tmp_path / "table.csv")
    script = (
        "import pathlib, sys; from emfdsl.data.files import open_file;"
        "open_file(pathlib.Path(sys.argv[1])).read(['ret']); print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True).stdout
    assert not {"bs4", "pyarrow.dataset", "pyreadstat", "python_calamine"} & set(modules.split())


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.RangeIndex(2001, 2003, name="year"), {"year": [2001, 2002]}),
        (pd.MultiIndex.from_tuples([("a", 1), ("b", 2)], names=["firm", "t"]), {"firm": ["a", "b"], "t": [1, 2]}),
        (months := pd.period_range("2001-01", periods=2, freq="M"), {"date": list(months)}),
    ],
)
def test_a_stored_index_becomes_columns(tmp_path, index, expected):
    pd.DataFrame({"x": [5, 6]}, index).to_parquet(path := tmp_path / "table.parquet")
    assert table(path) == {"x": [5, 6], **expected}


def test_parquet_types(tmp_path):
    pd.DataFrame(
        {
            "id": pd.array([2**60 + 1, None], "Int64"),
            "price": [decimal.Decimal("1.50"), None],
            "listed": pd.array([True, None], "boolean"),
            "close": pd.to_datetime(["2001-01-31 23:00"] * 2).tz_localize("America/New_York"),
            "grade": pd.Categorical(["low", "high"], ["low", "high"], ordered=True),
        }
    ).to_parquet(path := tmp_path / "table.parquet")
    assert table(path) == {
        "id": [str(2**60 + 1), None],
        "price": [1.5, None],
        "listed": [True, None],
        "close": [pd.Timestamp("2001-01-31 23:00", tz="America/New_York")] * 2,
        "grade": ["low", "high"],
    }
    assert list(open_file(path).read(["grade"])["grade"].values.cat.categories) == ["low", "high"]


def test_a_duration_is_counted_in_days(tmp_path):
    pd.DataFrame({"wait": pd.to_timedelta(["36h", None])}).to_parquet(path := tmp_path / "table.parquet")
    assert table(path) == {"wait": [1.5, None]}


@pytest.mark.parametrize("shown_as", ["DATE9.", "YYMMDDN8.", "MONYY7.", "YYQ6.", "YYMMN6.", "WORDDATE18."])
def test_sas_dates_in_any_format(tmp_path, shown_as):
    days = pd.DataFrame({"day": [15006, np.nan]})
    pyreadstat.write_xport(days, str(path := tmp_path / "table.xpt"), variable_format={"day": shown_as})
    assert table(path) == {"day": [pd.Timestamp("2001-01-31"), None]}


@pytest.mark.parametrize(
    ("shown_as", "number", "expected"),
    [
        *((each, 15006 * 86400, pd.Timestamp("2001-01-31")) for each in ("DTDATE9.", "E8601DN.", "DTMONYY7.")),
        ("DATETIME22.3", 15006 * 86400 + 0.25, pd.Timestamp("2001-01-31 00:00:00.25")),
        ("DATE9.", 2936549, pd.Timestamp("9999-12-31")),
        ("YEAR4.", 15006, pd.Timestamp("2001-01-31")),
        ("MONYY7.", 15007, pd.Period("2001-02")),
        ("DTMONYY7.", 15007 * 86400, pd.Period("2001-02")),
        ("YYQ6.", 14976, pd.Period("2001Q1")),
        ("YYQ6.", 15007, pd.Timestamp("2001-02-01")),
        ("TIME8.", 34200, "09:30:00.000000"),
        ("BEST12.", 15006, 15006),
    ],
)
def test_a_sas_format_tells_what_a_number_counts(tmp_path, shown_as, number, expected):
    times = pd.DataFrame({"t": [number, np.nan]})
    pyreadstat.write_xport(times, str(path := tmp_path / "table.xpt"), variable_format={"t": shown_as})
    assert table(path) == {"t": [expected, None]}


@pytest.mark.parametrize("version", [117, 118])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_statas_version_does_not_tell_its_encoding(tmp_path, version, encoding):
    written = "Île €".encode(encoding)
    mask = "?" * len(written)
    pd.DataFrame({"name": [mask, "a"], "essay": [mask, "a"], "code": [1, 2]}).to_stata(
        path := tmp_path / "table.dta",
        write_index=False,
        version=version,
        convert_strl=["essay"],
        value_labels={"code": {1: mask}},
    )
    path.write_bytes(path.read_bytes().replace(mask.encode(), written))
    assert table(path) == {"name": ["Île €", "a"], "essay": ["Île €", "a"], "code": [1, 2]}
    assert open_file(path).read(["code"])["code"].value_labels == {1: "Île €"}


@pytest.mark.parametrize("name", ["table.dta", "table.xpt"])
def test_one_column_settles_the_encoding_of_another(tmp_path, name):
    masked, path = pd.DataFrame({"brand": ["??????", "a"], "city": ["~~~~~~", "b"]}), tmp_path / name
    if name == "table.dta":
        masked.to_stata(path, write_index=False)
    else:
        pyreadstat.write_xport(masked, str(path))
    brand, city = "CAFÉ®S".encode("cp1252"), "Genève".encode("cp1252")  # É® is also a letter in UTF-8
    path.write_bytes(path.read_bytes().replace(b"??????", brand).replace(b"~~~~~~", city))
    assert open_file(path).read(["brand"])["brand"].values[0] == "CAFÉ®S"


def test_statas_names_may_have_accents_and_its_quarters_are_periods(tmp_path):
    quarters = pd.DataFrame({"période": pd.to_datetime(["2001-04-01", None])})
    quarters.to_stata(path := tmp_path / "table.dta", write_index=False, version=118, convert_dates={"période": "tq"})
    assert table(path) == {"période": [pd.Period("2001Q2"), None]}


@pytest.mark.parametrize("store_schema", [False, True])
def test_sparks_times_may_be_far_away(tmp_path, store_schema):
    ends = [datetime.datetime(9999, 12, 31), datetime.datetime(2001, 1, 31)]
    pd.DataFrame({"end": np.array(ends, "datetime64[us]")}).to_parquet(
        path := tmp_path / "table.parquet", use_deprecated_int96_timestamps=True, store_schema=store_schema
    )
    assert table(path) == {"end": ends}


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical, pl.Enum(["low", "high"])])
@pytest.mark.parametrize("ending", ["ipc", "parquet"])
def test_text_as_polars_writes_it(tmp_path, kind, ending):
    grades = pl.DataFrame({"grade": ["high", None, "low"]}, {"grade": kind})
    getattr(grades, f"write_{ending}")(path := tmp_path / f"table.{ending}")
    assert table(path) == {"grade": ["high", None, "low"]}


def test_the_home_of_an_unknown_user(assert_refused):
    assert_refused("y ~ x", Path("~no_such_user/table.csv"), "table.csv")


def test_parquet_folders(tmp_path):
    pd.DataFrame({"year": [2001, 2002], "x": [1, 2]}).to_parquet(tmp_path / "by_year", partition_cols=["year"])
    assert table(tmp_path / "by_year") == {"x": [1, 2], "year": [2001, 2002]}
    (parts := tmp_path / "parts").mkdir()
    (parts / "_SUCCESS").touch()
    pd.DataFrame({"x": [1]}).to_parquet(parts / "part.2.parquet")
    pd.DataFrame({"x": [2.5]}).to_parquet(parts / "part.10.parquet")
    assert table(parts) == {"x": [1, 2.5]}


def test_stata_labels_and_calendars(tmp_path):
    starts = pd.to_datetime(["2001-01-01", "2002-02-01"])
    pd.DataFrame({"sector": [2, 1], "month": starts, "year": starts}).to_stata(
        path := tmp_path / "table.dta",
        write_index=False,
        convert_dates={"month": "tm", "year": "ty"},
        value_labels={"sector": {1: "Retail", 2: "Banks"}},
    )
    assert table(path) == {"sector": [2, 1], "month": list(starts.to_period("M")), "year": [2001, 2002]}
    assert open_file(path).read(["sector"])["sector"].value_labels == {1: "Retail", 2: "Banks"}


def test_a_workbook_with_a_cover_sheet_title_and_footnote(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Data")
    for row in (
        ["Monthly returns"],
        [],
        [None, "ret", "cusip"],
        [datetime.date(2001, 1, 31), 1.234, "001234"],
        [],
        [datetime.date(2001, 2, 28), "0,5", "001235"],
        ["Source: a vendor"],
    ):
        sheet.append([None, *row])
    book.save(path := tmp_path / "table.xlsx")
    assert table(path) == {
        "date": list(pd.to_datetime(["2001-01-31", "2001-02-28"])),
        "ret": [1.234, 0.5],
        "cusip": ["001234", "001235"],
    }
    assert "only `Data` is read" in open_file(path).read(["ret"])["ret"].notes[-1]


def test_a_stray_cell_adds_no_empty_columns(tmp_path):
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1, 2], [3, 4]):
        book.active.append(row)
    book.active["XFD3"] = "checked"
    book.save(path := tmp_path / "table.xlsx")
    assert table(path) == {"a": [1, 3], "b": [2, 4], "column3": [None, "checked"]}


def test_a_sheet_is_chosen_by_name(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "no#1.xlsx") as book:
        for number, sheet in enumerate(["First", "Sheet #2"]):
            pd.DataFrame({"a": [number], "b": [5]}).to_excel(book, sheet_name=sheet, index=False)
    assert table(path)["a"] == [0]
    assert table(tmp_path / "no#1.xlsx#sheet #2")["a"] == [1]
    with pytest.raises(DataError, match=r"(?s)no sheet `Frist`.*`First`"):
        open_file(tmp_path / "no#1.xlsx#Frist")


def test_a_stored_index_is_not_among_all_other_columns(panel, tmp_path):
    panel.query("x > 0")[["y", "x"]].to_parquet(tmp_path / "some.parquet")
    assert list(emf.fit("y ~ .", tmp_path / "some.parquet").coef().index) == ["Intercept", "x"]


def test_a_file_that_claims_all_the_memory(panel, tmp_path, monkeypatch, assert_refused):
    def exhausted(*_):
        raise MemoryError

    panel.to_feather(tmp_path / "panel.feather")
    monkeypatch.setattr("emfdsl.data.files.columnar.to_series", exhausted)
    assert_refused("y ~ x", tmp_path / "panel.feather", "too large", "damaged")


@pytest.mark.parametrize(
    ("shown_as", "stored", "meant"),
    [
        ("%-tm", 600, "2010-01"),
        ("%-td", 18263, "2010-01-01 00:00:00"),
        ("%tC", (18263 * 86_400 - 1 + 24) * 1000, "2009-12-31 23:59:59"),  # after 24 leap seconds
    ],
)
def test_stata_times_aligned_left_or_with_leap_seconds(tmp_path, shown_as, stored, meant):
    pyreadstat.write_dta(
        pd.DataFrame({"t": [stored, np.nan]}), str(tmp_path / "t.dta"), variable_format={"t": shown_as}
    )
    assert list(map(str, open_file(tmp_path / "t.dta").read(["t"])["t"].values)) == [meant, "NaT"]


def test_a_stata_file_without_rows(tmp_path):
    FRAME[["ret"]][:0].to_stata(tmp_path / "t.dta")
    with pytest.raises(DataError, match="no rows"):
        open_file(tmp_path / "t.dta")


def test_every_code_of_a_shared_label_is_named(tmp_path):
    frame = pd.DataFrame({"y": [1.0, 2, 4], "g": [1, 2, 3]})
    frame.to_stata(tmp_path / "t.dta", value_labels={"g": {1: "Other", 2: "Bank", 3: "Other"}})
    with pytest.raises(DataError, match=r"Its codes are 1(,| and) 3"):
        emf.fit('y ~ 1, where(g == "Other")', tmp_path / "t.dta")


def test_keys_with_an_underscore_or_leading_zeros_and_sparks_log(tmp_path):
    for folder in ("_year=2000/gvkey=001690/month=01", "_temporary"):
        (tmp_path / folder).mkdir(parents=True)
        FRAME[:1].to_parquet(tmp_path / folder / "part.parquet")
    columns = open_file(tmp_path).read(["_year", "gvkey", "month"])
    assert [list(column.values) for column in columns.values()] == [[2000], ["001690"], [1]]
    (tmp_path / "_spark_metadata").mkdir()
    with pytest.raises(DataError, match="Spark's format"):
        open_file(tmp_path)
