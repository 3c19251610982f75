"""Random arguments, given to a converter and to the library itself."""

import functools
import json
import random
import warnings

import numpy as np
import pytest

from lingsched import ConfigError
from lingsched import converters as c
from tests.support import x64

STEPS = np.arange(130)
DRAWS = 8


class Draw(random.Random):
    """Random values for each kind of argument. They are the same in every run."""

    def rate(self):
        return 10 ** self.uniform(-4, 0)

    def steps(self, minimum=1):
        return self.randint(minimum, 40)

    def fraction(self):
        return self.uniform(0.05, 0.95)

    def flag(self):
        return self.random() < 0.5

    def boundaries(self, count=3):
        return sorted(self.sample(range(100), count))

    def some(self, **optional):
        """Each optional argument is given, or left to its default."""
        return {name: value for name, value in optional.items() if self.flag()}


def assert_same(params, expected, kwargs):
    actual = params.Instantiate()(STEPS[: len(expected)])
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-12, err_msg=str(kwargs))


# Each library's table has, for each of its schedules, a function from a `Draw` to the arguments.


def warm_cosine(draw):
    required = {"init_value": draw.rate(), "peak_value": draw.rate(), "warmup_steps": draw.steps(0)}
    return (
        required
        | {"decay_steps": 40 + draw.steps()}
        | draw.some(end_value=draw.rate(), exponent=2.5)
    )


def exponential(draw):
    optional = draw.some(transition_begin=draw.steps(), staircase=True, end_value=draw.rate())
    return {"transition_steps": draw.steps(), "decay_rate": draw.uniform(0.3, 1.2)} | optional


def scales(draw):
    return {
        "init_value": draw.rate(),
        # In reverse, since optax takes the boundaries in any order.
        "boundaries_and_scales": {step: draw.fraction() for step in reversed(draw.boundaries())},
    }


def ramp(draw):
    required = {
        "init_value": draw.rate(),
        "end_value": draw.rate(),
        "transition_steps": draw.steps(),
    }
    return required | draw.some(transition_begin=draw.steps())


def one_cycle(draw):
    optional = draw.some(pct_start=draw.uniform(0, 0.8), div_factor=7, final_div_factor=50)
    return {"transition_steps": 20 + draw.steps(), "peak_value": draw.rate()} | optional


OPTAX = {
    "linear_schedule": ramp,
    "polynomial_schedule": lambda draw: ramp(draw) | {"power": draw.uniform(0.3, 3)},
    "piecewise_constant_schedule": scales,
    "piecewise_interpolate_schedule": lambda draw: (
        scales(draw) | {"interpolate_type": draw.choice(["linear", "cosine"])}
    ),
    "exponential_decay": lambda draw: {"init_value": draw.rate()} | exponential(draw),
    "cosine_decay_schedule": lambda draw: (
        {"init_value": draw.rate(), "decay_steps": draw.steps()}
        | draw.some(alpha=draw.fraction(), exponent=1.5)
    ),
    "linear_onecycle_schedule": one_cycle,
    "cosine_onecycle_schedule": one_cycle,
    "warmup_cosine_decay_schedule": warm_cosine,
    "warmup_exponential_decay_schedule": lambda draw: (
        {"init_value": 0, "peak_value": draw.rate(), "warmup_steps": draw.steps(0)}
        | exponential(draw)
    ),
    "sgdr_schedule": lambda draw: {"cosine_kwargs": [warm_cosine(draw), warm_cosine(draw)]},
}


@pytest.mark.parametrize("name", OPTAX)
def test_optax(name, jax):
    optax = pytest.importorskip("optax")
    draw = Draw(name)
    for _ in range(DRAWS):
        kwargs = OPTAX[name](draw)
        with x64():
            theirs = getattr(optax, name)(**kwargs)
            expected = jax.vmap(theirs)(STEPS)
        assert_same(c.from_optax(name, **kwargs), np.asarray(expected), kwargs)


def decay(draw):
    return {"decay_steps": draw.steps(), "decay_rate": draw.fraction()} | draw.some(staircase=True)


KERAS = {
    "ExponentialDecay": decay,
    "InverseTimeDecay": decay,
    "PiecewiseConstantDecay": lambda draw: {
        "boundaries": draw.boundaries(),
        "values": [np.float64(draw.rate()) for _ in range(4)],
    },
    "PolynomialDecay": lambda draw: (
        {"decay_steps": draw.steps()} | draw.some(end_learning_rate=0.125, power=2.5, cycle=True)
    ),
    "CosineDecay": lambda draw: (
        {"decay_steps": draw.steps(), "alpha": 0.125}
        | draw.some(warmup_target=0.5, warmup_steps=draw.steps())
    ),
    # A period of many digits, since Keras finds a restart on a whole step by a rounded logarithm.
    "CosineDecayRestarts": lambda draw: (
        {"first_decay_steps": draw.steps(5) + 1 / 1024}
        | draw.some(
            t_mul=draw.choice([1.0, 1.5, 3.0]), m_mul=draw.choice([0.75, 1.25]), alpha=0.125
        )
    ),
}


@pytest.mark.parametrize("name", KERAS)
def test_keras(name, tf):
    schedules = pytest.importorskip("keras").optimizers.schedules
    draw = Draw(name)
    for _ in range(DRAWS):
        kwargs = KERAS[name](draw)
        if name != "PiecewiseConstantDecay":
            kwargs["initial_learning_rate"] = np.array(draw.rate())
        theirs = getattr(schedules, name)(**kwargs)
        expected = [float(theirs(step)) for step in STEPS[:70]]
        serialised = json.loads(json.dumps(schedules.serialize(theirs)))
        assert_same(c.from_keras(name, **kwargs), expected, kwargs)
        assert_same(c.from_keras(theirs), expected, kwargs)
        assert_same(c.from_keras(serialised), expected, kwargs)


def test_a_keras_warm_up_shorter_than_one_step(tf):
    kwargs = {"initial_learning_rate": 0.125, "decay_steps": 20, "alpha": 0.125}
    kwargs |= {"warmup_target": 1.0, "warmup_steps": 0.5}
    theirs = pytest.importorskip("keras").optimizers.schedules.CosineDecay(**kwargs)
    expected = [float(theirs(step)) for step in STEPS[:30]]
    assert_same(c.from_keras("CosineDecay", **kwargs), expected, kwargs)


TORCH = {
    "StepLR": lambda draw: {"step_size": draw.steps()} | draw.some(gamma=draw.fraction()),
    "MultiStepLR": lambda draw: (
        {"milestones": draw.choices(range(50), k=4)} | draw.some(gamma=draw.fraction())
    ),
    "ConstantLR": lambda draw: draw.some(factor=draw.fraction(), total_iters=draw.steps()),
    "LinearLR": lambda draw: draw.some(
        start_factor=draw.fraction(), end_factor=draw.fraction(), total_iters=draw.steps()
    ),
    "ExponentialLR": lambda draw: {"gamma": draw.uniform(0.9, 1.05)},
    "PolynomialLR": lambda draw: draw.some(total_iters=draw.steps(), power=draw.uniform(0.3, 3)),
    "CosineAnnealingLR": lambda draw: (
        {"T_max": draw.steps(2)} | draw.some(eta_min=draw.rate() / 1e4)
    ),
    "CosineAnnealingWarmRestarts": lambda draw: (
        {"T_0": draw.steps()} | draw.some(T_mult=3, eta_min=1e-5)
    ),
    "CyclicLR": lambda draw: (
        {"base_lr": draw.rate(), "max_lr": draw.rate(), "step_size_up": draw.steps()}
        | {"mode": draw.choice(["triangular", "triangular2", "exp_range"]), "gamma": 0.98}
        | draw.some(
            step_size_down=draw.steps(), scale_fn=lambda x: 1 / (1 + x), scale_mode="iterations"
        )
    ),
    "LambdaLR": lambda draw: {"lr_lambda": lambda step: 1 / (1 + step % 7)},
    "OneCycleLR": lambda draw: (
        {"max_lr": draw.rate(), "epochs": 13, "steps_per_epoch": 10, "three_phase": draw.flag()}
        | draw.some(pct_start=draw.uniform(0.01, 0.49), anneal_strategy="linear", div_factor=4)
    ),
}


def applied_rates(make_scheduler, lr):
    """The rate that a PyTorch optimizer has at each step, and the scheduler that gave them."""
    torch = pytest.importorskip("torch")
    # The cyclic schedulers also schedule the momentum.
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=lr, momentum=0.9)
    scheduler = make_scheduler(optimizer)
    rates = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch warns that the optimizer never steps.
        for _ in STEPS:
            rates.append(optimizer.param_groups[0]["lr"])
            scheduler.step()
    return rates, scheduler


@pytest.mark.parametrize("name", TORCH)
def test_pytorch(name, torch):
    cls = getattr(torch.optim.lr_scheduler, name)
    draw = Draw(name)
    for _ in range(3 * DRAWS):
        lr = draw.rate()
        kwargs = TORCH[name](draw)
        expected, scheduler = applied_rates(functools.partial(cls, **kwargs), lr)
        assert_same(c.from_torch(name, lr, **kwargs), expected, kwargs)
        assert_same(c.from_torch(scheduler), expected, kwargs)


def test_pytorch_in_sequence(torch):
    classes = torch.optim.lr_scheduler

    def in_sequence(optimizer, schedulers, milestones):
        parts = [getattr(classes, s["name"])(optimizer, **s["kwargs"]) for s in schedulers]
        return classes.SequentialLR(optimizer, parts, milestones)

    draw = Draw(0)
    for _ in range(20 * DRAWS):
        names = draw.sample(list(TORCH), k=3)
        kwargs = {
            "schedulers": [{"name": name, "kwargs": TORCH[name](draw)} for name in names],
            "milestones": [step + 1 for step in draw.boundaries(2)],
        }
        if names[0] == "CosineAnnealingLR" and "OneCycleLR" in names:
            kwargs["schedulers"][0]["kwargs"]["T_max"] = 100  # One that climbs is refused.
        expected, scheduler = applied_rates(functools.partial(in_sequence, **kwargs), lr=0.1)
        assert_same(c.from_torch("SequentialLR", 0.1, **kwargs), expected, kwargs)
        assert_same(c.from_torch(scheduler), expected, kwargs)


def test_a_later_one_cycle_replaces_the_rate_that_a_warm_up_starts_from():
    warmup = {"name": "LinearLR", "kwargs": {"start_factor": 0.1}}
    cycle = {"name": "OneCycleLR", "kwargs": {"max_lr": 0.5, "total_steps": 100}}
    p = c.from_torch("SequentialLR", 0.1, schedulers=[warmup, cycle], milestones=[5])
    assert p.Instantiate()(0) == pytest.approx(0.002)
    other = {"name": "OneCycleLR", "kwargs": {"max_lr": 0.1, "total_steps": 100}}
    with pytest.raises(ConfigError, match="gives the last one's to them all"):
        c.from_torch("SequentialLR", 0.1, schedulers=[other, cycle], milestones=[5])
    cosine = {"name": "CosineAnnealingLR", "kwargs": {"T_max": 3}}
    with pytest.raises(ConfigError, match="end the cosine at T_max"):
        c.from_torch("SequentialLR", 0.1, schedulers=[cosine, cycle], milestones=[5])


def test_a_one_cycle_that_only_rises(torch):
    kwargs = {"max_lr": 1.0, "total_steps": len(STEPS), "pct_start": 1.0}
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1, momentum=0.9)
    torch.optim.lr_scheduler.OneCycleLR(optimizer, **kwargs)
    last = torch.optim.lr_scheduler.OneCycleLR(optimizer, **kwargs, last_epoch=len(STEPS) - 2)
    ours = c.from_torch("OneCycleLR", 0.1, **kwargs).Instantiate()
    assert ours(len(STEPS) - 1) == pytest.approx(last.get_last_lr()[0])


def test_pytorch_in_a_chain(torch):
    classes = torch.optim.lr_scheduler

    def in_chain(optimizer, schedulers):
        parts = [getattr(classes, s["name"])(optimizer, **s["kwargs"]) for s in schedulers]
        return classes.ChainedScheduler(parts)

    draw = Draw(1)
    for _ in range(3 * DRAWS):
        names = draw.choices(list(TORCH)[:6], k=2)
        specs = [{"name": name, "kwargs": TORCH[name](draw)} for name in names]
        expected, scheduler = applied_rates(functools.partial(in_chain, schedulers=specs), lr=0.1)
        assert_same(c.from_torch("ChainedScheduler", 0.1, schedulers=specs), expected, specs)
        assert_same(c.from_torch(scheduler), expected, specs)


def test_a_scheduler_whose_rate_another_has_changed_is_refused(torch):
    classes = torch.optim.lr_scheduler
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    warmup = classes.LinearLR(optimizer, 0.1, 1, 4)
    decay = classes.StepLR(optimizer, 10)
    with pytest.raises(ConfigError, match=r"start at 0.1, but its optimizer is at 0.01"):
        c.from_torch(decay)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        chain = c.from_torch(classes.ChainedScheduler([warmup, decay]))
    assert chain.Instantiate()(0) == pytest.approx(0.01)


def test_a_scheduler_object_without_a_single_formula_is_refused(torch):
    classes = torch.optim.lr_scheduler
    groups = [{"params": [torch.zeros(1)], "lr": lr} for lr in (0.1, 0.5)]
    optimizer = torch.optim.SGD(groups)
    scheduler = classes.StepLR(optimizer, 10)
    with pytest.raises(ConfigError, match="group must say which"):
        c.from_torch(scheduler)
    assert c.from_torch(scheduler, group=1).Instantiate()(10) == pytest.approx(0.05)

    class Mine(classes.StepLR):
        pass

    with pytest.raises(ConfigError, match="Mine is not one of PyTorch's own"):
        c.from_torch(Mine(optimizer, 10))
    with pytest.raises(ConfigError, match="DevBased"):
        c.from_torch(classes.ReduceLROnPlateau(optimizer))
    cosine = classes.CosineAnnealingLR(optimizer, 10)
    with pytest.raises(ConfigError, match="does not just multiply"):
        c.from_torch(classes.ChainedScheduler([scheduler, cosine]), group=0)


SHAPES = ["linear", "cosine", "1-sqrt"]
TRANSFORMERS = {
    "linear": lambda draw: {},
    "cosine": lambda draw: draw.some(num_cycles=draw.choice([0.25, 1, 1.5, 3])),
    "cosine_with_restarts": lambda draw: draw.some(num_cycles=draw.choice([1, 2, 4])),
    "polynomial": lambda draw: draw.some(lr_end=1e-5, power=draw.uniform(0.3, 3)),
    "inverse_sqrt": lambda draw: draw.some(timescale=draw.steps()),
    "cosine_with_min_lr": lambda draw: {"min_lr_rate": draw.fraction()} | draw.some(num_cycles=1.5),
    "warmup_stable_decay": lambda draw: (
        {"num_decay_steps": draw.randint(0, 9), "warmup_type": draw.choice(SHAPES)}
        | draw.some(decay_type=draw.choice(SHAPES), min_lr_ratio=draw.fraction(), num_cycles=0.75)
    ),
}


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_transformers_if_it_is_installed(name):
    transformers = pytest.importorskip("transformers")
    draw = Draw(name)
    for _ in range(5 * DRAWS):
        warmup = draw.choice([0, draw.steps()])
        kwargs = {"num_warmup_steps": warmup, "num_training_steps": warmup + draw.steps(9)}
        kwargs["scheduler_specific_kwargs"] = TRANSFORMERS[name](draw)
        expected, _ = applied_rates(
            functools.partial(transformers.get_scheduler, name, **kwargs), lr=0.1
        )
        assert_same(c.from_transformers(name, 0.1, **kwargs), expected, kwargs)
