"""`lingsched audit --follow`. The log grows whenever the command would sleep."""

import json
import math
import os

import pytest

from lingsched._io import storage
from lingsched.cli import audit

PLAN = """
run: {length: 20000}
schedules:
  learning_rate: {cls: WarmupCosineDecay, peak: 0.01, warmup: 1000}
"""
FORMATS = {
    "csv": ("step,loss,lr\n", "{0},2.5,{1:.6e}\n"),
    "jsonl": ("", '{{"step": {0}, "lr": {1!r}}}\n'),
    "console": ("lr: 0.01\nstarting\n", "step {0} | loss 2.5 | lr {1:.4e}\n"),
    "progress bar": ("", "step {0} | loss 2.5 | lr {1:.4e}\r"),
}
STEPS = range(10, 20_001, 10)


def rate(step):
    return 0.01 * min(step / 1000, (1 + math.cos(math.pi * max(step - 1000, 0) / 19_000)) / 2)


def stuck(step):
    return rate(min(step, 15_000))


@pytest.fixture
def follow(cli, write, monkeypatch):
    """Runs one action at each sleep, and presses Ctrl-C after the last. Counts those not run."""

    def follow(path, actions, *options, plan=PLAN):
        pending = list(actions)

        def sleep(seconds):
            if not pending:
                raise KeyboardInterrupt
            pending.pop(0)()

        monkeypatch.setattr(audit.time, "sleep", sleep)
        code, out, err = cli("audit", write(plan), path, "--follow", *options)
        return code, " ".join(out.split()), err, len(pending)

    return follow


def appending(path, name, formula, steps=STEPS, parts=20):
    """Actions that each write a part of the log, and end in the middle of a line."""
    header, form = FORMATS[name]
    text = header + "".join(form.format(step, formula(step)) for step in steps)
    size = len(text) // parts + 1

    def append(part):
        with open(path, "a", newline="") as file:
            file.write(part)

    return [lambda at=at: append(text[at : at + size]) for at in range(0, len(text), size)]


@pytest.mark.parametrize("name", FORMATS)
def test_it_exits_0_at_the_plans_end(follow, tmp_path, name):
    code, out, err, unwritten = follow(tmp_path / "log", appending(tmp_path / "log", name, rate))
    assert (code, unwritten) == (0, 0)
    assert "matches the plan (2,000 rows" in out
    assert err.count("waiting for the log") == 1


@pytest.mark.parametrize("name", FORMATS)
def test_it_exits_1_at_the_first_departure(follow, tmp_path, name):
    code, out, _, unwritten = follow(tmp_path / "log", appending(tmp_path / "log", name, stuck))
    assert code == 1
    assert "first at step 15,010" in out
    assert unwritten in (4, 5)


@pytest.mark.parametrize(("last", "code"), [(19_980, 130), (19_990, 0)])
def test_it_waits_unless_the_log_is_within_an_interval_of_the_end(follow, tmp_path, last, code):
    actions = appending(tmp_path / "log", "csv", rate, range(10, last + 1, 10))
    assert follow(tmp_path / "log", [*actions, lambda: None])[0] == code


def test_a_first_row_that_is_half_written_does_not_depart(follow, write):
    assert follow(write("step,lr\n10,1.0", "log"), [])[0] == 130


def test_a_bad_config_is_not_waited_for(follow, tmp_path):
    code, _, err, _ = follow(tmp_path / "log", [], plan="schedules: {learning_rate: {cls: Nope}}")
    assert code == 2
    assert "Nope" in err


def test_each_poll_reads_only_what_is_new(follow, tmp_path, monkeypatch):
    actions = appending(tmp_path / "log", "console", rate, range(1, 19_000), parts=10)
    sizes, store = [], type(storage.store_for("."))
    read = store.read

    def counting(self, path, *arguments):
        data = read(self, path, *arguments)
        sizes.append(len(data))
        return data

    def forbid_whole_reads():
        monkeypatch.setattr("lingsched._io.files.stream_text", None)
        monkeypatch.setattr(store, "read", counting)

    assert follow(tmp_path / "log", [*actions[:8], forbid_whole_reads, *actions[8:]])[0] == 130
    assert 0 < sum(sizes) < 0.5 * os.path.getsize(tmp_path / "log")


def test_a_trainers_output_folder_is_followed_from_checkpoint_to_checkpoint(follow, tmp_path):
    def save(last):
        history = [{"step": n, "learning_rate": stuck(n)} for n in range(100, last + 1, 100)]
        folder = tmp_path / "out" / f"checkpoint-{last}"
        folder.mkdir(parents=True)
        state = {"max_steps": 20_000, "global_step": last, "log_history": history}
        (folder / "trainer_state.json").write_text(json.dumps(state, indent=2))

    actions = [lambda last=last: save(last) for last in range(4000, 20_001, 4000)]
    without_length = PLAN.replace("run: {length: 20000}", "")
    code, out, _, unwritten = follow(tmp_path / "out", actions, plan=without_length)
    assert (code, unwritten) == (1, 1)
    assert "frozen from step 15,100" in out


@pytest.mark.parametrize(("formula", "code", "unwritten"), [(rate, 0, 0), (stuck, 1, 1)])
def test_event_files(follow, tmp_path, formula, code, unwritten):
    pytest.importorskip("tensorboard")
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    writer = EventFileWriter(str(tmp_path / "events"))

    def log(start):
        for step in range(start + 10, start + 4001, 10):
            value = {"tag": "lr", "simple_value": formula(step)}
            writer.add_event(Event(step=step, summary={"value": [value]}))
        writer.flush()

    result = follow(tmp_path / "events", [lambda at=at: log(at) for at in range(0, 20_000, 4000)])
    writer.close()
    assert (result[0], result[3]) == (code, unwritten)
