"""`BaseSchedule`: from Params to a curve, and from a curve to a number in any framework."""

import contextlib
import inspect
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from lingsched import backends, cluster_factory, curves
from lingsched.backends import PYTHON, Array, untraced
from lingsched.errors import ConfigError, InvalidValueError, under
from lingsched.hyperparams import InstantiableParams, TypedParams, checking, field, registry, tree
from lingsched.hyperparams.fields import DTypeName, FloatDType
from lingsched.py_utils import GetGlobalStep, GlobalStepContext, context_step
from lingsched.run import Clock, Run
from lingsched.schedule import amounts
from lingsched.schedule.stateful import Stateful


class _Children(dict[str, Any]):
    """As in Lingvo, a child is both a key and an attribute."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class _Resolved(NamedTuple):
    """Marks Params whose fields are plain numbers, and keeps what they were made from."""

    clock: Clock
    written: dict[str, str]


class BaseSchedule(Stateful):
    """A value for each step. A subclass declares its fields in `Params`, and defines `Curve`.

    Attributes:
        params: The checked Params, with everything resolved to plain numbers.
        written: The amounts such as `5 epochs` that those numbers stand for, by path.
        children: The sub-schedules, or lists of them, by name.
        curve: What the schedule computes.
    """

    class Params(TypedParams, InstantiableParams["BaseSchedule"]):
        _abstract = True

        name: str = field("LRSched", doc="A name for this schedule.")
        dtype: FloatDType = field(DTypeName("float32"), doc="The type of a framework's result.")

        def Instantiate(self, run: Run | None = None, **kwargs: Any) -> "BaseSchedule":
            """Checks the fields, and builds the schedule from a copy of them.

            Args:
                run: What amounts such as `5 epochs`, and the rest of the run, are counted by.
                **kwargs: Passed to the class.
            """
            resolved = _resolve(self, Clock.of(run))
            return resolved.cls(resolved, **kwargs)

        def _Resolve(self, clock: Clock) -> None:
            """Replaces the fields that depend on the surroundings by numbers, in place."""
            if not (isinstance(self.cls, type) and issubclass(self.cls, BaseSchedule)):
                with under("cls"):
                    raise InvalidValueError("a subclass of BaseSchedule", self.cls)
            written = {path: slot.value for path, slot in amounts.find(self).items()}
            clocks = itertools.chain(self._ChildClocks(clock), itertools.repeat(clock))
            for (path, child), child_clock in zip(self._Children(), clocks, strict=False):
                with under(path):
                    child._Resolve(child_clock)
            if not self._lacks_fields():
                self._Place(clock)
            with contextlib.suppress(*[ConfigError] * self._is_provisional()):
                self._FromCluster()
            if not self._is_provisional():
                with amounts.recalling(written):
                    for name in {path.partition("[")[0] for path in written}:
                        self._fields[name].check_bounds(vars(self)[name], name)
            self._note = _Resolved(clock, written)

        def _Place(self, clock: Clock) -> None:
            """Turns the amounts into steps. The schedule's own step 0 is at `clock`."""
            amounts.place(self, clock)

        def _ChildClocks(self, clock: Clock) -> Iterable[Clock]:
            """Where each child's step 0 is, if it is not at the schedule's own."""
            return ()

        def _lacks_fields(self) -> bool:
            return any(f.required and vars(self)[name] is None for name, f in self._fields.items())

        def _is_provisional(self) -> bool:
            """A subclass in Lingvo's way may derive fields in `__init__`, or use none of ours."""
            methods = ("__init__", "Value", "value")
            return any(getattr(self.cls, m, None) is not getattr(BaseSchedule, m) for m in methods)

        def _FromCluster(self) -> None:
            """Fills in the fields that are left to the current cluster."""

        def _Children(self) -> Iterable[tuple[str, "BaseSchedule.Params"]]:
            """The sub-schedules in typed fields. Those in other fields may be mere templates."""
            for name, value in self.IterParams():
                if self._fields[name].hint is not None:
                    items = tree.entries(name, value) if isinstance(value, list) else None
                    for path, item in items or [(name, value)]:
                        if isinstance(item, BaseSchedule.Params):
                            yield path, item

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        registry.register(cls)

    def __init__(self, params: Params) -> None:
        note = params._note if isinstance(params._note, _Resolved) else None
        self._clock, written = note or (Clock.of(None), {})
        is_final = note and not params._is_provisional()
        self.params: Any = params if is_final else _resolve(params, self._clock)
        self.written: dict[str, str] = self.params._note.written | written
        self.params._note = None
        self.children = _Children()
        self._dtype = str(self.params.dtype)
        for path, child in self.params._Children():
            name, is_item, _ = path.partition("[")
            with under(path):
                built = child.cls(child)
            if is_item:
                self.children.setdefault(name, []).append(built)
            else:
                self.children[name] = built
        vars(self).update(self.children)

        raw = self._RawFunctions()
        try:
            self._own_curve = self._BuildCurve()
        except ConfigError:
            if not raw:
                raise
            # Raw code needs the curve that it inherits only if it calls `super()`.
            self._own_curve = curves.Formula(lambda xp, t: self._BuildCurve().evaluate(xp, t))
        self.curve = curves.Opaque(type(self).__name__, raw) if raw else self._own_curve

    @property
    def run(self) -> Run:
        """The facts that the schedule's amounts were counted by."""
        return self._clock.run

    @property
    def cluster(self) -> cluster_factory.Cluster:
        """The current cluster, as in Lingvo."""
        return cluster_factory.Current()

    def Curve(self, p: Any) -> curves.Curve:
        """Builds what the schedule computes from its checked Params."""
        raise ConfigError(f"{type(self).__name__} has no Curve method. Use or write a subclass.")

    @untraced
    def __call__(self, step: Any) -> Array:
        """The value, in the kind of the step: a float, an ndarray, or a framework's tensor."""
        if type(step) is int and not self.curve.externals:
            return float(self.curve.evaluate(PYTHON, step))
        return self._Evaluate(backends.name_for(step), self.curve, step)

    @untraced
    def Value(self, step: Any = None) -> Array:
        """The value as a `tf.Tensor`, at `step` or else at that of the `GlobalStepContext`."""
        curve = self._CurveFor("Value")
        if step is None and not curve.needs_step:
            step = context_step(default=0)
        return self._Evaluate("tf", curve, self.GetStep(step))

    def value(self, step: Any, state: Any = None) -> Array:
        """The value as a `jax.Array`. With an explicit `state`, it reads no history."""
        curve = self._CurveFor("value")
        if state is not None:
            return (
                backends.get("jax", self._dtype)
                .giving(self._Factors(state))
                .run(curve.evaluate, step)
            )
        return self._Evaluate("jax", curve, step)

    @staticmethod
    def GetStep(step: Any = None) -> Any:
        """`step`, or else the global step."""
        step = GetGlobalStep() if step is None else step
        if step is None:
            raise ConfigError(
                "Value() has no step. Call Value(step), enter py_utils.GlobalStepContext(step), "
                "or create a global step with py_utils.GetOrCreateGlobalStepVar()."
            )
        return step

    def CreateChild(self, name: str, params: Params) -> None:
        """Instantiates a sub-schedule as `self.<name>`, in Lingvo's way."""
        with under(name):
            self._Adopt(name, self._Build(params))

    def CreateChildren(self, name: str, params: Sequence[Params] | dict[str, Params]) -> None:
        """Instantiates a list or dict of sub-schedules as `self.<name>`, in Lingvo's way."""
        built = {}
        for key, child in params.items() if isinstance(params, dict) else enumerate(params):
            with under(f"{name}[{key!r}]"):
                built[key] = self._Build(child)
        with under(name):
            self._Adopt(name, built if isinstance(params, dict) else list(built.values()))

    def ChildCurves(self, name: str) -> list[curves.Curve]:
        """The curves of the sub-schedules in the field `name`, labelled with their paths."""
        held = self.children.get(name, [])
        if isinstance(held, BaseSchedule):
            return [held.curve.within(name)]
        return [child.curve.within(path) for path, child in tree.entries(name, held) or ()]

    def _Build(self, params: Any) -> Any:
        if not isinstance(params, BaseSchedule.Params):
            return params.Instantiate()
        resolved = _resolve(params, self._clock)
        return resolved.cls(resolved)

    def _BuildCurve(self) -> curves.Curve:
        if self.params._is_provisional():
            checking.check(self.params, now=True)
            self.params._FromCluster()
        try:
            with amounts.recalling(self.written):
                return self.Curve(self.params)
        except ArithmeticError as error:
            raise ConfigError(
                f"its numbers are too large or too small to work with: {error}"
            ) from error

    def _Adopt(self, name: str, child: Any) -> None:
        if name in ("curve", "params", "children") or hasattr(BaseSchedule, name):
            raise ConfigError("is the name of a schedule's own attribute. Rename the child")
        self.children[name] = child
        setattr(self, name, child)

    def _Evaluate(self, name: str, curve: curves.Curve, step: Any) -> Array:
        xp, origin = backends.get(name, self._dtype), backends.name_for(step)
        if origin in backends.FRAMEWORKS and origin != name:
            raise backends.foreign_step(name, origin)
        for node in curve.externals:
            node.admit(xp)
        if name in backends.FRAMEWORKS and not curve.externals:
            known = step if origin != name else xp.on_host(step)
            if known is not None:
                host = backends.get("numpy") if origin == "numpy" else PYTHON
                return xp.from_host(host.run(curve.evaluate, known))
        return xp.run(curve.evaluate, step)

    def _CurveFor(self, method: str) -> curves.Curve:
        """An override that gets here has called `super()`, and wants the inherited curve."""
        overridden = getattr(type(self), method) is not getattr(BaseSchedule, method)
        return self._own_curve if overridden else self.curve

    def _RawFunctions(self) -> dict[str, Callable[[Array], Array]]:
        """What a subclass wrote in raw TensorFlow or JAX."""
        raw: dict[str, Callable[[Array], Array]] = {}
        if type(self).Value is not BaseSchedule.Value:
            takes_step = bool(inspect.signature(self.Value).parameters)

            def in_context(step: Array) -> Array:
                with GlobalStepContext(step):
                    return self.Value(step) if takes_step else self.Value()

            raw["tf"] = in_context
        if type(self).value is not BaseSchedule.value:
            raw["jax"] = self.value
        return raw

    def __reduce__(self) -> tuple[Any, ...]:
        params = self.params.Copy()
        if params._is_provisional():
            params._note = _Resolved(self._clock, self.written)
        return type(self), (params,), self.SaveState() or None

    def __setstate__(self, saved: list[list[float]]) -> None:
        self.RestoreState(saved)

    def __repr__(self) -> str:
        return f"{self.params!r}.Instantiate()"


def _resolve(params: BaseSchedule.Params, clock: Clock) -> BaseSchedule.Params:
    """A copy in which every field is checked, and holds plain numbers."""
    resolved: BaseSchedule.Params = checking.checked_copy(params)
    resolved._Resolve(clock)
    return resolved


def require_schedule(schedule: object) -> BaseSchedule:
    """`schedule`, which a user has given where one is needed."""
    if not isinstance(schedule, BaseSchedule):
        fix = "Call its Instantiate()" if hasattr(schedule, "Instantiate") else ""
        with under("schedule"):
            raise InvalidValueError("a schedule, such as plan['learning_rate']", schedule, fix)
    return schedule
