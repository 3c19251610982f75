"""The JAX side of lingsched, under the names of `lingvo.jax`.

Import `lingsched_jax.schedules` for the schedules, and `lingsched_jax.optimizers` for the optax
transformations.
"""

# Importing `optimizers` loads JAX, so the modules are left for the user to import.
__all__: list[str] = []
