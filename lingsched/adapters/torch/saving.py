"""What an optimizer's own checkpoint holds of its schedules.

It goes in the first parameter group, since `torch.distributed.checkpoint` keeps only `state` and
`param_groups`. It is written into the saved copy alone: compiled code would be traced again each
time that a number in the live group changed.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from lingsched.adapters.torch import links
from lingsched.adapters.torch.links import ParamGroup
from lingsched.errors import ConfigError
from lingsched.optim.evaluations import stateful
from lingsched.schedule import BaseSchedule

_UPDATES = "updates"
_PLATEAUS = "plateaus"
_BESIDE_GROUPS = "schedules"

# These say which part of the plan a group is, and the plan comes from the code.
_KEYS_FROM_CODE = (links.PLAN_GROUP, links.DECAYS, "optimizer")


class Record(NamedTuple):
    """The schedules' step, if it is known, and the state of each that has a `DevBased`."""

    updates: int | None
    plateaus: Mapping[str, Any]


def plateaus_of(schedules: Mapping[str, BaseSchedule]) -> dict[str, Any]:
    """The state of each schedule that has any, as plain numbers."""
    return {name: schedule.SaveState() for name, schedule in stateful(schedules).items()}


def restore_plateaus(schedules: Mapping[str, BaseSchedule], saved: Mapping[str, Any]) -> list[str]:
    """Restores what `plateaus_of` gave, and names the schedules whose state is not in it."""
    missing = []
    for name, schedule in stateful(schedules).items():
        try:
            schedule.RestoreState(saved.get(name, []))
        except ConfigError:
            missing.append(name)
    return missing


def warn_of_missing_plateaus(names: Sequence[str]) -> None:
    """Warns of each schedule that `restore_plateaus` named."""
    for name in names:
        message = f"The checkpoint has no state for {name}'s DevBased, which starts afresh."
        warnings.warn(message, stacklevel=3)


def warn_of_other_rates(step: int, saved: Sequence[Any], rates: Sequence[float]) -> None:
    """Warns if the `saved` rates of a checkpoint are not those that the code gives at `step`."""
    for old, new in zip(saved, rates, strict=False):
        if not links.same(old, new):
            warnings.warn(
                f"At step {step} the checkpoint's schedule gave {float(old):.6g}, "
                f"and this one gives {new:.6g}. This one applies.",
                stacklevel=3,
            )
            return


def put_record(saved_groups: Sequence[ParamGroup], record: Record) -> None:
    """Adds the record to the groups of a `state_dict`."""
    saved_groups[0][_UPDATES] = torch.tensor(record.updates)
    if record.plateaus:
        saved_groups[0][_PLATEAUS] = record.plateaus


def put_beside_groups(state_dict: dict[str, Any], record: Record) -> None:
    """Adds the record of a manual scheduler, which can resume without it.

    `torch.distributed.checkpoint` demands of a checkpoint every key that the groups have, and those
    of 0.1.0 have no record. What is beside the groups, it drops.
    """
    state_dict[_BESIDE_GROUPS] = record._asdict()


def loaded_record(groups: Sequence[ParamGroup], state_dict: Mapping[str, Any]) -> Record:
    """The record of a `state_dict`, whose `groups` have been loaded, from wherever it has one."""
    record = take_record(groups)
    if _BESIDE_GROUPS in state_dict:
        return Record(**state_dict[_BESIDE_GROUPS])
    if state_dict.get(_PLATEAUS):  # In 0.1.0, LARS and LAMB saved their rate's state there.
        return record._replace(plateaus={"learning_rate": state_dict[_PLATEAUS]})
    return record


def take_record(groups: Sequence[ParamGroup]) -> Record:
    """Removes the record from groups that have been loaded, and gives it."""
    updates = groups[0].get(_UPDATES)
    plateaus = groups[0].get(_PLATEAUS) or {}
    for group in groups:
        group.pop(_UPDATES, None)
        group.pop(_PLATEAUS, None)
    return Record(None if updates is None else int(updates), plateaus)


def reserve_record(groups: Sequence[ParamGroup], has_plateaus: bool) -> None:
    """Puts the record's keys in the live groups: a flattened checkpoint loads no other keys."""
    groups[0][_UPDATES] = None
    if has_plateaus:
        groups[0][_PLATEAUS] = None


def updates_in_state(optimizer: Any) -> int | None:
    """The most updates that any weight has had, if the optimizer counts them as Adam does."""
    entries = [entry for entry in optimizer.state.values() if isinstance(entry, Mapping)]
    return max((int(entry["step"]) for entry in entries if "step" in entry), default=None)


def keep_from_code(before: Sequence[ParamGroup], loaded: Sequence[ParamGroup]) -> None:
    """Gives loaded groups the rate's tensor and the place in the plan that they had `before`."""
    for old, new in zip(before, loaded, strict=True):
        rate = float(new["lr"])
        new["lr"] = old["lr"]
        links.write_rate(new, rate)
        new.update({key: old[key] for key in _KEYS_FROM_CODE if key in old})
        if links.PLAN_GROUP in old:
            new["lr_scale"] = old["lr_scale"]
