"""Values whose squares overflow or vanish are refused, rather than given errors of zero or infinity."""

import numpy as np
import pytest

PANEL = ("firm", "year")


@pytest.fixture
def table(panel):
    return panel.assign(half=panel.firm % 2, on=(panel.firm % 2) * (panel.year > 2005), mkt=np.sin(panel.year))


@pytest.mark.parametrize(("scale", "words"), [(1e200, "too large"), (1e-200, "too small")])
@pytest.mark.parametrize(
    ("spec", "column"),
    [
        ("ttest(y ~ half)", "y"),
        ("did(y ~ on)", "y"),
        ("did(y ~ on, method=dcdh)", "y"),
        ("sorts(y ~ x)", "y"),
        ("sorts(y ~ x, alpha=mkt)", "mkt"),
        ("capm(y ~ mkt, min=3)", "y"),
        ("capm(y ~ mkt, min=3)", "mkt"),
    ],
)
def test_a_column_in_extreme_units(table, assert_refused, spec, column, scale, words):
    assert_refused(spec, table.assign(**{column: table[column] * scale}), words, "Rescale", panel=PANEL)


@pytest.mark.parametrize("spec", ["capm(x ~ mkt, min=3)", "did(y ~ on + x)"])
def test_one_wild_entity(table, assert_refused, spec):
    assert_refused(spec, table.assign(x=table.x.mask(table.firm == 3, 1e200)), "too large", panel=PANEL)
