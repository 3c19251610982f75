"""Logs in every format, as people save them."""

import gzip
import json
import re

import pytest

from lingsched import ConfigError, Run, load
from lingsched.logs import read_log, read_logs
from tests.support import public

ROWS = [(10, 0.5), (20, 0.25), (30, 0.125)]


def lines(header, form):
    """A function that writes rows as text: the header, and then each row in this form."""
    return lambda rows: header + "".join(form.format(step=step, rate=rate) for step, rate in rows)


def trainer_state(rows):
    history = [{"eval_loss": 1, "step": 1}]
    history += [{"learning_rate": rate, "step": step} for step, rate in rows]
    return json.dumps({"global_step": 99, "log_history": history}, indent=2)


FORMATS = {
    "tensorboard.csv": lines("Wall time,Step,Value\n", "1.7e9,{step},{rate}\n"),
    "wandb.csv": lines(
        '"Step","train/global_step","a-1 - train/lr","a-1 - train/lr__MIN","a-1 - train/lr__MAX"\n',
        '"7","{step}","{rate}","{rate}","{rate}"\n"8","{step}","","",""\n',
    ),
    "log.jsonl": lines("", '{{"step": {step}, "LR": {rate}}}\n{{"step": {step}, "loss": 2}}\n'),
    "trainer_state.json": trainer_state,
    "tensorboard.json": lambda rows: json.dumps([[1.7e9, *row] for row in rows]),
}


def write_events(folder, rows, tag="train/learning_rate"):
    tf = pytest.importorskip("tensorflow")
    events = [
        tf.compat.v1.Event(step=step, summary={"value": [{"tag": name, "simple_value": rate}]})
        for step, rate in rows
        for name in (tag, "loss")
    ]
    folder.mkdir(parents=True)
    with tf.io.TFRecordWriter(str(folder / "events.out.tfevents.1")) as writer:
        for event in events:
            writer.write(event.SerializeToString())
    return folder


def rows_of(path, *args, **options):
    log = read_log(path, *args, **options)
    return list(zip(log.steps.tolist(), log.rates.tolist(), strict=True))


@pytest.mark.parametrize("name", [*FORMATS, "events"])
def test_the_published_whisper_log_lags_by_2_then_3_then_4(cli, write, tmp_path, name):
    published = json.loads(public("hf_whisper_linear_amp.json").read_text())
    config = write(json.dumps(published["args"]), "args.json")
    rows = published["step_lr"]
    if name == "events":
        log = write_events(tmp_path / name, rows)
    else:
        log = write(FORMATS[name](rows), name)
    code, out, _ = cli("audit", config, log, "--format", "json")
    result = json.loads(out)
    assert code == 1
    assert result["match"] is False
    lags = [(found["kind"], found["from_step"], found["lag"]) for found in result["findings"]]
    assert lags == [("lag", 25, 2), ("lag", 125, 3), ("lag", 375, 4)]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda text: text.rstrip().encode("utf-16"),
        lambda text: gzip.compress(f"\n{text}".encode()),
    ],
    ids=["utf-8", "windows", "utf-16", "gzip"],
)
def test_every_format_in_every_encoding(write, name, save):
    text = FORMATS[name](ROWS)
    assert rows_of(write(save(text), name)) == ROWS


@pytest.mark.parametrize(
    "text",
    [
        "STEP;Learning Rate\n10;0,5\n;\n20;0,25\n30;1,25E-01\n",
        "# a run\nlr\t step \n0.5\t10\n0.25\t20.0\n0.125\t30\n",
        "sep=|\nstep|lr\n30|0.125\n10|0.5\n20|0.25\n",
        "step,lr,\n10,0.5,\nstep,lr,\n20,0.25,\n30,0.125\n",
        "Learning rate by step\nDetails,Values\nstep,lr\n10,0.5\n20,0.25\n30,0.125\n",
        "```json\n// exported\n[[0, 10, 0.5], [0, 20, 0.25], [0, 30, 0.125]]\n```\n",
        "step   lr\n10   0.5\n20   0.25\n30   0.125\n",
        'epoch,step,note,lr\n0,10,"a,\nb",0.5\n0,15,,NA\n0,20,,0.25\n1,30,,[0.125]\n',
    ],
)
def test_ordinary_tables(write, text):
    assert rows_of(write(text)) == ROWS


def test_keras_counts_epochs(write, tmp_path):
    by_epoch = [(epoch, rate) for epoch, (_, rate) in enumerate(ROWS)]
    table = write(lines("epoch,learning_rate,loss\n", "{step},{rate},1\n")(by_epoch))
    write_events(tmp_path / "logs" / "train", by_epoch, "epoch_learning_rate")
    for path in (table, tmp_path / "logs"):
        assert rows_of(path, Run(steps_per_epoch=10)) == ROWS
        with pytest.raises(ConfigError, match=r"run\.steps_per_epoch"):
            read_log(path)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("step,lr\n10,0.5\n20,0.9\n20,0.25\n30,0.125\n", "several rates for step 20"),
        ("step,lr\n10,0.5\n20,0.25\n30,0.125\n4", "the last line is left out"),
        (FORMATS["log.jsonl"](ROWS) + '{"step": 4', "the last line is left out"),
    ],
)
def test_what_is_left_out_is_told(write, text, warning):
    with pytest.warns(UserWarning, match=warning):
        assert rows_of(write(text)) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("step,loss\n1,2\n", "no column for the learning_rate: it has ['step', 'loss']. Name one"),
        ("t,lr\n1,2\n", "Name one with --step-column"),
        ("step,lr/a,lr/b\n1,2,3\n", "could be the learning_rate: ['lr/a', 'lr/b']"),
        ('{"step": 1, "loss": 2}\n{"step": 2}\n', "--rate-column"),
        ("step,lr\n1,0,5\n2,0,4\n", ":2: has 3 cells, and the header 2. Is there a comma"),
        ("step,lr\n1,fast\n", ":2: lr must be a number, got 'fast'"),
        ("step;lr\n1.000;0,5\n", ":2: step must be a whole number of steps with no separators"),
        ('step,lr\n"1,000",0.5\n', "no separators"),
        ("step,lr\n-1,0.5\n", "whole number"),
        ('{"step": 1, "lr": 2}\n{"lr": 2}\n', ":2: step must be"),
        ('[{"step": 1, "lr": 2}, {"step": 2, "lr": "x"}]', ", record 2: lr must be a number"),
        ("step,lr\n", "has no rows"),
        ('{\n"log_history": [', "may be cut off"),
    ],
)
def test_refusals_name_their_cause(write, text, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        read_log(write(text))


def test_columns_can_be_named(write):
    path = write("t,a,b\n10,9,0.5\n")
    assert rows_of(path, step_column="T", rate_column="b") == ROWS[:1]


def test_a_folder_of_several_runs_is_refused(tmp_path):
    for name in ("a", "b"):
        write_events(tmp_path / name, ROWS)
    with pytest.raises(ConfigError, match="holds several runs"):
        read_log(tmp_path)


@pytest.mark.parametrize(("schedule", "expected"), [("learning_rate", 0.1), ("muon_lr", 0.2)])
def test_a_column_with_the_schedules_own_name_comes_first(write, schedule, expected):
    path = write("step,learning_rate,muon_lr\n0,0.1,0.2\n", "rates.csv")
    assert read_log(path, schedule=schedule).rates.tolist() == [expected]


REAL_LOGS = """nsllm_trainer_state.json nsllm_trainer_log.jsonl mae_pretrain_log.txt
mmdet2_coco.log.json mmengine_scalars.json ultralytics_results.csv lightning_groups_metrics.csv
lightning_epoch_metrics.csv mlflow_learning_rate timm_summary.csv"""


@pytest.mark.parametrize("name", REAL_LOGS.split())
def test_real_logs(name):
    expected = json.loads(public("logs/expected.json").read_text())[name]
    run = load(public(f"logs/{expected['plan']}")).Instantiate().run
    [log] = read_logs(public(f"logs/{name}"), run)
    places = log.epochs.numbers if "first/last are" in str(expected) else log.steps
    assert len(log.steps) == expected["rows"]
    assert [places[0], log.rates[0]] == expected["first"]
    assert [places[-1], log.rates[-1]] == expected["last"]


def test_a_real_log_without_a_rate_is_refused():
    with pytest.raises(ConfigError, match="no column for the learning_rate"):
        read_log(public("logs/timm_res50_summary.csv"))
