"""Queries on a plan's `run` section, which the user and the reader fill in between them."""

from lingsched.config.tools.common.questions import Question
from lingsched.errors import UNKNOWN, error_path
from lingsched.run import Run


def build(run: Run.Params) -> Run:
    """Returns the `Run` with the facts that are set so far. An error's path starts with `run`."""
    with error_path("run"):
        return Run.from_params(run)


def total_steps(run: Run.Params) -> int | None:
    """Returns the run's number of updates, or None if its length is not set yet."""
    return build(run).total_steps


def has_epoch_length(run: Run.Params) -> bool:
    """Whether the length of an epoch is set, in steps or in examples."""
    return bool(run.steps_per_epoch or run.examples_per_epoch)


def steps_per_epoch(run: Run.Params) -> int:
    """Returns the updates in an epoch, rounded up. Call it in the epoch key's `error_path`."""
    if not has_epoch_length(run):
        raise missing_epoch_length()
    return Run.from_params(run).step_at("1 epoch")


def uncountable_epoch(problem: str, path: str = "") -> Question:
    """Returns the error that asks for `steps_per_epoch` in place of `examples_per_epoch`."""
    problem += ", so the number of examples does not determine how many updates an epoch has"
    return Question(
        problem, path, {"run.steps_per_epoch": UNKNOWN, "run.examples_per_epoch": "null"}
    )


def missing_epoch_length(problem: str = "counts epochs", path: str = "") -> Question:
    """Returns the error that asks for `steps_per_epoch`. Raise it in a key's `error_path`."""
    problem += ", and the file does not say how many updates an epoch has"
    return Question(problem, path, {"run.steps_per_epoch": UNKNOWN})
