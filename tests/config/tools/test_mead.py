"""mead's config files."""

import json

import pytest

import lingsched
from tests.config.tools.support import rate
from tests.support import public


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


def test_a_missing_epoch_length_is_asked_for(cli, write):
    train = {"lr_scheduler_type": "zaremba", "start_decay_epoch": 2, "epochs": 3, "decay_rate": 2}
    path = write(json.dumps({"batchsz": 10, "train": {**train, "eta": 8}}))
    code, _, err = cli("values", path)
    assert code == 2
    assert "--set run.steps_per_epoch=" in err
    # An epoch is then 5 steps, so the rate halves after steps 10 and 15.
    assert rate(path, "run.examples_per_epoch=50")([10, 11, 16]).tolist() == [8, 4, 2]


def test_an_error_in_a_mead_config_has_its_line(write):
    path = write("train:\n  lr_scheduler_type: cosine\n  decay_steps: -5\n")
    with pytest.raises(lingsched.ConfigError, match=r":3: train.decay_steps must be above 0"):
        lingsched.load(path)


def test_meads_unknown_keys_are_ignored_and_reported(write):
    path = write("batchsz: 4\ntrain: {optim: sgd, lr: 2, decay_type: zaremba}")
    loaded = lingsched.load(path).Instantiate()
    assert loaded["learning_rate"](10**6) == 2
    assert "train.decay_type is ignored, as it is by mead" in loaded.conversion.assumed


def test_a_train_section_may_be_a_file_of_its_own(write):
    path = write("{lr_scheduler_type: cosine, lr: 0.1, decay_steps: 10, optim: adam}")
    assert rate(path)(5) == pytest.approx(0.05)


def test_an_optim_section_is_refused_as_not_mead(write):
    with pytest.raises(lingsched.ConfigError, match=r"train.optim is a section"):
        lingsched.load(write("train: {optim: {name: adamw, lr: 3e-4}}"))
