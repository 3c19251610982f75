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


def printed(command, label):
    """The JSON that a command prints after each `label`, and the end of its errors."""
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    lines = [line for line in done.stdout.splitlines() if line.startswith(label)]
    return [json.loads(line.removeprefix(label)) for line in lines], done.stderr[-4000:]


def assert_both_replicas_follow_the_plan(command):
    replicas, errors = printed(command, "rates ")
    assert replicas == [EXPECTED, EXPECTED], errors


def in_two_processes(worker, folder):
    """The command that runs `worker` with each rank, in a network of their own."""
    up = [sys.executable, "-c", LOOPBACK_UP]
    try:
        subprocess.run([*ISOLATED, *up], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("no network namespace can be made here")
    # Each has a limit of its own, since it would wait for ever if the other one failed.
    first, second = [shlex.join(["timeout", "200", *worker, rank, str(folder)]) for rank in "01"]
    return [*ISOLATED, "sh", "-c", f"{shlex.join(up)}; {first} & {second}; wait"]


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
        ("torch", "torch_distributed_files"),
    ],
)
def test_two_processes_that_see_different_dev_losses(package, engine, tmp_path):
    pytest.importorskip(package)
    assert_both_replicas_follow_the_plan(in_two_processes([*WORKER, engine], tmp_path))


def test_norms_of_sharded_weights_are_right_or_refused(torch, tmp_path):
    if not hasattr(torch.cpu.Stream, "record_event"):
        pytest.skip("in this PyTorch, FSDP2 needs a GPU")
    worker = [sys.executable, "-m", "tests.adapters.sharded_torch"]
    outcomes, errors = printed(in_two_processes(worker, tmp_path), "outcomes ")
    all_right = dict.fromkeys(["plain", "clip", "lars", "lamb"], "right")
    expected = {
        "fsdp1": {"plain": "right", "clip": "refused", "lars": "refused", "lamb": "refused"},
        "no_shard": all_right,
        "fsdp2": all_right,
    }
    assert outcomes == [expected, expected], errors


def test_a_context_that_replicas_cannot_see_is_an_error(tf):
    strategy = tf.distribute.MirroredStrategy(["CPU:0"])
    s = build("Transformer")
    with py_utils.GlobalStepContext(7), pytest.raises(ConfigError, match="not visible"):
        strategy.run(lambda: s.Value())
