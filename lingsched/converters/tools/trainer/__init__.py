"""What the readers share for transformers' Trainer and the trainers that are built on it."""
