"""Holds a run's log against its plan."""

from lingsched.analysis.auditing.verdict import Audit, Departure, audit

__all__ = ["Audit", "Departure", "audit"]
