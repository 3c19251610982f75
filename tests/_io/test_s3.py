"""Logs, configs and metric histories on S3, through the real s3fs and a mock server."""

import gzip
import json
import uuid

import pytest

import lingsched
from lingsched.logs import read_log
from tests.dev_metric.support import dev, history_in

fsspec = pytest.importorskip("fsspec")
s3fs = pytest.importorskip("s3fs")
moto_server = pytest.importorskip("moto.server")
protos = pytest.importorskip("tensorboard.compat.proto.event_pb2")

from tests.logs.test_events import rates, record  # noqa: E402

CSV = b"step,lr\n0,0.5\n1,0.5\n2,0.5\n"
PLAN = b"schedules: {learning_rate: {cls: Constant, value: 0.5}}"


@pytest.fixture(scope="module")
def s3():
    """A client with its own cache, as another process has. lingsched's uses the same server."""
    server = moto_server.ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    _, port = server.get_host_and_port()
    options = {"endpoint_url": f"http://127.0.0.1:{port}", "key": "test", "secret": "test"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setitem(fsspec.config.conf, "s3", options)
        yield s3fs.S3FileSystem(skip_instance_cache=True)
    server.stop()


@pytest.fixture
def run(s3):
    """The URL of a folder in a new bucket. Its name would be a pattern to `glob`."""
    bucket = uuid.uuid4().hex
    s3.mkdir(bucket)
    return f"s3://{bucket}/run[1]"


@pytest.mark.parametrize("content", [CSV, gzip.compress(CSV, mtime=0)], ids=["plain", "gzip"])
def test_a_text_log(s3, run, content):
    s3.pipe_file(f"{run}/rates.csv", content)
    assert read_log(f"{run}/rates.csv").steps.tolist() == [0, 1, 2]


def test_an_event_file_and_a_folder_of_them(s3, run):
    s3.pipe_file(f"{run}/train/events.out.tfevents.1", rates([1, 2]))
    s3.pipe_file(f"{run}/train/events.out.tfevents.2", rates([3]))
    s3.pipe_file(f"{run}/train/events.out.tfevents.3", b"")
    assert read_log(f"{run}/train/events.out.tfevents.1").steps.tolist() == [1, 2]
    for folder in (run, f"{run}/", f"{run}/train"):
        assert read_log(folder).steps.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "message"), [("empty.csv", "is empty"), ("missing.csv", "No such file")]
)
def test_an_empty_or_missing_log(s3, run, name, message):
    s3.pipe_file(f"{run}/empty.csv", b"")
    with pytest.raises(lingsched.ConfigError, match=f"{name}.*{message}"):
        read_log(f"{run}/{name}")


def test_dev_based_follows_event_files_as_they_grow(s3, run):
    p = dev(run, window=10)
    p.metric_history.tfevent_file = True
    s = p.Instantiate()
    assert s(0) == 1
    summary = {"value": [{"tag": "log_pplx", "simple_value": 1}]}
    content = b""
    # Each window without a new best halves the factor.
    for step, factor in [(10, 1), (20, 0.5), (30, 0.25)]:
        content += record(protos.Event(step=step, summary=summary))
        s3.pipe_file(f"{run}/eval_dev/events.out.tfevents.1", content)
        assert s(0) == factor


def test_dev_based_follows_a_history_that_starts_empty(s3, run):
    s = dev(run, window=10).Instantiate()
    writer = history_in(run)
    s3.pipe_file(writer.hist_file, b"")
    assert s(0) == 1
    for step, factor in [(10, 1), (20, 0.5), (30, 0.25)]:
        writer.Append(step, 1)
        assert s(0) == factor


def test_audit_of_a_trainers_checkpoint(s3, run, cli):
    history = [{"step": step, "learning_rate": 0.5} for step in (1, 2, 3)]
    state = json.dumps({"log_history": history}).encode()
    s3.pipe_file(f"{run}/checkpoint-3/trainer_state.json", state)
    s3.pipe_file(f"{run}/checkpoint-3/lingsched.yaml", PLAN)
    code, out, err = cli("audit", run)
    assert code == 0, err
    assert "3 rows" in out


def test_an_error_of_the_client_library_is_a_config_error(s3):
    # botocore validates the bucket's name itself, and its errors are no OSErrors.
    with pytest.raises(lingsched.ConfigError, match=r"(?s)cannot be read.*Invalid bucket name"):
        read_log("s3://not a bucket/rates.csv")
