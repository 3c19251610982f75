"""The cluster whose size some of Lingvo's schedules scale by."""

import sys
from contextvars import ContextVar
from typing import Any, Literal

from lingsched.errors import ConfigError
from lingsched.hyperparams import InstantiableParams, TypedParams, checking, field

__all__ = ["Cluster", "Current", "ForTestingWorker"]

# Each entered cluster, with the cluster of real Lingvo that was innermost at that time, or None.
_entered: ContextVar[tuple[tuple["Cluster", Any], ...]] = ContextVar("clusters", default=())


class Worker(TypedParams):
    """The job that trains."""

    replicas: int = field(1, ge=0, doc="The number of machines.")
    gpus_per_replica: int = field(0, ge=0, doc="GPUs in each.")
    tpus_per_replica: int = field(0, ge=0, doc="TPU cores in each.")
    cpus_per_replica: int = field(1, ge=0, doc="CPU devices in each, used without GPUs or TPUs.")
    devices_per_split: int = field(1, ge=1, doc="Devices that hold one copy of the model.")


class Cluster:
    """A description of the devices that train. It starts nothing, and places nothing on them.

    Inside `with cluster:` it is the `Current` one, in that thread or asyncio task. A schedule that
    leaves `num_splits` or `num_replicas` to the cluster reads it once, at `Instantiate`.

    >>> p = Cluster.Params().Set(mode="sync")
    >>> p.worker.gpus_per_replica = 8
    >>> with p.Instantiate():
    ...     Current().num_splits_per_client
    8

    Args:
        params: A `Cluster.Params`.

    Attributes:
        params: A validated copy of the Params.
        mode: `sync` or `async`. Only a `sync` cluster gives a schedule its number of splits.
        job: The role of this process. No schedule reads it.
    """

    class Params(TypedParams, InstantiableParams["Cluster"]):
        mode: Literal["sync", "async"] = field("async", doc="How the workers update the weights.")
        job: str = field("trainer", doc="The role of this process.")
        worker: Worker = field(Worker(), doc="The job that trains.")

    def __init__(self, params: Params) -> None:
        self.params = params.Copy()
        checking.check(self.params)
        self.mode = self.params.mode
        self.job = self.params.job

    @property
    def total_worker_devices(self) -> int:
        """The devices of all replicas: their GPUs if any, else their TPU cores, else their CPUs."""
        worker = self.params.worker
        per_replica = worker.gpus_per_replica or worker.tpus_per_replica or worker.cpus_per_replica
        return worker.replicas * per_replica

    @property
    def num_splits_per_client(self) -> int:
        """The number of splits: copies of the model that train in parallel.

        Raises:
            ConfigError: There are no devices, or they do not divide into whole splits.
        """
        devices = self.total_worker_devices
        per_split = self.params.worker.devices_per_split
        if devices == 0 or devices % per_split != 0:
            raise ConfigError(
                f"The cluster's {devices} worker devices do not divide into splits of "
                f"{per_split}. Correct the cluster, or give the schedule its number of splits."
            )
        return devices // per_split

    def __enter__(self) -> "Cluster":
        _entered.set((*_entered.get(), (self, _lingvo_cluster())))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])


def _lingvo_cluster() -> Any:
    """Returns real Lingvo's innermost cluster, or None. It never imports Lingvo."""
    lingvo = sys.modules.get("lingvo.core.cluster_factory")
    return None if lingvo is None else lingvo.Cluster.Top()


def _innermost() -> Cluster | None:
    """Returns the innermost cluster that has been entered. One of Lingvo's is copied."""
    entered = _entered.get()
    ours, lingvo_around_ours = entered[-1] if entered else (None, None)
    theirs = _lingvo_cluster()
    if theirs is None or theirs is lingvo_around_ours:
        return ours
    params = Cluster.Params().Set(mode=theirs.params.mode, job=theirs.params.job)
    params.worker.Set(**{name: theirs.params.worker.Get(name) for name in params.worker.GetKeys()})
    return Cluster(params)


def Current() -> Cluster:
    """Returns the cluster that a schedule which is built here would scale by.

    Returns:
        The innermost cluster that has been entered, whether ours or real Lingvo's. Outside any, a
        `sync` cluster with a device for each replica of the active `tf.distribute` strategy, or
        else with one device.
    """
    entered = _innermost()
    if entered is not None:
        return entered
    params = Cluster.Params().Set(mode="sync", job="trainer_client")
    # A program that has not imported TensorFlow has no strategy, so the import is avoided.
    tf = sys.modules.get("tensorflow")
    if tf is not None:
        params.worker.replicas = tf.distribute.get_strategy().num_replicas_in_sync
    return Cluster(params)


def ForTestingWorker(
    mode: str | None = None,
    job: str | None = None,
    gpus: int | None = None,
    split_size: int | None = None,
    tpus: int | None = None,
    add_summary: bool | None = None,
    cpus: int | None = None,
    do_eval: bool | None = None,
    num_tpu_hosts: int | None = None,
) -> Cluster:
    """Describes a cluster in one call, as Lingvo's tests do.

    It starts from the innermost cluster that has been entered, or else from Lingvo's default, which
    is `async` and has one CPU. An argument that is None changes nothing.

    >>> with ForTestingWorker(mode="sync", gpus=8, split_size=2):
    ...     Current().num_splits_per_client
    4

    Args:
        mode: `sync` or `async`.
        job: The role of this process.
        gpus: The GPUs in each replica.
        split_size: The devices that hold one copy of the model.
        tpus: The TPU cores in each replica.
        add_summary: Ignored. Lingvo has it, and it means nothing to a schedule.
        cpus: The CPU devices in each replica.
        do_eval: Ignored, like `add_summary`.
        num_tpu_hosts: Ignored, like `add_summary`.

    Returns:
        A new cluster, to be entered by `with`.
    """
    changes = {
        "mode": mode,
        "job": job,
        "worker.gpus_per_replica": gpus,
        "worker.tpus_per_replica": tpus,
        "worker.cpus_per_replica": cpus,
        "worker.devices_per_split": split_size,
    }
    entered = _innermost()
    params = Cluster.Params() if entered is None else entered.params.Copy()
    given = {path: value for path, value in changes.items() if value is not None}
    return Cluster(params.Set(**given))
