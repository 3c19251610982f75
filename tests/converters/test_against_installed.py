"""Random arguments, given to a converter and to the library itself."""

import json
import random
import warnings

import numpy as np
import pytest

from lingsched import converters as c
from tests.support import x64

STEPS, DRAWS = np.arange(130), 8


class Draw(random.Random):
    def rate(self):
        return 10 ** self.uniform(-4, 0)

    def steps(self, least=1):
        return self.randint(least, 40)

    def share(self):
        return self.uniform(0.05, 0.95)

    def flag(self):
        return self.random() < 0.5

    def edges(self, count=3):
        return sorted(self.sample(range(100), count))

    def some(self, **optional):
        """Each optional argument is given, or left to its default."""
        return {name: value for name, value in optional.items() if self.flag()}


def each(table):
    return pytest.mark.parametrize("name", table)


def assert_same(params, expected, kwargs):
    actual = params.Instantiate()(STEPS[: len(expected)])
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-12, err_msg=str(kwargs))


def warm_cosine(d):
    required = {"init_value": d.rate(), "peak_value": d.rate(), "warmup_steps": d.steps(0)}
    return required | {"decay_steps": 40 + d.steps()} | d.some(end_value=d.rate(), exponent=2.5)


def exponential(d):
    optional = d.some(transition_begin=d.steps(), staircase=True, end_value=d.rate())
    return {"transition_steps": d.steps(), "decay_rate": d.uniform(0.3, 1.2)} | optional


def scales(d):
    return {
        "init_value": d.rate(),
        "boundaries_and_scales": {t: d.share() for t in d.edges()[::-1]},
    }


def ramp(d):
    required = {"init_value": d.rate(), "end_value": d.rate(), "transition_steps": d.steps()}
    return required | d.some(transition_begin=d.steps())


def one_cycle(d):
    optional = d.some(pct_start=d.uniform(0, 0.8), div_factor=7, final_div_factor=50)
    return {"transition_steps": 20 + d.steps(), "peak_value": d.rate()} | optional


OPTAX = {
    "linear_schedule": ramp,
    "polynomial_schedule": lambda d: ramp(d) | {"power": d.uniform(0.3, 3)},
    "piecewise_constant_schedule": scales,
    "piecewise_interpolate_schedule": lambda d: (
        scales(d) | {"interpolate_type": d.choice(["linear", "cosine"])}
    ),
    "exponential_decay": lambda d: {"init_value": d.rate()} | exponential(d),
    "cosine_decay_schedule": lambda d: (
        {"init_value": d.rate(), "decay_steps": d.steps()} | d.some(alpha=d.share(), exponent=1.5)
    ),
    "linear_onecycle_schedule": one_cycle,
    "cosine_onecycle_schedule": one_cycle,
    "warmup_cosine_decay_schedule": warm_cosine,
    "warmup_exponential_decay_schedule": lambda d: (
        {"init_value": 0, "peak_value": d.rate(), "warmup_steps": d.steps(0)} | exponential(d)
    ),
    "sgdr_schedule": lambda d: {"cosine_kwargs": [warm_cosine(d), warm_cosine(d)]},
}


@each(OPTAX)
def test_optax(name):
    optax, d = pytest.importorskip("optax"), Draw(name)
    for kwargs in (OPTAX[name](d) for _ in range(DRAWS)):
        with x64():
            theirs = getattr(optax, name)(**kwargs)
            expected = pytest.importorskip("jax").vmap(theirs)(STEPS)
        assert_same(c.from_optax(name, **kwargs), np.asarray(expected), kwargs)


def decay(d):
    return {"decay_steps": d.steps(), "decay_rate": d.share()} | d.some(staircase=True)


KERAS = {
    "ExponentialDecay": decay,
    "InverseTimeDecay": decay,
    "PiecewiseConstantDecay": lambda d: {
        "boundaries": d.edges(),
        "values": [np.float64(d.rate()) for _ in range(4)],
    },
    "PolynomialDecay": lambda d: (
        {"decay_steps": d.steps()} | d.some(end_learning_rate=0.125, power=2.5, cycle=True)
    ),
    "CosineDecay": lambda d: (
        {"decay_steps": d.steps(), "alpha": 0.125}
        | d.some(warmup_target=0.5, warmup_steps=d.steps())
    ),
    # A period of many digits, since Keras finds a restart on a whole step by a rounded logarithm.
    "CosineDecayRestarts": lambda d: (
        {"first_decay_steps": d.steps(5) + 1 / 1024}
        | d.some(t_mul=d.choice([1.0, 1.5, 3.0]), m_mul=d.choice([0.75, 1.25]), alpha=0.125)
    ),
}


@each(KERAS)
def test_keras(name, tf):
    schedules, d = pytest.importorskip("keras").optimizers.schedules, Draw(name)
    for kwargs in (KERAS[name](d) for _ in range(DRAWS)):
        if "values" not in kwargs:
            kwargs["initial_learning_rate"] = np.array(d.rate())
        theirs = getattr(schedules, name)(**kwargs)
        expected = [float(theirs(step)) for step in STEPS[:70]]
        serialised = json.loads(json.dumps(schedules.serialize(theirs)))
        for params in (
            c.from_keras(name, **kwargs),
            c.from_keras(theirs),
            c.from_keras(serialised),
        ):
            assert_same(params, expected, kwargs)


TORCH = {
    "StepLR": lambda d: {"step_size": d.steps()} | d.some(gamma=d.share()),
    "MultiStepLR": lambda d: {"milestones": d.choices(range(50), k=4)} | d.some(gamma=d.share()),
    "ConstantLR": lambda d: d.some(factor=d.share(), total_iters=d.steps()),
    "LinearLR": lambda d: d.some(
        start_factor=d.share(), end_factor=d.share(), total_iters=d.steps()
    ),
    "ExponentialLR": lambda d: {"gamma": d.uniform(0.9, 1.05)},
    "PolynomialLR": lambda d: d.some(total_iters=d.steps(), power=d.uniform(0.3, 3)),
    "CosineAnnealingLR": lambda d: {"T_max": d.steps(2)} | d.some(eta_min=d.rate() / 1e4),
    "CosineAnnealingWarmRestarts": lambda d: {"T_0": d.steps()} | d.some(T_mult=3, eta_min=1e-5),
    "CyclicLR": lambda d: (
        {"base_lr": d.rate(), "max_lr": d.rate(), "step_size_up": d.steps()}
        | {"mode": d.choice(["triangular", "triangular2", "exp_range"]), "gamma": 0.98}
        | d.some(step_size_down=d.steps(), scale_fn=lambda x: 1 / (1 + x), scale_mode="iterations")
    ),
    "OneCycleLR": lambda d: (
        {"max_lr": d.rate(), "epochs": 13, "steps_per_epoch": 10, "three_phase": d.flag()}
        | d.some(pct_start=d.uniform(0.01, 0.49), anneal_strategy="linear", div_factor=4)
    ),
}


def applied(make, lr):
    torch = pytest.importorskip("torch")
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=lr, momentum=0.9)
    scheduler, rates = make(optimizer), []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for _ in STEPS:
            rates.append(optimizer.param_groups[0]["lr"])
            scheduler.step()
    return rates


@each(TORCH)
def test_pytorch(name, torch):
    d, cls = Draw(name), getattr(torch.optim.lr_scheduler, name)
    for lr, kwargs in ((d.rate(), TORCH[name](d)) for _ in range(3 * DRAWS)):
        expected = applied(lambda optimizer, kwargs=kwargs: cls(optimizer, **kwargs), lr)
        assert_same(c.from_torch(name, lr, **kwargs), expected, kwargs)


def test_pytorch_in_sequence(torch):
    d, schedulers = Draw(0), torch.optim.lr_scheduler
    for _ in range(3 * DRAWS):
        names = d.choices([name for name in TORCH if "Cycl" not in name], k=3)
        specs = [{"name": name, "kwargs": TORCH[name](d)} for name in names]
        kwargs = {"milestones": [edge + 1 for edge in d.edges(2)]}

        def make(optimizer, specs=specs, kwargs=kwargs):
            parts = [getattr(schedulers, s["name"])(optimizer, **s["kwargs"]) for s in specs]
            return schedulers.SequentialLR(optimizer, parts, **kwargs)

        params = c.from_torch("SequentialLR", 0.1, schedulers=specs, **kwargs)
        assert_same(params, applied(make, 0.1), (specs, kwargs))


LEGS = ["linear", "cosine", "1-sqrt"]
TRANSFORMERS = {
    "linear": lambda d: {},
    "cosine": lambda d: d.some(num_cycles=d.choice([0.25, 1, 1.5, 3])),
    "cosine_with_restarts": lambda d: d.some(num_cycles=d.choice([1, 2, 4])),
    "polynomial": lambda d: d.some(lr_end=1e-5, power=d.uniform(0.3, 3)),
    "inverse_sqrt": lambda d: d.some(timescale=d.steps()),
    "cosine_with_min_lr": lambda d: {"min_lr_rate": d.share()} | d.some(num_cycles=1.5),
    "warmup_stable_decay": lambda d: (
        {"num_decay_steps": d.randint(0, 9), "warmup_type": d.choice(LEGS)}
        | d.some(decay_type=d.choice(LEGS), min_lr_ratio=d.share(), num_cycles=0.75)
    ),
}


@each(TRANSFORMERS)
def test_transformers_if_it_is_installed(name):
    transformers, d = pytest.importorskip("transformers"), Draw(name)
    for _ in range(5 * DRAWS):
        warmup = d.choice([0, d.steps()])
        kwargs = {"num_warmup_steps": warmup, "num_training_steps": warmup + d.steps(9)}
        kwargs["scheduler_specific_kwargs"] = TRANSFORMERS[name](d)
        expected = applied(
            lambda o, kwargs=kwargs: transformers.get_scheduler(name, o, **kwargs), 0.1
        )
        assert_same(c.from_transformers(name, 0.1, **kwargs), expected, kwargs)
