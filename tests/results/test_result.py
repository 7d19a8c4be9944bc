import inspect
import json
import pickle

import pytest

import emfdsl as emf


@pytest.mark.parametrize("errors", ["iid", "robust(hc2)", "cluster(auditor, year)", "nw(2)", "dk(1), level(0.9)"])
def test_with_errors_equals_a_new_fit(panel, errors):
    formula, shuffled = "y ~ x + z | firm + year, weights(w)", panel.sample(frac=1, random_state=0)
    first = emf.fit(f"{formula}, cluster(firm)", shuffled)
    assert first.with_errors(errors).summary() == emf.fit(f"{formula}, {errors}", shuffled).summary()
    assert "cluster(firm)" in str(first.spec)


def test_with_errors_never_changes_the_sample(panel):
    result = emf.fit("y ~ x", panel.assign(auditor=panel.auditor.where(panel.index > 0)))
    with pytest.raises(emf.EmfError, match="missing in 1 of the rows"):
        result.with_errors("cluster(auditor)")
    with pytest.raises(emf.EmfError, match="belongs to the fit"):
        result.with_errors("weights(w)")


def test_nested_clusters_reduce_to_the_coarsest(panel, assert_same):
    result = emf.fit("y ~ x | firm, cluster(firm, industry)", panel)
    assert_same(result, emf.fit("y ~ x | firm, cluster(industry)", panel))
    assert "`firm` is nested in `industry`" in result.notes[0]


@pytest.mark.parametrize("spec", ["y ~ x + industry | auditor + year, robust", "fm(y ~ lag(x))", "c(y, z) ~ x"])
def test_results_pickle_and_become_json(panel, spec):
    result = emf.fit(spec, panel)
    assert pickle.loads(pickle.dumps(result)).summary() == result.summary()
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False)) == result.to_dict()


def test_summary():
    result = emf.fit("inv ~ value + capital | firm, cluster(firm), where(year > 1935)", emf.datasets.load("grunfeld"))
    lines = [" ".join(line.split()) for line in str(result).splitlines()]
    assert lines[2:5] == [
        "Observations 190 of 200",
        "Absorbed effects firm (10)",
        "Standard errors clustered by firm (10); t(9)",
    ]
    name, *numbers, stars = lines[8].split()
    assert (name, stars) == ("value", "***")
    assert list(map(float, numbers)) == pytest.approx(list(result.tidy().loc["value"]), rel=1e-3, abs=1e-3)
    assert lines[-1] == "Note: 10 rows dropped: outside where(year > 1935)."


def test_html_keeps_users_text_as_text(panel):
    page = emf.fit("y ~ `<b>`, by(industry)", panel.rename(columns={"x": "<b>"}))._repr_html_()
    assert '<td style="text-align:left">&lt;b&gt;</td>' in page


def test_results_are_found_by_name(panel):
    results = emf.fit("c(y, z) ~ x", panel)
    assert results["z"] is results[-1]
    assert results.coef().loc["y", "x"] == results[0].coef()["x"]
    with pytest.raises(KeyError, match="`y`"):
        results["yy"]


def test_what_a_model_lacks_is_an_error_that_says_so(panel):
    with pytest.raises(emf.EmfError, match=r"fm\(y ~ x\)"):
        emf.fit("y ~ x", panel).periods()


def test_explain(panel):
    spec = "log(w) ~ x + industry | year[z], cluster(firm), where(year > 2000)"
    assert "log(w) = β1·x + β2·industry + α[year] + γ[year]·z + ε" in emf.explain(spec)
    explained = emf.explain(spec, panel)
    assert "β5·industry[e]" in explained
    assert f"{emf.fit(spec, panel).nobs} of {len(panel)} rows" in explained
    assert "clustered by firm" in explained


def test_a_variance_repaired_to_zero_earns_no_stars():
    checkerboard = {"firm": [0, 0, 1, 1], "year": [0, 1, 0, 1], "y": [6.0, 4.0, 4.0, 6.0]}
    result = emf.fit("y ~ 1, cluster(firm, year)", checkerboard)
    assert result.se().isna().all()
    assert "no standard error" in result.notes[-1]


def test_another_models_method_says_where_it_belongs(panel):
    result = emf.fit("y ~ x", panel)
    with pytest.raises(emf.EmfError, match=r"has no `forecast\(\)`.\nIt belongs to `arima"):
        result.forecast(3)
    with pytest.raises(AttributeError, match="no attribute 'forcast'"):
        result.forcast(3)
    assert list(inspect.signature(result.reset).parameters) == ["power"]
    assert result.reset.__doc__.startswith("Ramsey's test")
