"""What only a subclass written in Lingvo's way needs. `resolve` and `BaseSchedule` call it.

Such a class has its own `__init__`, or a `Value` or `value` in raw TensorFlow or JAX. Ours have a
`Curve` and nothing more. It differs from them in three ways:

- Its constructor may derive fields, so they are checked only when its curve is built.
- It creates children itself, with `CreateChild`, from fields that it made with `Define`.
- Its raw code replaces the curve that it inherits, unless that code calls `super()`.
"""

import contextlib
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from lingsched import cluster_factory, curves
from lingsched.backends import Array, Backend
from lingsched.errors import ConfigError, under
from lingsched.hyperparams import Params, checking
from lingsched.py_utils import GlobalStepContext
from lingsched.run import Clock
from lingsched.schedule import amounts

_OWN_ATTRIBUTES = ("curve", "params", "children")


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
        """Instantiates a sub-schedule, from the constructor of a subclass in Lingvo's way.

        Args:
            name: The child becomes `self.<name>`.
            params: Its Params. Their amounts are counted by this schedule's run.
        """
        with under(name):
            child = self._BuildChild(params)
        self._Adopt(name, child)

    def CreateChildren(self, name: str, params: Sequence[Params] | dict[str, Params]) -> None:
        """Like `CreateChild`, for a list or a dict of `params`, which `self.<name>` mirrors."""
        items = params.items() if isinstance(params, dict) else enumerate(params)
        built = {}
        for key, child in items:
            with under(f"{name}[{key!r}]"):
                built[key] = self._BuildChild(child)
        self._Adopt(name, built if isinstance(params, dict) else list(built.values()))

    def _Adopt(self, name: str, child: Any) -> None:
        if name in _OWN_ATTRIBUTES or hasattr(_base_class(type(self)), name):
            raise ConfigError("is the name of a schedule's own attribute. Rename the child", name)
        self.children[name] = child
        setattr(self, name, child)


def _base_class(cls: type) -> Any:
    """`BaseSchedule`, which cannot be imported here: the class whose own base is the mixin."""
    return next(base for base in cls.__mro__ if LingvoLayer in base.__bases__)


def _overrides(cls: type, method: str) -> bool:
    return getattr(cls, method) is not getattr(_base_class(cls), method)


def is_used_by(cls: type) -> bool:
    """Whether a schedule's class is written in Lingvo's way."""
    return any(_overrides(cls, method) for method in ("__init__", "Value", "value"))


def resolve_what_is_possible(params: Any, clock: Clock) -> None:
    """Turns amounts into steps before the constructor sees them, unless it has fields to fill."""
    lacks_a_field = any(
        field.required and vars(params)[name] is None for name, field in params._fields.items()
    )
    if not lacks_a_field:
        params._Place(clock)
    # The constructor may set the number of splits itself. If not, `_checked_curve` raises this.
    with contextlib.suppress(ConfigError):
        params._FromCluster()


def curves_of(schedule: Any) -> tuple[curves.Curve, curves.Curve]:
    """The inherited curve and the computed one, which differ if the class has raw code."""
    raw_functions = _raw_functions(schedule)
    if not raw_functions:
        curve = _checked_curve(schedule)
        return curve, curve

    def raise_when_used(xp: Backend, step: Array) -> Array:
        return _checked_curve(schedule).evaluate(xp, step)

    _check_own_fields(schedule)
    try:
        inherited = _checked_curve(schedule)
    except ConfigError:
        # Raw code needs the inherited curve only if it calls `super()`, so the error can wait.
        inherited = curves.Formula(raise_when_used)
        amounts.place(schedule.params, schedule._resolved.clock)
    return inherited, curves.Opaque(type(schedule).__name__, raw_functions)


def _check_own_fields(schedule: Any) -> None:
    """Checks the fields that raw code has declared for itself, whatever the inherited ones hold."""
    base = _base_class(type(schedule))
    ancestors: list[Any] = [cls for cls in type(schedule).__mro__ if issubclass(cls, base)]
    inherited = next(cls for cls in ancestors if not is_used_by(cls)).Params().GetKeys()
    own = [name for name in schedule.params.GetKeys() if name not in inherited]
    checking.check_values(schedule.params, own)


def _checked_curve(schedule: Any) -> curves.Curve:
    """The inherited curve, after the checks that resolving left for now."""
    checking.check(schedule.params)
    schedule.params._FromCluster()
    curve: curves.Curve = schedule._BuildCurve()
    return curve


def _raw_functions(schedule: Any) -> dict[str, Callable[[Array], Array]]:
    """What the class has written in raw TensorFlow or JAX, by the name of that backend."""
    functions = {}
    if _overrides(type(schedule), "Value"):
        functions["tf"] = _value_at_step(schedule)
    if _overrides(type(schedule), "value"):
        functions["jax"] = schedule.value
    return functions


def _value_at_step(schedule: Any) -> Callable[[Array], Array]:
    """`Value` as a function of the step. Older Lingvo code takes none, and reads the context."""
    takes_step = bool(inspect.signature(schedule.Value).parameters)

    def value_at(step: Array) -> Array:
        with GlobalStepContext(step):
            if takes_step:
                return schedule.Value(step)
            return schedule.Value()

    return value_at
