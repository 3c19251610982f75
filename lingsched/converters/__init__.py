"""Other libraries' descriptions of a schedule, as Params.

Each function takes that library's own names, arguments and defaults, and needs none of it
installed. The Params are those of ordinary schedules, whose value at each step is the rate that the
original applies. `lingsched.converters.mead` also stands in for mead's scheduler classes.
"""

from lingsched.converters.deepxde import from_deepxde
from lingsched.converters.keras import from_keras
from lingsched.converters.mead.table import from_mead
from lingsched.converters.optax import from_optax
from lingsched.converters.torch import from_torch
from lingsched.converters.transformers import from_transformers

__all__ = [
    "from_deepxde",
    "from_keras",
    "from_mead",
    "from_optax",
    "from_torch",
    "from_transformers",
]
