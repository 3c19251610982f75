"""Walks into the nodes under `Paced`, which count tokens or examples and not steps."""

from collections.abc import Iterator
from dataclasses import dataclass

from lingsched.curves import Placement
from lingsched.curves.retimed import Pace
from lingsched.errors import join


@dataclass(frozen=True)
class Timeline:
    """Converts between the steps of the run and the time that a placement is given in.

    Attributes:
        paces: Each `Pace` around the placement, with its offset, outermost first.
    """

    paces: tuple[tuple[Pace, float], ...] = ()

    def step_at(self, time: float) -> float:
        """The step of the run at that time."""
        for pace, offset in reversed(self.paces):
            time = pace.step_at(time) + offset
        return time

    def time_at(self, step: float) -> float:
        """The inverse of `step_at`."""
        for pace, offset in self.paces:
            step = pace.amount_at(step - offset)
        return step


_IN_STEPS = Timeline()


def walk(root: Placement, timeline: Timeline = _IN_STEPS) -> Iterator[tuple[Placement, Timeline]]:
    """As `Placement.walk`, which stops at a `Pace`, but with the nodes inside it too."""
    for place in root.walk():
        yield place, timeline
        pace = place.curve
        if isinstance(pace, Pace) and place.start < place.stop:
            inside = Placement(
                curve=pace.curve,
                start=pace.amount_at(place.start - place.offset),
                stop=pace.amount_at(place.stop - place.offset),
                offset=0,
                path=join(place.path, pace.curve.label),
                parent=place,
                repeats=place.repeats,
            )
            yield from walk(inside, Timeline((*timeline.paces, (pace, place.offset))))
