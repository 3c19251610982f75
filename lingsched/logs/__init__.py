"""Reads what a run logged."""
