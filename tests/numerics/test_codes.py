"""Pairs of groups, where there could be far more pairs than there are rows."""

import numpy as np
import pytest

from emfdsl.errors import DataError
from emfdsl.numerics.codes import compacted, steps_above
from emfdsl.numerics.timeline import Timeline


def codes_of(keys):
    return compacted(keys, int(keys.max()) + 1)[0]


@pytest.mark.parametrize("groups", [46_000, 47_000, 70_000])
def test_crossed_groups_keep_their_order_past_32_bits(groups):
    first, second = np.random.default_rng(0).permutation(groups), np.arange(groups)
    np.testing.assert_array_equal(codes_of(first).crossed(codes_of(second)).values, first)


@pytest.mark.parametrize("keys", [[7, 10**6, 7], [0, 10**6, 0], [-1, 10**6, 7, -1]])
def test_sparse_keys_are_numbered_in_order_and_the_missing_stay_so(keys):
    codes, distinct = compacted(np.array(keys), 10**7)
    assert distinct.tolist() == sorted(set(keys) - {-1})
    assert np.append(distinct, -1)[codes.values].tolist() == keys
    assert codes.missing == keys.count(-1)


@pytest.mark.parametrize("groups", [10, 1000])
def test_pairs_identify_rows_unless_one_repeats(groups):
    distinct = np.arange(groups)
    assert codes_of(distinct).identifies_rows_with(codes_of(distinct[::-1]))
    repeated = np.append(distinct, 3)
    assert not codes_of(repeated).identifies_rows_with(codes_of(repeated))


def test_no_rows_of_many_groups_have_no_groups():
    assert codes_of(np.arange(10_000)).take(np.arange(0)).count == 0


def test_entities_by_periods_that_would_overflow_are_refused():
    with pytest.raises(DataError, match="too wide a range"):
        Timeline(np.array([0, 1, 2, 2**61]), codes_of(np.arange(4)))


@pytest.mark.parametrize("step", [1, 86_400, 86_400 * 10**6, 86_400 * 10**9])
def test_whole_steps_are_counted_exactly_and_any_remainder_is_seen(step):
    keys, low = np.random.default_rng(0).integers(0, 90_000, 1000), -40_000 * step
    assert (steps_above(low + keys * step, low, step) == keys).all()
    for remainder in {1, step // 2, step // 3, step - 1} if step > 1 else ():
        assert steps_above(np.append(low + keys * step, low + 7 * step + remainder), low, step) is None
