import numpy as np
import pytest

from emfdsl.numerics.least_squares import measure, solve


@pytest.mark.parametrize(
    ("trace", "kept"),
    [(0, [0, 1, 3]), (1e-9, [0, 1, 3]), (1e-6, [0, 1, 2]), (1e-3, [0, 1, 2])],
)
def test_a_column_is_dropped_only_if_earlier_ones_leave_nothing_of_it(trace, kept):
    rng = np.random.default_rng(0)
    (a, b, c, y), weights = rng.normal(size=(4, 500)), rng.uniform(0.5, 2, 500)
    columns = np.array([a, 1e4 * b, a - b + trace * c, c, 3 * a])
    solution = solve(columns, y, weights, measure(columns, weights, centre=False).negligible())
    root = np.sqrt(weights)
    expected = np.linalg.lstsq((np.array([a, b, c]) * root).T, y * root, rcond=None)[0] @ [a, b, c]
    assert solution.kept == kept
    np.testing.assert_allclose(y - solution.residuals, expected, atol=1e-8)
