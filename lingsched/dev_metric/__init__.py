"""A metric on held-out data: its records, the rule that decays a factor, and that rule's state.

`schedule.DevBasedSchedule` and `early_stop.EarlyStop` are built from these. An evaluation job
writes to a `MetricHistory`. In the trainer, a `Tracker` reads it and keeps the `State` up to date.
"""

from lingsched.dev_metric.metric_history import MetricHistory
from lingsched.dev_metric.rule import State
from lingsched.dev_metric.tracker import Tracker

__all__ = ["MetricHistory", "State", "Tracker"]
