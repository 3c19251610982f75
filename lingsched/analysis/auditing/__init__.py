"""Compares a run's log with its plan."""

from lingsched.analysis.auditing.verdict import Audit as Audit
from lingsched.analysis.auditing.verdict import audit as audit
