"""Aliases for the module paths of earlier releases that their pickles and checkpoints name."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "lingsched.adapters.torch.driver": "lingsched.adapters.torch.migration",
    "lingsched.adapters.torch.guard": "lingsched.adapters.torch.migration",
    "lingsched.adapters.torch.links": "lingsched.adapters.torch.migration",
    "lingsched.adapters.torch.loads": "lingsched.adapters.torch.migration",
    "lingsched.metric_history": "lingsched.dev_metric.metric_history",
    "lingsched.optimizer": "lingsched.optim.section",
    "lingsched.plateau": "lingsched.dev_metric.rule",
    "lingsched.updates": "lingsched.optim.patterns",
}
"""Each old path, and the module that now has its classes."""


class _MovedModules:
    """An import hook that resolves an old path to the new module."""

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
