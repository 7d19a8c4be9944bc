"""`save` and `emf.load`."""

import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf


@pytest.fixture
def reloaded(tmp_path):
    return lambda result: emf.load(result.save(tmp_path / "model.json"))


def test_the_file_holds_no_rows(panel_maker, tmp_path):
    sizes = [
        emf.fit("y ~ x | firm, cluster(firm)", panel_maker(firms=firms)).save(tmp_path / "model.json").stat().st_size
        for firms in (20, 2000)
    ]
    assert sizes[1] < 1.1 * sizes[0]


def test_tests_keep_their_digits_beside_nearly_collinear_terms(panel, reloaded):
    result = emf.fit("y ~ year + I(year^2) + I(year^3), cluster(firm)", panel)
    restrictions = "year = 0, I(year^2) = 0, I(year^3) = 0"
    assert reloaded(result).test(restrictions).statistic == pytest.approx(result.test(restrictions).statistic, rel=1e-9)


def test_functions_of_the_coefficients_and_other_levels(panel, reloaded):
    result = emf.fit("y ~ x + z, where(year > 2001), cluster(firm)", panel)
    assert str(reloaded(reloaded(result).estimate("x / z"))) == str(result.estimate("x / z"))
    pd.testing.assert_frame_equal(reloaded(result).confint(0.8), result.confint(0.8))


def test_a_missing_error_stays_missing_and_untestable(panel, reloaded):
    result = emf.fit("y ~ C(industry), cluster(industry)", panel)
    loaded = reloaded(result)
    assert loaded.se().isna().any()
    assert str(loaded) == str(result)
    with pytest.raises(emf.EmfError, match="cannot test"):
        loaded.test(f"`{loaded.se().index[-1]}` = 0")


def test_an_error_that_rests_on_one_cluster_keeps_its_reason(panel, reloaded):
    result = emf.fit(
        "y ~ x + treated | firm + year, cluster(firm)",
        panel.assign(treated=1 * ((panel.firm == 1) & (panel.year > 2005))),
    )
    loaded = reloaded(result)
    assert loaded.se().isna().to_dict() == {"x": False, "treated": True}
    assert loaded.notes == result.notes
    assert "one cluster of `firm`" in loaded.notes[0]
    assert loaded.test("x = 0").pvalue == pytest.approx(result.pvalue()["x"])
    assert loaded.estimate("x + treated").se().isna().all()


def test_very_many_estimates_keep_their_errors_alone(reloaded):
    table = pd.DataFrame({"y": np.random.default_rng(0).normal(size=260), "g": np.arange(260) % 65})
    pairs = emf.fit("y ~ C(g)", table).pairwise("g", adjust="none")
    stored = pickle.dumps(pairs)
    assert len(stored) < 500_000
    pd.testing.assert_frame_equal(pickle.loads(stored).vcov(), pairs.vcov())
    pd.testing.assert_frame_equal(reloaded(pairs).tidy(), pairs.tidy())
    with pytest.raises(emf.EmfError, match="up to 2,000 coefficients"):
        reloaded(pairs).vcov()


def test_what_needs_the_rows_says_so(panel, reloaded):
    plain, wild = (reloaded(emf.fit(f"y ~ x + industry{errors}", panel)) for errors in ("", ", wild(auditor)"))
    pairs = reloaded(emf.fit("y ~ industry", panel).pairwise("industry"))
    asks = [plain.resid, plain.predict, plain.margins, lambda: plain.white(), lambda: plain.with_errors("robust")]
    asks += [lambda: plain.plot("residuals"), lambda: emf.lrtest(plain, plain), lambda: pairs.confint(0.9)]
    for ask in [*asks, lambda: wild.test("x = 1"), lambda: wild.estimate("2 * x"), lambda: wild.confint(0.9)]:
        with pytest.raises(emf.EmfError, match="needs the model's rows"):
            ask()


def test_several_results_in_tables_and_plots(panel, reloaded):
    results = emf.fit("y ~ x + C(auditor), by(industry)", panel[(panel.auditor > 0) | (panel.industry != "a")])
    loaded = reloaded(results)
    assert (loaded.names, loaded.summary()) == (results.names, results.summary())
    assert "is relative to" in str(emf.table(loaded))
    assert str(emf.table(loaded)) == str(emf.table(results))
    assert loaded.plot().axes[0].has_data()


def test_only_json_is_written(panel, tmp_path):
    with pytest.raises(emf.EmfError, match="saved as JSON"):
        emf.fit("y ~ x", panel).save(tmp_path / "firms.csv")
    assert list(tmp_path.iterdir()) == []


def test_a_newer_file_asks_for_an_upgrade(panel, tmp_path):
    path = emf.fit("y ~ x", panel).save(tmp_path / "model.json")
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"version": 2}))
    with pytest.raises(emf.DataError, match=r"(?s)version 2.*Upgrade"):
        emf.load(path)


def test_damaged_and_foreign_files(panel, tmp_path):
    result = emf.fit("y ~ x", panel)
    path = result.save(tmp_path / "model.json")
    saved, stored = path.read_bytes(), pickle.dumps(result)
    contents = [
        b"",
        b"[]",
        b"{}",
        b"y,x\n1,2\n",
        saved[:-40],
        stored[:-40],
        pickle.dumps(panel),
        pickle.dumps(np.ones(2)),
    ]
    document = json.loads(saved)
    for field in document["model"]:
        lacking = {key: value for key, value in document["model"].items() if key != field}
        contents.append(json.dumps(document | {"model": lacking}).encode())
    for content in contents:
        path.write_bytes(content)
        with pytest.raises(emf.DataError, match=r"^model\.json "):
            emf.load(path)
    with pytest.raises(emf.DataError, match="cannot be opened"):
        emf.load(tmp_path / "absent.json")


def test_nothing_that_a_pickle_names_is_called(tmp_path):
    class Copier:
        def __reduce__(self):
            return shutil.copy, (str(tmp_path / "model.pickle"), str(tmp_path / "copy"))

    (tmp_path / "model.pickle").write_bytes(pickle.dumps(Copier()))
    with pytest.raises(emf.DataError, match="`copy` of shutil"):
        emf.load(tmp_path / "model.pickle")
    assert not (tmp_path / "copy").exists()


def test_a_contrast_keeps_its_error_where_the_reference_level_is_one_cluster(panel, reloaded):
    firm = pd.factorize(panel["firm"])[0]
    result = emf.fit("y ~ x + C(g), cluster(firm)", panel.assign(g=np.where(firm == 0, 0, 1 + firm % 2)))
    asked = "g[1] - g[2], g[1] + x"
    errors = result.estimate(asked).se()
    assert list(errors.isna()) == [False, True]
    for stored in (reloaded(result), reloaded(reloaded(result))):
        pd.testing.assert_series_equal(stored.estimate(asked).se(), errors)
        pd.testing.assert_frame_equal(stored.vcov(), result.vcov())


def test_several_results_predict_after_a_pickle(panel):
    results = emf.fit("y ~ csw(x, year)", panel)
    for name, predicted in pickle.loads(pickle.dumps(results)).predict().items():
        np.testing.assert_allclose(predicted, results[name].predict())
