import matplotlib as mpl
import numpy as np
import pytest

import emfdsl as emf
from emfdsl.estimators.registry import ESTIMATORS
from emfdsl.postestimation.charts import Chart, Series
from emfdsl.report.drawing import draw


def test_coefficients_of_several_models(panel):
    models = emf.fit("y ~ csw(x, z), level(0.9)", panel)
    (axes,) = models.plot(labels={"x": "Cost in $ or $k"}).axes
    assert [tick.get_text() for tick in axes.get_yticklabels()] == ["Cost in $ or $k", "z"]
    assert not axes.get_yticklabels()[0].get_parse_math()
    np.testing.assert_allclose(axes.lines[1].get_xdata(), models[1].coef()[1:])
    whiskers = np.array(axes.collections[1].get_segments())[:, :, 0]
    np.testing.assert_allclose(whiskers, models[1].confint()[1:])
    assert "90%" in axes.get_xlabel()


def test_fama_macbeth_shows_its_slopes_over_time(panel):
    result = emf.fit("fm(y ~ x + z)", panel)
    for axes, name in zip(result.plot().axes, ["x", "z"], strict=True):
        np.testing.assert_allclose(axes.lines[0].get_xydata(), result.periods()[[name]].reset_index())


def test_residuals_are_thinned_but_keep_their_extremes():
    result = emf.fit("ret ~ mkt", "stocks")
    shown = result.plot("residuals").axes[0].lines[0].get_ydata()
    assert len(shown) < result.nobs / 5
    assert (shown.min(), shown.max()) == (result.resid().min(), result.resid().max())


@pytest.mark.parametrize(("ending", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")])
def test_saving_leaves_matplotlibs_settings_alone(panel, tmp_path, ending, start):
    before = mpl.rcParams["font.size"], mpl.rcParams["axes.spines.top"]
    assert emf.fit("y ~ x + z", panel).plot().save(tmp_path / "new" / f"plot.{ending}").read_bytes().startswith(start)
    assert (mpl.rcParams["font.size"], mpl.rcParams["axes.spines.top"]) == before


def test_mistakes(panel, tmp_path):
    result = emf.fit("y ~ x", panel)
    with pytest.raises(emf.EmfError, match="`residuals`"):
        result.plot("residual")
    with pytest.raises(emf.EmfError, match="png"):
        result.plot().save(tmp_path / "plot.docx")
    (tmp_path / "taken.png").mkdir()
    with pytest.raises(emf.EmfError, match="cannot be written"):
        result.plot().save(tmp_path / "taken.png")
    assert [path.name for path in tmp_path.iterdir()] == ["taken.png"]


@pytest.mark.parametrize(
    "spec",
    [f"{name}(ret ~ size)" for name in ("ols", "fe", "re", "be", "fd", "fm", "sorts")]
    + ["capm(ret ~ mkt)", "sur(ret ~ mkt, bm ~ size)"],
)
def test_the_kinds_known_before_a_fit_cover_those_after_it(spec):
    assert set(emf.fit(spec, "stocks").plot_kinds) <= set(ESTIMATORS[spec.partition("(")[0]].plot_kinds)


def test_a_legend_does_not_cover_intervals():
    figure = emf.fit("sorts(ret ~ bm + size)", "stocks").plot()
    assert figure.legends and not figure.axes[0].get_legend()


def test_labels_apply_as_they_do_in_tables():
    result, labels = emf.fit("fm(ret ~ beta + lag(bm) + beta:lag(bm))", "stocks"), {"lag(bm)": "B/M", "beta": "β"}
    wanted = ["β", "B/M", "β × B/M"]
    assert [axes.get_title("left") for axes in result.plot(labels=labels).axes] == wanted
    assert [tick.get_text() for tick in result.plot("coefficients", labels).axes[0].get_yticklabels()] == wanted


def test_each_of_many_names_has_its_own_place():
    (axes,) = draw([Chart("", "", "", [Series("dots", [f"x{j}" for j in range(510)], np.ones(510))])]).axes
    np.testing.assert_array_equal(axes.lines[0].get_xdata(), range(510))


def test_a_label_is_applied_once(panel):
    assert emf.fit("y ~ x", panel).plot("coefficients", {"y": "At 9:30"}).axes[0].get_title("left") == "At 9:30"


def test_arguments_of_the_wrong_type_are_refused(panel):
    for models, kind in [(5, None), (emf.fit("y ~ x", panel), ["fit"])]:
        with pytest.raises(emf.EmfError):
            emf.plot(models, kind=kind)
