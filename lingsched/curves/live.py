"""Nodes for a value that depends on state rather than the step, and for replaying its history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from lingsched.backends import Array, Backend, Source
from lingsched.curves.base import Curve, External


@dataclass(frozen=True, eq=False)
class Live(External):
    """A number that changes during the run, such as the factor of a `DevBasedSchedule`.

    Attributes:
        source: The source to read at each evaluation, unless `Backend.giving` overrides it.
    """

    source: Source
    needs_step = False

    def evaluate(self, xp: Backend, step: Array) -> Array:
        if self.source in xp.given:
            return xp.to_float(xp.given[self.source])
        return xp.read(self.source)


@dataclass(frozen=True, eq=False)
class Replay(Curve):
    """A curve whose `Live` nodes give the value that they had at each step, not the latest.

    Attributes:
        curve: The curve with the `Live` nodes.
        pasts: The history of each `Live` node's source, as a curve over the steps of the run.
    """

    curve: Curve
    pasts: Mapping[Source, Curve]

    @property
    def children(self) -> Sequence[Curve]:
        return [self.curve, *self.pasts.values()]

    @cached_property
    def externals(self) -> tuple[External, ...]:
        # The histories replace the `Live` nodes, so their sources are no longer read.
        return tuple(node for node in self.curve.externals if not isinstance(node, Live))

    def evaluate(self, xp: Backend, step: Array) -> Array:
        given = {source: past.evaluate(xp, step) for source, past in self.pasts.items()}
        return self.curve.evaluate(xp.giving(given), step)
