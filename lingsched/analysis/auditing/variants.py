"""A plan with other values in some fields, made just as `--set` would make it."""

import warnings
from dataclasses import dataclass, replace

from lingsched.analysis.auditing import settings
from lingsched.analysis.auditing.settings import Setting
from lingsched.config.loading import ConfigFile
from lingsched.curves import Curve
from lingsched.errors import ConfigError
from lingsched.plan import Plan
from lingsched.plan.file_format import overrides
from lingsched.run import Run
from lingsched.schedule import BaseSchedule

# A schedule in Lingvo's way refuses a value with an assertion, or in its own arithmetic.
_REFUSALS = (ConfigError, ArithmeticError, AssertionError, LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class Variants:
    """Builds one schedule of a plan again and again, each time with some overrides.

    Attributes:
        params: A plan with that schedule alone.
        name: The schedule's name.
        run: The facts of the run as they are.
        has_facts: Whether the facts of the run can be changed.
        file: The other tool's config that the plan was converted from, if any.
        keeps_epochs: Whether an epoch must keep its length, since the log's rows stand by it.
        made: The overrides that `params` already has, beyond the user's.
    """

    params: Plan.Params
    name: str
    run: Run
    has_facts: bool
    file: ConfigFile | None = None
    keeps_epochs: bool = False
    made: tuple[str, ...] = ()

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
        return found + sorted(own, key=lambda setting: setting.value is None)

    def curve(self, setting: Setting, value: float | str) -> Curve | None:
        """The schedule's curve with one more change, or None if the plan refuses that."""
        try:
            # Most values are wrong, and what the plan has to say of them concerns nobody.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                params = self._changed(setting, value)
                run = Run.from_params(params.run) if self._is_upstream(setting) else self.run
                if self.keeps_epochs and run.step_at("1k epochs") != self.run.step_at("1k epochs"):
                    return None
                schedule: BaseSchedule = params.schedules[self.name].Instantiate(run=run)
                return schedule.Replayed().curve
        except _REFUSALS:
            return None

    def after(self, setting: Setting, value: float | str) -> "Variants":
        """The variants of the plan that has this change, which `curve` has accepted."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            params = self._changed(setting, value)
        made = (*self.made, setting.override(value))
        return replace(self, params=params, run=Run.from_params(params.run), made=made)

    def _is_upstream(self, setting: Setting) -> bool:
        return not setting.path.startswith("schedules.")

    def _changed(self, setting: Setting, value: float | str) -> Plan.Params:
        if self.file is not None and self._is_upstream(setting):
            return self.file.load([*self.made, setting.override(value)])
        params = self.params.Copy()
        change = overrides.Override(setting.path, setting.written(value), source="")
        overrides.apply(params, [change], {})
        return params
