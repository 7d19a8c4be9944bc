"""The jackknife and the bootstrap, against refits that are made here."""

import pickle

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf

KEYS = ("firm", "year")


@pytest.fixture(scope="module")
def firms(panel_maker):
    table, rng = panel_maker(firms=30, years=8), np.random.default_rng(4)
    first = np.array([0, 2003, 2005])[table["firm"] % 3]
    return table.assign(
        d=table["z"] + rng.normal(size=len(table)),
        b=(table["y"] + 2 * rng.normal(size=len(table)) > 1).astype(int),
        n=rng.poisson(2, len(table)),
        first=first,
        mkt=rng.normal(size=8)[table["year"] - 2000],
        region=table["firm"] % 4,
    )


def jackknifed(spec, table, cluster, then=lambda result: result):
    whole = then(emf.fit(spec, table, panel=KEYS)).coef()
    groups = table.eval(cluster)
    refits = (emf.fit(spec, table[groups != each], panel=KEYS) for each in groups.unique())
    changes = pd.DataFrame([then(each).coef() for each in refits])[whole.index] - whole
    return (len(changes) - 1) / len(changes) * changes.T @ changes


@pytest.mark.parametrize(
    ("spec", "cluster"),
    [
        ("y ~ x + z", "firm"),
        ("y ~ 0 + x, weights(w)", "year"),
        ("y ~ x + z | firm", "industry"),
        ("y ~ x + z | firm + year, weights(w)", "firm"),
        ("y ~ x + z | firm + year, weights(w)", "year"),
        ("y ~ x | firm + year + auditor", "auditor"),
        ("y ~ x | firm + industry^year", "industry"),
        ("y ~ x | firm + industry[z] + year", "region"),
        ("y ~ x | firm[z] + year", "industry"),
        ("fe(y ~ x, effects=both)", "region"),
        ("be(y ~ x), weights(w)", "firm"),
        ("re(y ~ x)", "industry"),
        ("y ~ x | year | d ~ z", "industry"),
        ("gmm(y ~ x | d ~ z + w), cluster(firm)", "firm"),
        ("logit(b ~ x + C(region))", "industry"),
        ("poisson(n ~ x | year)", "industry"),
        ("xtlogit(b ~ x, model=pa)", "industry"),
        ("sur(y ~ x, d ~ z)", "industry"),
        ("anova(y ~ C(region))", "industry"),
        ("fm(y ~ x)", "year"),
        ("sorts(y ~ x, n=2, alpha=I(mkt))", "year"),
        ("capm(y ~ I(mkt), min=3)", "year"),
        ("capm(y ~ I(mkt), min=3, second=means)", "year"),
        ("sur(y ~ x, across=firm), where(firm in [2, 3])", "year"),
        ("did(y ~ cohort(first))", "industry"),
        ("did(y ~ cohort(first), method=sunab)", "industry"),
        ("did(y ~ cohort(first), method=twfe)", "industry"),
    ],
)
def test_the_jackknife_is_that_of_refits(firms, spec, cluster):
    if "across" in spec:
        firms = firms[
            firms["year"].isin(firms.query("firm in [2, 3]")["year"].value_counts().loc[lambda n: n == 2].index)
        ]
    result = emf.fit(f"{spec.removesuffix(', cluster(firm)')}, jackknife({cluster})", firms, panel=KEYS)
    np.testing.assert_allclose(result.vcov(), jackknifed(spec, firms, cluster), rtol=1e-5, atol=1e-12)
    assert result.glance()["df"] == firms[cluster].nunique() - 1
    assert result.overview.errors.startswith(f"jackknife by {cluster}")


@pytest.mark.parametrize("method", ["cs", "sunab", "twfe"])
def test_it_reaches_an_event_study(firms, method):
    spec, then = f"did(y ~ cohort(first), method={method}, window=[-2, 1])", lambda result: result.aggregate("event")
    found = then(emf.fit(f"{spec}, jackknife(industry)", firms, panel=KEYS))
    # The first is their mean, whose weights `twfe` takes as given.
    expected = jackknifed(spec, firms, "industry", then)
    np.testing.assert_allclose(found.vcov().iloc[1:, 1:], expected.iloc[1:, 1:], rtol=1e-5)


def test_leaving_out_rows_is_hc3(firms):
    spec = "y ~ x + z | firm + year"
    expected = emf.fit(f"{spec}, robust(hc3)", firms).vcov() * (len(firms) - 1) / len(firms)
    np.testing.assert_allclose(emf.fit(f"{spec}, jackknife", firms).vcov(), expected, rtol=1e-7)


def test_lags_are_taken_before_a_period_is_left_out(firms, assert_same):
    prepared = emf.prepare("generate past = lag(x)\ngenerate tame = winsor(z, 0.2)", firms, panel=KEYS)
    for form in ("y ~ {}", "logit(b ~ {})"):
        written = emf.fit(form.format("lag(x) + winsor(z, 0.2)") + ", jackknife(year)", firms, panel=KEYS)
        assert_same(written, emf.fit(form.format("past + tame") + ", jackknife(year)", prepared), 1e-6)


@pytest.mark.parametrize("form", ["y ~ {}", "poisson(n ~ {})"])
def test_what_needs_one_cluster_has_no_error(firms, form):
    errors = emf.fit(form.format("x + industry") + ", jackknife(industry)", firms).se()
    assert errors.notna().to_dict() == {name: name == "x" for name in errors.index}


def drawn(table, cluster, reps, seed):
    """The samples of the bootstrap. Each copy of a firm is a firm of its own."""
    groups = [rows for _, rows in table.groupby(cluster)]
    for draw in range(reps):
        chosen = np.random.default_rng([seed, draw]).integers(len(groups), size=len(groups))
        yield pd.concat(
            [groups[each].assign(firm=groups[each]["firm"] + 1000 * copy) for copy, each in enumerate(chosen)]
        )


@pytest.mark.parametrize(
    ("spec", "cluster"),
    [
        ("y ~ x + z, weights(w)", "firm"),
        ("y ~ x | firm + year", "firm"),
        ("y ~ x | region + industry", "year"),
        ("fd(y ~ x)", "firm"),
        ("re(y ~ x)", "firm"),
        ("probit(b ~ x)", "industry"),
        ("xtlogit(b ~ x, model=fe)", "firm"),
        ("did(y ~ I(first > 0 and year >= first), method=dcdh)", "firm"),
    ],
)
def test_the_bootstrap_is_that_of_refits(firms, spec, cluster):
    if "xtlogit" in spec:
        firms = firms[firms.groupby("firm")["b"].transform("nunique") == 2]
    panel = None if cluster == "year" else KEYS
    result = emf.fit(f"{spec}, bootstrap({cluster}, reps=12, seed=3)", firms, panel=panel)
    refits = pd.DataFrame([emf.fit(spec, each, panel=panel).coef() for each in drawn(firms, cluster, 12, 3)])
    np.testing.assert_allclose(result.vcov(), refits.cov(), rtol=1e-5)


@pytest.mark.parametrize("spec", ["y ~ x | firm + year, bootstrap(reps=40)", "logit(b ~ x), bootstrap(firm, reps=20)"])
def test_a_seed_gives_the_same_on_any_number_of_threads(firms, monkeypatch, spec):
    found = []
    for threads in ("1", "3"):
        monkeypatch.setenv("EMFDSL_THREADS", threads)
        found.append(emf.fit(spec, firms).vcov())
    pd.testing.assert_frame_equal(*found, check_exact=True)


@pytest.mark.parametrize("form", ["y ~ {}", "poisson(n ~ {})"])
def test_draws_that_lack_a_level_are_counted(firms, form):
    rare = firms.assign(kind=np.select([firms["firm"] <= 2, firms["firm"] <= 15], ["a", "b"], "c"))
    result = emf.fit(form.format("x + kind") + ", bootstrap(firm, reps=60)", rare)
    lacking = sum("a" not in set(each["kind"]) for each in drawn(rare, "firm", 60, 1))
    assert lacking
    assert f"`Intercept` ({lacking}), `kind[b]` ({lacking}) and `kind[c]` ({lacking});" in " ".join(result.notes)


def test_draws_that_fail_are_counted():
    table = pd.DataFrame({"x": np.arange(12), "b": [0, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 1]})
    assert "could not be fitted" in " ".join(emf.fit("logit(b ~ x), bootstrap(reps=99)", table).notes)


def test_it_follows_a_result(firms):
    result = emf.fit("logit(b ~ x + z)", firms).with_errors("jackknife(industry)")
    assert result.estimate("x + z").se().iloc[0] == pytest.approx(result.vcov().iloc[1:, 1:].sum().sum() ** 0.5)
    assert result.margins().overview.errors == result.overview.errors
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(result)).margins().tidy(), result.margins().tidy())
    assert "Jackknife" in emf.table(result).render()


def test_the_instruments_tests_say_that_they_are_not_resampled(firms):
    assert "does not reach" in emf.fit("y ~ x | d ~ z, jackknife(industry)", firms).summary()


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("y ~ x, jackknife(firm, year)", "jackknife"),
        ("y ~ x, bootstrap(firm + year)", "one way"),
        ("y ~ x, jackknife(firm), cluster(firm)", "clusters the errors already"),
        ("re(y ~ x), bootstrap(year)", "bootstrap(firm)"),
        ("fm(y ~ x), bootstrap(firm)", "only cluster is `year`"),
        ("arima(y ~ 1), bootstrap", "does not use"),
        ("rd(y ~ x), jackknife", "does not use"),
        ("y ~ x, frequencies(n), bootstrap", "takes clusters"),
    ],
)
def test_refusals(firms, assert_refused, spec, words):
    assert_refused(spec, firms, words, panel=KEYS)
