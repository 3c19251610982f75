"""Converts between examples, tokens and epochs, and reports which run field is missing.

`run_params` is always a `Run.Params`.
"""

from fractions import Fraction

from lingsched import units
from lingsched.errors import UNKNOWN, ConfigError
from lingsched.hyperparams import Params
from lingsched.units import Amount


def rate(run_params: Params, unit: str, target: str) -> Fraction:
    """Returns the number of `target` units in one `unit`. Both are examples, tokens or epochs."""
    if unit == target:
        return Fraction(1)

    def examples_in(source: str) -> Fraction:
        if source == "tokens":
            return 1 / require(run_params, "tokens_per_example", f"{unit} as {target}").size
        if source == "epochs":
            return require(run_params, "examples_per_epoch", "epochs").size
        return Fraction(1)

    return examples_in(unit) / examples_in(target)


def share_of_length(run_params: Params, percent: Amount) -> Amount:
    """Converts a `%` of the run's length to the unit that the length is written in."""
    length = require(run_params, "length", "%")
    return Amount(length.size * percent.size / 100, length.unit)


def require(run_params: Params, name: str, needed_by: str) -> Amount:
    """Returns the run field `name`, or raises because converting `needed_by` requires it."""
    value = getattr(run_params, name)
    if value is None:
        raise missing_field_error(name, needed_by)
    return units.parse(value)


def missing_field_error(name: str, needed_by: str) -> ConfigError:
    """Returns the error for counting `needed_by` in a run that lacks the field `name`."""
    alternative = " (or run.steps_per_epoch)" if name == "examples_per_epoch" else ""
    return ConfigError(
        f"counting {needed_by} needs run.{name}{alternative}, which is not set. Set it in the "
        f"config, with --set run.{name}=..., or as run.{name} of a plan's Params. For a standalone "
        f"schedule, pass run=lingsched.Run({name}=...) to its constructor or to Instantiate",
        answers={f"run.{name}": UNKNOWN},
    )
