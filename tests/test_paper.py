"""The paper in examples/ runs from its raw files, and finds what the simulator put in them."""

import runpy
import shutil
from pathlib import Path

import pytest

import emfdsl as emf

EXAMPLE = Path(__file__).parent.parent / "examples" / "paper"
TRUTH = runpy.run_path(str(EXAMPLE / "simulate.py"))


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    TRUTH["simulate"](folder / "data", seed=1, firms=1200, years=25, daily_years=2)
    return emf.run(shutil.copy(EXAMPLE / "paper.toml", folder))


def is_near(result, term, truth):
    return abs(result.coef()[term] - truth) < 3 * result.se()[term]


def test_it_is_short_and_writes_every_exhibit(paper):
    assert len((EXAMPLE / "paper.toml").read_text(encoding="utf-8").splitlines()) < 100
    assert sorted({path.suffix for path in paper.written}) == [".html", ".pdf", ".tex"]
    assert paper.printed().count("Sharpe ratio") == 1
    assert "sharpe" not in paper.printed()


def test_the_premia_are_the_true_ones(paper):
    full = [result for result in paper if result.name.startswith("fm")][-1]
    truths = [TRUTH[f"{name}_PREMIUM"] for name in ("MARKET", "SIZE", "VALUE", "MOMENTUM")]
    for term, truth in zip(full.coef().index[1:], truths, strict=True):
        assert is_near(full, term, truth), term
    assert abs(full.tstat().iloc[2:]).min() > 2


def test_the_rebuilt_factors_follow_the_published_ones(paper):
    smb, hml = (result for result in paper if result.name.startswith("factors"))
    assert smb.tstat()["I(SMB/100)"] > 10
    assert hml.tstat()["I(HML/100)"] > 10


def test_the_announcements_have_their_true_effects(paper):
    assert is_near(paper["earnings"], "CAR[0:0]", TRUTH["ANNOUNCEMENT_EFFECT"])
    assert is_near(paper["earnings"], "CAR[1:20]", 0)
    assert is_near(paper["response"], "sue", TRUTH["SURPRISE_EFFECT"])


def test_the_readme_quotes_it():
    readme, study = ((EXAMPLE / name).read_text(encoding="utf-8") for name in ("../../README.md", "paper.toml"))
    quoted = readme.partition("```ini\n")[2].partition("```")[0].splitlines()
    assert quoted
    assert set(quoted) <= set(study.splitlines())
