"""Analyses of plans and runs, which return data. The command line prints the same results."""

import importlib
from typing import TYPE_CHECKING

from lingsched.analysis.catalogue import describe
from lingsched.analysis.frameworks import Equality, equality, values
from lingsched.plan.diff import Diff, diff
from lingsched.plan.groups import OptimizerOutline, outline_optimizer
from lingsched.plan.landmarks import Landmarks, landmarks
from lingsched.plan.lint import Finding, lint

# Names that only some commands need are imported on first use, so that the others start sooner.
# None may also be a submodule's name, since importing that submodule would shadow it.
_LAZY_IMPORTS = {
    "Audit": "lingsched.analysis.auditing.verdict",
    "audit": "lingsched.analysis.explaining",
    "Inference": "lingsched.analysis.inferring",
    "NoPlanError": "lingsched.analysis.inferring",
    "infer": "lingsched.analysis.inferring",
    "inference": "lingsched.analysis.inferring",
    "branch": "lingsched.plan.branch",
    "plot": "lingsched.analysis.plots",
    "Log": "lingsched.logs",
    "read_log": "lingsched.logs",
}

if TYPE_CHECKING:
    from lingsched.analysis.auditing.verdict import Audit
    from lingsched.analysis.explaining import audit
    from lingsched.analysis.inferring import Inference, NoPlanError, infer, inference
    from lingsched.analysis.plots import plot
    from lingsched.logs import Log, read_log
    from lingsched.plan.branch import branch
else:
    # Hidden from type checkers, which would otherwise accept any misspelt name.
    def __getattr__(name: str) -> object:
        if name not in _LAZY_IMPORTS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_LAZY_IMPORTS[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY_IMPORTS})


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
    "branch",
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
