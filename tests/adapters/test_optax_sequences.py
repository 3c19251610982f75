"""However a run in optax is interrupted, copied or saved, it ends on the same weights."""

import copy
import pickle

import numpy as np
import pytest

from tests.adapters.optax_reference import (
    FALLING,
    Loop,
    Recipe,
    assert_moved_alike,
    falling,
    plan,
    random_arrays,
)

jax = pytest.importorskip("jax")
optax = pytest.importorskip("optax")
optimizers = pytest.importorskip("lingsched_jax.optimizers")
serialization = pytest.importorskip("flax.serialization")
orbax = pytest.importorskip("orbax.checkpoint")

SHAPES = {"blocks/0/kernel": (2, 3), "blocks/1/kernel": (3, 2), "embed": (4,), "head/bias": (2,)}
WATCHING = {"cls": "Product", "schedules": [FALLING, {"cls": "DevBased", "window": 0}]}


def watching(loop):
    return falling(loop.step) * loop.factor


def without_groups(name, **fields):
    """A plan, and the recipe of each weight under it."""
    section = {"name": name, "weight_decay": 0.1, "exclude": "bias", **fields}
    momentum = fields.get("momentum", 0)
    recipes = dict.fromkeys(SHAPES, Recipe(name, watching, decay=0.1, momentum=momentum))
    recipes["head/bias"] = Recipe(name, watching, momentum=momentum, trusts=False)
    return plan(section, learning_rate=WATCHING), recipes


def with_groups(**fields):
    """The same, where only a group follows the DevBased."""
    groups = [
        {"match": "embed", "name": "sgd", "momentum": 0.8, "lr_scale": 3, "weight_decay": 0},
        {"match": r"blocks/(\d+)", "name": "lamb", "layer_decay": 0.5, "learning_rate": "body"},
    ]
    section = {"name": "adamw", "weight_decay": 0.1, "groups": groups, **fields}
    recipes = {
        "blocks/0/kernel": Recipe("lamb", lambda loop: 0.5 * watching(loop), decay=0.1),
        "blocks/1/kernel": Recipe("lamb", watching, decay=0.1),
        "embed": Recipe("sgd", lambda loop: 3 * falling(loop.step), momentum=0.8),
        "head/bias": Recipe("adamw", lambda loop: falling(loop.step), decay=0.1),
    }
    return plan(section, learning_rate=FALLING, body=WATCHING), recipes


CASES = {
    "sgd": lambda: without_groups("sgd", momentum=0.9, clip_norm=2),
    "adamw": lambda: without_groups("adamw", accumulate=3),
    "lamb": lambda: without_groups("lamb"),
    "groups": with_groups,
    "groups-accumulated": lambda: with_groups(clip_norm=1, accumulate=2),
}


# Each route takes the training state, a freshly initialized state, and an unused path.
def by_deepcopy(run, fresh, path):
    return copy.deepcopy(run)


def by_pickle(run, fresh, path):
    return pickle.loads(pickle.dumps(run))


def by_pickled_leaves(run, fresh, path):
    stored = pickle.dumps(jax.tree.leaves(run))
    return jax.tree.unflatten(jax.tree.structure(fresh), pickle.loads(stored))


def by_flax(run, fresh, path):
    return serialization.from_bytes(fresh, serialization.to_bytes(run))


def by_orbax(run, fresh, path):
    with orbax.StandardCheckpointer() as checkpointer:
        checkpointer.save(path, run)
        checkpointer.wait_until_finished()
        return checkpointer.restore(path, fresh)


ROUTES = [by_deepcopy, by_pickle, by_pickled_leaves, by_flax, by_orbax]
EVENTS = ["update"] * 14 + ["overflow"] * 3 + ["evaluation"] * 4 + ROUTES


@pytest.mark.parametrize("case", CASES)
def test_any_sequence_of_events_ends_on_the_weights_of_a_plain_loop(case, tmp_path):
    p, recipes = CASES[case]()
    tx = optax.apply_if_finite(optimizers.optimizer(p), max_consecutive_errors=len(EVENTS))

    @jax.jit
    def train(run, gradients):
        change, state = tx.update(gradients, run["state"], run["weights"])
        return {"weights": optax.apply_updates(run["weights"], change), "state": state}

    for seed in range(3):
        rng = np.random.default_rng([seed, list(CASES).index(case)])
        start = random_arrays(rng, SHAPES)
        loop = Loop(start, recipes, p.optimizer.clip_norm, p.optimizer.accumulate)
        fresh = {"weights": jax.device_put(start), "state": tx.init(start)}
        # Orbax gives arrays that are bound to a device, and a mix would compile again.
        device = jax.devices()[0]
        run = fresh
        for index in rng.permutation(len(EVENTS)):
            event = EVENTS[index]
            gradients = random_arrays(rng, SHAPES)
            if event == "update":
                run = train(jax.device_put(run, device), gradients)
                loop.batch(gradients)
            elif event == "overflow":
                gradients["embed"][0] = np.inf
                run = train(jax.device_put(run, device), gradients)
            elif event == "evaluation":
                run = {**run, "state": optimizers.observe(p, run["state"], rng.random())}
                loop.evaluate()
            else:
                run = event(run, fresh, tmp_path / str(seed))
        assert_moved_alike(start, run["weights"], loop.weights)
