"""`assert_equivalent` against a function of the user's."""

import math

import numpy as np
import pytest

from lingsched import ConfigError, Plan, Run, schedule
from lingsched.analysis import frameworks
from lingsched.testing import assert_equivalent
from tests.testing.test_equivalence import failure

PEAK = 3e-4
COSINE = schedule.WarmupCosineDecay.Params().Set(peak=PEAK, warmup=100)


def factor(step):
    if step < 100:
        return step / 100
    return (1 + math.cos(math.pi * (step - 100) / 900)) / 2


def rate(step):
    return PEAK * factor(step)


@pytest.fixture(autouse=True)
def host_modes_only(monkeypatch):
    """A reference is compared with only the first mode, so the others would add nothing here."""
    modes = {name: frameworks.MODES[name] for name in ("python", "numpy")}
    monkeypatch.setattr(frameworks, "MODES", modes)


@pytest.fixture
def cosine():
    return COSINE.Instantiate(run=Run(length=1000))


def test_a_function_is_called_with_each_step_of_the_run_as_an_int(cosine):
    calls = []

    def reference(step):
        calls.append(step)
        return rate(step)

    [compared] = assert_equivalent(cosine, reference).values()
    assert calls == list(range(1000))
    assert {type(step) for step in calls} == {int}
    assert compared.steps == 1000
    assert compared.modes == ["python", "numpy", "reference"]


def test_a_failure_names_the_first_step_and_the_largest_gap():
    plan = Plan.Params().Set(run={"length": 1000}, schedules={"a": COSINE, "b": COSINE})
    wrong = {50: 1.6e-4, 100: 5e-4}
    message = failure(plan, {"a": rate, "b": lambda step: wrong.get(step, rate(step))})
    assert message.splitlines() == [
        "b: at step 50, python gives 0.00015 and the reference gives 0.00016.",
        "  The largest gap: at step 100, python gives 0.0003 and the reference gives 0.0005.",
        "  They differ at 2 of 1,000 steps compared (rtol=2e-05, atol=3e-16).",
    ]


def test_a_long_run_is_compared_at_its_breakpoints():
    drop = schedule.PiecewiseConstant.Params().Set(boundaries=[654_321], values=[1, 0.1])
    assert_equivalent(drop, lambda step: 1 if step < 654_321 else 0.1)
    message = failure(drop, lambda step: 1 if step <= 654_321 else 0.1)
    assert "at step 654,321, python gives 0.1 and the reference gives 1." in message


@pytest.mark.parametrize(("shift", "argument"), [(1, "step - 1"), (-1, "step + 1")])
def test_one_step_off(cosine, shift, argument):
    message = failure(cosine, lambda step: rate(step + shift))
    assert f"one step off: schedule(step) equals reference({argument})" in message


def test_two_steps_off_gets_no_explanation(cosine):
    assert failure(cosine, lambda step: rate(step + 2)).endswith("atol=3e-16).")


def test_a_constant_is_never_one_step_off():
    constant = schedule.Constant.Params().Set(value=1)
    assert "one step off" not in failure(constant, lambda step: min(step, 1), steps=range(9))


def test_a_reference_that_raises(cosine):
    with pytest.raises(AssertionError, match="at step 500, the reference raised Index") as caught:
        assert_equivalent(cosine, [rate(step) for step in range(500)].__getitem__)
    assert isinstance(caught.value.__cause__, IndexError)


def test_a_reference_that_raises_because_it_counts_from_one(cosine):
    message = failure(cosine, lambda step: rate(step - 1) * step / step)
    assert "at step 0, the reference raised ZeroDivisionError" in message
    assert "equals reference(step + 1)" in message


@pytest.mark.parametrize("value", [None, "0.0", [0.0], np.zeros(2)], ids=repr)
def test_a_reference_that_gives_no_number(cosine, value):
    assert f"the reference gave {value!r}, not one number" in failure(cosine, lambda step: value)


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_reference_that_is_not_finite(cosine, value):
    message = failure(cosine, lambda step: value if step == 7 else rate(step), atol=1)
    assert f"at step 7, python gives 2.1e-05 and the reference gives {value}." in message


def test_tolerances(cosine):
    def high(step):
        return 1.001 * rate(step)

    assert_equivalent(cosine, high, rtol=1.1e-3)
    assert_equivalent(cosine, high, atol=3.1e-7)
    assert "They differ" in failure(cosine, high, rtol=0.9e-3, atol=2.9e-7)


def test_tiny_values_are_compared_too():
    tiny = schedule.Constant.Params().Set(value=1e-15)
    assert "python gives 1e-15 and the reference gives 2e-15" in failure(tiny, lambda step: 2e-15)


def test_a_constant_factor_is_diagnosed(cosine):
    assert "The schedule is 0.0003 times the reference" in failure(cosine, factor)


def test_optax(cosine):
    optax = pytest.importorskip("optax")
    reference = optax.warmup_cosine_decay_schedule(0, PEAK, 100, 1000)
    steps = [*range(0, 1000, 50), 1, 101, 998, 999]
    assert_equivalent(cosine, reference, steps=steps)
    assert "They differ" in failure(cosine, reference, steps=steps, atol=0)
    assert "pass atol=3e-10" in failure(cosine, lambda step: float(reference(step)), steps=steps)
    longer = optax.warmup_cosine_decay_schedule(0, PEAK, 100, 1001)
    # With x = pi (step - 100) / 900, they differ by x tan(x / 2) / 901: 1.7e-5 at step 150.
    assert "at step 200," in failure(cosine, longer, steps=steps)


def test_keras(cosine):
    keras = pytest.importorskip("keras")
    reference = keras.optimizers.schedules.CosineDecay(
        0.0, 900, warmup_target=PEAK, warmup_steps=100
    )
    steps = [*range(0, 1000, 50), 1, 101, 998, 999]
    assert_equivalent(cosine, reference, steps=steps)
    assert "one step off" in failure(cosine, lambda step: reference(step + 1), steps=steps)


def test_lambda_lr(cosine, torch):
    def scheduler(*rates):
        groups = [{"params": [torch.zeros(1)], "lr": lr} for lr in rates]
        return torch.optim.lr_scheduler.LambdaLR(torch.optim.SGD(groups), factor)

    assert_equivalent(cosine, scheduler(PEAK, PEAK))
    assert "0.5 times the reference" in failure(cosine, scheduler(2 * PEAK))
    with pytest.raises(ConfigError, match="groups differ"):
        assert_equivalent(cosine, scheduler(PEAK, 2 * PEAK))
