"""The one pass from a user's Params to plain numbers, from which a schedule is then built."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from lingsched.errors import InvalidValueError, under
from lingsched.hyperparams import TypedParams, checking, tree
from lingsched.run import Clock
from lingsched.schedule import amounts, lingvo_style
from lingsched.schedule.stateful import Stateful


class Resolvable(TypedParams):
    """What resolving asks of a schedule's Params. A family overrides the hooks that it needs."""

    _checked_when_built = True

    def _Place(self, clock: Clock) -> None:
        """Turns the amounts into steps, in place. The schedule's own step 0 is at `clock`."""
        amounts.place(self, clock)

    def _ChildClocks(self, clock: Clock) -> Iterable[Clock]:
        """Where each child's step 0 is. Any further children begin at `clock`, as this does."""
        return ()

    def _FromCluster(self) -> None:
        """Fills in the fields that are left to the current cluster."""


class Resolved(NamedTuple):
    """What resolving found. Pickles of schedules hold it, so its fields must stay.

    Attributes:
        params: A checked copy, in which all that depends on the surroundings is a number.
        clock: Where in the run the schedule's step 0 is.
        written: The amounts such as `5 epochs` that became numbers, by path.
        children: The same for each sub-schedule, by a path such as `schedules[1]`.
    """

    params: Any
    clock: Clock
    written: dict[str, str]
    children: dict[str, "Resolved"]

    def remembering(self, earlier: "Resolved") -> "Resolved":
        """This, with the amounts that an earlier pass had already turned into numbers."""
        children = dict(self.children)
        for path in children.keys() & earlier.children.keys():
            children[path] = children[path].remembering(earlier.children[path])
        return self._replace(written=earlier.written | self.written, children=children)


def resolve(params: Resolvable, clock: Clock) -> Resolved:
    """Checks a copy of `params`, and replaces what depends on the run or the cluster by numbers.

    Args:
        params: A schedule's Params, which are left as they are.
        clock: Where in the run the schedule's step 0 is.

    Raises:
        ConfigError: Has the path of the field, from `params` down.
    """
    return _resolve(checking.typed_copy(params), clock)


def _resolve(params: Resolvable, clock: Clock) -> Resolved:
    cls = _schedule_class(params)
    written = amounts.as_written(params)
    if lingvo_style.is_used_by(cls):
        # Its constructor may yet fill in fields, so they are checked when its curve is built.
        children = _resolve_children(params, clock)
        lingvo_style.resolve_what_is_possible(params, clock)
        return Resolved(params, clock, written, children)
    checking.check_values(params)
    # The children first, since their clocks are exact only while the amounts are unrounded.
    children = _resolve_children(params, clock)
    params._Place(clock)
    params._FromCluster()
    _check_bounds_of_amounts(params, written)
    return Resolved(params, clock, written, children)


def _schedule_class(params: Resolvable) -> Any:
    cls = vars(params)["cls"]
    # `BaseSchedule` itself imports this module. It is the only subclass of `Stateful`.
    if not (isinstance(cls, type) and issubclass(cls, Stateful)):
        with under("cls"):
            raise InvalidValueError("a subclass of BaseSchedule", cls)
    return cls


def _resolve_children(params: Resolvable, clock: Clock) -> dict[str, Resolved]:
    clocks = itertools.chain(params._ChildClocks(clock), itertools.repeat(clock))
    children = {}
    for path, child in _children(params):
        child_clock = next(clocks)
        with under(path):
            children[path] = _resolve(child, child_clock)
    return children


def _children(params: Resolvable) -> Iterator[tuple[str, Resolvable]]:
    """The sub-schedules in typed fields. Those in fields made by `Define` may be mere templates."""
    for name, value in params.IterParams():
        if params._fields[name].hint is None:
            continue
        if isinstance(value, Resolvable):
            yield name, value
        elif isinstance(value, list):
            for path, item in tree.entries(name, value) or ():
                if isinstance(item, Resolvable):
                    yield path, item


def _check_bounds_of_amounts(params: Resolvable, written: dict[str, str]) -> None:
    """An amount meets its field's bounds only now that it is a number: `0%` is 0 steps."""
    with amounts.recalling(written):
        for name in dict.fromkeys(amounts.field_of(path) for path in written):
            params._fields[name].check_bounds(vars(params)[name], name)


def require_complete(params: Resolvable) -> None:
    """Raises unless every field is within its bounds and set, as far as that needs no run."""
    for path, node in tree.nodes(checking.typed_copy(params)):
        if isinstance(node, Resolvable) and not lingvo_style.is_used_by(_schedule_class(node)):
            with under(path):
                checking.check_values(node)
