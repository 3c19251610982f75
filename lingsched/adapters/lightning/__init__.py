"""Makes a Lightning `Trainer` follow a plan, through the module's `configure_optimizers`.

This package imports neither `lightning` nor `pytorch_lightning`, whose classes are incompatible.
It uses whichever the module comes from.
"""

from lingsched.errors import import_extra

import_extra("torch", "torch")

from lingsched.adapters.lightning.configure import configure_optimizers  # noqa: E402

__all__ = ["configure_optimizers"]
