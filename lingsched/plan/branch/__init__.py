"""A new plan with the past of an old one.

`new_run` makes its `run`, `futures` decides what each schedule does from the branch on, `spellings`
writes that as plainly as it can, and `comparing` checks each spelling and, at last, the past.
"""

from lingsched.plan.branch.plans import branch

__all__ = ["branch"]
