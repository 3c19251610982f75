"""What happens when stdout or stderr cannot be written.

| Stream | Fault | Then |
|---|---|---|
| stdout | Its reader, such as `head`, has gone | The command goes on to its own exit code |
| stdout | Any other | `StdoutError` |
| stderr | Any | The messages are dropped, since there is nowhere to say so |
"""

import contextlib
import errno
import io
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO, cast

STDERR_DESCRIPTOR = 2


class StdoutError(Exception):
    """The results cannot be written. It is no `OSError`, since argparse would swallow that."""


class _Guarded:
    """Stands in for a text stream, and drops all that is written from its first fault on."""

    def __init__(self, stream: TextIO, *, holds_results: bool) -> None:
        self._stream = stream
        self._holds_results = holds_results
        self.has_failed = False

    def write(self, text: str) -> int:
        with self.catching():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self.catching():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextlib.contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.has_failed = True
            # What is left in the buffer would fail again at exit, and change the exit code.
            with open(os.devnull, "wb") as sink:
                os.dup2(sink.fileno(), self._stream.fileno())
            if self._holds_results and error.errno != errno.EPIPE:
                raise StdoutError(f"stdout: cannot be written: {error.strerror}") from None


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    """Makes `sys.stdout` and `sys.stderr` follow the table above."""
    # Python has None for a stream that was closed when it started, as by `>&-`.
    stdout = sys.stdout or _unwritable()
    stderr = sys.stderr or _unwritable()
    if isinstance(stdout, io.TextIOWrapper):
        # A config may hold names that the terminal's encoding cannot.
        stdout.reconfigure(errors="replace")
    with (
        contextlib.redirect_stdout(cast(TextIO, _Guarded(stdout, holds_results=True))),
        contextlib.redirect_stderr(cast(TextIO, _Guarded(stderr, holds_results=False))),
    ):
        try:
            yield
        finally:
            # After an error or Ctrl-C, which has its own exit code, some results may be waiting.
            with contextlib.suppress(StdoutError):
                sys.stdout.flush()


def _unwritable() -> TextIO:
    """A stream that fails as a closed one does."""
    # A new file gets the lowest free descriptor. The standard ones are filled up first, or else
    # a file that the command opens would receive what a library writes to stderr.
    descriptor = os.open(os.devnull, os.O_RDONLY)
    while descriptor <= STDERR_DESCRIPTOR:
        descriptor = os.open(os.devnull, os.O_RDONLY)
    return open(descriptor, "w", buffering=1, errors="replace", closefd=False)


def reader_has_gone() -> bool:
    """Whether nobody would see more results, so that a command with no verdict may as well stop."""
    return isinstance(sys.stdout, _Guarded) and sys.stdout.has_failed


def write_bytes(data: bytes) -> None:
    """Writes a file's content to the guarded stdout, whatever the encoding of its text."""
    stdout = cast(_Guarded, sys.stdout)
    if not hasattr(stdout, "buffer"):  # A notebook's, or a `StringIO`.
        stdout.write(data.decode(errors="replace"))
        return
    stdout.flush()
    with stdout.catching():
        while data:  # Under `python -u`, one call may take only a part.
            data = data[stdout.buffer.write(data) :]
