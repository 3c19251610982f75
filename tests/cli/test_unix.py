"""Pipes, closed streams, full disks and unusual places to write to."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from tests.cli.plans import TRIANGLE
from tests.support import ROOT, python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and a shell")

LINGSCHED = [sys.executable, "-m", "lingsched"]
FLAT_LOG = "step,lr\n" + "".join(f"{step},0.5123457\n" for step in range(20))


@pytest.fixture(autouse=True)
def folder(write, tmp_path, monkeypatch):
    """The working folder, with two configs that differ and a log that follows neither."""
    write(TRIANGLE, "a.yaml")
    write("run: {length: 100}\nschedules: {lr: {cls: Constant, value: -1}}", "b.yaml")
    write(FLAT_LOG, "log.csv")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    return tmp_path


def shell(line):
    command = f"{shlex.join(LINGSCHED)} {line}"
    return subprocess.run(command, shell=True, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize(
    ("line", "exit_code", "unbuffered"),
    [
        ("diff a.yaml b.yaml", 1, ""),
        ("diff a.yaml b.yaml", 1, "1"),
        ("diff a.yaml a.yaml", 0, "1"),
        ("check --lint-only a.yaml b.yaml", 1, "1"),
        ("audit a.yaml log.csv", 1, "1"),
        ("values a.yaml --steps 0:1M", 0, ""),
        ("convert a.yaml", 0, "1"),
    ],
)
def test_a_closed_pipe_leaves_the_exit_code_as_it_is(monkeypatch, line, exit_code, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*LINGSCHED, *line.split()], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b""
    assert done.returncode == exit_code


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("diff a.yaml b.yaml > /dev/full", "No space left on device"),
        ("values a.yaml --steps 0:100k > /dev/full", "No space left on device"),
        ("convert a.yaml -o - > /dev/full", "No space left on device"),
        ("--version > /dev/full", "No space left on device"),
        ("values a.yaml >&-", "Bad file descriptor"),
        ("convert a.yaml -o /dev/stdout >&-", "Bad file descriptor"),
    ],
)
def test_results_that_cannot_be_written_are_one_line_and_exit_2(line, cause):
    done = shell(line)
    assert done.stderr == f"lingsched: error: stdout: cannot be written: {cause}\n"
    assert done.returncode == 2


@pytest.mark.parametrize("redirection", ["2>&-", "2> /dev/full", "<&- 2>&-"])
def test_messages_that_cannot_be_written_change_nothing_else(write, redirection):
    write("schedules: {lr: {cls: DevBased}}", "prints_a_note.yaml")
    done = shell(f"values prints_a_note.yaml --steps 0 {redirection}")
    assert done.stdout == "step,lr\n0,1.0\n"
    assert done.returncode == 0
    done = shell(f"values missing.yaml {redirection}")
    assert done.stdout == ""
    assert done.returncode == 2


def test_a_command_that_prints_nothing_needs_no_streams(folder):
    assert shell("convert a.yaml -o new.yaml >&- 2>&-").returncode == 0
    assert (folder / "new.yaml").read_text().startswith("version: 1\n")


@pytest.mark.parametrize("target", ["/dev/stdout >>", "/dev/fd/3 3>"])
def test_an_open_descriptor_is_written_to_and_not_replaced(write, target):
    path = write("# Kept\n", "all.yaml")
    inode = path.stat().st_ino
    assert shell(f"convert a.yaml -o {target} all.yaml").returncode == 0
    assert path.stat().st_ino == inode
    kept = "# Kept\n" if ">>" in target else ""
    assert path.read_text().startswith(f"{kept}version: 1\n")


def test_a_printed_config_is_utf_8_in_any_locale(write, monkeypatch):
    write("schedules: {λ: {cls: Constant}}", "greek.yaml")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "λ".encode() in subprocess.check_output([*LINGSCHED, "convert", "greek.yaml"])


@pytest.fixture(params=["convert a.yaml", "infer log.csv", "plot a.yaml --format=svg"])
def command(request):
    """Each command that has `-o`, with its input second."""
    if request.param.startswith("plot"):
        pytest.importorskip("matplotlib")
    return request.param.split()


def is_complete(text):
    return text.endswith("</svg>\n") or ("version: 1\n" in text and "cls: " in text)


def test_a_dash_is_stdout(cli, command, folder):
    code, out, err = cli(*command, "-o", "-")
    assert code == 0
    assert is_complete(out)
    assert "wrote" not in err
    assert not (folder / "-").exists()


def test_a_fifo_gets_the_result_and_stays_one(cli, command, folder):
    fifo = folder / "fifo"
    os.mkfifo(fifo)
    received = []
    reader = threading.Thread(target=lambda: received.append(fifo.read_text()), daemon=True)
    reader.start()
    code, _, _ = cli(*command, "-o", fifo)
    assert code == 0
    assert fifo.is_fifo()
    reader.join()
    assert is_complete(received[0])


@pytest.mark.parametrize("old", ["short", "long " * 20_000], ids=["grows", "shrinks"])
def test_a_hard_link_stays_one(cli, command, folder, write, old):
    os.link(write(old, "one"), "other")
    cli(*command, "-o", "other")
    text = (folder / "one").read_text()
    assert is_complete(text)
    assert old[:10] not in text


@pytest.mark.parametrize("target", [".", "new/"])
def test_a_folder_is_refused(cli, command, target):
    code, _, err = cli(*command, "-o", target)
    assert code == 2
    assert f"error: {target}: cannot be written: Is a directory" in err


def test_a_missing_folder_in_the_path_does_not_hide_the_input(cli, command, folder):
    before = (folder / command[1]).read_bytes()
    code, _, err = cli(*command, "-o", f"missing/../{command[1]}")
    assert code == 2
    assert "would be lost" in err
    assert (folder / command[1]).read_bytes() == before
    assert cli(*command, "-o", "missing/../other")[0] == 0
    assert (folder / "other").is_file()


def test_the_input_is_never_overwritten(cli, command, folder):
    before = (folder / command[1]).read_bytes()
    os.symlink(command[1], "alias")
    code, _, err = cli(*command, "-o", "alias")
    assert code == 2
    assert "would be lost" in err
    assert (folder / command[1]).read_bytes() == before


def test_the_name_decides_the_format_and_else_the_flag(cli, folder):
    for name in ("named.yaml", "unnamed"):
        cli("convert", "a.yaml", "--format=json", "-o", name)
    assert (folder / "named.yaml").read_text().startswith("version: 1\n")
    assert json.loads((folder / "unnamed").read_text())["version"] == 1


def test_a_picture_is_not_sent_to_a_terminal(cli, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    code, out, err = cli("plot", "a.yaml", "-o", "-")
    assert code == 2
    assert out == ""
    assert "is a terminal" in err


# Root may write to anything, and if this went wrong it would replace the machine's devices.
AS_A_USER = """
import contextlib, io, json, os, sys
from lingsched.cli import main
folder, targets, *command = sys.argv[1:]
os.chdir(folder)
main([*command, "-o", "first"])  # Imports all, since the user may not be able to read Python.
if os.geteuid() == 0:
    os.setgid(65534)
    os.setuid(65534)
results = {}
for target in targets.split():
    with contextlib.redirect_stderr(io.StringIO()) as err:
        code = main([*command, "-o", target])
    results[target] = [code, err.getvalue().splitlines()[-1]]
print(json.dumps(results))
"""


def test_permissions_and_devices_behave_as_in_a_shell(command, folder):
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        top.chmod(0o777)
        (top / command[1]).write_bytes((folder / command[1]).read_bytes())
        (top / "locked").mkdir()
        for file, mode in [("read-only", 0o444), ("locked/open", 0o666), ("roots", 0o666)]:
            (top / file).write_text("old")
            (top / file).chmod(mode)
            if os.geteuid() == 0 and file != "roots":
                os.chown(top / file, 65534, 65534)
        (top / "locked").chmod(0o555)
        targets = "read-only locked/open locked/new roots /dev/null /dev/full"
        results = json.loads(python(AS_A_USER, top, targets, *command))

        def refused(target, cause):
            return [2, f"lingsched: error: {target}: cannot be written: {cause}"]

        assert results == {
            "read-only": refused("read-only", "Permission denied"),
            "locked/open": [0, "lingsched: wrote locked/open"],
            "locked/new": refused("locked/new", "Permission denied"),
            "roots": [0, "lingsched: wrote roots"],
            "/dev/null": [0, "lingsched: wrote /dev/null"],
            "/dev/full": refused("/dev/full", "No space left on device"),
        }
        assert (top / "read-only").read_text() == "old"
        assert is_complete((top / "locked/open").read_text())
        assert (top / "roots").stat().st_uid == os.geteuid()


@pytest.mark.parametrize("has_link", [False, True])
def test_a_file_with_no_room_to_grow_stays_as_it_was(write, folder, has_link):
    path = write("old " * 100, "old.yaml")
    if has_link:
        os.link(path, "link")
    before = set(folder.iterdir())
    code = """
import resource, sys
from lingsched._io import files
from lingsched import ConfigError
try:
    with files.replacing(sys.argv[1]) as scratch:
        if sys.argv[2] == "True":  # This scratch file is on another disk, which has room.
            scratch.write_text("new " * 1000)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        if sys.argv[2] == "False":
            scratch.write_text("new " * 1000)
except ConfigError as error:
    print(error)
"""
    assert "cannot be written: File too large" in python(code, path, has_link)
    assert path.read_text() == "old " * 100
    assert set(folder.iterdir()) == before
