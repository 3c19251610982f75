"""Handles write errors on stdout and stderr, and keeps the frameworks' logging off stderr.

| Stream | Error | Result |
|---|---|---|
| stdout | A broken pipe, as after `head` | The command continues, and keeps its exit code |
| stdout | Any other | `StdoutError` |
| stderr | Any | The messages are dropped, since there is nowhere to report the error |
"""

import contextlib
import errno
import importlib
import io
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO, cast

_STDERR_DESCRIPTOR = 2


class StdoutError(Exception):
    """The results cannot be written. Not an `OSError`, which argparse would swallow."""


class _GuardedStream:
    """Wraps a text stream, and discards all output after the first write error."""

    def __init__(self, stream: TextIO, *, is_stdout: bool) -> None:
        self._stream = stream
        self._is_stdout = is_stdout
        self.has_failed = False

    def write(self, text: str) -> int:
        with self.handle_errors():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self.handle_errors():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextlib.contextmanager
    def handle_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.has_failed = True
            # What is left in the buffer would fail again at exit, and change the exit code.
            with open(os.devnull, "wb") as sink:
                os.dup2(sink.fileno(), self._stream.fileno())
            if self._is_stdout and error.errno != errno.EPIPE:
                raise StdoutError(f"stdout: cannot be written: {error.strerror}") from None


@contextlib.contextmanager
def guard_streams() -> Iterator[None]:
    """Makes `sys.stdout` and `sys.stderr` follow the table above."""
    # Python has None for a stream that was closed when it started, as by `>&-`.
    stdout = sys.stdout or _unwritable_stream()
    stderr = sys.stderr or _unwritable_stream()
    if isinstance(stdout, io.TextIOWrapper):
        # A config may have names that the terminal's encoding cannot represent.
        stdout.reconfigure(errors="replace")
    with (
        contextlib.redirect_stdout(cast(TextIO, _GuardedStream(stdout, is_stdout=True))),
        contextlib.redirect_stderr(cast(TextIO, _GuardedStream(stderr, is_stdout=False))),
    ):
        try:
            yield
        finally:
            # After an error or Ctrl-C, which has its own exit code, some results may be buffered.
            with contextlib.suppress(StdoutError):
                sys.stdout.flush()


def _unwritable_stream() -> TextIO:
    """Returns a stream on which writes fail, as they do on a closed one."""
    # A new file gets the lowest free descriptor. The standard ones are filled up first, or else
    # a file that the command opens would receive what a library writes to stderr.
    descriptor = os.open(os.devnull, os.O_RDONLY)
    while descriptor <= _STDERR_DESCRIPTOR:
        descriptor = os.open(os.devnull, os.O_RDONLY)
    return open(descriptor, "w", buffering=1, errors="replace", closefd=False)


def is_pipe_closed() -> bool:
    """Returns whether stdout's pipe is closed, so that a command that only prints may stop."""
    return isinstance(sys.stdout, _GuardedStream) and sys.stdout.has_failed


def write_bytes(data: bytes) -> None:
    """Writes a file's content to the guarded stdout, whatever the encoding of its text."""
    stdout = cast(_GuardedStream, sys.stdout)
    if not hasattr(stdout, "buffer"):  # A notebook's, or a `StringIO`.
        stdout.write(data.decode(errors="replace"))
        return
    stdout.flush()
    with stdout.handle_errors():
        while data:  # Under `python -u`, one call may take only a part.
            data = data[stdout.buffer.write(data) :]


def import_quietly(package: str) -> None:
    """Imports a framework, if it is installed, without its start-up messages."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # TensorFlow and JAX would each claim most of a GPU's memory.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    with discard_stderr(), contextlib.suppress(ImportError):
        importlib.import_module(package)


@contextlib.contextmanager
def discard_stderr() -> Iterator[None]:
    """Discards stderr, to which the frameworks' C++ code writes whatever its log level."""
    sys.stderr.flush()
    saved = os.dup(_STDERR_DESCRIPTOR)
    try:
        with open(os.devnull, "wb") as sink:
            os.dup2(sink.fileno(), _STDERR_DESCRIPTOR)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(saved, _STDERR_DESCRIPTOR)
        os.close(saved)
