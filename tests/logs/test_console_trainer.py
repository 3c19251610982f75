"""The steps of a Trainer's dicts are right, or the log is refused."""

import random

import pytest

from lingsched import ConfigError
from tests.logs.test_console import rows, table_of


def output(
    *, total=200, per_epoch=100, interval=10, start=0, stop=None, bars=True, held=1, digits=".4g"
):
    """What a Trainer prints. Its bar lags, and stdout is flushed after every `held` dicts.

    The rate of each row is its step, so that a wrong step shows.
    """
    written, buffer = [], []

    def draw(step, wipe=False):
        if bars:
            written.append("\r      \r" if wipe else f"\r 5%|# | {step}/{total} [00:01<00:02]")

    def log(step, cells):
        draw(step, wipe=True)
        buffer.append(f"{ {**cells, 'epoch': float(format(step / per_epoch, digits))} }\n")
        if len(buffer) == held:
            written.append("".join(buffer))
            buffer.clear()
        draw(step)

    for step in range(start + 1, (stop or total) + 1):
        if step % 7 == 0:
            draw(step)
        if step % interval == 0:
            log(step, {"loss": 0.5, "learning_rate": step})
    if stop is None:
        log(total, {"train_runtime": 9.5})
        written += buffer
    return "".join(written)


def steps_of(text):
    steps, rates = zip(*rows(text, "learning_rate"), strict=True)
    assert steps == rates
    return list(steps)


@pytest.mark.parametrize("held", [1, 3, 1000])
@pytest.mark.parametrize("start", [0, 100])
def test_steps_are_found_also_when_stdout_is_buffered_or_the_run_resumed(held, start):
    assert steps_of(output(held=held, start=start)) == list(range(start + 10, 201, 10))


def test_a_run_under_way_is_read():
    assert steps_of(output(stop=95, held=4)) == list(range(10, 81, 10))


def test_a_last_dict_may_still_lack_its_bar():
    assert steps_of(output(stop=50).rpartition("\r")[0]) == [10, 20, 30, 40, 50]


def test_a_rerun_from_a_checkpoint_goes_back():
    text = output(stop=45) + "\n" + output(start=20, stop=50)
    assert steps_of(text) == [10, 20, 30, 40, 30, 40, 50]


def test_without_a_bar_the_interval_must_be_stated():
    with pytest.raises(ConfigError, match=r"uncertain.*trainer_state\.json"):
        steps_of(output(bars=False))
    assert steps_of("logging_steps=10,\n" + output(bars=False)) == list(range(10, 201, 10))


def test_no_step_is_ever_wrong():
    rng = random.Random(0)
    read = 0
    for _ in range(400):
        interval = rng.choice([1, 2, 5, 10, 25])
        total = interval * rng.randrange(4, 30) + rng.randrange(interval)
        text = output(
            total=total,
            per_epoch=rng.choice([total, total / 3, 37, 5000]),
            interval=interval,
            start=rng.choice([0, 0, 2 * interval]),
            stop=rng.choice([None, total - 1]),
            bars=rng.random() < 0.8,
            held=rng.choice([1, 1, 2, 5, 1000]),
            digits=rng.choice([".4g", ".2f"]),
        )
        try:
            steps_of(rng.choice(["", f"logging_steps={interval},\n"]) + text)
        except ConfigError:
            continue
        read += 1
    assert read > 250


def captured(done, total, *, speed=None, ending=""):
    """A run that logs every 30 steps, in a capture that keeps only the last state of its bar."""
    lines = [f" 50%|# | {done}/{total} [00:01<00:02]{ending}"]
    for step in range(30, done + 1, 30):
        lines.append({"learning_rate": step, "epoch": round(step / 1950, 2)})
    if speed:
        summary = {"train_runtime": 1000.0, "train_steps_per_second": speed}
        lines += [{**summary, "epoch": round(done / 1950, 2)}, "100%|#| 200/200 [00:01<00:00]"]
    return "".join(f"{line}\n" for line in lines)


def test_a_capture_with_only_the_final_bar_needs_the_interval():
    text = captured(760, 760, speed=0.76)
    assert steps_of(f"logging_steps=30\n{text}") == list(range(30, 751, 30))
    with pytest.raises(ConfigError, match="add a line `logging_steps=N`"):
        steps_of(text)


def test_an_interval_is_not_asked_for_where_it_cannot_help():
    text = "".join(f"{ {'learning_rate': step, 'epoch': 0.0} }\n" for step in (1, 2, 4))
    with pytest.raises(ConfigError, match="checkpoint, or capture"):
        steps_of(text)


def test_an_ended_run_with_evaluations_is_read_though_stdout_was_buffered():
    summary = "{'train_runtime'"
    text = output(held=1000).replace(summary, f"{{'eval_runtime': 1, 'epoch': 2.0}}\n{summary}")
    assert steps_of(text) == list(range(10, 201, 10))


@pytest.mark.parametrize(
    ("interval", "text"),
    [
        (10, captured(760, 760, speed=0.76)),
        (31, captured(760, 760, speed=0.76)),
        (100, captured(829, 1954)),
        (10, captured(829, 1954, ending="Traceback (most recent call last):")),
    ],
    ids=["short", "long", "beyond the run", "crashed"],
)
def test_an_interval_that_the_bar_contradicts_is_refused(interval, text):
    with pytest.raises(ConfigError, match=f"logging_steps={interval}`.*bar ends at"):
        steps_of(f"logging_steps={interval}\n{text}")


def test_a_bar_far_ahead_of_a_run_under_way_is_pointed_out():
    assert "The bar is at 829" in table_of("logging_steps=10\n" + captured(829, 1954)).remarks[0]
