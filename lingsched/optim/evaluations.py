"""Helpers that the adapters share for schedules that contain a `DevBased`."""

import warnings
from collections.abc import Mapping

from lingsched.backends import PYTHON, Source
from lingsched.errors import ConfigError
from lingsched.schedule import BaseSchedule


def stateful(schedules: Mapping[str, BaseSchedule]) -> dict[str, BaseSchedule]:
    """Returns the schedules that contain a `DevBased`."""
    return {name: schedule for name, schedule in schedules.items() if any(schedule.Trackers())}


def observe(schedules: Mapping[str, BaseSchedule], step: int, metric: float) -> None:
    """Passes a record to each `DevBased`. A shared history file is written only once."""
    written: set[str] = set()
    for schedule in stateful(schedules).values():
        trackers = [tracker for _, tracker in schedule.Trackers()]
        files = [tracker.history.hist_file for tracker in trackers if tracker.reads_files]
        if len(files) == len(trackers) and written.issuperset(files):
            schedule.Refresh()
        else:
            schedule.Observe(step, metric)
        written.update(files)


def value_in_training(schedule: BaseSchedule, step: int) -> float:
    """Returns the value that update `step` applies. A record counts only from its own step."""
    factors: dict[Source, float] = {t: t.factor_at(step) for _, t in schedule.Trackers()}
    if not factors:
        return schedule(step)
    for node in schedule.curve.externals:
        node.admit(PYTHON)
    return float(schedule.curve.evaluate(PYTHON.giving(factors), step))


def check_unused(schedules: Mapping[str, BaseSchedule]) -> None:
    """Checks that no `DevBased` has another run's records. Call it before the update of step 0.

    An evaluation at step 0 does not count, since a run may begin with one.

    Raises:
        ConfigError: Records are kept in memory, where they would make this run's be ignored.
    """
    for name, schedule in schedules.items():
        for _, tracker in schedule.Trackers():
            tracker.refresh()
            last_step = tracker.state.last_step
            if last_step <= 0:
                continue
            if not tracker.reads_files:
                raise ConfigError(
                    f"has a DevBased that has had evaluations up to step {last_step:,}, but this "
                    "optimizer starts at step 0. Give each model its own plan, from "
                    "plan.params.Instantiate()",
                    f"schedules.{name}",
                )
            warnings.warn(
                f"This optimizer starts at step 0, and {tracker.history.hist_file} already has "
                f"records up to step {last_step:,}. Each applies from its step, unless this run "
                "records an earlier step first. If they are another run's, use another logdir.",
                stacklevel=2,
            )
