"""A plan's `optimizer` section: one set of names and defaults for every framework."""

from collections.abc import Mapping
from typing import Any, Literal

from lingsched.errors import ConfigError, under
from lingsched.hyperparams import TypedParams, field, required
from lingsched.optim.rules import Exclusion
from lingsched.schedule import BaseSchedule

SCHEDULED = ("learning_rate", "weight_decay", "momentum", "beta1", "beta2")
"""A plan's schedule with one of these names drives that value."""

_ADAM = {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8}
DEFAULTS: dict[str, dict[str, Any]] = {
    "sgd": {"momentum": 0.0, "nesterov": False},
    "adam": _ADAM,
    "adamw": _ADAM,
    "adadelta": {"rho": 0.95, "epsilon": 1e-6},
    "rmsprop": {"rho": 0.9, "momentum": 0.0, "epsilon": 1e-8},
    "lars": {"momentum": 0.9, "nesterov": False, "epsilon": 0.0, "trust_coefficient": 0.001},
    "lamb": _ADAM
    | {"epsilon": 1e-6, "bias_correction": True, "rescale_grad": 1.0}
    | dict.fromkeys(("lower_bound", "upper_bound", "clip_gradient")),
}
_FOR_ALL = ("name", "exclude", "clip_norm", "accumulate")


class Optimizer:
    """Which optimizer to build, and with what.

    Attributes:
        values: All that the named optimizer takes, each a number or a schedule.
    """

    class Params(TypedParams):
        name: Literal["sgd", "adam", "adamw", "adadelta", "rmsprop", "lars", "lamb"] = required(
            doc="One of sgd, adam, adamw, adadelta, rmsprop, lars and lamb."
        )
        momentum: float | None = field(None, ge=0, lt=1, doc="For lars, it is `beta`.")
        nesterov: bool | None = field(None, doc="Whether the momentum looks ahead.")
        beta1: float | None = field(None, ge=0, lt=1, doc="The decay of the gradient's mean.")
        beta2: float | None = field(None, ge=0, lt=1, doc="The decay of its square's.")
        rho: float | None = field(None, ge=0, lt=1, doc="The same, for adadelta and rmsprop.")
        epsilon: float | None = field(None, ge=0, doc="Keeps a divisor above 0.")
        weight_decay: float | None = field(None, ge=0, doc="Decoupled in adamw and lamb.")
        trust_coefficient: float | None = field(None, gt=0, doc="Scales the trust ratio of lars.")
        lower_bound: float | None = field(None, ge=0, doc="On a weight's norm, in lamb.")
        upper_bound: float | None = field(None, ge=0, doc="On a weight's norm, in lamb.")
        bias_correction: bool | None = field(None, doc="Whether lamb corrects its moments.")
        rescale_grad: float | None = field(None, gt=0, doc="Multiplies the gradient, in lamb.")
        clip_gradient: float | None = field(None, ge=0, doc="Clips each element, in lamb.")
        exclude: list[str] | str = field(
            [], doc="Patterns of weights with no decay or trust ratio."
        )
        clip_norm: float | None = field(None, ge=0, doc="The most for the global gradient norm.")
        accumulate: int = field(1, ge=1, doc="The batches whose mean gradient makes an update.")

    def __init__(self, params: Params, schedules: Mapping[str, BaseSchedule]) -> None:
        self.name, self.clip_norm, self.accumulate = (
            params.name,
            params.clip_norm,
            params.accumulate,
        )
        defaults = {"weight_decay": 0.0} | DEFAULTS[self.name]
        fixed = {k: v for k, v in vars(params).items() if v is not None and k not in _FOR_ALL}
        self.schedules = {name: schedules[name] for name in SCHEDULED if name in schedules}
        if "learning_rate" not in schedules:
            raise ConfigError("must have a learning_rate, for the optimizer", "schedules")
        for section, names in (("optimizer", fixed), ("schedules", self.schedules)):
            for name in sorted(names.keys() - {"learning_rate", *defaults}):
                problem = f"is not used by {self.name}, which takes {', '.join(defaults)}"
                raise ConfigError(f"{problem}. Remove or rename it", f"{section}.{name}")
        self.values: dict[str, Any] = defaults | fixed | self.schedules
        with under("optimizer"):
            for name in sorted(fixed.keys() & self.schedules.keys()):
                raise ConfigError(f"is also given by schedules.{name}. Remove one", name)
            if self.values.get("nesterov") and not self.values["momentum"]:
                raise ConfigError("needs momentum above 0. Set it", "nesterov")
            self.exclusion = Exclusion(params.exclude)

    def arguments(self, **spellings: str) -> dict[str, Any]:
        """`values`, with a framework's own name for each that it spells differently."""
        if self.name == "lars":
            spellings = spellings | {"momentum": "beta", "epsilon": "eps"}
        return {spellings.get(name, name): value for name, value in self.values.items()}
