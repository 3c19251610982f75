"""Which recorded runs may be stopped. The rates come from formulas that are written out here."""

import json
import math

import numpy as np
import pytest

import lingsched
from lingsched.analysis.auditing.certainty import is_certainly_wrong
from lingsched.logs.following import GrowingLog
from lingsched.logs.reading import logs_in

SHAPES = {
    "WarmupCosineDecay": lambda done: (1 + np.cos(np.pi * done)) / 2,
    "WarmupStableDecay": lambda done: np.minimum(1, (1 - done) / 0.25),
}


def formula(cls, peak, warmup, length):
    def rate(step):
        done = np.clip((step - warmup) / (length - warmup), 0, 1)
        return peak * (max(step, 0) / warmup if step < warmup else SHAPES[cls](done))

    return rate


def plan_of(cls, peak, warmup, length, **more):
    rate = {"cls": cls, "peak": peak, "warmup": warmup}
    if cls == "WarmupStableDecay":
        rate["decay"] = (length - warmup) // 4
    config = {
        "run": {"length": length},
        "schedules": {"learning_rate": rate} | more.pop("others", {}),
    }
    return lingsched.from_dict(config | more).Instantiate()


def stopped_at(plan, rows, path, rows_per_poll=1):
    """The step after which a run that writes these rows is stopped, or None."""
    log = GrowingLog(path)
    others = [name for name in plan if name != "learning_rate"]
    with open(path, "w") as file:
        for start in range(0, len(rows), rows_per_poll):
            new = rows[start : start + rows_per_poll]
            file.writelines(json.dumps({"lingsched_record": 1} | row) + "\n" for row in new)
            file.flush()
            assert log.poll()
            logs = logs_in(log.recent(None, plan), plan.run, "learning_rate", None, None, others)
            if is_certainly_wrong(plan, "learning_rate", logs):
                return new[-1]["step"]
    return None


def correct_run(seed):
    """A plan and a run of it, which may be resumed, skip updates, have groups or use float32."""
    rng = np.random.default_rng(seed)
    warmup = int(rng.choice([8, 40, 200]))
    numbers = str(rng.choice(list(SHAPES))), 10 ** rng.uniform(-5, 0), warmup
    length = warmup + int(rng.choice([400, 2000, 40_000]))
    rate, groups, scales = formula(*numbers, length), [], [1]
    if rng.random() < 0.3:
        groups, scales = [{"match": "head", "lr_scale": 10}], [1, 10]
    elif rng.random() < 0.3:
        groups, scales = [{"match": r"layers\.(\d+)", "layer_decay": 0.8}], [1, 0.8, 0.8**5]
    plan = plan_of(*numbers, length, optimizer={"name": "adamw", "groups": groups})

    start = int(rng.choice([0, rng.integers(length - 150), length - 150]))
    first_step, more = (0, {"steps_from": "process"}) if rng.random() < 0.3 else (start, {})
    skips = np.zeros(150, int)
    if rng.random() < 0.5:  # The scheduler is stepped for skipped updates too.
        skips[0] = rng.integers(16) + start // 1000
        skips[rng.integers(150, size=8)] += 1
    positions = start + np.arange(150) + skips.cumsum() + rng.choice([-1, 0, 0, 0, 1])
    stored = rng.choice([float, np.float32])
    rows = []
    for step, position in enumerate(positions, first_step):
        rates = [float(stored(scale * rate(position))) for scale in scales]
        names = ["learning_rate", "learning_rate/group1", "learning_rate/group2"]
        rows.append({"step": step, **more, **dict(zip(names, rates, strict=False))})
    return plan, rows


@pytest.mark.slow
def test_none_of_200_correct_runs_is_stopped(tmp_path):
    for seed in range(200):
        plan, rows = correct_run(seed)
        assert stopped_at(plan, rows, tmp_path / f"{seed}", 13 + seed % 20) is None, seed


NUMBERS = "WarmupCosineDecay", 1e-3, 100, 2000
RATE = formula(*NUMBERS)
# A fault, the first step to run, and the last step by which it must have stopped the run.
FAULTS = {
    "scale in the warm-up": (lambda step: 2 * RATE(step), 0, 8),
    "scale of 1%": (lambda step: 1.01 * RATE(step), 0, 1),
    "scale at a resume": (lambda step: RATE(step) / 2, 700, 700),
    "fast pace": (lambda step: RATE(4 * step), 0, 8),
    "slow pace": (lambda step: RATE(step // 2), 0, 17),
    "no warm-up": (formula("WarmupCosineDecay", 1e-3, 1e-9, 2000), 0, 1),
    "other warm-up": (formula("WarmupCosineDecay", 1e-3, 150, 2000), 0, 1),
    "other length": (formula("WarmupCosineDecay", 1e-3, 100, 3000), 90, 130),
    "restart": (lambda step: RATE(step % 500), 490, 500),
    "frozen": (lambda step: RATE(min(step, 600)), 590, 608),
    "NaN": (lambda step: math.nan, 0, 0),
}


@pytest.mark.parametrize(("rate", "start", "deadline"), FAULTS.values(), ids=FAULTS)
def test_a_fault_stops_the_run_within_a_few_updates(tmp_path, rate, start, deadline):
    rows = [{"step": step, "learning_rate": rate(step)} for step in range(start, deadline + 1)]
    assert stopped_at(plan_of(*NUMBERS), rows, tmp_path / "run") is not None


@pytest.mark.parametrize("fault", ["scale in the warm-up", "fast pace", "frozen"])
def test_a_fault_that_no_start_explains_stops_a_run_whose_start_is_unknown(tmp_path, fault):
    rate, start, _ = FAULTS[fault]
    rows = [
        {"step": step, "steps_from": "process", "learning_rate": rate(start + step)}
        for step in range(30)
    ]
    assert stopped_at(plan_of(*NUMBERS), rows, tmp_path / "run") is not None


@pytest.mark.parametrize(
    ("decay", "stops"), [(lambda step: 0.1 + step / 1e4, False), (lambda _: 0.1, True)]
)
def test_some_group_must_follow_a_scheduled_weight_decay(tmp_path, decay, stops):
    line = {"cls": "Linear", "start": [0, 0.1], "limit": [2000, 0.3]}
    rows = [
        {"step": n, "learning_rate": RATE(n), "weight_decay": 0, "weight_decay/group1": decay(n)}
        for n in range(20)
    ]
    plan = plan_of(*NUMBERS, others={"weight_decay": line})
    assert (stopped_at(plan, rows, tmp_path / "run") is not None) == stops


@pytest.mark.parametrize(("drop", "stopped"), [(10, 10), (100, None)])
def test_a_dev_based_schedule_is_judged_only_before_it_may_drop(tmp_path, drop, stopped):
    config = {"schedules": {"learning_rate": {"cls": "DevBased", "window": 100}}}
    rows = [{"step": n, "learning_rate": 1 if n < drop else 0.5} for n in range(120)]
    assert stopped_at(lingsched.from_dict(config).Instantiate(), rows, tmp_path / "run") == stopped
