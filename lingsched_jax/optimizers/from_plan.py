"""A plan's optimizer, put together from optax's parts."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax

from lingsched.backends import Array
from lingsched.errors import ConfigError, under
from lingsched.optim import rules
from lingsched.optim.groups import Assignment
from lingsched.optim.section import Optimizer
from lingsched.optim.settings import Settings
from lingsched.plan import Plan
from lingsched_jax.optimizers import following, layerwise, muon, trees
from lingsched_jax.optimizers.trees import Tree

# The value of each schedule at one update, by its name in the plan.
Current = Mapping[str, Array]


def optimizer(plan: Plan) -> Any:
    """Builds the optimizer that a plan describes, as an optax transformation.

    It follows the plan's schedules, and clips, accumulates and excludes weights from decay as the
    plan says. Call `update(gradients, state, weights)` once a batch: while it accumulates, the
    change that it gives is zero. `applied` and `observe` take its state.

    Each weight is trained as the first of the plan's `groups` that matches its path says. All the
    groups share one count of updates, and are clipped by one norm. `init` warns of a pattern that
    matches nothing, and refuses a weight that Muon is to train but that is no matrix.

    Args:
        plan: An instantiated plan with an `optimizer` section.

    Returns:
        An `optax.GradientTransformation`.

    Raises:
        ConfigError: The plan has no `optimizer` section, or it names Muon and optax is too old.

    >>> from lingsched import schedule
    >>> warmup = schedule.Linear.Params().Set(start=(0, 0.25), limit=(100, 1.0))
    >>> p = Plan.Params().Set(schedules={"learning_rate": warmup}, optimizer={"name": "sgd"})
    >>> tx = optimizer(p.Instantiate())
    >>> weights = {"kernel": 1.0}
    >>> change, state = tx.update({"kernel": 2.0}, tx.init(weights), weights)
    >>> float(change["kernel"])
    -0.5
    """
    section = plan.require_optimizer()
    _require_support(section)
    schedules = dict(section.followed)
    if "learning_rate" not in section.schedule_names:
        # The rate is a fixed number, which `applied` gives all the same.
        schedules["learning_rate"] = section.schedules["learning_rate"]
    tx = following.follow(schedules, functools.partial(_at_one_update, section))
    if section.accumulate == 1:
        return tx
    return _accumulating(tx, section.accumulate)


def _accumulating(tx: Any, batches: int) -> Any:
    multi_steps = optax.MultiSteps(tx, batches)

    def init(params: Tree) -> Any:
        state = multi_steps.init(params)
        # Some versions of optax keep every mean in float32, and drop the imaginary part in silence.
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


def _require_support(section: Optimizer) -> None:
    places: dict[str, Settings] = {"optimizer": section}
    for index, group in enumerate(section.groups):
        places[f"optimizer.groups[{index}]"] = group
    for place, settings in places.items():
        if settings.name == "muon":
            with under(place):
                muon.require_support()


def _at_one_update(section: Optimizer, step: Array, current: Current) -> Any:
    """The whole optimizer, for any tree of weights, with each schedule at its `current` value."""

    def assign(tree: Tree, *, warn: bool) -> list[Assignment]:
        if section.groups:
            return section.assign(trees.paths(tree), warn=warn)
        return section.assign(trees.paths_for(section.exclusion, tree, warn=warn), warn=warn)

    def init(params: Tree) -> Any:
        arrays = jax.tree.leaves(params)
        # `optax.tree_map_params` calls this with a stand-in that has no leaves to match.
        weights = assign(params, warn=bool(arrays))
        for weight, array in zip(weights, arrays, strict=True):
            weight.settings.check_shape(weight.path, array.shape)
        return _chain(section, weights, current).init(params)

    def update(gradients: Tree, state: Any, params: Tree = None) -> Any:
        weights = assign(gradients, warn=False)
        changes, state = _chain(section, weights, current).update(gradients, state, params)
        if section.groups:
            # Every optimizer's change is proportional to its rates, so a fixed scale can be applied
            # last. A group is then one optimizer, however many layers it decays over.
            scales = _hidden_from_compiler([float(weight.lr_scale) for weight in weights], step)
            changes = jax.tree.map(jnp.multiply, changes, trees.shaped_like(changes, scales))
        return changes, state

    return optax.GradientTransformation(init, update)


def _unchanged(numbers: list[float]) -> list[float]:
    return numbers


def _spoilt(numbers: list[float]) -> list[float]:
    return [math.nan * number for number in numbers]


def _hidden_from_compiler(numbers: list[float], step: Array) -> Any:
    """The same numbers, by way of a condition that always holds but that XLA cannot foresee.

    As constants, they would be built into each layer's kernel. Layers of one shape could then not
    share a kernel, and 100 of them would take several times as long to compile. XLA on a CPU
    sees through `optimization_barrier`.
    """
    return jax.lax.cond(step >= 0, _unchanged, _spoilt, numbers)


def _chain(section: Optimizer, weights: Sequence[Assignment], current: Current) -> Any:
    # Checkpoints go by the structure of the state, which is the nesting of these parts.
    parts = []
    if section.clip_norm:
        parts.append(optax.clip_by_global_norm(section.clip_norm))
    if section.groups:
        for settings in [section, *section.groups]:
            parts.append(_for_its_own_weights(settings, weights, current))
    else:
        parts.append(_named_optimizer(section, weights, current))
    return optax.chain(*parts)


def _for_its_own_weights(
    settings: Settings, weights: Sequence[Assignment], current: Current
) -> Any:
    """Turns the gradients of one group's weights into changes, and leaves the rest as they are."""
    own = [weight for weight in weights if weight.settings is settings]

    def is_own(tree: Tree) -> Tree:
        return trees.shaped_like(tree, [weight.settings is settings for weight in weights])

    return optax.masked(_named_optimizer(settings, own, current), is_own)


def _named_optimizer(settings: Settings, weights: Sequence[Assignment], current: Current) -> Any:
    """The optimizer that `settings` names, for a tree whose leaves are the `weights`."""
    name = settings.name
    arguments = _arguments(settings, current)
    rate = arguments.pop("learning_rate")
    if name in ("lars", "lamb"):
        rule = rules.Lars(**arguments) if name == "lars" else rules.Lamb(**arguments)
        return layerwise.from_rule(rule, rate, [weight.excluded for weight in weights])

    def decays(tree: Tree) -> Tree:
        return trees.shaped_like(tree, [not weight.excluded for weight in weights])

    decay = arguments.pop("weight_decay")
    if name == "adamw":
        return optax.adamw(rate, **arguments, weight_decay=decay, mask=decays)
    add_decay = optax.identity() if _is_off(decay) else optax.add_decayed_weights(decay, decays)
    if name == "muon":
        direction = muon.direction(**arguments)
        return optax.chain(direction, add_decay, optax.scale_by_learning_rate(rate))
    if _is_off(arguments.get("momentum")):
        arguments["momentum"] = None  # With 0, optax would keep a buffer all the same.
    if name == "rmsprop":
        arguments["eps_in_sqrt"] = False
    return optax.chain(add_decay, getattr(optax, name)(rate, **arguments))


def _arguments(settings: Settings, current: Current) -> dict[str, Any]:
    """The settings at one update, under the names that the optimizer's constructor takes."""
    if settings.name in ("lars", "lamb"):
        arguments = settings.arguments()
    else:
        rho = "decay" if settings.name == "rmsprop" else "rho"
        arguments = settings.arguments(beta1="b1", beta2="b2", epsilon="eps", rho=rho)
    spellings = dict(zip(settings.values, arguments, strict=True))
    for field, schedule in settings.schedules.items():
        if field in settings.schedule_names:
            arguments[spellings[field]] = current[settings.schedule_names[field]]
        else:
            arguments[spellings[field]] = schedule.value(0)  # A fixed rate.
    return arguments


def _is_off(value: Any) -> bool:
    """Whether a setting is fixed at 0. One that follows a schedule is an array, and never off."""
    return isinstance(value, int | float) and value == 0
