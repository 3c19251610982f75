"""Finds the step and the rate among the names that a log has."""

import re
from collections.abc import Sequence

from lingsched.errors import ConfigError, brief, guess

# In the order of preference. Weights & Biases' own `Step` counts calls, not updates.
_STEPS = ("global.?steps?", "steps?", "iter(ation)?s?|(num.)?updates?", "_step", "epochs?")
_STEP_PATTERNS = [rf"^(\w+/)?({pattern})$" for pattern in _STEPS]
_RATE = r"(?<![a-z])(lr|learning.?rate)(?![a-z])"


def step_column(names: Sequence[str], wanted: str | None) -> str:
    """The name of the steps, or of the epochs if there are none."""
    return _choose(names, wanted, _STEP_PATTERNS, "step", "--step-column")


def has_step(names: Sequence[str], wanted: str | None) -> bool:
    """Whether `step_column` has anything to choose from."""
    return bool(_candidates(names, wanted, _STEP_PATTERNS))


def rate_column(names: Sequence[str], wanted: str | None, schedule: str) -> str:
    """The name of the values that `schedule` gave."""
    return _choose(names, wanted, _rate_patterns(schedule), schedule, "--rate-column")


def has_rate(names: Sequence[str], wanted: str | None, schedule: str) -> bool:
    """Whether `rate_column` has anything to choose from."""
    return bool(_candidates(names, wanted, _rate_patterns(schedule)))


def _rate_patterns(schedule: str) -> list[str]:
    own = _RATE if re.search(_RATE, schedule.lower()) else re.escape(schedule.lower())
    return [
        f"^{re.escape(schedule.lower())}$",  # A plan with groups logs several rates, by name.
        rf"^(?!epoch_).*({own})(?!.*__(min|max)$)",
        f"^epoch_.*({own})",  # Keras writes the rate by epoch beside any by step.
        "^value$",  # TensorBoard's export calls it so.
    ]


def counts_epochs(step_name: str, rate_name: str) -> bool:
    """Whether the log's steps are epochs. Keras's `epoch_` tags say so only by their prefix."""
    return bool(re.search(r"epochs?$", step_name.lower())) or rate_name.startswith("epoch_")


def _choose(
    names: Sequence[str], wanted: str | None, patterns: list[str], what: str, flag: str
) -> str:
    found = _candidates(names, wanted, patterns)
    if len(found) == 1:
        return found[0]
    if found:
        fix = f"Name one with {flag}" if len(set(found)) > 1 else "Rename or remove one"
        raise ConfigError(f"has several columns that could be the {what}: {brief(found)}. {fix}")
    lacking = f"no column {brief(wanted)}" if wanted else f"no column for the {what}"
    hint = guess(wanted, names) if wanted else ""
    raise ConfigError(f"has {lacking}: {hint}it has {brief(list(names))}. Name one with {flag}")


def _candidates(names: Sequence[str], wanted: str | None, patterns: list[str]) -> list[str]:
    for pattern in patterns if wanted is None else [f"^{re.escape(wanted.strip().lower())}$"]:
        if found := [name for name in names if re.search(pattern, name.strip().lower()[-300:])]:
            return found
    return []
