"""Predicts the loss of a plan from one or more earlier runs of the same model.

`fit` fits the multi-power law of Luo et al. (2025) to those runs, and returns a `Forecaster`. The
law can be far off outside its range of validity, so both refuse what the runs cannot support.
Requires the extra `forecast`.
"""

from lingsched.forecast.forecaster import Forecaster, Outcome, fit
from lingsched.forecast.plotting import plot
from lingsched.forecast.runs import MeasuredRun

__all__ = ["Forecaster", "MeasuredRun", "Outcome", "fit", "plot"]
