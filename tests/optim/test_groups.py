"""The assignment of weights to groups, and each group's settings."""

import pickle
import re

import pytest

import lingsched

SCHEDULES = """
schedules:
  learning_rate: {cls: Constant, value: 0.001}
  muon_lr: {cls: Constant, value: 0.02}
"""
PLAN = (
    SCHEDULES
    + r"""
optimizer:
  name: adamw
  weight_decay: 0.1
  beta2: 0.95
  exclude: bias
  groups:
    - {match: embed, lr_scale: 10, weight_decay: 0}
    - {match: 'mlp/.*(weight|kernel)', name: muon, learning_rate: muon_lr}
    - {match: 'blocks/(\d+)/', layer_decay: 0.5}
"""
)
PATHS = [
    "embed.weight",
    "blocks.0.attn.weight",
    "blocks.0.attn.bias",
    "blocks.2.attn.weight",
    "blocks.3.mlp.weight",
    "head.weight",
]


@pytest.fixture
def load_section(write):
    def load_section(text, overrides=()):
        return lingsched.load(write(text), overrides).Instantiate().optimizer

    return load_section


@pytest.mark.parametrize("separator", [".", "/"])
def test_the_first_group_that_matches_takes_a_weight(load_section, separator):
    assigned = load_section(PLAN).assign(path.replace(".", separator) for path in PATHS)
    assert [weight.group for weight in assigned] == [0, 2, 2, 2, 1, None]
    # Block 3 went to another group, so block 2 is the highest.
    assert [weight.rate(0) for weight in assigned] == [0.01, 0.00025, 0.00025, 0.001, 0.02, 0.001]
    assert [weight.path for weight in assigned if weight.excluded] == [
        separator.join(["blocks", "0", "attn", "bias"])
    ]


def test_a_group_inherits_the_section_fields_that_its_optimizer_uses(load_section):
    embed, muon, _ = load_section(PLAN).groups
    assert (embed.name, embed.values["beta2"], embed.values["weight_decay"]) == ("adamw", 0.95, 0)
    fixed = {name: value for name, value in muon.values.items() if name != "learning_rate"}
    assert fixed == {"weight_decay": 0.1, "momentum": 0.95, "nesterov": True}


def test_a_schedule_named_after_a_field_drives_the_groups_that_have_it(load_section):
    overrides = ["schedules.momentum={cls: Constant, value: 0.8}"]
    section = load_section(PLAN, overrides)
    assert "momentum" not in section.values
    assert section.groups[1].values["momentum"](0) == 0.8
    assert list(section.followed) == ["learning_rate", "muon_lr", "momentum"]


def test_a_field_holds_a_number_or_the_name_of_a_schedule(load_section):
    overrides = ["optimizer.weight_decay=muon_lr", "optimizer.groups[0].learning_rate=5e-4"]
    section = load_section(PLAN, overrides)
    assert section.values["weight_decay"](0) == 0.02
    assert section.assign(PATHS)[0].rate(0) == 5e-3


def test_the_layer_pattern_may_have_other_capture_groups(load_section):
    group = r"{match: '(encoder|decoder)/(\d+)', layer_decay: 0.5, lr_scale: 2}"
    section = load_section(f"{SCHEDULES}optimizer: {{name: sgd, groups: [{group}]}}")
    assigned = section.assign(["encoder/9/w", "decoder/11/w"])
    assert [weight.lr_scale for weight in assigned] == [0.5, 2]


@pytest.mark.parametrize(
    ("group", "message"),
    [
        ("{lr_scale: 2}", "groups[0].match must be set"),
        ("{match: '('}", "groups[0].match must be a regular expression"),
        ("{match: a, layer_decay: 0.9}", "groups[0].match must capture a layer's number"),
        ("{match: '(w)', layer_decay: 0.9}", "groups[0].match must capture one layer's number"),
        ("{match: w, clip_norm: 1}", "groups[0].clip_norm is not a field here"),
        ("{match: w, accumulate: 2}", "groups[0].accumulate is not a field here"),
        ("{match: w, lr_scale: -1}", "groups[0].lr_scale must be at least 0"),
        ("{match: w, momentum: 0.9}", ":5: optimizer.groups[0].momentum is not used by adamw"),
        ("{match: w, learning_rate: muon}", "did you mean muon_lr?"),
        ("{match: w, weight_decay: '0,1'}", "a number with no comma"),
        ("{match: w, name: muon, momentum: 0}", "groups[0].nesterov needs momentum"),
    ],
)
def test_invalid_settings_are_rejected(load_section, group, message):
    with pytest.raises(lingsched.ConfigError, match=re.escape(message)):
        load_section(f"{SCHEDULES}optimizer: {{name: adamw, groups: [{group}]}}").assign(["w"])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("{match: embeding}", r"groups\[1\].match: 'embeding' matches no weight. The weights are"),
        ("{match: embedding}", r"groups\[1\].match: 'embedding' .* an earlier group"),
        ("{match: head, exclude: embed}", r"groups\[1\].exclude: 'embed' matches no weight"),
    ],
)
def test_an_unused_pattern_warns(load_section, second, message):
    section = load_section(
        f"{SCHEDULES}optimizer: {{name: sgd, groups: [{{match: emb}}, {second}]}}"
    )
    with pytest.warns(UserWarning, match=message):
        section.assign(["embedding", "head"])


def test_the_table(load_section):
    rows = [line.split() for line in load_section(PLAN).table(PATHS).splitlines()]
    assert rows[0] == ["weight", "group", "optimizer", "schedule", "scale", "rate", "decay"]
    assert rows[4] == ["blocks.0.attn.bias", "2", "adamw", "learning_rate", "0.25", "0.00025", "0"]
    assert rows[6] == ["blocks.3.mlp.weight", "1", "muon", "muon_lr", "1", "0.02", "0.1"]


def test_groups_round_trip_through_every_format(write, tmp_path):
    p = lingsched.load(write(PLAN))
    for name in ("saved.yaml", "saved.json"):
        lingsched.save(p, tmp_path / name)
        assert lingsched.load(tmp_path / name) == p
    assert lingsched.load(write(p.ToText())) == p
    unpickled = pickle.loads(pickle.dumps(p.Instantiate()))
    assert unpickled.optimizer.groups[1].values["learning_rate"] is unpickled["muon_lr"]
