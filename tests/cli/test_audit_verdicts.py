"""Logs that could pass a wrong run or accuse a right one, as the command sees them."""

import json
import math

import pytest

PLAN = """
run: {length: 2000}
schedules:
  learning_rate: {cls: WarmupCosineDecay, peak: 3e-4, warmup: 100}
"""
BY_EPOCHS = (
    "{run: {length: 100 epochs}, schedules: {learning_rate: {cls: WarmupCosineDecay, peak: 1}}}"
)
STEPS = range(10, 2001, 10)


def rate(step):
    return 3e-4 * min(step / 100, (1 + math.cos(math.pi * max(step - 100, 0) / 1900)) / 2)


@pytest.fixture
def audit(cli, write):
    def audit(lines, *options, plan=PLAN):
        code, out, err = cli("audit", write(plan), write("".join(lines), "log"), *options)
        return code, " ".join(out.split()), err

    return audit


def test_rates_that_are_all_rounded_to_0_settle_nothing(audit, cli, tmp_path):
    lines = [f"step {step} | lr {rate(step):.3f}\n" for step in STEPS]
    code, out, _ = audit(lines)
    assert code == 2
    assert "half the plan would match too" in out
    code, _, err = cli("infer", tmp_path / "log")
    assert code == 2
    assert "every rate in the log is 0" in err


@pytest.mark.parametrize("after", ["", "\n"], ids=["joined", "alone"])
@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("", "step {0} | loss 2.1 | lr {1:.6e}\n"),
        ("", "step {0} | loss 2.1 | lr {1:.9f}\n"),
        ("step,loss,lr\n", "{0},2.1,{1:.6e}\n"),
        ("", "1700000000000 {1!r} {0}\n"),
    ],
)
def test_a_row_that_is_torn_anywhere_accuses_nobody(audit, header, form, after):
    lines = [header, *(form.format(step, rate(step)) for step in STEPS)]
    for length in range(1, len(lines[100]) - 1):
        code, out, _ = audit([*lines[:100], lines[100][:length] + after, *lines[101:]])
        assert code == 0, (lines[100][:length], out)


def test_rows_that_contradict_each_other_settle_nothing(audit):
    def lines(first):
        return [f"step {n} | lr {each:.6e}\n" for n in STEPS for each in (first(n), rate(n))]

    code, out, _ = audit(lines(lambda step: rate(step) * (8 if step > 1000 else 1)))
    assert code == 2
    assert "rows have another rate than a later row for the same step" in out
    assert audit(lines(lambda step: rate(step - 1)))[0] == 0  # Logged before and after the update.


@pytest.mark.parametrize("name", ["weight decay", "Weight-Decay", "wd"])
def test_a_stuck_weight_decay_departs_under_any_spelling(audit, name):
    plan = PLAN + "  weight_decay: {cls: Linear, start: [0, 0.04], limit: [2000, 0.4]}\n"
    rows = [f"{step},{rate(step)},0.04\n" for step in STEPS]
    assert audit([f"step,lr,{name}\n", *rows], plan=plan)[0] == 1
    code, _, err = audit(["step,lr,other\n", *rows], plan=plan)
    assert code == 0
    assert "no column has the name: weight_decay" in err


@pytest.mark.parametrize(
    ("steps", "share"), [([10, 20, 30, 1100], "1%"), ([*range(10, 101, 10), 1990, 2000], "5%")]
)
def test_a_hole_is_not_covered(audit, steps, share):
    _, out, _ = audit(["step,lr\n", *(f"{step},{rate(step)}\n" for step in steps)])
    assert f"covers {share} of the run" in out


def test_a_departure_that_ends_says_so(audit):
    _, out, _ = audit(["step,lr\n", *(f"{n},{3e-4 if n == 800 else rate(n)}\n" for n in STEPS)])
    assert "1 of the 200 rows differ, and none after step 800" in out


def test_a_log_by_epochs_is_explained_in_epochs(audit):
    def lines(formula):
        return ["epoch,lr\n", *(f"{epoch},{formula(epoch)}\n" for epoch in range(100))]

    def cosine(epoch, length=100):
        return (1 + math.cos(math.pi * epoch / length)) / 2

    _, out, _ = audit(lines(lambda epoch: cosine(epoch - 3 * (epoch >= 40))), plan=BY_EPOCHS)
    assert "lag from epoch 40: the run trails the plan by about 3 epochs" in out
    assert "the run's 100 epochs" in out
    _, out, _ = audit(lines(lambda n: n / 7 if n < 7 else cosine(n - 7, 93)), plan=BY_EPOCHS)
    assert "warmup=7 epochs" in out
    assert "000" not in out.partition("field from")[2]
    steps = lines(lambda epoch: 0.1 ** (epoch // 12))
    [finding] = json.loads(audit(steps, "--format", "json", plan=BY_EPOCHS)[1])["findings"]
    assert finding["plan"]["run"] == {"length": "100 epochs"}
