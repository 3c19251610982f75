"""Finds the amounts that a schedule's fields hold, and replaces them by steps."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from lingsched import units
from lingsched.errors import ConfigError, join, under
from lingsched.hyperparams import InstantiableParams, tree
from lingsched.hyperparams.fields import kind_of
from lingsched.run import Clock


def find(params: tree.Node) -> dict[str, tree.Slot]:
    """The fields of `params` that hold text such as `5 epochs`, by path. Children keep theirs."""
    return dict(_inside(tree.Slot.root(params), ""))


def _inside(slot: tree.Slot, path: str) -> Iterator[tuple[str, tree.Slot]]:
    holder = slot.value
    is_node = isinstance(holder, tree.Node)
    for key, value in vars(holder).items() if is_node else enumerate(holder):
        if isinstance(value, str | list | tuple | tree.Node):
            inner_path = join(path, str(key) if is_node else f"[{key}]")
            inner = slot.child(tree.Key(key, not is_node), inner_path)
            if isinstance(value, str):
                if kind_of(inner.hint) in (units.STEPS, units.PERIOD):
                    yield inner_path, inner
            elif inner.hint is not None and not isinstance(value, InstantiableParams):
                yield from _inside(inner, inner_path)


def place(params: tree.Node, clock: Clock, **origins: str) -> None:
    """Counts each amount from `clock`, or from the field that `origins` names for it, in place."""
    starts = {}
    for name, origin in origins.items():
        with under(origin):
            starts[name] = clock.after(vars(params)[origin])
    for path, slot in find(params).items():
        start = starts.get(path, clock)
        convert = start.period if kind_of(slot.hint) is units.PERIOD else start.steps
        with under(path):
            slot.put(convert(slot.value))


@contextmanager
def recalling(written: Mapping[str, str]) -> Iterator[None]:
    """Adds the user's own amounts to an error that speaks of the steps that they became."""
    try:
        yield
    except ConfigError as error:
        named = [p for p in written if p.partition("[")[0] in str(error)][:6]
        if named:
            amounts = ", ".join(f"{path} is {written[path]}" for path in named)
            error.problem = f"{error.problem.rstrip('.')}. These are steps: {amounts}"
        raise
