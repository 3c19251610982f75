"""Flax NNX's wrappers around arrays, recognised without importing Flax.

`nnx.Optimizer` gives `init` its weights in `Variable`s, and `update` the bare arrays. It keeps each
array of the optimizer's state in a `Variable` too.
"""

import sys
from typing import Any

import jax


def is_variable(node: Any) -> bool:
    """Whether a node of a tree is one of NNX's wrappers around an array."""
    # Until NNX has been imported, nothing can be of its classes.
    module = sys.modules.get("flax.nnx.variablelib")
    if module is None:
        return False
    # Before Flax 0.11, a tree of weights held a second class in place of `Variable`.
    in_trees = getattr(module, "VariableState", module.Variable)
    return isinstance(node, module.Variable | in_trees)


def has_variables(tree: Any) -> bool:
    """Whether a tree has arrays in NNX's wrappers."""
    return any(is_variable(node) for node in jax.tree.leaves(tree, is_leaf=is_variable))


def unwrapped(tree: Any) -> Any:
    """The tree with each `Variable` replaced by its array."""

    def unwrap(node: Any) -> Any:
        return node[...] if is_variable(node) else node

    return jax.tree.map(unwrap, tree, is_leaf=is_variable)


def wrapped_like(model: Any, arrays: Any) -> Any:
    """The tree of `arrays`, with a new `Variable` wherever the tree `model` has one."""

    def wrap(node: Any, array: Any) -> Any:
        return node.replace(array) if is_variable(node) else array

    return jax.tree.map(wrap, model, arrays, is_leaf=is_variable)
