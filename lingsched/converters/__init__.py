"""Converts other libraries' schedules to Params.

Each function takes that library's own names, arguments and defaults, and works without the library
installed. It returns the Params of an ordinary schedule, whose value at each step is the learning
rate that the original applies. `lingsched.converters.mead` also replaces mead's scheduler classes.
"""

from lingsched.converters.deepxde import from_deepxde
from lingsched.converters.keras import from_keras
from lingsched.converters.lingvo import from_lingvo
from lingsched.converters.mead.table import from_mead
from lingsched.converters.optax import from_optax
from lingsched.converters.praxis import from_praxis
from lingsched.converters.torch import from_torch
from lingsched.converters.transformers import from_transformers

__all__ = [
    "from_deepxde",
    "from_keras",
    "from_lingvo",
    "from_mead",
    "from_optax",
    "from_praxis",
    "from_torch",
    "from_transformers",
]
