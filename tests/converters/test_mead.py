"""The replacement for mead's scheduling layer."""

import numpy as np
import pytest

from lingsched import ConfigError
from lingsched.converters import mead
from tests.support import recorded

WARM = {"lr_scheduler_type": "warmup_linear", "warmup_steps": 4, "lr": 1.0}

every_case = pytest.mark.parametrize(
    "case",
    recorded("mead.json")["cases"],
    ids=lambda case: str(case["config"]["lr_scheduler_type"]),
)


@every_case
def test_calling_with_a_step(case):
    sched = mead.create_lr_scheduler(**case["config"])
    actual = [sched(step) for step in case["steps"]]
    np.testing.assert_allclose(actual, case["values"], rtol=1e-6, atol=1e-12)


@every_case
def test_a_rate_and_a_step_on_placeholders(case, tf):
    config = case["config"]
    rate = config.get("lr", config.get("eta", 1.0))
    # The configured rate is wrong on purpose: the one that is fed must replace it.
    sched = mead.create_lr_scheduler(**{**config, "lr": 77.0})
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        lr = tf.compat.v1.placeholder(tf.float32)
        step = tf.compat.v1.placeholder(tf.int32)
        value = sched(lr, step)
        actual = [session.run(value, {lr: rate, step: t}) for t in case["steps"]]
    np.testing.assert_allclose(actual, case["values"], rtol=1e-6, atol=1e-12)


def test_classes_take_meads_arguments_and_keep_them():
    sched = mead.ZarembaDecayScheduler([10], 2.0, eta=0.5, unrelated=1)
    assert sched.lr == 0.5
    assert sched.decay_rate == 2
    assert sched(10) == 0.5
    assert sched(global_step=11) == 0.25


def test_a_config_that_names_no_type_has_no_scheduler():
    assert mead.create_lr_scheduler(lr=1) is None


def test_a_users_class_registers_and_composes():
    @mead.register_lr_scheduler("squares")
    class Squares(mead.LearningRateScheduler):
        def __call__(self, global_step):
            return self.lr * global_step**2

    @mead.register_lr_scheduler
    class Bare(mead.ConstantScheduler):
        pass

    config = {**WARM, "lr_scheduler_type": ["warmup_linear", "squares"]}
    sched = mead.create_lr_scheduler(**config)
    assert sched(2) == 0.5
    assert sched(7) == 9  # Three steps after the warm-up.
    assert isinstance(mead.create_lr_scheduler(lr_scheduler_type="Bare"), Bare)
    with pytest.raises(ConfigError, match="registered already"):
        mead.register_lr_scheduler(name="cosine")(Squares)
    with pytest.raises(AssertionError, match="must begin with a warm-up"):
        mead.create_lr_scheduler(lr_scheduler_type=["squares", "cosine"])


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (WARM | {"mom": 0}, [0, 0.25, 0.5, 0.75]),
        (WARM | {"mom": 0, "global_step": 3}, [0.75, 1, 1, 1]),
        (WARM | {"mom": 0, "lr_function": lambda step: step}, [0, 1, 2, 3]),
        # By default it is SGD with a rate of 0.01 and a momentum of 0.9.
        ({}, [0.01, 0.019, 0.0271, 0.03439]),
        # With a constant gradient, Adam moves by the rate.
        ({"optim": "adam", "eta": 0.5}, [0.5] * 4),
    ],
)
def test_the_manager_applies_each_rate_without_a_lag(torch, config, expected):
    """`expected` is how far each update moves a weight whose gradient is 1."""
    weight = torch.zeros((), requires_grad=True, dtype=torch.float64)
    manager = mead.OptimizerManager([weight], **config)
    path = [0.0]
    for _ in expected:
        manager.zero_grad()
        weight.backward()
        manager.step()
        path.append(weight.item())
    np.testing.assert_allclose(-np.diff(path), expected, rtol=1e-6)
    assert manager.current_lr == manager.lr_function(config.get("global_step", 0) + 4)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (WARM | {"mom": 0, "clip": 1}, [0, 0.25, 0.5, 0.75]),
        ({}, [0.02, 0.038]),
        ({"optim": "adam", "lr": 0.5}, [0.5, 0.5]),
        # Adam's 0.5, and 0.5 * 0.1 of a weight that is 3 and then 2.35.
        ({"optim": "adamw", "lr": 0.5, "weight_decay": 0.1}, [0.65, 0.6175]),
        ({"mom": 0, "lr": 0.5, "weight_decay": 0.1}, [1.15]),  # 0.5 * (2 + 0.1 * 3)
        # Adadelta's mean square is 0.05 * 2^2.
        ({"optim": "adadelta", "lr": 1000}, [2000 * (1e-6 / (0.2 + 1e-6)) ** 0.5]),
        # TensorFlow 1 starts RMSprop's at 1, so it is 0.9 + 0.1 * 2^2.
        ({"optim": "rmsprop", "lr": 1}, [2 / 1.3**0.5]),
    ],
)
def test_a_tensorflow_1_graph_trains(tf, config, expected):
    """`expected` is how far each update moves a weight of 3, whose gradient is 2."""
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        weight = tf.Variable(3.0)
        step, train = mead.optimizer(2 * weight, **config)
        session.run(tf.compat.v1.global_variables_initializer())
        path = [3.0]
        for _ in expected:
            session.run(train)
            path.append(session.run(weight))
        assert session.run(step) == len(expected)
    np.testing.assert_allclose(-np.diff(path), expected, rtol=5e-5)
