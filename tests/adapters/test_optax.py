"""What is particular to optax."""

import numpy as np
import pytest

from lingsched import ConfigError
from tests.cases import line
from tests.support import build, params

jax = pytest.importorskip("jax")
optax = pytest.importorskip("optax")
optimizers = pytest.importorskip("lingsched_jax.optimizers")

FALLING = params(line((0, 1), (10, 0))).Instantiate()


def test_applied_is_the_rate_that_the_last_update_used():
    tx = optax.chain(optax.clip(9), optimizers.scheduled(optax.sgd, learning_rate=FALLING))
    state = tx.init(0.0)
    for expected in (1, 0.9):
        change, state = tx.update(1.0, state)
        applied = optimizers.applied(state)["learning_rate"]
        assert -change == applied
        assert applied == pytest.approx(expected)


def test_observe_is_pure_and_compiles():
    schedule = build("DevBased", window=0)
    tx = optimizers.scheduled(optax.sgd, learning_rate=schedule)
    before = tx.init(0.0)
    after = jax.jit(lambda state, metric: optimizers.observe(schedule, state, metric))(before, 1.0)
    change_before, _ = tx.update(1.0, before)
    change_after, _ = tx.update(1.0, after)
    assert change_before == -1
    assert change_after == -0.5  # With a window of 0, every evaluation halves the rate.
    assert schedule(0) == 1


def test_exclusion_is_by_path_in_any_tree():
    weights = {"layer_norm": {"gamma": 2.0}, "layers": [(2.0, 2.0)]}
    tx = optimizers.lars(FALLING, exclude=["layer_norm/gamma", "layers/0/1"])
    change, _ = tx.update(jax.tree.map(np.ones_like, weights), tx.init(weights), weights)
    # Only the second weight has a trust ratio, of 0.001 * 2 / 1.
    assert jax.tree.leaves(change) == pytest.approx([-1, -0.002, -1])


def test_mistakes_are_named():
    with pytest.raises(ConfigError, match="need the weights"):
        optimizers.lamb().update(1.0, optimizers.lamb().init(1.0))
    with pytest.raises(ConfigError, match="must come from scheduled"):
        optimizers.applied(optax.sgd(FALLING).init(1.0))
    with pytest.raises(ConfigError, match="beta2 must be at least 0 and below 1, got 1"):
        optimizers.lamb(beta2=1)


def test_a_history_file_that_would_be_ignored_warns(tmp_path):
    watching = build("DevBased", metric_history={"logdir": str(tmp_path)})
    with pytest.warns(UserWarning, match="history file is not read"):
        optimizers.scheduled(optax.sgd, learning_rate=watching)
