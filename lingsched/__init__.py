"""Training schedules that give the same numbers in Python, NumPy, TensorFlow, JAX and PyTorch.

`lingsched.schedule` has the schedules, and `load` reads a plan of them from a config.

>>> from lingsched import Run, schedule
>>> p = schedule.WarmupCosineDecay.Params().Set(peak=3e-4, warmup="10%")
>>> p.Instantiate(run=Run(length=1000))(100)
0.0003
"""

from lingsched import _moved
from lingsched.config import from_dict, load, save, to_dict
from lingsched.errors import ConfigError
from lingsched.plan import Plan
from lingsched.run import Run
from lingsched.schedule import BaseSchedule

__version__ = "0.3.0"
__all__ = ["ConfigError", "Plan", "Run", "from_dict", "load", "save", "to_dict"]


def _display_in_notebook(self: Plan | BaseSchedule) -> str:
    # Imported on first use, since it needs NumPy, which `import lingsched` does not load.
    from lingsched.analysis import notebook

    return notebook.display(self)


# Drawing builds on schedules and plans, so they get their display here, above both.
Plan._repr_html_ = _display_in_notebook  # type: ignore[attr-defined]
BaseSchedule._repr_html_ = _display_in_notebook  # type: ignore[attr-defined]

_moved.install()
