"""A plan with other values in some fields, made just as `--set` would make it."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lingsched.analysis.auditing import settings
from lingsched.analysis.auditing.settings import Change, Setting
from lingsched.config.loading import ConfigFile
from lingsched.curves import Curve
from lingsched.errors import ConfigError
from lingsched.logs import Epochs
from lingsched.plan import Plan
from lingsched.plan.file_format import overrides
from lingsched.run import Run
from lingsched.schedule import BaseSchedule

# A schedule in Lingvo's way refuses a value with an assertion, or in its own arithmetic.
_REFUSALS = (ConfigError, ArithmeticError, AssertionError, LookupError, TypeError, ValueError)


class Variant(NamedTuple):
    """A schedule's curve, and its run, after some changes."""

    curve: Curve
    run: Run

    def batch_size_at(self, step: int) -> float | None:
        """Returns the examples in an update, or None if the run does not count examples."""
        try:
            return self.run.batch_size_at(step)
        except ConfigError:
            return None


def changes_run(changes: Sequence[Change]) -> bool:
    """Returns whether any of the changes can reach the facts of the run."""
    return any(not each.setting.path.startswith("schedules.") for each in changes)


@dataclass(frozen=True)
class Variants:
    """Builds one schedule of a plan again and again, each time with some overrides.

    Attributes:
        params: A plan with that schedule alone.
        name: The schedule's name.
        run: The facts of the run as they are.
        has_facts: Whether the facts of the run can be changed.
        file: The other tool's config that the plan was converted from, if any.
        epochs: Those that number the log's rows, if any. They must keep their length.
    """

    params: Plan.Params
    name: str
    run: Run
    has_facts: bool
    file: ConfigFile | None = None
    epochs: Epochs | None = None

    @classmethod
    def of(cls, schedule: BaseSchedule, plan: Plan | None, file: ConfigFile | None) -> "Variants":
        """Those of a schedule, which is taken to be the `learning_rate` if it has no `plan`."""
        if plan is None:
            # Its amounts have become steps, so a change to the run would not reach them.
            name, written, has_facts = "learning_rate", schedule.params, False
        else:
            names = [name for name in plan if plan[name] is schedule]
            if not names:
                raise ConfigError("must be the plan that the schedule was taken from", "plan")
            name, written = names[0], plan.params.schedules[names[0]]
            # A conversion works the facts into other fields, so it takes the file to change them.
            has_facts = plan.conversion is None or file is not None
        params = Plan.Params().Set(run=schedule.run.params.Copy(), schedules={name: written})
        is_converted = plan is not None and plan.conversion is not None
        return cls(params, name, schedule.run, has_facts, file if is_converted else None)

    def settings(self) -> list[Setting]:
        """All that may be changed, beginning with what the user is likeliest to have written."""
        found: list[Setting] = []
        if self.has_facts:
            facts = settings.find(self.params.run, "run")
            found += [fact for fact in facts if fact.value is not None]
        if self.file is not None:
            found += settings.find(self.file.data(), "source")
        own = list(settings.find(self.params.schedules[self.name], f"schedules.{self.name}"))
        if self.epochs and self.epochs.is_nominal:
            own = [each.in_epochs() if each.unit == "steps" else each for each in own]
        return found + sorted(own, key=lambda setting: setting.value is None)

    def build(self, changes: Sequence[Change]) -> Variant | None:
        """Returns the schedule with these changes, or None if the plan refuses them."""
        if self.epochs and self.epochs.is_nominal and any(s.unit == "steps" for s, _, _ in changes):
            return None  # Nobody knows how many steps the run had.
        try:
            # Most values are wrong, and the plan's warnings about them concern nobody.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                if self.file is not None and changes_run(changes):
                    params = self.file.load([change.override for change in changes])
                else:
                    params = self.params.Copy()
                    edits = [overrides.Override(s.path, s.written(v), "") for s, v, _ in changes]
                    overrides.apply(params, edits, {})
                run = Run.from_params(params.run) if changes_run(changes) else self.run
                if self.epochs and run.step_at("1k epochs") != self.run.step_at("1k epochs"):
                    return None
                schedule: BaseSchedule = params.schedules[self.name].Instantiate(run=run)
                return Variant(schedule.Replayed().curve, run)
        except _REFUSALS:
            return None
