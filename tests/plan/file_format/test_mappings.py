"""`from_dict` and `to_dict`, with plain mappings, OmegaConf, Hydra and ml_collections."""

import json
import math
import subprocess
import sys
from types import MappingProxyType

import pytest

import lingsched
from lingsched import ConfigError, from_dict, schedule, to_dict
from tests.cases import CASES
from tests.support import CONFIGS, ROOT, params

STEPS = {"cls": "PiecewiseConstantSchedule", "boundaries": [10, 20], "values": [3, 2, 1]}
HYDRA = """\
steps: 1000
name: ???
rates: [3, 2, 1]
train:
  plan:
    run: {length: "${steps}"}
    schedules:
      learning_rate: {cls: Cosine, initial_value: 0.5, total_steps: "${...run.length}"}
      steps: {cls: PiecewiseConstantSchedule, boundaries: [10, "${steps}"], values: "${rates}"}
"""


def plan_of(**fields):
    return {"schedules": {"learning_rate": fields}}


@pytest.fixture
def omega():
    return pytest.importorskip("omegaconf").OmegaConf


@pytest.fixture
def collections():
    return pytest.importorskip("ml_collections").config_dict


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_recipe_round_trips_through_json(path):
    p = lingsched.load(path)
    assert from_dict(json.loads(json.dumps(to_dict(p), allow_nan=False))) == p


def test_every_schedule_round_trips():
    for spec in CASES:
        p = params(spec)
        data = to_dict(p)
        assert json.loads(json.dumps(data, allow_nan=False)) == data, spec
        assert from_dict(data).schedules["learning_rate"] == p, spec


def test_infinity_is_written_as_valid_json():
    p = from_dict(plan_of(cls="Constant", value=math.inf))
    assert to_dict(p)["schedules"]["learning_rate"]["value"] == "inf"
    assert from_dict(to_dict(p)) == p


def test_nothing_is_shared_in_either_direction():
    given = plan_of(**STEPS | {"values": [3, 2, 1]})
    given["schedules"]["other"] = schedule.Constant.Params().Set(value=1)
    p = from_dict(given, ["schedules.learning_rate.values[0]=7", "schedules.other.value=2"])
    assert given["schedules"]["learning_rate"]["values"] == [3, 2, 1]
    assert given["schedules"]["other"].value == 1
    to_dict(p)["schedules"]["learning_rate"]["values"].clear()
    assert p.schedules["learning_rate"].values == [7, 2, 1]


def test_any_mapping_and_sequence_type_is_accepted():
    steps = MappingProxyType(STEPS | {"boundaries": range(10, 21, 10), "values": (3, 2, 1)})
    plan = from_dict(MappingProxyType({"schedules": {"lr": steps}})).Instantiate()
    assert [plan["lr"](step) for step in (0, 15, 25)] == [3, 2, 1]


@pytest.mark.parametrize("wrong", ["plan.yaml", None, [1], lingsched.Plan.Params()], ids=range(4))
def test_a_non_mapping_is_refused(wrong):
    with pytest.raises(ConfigError, match=r"^mapping must be a mapping with the key `schedules`"):
        from_dict(wrong)


def test_a_mapping_that_contains_itself_is_refused():
    data = plan_of(cls="Scaled")
    data["schedules"]["learning_rate"]["schedule"] = data["schedules"]["learning_rate"]
    with pytest.raises(ConfigError, match=r"^schedules.learning_rate.schedule .* contains itself"):
        from_dict(data)


@pytest.mark.parametrize(
    ("width", "depth", "limit"), [(1, 5000, "64 levels of nesting"), (10, 30, "200,000 values")]
)
def test_a_mapping_beyond_the_limits_is_refused(width, depth, limit):
    value = 1
    for _ in range(depth):
        value = [value] * width
    with pytest.raises(ConfigError, match=limit):
        from_dict(plan_of(**STEPS | {"values": value}))


def test_an_unresolved_interpolation_is_named():
    with pytest.raises(ConfigError, match=r"rate.value is the interpolation '\$\{lr\}'"):
        from_dict(plan_of(cls="Constant", value="${lr}"))


@pytest.mark.parametrize("struct", [False, True])
def test_omegaconf_resolves_its_own_interpolations(omega, struct):
    cfg = omega.create(HYDRA)
    omega.set_struct(cfg, struct)
    omega.set_readonly(cfg, struct)
    plan = from_dict(cfg.train.plan).Instantiate()
    assert plan.total_steps == 1000
    assert plan["learning_rate"](500) == pytest.approx(0.25)
    assert [plan["steps"](step) for step in (0, 999, 1001)] == [3, 2, 1]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("???", "cannot be read .MissingMandatoryValue"),
        ("${name}", "cannot be read .InterpolationToMissingValueError"),
        ("${nowhere}", "cannot be read .*'nowhere' not found"),
        ("${.total_steps}", "cannot be read .*Recursive"),
        ("soon", "must be"),
        (-5, "must be above 0, got -5"),
    ],
)
def test_an_error_in_omegaconf_has_the_full_path_and_an_override_fixes_it(omega, value, message):
    cfg = omega.create(HYDRA)
    cfg.train.plan.schedules.learning_rate.total_steps = value
    field = "schedules.learning_rate.total_steps"
    with pytest.raises(ConfigError, match=f"^train.plan.{field} {message}"):
        from_dict(cfg.train.plan).Instantiate()
    if value != "soon":  # A wrong type is refused as it is read, as in a file.
        plan = from_dict(cfg.train.plan, [f"{field}=10"]).Instantiate()
        assert plan["learning_rate"](5) == pytest.approx(0.25)


def test_an_omegaconf_path_may_have_indices_and_dotted_names(omega):
    cfg = omega.create({"runs": [{}, {"v1.2": [plan_of(cls="Cosine", total_steps=-5)]}]})
    with pytest.raises(ConfigError) as caught:
        from_dict(cfg.runs[1]["v1.2"][0]).Instantiate()
    assert caught.value.path == 'runs[1]["v1.2"][0].schedules.learning_rate.total_steps'


def test_a_circular_interpolation_is_refused(omega):
    cfg = omega.create({"plan": plan_of(cls="Scaled", schedule="${plan.schedules}")})
    with pytest.raises(
        ConfigError, match=r"^plan.schedules.learning_rate.schedule .*(itself|read)"
    ):
        from_dict(cfg.plan)


def test_the_error_for_the_whole_config_names_the_part_to_pass(omega):
    with pytest.raises(ConfigError, match=r"Pass its part train.plan$"):
        from_dict(omega.create(HYDRA))


def test_a_missing_value_in_another_tools_config_matters_only_if_it_is_read(omega):
    arguments = {"learning_rate": 0.5, "max_steps": 10, "output_dir": "???"}
    cfg = omega.create({"args": arguments})
    assert from_dict(cfg.args).Instantiate()["learning_rate"](5) == pytest.approx(0.25)
    cfg = omega.create({"args": arguments | {"warmup_steps": "???"}})
    with pytest.raises(ConfigError, match=r"^args.warmup_steps cannot be read"):
        from_dict(cfg.args)
    cfg = omega.create({"args": arguments | {"optim": "???"}})
    with pytest.warns(UserWarning, match="optimizer is left out: optim cannot be read"):
        assert from_dict(cfg.args).optimizer is None


@pytest.mark.parametrize("frozen", [False, True])
def test_ml_collections_references_and_tuples_are_resolved(collections, frozen):
    length = collections.FieldReference(10)
    steps = STEPS | {"boundaries": (10, 20)}
    cosine = {"cls": "Cosine", "total_steps": length * 2}
    cfg = collections.ConfigDict(
        {"run": {"length": length}, "schedules": {"a": steps, "b": cosine}}
    )
    cfg.run.length = 500
    plan = from_dict(collections.FrozenConfigDict(cfg) if frozen else cfg.lock()).Instantiate()
    assert [plan["a"](step) for step in (0, 15, 25)] == [3, 2, 1]
    assert plan["b"](500) == pytest.approx(0.5)


def test_a_required_placeholder_is_refused_by_its_path(collections):
    cfg = collections.ConfigDict(plan_of(cls="Constant"))
    cfg.schedules.learning_rate.value = collections.required_placeholder(float)
    with pytest.raises(ConfigError, match=r"^schedules.learning_rate.value .*RequiredValueError"):
        from_dict(cfg)


def test_the_hydra_example_follows_hydras_overrides(tmp_path):
    pytest.importorskip("hydra")
    overrides = ["train.steps=2000", f"hydra.run.dir='{tmp_path}'"]
    command = [sys.executable, "-m", "examples.hydra_plan", *overrides]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr[-3000:]
    rates = dict(map(float, line.split()) for line in done.stdout.splitlines())
    # The warm-up ends at step 200, and step 800 is a third of the way down: (1 + cos 60°) / 2.
    assert [rates[0], rates[200], rates[800]] == pytest.approx([0, 3e-4, 0.75 * 3e-4])
