"""Keyword constructors, operators, and built schedules as parts of others."""

import copy
import inspect
import operator
import pickle
import pydoc
import random
import re

import numpy as np
import pytest

import lingsched
from lingsched import ConfigError, Run, analysis, curves, schedule
from lingsched.analysis import frameworks
from lingsched.hyperparams import field, registry
from tests.support import ROOT

STEPS = [0, 3, 10, 55, 99, 100, 250]
UP = {"start": (0, 0), "limit": (100, 1)}


class Fading(schedule.BaseSchedule):
    class Params(schedule.BaseSchedule.Params):
        half: float = field(10, gt=0, doc="The step at which the value is a half.")

    def Curve(self, p):
        return curves.Formula(lambda xp, step: 1 / (1 + xp.to_float(step) / p.half))


def saved_and_loaded(params, folder):
    lingsched.save(params, folder / "plan.yaml")
    return lingsched.load(folder / "plan.yaml").Instantiate()["learning_rate"]


def test_keywords_are_short_for_set_and_instantiate():
    run = Run(length=1000)
    assert schedule.WarmupCosineDecay(peak=2, warmup="10%", run=run)(50) == 1
    assert schedule.Linear.Params(**UP) == schedule.Linear.Params().Set(**UP)
    assert schedule.Linear(schedule.Linear.Params(**UP))(25) == 0.25
    assert pickle.loads(pickle.dumps(Fading(half=5)))(15) == 0.25


@pytest.mark.parametrize(
    "fields", [{"peek": 1}, {"peak": "high"}, {"peak": 1, "warmup": "10%"}, {"warmup": 3}]
)
def test_keywords_get_the_same_errors(fields):
    with pytest.raises((ConfigError, AttributeError)) as expected:
        schedule.WarmupCosineDecay.Params().Set(**fields).Instantiate()
    with pytest.raises(expected.type) as actual:
        schedule.WarmupCosineDecay(**fields)
    assert str(actual.value) == str(expected.value)


def test_a_positional_value_and_params_with_keywords_are_refused():
    with pytest.raises(ConfigError, match="Constant takes its fields by keyword"):
        schedule.Constant(0.5)
    with pytest.raises(TypeError, match="either Params or keywords"):
        schedule.Constant(schedule.Constant.Params(), value=2)


@pytest.mark.parametrize("cls", [*registry.builtin_schedules().values(), Fading])
def test_the_signature_shows_the_fields(cls):
    fields = set(cls.Params().GetKeys()) - {"cls"}
    assert set(inspect.signature(cls).parameters) == fields | {"run"}
    assert set(inspect.signature(cls.Params).parameters) == fields


def test_help_shows_the_defaults_and_an_instance_takes_a_step():
    assert "Fading(*, half=10, name=" in pydoc.render_doc(Fading, renderer=pydoc.plaintext)
    assert list(inspect.signature(Fading()).parameters) == ["step"]


def random_expression(choices, depth, make):
    """Returns an operand, and its values at `STEPS` by NumPy's arithmetic."""
    steps = np.array(STEPS)
    if depth == 0:
        length = choices.randint(1, 200)
        done = np.minimum(steps / length, 1)
        return choices.choice(
            [
                (make(schedule.Linear, start=(0, 1), limit=(length, 3)), 1 + 2 * done),
                (make(schedule.Cosine, total_steps=length), (1 + np.cos(np.pi * done)) / 2),
                (make(Fading, half=length), 1 / (1 + steps / length)),
            ]
        )
    operands = [random_expression(choices, depth - 1, make)]
    number = choices.choice([2, 0.3, np.float64(1.5), np.int64(3)])
    other = random_expression(choices, choices.randrange(depth), make)
    operands.append(choices.choice([(number, number), other]))
    choices.shuffle(operands)
    (left, left_values), (right, right_values) = operands
    apply = choices.choice([operator.mul, operator.add])
    return apply(left, right), apply(left_values, right_values)


@pytest.mark.parametrize("backend", ["python", "numpy", "tf", "jax", "torch"])
@pytest.mark.parametrize("seed", range(12))
def test_an_expression_equals_the_same_arithmetic_on_the_values(tmp_path, seed, backend):
    pytest.importorskip({"tf": "tensorflow", "python": "math"}.get(backend, backend))
    choices = random.Random(seed)

    def make(cls, **fields):
        is_built = [True, False, choices.random() < 0.5][seed % 3]
        return (cls if is_built else cls.Params)(**fields)

    result, expected = random_expression(choices, 4, make)
    assert seed % 3 == 2 or isinstance(result, schedule.BaseSchedule) == (seed % 3 == 0)
    built = result if isinstance(result, schedule.BaseSchedule) else result.Instantiate()
    rtol = 1e-12 if backend in ("python", "numpy") else 1e-5
    compiler = {"tf": "tf.function", "jax": "jit"}.get(backend)
    for each in (
        built,
        saved_and_loaded(built.params, tmp_path),
        pickle.loads(pickle.dumps(built)),
    ):
        actual = frameworks.values(each, STEPS, backend, compiler)
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=1e-15)


def test_a_long_sum_is_flat():
    assert sum(schedule.Constant(value=n) for n in range(100))(0) == 4950


def test_an_operand_is_neither_changed_nor_followed():
    p = schedule.Constant.Params(value=3)
    doubled = p * 2
    p.value = 5
    assert (doubled.Instantiate()(0), (doubled + p).Instantiate()(0)) == (6, 11)


@pytest.mark.parametrize("other", ["2", None, True, [1], np.ones(2)])
def test_any_other_operand_is_a_type_error(other):
    with pytest.raises(TypeError):
        schedule.Constant() + other


def test_the_result_has_the_wider_dtype():
    wide = schedule.Constant(dtype="float64")
    assert (wide * 2).params.dtype == (schedule.Constant() + wide).params.dtype == "float64"


RUN = Run(length=100, batch_size=[{"size": 1, "until": 50}, {"size": 3}])
DEPEND_ON_A_RUN = {
    "a share": schedule.WarmupCosineDecay(peak=1, warmup="10%", run=RUN),
    "a phase that fills it": schedule.Phases(phases=[{"start": 1, "to": 0}], run=RUN),
    "an endless phase": schedule.Phases(phases=[{"to": 1, "length": 10, "start": 0}, {}]),
    "its batches": schedule.Paced(schedule=schedule.Linear.Params(**UP), unit="examples", run=RUN),
}


@pytest.mark.parametrize("name", DEPEND_ON_A_RUN)
def test_a_built_part_keeps_its_values_in_another_run(tmp_path, name):
    part = DEPEND_ON_A_RUN[name]
    whole = schedule.CombinedMaximum.Params(schedules=[part, 0.25])
    plan = lingsched.Plan.Params(
        run={"length": 1000, "batch_size": 7}, schedules={"learning_rate": whole}
    )
    expected = np.maximum(part(STEPS), 0.25)
    live = plan.Instantiate()["learning_rate"]
    for each in (live, copy.deepcopy(live), saved_and_loaded(plan, tmp_path)):
        np.testing.assert_allclose(each(STEPS), expected, rtol=1e-12)
    np.testing.assert_allclose(
        saved_and_loaded((part * 2).params, tmp_path)(STEPS), 2 * part(STEPS)
    )


def test_a_built_part_shares_its_dev_based_and_a_new_instance_does_not():
    plateau = schedule.DevBased(window=0)
    whole = schedule.Piecewise(boundaries=[5], schedules=[1, 2 * plateau * plateau + 1])
    plan = lingsched.Plan.Params(schedules={"learning_rate": whole}).Instantiate()
    plateau.Observe(1, 1.0)
    assert whole(9) == plan["learning_rate"](9) == pickle.loads(pickle.dumps(whole))(9) == 1.5
    whole.Observe(2, 1.0)
    assert plateau(9) == 0.25
    assert whole.params.Instantiate()(9) == plan.params.Instantiate()["learning_rate"](9) == 3


def test_an_edit_of_a_parts_params_makes_a_new_part():
    part = schedule.Constant(value=3)
    p = part * schedule.Constant.Params(value=2)
    p.schedules[0].value = 5
    assert (p.Instantiate()(0), part(0)) == (10, 3)


def test_a_number_in_a_file_or_in_text_is_a_constant(write):
    path = write("schedules: {learning_rate: {cls: Product, schedules: [2, '3e-4']}, other: 0.5}")
    plan = lingsched.load(path).Instantiate()
    assert (plan["learning_rate"](0), plan["other"](0)) == (6e-4, 0.5)
    text = schedule.Product.Params(schedules=[2, schedule.Linear(**UP)]).ToText()
    assert schedule.Product.Params().FromText(text).Instantiate()(25) == 0.5


def test_analysis_takes_a_lone_schedule():
    cut_short = schedule.Cosine(total_steps=2000, run=Run(length=1000))
    assert [finding.code for finding in analysis.lint(cut_short)] == ["decay-cut-short"]
    assert analysis.diff(cut_short, 2 * cut_short * 0.5).equal
    assert analysis.diff(cut_short, cut_short + 1).curves["learning_rate"].first.step == 0
    pytest.importorskip("matplotlib")
    [line, *_] = analysis.plot(3 * cut_short).axes[0].lines
    assert line.get_ydata()[0] == 3


def test_fiddle_builds_a_nested_schedule():
    fdl = pytest.importorskip("fiddle")
    config = fdl.Config(
        schedule.CombinedMaximum, schedules=[fdl.Config(schedule.Linear, **UP), 0.1]
    )
    config.schedules[0].limit = (10, 1)
    assert fdl.build(config)([0, 5]).tolist() == [0.1, 0.5]
    with pytest.raises(AttributeError, match="limmit"):
        config.schedules[0].limmit = (10, 1)


def test_gin_builds_a_nested_schedule_and_hides_no_class():
    gin = pytest.importorskip("gin")
    scaled = gin.external_configurable(schedule.Scaled)
    gin.external_configurable(schedule.Linear)
    gin.parse_config(
        "Scaled.schedule = @LinearSchedule()\nScaled.factor = 4\n"
        "LinearSchedule.start = (0, 0)\nLinearSchedule.limit = (100, 1)"
    )
    built = scaled()
    gin.clear_config()
    assert built(25) == 1
    assert (
        lingsched.from_dict(lingsched.to_dict(built.params)).Instantiate()["learning_rate"](25) == 1
    )


def test_hydra_builds_a_nested_schedule():
    utils = pytest.importorskip("hydra.utils")
    part = {
        "_target_": "lingsched.schedule.Phases",
        "phases": [{"start": 0, "to": 1, "length": 10}],
    }
    lazy = {"_target_": "lingsched.schedule.Linear.Params", "start": [0, 4], "limit": ["50%", 0]}
    config = {
        "_target_": "lingsched.schedule.Piecewise",
        "boundaries": [20],
        "schedules": [part, lazy],
        "run": {"_target_": "lingsched.Run", "length": 80, "batch_size": [{"size": 4}]},
    }
    assert utils.instantiate(config)([5, 30]).tolist() == [0.5, 3]


def test_each_config_on_the_docs_page_is_the_schedule_above_it(write):
    warmup, decay = schedule.Linear(**UP), schedule.Cosine(total_steps=900)
    in_python = [
        schedule.Piecewise(boundaries=[100], schedules=[warmup, decay]),
        schedule.CombinedMaximum(schedules=[decay, 0.1]),
        0.01 * warmup * schedule.DevBased(window=200),
        schedule.Cycle(schedules=[warmup, 0.5], steps=[100, 50], pass_absolute_step=False),
    ]
    configs = re.findall(r"(?s)```yaml\n(.*?)```", (ROOT / "docs" / "composing.md").read_text())
    for config, built in zip(configs, in_python, strict=True):
        assert analysis.diff(lingsched.load(write(config)).Instantiate(), built, until=2000).equal


def test_built_phases_that_outlast_the_run_save_and_load(tmp_path):
    phases = schedule.Phases(phases=[{"start": 1, "to": 0}], run=Run(length=100))
    whole = schedule.Piecewise.Params(boundaries=[50], schedules=[0, phases])
    plan = lingsched.Plan.Params(run={"length": 100}, schedules={"learning_rate": whole})
    assert saved_and_loaded(plan, tmp_path)([10, 50, 75]).tolist() == [0, 1, 0.75]


def test_a_part_whose_copy_would_differ_is_refused():
    class WithArgument(schedule.Constant):
        def __init__(self, params, scale=1):
            super().__init__(params.Set(value=scale))

    with pytest.raises(ConfigError, match="built with constructor arguments"):
        2 * WithArgument.Params().Instantiate(scale=3)
    with pytest.raises(ConfigError, match=r"schedules\[1\].* counts the run's batches from step 0"):
        schedule.Piecewise(boundaries=[10], schedules=[0, DEPEND_ON_A_RUN["its batches"]], run=RUN)


def test_editing_a_default_in_the_signature_changes_no_schedule():
    inspect.signature(schedule.DevBased).parameters["metric_history"].default.logdir = "elsewhere"
    assert schedule.DevBased().params.metric_history.logdir == ""


def test_a_class_that_gin_configures_in_place_can_be_copied():
    gin = pytest.importorskip("gin")

    @gin.configurable
    class Configured(Fading):
        pass

    gin.parse_config("Configured.half = 5")
    built = Configured()
    twin = copy.deepcopy(built)
    gin.clear_config()
    assert built(15) == twin(15) == 0.25
