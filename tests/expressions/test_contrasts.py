"""Contrasts and natural splines. The expected numbers are from R's `lm`, with `MASS::contr.sdif` and `splines::ns`."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.study import check

IN_R = {
    "sum": {
        "Intercept": 3.230105434901,
        "g[S.a]": -1.476591609112,
        "g[S.b]": -0.232646849878,
        "g[S.c]": 0.255721480643,
    },
    "helmert": {"g[H.b]": 0.621972379617, "g[H.c]": 0.370113570046, "g[H.d]": 0.484505659449},
    "diff": {"g[D.b]": 1.243944759234, "g[D.c]": 0.488368330521, "g[D.d]": 1.197795497705},
    "poly": {"g[.L]": 2.0747790734146, "g[.Q]": -0.0230746307645, "g[.C]": 0.3275847627708},
}
each_kind = pytest.mark.parametrize("kind", IN_R)


@pytest.fixture
def data():
    i = np.arange(60)
    level, x = (i * i + i // 7) % 4, 3 * np.sin(i) + i / 20
    y = np.cos(1.7 * i) + x**2 / 4 + level + 1
    return pd.DataFrame({"g": np.array(list("abcd"))[level], "h": i % 2, "x": x, "y": y, "t": i})


@each_kind
def test_coefficients_are_those_of_r(data, kind):
    result = emf.fit(f"y ~ C(g, contrasts={kind}) + x", data)
    np.testing.assert_allclose(result.coef()[list(IN_R[kind])], list(IN_R[kind].values()), rtol=1e-9)
    name = list(IN_R[kind])[-1]
    assert result.test(f"{name} = 0").pvalue == pytest.approx(result.tidy().pvalue[name])
    assert name in emf.table(result).render()


@each_kind
@pytest.mark.parametrize("model", ["y ~ {}*x", "poisson(I(y^2) ~ {} + x:C(h))"])
def test_what_follows_a_fit_does_not_depend_on_the_coding(data, kind, model):
    coded, plain = (emf.fit(model.format(term), data) for term in (f"C(g, contrasts={kind})", "g"))
    new = pd.DataFrame({"g": ["d", "b", "unseen", None], "x": 1.0, "h": 1})
    np.testing.assert_allclose(coded.predict(new), plain.predict(new), rtol=1e-6)
    for ask in (lambda r: r.margins(), lambda r: r.margins("x", by="g"), lambda r: r.means("g")):
        pd.testing.assert_frame_equal(ask(coded).tidy(), ask(plain).tidy(), rtol=1e-5, atol=1e-8)


@each_kind
@pytest.mark.parametrize("squares", [1, 2, 3])
def test_anova_does_not_depend_on_the_coding(data, kind, squares):
    data = data.assign(h=data.t % 3 == 0)
    coded, plain = (emf.fit(f"anova(y ~ {g}*C(h), type={squares})", data) for g in (f"C(g, contrasts={kind})", "g"))
    pd.testing.assert_frame_equal(coded.tidy(), plain.tidy())


def test_a_factors_name_tests_all_its_contrasts(data):
    coded, plain = (emf.fit(f"y ~ {term} + x", data) for term in ("C(g, contrasts=poly)", "g"))
    assert coded.test("g").statistic == pytest.approx(plain.test("g").statistic)


def test_each_group_is_coded_by_its_own_levels(data, assert_same):
    data = data[(data.g != "a") | (data.h == 0)]
    for h, result in enumerate(emf.fit("y ~ C(g, contrasts=sum), by(h)", data)):
        assert_same(result, emf.fit("y ~ C(g, contrasts=sum)", data[data.h == h]))


@pytest.mark.parametrize("terms", ["C(g, contrasts=helmert)*x", "cr(x)"])
def test_partitions_and_saved_results_agree(data, terms, assert_same, tmp_path):
    result = emf.fit(f"y ~ {terms}", data)
    assert_same(emf.fit(f"y ~ {terms}", dd.from_pandas(data.sort_values("g", ignore_index=True), 4)), result)
    assert emf.load(result.save(tmp_path / "m.json")).summary() == result.summary()


def test_a_study_is_checked(data, tmp_path):
    data.to_csv(tmp_path / "d.csv", index=False)
    study = tmp_path / "study.toml"
    study.write_text('data = "d.csv"\n[models]\na = "y ~ C(g, contrasts=sum) + cr(x, df=4)"\n')
    check(study)
    study.write_text(study.read_text().replace("cr(x,", "cr(xx,"))
    with pytest.raises(emf.EmfError, match="no column `xx`"):
        check(study)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("cr(x, df=4)", [13.57412869628, 2.28834683757, 3.83677612487, 32.35971082317]),
        ("cr(x, knots=[0, 2])", [8.48875122269, 2.42693404596, 3.35662367957, 24.12812213401]),
    ],
)
def test_natural_splines_predict_as_ns_does_within_and_beyond_the_data(data, term, expected):
    result = emf.fit(f"y ~ {term}", data)
    np.testing.assert_allclose(result.predict(pd.DataFrame({"x": [-9, 0, 2, 12]})), expected, rtol=1e-9)
    assert result.predict(pd.DataFrame({"x": [np.nan]})).isna().all()
    above, below = (result.predict(data.assign(x=data.x + step)) for step in (1e-5, -1e-5))
    assert result.margins().coef()["x"] == pytest.approx((above - below).mean() / 2e-5, rel=1e-6)


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("C(g, contrasts=sums)", "Choose from treatment"),
        ("C(g, ref=b, contrasts=sum)", "no reference level"),
        ("C(t, contrasts=poly)", "at most 26"),
        ("cr(h)", "too few distinct values for df 4"),
        ("cr(x, df=3, knots=0)", "not both"),
        ("cr(x, knots=99)", "cannot be made"),
    ],
)
def test_refusals(data, assert_refused, term, words):
    assert_refused(f"y ~ {term}", data, words)


def test_a_table_says_where_contrasts_are_of_other_levels(panel):
    spec = "y ~ C(industry, contrasts=diff)"
    text = str(emf.table(emf.fit(spec, panel), emf.fit(f'{spec}, where(industry != "b")', panel)))
    assert "the levels a, c, d and e in (2)" in " ".join(text.split())
