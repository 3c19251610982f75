"""A built schedule, its pickle, its saved config and its use as a part all give the same values."""

import pickle

import pytest

import lingsched
from lingsched import py_utils, schedule
from lingsched.errors import BackendError

# Lingvo 0.13.1 gives 0.00112695 for the wide classes at step 50.
WIDE = 51 * 100**-1.5 / 2048**0.5


class WideBefore(schedule.Transformer):
    def __init__(self, params):
        params.model_dim *= 4
        super().__init__(params)


class WideAfter(schedule.Transformer):
    def __init__(self, params):
        super().__init__(params)
        self.params.model_dim *= 4


class Twice(schedule.Transformer):
    def __init__(self, params):
        super().__init__(params)
        self.params.model_dim *= 2


class WideSubclass(Twice):
    def __init__(self, params):
        super().__init__(params)
        self.params.model_dim *= 2


class Shifted(schedule.Transformer):
    def GetStep(self, step=None):
        return super().GetStep(step) + 1000


@pytest.mark.parametrize(
    "edit",
    [
        lambda p: p.Set(name="other"),
        lambda p: p.Set(**{"boundaries[0]": 3}),
        lambda p: p.boundaries.append(20),
        lambda p: p.schedules.reverse(),
        lambda p: p.schedules[0].Set(value=5),
        lambda p: p.schedules[1].phases[0].Set(to=5),
    ],
)
def test_a_built_schedules_params_are_immutable_and_their_copy_is_not(edit):
    phases = schedule.Phases.Params(phases=[{"start": 1, "to": 2, "length": 4}])
    built = schedule.Piecewise(boundaries=[10], schedules=[1, phases])
    assert built.params.IsImmutable()
    with pytest.raises(TypeError, match=r"immutable\. Edit a Copy\(\)"):
        edit(built.params)
    for copy in (built.params.Copy(), pickle.loads(pickle.dumps(built.params))):
        edit(copy)
        assert copy != built.params


def test_an_edit_of_the_metric_history_reaches_the_values_and_the_pickle(tmp_path):
    (tmp_path / "eval_dev").mkdir()
    (tmp_path / "eval_dev" / "log_pplx.history.txt").write_text("1 2.0\n")
    built = schedule.Scaled(schedule=schedule.DevBased.Params(window=0), factor=3)
    built.params.schedule.metric_history.logdir = str(tmp_path)
    twin = pickle.loads(pickle.dumps(built))
    (tmp_path / "eval_dev" / "log_pplx.history.txt").write_text("1 2.0\n2 2.0\n")
    assert built(5) == twin(5) == 0.75


@pytest.mark.parametrize("is_direct", [False, True], ids=["Instantiate", "X(params)"])
@pytest.mark.parametrize("cls", [WideBefore, WideAfter, WideSubclass])
def test_a_constructors_edit_applies_once(cls, is_direct):
    p = cls.Params(warmup_steps=100)
    built = cls(p) if is_direct else p.Instantiate()
    assert built.params.model_dim == 2048
    whole = built * 1
    same = [
        built,
        pickle.loads(pickle.dumps(built)),
        built.params.Instantiate(),
        cls.Params().FromText(built.params.ToText()).Instantiate(),
        whole,
        pickle.loads(pickle.dumps(whole)),
        schedule.CombinedMinimum(schedules=[built.params]),
        *(
            lingsched.from_dict(lingsched.to_dict(each.params)).Instantiate()["learning_rate"]
            for each in (built, whole)
        ),
    ]
    assert [each(50) for each in same] == pytest.approx([WIDE] * len(same), rel=1e-12)


def test_a_constructor_may_set_a_missing_field_after_its_base_class():
    class Late(schedule.Cosine):
        def __init__(self, params):
            super().__init__(params)
            self.params.total_steps = 10

    assert Late.Params().Instantiate()(5) == pytest.approx(0.5)


def test_an_overridden_get_step_applies_alone_and_inside_a_parent(tf):
    p = Shifted.Params(warmup_steps=100)
    schedules = [
        p.Instantiate(),
        schedule.CombinedMinimum(schedules=[p]),
        Shifted(warmup_steps=100) * 1,
    ]
    with py_utils.GlobalStepContext(tf.constant(50, tf.int64)):
        values = [float(each.Value()) for each in schedules]
    assert values == pytest.approx([0.00136321] * 3, rel=1e-5)  # From Lingvo 0.13.1.
    with pytest.raises(BackendError, match="Shifted"):
        schedules[0](50)


def test_value_at_is_value(jax):
    ramp = schedule.Linear(start=(0, 0), limit=(100, 1))
    assert jax.jit(ramp.value_at)(25) == 0.25
