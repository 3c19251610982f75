"""The interface of a curve node: its value at a step, and its breakpoints."""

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

# No run gets this far, and beyond it a float cannot distinguish consecutive steps.
_MAX_STEP = 2**53

_MAX_LISTED_PERIODS = 200
"""The max number of periods to list for a periodic node. Nested nodes share this budget."""


class Role(enum.Enum):
    """What happens at a breakpoint. The lint rules depend on these.

    Attributes:
        START: A ramp or a decay begins.
        WARMUP_END: A rise ends.
        DECAY_END: A fall ends.
        SEAM: One part ends and the next begins. The value may jump.
        BRANCH: A seam at which the run leaves its original schedule.
        RESUME: A curve that a branch has paused resumes partway through.
        RESTART: A cycle begins again, so a jump is intended.
        REBOUND: A decay has ended, and the curve rises again along the same shape.
        HOLD: The user has asked for a constant value from this step on.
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
        step: The step, which may be fractional.
        field: The Params field that sets the step, for use in messages.
        role: What happens there.
    """

    step: float
    field: str
    role: Role


class Part(NamedTuple):
    """A child that applies from `start` until `stop`, and receives `step - offset`."""

    curve: "Curve"
    start: float = -math.inf
    stop: float = math.inf
    offset: float = 0


class Placement(NamedTuple):
    """A node, and the steps of the whole run at which it applies. `Curve.walk` yields these.

    Attributes:
        curve: The node.
        start: The first step at which it applies.
        stop: The first step at which it no longer applies. The node is unreachable if
            `start >= stop`.
        offset: The step of the run that is the node's own step 0.
        path: The path of the schedule that built the node, such as `schedules[1].schedule`.
        parent: The placement of the parent node, if there is one.
        repeats: The number of periods to list, if the node is periodic.
    """

    curve: "Curve"
    start: float
    stop: float
    offset: float
    path: str
    parent: "Placement | None" = None
    repeats: int = _MAX_LISTED_PERIODS

    def marks(self) -> Iterator[Breakpoint]:
        """Yields the node's own breakpoints in run steps, even those outside this placement."""
        own = self.curve.marks(self.start - self.offset, self.stop - self.offset, self.repeats)
        for step, field, role in own:
            finite = min(step + self.offset, sys.float_info.max)  # A product may have overflowed.
            yield Breakpoint(finite, join(self.path, field), role)

    def ancestors(self) -> Iterator["Placement"]:
        """Yields the enclosing placements, nearest first."""
        outer = self.parent
        while outer is not None:
            yield outer
            outer = outer.parent

    def walk(self) -> Iterator["Placement"]:
        """Yields this placement and its descendants in pre-order. Unreachable nodes are leaves."""
        yield self
        if self.start >= self.stop:
            return
        parts = self.curve.parts(self.start - self.offset, self.stop - self.offset, self.repeats)
        if not parts:
            return
        # A cycle lists each child once per period. Those periods share the `repeats` budget, or
        # nested cycles would multiply it.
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

    A schedule stores its root node as `curve`. Nodes are immutable. A new node class defines
    `evaluate`, `children` if it contains other nodes, and `marks` if it has breakpoints. For a
    plain function, use `Formula`.

    >>> from lingsched import backends, curves
    >>> warmup = curves.Ramp((0, 0), (100, 1), end_field="warmup")
    >>> backends.get("numpy").run(warmup.evaluate, [0, 50, 200]).tolist()
    [0.0, 0.5, 1.0]
    >>> [(mark.step, mark.role.name) for mark in warmup.breakpoints()]
    [(0, 'START'), (100, 'WARMUP_END')]

    Attributes:
        label: The path of the schedule that built this node, relative to the parent schedule.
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
        """The direct children of this node."""
        return ()

    def marks(self, start: float, stop: float, repeats: int) -> Iterable[Breakpoint]:
        """Returns this node's own breakpoints, in its own steps. `breakpoints` collects them.

        Args:
            start: The first step of interest.
            stop: The last step of interest, which may be infinite.
            repeats: How many periods of that range to list, if the node is periodic.

        Returns:
            The breakpoints, which may include some outside the range.
        """
        return ()

    def parts(self, start: float, stop: float, repeats: int) -> Sequence[Part]:
        """Returns where each child applies. `start`, `stop` and `repeats` are as for `marks`.

        Returns:
            `(curve, start, stop, offset)` for each interval in which a child applies, in this
            node's own steps. The child receives `step - offset`. By default each child applies at
            every step.
        """
        return [Part(child) for child in self.children]

    @cached_property
    def needs_step(self) -> bool:
        """Whether the value may depend on the step."""
        return True

    @cached_property
    def externals(self) -> tuple["External", ...]:
        """The `Live` and `Opaque` nodes in the tree. If there are none, Python can evaluate it."""
        found: list[External] = []
        if isinstance(self, External):
            found.append(self)
        for child in self.children:
            found.extend(child.externals)
        return tuple(found)

    def within(self, path: str) -> "Curve":
        """Returns a copy of this curve whose breakpoints name their fields under `path`."""
        labeled = copy.copy(self)
        object.__setattr__(labeled, "label", join(path, self.label))  # Most nodes are frozen.
        return labeled

    def walk(self, stop: float = math.inf) -> Iterator[Placement]:
        """Yields every node, with the steps from 0 until `stop` at which it applies."""
        return Placement(self, start=0, stop=stop, offset=0, path=self.label).walk()

    def breakpoints(self, stop: float = math.inf) -> list[Breakpoint]:
        """Returns where the curve bends or jumps, with the field that sets each step.

        Args:
            stop: The last step to look at.

        Returns:
            The breakpoints that a run reaches, in order. A cycle lists its first 200 periods and
            its last, or its first 3 if `stop` is infinite.
        """
        found = []
        for placement in self.walk(stop):
            if placement.start < placement.stop:
                last = min(placement.stop, _MAX_STEP)
                found += [
                    mark for mark in placement.marks() if placement.start <= mark.step <= last
                ]
        # Unlike a set, a dict keeps the order of the breakpoints that share a step.
        return sorted(dict.fromkeys(found), key=lambda mark: mark.step)


class External(Curve):
    """A node whose value comes from outside the tree."""

    def admit(self, xp: Backend) -> None:
        """Raises `BackendError` if `xp` cannot evaluate this node.

        A schedule calls this at every step, so the error is raised at the start rather than
        mid-run.
        """


@dataclass(frozen=True, eq=False)
class Constant(Curve):
    """The same value at every step.

    Attributes:
        value: The value.
    """

    value: float
    needs_step = False

    def evaluate(self, xp: Backend, step: Array) -> Array:
        return xp.to_float(self.value)
