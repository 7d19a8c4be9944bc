"""Text tables: finding the table, and typing its cells."""

import bz2
import gzip
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from emfdsl.data.files import open_file, text
from emfdsl.errors import DataError

CLEAN = "firm,ret,name\n1,0.5,Nestlé\n2,-1234.25,Ørsted\n3,,Acme Inc\n"
EXPECTED = {"firm": [1, 2, 3], "ret": [0.5, -1234.25, None], "name": ["Nestlé", "Ørsted", "Acme Inc"]}


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        source = open_file(path)
        return source.read(source.names)

    return read


@pytest.fixture
def column(read):
    def column(*cells):
        return read("id\tx\n" + "".join(f"{row}\t{cell}\n" for row, cell in enumerate(cells)))["x"]

    return column


def cells(column):
    return [None if pd.isna(value) else value for value in column.values]


def table(columns):
    return {name: cells(column) for name, column in columns.items()}


RESAVED = {
    "clean": CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "cp1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "utf-16": CLEAN.encode("utf-16"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "typographic minus": CLEAN.replace("-", "−"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "european": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "quoted decimal commas": CLEAN.replace("0.5", '"0,5"').replace("-1234.25", '"-1234,25"'),
    "spaces before quotes": CLEAN.replace("Acme Inc", '"Acme Inc"').replace(",", ", "),
    "aligned with spaces": 'firm   ret  name\n 1  0.5  Nestlé \n 2 -1234.25 Ørsted\n 3 NA "Acme Inc"\n',
    "title": "Returns, by firm, in percent\n\n" + CLEAN,
    "padded title": "Returns,,\n,,\n" + CLEAN,
    "export details": "Source,CRSP,\nDate,2024-01-31,\n,,\n" + CLEAN,
    "separator line": "sep=,\n" + CLEAN,
    "group names": ",Market,\n" + CLEAN,
    "units": CLEAN.replace("name\n", "name\n-,%,\n"),
    "blank rows": CLEAN.replace("\n2", "\n\n  \n,,\n2") + ",,\n\n",
    "comment": CLEAN.replace("\n2", "\n# checked twice\n2"),
    "repeated header": CLEAN.replace("\n2", "\nfirm,ret,name\n2"),
    "separator after rows": CLEAN.replace("\n", ",\n").replace("name,", "name"),
    "separator after header": CLEAN.replace("name", "name,"),
    "footnote": CLEAN + "Source: CRSP, 2024\n",
    "padded footnote": CLEAN + "Source: CRSP,,\n",
    "total": CLEAN + "Total,-1233.75,\n",
    "second table": CLEAN + "\nyear,a,b,c\n2001,1,2,3\n",
}


@pytest.mark.parametrize("content", RESAVED.values(), ids=RESAVED)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    columns = read(content)
    assert {name: values for name, values in table(columns).items() if name != "column4"} == EXPECTED
    assert [str(columns[name].values.dtype) for name in EXPECTED] == ["int64", "float64", "category"]


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("gz", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
    ],
)
def test_compressed(read, suffix, compress):
    packed = compress(CLEAN.encode())
    assert table(read(packed, f"table.csv.{suffix}")) == EXPECTED
    with pytest.raises(DataError, match="complete"):
        read(packed[:-12], f"cut.csv.{suffix}")


@pytest.mark.parametrize("guess", [None, "cp850"])
def test_an_installed_detector_has_no_say(read, monkeypatch, guess):
    monkeypatch.setattr("bs4.dammit._chardet_dammit", lambda _: guess)
    assert table(read(CLEAN.encode("cp1252"))) == EXPECTED
    with pytest.raises(DataError, match=r"table.csv, encoding\("):
        read(CLEAN.replace("é", "ü").encode("cp850"))


def test_a_zip_must_hold_one_table(tmp_path):
    path = tmp_path / "tables.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for name in ("a.CSV", "readme.txt", "__MACOSX/._a.CSV"):
            archive.writestr(name, CLEAN)
    assert table(open_file(path).read(list(EXPECTED))) == EXPECTED
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.csv", CLEAN)
    with pytest.raises(DataError, match=r"a\.CSV.*b\.csv"):
        open_file(path)


@pytest.mark.parametrize("separator", [",", "  "])
def test_factor_library_layout(read, separator):
    content = """This file was created using the 202401 database.
Missing data are indicated by -99.99 or -999.

  Value Weighted Returns -- Monthly
,Mkt-RF,SMB
192607,  2.96,-99.99
192608,  -999, -1.40
192609,  0.36, -1.32

  Annual Factors: January-December
,Mkt-RF,SMB
1927, 29.47, -2.46
"""
    columns = read(content.replace(",", separator))
    assert table(columns) == {
        "date": [192607, 192608, 192609],
        "Mkt-RF": [2.96, None, 0.36],
        "SMB": [None, -1.4, -1.32],
    }
    assert "line 10 and below" in columns["SMB"].notes[0]
    assert "`-99.99` (1 row)" in columns["SMB"].notes[1]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x\n1.5\n\n2.5\n\n", {"x": [1.5, None, 2.5]}),
        ("x\n1,5\n2,5\n", {"x": [1.5, 2.5]}),
        ("Lake level\n1.5\n2.5\n", {"Lake level": [1.5, 2.5]}),
        ("Lake level\n1,5\n2,5\n", {"Lake level": [1.5, 2.5]}),
        ("Prices\n\nprice\n1,5\n2,5\n", {"price": [1.5, 2.5]}),
        ("Firm id,Net income\n1,500\n2,60\n", {"Firm id": [1, 2], "Net income": [500, 60]}),
        ("Counts\n\nyear,n\n2001,5\n2002,7\n", {"year": [2001, 2002], "n": [5, 7]}),
        ("# a b\n1.5 2\n3.5 4\n", {"a": [1.5, 3.5], "b": [2, 4]}),
        ("name\nAcme Inc\nBig Co\nZed\n", {"name": ["Acme Inc", "Big Co", "Zed"]}),
        ("a,b\nx,\nz,w\n", {"a": ["x", "z"], "b": [None, "w"]}),
        (" a ,a,,a_2\n1,2,3,4\n", {"a": [1], "a_3": [2], "column3": [3], "a_2": [4]}),
        ("firm,2001,2002\nAcme,1,2\n", {"firm": ["Acme"], "2001": [1], "2002": [2]}),
        (
            "a,b,x\nF,Cars,\n\nBP,Oil,\nGE,Oil,3\n",
            {"a": ["F", "BP", "GE"], "b": ["Cars", "Oil", "Oil"], "x": [None, None, 3]},
        ),
        ("y,x\n1,2\n", {"y": [1], "x": [2]}),
        ("date,1,5\n200101,2,3\n", {"date": [200101], "1": [2], "5": [3]}),
        ('"a" "b"\n"1" 5 6\n"2" 7 8\n', {"column1": [1, 2], "a": [5, 7], "b": [6, 8]}),
        (
            "name,x\nTotal,1\nBig Co,\nBP,2\nTotal,3\n",
            {"name": ["Total", "Big Co", "BP", "Total"], "x": [1, None, 2, 3]},
        ),
        ("name,x\nBP plc,1\nBig Co,\n", {"name": ["BP plc", "Big Co"], "x": [1, None]}),
        ('id,note\n1,"two\nlines"\n2,5" disk\n', {"id": [1, 2], "note": ["two\nlines", '5" disk']}),
        ("tic,x\nNA,1\n,2\nF,3\n", {"tic": ["NA", None, "F"], "x": [1, 2, 3]}),
        ('"tic","x"\n"NA",NA\nNA,2\n"F",\n', {"tic": ["NA", None, "F"], "x": [None, 2, None]}),
    ],
)
def test_small_tables(read, content, expected):
    assert table(read(content)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n\n", "no table"),
        ("a,b\n", "no rows"),
        ("1,0.5\n2,0.7\n", "column names"),
        ("AAPL,0.5\nF,0.7\n", "column names"),
        ("a,b\n1,2\n3\n4,5\n", "Line 3 .* 1 cell,"),
        ("a,b\n1,2\n4,5\n3,4,5\n", "Line 4 .* 3 cells"),
        ("a,b\n1,2\n\nsome words\n4,5\n", "Line 4"),
        ("a,b\n1,0,5\n2,0,7\n", "Line 2|column names"),
        ('a,b\n1,x\n2,"y\n3,z\n', "quote on line 3"),
        ("<!DOCTYPE html>\n<p>Log in</p>", "web page"),
        (b"PK\x03\x04\x14\x00\x00\x00", "not text"),
    ],
)
def test_refusals_give_the_cause(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["1,234.5", "(2.5)", "3-", "$4", "-$5", "+6", "1e-05", "inf"], [1234.5, -2.5, -3, 4, -5, 6, 1e-5, np.inf]),
        (["1\u00a0234,5", "1,726", "2 €"], [1234.5, 1.726, 2]),
        (["1,234,567", "12"], [1234567, 12]),
        (["2.5%", "-1 %", "0"], [0.025, -0.01, 0]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["9007199254740993", ""], ["9007199254740993", None]),
        (["123456789012345678901", "1"], ["123456789012345678901", "1"]),
        (["001234", "1234", "0"], ["001234", "1234", "0"]),
        (["12345E10", "12345678"], ["12345E10", "12345678"]),
        (["A", "B", "C", "1"], ["A", "B", "C", "1"]),
        (["TRUE", "false", "NA"], [True, False, None]),
        (["31/01/2001", ".", "01/02/2001"], [pd.Timestamp("2001-01-31"), None, pd.Timestamp("2001-02-01")]),
        (["", "."], [None, None]),
    ],
)
def test_spellings_of_values(column, written, expected):
    parsed = column(*written)
    assert (cells(parsed), parsed.fault) == (expected, "")


def test_missing_codes_are_counted(column):
    parsed = column("C", "0.1", "B", "C", "#N/A", "", "0.2", "0.3")
    assert cells(parsed) == [None, 0.1, None, None, None, None, 0.2, 0.3]
    assert parsed.notes == ("Read as missing in `x`: `#N/A` (1 row), `B` (1 row) and `C` (2 rows).",)


@pytest.mark.parametrize(
    ("written", "fault"),
    [
        (["0.1", "0.2", "halted"], "`halted` (1 row, from row 3"),
        (["0.1", "0.2", "0,3"], "`0,3`"),
        (["2001-01-31", "2001-02-28", "soon"], "`soon`"),
        ([f"2001-02-{day}" for day in range(10, 30)], "the calendar has no `2001-02-29`"),
        (["01/02/2001", "03/04/2001"], "Day and month"),
        (["1,234", "567"], "thousands separator"),
        (["2.5%", "3.1", "2.8%", "3.0"], "mixes units: `2.5%` and `3.1`"),
        (["$25", "€31", "¥2800"], "mixes units: `$25`, `€31` and `¥2800`"),
    ],
)
def test_doubtful_columns_stay_text_with_a_fault(column, written, fault):
    parsed = column(*written)
    assert cells(parsed) == written
    assert fault in parsed.fault


def test_other_columns_settle_the_decimal_mark(read):
    assert cells(read("a;b\n1.234;0,5\n")["a"]) == [1234]
    assert cells(read("a;b\n1.234;0.5\n")["a"]) == [1.234]


class TestBeyondTheFirstBlock:
    ROWS = 3000

    @pytest.fixture(autouse=True)
    def small_blocks(self, monkeypatch):
        monkeypatch.setattr(text, "_HEAD_BYTES", 100)
        monkeypatch.setattr(text, "_BLOCK_BYTES", 500)

    def content(self, late):
        lines = [f"{row},{row}.5,n{row}\n" for row in range(self.ROWS)]
        lines.insert(2000, late)
        return "id,x,name\n" + "".join(lines)

    @pytest.mark.parametrize("late", ["", "\n", ",,\n", " , ,\n", "id,x,name\n", "Total,1,\n", "# a comment,,\n"])
    def test_rows_that_are_not_data(self, read, late):
        assert cells(read(self.content(late))["x"]) == [row + 0.5 for row in range(self.ROWS)]

    def test_every_subset_has_the_same_rows(self, tmp_path):
        path = tmp_path / "table.csv"
        path.write_bytes((self.content(",,é\n,,\n") + "Source: CRSP,,\n").encode("cp1252"))
        for name in ("id", "x", "name"):
            assert open_file(path).read([name])[name].values.index.equals(pd.RangeIndex(self.ROWS + 1))

    def test_late_cells_decide_the_type(self, read):
        columns = read(self.content('007,C,"' + "é\n" * 400 + '"\n').encode("cp1252"))
        assert [cells(column)[2000] for column in columns.values()] == ["007", None, "\n".join("é" * 400)]
        assert columns["x"].values.dtype == np.float64

    @pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-32"])
    def test_one_encoding_holds_throughout(self, read, encoding):
        # In Windows-1252, the first name's bytes are also valid UTF-8.
        content = self.content("1,2,CAFÉ®\n") + "1,2,ÉTOILE\n1,2,CAFÉ®\n"
        names = cells(read(content.encode(encoding))["name"])
        assert (len(names), names[2000], names[-2:]) == (self.ROWS + 3, "CAFÉ®", ["ÉTOILE", "CAFÉ®"])

    def test_second_table(self, read):
        assert len(read(self.content("\nAnnual\nid,x,name\n"))["x"].values) == 2000

    @pytest.mark.parametrize("late", ["1,2\n", '1,2,"open\n'])
    def test_errors_give_the_line(self, read, late):
        with pytest.raises(DataError, match=r"(?i)line 2002 "):
            read(self.content(late))
