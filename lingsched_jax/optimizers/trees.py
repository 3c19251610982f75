"""Pytrees of weights: the paths of their leaves, their compute dtype, and Flax NNX's wrappers.

`nnx.Optimizer` passes `init` its weights wrapped in `Variable`s, but passes `update` bare arrays.
It also wraps each array of the optimizer's state in a `Variable`.
"""

import sys
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp

from lingsched.errors import ConfigError
from lingsched.optim import patterns

Tree = Any


def paths(weights: Tree) -> list[str]:
    """Returns the path of each weight, which `exclude` and a group's `match` are tested against.

    Pass them to `plan.optimizer.table` to see each weight's group and rate.

    Args:
        weights: Any tree of arrays, such as Flax's `params` or `nnx.state(model, nnx.Param)`.

    Returns:
        The keys that lead to each leaf, joined by `/`, in the order of `jax.tree.leaves`. An NNX
        `Variable` adds nothing to the path of its array.

    >>> paths({"blocks": [{"bias": 0.0, "kernel": 1.0}], "head": 1.0})
    ['blocks/0/bias', 'blocks/0/kernel', 'head']
    """
    found = []
    for keys, node in jax.tree_util.tree_leaves_with_path(weights, is_leaf=_is_variable):
        # An array is its own only leaf, with no keys. In a `Variable`, the first key is `value`.
        for inner_keys, _ in jax.tree_util.tree_leaves_with_path(node):
            found.append(jax.tree_util.keystr(keys + inner_keys[1:], simple=True, separator="/"))
    return found


def reject_value_suffix(exclusion: patterns.Exclusion, weights: Tree) -> None:
    """Raises if a pattern such as `bias/value` expects the key that JAX adds for an NNX `Variable`.

    `paths` omits that key. The warning about unused patterns would miss `norm|bias/value`.
    """
    if not any(map(_is_variable, jax.tree.leaves(weights, is_leaf=_is_variable))):
        return
    weight_paths = paths(weights)
    for pattern in exclusion.patterns:
        matches = {path: patterns.search(pattern, path) for path in weight_paths}
        if any(match and "value" in match[0] for match in matches.values()):
            continue  # The pattern is about a layer named `value`, as in attention.
        for path, match in matches.items():
            suffixed = patterns.search(pattern, f"{path}/value")
            if not match and suffixed and suffixed.start() < len(path):
                raise ConfigError(
                    f"{pattern!r} expects /value after the path {path}, but NNX paths have no such "
                    "suffix. Remove it from the pattern",
                    "exclude",
                )


def unflatten_like(tree: Tree, leaves: Iterable[Any]) -> Tree:
    """Returns a tree with the structure of `tree` and these `leaves`."""
    return jax.tree.unflatten(jax.tree.structure(tree), leaves)


def upcast(tree: Tree) -> Tree:
    """Casts each leaf to an array of at least float32."""
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x, jnp.float32)), tree)


def _is_variable(node: Any) -> bool:
    """Returns whether a node of a tree is one of NNX's wrappers around an array."""
    # Avoids importing Flax: no `Variable` can exist until NNX has been imported.
    module = sys.modules.get("flax.nnx.variablelib")
    if module is None:
        return False
    # Before Flax 0.11, a tree of weights contained `VariableState` instead of `Variable`.
    variable_state = getattr(module, "VariableState", module.Variable)
    return isinstance(node, module.Variable | variable_state)


def unwrap_variables(tree: Any) -> Any:
    """Returns the tree with each `Variable` replaced by its array."""

    def unwrap(node: Any) -> Any:
        return node[...] if _is_variable(node) else node

    return jax.tree.map(unwrap, tree, is_leaf=_is_variable)


def wrap_like(template: Any, arrays: Any) -> Any:
    """Wraps each of `arrays` in a new `Variable` wherever the tree `template` has one."""

    def wrap(node: Any, array: Any) -> Any:
        return node.replace(array) if _is_variable(node) else array

    return jax.tree.map(wrap, template, arrays, is_leaf=_is_variable)
