"""mead's config files."""

import json

import pytest

import lingsched
from tests.converters.tools.support import rate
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
