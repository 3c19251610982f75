"""A built schedule, its pickle, its saved config and its use as a part all give the same values."""

import copy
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
    for twin in (built.params.Copy(), pickle.loads(pickle.dumps(built.params))):
        edit(twin)
        assert twin != built.params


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
        built.params.Copy().Set(name="other").Instantiate(),
        pickle.loads(pickle.dumps(built.params)).Instantiate(),
        schedule.Scaled(schedule=built.params.Copy()),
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


def test_a_constructor_that_forwards_keywords_edits_once():
    class Forwarding(schedule.Transformer):
        def __init__(self, params=None, **fields):
            super().__init__(params, **fields)
            self.params.model_dim *= 4

    built = Forwarding(warmup_steps=100)
    same = [built, copy.deepcopy(built), built.params.Instantiate()]
    assert [each(50) for each in same] == pytest.approx([WIDE] * 3, rel=1e-12)


# Lingvo 0.13.1's values. It builds these classes' children in the constructor.
@pytest.mark.parametrize(
    ("base", "fields", "edit", "expected"),
    [
        (
            schedule.Exponential,
            {"start": (0, 1), "limit": (100, 0.1)},
            {"limit": (200, 0.1)},
            0.31623,
        ),
        (
            schedule.Continuous,
            {"start_step": 0, "half_life_steps": 50},
            {"half_life_steps": 5},
            0.5,
        ),
        (schedule.Continuous, {"start_step": 0, "half_life_steps": 50}, {"initial_value": 3}, 1.5),
    ],
)
def test_an_edit_and_a_get_step_apply_only_where_they_do_in_lingvo(
    tf, base, fields, edit, expected
):
    class Late(base):
        def __init__(self, params):
            super().__init__(params)
            self.params.Set(**edit)

        def GetStep(self, step=None):
            return super().GetStep(step) + 20

    built = Late.Params(**fields).Instantiate()
    values = [float(built.Value(50)), built(50), copy.deepcopy(built)(50)]
    assert values == pytest.approx([expected] * 3, rel=1e-4)


def test_a_constructor_may_edit_its_parts():
    class Naming(schedule.Piecewise):
        def __init__(self, params):
            super().__init__(params)
            for index, part in enumerate(self.params.schedules):
                part.name = f"part{index}"

    built = Naming.Params(boundaries=[5], schedules=[1, 2]).Instantiate()
    assert copy.deepcopy(built)([0, 5]).tolist() == [1, 2]
    assert built.params.schedules[1].name == "part1"
    assert built.params.schedules[1].IsImmutable()


def test_a_built_schedules_params_become_editable_in_a_field():
    built = schedule.PiecewiseConstant(boundaries=[5], values=[1, 2])
    p = schedule.Scaled.Params(schedule=built.params)
    p.schedule.values = built.params.values
    p.schedule.values[1] = 7
    assert (p.Instantiate()(5), built(5)) == (7, 2)


@pytest.mark.parametrize("through", ["part", "whole"])
def test_an_edit_of_a_built_parts_history_reaches_the_whole_and_its_pickle(tmp_path, through):
    part = schedule.DevBased(window=0)
    whole = 3 * part
    params = part.params if through == "part" else whole.params.schedule
    params.metric_history.logdir = str(tmp_path)
    twin = pickle.loads(pickle.dumps(whole))
    part.Observe(1, 1.0)
    assert whole(5) == twin(5) == 1.5


@pytest.mark.parametrize("value", [1.0, 2.0, 3.0])
def test_a_value_that_is_set_on_a_copy_is_not_taken_for_the_constructors_edit(value):
    class Doubling(schedule.Cosine):
        def __init__(self, params):
            super().__init__(params)
            self.params.initial_value *= 2

    built = Doubling.Params().Set(initial_value=1.0, total_steps=1000).Instantiate()
    assert built.params.Copy().Set(initial_value=value).Instantiate()(0) == 2 * value
    assert built.params.Copy().Instantiate()(0) == 2
