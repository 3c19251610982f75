"""Resolves a user's Params to plain numbers, from which a schedule is then built."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from lingsched.errors import ConfigError, InvalidValueError, error_path
from lingsched.hyperparams import TypedParams, checking, tree
from lingsched.run import Clock
from lingsched.schedule import amounts, lingvo_style
from lingsched.schedule.stateful import Stateful


class Resolvable(TypedParams):
    """The hooks that `resolve` calls on a schedule's Params. Subclasses override them as needed."""

    _validated_when_built = True
    _counts_batches = False
    """Whether the curve reads the run's batch sizes, so that it depends on where it starts."""

    def _Place(self, clock: Clock) -> None:
        """Converts the amounts to steps, in place. The schedule's own step 0 is at `clock`."""
        amounts.convert_to_steps(self, clock)

    def _ChildClocks(self, clock: Clock) -> Iterable[Clock]:
        """Returns the clock at each child's step 0. Any remaining children use `clock`."""
        return ()

    def _FromCluster(self) -> None:
        """Fills in the fields that default to the current cluster's values."""


class Resolved(NamedTuple):
    """The result of `resolve`. Pickled schedules contain it, so its fields must not change.

    Attributes:
        params: A validated copy, with everything that depends on the run or the cluster converted
            to numbers.
        clock: Where in the run the schedule's step 0 is.
        written: The amounts such as `5 epochs` that became numbers, by path.
        children: The same for each sub-schedule, by a path such as `schedules[1]`.
    """

    params: Any
    clock: Clock
    written: dict[str, str]
    children: dict[str, "Resolved"]

    def merge_written(self, earlier: "Resolved") -> "Resolved":
        """Returns a copy that also lists the amounts which an earlier pass converted to numbers."""
        children = dict(self.children)
        for path in children.keys() & earlier.children.keys():
            children[path] = children[path].merge_written(earlier.children[path])
        return self._replace(written=earlier.written | self.written, children=children)


def resolve(params: Resolvable, clock: Clock) -> Resolved:
    """Validates a copy of `params`, and resolves the fields that depend on the run or cluster.

    Args:
        params: A schedule's Params, which are not modified.
        clock: Where in the run the schedule's step 0 is.

    Raises:
        ConfigError: A field is invalid. The error's path is relative to `params`.
    """
    return _resolve(checking.typed_copy(params), clock)


def _resolve(params: Resolvable, clock: Clock) -> Resolved:
    built = params._built
    if built is not None and params == tree.clone(built.params, thaw=True):
        _check_position(built, clock)
        resolved: Resolved = built._resolved._replace(params=params)
        return resolved
    params._built = None  # It has been edited since, and is now a schedule of its own.
    cls = _schedule_class(params)
    written = amounts.as_written(params)
    if lingvo_style.is_lingvo_style(cls):
        # Its constructor may still set fields, so they are validated when its curve is built.
        children = _resolve_children(params, clock)
        lingvo_style.resolve_partially(params, clock)
        return Resolved(params, clock, written, children)
    checking.check_values(params)
    # The children first, since their clocks are exact only while the amounts are unrounded.
    children = _resolve_children(params, clock)
    params._Place(clock)
    params._FromCluster()
    _check_bounds_of_amounts(params, written)
    return Resolved(params, clock, written, children)


def _check_position(built: Any, clock: Clock) -> None:
    """Raises if a saved copy of a built part would count the batches from another step."""
    own = built._resolved.clock
    is_moved = (clock.step, clock.repeats) != (own.step, own.repeats)
    if is_moved and any(part.params._counts_batches for _, part in built.Parts()):
        raise ConfigError(
            f"is a built schedule that counts the run's batches from step {own.step:,}, and cannot "
            "start elsewhere. Pass its Params instead"
        )


def _schedule_class(params: Resolvable) -> Any:
    cls = vars(params)["cls"]
    # `BaseSchedule` itself imports this module. It is the only subclass of `Stateful`.
    if not (isinstance(cls, type) and issubclass(cls, Stateful)):
        with error_path("cls"):
            raise InvalidValueError("a subclass of BaseSchedule", cls)
    return cls


def _resolve_children(params: Resolvable, clock: Clock) -> dict[str, Resolved]:
    clocks = itertools.chain(params._ChildClocks(clock), itertools.repeat(clock))
    children = {}
    for path, child in _children(params):
        child_clock = next(clocks)
        with error_path(path):
            children[path] = _resolve(child, child_clock)
    return children


def _children(params: Resolvable) -> Iterator[tuple[str, Resolvable]]:
    """Yields the sub-schedules in typed fields. Those in `Define`d fields may be only templates."""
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
    """Checks the bounds of amounts, which is possible only after conversion: `0%` is 0 steps."""
    with amounts.annotate_errors(written):
        for name in dict.fromkeys(amounts.top_level_field(path) for path in written):
            params._fields[name].check_bounds(vars(params)[name], name)


def require_complete(params: Resolvable) -> None:
    """Raises if a field is unset or out of bounds. Checks that need a run are skipped."""
    for path, node in tree.nodes(checking.typed_copy(params)):
        if isinstance(node, Resolvable) and not lingvo_style.is_lingvo_style(_schedule_class(node)):
            with error_path(path):
                checking.check_values(node)
