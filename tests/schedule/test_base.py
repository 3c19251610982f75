import copy
import pickle

import numpy as np
import pytest

from lingsched import ConfigError, curves, py_utils, schedule
from lingsched.hyperparams import field
from tests.cases import CASES, constant, line
from tests.support import build, evaluate, params, python

RAMP = line((0, 0), (100, 1))


class Doubling(schedule.BaseSchedule):
    """Written in Lingvo's way, with control flow that needs AutoGraph."""

    @classmethod
    def Params(cls):
        p = super().Params()
        p.Define("inner", params(RAMP), "What to double.")
        p.Define("after", 10, "From which step.")
        return p

    def __init__(self, params):
        super().__init__(params)
        self.CreateChild("inner", self.params.inner)

    def Value(self):
        if py_utils.GetGlobalStep() >= self.params.after:
            return 2 * self.inner.Value()
        return self.inner.Value()


class Raised(schedule.LinearSchedule):
    def Value(self, step=None):
        return super().Value(step) + 1


class RawJax(schedule.BaseSchedule):
    def value(self, step):
        return step * 0.5


class Wobble(schedule.BaseSchedule):
    class Params(schedule.BaseSchedule.Params):
        rate: float = field(1.0, gt=0, doc="Radians a step.")

    def Curve(self, p):
        return curves.Formula(lambda xp, step: xp.sin(p.rate * xp.to_float(step)))


def after_100(child):
    return build("Piecewise", boundaries=[100], schedules=[constant(7), child])


def test_a_lingvo_subclass_is_called_at_its_own_step(tf):
    s = after_100(Doubling.Params())
    for read in (s.Value, tf.function(s.Value), s):
        values = [float(read(tf.constant(step))) for step in (5, 105, 150)]
        assert values == pytest.approx([7, 0.05, 1])
    assert float(s.Value(150)) == 1


@pytest.mark.parametrize("mode", ["tf-eager", "tf-function", "tf-session"])
def test_an_override_wins_over_the_curve_that_it_inherits(mode):
    s = after_100(Raised.Params().Set(start=(0, 0), limit=(100, 1)))
    assert evaluate(s, [5, 150], mode).tolist() == [7, 1.5]


def test_a_raw_jax_subclass_is_a_child_under_jit():
    assert evaluate(after_100(RawJax.Params()), [5, 110], "jax-jit").tolist() == [7, 5]


@pytest.mark.parametrize(
    ("cls", "mode"),
    [(Raised, "python"), (Raised, "jax-jit"), (RawJax, "tf-eager"), (RawJax, "numpy")],
)
def test_other_backends_refuse_raw_code_by_name(cls, mode):
    for step in (5, 150):
        with pytest.raises(ConfigError, match=f"{cls.__name__} is written in raw"):
            evaluate(after_100(cls.Params()), [step], mode)


@pytest.mark.parametrize("mode", ["python", "numpy", "tf-xla", "jax-jit", "torch"])
def test_a_subclass_with_a_curve_runs_everywhere(mode):
    s = after_100(Wobble.Params().Set(rate=0.5))
    assert evaluate(s, [102], mode)[0] == pytest.approx(np.sin(1))


def test_params_know_the_subclass_that_they_came_from():
    for cls in (Doubling, Raised, Wobble, schedule.ConstantOne):
        p = cls.Params()
        assert p.cls is cls
        assert type(p.Instantiate()) is cls
        assert pickle.loads(pickle.dumps(p)) == p


def test_a_schedule_is_detached_from_its_params():
    p = params(constant(1))
    s = p.Instantiate()
    p.value = 2
    assert (s(0), s.params.value, s.params.Copy().Set(value=3).Instantiate()(0)) == (1, 1, 3)


def test_frozen_params_instantiate_and_direct_construction_checks():
    p = params(RAMP)
    p.Freeze()
    assert p.Instantiate()(50) == 0.5
    with pytest.raises(ConfigError, match="total_steps"):
        schedule.Cosine(schedule.Cosine.Params())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["cls"])
def test_schedules_pickle_and_copy(case):
    s = params(case).Instantiate()
    for twin in (pickle.loads(pickle.dumps(s)), copy.deepcopy(s)):
        assert twin([0, 50, 5000]).tolist() == s([0, 50, 5000]).tolist()


def test_numpy_numbers_and_arrays_are_fields_too():
    s = build("PiecewiseConstant", boundaries=np.array([10]), values=(np.float32(0.5), np.int64(2)))
    assert s(range(9, 11)).tolist() == [0.5, 2]


@pytest.mark.parametrize("step", ["10", None, True, [None], np.array(["1"]), 1j])
def test_what_is_not_a_step_is_refused(step):
    with pytest.raises(TypeError, match=r"[Ss]tep"):
        params(RAMP).Instantiate()(step)


def test_a_step_of_another_framework_is_refused(tf, jax):
    with pytest.raises(ConfigError, match="jax step cannot give a tensorflow value"):
        params(RAMP).Instantiate().Value(jax.numpy.asarray(3))


def test_value_falls_back_on_the_global_step_unless_it_is_hidden(tf):
    s = params(RAMP).Instantiate()
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        session.run(py_utils.GetOrCreateGlobalStepVar().assign(25))
        assert session.run(s.Value()) == 0.25
        with py_utils.GlobalStepContext(None), pytest.raises(ConfigError, match="no step"):
            s.Value()


def test_piecewise_constant_keeps_the_values_dtype(tf):
    found = py_utils.PiecewiseConstant([0, 1, 2**40], [1, 2**40], [1, 2, 2**60 + 1], tf.int64)
    assert found.numpy().tolist() == [1, 2, 2**60 + 1]
    assert float(py_utils.PiecewiseConstant(3, [], [0.5], tf.float32)) == 0.5


def test_importing_and_calling_loads_no_framework_and_prints_nothing():
    code = """
import sys, lingsched, lingsched_jax.schedules
lingsched.load("configs/rnmt.yaml").Instantiate()["learning_rate"](5)
print(*{"tensorflow", "jax", "torch", "absl"} & set(sys.modules), end="")
"""
    assert python(code) == ""


def test_mypy_sees_the_fields(tmp_path):
    api = pytest.importorskip("mypy.api")
    (tmp_path / "use.py").write_text(
        "from lingsched import schedule\n"
        "p = schedule.Transformer.Params().Set(model_dim=8)\n"
        "p.warmup_steps = 10\n"
        "p.model_dim = 'wide'\n"
        "p.warmup = 10\n"
    )
    report = api.run([str(tmp_path / "use.py"), "--cache-dir", str(tmp_path)])[0]
    assert [line.split(":")[1] for line in report.splitlines() if "error:" in line] == ["4", "5"]


def test_a_subclass_may_derive_fields_in_its_constructor():
    class Derived(schedule.Cosine):
        def __init__(self, params):
            params.total_steps = params.initial_value * 10
            super().__init__(params)

    assert after_100(Derived.Params().Set(initial_value=2))(110) == pytest.approx(1)
    with pytest.raises(ConfigError, match=r"schedules\[1\].total_steps must be above 0"):
        after_100(Derived.Params().Set(initial_value=-1))


def test_raw_code_need_not_satisfy_the_curve_that_it_replaces(tf):
    class Replacing(schedule.Cosine):
        def Value(self):
            return self.params.dtype.as_numpy_dtype(self.cluster.num_splits_per_client)

    assert float(after_100(Replacing.Params()).Value(200)) == 1


@pytest.mark.parametrize("mode", ["numpy", "tf-eager", "jax-jit", "torch"])
def test_never_and_whole_values_are_accepted_as_in_lingvo(mode):
    s = build("PiecewiseConstant", boundaries=[10, np.inf], values=[32, 64, 0], dtype="int32")
    assert evaluate(s, [0, 2**31 - 1], mode).tolist() == [32, 64]
    s = build("LinearRampupExponentialDecay", decay_start=1e20, decay_end=np.inf)
    assert evaluate(s, [2**31 - 1], mode).tolist() == [1]
