import gzip
import json
import sys

import pytest

import lingsched
from lingsched import ConfigError, schedule
from lingsched.plan.file_format import loading, saving
from tests.cases import CASES, cosine
from tests.schedule.subclasses import Doubling, Wobble
from tests.support import params

CLEAN = """\
version: 1
run:
  length: 1000
schedules:
  learning_rate:
    cls: Cosine
    initial_value: 1e-3
    total_steps: 1000
"""
AS_JSON = {"run": {"length": 1e3}, "schedules": {"learning_rate": cosine(1000, 1e-3)}}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("1e-3", '"1e-3"'),
        CLEAN.replace("1000", "1.0e3"),
        CLEAN.replace("1000", "1_000"),
        CLEAN + "    cyclical: No\n",
        "---\n" + CLEAN + "...\n",
        CLEAN.replace("    cls: Cosine", "    <<: &base {cls: Cosine, total_steps: 5}"),
        gzip.compress(CLEAN.encode()),
        json.dumps(AS_JSON, indent="\t"),
        json.dumps(AS_JSON, separators=(",", ":")),
    ],
    ids=range(14),
)
def test_ordinary_files_read_like_a_clean_one(write, content):
    plan = lingsched.load(write(content)).Instantiate()
    assert plan.total_steps == 1000
    assert plan["learning_rate"](500) == pytest.approx(5e-4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "1e-3",
            "0,001",
            r":7: schedules.learning_rate.initial_value must be a number with no comma",
        ),
        ("1e-3", "[0,001]", r":7: .*comma inside the number"),
        (
            "total_steps: 1000",
            "total_steps: -5",
            r":8: schedules.learning_rate.total_steps must be above 0, got -5",
        ),
        ("    total_steps: 1000\n", "", r":5: schedules.learning_rate.total_steps must be above 0"),
        ("total_steps", "initial_value", r":8: .*initial_value is given twice, first at .*:7"),
        (
            "total_steps",
            "totl_steps",
            r":8: .*totl_steps is not a field here: did you mean total_steps",
        ),
        ("Cosine", "Cosin", r":6: .*cls must be the name of a schedule.*Did you mean Cosine"),
        ("Cosine", "this.s", r":6: .*cls must be the name of a schedule"),
        ("    cls: Cosine\n", "", r":5: .*cls must be set"),
        ("Cosine", "!!python/name:os.system", r":6: .*YAML tag"),
        ("version: 1", "version: 2", r":1: version must be 1, got 2. A newer lingsched"),
        ("  length", "\tlength", r":3: .*spaces, not tabs"),
        (CLEAN, f"```yaml\n{CLEAN}```", r":1: .*Remove the ``` lines"),
        ("length: 1000", "length: 0", r":3: run.length must be above 0"),
        ("run:", "runs:", r":2: runs is not a field here: did you mean run"),
        (CLEAN, "", r": is not a config: it contains nothing"),
        (CLEAN, "version: 1", r": schedules must have at least one entry"),
    ],
)
def test_errors_name_the_file_line_and_field(write, old, new, message):
    with pytest.raises(ConfigError, match="plan.yaml" + message):
        lingsched.load(write(CLEAN.replace(old, new))).Instantiate()
    assert "this" not in sys.modules


@pytest.mark.parametrize("content", [None, b"\x1f\x8bnot gzip", b"# caf\xe9\n"])
def test_unreadable_files_are_named(tmp_path, write, content):
    with pytest.raises(ConfigError, match=r"plan\.yaml"):
        lingsched.load(write(content) if content else tmp_path / "plan.yaml")


def test_overrides_set_fields_add_schedules_and_change_classes(write):
    overrides = [
        "schedules.learning_rate.initial_value=2",
        "run.length=1e4",
        "schedules.decay={cls: Linear, limit: [10, 0]}",
        "schedules.decay.limit[0]=20",
        "schedules.decay.cls=Polynomial",
        "schedules.decay.power=2",
    ]
    plan = lingsched.load(write(CLEAN), overrides).Instantiate()
    assert plan.total_steps == 10_000
    assert plan["learning_rate"](0) == 2
    assert plan["decay"](10) == 0.75


@pytest.mark.parametrize(
    ("fields", "overrides", "expected"),
    [
        ("warmup_steps: 4000", [], 4000),  # Transformer's default.
        ("warmup_steps: 4000, model_dim: 512", [], 4000),  # SqrtDecay has no model_dim.
        ("name: x", ["schedules.lr.warmup_steps=4000"], 4000),
        ("name: x", [], 10_000),  # SqrtDecay's default.
    ],
)
def test_a_class_change_keeps_explicit_fields_even_at_their_default(
    write, fields, overrides, expected
):
    path = write(f"schedules: {{lr: {{cls: Transformer, {fields}}}}}")
    p = lingsched.load(path, [*overrides, "schedules.lr.cls=SqrtDecay"])
    assert p.schedules["lr"].warmup_steps == expected


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("schedules.learning_rate.total_steps", -5),
        ("schedules.learning_rate.final_value", "low"),
        ("schedules.learning_rate", schedule.Cosine.Params()),
        ("run.length", 0),
    ],
)
@pytest.mark.parametrize("as_text", [False, True])
def test_a_value_that_was_set_in_python_is_not_blamed_on_the_file(write, path, value, as_text):
    p = lingsched.load(write(CLEAN))
    if as_text:
        p = lingsched.load(write(p.ToText()))
    with pytest.raises(ConfigError) as caught:
        p.Copy().Set(**{path: value}).Instantiate()
    assert str(caught.value).startswith(path)


def test_a_line_that_a_change_in_python_invalidates_is_not_blamed(write):
    p = lingsched.load(write(CLEAN.replace("total_steps: 1000", "total_steps: 50%")))
    p.run.length = None
    with pytest.raises(ConfigError, match=r"^schedules\.learning_rate\.total_steps"):
        p.Instantiate()


def test_a_bad_line_is_still_named_after_another_field_was_set_in_python(write):
    p = lingsched.load(write(CLEAN.replace("total_steps: 1000", "total_steps: -5")))
    p.run.length = 2000
    with pytest.raises(ConfigError, match=r"plan\.yaml:8: schedules"):
        p.Instantiate()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("run.length", "PATH=VALUE"),
        ("run.lengthh=5", "did you mean"),
        ("run.length=soon", "run.length must be"),
        ("run.length.x=5", "does not exist in this plan"),
        ("schedules.lr.total_steps=5", "learning_rate"),
        ("schedules.learning_rate.total_steps=-1", "must be above 0"),
        ("schedules.learning_rate.cls=Constant", "initial_value is not a field"),
        ("cls=Constant", "cannot be changed"),
        ("schedules.cls=Constant", "cannot be changed here. Name a schedule"),
    ],
)
def test_a_bad_override_is_blamed_and_not_the_file(write, override, message):
    with pytest.raises(ConfigError, match=f"^override .*{message}"):
        lingsched.load(write(CLEAN), [override]).Instantiate()


@pytest.mark.parametrize("name", ["a.yaml", "a.json", "new/a.yaml.gz"])
def test_every_schedule_survives_saving(tmp_path, name):
    schedules = {f"s{i}: \U0001f600": params(case) for i, case in enumerate(CASES)}
    schedules |= {
        "old": Doubling.Params().Set(after=3, inner=params(cosine(5))),
        "no": Wobble.Params(),
    }
    plan = lingsched.Plan.Params().Set(schedules=schedules, **{"run.length": 10})
    lingsched.save(plan, tmp_path / name)
    assert lingsched.load(tmp_path / name) == plan


@pytest.mark.parametrize("name", ["a.yaml", "a.json.gz"])
def test_a_plan_round_trips_as_a_mapping_and_as_a_file(write, tmp_path, name):
    plan = lingsched.load(write(CLEAN))
    assert loading.from_dict(saving.to_dict(plan)) == plan
    saving.save(plan, tmp_path / name)
    assert lingsched.load(tmp_path / name) == plan


def test_one_schedule_is_saved_as_a_short_plan(tmp_path):
    lingsched.save(schedule.Linear.Params().Set(limit=(10, 0.5)), tmp_path / "a.yaml")
    assert (tmp_path / "a.yaml").read_text() == (
        "version: 1\nschedules:\n  learning_rate:\n    cls: LinearSchedule\n    limit: [10, 0.5]\n"
    )


def test_the_text_of_a_plan_or_a_schedule_loads(write):
    plan = lingsched.load(write(CLEAN))
    assert lingsched.load(write(plan.ToText())) == plan
    one_schedule = plan.schedules["learning_rate"].ToText()
    assert lingsched.load(write(one_schedule)).schedules == plan.schedules


def test_a_failed_save_leaves_the_old_file(write):
    path = write(CLEAN)
    with pytest.raises(
        ConfigError, match=r"schedules\.learning_rate\.after .*callable cannot be saved"
    ):
        lingsched.save(Doubling.Params().Set(after=len), path)
    assert path.read_text() == CLEAN
    assert list(path.parent.iterdir()) == [path]


def test_a_users_class_never_shadows_ours(write):
    type("CosineSchedule", (schedule.Constant,), {"__module__": "theirs"})
    ours = lingsched.load(write(CLEAN.replace("Cosine", "CosineSchedule")))
    assert ours.schedules["learning_rate"].cls is schedule.Cosine
    theirs = lingsched.load(write("schedules: {a: {cls: theirs.CosineSchedule, value: 4}}"))
    assert theirs.Instantiate()["a"](0) == 4
