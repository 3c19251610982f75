"""One optimizer's settings, under the same names and with the same defaults in every framework."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from lingsched.errors import ConfigError, suggest
from lingsched.hyperparams import TypedParams, checking, field
from lingsched.hyperparams.fields import FieldType
from lingsched.optim.patterns import Exclusion
from lingsched.optim.rules import check_bounds
from lingsched.schedule import BaseSchedule, Constant

SCHEDULED = ("learning_rate", "weight_decay", "momentum", "beta1", "beta2")
"""The values that can follow a schedule. A plan's schedule with one of these names drives it."""

DEFAULTS: dict[str, dict[str, float | bool | None]] = {
    "sgd": {"momentum": 0.0, "nesterov": False},
    "adam": {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8},
    "adamw": {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8},
    "adadelta": {"rho": 0.95, "epsilon": 1e-6},
    "rmsprop": {"rho": 0.9, "momentum": 0.0, "epsilon": 1e-8},
    "lars": {"momentum": 0.9, "nesterov": False, "epsilon": 0.0, "trust_coefficient": 0.001},
    "lamb": {
        "beta1": 0.9,
        "beta2": 0.999,
        "epsilon": 1e-6,
        "bias_correction": True,
        "rescale_grad": 1.0,
        "lower_bound": None,
        "upper_bound": None,
        "clip_gradient": None,
    },
    "muon": {"momentum": 0.95, "nesterov": True},
}
"""The fields that each optimizer takes besides the rate and `weight_decay`, with their defaults.

A `custom` optimizer is not listed. It gets the fields that the plan writes, and no defaults.
"""

# In every framework, our LARS has the argument names of Flax's.
_LARS_ARGUMENT_NAMES = {"momentum": "beta", "epsilon": "eps"}


def _parse_number_or_name(value: Any) -> Any:
    if not isinstance(value, str):
        return checking.coerce(value, float)
    number = checking.parse_number(value)
    return value if number is None else checking.coerce(number, float)


Name = Literal["sgd", "adam", "adamw", "adadelta", "rmsprop", "lars", "lamb", "muon", "custom"]
Schedulable = Annotated[float | str, FieldType("number or schedule's name", _parse_number_or_name)]


class Fields(TypedParams):
    """The fields that both the optimizer section and each of its groups have."""

    name: Name | None = field(
        None, doc="One of sgd, adam, adamw, adadelta, rmsprop, lars, lamb, muon and custom."
    )
    learning_rate: Schedulable | None = field(
        None, ge=0, doc="The rate, if it is not the schedule named learning_rate."
    )
    momentum: Schedulable | None = field(
        None, ge=0, lt=1, doc="The decay of the momentum, in sgd, rmsprop, lars and muon."
    )
    nesterov: bool | None = field(None, doc="Whether sgd, lars or muon uses Nesterov's momentum.")
    beta1: Schedulable | None = field(
        None, ge=0, lt=1, doc="The first-moment decay, in adam, adamw and lamb."
    )
    beta2: Schedulable | None = field(
        None, ge=0, lt=1, doc="The second-moment decay, in adam, adamw and lamb."
    )
    rho: float | None = field(
        None, ge=0, lt=1, doc="The second-moment decay, in adadelta and rmsprop."
    )
    epsilon: float | None = field(None, ge=0, doc="Added to a divisor, to keep it above 0.")
    weight_decay: Schedulable | None = field(
        None,
        ge=0,
        doc="Decoupled in adamw, lamb and muon. The rest add it times the weight to the gradient.",
    )
    trust_coefficient: float | None = field(None, gt=0, doc="Scales the trust ratio of lars.")
    lower_bound: float | None = field(
        None, ge=0, doc="The lower clamp on a weight's norm, in lamb."
    )
    upper_bound: float | None = field(
        None, ge=0, doc="The upper clamp on a weight's norm, in lamb."
    )
    bias_correction: bool | None = field(
        None, doc="Whether lamb corrects its moments for having started at 0."
    )
    rescale_grad: float | None = field(None, gt=0, doc="Multiplies the gradient, in lamb.")
    clip_gradient: float | None = field(
        None, ge=0, doc="The max magnitude of each element of the gradient, in lamb."
    )
    exclude: list[str] | str | None = field(
        None, doc="Regular expressions for the paths of weights with no decay or trust ratio."
    )


_VALUE_FIELDS = {"learning_rate", "weight_decay"}.union(*DEFAULTS.values())


def explicit_values(params: Fields) -> dict[str, Any]:
    """Returns the numbers, flags and schedule names that a section or a group sets, by field."""
    fields = vars(params).items()
    return {name: value for name, value in fields if name in _VALUE_FIELDS and value is not None}


class Settings:
    """The optimizer settings for a set of weights: those of the section, or of one group.

    Args:
        name: Which optimizer it is.
        given: Numbers, flags and schedule names, by field. Those that this optimizer does not take
            are ignored.
        exclude: The patterns for weights that get neither decay nor a trust ratio.
        schedules: The plan's schedules.

    Attributes:
        name: As given, such as `"adamw"`.
        values: Every setting of this optimizer, by field. Each is a fixed value or a schedule, and
            `learning_rate` is always a schedule. For `custom`, only those that are `given`.
        schedules: Those of `values` that are schedules.
        schedule_names: For each of `values` that follows one of the plan's schedules, its name.
        exclusion: Its `covers(path)` says whether `exclude` matches a weight's path.
    """

    def __init__(
        self,
        name: str,
        given: Mapping[str, Any],
        exclude: list[str] | str | None,
        schedules: Mapping[str, BaseSchedule],
    ) -> None:
        self.name = name
        self.exclusion = Exclusion(exclude)
        self.values: dict[str, Any] = dict(given)
        if name != "custom":
            defaults = {"weight_decay": 0.0, **DEFAULTS[name], "learning_rate": None}
            self.values = {key: given.get(key, default) for key, default in defaults.items()}
        self.schedule_names = {
            key: value for key, value in self.values.items() if isinstance(value, str)
        }
        for key, schedule_name in self.schedule_names.items():
            if schedule_name not in schedules:
                raise ConfigError(
                    f"must be a number or the name of a schedule, got {schedule_name!r}: "
                    f"{suggest(schedule_name, schedules)}",
                    key,
                )
            self.values[key] = schedules[schedule_name]
        if "learning_rate" not in self.schedule_names:
            fixed_rate = Constant.Params().Set(value=self.values["learning_rate"])
            self.values["learning_rate"] = fixed_rate.Instantiate()
        self.schedules: dict[str, BaseSchedule] = {
            key: self.values[key]
            for key in SCHEDULED
            if isinstance(self.values.get(key), BaseSchedule)
        }
        if self.values.get("nesterov") and self.values.get("momentum") == 0:
            raise ConfigError("needs momentum above 0. Set it, or turn this off", "nesterov")
        check_bounds(self.values.get("lower_bound"), self.values.get("upper_bound"))

    def arguments(self, **renames: str) -> dict[str, Any]:
        """Returns `values`, under the names that a framework's constructor takes.

        Args:
            **renames: The framework's name for each value that it names differently, as in
                `epsilon="eps"`. For lars, `momentum` is always `beta` and `epsilon` is `eps`.

        Returns:
            A new dict, in the order of `values`.
        """
        if self.name == "lars":
            renames = renames | _LARS_ARGUMENT_NAMES
        return {renames.get(name, name): value for name, value in self.values.items()}

    def unused(self, path: str) -> ConfigError:
        """Returns the error for a field or schedule at `path` that this optimizer does not use."""
        accepted = ", ".join(name for name in self.values if name != "learning_rate")
        return ConfigError(
            f"is not used by {self.name}, which takes {accepted}. Remove or rename it", path
        )

    def check_shape(self, path: str, shape: tuple[int, ...]) -> None:
        """Raises a `ConfigError` if this optimizer cannot train the weight `path` of that shape."""
        # Without this check, Keras and optax would silently give such a weight to AdamW.
        if self.name == "muon" and len(shape) != 2:
            raise ConfigError(
                f"muon trains only matrices, but the weight {path} has the shape {tuple(shape)}. "
                "Give that weight to another optimizer, through optimizer.groups."
            )
