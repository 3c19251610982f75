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
# In a new network, loopback is down. This is `ip link set lo up`, for machines that have no `ip`.
LOOPBACK_UP = """
import fcntl, socket, struct
SIOCSIFFLAGS, IFF_UP, IFF_RUNNING = 0x8914, 0x1, 0x40
request = struct.pack("16sH14x", b"lo", IFF_UP | IFF_RUNNING)
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, request)
"""


def assert_both_replicas_follow_the_plan(command):
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    replicas = [
        json.loads(line.removeprefix("rates "))
        for line in done.stdout.splitlines()
        if line.startswith("rates ")
    ]
    assert replicas == [EXPECTED, EXPECTED], done.stderr[-4000:]


@pytest.mark.parametrize(
    ("package", "engine"),
    [("tensorflow", "mirrored"), ("tensorflow", "mirrored_keras"), ("jax", "sharded")],
    # No id has "keras" in it, or `test_on_another_backend` would run that case without TensorFlow.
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

    def worker(rank):
        # With a limit of its own, since it would wait for ever if the other one failed.
        return shlex.join(["timeout", "200", *WORKER, engine, str(rank), str(tmp_path)])

    script = f"{shlex.join(up)}; {worker(0)} & {worker(1)}; wait"
    assert_both_replicas_follow_the_plan([*ISOLATED, "sh", "-c", script])


def test_a_context_that_replicas_cannot_see_is_an_error(tf):
    strategy = tf.distribute.MirroredStrategy(["CPU:0"])
    s = build("Transformer")
    with py_utils.GlobalStepContext(7), pytest.raises(ConfigError, match="not visible"):
        strategy.run(lambda: s.Value())
