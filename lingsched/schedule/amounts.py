"""Finds the amounts that a schedule's fields hold, and replaces them by steps."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from lingsched import units
from lingsched.errors import ConfigError, join, under
from lingsched.hyperparams import InstantiableParams, tree
from lingsched.hyperparams.fields import kind_of
from lingsched.hyperparams.paths import Key, Slot
from lingsched.run import Clock

_MOST_AMOUNTS_IN_A_MESSAGE = 6


def find(params: tree.Node) -> dict[str, Slot]:
    """The fields of `params` that hold text such as `5 epochs`, by path. Children keep theirs."""
    amounts = _amounts_in(Slot.root(params), "")
    return {path: slot for path, slot in amounts if isinstance(slot.value, str)}


def bare_fractions(params: tree.Node) -> dict[str, float]:
    """The amounts in `params` that are floats with no unit, by path. Children keep theirs."""
    amounts = _amounts_in(Slot.root(params), "")
    return {path: slot.value for path, slot in amounts if isinstance(slot.value, float)}


def _amounts_in(slot: Slot, path: str) -> Iterator[tuple[str, Slot]]:
    for inner_path, inner in _possible_amounts(slot, path):
        if isinstance(inner.value, str | float):
            if kind_of(inner.hint) in (units.STEPS, units.PERIOD):
                yield inner_path, inner
        elif inner.hint is not None and not isinstance(inner.value, InstantiableParams):
            yield from _amounts_in(inner, inner_path)


def _possible_amounts(slot: Slot, path: str) -> Iterator[tuple[str, Slot]]:
    """The slots directly inside Params or a list that may hold an amount, at any depth."""
    holder = slot.value
    is_params = isinstance(holder, tree.Node)
    items = vars(holder).items() if is_params else enumerate(holder)
    for key, value in items:
        if isinstance(value, str | float | list | tuple | tree.Node):
            inner_path = join(path, str(key)) if is_params else f"{path}[{key}]"
            yield inner_path, slot.child(Key(key, bracketed=not is_params), inner_path)


def as_written(params: tree.Node) -> dict[str, str]:
    """The text of each amount in `params`, by path."""
    return {path: slot.value for path, slot in find(params).items()}


def field_of(path: str) -> str:
    """The field that an amount is in: `boundaries` for `boundaries[2]`."""
    return path.partition("[")[0].partition(".")[0]


def place(params: tree.Node, clock: Clock, **origins: str) -> None:
    """Replaces each amount in `params` by steps, in place.

    Args:
        params: A schedule's Params.
        clock: Where the amounts count from.
        **origins: For a field that counts from where another ends, the name of that other one.
    """
    starts = {}
    for name, origin in origins.items():
        with under(origin):
            starts[name] = clock.after(vars(params)[origin])
    for path, slot in find(params).items():
        start = starts.get(path, clock)
        with under(path):
            if kind_of(slot.hint) is units.PERIOD:
                slot.put(start.period(slot.value))
            else:
                slot.put(start.steps(slot.value))


@contextmanager
def recalling(written: Mapping[str, str]) -> Iterator[None]:
    """Adds the user's own amounts to an error that speaks of the steps that they became."""
    try:
        yield
    except ConfigError as error:
        mentioned = [path for path in written if field_of(path) in str(error)]
        if mentioned:
            shown = mentioned[:_MOST_AMOUNTS_IN_A_MESSAGE]
            amounts = ", ".join(f"{path} is {written[path]}" for path in shown)
            error.problem = f"{error.problem.rstrip('.')}. These are steps: {amounts}"
        raise
