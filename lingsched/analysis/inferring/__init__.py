"""Finds the shortest plan that gives every row of a log.

`rows` reads the log under each convention of numbering. `guessing` and `phases` propose `forms`,
`solving` fits their numbers, `roundest` makes those round, and `writing` names the schedules.
`search` takes the shortest plan that `judging` accepts, and `open_points` says what is left open.
If there is none, `lags` looks for a plan that the run trails, and `misses` for the nearest.
"""

from lingsched.analysis.inferring.inferences import Inference, NoPlanError, infer, inference

__all__ = ["Inference", "NoPlanError", "infer", "inference"]
