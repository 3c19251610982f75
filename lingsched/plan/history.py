"""The plans that a run has followed, which its checkpoints record, and the rules for resuming."""

import json
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lingsched import units
from lingsched.errors import ConfigError, is_within
from lingsched.hyperparams import plain
from lingsched.plan import Plan
from lingsched.plan.branch.advice import branch_advice
from lingsched.plan.diff import TOLERANCE, compare_schedules, diff, with_dev_factor
from lingsched.plan.file_format import loading, saving
from lingsched.run import Run
from lingsched.schedule import BaseSchedule

Config = dict[str, Any]

RECORD_FILE = "lingsched_state.json"
"""The file name of the `CheckpointRecord` in a trainer's checkpoint folder."""

_VERSION_KEY = "lingsched_checkpoint"
_VERSION = 1

# A stretch keeps this many evenly spaced values, and as many log-spaced ones for the warm-up.
_SAMPLES = 32
_DATA_AMOUNT = re.compile(r"[\d.] ?[kmbgt]? ?(token|example|epoch)", re.IGNORECASE)


class Stretch(NamedTuple):
    """The steps for which a run followed one plan. They end where the next stretch starts.

    Attributes:
        start: The first step.
        config: The plan, as `to_dict` gives it. A schedule that no config can hold is None.
        steps: A sample of the steps.
        values: Each schedule's values at those steps, by name, with any `DevBased` at 1. They show
            a change that the config cannot, such as one in a schedule's Python code.
    """

    start: int
    config: Config
    steps: Sequence[int] = ()
    values: Mapping[str, Sequence[float]] = {}


class CheckpointRecord(NamedTuple):
    """What a checkpoint holds of a run's schedules.

    Attributes:
        updates: The step of the next update, or None if it is not known.
        plateaus: The `SaveState()` of each schedule that has a `DevBased`, by name.
        applied: Each schedule's value in the last update, by name.
        plans: The plans that the run has followed. Checkpoints of 0.1.0 and 0.2.0 have none.
        scales: The `scales=` of a PyTorch scheduler.
    """

    updates: int | None = None
    plateaus: Mapping[str, Any] = {}
    applied: Mapping[str, float] = {}
    plans: Sequence[Stretch] = ()
    scales: Sequence[float] = ()

    def to_text(self) -> str:
        """Returns the record as JSON."""
        fields = self._asdict() | {"plans": [stretch._asdict() for stretch in self.plans]}
        return json.dumps({_VERSION_KEY: _VERSION, **fields})

    @staticmethod
    def is_text(value: object) -> bool:
        """Returns whether a value in a checkpoint comes from `to_text`."""
        return isinstance(value, str) and value.startswith(f'{{"{_VERSION_KEY}":')

    @classmethod
    def from_text(cls, text: str) -> "CheckpointRecord":
        """The reverse of `to_text`."""
        try:
            fields = json.loads(text)
            version = fields.pop(_VERSION_KEY)
            if version == _VERSION:
                return cls(**fields | {"plans": [Stretch(**each) for each in fields["plans"]]})
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ConfigError(f"The checkpoint's record of its plan is damaged: {error}") from None
        raise ConfigError(f"The checkpoint's record has version {version}. Upgrade lingsched.")


class PlanHistory:
    """The plan that an optimizer follows now, and those that it followed before a resume.

    Args:
        schedules: The schedules that the optimizer follows, by name.
        plan: The plan that they belong to, if there is one.

    Attributes:
        config: The current plan, as a `Stretch` holds it.
        trainer_length: The number of updates after which a trainer will stop, if that is known.
    """

    def __init__(self, schedules: Mapping[str, BaseSchedule], plan: Plan | None = None) -> None:
        self._schedules = dict(schedules)
        self._has_plan = plan is not None
        if plan is None:
            run = next((schedule.run for schedule in schedules.values()), Run())
            resolved = {name: schedule.params for name, schedule in schedules.items()}
            self.config = _to_config(Plan.Params().Set(run=run.params, schedules=resolved))
        else:
            self.config = _to_config(plan.params)
        self.trainer_length: int | None = None
        self._earlier: list[Stretch] = []
        self._start = 0
        self._last_warning = ""

    def stretches(self, step: int) -> list[Stretch]:
        """Returns what a checkpoint at `step` must record. The last stretch is the latest."""
        if step <= self._start:  # The current plan has not been applied yet.
            return self._earlier or [Stretch(0, self.config)]
        last = step - 1
        spread = np.linspace(self._start, last, _SAMPLES)
        early = self._start + np.geomspace(1, step - self._start, _SAMPLES) - 1
        steps = sorted({min(round(each), last) for each in [*spread.tolist(), *early.tolist()]})
        return [*self._earlier, Stretch(self._start, self.config, steps, self._values_at(steps))]

    def rewind(self, step: int) -> None:
        """Makes the current plan apply from `step`, if that is before the step of the resume."""
        if step < self._start:
            self._earlier = [stretch for stretch in self._earlier if stretch.start < step]
            self._start = max(step, 0)

    def resume(self, saved: Sequence[Stretch], step: int, config_file: str | None = None) -> None:
        """Reconciles the current plan with a checkpoint's. An edit applies from `step`, and warns.

        Args:
            saved: What `stretches` returned for the checkpoint.
            step: The checkpoint's step.
            config_file: A file that holds the checkpoint's last plan, for the command in the error.

        Raises:
            ConfigError: The run has changed in a way that would move the past, or the optimizer has
                been replaced by another.
        """
        trained = [stretch for stretch in saved if stretch.start < step]
        changes = self._changes(trained[-1], step, config_file) if trained else []
        if not changes:
            self._earlier = trained[:-1]
            self._start = trained[-1].start if trained else 0
            return
        self._earlier = trained
        self._start = step
        message = (
            f"The plan differs from the checkpoint's, and applies from step {step:,}: "
            f"{'; '.join(changes)}."
        )
        # The optimizer's state and the scheduler's each hold the same record.
        if message != self._last_warning:
            self._last_warning = message
            warnings.warn(message, stacklevel=3)

    def edited_settings(self, saved: Stretch) -> set[str]:
        """Returns the optimizer's settings that differ from a stretch's, or followed a schedule."""
        old, new = (config.get("optimizer", {}) for config in (saved.config, self.config))
        rewritten = {name for name in old | new if old.get(name) != new.get(name)}
        return rewritten | set(saved.config["schedules"])

    def _values_at(self, steps: Sequence[int]) -> dict[str, list[float]]:
        views = {name: with_dev_factor(schedule, 1) for name, schedule in self._schedules.items()}
        return {name: [float(view(step)) for step in steps] for name, view in views.items()}

    def _changes(self, last: Stretch, step: int, config_file: str | None) -> list[str]:
        """Describes each difference in the steps already trained, or raises if it is no edit."""
        differences = self._sampled_differences(last)
        if last.config == self.config and not differences:
            return []
        configs = [last.config, self.config]
        if not all("optimizer" in config for config in configs):
            # A lone schedule says nothing about the optimizer.
            configs = [config | {"optimizer": None} for config in configs]
        (old, unsaved), (new, new_unsaved) = (_instantiate(config) for config in configs)
        if old.optimizer and new.optimizer and old.optimizer.name != new.optimizer.name:
            raise ConfigError(
                f"is {new.optimizer.name}, and the checkpoint has the state of "
                f"{old.optimizer.name}. Resume with that optimizer, or load the weights alone",
                "optimizer.name",
            )
        unsaved |= new_unsaved
        for name in _differing(old, new, step) - unsaved:
            differences.setdefault(name, f"schedules.{name} has other values")

        if old.run != new.run and "past-may-move" not in new.params.accept:
            moved = _moved_by_run(old, configs[0], self.config.get("run", {}), step) | unsaved
            # A lone schedule's amounts are steps by now, so any change may come from the run.
            effects = [
                text for name, text in differences.items() if name in moved or not self._has_plan
            ]
            effects += _data_differences(configs, old.run, new.run, step)
            if effects:
                fix = "Resume with the checkpoint's run, or put the schedule in a Branch. "
                if not unsaved:
                    source = config_file or last.config
                    fix = branch_advice(old, source, new.run, step, self.trainer_length) or fix
                raise ConfigError(
                    f"differs from the checkpoint's ({_run_changes(old.run, new.run)}), which "
                    f"would change the {step:,} steps already trained: {'; '.join(effects)}. {fix}"
                    "To apply the new run anyway, train with a whole plan that has "
                    "`accept: [past-may-move]`",
                    "run",
                )

        return [*_edits(old, new, step, differences.keys() - unsaved), *differences.values()]

    def _sampled_differences(self, stretch: Stretch) -> dict[str, str]:
        """Describes, by schedule, the first of a stretch's values that is now different."""
        differences = {}
        for name, values in self._values_at(stretch.steps).items():
            saved = stretch.values.get(name, values)
            for step, old, new in zip(stretch.steps, saved, values, strict=True):
                if not math.isclose(old, new, rel_tol=TOLERANCE, abs_tol=1e-15 * max(values)):
                    differences[name] = (
                        f"at step {step:,}, {name} was {old:.6g} and is now {new:.6g}"
                    )
                    break
        return differences


def _to_config(params: Plan.Params) -> Config:
    """Like `to_dict`, with None for each schedule that holds a function or the like."""
    config: Config = saving.to_dict(params.Copy().Set(schedules={})) | {"schedules": {}}
    for name, schedule in params.schedules.items():
        try:
            config["schedules"][name] = saving.to_dict(schedule)["schedules"]["learning_rate"]
        except ConfigError:
            config["schedules"][name] = None
    return config


def _instantiate(config: Config) -> tuple[Plan, set[str]]:
    """Returns a config's plan, and the schedules that cannot be built and have a placeholder."""
    schedules = dict(config["schedules"])
    unsaved = set()
    for name, schedule in schedules.items():
        try:
            alone = {"run": config.get("run", {}), "schedules": {name: schedule}}
            loading.from_dict(alone).Instantiate()
        except ConfigError:
            # It was never saved, its class is no longer imported, or it does not fit the run.
            schedules[name] = {"cls": "Constant"}
            unsaved.add(name)
    return loading.from_dict(config | {"schedules": schedules}).Instantiate(), unsaved


def _differing(a: Plan, b: Plan, until: int) -> set[str]:
    shared = [name for name in a if name in b]
    return {
        name for name in shared if compare_schedules(a[name], b[name], until).first_step is not None
    }


def _edits(old: Plan, new: Plan, step: int, changed: set[str]) -> list[str]:
    """Describes the edits that affect the steps before `step`. `changed` names such schedules."""
    result = diff(old, new, until=step)
    # A schedule that an optimizer follows has been compared as the setting that it drives.
    unpaired = [*result.only_in_a, *result.only_in_b]
    unpaired = [n for n in unpaired if not (old.fields_driven_by(n) or new.fields_driven_by(n))]
    sections = [f"schedules.{name}" for name in [*changed, *unpaired]]
    if result.optimizer is not None and not result.optimizer.equal:
        sections += ["optimizer", *(f"schedules.{n}" for n in result.only_in_a + result.only_in_b)]
    fields = {
        path: values
        for path, values in result.fields.items()
        if any(is_within(path, section) for section in sections)
    }
    # If a schedule has another class, the fields that came and went with it are only noise.
    for replaced in [path.removesuffix(".cls") for path in fields if path.endswith(".cls")]:
        fields = {
            p: v for p, v in fields.items() if p == f"{replaced}.cls" or not is_within(p, replaced)
        }
    fields |= {path: values for path, values in result.settings.items() if path != "run.length"}
    return [f"{path} {_text(a)} becomes {_text(b)}" for path, (a, b) in fields.items()]


def _moved_by_run(old: Plan, config: Config, run: Config, step: int) -> set[str]:
    """Returns the schedules of `old`, the plan of `config`, that another `run` would change."""
    moved, unsaved = _instantiate(config | {"run": run})
    return _differing(old, moved, step) | unsaved


def _data_differences(configs: Sequence[Config], old: Run, new: Run, step: int) -> list[str]:
    """Describes a change in the data consumed so far, if the plans measure anything in data."""
    amounts = [[config.get("run", {}).get("length"), config["schedules"]] for config in configs]
    for unit in sorted({f"{word.lower()}s" for word in _DATA_AMOUNT.findall(json.dumps(amounts))}):
        try:
            before, after = (units.Amount(run.consumed(step, unit), unit) for run in (old, new))
        except ConfigError:
            continue  # Only one of the runs can count in this unit.
        if before != after:
            return [f"the run has consumed {before}, and the plan now counts {after}"]
    return []


def _run_changes(old: Run, new: Run) -> str:
    before, after = plain.to_plain(old.params), plain.to_plain(new.params)
    return ", ".join(
        f"{name} {before.get(name, '(unset)')} becomes {after.get(name, '(unset)')}"
        for name in before | after
        if before.get(name) != after.get(name)
    )


def _text(value: object) -> str:
    return "(default)" if value is None else str(value)
