"""Schedules inside real Lingvo. `make test-lingvo` runs these; elsewhere they are skipped."""

import asyncio
import doctest
import math
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest

import lingsched
from lingsched import cluster_factory, converters, lr_util, py_utils, schedule
from lingsched.testing import assert_equivalent
from tests.support import ROOT

pytest.importorskip("lingvo")

import lingvo.compat as tf
from lingvo.core import base_input_generator, base_model, early_stop, optimizer
from lingvo.core import cluster_factory as lingvo_cluster
from lingvo.core import py_utils as lingvo_utils
from lingvo.core import schedule as lingvo_schedule
from lingvo.tasks.car import lr_util as lingvo_lr_util

from lingsched.adapters import lingvo as adapter

# Lingvo reads flags, which its own programs have parsed by then.
tf.flags.FLAGS.mark_as_parsed()

BASE_RATE = 0.5
LINE = {"start": (0, 0.0), "limit": (100, 1.0)}
BY_SPLITS = "LinearRampupExponentialDecayScaledByNumSplitSchedule"
BY_SPLITS_FIELDS = {"warmup": 1, "decay_start": 80, "decay_end": 160}


class Input(base_input_generator.BaseInputGenerator):
    def _InputBatch(self):
        return lingvo_utils.NestedMap(x=tf.ones([4]))


class Task(base_model.BaseTask):
    """The loss is the only weight, so each update of SGD subtracts exactly the rate."""

    def _CreateLayerVariables(self):
        super()._CreateLayerVariables()
        zero = lingvo_utils.WeightInit.Constant(0.0)
        self.CreateVariable("w", lingvo_utils.WeightParams([], zero, tf.float32))

    def FPropTower(self, theta, input_batch):
        return {"loss": (theta.w * tf.reduce_mean(input_batch.x), tf.constant(1.0))}, {}


def model_params(lr_schedule):
    task = Task.Params().Set(name="task")
    task.train.Set(
        learning_rate=BASE_RATE, lr_schedule=lr_schedule, optimizer=optimizer.SGD.Params()
    )
    return base_model.SingleTaskModel.Params(task).Set(input=Input.Params().Set(name="input"))


def train(params, steps, after_step=lambda step: None):
    """Returns the rate of each update, measured on the weight."""
    with tf.Graph().as_default():
        model = params.Instantiate()
        model.ConstructFPropBPropGraph()
        task = model.GetTask()
        rates = []
        with tf.Session(config=tf.config_pb2.ConfigProto(allow_soft_placement=True)) as session:
            session.run(tf.global_variables_initializer())
            for step in range(steps):
                session.run(task.vars.w.initializer)
                session.run(task.train_op)
                rates.append(-session.run(task.vars.w))
                after_step(step)
    return np.array(rates)


def eight_gpus(**kwargs):
    return lingvo_cluster.ForTestingWorker(mode="sync", job="trainer_client", gpus=8, **kwargs)


def warmup_cosine():
    return schedule.WarmupCosineDecay.Params().Set(peak=2.0, warmup=4, length=20)


def warmup_cosine_rates():
    decay = [1 + math.cos(math.pi * step / 16) for step in range(16)]
    return BASE_RATE * np.array([0, 0.5, 1, 1.5, *decay])


def test_a_task_trains_at_the_planned_rates():
    rates = train(model_params(adapter.schedule(warmup_cosine())), 20)
    np.testing.assert_allclose(rates, warmup_cosine_rates(), rtol=1e-5)


def test_a_task_trains_in_a_tf_function():
    model = model_params(adapter.schedule(warmup_cosine())).Instantiate()
    task = model.GetTask()

    @tf.function(autograph=False)
    def update():
        with lingvo_utils.GradientTape(persistent=True):
            model.ConstructFPropBPropGraph()

    rates = []
    for _ in range(20):
        task.vars.w.assign(0.0)
        update()
        rates.append(-float(task.vars.w))
    np.testing.assert_allclose(rates, warmup_cosine_rates(), rtol=1e-5)


def test_a_task_scales_by_its_cluster_as_with_lingvos_class():
    ours = adapter.schedule(getattr(schedule, BY_SPLITS).Params().Set(**BY_SPLITS_FIELDS))
    theirs = getattr(lingvo_schedule, BY_SPLITS).Params().Set(**BY_SPLITS_FIELDS)
    with lingvo_cluster.ForTestingWorker(mode="sync", job="trainer_client", cpus=4):
        rates = train(model_params(ours), 30)
        expected = train(model_params(theirs), 30)
    assert expected.max() == pytest.approx(4 * BASE_RATE)
    np.testing.assert_allclose(rates, expected, rtol=1e-5)


def test_dev_based_decays_on_what_lingvos_evaler_records(tmp_path):
    (tmp_path / "eval_dev").mkdir()
    # Lingvo's own search for metric histories does not look inside lists.
    product = schedule.Product.Params().Set(schedules=[schedule.DevBased.Params().Set(window=2)])
    cluster = lingvo_cluster.Current().params.Copy().Set(logdir=str(tmp_path))

    def evaluate(step):
        assert early_stop.MetricHistory.ConditionalAppend("eval_dev", "log_pplx", step + 1, 3.0)

    with cluster.Instantiate():
        rates = train(model_params(adapter.schedule(product)), 6, evaluate)
    assert (rates / BASE_RATE).tolist() == [1, 1, 1, 0.5, 0.5, 0.25]


def nested_in_lingvo(part):
    first = lingvo_schedule.Constant.Params().Set(value=3.0)
    return lingvo_schedule.PiecewiseSchedule.Params().Set(boundaries=[5], schedules=[first, part])


def nested_in_ours():
    phases = [{"start": 0, "to": 1, "length": 4}, {"to": 0.25, "length": 10, "shape": "cosine"}]
    parts = [
        schedule.Phases.Params().Set(phases=phases),
        schedule.PiecewiseConstant.Params().Set(boundaries=[], values=[0.5]),
    ]
    return schedule.Product.Params().Set(schedules=parts)


@pytest.mark.parametrize(
    "lr_schedule",
    [
        adapter.schedule(warmup_cosine()),
        adapter.schedule(nested_in_ours()),
        adapter.schedule(2 * schedule.Constant()).Set(schedule=adapter.schedule(warmup_cosine())),
        nested_in_lingvo(adapter.schedule(warmup_cosine())),
    ],
    ids=["flat", "nested_in_ours", "part_replaced", "nested_in_lingvo"],
)
def test_params_txt_gives_the_rates_that_were_applied(lr_schedule, write):
    params = model_params(lr_schedule)
    assert params.ToProto().ByteSize() > 0  # Lingvo's trainer writes this too.
    plan = lingsched.load(write(params.ToText(), "params.txt")).Instantiate()
    applied = train(params, 25)
    assert len(set(applied)) > 10
    np.testing.assert_allclose(plan["learning_rate"](range(25)), applied, rtol=1e-5)


def test_fields_are_printed_and_overridden_one_by_one():
    params = model_params(adapter.schedule(warmup_cosine()))
    assert "task.train.lr_schedule.peak : 2.0\n" in params.ToText()
    params.FromText("task.train.lr_schedule.peak : 6.0")
    np.testing.assert_allclose(train(params, 20), 3 * warmup_cosine_rates(), rtol=1e-5)


def test_a_truncated_params_txt_is_refused(write):
    text = model_params(adapter.schedule(warmup_cosine())).ToText()
    for field in ("peak", "warmup"):
        cut = text[: text.index(f"task.train.lr_schedule.{field} ")]
        with pytest.raises(lingsched.ConfigError, match="truncated"):
            lingsched.load(write(cut, "params.txt"))


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.stem)
def test_every_recipe_survives_lingvos_params_and_text(path, write):
    steps = np.unique(np.geomspace(1, 2e6, 200).astype(int))
    for built in lingsched.load(path).Instantiate().values():
        params = adapter.schedule(built).Copy()
        np.testing.assert_array_equal(params.Instantiate().Value(steps), built.Value(steps))
        loaded = lingsched.load(write(params.ToText(), "params.txt")).Instantiate()
        np.testing.assert_array_equal(loaded["learning_rate"](steps), built(steps))


def test_bad_input_names_the_field():
    with pytest.raises(lingsched.ConfigError, match=r"params must be a schedule"):
        adapter.schedule("cosine")
    with pytest.raises(lingsched.ConfigError, match=r"reference\.cls must be a schedule"):
        assert_equivalent(warmup_cosine(), Task.Params())
    with pytest.raises(lingsched.ConfigError, match="warmup"):
        adapter.schedule(warmup_cosine()).Set(warmup=-1).Instantiate()


def test_the_innermost_step_context_applies_whoever_entered_it():
    line = schedule.Linear.Params().Set(**LINE).Instantiate()
    with lingvo_utils.GlobalStepContext(tf.constant(50, tf.int64)):
        assert line.Value() == 0.5
        with py_utils.GlobalStepContext(25):
            assert line.Value() == 0.25
            with lingvo_utils.GlobalStepContext(75):
                assert line.Value() == 0.75
            assert line.Value() == 0.25
        assert line.Value() == 0.5
    with lingvo_utils.GlobalStepContext(None), pytest.raises(lingsched.ConfigError, match="step"):
        line.Value()


def test_asyncio_tasks_keep_their_own_steps():
    async def read(step):
        with py_utils.GlobalStepContext(step):
            await asyncio.sleep(0)
            return py_utils.GetGlobalStep()

    async def both():
        return await asyncio.gather(read(1), read(2))

    assert asyncio.run(both()) == [1, 2]


def test_a_part_that_asks_lingvo_for_the_step_gets_its_own():
    class Step(schedule.BaseSchedule):
        def Value(self):
            return tf.cast(lingvo_utils.GetGlobalStep(), tf.float32)

    parts = [schedule.Constant.Params(), Step.Params()]
    layer = adapter.schedule(schedule.Piecewise.Params().Set(boundaries=[5], schedules=parts))
    with lingvo_utils.GlobalStepContext(tf.constant(12, tf.int64)):
        assert layer.Instantiate().Value() == 7
    assert adapter.schedule(Step.Params()).Instantiate().Value(12) == 12


def test_a_constructors_edit_is_applied_once():
    class Doubled(schedule.Constant):
        def __init__(self, params):
            params.value *= 2
            super().__init__(params)

    built = Doubled.Params().Instantiate()
    for given in (Doubled.Params(), built, built.params, adapter.schedule(built)):
        assert adapter.schedule(given).Instantiate().Value(0) == 2


LATE_EDITS = [
    ("ExponentialSchedule", {"start": (0, 1.0), "limit": (100, 0.1)}, {"limit": (200, 0.1)}),
    ("ContinuousSchedule", {"start_step": 0, "half_life_steps": 50}, {"half_life_steps": 5}),
    ("ContinuousSchedule", {"start_step": 0, "half_life_steps": 50}, {"initial_value": 3.0}),
    ("LinearSchedule", LINE, {"limit": (200, 1.0)}),
    (
        "LinearRampupCosineSchedule",
        {"warmup_steps": 5, "total_steps": 100, "num_splits": 1},
        {"total_steps": 200},
    ),
    (BY_SPLITS, BY_SPLITS_FIELDS | {"decay_start": 10, "num_splits": 1}, {"decay_end": 300}),
    ("TransformerScheduleNoWarmUp", {"decay_start": 10}, {"model_dim": 64}),
]


@pytest.mark.parametrize(("name", "fields", "edit"), LATE_EDITS)
def test_a_late_edit_and_an_own_get_step_give_lingvos_value(name, fields, edit):
    def value_with(base):
        class Late(base):
            def __init__(self, params):
                super().__init__(params)
                self.params.Set(**edit)

            def GetStep(self, step=None):
                return super().GetStep(step) + 20

        with lingvo_utils.GlobalStepContext(tf.constant(50, tf.int64)):
            return float(Late.Params().Set(**fields).Instantiate().Value())

    expected = value_with(getattr(lingvo_schedule, name))
    assert value_with(getattr(schedule, name)) == pytest.approx(expected, rel=1e-5)


def test_the_global_step_needs_no_parsed_flags():
    script = """
from lingvo.core import py_utils as _
from lingsched import py_utils, schedule
py_utils.GetOrCreateGlobalStepVar().assign(50)
print(float(schedule.Linear(start=(0, 0), limit=(100, 1)).Value()))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.split() == ["0.5"], done.stderr


def test_a_float_field_that_was_given_an_int_takes_a_fraction_as_text():
    p = adapter.schedule(2 * schedule.Constant.Params(value=1))
    p.FromText("factor : 0.5\nschedule.value : 0.25")
    assert float(p.Instantiate().Value(0)) == 0.125


def test_the_innermost_cluster_applies_whoever_entered_it():
    def splits():
        return cluster_factory.Current().num_splits_per_client

    with eight_gpus(split_size=2) as theirs:
        assert splits() == theirs.num_splits_per_client == 4
        with cluster_factory.ForTestingWorker(gpus=4):
            assert splits() == 2
            with eight_gpus(split_size=1):
                assert splits() == 8
            assert splits() == 2
    assert splits() == 1


def test_a_schedule_keeps_the_splits_of_lingvos_cluster():
    params = getattr(schedule, BY_SPLITS).Params().Set(**BY_SPLITS_FIELDS)
    with eight_gpus():
        built = params.Instantiate()
    assert pickle.loads(pickle.dumps(built))(9) == 8
    with (
        lingvo_cluster.ForTestingWorker(mode="async"),
        pytest.raises(lingsched.ConfigError, match="num_splits must be set"),
    ):
        params.Instantiate()


@pytest.mark.parametrize(
    ("name", "epochs"),
    [("SetCosineLR", {}), ("SetExponentialLR", {"exp_start_epoch": 3})],
)
def test_lr_util_configures_a_real_task_as_lingvos_does(name, epochs):
    data = Input.Params().Set(num_samples=64, batch_size=2)
    ours, theirs = model_params(None), model_params(None)
    with eight_gpus():
        for module, params in [(lr_util, ours), (lingvo_lr_util, theirs)]:
            getattr(module, name)(params.task.train, data, total_epoch=6, warmup_epoch=1, **epochs)
    assert ours.task.train.max_steps == theirs.task.train.max_steps == 24
    np.testing.assert_allclose(train(ours, 24), train(theirs, 24), rtol=2e-5)


def their(name, **fields):
    return getattr(lingvo_schedule, name).Params().Set(**fields)


@pytest.mark.parametrize(
    "params",
    [
        their("LinearSchedule", **LINE),
        their("TransformerSchedule", warmup_steps=40),
        their("PiecewiseConstantSchedule", boundaries=[10, 20], values=[1.0, 0.1, 0.01]),
        their(BY_SPLITS, **BY_SPLITS_FIELDS),
        their("CombinedMinimumSchedule", schedules=[their("LinearSchedule", **LINE)]),
        nested_in_lingvo(their("CosineSchedule", total_steps=200)),
        nested_in_lingvo(adapter.schedule(warmup_cosine())),
    ],
    ids=lambda params: params.cls.__name__,
)
def test_from_lingvo_equals_the_original(params):
    with eight_gpus():
        for reference in (params, params.Instantiate()):
            result = assert_equivalent(converters.from_lingvo(params), reference, steps=range(120))
            assert result[params.cls.__name__].modes[-1] == "reference"


def test_from_lingvo_knows_every_class_and_its_defaults():
    base = lingvo_schedule.BaseSchedule
    classes = [
        cls
        for cls in vars(lingvo_schedule).values()
        if isinstance(cls, type) and issubclass(cls, base) and cls is not base
    ]
    assert len(classes) > 25
    for cls in classes:
        assert converters.from_lingvo(cls.Params()) == getattr(schedule, cls.__name__).Params()


def test_from_lingvo_refuses_a_subclass_whose_code_it_cannot_convert():
    class LinearSchedule(lingvo_schedule.LinearSchedule):
        pass

    with pytest.raises(lingsched.ConfigError, match=r"schedules\[1\]\.cls must be one of Lingvo's"):
        converters.from_lingvo(nested_in_lingvo(LinearSchedule.Params()))


def test_assert_equivalent_reports_a_difference_from_lingvo():
    ours = schedule.Linear.Params().Set(start=(0, 0), limit=(100, 2))
    with pytest.raises(AssertionError, match="2 times the reference"):
        assert_equivalent(ours, their("LinearSchedule", **LINE), steps=range(50))


def test_assert_equivalent_works_in_a_graph():
    with tf.Graph().as_default():
        reference = their("LinearSchedule", **LINE).Instantiate()
        result = assert_equivalent(schedule.Linear(**LINE), reference, steps=range(9), require="tf")
    assert result["LinearSchedule"].steps == 9


def test_the_adapters_examples_run():
    results = doctest.testmod(adapter)
    assert results.attempted > 0
    assert results.failed == 0


def test_the_example_in_the_docs_runs():
    page = (ROOT / "docs" / "lingvo.md").read_text()
    [example] = re.findall(r"^```text\n(>>>.*?)^```", page, re.DOTALL | re.MULTILINE)
    test = doctest.DocTestParser().get_doctest(example, {}, "lingvo.md", None, 0)
    assert doctest.DocTestRunner().run(test).failed == 0


def test_lingvo_is_not_imported_unasked():
    script = (
        "import sys; from lingsched import converters, lr_util, schedule, testing\n"
        "schedule.LinearRampupCosineSchedule.Params().Set(total_steps=9).Instantiate().Value(1)\n"
        "assert 'lingvo' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)
