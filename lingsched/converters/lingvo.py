"""Converts the Params of real Lingvo's schedules."""

from typing import Any

from lingsched.errors import InvalidValueError, error_path
from lingsched.py_utils import is_lingvo_instance
from lingsched.schedule import BaseSchedule


def from_lingvo(params: Any) -> BaseSchedule.Params:
    """Converts a Lingvo schedule's Params to those of the class with the same name here.

    Unlike the other converters' results, the value is a multiplier: a task applies it to its
    `learning_rate`. An unset number of splits stays unset, until `Instantiate` reads the cluster.

    Args:
        params: Lingvo's Params of a schedule, such as `task.train.lr_schedule`. They may contain
            the results of `adapters.lingvo.schedule`.

    Returns:
        New Params, without the fields of Lingvo's base layer that no schedule uses.

    Raises:
        ConfigError: A part is not one of Lingvo's own schedules, or a field has the wrong type.
    """
    if not is_lingvo_instance(params, "hyperparams", "InstantiableParams"):
        with error_path("params"):
            raise InvalidValueError(
                "the Params of a schedule from lingvo.core.schedule",
                params,
                "Of a built one, pass its .params. Read a params.txt with lingsched.load",
            )
    from lingsched.adapters import lingvo

    return lingvo.convert(params)
