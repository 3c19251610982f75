"""Rows in what training programs print."""

import json
import math
import tempfile
from pathlib import Path

import pytest

from lingsched import ConfigError
from lingsched.logs import read_log
from lingsched.logs.formats import read_table
from lingsched.logs.notes import DAMAGED
from tests.support import public

SAMPLES = Path(__file__).parents[1] / "data" / "console_logs"


def table_of(text):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "train.log")
        path.write_bytes(text.encode())
        return read_table(path)


def rows(text, rate="lr", by="step"):
    """The step and the rate in each row that has both."""
    table = table_of(text)
    found, rates = table.numbers(rate)
    return list(zip(table.values_at(by, found).tolist(), rates.tolist(), strict=True))


def sample(name):
    return (SAMPLES / f"{name}.log").read_bytes().decode()


@pytest.mark.parametrize(
    "line",
    [
        "step=20 loss=2.5 lr=1.2e-04",
        "Step: 20, loss: 2.5, lr: 1.2e-04.",
        "step\uff1a20 loss\u00a02.5 lr\u00a01.2e\u221204",
        "s:20 trl:10.4 lr:1.2e-04 norm:8.49",
        "step    20 | loss: 10.9 | lr 1.2e-04 | dt: 30.1ms | tok/sec: 1234.5",
        "step   20/19560 | loss 7.1 (+nanz)| norm 1.5 (+nanz)| lr 1.2e-04 | 33.5% bf16 MFU",
        "iter 20: loss 3.2, lr 1.2e-04, time per step 3",
        "[rank0]:[titan] 2025-01-02 03:04:05,678 - INFO - \x1b[31mstep: 20  \x1b[32mlr: 1.2e-04",
        "01/02 03:04:05 [INFO|DP=0|PP=0]: iteration: 20 / 100 | tokens: 4.1K | lr: 1.2e-04",
        "skipped iterations: 3 | iteration 20 | lr: 1.2e-04",
        "epoch 002:      5 / 15 loss=3, num_updates=20, lr=1.2e-04",
        'INFO - {"epoch": 1, "update": 0.4, "num_updates": "20", "lr": "1.2e-04"}',
        "3: {'loss': nan, 'lr': tensor(1.2e-04, device='cuda:0'), 'step': 20}",
        "{'lr': np.float64(1.2e-04), 'global_step': 20, 'step': 80}",
        "Iter [20/160000]\tlr: 1.2e-04, eta: 1 day, 2:03:04",
        "Iter(train) [   20/160000]  base_lr: 1.0e-03 lr: 1.2e-04  eta: 2:03:04",
        " 9%|#   | 18/200 [00:01<00:09, 20.0it/s]step=20 lr=1.2e-04",
        " 9%|#   | 18/200 [00:01<00:09, 20.0it/s, step=20, lr=1.2e-04]",
        "Epoch [2][5/15]\tlr: 1.2e-04, eta: 1:02:03",
        "Epoch(train)  [2][ 5/15]  lr: 1.2e-04  eta: 1:02:03",
        "Epoch: [1]  [ 5/15]  eta: 0:01:02  lr: 1.2e-04  loss: 0.5 (0.6)",
        "Train: 1 [   5/15 ( 33%)]  Loss: 6.9 (6.9)  lr: 1.2e-04",
        "Train: [1/300][5/15]\teta 0:01:02 lr 1.2e-04\t wd 0.05",
    ],
)
def test_each_form_of_line_gives_its_step_and_the_rate_as_written(line):
    text = f"Loading the data\n{line}\nSaved\n"
    assert rows(text) == [(20, 1.2e-04)]
    assert table_of(text).columns["lr"].digits().last.tolist() == [-5]


@pytest.mark.parametrize(
    ("name", "steps", "rates"),
    [
        ("megatron", [10, 20, 30], [3e-5, 6e-5, 9e-5]),
        ("pairs", [1, 2, 3], [0.001, 0.002, 0.003]),
        ("mmcv", [50, 100, 170, 220], [1e-3, 1e-3, 5e-4, 5e-4]),
        ("trainer", [10, 20, 30, 40], [4e-5, 3e-5, 2e-5, 1e-5]),
        ("bar", [1, 2, 3], [0.001, 0.002, 0.003]),
        ("fairseq", [100, 200, 300], [1e-6, 2e-6, 3e-6]),
    ],
)
def test_the_samples_are_read(name, steps, rates):
    log = read_log(SAMPLES / f"{name}.log")
    assert log.steps.tolist() == steps
    assert log.rates.tolist() == rates


@pytest.mark.parametrize(
    ("name", "digits"),
    [("fairseq_hydra_train.log", 6), ("llmc_main.log", 6), ("trainer_console.out", 4)],
)
def test_public_logs_give_the_expected_rows(name, digits):
    expected = json.loads(public("logs/expected.json").read_text())[name]
    log = read_log(public(f"logs/{name}"))
    assert len(log.steps) == expected["rows"]
    for index, (step, rate) in ((0, expected["first"]), (-1, expected["last"])):
        assert log.steps[index] == step
        assert log.rates[index] == float(f"{rate:.{digits}g}")  # All that the file prints.


def test_a_row_has_its_line_and_the_length_of_the_run():
    table = read_table(SAMPLES / "megatron.log")
    assert table.places.tolist() == [3, 4, 5]
    assert table.stated_length == 5000


def test_a_trainers_summary_says_that_the_run_has_ended():
    log = read_log(SAMPLES / "trainer.log")
    assert log.has_ended
    assert log.stated_length == 40


def test_keras_has_the_epoch_on_the_line_above():
    assert rows(sample("keras"), by="epoch") == [(1, 0.03), (2, 0.02), (3, 0.01)]


@pytest.mark.parametrize(
    "top",
    [
        "lr ....... 0.5",
        "lr=0.5,\nstep=30,",
        "Namespace(lr=0.5, step=30, loss=1)",
        "{'lr': 0.5, 'step': 30, 'seed': 1, 'output_dir': 'out', 'resume': None, 'loss': 'ce'}",
        "decay: step=30, lr=0.5, gamma=0.1",
    ],
)
def test_settings_are_no_rows(top):
    text = top + "".join(f"\nstep={step} lr=0.{step}" for step in (1, 2, 3))
    assert rows(text) == [(1, 0.1), (2, 0.2), (3, 0.3)]


def test_a_heading_gives_its_epoch_to_the_rates_below_it():
    text = "lr: 0.5\n" + "".join(f"Epoch: {k}/9\nTook: 3s - LR: 0.{k}\nLoss: 2\n" for k in (1, 2))
    assert rows(text, "LR", by="epoch") == [(1, 0.1), (2, 0.2)]


def test_a_step_may_have_an_exponent():
    assert rows('INFO - {"num_updates": "1.0002e+06", "lr": "0"}') == [(1_000_200, 0)]


def test_deepspeeds_lines_count_only_if_there_are_no_others():
    echoes = "".join(f"step={k}, skipped=0, lr=[0.{k}], mom=[(0.9, 0.99)]\n" for k in (1, 2))
    assert rows(echoes) == [(1, 0.1), (2, 0.2)]
    assert rows("iteration 1/9 | lr: 0.5 | loss: 2\n" + echoes) == [(1, 0.5)]


def test_odd_values_are_kept():
    text = "step=1,000 lr=nan\nstep=2,000 lr=inf\nstep=3000 lr=-0.1\n"
    assert rows(text) == [
        (1000, pytest.approx(math.nan, nan_ok=True)),
        (2000, math.inf),
        (3000, -0.1),
    ]


def test_a_decimal_comma_does_not_cut_a_rate_short():
    assert rows("step=1 lr=0,001\nstep=2 lr=1,250e-03\n") == [(1, 0.001), (2, 0.00125)]


def test_a_garbled_rate_is_left_out_and_that_is_said():
    text = "step=1 lr=0.1\nstep=2 lr=0.1rank\n"
    assert rows(text) == [(1, 0.1)]
    assert table_of(text).left_out == {"lr": {DAMAGED: 1}}


def test_a_name_that_repeats_with_another_value_gives_two_columns():
    text = "step 5 encoder lr 0.1 decoder lr 0.2"
    assert (rows(text, "lr/0"), rows(text, "lr/1")) == ([(5, 0.1)], [(5, 0.2)])


def test_a_counter_that_starts_anew_each_epoch_is_added_up_and_that_is_said():
    text = "".join(f"Epoch {e}, step {i}/25, lr 0.1\n" for e in (1, 2) for i in (10, 20))
    assert [step for step, _ in rows(text)] == [10, 20, 35, 45]
    assert "epochs of 25 batches" in table_of(text).remarks[0]


def test_a_counter_that_goes_on_through_the_epochs_is_the_step():
    text = "Epoch [1][10/90] lr: 0.1\nEpoch [2][20/90] lr: 0.1\nEpoch [3][30/90] lr: 0.1\n"
    assert [step for step, _ in rows(text)] == [10, 20, 30]


def test_epochs_of_different_lengths_are_added_up_only_if_all_are_known():
    text = "Epoch [1][5/10] lr: 0.1\nEpoch [2][5/20] lr: 0.1\nEpoch [3][5/20] lr: 0.1\n"
    assert [step for step, _ in rows(text)] == [5, 15, 35]
    with pytest.raises(ConfigError, match="epochs of 10 to 20 batches"):
        rows(text.replace("[3]", "[4]"))


def test_a_count_of_examples_is_no_step():
    assert "step" not in table_of("Train Epoch: 1 [640/60000 (1%)]\tLoss: 0.5 lr: 0.1\n").columns


def test_rates_in_a_bar_that_skips_steps_are_refused():
    with pytest.raises(ConfigError, match=r"goes from 2 to 4.*Print the step"):
        rows(sample("bar").replace("3/4", "4/4"))


@pytest.mark.parametrize(
    "text",
    [
        "step,lr\n1,0.1\n",
        "step lr\n1 0.1\n",
        "Run with lr=0.1, epoch=3\nstep,lr,note\n1,0.1,\n",
        '{"step": 1, "lr": 0.1}\n{"step": 2, "lr": 0.1}\n',
        '// saved\n[\n{"step": 1, "lr": 0.1}]',
    ],
)
def test_other_texts_are_not_console_output(text):
    assert not table_of(text).has_stray_rows


@pytest.mark.parametrize("piece", ["a", "1", " ", "lr=[1,", "| 1/2 [0<", "\x1b[", "lr=1 ", "max "])
def test_a_very_long_line_is_read(piece):
    assert rows(piece * 30_000 + "\nstep=1 lr=0.1\n") == [(1, 0.1)]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_validation_losses_that_stay_infinite_cause_no_warning():
    text = "".join(f"step {step} lr 0.5 loss 2.0\nval loss inf\n" for step in (1, 2, 3))
    assert table_of(text).numbers("val_loss").values.tolist() == [math.inf] * 3
