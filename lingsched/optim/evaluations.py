"""Helpers that the adapters share for schedules that contain a `DevBased`."""

import warnings
from collections.abc import Mapping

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


def warn_if_used_before(schedules: Mapping[str, BaseSchedule]) -> None:
    """Warns if a `DevBased` already has records. Call it before an optimizer's first update.

    An evaluation at step 0 does not count, since a run may begin with one.
    """
    for name, schedule in schedules.items():
        for _, tracker in schedule.Trackers():
            tracker.refresh()
            state = tracker.state
            if state.last_step <= 0:
                continue
            if tracker.reads_files:
                fix = f"Give each run its own logdir, or remove {tracker.history.hist_file}"
            else:
                fix = "Give each model its own plan, from plan.params.Instantiate()"
            warnings.warn(
                f"This optimizer starts at step 0, but the DevBased in {name} has had evaluations "
                f"up to step {state.last_step}. It begins with a factor of {state.factor:.6g}, and "
                f"ignores evaluations until that step. {fix}.",
                stacklevel=2,
            )
