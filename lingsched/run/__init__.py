"""The facts of a run, and the clock that turns a schedule's amounts into its steps."""

from lingsched.run.batches import BatchRamp, BatchStage
from lingsched.run.clock import Clock
from lingsched.run.facts import Run
from lingsched.run.facts import _Stage as _Stage  # A pickle from 0.1.0 names it here.

__all__ = ["BatchRamp", "BatchStage", "Clock", "Run"]
