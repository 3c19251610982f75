"""Amounts, and the batches of a run."""

import pickle
import re
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lingsched import ConfigError, Run
from lingsched.run import BatchStage

RUN = Run(length=1000, batch_size=32, tokens_per_example=128, examples_per_epoch=50_000)


@pytest.mark.parametrize(
    ("amount", "step"),
    [
        ("10k", 10_000),
        ("1.1K Steps", 1100),
        ("1 step", 1),
        ("2%", 20),
        ("7 %", 70),  # In floats, 0.07 * 1000 is above 70.
        ("5 epochs", 7813),
        ("1 EPOCH", 1563),
        ("1.2M examples", 37_500),
        ("375m tokens", 91_553),
        ("1T\u00a0tokens", 244_140_625),
        ("4_096tokens", 1),
        ("1e3 examples", 32),
        ("0 tokens", 0),
    ],
)
def test_an_amount_is_the_first_step_at_which_it_has_been_consumed(amount, step):
    assert RUN.step_at(amount) == step


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("5 epcohs", "Did you mean epochs"),
        ("-5 epochs", "an amount such as"),
        ("1,5 epochs", "no comma"),
        ("1.2.3k", "an amount such as"),
        ("1e999999999 tokens", "an amount such as"),
        ("tokens", "an amount such as"),
    ],
)
def test_text_that_is_no_amount_is_refused(text, words):
    with pytest.raises(ConfigError, match=f"length must be .*{words}"):
        Run(length=text)


@pytest.mark.parametrize(
    ("facts", "amount", "lacking"),
    [
        ({}, "2%", "length"),
        ({}, "5 epochs", "examples_per_epoch"),
        ({"examples_per_epoch": 9}, "5 epochs", "batch_size"),
        ({}, "1M tokens", "batch_size"),
        ({"batch_size": 8}, "1M tokens", "tokens_per_example"),
        ({"batch_size": "8k tokens"}, "1M examples", "tokens_per_example"),
    ],
)
def test_a_missing_fact_is_named(facts, amount, lacking):
    with pytest.raises(ConfigError, match=f"needs run.{lacking}"):
        Run(**facts).step_at(amount)


@given(
    start=st.integers(1, 20),
    increment=st.integers(1, 9),
    climb=st.integers(0, 40),
    over=st.integers(1, 900),
    hold=st.integers(1, 300),
    last=st.integers(1, 90),
    length=st.integers(1, 2000),
)
def test_batches_agree_with_a_loop(start, increment, climb, over, hold, last, length):
    run = Run(
        length=f"{length} examples",
        batch_size=[{"size": start + climb, "until": f"{over + hold} examples"}, {"size": last}],
        batch_ramp={"start": start, "increment": increment, "over": f"{over} examples"},
    )
    sizes = [*range(start, start + climb, increment)]
    step = seen = 0
    while seen < length:
        size = start + climb if seen < over + hold else last
        size = sizes[seen * len(sizes) // over] if sizes and seen < over else size
        assert (run.batch_size_at(step), run.consumed(step, "examples")) == (size, seen)
        assert run.step_at(f"{seen + 1} examples") == step + 1
        step, seen = step + 1, seen + size
    assert run.total_steps == step


def test_a_huge_run_resolves_without_walking_its_steps():
    ramp = {"start": "1 token", "increment": "1 token", "over": "10%"}
    run = Run(length="1e14 tokens", batch_size="1001 tokens", batch_ramp=ramp)
    smooth = sum(Fraction(10**10, size) for size in range(1, 1001)) + Fraction(9 * 10**13, 1001)
    assert 0 <= run.total_steps - smooth < 10
    assert run.batch_size_at(10**10, "tokens") == 2


def test_a_ramp_in_steps_has_stages_of_equal_steps():
    run = Run(batch_size=40, batch_ramp={"start": 10, "increment": 10, "over": 6})
    assert [run.batch_size_at(step) for step in range(8)] == [10, 10, 20, 20, 30, 30, 40, 40]


def test_whole_epochs_need_no_batch_size():
    assert Run(length="2.5 epochs", steps_per_epoch=391).total_steps == 978


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ({"length": "50%"}, "length must be in steps, epochs"),
        ({"length": "0 steps"}, "length must be from 1 to"),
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
        ({"steps_per_epoch": 1, "examples_per_epoch": 1}, "Remove one"),
    ],
)
def test_facts_that_make_no_sense_are_refused(facts, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        Run(**facts)


def test_runs_with_the_same_facts_are_equal_and_hash_alike():
    run = Run(length="1M examples", batch_size=[{"size": 8, "until": 5}, {"size": 16}])
    stages = [BatchStage().Set(size=8, until=5), BatchStage().Set(size=16)]
    twins = [
        Run(batch_size=stages, length="1M examples"),
        Run(**vars(run.params)),
        pickle.loads(pickle.dumps(run)),
    ]
    for twin in twins:
        assert twin == run
        assert hash(twin) == hash(run)


@pytest.mark.parametrize(
    "other", [Run(), Run(length=999), Run(length="1k"), Run(length=1000, batch_size=8), 1000]
)
def test_runs_whose_facts_are_written_differently_are_unequal(other):
    assert Run(length=1000) != other
