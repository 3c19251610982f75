"""Collects what each stage of reading leaves out or assumes."""

from collections import Counter
from dataclasses import dataclass, field
from typing import SupportsInt

ABANDONED = "abandoned"
"""Begins the reason for rows that a run went back on, where the log's step falls."""

DAMAGED = "damaged, cut off or unlike the other rows"
"""The reason for a line that was left out because it could not be read as a row."""

PURGED = "purged"
"""Begins the reason for rows that a run went back on, where an event file marks a restart."""


@dataclass
class Notes:
    """What must be reported with one column's rows.

    Attributes:
        left_out: The number of rows with a value that do not count, by the reason.
        remarks: What else was noticed or assumed.
        rollbacks: The steps that the log went back to.
        repeats: The number of rows that only repeat one that counts, as several processes write.
        conflicts: The number of rows that another for the same step contradicts.
        step_error: By how many steps a row may be misplaced.
    """

    left_out: Counter[str] = field(default_factory=Counter)
    remarks: list[str] = field(default_factory=list)
    rollbacks: list[int] = field(default_factory=list)
    repeats: int = 0
    conflicts: int = 0
    step_error: float = 0

    def leave_out(self, count: SupportsInt, reason: str) -> None:
        """Counts some rows, if there are any."""
        if int(count):
            self.left_out[reason] += int(count)
