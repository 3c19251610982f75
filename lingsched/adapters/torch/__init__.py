"""PyTorch: a scheduler, LARS and LAMB, and a plan's optimizer."""

from lingsched.errors import import_extra

import_extra("torch", "torch")

from lingsched.adapters.torch.building import optimizer  # noqa: E402
from lingsched.adapters.torch.optimizers import LAMB, LARS  # noqa: E402
from lingsched.adapters.torch.scheduler import Scheduler  # noqa: E402

__all__ = ["LAMB", "LARS", "Scheduler", "optimizer"]
