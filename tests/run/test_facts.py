"""The fields of a `Run`, and the steps at which it consumes an amount."""

import copy
import pickle
import re

import pytest

from lingsched import ConfigError, Run
from lingsched.errors import UnknownFieldError
from lingsched.run import BatchStage
from lingsched.run.facts import RunKwargs

RUN = Run(length=1000, batch_size=32, tokens_per_example=128, examples_per_epoch=50_000)


@pytest.mark.parametrize(
    ("amount", "step"),
    [
        ("10k", 10_000),
        ("1.1K Steps", 1100),
        ("1 step", 1),
        ("2%", 20),
        ("7 %", 70),  # In floats, 0.07 * 1000 is above 70.
        ("5 epochs", 7813),  # 250,000 / 32 is 7812.5.
        ("1 EPOCH", 1563),
        ("1.2M examples", 37_500),
        ("375m tokens", 91_553),  # A step takes 32 * 128 tokens.
        ("1T\u00a0tokens", 244_140_625),
        ("4_096tokens", 1),
        ("1e3 examples", 32),
        ("0 tokens", 0),
    ],
)
def test_an_amount_is_the_first_step_at_which_it_has_been_consumed(amount, step):
    assert RUN.step_at(amount) == step


@pytest.mark.parametrize(
    ("fields", "amount", "missing"),
    [
        ({}, "2%", "length"),
        ({}, "5 epochs", "examples_per_epoch"),
        ({"examples_per_epoch": 9}, "5 epochs", "batch_size"),
        ({}, "1M tokens", "batch_size"),
        ({"batch_size": 8}, "1M tokens", "tokens_per_example"),
        ({"batch_size": "8k tokens"}, "1M examples", "tokens_per_example"),
    ],
)
def test_the_error_names_the_missing_field(fields, amount, missing):
    with pytest.raises(ConfigError, match=f"needs run.{missing}"):
        Run(**fields).step_at(amount)


def test_whole_epochs_need_no_batch_size():
    assert Run(length="2.5 epochs", steps_per_epoch=391).total_steps == 978  # 977.5, rounded up.


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"length": "50%"}, "length must be in steps, epochs"),
        ({"length": "0 steps"}, "length must be from 1 to"),
        ({"steps_per_epoch": 1, "examples_per_epoch": 1}, "Remove one"),
    ],
)
def test_invalid_fields_are_rejected(fields, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        Run(**fields)


def test_runs_with_the_same_fields_are_equal_and_have_equal_hashes():
    run = Run(length="1M examples", batch_size=[{"size": 8, "until": 5}, {"size": 16}])
    stages = [BatchStage().Set(size=8, until=5), BatchStage().Set(size=16)]
    copies = [
        Run(batch_size=stages, length="1M examples"),
        Run(**vars(run.params)),
        pickle.loads(pickle.dumps(run)),
    ]
    for copied in copies:
        assert copied == run
        assert hash(copied) == hash(run)


@pytest.mark.parametrize(
    "other", [Run(), Run(length=999), Run(length="1k"), Run(length=1000, batch_size=8), 1000]
)
def test_runs_whose_fields_are_written_differently_are_unequal(other):
    assert Run(length=1000) != other


def test_a_misspelled_field_is_rejected():
    with pytest.raises(UnknownFieldError, match=r"did you mean: \[length\]"):
        Run(lenght=5)


def test_the_typed_keywords_match_the_params():
    assert list(RunKwargs.__annotations__) == Run.Params().GetKeys()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda run: pickle.loads(pickle.dumps(run))])
def test_a_copy_is_unaffected_by_mutating_the_callers_stage(duplicate):
    first = BatchStage().Set(size=10, until=5)
    run = Run(length="250 examples", batch_size=[first, {"size": 20}])
    first.size = 1
    copied = duplicate(run)
    assert copied.total_steps == 5 + 200 // 20
    assert copied.batch_size_at(4) == 10
    assert copied.batch_size_at(5) == 20
