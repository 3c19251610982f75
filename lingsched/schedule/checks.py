"""Checks that involve more than one field, worded alike for all schedules."""

from collections.abc import Sequence, Sized
from itertools import pairwise

from lingsched import cluster_factory
from lingsched.errors import ConfigError, brief


def after(later: str, value: float, earlier: str, bound: float, *, or_equal: bool = False) -> None:
    """The `value` of the field `later` must be above `bound`, that of the field `earlier`."""
    is_after = value >= bound if or_equal else value > bound
    if not is_after:
        relation = "at least" if or_equal else "above"
        raise ConfigError(f"must be {relation} {earlier} ({bound}), got {value}", later)


def not_a_share(name: str, length: object) -> None:
    """Refuses a length between 0 and 1. Other libraries take it for a share of the run."""
    if isinstance(length, float) and 0 < length < 1:
        raise ConfigError(f"is {length} of one step. For a share, write {length * 100:g}%", name)


def in_order(name: str, steps: Sequence[float]) -> None:
    """No step may be below the one before it."""
    if any(step > following for step, following in pairwise(steps)):
        raise ConfigError(f"must be in increasing order, got {brief(list(steps))}", name)


def paired(name: str, items: Sized, other_name: str, others: Sized, *, extra: int = 0) -> None:
    """There must be an item for each of the others, and `extra` more."""
    if len(items) != len(others) + extra:
        relation = "one more entry than" if extra else "as many entries as"
        raise ConfigError(
            f"must have {relation} {other_name} ({len(others)}), got {len(items)}", name
        )


def not_empty(name: str, items: Sized) -> None:
    """There must be at least one item."""
    if len(items) == 0:
        raise ConfigError("must have at least one entry, got none", name)


def cluster_splits(name: str) -> int:
    """The current cluster's number of splits, for the field `name`, which the user left unset."""
    cluster = cluster_factory.Current()
    if cluster.mode != "sync":
        raise ConfigError(
            "must be set, since an async cluster has no number of splits to scale by. "
            "Set it to 1 for no scaling",
            name,
        )
    return cluster.num_splits_per_client
