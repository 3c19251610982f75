"""Schedules and plans inside Keras and PyTorch. Import the adapter for your framework."""
