"""Starts a command with the hook on its path, and passes signals and the exit code through."""

import contextlib
import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from types import FrameType

from lingsched._io import files, storage
from lingsched._recording.hook import sitecustomize
from lingsched.errors import ConfigError, brief, error_source

# A terminal sends these to its whole foreground process group.
_FROM_TERMINAL = ("SIGINT", "SIGQUIT", "SIGWINCH")
# Job schedulers use these to ask for a checkpoint. They would kill a trainer's data loaders.
_FOR_THE_COMMAND_ALONE = ("SIGUSR1", "SIGUSR2")
_FORWARDED = (*_FROM_TERMINAL, *_FOR_THE_COMMAND_ALONE, "SIGTERM", "SIGHUP")
_POLL_SECONDS = 0.1
_ROW_START = b'{"lingsched_record"'


def prepare_record(path: str) -> int:
    """Creates a record, or readies an existing one for more rows. Returns its size in bytes."""
    with error_source(path):
        if (
            storage.is_url(path)
            or path == "-"
            or (os.path.exists(path) and not os.path.isfile(path))
        ):
            raise ConfigError("must be a local file, since the command's processes append to it")
        try:
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            with open(path, "a+b") as file:
                file.seek(0)
                head = file.read(len(_ROW_START))
                if not _ROW_START.startswith(head):
                    raise ConfigError("exists, and is not a record. Name another file")
                if head:
                    file.seek(-1, os.SEEK_END)
                    if file.read() != b"\n":
                        file.write(b"\n")  # A full disk or a power cut has torn the last row.
                return file.tell()
        except OSError as error:
            raise ConfigError(f"cannot be written: {files.describe_error(error)}") from None


class Command:
    """A running command, whose updates are recorded.

    Args:
        words: The program and its arguments.
        record: The file to append to.
        is_stoppable: Whether to give it a process group of its own, for `terminate`. Otherwise it
            shares ours, so that job control and SIGKILL act as if it had been started directly.
    """

    def __init__(self, words: Sequence[str], record: str, *, is_stoppable: bool) -> None:
        folders = [os.path.dirname(sitecustomize.__file__), os.environ.get("PYTHONPATH")]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, folders)),
            sitecustomize.PATH_VARIABLE: os.path.abspath(record),
        }
        if is_stoppable:
            environment[sitecustomize.STOP_VARIABLE] = "1"
        self._has_own_group = is_stoppable
        self.is_terminated = False
        # The command and its children inherit the writing end. So the pipe ends when they all have.
        self._pipe, inherited = os.pipe()
        os.set_inheritable(inherited, is_stoppable)
        try:
            self._process = subprocess.Popen(
                words, env=environment, close_fds=False, start_new_session=is_stoppable
            )
        except OSError as error:
            os.close(self._pipe)
            problem = f"cannot run {brief(words[0])}: {files.describe_error(error)}"
            raise ConfigError(f"{problem}. Begin with a program, as in `python train.py`") from None
        finally:
            os.close(inherited)

    def has_ended(self, timeout: float) -> bool:
        """Waits up to so many seconds for the command's own process to end."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout)
        return self._process.returncode is not None

    def terminate(self) -> None:
        """Sends SIGTERM to the command's process group."""
        self.is_terminated = True
        self._send(signal.SIGTERM)

    def wait(self) -> int:
        """Waits for the end, and returns the exit code as a shell gives it."""
        code = self._process.wait()
        # A launch script dies at once, while its trainer is still saving. The group may keep
        # zombies, and a daemon that has left it may keep the pipe, so the end of either is enough.
        while self.is_terminated and self._send(0):
            if select.select([self._pipe], [], [], _POLL_SECONDS)[0]:
                break
        os.close(self._pipe)
        return code if code >= 0 else 128 - code

    @contextlib.contextmanager
    def forwarding_signals(self) -> Iterator[None]:
        """Passes the signals that this process gets on to the command."""
        names = [*_FORWARDED, *(["SIGTSTP"] if self._has_own_group else [])]
        numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
        earlier = {number: signal.signal(number, self._forward) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

    def _forward(self, number: int, frame: FrameType | None) -> None:
        name = signal.Signals(number).name
        if name == "SIGTSTP":  # Ctrl-Z. A group that has no terminal ignores that signal.
            self._send(signal.SIGSTOP)
            os.kill(os.getpid(), signal.SIGSTOP)
            self._send(signal.SIGCONT)
        elif name in _FOR_THE_COMMAND_ALONE:
            self._process.send_signal(number)
        elif self._has_own_group or name not in _FROM_TERMINAL or not _is_in_foreground():
            self._send(number)  # A second Ctrl-C would make a trainer quit without saving.

    def _send(self, number: int) -> bool:
        """Signals the command, or its group if it has one. Returns False if the group has ended."""
        try:
            if self._has_own_group:
                os.killpg(self._process.pid, number)
            else:
                self._process.send_signal(number)
        except ProcessLookupError:
            return False
        return True


def _is_in_foreground() -> bool:
    """Whether a key such as Ctrl-C signals this process group."""
    if sys.platform == "win32":
        return True
    try:
        with open(os.ctermid(), "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:  # There is no terminal.
        return False
