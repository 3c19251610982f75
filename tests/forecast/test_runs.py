"""Finding the loss in a log, and logs that cannot be fitted."""

import json

import numpy as np
import pytest

from lingsched import ConfigError, forecast
from tests.forecast import synthetic

PLAN = synthetic.plan(synthetic.trapezoid())
STEPS = np.arange(400, 24_001, 400)
TRUTH = synthetic.losses(PLAN, STEPS)


@pytest.fixture
def fit(tmp_path):
    def fit(steps=STEPS, options=None, **columns):
        log = synthetic.write_log(tmp_path / "log.csv", steps, **columns)
        return forecast.fit([(PLAN, log)], **(options or {}))

    return fit


@pytest.mark.parametrize(
    ("chosen", "others"),
    [
        ("val_loss", ["loss", "test_loss", "val_aux_loss", "best_val_loss"]),
        ("train/loss", ["val/aux_loss", "val/ce"]),
        ("train/CrossEntropyLoss", ["train/z_loss"]),
        ("eval/loss", ["train/loss"]),
        ("lm loss validation", ["lm loss", "lm loss validation ppl", "loss-scale"]),
        ("Loss", ["loss_scale", "z_loss", "val_accuracy"]),
        ("my-test-run - train/loss", ["my-test-run - train/loss__MAX"]),
    ],
)
def test_it_prefers_the_whole_validation_loss(fit, chosen, others):
    law = fit(**dict.fromkeys(others, TRUTH + 1), **{chosen: TRUTH})
    assert law.runs[0].column == chosen
    assert law.loss(PLAN, 24_000) == pytest.approx(TRUTH[-1], abs=1e-3)


def test_two_validation_sets_need_a_choice(fit):
    columns = {"eval_wiki_loss": TRUTH, "eval_code_loss": TRUTH - 1}
    with pytest.raises(ConfigError, match=r"no column for the loss.*eval_wiki_loss.*--loss-column"):
        fit(**columns)
    assert fit(options={"loss_column": "eval_code_loss"}, **columns).numbers["L0"] < 2


def test_a_noisy_training_loss_is_averaged(fit):
    steps = np.arange(400, 24_001)
    fine = np.arange(400, 24_001, 100)
    smooth = np.interp(steps, fine, synthetic.losses(PLAN, fine))
    law = fit(steps, loss=smooth + np.random.default_rng(0).normal(0, 0.05, len(steps)))
    assert "21,001 rows of loss are averaged to 200 points" in law.runs[0].remarks
    other = synthetic.plan(synthetic.trapezoid("40%"))
    assert law.loss(other, 24_000) == pytest.approx(synthetic.losses(other, [24_000])[0], abs=0.01)


def test_a_trainers_state_with_few_evaluations_is_fitted_by_its_training_loss(tmp_path):
    rates = PLAN["learning_rate"](STEPS - 1)
    rows = [
        {"step": int(step), "loss": loss, "learning_rate": rate}
        for step, loss, rate in zip(STEPS, TRUTH, rates, strict=True)
    ]
    rows += [{"step": 24_000, "eval_loss": 3.0}, {"step": 24_000, "train_loss": 3.4}]
    path = tmp_path / "trainer_state.json"
    path.write_text(json.dumps({"log_history": rows, "max_steps": 24_000}))
    [run] = forecast.fit([(PLAN, path)]).runs
    assert run.column == "loss"
    assert any("too few evaluations" in remark for remark in run.remarks)


def test_nan_between_evaluations_is_a_gap(fit):
    sparse = np.where(STEPS % 1200 == 0, TRUTH, np.nan)
    assert len(fit(loss=TRUTH, val_loss=sparse).runs[0].steps) == 18
    with pytest.raises(ConfigError, match="val_loss is nan at step"):
        fit(loss=TRUTH, val_loss=np.where(STEPS > 18_000, np.nan, sparse))


def test_runs_are_fitted_by_one_kind_of_loss(tmp_path):
    both = synthetic.write_log(tmp_path / "a.csv", STEPS, loss=TRUTH, val_loss=TRUTH + 0.3)
    training = synthetic.write_log(tmp_path / "b.csv", STEPS, loss=TRUTH)
    validation = synthetic.write_log(tmp_path / "c.csv", STEPS, val_loss=TRUTH)
    runs = forecast.fit([(PLAN, both), (PLAN, training)]).runs
    assert [run.column for run in runs] == ["loss", "loss"]
    with pytest.raises(ConfigError, match=r"c\.csv.*has only a validation loss"):
        forecast.fit([(PLAN, training), (PLAN, validation)])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"accuracy": TRUTH}, "has no column for the loss.*--loss-column"),
        ({"loss": np.where(STEPS >= 8000, np.nan, TRUTH)}, r"log\.csv:21.*the run diverged"),
        (
            {
                "loss": np.where(STEPS > 23_000, np.nan, TRUTH),
                "val_loss": [*TRUTH[:57], "", "", ""],
            },
            "loss is not finite from here to the end",
        ),
        ({"loss": TRUTH, "mode": ["train", "val"] * 30}, "both training and validation losses"),
        ({"steps": np.arange(60), "loss": TRUTH}, "ends at step 59 of 24,000, in the warm-up"),
        ({"loss": np.where(STEPS == 8000, np.inf, TRUTH)}, "is inf at step 8,000"),
        ({"loss": -TRUTH}, "must be above 0"),
        ({"loss": np.where(STEPS >= 20_000, 7, TRUTH)}, "to 7 at the end, so the run diverged"),
        ({"steps": STEPS[::8], "loss": TRUTH[::8]}, "has 7 point.* a fit needs 10"),
        (
            {"steps": 2 * STEPS, "loss": TRUTH},
            "goes on to step 48,000, and its plan ends at 24,000",
        ),
    ],
)
def test_logs_that_cannot_be_fitted_even_by_force(fit, columns, message):
    with pytest.raises(ConfigError, match=message):
        fit(options={"force": True}, **columns)


def test_a_transient_spike_is_not_divergence(fit):
    law = fit(loss=np.where(STEPS == 8000, TRUTH + 0.3, TRUTH))
    assert law.loss(PLAN, 24_000) == pytest.approx(TRUTH[-1], abs=2e-3)
