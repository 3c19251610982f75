"""The options that commands share, and what they load."""

import argparse
import contextlib
import importlib
import os
import sys
from collections.abc import Iterator

from lingsched import analysis, config, limits
from lingsched.cli import output
from lingsched.errors import ConfigError, InvalidValueError, suggest
from lingsched.hyperparams import checking
from lingsched.plan import Plan
from lingsched.run import Run
from lingsched.units import Steps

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


def add_log_options(parser: argparse.ArgumentParser) -> None:
    """Adds the options that say what to read from a log."""
    parser.add_argument("--schedule", help="the schedule that was logged (default: learning_rate)")
    parser.add_argument("--step-column", metavar="NAME", help="the log's name for the step")
    parser.add_argument("--rate-column", metavar="NAME", help="its name or tag for the value")


def whole_step(text: str, run: Run) -> int:
    """The step that an argument names, as a number or an amount."""
    step = checking.conform(text, Steps)
    step = run.step_at(step) if isinstance(step, str) else step
    if not 0 <= step < limits.LAST_STEP or step % 1:
        raise InvalidValueError(f"whole steps from 0 to {limits.LAST_STEP:.1e}", text)
    return int(step)


def load_log(path: str, plan: Plan, args: argparse.Namespace) -> tuple[str, analysis.Log]:
    """The name of the schedule that was logged, and the log."""
    name = args.schedule or ("learning_rate" if len(plan) > 1 else next(iter(plan)))
    if name not in plan:
        raise ConfigError(f"must name a schedule of the plan: {suggest(name, plan)}", "--schedule")
    columns = {"step_column": args.step_column, "rate_column": args.rate_column}
    with output.progress(f"reading {path}") as progress:
        return name, analysis.read_log(path, plan.run, schedule=name, progress=progress, **columns)


def without_repeats(p: Plan.Params) -> Plan.Params:
    """A Lingvo dump lists each rate's own schedule a second time, under its path."""
    in_rates = {id(vars(s).get("schedule")) for s in p.schedules.values()}
    return p.Set(schedules={name: s for name, s in p.schedules.items() if id(s) not in in_rates})


def load_plan(
    path: str, overrides: list[str], *, repeats: bool = True, quiet: bool = False
) -> Plan:
    """The plan in a file. Unless `quiet`, says so if it points to a history that is not there."""
    p = config.load(path, overrides)
    plan = (p if repeats else without_repeats(p)).Instantiate()
    histories = [t.history for schedule in plan.values() for _, t in schedule.Trackers()]
    for history in {history.hist_file: history for history in histories}.values():
        try:
            records = history.Read()
        except OSError as error:
            raise ConfigError(f"cannot be read: {error}", source=history.hist_file) from None
        if not (quiet or (records and records.steps)):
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
