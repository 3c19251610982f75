"""Sends an optimizer's updates, saves and loads to its controller, in eager and compiled code."""

import functools
import sys
import weakref
from typing import Any

import torch

from lingsched.adapters.torch import (
    checkpoint,
    deepspeed_engine,
    migration,
    param_groups,
    skipped_steps,
)
from lingsched.adapters.torch.controller import Controller
from lingsched.optim import evaluations

# Processes that read a history file at different moments would apply different rates. So they read
# it together, which makes them wait for one another. A single process reads it at every update.
_UPDATES_BETWEEN_READS = 50


class Controlled(torch.optim.Optimizer):
    """One of our optimizers. A copy of it keeps its controller, though PyTorch copies no hooks."""

    state_starts_at_zero = True

    @property
    def class_names(self) -> list[str]:
        """The names of the classes that make the updates."""
        return [type(self).__name__]

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_controller": controller_of(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # `load_state_dict` calls this too, with no controller.
        state = migration.upgrade_state(state)
        controller = state.pop("_controller", None)
        super().__setstate__(state)
        if controller is not None:
            attach(controller, self)


def controller_of(optimizer: Any) -> Controller | None:
    """Returns the controller that wrote to an optimizer last, if any has."""
    return getattr(optimizer, "_controller", None)


def has_hooks(optimizer: Any) -> bool:
    """A wrapper that never calls `Optimizer.__init__` has no tables to register hooks in."""
    return "_optimizer_state_dict_post_hooks" in vars(optimizer)


def attach(controller: Controller, optimizer: Any) -> None:
    """Makes `controller` the optimizer's, in place of any other."""
    earlier = controller_of(optimizer)
    if earlier is controller or not has_hooks(optimizer):
        return
    if earlier is None:
        optimizer.register_step_pre_hook(_step_pre_hook)
        optimizer.register_step_post_hook(_step_post_hook)
        optimizer.register_state_dict_pre_hook(_before_save)
        optimizer.register_state_dict_post_hook(_after_save)
        optimizer.register_load_state_dict_pre_hook(_before_load)
        optimizer.register_load_state_dict_post_hook(_after_load)
        overrides_load = (
            type(optimizer).load_state_dict is not torch.optim.Optimizer.load_state_dict
        )
        if overrides_load and not isinstance(optimizer, Controlled):
            # A weak reference, so that no reference cycle keeps the optimizer's memory alive.
            load = type(optimizer).load_state_dict
            optimizer.load_state_dict = functools.partial(
                _load_weakly, load, weakref.ref(optimizer)
            )
    else:
        earlier.backward_passes.stop()
    optimizer._controller = controller
    optimizer._step_call = None
    controller.note_groups(optimizer.param_groups)  # Pickling makes two floats of one.
    if controller.pending is not None:
        controller.backward_passes.watch(param_groups.weights_of(optimizer))


def reveal_methods_to_accelerate() -> None:
    """Lets our methods through the wrapper that `Accelerator.prepare` puts around a scheduler.

    The wrapper forwards a fixed list of methods and is never shown to the scheduler, so only its
    class can be given more. Around a scheduler that lacks these methods, it still lacks them.
    """
    module = sys.modules.get("accelerate.scheduler")
    for name in ("observe", "applied"):
        if module is not None and not hasattr(module.AcceleratedScheduler, name):
            method = property(lambda wrapper, name=name: getattr(wrapper.scheduler, name))  # type: ignore[misc]
            setattr(module.AcceleratedScheduler, name, method)


def _before_update(optimizer: Any) -> None:
    controller = optimizer._controller
    if controller.is_ready(optimizer) or controller.is_mid_update:
        optimizer._step_call = False, len(optimizer.state)
        return
    engine = None if controller.pending is None else deepspeed_engine.calling_engine()
    if engine is not None and engine.optimizer is None:
        # The engine is still being built, and steps with zero gradients only to allocate the state.
        optimizer.zero_grad()
        return
    is_dry_run = skipped_steps.is_dry_run(optimizer, controller.first_rate)
    optimizer._step_call = is_dry_run, len(optimizer.state)
    if is_dry_run:
        return
    if engine is not None:
        deepspeed_engine.adopt(controller, optimizer, engine)
    stepped = optimizer.param_groups
    try:
        if controller.is_under_engine:
            optimizer.param_groups = controller.groups
        _check_and_write(controller, optimizer)
    finally:
        optimizer.param_groups = stepped


def _check_and_write(controller: Controller, optimizer: Any) -> None:
    if controller.pending is not None or controller.step % _UPDATES_BETWEEN_READS == 0:
        controller.refresh_histories()
    if controller.pending is not None:
        if controller.step == 0:  # A resumed run may begin with the short end of an epoch.
            controller.backward_passes.check_accumulation()
            evaluations.check_unused(controller.bindings.followed)
        controller.stepping.start(controller)
        checkpoint.check_loads(controller, optimizer, controller.pending)
        controller.backward_passes.stop()
        controller.pending = None
    controller.stepping.before_update(controller, optimizer)


def _after_update(optimizer: Any) -> None:
    # PyTorch calls the hooks twice for a `step` that calls `super().step()`.
    if optimizer._step_call is None:
        return
    is_dry_run, weights_with_state = optimizer._step_call
    optimizer._step_call = None
    if is_dry_run:
        skipped_steps.forget_dry_run(optimizer)
        return
    controller = optimizer._controller
    overflow = skipped_steps.overflow_of(optimizer)
    # Reading an overflow waits for the GPU, so it is read only where it matters.
    if overflow is not None:
        made_state = len(optimizer.state) > weights_with_state
        if (controller.stepping.follows_updates or made_state) and overflow:
            skipped_steps.forget_new_state(optimizer, weights_with_state)
            return
    if controller.is_under_engine:
        controller.is_mid_update = True
    else:
        controller.stepping.after_update(controller, optimizer)


# The step is a Python number, on which compiled code would be traced again at every update. Eager
# code calls the functions directly, since these wrappers take longer than their work does.
_before_compiled_update = torch.compiler.disable(_before_update)
_after_compiled_update = torch.compiler.disable(_after_update)


def _step_pre_hook(optimizer: Any, args: Any, kwargs: Any) -> None:
    if torch.compiler.is_dynamo_compiling():
        _before_compiled_update(optimizer)
    else:
        _before_update(optimizer)


def _step_post_hook(optimizer: Any, args: Any, kwargs: Any) -> None:
    if torch.compiler.is_dynamo_compiling():
        _after_compiled_update(optimizer)
    else:
        _after_update(optimizer)


def _before_save(optimizer: Any) -> None:
    # The values that are saved must be those of the saved step.
    controller = optimizer._controller
    looks_ahead = getattr(controller.stepping, "looks_ahead", True)
    if looks_ahead and controller.is_stale(optimizer) and controller.owns_rates(optimizer):
        controller.write(optimizer)


def _after_save(optimizer: Any, state_dict: dict[str, Any]) -> None:
    checkpoint.save_optimizer(optimizer._controller, state_dict)


def _before_load(optimizer: Any, state_dict: dict[str, Any]) -> dict[str, Any]:
    # `Accelerator.prepare` loads the state, and accelerate may have been imported only now.
    reveal_methods_to_accelerate()
    return checkpoint.before_optimizer_load(optimizer._controller, optimizer, state_dict)


def _load_weakly(load: Any, reference: Any, *args: Any, **kwargs: Any) -> None:
    if (optimizer := reference()) is not None:
        load_with_hooks(load, optimizer, *args, **kwargs)


def load_with_hooks(load: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
    """Calls a class's `load_state_dict`, and our hooks if it skips them, as bitsandbytes does."""
    live = optimizer.param_groups
    optimizer._awaits_load_hooks = True
    load(optimizer, *args, **kwargs)
    if optimizer._awaits_load_hooks and controller_of(optimizer) is not None:
        loaded, optimizer.param_groups = optimizer.param_groups, live
        state_dict = _before_load(optimizer, {"state": optimizer.state, "param_groups": loaded})
        optimizer.param_groups = state_dict["param_groups"]
        _after_load(optimizer)


def _after_load(optimizer: Any) -> None:
    optimizer._awaits_load_hooks = False
    checkpoint.after_optimizer_load(optimizer._controller, optimizer)
