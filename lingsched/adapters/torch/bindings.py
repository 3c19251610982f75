"""Binds schedules to an optimizer's parameter groups, and refuses values that would be lost."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from lingsched.adapters.torch import param_groups
from lingsched.adapters.torch.param_groups import (
    DECAYS,
    PLAN_GROUP,
    SECTION,
    Binding,
    ParamGroup,
    is_close,
    key_of,
)
from lingsched.errors import ConfigError, brief
from lingsched.hyperparams import plain
from lingsched.optim import Optimizer
from lingsched.optim.settings import SCHEDULED
from lingsched.plan import Plan
from lingsched.schedule import BaseSchedule
from lingsched.schedule.base import require_schedule

_USE_OPTIMIZER = "Build it with optimizer(plan, model.named_parameters())"


class Bindings:
    """A `Binding` for each parameter group. They come from the code, and never from a checkpoint.

    Attributes:
        followed: The schedules by their names in the plan, under which their state is saved.
        by_plan_group: For each `PLAN_GROUP`, its schedules by the value that they drive.
        each: The bindings, in the order of the groups.
        schedules: Every schedule that a binding may have, once.
        own_section: The plan's optimizer section, if it drives an optimizer of the user's own.
    """

    own_section: Optimizer | None = None

    def __init__(self, source: BaseSchedule | Mapping[str, BaseSchedule]) -> None:
        section = source.optimizer if isinstance(source, Plan) else None
        if section is None:
            named = source if isinstance(source, Mapping) else {"learning_rate": source}
            self.followed = {"learning_rate": require_schedule(named["learning_rate"])}
            self.followed |= {n: require_schedule(named[n]) for n in SCHEDULED if n in named}
            self.by_plan_group = {SECTION: self.followed}
        else:
            self.followed = section.followed
            self.by_plan_group = {SECTION: section.schedules}
            self.by_plan_group |= {i: group.schedules for i, group in enumerate(section.groups)}
        self.each: list[Binding] = []
        everywhere = [s for named in self.by_plan_group.values() for s in named.values()]
        self.schedules = list(dict.fromkeys(everywhere))

    @property
    def scales(self) -> list[float]:
        """The `scales=` that the groups were bound with, or an empty list."""
        return [each.fixed_scale for each in self.each if each.fixed_scale is not None]

    def bind_all(self, groups: Sequence[ParamGroup], scales: Sequence[float] | None = None) -> None:
        """Binds all of an optimizer's groups, in place of any that were bound before."""
        self.each = []
        for index, keeps_decay in enumerate(_keep_their_decay(groups)):
            scale = None if scales is None else scales[index]
            self._bind(groups[: index + 1], scale, keeps_decay)

    def check_own_optimizer(self, groups: Sequence[ParamGroup], *, has_record: bool) -> None:
        """Raises unless the schedules can drive the bound groups of a user's optimizer.

        Args:
            groups: The optimizer's groups.
            has_record: Whether they come from our checkpoint, and so hold the schedules' values.
        """
        if len(self.by_plan_group) > 1:
            raise ConfigError(
                f"cannot be applied to an optimizer of your own. {_USE_OPTIMIZER}, or pass "
                "plan['learning_rate'] and scales=",
                "optimizer.groups",
            )
        if not self.scales:
            _require_equal_rates(groups, "lr")
            if not has_record:
                # Another scheduler may have set every rate to 0, as at the start of a warm-up.
                _require_equal_rates([g for g in groups if "initial_lr" in g], "initial_lr")
        for name in self.by_plan_group[SECTION].keys() - {"learning_rate"}:
            if not any(key_of(name, group) for group in groups):
                raise ConfigError("is not used by this optimizer. Remove it", f"schedules.{name}")
            pairs = zip(groups, self.each, strict=True)
            own = {param_groups.read(name, group) for group, each in pairs if name in each.others}
            if len(own) > 1:
                raise ConfigError(
                    f"would replace the groups' own values, {brief(sorted(own))}, by one. Make "
                    "them equal, or keep them apart with the plan's optimizer.groups",
                    f"schedules.{name}",
                )
            hides_exclusions = len(groups) > 1 and not any(group.get(name) for group in groups)
            if has_record and name == "weight_decay" and hides_exclusions:
                raise ConfigError(
                    "was 0 at the checkpoint, so the loaded groups do not show which of them "
                    "decay. Make the scheduler before loading the optimizer's state",
                    f"schedules.{name}",
                )

    def check_added(self, group: ParamGroup, own: ParamGroup, step: int) -> None:
        """Raises if a schedule would replace one of the `own` settings of a group being added."""
        schedules = self._schedules_for(group)
        rate = schedules["learning_rate"](step)
        planned = rate * group.get("lr_scale", 1)
        if "lr" in own and not is_close(own["lr"], planned):
            raise ConfigError(
                f"An added parameter group has lr={float(own['lr']):.6g}, and the schedule gives "
                f"it {planned:.6g}. Remove its lr. For a multiple of the schedule, set lr_scale."
            )
        for name in schedules.keys() - {"learning_rate", "weight_decay"}:
            value = schedules[name](step)
            if key_of(name, own) and not is_close(param_groups.read(name, own), value):
                raise ConfigError(
                    f"An added parameter group has its own {name}, which the schedule would "
                    "replace. Remove it, or give the plan a group for those weights."
                )

    def bind_added(self, groups: Sequence[ParamGroup], own: ParamGroup) -> None:
        """Binds the last of the `groups`, which was added with its `own` settings."""
        keeps_decay = "weight_decay" in own or groups[-1].get(DECAYS) is False
        self._bind(groups, None, keeps_decay)

    def sync_groups(self, optimizer: Any, step: int) -> None:
        """Follows the groups that were added to an optimizer, or removed, without notice."""
        groups = optimizer.param_groups
        if len(groups) < len(self.each):
            present = {id(group["params"]) for group in groups}
            kept = [binding for binding in self.each if id(binding.weights) in present]
            # accelerate gives the groups new lists, and then only their positions identify them.
            self.each = kept if len(kept) == len(groups) else self.each[: len(groups)]
        for index in range(len(self.each), len(groups)):
            # `add_param_group` fills in the same objects that are in `defaults`.
            defaults = optimizer.defaults
            own = {k: v for k, v in groups[index].items() if v is not defaults.get(k)}
            self.check_added(groups[index], own, step)
            self.bind_added(groups[: index + 1], own)

    def apply_edits(self, live: ParamGroup, saved: ParamGroup, edited: Collection[str]) -> None:
        """Copies the plan's `edited` settings to a group being loaded, which PyTorch lets win."""
        section = self.own_section
        if section is None:
            return
        for name, value in param_groups.fixed_values(section, live).items():
            is_new = name in edited and value == section.values[name]
            if is_new and name in param_groups.fixed_values(section, saved):
                param_groups.set_fixed_value(section, saved, name, value)

    def _schedules_for(self, group: ParamGroup) -> dict[str, BaseSchedule]:
        # If the optimizer has a plan's groups and these schedules have none, all follow the same.
        return self.by_plan_group.get(group.get(PLAN_GROUP, SECTION), self.by_plan_group[SECTION])

    def _bind(self, groups: Sequence[ParamGroup], scale: float | None, keeps_decay: bool) -> None:
        *earlier, group = groups
        _give_own_rate(group, earlier)
        schedules = self._schedules_for(group)
        others = {
            name: schedule
            for name, schedule in schedules.items()
            if name != "learning_rate" and key_of(name, group)
        }
        if keeps_decay:
            others.pop("weight_decay", None)
        self.each.append(Binding(schedules["learning_rate"], scale, others, group["params"]))


def require_fixed_settings(plan: Plan, groups: Sequence[ParamGroup]) -> None:
    """Raises if the plan writes a fixed setting that a user's own optimizer does not have."""
    section = plan.require_optimizer()
    written = plain.changed_fields(plan.params.optimizer)
    held = [param_groups.fixed_values(section, group) for group in groups]
    # The loop accumulates, and a `clip_norm` of 0 means no clipping.
    ignored = {
        "name",
        "accumulate",
        *section.schedules,
        *([] if section.clip_norm else ["clip_norm"]),
    }
    unmet = [
        name
        for name in written
        if name not in ignored
        and not any(name in values and values[name] == section.values[name] for values in held)
    ]
    if unmet:
        raise ConfigError(
            f"The plan's {', '.join(unmet)} cannot be applied to an optimizer of your own. "
            f"{_USE_OPTIMIZER}, or pass plan['learning_rate'] to follow only that."
        )


def _require_equal_rates(groups: Sequence[ParamGroup], key: str) -> None:
    # With timm's `lr_scale`, the groups' rates are either equal or already scaled.
    rates = [float(group[key]) for group in groups]
    scales = [group.get("lr_scale", 1) for group in groups]
    are_equal = all(is_close(rate, rates[0]) for rate in rates)
    are_scaled = all(
        is_close(rate * scales[0], rates[0] * scale)
        for rate, scale in zip(rates, scales, strict=True)
    )
    if not are_equal and not are_scaled:
        ratios = [float(f"{rate / max(rates):.6g}") for rate in rates]
        raise ConfigError(
            f"The parameter groups have different rates, {brief(rates)}, and the schedule gives "
            f"one. Pass scales={ratios} to keep their ratios, with the highest at the schedule's."
        )


def _keep_their_decay(groups: Sequence[ParamGroup]) -> list[bool]:
    """Returns, for each group, whether a scheduled weight decay must leave it alone."""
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
        # A CUDA graph would freeze any rate that it could not read from the device.
        device = group["params"][0].device
        if not is_tensor or rate.device != device:
            group["lr"] = torch.tensor(float(rate), dtype=torch.float32, device=device)
