"""The optimizers that a plan builds: PyTorch's own, with what the plan adds to them.

They are subclasses because a copy or a pickle of an optimizer keeps its class, and loses its hooks.
"""

import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch

from lingsched.adapters.torch import (
    checkpoint,
    custom,
    grouping,
    hooks,
    optimizers,
    param_groups,
    updates,
)
from lingsched.adapters.torch.clipping import clip_before_step
from lingsched.adapters.torch.param_groups import DECAYS, ParamGroup
from lingsched.backends import Array
from lingsched.errors import ConfigError
from lingsched.optim import Assignment, Optimizer
from lingsched.optim.evaluations import value_in_training
from lingsched.optim.patterns import Exclusion


class Planned(hooks.Controlled):
    """Clips as the plan says, and gives weights that are added later their part of the plan."""

    is_built_from_plan = True
    _section: Optimizer

    def follow(self, section: Optimizer, rate_dtype: Any, process_group: Any = None) -> None:
        """Starts to follow a plan.

        Args:
            section: The plan's optimizer section.
            rate_dtype: The dtype of the tensor that holds an added group's rate, or None.
            process_group: The processes over which to sum the gradients' norm, or None.
        """
        self._section = section
        self._rate_dtype = rate_dtype
        self._process_group = process_group
        if section.clip_norm:
            clip = functools.partial(clip_before_step, section.clip_norm, process_group)
            self.register_step_pre_hook(clip)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if hasattr(self, "_section"):  # An optimizer inside `Mixed` has none.
            state["_plan"] = self._section, self._rate_dtype, self._process_group
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        plan = state.pop("_plan", None)
        super().__setstate__(state)
        if plan is not None:
            self.follow(*plan)
        if "_driver" in state:  # It is from 0.2.0.
            self._convert_rmsprop_momentum()

    def add_param_group(self, param_group: ParamGroup) -> None:
        """Adds weights, which the plan's `groups` and `exclude` may split into several groups.

        Args:
            param_group: The weights with their names under `params`, and any settings of their own.
                Their `lr_scale` multiplies the plan's rate, and their `weight_decay` and `exclude`
                replace the plan's. Any other value that the plan schedules is refused.
        """
        if not hasattr(self, "_section"):  # The constructor is adding the first groups.
            self._add(param_group)
            return
        own = dict(param_group)
        named = self._with_names(own.pop("params"), own.pop("param_names", None))
        assigned = self._assign_added(named)
        if "exclude" in own:
            exclusion = Exclusion(own["exclude"])
            assigned = [each._replace(excluded=exclusion.covers(each.path)) for each in assigned]
        groups = param_groups.split(self._section, named, assigned, self._rate_dtype)
        groups = [_with_own_settings(group, own) for group in groups]
        controller = hooks.controller_of(self)
        if controller is None:
            for group in groups:
                self._add(group)
            return
        for group in groups:
            controller.bindings.check_added(group, own, max(controller.step, 0))
        owns_rates = controller.owns_rates(self)
        for group in groups:
            self._add(group)
            controller.bindings.bind_added(self.param_groups, own)
        if owns_rates:
            controller.write(self)

    def state_dict(self) -> dict[str, Any]:
        """Returns the state for a checkpoint, with the plan and the step."""
        state: dict[str, Any] = super().state_dict()
        # Older checkpoints have a tensor, which `torch.distributed.checkpoint` loads only into one.
        for group in state["param_groups"]:
            if not isinstance(group["lr"], torch.Tensor):
                group["lr"] = torch.tensor(group["lr"], dtype=torch.float64, device="cpu")
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Resumes from a `state_dict`. The plan's settings replace any others, with a warning."""
        controller = hooks.controller_of(self)
        saved_groups = [dict(group) for group in state_dict["param_groups"]]
        record = checkpoint.take_record(saved_groups, state_dict)
        is_edited = controller is not None and grouping.is_edited(record, controller.history.config)
        if not is_edited:
            self._regroup(saved_groups)
        grouping.require_same(self._section, self.param_groups, saved_groups)

        # These say which part of the plan a group is.
        keys = [param_groups.PLAN_GROUP, DECAYS, "optimizer"]
        # Unless the plan's has been edited, a checkpoint's scale may have been set in mid-run.
        keys += ["lr_scale"] if self._section.groups and (is_edited or not record.plans) else []
        keys += ["exclude", "excluded"] if is_edited else []
        roles = [{key: group[key] for key in keys if key in group} for group in self.param_groups]
        planned = [param_groups.fixed_values(self._section, group) for group in self.param_groups]
        pairs = zip(state_dict["param_groups"], self.param_groups, strict=True)
        loaded = [_as_loaded(saved, live) for saved, live in pairs]
        super().load_state_dict(state_dict | {"param_groups": loaded})
        for saved, group in zip(loaded, self.param_groups, strict=True):
            is_custom = group.get("optimizer", self._section.name) == "custom"
            if not group.get("fused") and not isinstance(self, Custom):
                updates.load_wide_moments(
                    self.state, group, saved, state_dict["state"], widens=not is_custom
                )
        changes = {}
        for group, role, values in zip(self.param_groups, roles, planned, strict=True):
            group.update(role)
            for name, saved in param_groups.fixed_values(self._section, group).items():
                if name in values and saved != values[name]:
                    changes[name] = f"{name} {saved} becomes {values[name]}"
                    param_groups.set_fixed_value(self._section, group, name, values[name])
        if controller is not None and controller.stepping.follows_updates:
            controller.write(self)  # With the plan's `lr_scale`.
        if not (record.plans and record.updates):
            self._convert_rmsprop_momentum()
        # With a record of the trained steps, the comparison of the plans has reported these.
        if changes and not (record.plans and record.updates):
            listed = ", ".join(changes.values())
            warnings.warn(f"The plan's settings replace the checkpoint's: {listed}.", stacklevel=2)

    def _convert_rmsprop_momentum(self) -> None:
        """Multiplies momentum that PyTorch's own RMSprop has saved by the last update's rate.

        At step 0 the state is that of a warm start, whose last rate is unknown, so it is reset.
        """
        controller = hooks.controller_of(self)
        if controller is None:
            return
        for group, binding in zip(self.param_groups, controller.bindings.each, strict=True):
            if group.get("optimizer", self._section.name) != "rmsprop":
                continue
            for entry in (self.state.get(weight, {}) for weight in group["params"]):
                if "momentum_buffer" in entry:
                    # With manual stepping, the scheduler's state may not have been loaded yet.
                    step = controller.step if controller.stepping.follows_updates else entry["step"]
                    rate = value_in_training(binding.rate, int(step) - 1) if step > 0 else 0
                    entry["momentum_buffer"] = (
                        entry["momentum_buffer"] * rate * binding.scale(group)
                    )

    def _regroup(self, saved_groups: list[ParamGroup]) -> None:
        groups = grouping.as_saved(self._section, self.param_groups, saved_groups, self._rate_dtype)
        if groups is None:
            return
        self._replace_groups(groups)
        controller = hooks.controller_of(self)
        if controller is not None:
            controller.bindings.bind_all(self.param_groups)
            controller.write(self)

    def _replace_groups(self, groups: list[ParamGroup]) -> None:
        self.param_groups.clear()
        for group in groups:
            self._add(group)

    def _add(self, group: ParamGroup) -> None:
        super().add_param_group(group)

    def _with_names(self, weights: Any, names: list[str] | None) -> param_groups.Named:
        weights = [weights] if isinstance(weights, torch.Tensor) else list(weights)
        if names is not None:
            return list(zip(names, weights, strict=True))
        goes_by_names = self._section.groups or self._section.exclusion.patterns
        if goes_by_names or any(isinstance(weight, tuple) for weight in weights):
            return param_groups.as_named(weights)
        # PyTorch wants names in all groups or in none.
        group = len(self.param_groups)
        return [(f"group_{group}.{index}", weight) for index, weight in enumerate(weights)]

    def _assign_added(self, added: param_groups.Named) -> list[Assignment]:
        known = [
            pair
            for group in self.param_groups
            for pair in zip(group["param_names"], group["params"], strict=True)
        ]
        before, after = (
            self._section.assign(
                [path for path, _ in named],
                shapes=[param_groups.whole_shape(weight) for _, weight in named],
                warn=False,
            )
            for named in (known, known + added)
        )
        for old, new in zip(before, after, strict=False):
            if old.lr_scale != new.lr_scale:
                raise ConfigError(
                    "counts from the highest layer, so adding a higher one would change the rate "
                    f"of {old.path}. Give the optimizer all layers from the start: it leaves alone "
                    "those with requires_grad=False",
                    f"optimizer.groups[{old.group}].layer_decay",
                )
        return after[len(known) :]


def _as_loaded(saved: ParamGroup, live: ParamGroup) -> ParamGroup:
    """Returns a checkpoint's group, with the live group's choices of how to compute."""
    # `fused` decides the moments' dtype, and some optimizers work only with a rate that is a float.
    group = saved | {key: live[key] for key in ("fused", "foreach") if key in live}
    if not isinstance(live["lr"], torch.Tensor):
        group["lr"] = float(group["lr"])
    return group


def _with_own_settings(planned: ParamGroup, own: ParamGroup) -> ParamGroup:
    group = planned | own
    group["lr"] = planned["lr"]
    if "lr_scale" in own:
        group["lr_scale"] = own["lr_scale"] * planned.get("lr_scale", 1)
        group["lr"] = planned["lr"] * own["lr_scale"]
    group.setdefault("initial_lr", float(group["lr"]))
    if planned.get(DECAYS) is False:
        group["weight_decay"] = 0.0  # These are the excluded weights.
    elif "weight_decay" in own:
        group[DECAYS] = False
    return group


class SGD(Planned, updates.Float32Moments, torch.optim.SGD):
    """A plan's `sgd`."""


class Adam(Planned, updates.Float32Moments, torch.optim.Adam):
    """A plan's `adam`."""


class AdamW(Planned, updates.Float32Moments, torch.optim.AdamW):
    """A plan's `adamw`."""


class Adadelta(Planned, updates.Float32Moments, torch.optim.Adadelta):
    """A plan's `adadelta`."""


class RMSprop(Planned, updates.RMSprop):
    """A plan's `rmsprop`."""


class LARS(Planned, optimizers.LARS):
    """A plan's `lars`."""


class LAMB(Planned, optimizers.LAMB):
    """A plan's `lamb`."""


CLASSES: dict[str, Any] = {
    "sgd": SGD,
    "adam": Adam,
    "adamw": AdamW,
    "adadelta": Adadelta,
    "rmsprop": RMSprop,
    "lars": LARS,
    "lamb": LAMB,
}
"""The class for each of a plan's optimizers that this version of PyTorch has."""

if hasattr(torch.optim, "Muon"):

    class Muon(Planned, updates.Float32Moments, torch.optim.Muon):
        """A plan's `muon`. PyTorch's default scale is the plan's: `sqrt(max(1, out / in))`."""

    CLASSES["muon"] = Muon


class Custom(Planned):
    """A plan's `custom`. `from_instance` combines this class with the user's."""

    state_starts_at_zero = False

    @staticmethod
    def from_instance(optimizer: Any) -> Any:
        """Gives the result of a user's factory a subclass of its class, which follows a plan."""
        optimizer.__class__ = _custom_class(optimizer.__class__)
        return optimizer

    def _add(self, group: ParamGroup) -> None:
        custom.drop_inherited(self._section, group)
        super()._add(group)
        custom.rename_settings(self._section, group, self)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Resumes from a `state_dict`, in the way of the user's class."""
        hooks.load_with_hooks(Planned.load_state_dict, self, state_dict)

    def __reduce__(self) -> tuple[Any, ...]:
        # The subclass is in no module, so a pickle names the user's class.
        return _new_custom, (type(self).__bases__[-1],), self.__getstate__()


@functools.cache
def _custom_class(base: Any) -> type:
    return type(base.__name__, (Custom, base), {"__doc__": base.__doc__})


def _new_custom(base: type) -> Any:
    return object.__new__(_custom_class(base))


class Mixed(Planned):
    """The optimizer of a plan whose groups name other optimizers than the section's.

    It has all the parameter groups and all the state, so it is saved and wrapped like any other.
    Each group's `optimizer` says which of the inner ones updates it, and they share that state.

    Args:
        groups: The first parameter groups.
        options: Further arguments for each inner optimizer, by its name.
        section: The plan's optimizer section.
        factory: What builds the inner optimizer named `custom`, if there is one.
    """

    _factory: Any = None  # On the class, since a pickle of 0.2.0 lacks it.

    def __init__(
        self,
        groups: list[ParamGroup],
        options: Mapping[str, Mapping[str, Any]],
        section: Optimizer,
        factory: Any,
    ) -> None:
        self._options = options
        self._inner: dict[str, Any] = {}
        self._factory = factory
        super().__init__([{"params": []}], defaults={})
        self._section = section
        self._replace_groups(groups)

    @property
    def class_names(self) -> list[str]:
        """The names of the inner optimizers' classes."""
        return [type(inner).__name__ for inner in self._inner.values()]

    def _add(self, group: ParamGroup) -> None:
        name = group.get("optimizer")
        if name is None:
            return  # It is the empty group with which the base class is made.
        inner = self._inner.get(name)
        if inner is not None and name == "custom":
            custom.drop_inherited(self._section, group)
            inner.add_param_group(group)
            custom.rename_settings(self._section, group, inner)
        elif inner is not None:
            inner.add_param_group(group)
        elif name == "custom":
            inner = custom.build(self._section, self._factory, [group], self._options[name])
        else:
            inner = CLASSES[name]([group], float(group["lr"]), **self._options[name])
        self._inner[name] = inner
        super()._add(group)

    def _replace_groups(self, groups: list[ParamGroup]) -> None:
        self._inner = {}
        super()._replace_groups(groups)

    def step(self, closure: Callable[[], Array] | None = None) -> Array:
        """Updates every weight that has a gradient, after calling any `closure` for the loss."""
        with torch.enable_grad():
            loss = closure() if closure else None
        for name, inner in self._inner.items():
            # Loading replaces the state and the groups, and ZeRO shows one group at a time.
            inner.state = self.state
            inner.param_groups = [g for g in self.param_groups if g["optimizer"] == name]
            inner.step()
        return loss

    def __getattr__(self, name: str) -> Any:
        """Lets through a custom optimizer's own methods, such as schedule-free `train`."""
        custom_optimizer = vars(self).get("_inner", {}).get("custom")
        if name.startswith("_") or not callable(getattr(custom_optimizer, name, None)):
            raise AttributeError(name)
        return getattr(custom_optimizer, name)

    def __getstate__(self) -> dict[str, Any]:
        own = {"_options": self._options, "_inner": self._inner, "_factory": self._factory}
        return super().__getstate__() | own

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for name, inner in self._inner.items():
            if name != "custom":
                inner.__class__ = CLASSES[name]  # In a pickle of 0.2.0 it is PyTorch's own.
            # Each fills in the keys that a checkpoint of an older PyTorch lacks.
            groups = [group for group in self.param_groups if group["optimizer"] == name]
            inner.__setstate__({"state": self.state, "param_groups": groups})
