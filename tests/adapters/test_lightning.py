"""Lightning's trainer applies a plan's rates, as read from the change of a weight."""

import csv
import os
import runpy
import subprocess
import sys
from datetime import timedelta
from inspect import signature

import numpy as np
import pytest

pl = pytest.importorskip("lightning.pytorch")

import torch  # noqa: E402
from lightning.pytorch import callbacks  # noqa: E402
from lightning.pytorch.loggers import CSVLogger  # noqa: E402
from lightning.pytorch.tuner import Tuner  # noqa: E402
from torch.utils.data import BatchSampler, DataLoader, IterableDataset  # noqa: E402

from lingsched import ConfigError, load, save, schedule  # noqa: E402
from lingsched.adapters.lightning import configure_optimizers  # noqa: E402
from tests.adapters.lightning_runs import (  # noqa: E402
    QUIET,
    Probe,
    Probing,
    falling,
    from_file,
    loader,
    on_plateau,
    params_of,
)
from tests.adapters.test_many_devices import in_two_processes, printed  # noqa: E402
from tests.oracle import dev_factors  # noqa: E402
from tests.support import CONFIGS, ROOT  # noqa: E402

saves_as_in_2_6 = pytest.mark.skipif(
    pl.__version__.startswith("2.5."), reason="this ModelCheckpoint saves at other times"
)

# Any other warning, such as one of ours that no test expects, is an error.
pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning",
    "ignore:.*(many workers|no .val_dataloader|but have no .val_dataloader|GPU available)",
    "ignore:.*(exists and is not empty|dataloader is not resumable|have defined a)",
    "ignore:.*(LeafSpec|callbacks used to create the checkpoint)",
)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _on_one_thread():
    """On a busy machine, PyTorch's threads spend longer waiting for each other than working."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def trainer_of(**settings):
    return pl.Trainer(**(QUIET | settings))


def fit(probe, data=None, ckpt_path=None, **settings):
    trainer = trainer_of(**settings)
    data = loader() if data is None else data
    # Lightning has this argument from 2.6.
    strict = {"weights_only": True} if "weights_only" in signature(trainer.fit).parameters else {}
    trainer.fit(probe, data, loader(2), ckpt_path=ckpt_path, **strict)
    return probe


def fit_and_save(probe, saving, data=None, ckpt_path=None, **settings):
    """Also writes checkpoints such as step=4.ckpt, as often as `saving` says."""
    saver = callbacks.ModelCheckpoint(".", "{step}", save_top_k=-1, **saving)
    return fit(probe, data, ckpt_path, enable_checkpointing=True, callbacks=[saver], **settings)


def halving_by(step, **optimizer):
    """A plan whose rate falls from 1 to 0.5 at `step`, however long the run is."""
    rate = schedule.Linear.Params().Set(start=(0, 1.0), limit=(step, 0.5))
    return params_of(rate, **optimizer).Set(accept=["decay-ends-early"])


def fall(updates):
    return [1 - step / updates for step in range(updates)]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-9)


def logged(path, column):
    with open(path) as file:
        rows = [row for row in csv.DictReader(file) if row[column]]
    return {int(row["step"]): float(row[column]) for row in rows}


class Stream(IterableDataset):
    def __iter__(self):
        return iter(torch.ones(8))


def stream():
    return DataLoader(Stream(), batch_size=2)


# The trainer's facts.


@pytest.mark.parametrize(
    ("data", "settings", "updates"),
    [
        (loader(), {"max_epochs": 2}, 8),
        (loader(7), {"max_epochs": 2}, 8),
        (loader(), {"max_epochs": 2, "accumulate_grad_batches": 2}, 4),
        (loader(), {"max_epochs": 2, "limit_train_batches": 3}, 6),
        (loader(), {"max_epochs": 3, "limit_train_batches": 0.5}, 6),
        (loader(), {"max_epochs": 2, "max_steps": 5}, 5),
        (loader(), {"max_epochs": 2, "max_steps": 50}, 8),
        (loader(), {"max_epochs": -1, "max_steps": 6}, 6),
        (loader(), {"max_epochs": 2, "precision": "bf16-mixed"}, 8),
        (stream(), {"max_steps": 6}, 6),
        (stream(), {"max_epochs": 2, "limit_train_batches": 3}, 6),
        ({"short": loader(4), "long": loader(6)}, {"max_epochs": 2}, 6),
    ],
)
def test_the_plan_ends_with_the_trainer(data, settings, updates):
    assert_close(fit(Probe(params_of(falling())), data, **settings).moves, fall(updates))


def test_the_last_batches_of_an_epoch_make_an_update():
    probe = Probe(params_of(falling("2 epochs"), accumulate=3))
    fit(probe, max_epochs=2, accumulate_grad_batches=3)
    # Lightning divides the loss of the one batch that is left by 3, like any other.
    assert_close(probe.moves, [1, 0.75 / 3, 0.5, 0.25 / 3])


@pytest.mark.parametrize(
    "data", [loader(), DataLoader(torch.ones(8), batch_sampler=BatchSampler(range(8), 2, False))]
)
def test_the_batch_size_is_that_of_a_whole_update(data):
    probe = Probe(params_of(falling("16 examples")))
    assert_close(fit(probe, data, max_epochs=2, accumulate_grad_batches=2).moves, fall(4))


@pytest.mark.parametrize(
    ("end", "data", "settings", "missing"),
    [
        ("100%", stream(), {"max_epochs": 2}, "length"),
        ("100%", stream(), {"max_epochs": 2, "max_steps": 50}, "length"),
        ("100%", loader(), {"max_epochs": -1}, "length"),
        ("100%", loader(), {"max_epochs": 2, "reload_dataloaders_every_n_epochs": 1}, "length"),
        ("1 epoch", stream(), {"max_steps": 4}, "per_epoch"),
        ("8 examples", DataLoader(torch.ones(4, 2), batch_size=None), {"max_steps": 4}, "batch"),
        ("8 examples", {"a": loader(), "b": loader()}, {"max_steps": 4}, "batch"),
    ],
)
def test_what_the_trainer_cannot_know_is_not_guessed(end, data, settings, missing):
    with pytest.raises(ConfigError, match=missing):
        fit(Probe(params_of(falling(end))), data, **settings)


@pytest.mark.parametrize(
    ("run", "accumulate", "message"),
    [
        ({"length": 10}, 1, "run.length makes 10 updates.* has 8.*max_epochs"),
        ({"steps_per_epoch": 5}, 1, "run.steps_per_epoch .* 5 updates.* has 4"),
        ({"batch_size": 32}, 1, "run.batch_size .* 32 examples.* has 2"),
        ({}, 4, "optimizer.accumulate .* 4 batches.* has 1.*accumulate_grad_batches"),
    ],
)
def test_a_plan_that_contradicts_the_trainer_is_refused(run, accumulate, message):
    probe = Probe(params_of(falling(8), run, accumulate=accumulate).Instantiate())
    with pytest.raises(ConfigError, match=message):
        fit(probe, max_epochs=2)
    assert probe.moves == []


def test_a_stream_that_ends_before_the_plan_warns():
    probe = Probe(params_of(falling(), {"length": 10}))
    with pytest.warns(UserWarning, match="ended after 8 updates, and the plan has 10"):
        fit(probe, stream(), max_epochs=2)
    assert_close(probe.moves, fall(10)[:8])


def test_a_fast_dev_run_is_no_contradiction():
    probe = Probe(params_of(falling(), {"length": "2 epochs", "steps_per_epoch": 4}))
    assert_close(fit(probe, fast_dev_run=2).moves, fall(8)[:2])


def test_a_fast_dev_run_takes_a_plan_with_a_warm_up_and_no_length():
    probe = Probe(params_of({"cls": "WarmupCosineDecay", "peak": 1, "warmup": 4}))
    with pytest.warns(UserWarning, match="hides the run's length"):
        assert_close(fit(probe, fast_dev_run=2).moves, [0, 0.25])


# Evaluations.


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({"max_epochs": 3}, [1] * 8 + [0.5] * 4),
        ({"max_epochs": 2, "val_check_interval": 2}, [1] * 4 + [0.5] * 2 + [0.25] * 2),
        ({"max_epochs": 5, "check_val_every_n_epoch": 2}, [1] * 16 + [0.5] * 4),
        (
            {"max_epochs": 3, "val_check_interval": 3, "check_val_every_n_epoch": None},
            [1] * 6 + [0.5] * 3 + [0.25] * 3,
        ),
    ],
)
def test_each_real_validation_reaches_a_dev_based(settings, rates):
    # The sanity check has the lowest loss, after which the first validation would be a drop.
    probe = Probe(params_of(on_plateau()), "val_loss", losses={0: 0.0})
    assert_close(fit(probe, **settings).moves, rates)


def test_only_the_validations_of_fit_are_observed_and_each_once(monkeypatch):
    observed = []
    monkeypatch.setattr(
        schedule.DevBased, "Observe", lambda self, step, metric: observed.append((step, metric))
    )
    probe = Probe(params_of(on_plateau()), "val_loss", losses={4: 3.0, 8: 2.0})
    trainer = trainer_of(max_epochs=1)
    own_callbacks = list(trainer.callbacks)
    trainer.fit(probe, loader(), loader(2))
    trainer.validate(probe, loader(2), verbose=False)
    trainer.fit_loop.max_epochs = 2
    with pytest.warns(UserWarning, match="has made 4 updates"):
        trainer.fit(probe, loader(), loader(2))
    assert observed == [(4, 3.0), (8, 2.0)]
    assert trainer.callbacks == own_callbacks


def fit_twice(first, second):
    """Trains two epochs with one plan, and a third with another on the same trainer."""
    probe = Probe(first, "val_loss")
    trainer = trainer_of(max_epochs=2)
    trainer.fit(probe, loader(), loader(2))
    trainer.fit_loop.max_epochs = 3
    probe.plan = second
    trainer.fit(probe, loader(), loader(2))
    return probe


def test_a_second_fit_keeps_the_state_of_a_dev_based():
    with pytest.warns(UserWarning, match="has made 8 updates"):
        probe = fit_twice(params_of(on_plateau()), params_of(on_plateau()))
    assert_close(probe.moves, [1] * 8 + [0.5] * 4)


def test_a_second_fit_that_would_move_the_past_is_refused():
    with pytest.raises(ConfigError, match=r"(?s)length 8 becomes 12.*lingsched branch"):
        fit_twice(params_of(falling()), params_of(falling()))


def test_a_second_fit_may_switch_the_optimizer():
    adam = halving_by(4, name="adam", epsilon=1e-30)
    with pytest.warns(UserWarning, match="has made 8 updates"):
        probe = fit_twice(adam, halving_by(4))
    assert_close(probe.moves, fall(8)[:4] + [0.5] * 8)


def test_an_optimizer_that_is_rebuilt_during_the_run_takes_over():
    class Rebuilding(Probe):
        def on_train_epoch_start(self):
            if self.current_epoch == 1:
                self.trainer.strategy.setup_optimizers(self.trainer)
            self.callbacks_seen.append(len(self.trainer.callbacks))

    probe = Rebuilding(params_of(falling()))
    probe.callbacks_seen = []
    with pytest.warns(UserWarning, match="has made 4 updates, so the plan goes on"):
        fit(probe, max_epochs=2)
    assert_close(probe.moves, fall(8))
    assert probe.callbacks_seen == [1, 1]


@pytest.mark.parametrize(
    ("monitor", "settings", "message", "updates"),
    [
        (None, {}, 'learning_rate has a DevBased.*monitor="val_loss"', 0),
        ("val_loss", {"limit_val_batches": 0}, "does not validate", 0),
        ("val_los", {}, "monitor is 'val_los'.*did you mean val_loss", 4),
    ],
)
def test_a_dev_based_that_gets_no_metric_is_an_error(monitor, settings, message, updates):
    probe = Probe(params_of(on_plateau()), monitor)
    with pytest.raises(ConfigError, match=message):
        fit(probe, max_epochs=2, **settings)
    assert len(probe.moves) == updates
    assert probe.trainer.callbacks == []


def test_a_history_that_another_program_writes_needs_no_monitor(tmp_path):
    class Evaluated(Probe):
        def on_train_epoch_end(self):
            with (tmp_path / "eval_dev" / "loss.history.txt").open("a") as file:
                file.write(f"{self.global_step} 9.0\n")

    (tmp_path / "eval_dev").mkdir()
    probe = fit(Evaluated(params_of(from_file(tmp_path))), max_epochs=3, limit_val_batches=0)
    assert_close(probe.moves, [1] * 8 + [0.5] * 4)


# Checkpoints.


EACH_EPOCH = {}
EACH_VALIDATION = {"save_on_train_epoch_end": False}
EACH_STEP = {"every_n_train_steps": 1}


def decaying_probe():
    rate = schedule.Product.Params().Set(schedules=[falling(), on_plateau()])
    return Probe(params_of(rate, momentum=0.5), "val_loss")


@pytest.mark.parametrize(
    ("saving", "settings", "step"),
    [
        (EACH_EPOCH, {}, 8),
        (EACH_EPOCH, {"accumulate_grad_batches": 2}, 4),
        (EACH_EPOCH, {"val_check_interval": 2}, 6),
        (EACH_EPOCH, {"check_val_every_n_epoch": 2}, 8),
        (EACH_VALIDATION, {}, 8),
        (EACH_STEP, {}, 10),
        # Lightning alone would lose an epoch in these.
        (EACH_EPOCH, {"max_steps": 16}, 8),
        ({"save_on_train_epoch_end": True}, {"max_steps": 16, "check_val_every_n_epoch": 2}, 4),
        # These are saved just before a validation.
        (EACH_STEP, {}, 8),
        (EACH_STEP, {"val_check_interval": 2}, 6),
        (EACH_STEP, {"accumulate_grad_batches": 2}, 4),
        (EACH_STEP, {"check_val_every_n_epoch": 2}, 8),
        (EACH_STEP, {"val_check_interval": 3, "check_val_every_n_epoch": None}, 6),
        pytest.param({"train_time_interval": timedelta(0)}, {}, 8, marks=saves_as_in_2_6),
        # No validation is due after this epoch.
        (EACH_STEP, {"check_val_every_n_epoch": 2}, 4),
    ],
)
def test_a_resumed_run_ends_on_the_weights_of_an_unbroken_one(saving, settings, step):
    whole = fit_and_save(decaying_probe(), saving, max_epochs=4, **settings)
    resumed = fit(decaying_probe(), ckpt_path=f"step={step}.ckpt", max_epochs=4, **settings)
    assert resumed.moves == whole.moves[step:]
    assert resumed.body.item() == whole.body.item()


@pytest.mark.parametrize("saving", [EACH_EPOCH, EACH_VALIDATION, EACH_STEP])
def test_a_run_can_be_resumed_twice(saving):
    settings = {"max_epochs": 6, "check_val_every_n_epoch": 2}
    whole = fit_and_save(decaying_probe(), {"every_n_train_steps": 12}, **settings)
    fit_and_save(decaying_probe(), saving, ckpt_path="step=12.ckpt", **settings)
    assert fit(decaying_probe(), None, "step=16.ckpt", **settings).moves == whole.moves[16:]


@saves_as_in_2_6
def test_manual_optimization_gets_the_skipped_validation_too():
    plan = params_of(on_plateau())
    with pytest.warns(UserWarning, match="no pre-optimization state"):
        fit_and_save(Manual(plan, "val_loss"), EACH_STEP, max_epochs=3)
    resumed = fit(Manual(plan, "val_loss"), ckpt_path="step=4.ckpt", max_epochs=3)
    assert_close(resumed.moves, [0.5, 0.5])


@pytest.mark.parametrize(
    ("saving", "step", "batch_size", "epochs", "length"),
    [
        (EACH_EPOCH, 8, 2, 5, 8 + 3 * 4),
        (EACH_EPOCH, 8, 1, 4, 8 + 2 * 8),
        (EACH_EPOCH, 8, 4, 4, 8 + 2 * 2),
        (EACH_VALIDATION, 8, 1, 4, 8 + 2 * 8),
        (EACH_VALIDATION, 8, 3, 4, 8 + 2 * 3),
        (EACH_STEP, 8, 1, 4, 8 + 2 * 8),
        # Lightning goes on from the fourth batch of the second epoch, if there still is one.
        (EACH_STEP, 7, 1, 4, 7 + 5 + 2 * 8),
        (EACH_STEP, 7, 4, 4, 7 + 2 * 2),
    ],
)
def test_a_resume_that_would_move_the_past_is_refused_with_a_command_that_works(
    saving, step, batch_size, epochs, length
):
    def resume(plan):
        probe = Probe(plan)
        return fit(probe, loader(8, batch_size), f"step={step}.ckpt", max_epochs=epochs)

    fit_and_save(Probe(params_of(falling())), saving, max_epochs=4)
    with pytest.raises(ConfigError, match=f"length 16 becomes {length}") as refusal:
        resume(params_of(falling()))
    run_branch_command(refusal.value)
    branched = load("branched.yaml")
    resumed = resume(branched)
    assert resumed.trainer.global_step == length
    assert_close(resumed.moves, branched.Instantiate()["learning_rate"](np.arange(step, length)))
    # It continues from the old rate, with no jump, and goes on falling.
    assert_close(resumed.moves[0], 1 - step / 16)
    assert np.all(np.diff(resumed.moves) < 0)


def run_branch_command(error):
    [command] = [line for line in str(error).splitlines() if "lingsched branch" in line]
    script = f'lingsched() {{ "{sys.executable}" -m lingsched "$@"; }}; {command}'
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_plan_in_examples_resumes_at_another_batch_size_once_it_is_branched():
    plan = params_of(falling(), {"length": "32 examples"})
    fit_and_save(Probe(plan), EACH_EPOCH, max_epochs=4)
    with pytest.raises(ConfigError, match="batch_size 2 becomes 1") as refusal:
        fit(Probe(plan), loader(8, 1), "step=8.ckpt", max_epochs=4)
    run_branch_command(refusal.value)
    resumed = fit(Probe(load("branched.yaml")), loader(8, 1), "step=8.ckpt", max_epochs=4)
    # Half of the examples are left, and each update now takes one.
    assert_close(resumed.moves, fall(32)[16:])


def test_the_command_fits_the_trainer_if_whole_epochs_miss_a_stated_length():
    plan = params_of(falling(), {"length": "32 examples"})
    fit_and_save(Probe(plan), EACH_STEP, max_epochs=4)
    # Lightning goes on from the fourth batch, and so repeats three examples.
    message = "trainer's 28 updates. To end after 32 examples, give only .* train for 25"
    with pytest.raises(ConfigError, match=message) as refusal:
        fit(Probe(plan), loader(8, 1), "step=7.ckpt", max_epochs=4)
    run_branch_command(refusal.value)
    resumed = fit(Probe(load("branched.yaml")), loader(8, 1), "step=7.ckpt", max_epochs=4)
    assert_close(resumed.moves, (1 - 7 / 16) * np.array(fall(21)))

    with pytest.raises(ConfigError, match="--batch-size 1 -o") as refusal:
        fit(Probe(plan), loader(8, 1), "step=7.ckpt", max_steps=25)
    run_branch_command(refusal.value)
    resumed = fit(Probe(load("branched.yaml")), loader(8, 1), "step=7.ckpt", max_steps=25)
    assert_close(resumed.moves, fall(32)[14:])


@pytest.mark.parametrize(("batch_size", "epochs", "length"), [(2, 5, 20), (1, 4, 24), (4, 4, 12)])
def test_a_resume_that_moves_nothing_is_silent(batch_size, epochs, length):
    fit_and_save(Probe(halving_by(10)), EACH_EPOCH, max_epochs=4)
    probe = Probe(halving_by(10))
    fit(probe, loader(8, batch_size), "step=8.ckpt", max_epochs=epochs)
    assert_close(probe.moves, [0.6, 0.55] + [0.5] * (length - 10))


def test_an_edit_applies_from_the_resumed_step():
    fit_and_save(Probe(params_of(falling(16))), EACH_EPOCH, max_epochs=4)
    with pytest.warns(UserWarning, match="applies from step 8: schedules.learning_rate.limit"):
        probe = fit(Probe(halving_by(16)), ckpt_path="step=8.ckpt", max_epochs=4)
    assert_close(probe.moves, fall(32)[8:16])


def test_a_strategy_that_reads_its_checkpoint_late_is_checked_too():
    class Late(pl.strategies.SingleDeviceStrategy):
        restore_checkpoint_after_setup = True  # As in FSDP, which needs a GPU.

    def resume(probe, batch_size):
        return fit(probe, loader(8, batch_size), "step=8.ckpt", max_epochs=4, strategy=Late())

    whole = fit_and_save(decaying_probe(), EACH_STEP, max_epochs=4)
    assert resume(decaying_probe(), 2).moves == whole.moves[8:]
    accepting = decaying_probe()
    accepting.plan.accept = ["past-may-move"]
    with (
        pytest.warns(UserWarning, match="applies from step 8"),
        pytest.raises(ConfigError, match="makes 32 updates, but the trainer has 24"),
    ):
        resume(accepting, 1)


def test_a_loader_with_a_state_resumes_at_its_place(tmp_path):
    class Counting:
        place = 0

        def __len__(self):
            return 4

        def __iter__(self):
            while True:
                self.place += 1
                yield torch.tensor(self.place)

        def state_dict(self):
            return {"place": self.place}

        def load_state_dict(self, state):
            self.place = state["place"]

    class Weighted(Probe):
        def training_step(self, batch):
            return batch * super().training_step(batch)

    saver = callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=2, save_top_k=-1)
    plan = params_of(falling())
    fit(Weighted(plan), Counting(), max_epochs=1, enable_checkpointing=True, callbacks=[saver])
    resumed = fit(Weighted(plan), Counting(), tmp_path / "step=2.ckpt", max_epochs=1)
    assert_close(resumed.moves, [3 * 0.5, 4 * 0.25])


def test_a_plan_among_the_hyperparameters_warns():
    probe = Probe(params_of(falling()))
    probe.hparams["plan"] = probe.plan
    with pytest.warns(UserWarning, match='weights_only=True.*ignore="plan"'):
        fit(probe, max_steps=1)


# Logs.


def test_the_resolved_schedule_is_logged_at_the_start(caplog):
    plan = params_of({"cls": "WarmupCosineDecay", "peak": 0.5, "warmup": "25%"})
    fit(Probe(plan), max_epochs=2)
    [line] = [record.getMessage() for record in caplog.records if record.name == "lingsched"]
    assert "learning_rate warms up from 0 to its peak of 0.5 at step 2" in line


@pytest.mark.parametrize("has_monitor", [False, True])
@pytest.mark.parametrize(
    "groups", [[], [{"match": "head", "lr_scale": 3}], [{"match": ".*", "lr_scale": 3}]]
)
def test_every_schedule_is_logged_and_the_log_passes_the_audit(groups, has_monitor, cli):
    rate = schedule.Product.Params().Set(schedules=[falling(), on_plateau()])
    plan = params_of(rate, {"length": 12}, groups=groups, momentum="inertia")
    plan.schedules["inertia"] = schedule.Linear.Params().Set(start=(0, 0.0), limit=(12, 0.6))
    fit(
        Probe(plan, "val_loss"),
        loader(16),
        max_epochs=3,
        accumulate_grad_batches=2,
        callbacks=[callbacks.LearningRateMonitor()] if has_monitor else [],
        logger=CSVLogger(".", name="", version=""),
        log_every_n_steps=2,
    )
    rates = np.array(fall(12)) * ([1] * 8 + [0.5] * 4)
    for name, values in [("learning_rate", rates), ("inertia", np.arange(12) / 20)]:
        column = logged("metrics.csv", name)
        assert list(column) == [1, 3, 5, 7, 9, 11]
        assert_close(list(column.values()), values[1::2])
    save(plan, "plan.yaml")
    code, out, err = cli("audit", "plan.yaml", "metrics.csv")
    assert code == 0, out + err


def test_a_metric_of_the_modules_own_keeps_its_name():
    class Logging(Probe):
        def training_step(self, batch):
            self.log("learning_rate", 7.0)
            return super().training_step(batch)

    logger = CSVLogger(".", name="", version="")
    fit(Logging(params_of(falling())), max_epochs=1, logger=logger, log_every_n_steps=1)
    with open("metrics.csv") as file:
        rows = [row for row in csv.DictReader(file) if row["learning_rate"]]
    assert [row["learning_rate"] for row in rows] == ["7.0"] * 4


# The optimizer.


@pytest.mark.parametrize(
    ("group", "name"), [({}, "SGD"), ({"name": "adam", "epsilon": 1e-30}, "Mixed")]
)
def test_the_monitor_logs_the_rates_that_are_applied(group, name, tmp_path):
    rate = schedule.Product.Params().Set(schedules=[falling(), on_plateau()])
    probe = Probe(params_of(rate, groups=[{"match": "head", "lr_scale": 3, **group}]), "val_loss")
    monitor = callbacks.LearningRateMonitor()
    logger = CSVLogger(tmp_path, name="", version="")
    fit(probe, max_epochs=3, callbacks=[monitor], logger=logger, log_every_n_steps=1)
    expected = np.array(fall(12)) * ([1] * 8 + [0.5] * 4)
    for key, moves, scale in [("pg1", probe.moves, 1), ("pg2", probe.head_moves, 3)]:
        column = logged(tmp_path / "metrics.csv", f"lr-{name}/{key}")
        assert_close(moves, expected * scale)
        assert_close([column[step] for step in range(12)], expected * scale)
        assert_close(monitor.lrs[f"lr-{name}/{key}"], expected * scale)


def assert_clipped_to(norm, probe, added=0):
    # The gradient is (1, 1). Lightning's clipping has `added` 1e-6 to its norm, and a plan's not.
    assert_close(probe.moves, np.array(fall(4)) * norm / (2**0.5 + added))


def test_either_the_plan_or_the_trainer_clips():
    assert_clipped_to(0.5, fit(Probe(params_of(falling(), clip_norm=0.5)), max_epochs=1))
    by_trainer = fit(Probe(params_of(falling())), max_epochs=1, gradient_clip_val=0.1)
    assert_clipped_to(0.1, by_trainer, added=1e-6)


def test_the_plans_clipping_replaces_the_trainers_for_this_run():
    probe = Probe(params_of(falling(), clip_norm=0.5))
    with pytest.warns(UserWarning, match="clip_norm of 0.5 replaces .*gradient_clip_val of 0.1"):
        fit(probe, max_epochs=1, gradient_clip_val=0.1)
    assert_clipped_to(0.5, probe)
    assert probe.trainer.gradient_clip_val == 0.1


def test_a_module_that_may_clip_by_itself_is_refused():
    class Clipping(Probe):
        def configure_gradient_clipping(self, optimizer, **settings):
            self.clip_gradients(optimizer, 0.1)

    with pytest.raises(ConfigError, match=r"clip_norm is set.*configure_gradient_clipping"):
        fit(Clipping(params_of(falling(), clip_norm=0.5)), max_steps=1)


def test_an_overflow_in_16_bits_does_not_move_the_schedule():
    class Overflowing(Probe):
        def training_step(self, batch):
            return super().training_step(batch) * (torch.inf if self.global_step == 1 else 1)

    # On a CPU, `precision="16-mixed"` would fall back to bfloat16, which has no scaler.
    mixed = pl.plugins.MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    probe = Overflowing(params_of(falling(), clip_norm=0.5))
    logger = CSVLogger(".", name="", version="")
    fit(probe, max_epochs=1, plugins=[mixed], logger=logger, log_every_n_steps=1)
    assert logged("metrics.csv", "learning_rate") == {0: 1, 1: 0.75, 2: 0.5}
    assert_close(probe.moves, np.array([1, 0, 0.75, 0.5]) * 0.5 / 2**0.5)


def test_a_frozen_weight_stays_until_it_is_unfrozen():
    class Thawing(Probe):
        def on_train_epoch_start(self):
            self.head.requires_grad_(self.current_epoch > 0)

    probe = Thawing(params_of(falling(), weight_decay=0.5))
    probe.head.requires_grad_(False).fill_(2)
    fit(probe, max_epochs=2)
    # The gradient of 1 and the decay of 0.5 * 2, at the rate of step 4.
    assert_close(probe.head_moves[:5], [0, 0, 0, 0, 2 * 0.5])


class Manual(Probe):
    """Makes an update of every second batch."""

    def __init__(self, *args):
        super().__init__(*args)
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        self.manual_backward(super().training_step(batch) / 2)
        if batch_idx % 2:
            self.optimizers().step()
            self.optimizers().zero_grad()
        self.lr_schedulers().step()  # A habit that does no harm.


def test_manual_optimization_follows_the_modules_own_updates():
    rate = schedule.Product.Params().Set(schedules=[falling(), on_plateau()])
    probe = fit(Manual(params_of(rate, {"length": 6}), "val_loss"), max_epochs=3)
    assert_close(probe.moves, np.array(fall(6)) * [1, 1, 1, 1, 0.5, 0.5])
    with pytest.raises(ConfigError, match="length"):
        fit(Manual(params_of(falling())), max_epochs=3)


# Lightning's other parts.


def test_the_tuner_tries_its_own_rates_and_leaves_the_plan_unused():
    rate = schedule.Product.Params().Set(schedules=[falling(12), on_plateau()])
    probe = Probe(params_of(rate).Instantiate(), "val_loss")
    trainer = trainer_of(max_epochs=3)
    sweep = {"min_lr": 1, "max_lr": 7, "num_training": 6, "early_stop_threshold": None}
    found = Tuner(trainer).lr_find(
        probe, loader(), loader(2), mode="linear", update_attr=False, **sweep
    )
    assert_close(probe.moves, found.results["lr"])
    probe.moves.clear()
    trainer.fit(probe, loader(), loader(2))
    assert_close(probe.moves, np.array(fall(12)) * ([1] * 8 + [0.5] * 4))


def test_the_plan_takes_the_batch_size_that_the_tuner_found():
    class Sized(Probe):
        batch_size = 1

        def train_dataloader(self):
            return loader(96, self.batch_size)

        def val_dataloader(self):
            return loader(2)

    probe = Sized(params_of(falling()))
    trainer = trainer_of(max_epochs=1)
    size = Tuner(trainer).scale_batch_size(probe, max_trials=2)
    probe.moves.clear()
    trainer.fit(probe)
    assert size > 1
    assert_close(probe.moves, fall(96 // size))


@pytest.mark.parametrize(
    "callback",
    [
        callbacks.GradientAccumulationScheduler({1: 2}),
        callbacks.StochasticWeightAveraging(0.1),
        callbacks.BackboneFinetuning(),
        callbacks.LearningRateFinder(),
        callbacks.BatchSizeFinder(),
    ],
    ids=lambda callback: type(callback).__name__,
)
def test_a_callback_that_would_undo_the_plan_is_refused(callback):
    probe = Probe(params_of(falling()))
    probe.trainer = trainer_of(max_epochs=2, callbacks=[callback])
    with pytest.raises(ConfigError, match=f"{type(callback).__name__} cannot be used"):
        probe.configure_optimizers()


def test_an_old_lightning_is_refused(monkeypatch):
    monkeypatch.setattr(sys.modules[pl.__name__.partition(".")[0]], "__version__", "2.4.0")
    probe = Probe(params_of(falling()))
    probe.trainer = trainer_of(max_epochs=2)
    with pytest.raises(ConfigError, match=r"needs lightning 2\.5 or later, and 2\.4\.0 is"):
        probe.configure_optimizers()


def test_wrong_arguments_are_named():
    plan = params_of(falling())
    with pytest.raises(ConfigError, match="module must be a LightningModule, got 'Linear'"):
        configure_optimizers(torch.nn.Linear(1, 1), plan)
    with pytest.raises(ConfigError, match="module has no Trainer"):
        Probe(plan).configure_optimizers()
    with pytest.raises(ConfigError, match="plan must be a plan"):
        fit(Probe("plan.yaml"), max_epochs=1)


def test_the_package_pytorch_lightning_works_too():
    package = pytest.importorskip("pytorch_lightning")

    class Other(Probing, package.LightningModule):
        pass

    rate = schedule.Product.Params().Set(schedules=[falling(), on_plateau()])
    probe = Other(params_of(rate), "val_loss")
    package.Trainer(**QUIET, max_epochs=3).fit(probe, loader(), loader(2))
    assert_close(probe.moves, np.array(fall(12)) * ([1] * 8 + [0.5] * 4))


def test_the_adapter_imports_neither_package():
    code = (
        "import sys, lingsched.adapters.lightning;"
        "print(sorted({'lightning', 'pytorch_lightning'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr


def test_two_processes_give_the_rates_of_one(tmp_path):
    worker = [sys.executable, "-m", "tests.adapters.lightning_runs"]
    replicas, errors = printed(in_two_processes(worker, tmp_path), "rates ")
    assert len(replicas) == 2, errors
    expected = np.array(fall(10)) * [1, 1, 1, 1, 0.5, 0.5, 0.5, 0.5, 0.25, 0.25]
    for replica in replicas:
        assert_close(replica["validated"], expected)
        # The processes read the file together every 50 updates.
        assert_close(replica["from_file"], [1] * 50 + [0.5] * 2)


def test_the_example_learns_and_logs_the_plans_rates(tmp_path):
    pytest.importorskip("sklearn")
    (tmp_path / "configs").symlink_to(CONFIGS)
    runpy.run_module("examples.train_lightning")
    log = tmp_path / "runs" / "lightning" / "version_0" / "metrics.csv"
    losses = list(logged(log, "val_loss").values())
    assert losses[-1] < 0.2

    # configs/digits.yaml has 20 epochs of 24 steps, a warm-up of 2 epochs, and a window of 3.
    evaluations = [(24 * epoch, loss) for epoch, loss in enumerate(losses, start=1)]
    factors = [1, *dev_factors(evaluations, window=72, tolerance=0.01)]
    assert factors[19] < 1
    expected = [0.02 * min(1, step / 48) * factors[step // 24] for step in range(480)]
    assert_close(list(logged(log, "learning_rate").values()), expected)
