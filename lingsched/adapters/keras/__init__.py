"""Keras 3, on any of its backends. Import this before loading a model that was saved with it."""

from lingsched.errors import import_extra

import_extra("keras", "tf")

from lingsched.adapters.keras.optimizers import LAMB, LARS, optimizer  # noqa: E402
from lingsched.adapters.keras.schedules import LearningRate, ScheduleCallback  # noqa: E402

__all__ = ["LAMB", "LARS", "LearningRate", "ScheduleCallback", "optimizer"]
