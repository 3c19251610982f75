"""Training schedules that give the same numbers in Python, NumPy, TensorFlow, JAX and PyTorch."""

from lingsched import _moved
from lingsched.config import load, save
from lingsched.errors import ConfigError
from lingsched.plan import Plan
from lingsched.run import Run

__version__ = "0.1.0"
__all__ = ["ConfigError", "Plan", "Run", "load", "save"]

_moved.install()
