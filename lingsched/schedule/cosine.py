"""Half a cosine wave, once or repeatedly."""

from lingsched import curves
from lingsched.errors import error_path
from lingsched.hyperparams import field
from lingsched.run import Clock
from lingsched.schedule.base import BaseSchedule
from lingsched.units import Period


class CosineSchedule(BaseSchedule):
    """Half a cosine wave from `initial_value` to `final_value`, which then holds.

    It is `final_value + (initial_value - final_value) * (1 + cos(pi * t / total_steps)) / 2`
    until `total_steps`.

    >>> p = CosineSchedule.Params().Set(initial_value=2, total_steps=100)
    >>> p.Instantiate()([0, 50, 150]).round(6).tolist()
    [2.0, 1.0, 0.0]
    """

    class Params(BaseSchedule.Params):
        initial_value: float = field(1.0, doc="The value at step 0.")
        final_value: float = field(0.0, doc="The value at `total_steps`.")
        total_steps: Period = field(0, gt=0, doc="The length of the half wave.")
        cyclical: bool = field(False, doc="Whether it repeats instead of holding.")
        half_cycle: bool = field(True, doc="When cyclical: jump back (true) or swing back (false).")

        def _Place(self, clock: Clock) -> None:
            if not self.cyclical:
                # A single wave ends on a whole step, where the type `Period` would keep a fraction.
                with error_path("total_steps"):
                    self.total_steps = clock.steps(self.total_steps)
            super()._Place(clock)

    def Curve(self, p: Params) -> curves.Curve:
        steps = p.total_steps
        swings_back = p.cyclical and not p.half_cycle
        if not swings_back:
            return cosine(p.initial_value, p.final_value, steps, cyclical=p.cyclical)
        forward = cosine(p.initial_value, p.final_value, steps)
        backward = curves.Ramp(
            (steps, p.final_value),
            (2 * steps, p.initial_value),
            curves.COSINE,
            end_field="cyclical",
            start_role=curves.Role.REBOUND,
        )
        wave = curves.Switch([steps], [forward, backward], field="total_steps", listed=False)
        return curves.Cycle([wave], [2 * steps], field="total_steps")


def cosine(
    first: float,
    last: float,
    steps: float,
    *,
    cyclical: bool = False,
    decay_fields: tuple[str, str] | None = None,
) -> curves.Curve:
    """Returns half a cosine wave from `first` to `last`. `steps` is the field `total_steps`."""
    ramp = curves.Ramp(
        (0, first), (steps, last), curves.COSINE, end_field="total_steps", decay_fields=decay_fields
    )
    if cyclical:
        return curves.Cycle([ramp], [steps], field="total_steps")
    return ramp
