"""The stand-in for mead's scheduling layer."""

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
def test_a_step_alone(case):
    sched = mead.create_lr_scheduler(**case["config"])
    np.testing.assert_allclose(list(map(sched, case["steps"])), case["values"], 1e-6, 1e-12)


@every_case
def test_a_rate_and_a_step_on_placeholders(case, tf):
    config, v1 = case["config"], tf.compat.v1
    sched = mead.create_lr_scheduler(**config | {"lr": 77.0})
    with tf.Graph().as_default(), v1.Session() as session:
        lr, step = v1.placeholder(tf.float32), v1.placeholder(tf.int32)
        value, rate = sched(lr, step), config.get("lr", config.get("eta", 1.0))
        actual = [session.run(value, {lr: rate, step: t}) for t in case["steps"]]
    np.testing.assert_allclose(actual, case["values"], 1e-6, 1e-12)


def test_classes_take_meads_arguments_and_keep_them():
    sched = mead.ZarembaDecayScheduler([10], 2.0, eta=0.5, unrelated=1)
    assert (sched.lr, sched.decay_rate, sched(10), sched(global_step=11)) == (0.5, 2, 0.5, 0.25)
    assert mead.create_lr_scheduler(lr=1) is None


def test_a_users_class_registers_and_composes():
    @mead.register_lr_scheduler("squares")
    class Squares(mead.LearningRateScheduler):
        def __call__(self, global_step):
            return self.lr * global_step**2

    bare = mead.register_lr_scheduler(type("Bare", (mead.ConstantScheduler,), {}))
    sched = mead.create_lr_scheduler(**WARM | {"lr_scheduler_type": ["warmup_linear", "squares"]})
    assert [sched(2), sched(7)] == [0.5, 9]
    assert isinstance(mead.create_lr_scheduler(lr_scheduler_type="Bare"), bare)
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
        ({}, [0.01, 0.019, 0.0271, 0.03439]),
        ({"optim": "adam", "eta": 0.5}, [0.5] * 4),
    ],
)
def test_the_manager_applies_each_rate_on_time(torch, config, expected):
    weight = torch.zeros((), requires_grad=True, dtype=torch.float64)
    manager, path = mead.OptimizerManager([weight], **config), [0.0]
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
        ({"optim": "adamw", "lr": 0.5, "weight_decay": 0.1}, [0.65, 0.6175]),
        ({"mom": 0, "lr": 0.5, "weight_decay": 0.1}, [1.15]),
        ({"optim": "adadelta", "lr": 1000}, [2000 * (1e-6 / (0.2 + 1e-6)) ** 0.5]),
        ({"optim": "rmsprop", "lr": 1}, [2 / 1.3**0.5]),  # TensorFlow 1 starts its mean at 1.
    ],
)
def test_a_tensorflow_1_graph_trains(tf, config, expected):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        weight = tf.Variable(3.0)
        step, train = mead.optimizer(2 * weight, **config)
        session.run(tf.compat.v1.global_variables_initializer())
        path = [3.0] + [session.run(train) or session.run(weight) for _ in expected]
        assert session.run(step) == len(expected)
    np.testing.assert_allclose(-np.diff(path), expected, rtol=5e-5)
