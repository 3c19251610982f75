"""Other libraries' descriptions of a schedule, as Params. None needs that library installed."""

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
