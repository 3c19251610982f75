"""`round_numbers`."""

import pytest

from lingsched.plan.round_numbers import count_digits, round_both_ways


@pytest.mark.parametrize(("value", "count"), [(0, 0), (0.009, 1), (9.3, 2), (-40_150, 4)])
def test_significant_digits_exclude_trailing_zeros(value, count):
    assert count_digits(value) == count


def test_the_nearer_neighbour_comes_first():
    assert round_both_ways(0.898, 1) == [0.9, 0.8]
    assert round_both_ways(12.3, 3, whole=True) == [12, 13]
