"""`BaseSchedule`: from resolved Params to a curve, and a curve's value in each framework."""

import contextlib
from typing import Any, ClassVar, overload

from lingsched import backends, cluster_factory, curves
from lingsched.backends import PYTHON, Array, untraced
from lingsched.errors import ConfigError, InvalidValueError, under
from lingsched.hyperparams import InstantiableParams, field, registry, tree
from lingsched.hyperparams.fields import DTypeName, FloatDType
from lingsched.py_utils import GetGlobalStep, context_step
from lingsched.run import Clock, Run
from lingsched.schedule import amounts, lingvo_style
from lingsched.schedule.evaluation import AnyStep, ManySteps, OneStep, Tensor, Values, evaluate
from lingsched.schedule.purpose import Purpose
from lingsched.schedule.resolve import Resolvable, Resolved, resolve
from lingsched.schedule.stateful import Stateful, replayed


class BaseSchedule(Stateful, lingvo_style.LingvoLayer):
    """A value for each step. A subclass declares its fields in `Params`, and defines `Curve`.

    Build one with `X.Params().Set(...).Instantiate()`. Then call it with a step of any kind, or use
    `Value` for TensorFlow and `value` for JAX. All give the same numbers.

    >>> from lingsched import schedule
    >>> s = schedule.Linear.Params().Set(start=(0, 0), limit=(100, 1)).Instantiate()
    >>> s(25)
    0.25
    >>> s([0, 50, 200]).tolist()
    [0.0, 0.5, 1.0]

    Attributes:
        params: The checked Params, with everything resolved to plain numbers.
        written: The amounts such as `5 epochs` that those numbers stand for, by path.
        children: The sub-schedules, or lists of them, by name.
        curve: What the schedule computes.
        purpose: What the values are for, in a class that is made for one use.
    """

    purpose: ClassVar[Purpose | None] = None

    class Params(Resolvable, InstantiableParams["BaseSchedule"]):
        """The fields that every schedule has."""

        _abstract = True

        name: str = field("LRSched", doc="A name for this schedule.")
        dtype: FloatDType = field(DTypeName("float32"), doc="The type of a framework's result.")

        def Instantiate(self, run: Run | None = None, **kwargs: Any) -> "BaseSchedule":
            """Checks the fields, and builds the schedule from a copy of them.

            Args:
                run: What amounts such as `5 epochs`, and the rest of the run, are counted by.
                **kwargs: Passed to the constructor of a subclass that has its own.

            Returns:
                The schedule. Later changes to these Params do not reach it.

            Raises:
                ConfigError: Names the field that is wrong, and how to mend it.
            """
            return _build(resolve(self, Clock.of(run)), kwargs)

    # `_build` sets these before the constructor runs. Pickling builds from them again.
    _resolved: Resolved
    _constructor_arguments: dict[str, Any]
    _cluster_when_built: cluster_factory.Cluster | None = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        registry.register(cls)

    def __init__(self, params: Params) -> None:
        uses_lingvo_style = lingvo_style.is_used_by(type(self))
        if "_resolved" not in vars(self):
            # It was constructed as `X(params)`, and not by `Instantiate`.
            resolved = self._resolved = resolve(params, Clock.of(None))
            self._constructor_arguments = {}
        elif uses_lingvo_style:
            # The subclass's constructor may have changed `params` on their way here.
            resolved = resolve(params, self._resolved.clock).remembering(self._resolved)
        else:
            resolved = self._resolved
        self.params: Any = resolved.params
        self.written: dict[str, str] = resolved.written
        self._dtype = str(self.params.dtype)
        self.children = _build_children(resolved)
        vars(self).update(self.children)
        if uses_lingvo_style:
            self._cluster_when_built = cluster_factory.Current()
            self._inherited_curve, self.curve = lingvo_style.curves_of(self)
        else:
            self._inherited_curve = self.curve = self._BuildCurve()

    @property
    def run(self) -> Run:
        """The facts that the schedule's amounts were counted by."""
        return self._resolved.clock.run

    def Curve(self, p: Any) -> curves.Curve:
        """Builds what the schedule computes. A subclass defines it, and never calls it.

        Args:
            p: The schedule's Params, checked, and with every amount turned into steps.

        Returns:
            A tree of the nodes in `lingsched.curves`, which any framework can evaluate.
        """
        raise ConfigError(f"{type(self).__name__} has no Curve method. Use or write a subclass.")

    def ChildCurves(self, name: str) -> list[curves.Curve]:
        """For `Curve`: the curves of the sub-schedules in the field `name`, be it one or a list."""
        held = self.children.get(name, [])
        if isinstance(held, BaseSchedule):
            return [held.curve.within(name)]
        return [child.curve.within(path) for path, child in tree.entries(name, held) or ()]

    @overload
    def __call__(self, step: OneStep) -> float: ...
    @overload
    def __call__(self, step: ManySteps) -> Values: ...
    @overload
    def __call__(self, step: Tensor) -> Array: ...
    @untraced
    def __call__(self, step: AnyStep) -> Array:
        """The value at a step, in the kind of that step.

        Args:
            step: The number of updates so far: a number, a list or an ndarray of them, or a
                tensor of TensorFlow, JAX or PyTorch, which may be traced.

        Returns:
            A float for a number, and a float64 ndarray for a list or an ndarray. For a tensor,
            a tensor of the same framework and shape, of the type in the field `dtype`.

        Raises:
            ConfigError: The step is not a number, or a part is written in another framework.
        """
        # The commonest call takes the shortest way.
        if type(step) is int and not self.curve.externals:
            return float(self.curve.evaluate(PYTHON, step))
        return evaluate(self.curve, step, backends.name_for(step), self._dtype)

    @untraced
    def Value(self, step: "AnyStep | None" = None) -> Array:
        """The value in TensorFlow: eager, in a `tf.function`, or in a TF1 graph.

        Args:
            step: Any step but one that another framework is tracing. If it is None, that of
                the innermost `py_utils.GlobalStepContext`, or else TensorFlow's global step.

        Returns:
            A `tf.Tensor` in the shape of the step, of the type in the field `dtype`.
        """
        # An override that gets here has called `super()`, and must not be sent to itself again.
        is_overridden = type(self).Value is not BaseSchedule.Value
        curve = self._inherited_curve if is_overridden else self.curve
        if step is None and not curve.needs_step:
            step = context_step(default=0)
        return evaluate(curve, self.GetStep(step), "tf", self._dtype)

    def value(self, step: AnyStep, state: Any = None) -> Array:
        """The value in JAX, eager or under `jit`, `vmap`, `scan` and `grad`.

        Args:
            step: Any step but one that another framework is tracing.
            state: For a schedule with a `DevBased` in it, what `initial_state` or `observe` gave.
                The call is then pure, and reads no history.

        Returns:
            A `jax.Array` in the shape of the step, of the type in the field `dtype`.
        """
        is_overridden = type(self).value is not BaseSchedule.value
        curve = self._inherited_curve if is_overridden else self.curve
        if state is None:
            return evaluate(curve, step, "jax", self._dtype)
        xp = backends.get("jax", self._dtype).giving(self._Factors(state))
        return xp.run(curve.evaluate, backends.step_for("jax", step))

    @staticmethod
    def GetStep(step: Any = None) -> Any:
        """`step` if it is given, and else the global step. It is an error if there is neither."""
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
            with amounts.recalling(self.written):
                return self.Curve(self.params)
        except ArithmeticError as error:
            raise ConfigError(
                f"its numbers are too large or too small to work with: {error}"
            ) from error

    def _BuildChild(self, params: Any) -> Any:
        if not isinstance(params, BaseSchedule.Params):
            return params.Instantiate()
        return _build(resolve(params, self._resolved.clock), {})

    def __reduce__(self) -> tuple[Any, ...]:
        """A curve holds closures, which do not pickle, so a copy is built again."""
        if self._replay is not None:
            return replayed, self._replay
        # Only parts in Lingvo's way have one, and they were all built in the same.
        clusters = [part._cluster_when_built for _, part in self.Parts()]
        cluster = next((cluster for cluster in clusters if cluster is not None), None)
        return _rebuild, (self._resolved, self._constructor_arguments, cluster), self._Memory()

    def __repr__(self) -> str:
        return f"{self.params!r}.Instantiate()"


def _build(resolved: Resolved, arguments: dict[str, Any]) -> BaseSchedule:
    """Does `cls(params, **arguments)`, for an object that already knows what resolving found.

    A constructor in Lingvo's way passes only `params` up, so nothing else can go through it.
    """
    cls = resolved.params.cls
    params = resolved.params
    if lingvo_style.is_used_by(cls):
        params = params.Copy()  # It may change them, and a pickle needs them as they were.
    schedule: BaseSchedule = cls.__new__(cls, params, **arguments)
    schedule._resolved = resolved
    schedule._constructor_arguments = arguments
    cls.__init__(schedule, params, **arguments)
    return schedule


def _build_children(resolved: Resolved) -> lingvo_style.Children:
    children = lingvo_style.Children()
    for path, child in resolved.children.items():
        with under(path):
            built = _build(child, {})
        name = amounts.field_of(path)
        if name == path:
            children[name] = built
        else:
            children.setdefault(name, []).append(built)
    return children


def _rebuild(
    resolved: Resolved, arguments: dict[str, Any], cluster: cluster_factory.Cluster | None
) -> BaseSchedule:
    """Unpickles a schedule. Stored pickles call this by its name, with these arguments."""
    # A constructor in Lingvo's way runs again, and must see the cluster that it first saw.
    with cluster or contextlib.nullcontext():
        return _build(resolved, arguments)


def require_schedule(schedule: object) -> BaseSchedule:
    """`schedule`, which a user has given where one is needed."""
    if not isinstance(schedule, BaseSchedule):
        fix = "Call its Instantiate()" if hasattr(schedule, "Instantiate") else ""
        with under("schedule"):
            raise InvalidValueError("a schedule, such as plan['learning_rate']", schedule, fix)
    return schedule
