"""Finds the amounts in a schedule's fields, and converts them to steps."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from lingsched import units
from lingsched.errors import ConfigError, error_path, join
from lingsched.hyperparams import InstantiableParams, tree
from lingsched.hyperparams.fields import find_field_type
from lingsched.hyperparams.paths import Key, Slot
from lingsched.run import Clock

_MAX_AMOUNTS_IN_MESSAGE = 6


def find(params: tree.Node) -> dict[str, Slot]:
    """Returns the fields with text such as `5 epochs`, by path. Child schedules are skipped."""
    amounts = _walk_amounts(Slot.root(params), "")
    return {path: slot for path, slot in amounts if isinstance(slot.value, str)}


def bare_fractions(params: tree.Node) -> dict[str, float]:
    """Returns the amounts that are floats with no unit, by path. Child schedules are skipped."""
    amounts = _walk_amounts(Slot.root(params), "")
    return {path: slot.value for path, slot in amounts if isinstance(slot.value, float)}


def _walk_amounts(slot: Slot, path: str) -> Iterator[tuple[str, Slot]]:
    for inner_path, inner in _candidate_slots(slot, path):
        if isinstance(inner.value, str | float):
            if find_field_type(inner.hint) in (units.STEPS, units.PERIOD):
                yield inner_path, inner
        elif inner.hint is not None and not isinstance(inner.value, InstantiableParams):
            yield from _walk_amounts(inner, inner_path)


def _candidate_slots(slot: Slot, path: str) -> Iterator[tuple[str, Slot]]:
    """Yields the direct children of Params or a list that may be or contain an amount."""
    container = slot.value
    is_params = isinstance(container, tree.Node)
    items = vars(container).items() if is_params else enumerate(container)
    for key, value in items:
        if isinstance(value, str | float | list | tuple | tree.Node):
            inner_path = join(path, str(key)) if is_params else f"{path}[{key}]"
            yield inner_path, slot.child(Key(key, bracketed=not is_params), inner_path)


def as_written(params: tree.Node) -> dict[str, str]:
    """Returns the text of each amount in `params`, by path."""
    return {path: slot.value for path, slot in find(params).items()}


def top_level_field(path: str) -> str:
    """Returns the top-level field of a path: `boundaries` for `boundaries[2]`."""
    return path.partition("[")[0].partition(".")[0]


def convert_to_steps(params: tree.Node, clock: Clock, **origins: str) -> None:
    """Converts each amount in `params` to steps, in place.

    Args:
        params: A schedule's Params.
        clock: Where the amounts count from.
        **origins: Maps a field to the name of another field, whose end it is measured from.
    """
    starts = {}
    for name, origin in origins.items():
        with error_path(origin):
            starts[name] = clock.after(vars(params)[origin])
    for path, slot in find(params).items():
        start = starts.get(path, clock)
        with error_path(path):
            if find_field_type(slot.hint) is units.PERIOD:
                slot.put(start.period(slot.value))
            else:
                slot.put(start.steps(slot.value))


@contextmanager
def annotate_errors(written: Mapping[str, str]) -> Iterator[None]:
    """Adds the amounts as written to any error that mentions their fields."""
    try:
        yield
    except ConfigError as error:
        mentioned = [path for path in written if top_level_field(path) in str(error)]
        if mentioned:
            shown = mentioned[:_MAX_AMOUNTS_IN_MESSAGE]
            amounts = ", ".join(f"{path} is {written[path]}" for path in shown)
            error.problem = (
                f"{error.problem.rstrip('.')}. These numbers are steps, converted from: {amounts}"
            )
        raise
