"""New data that holds the fitted values in other types."""

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf

GRADES = pd.CategoricalDtype(["low", "mid", "high"], ordered=True)
RETYPINGS = {
    "grade as text": lambda t: t.assign(grade=t.grade.astype(str)),
    "grade reordered": lambda t: t.assign(grade=t.grade.cat.reorder_categories(["high", "low", "mid"])),
    "flag as numbers": lambda t: t.assign(flag=t.flag.astype(int)),
    "flag as text": lambda t: t.assign(flag=t.flag.astype(str)),
    "flag as objects": lambda t: t.assign(flag=t.flag.astype(object)),
    "firm as padded text": lambda t: t.assign(firm=t.firm.map("{:04}".format)),
    "date as text": lambda t: t.assign(date=t.date.dt.strftime("%d %b %Y")),
    "date with a zone": lambda t: t.assign(date=t.date.dt.tz_localize("Europe/Paris")),
}


@pytest.fixture
def table(panel):
    grade = pd.Categorical.from_codes(panel.auditor % 3, dtype=GRADES)
    return panel.assign(grade=grade, flag=panel.z > 0, date=pd.to_datetime(panel.year.astype(str) + "-12-31"))


@pytest.mark.parametrize("retyped", RETYPINGS.values(), ids=RETYPINGS)
@pytest.mark.parametrize("terms", ["x + C(flag) + I(grade > 'low') | firm + date", "lag(x) + lag(flag)"])
def test_new_data_is_read_in_the_fitted_types(table, terms, retyped):
    result, few = emf.fit(f"y ~ {terms}, panel(firm, date)", table), table.iloc[30:50]
    np.testing.assert_allclose(result.predict(retyped(few)), result.predict()[few.index])


@pytest.mark.parametrize(
    "name", ["flag as numbers", "flag as text", "firm as padded text", "date as text", "date with a zone"]
)
def test_the_fitted_data_may_be_the_odd_one(table, name):
    result = emf.fit("y ~ lag(x) + C(flag) | firm + date, panel(firm, date)", RETYPINGS[name](table))
    few = table.iloc[30:50]
    np.testing.assert_allclose(result.predict(few), result.predict()[few.index])


def test_an_ordering_holds_where_the_new_rows_lack_its_level(table):
    result, high = emf.fit("y ~ I(grade > 'low')", table), table[table.grade == "high"]
    np.testing.assert_allclose(result.predict(high), result.coef().sum())
    assert result.margins("grade").coef().to_list() == pytest.approx([result.coef().iloc[1]] * 2)
    assert result.predict({"grade": ["mid", "unrated"]}).isna().to_list() == [False, True]


def test_periods_are_not_taken_for_dates(table):
    with pytest.raises(emf.EmfError, match="periods"):
        emf.fit("y ~ x | date", table).predict(table.assign(date=table.date.dt.to_period("M")))


def test_one_row_may_stand_alone(table):
    result, row = emf.fit("y ~ x + grade + flag | date", table), table.loc[17]
    assert result.predict(row).to_dict() == pytest.approx({17: result.fitted()[17]})
    assert result.predict(row.to_dict()).item() == pytest.approx(result.fitted()[17])
