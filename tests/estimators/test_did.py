import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.cli import main
from emfdsl.errors import DataError, EmfError, EstimationError, SpecError
from emfdsl.estimators.did import cells

PANEL = ("firm", "year")
METHODS = ["cs", "dcdh", "sunab", "twfe"]


def make(firms=120, years=range(2001, 2009), firsts=(0, 2003, 2005, 2006), holes=0.0):
    rng = np.random.default_rng(3)
    df = pd.MultiIndex.from_product([range(firms), years], names=PANEL).to_frame(index=False)
    df["first"], df["state"], df["x"] = np.resize(firsts, firms)[df.firm], df.firm % 15, rng.normal(size=firms)[df.firm]
    df["on"] = 1 * df["first"].between(1, df.year)
    df["y"] = rng.normal(df.x * (df.year - 2000) / 4 + df.on * (df.year - df["first"] + 1) / 2)
    df["w"], df["flip"] = rng.uniform(1, 3, firms)[df.firm], 1 * (rng.random(len(df)) < 0.4)
    return df[rng.random(len(df)) >= holes].sample(frac=1, random_state=1)


BALANCED, HOLED = make(), make(holes=0.2)


def fit(spec, df=BALANCED):
    return emf.fit(spec, df, panel=PANEL)


def numbers(result):
    return result.tidy()[["estimate", "se"]].to_numpy()


def test_an_unbalanced_cell_is_the_two_by_two_of_the_firms_seen_in_both_periods():
    found = fit("did(y ~ cohort(first) + x), weights(w)", HOLED).aggregate("cells").tidy()
    for first, year, base in [(2003, 2006, 2002), (2005, 2005, 2004), (2006, 2003, 2002)]:
        pair = HOLED[HOLED["first"].isin([0, first]) & HOLED.year.isin([year, base])]
        pair = pair[pair.duplicated("firm", keep=False)].assign(d=lambda df, t=year: (df["first"] > 0) & (df.year == t))
        alone = fit("did(y ~ d + x), weights(w)", pair)
        assert list(found.loc[f"ATT({first}, {year})"][:2]) == pytest.approx(numbers(alone)[0])


@pytest.mark.parametrize(
    ("spec", "kind"),
    [
        ("did(y ~ cohort(first) + x, control=notyet)", "event"),
        ("did(y ~ cohort(first) + x, adjust=ipw)", "group"),
        ("did(y ~ flip, method=dcdh, placebos=2)", "event"),
        ("did(y ~ flip, method=dcdh)", "calendar"),
    ],
)
def test_errors_are_those_of_the_infinitesimal_jackknife(spec, kind):
    """Each state's influence is the derivative of the estimates by its weight."""

    def estimates(df):
        return fit(f"{spec}, weights(w), cluster(state)", df).aggregate(kind)

    def slope(state):
        up, down = (HOLED.assign(w=HOLED.w * (1 + step * (HOLED.state == state))) for step in (1e-4, -1e-4))
        return (estimates(up).coef() - estimates(down).coef()) / 2e-4

    slopes = np.array([slope(state) for state in range(15)])
    np.testing.assert_allclose(estimates(HOLED).vcov(), slopes.T @ slopes, atol=1e-7)


def test_switchers_are_compared_with_those_that_stay_as_they_were():
    wide = HOLED.pivot(index="firm", columns="year", values=["y", "flip"])
    gains = []
    for year in range(2002, 2009):
        change, was, now = wide.y[year] - wide.y[year - 1], wide.flip[year - 1], wide.flip[year]
        gains += list(change[(was == 0) & (now == 1)] - change[(was == 0) & (now == 0)].mean())
        gains += list(change[(was == 1) & (now == 1)].mean() - change[(was == 1) & (now == 0)])
    result = fit("did(y ~ flip, method=dcdh)", HOLED)
    assert (result.coef()["ATT"], result.glance()["switchers"]) == pytest.approx((np.mean(gains), len(gains)))
    assert list(result.aggregate("group").coef().index) == ["ATT", "joiners", "leavers"]


@pytest.mark.parametrize("method", ["dcdh", "twfe"])
def test_the_negative_weight_of_the_papers_example(method):
    """Two groups over three periods: the weights are 1/2, 1 and -1/2."""
    df = make(firms=4, years=range(2001, 2004), firsts=(2002, 2003))
    result = fit(f"did(y ~ on, method={method})", df)
    assert list(result.glance()[["negative_weights", "negative_weight_sum"]]) == pytest.approx([2, -0.5])
    assert ("negative weights" if method == "twfe" else "2 switches left out") in " ".join(result.notes)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_gives_the_plain_two_by_two(method):
    df = make(years=[2002, 2003], firsts=(0, 2003)).assign(
        treat=lambda df: df["first"] > 0, post=lambda df: df.year > 2002
    )
    means = df.groupby(["treat", "post"]).y.mean().to_numpy()
    result = fit(f"did(y ~ treat:post, method={method})", df)
    assert result.coef()["ATT"] == pytest.approx(means @ [1, -1, -1, 1])
    assert not result.tests()
    assert result.plot().axes


def test_sun_abraham_is_callaway_santanna_in_a_balanced_panel():
    first, second = (fit(f"did(y ~ on, {each})").aggregate("cells") for each in ("method=sunab", "base=universal"))
    pd.testing.assert_series_equal(first.coef()[1:], second.coef()[1:])


def months(values, form):
    """Years as months that run across a new year."""
    periods = pd.PeriodIndex.from_ordinals(values - 2001 + 368, freq="M")
    starts = periods.to_timestamp()
    forms = {"yyyymm": periods.year * 100 + periods.month, "text": starts.strftime("%Y-%m-%d"), "period": periods}
    forms |= {"end": starts + pd.offsets.MonthEnd(), "middle": starts + pd.Timedelta(days=14)}
    return pd.Series(forms[form], values.index).where(values > 0)


@pytest.mark.parametrize("method", ["cs", "sunab", "twfe"])
@pytest.mark.parametrize(
    ("time", "first"), [("yyyymm", "yyyymm"), ("end", "middle"), ("end", "yyyymm"), ("period", "text"), ("text", "end")]
)
def test_event_time_follows_the_clock_however_times_are_written(method, time, first):
    df = make(firsts=(0, 2003, 2005, 2012), holes=0.1).query("year != 2005")  # one cohort in a gap, one after the end
    spec = f"did(y ~ cohort(first), method={method})"
    dated = fit(spec, df.assign(year=months(df.year, time), first=months(df["first"], first)))
    pd.testing.assert_frame_equal(dated.aggregate("event").tidy(), fit(spec, df).aggregate("event").tidy())


def test_years_and_dates_mix():
    def dates(years, day):
        return pd.to_datetime(years.astype(str) + day, errors="coerce", format="%Y-%m-%d")

    expected = numbers(fit("did(y ~ cohort(first))"))
    for changed in ({"year": dates(BALANCED.year, "-12-31")}, {"first": dates(BALANCED["first"], "-06-15")}):
        assert numbers(fit("did(y ~ cohort(first))", BALANCED.assign(**changed))) == pytest.approx(expected)


def test_a_cohort_on_a_weekend_starts_on_the_next_trading_day():
    days = dict(enumerate(pd.bdate_range("2020-01-02", periods=8), 2001))
    first = BALANCED["first"].map(days | {2003: pd.Timestamp("2020-01-04")})
    dated = fit("did(y ~ cohort(first))", BALANCED.assign(year=BALANCED.year.map(days), first=first))
    assert numbers(dated.aggregate("event")) == pytest.approx(numbers(fit("did(y ~ on)").aggregate("event")))
    assert "g[2020-01-06]" in dated.aggregate("group").coef()


def test_a_status_is_dated_by_rows_that_lack_the_outcome_and_noted_where_rows_are_absent():
    gap = (BALANCED.firm == 1) & (BALANCED.year == 2003)
    df = BALANCED.assign(y=BALANCED.y.mask(gap))
    assert numbers(fit("did(y ~ on)", df)) == pytest.approx(numbers(fit("did(y ~ cohort(first))", df)))
    assert "during a gap in the rows of 1 entity" in fit("did(y ~ on)", BALANCED[~gap]).notes[0]


def test_a_switch_off_outside_the_sample_does_no_harm():
    df = BALANCED.assign(on=BALANCED.on * (BALANCED.year < 2008))
    assert fit("did(y ~ on), where(year < 2008)", df).nobs == 120 * 7


@pytest.mark.parametrize("method", ["cs", "sunab"])
@pytest.mark.parametrize("treatment", ["on", "cohort(first)"])
def test_firms_treated_from_the_start_are_dropped_and_counted(method, treatment):
    df, spec = make(firsts=(0, 1990, 2001, 2004)), f"did(y ~ {treatment}, method={method})"
    result = fit(spec, df)
    assert result.notes[0].startswith("480 rows dropped: their entity is treated from the start")
    assert numbers(result) == pytest.approx(numbers(fit(spec, df[df["first"].isin([0, 2004])])))


def test_with_no_firm_never_treated_the_last_cohort_is_the_control():
    df = BALANCED[BALANCED["first"] > 0]
    result = fit("did(y ~ on, method=sunab)", df)
    assert numbers(result) == pytest.approx(numbers(fit("did(y ~ on, method=sunab)", df[df.year < 2006])))
    assert "the last cohort, 2006" in result.notes[0]
    assert "`e[-5]` dropped" in " ".join(fit("did(y ~ on, method=twfe)", df).aggregate("event").notes)


@pytest.mark.parametrize("method", ["cs", "sunab"])
def test_cells_with_no_control_are_left_out_and_named(method):
    result = fit(f"did(y ~ on, method={method})", BALANCED.query("first > 0 or year < 2008"))
    assert "3 cells left out" in result.notes[0]
    shorter = fit(f"did(y ~ on, method={method}), where(year < 2008)")
    assert result.coef()["ATT"] == pytest.approx(shorter.coef()["ATT"])


def test_covariates_may_be_collinear_or_distant_and_a_level_may_hold_only_controls():
    expected = numbers(fit("did(y ~ on + x)"))
    assert numbers(fit("did(y ~ on + I(1e6 + x) + I(2 * x) + I(0 * x + 0.1))")) == pytest.approx(expected)
    df = BALANCED.assign(odd=BALANCED.firm.isin([0, 4, 8]))
    assert numbers(fit("did(y ~ on + odd)", df)) == pytest.approx(numbers(fit("did(y ~ on), where(not odd)", df)))


def test_the_cells_covariance_does_not_depend_on_its_pieces(monkeypatch):
    whole = fit("did(y ~ on + x), cluster(state)").aggregate("cells")
    monkeypatch.setattr(cells, "_PIECE_CELLS", 5)
    pieces = fit("did(y ~ on + x)").aggregate("cells").with_errors("cluster(state)")
    pd.testing.assert_frame_equal(pieces.vcov(), whole.vcov())
    pd.testing.assert_series_equal(pieces.se(), whole.se())
    mean = pieces.estimate("(ATT(2006, 2006) + ATT(2006, 2007) + ATT(2006, 2008)) / 3")
    assert numbers(mean)[0] == pytest.approx(numbers(whole.aggregate("group"))[-1])


def test_memory_does_not_grow_as_firms_times_cells():
    df = make(firms=2000, years=range(1950, 2050), firsts=[*range(1960, 2040), *[0] * 20])
    fit("did(y ~ cohort(first))", df).summary()  # loads the compiled code, which a small table would not
    tracemalloc.start()
    result = fit("did(y ~ cohort(first))", df)
    count, test = len(result.aggregate("cells").se()), result.tests()["pretrend"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 2000 * count / 2
    assert test.hypothesis == "No pre-trend, in e[-40] to e[-1]"


def test_simultaneous_bands_are_seeded_and_equal_a_bootstrap_of_the_firms():
    event = fit("did(y ~ on)").aggregate("event")
    bands = event.bands()
    multiple = ((bands.upper - bands.estimate) / event.se()).dropna()
    influence = np.array(event.estimation.sandwich.columns[1:])
    draws = np.random.default_rng(0).normal(size=(20_000, 120)) @ influence.T / event.se()[1:].to_numpy()
    assert list(multiple) == pytest.approx([np.quantile(abs(draws).max(axis=1), 0.95)] * len(bands), rel=0.02)
    pd.testing.assert_frame_equal(bands, fit("did(y ~ on)").bands())
    assert not bands.equals(fit("did(y ~ on, seed=2)").bands())
    assert (event.bands(0.9).upper < bands.upper).all()


@pytest.mark.parametrize("method", METHODS)
def test_the_pretrend_test_finds_a_trend(method):
    df = BALANCED.assign(flat=BALANCED.y - BALANCED.x * (BALANCED.year - 2000) / 4)
    df["steep"] = df.flat + 2 * df.year * (df["first"] > 2003)
    flat, steep = fit(f"did(c(flat, steep) ~ on, method={method}), where(first != 2003)", df).glance().pretrend_pvalue
    assert steep < 0.001 < flat


def test_one_treated_and_one_control_cluster_give_no_standard_error():
    result = fit("did(y ~ on), cluster(first)", make(firsts=(0, 2004)))
    assert np.isnan(result.se()["ATT"])


@pytest.mark.parametrize("method", ["cs", "sunab"])
def test_a_cohort_of_few_clusters_is_noted(method):
    result = fit(
        f"did(y ~ on, method={method})", BALANCED.assign(state=BALANCED.state.mask(BALANCED["first"] == 2005, 99))
    )
    assert not result.notes
    assert result.with_errors("cluster(state)").aggregate("event").notes[0].endswith("under 5: 2005.")


def test_two_way_effects_take_every_kind_of_error_and_a_treatment_that_switches():
    for errors in ("iid", "robust", "wild(state, reps=99)"):
        result, plain = fit(f"did(y ~ flip, method=twfe), {errors}"), fit(f"y ~ flip | firm + year, {errors}")
        assert result.tidy().to_numpy() == pytest.approx(plain.tidy().to_numpy())
    assert result.plot_kinds[0] == "coefficients"
    assert fit("did(y ~ on, method=twfe), wild(state, reps=99)").aggregate("event").pvalue().notna().all()


def test_cohort_is_a_term_of_any_model():
    assert numbers(fit("y ~ cohort(first) | firm")) == pytest.approx(numbers(fit("y ~ on | firm")))


@pytest.mark.parametrize("method", METHODS)
def test_a_result_works_everywhere(method, tmp_path, capsys):
    spec, before = f"did(y ~ cohort(first), method={method})", HOLED.copy()
    result = pickle.loads(pickle.dumps(fit(spec, HOLED)))
    pd.testing.assert_frame_equal(HOLED, before)
    event = pickle.loads(pickle.dumps(result.with_errors("cluster(state)").aggregate("event")))
    assert event.to_dict()["se"] == fit(f"{spec}, cluster(state)", HOLED).aggregate("event").to_dict()["se"]
    assert "e[0]" in str(emf.table(result, event))
    assert all(result.plot(kind).axes for kind in result.plot_kinds)
    assert "clustered by entity" in emf.explain(spec)
    assert len(fit(f"{spec}, by(I(state < 7))", HOLED)) == 2
    HOLED.to_csv(tmp_path / "firms.csv", index=False)
    assert main(["fit", spec, str(tmp_path / "firms.csv"), "--panel", "firm,year", "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["coef"]["ATT"] == pytest.approx(result.coef()["ATT"])


def test_the_event_study_is_the_plot_and_several_are_overlaid():
    results = [fit(f"did(y ~ on, method={method})") for method in METHODS]
    (chart,) = results[2].charts("event")
    inner, outer = chart.series
    assert dict(zip(inner.x, inner.y, strict=True))[-1] == 0
    assert (outer.upper >= inner.upper).all()
    figure = emf.plot(*results)
    assert (len(figure.axes), len(figure.legends[0].texts)) == (1, 4)


@pytest.mark.parametrize(
    ("spec", "error", "words"),
    [
        ("did(y ~ 1)", SpecError, "needs a treatment"),
        ("did(y ~ x + on)", DataError, "`x` must be 0 or 1"),
        ("did(y ~ on * x)", SpecError, "one treatment"),
        ("did(y ~ flip)", EstimationError, "(?s)switches off.*dcdh"),
        ("did(y ~ flip, method=sunab)", EstimationError, "switches off"),
        ("did(y ~ on), where(first > 0)", EstimationError, "(?s)no control group.*notyet"),
        ("did(y ~ on), where(first == 2005)", EstimationError, "no control group"),
        ("did(y ~ on, method=sunab), where(first == 2005)", EstimationError, "no control group"),
        ("did(y ~ on, method=dcdh), where(first == 2005)", EstimationError, "no control group"),
        ("did(y ~ on, method=twfe), where(first == 2005)", EstimationError, "no control group"),
        ("did(y ~ on), where(first == 0)", EstimationError, "No row of the sample is treated"),
        ("did(y ~ I(first > 0))", EstimationError, "No entity is seen before"),
        ("did(y ~ I(first > 0), method=dcdh)", EstimationError, "never changes"),
        ("did(y ~ on), where(first > 0 or year < 2003)", EstimationError, "No effect can be estimated"),
        ("did(y ~ on + I(first + x))", EstimationError, "no overlap for the cohort of 2003"),
        ("did(y ~ on + I(firm == 2), adjust=reg)", EstimationError, "no overlap for the cohort of 2005"),
        ("did(y ~ on + I(firm == 2), adjust=ipw)", EstimationError, "no overlap for the cohort of 2005"),
        ("did(y ~ cohort(first * on))", DataError, "changes within firm"),
        ('did(y ~ cohort(ifelse(first > 0, "early", "no")))', DataError, "which the clock of `year` lacks"),
        ("did(y ~ on), cluster(year)", EstimationError, "changes within an entity"),
        ("did(y ~ on), robust", SpecError, "`method=cs` does not use `robust`"),
        ("did(y ~ on, method=twfe, control=notyet)", SpecError, "does not use `control`"),
        ("did(y ~ on | state)", SpecError, "does not take effects"),
        ("did(y ~ on + x, method=dcdh)", SpecError, "no covariates"),
        ("did(y ~ on, window=[1, 3])", SpecError, "from before treatment to after"),
        ("did(y ~ on), panel(state, year)", DataError, "more than one row"),
    ],
)
def test_bad_input_names_its_cause(spec, error, words):
    with pytest.raises(error, match=words):
        fit(spec)


def test_what_a_method_lacks_is_refused():
    with pytest.raises(EmfError, match="Did you mean `event`"):
        fit("did(y ~ on)").aggregate("events")
    with pytest.raises(EmfError, match="no aggregation `cells`"):
        fit("did(y ~ on, method=dcdh)").aggregate("cells")
    with pytest.raises(EmfError, match="errors cluster"):
        fit("did(y ~ on)").with_errors("iid")


@pytest.mark.parametrize(
    ("df", "way", "last_year"),
    [
        (make(firsts=(0, 2001, 2003, 2006)), "no untreated period", 2008),
        (make(firsts=(2003, 2005, 2007)), "no control", 2006),
        (make(years=range(2001, 2010, 2), firsts=(0, 2003, 2007)), "no reference", 2009),
    ],
)
def test_sunab_finds_the_true_effect_where_fixest_does_not_and_says_so(df, way, last_year):
    effect = df.on * (1 + df.year - df["first"])
    result = fit("did(y ~ cohort(first), method=sunab)", df.assign(y=effect + df.x + np.sin(df.year)))
    assert result.coef()["ATT"] == pytest.approx(
        effect[(df.on == 1) & (df["first"] > 2001) & (df.year <= last_year)].mean()
    )
    (note,) = [note for note in result.notes if "fixest" in note]
    assert way in note
    assert not any("fixest" in note for note in fit("did(y ~ cohort(first), method=sunab)").notes)


@pytest.mark.parametrize("method", METHODS)
def test_a_lone_treated_firm_is_noted_and_a_constant_outcome_refused(method):
    spec = f"did(y ~ on, method={method})"
    assert any("few clusters" in note for note in fit(f"{spec}, where(first == 0 | firm == 1)").notes)
    assert not any("few clusters" in note for note in fit(spec).notes)
    assert fit(spec).about.effects == {"firm": 120, "year": 8}
    with pytest.raises(EstimationError, match="does not vary"):
        fit(spec, BALANCED.assign(y=1.0))


@pytest.mark.parametrize("method", METHODS)
def test_a_lone_control_is_noted(method):
    assert "the controls" in fit(f"did(y ~ on, method={method}), where(first == 2005 | firm == 0)").notes[-1]


@pytest.mark.parametrize("method", ["cs", "dcdh"])
def test_one_firm_against_one_has_an_unknown_error_not_one_of_zero(method):
    assert fit(f"did(y ~ on, method={method}), where(firm < 2)").tidy()[["se", "pvalue"]].isna().all(axis=None)


def test_the_diagnostics_of_twfe_cluster_by_entity_too():
    spec = "did(y ~ on + flip, method=twfe)"
    pd.testing.assert_frame_equal(fit(spec).diagnostics(), fit(f"{spec}, cluster(firm)").diagnostics())


def test_aggregations_share_a_table_and_a_plot():
    results = [fit(f"did(y ~ on, method={method})") for method in ("dcdh", "sunab")]
    lines = str(emf.table(*(result.aggregate("event") for result in results))).splitlines()
    assert [line.split()[0] for line in lines if line.startswith("e[")] == [f"e[{time}]" for time in range(-5, 6)]
    (axes,) = emf.plot(*(result.aggregate("calendar") for result in results)).axes
    assert axes.get_xlabel() == "year"
    (legend,) = fit("did(c(y, flip) ~ on), by(half)", BALANCED.assign(half=BALANCED.state < 7)).plot().legends
    assert len(legend.get_texts()) == 4


def test_a_report_survives_an_event_study_that_cannot_be_drawn_and_json_has_aggregations(tmp_path):
    BALANCED.to_csv(tmp_path / "firms.csv", index=False)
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
