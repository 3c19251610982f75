"""`assert_equivalent` between frameworks, and what it says when it has too little to compare."""

import sys

import pytest

import lingsched
from lingsched import ConfigError, Plan, curves, schedule
from lingsched.testing import assert_equivalent
from tests.support import CONFIGS, python

RAMP = schedule.Linear.Params().Set(start=(0, 0), limit=(100, 1))
FEW = range(12)


class LateInJax(schedule.BaseSchedule):
    """Ported with `<=` for `<`. Its `Value` takes only a scalar, as many of Lingvo's do."""

    def Value(self, step=None):
        if self.GetStep(step) < 7:
            return 1.0
        return 0.25

    def value(self, step):
        import jax

        return jax.lax.cond(step <= 7, lambda: 1.0, lambda: 0.25)


class WrongWhenTraced(schedule.BaseSchedule):
    def Value(self):
        import tensorflow as tf

        return tf.constant(0.5 if tf.executing_eagerly() else 0.75)


class BranchesInPython(schedule.BaseSchedule):
    def value(self, step):
        return 1.0 if step < 7 else 0.25


class NanInTorch(schedule.BaseSchedule):
    def Curve(self, p):
        def formula(xp, step):
            return xp.to_float(step) * (float("nan") if xp.name == "torch" else 1.0)

        return curves.Formula(formula)


class CallsPython(schedule.BaseSchedule):
    def Curve(self, p):
        return curves.Callback(lambda step: step % 3)


@pytest.fixture
def no_frameworks(monkeypatch):
    for package in ("tensorflow", "jax", "torch"):
        monkeypatch.setitem(sys.modules, package, None)


def failure(*args, **options):
    with pytest.raises(AssertionError) as caught:
        assert_equivalent(*args, **options)
    return str(caught.value)


def test_every_mode_takes_part(tf, jax, torch):
    plan = lingsched.load(CONFIGS / "transformer_base.yaml")
    compared = assert_equivalent(plan, require=["tf", "jax", "torch"])["learning_rate"]
    modes = ["python", "numpy", "tf", "tf.function", "tf XLA", "jax", "jax.jit", "torch"]
    assert compared.modes == modes
    assert compared.skipped == {}


def test_raw_code_that_differs_at_one_step(tf, jax):
    plan = Plan.Params().Set(run={"length": 12})
    plan.schedules.update(fine=RAMP, ported=LateInJax.Params())
    assert failure(plan).splitlines() == [
        "ported: at step 7, tf gives 0.25 and jax.jit gives 1.",
        "  They differ at 1 of 12 steps compared (rtol=2e-05, atol=1e-12).",
    ]


def test_raw_code_passes_where_it_agrees_and_says_what_was_skipped(tf, jax):
    compared = assert_equivalent(LateInJax.Params(), steps=[0, 6, 8, 2**40])["LateInJax"]
    assert compared.modes == ["tf", "tf.function", "tf XLA", "jax", "jax.jit"]
    assert list(compared.skipped) == ["python", "numpy", "torch"]


def test_eager_against_compiled(tf):
    message = failure(WrongWhenTraced.Params(), steps=FEW)
    assert "at step 0, tf gives 0.5 and tf XLA gives 0.75" in message


def test_a_mode_that_raises_is_named(jax):
    with pytest.raises(AssertionError, match=r"BranchesInPython: jax\.jit raised") as caught:
        assert_equivalent(BranchesInPython.Params(), steps=FEW)
    assert isinstance(caught.value.__cause__, jax.errors.TracerBoolConversionError)


def test_a_nan_in_pytorch_alone(torch):
    assert "at step 3, python gives 3 and torch gives nan" in failure(
        NanInTorch.Params(), steps=[3]
    )


def test_xla_is_skipped_for_a_python_function_though_tensorflow_is_required(tf):
    compared = assert_equivalent(CallsPython.Params(), steps=FEW, require="tf")["CallsPython"]
    assert "tf.function" in compared.modes
    assert compared.skipped["tf XLA"] == "XLA cannot call a Python function"


def test_a_bound_below_float32_needs_float64(jax):
    assert "set dtype to float64" in failure(RAMP, rtol=1e-12)
    assert_equivalent(RAMP.Copy().Set(dtype="float64"), rtol=1e-12)


def test_sixteen_bits_are_compared_in_float32(jax):
    assert "jax" in assert_equivalent(RAMP.Copy().Set(dtype="bfloat16"))["LinearSchedule"].modes


def test_python_against_numpy_fails(no_frameworks):
    message = failure(RAMP)
    assert "LinearSchedule: nothing was compared" in message
    for name in ("tf", "jax", "torch"):
        assert f"Skipped {name}: " in message
        assert f"pip install '.[{name}]'" in message


def test_a_reference_fails_if_nothing_can_run_the_schedule(no_frameworks):
    message = failure(LateInJax.Params(), lambda step: 1.0)
    assert "nothing was compared" in message
    assert "Skipped python: LateInJax is written in raw tf and jax" in message


def test_each_schedule_of_a_plan_needs_something_to_compare(no_frameworks):
    plan = Plan.Params().Set(schedules={"a": RAMP, "b": RAMP})
    message = failure(plan, {"a": lambda step: step / 100}, steps=FEW)
    assert message.startswith("b: nothing was compared")


def test_nan_against_nan_fails(no_frameworks):
    class Nan(schedule.BaseSchedule):
        def Curve(self, p):
            return curves.Callback(lambda step: float("nan"))

    assert "no finite value" in failure(Nan.Params(), lambda step: float("nan"), steps=FEW)


def test_a_required_framework_must_be_installed(no_frameworks):
    message = failure(RAMP, lambda step: step / 100, steps=FEW, require="jax")
    assert "jax is required, but: jax is needed here" in message


def test_a_required_framework_must_be_able_to_run_the_schedule(tf, jax):
    message = failure(WrongWhenTraced.Params(), steps=FEW, require=["jax"])
    assert "jax is required, but: WrongWhenTraced is written in raw tf" in message


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schedule_or_plan": "plan.yaml"}, "schedule_or_plan must be a schedule, a plan"),
        ({"steps": []}, "steps must be at least one step"),
        ({"steps": 1000}, r"steps must be a list or a range, such as range\(1000\)"),
        ({"steps": [-1]}, "steps must be whole numbers"),
        ({"steps": [0.5]}, "steps must be whole numbers"),
        ({"rtol": float("nan")}, "rtol must be a finite number"),
        ({"atol": -1}, "atol must be a finite number"),
        ({"require": ["tensorflow"]}, "require must be among tf, jax, torch"),
        ({"reference": abs}, "reference must say which of lr, decay it is for"),
        ({"reference": {}}, "reference is empty"),
        ({"reference": {"decya": abs}}, "did you mean decay"),
        ({"reference": {"lr": [0.1]}}, "reference must be a function of the step"),
    ],
)
def test_a_wrong_argument_raises_a_config_error(options, message):
    plan = Plan.Params().Set(schedules={"lr": RAMP, "decay": RAMP})
    with pytest.raises(ConfigError, match=message):
        assert_equivalent(**{"schedule_or_plan": plan, **options})


def test_the_import_loads_no_framework_and_no_pytest():
    loaded = python("import sys, lingsched.testing; print(*sys.modules)").split()
    assert not {"tensorflow", "keras", "jax", "optax", "torch", "pytest"} & set(loaded)


def test_a_drop_long_after_the_last_breakpoint_is_found():
    def forgotten(step):
        return min(step / 100, 1) * (0.1 if step >= 900 else 1)

    with pytest.raises(AssertionError, match="at step 900"):
        assert_equivalent(RAMP, forgotten)


def test_a_plain_reference_is_compared_at_every_step():
    flat = schedule.Constant.Params().Instantiate(run=lingsched.Run(length=200_000))
    with pytest.raises(AssertionError, match="at step 123,457"):
        assert_equivalent(flat, lambda step: 0.0 if step == 123_457 else 1.0)


def test_a_multiplicative_scheduler_is_not_mistaken_for_lambda_lr(torch):
    optimizer = torch.optim.SGD([torch.ones(1)], lr=0.1)
    theirs = torch.optim.lr_scheduler.MultiplicativeLR(optimizer, lambda step: 0.95)
    with pytest.raises(ConfigError, match="is a MultiplicativeLR, not a LambdaLR"):
        assert_equivalent(schedule.Constant.Params().Set(value=0.095), theirs)
