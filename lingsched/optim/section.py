"""A plan's `optimizer` section: one set of names and defaults for every framework."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

from lingsched.errors import ConfigError, under
from lingsched.hyperparams import TypedParams, field, required
from lingsched.optim.rules import Exclusion
from lingsched.schedule import BaseSchedule

SCHEDULED = ("learning_rate", "weight_decay", "momentum", "beta1", "beta2")
"""A plan's schedule with one of these names drives that value."""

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
}
"""The fields that each optimizer takes beside `weight_decay`, with their defaults."""

# These say what to build and what happens around it. They are not among its `values`.
_GENERAL_FIELDS = ("name", "exclude", "clip_norm", "accumulate")

# In every framework, our LARS has the argument names of Flax's.
_LARS_SPELLINGS = {"momentum": "beta", "epsilon": "eps"}


class Optimizer:
    """A plan's `optimizer` section, checked and with its defaults filled in.

    A plan builds this as `plan.optimizer`. It holds only settings: to train with them, give the
    plan to an adapter's `optimizer` function. A field of the Params that is left as None gets the
    named optimizer's default, which is the same in every framework.

    Args:
        params: The section.
        schedules: The plan's schedules. Those named `learning_rate`, `weight_decay`, `momentum`,
            `beta1` and `beta2` drive those values, and the others are ignored.

    Attributes:
        name: Which optimizer it is, such as `"adamw"`.
        values: All that this optimizer takes, by field name, and `learning_rate`. Each is a fixed
            value or a schedule.
        schedules: Those of `values` that are schedules.
        clip_norm: The largest global norm of the gradients. None or 0 means no clipping.
        accumulate: The number of batches whose mean gradient makes one update.
        exclusion: Its `covers(path)` says whether `exclude` matches a weight's path.

    Raises:
        ConfigError: There is no `learning_rate` schedule; a field or a schedule means nothing to
            this optimizer; a value is both fixed and scheduled; `nesterov` has no momentum; or
            `exclude` holds something that is not a regular expression.

    >>> from lingsched import Plan, schedule
    >>> p = Plan.Params()
    >>> p.schedules["learning_rate"] = schedule.Constant.Params().Set(value=3e-4)
    >>> p.optimizer = Optimizer.Params().Set(name="adamw", beta2=0.95)
    >>> values = p.Instantiate().optimizer.values
    >>> values["beta1"], values["beta2"], values["learning_rate"](0)
    (0.9, 0.95, 0.0003)
    """

    class Params(TypedParams):
        name: Literal["sgd", "adam", "adamw", "adadelta", "rmsprop", "lars", "lamb"] = required(
            doc="One of sgd, adam, adamw, adadelta, rmsprop, lars and lamb."
        )
        momentum: float | None = field(
            None, ge=0, lt=1, doc="The decay of the momentum, in sgd, rmsprop and lars."
        )
        nesterov: bool | None = field(None, doc="Whether sgd or lars uses Nesterov's momentum.")
        beta1: float | None = field(
            None, ge=0, lt=1, doc="The decay of the mean gradient, in adam, adamw and lamb."
        )
        beta2: float | None = field(
            None, ge=0, lt=1, doc="The decay of the mean squared gradient, in adam, adamw and lamb."
        )
        rho: float | None = field(
            None, ge=0, lt=1, doc="The decay of the mean squared gradient, in adadelta and rmsprop."
        )
        epsilon: float | None = field(None, ge=0, doc="Added to a divisor, to keep it above 0.")
        weight_decay: float | None = field(
            None,
            ge=0,
            doc="Decoupled in adamw and lamb. The rest add this times the weight to the gradient.",
        )
        trust_coefficient: float | None = field(None, gt=0, doc="Scales the trust ratio of lars.")
        lower_bound: float | None = field(
            None, ge=0, doc="The least that lamb takes a weight's norm to be."
        )
        upper_bound: float | None = field(
            None, ge=0, doc="The most that lamb takes a weight's norm to be."
        )
        bias_correction: bool | None = field(
            None, doc="Whether lamb corrects its moments for having started at 0."
        )
        rescale_grad: float | None = field(None, gt=0, doc="Multiplies the gradient, in lamb.")
        clip_gradient: float | None = field(
            None, ge=0, doc="The largest size of each element of the gradient, in lamb."
        )
        exclude: list[str] | str = field(
            [], doc="Regular expressions for the paths of weights with no decay or trust ratio."
        )
        clip_norm: float | None = field(
            None, ge=0, doc="Gradients whose global norm is above this are scaled down to it."
        )
        accumulate: int = field(1, ge=1, doc="The batches whose mean gradient makes an update.")

    def __init__(self, params: Params, schedules: Mapping[str, BaseSchedule]) -> None:
        if "learning_rate" not in schedules:
            raise ConfigError("must have a learning_rate, for the optimizer", "schedules")
        self.name = params.name
        self.clip_norm = params.clip_norm
        self.accumulate = params.accumulate
        self.schedules = {name: schedules[name] for name in SCHEDULED if name in schedules}

        defaults = {"weight_decay": 0.0, **DEFAULTS[self.name]}
        fixed = {
            name: value
            for name, value in vars(params).items()
            if value is not None and name not in _GENERAL_FIELDS
        }
        self.values: dict[str, Any] = {**defaults, **fixed, **self.schedules}

        self._refuse_unused("optimizer", given=fixed, taken=defaults)
        self._refuse_unused("schedules", given=self.schedules, taken=defaults)
        with under("optimizer"):
            given_twice = fixed.keys() & self.schedules.keys()
            if given_twice:
                name = min(given_twice)
                raise ConfigError(f"is also given by schedules.{name}. Remove one", name)
            if self.values.get("nesterov") and not self.values["momentum"]:
                raise ConfigError("needs momentum above 0. Set it", "nesterov")
            self.exclusion = Exclusion(params.exclude)

    def arguments(self, **spellings: str) -> dict[str, Any]:
        """`values`, under the names that a framework's constructor takes.

        Args:
            **spellings: The framework's name for each value that it spells differently, as in
                `epsilon="eps"`. For lars, `momentum` is always `beta` and `epsilon` is `eps`.

        Returns:
            A new dict, in the order of `values`.
        """
        if self.name == "lars":
            spellings = spellings | _LARS_SPELLINGS
        return {spellings.get(name, name): value for name, value in self.values.items()}

    def _refuse_unused(self, section: str, given: Collection[str], taken: Collection[str]) -> None:
        """Raises if a section of the plan gives a value that this optimizer does not take."""
        unused = set(given) - {"learning_rate", *taken}
        if unused:
            raise ConfigError(
                f"is not used by {self.name}, which takes {', '.join(taken)}. Remove or rename it",
                f"{section}.{min(unused)}",
            )
