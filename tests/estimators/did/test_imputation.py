"""Imputation and repeated cross-sections. Their effects and errors are held to R in tests/reference/models."""

import numpy as np
import pytest

import emfdsl as emf


@pytest.fixture(scope="module")
def firms():
    return emf.datasets.load("reforms").query("firm <= 300")


def test_the_event_study_recovers_effects_that_have_no_noise(firms):
    effect = np.where(firms.covered, firms.year - firms.law + 1, 0)
    table = firms.assign(y=effect + firms.firm % 7 + np.sin(firms.year) + firms["size"] * firms.year)
    events = emf.fit("did(y ~ cohort(law) + size:year, method=imputation, window=[-2, 2])", table).aggregate("event")
    np.testing.assert_allclose(events.coef().iloc[1:], [0, 0, 1, 2, 3], atol=1e-7)


def test_the_effects_before_treatment_are_a_regression_on_untreated_rows(firms):
    result = emf.fit("did(investment ~ cohort(law), method=imputation)", firms)
    leads = " + ".join(f"I(law - year == {lead})" for lead in (3, 2, 1))
    expected = emf.fit(f"investment ~ {leads} | firm + year, where(covered == 0)", firms).coef()
    np.testing.assert_allclose(result.aggregate("event").coef()[["e[-3]", "e[-2]", "e[-1]"]], expected)
    assert result.tests()["pretrend"].df == 3


def test_a_covariates_origin_changes_nothing(firms, assert_same):
    spec = "did(investment ~ cohort(law) + size:t + size:I(t^2), method=imputation)"
    far = firms.assign(t=firms.year, size=firms["size"] + 100)
    assert_same(emf.fit(spec, far), emf.fit(spec, firms.assign(t=firms.year - 2010)), rtol=1e-6)


def test_periods_with_no_untreated_row_are_dropped_and_counted(firms):
    result = emf.fit("did(investment ~ cohort(law), method=imputation), where(law > 0)", firms)
    assert (
        result.nobs
        == emf.fit("did(investment ~ cohort(law), method=imputation), where(law > 0 and year < 2013)", firms).nobs
    )
    assert "no untreated row shows" in str(result.notes)


@pytest.mark.parametrize("clusters", ["year", "law^year"])
def test_cross_sections_refuse_clusters_that_hold_whole_cells(firms, assert_refused, clusters):
    spec = f"did(investment ~ cohort(law)), time(year), cluster({clusters})"
    assert_refused(spec, firms.drop(columns="firm"), "lie in one cluster")


def test_a_survey_with_a_few_repeated_identifiers_is_noted(firms):
    survey = firms.assign(firm=np.where(firms.firm <= 20, -firms.firm, firms.index))
    assert "seen once" in str(emf.fit("did(investment ~ cohort(law))", survey).notes)
