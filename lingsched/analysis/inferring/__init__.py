"""Finds the shortest plan that matches every row of a log.

`api` runs these stages, and `search` loops over stages 2 to 5:

1. `rows` maps the log's rows to plan steps, once for each logging convention.
2. `initial_guesses` and `phases` propose trials. A trial is a formula from `forms`, with values
   for its parameters.
3. `fitting` fits the parameters until every row is within its tolerance.
4. `round_parameters` replaces the fitted values with the roundest that still match.
5. `scoring` ranks the trial by its length in digits. `to_plan` converts it to a plan, and
   validates that with the audit.
6. `ambiguity` reports what the log does not determine about the best plan.

If no plan matches, `search` falls back to a plan that the run lags behind, or else to the closest
mismatch.
"""

from lingsched.analysis.inferring.api import Inference, NoPlanError, infer, inference

__all__ = ["Inference", "NoPlanError", "infer", "inference"]
