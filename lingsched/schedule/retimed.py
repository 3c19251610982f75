"""Schedules that transform the step before passing it to another schedule."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

from lingsched import curves
from lingsched.curves.retimed import Pace, Stretch
from lingsched.errors import ConfigError, error_path, join
from lingsched.hyperparams import field, required, tree
from lingsched.run import Clock, Run
from lingsched.schedule import amounts
from lingsched.schedule.base import BaseSchedule
from lingsched.units import Period


class Held(BaseSchedule):
    """A schedule that changes only once per period, as when a trainer sets the rate for each epoch.

    Throughout a period, the value is the one that `schedule` has at the period's first step.

    >>> from lingsched.schedule import LinearSchedule
    >>> line = LinearSchedule.Params().Set(start=(0, 1), limit=(100, 0))
    >>> Held.Params().Set(schedule=line, every=25).Instantiate()([0, 24, 25, 60]).tolist()
    [1.0, 1.0, 0.75, 0.5]
    """

    class Params(BaseSchedule.Params):
        schedule: BaseSchedule.Params = required(doc="The schedule to hold.")
        every: Period = required(gt=0, doc="The length of a period, such as 1 epoch.")

    def Curve(self, p: Params) -> curves.Curve:
        [curve] = self.ChildCurves("schedule")
        return curves.Hold(curve, p.every, field="every")


class Paced(BaseSchedule):
    """A schedule that advances with the tokens or examples consumed, as Megatron-LM's does.

    Instead of `t`, `schedule` sees how much the updates before step `t` have consumed. So while the
    batch is small, it moves slowly. Without `Paced`, an amount such as `2B tokens` fixes where a
    ramp ends, and the ramp is even in steps. Inside it, a bare number counts `unit`, and `%` is a
    fraction of the total that the run consumes.

    >>> from lingsched import Run
    >>> from lingsched.schedule import LinearSchedule
    >>> run = Run(batch_size=[{"size": 10, "until": 20}, {"size": 40}])
    >>> line = LinearSchedule.Params().Set(start=(0, 0), limit=("1k examples", 1))
    >>> p = Paced.Params().Set(schedule=line, unit="examples")
    >>> p.Instantiate(run=run)([10, 20, 30]).round(6).tolist()
    [0.1, 0.2, 0.6]
    """

    class Params(BaseSchedule.Params):
        _counts_batches = True

        schedule: BaseSchedule.Params = required(doc="The schedule, over the amount consumed.")
        unit: Literal["tokens", "examples"] = field("tokens", doc="The unit of progress.")

        def _ChildClocks(self, clock: Clock) -> Iterable[Clock]:
            with error_path("schedule"):
                _reject_step_amounts(self.schedule, self.unit)
            with error_path("unit"):
                return [_clock_by_amount(clock, self.unit)]

    def Curve(self, p: Params) -> curves.Curve:
        run = self.run
        origin = self._resolved.clock.step
        before = run.consumed(origin, p.unit)
        stretches = []
        for step in [origin, *(step for step in run.batch_changes() if step > origin)]:
            consumed = run.consumed(step, p.unit)
            size = run.consumed(step + 1, p.unit) - consumed
            stretches.append(Stretch(step - origin, consumed - before, size))
        [curve] = self.ChildCurves("schedule")
        return Pace(curve, stretches)


def _clock_by_amount(clock: Clock, unit: str) -> Clock:
    """Returns the same position in a run with one step for each token or example of this run."""
    run = clock.run
    if clock.repeats and not run.is_steady(unit, clock.step):
        raise ConfigError(
            "is counted inside a cycle while the batch size changes. Put the cycle inside Paced"
        )
    epoch = run.params.examples_per_epoch
    if run.params.steps_per_epoch is not None and not run.batch_changes():
        with contextlib.suppress(ConfigError):  # A batch in tokens may have no example count.
            epoch = float(run.consumed(run.step_at("1 epoch"), "examples"))
    by_amount = Run(
        batch_size=f"1 {unit}",
        tokens_per_example=run.params.tokens_per_example,
        examples_per_epoch=epoch,
    )
    end = None if clock.end is None else run.consumed(clock.end, unit)
    return replace(clock, run=by_amount, time=run.consumed(clock.step, unit), end=end)


def _reject_step_amounts(schedule: BaseSchedule.Params, unit: str) -> None:
    """Rejects amounts in steps, since `100 steps` would be read as 100 tokens."""
    for path, node in tree.nodes(schedule):
        for field_path, text in amounts.as_written(node).items():
            if "step" in text.lower():
                problem = f"is in steps, and is inside Paced. Give it in {unit} or %, not {text}"
                raise ConfigError(problem, join(path, field_path))
