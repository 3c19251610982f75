"""`lingsched record` is transparent to its command. None of these commands imports PyTorch."""

import os
import pty
import signal
import subprocess
import sys

import pytest

from tests.support import ROOT

ROW = '{"lingsched_record": 1, "step": 0, "learning_rate": 0.5}\n'
RECORD = [sys.executable, "-m", "lingsched", "record", "-o", "run.jsonl"]
WITH_STOP = ["--plan", "plan.yaml", "--stop"]
# Prints each signal that it gets for a second, and ends by itself in any case.
LISTENER = """
import signal, time
received = []
for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1"):
    signal.signal(getattr(signal, name), lambda *_, name=name: received.append(name))
print("ready", flush=True)
deadline = time.time() + 60
while not received and time.time() < deadline:
    time.sleep(0.01)
time.sleep(0.3)
print(*received)
raise SystemExit(7)
"""


@pytest.fixture
def start(tmp_path, write):
    write("schedules: {learning_rate: {cls: Constant, value: 0.5}}")

    def start(code, *arguments, options=(), path=(), **settings):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [*path, ROOT]))}
        command = [*RECORD, *options, "--", sys.executable, "-c", code, *arguments]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen(
            command, cwd=tmp_path, env=environment, text=True, **pipes | settings
        )

    return start


@pytest.mark.parametrize("options", [[], WITH_STOP])
def test_input_output_arguments_and_the_exit_code_pass_through(start, options):
    code = "import sys; print(input(), sys.argv[1:]); print('oh', file=sys.stderr); sys.exit(5)"
    process = start(code, "--", "--stop", "-o", "a b", options=options)
    out, err = process.communicate("hello\n", timeout=60)
    assert (process.returncode, out) == (5, "hello ['--', '--stop', '-o', 'a b']\n")
    assert err.startswith("oh\nlingsched: the command made no update")


def test_a_command_that_a_signal_killed_has_a_shells_exit_code(start):
    process = start("import os; os.kill(os.getpid(), 9)")
    process.communicate(timeout=60)
    assert process.returncode == 137


@pytest.mark.parametrize("options", [[], WITH_STOP])
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1"])
def test_a_signal_arrives_once(start, options, name):
    process = start(LISTENER, options=options, start_new_session=True)
    assert process.stdout.readline() == "ready\n"
    process.send_signal(getattr(signal, name))
    assert (process.communicate(timeout=60)[0], process.returncode) == (f"{name}\n", 7)


@pytest.mark.parametrize("options", [[], WITH_STOP])
def test_ctrl_c_arrives_once(start, options):
    keyboard, terminal = pty.openpty()
    name = os.ttyname(terminal)
    # The first terminal that a session's leader opens becomes that session's own.
    process = start(
        LISTENER,
        options=options,
        start_new_session=True,
        preexec_fn=lambda: os.open(name, os.O_RDWR),
    )
    assert process.stdout.readline() == "ready\n"
    os.write(keyboard, b"\x03")
    assert (process.communicate(timeout=60)[0], process.returncode) == ("SIGINT\n", 7)
    os.close(keyboard)
    os.close(terminal)


def test_the_hook_imports_no_framework_and_runs_the_sitecustomize_that_it_hides(start, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("MARK = 'mine'\n")
    code = "import sys, sitecustomize as s; print(s.MARK, 'torch' in sys.modules, sys.path[1])"
    out, _ = start(code, path=[tmp_path / "site"]).communicate(timeout=60)
    assert out == f"mine False {tmp_path / 'site'}\n"


@pytest.mark.parametrize("old", [ROW, ROW + ROW[:30]], ids=["whole", "torn"])
def test_recording_again_appends(start, write, old):
    path = write(old, "run.jsonl")
    code = f"import os; open(os.environ['LINGSCHED_RECORD'], 'a').write({ROW!r})"
    start(code).communicate(timeout=60)
    assert path.read_text() == old.rstrip("\n") + "\n" + ROW


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "plan.yaml", "--", "true"], "plan.yaml: exists, and is not a record"),
        (["-o", ".", "--", "true"], "must be a local file"),
        (["-o", "s3://bucket/run", "--", "true"], "must be a local file"),
        (["-o", "run.jsonl"], "give a command to record"),
        (["-o", "run.jsonl", "--stop", "--", "true"], "--plan is needed"),
        (["-o", "run.jsonl", "--", "train.py"], "cannot run 'train.py': No such file"),
        (["-o", "run.jsonl", "--plan", "absent.yaml", "--", "touch", "ran"], "cannot be read"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(
    cli, write, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    plan = write("schedules: {}")
    code, _, err = cli("record", *arguments)
    assert code == 2
    assert message in err
    assert plan.read_text() == "schedules: {}"
    assert not (tmp_path / "ran").exists()
