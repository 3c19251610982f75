"""The form of a fault, and of a function that looks for one kind of fault."""

from typing import Any, Protocol, SupportsInt

from lingsched.analysis.auditing.fitting import Fit

Fault = dict[str, Any]
"""An entry of `Audit.findings`."""


class Explanation(Protocol):
    """Looks for one kind of fault."""

    def __call__(self, fit: Fit, departure: int, numbered_from: int) -> list[Fault]:
        """The faults that explain every row of the log, or nothing if this kind does not.

        Args:
            fit: The log and the plan's curve.
            departure: The first row that the plan does not explain.
            numbered_from: The step that the log gives to the first update, which is 0 or 1.
        """


def fault(kind: str, from_step: SupportsInt, explanation: str, **numbers: object) -> Fault:
    """A fault as plain data, with the numbers that its kind has."""
    return {"kind": kind, "from_step": int(from_step), **numbers, "explanation": explanation}
