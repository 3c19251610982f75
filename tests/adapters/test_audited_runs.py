"""A run that an adapter drove passes `audit`, and fails it once its log is falsified."""

import json

import pytest

import lingsched
from lingsched import analysis

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")
pytest.importorskip("accelerate")

from lingsched.adapters.torch import optimizer  # noqa: E402
from tests.adapters import hf_trainer  # noqa: E402

# The plans are edited on purpose, and are too short for lint.
pytestmark = pytest.mark.filterwarnings("ignore:The plan differs", r"ignore:.*\[[a-z-]+\]$")

COSINE = {"cls": "WarmupCosineDecay", "peak": 1, "warmup": 3, "final": 0.1}
LINE = {"cls": "Linear", "start": [0, 0.5], "limit": ["100%", 0.25]}
SAVING = {"save_strategy": "steps", "save_steps": 8}


def plan(schedules, **section):
    return lingsched.from_dict({"schedules": schedules, "optimizer": {"name": "sgd", **section}})


def train(folder, params, resume=None, **arguments):
    trainer, _ = hf_trainer.new_trainer(folder, params, **SAVING, **arguments)
    trainer.train(resume_from_checkpoint=resume and str(folder / f"checkpoint-{resume}"))


def assert_audited(cli, checkpoint, falsified_steps=(12,)):
    code, out, err = cli("audit", checkpoint)
    assert code == 0, out + err
    path = checkpoint / "trainer_state.json"
    text = path.read_text()
    for step in falsified_steps:
        state = json.loads(text)
        for row in state["log_history"]:
            if row["step"] == step and "learning_rate" in row:
                row["learning_rate"] *= 1.1
        path.write_text(json.dumps(state))
        assert cli("audit", checkpoint)[0] == 1
    path.write_text(text)


def head(**fields):
    return [{"match": "head", **fields}]


@pytest.mark.parametrize(
    "params",
    [
        plan({"learning_rate": COSINE}, groups=[*head(lr_scale=0.1), {"match": "embed"}]),
        plan({"learning_rate": COSINE, "head_lr": LINE}, groups=head(learning_rate="head_lr")),
        plan({"learning_rate": COSINE, "fast": LINE}, groups=head(learning_rate="fast")),
        plan(
            {"learning_rate": COSINE, "head_lr": COSINE},
            groups=head(learning_rate="head_lr", lr_scale=3),
        ),
        plan({"main": COSINE}, learning_rate="main"),
        plan(
            {"main_lr": COSINE, "head_lr": LINE},
            learning_rate="main_lr",
            groups=head(learning_rate="head_lr", lr_scale=3),
        ),
        plan({"weight_decay": LINE}, learning_rate=0.5),
        plan({"head_lr": LINE}, learning_rate=0.7, groups=head(learning_rate="head_lr")),
        plan({"learning_rate": COSINE, "weight_decay": LINE}, groups=head(learning_rate=0.3)),
        plan({"learning_rate": hf_trainer.RATE}),
    ],
)
def test_a_trainer_run(cli, tmp_path, params):
    train(tmp_path, params)
    assert_audited(cli, tmp_path / "checkpoint-16")


def plateau(**fields):
    return {"cls": "Product", "schedules": [LINE, {"cls": "DevBased", "window": 2, **fields}]}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (plan({"learning_rate": COSINE}), plan({"learning_rate": {**COSINE, "peak": 0.5}})),
        (plan({"learning_rate": COSINE}), plan({"main": LINE}, learning_rate="main")),
        (plan({"learning_rate": plateau()}), plan({"learning_rate": plateau(decay=0.7, window=4)})),
    ],
)
def test_an_edit_at_a_resume(cli, tmp_path, before, after):
    train(tmp_path, before)
    train(tmp_path, after, resume=8)
    checkpoint = tmp_path / "checkpoint-16"
    assert_audited(cli, checkpoint, falsified_steps=(5, 8, 9, 12))
    code, out, _ = cli("audit", checkpoint / "lingsched.yaml", checkpoint / "trainer_state.json")
    assert code == 0
    text = " ".join(out.split())
    assert "as planned from step 8: the log matches the plan (8 rows, from step 9 to 16)" in text


@pytest.mark.parametrize(
    ("request_", "arguments"),
    [
        ({"cooldown": 6}, {"max_steps": 14}),
        ({"extend_to": 20}, {"max_steps": 20}),
        ({"batch_size": 2}, {"max_steps": 24, "per_device_train_batch_size": 2}),
    ],
)
def test_a_branch_at_a_resume(cli, tmp_path, request_, arguments):
    params = plan({"learning_rate": COSINE}, groups=head(learning_rate=0.3))
    params.run.length = "64 examples"
    train(tmp_path, params)
    branched = analysis.branch(
        lingsched.load(tmp_path / "checkpoint-8/lingsched.yaml"), 8, **request_
    )
    if "batch_size" in request_ and hf_trainer.transformers.__version__.startswith("4."):
        with pytest.raises(lingsched.ConfigError, match="train_batch_size in trainer_state"):
            train(tmp_path, branched, resume=8, **arguments)
        path = tmp_path / "checkpoint-8/trainer_state.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"train_batch_size": 2}))
    train(tmp_path, branched, resume=8, **arguments)
    assert_audited(cli, tmp_path / f"checkpoint-{arguments['max_steps']}")


@pytest.mark.parametrize("logging_steps", [1, 3])
def test_updates_that_a_grad_scaler_skips(cli, tmp_path, logging_steps):
    params = plan({"learning_rate": COSINE})
    trainer, moves = hf_trainer.new_trainer(tmp_path, params, logging_steps=logging_steps, **SAVING)
    trainer.accelerator.scaler = torch.amp.GradScaler("cpu")

    def overflow(gradient):
        return gradient * float("inf") if trainer.state.global_step in (0, 1, 6) else gradient

    trainer.model.head.register_hook(overflow)
    trainer.args.max_grad_norm = 0
    trainer.train()
    assert [step for step, move in enumerate(moves.head) if move == 0] == [0, 1, 2, 6]
    assert_audited(cli, tmp_path / "checkpoint-16")


def test_a_schedule_that_cannot_be_recorded_is_refused_and_not_accused(cli, tmp_path):
    train(tmp_path, plan({"learning_rate": COSINE}))
    checkpoint = tmp_path / "checkpoint-16"
    (checkpoint / "lingsched.yaml").unlink()
    record = json.loads((checkpoint / "lingsched_state.json").read_text())
    record["plans"][0]["config"]["schedules"]["learning_rate"] = None
    (checkpoint / "lingsched_state.json").write_text(json.dumps(record))
    code, _, err = cli("audit", checkpoint)
    assert code == 2
    assert "holds Python code" in err


@pytest.mark.parametrize("first_row", [0, 1])
def test_a_file_from_torch_save(cli, write, tmp_path, first_row):
    rows = ["step,lr"]
    saved = None
    for peak in (1, 0.5):
        params = plan({"learning_rate": {**COSINE, "peak": peak, "length": 16}})
        model = torch.nn.Linear(1, 1)
        opt, scheduler = optimizer(params.Instantiate(), model.named_parameters())
        if saved is not None:
            opt.load_state_dict(saved["optimizer"])
        for _ in range(8):
            rows.append(f"{scheduler.last_epoch + first_row},{opt.param_groups[0]['lr']}")
            model(torch.ones(1)).backward()
            opt.step()
            scheduler.step()
        saved = {"optimizer": opt.state_dict(), "scheduler": scheduler.state_dict()}
    torch.save(saved, tmp_path / "last.ckpt")
    log = write("\n".join(rows) + "\n", "log.csv")
    code, out, _ = cli("audit", tmp_path / "last.ckpt", log)
    assert (code, " ".join(out.split()).count("matches the plan (8 rows")) == (0, 2)
    lingsched.save(params, tmp_path / "last.yaml")
    assert cli("audit", tmp_path / "last.yaml", log)[0] == 1
