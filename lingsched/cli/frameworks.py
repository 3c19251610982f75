"""Starts TensorFlow, JAX and PyTorch without their messages."""

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator

from lingsched.cli.streams import STDERR_DESCRIPTOR


def start(*packages: str) -> None:
    """Imports those of the packages that are installed."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # TensorFlow and JAX would each claim most of a GPU's memory.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    for package in packages:
        with native_messages_hidden(), contextlib.suppress(ImportError):
            importlib.import_module(package)


@contextlib.contextmanager
def native_messages_hidden() -> Iterator[None]:
    """Discards stderr, to which the frameworks' C++ code writes whatever its log level."""
    sys.stderr.flush()
    saved = os.dup(STDERR_DESCRIPTOR)
    try:
        with open(os.devnull, "wb") as sink:
            os.dup2(sink.fileno(), STDERR_DESCRIPTOR)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(saved, STDERR_DESCRIPTOR)
        os.close(saved)
