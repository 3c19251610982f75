"""Connects an optimizer to its driver, in eager and in compiled code."""

from typing import Any

import torch

from lingsched.adapters.torch import checkpoints
from lingsched.adapters.torch.driver import Driver


class Driven(torch.optim.Optimizer):
    """One of our optimizers: a copy of it keeps its driver, though PyTorch copies no hooks."""

    state_starts_at_zero = True

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_driver": driver_of(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # `load_state_dict` calls this too, with no driver.
        state = dict(state)
        driver = state.pop("_driver", None)
        super().__setstate__(state)
        if driver is not None:
            attach(driver, self)
            driver.own_rate = self.param_groups[0]["lr"]  # Pickling makes two floats of one.


def driver_of(optimizer: Any) -> Driver | None:
    """The driver that wrote to an optimizer last, if any has."""
    return getattr(optimizer, "_driver", None)


def attach(driver: Driver, optimizer: Any) -> None:
    """Sends an optimizer's updates, saves and loads to `driver`, in place of any other."""
    if driver_of(optimizer) is None:
        optimizer.register_step_pre_hook(_before_update)
        optimizer.register_step_post_hook(_after_update)
        optimizer.register_state_dict_pre_hook(_before_save)
        optimizer.register_state_dict_post_hook(_after_save)
        optimizer.register_load_state_dict_pre_hook(_before_load)
        optimizer.register_load_state_dict_post_hook(_after_load)
    optimizer._driver = driver


# A driver counts in Python's numbers, on which compiled code would be traced again at every step.
# Eager code calls it directly, since these wrappers take longer than its work does.
_before_compiled_update = torch.compiler.disable(Driver.before_update)
_after_compiled_update = torch.compiler.disable(Driver.after_update)


def _before_update(optimizer: Any, args: Any, kwargs: Any) -> None:
    if torch.compiler.is_compiling():
        _before_compiled_update(optimizer._driver, optimizer)
    else:
        optimizer._driver.before_update(optimizer)


def _after_update(optimizer: Any, args: Any, kwargs: Any) -> None:
    if torch.compiler.is_compiling():
        _after_compiled_update(optimizer._driver, optimizer)
    else:
        optimizer._driver.after_update(optimizer)


def _before_save(optimizer: Any) -> None:
    checkpoints.before_save(optimizer._driver, optimizer)


def _after_save(optimizer: Any, state_dict: dict[str, Any]) -> None:
    checkpoints.save_into(optimizer._driver, state_dict)


def _before_load(optimizer: Any, state_dict: dict[str, Any]) -> None:
    optimizer._before_load = checkpoints.before_load(optimizer._driver, optimizer, state_dict)


def _after_load(optimizer: Any) -> None:
    checkpoints.after_load(optimizer._driver, optimizer, vars(optimizer).pop("_before_load"))
