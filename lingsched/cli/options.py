"""The options that commands share, and what they load."""

import argparse
import contextlib
import importlib
import os
import sys
from collections.abc import Iterator

from lingsched import config
from lingsched.cli import output
from lingsched.errors import ConfigError
from lingsched.plan import Plan

CONFIG_HELP = "a config; or a file of Lingvo, mead, Keras or transformers"


def add_set(parser: argparse.ArgumentParser) -> None:
    """Adds `--set`."""
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="PATH=VALUE",
        help="change a field, as in run.length=1000; may be repeated",
    )


def add_format(parser: argparse.ArgumentParser, default: str = "text") -> None:
    """Adds `--format`."""
    parser.add_argument(
        "--format", choices=[default, "json"], default=default, type=str.lower, help="how to print"
    )


def load_plan(path: str, overrides: list[str]) -> Plan:
    """The plan in a file. Says so if it points to a history that is not there."""
    plan = config.load(path, overrides).Instantiate()
    histories = [t.history for schedule in plan.values() for _, t in schedule.Trackers()]
    for history in {history.hist_file: history for history in histories}.values():
        try:
            records = history.Read()
        except OSError as error:
            raise ConfigError(f"cannot be read: {error}", source=history.hist_file) from None
        if not (records and records.steps):
            place = history.hist_file if history.params.logdir else "a history with no logdir"
            output.remark(f"there are no records in {place}, so its factor stays 1")
    return plan


def start_frameworks(*packages: str) -> None:
    """Imports those that are installed, without their start-up messages."""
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
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as sink:
            os.dup2(sink.fileno(), 2)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(saved, 2)
        os.close(saved)
