"""Converts between examples, tokens and epochs, and names the fact that a run lacks for it.

`facts` is always a `Run.Params`.
"""

from fractions import Fraction

from lingsched import units
from lingsched.errors import ConfigError
from lingsched.hyperparams import Params
from lingsched.units import Amount


def rate(facts: Params, unit: str, wanted: str) -> Fraction:
    """How much of `wanted` one `unit` is. Both are examples, tokens or epochs."""
    if unit == wanted:
        return Fraction(1)

    def examples_in(one: str) -> Fraction:
        if one == "tokens":
            return 1 / require(facts, "tokens_per_example", f"{unit} as {wanted}").size
        if one == "epochs":
            return require(facts, "examples_per_epoch", "epochs").size
        return Fraction(1)

    return examples_in(unit) / examples_in(wanted)


def share_of_length(facts: Params, share: Amount) -> Amount:
    """A `%` of the run's length, in the unit that the length is written in."""
    length = require(facts, "length", "%")
    return Amount(length.size * share.size / 100, length.unit)


def require(facts: Params, name: str, needed_by: str) -> Amount:
    """The fact `name`, which must be set in order to count `needed_by`."""
    value = getattr(facts, name)
    if value is None:
        raise missing(name, needed_by)
    return units.parse(value)


def missing(name: str, needed_by: str) -> ConfigError:
    """The error for counting `needed_by` in a run that lacks the fact `name`."""
    alternative = " (or run.steps_per_epoch)" if name == "examples_per_epoch" else ""
    return ConfigError(
        f"counting {needed_by} needs run.{name}{alternative}, which is not set. Set it in the "
        f"config, with --set run.{name}=..., or as run.{name} of a plan's Params. A lone "
        f"schedule takes Instantiate(run=lingsched.Run({name}=...))"
    )
