"""Which counter of console output is the step, and what is said if there is none."""

import pytest

from lingsched import ConfigError, Run
from lingsched.logs import read_log


@pytest.fixture
def read(tmp_path):
    def read(lines, run=None, **options):
        path = tmp_path / "train.log"
        path.write_text("".join(f"{line}\n" for line in lines))
        return read_log(path, run, **options)

    return read


def remarks_on_steps(log):
    return [remark for remark in log.remarks if not remark.startswith("lr ")]


def lines_of(form):
    return [form.format(step=k, batch=4 * k) + f" lr {k}.25e-04" for k in (1, 2, 3)]


@pytest.mark.parametrize(
    "form",
    [
        "Epoch 1 | iter {batch} step {step} | loss 2",
        "Epoch [1][{batch}/200] step {step} loss 2",
        "Epoch [1][{batch}/200] iter {step} loss 2",
        "step {batch} global_step {step}",
        "iter {step} step 30",
    ],
)
def test_of_two_counters_that_differ_the_updates_are_taken_and_that_is_said(read, form):
    log = read(lines_of(form))
    assert log.steps.tolist() == [1, 2, 3]
    assert "differ" in log.remarks[0]


@pytest.mark.parametrize(
    "form",
    [
        "iter {step} | step {batch} ms |",
        "it {step} | time/step {batch}",
        "iter {step} step {step}",
        "iteration {step} | dropped iterations: 0",
    ],
)
def test_a_duration_or_an_equal_counter_is_no_rival(read, form):
    log = read(lines_of(form))
    assert log.steps.tolist() == [1, 2, 3]
    assert not remarks_on_steps(log)


@pytest.mark.parametrize(
    ("form", "name"),
    [
        ("iter {batch} step {step}", "iter"),
        ("iter {step} Step {batch}", "step"),
        ("global_step {step} step {batch}", "step"),
        ("step {step} batch {batch}", "batch"),
        ("tick {batch} loss 2", "tick"),
    ],
)
def test_the_named_counter_is_taken(read, form, name):
    log = read(lines_of(form), step_column=name)
    assert log.steps.tolist() == [4, 8, 12]
    assert not remarks_on_steps(log)


@pytest.mark.parametrize(
    ("form", "name"),
    [
        ("Epoch [{epoch}][{batch}/25] step {batch}", None),
        ("Epoch [{epoch}][{batch}/25] step {step}", None),
        ("Epoch {epoch} step {batch} iter {step}", None),
        ("Epoch {epoch} step {batch}/25", "step"),
        ("Epoch {epoch} iter {batch}/25 step 7", "iter"),
        ("Epoch {epoch}/2\n[{batch}/25]", None),
    ],
)
def test_a_counter_within_the_epoch_is_added_up(read, form, name):
    places = [{"epoch": e, "batch": b, "step": 25 * (e - 1) + b} for e in (1, 2) for b in (10, 20)]
    log = read([form.format(**place) + " lr 0.1" for place in places], step_column=name)
    assert log.steps.tolist() == [10, 20, 35, 45]


def test_two_counters_are_not_mixed(read):
    log = read([*lines_of("iter {batch} step {step}"), "iter 13 lr 3.25e-04"])
    assert log.steps.tolist() == [1, 2, 3]
    assert sum(log.left_out.values()) == 1


def test_an_unnamed_count_is_the_step_unless_it_goes_back(read):
    lines = lines_of("[{batch}/400] loss 3")
    log = read(lines)
    assert (log.steps.tolist(), log.stated_length) == ([4, 8, 12], 400)
    assert "has no name" in log.remarks[0]
    with pytest.raises(ConfigError, match="goes from 12 to 4"):
        read(lines * 2)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (lines_of("step {step}.0K loss 3"), r"rounded steps.*line 1: 'step 1\.0K"),
        (lines_of("loss 3"), "no column for the step"),
        (["Loading the data", "Trial with LR=0.1, BS=2"], "no line with both a step and a rate"),
        (["Loading data", "This may take a while"], "no line with both a step and a rate"),
    ],
)
def test_console_text_without_steps_is_not_taken_for_a_table(read, lines, message):
    with pytest.raises(ConfigError, match=message):
        read(lines)


def test_a_rate_may_be_a_tuple_of_one(read):
    log = read(f"[epoch:  0, iter:  {k},000, lr:({k}.5e-04,)] l_pix: 1e-2" for k in (1, 2))
    assert (log.steps.tolist(), log.rates.tolist()) == ([1000, 2000], [1.5e-4, 2.5e-4])


def keras(bar):
    announcement = "Epoch 0000{0}: LearningRateScheduler setting learning rate to 0.{0}25."
    return [f"Epoch {{0}}/3\n{announcement}\n{bar}".format(epoch) for epoch in (1, 2, 3)]


def test_keras_announces_rates_and_an_old_bar_counts_examples(read):
    lines = keras("60000/60000 [====] - 6s 100us/step - loss: 0.5")
    log = read(lines, Run(steps_per_epoch=10))
    assert (log.steps.tolist(), log.rates.tolist()) == ([10, 20, 30], [0.125, 0.225, 0.325])
    with pytest.raises(ConfigError, match="steps_per_epoch"):
        read(lines)


def test_a_keras_bar_with_a_rate_shows_the_length_of_an_epoch(read):
    log = read(keras("469/469 - 3s - loss: 0.5 - lr: 0.{0}250"))
    assert log.steps.tolist() == [469, 938, 1407]
    assert log.remarks[0] == "an epoch is taken to be 469 steps, as the log shows"


def test_fairseqs_summary_is_a_row_like_the_others(read):
    rows = [(100, ""), (150, "train_"), (200, "")]
    log = read(f'INFO - {{"{p}num_updates": "{k}", "{p}lr": "{k}.1234e-06"}}' for k, p in rows)
    assert log.steps.tolist() == [100, 150, 200]
    assert not remarks_on_steps(log)
