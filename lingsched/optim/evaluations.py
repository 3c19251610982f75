"""What every adapter does for the `DevBased` parts of the schedules that an optimizer follows."""

import warnings
from collections.abc import Mapping

from lingsched.schedule import BaseSchedule


def stateful(schedules: Mapping[str, BaseSchedule]) -> dict[str, BaseSchedule]:
    """Those of the schedules that have a `DevBased`."""
    return {name: schedule for name, schedule in schedules.items() if any(schedule.Trackers())}


def observe(schedules: Mapping[str, BaseSchedule], step: int, metric: float) -> None:
    """Gives a record to each `DevBased`. A history that several schedules read gets it once."""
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
    """For an optimizer that is about to make its first update: warns of a `DevBased` with a past.

    An evaluation at step 0 is no past, since a run may begin with one.
    """
    for name, schedule in schedules.items():
        for _, tracker in schedule.Trackers():
            tracker.refresh()
            state = tracker.state
            if state.last_step <= 0:
                continue
            if tracker.reads_files:
                cure = f"Give each run its own logdir, or remove {tracker.history.hist_file}"
            else:
                cure = "Give each model its own plan, from plan.params.Instantiate()"
            warnings.warn(
                f"This optimizer starts at step 0, but the DevBased in {name} has had evaluations "
                f"up to step {state.last_step}. It begins with a factor of {state.factor:.6g}, and "
                f"ignores evaluations until that step. {cure}.",
                stacklevel=2,
            )
