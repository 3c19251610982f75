"""Schedules and plans inside Keras, PyTorch and their trainers.

Import the adapter for your framework: `lingsched.adapters.keras` or `lingsched.adapters.torch`.
For a trainer, import `lingsched.adapters.transformers` or `lingsched.adapters.lightning`.
For a script that runs DeepSpeed itself, import `lingsched.adapters.deepspeed`.
For a real Lingvo task, import `lingsched.adapters.lingvo`. For JAX, see `lingsched_jax.optimizers`.
"""

# Importing an adapter loads its framework, so none is imported here.
__all__: list[str] = []
