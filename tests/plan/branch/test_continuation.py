"""How a branched plan continues, and how it is written."""

import re

import pytest

import lingsched
from lingsched import ConfigError, analysis

WSD = {"cls": "WarmupStableDecay", "peak": 1, "warmup": "10%", "decay": "20%"}
COSINE = {"cls": "WarmupCosineDecay", "peak": 1, "warmup": "10%", "final": 0.1}
STEPS = {"cls": "PiecewiseConstant", "boundaries": [300, 600, 900], "values": [8, 4, 2, 1]}


def plan(rate, run=None, optimizer=None, **others):
    schedules = {"learning_rate": rate, **others}
    run = {"length": 1000} if run is None else run
    return lingsched.from_dict({"run": run, "schedules": schedules, "optimizer": optimizer})


def written(params):
    return lingsched.to_dict(params)["schedules"]["learning_rate"]


@pytest.mark.parametrize(
    ("rate", "request_", "expected"),
    [
        (WSD, {"at": 500, "cooldown": 100}, {50: 0.5, 500: 1, 550: 0.5, 600: 0}),
        (WSD, {"at": "50%", "cooldown": "10%"}, {500: 1, 550: 0.5, 600: 0}),
        (WSD, {"at": 50, "cooldown": 100}, {50: 0.5, 100: 0.25}),
        (WSD, {"at": 500, "cooldown": 100, "shape": "one_minus_sqrt"}, {525: 0.5}),
        (WSD, {"at": 500, "cooldown": 100, "final": 0.5}, {550: 0.75, 600: 0.5}),
        (WSD, {"at": 500, "cooldown": 100, "shape": "polynomial", "power": 2}, {550: 0.25}),
        # On the plateau, or at either end of it, the cooldown of 200 steps moves.
        (WSD, {"at": 500, "extend_to": 2000}, {50: 0.5, 1800: 1, 1900: 0.5, 2000: 0}),
        (WSD, {"at": 800, "extend_to": 2000}, {801: 1, 1800: 1, 1900: 0.5}),
        (WSD, {"at": 50, "extend_to": "200%"}, {75: 0.75, 1800: 1, 1900: 0.5}),
        (WSD, {"at": 500, "extend_to": 2000, "final": 0.5}, {1800: 1, 1900: 0.75}),
        (WSD, {"at": 900, "extend_to": 2000}, {900: 0.5, 1450: 0.25, 2000: 0}),
        (WSD, {"at": 1000, "extend_to": 2000, "warmup": 100}, {1050: 0.5, 1100: 1, 1550: 0.5}),
        (WSD, {"at": 50, "shorten_to": 600}, {75: 0.75, 400: 1, 500: 0.5, 600: 0}),
        (WSD, {"at": 500, "shorten_to": 600}, {500: 1, 550: 0.5, 600: 0}),
        (COSINE, {"at": 50, "shorten_to": 500}, {100: 1, 200: 0.55 + 0.45 / 2**0.5, 500: 0.1}),
        (STEPS, {"at": 400, "extend_to": 1500}, {1099: 4, 1100: 2, 1399: 2, 1400: 1}),
        (COSINE, {"at": 550, "extend_to": 2550}, {550: 0.55, 1550: 0.325, 2550: 0.1}),
        (COSINE, {"at": 50, "extend_to": 2100}, {100: 1, 1100: 0.55, 2100: 0.1}),
        (
            COSINE,
            {"at": 1000, "extend_to": 2100, "warmup": 100, "peak": 0.5},
            {1050: 0.3, 1100: 0.5, 1600: 0.3, 2100: 0.1},
        ),
        # A stair of a held decay is not a plateau.
        (
            {"cls": "Held", "every": 100, "schedule": {**WSD, "warmup": 0, "decay": "100%"}},
            {"at": 550, "extend_to": 1550},
            {550: 0.5, 1050: 0.3, 1550: 0.1},
        ),
        # The old run ends just as its next period would begin.
        (
            {"cls": "CosineRestarts", "peak": 1, "final": 0.2, "period": 500},
            {"at": 750, "extend_to": 1750},
            {750: 0.6, 1250: 0.4, 1750: 0.2},
        ),
        # Asking for the old final value changes nothing, and a later peak is kept.
        (STEPS, {"at": 400, "extend_to": 1500, "final": 1}, {1099: 4, 1100: 2, 1400: 1}),
        (
            {"cls": "Interpolated", "points": [[0, 0.1], [100, 0.1], [200, 1], [1000, 0]]},
            {"at": 50, "extend_to": 2200, "final": 0.5},
            {200: 1, 1200: 0.75},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:the old run ends before")
def test_the_rate_from_the_branch_on(rate, request_, expected):
    s = analysis.branch(plan(rate), **request_).Instantiate()["learning_rate"]
    assert s(list(expected)).tolist() == pytest.approx(list(expected.values()), abs=1e-12)


@pytest.mark.parametrize(
    ("rate", "at", "expected"),
    [
        # 1 / value^2 goes in a straight line, from 400 to 1,000.
        ({"cls": "SqrtDecay", "warmup_steps": 100}, 400, {1000: 700**-0.5, 1600: 1000**-0.5}),
        # The old run ends on 0.6, in mid-period, and there is no decay to that from 0.4.
        ({"cls": "CosineRestarts", "peak": 0.8, "final": 0.4, "period": 400}, 799, {1600: 0.6}),
    ],
)
def test_a_run_that_ended_in_mid_decay_warns(rate, at, expected):
    with pytest.warns(UserWarning, match="the old run ends before its decay does") as caught:
        s = analysis.branch(plan(rate), at, extend_to=1600).Instantiate()["learning_rate"]
    assert caught[0].filename == __file__
    assert s(list(expected)).tolist() == pytest.approx(list(expected.values()))


def test_a_momentum_keeps_its_dip():
    phases = [{"start": 0.95, "to": 0.85, "length": "30%"}, {"to": 0.95, "shape": "cosine"}]
    old = plan(WSD, optimizer={"name": "sgd"}, momentum={"cls": "Phases", "phases": phases})
    s = analysis.branch(old, at=50, extend_to=1500).Instantiate()["momentum"]
    assert s([300, 700, 1500]).tolist() == pytest.approx([0.85, 0.875, 0.95])


def test_a_frozen_group_stays_frozen():
    late = {"cls": "PiecewiseConstant", "boundaries": [500], "values": [0, 1]}
    new = analysis.branch(plan(WSD, backbone_lr=late), at=300, cooldown=300).Instantiate()
    assert new["backbone_lr"]([300, 550]).tolist() == [0, 0]


def test_a_larger_batch_takes_fewer_steps_for_each_epoch_and_for_the_cooldown():
    run = {"length": "10 epochs", "steps_per_epoch": 100, "batch_size": 10}
    old = plan({**WSD, "decay": "2 epochs"}, run=run)
    new = analysis.branch(old, "5 epochs", extend_to="200%", batch_size=40).Instantiate()
    assert new.run.params.length == "20 epochs"
    assert new.total_steps == 500 + 15 * 25
    assert new["learning_rate"]([825, 850]).tolist() == [1, 0.5]


def test_several_decays_are_not_merged():
    with pytest.raises(ConfigError, match="more than one decay to come"):
        analysis.branch(plan(STEPS), at=400, extend_to=1500, final=0.5)


def test_a_dev_metric_lowers_a_chosen_value_too():
    lowered = {"cls": "Product", "schedules": [WSD, {"cls": "DevBased"}]}
    with pytest.warns(UserWarning, match="are for a DevBased factor of 1"):
        analysis.branch(plan(lowered), at=500, cooldown=100, final=0.3)


def test_without_a_length_the_plan_ends_where_its_value_settles():
    old = plan({**COSINE, "warmup": 100, "length": 1000}, run={})
    s = analysis.branch(old, at=550, extend_to=2550).Instantiate()["learning_rate"]
    assert s([1550, 2550]).tolist() == pytest.approx([0.325, 0.1])


def test_every_rate_cools_down_in_proportion():
    optimizer = {"name": "sgd", "groups": [{"match": "w", "learning_rate": "fast"}]}
    old = plan(WSD, optimizer=optimizer, fast={**WSD, "peak": 10})
    new = analysis.branch(old, at=500, cooldown=100, final=0.2).Instantiate()
    assert new["learning_rate"](600) == 0.2
    assert new["fast"](600) == 2


def test_other_schedules_continue_as_planned_unless_they_ended_with_the_run():
    early = {"cls": "Linear", "start": [0, 0], "limit": ["80%", 0.8]}
    whole = {"cls": "Linear", "start": [0, 0], "limit": ["100%", 1]}
    old = plan(WSD, optimizer={"name": "sgd"}, momentum=early, weight_decay=whole)
    longer = analysis.branch(old, at=500, extend_to=1500).Instantiate()
    assert longer["momentum"]([600, 1000]).tolist() == pytest.approx([0.6, 0.8])
    assert longer["weight_decay"]([1000, 1500]).tolist() == [0.75, 1]
    shorter = analysis.branch(old, at=500, cooldown=100).Instantiate()
    assert shorter["weight_decay"](590) == pytest.approx(0.59)


def test_a_fixed_rate_cools_down_too():
    groups = [{"match": "w", "learning_rate": 0.1}, {"match": "frozen", "learning_rate": 0}]
    old = plan(WSD, optimizer={"name": "sgd", "groups": groups})
    new = analysis.branch(old, at=500, cooldown=100).Instantiate()
    weight, frozen = new.optimizer.assign(["w", "frozen"])
    assert weight.rate([0, 500, 550, 600]).tolist() == [0.1, 0.1, 0.05, 0]
    assert frozen.rate(550) == 0
    assert analysis.diff(old.Instantiate(), new, until=500).equal
    assert analysis.branch(old, at=500, extend_to=2000).optimizer == old.optimizer


def test_with_a_fixed_main_rate_the_only_schedule_is_not_taken_for_a_rate():
    schedules = {"momentum": {"cls": "Constant", "value": 0.9}}
    optimizer = {"name": "sgd", "learning_rate": 0.5}
    old = lingsched.from_dict({"schedules": schedules, "optimizer": optimizer})
    values = analysis.branch(old, at=500, cooldown=100).Instantiate().optimizer.values
    assert (values["learning_rate"](550), values["momentum"](550)) == (0.25, 0.9)


def test_a_new_batch_size_does_not_change_the_past():
    old = plan({"cls": "Cosine", "total_steps": "400 examples"}, run={"batch_size": 4})
    new = analysis.branch(old, at=50, cooldown="80 examples", batch_size=8).Instantiate()
    assert new["learning_rate"]([50, 55]).tolist() == pytest.approx([0.5, 0.25])
    assert [new.run.batch_size_at(step) for step in (49, 50)] == [4, 8]
    assert new.total_steps == 60


def test_a_plateau_is_extended_with_no_branch_at_all():
    new = analysis.branch(plan(WSD), at=500, extend_to="2k")
    assert written(new) == {**WSD, "warmup": 100, "decay": 200}
    assert new.run.length == "2k"


def test_the_users_units_stay():
    old = plan(COSINE, run={"length": "2T tokens", "batch_size": "4B tokens"})
    new = analysis.branch(old, at="1.5T tokens", cooldown="100B tokens")
    assert new.run.length == "1.6T tokens"
    assert written(new) == {
        "cls": "Branch",
        "schedule": COSINE,
        "original_length": "2T tokens",
        "at": "1.5T tokens",
        "phases": [{"to": 0}],
    }


def test_a_branch_that_was_never_taken_is_dropped():
    once = analysis.branch(plan(COSINE), at=800, extend_to=2000)
    assert analysis.branch(once, at=500, cooldown=50) == analysis.branch(
        plan(COSINE), at=500, cooldown=50
    )


def test_delays_add_up():
    once = analysis.branch(plan(STEPS), at=400, extend_to=1500)
    twice = analysis.branch(once, at=1000, extend_to=2500)
    assert written(twice)["schedule"]["boundaries"] == [300, 600, 900]
    assert written(twice)["delay"] == 1500


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"at": 500}, "cooldown must be given, or else a new length"),
        ({"at": 500, "cooldown": 1, "extend_to": 2000}, "and not both"),
        ({"at": 0.5, "cooldown": 100}, "at is 0.5 of one step. For a share, write 50%"),
        ({"at": -1, "cooldown": 100}, "at must be"),
        ({"at": 1001, "cooldown": 100}, "at is step 1,001, and the run ends at step 1,000"),
        ({"at": "2 epochs", "cooldown": 100}, "at: counting epochs needs"),
        ({"at": 500, "cooldown": "0%"}, "cooldown is 0, which is less than one step"),
        ({"at": 500, "extend_to": 400}, "It is the length of the whole run"),
        ({"at": 500, "shorten_to": 1100}, "shorten_to is more than the run's length"),
        ({"at": 500, "extend_to": 900}, "To end the run early, ask for a cooldown"),
        ({"at": 1000, "extend_to": 2000}, "warmup must be given, since the rate is 0"),
        ({"at": 500, "cooldown": 100, "warmup": 100}, "warmup leaves no step to decay"),
        ({"at": 500, "cooldown": 100, "peak": 2}, "warmup must be given too"),
        ({"at": 500, "cooldown": 100, "shape": "exponential"}, "final must be above 0"),
        ({"at": 500, "cooldown": 100, "shape": "cosin"}, "cosine"),
        ({"at": 500, "cooldown": 100, "final": 2}, "final is above the rate that it would decay"),
        ({"at": 500, "cooldown": 100, "warmup": 5, "peak": 0.5}, "peak is below the rate"),
        ({"at": 500, "cooldown": 100, "power": 2}, "power has no effect"),
        ({"at": 500, "cooldown": 100, "batch_size": 8}, "needs the old size too"),
    ],
)
def test_refusals(request_, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        analysis.branch(plan(WSD), **request_)


def test_an_endless_decay_has_no_final_value():
    old = plan({"cls": "SqrtDecay", "warmup_steps": 100}, run={})
    with pytest.raises(ConfigError, match="final must be given"):
        analysis.branch(old, at=400, extend_to=1600)
    new = analysis.branch(old, at=400, extend_to=1600, final=0.01).Instantiate()
    assert new["learning_rate"](1000) == pytest.approx(0.03)


def test_a_past_that_would_change_is_refused(monkeypatch):
    def stretched(original, *_):
        return original

    monkeypatch.setattr("lingsched.plan.branch.simplify.simplest_params", stretched)
    with pytest.raises(ConfigError, match="would change at step 1, which is in the past"):
        analysis.branch(plan(COSINE), at=500, extend_to=2000)
