"""The cluster whose size some of Lingvo's schedules scale by."""

import sys
from contextvars import ContextVar
from typing import Literal

from lingsched.errors import ConfigError
from lingsched.hyperparams import InstantiableParams, TypedParams, checking, field

_entered: ContextVar[tuple["Cluster", ...]] = ContextVar("clusters", default=())


class Worker(TypedParams):
    """The job that trains."""

    replicas: int = field(1, ge=0, doc="The number of machines.")
    gpus_per_replica: int = field(0, ge=0, doc="GPUs in each.")
    tpus_per_replica: int = field(0, ge=0, doc="TPU cores in each.")
    cpus_per_replica: int = field(1, ge=0, doc="CPU devices in each, used if it has no others.")
    devices_per_split: int = field(1, ge=1, doc="Devices that hold one copy of the model.")


class Cluster:
    """A description of the devices. Inside `with cluster:` it is the `Current` one."""

    class Params(TypedParams, InstantiableParams["Cluster"]):
        mode: Literal["sync", "async"] = field("async", doc="How the workers update the weights.")
        job: str = field("trainer", doc="The role of this process.")
        worker: Worker = field(Worker(), doc="The job that trains.")

    def __init__(self, params: Params) -> None:
        self.params = params.Copy()
        checking.check(self.params)
        self.mode, self.job = params.mode, params.job

    @property
    def total_worker_devices(self) -> int:
        """The devices of all replicas."""
        worker = self.params.worker
        each = worker.gpus_per_replica or worker.tpus_per_replica or worker.cpus_per_replica
        return worker.replicas * each

    @property
    def num_splits_per_client(self) -> int:
        """The copies of the model that train side by side."""
        devices, each = self.total_worker_devices, self.params.worker.devices_per_split
        if devices == 0 or devices % each:
            raise ConfigError(
                f"The cluster's {devices} worker devices do not divide into splits of {each}. "
                "Correct the cluster, or give the schedule its number of splits."
            )
        return devices // each

    def __enter__(self) -> "Cluster":
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])


def Current() -> Cluster:
    """The innermost cluster, else one like the active `tf.distribute` strategy, else one device."""
    if entered := _entered.get():
        return entered[-1]
    params = Cluster.Params().Set(mode="sync", job="trainer_client")
    if tf := sys.modules.get("tensorflow"):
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
    """The entered cluster, or Lingvo's default (`async`) one, with these changes.

    `add_summary`, `do_eval` and `num_tpu_hosts` are Lingvo's, and mean nothing to a schedule.
    """
    changes = {
        "mode": mode,
        "job": job,
        "worker.gpus_per_replica": gpus,
        "worker.tpus_per_replica": tpus,
        "worker.cpus_per_replica": cpus,
        "worker.devices_per_split": split_size,
    }
    params = Current().params.Copy() if _entered.get() else Cluster.Params()
    return Cluster(params.Set(**{key: v for key, v in changes.items() if v is not None}))
