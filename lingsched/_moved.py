"""Keeps the module paths of earlier releases importing, since pickles and checkpoints name them."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "lingsched.analysis.columns": "lingsched.logs.columns",
    "lingsched.analysis.faults": "lingsched.analysis.auditing.faults",
    "lingsched.analysis.fitting": "lingsched.analysis.auditing.fitting",
    "lingsched.analysis.logs": "lingsched.logs.reading",
    "lingsched.backends.tf_variables": "lingsched.dev_metric.tf_variables",
    "lingsched.backends.workers": "lingsched.dev_metric.workers",
    "lingsched.clock": "lingsched.run.clock",
    "lingsched.event_files": "lingsched._io.event_files",
    "lingsched.files": "lingsched._io.files",
    "lingsched.history": "lingsched.dev_metric.records",
    "lingsched.metric_history": "lingsched.dev_metric.metric_history",
    "lingsched.optimizer": "lingsched.optim.section",
    "lingsched.plateau": "lingsched.dev_metric.rule",
    "lingsched.step_context": "lingsched.py_utils",
    "lingsched.storage": "lingsched._io.storage",
    "lingsched.tracker": "lingsched.dev_metric.tracker",
    "lingsched.updates": "lingsched.optim.patterns",
}
"""Each old path, and the module that now holds what it did."""


class _MovedModules:
    """An import hook that answers an old path with the new module itself."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name in MOVED else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        # An import returns whatever `sys.modules` holds once the module has run.
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])


def install() -> None:
    """Makes the old paths importable."""
    sys.meta_path.append(_MovedModules())
