"""The record that a checkpoint holds of its schedules, and resuming from it.

The optimizer's state and the scheduler's each hold the whole record, as JSON text. Where it goes is
dictated by `torch.distributed.checkpoint`. That keeps only an optimizer's `state` and
`param_groups`, and rejects a checkpoint that lacks any key of the state being loaded, as the older
ones would. But it lets a list grow. So the text is appended to the scheduler's `_last_lr`, and to
the `param_names` of the first group. An optimizer without names has it under a key of its own, once
it has made an update. The fresh state that such a checkpoint is loaded into lacks that key.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from lingsched.adapters.torch import param_groups, stepping
from lingsched.adapters.torch.controller import Controller, Pending
from lingsched.adapters.torch.param_groups import ParamGroup
from lingsched.errors import ConfigError
from lingsched.optim.evaluations import stateful
from lingsched.plan.history import CheckpointRecord

_RECORD = "schedules"
# With `stepping="auto"` the first group also has these two keys, as in 0.2.0's checkpoints.
_UPDATES = "updates"
_PLATEAUS = "plateaus"


def record_of(controller: Controller) -> CheckpointRecord:
    """Returns the record for a checkpoint of the current step."""
    followed = controller.bindings.followed
    return CheckpointRecord(
        updates=controller.step,
        plateaus={
            name: s.SaveState(max(controller.step, 0)) for name, s in stateful(followed).items()
        },
        applied={n: controller.applied[s] for n, s in followed.items() if s in controller.applied},
        plans=controller.history.stretches(controller.step),
        scales=controller.bindings.scales,
    )


def resume(
    controller: Controller, record: CheckpointRecord, config_file: str | None = None
) -> list[str]:
    """Reconciles the plan with a record, and restores the step and the state of any `DevBased`.

    Args:
        controller: The optimizer's controller.
        record: A record that has a step.
        config_file: A file that holds the record's last plan, if there is one.

    Returns:
        The schedules with a `DevBased` for which the record has no state.

    Raises:
        ConfigError: The plan cannot continue this run. Nothing has been changed.
    """
    assert record.updates is not None
    if record.plans:
        controller.history.resume(record.plans, record.updates, config_file)
        before, now = list(record.scales), controller.bindings.scales
        if before != now and record.updates > 0:
            message = f"scales={now or None} applies in place of the checkpoint's {before or None}."
            warnings.warn(message, stacklevel=3)
    controller.step = record.updates
    followed = controller.bindings.followed
    controller.applied = {s: record.applied[n] for n, s in followed.items() if n in record.applied}
    missing = []
    renamed = (state for name, state in record.plateaus.items() if name not in followed)
    for name, schedule in stateful(followed).items():
        try:
            schedule.RestoreState(record.plateaus.get(name) or next(renamed, []))
        except ConfigError:
            missing.append(name)
    return missing


# The scheduler's state.


def save_scheduler(controller: Controller, rates: list[float]) -> dict[str, Any]:
    """Returns a scheduler's `state_dict`. There are no `rates` if another scheduler's apply."""
    record = record_of(controller)
    return {
        "last_epoch": record.updates,
        "_last_lr": [*rates, record.to_text()],
        _PLATEAUS: record.plateaus,
    }


def load_scheduler(controller: Controller, optimizer: Any, state: Mapping[str, Any]) -> bool:
    """Resumes from our scheduler's state or PyTorch's, and returns whether its rates applied."""
    rates, record = _split_record(state.get("_last_lr", []))
    step = int(state["last_epoch"])
    record = record._replace(updates=step, plateaus=state.get(_PLATEAUS, {}))
    for name in resume(controller, record):
        message = f"The checkpoint has no state for {name}'s DevBased, which starts afresh."
        warnings.warn(message, stacklevel=3)
    controller.begin_load().has_scheduler = True
    owned_rates = step >= 0 and (bool(rates) or "_last_lr" not in state)
    if not owned_rates and not controller.stepping.follows_updates:
        controller.rates = []
        return False
    controller.write(optimizer)
    if not record.plans:
        _warn_of_other_rates(controller, rates)
    return True


# The optimizer's state.


def save_optimizer(controller: Controller, state: dict[str, Any]) -> None:
    """Adds the record to an optimizer's `state_dict`. The live groups are left as they are."""
    groups = state["param_groups"]
    for group in groups:
        if isinstance(group["lr"], torch.Tensor):
            group["lr"] = group["lr"].clone()  # The live one goes on changing.
    record = record_of(controller)
    if "param_names" in groups[0]:
        groups[0]["param_names"] = [*groups[0]["param_names"], record.to_text()]
    elif controller.applied:
        groups[0][_RECORD] = record.to_text()
    if _has_group_keys(controller):
        groups[0][_UPDATES] = torch.tensor(record.updates)
        if record.plateaus:
            groups[0][_PLATEAUS] = record.plateaus


def reserve_group_keys(controller: Controller, groups: Sequence[ParamGroup]) -> None:
    """Puts the saved keys in the live groups, since a flattened checkpoint loads no others."""
    if _has_group_keys(controller):
        groups[0][_UPDATES] = None
        if stateful(controller.bindings.followed):
            groups[0][_PLATEAUS] = None


def has_record(groups: Sequence[ParamGroup]) -> bool:
    """Returns whether an optimizer's groups still hold the record of a state that it has loaded."""
    return bool(take_record([dict(groups[0])], {}).plans)


def take_record(groups: Sequence[ParamGroup], state: Mapping[str, Any]) -> CheckpointRecord:
    """Removes the record from the `groups` of an optimizer's `state`, and returns it.

    From an older checkpoint it has no plans, and from PyTorch's own it has no step either.
    """
    first = groups[0]
    updates = first.pop(_UPDATES, None)
    plateaus = first.pop(_PLATEAUS, None) or {}
    if _RECORD in first:
        return CheckpointRecord.from_text(first.pop(_RECORD))
    if "param_names" in first:
        first["param_names"], record = _split_record(first["param_names"])
        if record.plans:
            return record
    if _RECORD in state:  # From 0.2.0's manual stepping.
        return CheckpointRecord(**state[_RECORD])
    if state.get(_PLATEAUS):  # In 0.1.0, LARS and LAMB saved their rate's state there.
        plateaus = {"learning_rate": state[_PLATEAUS]}
    return CheckpointRecord(None if updates is None else int(updates), plateaus)


def before_optimizer_load(
    controller: Controller, optimizer: Any, state: dict[str, Any]
) -> dict[str, Any]:
    """Resumes from the record in an optimizer's state, and returns the state for PyTorch."""
    controller.sync_groups(optimizer)
    if not controller.owns_rates(optimizer):
        controller.rates = []
    groups = [dict(group) for group in state["param_groups"]]
    record = take_record(groups, state)
    load_record(controller, record, state["state"], groups)
    edited = controller.history.edited_settings(record.plans[-1]) if record.plans else set()
    for live, saved in zip(optimizer.param_groups, groups, strict=False):
        saved["lr"] = float(saved["lr"])
        if "param_names" in live:
            saved["param_names"] = live["param_names"]
        controller.bindings.apply_edits(live, saved, edited)
    optimizer._rates_before_load = [group["lr"] for group in optimizer.param_groups]
    return state | {"param_groups": groups}


def after_optimizer_load(controller: Controller, optimizer: Any) -> None:
    """Writes the current step's values into the groups that PyTorch has just replaced."""
    groups = optimizer.param_groups
    for group, held in zip(groups, vars(optimizer).pop("_rates_before_load"), strict=True):
        # Compiled code still reads the old tensor, if the rate is one.
        rate, group["lr"] = group["lr"], held
        param_groups.write_rate(group, rate)
    controller.note_groups(groups)
    reserve_group_keys(controller, groups)
    pending = controller.begin_load()
    if controller.stepping.follows_updates or (pending.has_scheduler and controller.rates):
        controller.write(optimizer)


def load_record(
    controller: Controller,
    record: CheckpointRecord,
    weight_states: Mapping[Any, Any],
    groups: Sequence[ParamGroup],
) -> None:
    """Resumes from an optimizer's record, as far as it goes. The next update checks the rest."""
    has_scheduler = controller.pending is not None and controller.pending.has_scheduler
    counted = count_updates(weight_states)
    step = counted if record.updates is None else record.updates
    problem = ""
    if step is None:
        saved_rates = (group["lr"] for group in groups)
        is_fresh = all(map(param_groups.is_close, saved_rates, controller.rates))
        if weight_states or not is_fresh:
            problem = "does not say how many updates it has had"
    # In older checkpoints, a dry run has left a count of 1.
    elif step == 0 and counted is not None and counted > 1:
        problem = f"has had {counted:,} updates"
    elif not controller.stepping.follows_updates:
        if step != controller.step and controller.rates:
            problem = f"has had {step:,} updates"
    elif record.updates is not None or not has_scheduler:
        missing = resume(controller, record._replace(updates=step))
        if missing and not record.plans and step > 0:
            problem = f"does not hold the state of {missing[0]}'s DevBased"
    pending = controller.begin_load()
    pending.has_optimizer = True
    pending.problem = problem
    pending.saved_rates = [] if record.plans or not step else [float(g["lr"]) for g in groups]


def check_loads(controller: Controller, optimizer: Any, pending: Pending) -> None:
    """Before the first update after a load, checks that enough was loaded to resume from."""
    step = controller.step
    follows_updates = controller.stepping.follows_updates
    # With only one of the two states, the groups do not hold the rates of the scheduler's step.
    is_incomplete = pending.has_optimizer != pending.has_scheduler
    may_own_rates = step >= 0 and (pending.has_scheduler or bool(controller.rates))
    if is_incomplete and may_own_rates and not follows_updates:
        controller.write(optimizer)
    if pending.has_scheduler or pending.is_step_set:
        return
    if not pending.problem:
        if getattr(controller.stepping, "looks_ahead", False):
            _warn_of_other_rates(controller, pending.saved_rates)
        return
    place = "starts again at step 0" if step == 0 else f"goes on from step {step:,}"
    message = (
        f"The optimizer's state {pending.problem}, and the schedule {place}. To resume, load the "
        "scheduler's state too. If this is meant, as for a warm start, set "
        f"scheduler.last_epoch = {step}."
    )
    if type(controller.stepping) is stepping.Default:
        message += ' For a distributed checkpoint that was saved with stepping="auto", pass that.'
    if follows_updates:
        raise ConfigError(message)
    warnings.warn(message, stacklevel=2)


def count_updates(weight_states: Mapping[Any, Any]) -> int | None:
    """Returns the most updates that any weight has had, if the optimizer counts as Adam does."""
    entries = [entry for entry in weight_states.values() if isinstance(entry, Mapping)]
    return max((int(entry["step"]) for entry in entries if "step" in entry), default=None)


def _has_group_keys(controller: Controller) -> bool:
    return type(controller.stepping) is stepping.Auto


def _split_record(items: Sequence[Any]) -> tuple[list[Any], CheckpointRecord]:
    """Returns a list's own items, and the record at its end or else an empty one."""
    if len(items) > 0 and CheckpointRecord.is_text(items[-1]):
        return list(items[:-1]), CheckpointRecord.from_text(items[-1])
    return list(items), CheckpointRecord()


def _warn_of_other_rates(controller: Controller, saved: Sequence[Any]) -> None:
    """For a checkpoint that records no plan, the rates at its step are all there is to compare."""
    for old, new in zip(saved, controller.rates, strict=False):
        if not param_groups.is_close(old, new):
            warnings.warn(
                f"At step {controller.step} the checkpoint's schedule gave {float(old):.6g}, "
                f"and this one gives {new:.6g}. This one applies.",
                stacklevel=4,
            )
            return
