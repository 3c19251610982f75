"""Says what a plan will do, when a trainer starts and the run's length is first known."""

import logging
import warnings

from lingsched.adapters.trainer_facts import followed
from lingsched.plan import Plan
from lingsched.plan.landmarks import landmarks
from lingsched.plan.lint import lint
from lingsched.plan.purposes import rate_names

_logger = logging.getLogger("lingsched")


def report(plan: Plan) -> None:
    """Logs each schedule's warm-up, peak and end, and warns of each lint finding."""
    # Like Lightning's own messages, these are shown unless the program has configured logging.
    if _logger.level == logging.NOTSET:
        _logger.setLevel(logging.INFO)
    if not _logger.hasHandlers():
        _logger.addHandler(logging.StreamHandler())
    for name in followed(plan):
        _logger.info("lingsched: %s %s", name, _describe(plan, name))
    for finding in lint(plan):
        message = f"{finding.field}: {finding.problem}. {finding.fix} [{finding.code}]"
        warnings.warn(message, stacklevel=2)


def _describe(plan: Plan, name: str) -> str:
    summary = landmarks(plan[name], plan.total_steps)
    text = f"starts at its peak of {summary.peak:.4g}"
    if summary.peak_step > 0:
        rise = "warms up" if name in rate_names(plan) else "rises"
        text = (
            f"{rise} from {summary.first:.4g} to its peak of {summary.peak:.4g} "
            f"at step {summary.peak_step:,}"
        )
    verb = "is" if plan.total_steps is None else "ends at"
    text += f", and {verb} {summary.last:.4g} at step {summary.steps - 1:,}"
    if any(plan[name].Trackers()):
        text += ", before any further drop of its DevBased"
    return text
