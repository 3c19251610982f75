"""The batch sizes and the length of a run of Megatron-LM, and what its scheduler counts by."""

import math
import re
from fractions import Fraction
from itertools import pairwise
from typing import Any, NamedTuple

from lingsched import limits
from lingsched.config.tools.counts import Size
from lingsched.config.tools.source import Source
from lingsched.errors import brief, under
from lingsched.run import Run

_MOST_STAGES = limits.PARTS // 10
_AMOUNT = r"(\d{1,19}\.?\d{0,19}(?:E[+-]?\d)?)([KMBT]?)"
_STAGE = re.compile(f"{_AMOUNT}:{_AMOUNT}", re.ASCII)
_SCALES = {"": 1, "K": 10**3, "M": 10**6, "B": 10**9, "T": 10**12}

_Ramp = tuple[Size, Size, Size]


class Timeline(NamedTuple):
    """How the flags measure a run.

    Attributes:
        counted: `iters` or `samples`, as the names of the flags end.
        length: `--train-iters` or `--train-samples`.
        samples: The samples that one of those stands for, if that is known.
        batch: The batch size, if it is known and never changes.
        is_steady: Whether the batch size never changes.
    """

    counted: str
    length: int
    samples: int | None
    batch: int | None
    is_steady: bool


def read(source: Source, run: Run.Params) -> Timeline:
    """Fills in the facts of the run that the user has not given."""
    by_samples = source.has("train_samples")
    if by_samples and source.has("train_iters"):
        raise source.error(
            "train_samples",
            "is set as well as train_iters, which Megatron-LM refuses. "
            "Drop one, as with --set source.train_samples=null",
        )
    counted = "samples" if by_samples else "iters"
    _read_batches(source, run, by_samples=by_samples)
    with under("run"):
        facts = Run.from_params(run)
        is_steady = not facts.batch_changes()
        batch = int(facts.batch_size_at(0)) if run.batch_size and is_steady else None
        given = facts.total_steps
        if given is not None and by_samples:
            given = int(facts.consumed(given, "examples"))
    if given is not None:
        source.ignore(f"train_{counted}")
        length = given
    else:
        length = source.get(f"train_{counted}", Size)
        run.length = _updates(source, facts, length) if by_samples else length
    samples = 1 if by_samples else _samples_per_iteration(source, facts, batch)
    return Timeline(counted, length, samples, batch, is_steady)


def _if_readable(source: Source, key: str) -> int | None:
    """A fact that the rate does not depend on, so that an unknown value is no fault."""
    return source.find(key, Size) if isinstance(source.peek(key), int | None) else None


def _read_batches(source: Source, run: Run.Params, *, by_samples: bool) -> None:
    run.tokens_per_example = run.tokens_per_example or _if_readable(source, "seq_length")
    if run.batch_size:
        source.ignore("step_batch_size_schedule")
    elif source.has("step_batch_size_schedule"):
        run.batch_size = _stages(_listed_batches(source))
    elif by_samples:
        run.batch_size = source.get("global_batch_size", Size)
    else:
        run.batch_size = _if_readable(source, "global_batch_size")
    if source.find("decrease_batch_size_if_needed", bool):
        source.assume("the devices divide the batch size, so it is not decreased")
    if source.has("rampup_batch_size") and not run.batch_ramp:
        if not by_samples or isinstance(run.batch_size, list):
            raise source.error(
                "rampup_batch_size",
                "works only with train_samples and one global_batch_size. Releases before 0.18 "
                "refuse anything else, and later ones ignore it. "
                "Add --set source.rampup_batch_size=null",
            )
        _read_ramp(source, run)


def _listed_batches(source: Source) -> list[tuple[int, int]]:
    """Each batch size of `--step-batch-size-schedule`, after the sample from which it holds."""
    key = "step_batch_size_schedule"
    written = source.find(key, str | list[str])
    if source.has("global_batch_size"):
        raise source.error(
            key,
            "is set as well as global_batch_size, which Megatron-LM refuses. "
            "Drop one, as with --set source.global_batch_size=null",
        )
    text = written if isinstance(written, str) else " ".join(written)
    entries = text.upper().replace(",", " ").split()
    if len(entries) > _MOST_STAGES:
        raise source.error(key, f"has more than {_MOST_STAGES:,} stages. Give it fewer")
    tokens = source.find("seq_length", Size) or 1
    listed = []
    for entry in entries:
        match = _STAGE.fullmatch(entry)
        if match is None:
            raise source.error(key, f"must be such as '0:768 250B:1536', got {brief(entry)} in it")
        threshold = int(float(match[1]) * _SCALES[match[2]])
        listed.append((threshold // tokens, int(float(match[3]) * _SCALES[match[4]])))
    listed.sort()
    starts = [start for start, _ in listed]
    if starts[:1] != [0] or len(set(starts)) < len(starts) or not all(size for _, size in listed):
        problem = "must begin at 0, and give each place one batch size above 0"
        raise source.error(key, f"{problem}, got {brief(text)}")
    return listed


def _stages(listed: list[tuple[int, int]]) -> Any:
    """As `run.batch_size` has them."""
    stages = [
        {"size": size, "until": f"{end} examples"} for (_, size), (end, _) in pairwise(listed)
    ]
    _, last = listed[-1]
    return [*stages, {"size": last}] if stages else last


def _read_ramp(source: Source, run: Run.Params) -> None:
    key = "rampup_batch_size"
    start, increment, over = source.get(key, _Ramp)
    with under("run"):
        top = int(Run.from_params(run).batch_size_at(0))
    count, remainder = divmod(top - start, increment)
    if remainder or not 0 <= count <= _MOST_STAGES:
        raise source.error(
            key,
            f"must reach the batch size ({top}) from {start} in at most {_MOST_STAGES:,} "
            f"whole increments, which {increment} does not. Change one of them",
        )
    source.assume("a release before 0.18, since later ones ignore rampup_batch_size")
    exact = [math.ceil(Fraction(over * stage, count)) for stage in range(1, count + 1)]
    # Megatron divides in floats, so a batch that ends right where a stage starts may miss it.
    starts = [
        begin + (int(begin / (over / count)) < stage) for stage, begin in enumerate(exact, start=1)
    ]
    if starts != exact:
        sizes = range(start, top + 1, increment)
        # Of several stages that start at one sample, only the last is ever used.
        stages = _stages(list(dict(zip([0, *starts], sizes, strict=True)).items()))
        staged = Run(batch_size=stages)
        late = [begin for begin, actual in zip(exact, starts, strict=True) if begin != actual]
        if any(staged.consumed(staged.step_at(f"{n} examples"), "examples") == n for n in late):
            run.batch_size = stages
            return
    run.Set(batch_ramp={"start": start, "increment": increment, "over": f"{over} examples"})


def _updates(source: Source, run: Run, samples: int) -> int:
    """`--train-samples` in steps. A last batch that is not full counts only while sizes change."""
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
    """What Megatron multiplies a flag such as `--lr-decay-iters` by: its `global_batch_size`."""
    if not source.has("step_batch_size_schedule"):
        if run.batch_changes():
            return int(source.get("global_batch_size", Size))
        return batch
    # That flag must then be absent, so it has its default, whatever the listed batch sizes are.
    if not source.has("data_parallel_size"):
        raise source.missing(
            "data_parallel_size",
            "is needed, since with step_batch_size_schedule, an iteration of the rate's schedule "
            "is micro_batch_size samples on each replica",
        )
    return int(source.get("micro_batch_size", Size) * source.get("data_parallel_size", Size))
