"""Parses and validates the arguments of `branch`, and converts their percentages."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any, Literal

from lingsched import units
from lingsched.errors import ConfigError, error_path
from lingsched.hyperparams import TypedParams, checking, field, required
from lingsched.run import Run, conversion
from lingsched.schedule import checks, ramps
from lingsched.units import Amount, BatchSize, Steps

_ENDS = ("cooldown", "extend_to", "shorten_to")


class Request(TypedParams):
    """The arguments of `branch`. As Params, they are validated like a config's fields."""

    at: Steps = required(ge=0, doc="The step of the checkpoint.")
    cooldown: Steps | None = field(None, gt=0, doc="The length of the run after `at`.")
    extend_to: Steps | None = field(None, gt=0, doc="The run's new length.")
    shorten_to: Steps | None = field(None, gt=0, doc="The same, for a run that becomes shorter.")
    shape: Literal[ramps.ShapeName, "inverse_sqrt"] | None = field(None, doc="The decay's shape.")
    power: float | None = field(None, gt=0, doc=ramps.POWER_DOC)
    final: float | None = field(None, ge=0, doc="The rate at the new end.")
    warmup: Steps | None = field(None, gt=0, doc="The length of a new warm-up.")
    peak: float | None = field(None, gt=0, doc="The rate at the end of that warm-up.")
    batch_size: BatchSize | None = field(None, doc="The batch size from the checkpoint on.")

    @property
    def moves_end(self) -> bool:
        """Whether the run gets a new end, and not only a new batch size."""
        return self.cooldown is not None or self.extend_to is not None


def parse_request(arguments: Mapping[str, object], old: Run) -> Request:
    """Validates the arguments, and replaces each percentage of the `old` run by a fixed amount."""
    given = {name: value for name, value in arguments.items() if value is not None}
    request: Request = checking.from_plain(given, Request)
    checking.check(request)
    for name in ("at", *_ENDS, "warmup"):
        checks.reject_fraction(name, request.Get(name))
    ends = [name for name in _ENDS if name in given]
    if len(ends) > 1:
        raise ConfigError(f"or {ends[1]} may be given, and not both", ends[0])
    # From here on the two differ only in which lengths they accept.
    request.extend_to = request.extend_to or request.shorten_to
    if not request.moves_end:
        if request.batch_size is None:
            raise ConfigError("must be given, or else a new length or batch size", "cooldown")
        for name in given.keys() - {"at", "batch_size"}:
            raise ConfigError("needs a cooldown or an extension, whose rates it sets", name)
    if request.peak is not None and request.warmup is None:
        raise ConfigError("must be given too, or the rate would jump to its new peak", "warmup")
    if request.shape is not None or request.power is not None:
        ramps.check_power(request.shape or "linear", request.power)
    for name in ("at", "cooldown", "warmup"):
        if request.Get(name) is not None:
            with error_path(name):
                request.Set(**{name: percent_to_steps(request.Get(name), old)})
    with error_path("extend_to"):
        request.extend_to = percent_to_length_unit(request.extend_to, old.params)
    return request


def percent_to_length_unit(amount: Any, run_params: Run.Params) -> Any:
    """Converts a percentage to the unit of the run's length. Returns other amounts unchanged."""
    if units.unit_of(amount) != "%":
        return amount
    return units.to_text(conversion.share_of_length(run_params, units.parse(amount)))


def percent_to_steps(amount: float | str, old: Run) -> float | str:
    """Converts a percentage to steps, so that the amount means the same at any run length."""
    if units.unit_of(amount) != "%":
        return amount
    return format_steps(old.step_at(amount))


def format_steps(steps: int) -> int | str:
    """Formats a number of steps for a config, such as `45k`."""
    return units.to_text(Amount(Fraction(steps), "steps"))
