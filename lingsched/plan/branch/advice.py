"""Finds the `lingsched branch` command that continues a checkpoint's plan into another run."""

import contextlib
import json
import shlex
import warnings
from collections.abc import Mapping
from typing import Any

from lingsched import units
from lingsched.errors import ConfigError
from lingsched.plan import Plan
from lingsched.plan.branch import branch_plan
from lingsched.plan.branch.new_run import batch_unit
from lingsched.plan.purposes import rate_names
from lingsched.run import Run

_Arguments = dict[str, Any]


def branch_advice(
    old: Plan, source: str | Mapping[str, Any], new: Run, step: int, trainer_length: int | None
) -> str | None:
    """Returns the paragraphs that give the command, or None if no command works.

    Args:
        old: The checkpoint's plan.
        source: A file that holds that plan, or else its config.
        new: The run that the user now wants.
        step: The checkpoint's step.
        trainer_length: The length that the new plan must have for a trainer to accept it, or None.
    """
    if trainer_length is not None and trainer_length <= step:
        return f"The trainer would also stop at step {trainer_length:,}. Raise its length. "
    try:
        start = {"at": step, **_batch_size(old.run, new, step)}
    except ConfigError:
        return None  # The old run cannot count in the new one's unit.
    is_same_length = new.params.length == old.run.params.length
    # After a change of batch size, the new run's number of steps does not count the past correctly.
    counts_steps = "batch_size" not in start or units.unit_of(new.params.length) == "steps"
    total_steps = trainer_length or (new.total_steps if counts_steps else None)
    if _has_decayed_to_zero(old, step):
        # There is nothing left to decay from, so the rate must warm up again.
        start["warmup"] = max(((total_steps or new.total_steps or step) - step) // 10, 1)
    # The first that works is the best. Without an end, `branch` needs a new batch size.
    ends: list[_Arguments] = [{}]
    if not is_same_length:
        ends = [{"extend_to": new.params.length}, {"shorten_to": new.params.length}]
    if total_steps is not None:
        ends += [{"extend_to": total_steps}, {"shorten_to": total_steps}]
        ends.append({"cooldown": total_steps - step})
    remark = ""
    for end_arguments in ends:
        arguments = start | end_arguments
        length = _branched_length(old, arguments)
        if length is not None and trainer_length in (None, length):
            break
        if length is not None and not end_arguments:
            remark = (
                f"It ends after the trainer's {trainer_length:,} updates. To end after "
                f"{new.params.length}, give only --at and --batch-size, and train for {length:,}. "
            )
    else:
        return None
    flags = [word for name, value in arguments.items() for word in (flag_name(name), str(value))]
    file = source if isinstance(source, str) else "/dev/stdin"
    command = shlex.join(["lingsched", "branch", file, *flags, "-o", "branched.yaml"])
    if not isinstance(source, str):
        command = f"printf %s {shlex.quote(json.dumps(source))} | {command}"
    return (
        f"To continue from there, resume with the plan that this writes:\n\n  {command}\n\n{remark}"
    )


def _batch_size(old: Run, new: Run, step: int) -> _Arguments:
    if old.params.batch_size is None or new.params.batch_size is None:
        return {}
    unit = batch_unit(new)
    size = new.batch_size_at(step, unit)
    if size == old.batch_size_at(step, unit):
        return {}
    return {"batch_size": size if unit == "examples" else f"{size} {unit}"}


def _has_decayed_to_zero(plan: Plan, step: int) -> bool:
    return all(plan[name](step) == 0 for name in rate_names(plan))


def _branched_length(old: Plan, arguments: _Arguments) -> int | None:
    """Returns the length of the plan that `branch` writes, or None if it refuses the arguments."""
    with warnings.catch_warnings(), contextlib.suppress(ConfigError):
        warnings.simplefilter("ignore")  # The command itself will print them.
        return branch_plan(old, **arguments).new.total_steps
    return None


def flag_name(argument: str) -> str:
    """Returns the `lingsched branch` flag for an argument of `branch_plan`."""
    return "--" + argument.replace("_", "-")
