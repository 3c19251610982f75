"""Connects an optimizer to its driver, in eager and in compiled code."""

from typing import Any

import torch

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


def driver_of(optimizer: Any) -> Driver | None:
    """The driver that wrote to an optimizer last, if any has."""
    return getattr(optimizer, "_driver", None)


def attach(driver: Driver, optimizer: Any) -> None:
    """Sends an optimizer's updates, saves and loads to `driver`, in place of any other."""
    if driver_of(optimizer) is None:
        # PyTorch's own optimizers break a compiled graph anyway.
        optimizer._may_be_one_graph = not type(optimizer).step.__module__.startswith("torch.optim")
        optimizer.register_step_pre_hook(_before_update)
        optimizer.register_step_post_hook(_after_update)
        optimizer.register_state_dict_post_hook(_on_save)
        optimizer.register_load_state_dict_pre_hook(_before_load)
        optimizer.register_load_state_dict_post_hook(_after_load)
    optimizer._driver = driver


def _before_update(optimizer: Any, args: Any, kwargs: Any) -> None:
    _outside_the_graph(Driver.before_update, optimizer)


def _after_update(optimizer: Any, args: Any, kwargs: Any) -> None:
    _outside_the_graph(Driver.after_update, optimizer)


def _outside_the_graph(method: Any, optimizer: Any) -> None:
    driver = optimizer._driver
    if not torch.compiler.is_compiling():
        method(driver, optimizer)
    # A manual scheduler's warnings are not worth the breaking of a graph.
    elif driver.is_auto or driver.can_change_by_itself or not optimizer._may_be_one_graph:
        _call_uncompiled(method, driver, optimizer)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _call_uncompiled(method: Any, driver: Driver, optimizer: Any) -> None:
    method(driver, optimizer)


def _on_save(optimizer: Any, state_dict: dict[str, Any]) -> None:
    optimizer._driver.save_into(optimizer, state_dict)


def _before_load(optimizer: Any, state_dict: dict[str, Any]) -> None:
    optimizer._driver.before_load(optimizer, state_dict)


def _after_load(optimizer: Any) -> None:
    optimizer._driver.after_load(optimizer)
