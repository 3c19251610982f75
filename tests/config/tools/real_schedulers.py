"""DeepSpeed's and timm's own schedulers, stepped as those tools step them.

`make test` installs the two in a folder off the path, and only these modules are loaded from it.
"""

import functools
import importlib
import importlib.util
import logging
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest

TOOLS = Path(sys.prefix, "tools")


def _installed(*names):
    pytest.importorskip("torch")
    path = TOOLS.joinpath(*names)
    if not path.exists():
        pytest.skip(f"{names[0]} is not in {TOOLS}, where `make test` installs it")
    return path


@functools.cache
def _deepspeed():
    path = _installed("deepspeed", "runtime", "lr_schedules.py")
    spec = importlib.util.spec_from_file_location("deepspeed_schedules", path)
    module = importlib.util.module_from_spec(spec)
    # All that it takes from the rest of DeepSpeed is a logger.
    quiet = logging.Logger("deepspeed", logging.ERROR)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "deepspeed.utils", SimpleNamespace(logger=quiet))
        spec.loader.exec_module(module)
    return module


@functools.cache
def _timm():
    # An empty package over the same folder, since timm's own `__init__` needs torchvision.
    package = ModuleType("timm")
    package.__path__ = [str(_installed("timm"))]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "timm", package)
        return importlib.import_module("timm.scheduler")


def _adam(lr):
    import torch

    return torch.optim.Adam([torch.zeros(1, requires_grad=True)], lr=lr)


def deepspeed_groups(config, updates):
    """The param group at each update. The engine steps the scheduler after the optimizer."""
    scheduler_class = getattr(_deepspeed(), config["scheduler"]["type"])
    optimizer = _adam(config["optimizer"]["params"]["lr"])
    scheduler = scheduler_class(optimizer, **config["scheduler"]["params"])
    groups = []
    for _ in range(updates):
        groups.append(dict(optimizer.param_groups[0]))
        scheduler.step()
    return groups


def timm_rates(args, updates_per_epoch):
    """The rate of each update in the run that `train.py` makes of these arguments."""
    factory = _timm()
    optimizer = _adam(args["lr"])
    scheduler, epochs = factory.create_scheduler(
        SimpleNamespace(**args), optimizer, updates_per_epoch
    )
    rates = []
    for epoch in range(epochs):
        for _ in range(updates_per_epoch):
            rates.append(optimizer.param_groups[0]["lr"])
            if scheduler is not None:
                scheduler.step_update(len(rates))
        if scheduler is not None:
            scheduler.step(epoch + 1)
    return rates
