"""Other tools' files, through `load` and `convert`."""

import json

import pytest

import lingsched
from tests.support import public

ARGUMENTS = {"learning_rate": 1e-3, "lr_scheduler_type": "linear", "max_steps": -1}


def rate(path, *overrides):
    return lingsched.load(path, overrides).Instantiate()["learning_rate"]


@pytest.mark.parametrize(
    ("name", "overrides", "expected"),
    [
        # A line to 5e-5 over 70 steps, and then a cosine to 0 over 2,300.
        ("mrpc-bert-base-uncased.yml", [], {35: 2.5e-5, 70: 5e-5, 1220: 2.5e-5, 2370: 0}),
        # A line to 1e-3 over 800 steps, which then holds.
        ("iwslt15-en-vi-transformer.json", [], {400: 5e-4, 800: 1e-3, 10**6: 1e-3}),
        # 35, which is first divided by 1.2 after 15 epochs.
        ("ptb-med.json", ["--set", "run.steps_per_epoch=1327"], {19905: 35, 19906: 29.16667}),
    ],
)
def test_real_mead_configs(cli, tmp_path, name, overrides, expected):
    converted = tmp_path / "p.yaml"
    code, _, err = cli("convert", public(f"mead_{name}"), "-o", converted, *overrides)
    assert code == 0, err
    assert rate(converted)(list(expected)) == pytest.approx(list(expected.values()))
    assert len(converted.read_text().splitlines()) < 25


def test_what_a_mead_config_lacks_is_asked_for(cli, write):
    train = {"lr_scheduler_type": "zaremba", "start_decay_epoch": 2, "epochs": 3, "decay_rate": 2}
    path = write(json.dumps({"batchsz": 10, "train": {**train, "eta": 8}}))
    code, _, err = cli("show", path)
    assert code == 2
    assert "--set run.steps_per_epoch=" in err
    # An epoch is then 5 steps, so the rate halves after steps 10 and 15.
    assert rate(path, "run.examples_per_epoch=50")([10, 11, 16]).tolist() == [8, 4, 2]


def test_a_fault_in_a_mead_config_has_its_line(write):
    path = write("train:\n  lr_scheduler_type: cosine\n  decay_steps: -5\n")
    with pytest.raises(lingsched.ConfigError, match=r":3: train.decay_steps must be above 0"):
        lingsched.load(path)


def test_a_serialised_keras_schedule(write):
    config = {"initial_learning_rate": 1, "decay_steps": 9, "decay_rate": 0.5, "name": "Decay"}
    path = write(json.dumps({"module": "os", "class_name": "ExponentialDecay", "config": config}))
    assert rate(path)(18) == 0.25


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


def test_a_lingvo_dump_converts_to_the_same_rate(cli, tmp_path):
    converted = tmp_path / "p.yaml"
    steps = [0, 1000, 10**5]
    for dump in public("lingvo_dumps").glob("*.txt*"):
        code, _, err = cli("convert", dump, "-o", converted)
        assert code == 0, err
        assert rate(converted)(steps).tolist() == rate(dump)(steps).tolist()
        assert len(converted.read_text().splitlines()) < 40
