"""Read options after a file's name, in every format."""

import re

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.data.files import ReadOptions
from emfdsl.data.table import as_table, data_named
from emfdsl.errors import EmfError

SURVEY = pd.DataFrame(
    {
        "t": [201001, 201002, 201003, 201004, -99],
        "due": ["08/23/61", "01/02/99", "05/24/59", "never", "05/23/60"],
        "sic": [2834, 3674, 2834, 6020, 3674],
        "hours": [9.5, -7, 33, 41, 12],
        "answer": ["yes", "refused", "no", "-99", "no"],
    }
)
WRITERS = {
    "csv": lambda path: SURVEY.to_csv(path, index=False),
    "xlsx": lambda path: SURVEY.to_excel(path, index=False),
    "parquet": SURVEY.to_parquet,
    "feather": SURVEY.to_feather,
    "dta": lambda path: SURVEY.to_stata(path, write_index=False),
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def values(source, name):
    return [None if pd.isna(each) else each for each in as_table(data_named(source)).column(name).values]


@pytest.mark.parametrize("ending", WRITERS)
def test_options_on_values_mean_the_same_in_every_format(ending):
    WRITERS[ending](f"survey.{ending}")
    source = f'survey.{ending}, missing(-99, -7, "refused", "never") text(sic), dates(t="%Y0%q") pivot(2060)'
    assert values(source, "hours") == [9.5, None, 33, 41, 12]
    assert values(source, "answer") == ["yes", None, "no", None, "no"]
    assert values(source, "sic") == ["2834", "3674", "2834", "6020", "3674"]
    assert values(source, "t") == [*pd.period_range("2010Q1", "2010Q4", freq="Q"), None]
    assert [each and each.year for each in values(source, "due")] == [1961, 1999, 2059, None, 2060]


def test_a_folder_takes_them_too(tmp_path):
    pytest.importorskip("dask")
    (tmp_path / "parts").mkdir()
    SURVEY.to_parquet("parts/a.parquet")
    assert emf.fit("hours ~ 1", "parts, missing(-7)").coef().iloc[0] == pytest.approx(23.875)


def test_a_code_matches_single_precision_labels_and_dates():
    table = pd.DataFrame({"x": np.float32([1.5, -99.99]), "k": [1, 9], "due": pd.to_datetime(["2001", "2099"])})
    table.to_stata("a.dta", value_labels={"k": {1: "yes", 9: "refused"}})
    source = 'a.dta, missing(-99.99, "refused", "2099-01-01")'
    assert [values(source, name) for name in table] == [[1.5, None], [1, None], [pd.Timestamp("2001"), None]]


def test_text_keeps_what_was_written(tmp_path):
    (tmp_path / "a.csv").write_text("item,month\n1.1,1871.09\n1.10,1871.1\n1.2,1871.11\n")
    source = 'a.csv, text(item) dates(month="%Y.%m")'
    assert values(source, "item") == ["1.1", "1.10", "1.2"]
    assert [each.month for each in values(source, "month")] == [9, 10, 11]


def test_the_form_of_the_text(tmp_path):
    (tmp_path / "a.csv").write_bytes("行业~价格\n银行~1,612\n能源~1.056,5\n".encode("gbk"))
    source = 'a.csv, encoding("gbk") separator("~") decimal(",")'
    assert (values(source, "行业"), values(source, "价格")) == (["银行", "能源"], [1.612, 1056.5])
    with pytest.raises(EmfError, match="not text in the encoding utf-8"):
        data_named('a.csv, encoding("utf-8")')


@pytest.mark.parametrize(
    ("content", "mean"),
    [("a,y\n1,2\n2,ND\n3,4\n", 3), ("a\ty\n1\t1,250\n2\t1,750\n", 1500), ("5,1\n1,2\n1,4\n", None)],
)
def test_the_line_that_an_error_offers_reads_the_file(tmp_path, content, mean):
    (tmp_path / "a.csv").write_text(content)
    spec = "y ~ 1" if mean else "`1` ~ 1"
    with pytest.raises(EmfError) as refusal:
        emf.fit(spec, "a.csv")
    offered = re.search(r"`(a\.csv, .*?)`", str(refusal.value))[1]
    assert emf.fit(spec, offered).coef().iloc[0] == pytest.approx(mean or 3)


@pytest.mark.parametrize("name", ["a, b.csv", "a, text(b).csv", "a,b.xlsx#Rates, daily"])
def test_a_name_may_hold_a_comma(name):
    if "#" in name:
        SURVEY.to_excel("a,b.xlsx", sheet_name="Rates, daily", index=False)
    else:
        SURVEY.to_csv(name, index=False)
    assert values(name, "hours")[1] == -7
    assert values(f"{name}, missing(-7)", "hours")[1] is None


def test_options_are_written_as_they_are_read():
    text = 'header(6) missing("a), b", -99.5) text(sic, `a b`) dates(t="%Y0%q") separator("tab") decimal(",")'
    options = ReadOptions.parse(text)
    assert (str(options), options.missing, options.separator) == (text, ("a), b", -99.5), "\t")
    assert ReadOptions().with_key("dates", {"t": "%Y"}).with_key("missing", ["ND", -9]) == ReadOptions.parse(
        'missing("ND"), dates(t="%Y") missing(-9)'
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("a.csv, heder(2)", "Did you mean `header`"),
        ("a.csv, header", r"header\(6\)"),
        ("a.csv, header(0)", "at least 1"),
        ("a.csv, header(2", r"\("),
        ("a.csv, header(99)", "Line 99"),
        ("a.csv, header(1) header(2)", "twice"),
        ("a.csv, header(1) table(2)", "both"),
        ("a.csv, text(sci)", "Did you mean `sic`"),
        ("a.csv, dates(t)", "maturity="),
        ('a.csv, text(t) dates(t="%Y")', "two readings"),
        ('a.csv, dates(hours="%Y-%m")', "`hours`"),
        ('a.csv, encoding("rot13")', "no encoding"),
        ('a.csv, separator("ab")', "one sign"),
        ('a.csv, decimal(";")', "decimal mark"),
        ("a.parquet, header(2)", "does not take `header`"),
        ("b.csv, header(2)", r"no file \S*b\.csv\."),
        ("grunfeld, missing(0)", "example table"),
    ],
)
def test_refusals(source, message):
    SURVEY.to_csv("a.csv", index=False)
    SURVEY.to_parquet("a.parquet")
    with pytest.raises(EmfError, match=message):
        emf.fit("hours ~ 1", source)


def test_the_encoding_of_a_stata_file():
    pd.DataFrame({"name": ["银行".encode("gbk").decode("latin-1")]}).to_stata("a.dta", version=117)
    assert values('a.dta, encoding("gbk")', "name") == ["银行"]


def test_options_as_keys_of_a_config_file(tmp_path):
    SURVEY.to_csv("a.csv", index=False)
    models = '[models]\nm = "hours ~ 1, where(year(t) == 2010)"\n'
    study = tmp_path / "study.toml"
    study.write_text('data = {file = "a.csv, header(1)", missing = [-7, -99], dates = {t = "%Y0%q"}}\n' + models)
    assert emf.run(study)["m"].coef().iloc[0] == pytest.approx((9.5 + 33 + 41) / 3)
    study.write_text('data = {file = "a.csv", header = "six"}\n' + models)
    with pytest.raises(EmfError, match=r"study.toml:1: `header` must be a whole number"):
        emf.run(study)
