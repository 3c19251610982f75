"""The folder that goes on a recorded command's `PYTHONPATH`. It must hold no other module."""
