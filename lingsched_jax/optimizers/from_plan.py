"""A plan's optimizer, composed from optax transformations."""

import functools
import inspect
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax

from lingsched.backends import Array
from lingsched.errors import ConfigError
from lingsched.optim import factories, rules
from lingsched.optim.factories import Factory
from lingsched.optim.groups import Assignment
from lingsched.optim.section import Optimizer
from lingsched.optim.settings import Settings
from lingsched.plan import Plan, optimizer_section
from lingsched_jax.optimizers import following, layerwise, trees
from lingsched_jax.optimizers.trees import Tree

# The value of each schedule at one update, by its name in the plan.
ScheduleValues = Mapping[str, Array]

_OPTAX_NAMES = {"beta1": "b1", "beta2": "b2", "epsilon": "eps"}
# Such as `weight_decay_rate` in `optax.adafactor`, and `adam_weight_decay` in `optax.contrib.muon`.
_DECAY_ARGUMENT = re.compile(r"(\w+_)?weight_decay(_rate)?")


def optimizer(plan: Plan, *, factory: Factory | None = None) -> Any:
    """Builds the optimizer that a plan describes, as an optax transformation.

    It follows the plan's schedules, and clips, accumulates and excludes weights from decay as the
    plan says. Call `update(gradients, state, weights)` once per batch: while it is accumulating, it
    returns zero updates. `applied` and `observe` take its state.

    Each weight uses the settings of the first of the plan's `groups` that selects it. All
    groups share one step count, and are clipped by one global norm. `init` warns about a pattern
    that matches nothing, and raises if Muon is assigned a weight that is not a matrix.

    Args:
        plan: An instantiated plan with an `optimizer` section.
        factory: For `name: custom`, a function that returns a transformation, such as `optax.lion`.
            It gets the rate and the settings that the plan writes, at their values for the update,
            and no decay for the weights in `exclude`. Each set of weights that share a group, a
            scale and a decay gets a transformation of its own.

    Returns:
        An `optax.GradientTransformation`.

    Raises:
        ConfigError: The plan has no `optimizer` section; it names Muon and optax is too old; or
            `factory` is missing, unused, or does not take one of the plan's settings.

    >>> from lingsched import schedule
    >>> warmup = schedule.Linear.Params().Set(start=(0, 0.25), limit=(100, 1.0))
    >>> p = Plan.Params().Set(schedules={"learning_rate": warmup}, optimizer={"name": "sgd"})
    >>> tx = optimizer(p.Instantiate())
    >>> weights = {"kernel": 1.0}
    >>> change, state = tx.update({"kernel": 2.0}, tx.init(weights), weights)
    >>> float(change["kernel"])
    -0.5
    """
    section = optimizer_section(plan)
    _require_muon_support(section)
    factories.check(section, factory)
    for settings in [section, *section.groups]:
        if factory is not None and settings.name == "custom":
            # Only to report any error now.
            first = {name: schedule(0) for name, schedule in section.followed.items()}
            _custom_optimizer(factory, settings, [], first)
    schedules = dict(section.followed)
    if "learning_rate" not in section.schedule_names:
        # The rate is a fixed number, but `applied` still reports it.
        schedules["learning_rate"] = section.schedules["learning_rate"]
    tx = following.follow(schedules, functools.partial(_build_for_step, section, factory))
    if section.accumulate == 1:
        return tx
    return _accumulate_gradients(tx, section.accumulate)


def _accumulate_gradients(tx: Any, batches: int) -> Any:
    multi_steps = optax.MultiSteps(tx, batches)

    def init(params: Tree) -> Any:
        state = multi_steps.init(params)
        # Some versions of optax keep every mean in float32, and silently drop the imaginary part.
        means = jax.tree.leaves(state.acc_grads)
        arrays = jax.tree.leaves(params)
        for path, array, mean in zip(trees.paths(params), arrays, means, strict=True):
            if jnp.iscomplexobj(array) and not jnp.iscomplexobj(mean):
                raise ConfigError(
                    f"must be 1 with the complex weight {path}, since optax {optax.__version__} "
                    "accumulates only real gradients. Average the batches in your own loop",
                    "optimizer.accumulate",
                )
        return state

    return optax.GradientTransformation(init, multi_steps.update)


def _require_muon_support(section: Optimizer) -> None:
    settings_by_path: dict[str, Settings] = {"optimizer": section}
    for index, group in enumerate(section.groups):
        settings_by_path[f"optimizer.groups[{index}]"] = group
    for path, settings in settings_by_path.items():
        if settings.name == "muon" and not hasattr(optax.contrib, "muon"):
            raise ConfigError(
                f"is muon, which optax {optax.__version__} does not have. "
                "Install optax 0.2.5 or later, or choose another optimizer",
                f"{path}.name",
            )


def _build_for_step(
    section: Optimizer, factory: Factory | None, step: Array, current: ScheduleValues
) -> Any:
    """Builds the optimizer for one update, with each schedule at its `current` value."""

    def init(params: Tree) -> Any:
        trees.reject_value_suffix(section.exclusion, params)
        shapes = [array.shape for array in jax.tree.leaves(params)]
        # `optax.tree_map_params` calls this with a placeholder that has no leaves to match.
        weights = section.assign(trees.paths(params), shapes=shapes, warn=bool(shapes))
        for weight, shape in zip(weights, shapes, strict=True):
            weight.settings.check_shape(weight.path, shape)
        return _chain(section, factory, weights, current).init(params)

    def update(gradients: Tree, state: Any, params: Tree = None, **extra: Any) -> Any:
        shapes = [array.shape for array in jax.tree.leaves(gradients)]
        weights = section.assign(trees.paths(gradients), shapes=shapes, warn=False)
        tx = _chain(section, factory, weights, current)
        changes, state = tx.update(gradients, state, params, **extra)
        if section.groups:
            # A named optimizer's change is proportional to its rates, so a fixed scale can be
            # applied last. A group is then one optimizer, however many layers it decays over.
            fixed = [1.0 if w.settings.name == "custom" else float(w.lr_scale) for w in weights]
            scales = _prevent_constant_folding(fixed, step)
            changes = jax.tree.map(jnp.multiply, changes, trees.unflatten_like(changes, scales))
        return changes, state

    return optax.GradientTransformationExtraArgs(init, update)


def _identity(numbers: list[float]) -> list[float]:
    return numbers


def _to_nan(numbers: list[float]) -> list[float]:
    return [math.nan * number for number in numbers]


def _prevent_constant_folding(numbers: list[float], step: Array) -> Any:
    """Passes `numbers` through an always-true condition, so that XLA cannot constant-fold them.

    As constants, they would be built into each layer's kernel. Layers of one shape could then not
    share a kernel, and 100 of them would take several times as long to compile. XLA on a CPU
    sees through `optimization_barrier`.
    """
    return jax.lax.cond(step >= 0, _identity, _to_nan, numbers)


def _chain(
    section: Optimizer,
    factory: Factory | None,
    weights: Sequence[Assignment],
    current: ScheduleValues,
) -> Any:
    # Checkpoints depend on the structure of the state, which is the nesting of these parts.
    parts = []
    if section.clip_norm:
        parts.append(optax.clip_by_global_norm(section.clip_norm))
    for settings in [section, *section.groups]:
        members = [weight for weight in weights if weight.settings is settings]
        if factory is not None and settings.name == "custom":
            tx = _custom_optimizer(factory, settings, members, current)
        else:
            tx = _named_optimizer(settings, members, current)
        if section.groups:
            tx = _masked(tx, [weight.settings is settings for weight in weights])
        parts.append(tx)
    return optax.chain(*parts)


def _masked(tx: Any, flags: Sequence[bool]) -> Any:
    """Applies `tx` to the leaves whose flag is set, and passes the other gradients through."""
    return optax.masked(tx, lambda tree: trees.unflatten_like(tree, flags))


def _custom_optimizer(
    factory: Factory, settings: Settings, weights: Sequence[Assignment], current: ScheduleValues
) -> Any:
    """Builds the user's optimizer, for a tree whose leaves are the `weights`.

    Its change need not be proportional to its rate: Adafactor's decay ignores the rate. So the
    factory is called for each scale, and again for the weights that get no decay.
    """
    # As far as possible the parts do not depend on the weights, which `tree_map_params` omits.
    scales = sorted({weight.lr_scale for weight in weights}) or [1.0]
    exclusions = [False, True] if settings.exclusion.patterns else [False]
    parts = []
    for scale, excluded in itertools.product(scales, exclusions):
        values = _current_values(settings, current)
        values["learning_rate"] = scale * values["learning_rate"]
        arguments = {}
        if excluded or _is_disabled(values.get("weight_decay")):
            values.pop("weight_decay", None)
            arguments = _no_decay(factory)
        for field, value in values.items():
            arguments[factories.argument_name(factory, field, _OPTAX_NAMES)] = value
        with factories.calling(factory, arguments):
            tx = factory(**arguments)
        if not (hasattr(tx, "init") and hasattr(tx, "update")):
            raise ConfigError(f"must return an optax transformation, got {tx!r}", "factory")
        parts.append(_masked(tx, [(w.lr_scale, w.excluded) == (scale, excluded) for w in weights]))
    return optax.chain(*parts)


def _no_decay(factory: Factory) -> dict[str, float]:
    """Returns the arguments that turn off a factory's weight decay."""
    names = list(filter(_DECAY_ARGUMENT.fullmatch, inspect.signature(factory).parameters))
    try:
        return dict.fromkeys(names or [factories.argument_name(factory, "weight_decay", {})], 0.0)
    except ConfigError:
        raise ConfigError(
            "turns off weight decay for some weights, but the factory takes no weight_decay. Add "
            "that argument, or remove `exclude` and `weight_decay` from the plan",
            "optimizer",
        ) from None


def _named_optimizer(
    settings: Settings, weights: Sequence[Assignment], current: ScheduleValues
) -> Any:
    """Builds the optimizer that `settings` names, for a tree whose leaves are the `weights`."""
    name = settings.name
    arguments = _constructor_arguments(settings, current)
    rate = arguments.pop("learning_rate")
    if name in ("lars", "lamb"):
        rule = rules.Lars(**arguments) if name == "lars" else rules.Lamb(**arguments)
        return layerwise.from_rule(rule, rate, [weight.excluded for weight in weights])

    def decay_mask(tree: Tree) -> Tree:
        return trees.unflatten_like(tree, [not weight.excluded for weight in weights])

    decay = arguments.pop("weight_decay")
    if name == "adamw":
        return optax.adamw(rate, **arguments, weight_decay=decay, mask=decay_mask)
    add_decay = (
        optax.identity() if _is_disabled(decay) else optax.add_decayed_weights(decay, decay_mask)
    )
    if name == "muon":
        direction = _muon_direction(**arguments)
        return optax.chain(direction, add_decay, optax.scale_by_learning_rate(rate))
    if _is_disabled(arguments.get("momentum")):
        arguments["momentum"] = None  # With 0, optax would still keep a buffer.
    if name == "rmsprop":
        arguments["eps_in_sqrt"] = False
    return optax.chain(add_decay, getattr(optax, name)(rate, **arguments))


def _constructor_arguments(settings: Settings, current: ScheduleValues) -> dict[str, Any]:
    """Returns the settings at one update, as keywords for the optimizer's constructor."""
    if settings.name in ("lars", "lamb"):
        arguments = settings.arguments()
    else:
        rho = "decay" if settings.name == "rmsprop" else "rho"
        arguments = settings.arguments(**_OPTAX_NAMES, rho=rho)
    return dict(zip(arguments, _current_values(settings, current).values(), strict=True))


def _current_values(settings: Settings, current: ScheduleValues) -> dict[str, Any]:
    """Returns `settings.values`, with each schedule replaced by its value at one update."""
    values = dict(settings.values)
    for field, schedule in settings.schedules.items():
        if field in settings.schedule_names:
            values[field] = current[settings.schedule_names[field]]
        else:
            values[field] = schedule.value(0)  # A fixed rate.
    return values


def _is_disabled(value: Any) -> bool:
    """Returns whether a setting is fixed at 0. A scheduled setting is an array, so never is."""
    return isinstance(value, int | float) and value == 0


def _muon_direction(momentum: Array, nesterov: bool) -> Any:
    """Returns the transformation from matrix gradients to their orthogonalized momentum.

    The momentum is implemented here, because optax's has a bias correction that PyTorch's lacks,
    and that is wrong for a scheduled momentum.
    """

    def init(params: Tree) -> Any:
        return optax.TraceState(jax.tree.map(jnp.zeros_like, params))

    def blend(buffer: Array, gradient: Array) -> Array:
        return momentum * buffer + (1 - momentum) * gradient

    def update(gradients: Tree, state: Any, params: Tree = None) -> tuple[Tree, Any]:
        buffers = jax.tree.map(blend, state.trace, gradients)
        directions = jax.tree.map(blend, buffers, gradients) if nesterov else buffers
        return jax.tree.map(jax.jit(_orthogonalize), directions), optax.TraceState(buffers)

    return optax.GradientTransformation(init, update)


def _orthogonalize(matrix: Array) -> Array:
    """Runs five Newton-Schulz steps, and scales by `sqrt(max(1, fan_out / fan_in))`."""
    # The shape is (fan_in, fan_out). optax does not export the iteration alone, but its Muon
    # reduces to it with no momentum, no decay, and a rate of -1 to undo the sign flip.
    bare = optax.contrib.muon(learning_rate=-1.0, ns_steps=5, beta=0.0, nesterov=False)
    result, _ = bare.update(matrix, bare.init(matrix), matrix)
    return result
