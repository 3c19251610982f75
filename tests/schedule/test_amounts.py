"""Amounts in schedules, phases, and changing a plan."""

import pickle
import re

import numpy as np
import pytest

from lingsched import ConfigError, Run, early_stop, schedule, units
from lingsched.hyperparams import Params
from lingsched.hyperparams.fields import find_field_type, item_hint
from tests.cases import CASES, constant, cosine, line, spec
from tests.support import ONE_MODE_EACH, assert_close, evaluate, params

# An epoch is 33 1/3 steps, and the run has 334.
STEADY = Run(length="10 epochs", batch_size=30, examples_per_epoch=1000, tokens_per_example=10)
# 1000 examples in the first 100 steps, and 4000 in the last 100.
GROWING = Run(length="5000 examples", batch_size=[{"size": 10, "until": 100}, {"size": 40}])
UP = {"start": 0, "to": 1, "length": "1 epoch"}


def build(case, run=None):
    return params(case).Instantiate(run=run)


def phases(*entries):
    return spec("Phases", phases=list(entries))


def warm_cosine(**fields):
    return spec("WarmupCosineDecay", **{"peak": 1, **fields})


def in_examples(value, hint):
    """`value`, with each whole count of steps in it written as batches of 8 examples."""
    if isinstance(value, list | tuple):
        return [in_examples(item, item_hint(hint, index)) for index, item in enumerate(value)]
    if isinstance(value, Params):
        for name, item in value.IterParams():
            value.Set(**{name: in_examples(item, value._fields[name].hint)})
        return value
    if find_field_type(hint) not in (units.STEPS, units.PERIOD) or value is None:
        return value
    is_whole_count = value >= 0 and value % 1 == 0
    return f"{int(value) * 8} examples" if is_whole_count else value


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["cls"])
def test_every_field_of_steps_takes_an_amount(case):
    plain = build(case)
    steps = np.geomspace(1, 6e9, 300).astype(int)
    p = in_examples(plain.params.Copy(), None)
    np.testing.assert_array_equal(p.Instantiate(run=Run(batch_size=8))(steps), plain(steps))


def test_rounding_errors_do_not_accumulate():
    one_each_epoch = [{"start": epoch, "length": "1 epoch"} for epoch in range(10)]
    s = build(phases(*one_each_epoch), STEADY)
    assert s(np.arange(334)).tolist() == [step * 30 // 1000 for step in range(334)]


def test_a_period_does_not_drift():
    run = Run(batch_size=8192, examples_per_epoch=1_281_167)
    s = build(spec("InverseTimeDecay", rate=1, every="1 epoch", staircase=True), run)
    steps = np.arange(200_000)
    periods_passed = 1 / s(steps) - 1
    np.testing.assert_allclose(periods_passed, steps * 8192 // 1_281_167)


def test_a_later_part_counts_from_its_own_start_and_until_from_the_runs():
    later = phases(
        {"start": 1, "length": "400 examples"},
        {"start": 2, "until": "3000 examples"},
        {"start": 3, "length": "10%"},
        {"start": 4},
    )
    s = build(
        spec("PiecewiseSchedule", boundaries=["900 examples"], schedules=[constant(0), later]),
        GROWING,
    )
    changes = [step for step in range(1, 200) if s(step) != s(step - 1)]
    # At 900, 1300 and 3000 examples, and then a tenth of the 200 steps later.
    assert changes == [90, 108, 150, 170]


def test_a_phase_without_a_length_fills_the_rest_of_the_run():
    s = build(phases({"start": 1}, {"to": 0, "length": "4500 examples"}), GROWING)
    assert s([50, 125, 200]).tolist() == [1, 0.5, 0]


def test_a_phase_may_be_params_and_the_originals_are_untouched():
    p = schedule.Phases.Params().Set(phases=[schedule.Phase.Params().Set(**UP), {"to": 0}])
    s = p.Instantiate(run=STEADY)
    assert [phase.length for phase in s.params.phases] == [34, 300]
    assert p.phases[0].length == "1 epoch"
    assert s.written == {"phases[0].length": "1 epoch"}
    halfway_down = 34 + 300 // 2
    assert pickle.loads(pickle.dumps(s))(halfway_down) == 0.5
    assert s.params.Instantiate()(halfway_down) == 0.5


def test_a_lingvo_style_subclass_passes_the_run_to_its_children():
    class Wrapper(schedule.BaseSchedule):
        def __init__(self, p):
            super().__init__(p)
            self.CreateChild("inner", params(cosine("50%")))

        def Value(self):
            return self.inner.Value()

    assert Wrapper.Params().Instantiate(run=STEADY).inner.params.total_steps == 167


@pytest.mark.parametrize("mode", ONE_MODE_EACH)
@pytest.mark.parametrize(
    ("case", "run", "expected"),
    [
        (warm_cosine(warmup=0, length=10), None, {0: 1, 15: 0, 20: 0}),
        (warm_cosine(warmup=20), Run(length=100), {20: 1, 60: 0.5}),
        (
            warm_cosine(warmup=f"{2**32} tokens"),
            Run(length="300B tokens", batch_size="524288 tokens"),
            {4095: 4095 / 8192, 4096: 0.5, 8192: 1},
        ),
        (
            spec("Branch", schedule=constant(1), at=500, phases=[{"to": 0, "length": 20}]),
            None,
            {499: 1, 500: 1, 510: 0.5, 520: 0},
        ),
        (
            spec(
                "Branch",
                schedule=warm_cosine(final=0.1),
                original_length=100,
                at=90,
                phases=[{"to": 0.1, "shape": "cosine"}],
            ),
            Run(length=200),
            # 0.1 + 0.45 * (1 + cos(pi * t / 100)) until step 90, then half a wave to 0.1 at 200.
            {50: 0.55, 89: 0.1266037, 90: 0.1220246, 91: 0.1220201, 145: 0.1110123, 200: 0.1},
        ),
    ],
    ids=["no warm-up", "the seam", "tokens", "cooldown", "extension"],
)
def test_real_world_cases(case, run, expected, mode):
    steps = list(expected)
    assert_close(evaluate(build(case, run), steps, mode), list(expected.values()), steps, 2e-6)


def test_a_branch_may_end_the_run_before_the_original_would():
    original = phases({"start": 1, "length": 900}, {"to": 0, "length": 100})
    s = build(spec("Branch", schedule=original, at=500, phases=[{"to": 0}]), Run(length=520))
    assert s([500, 510]).tolist() == [1, 0.5]


def test_a_restart_is_exact_however_late():
    s = build(spec("CosineRestarts", peak=1, period=10, growth=3))
    for k in range(1, 30):
        restart = 5 * (3**k - 1)  # The sum of the first k of 10, 30, 90, ...
        assert s(restart) == 1
        assert s(restart - 1) < 0.03


CYCLE = spec("CycleSchedule", steps=[50], pass_absolute_step=False)


@pytest.mark.parametrize(
    ("case", "run", "message"),
    [
        (warm_cosine(warmup=10, length=10), None, "warmup ends at step 10 and length at step 10"),
        (warm_cosine(warmup=1000, length=78), None, "leaves -922 steps to decay"),
        (warm_cosine(length=-922), None, "length must be above 0, got -922"),
        (
            warm_cosine(warmup="12 epochs"),
            STEADY,
            "warmup ends at step 400 (12 epochs) and run.length at step 334 (10 epochs)",
        ),
        (warm_cosine(), None, "length: counting the rest of the run needs run.length"),
        (
            spec("WarmupStableDecay", peak=1, warmup="50%", decay="6 epochs"),
            STEADY,
            "decay would begin at step 134 (4 epochs, 39.9202%)",
        ),
        (
            phases(UP, {"length": "120k tokens"}),
            STEADY,
            "phases[1]: ends at step 434 (130,000 tokens, 13 epochs), after the run, which ends "
            "at step 334 (100,000 tokens, 10 epochs)",
        ),
        (
            phases(UP, {"until": "500 examples"}),
            STEADY,
            "phases[1].until is step 17 (500 examples, 0.5 epochs), which overlaps what comes "
            "before: that ends at step 34 (1,000 examples, 1 epoch)",
        ),
        (
            phases(UP, {}, {"to": 0}),
            STEADY,
            "phases[1]: has no length, and neither has phases[2], so the time from "
            "step 34 (1 epoch) until step 334 (10 epochs) cannot be divided",
        ),
        (phases(UP, {}, {"until": 300}), STEADY, "neither has phases[2]"),
        (phases(UP, {}, {"length": "9.5 epochs"}), STEADY, "phases[1]: has no room"),
        (phases({"start": 1, "length": "100%"}, {"to": 0}), STEADY, "phases[1]: has no room"),
        (phases({**UP, "until": 5}), STEADY, "has both length (1 epoch) and until (5)"),
        (phases({"to": 1, "length": 5}), None, "phases[0].start must be set"),
        (phases({"start": 1, "to": 0}), None, "needs run.length"),
        (phases({"start": 1, "shape": "cosine"}), None, "phases[0].to must be set"),
        (phases({"start": 1, "shape": "inverse_sqrt"}), None, "infinite at step 0"),
        (phases({**UP, "shape": "exponential"}), STEADY, "both its ends must be above 0"),
        (phases({**UP, "shape": "polynomial"}), STEADY, "phases[0].power must be set"),
        (phases({**UP, "power": 2}), STEADY, "power has no effect on the shape linear"),
        (phases({**UP, "lenght": 2}), STEADY, "did you mean length"),
        (phases(), None, "phases must have at least one entry"),
        (cosine("5 epochs"), None, "total_steps: counting epochs needs run.examples_per_epoch"),
        (cosine("0 epochs"), STEADY, "total_steps must be above 0"),
        (
            line(("2 epochs", 0), ("1 epoch", 1)),
            STEADY,
            "(67), got 34. These numbers are steps, converted from: "
            "start[0] is 2 epochs, limit[0] is 1 epoch",
        ),
        (cosine("500 examples", cyclical=True), GROWING, "repeats while the batch size changes"),
        ({**CYCLE, "schedules": [cosine("90 examples")]}, GROWING, "schedules[0].total_steps: rep"),
        ({**CYCLE, "schedules": [warm_cosine()]}, GROWING, "needs a length, since it is inside"),
        (spec("DevBasedSchedule", window="500 examples"), GROWING, "window: repeats while"),
        (spec("CosineRestarts", peak=1, period=9, growth=1.00001), None, "growth must be 1, or"),
        (warm_cosine(warmup=0.02), STEADY, "warmup is 0.02 of one step. For a share, write 2%"),
        (phases({"start": 1, "length": 0.1}), None, "phases[0].length is 0.1 of one step"),
        (
            spec("Branch", schedule=constant(1), at=5, original_length=9, phases=[{}]),
            Run(length=20, batch_size=9, batch_ramp={"start": 1, "increment": 1, "over": "50%"}),
            "would change steps already trained",
        ),
        (spec("Branch", schedule=constant(1), at=5), None, "phases must have at least one entry"),
        (
            spec("Branch", schedule=constant(1), at=5, phases=[{}], delay=1),
            None,
            "cannot be combined",
        ),
        (constant(1), {"length": 5}, "run must be a lingsched.Run"),
    ],
)
def test_errors_give_steps_and_the_users_units(case, run, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        build(case, run)


def test_a_cycle_may_count_examples_once_the_batch_size_is_constant():
    waves = cosine("400 examples", cyclical=True)
    s = build(spec("PiecewiseSchedule", boundaries=[100], schedules=[constant(0), waves]), GROWING)
    assert s([100, 110, 120]).tolist() == [1, 1, 1]


def test_a_half_life_counts_from_where_the_decay_starts():
    s = build(spec("Continuous", start_step=100, half_life_steps="400 examples"), GROWING)
    assert s(110) == 0.5


def test_early_stop_takes_amounts():
    p = early_stop.EarlyStop.Params().Set(window="1k", min_steps="3 epochs")
    stop = p.Instantiate(run=STEADY)
    assert stop.params.window == 1000
    assert stop.params.min_steps == 100
