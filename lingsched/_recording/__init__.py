"""Runs a command with a hook that records each update of its PyTorch optimizers."""
