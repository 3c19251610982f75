"""Where a library departs from its own formula, its converter refuses or warns."""

import functools
import json

import numpy as np
import pytest

from lingsched import ConfigError
from lingsched import converters as c
from tests.converters.test_against_installed import STEPS, applied_rates, assert_same

pytestmark = pytest.mark.filterwarnings("error::UserWarning:lingsched")


def spec(name, **kwargs):
    return {"name": name, "kwargs": kwargs}


def sequence(first, milestone, second):
    return spec("SequentialLR", schedulers=[first, second], milestones=[milestone])


def chain(*parts):
    return spec("ChainedScheduler", schedulers=list(parts))


def build(call, optimizer):
    classes = pytest.importorskip("torch").optim.lr_scheduler
    kwargs = dict(call["kwargs"])
    if "schedulers" in kwargs:
        kwargs["schedulers"] = [build(part, optimizer) for part in kwargs["schedulers"]]
    return getattr(classes, call["name"])(optimizer=optimizer, **kwargs)


def pytorch_rates(call):
    return applied_rates(functools.partial(build, call), lr=2.0)[0]


@pytest.fixture(params=["by name", "live"])
def convert(request, torch):
    def converted(call):
        if request.param == "by name":
            return c.from_torch(call["name"], 2.0, **call["kwargs"])
        return c.from_torch(build(call, torch.optim.SGD([torch.zeros(1)], lr=2.0)))

    return converted


DECAY = spec("ExponentialLR", gamma=0.9)
STAIRS = spec("StepLR", step_size=22.5)
POLYNOMIAL = spec("PolynomialLR", total_iters=22.5)
EMPTY_CONSTANT = spec("ConstantLR", factor=0.1, total_iters=0)
EMPTY_LINE = spec("LinearLR", start_factor=0.1, total_iters=0)


@pytest.mark.parametrize("part", [STAIRS, POLYNOMIAL, spec("StepLR", step_size=67 / 3)])
def test_a_fractional_length_that_pytorch_mishandles_is_refused(convert, part):
    # By the formula, the rate falls from step 22 to step 23.
    rates = pytorch_rates(part)
    assert rates[23] == rates[22]
    for whole in (part, chain(DECAY, part), sequence(part, 24, DECAY), sequence(DECAY, 5, part)):
        with pytest.raises(ConfigError, match=r"(step_size|total_iters) must be a whole number"):
            convert(whole)


def test_deepxde_step_decay_is_validated_as_in_pytorch():
    with pytest.raises(ConfigError, match="step_size must be a whole number"):
        c.from_deepxde(1, ("step", 22.5, 0.5), "pytorch")


@pytest.mark.parametrize(
    "call",
    [
        spec("StepLR", step_size=30.0),
        spec("StepLR", step_size=22.5, gamma=1),
        spec("PolynomialLR", total_iters=0.1 * 3 * 100),
        spec("CosineAnnealingLR", T_max=22.5),
        spec("CosineAnnealingLR", T_max=22.37),
        spec("CyclicLR", base_lr=0.1, max_lr=1, step_size_up=7.3, step_size_down=2.4),
        spec("OneCycleLR", max_lr=1, total_steps=200, pct_start=0.003, three_phase=True),
        spec("OneCycleLR", max_lr=1, total_steps=200, pct_start=0.0, three_phase=True),
        spec("OneCycleLR", max_lr=1, total_steps=200, pct_start=0.003),
        spec("ConstantLR", factor=1, total_iters=0),
        sequence(STAIRS, 23, DECAY),
        sequence(POLYNOMIAL, 23, DECAY),
        sequence(EMPTY_LINE, 0, DECAY),
        sequence(DECAY, 5, EMPTY_CONSTANT),
    ],
)
def test_an_unusual_length_that_pytorch_handles_converts_without_warning(convert, call):
    assert_same(convert(call), pytorch_rates(call), call)


@pytest.mark.parametrize("part", [EMPTY_CONSTANT, EMPTY_LINE])
def test_an_empty_warm_up_that_pytorch_never_leaves_is_refused(convert, part):
    for whole in (part, chain(part), sequence(part, 200, DECAY), sequence(DECAY, 0, part)):
        assert pytorch_rates(whole) == pytest.approx([0.2] * len(STEPS))
        with pytest.raises(ConfigError, match=r"holds a rate of 2 at 0\.2\."):
            convert(whole)


def test_an_empty_warm_up_that_optax_never_leaves_is_refused(jax):
    kwargs = {"init_value": 0.25, "peak_value": 2, "warmup_steps": 0}
    assert pytest.importorskip("optax").warmup_constant_schedule(**kwargs)(9) == 0.25
    with pytest.raises(ConfigError, match=r"stays at 0\.25 for ever"):
        c.from_optax("warmup_constant_schedule", **kwargs)


@pytest.mark.parametrize("inner", [sequence(DECAY, 4, DECAY), chain(DECAY)])
def test_a_container_nested_in_a_sequence_is_refused(convert, inner):
    first = sequence(inner, 10, DECAY)
    later = sequence(DECAY, 10, inner)
    assert not np.allclose(pytorch_rates(first)[:10], pytorch_rates(inner)[:10])
    with pytest.raises((NotImplementedError, AttributeError)):
        pytorch_rates(later)
    for whole in (first, later):
        with pytest.raises(ConfigError, match=f"{inner['name']}.* is not converted"):
            convert(whole)


@pytest.mark.parametrize(
    "call",
    [spec("OneCycleLR", max_lr=1, total_steps=200), spec("CyclicLR", base_lr=0.1, max_lr=1)],
)
def test_a_cycle_needs_no_lr(call):
    ours = c.from_torch(call["name"], **call["kwargs"])
    assert_same(ours, pytorch_rates(call), call)


def test_a_user_class_named_like_a_keras_builtin_is_refused(tf):
    schedules = pytest.importorskip("keras").optimizers.schedules

    class CosineDecay(schedules.CosineDecay):
        def __call__(self, step):
            return super().__call__(step) / 2

    mine = CosineDecay(1.0, 100)
    for given in (mine, json.loads(json.dumps(schedules.serialize(mine)))):
        with pytest.raises(ConfigError, match="not one of Keras's own"):
            c.from_keras(given)
