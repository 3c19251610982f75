"""Trains on several devices or processes, and prints the rate that each replica applied.

Run as `python -m tests.adapters.workers ENGINE [RANK FOLDER]`. An engine yields, for each step, the
rates of the replicas in this process. It imports its framework itself, since devices must be set
up before the framework first uses them.
"""

import json
import os
import sys

import numpy as np

from lingsched import py_utils
from tests.adapters.drivers import Keras, Torch, plan_of, rates
from tests.cases import line, spec
from tests.support import params

# Dev losses by step. Of two workers, the first sees an improvement and the second none. Their mean
# is worse, so the rate halves at step 4.
IMPROVING = {1: 1.0, 4: 0.8}
WORSENING = {1: 1.0, 4: 1.3}
LOSSES_BY_RANK = [IMPROVING, WORSENING]
RATE = spec("Product", schedules=[line((0, 0), (4, 1)), spec("DevBased", window=3)])
STEPS = range(6)
EXPECTED = [0, 0.25, 0.5, 0.75, 0.5, 0.5]


def tensorflow_loop(strategy, schedule, losses, observe):
    """Calls `observe(step, loss)` before each step that has a loss."""
    import tensorflow as tf

    with strategy.scope():
        step = tf.Variable(0, dtype=tf.int64)

    def replica():
        with py_utils.GlobalStepContext(step):
            return schedule.Value()

    run = tf.function(lambda: strategy.run(replica))
    for t in STEPS:
        if t in losses:
            observe(t, losses[t])
        yield [float(rate) for rate in strategy.experimental_local_results(run())]
        step.assign_add(1)


def two_cpus():
    import tensorflow as tf

    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def mirrored():
    strategy = two_cpus()
    s = params(RATE).Instantiate()
    return tensorflow_loop(strategy, s, WORSENING, s.Observe)


def mirrored_keras():
    strategy = two_cpus()
    with strategy.scope():
        # With no momentum and no trust ratio, this is plain SGD.
        section = {"name": "lars", "momentum": 0, "exclude": "w"}
        driver = Keras(plan_of(RATE, section), {"w": [0.0]})
        driver.model.compile(driver.model.optimizer)  # Again, with Keras's defaults: not eager.

    def copies():
        return np.ravel(strategy.experimental_local_results(driver.model.own[0].value))

    for t in STEPS:
        if t in WORSENING:
            driver.observe(WORSENING[t])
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
    strategy = tensorflow_group(rank)
    s = params(RATE).Instantiate()
    return tensorflow_loop(strategy, s, LOSSES_BY_RANK[rank], s.Observe)


def multi_worker_files(rank, folder):
    """Each worker sees a history file of its own, and the first one's decides."""
    strategy = tensorflow_group(rank)
    p = params(RATE)
    p.schedules[1].metric_history.logdir = f"{folder}/{rank}"
    with strategy.scope():
        s = p.Instantiate()
    [(_, tracker)] = s.Trackers()

    def observe(step, loss):
        tracker.history.Append(step, loss)
        s.Refresh()

    losses = WORSENING if rank == 0 else IMPROVING
    return tensorflow_loop(strategy, s, losses, observe)


def sharded(losses=WORSENING, devices=2):
    import jax
    import optax

    jax.config.update("jax_num_cpu_devices", devices)
    from lingsched_jax import optimizers

    plan = plan_of(RATE, {"name": "sgd"})
    tx = optimizers.optimizer(plan)
    mesh = jax.sharding.Mesh(jax.devices(), "x")
    split = jax.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
    weights = jax.jit(lambda: jax.numpy.zeros(2), out_shardings=split)()
    state = jax.jit(tx.init)(weights)

    @jax.jit
    def train(weights, state):
        ones = weights * 0 + 1  # Computed from the weights, so as to be sharded like them.
        change, state = tx.update(ones, state, weights)
        return optax.apply_updates(weights, change), state

    for t in STEPS:
        if t in losses:
            state = optimizers.observe(plan, state, losses[t])
        before = weights
        weights, state = train(weights, state)
        pairs = zip(before.addressable_shards, weights.addressable_shards, strict=True)
        yield [(old.data - new.data).item() for old, new in pairs]


def jax_distributed(rank, folder):
    import jax

    address = "127.0.0.1:7103"
    jax.distributed.initialize(
        coordinator_address=address,
        num_processes=2,
        process_id=rank,
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )
    return sharded(LOSSES_BY_RANK[rank], devices=1)


def torch_distributed(rank, folder, rate=RATE, losses=LOSSES_BY_RANK):
    import torch

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    driver = Torch(plan_of(rate, {"name": "sgd"}), {"w": [0.0]})
    for applied in rates(driver, STEPS, losses[rank]):
        yield [applied]
    torch.distributed.destroy_process_group()


def torch_distributed_files(rank, folder):
    """Another program writes the history, and only the first process can see it so far."""
    history = {"logdir": f"{folder}/{rank}", "jobname": "dev", "metric": "loss"}
    dev_based = spec("DevBased", window=3, metric_history=history)
    if rank == 0:
        os.makedirs(f"{folder}/0/dev")
        with open(f"{folder}/0/dev/loss.history.txt", "w") as file:
            file.write("1 1.0\n4 1.3\n")
    rate = spec("Product", schedules=[line((0, 0), (4, 1)), dev_based])
    return torch_distributed(rank, folder, rate, losses=[{}, {}])


ENGINES = {
    "mirrored": mirrored,
    "mirrored_keras": mirrored_keras,
    "sharded": sharded,
    "multi_worker": multi_worker,
    "multi_worker_files": multi_worker_files,
    "jax_distributed": jax_distributed,
    "torch_distributed": torch_distributed,
    "torch_distributed_files": torch_distributed_files,
}


def main(name, rank=None, folder=None):
    engine = ENGINES[name]
    by_step = engine() if rank is None else engine(int(rank), folder)
    by_replica = zip(*by_step, strict=True)
    # One write, so that the lines of two processes cannot run into each other.
    sys.stdout.write("".join(f"rates {json.dumps(applied)}\n" for applied in by_replica))


if __name__ == "__main__":
    main(*sys.argv[1:])
