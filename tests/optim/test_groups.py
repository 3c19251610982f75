"""The assignment of weights to groups, and each group's settings."""

import pickle
import re

import pytest

import lingsched
from lingsched.optim import patterns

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
        (
            "{match: w, name: lamb, lower_bound: 10, upper_bound: 1}",
            "groups[0].lower_bound must be at most upper_bound",
        ),
    ],
)
def test_invalid_settings_are_rejected(load_section, group, message):
    with pytest.raises(lingsched.ConfigError, match=re.escape(message)):
        load_section(f"{SCHEDULES}optimizer: {{name: adamw, groups: [{group}]}}").assign(["w"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("match", "message"),
    [("embeding", "matches no weight. The weights are"), ("embedding", ".* an earlier group")],
)
def test_an_empty_group_is_an_error_unless_it_is_optional(load_section, match, message):
    plan = f"{SCHEDULES}optimizer: {{name: sgd, groups: [{{match: emb}}, {{match: {match}}}]}}"
    paths = ["embedding", "head"]
    expected = rf"optimizer.groups\[1\].match is '{match}', which {message}.*optional: true"
    with pytest.raises(lingsched.ConfigError, match=expected):
        load_section(plan).assign(paths)
    optional = load_section(plan, ["optimizer.groups[1].optional=true"])
    assert [weight.group for weight in optional.assign(paths)] == [0, None]


def test_an_unmatched_exclude_warns(load_section):
    section = load_section(PLAN, ["optimizer.groups[0].exclude=head"])
    with pytest.warns(UserWarning, match=r"groups\[0\].exclude: 'head' matches no weight"):
        section.assign(PATHS)


def test_a_group_that_was_pickled_without_the_field_is_required(load_section):
    section = load_section(PLAN)
    del section.groups[0].optional
    with pytest.raises(lingsched.ConfigError, match="'embed', which matches no weight"):
        pickle.loads(pickle.dumps(section)).assign(PATHS[1:])


@pytest.mark.parametrize(
    "wrapped",
    [
        "blocks.0._checkpoint_wrapped_module.mlp.weight",
        "_orig_mod.blocks.0.mlp.weight",
        "module.blocks.0.mlp.weight",
        "_orig_mod.module.blocks.0._orig_mod.mlp.weight",
        "module._orig_mod.blocks.0.mlp.weight",
        "_fsdp_wrapped_module.blocks.0._fsdp_wrapped_module._checkpoint_wrapped_module.mlp.weight",
    ],
)
def test_wrappers_do_not_affect_the_group(load_section, wrapped):
    assert patterns.unwrapped(wrapped) == "blocks.0.mlp.weight"
    group = r"{match: '^blocks/(\d+)/mlp/weight$', layer_decay: 0.5, exclude: '0\.mlp'}"
    section = load_section(f"{SCHEDULES}optimizer: {{name: sgd, groups: [{group}]}}")
    weight, _ = section.assign([wrapped, "blocks.1.mlp.weight"])
    assert (weight.path, weight.group, weight.lr_scale, weight.excluded) == (wrapped, 0, 0.5, True)


@pytest.mark.parametrize("path", ["encoder.module.weight", "modules.0.w", "my_orig_mod.weight"])
def test_a_name_that_resembles_a_wrapper_is_kept(path):
    assert patterns.unwrapped(path) == path


@pytest.mark.parametrize("wrapper", ["module", "_orig_mod"])
def test_a_pattern_that_names_a_wrapper_still_matches(wrapper):
    assert patterns.search(f"^{wrapper}/head", f"{wrapper}.head.weight")


def test_an_anchored_pattern_for_a_layer_named_like_module_matches_under_ddp():
    assert patterns.search("^module_list/0", "module.module_list.0.weight")
    assert patterns.search("^conv_module/", "module.conv_module.weight")


@pytest.mark.filterwarnings("error")
def test_the_table_takes_a_sample_of_the_paths(load_section):
    *_, row = load_section(PLAN).table(["embed.weight"]).splitlines()
    assert row.split()[:2] == ["embed.weight", "0"]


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


def section_with(groups, name="adamw", **fields):
    rate = {"learning_rate": {"cls": "Constant", "value": 0.5}}
    config = {"schedules": rate, "optimizer": {"name": name, "groups": groups, **fields}}
    return lingsched.from_dict(config).Instantiate().optimizer


SHAPES = {"embed.weight": (9, 4), "mlp.weight": (4, 4), "mlp.bias": (4,), "conv": (2, 2, 3, 3)}


def test_groups_select_by_ndim_alone_or_with_a_pattern():
    groups = [{"match": "embed", "ndim": 2}, {"ndim": 2, "name": "muon"}, {"ndim": 1}]
    assert [weight.group for weight in section_with(groups).assign(SHAPES)] == [0, 1, 2, None]
    section = section_with([{"match": "mlp", "ndim": 1}])
    assigned = section.assign(list(SHAPES), shapes=SHAPES.values())
    assert [weight.group for weight in assigned] == [None, None, 0, None]


def test_ndim_is_refused_without_shapes_or_a_weight():
    with pytest.raises(lingsched.ConfigError, match=r"groups\[0\].ndim needs the weights' shapes"):
        section_with([{"ndim": 1}]).table(list(SHAPES))
    with pytest.raises(lingsched.ConfigError, match="'ndim 3', which matches no weight"):
        section_with([{"ndim": 3}]).assign(SHAPES)
    with pytest.raises(lingsched.ConfigError, match=r"match must be set, unless .* ndim"):
        section_with([{"lr_scale": 2}])


def test_a_custom_optimizer_has_only_the_settings_that_are_written():
    section = section_with([{"ndim": 1, "weight_decay": 0}], name="custom", beta2=0.99)
    assert section.values.keys() == {"learning_rate", "beta2"}
    assert section.groups[0].values.keys() == {"learning_rate", "beta2", "weight_decay"}
    assert section.table(SHAPES).splitlines()[2].split()[-1] == "-"


def test_a_custom_group_inherits_no_setting_of_another_optimizer():
    section = section_with([{"ndim": 2, "name": "custom"}], beta2=0.95, weight_decay=0.1)
    assert section.groups[0].values.keys() == {"learning_rate", "weight_decay"}
