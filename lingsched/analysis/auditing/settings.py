"""The settings that a schedule depends on, found from its Params, and the values worth trying."""

import math
import re
import typing
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from lingsched import units
from lingsched.analysis.auditing.fitting import Fit
from lingsched.errors import ConfigError, join
from lingsched.hyperparams import tree
from lingsched.hyperparams.fields import find_field_type, item_hint, union_members
from lingsched.plan import round_numbers
from lingsched.run import Run

_FACTORS = (1e-3, 1e-2, 0.1, 0.25, 0.5, 0.7, 0.9, 0.99, 1, 1.01, 1.1, 1.4, 2, 4, 10, 100, 1e3)
_SHARES = (1e-3, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1, 1.2, 1.5, 2, 4, 10, 100)
_PLAIN_KEY = re.compile(r"[\w-]+")


class Setting(NamedTuple):
    """A field that `--set` can change.

    Attributes:
        path: What stands before the `=`.
        value: Its number now, or None if it is unset or no number.
        unit: That of an amount, such as `steps` or `%`. Empty if it is no amount.
        whole: Whether it must be a whole number.
        choices: The only other values to try, as when it takes a few words and no number.
    """

    path: str
    value: float | None = None
    unit: str = ""
    whole: bool = False
    choices: tuple[float | str, ...] = ()

    def written(self, value: float | str) -> float | str:
        """A value as a config would hold it."""
        if isinstance(value, str):
            return value
        number = int(value) if value % 1 == 0 and abs(value) < 2**63 else value
        if self.unit in ("", "steps"):
            return number
        return f"{number}%" if self.unit == "%" else f"{number} {self.unit}"

    def in_steps(self) -> "Setting":
        """The same amount, to be given as a number of steps."""
        return self._replace(value=None, unit="steps", whole=True)

    def in_epochs(self) -> "Setting":
        """The same amount, to be given in epochs."""
        return self._replace(value=None, unit="epochs", whole=False)


class Change(NamedTuple):
    """Another value for a setting, and the overrides of other settings that would do as well."""

    setting: Setting
    value: float | str
    alternatives: tuple[str, ...] = ()

    @property
    def override(self) -> str:
        """The argument of `--set`."""
        return f"{self.setting.path}={self.setting.written(self.value)}"

    @property
    def digits(self) -> int:
        """The number of the value's significant digits."""
        return 0 if isinstance(self.value, str) else round_numbers.count_digits(self.value)


def find(value: Any, path: str, hint: Any = None) -> Iterator[Setting]:
    """Each number, amount and choice in Params or in plain data, and each that is unset."""
    if isinstance(value, tree.Node):
        for name, item in vars(value).items():
            if name != "cls":
                yield from find(item, join(path, name), value._fields[name].hint)
    elif isinstance(value, dict):
        for key, item in value.items():
            if _PLAIN_KEY.fullmatch(str(key)):
                yield from find(item, join(path, str(key)))
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from find(item, f"{path}[{index}]", item_hint(hint, index))
    else:
        setting = _setting(value, path, hint)
        if setting is not None:
            yield setting


def _setting(value: Any, path: str, hint: Any) -> Setting | None:
    types = union_members(hint)
    if bool in types:
        return Setting(path, choices=("false" if value else "true",))
    for each in types:
        if typing.get_origin(each) is Literal:
            others = [str(choice) for choice in typing.get_args(each) if choice != value]
            return Setting(path, choices=tuple(others))
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if is_number and not abs(value) < 2**62:
        return None
    kind = find_field_type(hint)
    if kind in (units.STEPS, units.PERIOD):
        amount = units.parse(value or 0)
        whole = kind is units.STEPS and amount.unit == "steps" and amount.size % 1 == 0
        return Setting(path, None if value is None else float(amount.size), amount.unit, whole)
    if is_number:
        # Another tool's file has no types, and there a count is written as a whole number.
        is_count = hint is None and isinstance(value, int) and value > 1
        return Setting(path, value, whole=is_count or kind is not None or types[0] is int)
    if value is None and types[0] in (float, int):
        return Setting(path, whole=types[0] is int)
    if hint is None and isinstance(value, str):
        return _number_in_text(value, path)
    return None


def _number_in_text(text: str, path: str) -> Setting | None:
    """YAML leaves `1e-4` as text, and a script has nothing else."""
    try:
        number = float(text)
    except ValueError:
        return None
    return _setting(int(text) if text.isdecimal() else number, path, None)


def guesses(setting: Setting, fit: Fit, departure: int, run: Run) -> list[float]:
    """Values from which to search: multiples of the present one, and what the log suggests."""
    values = [0.0]
    if setting.value:
        values += [setting.value * factor for factor in _FACTORS]
    last = max(int(fit.steps[-1]), 1)
    departed = int(fit.steps[departure])
    steps = [*(share * last for share in _SHARES), departed / 2, departed, 2 * departed]
    if setting.unit:
        values += _as_amounts(steps, setting.unit, run)
    elif setting.whole:
        values += [1, 2, 3] if setting.value else [1, 2, 3, *steps]
    else:
        rates = fit.rates[:: fit.row_count // 1000 + 1] / (fit.factor or 1)
        values += [rates.min(), rates.max(), 2 * rates.max(), 0.01, 0.1, 0.5, 1, 2, 10]
        if setting.value and 0.5 < setting.value < 1:
            # For a rate of decay such as 0.999, what counts is how far it is from 1.
            values += [1 - (1 - setting.value) * factor for factor in (0.1, 0.5, 2, 10)]
        if not setting.value and setting.path.startswith("source."):
            values += np.round(steps).tolist()  # A 0 does not show whether it counts steps.
    finite = [float(value) for value in values if math.isfinite(value)]
    return [round(value) for value in finite] if setting.whole else finite


def _as_amounts(steps: list[float], unit: str, run: Run) -> list[float]:
    try:
        return [float(run.consumed(round(step), unit)) for step in steps]
    except ConfigError:
        return []
