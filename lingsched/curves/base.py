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

_NEVER = 2**53

REPEATS_LISTED = 200
"""Of a node that repeats for ever, this many periods are described, nested repeats included."""


class Role(enum.Enum):
    """What happens at a breakpoint."""

    START = "a ramp starts"
    WARMUP_END = "warm-up ends"
    DECAY_END = "decay ends"
    SEAM = "next part"
    BRANCH = "the run leaves its original schedule"
    RESTART = "restart"
    BEND = "the formula changes"


class Breakpoint(NamedTuple):
    """A step at which a curve bends or jumps, and the field that put it there."""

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
    """A `Part` in steps of the whole run. It is never reached if `start >= stop`."""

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

    def walk(self) -> Iterator["Placement"]:
        """This placement, and all inside it."""
        yield self
        if self.start >= self.stop:
            return
        parts = self.curve.parts(self.start - self.offset, self.stop - self.offset, self.repeats)
        share = max(1, self.repeats * len(self.curve.children) // max(1, len(parts)))
        for curve, start, stop, offset in parts:
            yield from Placement(
                curve,
                max(self.start, start + self.offset),
                min(self.stop, stop + self.offset),
                self.offset + offset,
                join(self.path, curve.label),
                self,
                share,
            ).walk()


class Curve:
    """A function of the step."""

    label = ""
    """The path of the schedule that this node came from, within its parent's."""

    def evaluate(self, xp: Backend, step: Array) -> Array:
        """The value, in a shape that broadcasts to the step's."""
        raise NotImplementedError

    @property
    def children(self) -> Sequence["Curve"]:
        """The nodes directly beneath this one."""
        return ()

    def marks(self, start: float, stop: float, repeats: int) -> Iterable[Breakpoint]:
        """The node's own breakpoints. A periodic one lists `repeats` periods in the range."""
        return ()

    def parts(self, start: float, stop: float, repeats: int) -> Sequence[Part]:
        """Where each child applies. The arguments are those of `marks`."""
        return [Part(child) for child in self.children]

    @cached_property
    def needs_step(self) -> bool:
        """Whether the value depends on the step."""
        return True

    @cached_property
    def externals(self) -> tuple["External", ...]:
        """The nodes that run outside code. With none, Python can compute any framework's value."""
        own = (self,) if isinstance(self, External) else ()
        return own + tuple(node for child in self.children for node in child.externals)

    def within(self, path: str) -> "Curve":
        """This curve as the child at `path`, which its breakpoints then name."""
        twin = copy.copy(self)
        object.__setattr__(twin, "label", join(path, self.label))
        return twin

    def walk(self, stop: float = math.inf) -> Iterator[Placement]:
        """Every node, with the steps before `stop` at which it applies."""
        return Placement(self, 0, stop, 0, self.label).walk()

    def breakpoints(self, stop: float = math.inf) -> list[Breakpoint]:
        """The breakpoints that a run meets up to step `stop`, in order."""
        found = dict.fromkeys(
            mark
            for place in self.walk(stop)
            for mark in place.marks()
            if place.start <= mark.step <= min(place.stop, _NEVER) and place.start < place.stop
        )
        return sorted(found, key=lambda mark: mark.step)


class External(Curve):
    """A node whose value comes from outside the tree."""

    def admit(self, xp: Backend) -> None:
        """Raises if the backend cannot evaluate this node, also at steps that do not reach it."""


@dataclass(frozen=True, eq=False)
class Constant(Curve):
    """The same value at every step."""

    value: float
    needs_step = False

    def evaluate(self, xp: Backend, step: Array) -> Array:
        return xp.to_float(self.value)
