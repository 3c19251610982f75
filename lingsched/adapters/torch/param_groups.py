"""PyTorch's parameter groups: making them from a plan, and reading and writing their values."""

import math
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from lingsched.backends import Array
from lingsched.errors import ConfigError
from lingsched.optim import Assignment, Optimizer
from lingsched.optim.settings import Settings
from lingsched.schedule import BaseSchedule

ParamGroup = dict[str, Any]
Named = list[tuple[str, Array]]

PLAN_GROUP = "plan_group"
"""In a parameter group of a plan with groups: the index of its group, or `SECTION`."""

SECTION = -1
"""The `PLAN_GROUP` of weights that are in no group, and that follow the optimizer section."""

DECAYS = "decays"
"""False in a parameter group whose weight decay no schedule may replace."""

MUON_SCALE = "muon_scale"
"""In a group of matrices stored as `(fan_in, fan_out)`: the correction to Muon's scale by shape.

It multiplies the group's rate, and divides its weight decay, which Muon multiplies by the rate.
"""

LAYERWISE = ("lars", "lamb")
"""Our own optimizers, which take `exclude` themselves and so need no group for those weights."""

# Where a parameter group keeps a value, if not under the value's own name.
_OTHER_KEYS = {"epsilon": "eps", "momentum": "beta", "beta1": "betas", "beta2": "betas"}


class Kind(NamedTuple):
    """What the weights of one parameter group have in common."""

    plan_group: int
    lr_scale: float
    is_excluded: bool
    muon_scale: float

    @classmethod
    def of(cls, group: ParamGroup) -> "Kind":
        """Returns the kind of a live or saved group."""
        return cls(
            plan_group=group.get(PLAN_GROUP, SECTION),
            lr_scale=group.get("lr_scale", 1),
            is_excluded=group.get(DECAYS) is False,
            muon_scale=group.get(MUON_SCALE, 1),
        )


class Binding(NamedTuple):
    """The schedules that drive one parameter group.

    Attributes:
        rate: The schedule of its rate.
        fixed_scale: Its entry of `scales=`, or None.
        others: The other schedules, by the value that they drive.
        weights: The group's list of weights, which identifies it after another group is removed.
    """

    rate: BaseSchedule
    fixed_scale: float | None
    others: dict[str, BaseSchedule]
    weights: list[Any]

    def scale(self, group: ParamGroup) -> float:
        """Returns the rate's multiplier. A user may change the group's `lr_scale` in mid-run."""
        if self.fixed_scale is not None:
            return self.fixed_scale
        return float(group.get("lr_scale", 1) * group.get(MUON_SCALE, 1))

    def write(self, group: ParamGroup, values: Mapping[BaseSchedule, float]) -> float:
        """Writes one step's `values` into the group, and returns its rate."""
        rate = values[self.rate] * self.scale(group)
        write_rate(group, rate)
        for name in self.others:
            write(name, group, values[self.others[name]])
        return rate


def as_named(weights: Iterable[tuple[str, Array]] | Mapping[str, Array]) -> Named:
    """Returns pairs of names and weights, or raises `ConfigError` if the weights have no names."""
    named = list(weights.items() if isinstance(weights, Mapping) else weights)
    if not all(isinstance(pair, tuple) for pair in named):
        raise ConfigError("The weights need their names. Pass model.named_parameters().")
    return named


def whole_shape(weight: Array) -> tuple[int, ...]:
    """Returns a weight's shape. ZeRO stage 3 leaves a weight empty, with that in an attribute."""
    return tuple(getattr(weight, "ds_shape", weight.shape))


def split(
    section: Optimizer,
    named: Named,
    assigned: Sequence[Assignment],
    rate_dtype: Any,
    transposed: Collection[str] = (),
) -> list[ParamGroup]:
    """Makes a parameter group for each set of weights that train alike. The section's come first.

    Args:
        section: The plan's optimizer section.
        named: The weights.
        assigned: The section's assignment for each of them.
        rate_dtype: The dtype of the tensor that holds a group's rate, or None for a float.
        transposed: The names of the matrices that are stored as `(fan_in, fan_out)`.
    """
    members: dict[Kind, Named] = defaultdict(list)
    for (path, weight), assignment in zip(named, assigned, strict=True):
        settings = assignment.settings
        settings.check_shape(path, whole_shape(weight))
        muon_scale = 1.0
        if settings.name == "muon" and path in transposed:
            # sqrt(max(1, out / in)) over the sqrt(max(1, in / out)) that PyTorch applies.
            fan_in, fan_out = whole_shape(weight)
            muon_scale = math.sqrt(fan_out / fan_in)
        index = SECTION if assignment.group is None else assignment.group
        is_excluded = assignment.excluded and settings.name not in LAYERWISE
        members[Kind(index, assignment.lr_scale, is_excluded, muon_scale)].append((path, weight))
    return [new_group(section, kind, members[kind], rate_dtype) for kind in sorted(members)]


def new_group(section: Optimizer, kind: Kind, named: Named, rate_dtype: Any) -> ParamGroup:
    """Makes one parameter group, with the values of step 0."""
    settings = settings_of(section, {PLAN_GROUP: kind.plan_group})
    group = {"params": named, **first_values(settings)}
    group["lr"] *= kind.lr_scale * kind.muon_scale
    if rate_dtype is not None:
        group["lr"] = torch.tensor(group["lr"], dtype=rate_dtype)
    # `torch.distributed.checkpoint` needs every key in the checkpoint, so each is added only where
    # it is needed. Older checkpoints do not have them elsewhere.
    if kind.muon_scale != 1:
        group |= {"weight_decay": group["weight_decay"] / kind.muon_scale}
        group[MUON_SCALE] = kind.muon_scale
    if kind.is_excluded:
        group |= {"weight_decay": 0.0, DECAYS: False}
    if section.groups:
        group |= {PLAN_GROUP: kind.plan_group, "lr_scale": kind.lr_scale}
        group["optimizer"] = settings.name
    return group


def first_values(settings: Settings) -> ParamGroup:
    """Returns the settings as a parameter group holds them, with each schedule at step 0.

    Those of a `custom` optimizer keep the plan's names until `custom.rename_settings` sees them.
    """
    values = {}
    for key, value in _arguments(settings).items():
        values[key] = value(0) if isinstance(value, BaseSchedule) else value
    if settings.name in LAYERWISE:
        values["exclude"] = settings.exclusion.patterns
    elif "beta1" in values and settings.name != "custom":
        values["betas"] = float(values.pop("beta1")), float(values.pop("beta2"))
    return values


def fixed_values(section: Optimizer, group: ParamGroup) -> dict[str, Any]:
    """Returns a group's values for the plan's fields that follow no schedule, by field."""
    settings = settings_of(section, group)
    scheduled = set(settings.schedules)
    if group.get(DECAYS) is False:
        scheduled.discard("weight_decay")
    fixed = {}
    for name, key in _keys(settings).items():
        # Another optimizer's group may lack a value altogether.
        held_in = key if key in group else key_of(name, group)
        if name not in scheduled and held_in is not None:
            fixed[name] = read(name, group) if held_in == "betas" else group[held_in]
    return fixed


def set_fixed_value(section: Optimizer, group: ParamGroup, name: str, value: Any) -> None:
    """Sets one of the `fixed_values`."""
    key = _keys(settings_of(section, group))[name]
    if key in group:
        group[key] = value
    else:
        write(name, group, value)  # It has another key, such as `betas`.


def write_rate(group: ParamGroup, rate: float) -> None:
    """Sets a group's rate. A tensor is filled in place, since compiled code holds on to it."""
    held = group["lr"]
    # Testing for the usual float first is faster than testing for a tensor.
    if type(held) is not float and isinstance(held, torch.Tensor):
        held.fill_(rate)
    else:
        group["lr"] = rate


def key_of(name: str, group: Mapping[str, Any]) -> str | None:
    """Returns where a group keeps the value `name`, or None if its optimizer has no such value."""
    for key in (name, _OTHER_KEYS.get(name)):
        if key in group:
            return key
    return None


def read(name: str, group: ParamGroup) -> float:
    """Returns a value other than the rate. The group must have it."""
    key = key_of(name, group)
    if key == "betas":
        return float(group[key][0 if name == "beta1" else 1])
    return float(group[str(key)])


def is_close(held: Any, value: float) -> bool:
    """Returns whether a number or a tensor holds `value`, up to the rounding of a float32."""
    return math.isclose(float(held), value, rel_tol=1e-6, abs_tol=1e-37)


def is_on_host(held: Any) -> bool:
    """Returns whether a number or a tensor can be read without waiting for a device."""
    return bool(getattr(held, "is_cpu", True))


def weights_of(optimizer: Any) -> list[Array]:
    """Returns the weights of all of an optimizer's groups."""
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def with_beta(betas: Sequence[float], name: str, value: float) -> tuple[float, ...]:
    """Returns `betas` with another `beta1` or `beta2`. Some optimizers have a third."""
    index = 0 if name == "beta1" else 1
    return (*betas[:index], value, *betas[index + 1 :])


def write(name: str, group: ParamGroup, value: float) -> None:
    """Sets a value other than the rate. The group must have it."""
    key = key_of(name, group)
    if key == "betas":
        group[key] = with_beta(group[key], name, value)
    elif key == "momentum" and value == 0:
        # At exactly 0, SGD and RMSprop keep no buffer for the later updates that need one.
        group[key] = sys.float_info.min
    elif key == "weight_decay":
        group[key] = value / group.get(MUON_SCALE, 1)
    else:
        group[str(key)] = value


def _arguments(settings: Settings) -> dict[str, Any]:
    """Returns the settings under PyTorch's names."""
    renames = {"learning_rate": "lr"}
    if settings.name not in ("lamb", "custom"):
        renames["epsilon"] = "eps"
    if settings.name == "rmsprop":
        renames["rho"] = "alpha"
    return settings.arguments(**renames)


def _keys(settings: Settings) -> dict[str, str]:
    """Returns the key in a parameter group for each field. The two betas may be in `betas`."""
    return dict(zip(settings.values, _arguments(settings), strict=True))


def settings_of(section: Optimizer, group: ParamGroup) -> Settings:
    """Returns the part of the plan that a parameter group follows: the section, or a group."""
    index = group.get(PLAN_GROUP, SECTION)
    return section if index == SECTION else section.groups[index]
