"""Results and aggregations in tables, plots, files and reports."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.cli import main


def test_a_result_works_everywhere(fit, holed, method, tmp_path, capsys):
    spec, before = f"did(y ~ cohort(first), method={method})", holed.copy()
    result = fit(spec, holed)
    pd.testing.assert_frame_equal(holed, before)
    event = pickle.loads(pickle.dumps(result.with_errors("cluster(state)").aggregate("event")))
    assert event.to_dict()["se"] == fit(f"{spec}, cluster(state)", holed).aggregate("event").to_dict()["se"]
    assert "e[0]" in str(emf.table(result, event))
    assert all(result.plot(kind).axes for kind in result.plot_kinds)
    assert "clustered by entity" in emf.explain(spec)
    assert len(fit(f"{spec}, by(I(state < 7))", holed)) == 2
    holed.to_csv(tmp_path / "firms.csv", index=False)
    assert main(["fit", spec, str(tmp_path / "firms.csv"), "--panel", "firm,year", "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["coef"]["ATT"] == pytest.approx(result.coef()["ATT"])


def test_the_event_study_is_the_plot_and_several_are_overlaid(fit):
    results = [fit(f"did(y ~ on, method={method})") for method in ("cs", "dcdh", "sunab", "twfe")]
    (chart,) = results[2].charts("event")
    inner, outer = chart.series
    assert dict(zip(inner.x, inner.y, strict=True))[-1] == 0
    assert (outer.upper >= inner.upper).all()
    figure = emf.plot(*results)
    assert (len(figure.axes), len(figure.legends[0].texts)) == (1, 4)


@pytest.mark.parametrize("kind", ["group", "calendar"])
def test_only_the_event_study_draws_a_reference_point(fit, kind):
    result = fit("did(y ~ on, method=sunab)")
    (chart,) = result.charts(kind)
    np.testing.assert_allclose(chart.series[0].y, result.aggregate(kind).coef().iloc[1:])


@pytest.mark.parametrize(("cohorts", "are_named"), [(12, True), (13, False)])
def test_many_cohorts_stand_on_an_axis_of_time(fit, make, cohorts, are_named):
    firsts = list(range(2003, 2003 + cohorts))
    (chart,) = fit("did(y ~ on)", make(years=range(2001, 2017), firsts=[0, *firsts])).charts("group")
    assert list(chart.series[0].x) == (list(map(str, firsts)) if are_named else firsts)


def test_aggregations_share_a_table_and_a_plot(fit, balanced):
    results = [fit(f"did(y ~ on, method={method})") for method in ("dcdh", "sunab")]
    lines = str(emf.table(*(result.aggregate("event") for result in results))).splitlines()
    assert [line.split()[0] for line in lines if line.startswith("e[")] == [f"e[{time}]" for time in range(-5, 6)]
    (axes,) = emf.plot(*(result.aggregate("calendar") for result in results)).axes
    assert axes.get_xlabel() == "year"
    (legend,) = fit("did(c(y, flip) ~ on), by(half)", balanced.assign(half=balanced.state < 7)).plot().legends
    assert len(legend.get_texts()) == 4


def test_a_report_survives_an_event_study_that_cannot_be_drawn_and_json_has_aggregations(balanced, tmp_path):
    balanced.to_csv(tmp_path / "firms.csv", index=False)
    (tmp_path / "study.toml").write_text("""
        data = "firms.csv"
        panel = ["firm", "year"]
        [models]
        tiny = "did(y ~ on, method=twfe), where(firm < 2)"
        cs = { spec = "did(y ~ on)", then = ["aggregate event", "bands"] }
        [output]
        report = "report.html"
        json = "all.json"
        """)
    event = emf.run(tmp_path / "study.toml")["cs"].aggregate("event")
    assert "There is no plot. There is no event study." in (tmp_path / "report.html").read_text(encoding="utf-8")
    steps = json.loads((tmp_path / "all.json").read_text(encoding="utf-8"))["models"][1]["then"]
    assert steps["aggregate event"]["coef"] == event.coef().to_dict()
    np.testing.assert_allclose(steps["bands"]["data"], event.bands())
