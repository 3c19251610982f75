"""Reads the batch sizes and the length of a Megatron-LM run, and the unit of its scheduler."""

import math
import re
from fractions import Fraction
from itertools import pairwise
from typing import Any, NamedTuple

from lingsched import limits
from lingsched.config.tools.common import run_facts
from lingsched.config.tools.common.source import Source
from lingsched.converters.tables import PositiveInt
from lingsched.errors import brief, error_path
from lingsched.run import Run

_MAX_STAGES = limits.PARTS // 10
_AMOUNT = r"(\d{1,19}\.?\d{0,19}(?:E[+-]?\d)?)([KMBT]?)"
_STAGE = re.compile(f"{_AMOUNT}:{_AMOUNT}", re.ASCII)
_MULTIPLIERS = {"": 1, "K": 10**3, "M": 10**6, "B": 10**9, "T": 10**12}

_Ramp = tuple[PositiveInt, PositiveInt, PositiveInt]


class RunLength(NamedTuple):
    """The length of a run, in the unit of its flags.

    Attributes:
        unit: `iters` or `samples`, which is the suffix of the flags' names.
        total: The value of `--train-iters` or `--train-samples`.
        samples_per_unit: The samples in one `unit`, if that is known.
        batch_size: The batch size, if it is known and constant.
        has_constant_batch: Whether the batch size is constant.
    """

    unit: str
    total: int
    samples_per_unit: int | None
    batch_size: int | None
    has_constant_batch: bool


def read(source: Source, run: Run.Params) -> RunLength:
    """Fills in the fields of `run` that the user has not set, and returns the run's length."""
    by_samples = source.has("train_samples")
    if by_samples and source.has("train_iters"):
        problem = "is set as well as train_iters, which Megatron-LM refuses. Drop one"
        raise source.ask("train_samples", problem, "null")
    unit = "samples" if by_samples else "iters"
    _read_batch_size(source, run, by_samples=by_samples)
    facts = run_facts.build(run)
    with error_path("run"):
        has_constant_batch = not facts.batch_changes()
        batch = int(facts.batch_size_at(0)) if run.batch_size and has_constant_batch else None
        given = facts.total_steps
        if given is not None and by_samples:
            given = int(facts.consumed(given, "examples"))
    if given is not None:
        source.ignore(f"train_{unit}")
        length = given
    else:
        length = source.get(f"train_{unit}", PositiveInt)
        run.length = _samples_to_steps(source, facts, length) if by_samples else length
    samples = 1 if by_samples else _samples_per_iteration(source, facts, batch)
    return RunLength(unit, length, samples, batch, has_constant_batch)


def _find_if_resolved(source: Source, key: str) -> int | None:
    """Reads a key that the schedule does not need, so an unresolved value is not an error."""
    return source.find(key, PositiveInt) if isinstance(source.peek(key), int | None) else None


def _read_batch_size(source: Source, run: Run.Params, *, by_samples: bool) -> None:
    run.tokens_per_example = run.tokens_per_example or _find_if_resolved(source, "seq_length")
    if run.batch_size:
        source.ignore("step_batch_size_schedule")
    elif source.has("step_batch_size_schedule"):
        run.batch_size = _to_batch_stages(_parse_batch_size_schedule(source))
    elif by_samples:
        run.batch_size = source.get("global_batch_size", PositiveInt)
    else:
        run.batch_size = _find_if_resolved(source, "global_batch_size")
    if source.find("decrease_batch_size_if_needed", bool):
        source.assume("the devices divide the batch size, so it is not decreased")
    if source.has("rampup_batch_size") and not run.batch_ramp:
        if not by_samples or isinstance(run.batch_size, list):
            raise source.ask(
                "rampup_batch_size",
                "works only with train_samples and one global_batch_size. Releases before 0.18 "
                "refuse anything else, and later ones ignore it",
                "null",
            )
        _read_ramp(source, run)


def _parse_batch_size_schedule(source: Source) -> list[tuple[int, int]]:
    """Parses `--step-batch-size-schedule` into sorted `(first sample, batch size)` pairs."""
    key = "step_batch_size_schedule"
    value = source.find(key, str | list[str])
    if source.has("global_batch_size"):
        problem = "is set as well as global_batch_size, which Megatron-LM refuses. Drop one"
        raise source.ask(key, problem, "null", of="global_batch_size")
    text = value if isinstance(value, str) else " ".join(value)
    entries = text.upper().replace(",", " ").split()
    if len(entries) > _MAX_STAGES:
        raise source.error(key, f"has more than {_MAX_STAGES:,} stages. Give it fewer")
    tokens = source.find("seq_length", PositiveInt) or 1
    stages = []
    for entry in entries:
        match = _STAGE.fullmatch(entry)
        if match is None:
            raise source.error(key, f"must be such as '0:768 250B:1536', got {brief(entry)} in it")
        threshold = int(float(match[1]) * _MULTIPLIERS[match[2]])
        stages.append((threshold // tokens, int(float(match[3]) * _MULTIPLIERS[match[4]])))
    stages.sort()
    starts = [start for start, _ in stages]
    if starts[:1] != [0] or len(set(starts)) < len(starts) or not all(size for _, size in stages):
        problem = "must begin at 0, and give each threshold one batch size above 0"
        raise source.error(key, f"{problem}, got {brief(text)}")
    return stages


def _to_batch_stages(pairs: list[tuple[int, int]]) -> Any:
    """Converts `(first sample, batch size)` pairs to a value for `run.batch_size`."""
    stages = [{"size": size, "until": f"{end} examples"} for (_, size), (end, _) in pairwise(pairs)]
    _, last = pairs[-1]
    return [*stages, {"size": last}] if stages else last


def _read_ramp(source: Source, run: Run.Params) -> None:
    key = "rampup_batch_size"
    start, increment, over = source.get(key, _Ramp)
    final = int(run_facts.build(run).batch_size_at(0))
    count, remainder = divmod(final - start, increment)
    if remainder or not 0 <= count <= _MAX_STAGES:
        raise source.error(
            key,
            f"must reach the batch size ({final}) from {start} in at most {_MAX_STAGES:,} "
            f"whole increments, which {increment} does not. Change one of them",
        )
    source.assume("a release before 0.18, since later ones ignore rampup_batch_size")
    exact = [math.ceil(Fraction(over * stage, count)) for stage in range(1, count + 1)]
    # Megatron divides in floats, so a batch that ends right where a stage starts may miss it.
    starts = [
        begin + (int(begin / (over / count)) < stage) for stage, begin in enumerate(exact, start=1)
    ]
    if starts != exact:
        sizes = range(start, final + 1, increment)
        # Of several stages that start at one sample, only the last is ever used.
        stages = _to_batch_stages(list(dict(zip([0, *starts], sizes, strict=True)).items()))
        staged = Run(batch_size=stages)
        late = [begin for begin, actual in zip(exact, starts, strict=True) if begin != actual]
        if any(staged.consumed(staged.step_at(f"{n} examples"), "examples") == n for n in late):
            run.batch_size = stages
            return
    run.Set(batch_ramp={"start": start, "increment": increment, "over": f"{over} examples"})


def _samples_to_steps(source: Source, run: Run, samples: int) -> int:
    """Converts `--train-samples`. A last partial batch counts only if the batch size varies."""
    if source.has("step_batch_size_schedule"):
        return run.step_at(f"{samples} examples")
    ramp_steps = 0
    if source.has("rampup_batch_size"):
        _, _, over = source.get("rampup_batch_size", _Ramp)
        ramp_steps = _whole_batches(run, min(over, samples)) + 1
    steps = max(ramp_steps, _whole_batches(run, samples))
    if not steps:
        raise source.error("train_samples", f"is {samples}, which is less than one batch. Raise it")
    return steps


def _whole_batches(run: Run, samples: int) -> int:
    return run.step_at(f"{samples + 1} examples") - 1


def _samples_per_iteration(source: Source, run: Run, batch: int | None) -> int | None:
    """Returns `global_batch_size`, by which Megatron multiplies `--lr-decay-iters` and so on."""
    if not source.has("step_batch_size_schedule"):
        if run.batch_changes():
            return int(source.get("global_batch_size", PositiveInt))
        return batch
    # `global_batch_size` must then be absent, so it has its default, whatever the stages' sizes.
    if not source.has("data_parallel_size"):
        raise source.missing(
            "data_parallel_size",
            "is needed, since with step_batch_size_schedule, an iteration of the rate's schedule "
            "is micro_batch_size samples on each replica",
        )
    return int(
        source.get("micro_batch_size", PositiveInt) * source.get("data_parallel_size", PositiveInt)
    )
