"""What a user may ask of a branch."""

from typing import Literal

from lingsched.errors import ConfigError
from lingsched.hyperparams import TypedParams, checking, field, required
from lingsched.schedule import checks, ramps
from lingsched.units import BatchSize, Steps


class Request(TypedParams):
    """The arguments of `branch`. As Params, they are read and checked like a config's fields."""

    at: Steps = required(ge=0, doc="The step of the checkpoint.")
    cooldown: Steps | None = field(None, gt=0, doc="How long after it the run ends.")
    extend_to: Steps | None = field(None, gt=0, doc="The run's new length.")
    shape: Literal[ramps.ShapeName, "inverse_sqrt"] | None = field(None, doc="Of the decay.")
    power: float | None = field(None, gt=0, doc=ramps.POWER_DOC)
    final: float | None = field(None, ge=0, doc="The rate at the new end.")
    warmup: Steps | None = field(None, gt=0, doc="The length of a new warm-up.")
    peak: float | None = field(None, gt=0, doc="The rate that it climbs to.")
    batch_size: BatchSize | None = field(None, doc="The batch size from the checkpoint on.")


def checked(**arguments: object) -> Request:
    """The request, unless its arguments are wrong or contradict each other."""
    given = {name: value for name, value in arguments.items() if value is not None}
    request: Request = checking.from_plain(given, Request)
    checking.check(request)
    for name in ("at", "cooldown", "extend_to", "warmup"):
        checks.not_a_share(name, request.Get(name))
    if (request.cooldown is None) == (request.extend_to is None):
        raise ConfigError("or extend_to must be given, and not both", "cooldown")
    if request.peak is not None and request.warmup is None:
        raise ConfigError("must be given too, or the rate would jump to its new peak", "warmup")
    if request.shape is not None or request.power is not None:
        ramps.check_power(request.shape or "linear", request.power)
    return request
