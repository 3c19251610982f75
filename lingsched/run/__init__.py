"""A run's length and batch sizes, and the clock that converts a schedule's amounts to steps."""

from lingsched.run.batches import BatchRamp, BatchStage
from lingsched.run.clock import Clock
from lingsched.run.facts import Run
from lingsched.run.facts import _Stage as _Stage  # A pickle from 0.1.0 names it here.

__all__ = ["BatchRamp", "BatchStage", "Clock", "Run"]
