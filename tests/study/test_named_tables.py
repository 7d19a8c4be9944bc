"""`[tables]`, and models that are made from others."""

import re

import numpy as np
import pytest

import emfdsl as emf
from emfdsl.study import check

GRUNFELD = emf.datasets.load("grunfeld")


def test_models_see_their_own_states_of_the_data(config):
    results = emf.run(
        config("""
        data = "grunfeld"
        [tables]
        errors = '''
        use grunfeld
        # Before the model that it needs.
        level.predict e, residuals
        replace e = e^2 +
            1  # a comment
        '''
        grunfeld = "use grunfeld\\nreplace value = log(value) if year > 1940"
        [models]
        spread = { spec = "e ~ capital", data = "errors" }
        robust = "level.with_errors robust"
        level = "inv ~ value"
        """)
    )
    data = GRUNFELD.assign(value=np.log(GRUNFELD.value).where(GRUNFELD.year > 1940, GRUNFELD.value))
    level = emf.fit("inv ~ value, robust", data)
    np.testing.assert_allclose(results["robust"].tidy(), level.tidy())
    np.testing.assert_allclose(
        results["spread"].tidy(), emf.fit("e ~ capital", data.assign(e=level.resid() ** 2 + 1)).tidy()
    )


def test_the_panel_of_the_study_holds_until_a_step_declares_another(config, tmp_path):
    GRUNFELD.assign(back=-GRUNFELD.year).to_csv(tmp_path / "g.csv", index=False)
    results = emf.run(
        config("""
        data = "t"
        panel = ["firm", "back"]
        tables.t = "use g.csv\\ngenerate next = lag(value)\\npanel firm, year"
        columns.last = "lag(value)"
        models.m = "inv ~ next + last + lag(capital)"
        """)
    )
    np.testing.assert_allclose(
        results["m"].coef(), emf.fit("inv ~ lead(value) + lag(value) + lag(capital)", GRUNFELD).coef()
    )


def test_a_panel_step_sets_the_clock(config, tmp_path):
    GRUNFELD.query("year != 1940").to_csv(tmp_path / "g.csv", index=False)
    text = """
        data = "t"
        panel = ["firm", "year"]
        tables.t = "use g.csv\\npanel firm, year, step=observed"
        models = { closed = "inv ~ lag(value)", gap = { spec = "inv ~ lag(value)", data = "g.csv" } }
        """
    assert [result.nobs for result in emf.run(config(text))] == [180, 170]


def test_a_named_table_can_be_joined(config, tmp_path):
    GRUNFELD[["firm", "year", "value"]].to_csv(tmp_path / "v.csv", index=False)
    text = """
        data = ["grunfeld", { file = "more", on = ["firm", "year"] }]
        tables.more = "use v.csv\\ngenerate size = log(value)"
        models.m = "size ~ log(more.value)"
        """
    assert emf.run(config(text))["m"].coef().iloc[1] == pytest.approx(1)


def test_each_faulty_step_is_reported_on_its_line_and_nothing_is_fitted(config, monkeypatch):
    monkeypatch.setattr("emfdsl.api.fitting.Request.fit", None)
    path = config("""
        [tables]
        a = '''
        use grunfeld
        genrate z = 1
        m.predict p
        generate w = valeu + p if year > 1940
        '''
        b = '''
        use grunfeld
        n.predict q
        generate z = lgo(value)
        '''
        c = "generate z = 1"
        [models]
        m = { spec = "inv ~ value", data = "grunfeld" }
        """)
    with pytest.raises(emf.EmfError) as caught:
        check(path)
    found = re.findall(r"toml:(\d+): .*?`(\w+)`", str(caught.value))
    assert found == [("4", "genrate"), ("6", "valeu"), ("10", "n"), ("11", "lgo"), ("13", "c")]


@pytest.mark.parametrize(
    "text",
    [
        'data = "t"\ntables.t = "use grunfeld\\nm.predict p"\nmodels.m = "inv ~ value"',
        'tables = { a = "use b", b = "use a" }',
        'models = { a = "b.margins", b = "a.margins" }',
    ],
)
def test_a_circle_is_refused(config, text):
    with pytest.raises(emf.EmfError, match="is made from itself"):
        emf.run(config(text))


def test_a_failed_model_costs_only_what_rests_on_it(config):
    path = config("""
        data = "grunfeld"
        tables.t = "use grunfeld\\nbad.predict p"
        [models]
        later = { spec = "inv ~ p", data = "t" }
        bad = "inv ~ valeu"
        robust = "bad.with_errors robust"
        good = "inv ~ value"
        """)
    with pytest.raises(emf.StudyError, match=r"(?s):2: This needs the model `bad`.*`valeu`.*:6: .*1 of 4") as caught:
        emf.run(path)
    assert caught.value.results.names == ["good"]


def test_a_column_whose_prefix_names_a_model_is_no_verb(config, tmp_path):
    GRUNFELD.add_prefix("m.").to_csv(tmp_path / "g.csv", index=False)
    result = emf.run(config('data = "g.csv"\nmodels.m = "m.inv - m.value ~ m.capital"'))["m"]
    np.testing.assert_allclose(result.coef(), emf.fit("inv - value ~ capital", GRUNFELD).coef())


def test_the_source_of_a_named_table_is_an_input(config, tmp_path):
    GRUNFELD.to_csv(tmp_path / "g.csv")
    with pytest.raises(emf.EmfError, match="over the input g"):
        check(config('tables.t = "use g.csv, header(1)"\noutput.head = { file = "g.csv", data = "t" }'))
