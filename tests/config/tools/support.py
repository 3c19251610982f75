"""Loads other tools' configs as a user would."""

import lingsched


def plan(path, *overrides, tool=None):
    return lingsched.load(path, overrides, tool=tool).Instantiate()


def rate(path, *overrides, tool=None):
    return plan(path, *overrides, tool=tool)["learning_rate"]
