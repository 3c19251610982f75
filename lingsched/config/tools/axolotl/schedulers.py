"""The schedules that axolotl adds to those of transformers."""

from lingsched import schedule
from lingsched.converters import parts
from lingsched.converters.tables import Params


def cosine_to_floor(peak: float, floor: float, warmup: int, end: int) -> Params:
    """A straight warm-up, and a cosine that reaches `floor` at the step `end` and stays there."""
    if end > warmup and floor != peak:
        return parts.warmed(0.0, peak, warmup, parts.cosine(peak, floor, end - warmup))
    # If the end is inside the warm-up, axolotl takes the cosine of `end - warmup` half waves.
    rest = floor if (warmup - end) % 2 else peak
    return parts.warmed(0.0, peak, warmup, parts.constant(rest))


def quadratic_warmup(peak: float, warmup: int, total: int) -> Params:
    """A parabola up to `peak`, and a cosine to 0."""
    decay = parts.cosine(peak, 0.0, max(1, total - warmup))
    if not warmup:
        return decay
    rise = schedule.Polynomial.Params().Set(start=(0, 0.0), limit=(warmup, peak), power=2)
    return parts.chained([warmup], [rise, decay])


def one_step_ahead(peak: float, warmup: int, rest: Params) -> Params:
    """A straight warm-up of one step or more and then `rest`, without step 0.

    axolotl builds its scheduler for restarts as if resumed, so the first update is its step 1.
    """
    return parts.warmed(parts.tidy(peak / warmup), peak, warmup - 1, rest)


def jagged(every: int, warmup: int, anneal: int, lowest: float) -> Params:
    """The factor that dips to `lowest` at each restart of ReLoRA, one step ahead.

    Args:
        every: The steps between restarts. They hold `warmup` and `anneal`.
        warmup: The steps of the climb after a restart.
        anneal: The steps of the fall before it.
        lowest: The factor at a restart.
    """
    points = [(0, 1.0), (anneal, lowest), (anneal + warmup, 1.0)]
    dips = schedule.Cycle.Params().Set(
        schedules=[schedule.Interpolated.Params().Set(points=points)],
        steps=[every],
        pass_absolute_step=False,
    )
    return parts.chained([every - anneal - 1], [parts.constant(1.0), dips])
