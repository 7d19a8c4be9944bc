"""What release 0.1.0 stored still opens. release_0_1_0/make.py made the files."""

import json
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf

with tarfile.open(Path(__file__).parent / "release_0_1_0" / "stored.tar.xz") as archive:
    FILES = {entry.name: archive.extractfile(entry).read() for entry in archive}
NAMES = [name.removesuffix(".json") for name in FILES if name.endswith(".json")]


@pytest.fixture
def opened(tmp_path):
    def load(name, **keywords):
        (tmp_path / name).write_bytes(FILES[name])
        return emf.load(tmp_path / name, **keywords)

    return load


def models_in(name, loaded):
    document = json.loads(FILES[f"{name}.json"])
    return zip(document["models"], loaded, strict=True) if "models" in document else [(document, loaded)]


@pytest.mark.parametrize("name", NAMES)
def test_json_opens_whole(name, opened, tmp_path):
    loaded = opened(f"{name}.json")
    for stored, result in models_in(name, loaded):
        assert result.to_dict() == stored
    assert str(emf.table(loaded))
    assert str(emf.load(loaded.save(tmp_path / "again.json"))) == str(loaded)


def test_json_has_no_covariances_to_test_with(opened):
    result = opened("ols.json")
    assert result.overview.clusters == {"firm": 16}
    assert result.test("x = 0").pvalue == pytest.approx(result.pvalue()["x"])
    for ask in (result.vcov, lambda: result.test("industry"), lambda: result.estimate("x + `industry[steel]`")):
        with pytest.raises(emf.EmfError, match="only their standard errors"):
            ask()


@pytest.mark.parametrize("name", [name for name in NAMES if name != "dask"])
def test_a_pickle_is_fitted_again_and_any_change_is_noted(name, opened):
    for stored, result in models_in(name, opened(f"{name}.pickle", functions={"squash": np.tanh})):
        assert (str(result.spec), result.name, result.nobs) == (stored["spec"], stored.get("name", ""), stored["nobs"])
        assert result.coef().to_dict() == pytest.approx(stored["coef"], rel=1e-6)
        if stored["se"] and not np.allclose(result.se(), pd.Series(stored["se"], dtype=float), 1e-5, 0, True):
            assert "corrections since 0.1.0 have changed the standard error" in result.notes[-1]
        refitted = pickle.loads(pickle.dumps(result)).in_memory()
        assert str(refitted) == str(result)


@pytest.mark.parametrize("name", ["ols", "arrow", "kinds"])
def test_a_table_in_memory_is_there_whole(name, opened):
    assert opened(f"{name}.pickle").with_errors("cluster(first)").overview.clusters == {"first": 3}


def test_residuals_keep_the_index(opened):
    assert opened("kinds.pickle").resid().index[0] == (1, pd.Timestamp("2000"))


@pytest.mark.parametrize(("name", "reason"), [("dask", "holds no rows"), ("function", "a function of your own")])
def test_the_numbers_open_where_the_model_cannot_be_fitted(name, reason, opened):
    result, stored = opened(f"{name}.pickle"), opened(f"{name}.json")
    pd.testing.assert_frame_equal(result.tidy(), stored.tidy())
    assert result.nobs == stored.nobs
    assert reason in result.notes[-1]
    assert result.test(", ".join(f"`{name}`" for name in result.coef().index)).df == len(result.coef())


def test_a_study_keeps_its_tests(opened):
    stored = json.loads(FILES["study.json"])["tests"]["choice"]
    for name in ("study.json", "study.pickle"):
        assert opened(name).tests["choice"].pvalue == pytest.approx(stored["pvalue"])
