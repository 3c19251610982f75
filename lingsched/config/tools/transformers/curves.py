"""The Trainer's choice of schedule, from the keys that name it and give its arguments."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lingsched import schedule
from lingsched.config.tools.source import Source
from lingsched.converters import parts
from lingsched.converters.tables import Params
from lingsched.converters.transformers import FOLLOW_A_METRIC, TRANSFORMERS, from_transformers
from lingsched.errors import ConfigError, InvalidValueError, brief, suggest, under
from lingsched.hyperparams import checking

KWARGS = "lr_scheduler_kwargs"
ENDLESS = ("constant", "constant_with_warmup", "inverse_sqrt")
"""The schedules that do not depend on the length of the run."""


_SET_BY_THE_TRAINER = ("num_warmup_steps", "num_training_steps")


def plain_name(written: str) -> str:
    """The value of an enum, which some dumps write as `SchedulerType.COSINE`."""
    return written.rpartition(".")[2].lower()


def require_known(source: Source, key: str, name: str, also: tuple[str, ...] = ()) -> None:
    """Refuses the schedule `name` from `key`, unless it is converted or is among `also`."""
    if name in FOLLOW_A_METRIC:
        raise source.error(
            key,
            f"is {name}, which follows the evaluations of the run, so its rates are not known in "
            "advance. For a rate that drops when a metric stalls, write a plan with DevBased",
        )
    known = [*TRANSFORMERS, *also]
    if name not in known:
        raise source.error(key, f"is {brief(name)}, which is not known: {suggest(name, known)}")


def own_arguments(source: Source) -> dict[str, Any]:
    """`lr_scheduler_kwargs`, which may be a mapping or JSON in a string."""
    written = source.find(KWARGS, Any)
    with under(source.path(KWARGS)):
        if isinstance(written, str) and written:
            try:
                written = json.loads(written)
            except (ValueError, RecursionError):
                raise InvalidValueError("a mapping", written) from None
        arguments = checking.conform({} if written in (None, "") else written, dict[str, Any])
    for key in _SET_BY_THE_TRAINER:
        if key in arguments:
            raise source.error(f"{KWARGS}.{key}", "is set by the Trainer itself. Remove it")
    return dict(arguments)


@contextmanager
def blaming_arguments(source: Source) -> Iterator[None]:
    """For a call into a table, whose other arguments have been checked already."""
    try:
        with under(source.path(KWARGS)):
            yield
    except ConfigError as error:
        if error.path.endswith(".num_training_steps"):
            error.path = source.path("max_steps")
        raise


def named(name: str, peak: float, warmup: int, total: int | None, own: dict[str, Any]) -> Params:
    """What `get_scheduler` gives, also if the run ends before the schedule does."""
    if name.startswith("constant"):
        own = {}  # `get_scheduler` does not pass them on.
    params = from_transformers(
        name,
        peak,
        num_warmup_steps=warmup,
        num_training_steps=None if total is None else max(total, warmup),
        scheduler_specific_kwargs=own,
    )
    return params if total is None else _free_to_overrun(params, total)


def _free_to_overrun(params: Any, total: int) -> Params:
    """The same curve, without any `Phases` that outlast the run: a plan refuses those."""
    kept: Params = params
    if params.cls is schedule.Piecewise:
        first, *later = params.schedules
        return kept.Set(schedules=[_free_to_overrun(first, total), *later])
    if params.cls is not schedule.Phases or sum(phase.length for phase in params.phases) <= total:
        return kept
    pieces, boundaries, value = [], [0], params.phases[0].start
    for phase in params.phases:
        target = value if phase.to is None else phase.to
        points = [(0, value), (phase.length, target)]
        line = schedule.Interpolated.Params()
        pieces.append(line.Set(points=points, shape=phase.shape, power=phase.power))
        boundaries.append(boundaries[-1] + phase.length)
        value = target
    return parts.chained(boundaries[1:-1], pieces)
