"""What a scheduler needs in a program that uses accelerate, which this module never imports."""

import sys
from typing import Any

from lingsched.errors import ConfigError

# By the name in accelerate's `DistributedType`.
_ENGINES_THAT_TAKE_OVER = {"DEEPSPEED": "DeepSpeed", "MEGATRON_LM": "Megatron-LM"}


def reveal_observe() -> None:
    """Lets `observe` through the wrapper that `Accelerator.prepare` puts around a scheduler.

    The wrapper forwards a fixed list of methods and never shows itself to the scheduler, so only
    its class can be taught another. Around a scheduler that has no `observe`, it still has none.
    """
    module = sys.modules.get("accelerate.scheduler")
    if module is not None and not hasattr(module.AcceleratedScheduler, "observe"):
        module.AcceleratedScheduler.observe = property(_observe_of_wrapped)


def _observe_of_wrapped(wrapper: Any) -> Any:
    return wrapper.scheduler.observe


def refuse_engines_that_take_over() -> None:
    """For `stepping="auto"`: raises if accelerate would hand the optimizer to another engine."""
    module = sys.modules.get("accelerate.state")
    if module is None or not module.is_initialized():
        return
    engine = _ENGINES_THAT_TAKE_OVER.get(module.AcceleratorState().distributed_type.name)
    if engine is not None:
        raise ConfigError(
            f'cannot be "auto" while accelerate runs {engine}, which rebuilds or replaces the '
            "optimizer and so hides its updates and its weights. Launch with DDP or FSDP2, or "
            f"leave the optimizer and its schedule to {engine}",
            "stepping",
        )
