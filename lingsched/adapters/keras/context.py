"""Finds the optimizer, model and `fit` call that our code is running under.

Keras passes a schedule only a counter, and an optimizer only the trainable weights. It has no hook
for the rest, so this module, and no other, inspects the call stack and the live objects.
"""

import gc
import sys
import threading
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

import keras


class Fit(NamedTuple):
    """A running call of `model.fit`.

    Attributes:
        callbacks: Its `CallbackList`.
        epochs: The number of epochs that it runs, not counting those before a resume.
        has_validation: Whether it has validation data.
    """

    callbacks: Any
    epochs: int
    has_validation: bool


def inner_optimizer(model: Any) -> Any:
    """Returns a model's optimizer, unwrapped from any `LossScaleOptimizer`, or None."""
    optimizer = getattr(model, "optimizer", None)
    return getattr(optimizer, "inner_optimizer", optimizer)


def caller(method: str, cls: type) -> Any:
    """Returns the innermost instance of `cls` whose `method` is on the stack, or None."""
    for variables in _locals_of(method, sys._getframe(1)):
        if isinstance(variables.get("self"), cls):
            return variables["self"]
    return None


def local(function: str, name: str) -> Any:
    """Returns a local variable of the innermost call of `function` on the stack, or None."""
    return next(_locals_of(function, sys._getframe(1)), {}).get(name)


def running_fit(optimizer: Any) -> Fit | None:
    """Returns the `fit` call that is training with `optimizer`, or None."""
    # Under `tf.distribute`, each replica runs in its own thread while the main one waits.
    main_frame = sys._current_frames().get(threading.main_thread().ident or 0)
    for variables in (*_locals_of("fit", sys._getframe(1)), *_locals_of("fit", main_frame)):
        callbacks = variables.get("callbacks")
        is_ours = inner_optimizer(variables.get("self")) is optimizer
        if is_ours and isinstance(callbacks, keras.callbacks.CallbackList):
            epochs = variables.get("epochs", 1) - variables.get("initial_epoch", 0)
            return Fit(callbacks, epochs, variables.get("validation_data") is not None)
    return None


def jax_batch_count(optimizer: Any) -> Any:
    """Returns the optimizer's counter from the state that Keras is passing to a JAX step, or None.

    While Keras traces that step, the optimizer's own variables have no values.
    """
    for method in ("train_on_batch", "fit"):
        for variables in _locals_of(method, sys._getframe(1)):
            model: Any = variables.get("self")
            if inner_optimizer(model) is optimizer and "state" in variables:
                _, _, values, _ = variables["state"]
                by_id = dict(zip(map(id, model.optimizer.variables), values, strict=True))
                return by_id[id(optimizer._iterations)]
    return None


def _locals_of(function: str, frame: FrameType | None) -> Iterator[dict[str, Any]]:
    while frame is not None:
        if frame.f_code.co_name == function:
            yield frame.f_locals
        frame = frame.f_back


def frozen_weights(optimizer: Any, trained: Sequence[Any]) -> list[Any]:
    """Returns the model's weights that are not among the `trained` ones.

    The model is the one that is compiled with `optimizer`. In a custom loop, it is the largest one
    whose trainable weights are exactly `trained`. If there is no such model, the list is empty.
    """
    # The stack would not do: it has no model when a program calls `optimizer.build` itself.
    # `isinstance` is avoided, since it would trigger every lazy module and dead proxy.
    models = [each for each in gc.get_objects() if issubclass(type(each), keras.Model)]
    # A model whose constructor has failed, and that is not yet collected, has no list of weights.
    models = [model for model in models if getattr(model, "built", False)]
    ids = set(map(id, trained))
    owners = [model for model in models if inner_optimizer(model) is optimizer]
    if not owners:
        owners = [model for model in models if set(map(id, model.trainable_weights)) == ids]
    weights: list[Any] = max((model.weights for model in owners), key=len, default=[])
    return [weight for weight in weights if id(weight) not in ids]
