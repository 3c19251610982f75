"""Readers for other tools' config files: one module or folder for each tool, beside `common/`.

Each reader ends with its `Tool`, which `recognition.py` lists. It reads keys through a `Source`,
which records them, so that an unread key that may affect the learning rate can be refused.
"""
