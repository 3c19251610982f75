"""Naming the wrong field, several faults in one run, and checking each against the log."""

from dataclasses import replace

import numpy as np
import pytest

from lingsched import from_dict
from lingsched.analysis import Log, audit
from lingsched.analysis.explaining import explain
from lingsched.logs import Epochs
from tests.analysis.auditing.formulas import T, cosine, plan_of

RATE = "schedules.learning_rate"
STEPS = {"cls": "PiecewiseConstant", "boundaries": [300, 600], "values": [0.1, 0.01, 0.001]}
DECAY = {"cls": "ExponentialDecay", "initial": 0.1, "rate": 0.9, "every": 50, "final": 0.005}
SHARE = {"cls": "WarmupCosineDecay", "peak": 1e-3, "warmup": "10%"}
TRAPEZOID = {"cls": "WarmupStableDecay", "peak": 1e-3, "warmup": 100, "decay": 400}


def logged(rates, digits=17, steps=T):
    return Log(steps, np.array([float(f"{rate:.{digits}g}") for rate in rates]))


def findings(log, **fields):
    plan = plan_of(**fields)
    return audit(plan["learning_rate"], log, plan=plan).findings


@pytest.mark.parametrize(("digits", "numbered_from"), [(4, 0), (17, 1)])
@pytest.mark.parametrize(
    ("fields", "rates", "override"),
    [
        ({}, cosine(T, warmup=200), f"{RATE}.warmup=200"),
        ({}, cosine(T, warmup=37), f"{RATE}.warmup=37"),
        ({}, cosine(T, length=1200), "run.length=1200"),
        ({}, cosine(T, final=1e-4), f"{RATE}.final=0.0001"),
        (SHARE, cosine(T, warmup=250), f"{RATE}.warmup=25%"),
        (SHARE | {"final": 1e-4}, cosine(T, peak=3e-3, final=1e-4), f"{RATE}.peak=0.003"),
        (STEPS, np.select([T < 200, T < 600], [0.1, 0.01], 1e-3), f"{RATE}.boundaries[0]=200"),
        (STEPS, np.select([T < 300, T < 600], [0.1, 0.03], 1e-3), f"{RATE}.values[1]=0.03"),
        (DECAY, 0.1 * 0.9 ** (T // 50), f"{RATE}.staircase=true"),
        (TRAPEZOID, np.interp(T, [0, 100, 800, 1000], [0, 1e-3, 1e-3, 0]), f"{RATE}.decay=200"),
    ],
)
def test_it_names_the_field_and_the_override_mends_it(
    fields, rates, override, digits, numbered_from
):
    log = logged(rates, digits, T + numbered_from)
    [finding] = findings(log, **fields)
    assert finding["kind"] == "field"
    assert finding["overrides"] == [override]
    for overrides in [finding["overrides"], *finding["alternatives"]]:
        assert audit(plan_of(overrides, **fields)["learning_rate"], log).match


@pytest.mark.parametrize(
    ("fields", "rates", "kind", "override"),
    [
        (SHARE, cosine(T, warmup=150, length=1500), "pace", "run.length=1500"),
        (DECAY, np.maximum(0.1 * 0.9 ** (T / 50), 0.03), "frozen", f"{RATE}.final=0.03"),
    ],
)
def test_a_field_that_fits_as_well_as_a_released_kind_gets_a_remark(fields, rates, kind, override):
    plan = plan_of(**fields)
    result = audit(plan["learning_rate"], logged(rates), plan=plan)
    assert [finding["kind"] for finding in result.findings] == [kind]
    assert result.remarks == [f"the log would match with --set {override}"]


def test_a_rate_of_decay():
    fields = DECAY | {"staircase": True}
    [finding] = findings(logged(0.1 * 0.93 ** (T // 50)), **fields)
    assert finding["overrides"] == [f"{RATE}.rate=0.93"]


def test_it_says_that_several_fields_fit():
    [finding] = findings(logged(cosine(T, length=1200)))
    assert finding["alternatives"] == [[f"{RATE}.length=1200"]]
    assert f"{RATE}.length=1200" in finding["explanation"]


def test_a_schedule_with_no_plan():
    [finding] = audit(plan_of()["learning_rate"], logged(cosine(T, length=1200))).findings
    assert finding["overrides"] == [f"{RATE}.length=1200"]


def test_a_period_and_an_entry_far_down_a_list():
    waves = {"cls": "Cosine", "total_steps": 100, "cyclical": True, "final_value": 0.1}
    steps = np.arange(0, 5000, 7)
    rates = cosine(steps % 1130, peak=1, warmup=1e-9, length=1130, final=0.1)
    [finding] = findings(logged(np.where(steps % 1130, rates, 1), steps=steps), **waves)
    assert finding["overrides"] == [f"{RATE}.total_steps=1130"]

    values = np.linspace(1, 0.1, 25).round(4)
    table = {**STEPS, "boundaries": list(range(40, 1000, 40)), "values": values.tolist()}
    [finding] = findings(logged(np.where(T // 40 == 17, 2, values[T // 40])), **table)
    assert finding["overrides"] == [f"{RATE}.values[17]=2"]


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        (2 * cosine(T), {"kind": "scale", "factor": 2}),
        (cosine(4 * T, climbs=True), {"kind": "pace", "speed": 4}),
        (cosine(np.where(T <= 400, T, T - 400)), {"kind": "restart", "from_step": 400}),
    ],
)
def test_the_released_kinds_come_first(rates, expected):
    [finding] = findings(logged(rates))
    assert expected.items() <= finding.items()


@pytest.mark.parametrize("digits", [3, 17])
@pytest.mark.parametrize(("first", "stop"), [(0, 700), (0, 650), (0, 1000), (600, 700)])
def test_an_early_cooldown_is_another_plan_and_no_factor_lag_or_pace(first, stop, digits):
    trapezoid = {"cls": "WarmupStableDecay", "peak": 0.02, "warmup": 50, "decay": 200}
    plan = from_dict({"run": {"length": 1000}, "schedules": {"learning_rate": trapezoid}})
    steps = np.arange(first, stop)
    log = logged(np.interp(steps, [0, 50, 600, 700], [0, 0.02, 0.02, 0]), digits, steps)
    [finding] = audit(plan.Instantiate()["learning_rate"], log).findings
    assert finding["kind"] == "unexplained"
    assert from_dict(finding["plan"]).Instantiate()["learning_rate"](675) == pytest.approx(0.005)
    assert ("extrapolated" in finding["explanation"]) is (first > 0)


@pytest.mark.parametrize("digits", [4, 17])
@pytest.mark.parametrize(
    ("rates", "kinds"),
    [
        (8 * cosine(T % 600), ["scale", "restart"]),
        (8 * cosine(2 * T), ["scale", "pace"]),
        (cosine(T - 3) / 4, ["scale", "lag"]),
        (cosine(np.minimum(T, 800) % 500), ["restart", "frozen"]),
        (cosine(T % 600, warmup=200), ["field", "restart"]),
        (cosine(T, warmup=200, final=1e-4), ["field", "field"]),
    ],
)
def test_two_faults(rates, kinds, digits):
    log = logged(rates, digits)
    found = findings(log)
    assert [finding["kind"] for finding in found] == kinds
    if kinds == ["field", "field"]:
        assert audit(plan_of(found[0]["overrides"])["learning_rate"], log).match


@pytest.mark.parametrize("seed", range(6))
def test_noise_and_spikes_are_never_explained(seed):
    rng = np.random.default_rng(seed)
    rates = cosine(T, warmup=rng.choice([100, 200])) * rng.choice([1, 8])
    if seed % 2:
        rates *= rng.uniform(0.97, 1.03, len(T))
    else:
        rates[rng.integers(1, 95)] *= 1.5
    plan = plan_of()
    [finding] = audit(plan["learning_rate"], logged(rates, 4), plan=plan).findings
    assert finding["kind"] == "unexplained"


def test_one_field_beats_many_lags():
    line = {"cls": "WarmupStableDecay", "peak": 1e-3, "warmup": 100, "decay": 900}
    [finding] = findings(logged(np.interp(T, [0, 100, 1000], [0, 1e-3, 1e-4])), **line)
    assert finding["overrides"] == [f"{RATE}.final=0.0001"]


def test_a_field_is_found_from_the_means_of_long_epochs():
    plan = plan_of(
        run={"length": 10_000, "steps_per_epoch": 500}, cls="WarmupCosineDecay", peak=1, warmup=700
    )
    rates = cosine(np.arange(10_000), peak=1, warmup=1234, length=10_000)
    epochs = Epochs(np.arange(20), plan.run)
    log = Log(np.arange(1, 21) * 500, rates.reshape(20, 500).mean(axis=1), epochs=epochs)
    [finding] = audit(plan["learning_rate"], log).findings
    assert finding["overrides"] == [f"{RATE}.warmup=1234"]


def without_text(found):
    return [{key: value for key, value in each.items() if key != "explanation"} for each in found]


def test_each_factor_is_relative_to_the_plan_and_a_fault_may_end():
    factors = np.select([T < 300, T < 600], [6, 3], 1)
    assert without_text(findings(logged(factors * cosine(T)))) == [
        {"kind": "scale", "from_step": 10, "factor": 6},
        {"kind": "scale", "from_step": 300, "factor": 3, "until_step": 600},
    ]


def test_a_length_that_changed_at_a_resume():
    [finding] = findings(logged(np.where(T < 600, cosine(T), cosine(T, length=2500))))
    assert (finding["from_step"], finding["overrides"]) == (600, ["run.length=2500"])
    assert finding["explanation"].startswith("from here the run used a different setting")


def test_a_schedule_that_went_by_examples_during_a_batch_ramp():
    ramp = {"start": 8, "increment": 24, "over": "3200 examples"}
    position = np.where(T < 400, T / 4, T - 300)
    run = {"length": 1000, "batch_size": 32, "batch_ramp": ramp}
    [finding] = findings(logged(cosine(position)), run=run)
    assert (finding["kind"], finding["speed"]) == ("pace", None)


def test_a_field_never_contradicts_the_logs_last_step_or_length():
    [finding] = findings(logged(cosine(T, length=500)))
    assert [finding["overrides"], finding["alternatives"]] == [[f"{RATE}.length=500"], []]
    [finding] = findings(replace(logged(cosine(T, length=1200)), stated_length=1000))
    assert [finding["overrides"], finding["alternatives"]] == [[f"{RATE}.length=1200"], []]


def test_a_stated_length_decides_between_a_slow_pace_and_a_longer_run():
    log = replace(logged(cosine(T, warmup=150, length=1500)), stated_length=1500)
    [finding] = findings(log, **SHARE)
    assert finding["overrides"] == ["run.length=1500"]


@pytest.mark.parametrize(("stated", "is_named"), [(None, True), (64, True), (32, False)])
def test_a_batch_size_is_named_only_if_the_log_allows_it(stated, is_named):
    log = replace(logged(cosine(T, warmup=50)), stated_batch_size=stated)
    fields = SHARE | {"warmup": "3200 examples"}
    [finding] = findings(log, run={"length": 1000, "batch_size": 32}, **fields)
    assert (["run.batch_size=64"] in [finding["overrides"], *finding["alternatives"]]) is is_named


@pytest.mark.parametrize(
    ("factor", "cause"), [(8, "8 replicas"), (1000, "multiplier"), (4.5, None), (0.5, None)]
)
def test_a_cause_is_suggested_only_if_the_number_fits_it(factor, cause):
    [finding] = findings(logged(factor * cosine(T)))
    _, _, question = finding["explanation"].partition("times the plan's.")
    assert cause in question if cause else question == ""


@pytest.mark.parametrize(("counted", "is_suggested"), [(None, True), (0, False)])
def test_skipped_updates_are_not_blamed_if_the_log_counts_them(counted, is_suggested):
    [finding] = findings(replace(logged(cosine(T - 3)), skipped_updates=counted))
    assert ("mixed precision" in finding["explanation"]) is is_suggested


def test_a_step_schedule_is_given_as_the_plan_that_infer_finds():
    rates = np.select([T < 300, T < 600], [0.1, 0.01], 1e-3)
    [finding] = findings(logged(rates))
    assert finding["kind"] == "unexplained"
    assert from_dict(finding["plan"]).Instantiate()["learning_rate"](T) == pytest.approx(rates)


def test_the_inferred_plan_comes_with_its_differences():
    [finding] = findings(logged(cosine(T, peak=3e-3, warmup=170, final=2e-4)))
    assert finding["differences"] == [
        "peak is 0.003, not 0.001",
        "warmup is 170, not 100",
        "final is 0.0002, not the default",
    ]


def trapezoid(steps, length, warmup=100, decay=400, final=0):
    return np.interp(steps, [0, warmup, length - decay, length], [0, 1e-3, 1e-3, final])


@pytest.mark.parametrize("length", [800, 1200])
def test_another_length_after_a_plateau_is_offered_and_is_chosen_if_the_log_states_it(length):
    steps = np.arange(0, length, 10)
    log, plan = logged(trapezoid(steps, length), steps=steps), plan_of(**TRAPEZOID)
    result = audit(plan["learning_rate"], log, plan=plan)
    assert f"the log would match with --set run.length={length}" in result.remarks
    [finding] = findings(replace(log, stated_length=length), **TRAPEZOID)
    assert finding["overrides"] == [f"run.length={length}"]


def test_a_field_is_found_although_the_log_states_another_length():
    [finding] = findings(replace(logged(cosine(T, final=1e-4)), stated_length=1200))
    assert finding["overrides"] == [f"{RATE}.final=0.0001"]


def test_faults_with_unlikely_numbers_give_way_to_other_settings():
    log = logged(trapezoid(T, 1000, warmup=50, decay=950))
    found = findings(log, **TRAPEZOID | {"decay": 900})
    assert found[-1]["overrides"] == [f"{RATE}.warmup=50", f"{RATE}.decay=950"]
    # Twice the peak fits the first rows as well as half the warm-up does, but not the rest.
    assert [each["alternatives"] for each in found] == [[], []]


def test_a_field_with_an_odd_value_gives_way_to_a_rounder_plan():
    log = logged(trapezoid(T, 1200, decay=1100), digits=7)
    [finding] = findings(log, **TRAPEZOID | {"decay": 900})
    assert (
        "with both written as Phases, phases[1].length is 1100, not 900" in finding["explanation"]
    )


def test_faults_with_round_numbers_stand_and_other_settings_are_a_remark():
    plan = plan_of(**TRAPEZOID)
    late = np.where(T < 400, T, T - 100)
    result = audit(plan["learning_rate"], logged(4 * trapezoid(late, 1000)), plan=plan)
    assert [each.get("factor") or each.get("lag") for each in result.findings] == [4, 100]
    assert "finds: peak is 0.004, not 0.001; length is 1100" in result.remarks[-1]


def test_skipped_updates_are_never_other_settings():
    plan = plan_of(**TRAPEZOID)
    late = np.where(T < 400, T, T - 7)
    result = audit(plan["learning_rate"], logged(4 * trapezoid(late, 1000)), plan=plan)
    assert ([each["kind"] for each in result.findings], result.remarks) == (["scale", "lag"], [])


def test_the_inferred_plan_of_a_group_is_without_its_scale():
    schedule = plan_of()["learning_rate"]
    log = logged(0.1 * cosine(T, peak=3e-3, warmup=170, final=2e-4))
    [finding] = explain(schedule, log, factor=0.1).findings
    assert finding["differences"][0] == "peak is 0.003, not 0.001"


def test_a_resume_with_two_faults_is_not_told_as_more_drops():
    rates = np.select([T < 300, T < 400, T < 700], [0.1, 0.01, 0.005], 0.0005)
    assert [finding["kind"] for finding in findings(logged(rates), **STEPS)] == ["scale", "lag"]


def test_a_drop_of_another_size_is_neither_a_frozen_rate_nor_a_resume():
    [finding] = findings(logged(np.select([T < 300, T < 600], [0.1, 0.02], 0.005)), **STEPS)
    assert finding["differences"] == ["values is [0.1, 0.02, 0.005], not [0.1, 0.01, 0.001]"]


@pytest.mark.parametrize(
    ("factor", "outcome"), [(2, "drops by another factor"), (10, "does not"), (100, "does not")]
)
def test_a_scale_at_a_planned_drop_says_whether_the_run_drops(factor, outcome):
    table = {**STEPS, "boundaries": [300, 600, 800], "values": [0.1, 0.01, 0.005, 0.001]}
    rates = np.select([T < 300, T < 600, T < 800], [0.1 / factor, 0.01, 0.005], 0.001) * factor
    [finding] = findings(logged(rates), **table)
    assert finding["explanation"].endswith(f"The plan drops here, and the run {outcome}.")


def test_a_plan_that_is_only_a_little_simpler_has_the_faults_in_a_remark():
    plan = plan_of(**TRAPEZOID)
    log = logged(0.75 * trapezoid(T, 900))
    result = audit(plan["learning_rate"], log, plan=plan)
    assert result.findings[0]["differences"] == [
        "peak is 0.00075, not 0.001",
        "length is 900, not 1000",
    ]
    [remark] = result.remarks
    assert "0.75 times the plan's" in remark
    assert "leads the plan by 100 steps" in remark


def test_a_factor_of_three_digits_and_a_frozen_rate():
    found = findings(logged(0.375 * trapezoid(T.clip(max=805), 1000)), **TRAPEZOID)
    assert without_text(found) == [
        {"kind": "scale", "from_step": 10, "factor": 0.375},
        {"kind": "frozen", "from_step": 810, "rate": pytest.approx(0.375e-3 * 195 / 400)},
    ]


def test_a_lag_on_a_step_decay_is_the_roundest_under_either_numbering():
    [finding] = findings(logged(np.select([T < 400, T < 700], [0.1, 0.01], 1e-3)), **STEPS)
    assert finding["lag"] == 100


def test_a_restart_that_shows_in_a_few_precise_rows_is_found_beside_another_fault():
    fields = TRAPEZOID | {"warmup": 40, "decay": 100}
    rates = trapezoid(np.where(T < 200, T, T - 200), 1000, warmup=40, decay=100)
    found = findings(logged(rates * np.where(T < 500, 1, 0.5)), **fields)
    assert [(each["kind"], each["from_step"]) for each in found] == [
        ("restart", 200),
        ("scale", 500),
    ]


def test_later_rows_settle_a_lag_that_rounding_left_open():
    line = {"cls": "WarmupStableDecay", "peak": 3e-4, "warmup": 500, "decay": 9500}
    steps = np.arange(9, 9500, 10)
    late = np.where(steps < 1400, steps, steps - 333)
    rates = np.interp(late, [0, 500, 10_000], [0, 3e-4, 0]) * np.where(steps < 4279, 1, 3)
    lag, scale = findings(logged(rates, 3, steps + 1), run={"length": 10_000}, **line)
    assert (lag["lag"], scale["factor"]) == (333, 3)
    assert "times the plan's, at the step that the schedule has reached" in scale["explanation"]


@pytest.mark.parametrize(("back", "kind"), [(3, "lag"), (12, "restart")])
def test_a_resume_is_found_from_the_means_of_epochs(back, kind):
    run = {"length": 10_000, "steps_per_epoch": 500}
    plan = plan_of(run=run, cls="WarmupCosineDecay", peak=1, warmup=700)
    means = cosine(np.arange(10_000), peak=1, warmup=700, length=10_000).reshape(20, 500).mean(1)
    epochs = np.arange(20)
    rates = means[np.where(epochs < 12, epochs, epochs - back)]
    log = Log((epochs + 1) * 500, rates, epochs=Epochs(epochs, plan.run))
    [finding] = audit(plan["learning_rate"], log).findings
    assert (finding["kind"], finding.get("lag", finding["from_step"])) == (kind, back * 500)


def test_a_factor_and_a_lag_are_reported_on_a_straight_decay_if_the_rate_jumps():
    rates = np.where(T < 750, trapezoid(T, 1000), trapezoid(T - 100, 1000) / 2)
    found = findings(replace(logged(rates), rounding=np.zeros(len(T))), **TRAPEZOID)
    assert [each.get("factor") or each.get("lag") for each in found] == [0.5, 100]


def test_a_lag_that_flat_rows_leave_open_comes_with_its_range():
    # The drop at 300 comes between the rows at 390 and 400.
    [finding] = findings(logged(np.select([T < 400, T < 700], [0.1, 0.01], 1e-3)), **STEPS)
    assert "about 100 steps (the rows allow 91 steps to 100 steps)." in finding["explanation"]


def test_a_lag_in_a_plateau_is_reported_where_it_shows_and_not_with_an_earlier_fault():
    rates = trapezoid(np.where(T < 500, T, T - 7), 1000) * np.where(T < 200, 1, 0.75)
    found = findings(logged(rates), **TRAPEZOID)
    assert [(each["kind"], each["from_step"]) for each in found] == [("scale", 200), ("lag", 610)]


def test_a_stated_length_is_tried_although_the_rows_allow_rounder_ones():
    steps = T[T < 750]
    log = replace(logged(trapezoid(steps, 1200), steps=steps), stated_length=1200)
    [finding] = findings(log, **TRAPEZOID)
    assert (finding["overrides"], finding["alternatives"]) == (["run.length=1200"], [])


def test_a_pace_wins_a_tie_with_a_lead_from_the_first_row():
    waves = {"cls": "CosineRestarts", "peak": 1, "period": 100, "growth": 2}
    plan = plan_of(run={"length": 700}, **waves)
    steps = np.arange(0, 700, 2)
    start = np.select([steps < 200, steps < 600], [0, 200], 600)
    rates = 0.5 + 0.5 * np.cos(np.pi * (steps - start) / (start + 200))
    [finding] = audit(plan["learning_rate"], logged(rates, steps=steps)).findings
    assert finding["speed"] == 0.5


def test_updates_that_are_skipped_at_the_start_of_a_wrong_pace():
    steps = np.arange(10, 250, 5)
    pace, lag = findings(logged(cosine(4 * (steps - 3)), 7, steps))
    assert (pace["speed"], lag["lag"]) == (4, 3)


def test_another_plan_is_shown_although_the_run_skipped_updates():
    steps = np.arange(5, 1000, 5)
    late = steps - 3 - (steps > 300) - (steps > 600)
    [finding] = findings(logged(cosine(late, warmup=200), 7, steps))
    assert finding["differences"] == ["warmup is 200, not 100"]
    assert "as when updates are skipped" in finding["explanation"]


def test_a_smooth_decay_near_zero_has_no_planned_drop():
    [finding] = findings(logged(cosine(T) * np.where(T < 980, 1, 0.1), 7))
    assert finding["kind"] == "scale"
    assert "drops here" not in finding["explanation"]


def test_two_rows_that_are_barely_off_are_no_evidence_of_an_odd_factor():
    rates = cosine(T)
    rates[-3:-1] *= 1.0013
    [finding] = findings(logged(rates[:-1], 4, T[:-1]))
    assert finding["kind"] == "unexplained"


def test_a_peak_is_not_given_more_digits_to_reach_a_row_that_the_floor_explains():
    fields = {"cls": "WarmupCosineDecay", "peak": 3e-4, "warmup": 500, "final": 3e-5}
    steps = np.arange(0, 10_000, 50)
    log = logged(cosine(steps, 5e-4, 500, 10_000, 6e-5), steps=steps)
    [*_, last] = findings(log, run={"length": 10_000}, **fields)
    assert last["overrides"] == [f"{RATE}.peak=0.0005", f"{RATE}.final=6e-05"]


def test_a_longer_run_is_still_a_remark_if_it_takes_a_digit_more():
    steps = np.arange(0, 1050, 10)
    plan = plan_of(**TRAPEZOID)
    result = audit(
        plan["learning_rate"], logged(4 * trapezoid(steps, 1050), steps=steps), plan=plan
    )
    assert [each["kind"] for each in result.findings] == ["scale", "lag"]
    assert "length is 1050, not 1000" in result.remarks[0]


def test_a_stated_length_is_the_cause_however_odd_it_is():
    steps = T[T < 750]
    log = replace(logged(trapezoid(steps, 12_347), steps=steps), stated_length=12_347)
    assert findings(log, **TRAPEZOID)[0]["overrides"] == ["run.length=12347"]


def test_a_lag_after_a_frozen_stretch_is_not_dated_back_into_it():
    position = np.select([T < 200, T < 400, T < 600], [T, T - 50, 350], T - 150)
    found = findings(logged(cosine(position)))
    lags = [(each["from_step"], each["lag"]) for each in found if each["kind"] == "lag"]
    assert lags == [(200, 50), (600, 150)]
