"""Loads the plans and logs that a command's arguments name."""

import argparse
from typing import TYPE_CHECKING

from lingsched import limits
from lingsched._io import files
from lingsched.cli import output
from lingsched.config import loading
from lingsched.config.config_file import ConfigFile
from lingsched.errors import ConfigError, suggest
from lingsched.plan import Conversion, Plan
from lingsched.plan.file_format.keys import MissingKeyError

if TYPE_CHECKING:
    from lingsched.logs import Log


def load_plan(path: str, args: argparse.Namespace) -> Plan:
    """The plan in a command's one config, as its options describe it. See also `build`."""
    [params] = load_params([path], args)
    return build(params)


def load_params(
    paths: list[str], args: argparse.Namespace, overrides: list[list[str]] | None = None
) -> list[Plan.Params]:
    """The Params in each of a command's configs. It tells the user of each that is converted.

    Args:
        paths: The files.
        args: The command's `--key`, `--from` and `--set`. One key for all passes over a file that
            is itself a plan, as a saved one is, if another file has the key.
        overrides: The overrides for each file, if they are not all those of `--set`.
    """
    return [params for params, _ in load_with_files(paths, args, overrides)]


def load_with_files(
    paths: list[str], args: argparse.Namespace, overrides: list[list[str]] | None = None
) -> list[tuple[Plan.Params, ConfigFile]]:
    """`load_params`, and with each Params what it takes to load them again."""
    keys = _for_each(args.key, len(paths), "--key")
    tools = _for_each(args.tools, len(paths), "--from")
    overrides = overrides or [args.set] * len(paths)
    shares_one_key = len(args.key) == 1 and len(paths) > 1
    loaded = []
    read_whole = []
    for path, key, tool, changes in zip(paths, keys, tools, overrides, strict=True):
        # Read once, since it may be a pipe.
        file = ConfigFile(files.read_bytes(path, limits.FILE_BYTES), path, changes, key, tool)
        try:
            params = file.load()
        except loading.NotNestedError:
            read_whole.append(path)
            if not shares_one_key or len(read_whole) == len(paths):
                raise
            file = file._replace(key=None)
            params = file.load()
        except MissingKeyError as error:
            if shares_one_key:
                error.problem += ". Each config may have its own --key, with . for its top level"
            raise
        for sentence in describe(params._origin.conversion):
            output.remark(f"{path}: {sentence}")
        loaded.append((params, file))
    for path in read_whole:
        output.remark(f"{path} is itself a plan, so --key {keys[0]} does not apply to it")
    return loaded


def _for_each(given: list[str], configs: int, flag: str) -> list[str | None]:
    """A flag's value for each config, if it is given never, once, or once for each."""
    if not given:
        return [None] * configs
    if len(given) == 1:
        return [given[0]] * configs
    if len(given) != configs:
        problem = f"is given {len(given)} times. Give it once, or once for each config"
        raise ConfigError(problem, flag)
    return list(given)


def describe(conversion: Conversion | None) -> list[str]:
    """Which tool a config was taken for, and what was assumed. Nothing, for one of our own."""
    if conversion is None:
        return []
    sentences = [
        f"read as a config of {conversion.tool}, by the rules of {conversion.checked_against}"
    ]
    if conversion.assumed:
        sentences.append(f"assumed {'; '.join(conversion.assumed)}")
    return sentences


def with_keys(names: list[str], keys: list[str]) -> list[str]:
    """The `names` of configs, with their `keys` where one file is given for several plans."""
    if len(keys) < 2:
        return names
    return [
        f"{name}:{key}" if names.count(name) > 1 else name
        for name, key in zip(names, keys, strict=True)
    ]


def build(
    params: Plan.Params, *, keep_repeats: bool = True, remark_on_histories: bool = True
) -> Plan:
    """The plan, once its metric histories have proved readable.

    Args:
        params: What `load_params` gave.
        keep_repeats: Whether to keep the schedules that `without_repeats` drops.
        remark_on_histories: Whether to tell the user of each metric history that has no records.
    """
    if not keep_repeats:
        params = without_repeats(params)
    plan = params.Instantiate()
    # By file, since several schedules may follow one history.
    histories = {
        tracker.history.hist_file: tracker.history
        for schedule in plan.values()
        for _, tracker in schedule.Trackers()
    }
    for file, history in histories.items():
        try:
            records = history.Read()
        except OSError as error:
            raise ConfigError(f"cannot be read: {error}", source=file) from None
        is_empty = records is None or not records.steps
        if is_empty and remark_on_histories:
            place = file if history.params.logdir else "a history with no logdir"
            output.remark(f"there are no records in {place}, so its factor stays 1")
    return plan


def without_repeats(params: Plan.Params) -> Plan.Params:
    """Drops, in place, each schedule that another one holds as its field `schedule`.

    The plan of a Lingvo dump has each rate, and also the schedule inside that rate under its path.
    """
    inner = {id(vars(outer).get("schedule")) for outer in params.schedules.values()}
    kept = {name: each for name, each in params.schedules.items() if id(each) not in inner}
    return params.Set(schedules=kept)


def load_logs(path: str, plan: Plan, args: argparse.Namespace) -> tuple[str, list["Log"]]:
    """The name of the schedule that was logged, and a log for each distinct column of it."""
    # Imported here, so that a command that reads no log starts sooner.
    from lingsched.logs import read_logs

    followed_rate = None
    if plan.optimizer is not None:
        followed_rate = plan.optimizer.schedule_names.get("learning_rate")
    if args.schedule:
        name = args.schedule
    elif followed_rate is not None:
        name = followed_rate
    elif len(plan) == 1:
        [name] = plan
    else:
        name = "learning_rate"
    if name not in plan:
        raise ConfigError(f"must name a schedule of the plan: {suggest(name, plan)}", "--schedule")
    with output.progress(f"reading {path}") as progress:
        logs = read_logs(
            path,
            plan.run,
            # A log calls the optimizer's rate `lr` or the like, whatever the plan calls it.
            schedule="learning_rate" if name == followed_rate else name,
            step_column=args.step_column,
            rate_column=args.rate_column,
            progress=progress,
        )
    return name, logs
