"""Facts of the run that a tool's config may lack, and the flag that gives each."""

from lingsched.errors import ConfigError, under
from lingsched.run import Run


def total_steps(run: Run.Params) -> int | None:
    """The run's number of updates, if the user or the reader has set its length."""
    with under("run"):
        return Run.from_params(run).total_steps


def knows_epoch(run: Run.Params) -> bool:
    """Whether the user has said how long an epoch is."""
    return bool(run.steps_per_epoch or run.examples_per_epoch)


def epoch_steps(run: Run.Params) -> int:
    """The updates in an epoch, rounded up. Call it `under` the key that counts epochs."""
    if not knows_epoch(run):
        raise ConfigError(
            "counts epochs, and the file does not say how many steps one has. "
            "Give that with --set run.steps_per_epoch=..."
        )
    return Run.from_params(run).step_at("1 epoch")
