"""Compares a run's log with its plan, and explains a departure."""
