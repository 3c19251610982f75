"""Which schedule drives which value in each of an optimizer's parameter groups."""

import math
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from lingsched.errors import ConfigError
from lingsched.hyperparams import plain
from lingsched.optim.settings import SCHEDULED
from lingsched.plan import Plan
from lingsched.schedule import BaseSchedule
from lingsched.schedule.base import require_schedule

ParamGroup = dict[str, Any]

PLAN_GROUP = "plan_group"
"""In a parameter group of a plan with groups: the index of its group, or `SECTION`."""

SECTION = -1
"""The `PLAN_GROUP` of weights that no group takes, and that follow the optimizer section."""

DECAYS = "decays"
"""False in a parameter group whose decay no schedule may replace."""

# Where a parameter group keeps a value, if not under the value's own name.
_OTHER_KEYS = {"momentum": "beta", "beta1": "betas", "beta2": "betas"}


class Link(NamedTuple):
    """One parameter group's schedules.

    Attributes:
        rate: That of its rate.
        fixed_scale: Its entry of `scales=`, or None.
        others: The other schedules, by what they drive.
        weights: The group's list of weights, by which it is known after another is removed.
    """

    rate: BaseSchedule
    fixed_scale: float | None
    others: dict[str, BaseSchedule]
    weights: list[Any]

    def scale(self, group: ParamGroup) -> float:
        """What the rate is multiplied by. A user may change the group's `lr_scale` in mid-run."""
        return float(group.get("lr_scale", 1)) if self.fixed_scale is None else self.fixed_scale


def _fixed_fields(plan: Any) -> list[str]:
    """What a plan's optimizer section sets, beside its name and what follows a schedule."""
    chosen = plain.changed_fields(plan.params.optimizer)
    return [name for name in chosen if name != "name" and name not in plan.optimizer.schedules]


class Links:
    """A `Link` for each parameter group. They come from the code, so no checkpoint changes them.

    Attributes:
        followed: The schedules by their names in the plan, under which their state is saved.
        each: The links, in the order of the groups.
        schedules: Each schedule that any link may have, once.
    """

    def __init__(self, source: BaseSchedule | Mapping[str, BaseSchedule]) -> None:
        section = source.optimizer if isinstance(source, Plan) else None
        if section is None:
            named = source if isinstance(source, Mapping) else {"learning_rate": source}
            self.followed = {"learning_rate": require_schedule(named["learning_rate"])}
            self.followed |= {n: require_schedule(named[n]) for n in SCHEDULED if n in named}
            self._by_plan_group = {SECTION: self.followed}
        else:
            self.followed = section.followed
            self._by_plan_group = {SECTION: section.schedules}
            self._by_plan_group |= {i: group.schedules for i, group in enumerate(section.groups)}
        self._fixed = [] if section is None else _fixed_fields(source)
        self.each: list[Link] = []
        everywhere = [s for named in self._by_plan_group.values() for s in named.values()]
        self.schedules = list(dict.fromkeys(everywhere))

    def link_all(self, optimizer: Any, scales: Sequence[float] | None) -> None:
        """Links the groups that an optimizer has when a scheduler is made for it."""
        groups = optimizer.param_groups
        is_planned = PLAN_GROUP in groups[0]
        if len(self._by_plan_group) > 1 and not is_planned:
            raise ConfigError(
                "cannot be applied to an optimizer of your own. Build it with optimizer(plan, "
                "model.named_parameters()), or pass plan['learning_rate'] and scales=",
                "optimizer.groups",
            )
        if scales is None and not is_planned:
            _warn_of_unlike_rates(groups)
        keeps_decay = _keep_their_decay(groups)
        for index in range(len(groups)):
            scale = None if scales is None else scales[index]
            self._link(groups[: index + 1], scale, keeps_decay[index])
        if is_planned:
            return
        for name in self._by_plan_group[SECTION]:
            if name != "learning_rate" and not any(key_of(name, group) for group in groups):
                raise ConfigError("is not used by this optimizer. Remove it", f"schedules.{name}")
        self._warn_of_unlike_values(groups)
        if self._fixed and not getattr(optimizer, "is_built_from_plan", False):
            warnings.warn(
                f"The plan's {', '.join(self._fixed)} cannot be applied to an optimizer of your "
                "own, which follows only the schedules. Build it with optimizer(plan, "
                "model.named_parameters()), or pass plan['learning_rate'].",
                stacklevel=3,
            )

    def link_added(self, groups: Sequence[ParamGroup], own: ParamGroup, step: int) -> None:
        """Links the last of the `groups`, which was added at `step` with its `own` settings."""
        group = groups[-1]
        keeps_decay = "weight_decay" in own or group.get(DECAYS) is False
        link = self._link(groups, None, keeps_decay)
        if "lr" in own and not same(own["lr"], link.rate(step) * link.scale(group)):
            warnings.warn(
                f"The lr of parameter group {len(groups) - 1}, {float(own['lr']):.6g}, is replaced "
                "by the schedule's. For a multiple of that, give the group an lr_scale.",
                stacklevel=2,
            )
        for name, schedule in link.others.items():
            if key_of(name, own) and not same(read(name, own), schedule(step)):
                warnings.warn(
                    f"The {name} of parameter group {len(groups) - 1} is replaced by the "
                    "schedule's.",
                    stacklevel=2,
                )

    def drop_removed(self, groups: Sequence[ParamGroup]) -> None:
        """Keeps only the links of these `groups`, which are fewer than were linked."""
        present = {id(group["params"]) for group in groups}
        kept = [link for link in self.each if id(link.weights) in present]
        # accelerate gives the groups new lists, and then only their positions are left to go by.
        self.each = kept if len(kept) == len(groups) else self.each[: len(groups)]

    def _link(self, groups: Sequence[ParamGroup], scale: float | None, keeps_decay: bool) -> Link:
        *earlier, group = groups
        _give_own_rate(group, earlier)
        plan_group = group.get(PLAN_GROUP, SECTION)
        # If the optimizer has a plan's groups and these schedules have none, all follow the same.
        named = self._by_plan_group.get(plan_group, self._by_plan_group[SECTION])
        others = {
            name: schedule
            for name, schedule in named.items()
            if name != "learning_rate" and key_of(name, group)
        }
        if keeps_decay:
            others.pop("weight_decay", None)
        self.each.append(Link(named["learning_rate"], scale, others, group["params"]))
        return self.each[-1]

    def _warn_of_unlike_values(self, groups: Sequence[ParamGroup]) -> None:
        for name in self._by_plan_group[SECTION]:
            pairs = zip(groups, self.each, strict=True)
            values = {read(name, group) for group, link in pairs if name in link.others}
            if len(values) > 1:
                warnings.warn(
                    f"The groups' own values of {name} differ, and will all be the schedule's. "
                    "To keep them apart, give the plan optimizer.groups.",
                    stacklevel=2,
                )


def _warn_of_unlike_rates(groups: Sequence[ParamGroup]) -> None:
    # With timm's `lr_scale`, the groups' rates are alike or else scaled already.
    rates = [float(group["lr"]) for group in groups]
    scales = [group.get("lr_scale", 1) for group in groups]
    are_alike = all(same(rate, rates[0]) for rate in rates)
    are_scaled = all(
        same(rate * scales[0], rates[0] * scale) for rate, scale in zip(rates, scales, strict=True)
    )
    if not are_alike and not are_scaled:
        message = "The groups' own rates differ, and will all be the schedule's. Pass scales=."
        warnings.warn(message, stacklevel=2)


def _keep_their_decay(groups: Sequence[ParamGroup]) -> list[bool]:
    """For each group, whether a scheduled decay must leave it alone."""
    if any(DECAYS in group or PLAN_GROUP in group for group in groups):
        return [group.get(DECAYS) is False for group in groups]
    # Where some of a user's groups decay, those that do not are the excluded weights.
    some_decay = any(group.get("weight_decay") for group in groups)
    return [some_decay and not group.get("weight_decay") for group in groups]


def _give_own_rate(group: ParamGroup, earlier: Sequence[ParamGroup]) -> None:
    """Makes sure that writing this group's rate reaches its updates, and no other group's."""
    rate = group["lr"]
    is_tensor = isinstance(rate, torch.Tensor)
    if is_tensor and any(rate is other["lr"] for other in earlier):
        group["lr"] = rate.clone()
    if group.get("capturable") and group["params"]:
        # A CUDA graph would keep for ever any rate that it could not read from the device.
        device = group["params"][0].device
        if not is_tensor or rate.device != device:
            group["lr"] = torch.tensor(float(rate), dtype=torch.float32, device=device)


def same(held: Any, value: float) -> bool:
    """Whether a number or a tensor holds `value`, but for the rounding of a float32."""
    return math.isclose(float(held), value, rel_tol=1e-6, abs_tol=1e-37)


def is_on_host(held: Any) -> bool:
    """Whether a number or a tensor can be read without waiting for a device."""
    return bool(getattr(held, "is_cpu", True))


def key_of(name: str, group: ParamGroup) -> str | None:
    """Where a group keeps the value `name`, or None if its optimizer has no such value."""
    for key in (name, _OTHER_KEYS.get(name)):
        if key in group:
            return key
    return None


def read(name: str, group: ParamGroup) -> float:
    """A value other than the rate, which the group has."""
    key = key_of(name, group)
    if key == "betas":
        return float(group[key][0 if name == "beta1" else 1])
    return float(group[str(key)])


def write(name: str, group: ParamGroup, value: float) -> None:
    """Sets a value other than the rate, which the group has."""
    key = key_of(name, group)
    if key == "betas":
        betas = list(group[key])
        betas[0 if name == "beta1" else 1] = value
        group[key] = tuple(betas)
    elif key == "momentum" and value == 0:
        # At exactly 0, SGD and RMSprop keep no buffer for the later updates that need one.
        group[key] = sys.float_info.min
    else:
        group[str(key)] = value


def write_rate(group: ParamGroup, rate: float) -> None:
    """Sets a group's rate. A tensor is filled in place, since compiled code holds on to it."""
    held = group["lr"]
    # Asking for the usual float first is quicker than asking for a tensor.
    if type(held) is not float and isinstance(held, torch.Tensor):
        held.fill_(rate)
    else:
        group["lr"] = rate
