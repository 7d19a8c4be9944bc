"""Text tables and workbooks as agencies publish them: stacked headers, metadata, totals and sparse rows."""

import csv
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.data.files import text
from emfdsl.data.table import as_table, data_named
from emfdsl.errors import DataError


@pytest.fixture(params=["csv", "small blocks", "xlsx"])
def read(request, tmp_path, monkeypatch):
    """The table in comma-separated text, once it is saved in each form."""
    if request.param == "small blocks":
        monkeypatch.setattr(text, "_HEAD_BYTES", 10)
        monkeypatch.setattr(text, "_BLOCK_BYTES", 10)

    def read(content, options=""):
        path = tmp_path / ("table.xlsx" if request.param == "xlsx" else "table.csv")
        if request.param == "xlsx":
            book = openpyxl.Workbook()
            for row in csv.reader(io.StringIO(content)):
                book.active.append([cell or None for cell in row])
            book.save(path)
        else:
            path.write_text(content, "utf-8")
        return as_table(data_named(f"{path}, {options}"))

    return read


def cells(table):
    return {name: [None if pd.isna(each) else each for each in table.column(name).values] for name in table.names}


YEARS = "2001,1.5,7\n2002,2.5,8\n2003,4.5,6\n"
FIRMS = "BP,1.5,7\nGE,2.5,8\nHP,4.5,6\n"
HEADS = {
    "stacked": ",Real,Long\nCalendar,Stock,Interest\nkey,price,rate\n",
    "full rows stacked": "First,Stock,Interest\nkey,price,rate\n",
    "a name in the upper row": "key,Stock,Interest\n,price,rate\n",
    "units": "key,price,rate\ncalendar,billions,percent\n",
    "units of one letter": "key,price,rate\n,m,-\n",
    "units in brackets": "key,price,rate\n,(furlongs),[fathoms]\n",
    "one unit throughout": "key,price,rate\ncode,drams,drams\n",
    "stacked, with units": "First,Stock,Interest\nkey,price,rate\n,$,%\n",
    "metadata": "Series,Some price,Some rate\nUnit:,USD,Percent\nMultiplier:,1,1\nCurrency:,NA,NA\nkey,price,rate\n",
    "metadata that begins with numbers": "Multiplier:,1,1\nUnit:,USD,Percent\nkey,price,rate\n",
    "metadata with no colons": "Title,Some price,Some rate\nScale,1,1\nkey,price,rate\n",
    "metadata set apart": "Series:,Some price,Some rate\nMultiplier:,1,1\n\nkey,price,rate\n",
    "codes below": "key,price,rate\nTransform:,5,2\n",
}


@pytest.mark.parametrize("rows", [YEARS, FIRMS], ids=["years", "firms"])
@pytest.mark.parametrize("head", HEADS.values(), ids=HEADS)
def test_the_names_are_found_in_a_header_of_several_rows(read, head, rows):
    found = cells(read(head + rows))
    assert list(found) == ["key", "price", "rate"]
    assert (found["price"], found["rate"]) == ([1.5, 2.5, 4.5], [7, 8, 6])


def test_words_above_the_first_date_are_not_data_and_below_it_they_are(read):
    assert cells(read("year,a,b\nfactors,0,1\ntransform,5,5\n" + YEARS))["a"] == [1.5, 2.5, 4.5]
    assert cells(read("year,a,b\n" + YEARS + "unknown,5,5\n2005,3,3\n"))["a"] == [1.5, 2.5, 4.5, 5, 3]
    assert cells(read("id,a\nnone given,5\n1,2\n2,3\n3,4\n"))["a"] == [5, 2, 3, 4]


def test_names_that_are_also_units(read):
    assert read("When,Work,Leave\nyear,hours,wage\n" + YEARS, "header(2)").names == ["year", "hours", "wage"]
    assert read("year,hours,days\nfiscal,millions,millions\n" + YEARS).names == ["year", "hours", "days"]


def test_years_that_head_columns_under_a_line_of_metadata(read):
    table = read("Series,Output,Output,Output\ncountry,2001,2002,2003\nChad,1,2,3\nPeru,4,5,9\n")
    assert cells(table) == {"country": ["Chad", "Peru"], "2001": [1, 4], "2002": [2, 5], "2003": [3, 9]}


@pytest.mark.parametrize(
    ("head", "names"),
    [
        ("Price,Close,Open\nTicker,XY,XY\nDate,,\n", ["Date", "Close", "Open"]),
        ("Price,Close,Close\nTicker,XY,ZW\nDate,,\n", ["Date", "XY", "ZW"]),
    ],
)
def test_the_levels_that_pandas_writes(read, head, names):
    assert read(head + YEARS).names == names


def test_levels_are_joined_where_neither_is_distinct(read):
    table = read("Price,Close,Close,Open,Open\nTicker,XY,ZW,XY,ZW\nDate,,,,\n2001,1,2,3,4\n2002,2,3,4,5\n")
    assert table.names == ["Date", "Close_XY", "Close_ZW", "Open_XY", "Open_ZW"]


PARTS = "Chad,10.5,3,0.5\nPeru,20.1,4,0.7\nMali,30.2,9,0.2\nFiji,11.0,2,0.3\n"
MORE = "Laos,1.5,5,0.1\nIran,2.5,5,0.2\nOman,3.5,6,0.9\n"


@pytest.mark.parametrize(
    "rows",
    [
        PARTS + MORE + "Total,79.3,34,0.4\n",
        PARTS + MORE + "\nGRAND TOTAL,79.4,,\n",
        PARTS + MORE + "Euro area,79.3,34,0.4\n",
        PARTS + MORE + ",79.3,34,\n",
        PARTS + MORE + "Total,79.3,34,\nAverage,11.3,4.9,0.41\nSource: a census,,,\n",
        PARTS + "Subtotal,71.8,18,\n" + MORE + "Subtotal,7.5,16,\nTotal,79.3,34,\n",
        PARTS + "West total,71.8,18,\n" + MORE + "East total,7.5,16,\n",
        PARTS + "Total,79.3,34,0.4\n" + MORE,
        "United States,79.3,34,0.4\n" + PARTS + MORE,
        PARTS + MORE + "Mean,11.3,4.9,0.41\nStd. Dev.,10.7,2.3,0.29\nN,7,7,7\n",
        PARTS + MORE + "N,7,7,7\nMedian,10.5,5,0.3\nMean,11.3,4.9,0.41\n",
        PARTS + MORE + ",79.3,,\n",
        PARTS + MORE + "Mean,11.3,4.9,0.41\nMedian,10.5,5,0.3\n",
        "World,79.3,34,0.4\n" + PARTS + MORE,
    ],
)
def test_a_row_that_totals_others_is_not_data(read, rows):
    table = read("country,a,b,share\n" + rows)
    assert cells(table)["b"] == [3, 4, 9, 2, 5, 5, 6]
    assert any("text(country)" in note for note in table.column("b").notes)
    assert len(cells(read("country,a,b,share\n" + rows, "text(country)"))["b"]) > 7


def test_totals_that_are_named_in_a_later_column(read):
    rows = [f"{year},{sector},{value}\n" for year in range(2001, 2030) for sector, value in SECTORS.items()]
    assert cells(read("year,sector,jobs\n" + "".join(rows)))["jobs"] == [12, 30, 7] * 29


SECTORS = {"Farms": 12, "Mills": 30, "Shops": 7, "Total": 49}


@pytest.mark.parametrize("name", ["Total System Services", "Total SA", "All American Pipeline", "MAX"])
def test_a_large_firm_whose_name_suggests_a_total_is_data(read, name):
    rows = f"firm,a,b,share\n{PARTS}{MORE}{name},900,400,0.3\n"
    assert len(read(rows)) == 8
    assert cells(read(rows + "Total,979.3,434,\n"))["b"][-2:] == [6, 400]


def test_a_total_that_does_not_add_up_is_left_to_the_user(read):
    rows = "firm,a,b,share\n" + PARTS + MORE + "Total,150,60,0.3\n"
    with pytest.raises(DataError, match=r'(?s)text\(firm\).*where\(firm != "Total"\)'):
        len(read(rows))
    assert len(read(rows, "text(firm)")) == 8


def test_a_total_far_down_among_sorted_names(read):
    rows = [f"F{at},{at % 7},2\n" for at in range(350)]
    rows.insert(330, "Total,1050,700\n")
    assert len(read("firm,a,b\n" + "".join(rows))) == 350


def test_statistics_below_dates_and_unlabelled_codes_above_them(read):
    assert len(read("year,a,b\n" + YEARS + "Mean,2.8,7\nStd. Dev.,1.5,1\nN,3,3\n")) == 3
    dated = "2001-01-01,1.5,0.7\n2001-02-01,2.5,0.8\n2001-03-01,4.5,0.6\n"
    assert len(read("date,a,b\n,5,2\n" + dated)) == 3
    assert len(read("date,a,b\n,5.5,0.2\n" + dated)) == 4


def test_descriptions_and_codes_below_names_are_not_the_names(read):
    described = "gvkey,at,sale\nGlobal Company Key,Total Assets,Net Sales\n"
    assert read(described + YEARS).names == ["gvkey", "at", "sale"]
    assert cells(read("firm,y,x\nAcme,ND,NM\n" + FIRMS))["y"][-3:] == [1.5, 2.5, 4.5]
    withheld = "firm,y,x\nAcme,withheld,pending\n" + FIRMS
    assert cells(read(withheld, 'missing("withheld", "pending")'))["y"] == [None, 1.5, 2.5, 4.5]
    with pytest.raises(emf.SpecError, match=r"header\(1\)"):
        emf.fit("y ~ x", read(withheld))


def test_ratings_keep_their_letters(read):
    rows = "r,y\n" + "".join(f"{'1234D'[at % 5]},{at}.5\n" for at in range(20))
    assert emf.fit("y ~ C(r)", read(rows)).nobs == 20
    with pytest.raises(DataError, match=r'missing\("D"\)'):
        emf.fit("y ~ r", read(rows))
    assert emf.fit("y ~ r", read(rows, 'missing("D")')).nobs == 16


def test_a_firm_named_total_is_data(read):
    assert len(read("firm,a,b,share\n" + PARTS + "Total,45.5,11,0.4\n")) == 5
    found = cells(read("firm,a,b,share\n" + PARTS + "Total,45.5,11,0.4\n" + MORE + "Total,124.8,45,\n"))
    assert found["b"] == [3, 4, 9, 2, 11, 5, 5, 6]
    # Its coarse returns equal the sum of the others' now and then.
    returns = np.random.default_rng(0).integers(-4, 5, 400) / 100
    rows = [f"{('BP', 'Eni', 'Shell', 'Total')[at % 4]},{value}\n" for at, value in enumerate(returns)]
    assert cells(read("firm,ret\n" + "".join(rows)))["ret"] == list(returns)


@pytest.mark.parametrize(
    "sparse",
    [
        "New Zealand,,,\nNiger,unrated,,\n",
        "\nNew Zealand,,,\nNiger,unrated,,\n",
        "Korea: South,,,\nNiger,nil,nil,nil\n",
    ],
)
def test_sparse_rows_never_end_a_table(read, sparse):
    assert len(read("country,a,b,share\n" + PARTS + sparse + MORE)) == 9


def test_a_remark_among_the_rows_does_not_end_the_table(read):
    assert len(read("year,a,b\n" + YEARS + ",new method,new base\n" + YEARS)) == 7


def test_a_sparse_first_row_is_data(read):
    assert len(read("country,a,b,share\nNiger,unrated,,\n" + PARTS)) == 5
    survey = "name,income\nAnn,refused\nBob,50\nCy,refused\nDi,70\nEd,20\n"
    assert cells(read(survey, 'missing("refused")'))["income"] == [None, 50, None, 70, 20]


@pytest.mark.parametrize(
    ("end", "rows"),
    [
        ("United Kingdom,,,\nTrinidad and Tobago,,,\n", 6),
        ("United Kingdom,,,\nSource: a census,,,\n", 5),
        ("Figures are provisional,,,\n", 4),
        ("* Provisional Figures,,,\n", 4),
        ("\nWorld Bank,,,\n", 4),
        (",June is estimated,June is missing,\n", 4),
        ("Rows:,4,,\n", 4),
    ],
)
def test_a_last_row_with_only_a_name_is_data_and_a_footnote_is_not(read, end, rows):
    assert len(read("country,a,b,share\n" + PARTS + end)) == rows


SEVERAL = (
    "Missing data are indicated by -99.99.\n\nValue weighted\n,low,high\n" + YEARS + "\nEqual weighted\n,low,high\n"
    "2001,-99.99,1\n2002,3,2\n\nCounts\n,firms,\n2001,50,\n2002,60,\n\nCopyright 2024 A. Library\n"
)


def test_later_tables_are_taken_by_number_or_by_line(read):
    assert "table(2)" in read(SEVERAL).column("low").notes[0]
    second = {"date": [2001, 2002], "low": [None, 3], "high": [1, 2]}
    assert cells(read(SEVERAL, "table(2)")) == cells(read(SEVERAL, "header(10)")) == second
    assert cells(read(SEVERAL, "table(3)"))["firms"] == [50, 60]
    with pytest.raises(DataError, match="has 3 tables"):
        read(SEVERAL, "table(4)")
    with pytest.raises(DataError, match=r"Line 8 .* no names"):
        read(SEVERAL, "header(8)")


@pytest.mark.parametrize(
    "other",
    [
        "\nregion,mean,,\nWest,3,,\nEast,4,,\n",
        "Second Panel,,,\ncountry,a,b,share\n" + MORE,
        "Second Panel,,,\nregion,low,high,part\n" + MORE,
    ],
)
def test_a_table_below_is_not_joined_to_the_first(read, other):
    assert cells(read("country,a,b,share\n" + PARTS * 3 + other))["b"] == [3, 4, 9, 2] * 3


def test_a_table_far_down(read):
    long = "year,a,b\n" + YEARS * 200 + "\nyear,c,d\n" + YEARS
    assert cells(read(long, "table(2)"))["c"] == cells(read(long, "header(603)"))["c"] == [1.5, 2.5, 4.5]


def test_eurostat(tmp_path):
    rows = "A,AT\t3.8 ep\t: c\nA,BE\t: \t-11.2 e\nA,BG\t14 \t:\n"
    (tmp_path / "flags.tsv").write_text("freq,geo\\TIME_PERIOD\t2016 \t2017 \n" + rows)
    found = cells(as_table(tmp_path / "flags.tsv"))
    assert (found["2016"], found["2017"]) == ([3.8, None, 14], [None, -11.2, None])


def test_elsewhere_letters_are_never_dropped(read):
    fault = read("fund,volume\nA1,358\nA2,1.2 m\nA3,724\n").column("volume").fault
    assert 'missing("1.2 m")' in fault


def test_a_series_that_is_mostly_a_code_is_not_taken_for_text(read):
    content = "year,rate\n" + "".join(f"{1950 + at},{at / 8 if at > 30 else 'ND'}\n" for at in range(45))
    assert 'missing("ND")' in read(content).column("rate").fault
    assert cells(read(content, 'missing("ND")'))["rate"] == [None] * 31 + [at / 8 for at in range(31, 45)]


MONTHLY = "date,mkt,ret\n2010-01-31,0.011,0.02\n2010-02-28,-0.03,0.014\n2010-03-31,0.052,-0.01\n2010-04-30,0.007,0.06\n"


@pytest.mark.parametrize(
    ("ending", "option"),
    [
        ("Cumulative,0.039,0.085\n", 'missing("Cumulative")'),
        (",,\nMean,0.01,0.021\nSharpe,1.1,2.4\nN,4,4\n", 'missing("Sharpe", "N")'),
        (
            "Skew,0.1,0.2\nStd Dev,0.03,0.02\nSharpe,1.1,2.4\nBest,0.05,0.06\n",
            'missing("Skew", "Std Dev", "Sharpe", "Best")',
        ),
        (",0.01,0.021\n", "text(date)"),
    ],
)
def test_doubtful_rows_below_the_last_date_are_refused_with_a_line_that_works(read, ending, option):
    with pytest.raises(DataError, match="Below its last date") as refusal:
        emf.fit("ret ~ mkt", read(MONTHLY + ending))
    assert option in refusal.value.hint
    assert "where(!missing(date))" in refusal.value.hint
    assert emf.fit("ret ~ mkt, where(!missing(date))", read(MONTHLY + ending, option)).nobs == 4
    assert emf.fit("ret ~ mkt", read(MONTHLY + ending, option)).nobs > 4


@pytest.mark.parametrize(("ending", "rows"), [(",,\nAverage,0.01,0.021\nCount,4,4\n", 4), (",0.02,0.03\n", 5)])
def test_clear_rows_below_the_last_date_are_settled(read, ending, rows):
    assert emf.fit("ret ~ mkt", read(MONTHLY + ending)).nobs == rows


def test_cells_merged_down_a_column_count_for_each_row(tmp_path):
    frame = pd.DataFrame({"firm": list("aaabbb"), "year": [2001, 2002, 2003] * 2, "y": np.arange(6) / 4})
    frame.set_index(["firm", "year"]).to_excel(tmp_path / "panel.xlsx", startrow=2, startcol=1)
    assert cells(as_table(tmp_path / "panel.xlsx")) == frame.to_dict("list")
