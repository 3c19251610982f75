"""Batch sizes that change: stages and ramps."""

import re
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lingsched import ConfigError, Run
from lingsched.run import BatchStage


@given(
    start=st.integers(1, 20),
    increment=st.integers(1, 9),
    increase=st.integers(0, 40),
    over=st.integers(1, 900),
    hold=st.integers(1, 300),
    last=st.integers(1, 90),
    length=st.integers(1, 2000),
)
def test_batches_agree_with_a_loop(start, increment, increase, over, hold, last, length):
    run = Run(
        length=f"{length} examples",
        batch_size=[{"size": start + increase, "until": f"{over + hold} examples"}, {"size": last}],
        batch_ramp={"start": start, "increment": increment, "over": f"{over} examples"},
    )
    ramp_sizes = list(range(start, start + increase, increment))
    step = 0
    consumed = 0
    while consumed < length:
        if ramp_sizes and consumed < over:
            size = ramp_sizes[consumed * len(ramp_sizes) // over]
        elif consumed < over + hold:
            size = start + increase
        else:
            size = last
        assert run.batch_size_at(step) == size
        assert run.consumed(step, "examples") == consumed
        assert run.step_at(f"{consumed + 1} examples") == step + 1
        step += 1
        consumed += size
    assert run.total_steps == step


def test_a_huge_run_resolves_without_walking_its_steps():
    ramp = {"start": "1 token", "increment": "1 token", "over": "10%"}
    run = Run(length="1e14 tokens", batch_size="1001 tokens", batch_ramp=ramp)
    # The ramp's 1e13 tokens are 1000 stages of 1e10. This sum ignores that steps are whole.
    smooth = sum(Fraction(10**10, size) for size in range(1, 1001)) + Fraction(9 * 10**13, 1001)
    assert 0 <= run.total_steps - smooth < 10
    assert run.batch_size_at(10**10, "tokens") == 2


def test_a_ramp_in_steps_has_stages_of_equal_steps():
    run = Run(batch_size=40, batch_ramp={"start": 10, "increment": 10, "over": 6})
    assert [run.batch_size_at(step) for step in range(8)] == [10, 10, 20, 20, 30, 30, 40, 40]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"batch_size": 0}, "batch_size must be above 0"),
        ({"batch_size": 2.5}, "batch_size must be a whole number of examples"),
        ({"batch_size": "2 epochs"}, "batch_size must be a number, or an amount"),
        ({"batch_size": []}, "batch_size must have at least one stage"),
        ({"batch_size": [{"size": 1}, {"size": 2}]}, "batch_size[0].until belongs to every stage"),
        ({"batch_size": [{"size": 1, "until": 5}]}, "but the last. Remove it"),
        (
            {"batch_size": [{"size": 1, "until": 9}, {"size": 2, "until": 5}, {"size": 3}]},
            "batch_size[1].until must be after batch_size[0].until (step 9)",
        ),
        ({"batch_ramp": {"start": 1, "increment": 1, "over": 5}}, "batch_size must be set"),
        (
            {"batch_size": 4, "batch_ramp": {"start": 8, "increment": 1, "over": 5}},
            "batch_ramp.start must be at most the batch size",
        ),
        (
            {"batch_size": "1T", "batch_ramp": {"start": 1, "increment": 1, "over": 5}},
            "batch_ramp.increment makes 999,999,999,999 stages",
        ),
        ({"batch_size": [BatchStage().Set(size=1)] * 2}, "batch_size[0].until belongs to every"),
    ],
)
def test_invalid_batch_sizes_are_rejected(fields, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        Run(**fields)
