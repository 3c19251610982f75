"""The Trainer's arguments."""

import json

import pytest

import lingsched
from tests.converters.tools.support import rate

ARGUMENTS = {"learning_rate": 1e-3, "lr_scheduler_type": "linear", "max_steps": -1}


@pytest.mark.parametrize(
    ("more", "overrides"),
    [
        ({"max_steps": 100, "warmup_steps": 20, "warmup_ratio": 0.9}, []),
        ({"warmup_steps": 0, "warmup_ratio": 0.195}, ["run.length=100"]),
        ({"warmup_steps": 0.2, "num_train_epochs": 2.0}, ["run.steps_per_epoch=50"]),
    ],
)
def test_training_arguments(write, more, overrides):
    """Each case is another way to say 100 steps, of which 20 are the warm-up."""
    s = rate(write(json.dumps(ARGUMENTS | more)), *overrides)
    assert s([10, 20, 60, 100]) == pytest.approx([5e-4, 1e-3, 5e-4, 0])


def test_training_arguments_without_a_length_ask_for_one(write):
    with pytest.raises(lingsched.ConfigError, match=r"--set run.length="):
        lingsched.load(write(json.dumps(ARGUMENTS)))


def test_convert_writes_a_short_config_and_spares_its_input(cli, write):
    more = {"max_steps": 100, "warmup_steps": 20, "optim": "adamw_torch", "max_grad_norm": 1.0}
    path = write(json.dumps(ARGUMENTS | more))
    _, out, _ = cli("convert", path)
    assert out == (
        "# From plan.yaml, read as a config of transformers, by the rules of transformers 5.27.\n"
        "version: 1\n"
        "run:\n"
        "  length: 100\n"
        "schedules:\n"
        "  learning_rate:\n"
        "    cls: Phases\n"
        "    phases:\n"
        "      - {start: 0.0, to: 0.001, length: 20}\n"
        "      - {to: 0.0, length: 80}\n"
        "optimizer:\n"
        "  name: adamw\n"
        "  clip_norm: 1.0\n"
    )
    code, _, _ = cli("convert", path, "-o", path)
    assert code == 2
