"""Tells rows from the other lines that show a rate: settings, echoes and announcements."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from lingsched.logs.console.counting import Counted
from lingsched.logs.console.scanning import Line

Remark = Callable[[str], None]

_ARGUMENTS = re.compile(r"\b(?:Namespace|\w{0,40}Arguments|\w{0,40}Config)\(")
_SETTING = re.compile(
    r"""\b(?:seed|(?:output|save|data|log|work)_(?:dir|path)|resume|(?:num_)?workers|optimizer
    |warm_?up_\w{1,20}|(?:num_|max_|train_)epochs|min_lr|lr_scheduler\w{0,9}|log_interval
    )["']?[ ]?[:=]""",
    re.VERBOSE,
)

# A kind of line that has this many different contents is printed as the run goes on.
RECURS = 3


def announced_or_shown(lines: list[Line]) -> list[Line]:
    """Keras announces each epoch's rate. Those lines count only if its bars do not show it too."""
    announced = [line for line in lines if "setting learning rate to" in line.text]
    shown = [line for line in lines if "setting learning rate to" not in line.text]
    # The epoch that is under way has no bar yet.
    return shown if shown and len(shown) + 1 >= len(announced) else announced


def unify_fairseq_names(rows: Sequence[Counted]) -> None:
    """The summary of an epoch has the same rate as the other rows, with a prefix to its name."""
    if any("lr" in row.line.cells for row in rows):
        for row in rows:
            if row.name == "train_num_updates" and "train_lr" in row.line.cells:
                row.line.cells.setdefault("lr", row.line.cells.pop("train_lr"))


def without_echoes(rows: list[Counted], remark: Remark) -> list[Counted]:
    """DeepSpeed prints the rate too, but with a count and a timing of its own."""
    own = [row for row in rows if not ("skipped" in row.line.cells and "mom=" in row.line.text)]
    if not own or len(own) == len(rows):
        return rows
    remark(f"DeepSpeed's own lines are left out for the trainer's: {len(rows) - len(own):,}")
    return own


def lists_settings(line: Line) -> bool:
    """Whether the line is a dump of arguments."""
    if "(" in line.text and _ARGUMENTS.search(line.text):
        return True
    return len(line.cells) > 2 and len(set(_SETTING.findall(line.text))) > 2


def recurring(lines: Sequence[Line]) -> list[Line]:
    """The lines whose names also stand in others, with other values."""
    contents: dict[tuple[str, ...], set[tuple[str, ...]]] = defaultdict(set)
    for line in lines:
        seen = contents[tuple(line.cells)]
        if len(seen) < RECURS:
            seen.add(tuple(line.cells.values()))
    return [line for line in lines if len(contents[tuple(line.cells)]) >= RECURS]


def preamble(lines: Sequence[Line], remark: Remark) -> int:
    """How many lines at the top only announce settings, as `decay: step=30, lr=0.1` does."""
    usual = recurring(lines)
    if not usual:
        return 0
    for count, line in enumerate(lines):
        if line is usual[0] or "loss" in line.text.lower():
            if count:
                remark(
                    f"The rates above line {line.number:,} were taken for settings: their lines "
                    "have no loss, and are not like those that follow"
                )
            return count
    return 0
