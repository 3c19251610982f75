"""Explaining a log of many groups, against confirming one."""

from collections.abc import Iterator

import numpy as np

import lingsched
from benchmarks.timing import Row, interleaved
from lingsched.analysis.auditing.groups import audit_columns
from lingsched.analysis.explaining import explain
from lingsched.logs import Log

_GROUPS = 30
_STEPS = np.arange(0, 20_000, 10)


def _plan(**fields: object) -> lingsched.Plan:
    rate = {"cls": "WarmupCosineDecay", "peak": 1e-3, "warmup": 500, **fields}
    groups = [{"match": r"layers/(\d+)/", "layer_decay": 0.9}]
    config = {
        "run": {"length": 20_000},
        "schedules": {"learning_rate": rate},
        "optimizer": {"name": "adamw", "groups": groups},
    }
    return lingsched.from_dict(config).Instantiate()


def _logs(rates: np.ndarray) -> list[Log]:
    return [Log(_STEPS, rates * 0.9**depth, column=f"lr/pg{depth}") for depth in range(_GROUPS)]


def many_groups() -> Iterator[Row]:
    """The groups of a run mostly depart in the same way, which needs explaining only once."""
    plan = _plan()
    right = _logs(plan["learning_rate"](_STEPS))
    # A wrong field is the slowest kind of fault to find.
    wrong = _logs(_plan(final=1e-4)["learning_rate"](_STEPS))
    ours, theirs = interleaved(
        lambda: audit_columns(plan, "learning_rate", wrong, explain=explain),
        lambda: audit_columns(plan, "learning_rate", right, explain=explain),
        rounds=3,
    )
    work = f"Audit a log of {_GROUPS} groups that departs"
    yield Row(work, ours=ours, against="one that matches", theirs=theirs, bar=10)


ALL = [many_groups]
