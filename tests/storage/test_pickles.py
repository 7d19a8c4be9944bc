"""A pickle holds the columns that its model used and nothing else, and can do all that the result could."""

import copy
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import emfdsl as emf

SECRETS = (b"confidential", b"remark", np.float64(98765.4321).tobytes())


@pytest.fixture
def private(panel):
    return panel.assign(remark=[f"confidential {row}" for row in panel.index], salary=98765.4321)


def copied(result, *secrets):
    stored = pickle.dumps(result)
    assert [secret for secret in (*SECRETS, *secrets) if secret in stored] == []
    again = pickle.loads(stored)
    assert str(again) == str(result)
    return again


@pytest.mark.parametrize("source", [pd.DataFrame, pl.from_pandas, lambda table: pl.from_pandas(table).lazy(), pa.table])
@pytest.mark.parametrize("spec", ["y ~ x + industry, cluster(firm)", "y ~ lag(x)", "y ~ x, where(z > 0), nw(1)"])
def test_tables_in_memory(private, source, spec):
    result = emf.fit(spec, source(private))
    again = copied(result, b"salary")
    pd.testing.assert_series_equal(again.resid(), result.resid())
    assert str(again.with_errors("robust")) == str(result.with_errors("robust"))


@pytest.mark.parametrize("name", ["firms.csv", "firms.parquet"])
def test_a_file_is_neither_named_nor_needed(private, tmp_path, name):
    path = tmp_path / "confidential" / name
    path.parent.mkdir()
    private.to_csv(path, index=False) if name.endswith("csv") else private.to_parquet(path)
    result = emf.fit("y ~ x | firm", path)
    path.unlink()
    pd.testing.assert_series_equal(copied(result).resid(), result.resid())


def test_partitions_leave_only_the_numbers(private):
    result = emf.fit("fm(y ~ x)", dd.from_pandas(private, 3), panel=("firm", "year"))
    again = copied(result, private.y.to_numpy()[:1].tobytes())
    pd.testing.assert_frame_equal(again.periods(), result.periods())
    with pytest.raises(emf.EmfError, match="needs the model's rows"):
        again.with_errors("nw(1)")


def test_a_study_keeps_its_tests_but_no_folder_and_no_column_behind_a_generated_one(private, tmp_path):
    folder = tmp_path / "confidential"
    folder.mkdir()
    private.to_csv(folder / "firms.csv", index=False)
    (folder / "study.toml").write_text(
        'data = "firms.csv"\npanel = ["firm", "year"]\n[columns]\npay = "x + salary / 1e5"\n'
        '[models]\na = "fe(y ~ pay)"\nb = "re(y ~ pay)"\nc = "y ~ z"\n[tests]\nchoice = "hausman a b"\n'
        '[output]\ntable = "table.md"\n'
    )
    study = emf.run(folder / "study.toml")
    again = copied(study)
    assert again.tests == study.tests
    assert emf.hausman(again["a"], again["b"]).statistic == pytest.approx(study.tests["choice"].statistic)
    copied(study["a"], private.z.to_numpy()[:1].tobytes())


def test_one_of_several_models_keeps_its_sample_without_the_others_columns(private):
    private.loc[:9, "z"] = np.nan
    result = emf.fit("y ~ sw(x, z), common", private)[0]
    again = copied(result, private.z.to_numpy()[-1:].tobytes())
    assert str(again.with_errors("robust")) == str(result.with_errors("robust"))


def test_groups_share_their_columns(panel):
    results = emf.fit("y ~ x, by(industry)", panel)
    assert pickle.dumps(results).count(panel.y.to_numpy().tobytes()) == 1
    assert str(copied(results).with_errors("robust")) == str(results.with_errors("robust"))


def test_columns_that_later_calls_used_are_kept(private):
    result = emf.fit("y ~ x*z", private).with_errors("cluster(firm)").margins("x", {"z": np.arange(2)}, "industry")
    assert str(copied(result).with_errors("robust")) == str(result.with_errors("robust"))


@pytest.mark.parametrize("removed", ["salary", "cols('sal*')"])
def test_a_column_that_is_named_only_to_be_removed_is_left_out(private, removed):
    result = emf.fit(f"y ~ . - {removed}", private[["y", "x", "salary"]])
    assert str(copied(result).with_errors("robust")) == str(result.with_errors("robust"))


def test_a_column_that_was_left_out_is_an_error(private):
    again = copied(emf.fit("y ~ x", private)).with_errors("robust")
    for ask in (lambda: again.with_errors("cluster(firm)"), lambda: again.margins(by="industry")):
        with pytest.raises(emf.EmfError, match=r"holds only the columns that its model used \(x and y\)"):
            ask()


@pytest.mark.parametrize("source", [pd.DataFrame, pl.from_pandas, pa.table])
def test_rows_are_not_taken_in_their_order_where_the_time_was_left_out(panel, source):
    series = panel[panel.firm == 1].sample(frac=1, random_state=0)
    undated = series.drop(columns="year")
    for table in (series, undated.assign(filed=pd.to_datetime(series.year.astype(str)))):
        with pytest.raises(emf.DataError, match="needs each row's time"):
            copied(emf.fit("y ~ x", source(table))).with_errors("nw(1)")
    timeless = emf.fit("y ~ x", source(undated))
    assert str(copied(timeless).with_errors("nw(1)")) == str(timeless.with_errors("nw(1)"))


@pytest.mark.parametrize(
    ("levels", "kept"),
    [(["firm", "year"], ["firm", "year"]), (["firm", "year", "remark"], ["firm", "year"]), ("remark", [None])],
)
def test_index_levels_that_were_not_used_are_left_out(private, levels, kept):
    result = emf.fit("y ~ x | firm", private.set_index(levels))
    residuals = copied(result).resid()
    assert residuals.index.names == kept
    np.testing.assert_allclose(residuals, result.resid())


def test_an_index_is_kept_where_it_declares_the_estimators_panel(private):
    result = emf.fit("pooled(y ~ x)", private.rename(columns={"year": "k"}).set_index(["firm", "k"]))
    assert str(copied(result).with_errors("robust")) == str(result.with_errors("robust"))


def test_nothing_is_left_of_rows_that_the_caller_removed(private):
    private.loc[:9, "industry"] = "confidential"
    for table in (private, private.astype({"industry": "category"}), private.set_index(["industry", "year", "firm"])):
        copied(emf.fit("y ~ x + industry", table[10:]))


def test_only_the_functions_that_are_called_must_pickle(panel, tmp_path):
    result = emf.fit("y ~ squash(x)", panel, functions={"squash": np.tanh, "unused": lambda x: x})
    np.testing.assert_allclose(copied(result).predict(panel[:3]), result.predict(panel[:3]))
    (path := tmp_path / "model.pickle").write_bytes(pickle.dumps(result))
    with pytest.raises(emf.DataError, match="`squash`, a function of your own"):
        emf.load(path).resid()
    np.testing.assert_allclose(emf.load(path, functions={"squash": np.tanh}).resid(), result.resid())


def test_a_copy_still_has_the_whole_table(panel):
    assert copy.deepcopy(emf.fit("y ~ x", panel)).with_errors("cluster(firm)").overview.clusters == {"firm": 40}


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_load_opens_pickles_of_any_kind_of_column(panel, tmp_path, protocol):
    dates = pd.to_datetime(panel.year.astype(str))
    kinds = {
        "category": panel.industry.astype("category"),
        "objects": panel.industry.astype(object),
        "arrow": panel.auditor.astype("int64[pyarrow]"),
        "nullable": panel.auditor.astype("Int64"),
        "flag": (panel.z > 0).astype("boolean"),
        "bins": pd.cut(panel.z, 3),
        "zoned": dates.dt.tz_localize("Europe/Paris"),
        "period": dates.dt.to_period("Y"),
        "day": dates.dt.date,
    }
    table = panel.assign(**kinds).set_index(["firm", dates.rename("date")])
    results = {name: emf.fit(f"y ~ x + C({name})", table) for name in kinds}
    (path := tmp_path / "models.pickle").write_bytes(pickle.dumps(results, protocol))
    for name, loaded in emf.load(path).items():
        assert str(loaded.with_errors("robust")) == str(results[name].with_errors("robust"))
        pd.testing.assert_series_equal(loaded.resid(), results[name].resid())


def test_another_release_fits_again_and_says_what_changed(panel):
    result = emf.fit("y ~ x", panel)
    restore, (kind, version, _, content) = result.__reduce__()
    assert restore(kind, version, "0.0.9", content).notes == []
    content["model"]["coefficients"]["columns"]["estimate"][1] = 0.25
    (note,) = restore(kind, version, "0.0.9", content).notes
    assert f"since 0.0.9 have changed the coefficient of `x` from 0.2500000 to {result.coef()['x']:.7}" in note
    content["recipe"]["spec"] = "y ~ x, no_longer_an_option"
    refused = restore(kind, version, "0.0.9", content)
    assert refused.coef()["x"] == 0.25
    assert "the numbers that 0.0.9 stored" in refused.notes[0] and "no_longer_an_option" in refused.notes[0]
    with pytest.raises(emf.DataError, match="version 2"):
        restore(kind, version + 1, "9.0.0", content)


def test_a_join_leaves_neither_its_other_columns_nor_its_folder(private, tmp_path):
    (folder := tmp_path / "confidential").mkdir()
    private[["firm", "year", "y"]].to_csv(folder / "outcomes.csv", index=False)
    private.drop(columns="y").to_csv(folder / "causes.csv", index=False)
    left, right = ((folder / name).as_posix() for name in ("outcomes.csv", "causes.csv"))
    (tmp_path / "study.toml").write_text(
        f'data = ["{left}", {{ file = "{right}", on = ["firm", "year"] }}]\n[models]\nm = "y ~ x"\n'
    )
    result = emf.run(tmp_path / "study.toml")["m"]
    assert str(copied(result).with_errors("robust")) == str(result.with_errors("robust"))


def test_a_damaged_pickle_gives_only_clear_errors(panel, tmp_path):
    results = emf.fit("y ~ sw(x, z) | industry", panel[::20]).with_errors("cluster(year)")
    whole, path, random = pickle.dumps(results), tmp_path / "models.pickle", np.random.default_rng(0)
    causes = []
    for place in random.choice(len(whole), 150):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            loaded = emf.load(path)
            str(loaded), loaded.to_dict(), loaded[0].resid(), loaded[1].with_errors("robust")
        except emf.EmfError as error:
            causes.append(error.cause)
    assert any("checksum" in cause for cause in causes)


def test_clusters_by_date_still_hold_whole_periods():
    months, random = pd.date_range("2020-01-31", periods=36, freq="ME"), np.random.default_rng(0)
    last_weekdays = months - pd.offsets.MonthBegin() + pd.offsets.BMonthEnd()
    table = pd.DataFrame({"firm": np.repeat(range(6), 36), "date": np.tile([*months, *last_weekdays], 3)})
    result = emf.fit("y ~ x | date", table.assign(x=random.normal(size=216), y=random.normal(size=216)))
    again = copied(result)  # before anything has sought the panel
    expected = result.with_errors("cluster(date)")
    assert list(expected.overview.clusters.values()) == [36]
    assert str(again.with_errors("cluster(date)")) == str(expected)
