"""Muon's direction, with the meaning that it has in every framework."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from lingsched.backends import Array
from lingsched.errors import ConfigError
from lingsched_jax.optimizers.trees import Tree


def require_support() -> None:
    """Raises a `ConfigError` if the optax that is installed has no Muon."""
    if not hasattr(optax.contrib, "muon"):
        raise ConfigError(
            f"is muon, which optax {optax.__version__} does not have. "
            "Install optax 0.2.5 or later, or choose another optimizer",
            "name",
        )


def direction(momentum: Array, nesterov: bool) -> Any:
    """The transformation from the gradients of matrices to their orthogonalised momentum.

    The momentum is kept here. That of optax has a bias correction, which PyTorch's has not, and
    which is wrong for a momentum that follows a schedule.
    """

    def init(params: Tree) -> Any:
        return optax.TraceState(jax.tree.map(jnp.zeros_like, params))

    def blend(buffer: Array, gradient: Array) -> Array:
        return momentum * buffer + (1 - momentum) * gradient

    def update(gradients: Tree, state: Any, params: Tree = None) -> tuple[Tree, Any]:
        buffers = jax.tree.map(blend, state.trace, gradients)
        directions = jax.tree.map(blend, buffers, gradients) if nesterov else buffers
        return jax.tree.map(jax.jit(_orthogonalised), directions), optax.TraceState(buffers)

    return optax.GradientTransformation(init, update)


def _orthogonalised(matrix: Array) -> Array:
    """Five Newton-Schulz steps, times `sqrt(max(1, fan_out / fan_in))` for a shape of (in, out)."""
    # optax does not export the steps alone. They are all that is left of its Muon when that has no
    # momentum and no decay, and a rate of -1 to undo its change of sign.
    bare = optax.contrib.muon(learning_rate=-1.0, ns_steps=5, beta=0.0, nesterov=False)
    result, _ = bare.update(matrix, bare.init(matrix), matrix)
    return result
