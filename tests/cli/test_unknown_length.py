"""`show`, `plot` and `check` on a scale of 0 to 100%, and `-o` beside included files."""

import json

import pytest

from tests.support import ROOT

FINE_TUNING = "{learning_rate: 2e-5, num_train_epochs: 3, lr_scheduler_type: cosine, %s}"
SHARES = [
    FINE_TUNING % "warmup_ratio: 0.1",
    (ROOT / "examples" / "any_trainer.yaml").read_text(),
    "{run: {length: 90 epochs}, schedules: {lr: {cls: WarmupCosineDecay, peak: 1, warmup: 10%}}}",
]


@pytest.mark.parametrize("config", SHARES)
def test_a_plan_in_shares_is_shown_in_percent(cli, write, config):
    code, out, err = cli("show", write(config))
    assert code == 0
    assert "at 10%" in out
    assert "step" not in out.replace("total_steps", "")
    assert "the scale is 0 to 100%" in err
    assert json.loads(cli("show", write(config), "--format", "json")[1])["is_length_nominal"]
    assert cli("check", write(config), "--lint-only", "--strict")[0] == 0
    assert cli("values", write(config))[0] == 2


@pytest.mark.parametrize(
    "config",
    [
        FINE_TUNING % "warmup_steps: 3",
        "{base_model: m, sequence_len: 8, learning_rate: 1}",  # Its warm-up is at most 100 steps.
        "schedules: {lr: {cls: WarmupStableDecay, peak: 1, warmup: 10%, decay: 5M}}",
        "schedules: {lr: {cls: PiecewiseConstant, boundaries: [10%, 2M], values: [3, 2, 1]}}",
    ],
)
def test_a_plan_with_a_length_in_steps_still_asks(cli, write, config):
    code, _, err = cli("show", write(config))
    assert code == 2
    assert "--set run.length=..." in err


def test_a_finding_is_placed_in_percent(cli, write):
    config = "schedules: {lr: {cls: WarmupCosineDecay, peak: 1, final: 0.1, length: 50%}}"
    assert "[decay-ends-early] at 50%" in cli("check", write(config), "--lint-only")[1]


def test_the_plot_has_an_axis_in_percent(cli, write, tmp_path):
    pytest.importorskip("matplotlib")
    assert cli("plot", write(SHARES[0]), "-o", tmp_path / "a.svg")[0] == 0
    assert "% of the run" in (tmp_path / "a.svg").read_text()
    assert cli("plot", write(SHARES[0]), "--x", "steps", "-o", tmp_path / "a.svg")[0] == 2


@pytest.mark.parametrize("command", [["convert"], ["branch", "--at", "5", "--cooldown", "3"]])
def test_an_included_file_is_not_overwritten(cli, write, command):
    included = write('{"zero_optimization": {}}', "ds.json")
    config = write(FINE_TUNING % "max_steps: 10, deepspeed: ds.json")
    code, _, err = cli(command[0], config, *command[1:], "-o", included)
    assert code == 2
    assert "which would be lost" in err
    assert included.read_text() == '{"zero_optimization": {}}'


@pytest.mark.parametrize(("length", "code"), [(37_600, 1), (37_000, 0), (40_000, 0)])
def test_a_decay_that_ends_one_warm_up_early_is_found(cli, write, length, code):
    rate = f"{{cls: WarmupCosineDecay, peak: 1, final: 0.1, warmup: 2400, length: {length}}}"
    config = write(f"{{run: {{length: 40k}}, schedules: {{lr: {rate}}}}}")
    result, out, _ = cli("check", config, "--lint-only", "--strict")
    assert (result, "one warm-up before" in " ".join(out.split())) == (code, bool(code))


def test_a_suggested_override_with_spaces_stays_on_one_line(cli, write):
    name = "my rate with a rather long name"
    rate = {"cls": "WarmupStableDecay", "peak": 1, "warmup": 50, "decay": 500}
    config = write(json.dumps({"run": {"length": 1000}, "schedules": {name: rate}}))
    rows = "".join(f"{n},{min(1, n / 100, (1000 - n) / 500)}\n" for n in range(0, 1000, 25))
    out = cli("audit", config, write("step,lr\n" + rows, "log"), "--rate-column", "lr")[1]
    assert f"--set 'schedules.{name}.warmup=100'" in out


def test_among_other_flags_the_length_is_said_to_be_optional(cli, write):
    config = write(FINE_TUNING % "warmup_ratio: 0.1, lr_foo_decay: 3")
    assert "leave out the flag for `run`" in cli("show", config)[2]
    assert cli("show", config, "--set", "source.lr_foo_decay=null")[0] == 0
