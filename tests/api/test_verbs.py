import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.api.verbs import apply_verb, verbs


def test_every_verb_has_help():
    assert all(verbs().values())


def test_lines_call_methods(panel):
    result = emf.fit("y ~ x", panel)
    for line in ("confint 0.9", "confint(0.9)", "confint level=0.9"):
        pd.testing.assert_frame_equal(apply_verb(result, line), result.confint(0.9))
    errors = "cluster(firm, year), level(0.9)"
    assert apply_verb(result, f"with_errors {errors}").summary() == result.with_errors(errors).summary()
    assert apply_verb(emf.fit("c(y, z) ~ x", panel), "nobs") == {"y": len(panel), "z": len(panel)}


@pytest.mark.parametrize(
    ("line", "words"), [("confnt", "`confint`"), ("coef 3", "cannot take"), ("_design", "no `_design`")]
)
def test_mistakes(panel, line, words):
    with pytest.raises(emf.EmfError, match=words):
        apply_verb(emf.fit("y ~ x", panel), line)
