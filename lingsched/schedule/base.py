"""`BaseSchedule`, which builds a curve from resolved Params and evaluates it in any framework."""

import contextlib
import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias, cast, overload

from lingsched import backends, cluster_factory, curves
from lingsched.backends import FRAMEWORKS, PYTHON, Array, untraced
from lingsched.errors import ConfigError, InvalidValueError, error_path
from lingsched.hyperparams import InstantiableParams, field, registry, tree
from lingsched.hyperparams.fields import DTypeName, FloatDType, signature_of
from lingsched.hyperparams.params import as_builtin_containers
from lingsched.py_utils import GetGlobalStep, context_step
from lingsched.run import Clock, Run
from lingsched.schedule import amounts, composition, lingvo_style
from lingsched.schedule.purpose import Purpose
from lingsched.schedule.resolve import Resolvable, Resolved, resolve
from lingsched.schedule.stateful import Stateful, replayed

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Tensor(Protocol):
    """An array, tensor or variable of any framework, typed structurally to avoid importing one."""

    @property
    def shape(self) -> Any: ...
    @property
    def dtype(self) -> Any: ...


# These are strings, since `import lingsched` does not load NumPy.
ScalarStep: TypeAlias = "float | np.integer[Any] | np.floating[Any]"
StepBatch: TypeAlias = "NDArray[Any] | Sequence[ScalarStep | Sequence[ScalarStep]]"
ValueArray: TypeAlias = "NDArray[np.float64]"
AnyStep: TypeAlias = "ScalarStep | StepBatch | Tensor"
Operand: TypeAlias = "BaseSchedule | BaseSchedule.Params | float"


class _ConstructorSignature:
    """Shows a schedule's fields to `inspect.signature`, and so to `help`, Fiddle and the like."""

    def __get__(self, instance: object, cls: Any) -> inspect.Signature | None:
        has_own_params_method = not isinstance(cls.Params, type)
        if (
            instance is not None
            or has_own_params_method
            or cls.__init__ is not BaseSchedule.__init__
        ):
            return None
        fields = signature_of(cls.Params).parameters
        run = inspect.Parameter("run", inspect.Parameter.KEYWORD_ONLY, default=None)
        # Every schedule has `name` and `dtype`, so its own fields go first.
        ordered = sorted(fields.values(), key=lambda each: each.name in ("name", "dtype"))
        return inspect.Signature([*ordered, *([] if "run" in fields else [run])])


class BaseSchedule(Stateful, lingvo_style.LingvoLayer, tree.Built):
    """A value for each step. A subclass declares its fields in `Params`, and defines `Curve`.

    Build one with `X(field=...)`, short for `X.Params().Set(field=...).Instantiate()`. Then call it
    with a step of any type, or use `Value` for TensorFlow and `value` for JAX. All give the same
    numbers. `*` and `+` combine it with other schedules and with numbers.

    >>> from lingsched import schedule
    >>> s = schedule.Linear(start=(0, 0), limit=(100, 1))
    >>> s(25)
    0.25
    >>> s([0, 50, 200]).tolist()
    [0.0, 0.5, 1.0]
    >>> (2 * s + 1)(25)
    1.5

    Args:
        params: The Params to build from, instead of `fields`.
        run: The run that converts amounts such as `5 epochs` to steps, and sets default lengths.
        **fields: The values of the fields that `Params` declares.

    Attributes:
        params: The validated Params, with everything resolved to plain numbers. They are immutable,
            except for a `metric_history`.
        written: The amounts such as `5 epochs` that those numbers were converted from, by path.
        children: The sub-schedules, or lists of them, by name.
        curve: The root node of the curve that the schedule computes.
        purpose: What the values are for, if the class is meant for a single use.
    """

    purpose: ClassVar[Purpose | None] = None
    __signature__ = _ConstructorSignature()
    __array_ufunc__ = None  # So that NumPy leaves `np.float64(2) * schedule` to us.

    class Params(Resolvable, InstantiableParams["BaseSchedule"]):
        """The fields that every schedule has."""

        _abstract = True
        __array_ufunc__ = None

        name: str = field("LRSched", doc="A name for this schedule.")
        dtype: FloatDType = field(DTypeName("float32"), doc="The dtype of a framework's result.")

        def Instantiate(self, run: Run | None = None, **kwargs: Any) -> "BaseSchedule":
            """Validates the fields, and builds the schedule from a copy of them.

            Args:
                run: The run that converts amounts such as `5 epochs` to steps, and sets default
                    lengths.
                **kwargs: Passed to the constructor of a subclass that has its own.

            Returns:
                The schedule. Later changes to these Params do not affect it.

            Raises:
                ConfigError: A field is invalid. The message names the field and the fix.
            """
            return _build_whole(resolve(self, Clock.of(run)), kwargs)

        @classmethod
        def _FromValue(cls, value: Any) -> Any:
            if isinstance(value, BaseSchedule):
                return value._AsParams()
            return composition.constant(value) if composition.is_number(value) else value

        def __mul__(self, other: "Operand") -> "BaseSchedule.Params":
            return cast(BaseSchedule.Params, composition.combine("*", self, other))

        def __rmul__(self, other: "Operand") -> "BaseSchedule.Params":
            return cast(BaseSchedule.Params, composition.combine("*", other, self))

        def __add__(self, other: "Operand") -> "BaseSchedule.Params":
            return cast(BaseSchedule.Params, composition.combine("+", self, other))

        def __radd__(self, other: "Operand") -> "BaseSchedule.Params":
            return cast(BaseSchedule.Params, composition.combine("+", other, self))

    params: Any
    # `_build` sets these before the constructor runs. Unpickling rebuilds the schedule from them.
    _resolved: Resolved
    _constructor_arguments: dict[str, Any]
    _cluster_when_built: cluster_factory.Cluster | None = None
    _uses_own_get_step = False
    # Whether a Lingvo-style constructor is running, and the Params that `super().__init__` built.
    _is_constructing = False
    _params_at_super_init: Any = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        registry.register(cls)
        lingvo_style.wrap_constructor(cls)
        cls._uses_own_get_step = lingvo_style.uses_own_get_step(cls)

    def __init__(
        self, params: Params | None = None, *, run: Run | None = None, **fields: Any
    ) -> None:
        is_direct = "_resolved" not in vars(self)  # It is `X(...)`, and not `Instantiate`.
        if params is None:
            params = type(self).Params().Set(**as_builtin_containers(fields))
        elif not isinstance(params, Resolvable):
            raise ConfigError(f"{type(self).__name__} takes its fields by keyword, or its Params.")
        # When a schedule is rebuilt from its Params, gin adds its bindings again.
        elif fields and (is_direct or self._constructor_arguments):
            raise TypeError(f"{type(self).__name__} takes either Params or keywords, and not both.")
        if is_direct:
            self._resolved = resolve(params, Clock.of(run))
            self._constructor_arguments = {}
        resolved = self._resolved
        if lingvo_style.is_lingvo_style(type(self)):
            # A copy for the constructor to edit. It may already have changed `params`.
            resolved = resolve(params, resolved.clock).merge_written(resolved)
        self.children = lingvo_style.Children()
        if self._is_constructing:
            # The constructor may yet set a field that is missing.
            with contextlib.suppress(ConfigError):
                self._BuildFrom(resolved)
                self._params_at_super_init = self.params.Copy()
            return
        self._BuildFrom(resolved)
        # Otherwise `_build`'s caller does this, since a parent's constructor may edit its parts.
        if is_direct or resolved is not self._resolved:
            tree.make_read_only(self.params)

    def _BeforeConstructor(self, params: Any = None, *args: Any, **kwargs: Any) -> None:
        """For `X(params)`, keeps the Params from before a Lingvo-style constructor edits them."""
        if "_resolved" not in vars(self) and isinstance(params, Resolvable) and not args:
            # They need not be valid until the constructor has edited them.
            with contextlib.suppress(ConfigError):
                self._resolved = resolve(params, Clock.of(kwargs.get("run")))
            self._constructor_arguments = kwargs

    def _AfterConstructor(self) -> None:
        """Applies any edit that a Lingvo-style constructor has made after `super().__init__`."""
        edited, built = self.params, self._params_at_super_init
        self._params_at_super_init = None
        if edited != built:
            effective = edited.Copy()
            ignored = [] if built is None else lingvo_style.fields_fixed_by_constructor(type(self))
            vars(effective).update({name: vars(built)[name] for name in ignored})
            self._BuildFrom(resolve(effective, self._resolved.clock).merge_written(self._resolved))
            if ignored:
                self.params = edited  # As in Lingvo, they show even an edit that has no effect.
        given = vars(self._resolved.params)
        self.params._constructor_edits = {
            name: (given[name], value)
            for name, value in vars(self.params).items()
            if name in given and not tree.equal(given[name], value)
        }
        tree.make_read_only(self.params)

    def _BuildFrom(self, resolved: Resolved) -> None:
        self.params = resolved.params
        self.written: dict[str, str] = resolved.written
        self._dtype = str(self.params.dtype)
        children = _build_children(resolved)
        self.children.update(children)
        vars(self).update(children)
        if lingvo_style.is_lingvo_style(type(self)):
            self._cluster_when_built = cluster_factory.Current()
            self._inherited_curve, self.curve = lingvo_style.build_curves(self)
        else:
            self._inherited_curve = self.curve = self._BuildCurve()

    @property
    def run(self) -> Run:
        """The run that was used to convert the schedule's amounts to steps."""
        return self._resolved.clock.run

    def Curve(self, p: Any) -> curves.Curve:
        """Builds the schedule's curve. Subclasses override this method, but never call it.

        Args:
            p: The schedule's validated Params, with every amount converted to steps.

        Returns:
            A tree of the nodes in `lingsched.curves`, which any framework can evaluate.
        """
        raise ConfigError(f"{type(self).__name__} has no Curve method. Use or write a subclass.")

    def ChildCurves(self, name: str) -> list[curves.Curve]:
        """Returns the curves of the sub-schedule, or list of them, in the field `name`."""
        children = self.children.get(name, [])
        if isinstance(children, BaseSchedule):
            return [children.curve.within(name)]
        return [child.curve.within(path) for path, child in tree.entries(name, children) or ()]

    @overload
    def __call__(self, step: ScalarStep) -> float: ...
    @overload
    def __call__(self, step: StepBatch) -> ValueArray: ...
    @overload
    def __call__(self, step: Tensor) -> Array: ...
    @untraced
    def __call__(self, step: AnyStep) -> Array:
        """Returns the value at a step, in the step's own framework.

        Args:
            step: The number of updates so far: a number, a list or an ndarray of them, or a
                tensor of TensorFlow, JAX or PyTorch, which may be traced.

        Returns:
            A float for a number, and a float64 ndarray for a list or an ndarray. For a tensor, a
            tensor of the same framework and shape, with the schedule's `dtype`.

        Raises:
            ConfigError: The step is not a number, or a part is written in another framework.
        """
        # Fast path for the most common call.
        if type(step) is int and not self.curve.externals:
            return float(self.curve.evaluate(PYTHON, step))
        return _evaluate(self.curve, step, backends.name_for(step), self._dtype)

    @untraced
    def Value(self, step: "AnyStep | None" = None) -> Array:
        """Returns the value in TensorFlow: eager, in a `tf.function`, or in a TF1 graph.

        Args:
            step: Any step, unless another framework is tracing it. Defaults to the step of the
                innermost `py_utils.GlobalStepContext`, or else TensorFlow's global step.

        Returns:
            A `tf.Tensor` in the shape of the step, with the schedule's `dtype`.
        """
        # An override that gets here has called `super()`, and must not be called again recursively.
        is_overridden = type(self).Value is not BaseSchedule.Value or self._uses_own_get_step
        curve = self._inherited_curve if is_overridden else self.curve
        if step is None and not curve.needs_step:
            step = context_step(default=0)
        get_step = self.GetStep if self._uses_own_get_step else BaseSchedule.GetStep
        return _evaluate(curve, get_step(step), "tf", self._dtype)

    def value(self, step: AnyStep, state: Any = None) -> Array:
        """Returns the value in JAX, eager or under `jit`, `vmap`, `scan` and `grad`.

        Args:
            step: Any step, unless another framework is tracing it.
            state: For a schedule that contains a `DevBased`, the result of `initial_state` or
                `observe`. The call is then pure, and reads no history.

        Returns:
            A `jax.Array` in the shape of the step, with the schedule's `dtype`.
        """
        is_overridden = type(self).value is not BaseSchedule.value
        curve = self._inherited_curve if is_overridden else self.curve
        if state is None:
            return _evaluate(curve, step, "jax", self._dtype)
        xp = backends.get("jax", self._dtype).giving(self._FactorsBySource(state))
        return xp.run(curve.evaluate, backends.step_for("jax", step))

    def value_at(self, step: AnyStep) -> Array:
        """Returns `value(step)`. Praxis's optimizers call it by this name."""
        return self.value(step)

    @overload
    def __mul__(self, other: "BaseSchedule | float") -> "BaseSchedule": ...
    @overload
    def __mul__(self, other: Params) -> Params: ...
    def __mul__(self, other: Operand) -> Any:
        return composition.combine("*", self, other)

    def __rmul__(self, other: float) -> "BaseSchedule":
        return cast(BaseSchedule, composition.combine("*", other, self))

    @overload
    def __add__(self, other: "BaseSchedule | float") -> "BaseSchedule": ...
    @overload
    def __add__(self, other: Params) -> Params: ...
    def __add__(self, other: Operand) -> Any:
        return composition.combine("+", self, other)

    def __radd__(self, other: float) -> "BaseSchedule":
        return cast(BaseSchedule, composition.combine("+", other, self))

    def _AsParams(self) -> Any:
        return composition.as_params(self)

    @staticmethod
    def GetStep(step: Any = None) -> Any:
        """Returns `step` if it is given, otherwise the global step. Raises if there is neither."""
        if step is None:
            step = GetGlobalStep()
        if step is None:
            raise ConfigError(
                "Value() has no step. Call Value(step), enter py_utils.GlobalStepContext(step), "
                "or create a global step with py_utils.GetOrCreateGlobalStepVar()."
            )
        return step

    def _BuildCurve(self) -> curves.Curve:
        try:
            with amounts.annotate_errors(self.written):
                return self.Curve(self.params)
        except ArithmeticError as error:
            raise ConfigError(
                f"its numbers are too large or too small to evaluate: {error}"
            ) from error

    def _BuildChild(self, params: Any) -> Any:
        params = BaseSchedule.Params._FromValue(params)
        if not isinstance(params, BaseSchedule.Params):
            return params.Instantiate()
        return _build_whole(resolve(params, self._resolved.clock), {})

    def __reduce__(self) -> tuple[Any, ...]:
        """Rebuilds the schedule from its Params, since a curve's closures cannot be pickled."""
        if self._replay is not None:
            return replayed, self._replay
        # Only Lingvo-style parts record a cluster, and they were all built in the same one.
        clusters = [part._cluster_when_built for _, part in self.Parts()]
        cluster = next((cluster for cluster in clusters if cluster is not None), None)
        return _rebuild, (self._resolved, self._constructor_arguments, cluster), self._PickleState()

    def __repr__(self) -> str:
        return f"{tree.clone(self.params, thaw=True)!r}.Instantiate()"


def _evaluate(curve: curves.Curve, step: Any, backend: str, dtype: str) -> Array:
    """Evaluates a curve at `step`.

    Args:
        curve: The curve.
        step: A step of any type. A step from another framework must be concrete.
        backend: The name of the backend that should produce the value.
        dtype: The dtype of a framework's result.
    """
    xp = backends.get(backend, dtype)
    owner = backends.name_for(step)
    if owner != backend and owner in FRAMEWORKS:
        step = backends.step_for(backend, step)
        owner = backends.name_for(step)
    for node in curve.externals:
        node.admit(xp)
    if backend not in FRAMEWORKS or curve.externals:
        return xp.run(curve.evaluate, step)
    # If the step is concrete, computing the value on the host in float64 saves dozens of kernel
    # launches.
    concrete_step = xp.on_host(step) if owner == backend else step
    if concrete_step is None:
        return xp.run(curve.evaluate, step)
    host = backends.get("numpy") if owner == "numpy" else PYTHON
    return xp.from_host(host.run(curve.evaluate, concrete_step))


def _build(resolved: Resolved, arguments: dict[str, Any]) -> BaseSchedule:
    """Like `cls(params, **arguments)`, but attaches `resolved` before `__init__` runs.

    A Lingvo-style constructor passes only `params` to its base class, so `resolved` cannot be an
    argument.
    """
    cls = resolved.params.cls
    params = resolved.params
    if params._built is not None:
        # The part is shared. Instantiating the parent's `params` again gives it one of its own.
        built: BaseSchedule = params._built
        params._built = None
        vars(params).update(vars(built._resolved.params))  # With its editable `metric_history`.
        return built
    if lingvo_style.is_lingvo_style(cls):
        params = params.Copy()  # The constructor may mutate them, and a pickle needs the originals.
    schedule: BaseSchedule = cls.__new__(cls, params, **arguments)
    schedule._resolved = resolved
    schedule._constructor_arguments = arguments
    cls.__init__(schedule, params, **arguments)
    return schedule


def _build_whole(resolved: Resolved, arguments: dict[str, Any]) -> BaseSchedule:
    """Builds a schedule, and makes its Params and those of its parts read-only."""
    schedule = _build(resolved, arguments)
    tree.make_read_only(schedule.params)
    return schedule


def _build_children(resolved: Resolved) -> lingvo_style.Children:
    children = lingvo_style.Children()
    for path, child in resolved.children.items():
        with error_path(path):
            built = _build(child, {})
        name = amounts.top_level_field(path)
        if name == path:
            children[name] = built
        else:
            children.setdefault(name, []).append(built)
    return children


def _rebuild(
    resolved: Resolved, arguments: dict[str, Any], cluster: cluster_factory.Cluster | None
) -> BaseSchedule:
    """Unpickles a schedule. Stored pickles call this by its name, with these arguments."""
    # A Lingvo-style constructor runs again, and must see its original cluster.
    with cluster or contextlib.nullcontext():
        return _build_whole(resolved, arguments)


def require_schedule(schedule: object) -> BaseSchedule:
    """Returns `schedule`, or raises if the user's argument is not an instantiated schedule."""
    if not isinstance(schedule, BaseSchedule):
        fix = "Call its Instantiate()" if hasattr(schedule, "Instantiate") else ""
        with error_path("schedule"):
            raise InvalidValueError("a schedule, such as plan['learning_rate']", schedule, fix)
    return schedule
