"""What every node offers: a value at a step, and a description of where it bends."""

import copy
import enum
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from lingsched.backends import Array, Backend
from lingsched.errors import join

# No run gets this far, and beyond it a float cannot tell one step from the next.
_NEVER = 2**53

REPEATS_LISTED = 200
"""How many periods of a node that repeats for ever are described. Nested repeats share them."""


class Role(enum.Enum):
    """What happens at a breakpoint. Lint judges a curve by these.

    Attributes:
        START: A ramp or a decay begins.
        WARMUP_END: A rise ends.
        DECAY_END: A fall ends.
        SEAM: One part ends and the next begins. The value may jump.
        BRANCH: A seam at which the run leaves a curve that was planned to go on.
        RESUME: A curve that a branch has held up goes on, from the middle.
        RESTART: A cycle begins again, so a jump is intended.
        REBOUND: A decay has ended, and the curve climbs back the way it came.
        HOLD: The user has asked for the value to stay as it is from here on.
        BEND: The formula changes in some other way.
    """

    START = "a ramp starts"
    WARMUP_END = "warm-up ends"
    DECAY_END = "decay ends"
    SEAM = "next part"
    BRANCH = "the run leaves its original schedule"
    RESUME = "the original schedule goes on"
    RESTART = "restart"
    REBOUND = "the decay swings back"
    HOLD = "the value is held"
    BEND = "the formula changes"


class Breakpoint(NamedTuple):
    """A step at which a curve bends or jumps. The analyses sample closely around it.

    Attributes:
        step: Where it is. It may be a fraction.
        field: The field of the Params that put it there, for messages to name.
        role: What happens there.
    """

    step: float
    field: str
    role: Role


class Part(NamedTuple):
    """A child that applies from `start` until `stop`, and sees the step less `offset`."""

    curve: "Curve"
    start: float = -math.inf
    stop: float = math.inf
    offset: float = 0


class Placement(NamedTuple):
    """A node, and the steps of the whole run at which it applies. `Curve.walk` yields these.

    Attributes:
        curve: The node.
        start: The first step at which it applies.
        stop: The step from which it no longer does. It is never reached if `start >= stop`.
        offset: The step of the run that is the node's own step 0.
        path: The schedule that it came from, such as `schedules[1].schedule`.
        parent: The placement of the node above it, if there is one.
        repeats: How many periods to describe, if the node repeats for ever.
    """

    curve: "Curve"
    start: float
    stop: float
    offset: float
    path: str
    parent: "Placement | None" = None
    repeats: int = REPEATS_LISTED

    def marks(self) -> Iterator[Breakpoint]:
        """The node's own breakpoints in steps of the run, whether it applies there or not."""
        own = self.curve.marks(self.start - self.offset, self.stop - self.offset, self.repeats)
        for step, field, role in own:
            finite = min(step + self.offset, sys.float_info.max)  # A product may have overflowed.
            yield Breakpoint(finite, join(self.path, field), role)

    def ancestors(self) -> Iterator["Placement"]:
        """The placements that this one is inside, nearest first."""
        outer = self.parent
        while outer is not None:
            yield outer
            outer = outer.parent

    def walk(self) -> Iterator["Placement"]:
        """This placement and all inside it, parents first. An unreached node is not entered."""
        yield self
        if self.start >= self.stop:
            return
        parts = self.curve.parts(self.start - self.offset, self.stop - self.offset, self.repeats)
        if not parts:
            return
        # A cycle lists each child once a period. Those periods share the allowance, or nested
        # cycles would multiply it.
        repeats = max(1, self.repeats * len(self.curve.children) // len(parts))
        for curve, start, stop, offset in parts:
            child = Placement(
                curve=curve,
                start=max(self.start, start + self.offset),
                stop=min(self.stop, stop + self.offset),
                offset=self.offset + offset,
                path=join(self.path, curve.label),
                parent=self,
                repeats=repeats,
            )
            yield from child.walk()


class Curve:
    """A function of the step that every backend can evaluate: the base of all nodes.

    A schedule keeps its own as `curve`. Nodes do not change once they are built. A new kind
    defines `evaluate`, `children` if it holds others, and `marks` if it bends; for a plain
    function, `Formula` is enough.

    >>> from lingsched import backends, curves
    >>> warmup = curves.Ramp((0, 0), (100, 1), end_field="warmup")
    >>> backends.get("numpy").run(warmup.evaluate, [0, 50, 200]).tolist()
    [0.0, 0.5, 1.0]
    >>> [(mark.step, mark.role.name) for mark in warmup.breakpoints()]
    [(0, 'START'), (100, 'WARMUP_END')]

    Attributes:
        label: The path of the schedule that this node came from, within its parent's.
    """

    label = ""

    def evaluate(self, xp: Backend, step: Array) -> Array:
        """Computes the value. `xp.run(curve.evaluate, step)` calls this with a user's step.

        Args:
            xp: The backend to compute with.
            step: Integers or floats of that backend, which `xp.run` has widened.

        Returns:
            The value, in a shape that broadcasts to the step's.
        """
        raise NotImplementedError

    @property
    def children(self) -> Sequence["Curve"]:
        """The nodes directly beneath this one."""
        return ()

    def marks(self, start: float, stop: float, repeats: int) -> Iterable[Breakpoint]:
        """The breakpoints of this node alone, in its own steps. `breakpoints` gathers them.

        Args:
            start: The first step of interest.
            stop: The last, which may be infinite.
            repeats: How many periods of that range to list, if the node repeats for ever.

        Returns:
            The breakpoints, which may include some outside the range.
        """
        return ()

    def parts(self, start: float, stop: float, repeats: int) -> Sequence[Part]:
        """Where each child applies. `start`, `stop` and `repeats` are as for `marks`.

        Returns:
            `(curve, start, stop, offset)` for each turn of a child, in this node's own steps. The
            child sees the step less `offset`. By default each child applies at every step.
        """
        return [Part(child) for child in self.children]

    @cached_property
    def needs_step(self) -> bool:
        """Whether the value may depend on the step."""
        return True

    @cached_property
    def externals(self) -> tuple["External", ...]:
        """The `Live` and `Opaque` nodes in the tree. With none, Python alone can give its value."""
        found: list[External] = []
        if isinstance(self, External):
            found.append(self)
        for child in self.children:
            found.extend(child.externals)
        return tuple(found)

    def within(self, path: str) -> "Curve":
        """A copy of this curve whose breakpoints name their fields under `path`."""
        twin = copy.copy(self)
        object.__setattr__(twin, "label", join(path, self.label))  # Most nodes are frozen.
        return twin

    def walk(self, stop: float = math.inf) -> Iterator[Placement]:
        """Every node, with the steps from 0 until `stop` at which it applies."""
        return Placement(self, start=0, stop=stop, offset=0, path=self.label).walk()

    def breakpoints(self, stop: float = math.inf) -> list[Breakpoint]:
        """Where the curve bends or jumps, with the field behind each place.

        Args:
            stop: The last step to look at.

        Returns:
            The breakpoints that a run meets, in order. A cycle gives its first 200 periods and its
            last, or its first 3 if `stop` is infinite.
        """
        met = []
        for place in self.walk(stop):
            if place.start < place.stop:
                last = min(place.stop, _NEVER)
                met += [mark for mark in place.marks() if place.start <= mark.step <= last]
        # Unlike a set, a dict keeps the order of the breakpoints that share a step.
        return sorted(dict.fromkeys(met), key=lambda mark: mark.step)


class External(Curve):
    """A node whose value comes from outside the tree."""

    def admit(self, xp: Backend) -> None:
        """Raises `BackendError` if `xp` cannot evaluate this node.

        A schedule asks at every step, so the error comes at once and not in mid-run.
        """


@dataclass(frozen=True, eq=False)
class Constant(Curve):
    """The same value at every step.

    Attributes:
        value: That value.
    """

    value: float
    needs_step = False

    def evaluate(self, xp: Backend, step: Array) -> Array:
        return xp.to_float(self.value)
