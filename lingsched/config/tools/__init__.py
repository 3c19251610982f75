"""Readers for other tools' config files: one module or folder for each tool, beside `common/`.

A reader defines `TOOL`. Its module has the tool's name from `config/tool_names.py`, in lower case
and with `_` for `-`. It reads keys through a `Source`, which records them, so that an unread key
that may affect the learning rate can be refused.
"""
