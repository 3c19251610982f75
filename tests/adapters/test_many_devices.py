"""Replicas apply the same rate at every step."""

import json
import shlex
import subprocess
import sys

import pytest

from lingsched import ConfigError, py_utils
from tests.adapters.workers import EXPECTED
from tests.support import ROOT, build

WORKER = [sys.executable, "-m", "tests.adapters.workers"]
# Some engines listen on every interface, so they get a network in which loopback is the only one.
ISOLATED = ["unshare", "--map-root-user", "--net"]
LOOPBACK_UP = (
    "import fcntl, socket, struct; "
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH14x', b'lo', 0x41))"
)


def assert_both_replicas_follow_the_plan(command):
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    lines = [line for line in done.stdout.splitlines() if line.startswith("rates ")]
    assert [json.loads(line[6:]) for line in lines] == [EXPECTED] * 2, done.stderr[-4000:]


@pytest.mark.parametrize(
    ("package", "engine"),
    [("tensorflow", "mirrored"), ("tensorflow", "mirrored_keras"), ("jax", "sharded")],
    ids=["mirrored", "mirrored-fit", "sharded"],
)
def test_two_devices(package, engine):
    pytest.importorskip(package)
    assert_both_replicas_follow_the_plan([*WORKER, engine])


@pytest.mark.parametrize(
    ("package", "engine"),
    [
        ("tensorflow", "multi_worker"),
        ("tensorflow", "multi_worker_files"),
        ("jax", "jax_distributed"),
        ("torch", "torch_distributed"),
    ],
)
def test_two_processes_that_see_different_dev_losses(package, engine, tmp_path):
    pytest.importorskip(package)
    up = [sys.executable, "-c", LOOPBACK_UP]
    try:
        subprocess.run([*ISOLATED, *up], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("no network namespace can be made here")
    both = (shlex.join(["timeout", "200", *WORKER, engine, rank, str(tmp_path)]) for rank in "01")
    script = f"{shlex.join(up)}; {' & '.join(both)}; wait"
    assert_both_replicas_follow_the_plan([*ISOLATED, "sh", "-c", script])


def test_a_context_that_replicas_cannot_see_is_an_error(tf):
    strategy, s = tf.distribute.MirroredStrategy(["CPU:0"]), build("Transformer")
    with py_utils.GlobalStepContext(7), pytest.raises(ConfigError, match="not visible"):
        strategy.run(lambda: s.Value())
