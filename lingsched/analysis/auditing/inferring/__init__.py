"""Finds the shortest plan that gives every row of a log.

`rows` reads the log under each convention of numbering. `guessing` and `phases` propose `forms`,
`solving` fits their numbers, `roundest` makes those round, and `writing` names the schedules.
`search` takes the shortest plan that the audit accepts, and `open_points` says what is left open.
"""

from lingsched.analysis.auditing.inferring.search import Inference, NoPlanError, infer, inference

__all__ = ["Inference", "NoPlanError", "infer", "inference"]
