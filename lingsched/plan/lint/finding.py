"""What a rule reports."""

from dataclasses import dataclass
from typing import Literal

from lingsched.plan import LintCode

NOTICEABLE = 0.01
"""A jump or a missed peak is reported only if it is over this share of the value."""


@dataclass(frozen=True)
class Finding:
    """One probable mistake in a plan.

    Attributes:
        code: The kind of mistake, such as `jump`. A plan's `accept` lists such codes.
        severity: `error` or `warning`.
        step: The step that it concerns. That may be after the end of the run.
        field: The path in the config to look at, such as `schedules.learning_rate.warmup`.
        problem: What is wrong.
        fix: What to do about it.
    """

    code: LintCode
    severity: Literal["error", "warning"]
    step: int
    field: str
    problem: str
    fix: str
