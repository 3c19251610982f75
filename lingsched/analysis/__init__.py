"""Questions about a plan, answered as data. The command line prints the answers."""

from lingsched.analysis.auditing import Audit, audit
from lingsched.analysis.auditing.inferring import Inference, NoPlanError, infer, inference
from lingsched.analysis.catalogue import describe
from lingsched.analysis.differences import Diff, diff
from lingsched.analysis.equality import Equality, equality
from lingsched.analysis.frameworks import values
from lingsched.analysis.groups import OptimizerOutline, outline_optimizer
from lingsched.analysis.landmarks import Landmarks, landmarks
from lingsched.analysis.lint import Finding, lint
from lingsched.analysis.plots import plot
from lingsched.logs import Log, read_log

__all__ = [
    "Audit",
    "Diff",
    "Equality",
    "Finding",
    "Inference",
    "Landmarks",
    "Log",
    "NoPlanError",
    "OptimizerOutline",
    "audit",
    "describe",
    "diff",
    "equality",
    "infer",
    "inference",
    "landmarks",
    "lint",
    "outline_optimizer",
    "plot",
    "read_log",
    "values",
]
