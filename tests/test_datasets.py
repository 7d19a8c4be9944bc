import numpy as np
import pandas as pd
import pytest

from emfdsl import datasets
from emfdsl.datasets.catalogue import CATALOGUE
from emfdsl.errors import DataError


@pytest.mark.parametrize("name", datasets.NAMES)
def test_the_description_lists_the_columns(name):
    listed = datasets.describe(name).split("\n\n")[-2]
    assert [line.split()[0] for line in listed.splitlines()] == list(datasets.load(name))


@pytest.mark.parametrize("name", [name for name in datasets.NAMES if CATALOGUE[name].panel])
def test_the_declared_panel_identifies_each_row(name):
    table = datasets.load(name)
    keys = table[list(table.attrs["panel"])]
    assert not keys.duplicated().any()
    assert keys.dtypes.iloc[-1].kind in "iM"


def test_a_cross_section_declares_no_panel():
    assert "panel" not in datasets.load("engel").attrs


@pytest.mark.parametrize("name", datasets.NAMES)
def test_each_load_is_the_same_whatever_was_done_to_the_last(name):
    edited = datasets.load(name)
    original = edited.copy()
    edited.iloc[0] = edited.iloc[-1]
    pd.testing.assert_frame_equal(datasets.load(name), original, check_exact=True)


@pytest.mark.parametrize("function", [datasets.load, datasets.describe])
@pytest.mark.parametrize(("name", "hint"), [("Grunfield", "Did you mean `grunfeld`"), ("iris", "longley, macro")])
def test_an_unknown_name_is_told_what_there_is(function, name, hint):
    with pytest.raises(DataError, match=hint):
        function(name)


def test_stocks_come_and_go_but_no_month_is_thin():
    stocks = datasets.load("stocks")
    assert stocks.groupby("permno").size().nunique() > 50
    assert stocks.groupby("month").size().min() > 100
    assert stocks.month.dt.is_month_end.all()
    assert stocks.notna().all(axis=None)


def test_stocks_follow_their_stated_model():
    stocks = datasets.load("stocks")
    last = stocks.groupby("permno")[["size", "bm"]].shift().dropna()
    now = stocks.loc[last.index]
    parts = np.c_[now.beta * now.mkt, (6 - np.log(last["size"])) / 2 * now.smb, (last.bm - 0.7) * now.hml]
    assert np.linalg.lstsq(parts, now.ret, rcond=None)[0] == pytest.approx(1, abs=0.1)
    premia = stocks.groupby("month")[["mkt", "smb", "hml"]].first().mean()
    assert list(premia) == pytest.approx([0.007, 0.003, 0.005])
