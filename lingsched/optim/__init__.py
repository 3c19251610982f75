"""The framework-independent description of a plan's optimizer.

`Optimizer` holds the settings. `lingsched.adapters.keras`, `lingsched.adapters.torch` and
`lingsched_jax.optimizers` each have an `optimizer(plan)`, which builds the framework's optimizer
from them.
"""

from lingsched.optim.groups import Assignment, Group
from lingsched.optim.section import Optimizer

__all__ = ["Assignment", "Group", "Optimizer"]
