"""Holds a run's log against its plan."""

# Pickles from release 0.1.0 look for `Audit` and `Departure` in this module.
from lingsched.analysis.auditing.verdict import Audit as Audit
from lingsched.analysis.auditing.verdict import Departure as Departure
from lingsched.analysis.auditing.verdict import audit as audit
