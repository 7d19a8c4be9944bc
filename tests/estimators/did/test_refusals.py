"""What cannot be estimated, and what a method lacks."""

import pytest

from emfdsl.errors import DataError, EmfError, EstimationError, SpecError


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
        ("did(y ~ on, window=[1, 3])", SpecError, "from before treatment to after"),
        ("did(y ~ on, reps=1e9)", SpecError, "at most 10,000,000"),
        ("did(y ~ on), panel(state, year)", DataError, "more than one row"),
    ],
)
def test_bad_input_names_its_cause(fit, spec, error, words):
    with pytest.raises(error, match=words):
        fit(spec)


@pytest.mark.parametrize("method", ["sunab", "twfe"])
def test_a_covariate_cannot_take_the_effects_name(fit, balanced, method):
    df = balanced.assign(ATT=balanced.flip)
    with pytest.raises(SpecError, match=r"I\(ATT\)"):
        fit(f"did(y ~ on + ATT, method={method})", df)
    assert list(fit(f"did(y ~ on + I(ATT), method={method})", df).coef().index) == ["ATT", "I(ATT)"]


def test_what_a_method_lacks_is_refused(fit):
    with pytest.raises(EmfError, match="Did you mean `event`"):
        fit("did(y ~ on)").aggregate("events")
    with pytest.raises(EmfError, match="no aggregation `cells`"):
        fit("did(y ~ on, method=dcdh)").aggregate("cells")
    with pytest.raises(EmfError, match="errors cluster"):
        fit("did(y ~ on)").with_errors("iid")


def test_a_window_must_hold_a_period_after_treatment(fit, balanced):
    with pytest.raises(EstimationError, match="No period after treatment lies in the window"):
        fit("did(y ~ cohort(first), window=[-2, 0])", balanced[balanced.year != balanced["first"]]).aggregate("event")
