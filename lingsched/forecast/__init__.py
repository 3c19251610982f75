"""Predicts the loss that a plan will give, from one to three earlier runs of the same model.

`fit` fits the multi-power law of Luo et al. (2025) to those runs, and gives a `Forecaster`. Outside
its ground the law is confidently wrong, so both refuse what the runs cannot support. It needs the
extra `forecast`.
"""

from lingsched.forecast.drawing import plot
from lingsched.forecast.forecaster import Forecaster, Outcome, fit
from lingsched.forecast.runs import MeasuredRun

__all__ = ["Forecaster", "MeasuredRun", "Outcome", "fit", "plot"]
