"""What rests on one cluster is found on partitions as it is in memory."""

import pytest


@pytest.mark.parametrize(
    ("spec", "lost"),
    [
        ("y ~ x + I(firm == 130 and z > 0), cluster(firm)", 1),
        ("y ~ x + I(firm == 130 and z > 0) | firm + month, cluster(firm), weights(w)", 1),
        ("y ~ x + I(firm != 130 and year > 2001) | firm + month, cluster(firm, auditor)", 1),
        ("y ~ x + I(firm in [130, 132] and z > 0) | firm + month, cluster(firm)", 0),
        ('y ~ x + I(month == "2002-01-31") | firm, dk(2)', 1),
        ("y ~ x + C(auditor) | month, robust", 2),
        ("y ~ x + C(year) | firm, cluster(year)", 2),
        ("y ~ I(firm == 130) | month | d ~ z + z2, cluster(firm)", 1),
        ("re(y ~ x + I(firm == 130)), cluster(firm)", 1),
        ('re(y ~ x + I(month == "2002-01-31")), dk(2)', 1),
        ("poisson(count ~ x + I(firm == 130) | month), cluster(firm)", 1),
    ],
)
def test_the_same_errors_are_missing(assert_as_in_memory, frame, spec, lost):
    found, _ = assert_as_in_memory(spec, frame)
    assert found.se().isna().sum() == lost
