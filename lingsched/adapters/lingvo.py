"""Puts a schedule into a real Lingvo task.

This is the only module that imports Lingvo. A task accepts only the Params of a Lingvo layer, and
Lingvo prints and overrides only its own Params. So the fields are copied into those, and copied
back when the layer is built.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from lingvo.core import early_stop, hyperparams, py_utils
from lingvo.core import schedule as lingvo_schedule

from lingsched.dev_metric.metric_history import MetricHistory
from lingsched.errors import ConfigError, InvalidValueError, error_path
from lingsched.hyperparams import checking, registry, tree
from lingsched.hyperparams.fields import DTypeName
from lingsched.schedule import BaseSchedule

__all__ = ["Schedule", "schedule"]


def schedule(params: BaseSchedule.Params | BaseSchedule) -> Any:
    """Returns Lingvo Params for a task's `lr_schedule`, or wherever else Lingvo takes a schedule.

    They have the schedule's own fields, which can be set, overridden and printed like any others.

    >>> from lingsched.schedule import LinearSchedule
    >>> p = schedule(LinearSchedule.Params().Set(start=(0, 0), limit=(100, 1)))
    >>> float(p.Set(limit=(200, 1)).Instantiate().Value(50))
    0.25

    Args:
        params: A schedule's Params, or a built schedule, such as a plan's. They are copied.
            Lingvo's own Params are converted first, as by `converters.from_lingvo`.

    Returns:
        The Params of a `Schedule` layer.

    Raises:
        ConfigError: `params` is not a schedule, or a field has the wrong type or a reserved name.
    """
    if isinstance(params, hyperparams.InstantiableParams):
        params = convert(params)
    elif not isinstance(params, BaseSchedule.Params):
        with error_path("params"):
            params = checking.coerce(params, BaseSchedule.Params)
    ours = checking.typed_copy(params)
    theirs = Schedule.Params()
    theirs.Set(schedule_cls=ours.cls, name=ours.name, dtype=tf.as_dtype(str(ours.dtype)))
    for name in ours.GetKeys():
        if name in BaseSchedule.Params():
            continue
        if name in theirs:
            raise ConfigError("is also a field of Lingvo's layer. Rename it", name)
        theirs.Define(name, _field_to_lingvo(ours, name), ours._fields[name].doc)
    return theirs


class Schedule(lingvo_schedule.BaseSchedule):
    """The Lingvo layer that evaluates a schedule. Get its Params from `schedule`.

    Attributes:
        schedule: The lingsched schedule, built in Lingvo's current cluster.
    """

    @classmethod
    def Params(cls) -> Any:
        p = super().Params()
        p.Define("schedule_cls", None, "The class of the lingsched schedule.")
        return p

    def __init__(self, params: Any) -> None:
        super().__init__(params)
        ours = convert(self.params)
        for _, node in tree.nodes(ours):
            if isinstance(node, MetricHistory.Params):
                node.logdir = node.logdir or self.cluster.params.logdir
                _subscribe_to_evaler(node)
        self.schedule = ours.Instantiate()

    def Value(self, step: Any = None) -> Any:
        if step is None:
            return self.schedule.Value()
        # The `Value` of an older subclass takes no argument.
        with py_utils.GlobalStepContext(step):
            return self.schedule.Value()


def _subscribe_to_evaler(history: MetricHistory.Params) -> None:
    """Lingvo's evaler writes a history file only for the metrics that its own class watches."""
    if history.logdir:
        params = early_stop.MetricHistory.Params().Set(**dict(history.IterParams()))
        # Without `local_filesystem`, Lingvo adds a suffix to the name of the file that it writes.
        early_stop.MetricHistory(params.Set(local_filesystem=True))


def _field_to_lingvo(params: tree.Node, name: str) -> Any:
    value = vars(params)[name]
    # Lingvo parses an override as the type of the current value, so a float field needs a float.
    if params._fields[name].hint in (float, float | None) and type(value) is int:
        return float(value)
    return _to_lingvo(value)


def _to_lingvo(value: Any) -> Any:
    """Replaces all of our Params in a field's value by Lingvo's."""
    if isinstance(value, tree.Node):
        params = hyperparams.Params()
        for name in vars(value):
            params.Define(name, _field_to_lingvo(value, name), value._fields[name].doc)
        return params
    if type(value) is dict:
        return {key: _to_lingvo(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_to_lingvo(item) for item in value)
    # Lingvo's `FromText` goes by the name of a value's type, and knows no subclass of `str`.
    return str(value) if isinstance(value, DTypeName) else value


def convert(params: Any) -> BaseSchedule.Params:
    """Returns our Params for those of one of Lingvo's schedules, or of a `Schedule` layer."""
    ours: BaseSchedule.Params = _copy_fields(params, _schedule_class(params).Params())
    return checking.typed_copy(ours)


def _schedule_class(params: Any) -> Any:
    cls = params.cls
    if cls is Schedule:
        cls = params.schedule_cls
    if isinstance(cls, type) and issubclass(cls, BaseSchedule):
        return cls
    found = registry.find(registry.text_name(cls)) if isinstance(cls, type) else None
    if found is None:
        with error_path("cls"):
            raise InvalidValueError(
                "one of Lingvo's own schedules",
                cls,
                "Derive a class of your own from lingsched.schedule.BaseSchedule",
            )
    return found


def _copy_fields(theirs: Any, ours: Any) -> Any:
    layer_fields = Schedule.Params()
    for name, value in theirs.IterParams():
        if name == "cls" or (name in layer_fields and name not in ours):
            continue
        default = ours.Get(name)
        with error_path(name):
            ours.Set(**{name: _from_lingvo(value, default)})
    return ours


def _from_lingvo(value: Any, default: Any = None) -> Any:
    """The inverse of `_to_lingvo`. `default` is the value that the field has in our Params."""
    if isinstance(value, hyperparams.Params):
        if "cls" in value and value.cls is not None:
            return _copy_fields(value, _schedule_class(value).Params())
        if isinstance(default, tree.Node):
            return _copy_fields(value, default)
        value = dict(value.IterParams())  # The field's type says which Params these become.
    if type(value) is dict:
        return {key: _from_lingvo(item) for key, item in value.items()}
    if type(value) not in (list, tuple):
        return value
    items = []
    for index, item in enumerate(value):
        with error_path(f"[{index}]"):
            items.append(_from_lingvo(item))
    return type(value)(items)


def as_function(reference: Any) -> Callable[[int], Any]:
    """Returns a Lingvo schedule, or its Params, as a function of the step."""
    layer = reference
    if isinstance(reference, hyperparams.Params):
        if not issubclass(reference.cls, lingvo_schedule.BaseSchedule):
            with error_path("reference.cls"):
                raise InvalidValueError("a schedule", reference.cls)
        layer = reference.Instantiate()

    def value_at(step: int) -> Any:
        # Lingvo's combinators ignore the argument of `Value` for their parts, but not the context.
        with py_utils.GlobalStepContext(tf.constant(step, tf.int64)):
            return layer.Value()

    return value_at
