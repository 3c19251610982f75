"""Loads the plans and logs that a command's arguments name."""

import argparse

from lingsched import config
from lingsched.cli import output
from lingsched.errors import ConfigError, suggest
from lingsched.logs import Log, read_log
from lingsched.plan import Plan


def load_plan(
    path: str, overrides: list[str], *, keep_repeats: bool = True, remark_on_histories: bool = True
) -> Plan:
    """The plan in a file.

    Args:
        path: The file.
        overrides: What `--set` gave.
        keep_repeats: Whether to keep the schedules that `without_repeats` drops.
        remark_on_histories: Whether to tell the user of each metric history that has no records.
    """
    params = config.load(path, overrides)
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


def load_log(path: str, plan: Plan, args: argparse.Namespace) -> tuple[str, Log]:
    """The name of the schedule that was logged, and the log, as `add_log_options` describes it."""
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
        log = read_log(
            path,
            plan.run,
            # A log calls the optimizer's rate `lr` or the like, whatever the plan calls it.
            schedule="learning_rate" if name == followed_rate else name,
            step_column=args.step_column,
            rate_column=args.rate_column,
            progress=progress,
        )
    return name, log
