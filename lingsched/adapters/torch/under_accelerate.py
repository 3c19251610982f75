"""What a scheduler needs in a program that uses accelerate, which this module never imports."""

import sys
from typing import Any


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
