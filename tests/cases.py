"""Example fields for every schedule. A registered schedule that has none fails the suite.

`Paced` cannot be built without a run, so its cases are in `schedule/test_retimed.py`.
"""

import math


def spec(cls, **fields):
    """A schedule as plain data, which both `support.params` and `oracle.value` read."""
    return {"cls": cls, **fields}


def cosine(steps, first=1.0, last=0.0, **more):
    return spec("CosineSchedule", initial_value=first, final_value=last, total_steps=steps, **more)


def line(start, limit):
    return spec("LinearSchedule", start=start, limit=limit)


def constant(value):
    return spec("Constant", value=value)


NOAM = spec("TransformerSchedule", warmup_steps=400)
# Enough parts that a framework gathers their constants, instead of evaluating each.
MANY_PARTS = [cosine(90, 1 / (i + 1), 0.01) if i % 4 else constant(i) for i in range(30)]

# Some numbers recur: float32 cannot represent 2**24 + 1, 3e9 overflows int32, and 1281167 / 1024 is
# an epoch of ImageNet, which is a fractional number of steps.
CASES = [
    constant(3e-4),
    spec("ConstantOne"),
    spec("PiecewiseConstantSchedule", boundaries=[], values=[2]),
    spec("PiecewiseConstantSchedule", boundaries=[10, 10, 2**24 + 1], values=[1, 7, -0.5, 1e-7]),
    spec(
        "PiecewiseConstantSchedule", boundaries=[7.5 * i**6 for i in range(30)], values=[*range(31)]
    ),
    spec("PolynomialSchedule", start=(100, 0), limit=(70_000, 2), power=0.5),
    spec("PolynomialSchedule", start=(0, 1), limit=(3e9, 0), power=7, origin="limit"),
    spec("PolynomialSchedule", start=(0, 1), limit=(1e7, 0), power=0.05),
    spec("PolynomialSchedule", start=(5, 1), limit=(9, 3), power=0),
    line((10.25, 1e-3), (999.75, 0)),
    line((-1000, 0), (2e9, 1)),
    spec("ExponentialSchedule", start=(50, 10), limit=(1e8, 1e-11)),
    spec("ContinuousSchedule", initial_value=2, start_step=10**8, half_life_steps=77, min=1e-9),
    spec("ContinuousSchedule", start_step=10.5, half_life_steps=1000, min=0),
    spec("LinearRampupDecaySchedule", peak=2000, end=10**9),
    spec("LinearRampupDecaySchedule", peak=0, end=10),
    spec("AnnealingSchedule", init=5, lower_bound=1e-11, factor=0.99999),
    spec("StepwiseExponentialSchedule", decay=0.9999, num_steps_per_decay=9973),
    spec("StepwiseExponentialSchedule", decay=0.99999, num_steps_per_decay=1281167 / 1024),
    spec("StepwiseExponentialSchedule", decay=0, num_steps_per_decay=3),
    NOAM,
    spec("TransformerSchedule", warmup_steps=0),
    {**NOAM, "decay_factor": -0.4, "start_step": 50, "decay_end": 9000, "cyclical_step": 10_007},
    spec("TransformerMLPerfSchedule", warmup_init_fraction=0.3),
    spec("TransformerScheduleNoWarmUp", decay_end=10**6, worker_replicas=4),
    spec("LinearRampupExponentialDecayScaledByNumSplitSchedule", num_splits=3, max=2.5),
    spec("LinearRampupExponentialDecay", warmup=300, decay_start=0, decay_end=0),
    spec("LinearRampupExponentialDecay", warmup=46.92, decay_start=93.84, decay_end=297.17),
    spec("LinearRampupSqrtDecay", peak=3e-4),
    spec("LinearRampupSqrtDecayByBatchSizeAndReplicas", batch_size=96, num_replicas=7),
    spec(
        "LinearRampupPiecewiseConstantSchedule",
        boundaries=[50, 110, 210],
        lrs=[1, 2, 0.1],
        num_splits=4,
    ),
    spec("LinearRampupCosineSchedule", warmup_steps=1001, total_steps=90_001, num_splits=2),
    spec("LinearRampupCosineSchedule", total_steps=1000, final_value=0.1, cyclical=True),
    cosine(5 * 10**9),
    cosine(1000, 2, 0, cyclical=True, half_cycle=False),
    cosine(3906.25, cyclical=True),
    spec("EmaDecaySchedule"),
    spec("SqrtDecay", warmup_steps=3, offset=10**9, multiplier=2),
    spec("SqrtDecayToZero", warmup_steps=100, final_steps=10**9),
    spec("InverseSigmoid", k=1000),
    spec("CombinedMinimumSchedule", schedules=[NOAM, line((0, 0), (900, 2e-3)), cosine(10**5)]),
    spec(
        "PiecewiseSchedule", boundaries=[20_000, 3 * 10**9], schedules=[NOAM, cosine(40_000), NOAM]
    ),
    spec(
        "PiecewiseSchedule",
        boundaries=[10.5, 10**9],
        schedules=[NOAM, line((-5, 1), (50, 2)), NOAM],
    ),
    spec("PiecewiseSchedule", boundaries=[*range(100, 3100, 100)], schedules=[*MANY_PARTS, NOAM]),
    spec("CycleSchedule", steps=[30, 0, 7], schedules=[cosine(10**4), constant(9), NOAM]),
    spec("CycleSchedule", steps=[30.5, 7], schedules=[cosine(40), NOAM], pass_absolute_step=False),
    spec("CycleSchedule", steps=[10, 5 * 10**9], schedules=[constant(1), constant(2)]),
    spec("Spliced", boundaries=[500, 3e9], schedules=[line((0, 0), (500, 1)), cosine(10**4), NOAM]),
    spec("Scaled", schedule=NOAM, factor=3),
    spec("CombinedMaximum", schedules=[cosine(10**5), constant(0.1), NOAM]),
    spec("Product", schedules=[line((0, 0), (900, 2)), cosine(10**9)]),
    spec("Sum", schedules=[NOAM, cosine(10**4), constant(1e-9)]),
    spec("Interpolated", points=[(5, 0), (10.5, 1), (10.5, 2), (3e9, 0)]),
    spec("Interpolated", points=[(7**i, 1 / (1 + i % 3)) for i in range(11)], shape="exponential"),
    spec("WarmupCosineDecay", peak=3e-4, warmup=2000, length=4 * 10**9),
    spec("WarmupCosineDecay", peak=1, start=0.1, final=0.2, warmup=2.5, length=99),
    spec("WarmupStableDecay", peak=2, warmup=9, decay=10**7, length=10**9, shape="one_minus_sqrt"),
    spec("WarmupStableDecay", peak=2, decay=500, length=500, shape="cosine", power=3),
    spec("CosineRestarts", peak=0.05, period=3906.25, growth=2),
    spec("CosineRestarts", peak=1, final=0.1, period=100, growth=1.5, decay=0.7),
    spec("CosineRestarts", peak=1, period=1281167 / 1024),
    spec("CosineRestarts", peak=1, period=10**6, decay=0.99),
    spec("Triangular", high=1, up=2000),
    spec("Triangular", low=1, high=0, up=100.25, shape="cosine"),
    spec("StretchedPolynomial", initial=2, final=1e-9, period=1000, power=0.5),
    spec("Triangular", low=0.95, high=0, up=390.625, down=100.5),
    spec("Triangular", low=1e-3, high=6e-3, up=500, down=0, decay=0.5),
    spec("ExponentialDecay", initial=0.1, rate=0.96, every=10**7, begin=10**9),
    spec("ExponentialDecay", rate=0.9, every=781.25, begin=50, staircase=True, final=1e-9),
    spec("ExponentialDecay", initial=1e-8, rate=1.1, every=100, final=10),
    spec("InverseTimeDecay", initial=0.1, rate=0.5, every=1000, power=0.75),
    spec("InverseTimeDecay", rate=2, every=7, begin=3, staircase=True),
    spec(
        "Phases",
        phases=[
            {"start": 0, "to": 2, "length": 100},
            {"length": 50},
            {"length": 8850, "shape": "inverse_sqrt"},
            {"to": 0.01, "length": 10**5, "shape": "exponential"},
            {"start": 1, "to": 0.5, "length": 0},
            {"to": 0.1, "length": 777, "shape": "inverse_sqrt"},
            {"to": 0, "length": 10**7, "shape": "polynomial", "power": 2},
            {"to": 1, "length": 10**8, "shape": "cosine"},
            {"to": 0, "length": 3 * 10**9, "shape": "one_minus_sqrt"},
        ],
    ),
    spec("Phases", phases=[{"start": 1, "length": 10}, {"shape": "inverse_sqrt"}]),
    spec("Branch", schedule=NOAM, at=10**9, phases=[{"to": 0, "length": 1000}]),
    spec("Logarithmic", start=(1, 0), limit=(1000, 1e-3)),
    spec("Logarithmic", start=(10.5, 2), limit=(3e9, 0)),
    spec("Held", schedule=cosine(10**9), every=625),
    spec("Held", schedule=NOAM, every=1281167 / 1024),
    spec("DevBasedSchedule", window=5),
    spec(
        "jax.LinearRampupExponentialDecay",
        warmup=10,
        decay_start=10,
        decay_end=5000,
        min_ratio=0.01,
        max=3,
    ),
    spec("jax.LinearRampupPiecewiseConstant", boundaries=[100, 200], values=[0.1, 0.5]),
]


def steps_for(case):
    """Steps around every number in a spec, and around their sums, and a spread up to 5e9."""
    numbers = sorted({math.floor(n) for n in _numbers(case) if 2 <= n < 1e10})
    numbers = numbers[:: len(numbers) // 8 + 1]  # At most 8, to keep the oracle quick.
    # A part that counts from a boundary bends at the sum of two numbers.
    sums = {a + b for a in numbers[:4] for b in numbers[:4]}
    # With their neighbours, these two cover step 0 and the last step that int32 holds.
    knots = {*numbers, *sums, 1, 2**31 - 2}
    near = {knot + offset for knot in knots for offset in (-1, 0, 1)}
    inside = {knot * sevenths // 7 for knot in numbers for sevenths in range(1, 7)}
    spread = {int(1.45**power) for power in range(61)}
    return sorted(near | inside | spread)


def _numbers(item):
    if isinstance(item, dict):
        yield from _numbers(list(item.values()))
    elif isinstance(item, list | tuple):
        for inner in item:
            yield from _numbers(inner)
    elif isinstance(item, int | float):
        yield item
