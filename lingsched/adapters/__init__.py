"""Schedules and plans inside Keras and PyTorch.

Import the adapter for your framework: `lingsched.adapters.keras` or `lingsched.adapters.torch`.
For JAX, see `lingsched_jax.optimizers`.
"""

# Importing an adapter loads its framework, so neither is imported here.
__all__: list[str] = []
