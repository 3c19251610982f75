"""Trains on several devices or processes, and prints the rate that each replica applied.

Run as `python -m tests.adapters.workers ENGINE [RANK FOLDER]`.
"""

import json
import os
import sys

import numpy as np

from tests.adapters.drivers import plan_of
from tests.cases import line, spec
from tests.support import params

# Alone, the first worker would see an improvement and the second none. Their mean is worse.
DEV_LOSSES = [{1: 1.0, 4: 0.8}, {1: 1.0, 4: 1.3}]
RATE = spec("Product", schedules=[line((0, 0), (4, 1)), spec("DevBased", window=3)])
STEPS = range(6)
EXPECTED = [0, 0.25, 0.5, 0.75, 0.5, 0.5]


def tensorflow_loop(strategy, schedule, evaluate):
    import tensorflow as tf

    from lingsched import py_utils

    with strategy.scope():
        step = tf.Variable(0, dtype=tf.int64)

    def replica():
        with py_utils.GlobalStepContext(step):
            return schedule.Value()

    run = tf.function(lambda: strategy.run(replica))
    for t in STEPS:
        evaluate(t)
        yield [float(rate) for rate in strategy.experimental_local_results(run())]
        step.assign_add(1)


def two_cpus():
    import tensorflow as tf

    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def mirrored():
    strategy, s = two_cpus(), params(RATE).Instantiate()
    return tensorflow_loop(strategy, s, lambda t: t in (1, 4) and s.Observe(t, DEV_LOSSES[1][t]))


def mirrored_keras():
    strategy = two_cpus()
    from tests.adapters.drivers import Keras

    with strategy.scope():
        section = {"name": "lars", "momentum": 0, "exclude": "w"}
        driver = Keras(plan_of(RATE, section), {"w": [0.0]})
        driver.model.compile(driver.model.optimizer)

    def copies():
        return np.ravel(strategy.experimental_local_results(driver.model.own[0].value))

    for t in STEPS:
        if t in DEV_LOSSES[1]:
            driver.observe(DEV_LOSSES[1][t])
        before = copies()
        driver.model.fit(np.full((2, 1), 0.5, "float32"), verbose=0)  # Replicas' gradients add up.
        yield (before - copies()).tolist()


def tensorflow_group(rank):
    cluster = {"worker": ["127.0.0.1:7101", "127.0.0.1:7102"]}
    task = {"type": "worker", "index": rank}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})
    import tensorflow as tf

    return tf.distribute.MultiWorkerMirroredStrategy()


def multi_worker(rank, folder):
    strategy, s = tensorflow_group(rank), params(RATE).Instantiate()
    return tensorflow_loop(strategy, s, lambda t: t in (1, 4) and s.Observe(t, DEV_LOSSES[rank][t]))


def multi_worker_files(rank, folder):
    """Each worker sees a history file of its own, and the first one's decides."""
    strategy, p = tensorflow_group(rank), params(RATE)
    p.schedules[1].metric_history.logdir = f"{folder}/{rank}"
    with strategy.scope():
        s = p.Instantiate()
    [(_, tracker)] = s.Trackers()

    def evaluate(t):
        if t in (1, 4):
            tracker.history.Append(t, DEV_LOSSES[1 - rank][t])
            s.Refresh()

    return tensorflow_loop(strategy, s, evaluate)


def sharded(losses=DEV_LOSSES[1], devices=2):
    import jax
    import optax

    jax.config.update("jax_num_cpu_devices", devices)
    from lingsched_jax import optimizers

    plan = plan_of(RATE, {"name": "sgd"})
    tx, mesh = optimizers.optimizer(plan), jax.sharding.Mesh(jax.devices(), "x")
    split = jax.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
    weights = jax.jit(lambda: jax.numpy.zeros(2), out_shardings=split)()
    state = jax.jit(tx.init)(weights)

    @jax.jit
    def train(weights, state):
        change, state = tx.update(weights * 0 + 1, state, weights)
        return optax.apply_updates(weights, change), state

    for t in STEPS:
        state = optimizers.observe(plan, state, losses[t]) if t in losses else state
        before, (weights, state) = weights, train(weights, state)
        pairs = zip(before.addressable_shards, weights.addressable_shards, strict=True)
        yield [(old.data - new.data).item() for old, new in pairs]


def jax_distributed(rank, folder):
    import jax

    address = "127.0.0.1:7103"
    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    return sharded(DEV_LOSSES[rank], devices=1)


def torch_distributed(rank, folder):
    import torch

    from tests.adapters.drivers import Torch, rates

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    driver = Torch(plan_of(RATE, {"name": "sgd"}), {"w": [0.0]})
    yield from ([rate] for rate in rates(driver, STEPS, DEV_LOSSES[rank]))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    engine, *place = sys.argv[1:]
    found = list(globals()[engine](*([int(place[0]), place[1]] if place else [])))
    sys.stdout.write("".join(f"rates {json.dumps(own)}\n" for own in zip(*found, strict=True)))
