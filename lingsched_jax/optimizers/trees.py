"""Trees of weights: the paths of their leaves, and the dtype to compute in."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from lingsched.optim import patterns
from lingsched_jax.optimizers import nnx

Tree = Any

# What JAX calls the array in an NNX `Variable`.
_VALUE = "value"


def paths(weights: Tree) -> list[str]:
    """The path of each weight: what `exclude` and a group's `match` are searched in.

    Give them to `plan.optimizer.table` to see which group takes each weight, and at what rate.

    Args:
        weights: Any tree of arrays, such as Flax's `params` or `nnx.state(model, nnx.Param)`.

    Returns:
        The keys that lead to each leaf, joined by `/`, in the order of `jax.tree.leaves`. An NNX
        `Variable` adds nothing to the path of its array.

    >>> paths({"blocks": [{"bias": 0.0, "kernel": 1.0}], "head": 1.0})
    ['blocks/0/bias', 'blocks/0/kernel', 'head']
    """
    found = []
    for keys, node in jax.tree_util.tree_leaves_with_path(weights, is_leaf=nnx.is_variable):
        # An array is its own only leaf, with no keys. In a `Variable`, the first key is `value`.
        for inner_keys, _ in jax.tree_util.tree_leaves_with_path(node):
            found.append(jax.tree_util.keystr(keys + inner_keys[1:], simple=True, separator="/"))
    return found


def paths_for(exclusion: patterns.Exclusion, weights: Tree, *, warn: bool = False) -> list[str]:
    """`paths`, but with `/value` after each NNX weight that a pattern finds only in that way.

    Version 0.1.0 had that ending on weights in their wrappers, so `bias/value` excluded them in a
    loop of one's own. It excluded nothing under `nnx.Optimizer`, which updates the bare arrays.
    `init` cannot tell the two apart, so it should `warn`.
    """
    plain = paths(weights)
    if not nnx.has_variables(weights):
        return plain
    candidates = [pattern for pattern in exclusion.patterns if not _finds_a_value(pattern, plain)]
    spelled = []
    for path in plain:
        needs_ending = any(_needs_ending(pattern, path) for pattern in candidates)
        spelled.append(f"{path}/{_VALUE}" if needs_ending else path)
    if warn and spelled != plain:
        warnings.warn(
            "exclude has a pattern that relies on /value at the end of a path. Under nnx.Optimizer "
            "or with groups, a path has no such ending: remove it from the pattern.",
            stacklevel=2,
        )
    return spelled


def _finds_a_value(pattern: str, plain: Sequence[str]) -> bool:
    """Whether the pattern is about a layer that is really named `value`, as one in attention is."""
    matches = [patterns.search(pattern, path) for path in plain]
    return any(match and _VALUE in match[0] for match in matches)


def _needs_ending(pattern: str, path: str) -> bool:
    if patterns.search(pattern, path):
        return False
    match = patterns.search(pattern, f"{path}/{_VALUE}")
    # A match in the ending alone says nothing of which weight this is.
    return match is not None and match.start() < len(path)


def shaped_like(tree: Tree, leaves: Iterable[Any]) -> Tree:
    """A tree with the structure of `tree` and these `leaves`."""
    return jax.tree.unflatten(jax.tree.structure(tree), leaves)


def widened(tree: Tree) -> Tree:
    """The tree with each leaf as an array of at least float32."""
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x, jnp.float32)), tree)
