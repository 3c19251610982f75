"""Loads the plans and logs that a command's arguments name."""

import argparse
import contextlib

from lingsched import limits
from lingsched._io import files
from lingsched.cli import output
from lingsched.config import loading
from lingsched.config.loading import ConfigFile
from lingsched.errors import UNKNOWN, ConfigError, suggest
from lingsched.plan import Conversion, Plan
from lingsched.plan.file_format.nested_keys import MissingKeyError
from lingsched.plan.stretching import STRETCH, has_same_shape

_NOMINAL_SIZES = {"length": 100_000, "steps_per_epoch": 1000}
_FACTS_THAT_SETTLE = {
    "run.length": "length",
    "run.steps_per_epoch": "steps_per_epoch",
    "run.examples_per_epoch": "steps_per_epoch",
}


def load_params(
    paths: list[str],
    args: argparse.Namespace,
    overrides: list[list[str]] | None = None,
    *,
    relative: set[int] | None = None,
) -> list[Plan.Params]:
    """Loads the Params of each of a command's configs, and reports each conversion on stderr.

    Args:
        paths: The files.
        args: The command's `--key`, `--from` and `--set`. A single `--key` is ignored for a file
            that is itself a plan, such as a saved one, if another file has the key.
        overrides: The overrides for each file, if they are not all those of `--set`.
        relative: If this is given, a plan whose shape does not depend on its unknown length gets a
            nominal one, and its index is added.
    """
    configs = config_files(paths, args, overrides)
    shares_one_key = len(args.key) == 1 and len(paths) > 1
    loaded = []
    top_level_plans = []
    for index, file in enumerate(configs):
        try:
            params, is_nominal = (
                (file.load(), False) if relative is None else _load_any_length(file)
            )
        except loading.NotNestedError:
            top_level_plans.append(file.path)
            if not shares_one_key or len(top_level_plans) == len(paths):
                raise
            params, is_nominal = file._replace(key=None).load(), False
        except MissingKeyError as error:
            if shares_one_key:
                error.problem += ". Each config may have its own --key, with . for its top level"
            raise
        if is_nominal and relative is not None:
            relative.add(index)
        report_conversion(file.path, params)
        loaded.append(params)
    for path in top_level_plans:
        output.print_note(f"{path} is itself a plan, so --key {args.key[0]} does not apply to it")
    return loaded


def missing_facts(error: ConfigError) -> set[str]:
    """Returns those of `length` and `steps_per_epoch` that would settle some of an error."""
    return {fact for path, fact in _FACTS_THAT_SETTLE.items() if error.answers.get(path) == UNKNOWN}


def _load_any_length(file: ConfigFile) -> tuple[Plan.Params, bool]:
    """Loads a config, with a nominal length if it needs one and has the same shape with any."""
    try:
        params = file.load()
        if not isinstance(params.run.length, int):
            params.Instantiate()
    except ConfigError as error:
        for fact in sorted(missing_facts(error)):
            size = _NOMINAL_SIZES[fact]
            with contextlib.suppress(ConfigError):
                params = file.load([f"run.{fact}={size}"])
                plan = params.Instantiate()
                stretched = file.load([f"run.{fact}={STRETCH * size}"]).Instantiate()
                if plan.total_steps and has_same_shape(plan, stretched, plan.total_steps - 1):
                    output.print_note(
                        f"{file.path}: the run's length is unknown, so the scale is 0 to 100%, "
                        f"counted as {plan.total_steps:,} steps. For the real steps, give "
                        f"--set run.{fact}=..."
                    )
                    return params, True
        if missing_facts(error) and len(error.answers) > 1:
            error.problem += ". If every length is a share of the run, leave out the flag for `run`"
        raise
    return params, False


def config_files(
    paths: list[str], args: argparse.Namespace, overrides: list[list[str]] | None = None
) -> list[ConfigFile]:
    """Reads each config once, since it may be a pipe. The arguments are those of `load_params`."""
    keys = _value_per_config(args.key, len(paths), "--key")
    tools = _value_per_config(args.tools, len(paths), "--from")
    overrides = overrides or [args.set] * len(paths)
    return [
        ConfigFile(files.read_bytes(path, limits.FILE_BYTES), path, changes, key, tool)
        for path, key, tool, changes in zip(paths, keys, tools, overrides, strict=True)
    ]


def report_conversion(path: str, params: Plan.Params) -> None:
    """Says on stderr which tool's config a plan was converted from, and what was assumed."""
    conversion = params._origin.conversion
    if conversion is not None:
        output.print_note(f"{path}: {describe_source(conversion)}")
        if conversion.assumed:
            output.print_note(f"{path}: assumed {'; '.join(conversion.assumed)}")


def _value_per_config(given: list[str], configs: int, flag: str) -> list[str | None]:
    """Returns a flag's value for each config. It may be absent, given once, or once per config."""
    if not given:
        return [None] * configs
    if len(given) == 1:
        return [given[0]] * configs
    if len(given) != configs:
        problem = f"is given {len(given)} times. Give it once, or once for each config"
        raise ConfigError(problem, flag)
    return list(given)


def describe_source(conversion: Conversion) -> str:
    """Returns the phrase that names a converted config's tool and that tool's release."""
    return (
        f"read as a config of {conversion.tool}, with the defaults of {conversion.checked_against}"
    )


def append_keys(names: list[str], keys: list[str]) -> list[str]:
    """Appends its key to the name of each config that is given more than once."""
    if len(keys) < 2:
        return names
    return [
        f"{name}:{key}" if names.count(name) > 1 else name
        for name, key in zip(names, keys, strict=True)
    ]


def instantiate(
    params: Plan.Params, *, keep_nested: bool = True, report_empty_histories: bool = True
) -> Plan:
    """Instantiates a plan, and checks that its metric histories can be read.

    Args:
        params: A result of `load_params`.
        keep_nested: Whether to keep the schedules that `drop_nested_schedules` drops.
        report_empty_histories: Whether to report each metric history that has no records.
    """
    if not keep_nested:
        params = drop_nested_schedules(params)
    plan = params.Instantiate()
    # By file, since several schedules may follow one history.
    histories = {
        tracker.history.hist_file: (name, tracker.history)
        for name, schedule in plan.items()
        for _, tracker in schedule.Trackers()
    }
    for file, (name, history) in histories.items():
        try:
            records = history.Read()
        except OSError as error:
            raise ConfigError(f"cannot be read: {error}", source=file) from None
        is_empty = records is None or not records.steps
        if is_empty and report_empty_histories:
            lack = f"no records in {file}" if history.params.logdir else "no evaluations yet"
            output.print_note(f"the DevBased in {name} has {lack}, so its factor stays 1")
    return plan


def drop_nested_schedules(params: Plan.Params) -> Plan.Params:
    """Drops, in place, each schedule that is also the field `schedule` of another one.

    The plan of a Lingvo dump has each rate, and also the schedule inside that rate under its path.
    """
    inner = {id(vars(outer).get("schedule")) for outer in params.schedules.values()}
    kept = {name: node for name, node in params.schedules.items() if id(node) not in inner}
    return params.Set(schedules=kept)


def logged_schedule(plan: Plan, args: argparse.Namespace) -> str:
    """Returns the name of the schedule to look for in a log. A fixed rate is `learning_rate`."""
    if args.schedule:
        name: str = args.schedule
    elif plan.optimizer is not None:
        return plan.optimizer.schedule_names.get("learning_rate", "learning_rate")
    elif len(plan) == 1:
        [name] = plan
    else:
        name = "learning_rate"
    if name not in plan:
        raise ConfigError(f"must name a schedule of the plan: {suggest(name, plan)}", "--schedule")
    return name
