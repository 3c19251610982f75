"""`load(..., key=)`: a plan inside a larger file."""

import json
import re

import pytest

import lingsched
from lingsched import ConfigError

NESTED = """\
model: {width: 256}
train:
  steps: 1000
  plan:
    run:
      length: 1000
    schedules:
      learning_rate:
        cls: Cosine
        initial_value: 0.5
        total_steps: 1000
"""
ARGUMENTS = {"learning_rate": 0.5, "max_steps": 10, "warmup_steps": 2, "optim": "adamw_torch"}


def constant(value):
    return json.dumps({"schedules": {"learning_rate": {"cls": "Constant", "value": value}}})


def halfway(path, overrides=(), key="train.plan"):
    return lingsched.load(path, overrides, key=key).Instantiate()["learning_rate"](500)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("runs[1].plan", 2),
        ("runs.1.plan", 2),
        ("runs[0]", 1),
        ("v1.2.plan", 3),
        ('["v1.2"].plan', 3),
        ("['a.b']", 4),
        ('a["b"]', 5),
        ("merged.plan", 3),
        ("own.plan", 6),
    ],
)
def test_a_key_goes_through_names_indices_and_merges(write, key, value):
    path = write(
        f"runs: [{constant(1)}, {{plan: {constant(2)}}}]\n"
        f"v1.2: &base {{plan: {constant(3)}}}\n"
        f"a.b: {constant(4)}\n"
        f"a: {{b: {constant(5)}}}\n"
        "merged: {<<: [*base, {plan: 0}]}\n"
        f"own: {{<<: *base, plan: {constant(6)}}}\n"
    )
    assert halfway(path, key=key) == value
    with pytest.raises(ConfigError, match=re.escape('Write ["a.b"] or ["a"]["b"]')):
        halfway(path, key="a.b")


@pytest.mark.parametrize(
    "other",
    [
        "net: !!python/object/apply:torch.nn.Linear [1, 2]",
        "data: !include data.yaml",
        "out: ${oc.env:HOME}/${now:%H}\nname: ???",
        "sizes: [1,024]",
        "? [a, b]\n: 1",
        "loop: &loop {self: *loop, <<: *loop}",
        "twice: {a: 1, a: 2}",
        "layer:\n  cls: type/lingvo.core.layers/Conv",
        "deep: " + "[" * 100 + "]" * 100,
        "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50)),
        "---\nanother: document",
        "undefined: *nowhere",
        "reused: [&name 1, &name 2]",
    ],
    ids=range(13),
)
def test_other_sections_may_be_any_yaml(write, other):
    path = write(NESTED + other + "\n")
    assert halfway(path) == pytest.approx(0.25)
    with pytest.raises(ConfigError, match=r"give --key train.plan, or key='train.plan'"):
        lingsched.load(path)


def test_the_plan_may_use_an_anchor_from_another_section(write):
    assert halfway(write("lr: &lr 4\n" + NESTED.replace("0.5", "*lr"))) == pytest.approx(2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.5", "high", "10: train.plan.schedules.learning_rate.initial_value must be a number"),
        ("total_steps: 1000", "total_steps: -5", "11: train.plan.schedules.learning_rate.total_"),
        ("0.5", "!ref lr", "10: train.plan.schedules.learning_rate.initial_value has the YAML tag"),
        ("0.5", "*lr", "10: train.plan.schedules.learning_rate.initial_value refers to"),
        ("0.5", "&a [*a]", r"10: train.plan.schedules.*initial_value\[0\] is an alias of"),
        ("0.5", "???", r"10: train.plan.schedules.learning_rate.initial_value is \?\?\?"),
        (
            "length: 1000",
            "length: ${train.steps}",
            "6: train.plan.run.length is the interp.*from_d",
        ),
        ("    run:", "    runs:", "5: train.plan.runs is not a field here: did you mean run"),
        ("steps: 1000\n  plan", "plan: 1\n  plan", "4: train.plan is given twice, first at .*:3"),
        ("  plan:", "  plans:", "2: has no key 'train.plan': did you mean plans. .*train.plans"),
        ("{width: 256}", "[" * 200 + "]" * 200, "1: input exceeds the limit of 128 levels"),
    ],
    ids=range(11),
)
def test_an_error_has_the_line_and_the_whole_path(write, old, new, message):
    with pytest.raises(ConfigError, match=f"plan.yaml:{message}"):
        halfway(write(NESTED.replace(old, new)))


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("train", "train is not a plan. The file has one at train.plan"),
        ("train.plan.schedules", "is not a plan. The file has one at train.plan"),
        ("train.steps.x", "train.steps has nothing under it"),
        ("list[2]", r"list is a list, with the indices \[0\] to \[1\]"),
        ("", "key must be a path"),
        (None, "is not itself a plan. The file has one at train.plan"),
    ],
)
def test_the_error_for_a_wrong_key_suggests_the_right_one(write, key, message):
    with pytest.raises(ConfigError, match=message):
        halfway(write(NESTED + "list: [1, 2]\n"), key=key)


def test_several_plans_need_a_key(write):
    with pytest.raises(ConfigError, match=r"The file has 2, such as a, b\[0\]. Choose one"):
        lingsched.load(write(f"a: {constant(1)}\nb: [{constant(2)}]"))


def test_overrides_start_at_the_plan_and_may_replace_an_interpolation(write):
    path = write(NESTED.replace("0.5", "${lr}"))
    override = "schedules.learning_rate.initial_value=4"
    assert halfway(path, [override]) == pytest.approx(2)
    with pytest.raises(ConfigError, match=r"leave out `train.plan.`"):
        halfway(path, [override, "train.plan.run.length=5"])


def test_an_error_from_python_has_the_path_but_not_the_line(write):
    p = lingsched.load(write(NESTED), key="train.plan")
    p.schedules["learning_rate"].total_steps = -5
    with pytest.raises(ConfigError, match=r"^train.plan.schedules.learning_rate.total_steps must"):
        p.Instantiate()


def test_an_interpolation_in_text_is_an_error_with_a_key_and_a_warning_without(write):
    plan = {"schedules": {"lr": {"cls": "DevBased", "metric_history": {"logdir": "${out}/dev"}}}}
    with pytest.raises(ConfigError, match=r"plan.schedules.lr.metric_history.logdir is the interp"):
        lingsched.load(write(json.dumps({"plan": plan})), key="plan")
    with pytest.warns(UserWarning, match="taken as plain text"):
        p = lingsched.load(write(json.dumps(plan)))
    assert p.schedules["lr"].metric_history.logdir == "${out}/dev"


def test_another_tools_config_reads_as_at_the_top_level(write):
    arguments = ARGUMENTS | {"output_dir": "${hydra:run.dir}"}
    path = write(json.dumps({"hf": {"args": arguments}}))
    p = lingsched.load(path, key="hf.args")
    assert p == lingsched.load(write(json.dumps(arguments), "top.json"))
    assert p.Instantiate()["learning_rate"](6) == pytest.approx(0.25)
    with pytest.raises(ConfigError, match=r"--key hf.args"):
        lingsched.load(path)
    path = write(json.dumps({"hf": {"args": arguments | {"max_steps": "${steps}"}}}))
    with pytest.raises(ConfigError, match=r"plan.yaml:1: hf.args.max_steps is the interpolation"):
        lingsched.load(path, key="hf.args")


def test_a_dot_reads_the_top_level_of_a_file_that_also_holds_a_plan(write):
    path = write(json.dumps(ARGUMENTS | {"num_train_epochs": 1, "plan": json.loads(constant(7))}))
    assert lingsched.load(path, key=".").Instantiate()["learning_rate"](6) == pytest.approx(0.25)
    assert halfway(path, key="plan") == 7


@pytest.mark.parametrize(
    ("data", "key"), [({"train": ARGUMENTS}, "train"), ({"train": {"hf": ARGUMENTS}}, "train.hf")]
)
def test_arguments_under_train_are_not_mistaken_for_a_mead_config(write, data, key):
    path = write(json.dumps(data))
    with pytest.raises(ConfigError, match=f"give --key {key},"):
        lingsched.load(path)
    plan = lingsched.load(path, key=key).Instantiate()
    assert plan["learning_rate"](6) == pytest.approx(0.25)
