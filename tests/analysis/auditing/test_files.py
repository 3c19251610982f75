"""Verdicts on real files: seeded properties, and the logs that others have published."""

import json

import numpy as np

from lingsched.analysis import read_log
from lingsched.analysis.auditing import readings
from tests.analysis.auditing.formulas import cosine, csv, plan_of
from tests.support import public

FORMS = ["{!r}", "{:.8g}", "{:.3g}", "{:.2e}", "{:.4E}", "{:.6f}", "{:.5f}", "{:.4f}", "{:.10f}"]


def correct_run(seed):
    """A plan, and the counter, the numbers, the rates and the format of a log of it."""
    rng = np.random.default_rng(seed)
    epochs = int(rng.integers(12, 40))
    per_epoch = int(rng.integers(10, 200))
    length = epochs * per_epoch
    peak = float(rng.choice([3e-4, 1e-3, 0.02, 0.1]))
    fields = {"peak": peak, "warmup": length // 10, "final": peak * float(rng.choice([0, 0.1]))}
    run = {"length": length, "steps_per_epoch": per_epoch}
    plan = plan_of(run=run, cls="WarmupCosineDecay", **fields)
    rates = cosine(np.arange(length), length=length, **fields)
    if rng.random() < 0.5:
        rates = rates.astype(np.float32).astype(float)
    form = FORMS[seed % len(FORMS)]
    first = rng.integers(2)
    if rng.random() < 0.5:
        spacing = rng.integers(1, length // 20)
        updates = np.arange(rng.integers(spacing), length, spacing)
        return plan, "step", updates + first, rates[updates], form
    by_epoch = rates.reshape(epochs, per_epoch)
    held = [by_epoch[:, 0], by_epoch[:, -1], by_epoch.mean(axis=1)][rng.integers(3)]
    return plan, "epoch", np.arange(epochs) + first, held, form


def matches(write, plan, counter, numbers, rates, form):
    if form == "{!r}":
        pairs = zip(numbers.tolist(), rates.tolist(), strict=True)
        text = "".join(json.dumps({counter: number, "lr": rate}) + "\n" for number, rate in pairs)
    else:
        text = csv(numbers, form, counter, lr=rates)
    log = read_log(write(text, "log"), plan.run)
    # The verdict alone, since the search for an explanation of each spike would take long.
    return readings.read(plan["learning_rate"], log)[0].matches


def test_no_correct_run_is_accused(write):
    for seed in range(108):
        assert matches(write, *correct_run(seed)), f"seed {seed}"


def test_no_log_with_a_row_that_is_off_matches(write):
    for seed in range(108):
        plan, counter, numbers, rates, form = correct_run(seed)
        row = np.random.default_rng(seed).integers(len(rates))
        if form.endswith("f}"):
            last_digit = 10.0 ** -int(form[3:-2])
        else:
            digits = {"{!r}": 17, "{:.8g}": 8, "{:.3g}": 3, "{:.2e}": 3, "{:.4E}": 5}[form]
            last_digit = rates[row] * 10.0 ** (1 - digits)
        # Another numbering may move every row by a step, which coarse rounding cannot refute.
        in_a_step = np.abs(np.diff(plan["learning_rate"](np.arange(plan.total_steps)))).max()
        by_numbering = 0 if last_digit < rates.max() * 1e-6 else 2 * in_a_step
        rates[row] += 2 * last_digit + 3e-5 * rates[row] + 3e-7 * rates.max() + by_numbering
        assert not matches(write, plan, counter, numbers, rates, form), f"seed {seed}"


def test_the_numbering_may_shift_where_the_step_went_back(write):
    steps = np.concatenate([np.arange(15), np.arange(13, 25)])
    rates = cosine(np.concatenate([np.arange(15), np.arange(12, 24)]))
    log = read_log(write(csv(steps, lr=rates), "log.csv"))
    assert readings.read(plan_of()["learning_rate"], log)[0].matches


def test_each_published_log_gets_its_verdict(cli):
    folder = public("logs")
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        code, out, err = cli("audit", folder / expected["plan"], folder / name, "--format", "json")
        if expected["verdict"].startswith("refuse"):
            assert code == 2, name
            continue
        assert code != 2, err
        result = json.loads(out)
        assert result["rows"] == expected["rows"], name
        if expected["verdict"].startswith("match"):
            assert result["findings"] == [], name
        else:
            [finding] = result["findings"]
            assert (finding["kind"], finding["speed"]) == ("pace", 1 / 40), name
