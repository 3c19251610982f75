"""Lightning: what a module's `configure_optimizers` returns, to follow a plan.

It imports neither `lightning` nor `pytorch_lightning`, whose classes do not mix. It uses the one
that the trainer is from.
"""

from lingsched.errors import import_extra

import_extra("torch", "torch")

from lingsched.adapters.lightning.configuring import configure_optimizers  # noqa: E402

__all__ = ["configure_optimizers"]
