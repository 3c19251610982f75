"""Support for Lingvo-style subclasses, used by `resolve` and `BaseSchedule`.

Such a class has its own `__init__`, or a `Value`, `GetStep` or `value` in raw TensorFlow or JAX.
The built-in schedules define only `Curve`. A Lingvo-style class differs in three ways:

- Its constructor may derive fields, so they are validated only when its curve is built.
- It creates children itself, with `CreateChild`, from fields that it made with `Define`.
- Its raw code replaces the curve that it inherits, unless that code calls `super()`.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from lingsched import cluster_factory, curves
from lingsched.backends import Array, Backend
from lingsched.errors import ConfigError, error_path
from lingsched.hyperparams import Params, checking, registry
from lingsched.py_utils import GlobalStepContext
from lingsched.run import Clock
from lingsched.schedule import amounts

_RESERVED_NAMES = ("curve", "params", "children")

# In Lingvo these classes use their fields in the constructor, so a subclass's edit after
# `super().__init__` comes too late. The exceptions, which `Value` reads, are listed.
_FIELDS_READ_LATE = {
    "AnnealingSchedule": ("factor", "lower_bound"),
    "CombinedMinimumSchedule": (),
    "ContinuousSchedule": ("initial_value",),
    "CycleSchedule": ("pass_absolute_step",),
    "ExponentialSchedule": (),
    "LinearRampupCosineSchedule": (),
    "LinearRampupDecaySchedule": (),
    "LinearRampupExponentialDecayScaledByNumSplitSchedule": (),
    "LinearRampupPiecewiseConstantSchedule": (),
    "LinearRampupSqrtDecayByBatchSizeAndReplicas": ("batch_size", "warmup_examples"),
    "PiecewiseSchedule": ("boundaries",),
}
# In Lingvo the `Value` of these classes leaves the step to a child, and never calls `GetStep`.
_WITHOUT_GET_STEP = {
    "CombinedMinimumSchedule",
    "ContinuousSchedule",
    "ExponentialSchedule",
    "LinearRampupCosineSchedule",
    "LinearRampupDecaySchedule",
    "LinearRampupExponentialDecayScaledByNumSplitSchedule",
    "LinearRampupPiecewiseConstantSchedule",
}


class Children(dict[str, Any]):
    """A schedule's children. As in Lingvo, each is both a key and an attribute."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class LingvoLayer:
    """The methods of Lingvo's base layer that schedules use. `BaseSchedule` inherits them."""

    children: dict[str, Any]

    if TYPE_CHECKING:

        def _BuildChild(self, params: Any) -> Any: ...

    @property
    def cluster(self) -> cluster_factory.Cluster:
        """The current cluster, as in Lingvo."""
        return cluster_factory.Current()

    def CreateChild(self, name: str, params: Params) -> None:
        """Instantiates a sub-schedule, from the constructor of a Lingvo-style subclass.

        Args:
            name: The child becomes `self.<name>`.
            params: Its Params. Their amounts are converted with this schedule's run.
        """
        with error_path(name):
            child = self._BuildChild(params)
        self._AddChild(name, child)

    def CreateChildren(self, name: str, params: Sequence[Params] | dict[str, Params]) -> None:
        """Like `CreateChild`, for a list or a dict of `params`, which `self.<name>` mirrors."""
        items = params.items() if isinstance(params, dict) else enumerate(params)
        built = {}
        for key, child in items:
            with error_path(f"{name}[{key!r}]"):
                built[key] = self._BuildChild(child)
        self._AddChild(name, built if isinstance(params, dict) else list(built.values()))

    def _AddChild(self, name: str, child: Any) -> None:
        if name in _RESERVED_NAMES or hasattr(_base_class(type(self)), name):
            raise ConfigError("is the name of a schedule's own attribute. Rename the child", name)
        self.children[name] = child
        setattr(self, name, child)


def _base_class(cls: type) -> Any:
    """Finds `BaseSchedule`, the mixin's direct subclass. Importing it would be circular."""
    return next(base for base in cls.__mro__ if LingvoLayer in base.__bases__)


def _overrides(cls: type, method: str) -> bool:
    return getattr(cls, method) is not getattr(_base_class(cls), method)


def is_lingvo_style(cls: type) -> bool:
    """Returns whether a schedule class is Lingvo-style."""
    return any(_overrides(cls, method) for method in ("__init__", "Value", "GetStep", "value"))


def _builtin_bases(cls: type) -> list[Any]:
    return [base for base in cls.__mro__ if registry.public_module(base) == registry.SCHEDULES]


def uses_own_get_step(cls: type) -> bool:
    """Returns whether a class overrides `GetStep`, and Lingvo would call the override."""
    names = (base.__name__ for base in _builtin_bases(cls))
    return _overrides(cls, "GetStep") and _WITHOUT_GET_STEP.isdisjoint(names)


def fields_fixed_by_constructor(cls: type) -> list[str]:
    """Returns the fields on which an edit after `super().__init__` has no effect in Lingvo."""
    for base in _builtin_bases(cls):
        if base.__name__ in _FIELDS_READ_LATE:
            late = ("cls", *_FIELDS_READ_LATE[base.__name__])
            return [name for name in base.Params().GetKeys() if name not in late]
    return []


def wrap_constructor(cls: Any) -> None:
    """Makes a class's own `__init__` run between `_BeforeConstructor` and `_AfterConstructor`."""
    if not _overrides(cls, "__init__") or hasattr(cls.__init__, "_is_wrapped"):
        return
    own_init = cls.__init__

    @functools.wraps(own_init)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        if self._is_constructing:  # A subclass's constructor has called this one.
            own_init(self, *args, **kwargs)
            return
        self._is_constructing = True
        self._BeforeConstructor(*args, **kwargs)
        own_init(self, *args, **kwargs)
        del self._is_constructing
        self._AfterConstructor()

    __init__._is_wrapped = True  # type: ignore[attr-defined]
    cls.__init__ = __init__


def resolve_partially(params: Any, clock: Clock) -> None:
    """Converts amounts to steps before the constructor runs, unless a required field is unset."""
    has_unset_field = any(
        field.required and vars(params)[name] is None for name, field in params._fields.items()
    )
    if not has_unset_field:
        params._Place(clock)
    # The constructor may set the number of splits itself. If not, `_validate_and_build` raises the
    # error.
    with contextlib.suppress(ConfigError):
        params._FromCluster()


def build_curves(schedule: Any) -> tuple[curves.Curve, curves.Curve]:
    """Returns the inherited curve and the effective one. They differ if the class has raw code."""
    raw_functions = _raw_functions(schedule)
    if not raw_functions:
        curve = _validate_and_build(schedule)
        return curve, curve

    def raise_when_used(xp: Backend, step: Array) -> Array:
        return _validate_and_build(schedule).evaluate(xp, step)

    _check_own_fields(schedule)
    try:
        inherited = _validate_and_build(schedule)
    except ConfigError:
        # Raw code needs the inherited curve only if it calls `super()`, so the error is deferred.
        inherited = curves.Formula(raise_when_used)
        amounts.convert_to_steps(schedule.params, schedule._resolved.clock)
    return inherited, curves.Opaque(type(schedule).__name__, raw_functions)


def _check_own_fields(schedule: Any) -> None:
    """Validates the fields that a class with raw code declares, but not the inherited ones."""
    base = _base_class(type(schedule))
    ancestors: list[Any] = [cls for cls in type(schedule).__mro__ if issubclass(cls, base)]
    inherited = next(cls for cls in ancestors if not is_lingvo_style(cls)).Params().GetKeys()
    own = [name for name in schedule.params.GetKeys() if name not in inherited]
    checking.check_values(schedule.params, own)


def _validate_and_build(schedule: Any) -> curves.Curve:
    """Runs the validation that `resolve` deferred, and builds the inherited curve."""
    checking.check(schedule.params)
    schedule.params._FromCluster()
    curve: curves.Curve = schedule._BuildCurve()
    return curve


def _raw_functions(schedule: Any) -> dict[str, Callable[[Array], Array]]:
    """Returns the class's raw TensorFlow or JAX methods, by backend name."""
    functions = {}
    if _overrides(type(schedule), "Value") or uses_own_get_step(type(schedule)):
        functions["tf"] = _wrap_value_method(schedule)
    if _overrides(type(schedule), "value"):
        functions["jax"] = schedule.value
    return functions


def _wrap_value_method(schedule: Any) -> Callable[[Array], Array]:
    """Wraps `Value` as a function of the step. Older Lingvo code reads it from the context."""
    takes_step = bool(inspect.signature(schedule.Value).parameters)

    def value_at(step: Array) -> Array:
        with GlobalStepContext(step):
            if takes_step:
                return schedule.Value(step)
            return schedule.Value()

    return value_at
