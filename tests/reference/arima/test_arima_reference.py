"""Hold `arima` to R's arima and auto.arima. R's standard errors are from coarse differences, good to about 1%."""

import json
from pathlib import Path

import pytest

import emfdsl as emf

VALUES = json.loads((Path(__file__).parent / "series.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("case", VALUES["fits"].values(), ids=VALUES["fits"])
def test_fit_agrees_with_r(case):
    result = emf.fit(case["spec"], case["table"])
    assert (list(result.coef().index), result.nobs) == (case["terms"], case["nobs"])
    assert list(result.coef()) == pytest.approx(case["coef"], rel=1e-3)
    assert list(result.se()) == pytest.approx(case["se"], rel=1e-2)
    assert dict(result.glance()[list(case["glance"])]) == pytest.approx(case["glance"], rel=1e-5)
    for name, values in case["forecast"].items():
        assert list(result.forecast(len(values))[name]) == pytest.approx(values, rel=1e-3)
    test = case["ljung_box"]
    assert result.ljung_box(test["lags"]).statistic == pytest.approx(test["statistic"], rel=1e-3)
    for name, chart in zip(("acf", "pacf"), result.charts("acf")[2:], strict=True):
        assert list(chart.series[0].y[:5]) == pytest.approx(case[name], abs=1e-4)


@pytest.mark.parametrize("case", VALUES["choices"].values(), ids=VALUES["choices"])
def test_choice_agrees_with_r(case):
    result = emf.fit(case["spec"], case["table"])
    assert result.overview.title == case["title"]
    assert result.glance()["aicc"] == pytest.approx(case["aicc"], abs=0.05)
