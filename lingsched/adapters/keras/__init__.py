"""Keras 3, on any of its backends. Import this before loading a model that was saved with it."""

from lingsched.errors import import_extra

import_extra("keras", "tf")

from lingsched.adapters.keras import schedules  # noqa: E402
from lingsched.adapters.keras.building import optimizer  # noqa: E402
from lingsched.adapters.keras.callback import ScheduleCallback  # noqa: E402
from lingsched.adapters.keras.optimizers import LAMB, LARS  # noqa: E402
from lingsched.adapters.keras.schedules import LearningRate  # noqa: E402

__all__ = ["LAMB", "LARS", "LearningRate", "ScheduleCallback", "optimizer"]

# A pickle from 0.1.0 looks for the callback in `schedules`.
schedules.ScheduleCallback = ScheduleCallback  # type: ignore[attr-defined]
