"""Validation that schedules share, so that their error messages are consistent."""

from collections.abc import Sequence, Sized
from itertools import pairwise

from lingsched import cluster_factory
from lingsched.errors import ConfigError, brief


def require_after(
    later: str, value: float, earlier: str, bound: float, *, or_equal: bool = False
) -> None:
    """Raises unless the field `later` (`value`) is above the field `earlier` (`bound`)."""
    is_after = value >= bound if or_equal else value > bound
    if not is_after:
        relation = "at least" if or_equal else "above"
        raise ConfigError(f"must be {relation} {earlier} ({bound}), got {value}", later)


def reject_fraction(name: str, length: object) -> None:
    """Rejects a length between 0 and 1, which other libraries treat as a fraction of the run."""
    if isinstance(length, float) and 0 < length < 1:
        raise ConfigError(f"is {length} of one step. For a share, write {length * 100:g}%", name)


def require_sorted(name: str, steps: Sequence[float]) -> None:
    """Raises unless the steps are sorted. Repeats are allowed."""
    if any(step > following for step, following in pairwise(steps)):
        raise ConfigError(f"must be in increasing order, got {brief(list(steps))}", name)


def require_same_length(
    name: str, items: Sized, other_name: str, others: Sized, *, extra: int = 0
) -> None:
    """Raises unless `len(items) == len(others) + extra`."""
    if len(items) != len(others) + extra:
        relation = "one more entry than" if extra else "as many entries as"
        raise ConfigError(
            f"must have {relation} {other_name} ({len(others)}), got {len(items)}", name
        )


def require_not_empty(name: str, items: Sized) -> None:
    """Raises if `items` is empty."""
    if len(items) == 0:
        raise ConfigError("must have at least one entry, got none", name)


def cluster_splits(name: str) -> int:
    """Returns the current cluster's number of splits, as the default for the field `name`."""
    cluster = cluster_factory.Current()
    if cluster.mode != "sync":
        raise ConfigError(
            "must be set, since an async cluster has no number of splits to scale by. "
            "Set it to 1 for no scaling",
            name,
        )
    return cluster.num_splits_per_client
