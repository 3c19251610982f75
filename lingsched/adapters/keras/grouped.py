"""One optimizer over a plan's groups of weights."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from keras import ops

from lingsched.adapters.keras import optimizers
from lingsched.adapters.keras.base import Scheduled
from lingsched.adapters.keras.schedules import (
    LearningRate,
    register,
    schedule_from_config,
    schedule_to_config,
)
from lingsched.adapters.keras.updates import Uniform
from lingsched.backends import Array
from lingsched.errors import ConfigError, error_path
from lingsched.hyperparams import checking, plain
from lingsched.optim import Assignment, Optimizer
from lingsched.optim.settings import Settings
from lingsched.schedule import BaseSchedule

# The arguments of any Keras optimizer that the section decides, or that would go against it.
_DECIDED_BY_SECTION = (
    "learning_rate",
    "weight_decay",
    "clipnorm",
    "clipvalue",
    "global_clipnorm",
    "gradient_accumulation_steps",
)


@register
class Grouped(Scheduled):
    """Counts, accumulates and clips for all weights, and hands each to its group's optimizer.

    It holds all the variables itself, so Keras saves, shards and wraps it like any other. Keras's
    `MultiOptimizer` would clip each group by a norm of its own.

    Args:
        section: A plan's `optimizer` section.
        schedules: The plan's schedules that the section or a group follows.
        **more: Those arguments of any Keras optimizer that a plan lacks, such as `name`.
    """

    def __init__(
        self, section: Optimizer.Params, schedules: Mapping[str, BaseSchedule], **more: Any
    ) -> None:
        settings = Optimizer(section, schedules)
        rate = settings.values["learning_rate"]
        super().__init__(rate, **optimizers.clipping_and_accumulation(settings), **more)
        self._parts = _Parts(section, settings)
        # As an attribute, they are within reach of `tf.train.Checkpoint`.
        self._other_rates = {
            name: LearningRate(schedule, settings.accumulate)
            for name, schedule in settings.followed.items()
            if schedule is not rate
        }

    @property
    def learning_rate(self) -> Array:
        """The section's rate for the next update. A group may scale it, or have its own."""
        return super().learning_rate

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        raise ConfigError(
            "cannot be assigned, since the plan's groups decide each weight's rate. "
            "Change the plan, or give it a DevBased to cut the rate on a plateau",
            "learning_rate",
        )

    @property
    def weight_decay(self) -> None:
        """None, since each group's optimizer applies the decay."""
        return None

    @weight_decay.setter
    def weight_decay(self, value: Any) -> None:
        # Keras's constructor assigns None, before there are parts.
        if value is not None or hasattr(self, "_parts"):
            raise ConfigError(
                "cannot be assigned, since the plan's groups decide each weight's decay. "
                "Change the plan",
                "weight_decay",
            )

    def followed(self) -> dict[str, BaseSchedule]:
        others = {name: rate.schedule for name, rate in self._other_rates.items()}
        return super().followed() | others

    def build(self, variables: Sequence[Any]) -> None:
        """Gives each of the `variables` to its group. Keras calls it before any update."""
        if self.built:
            return
        # A stored model must open, even if it has an empty group, which 0.2.0 allowed.
        is_new = not self._paths.weights
        assignments = self._parts.section.assign(self._paths.of(variables), warn=is_new)
        for variable, assignment in zip(variables, assignments, strict=True):
            assignment.settings.check_shape(assignment.path, tuple(variable.shape))
        super().build(variables)
        self._parts.build(self, variables, assignments)
        # In the order of the weights, so that a file of weights suits any grouping of them.
        for variable, route in zip(variables, self._parts.routes, strict=True):
            for moment in route.optimizer.moments_of(variable):
                self._track_variable(moment)

    def _choose_by(self, paths: Sequence[str]) -> None:
        # The groups' variables have been made by now, so no weight can move.
        assignments = self._parts.section.assign(paths, warn=False)
        for own, built in zip(assignments, self._parts.assignments, strict=True):
            if own._replace(path=built.path) != built:
                raise ConfigError(
                    f"was rebuilt from a config in which {own.path} was {built.path}, which the "
                    "plan treats differently. Compile this model with a new optimizer(plan)",
                    "optimizer",
                )

    def _backend_update_step(
        self, grads: Sequence[Array], variables: Sequence[Any], learning_rate: Array
    ) -> None:
        # Keras hands its rate on to each `update_step` unseen, so that can be all of the rates.
        rates = [learning_rate]
        for schedule in self._parts.schedules[1:]:
            rates.append(schedule(ops.convert_to_tensor(self.iterations)))
        super()._backend_update_step(grads, variables, rates)

    def update_step(self, gradient: Array, variable: Any, rates: Sequence[Array]) -> None:
        """Updates the weight `variable` from its `gradient`, at its own one of the `rates`."""
        route = self._parts.routes[self._get_variable_index(variable)]
        route.optimizer.update_step(gradient, variable, rates[route.schedule] * route.lr_scale)

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, from which `from_config` builds a like optimizer."""
        config: dict[str, Any] = super().get_config()
        for name in _DECIDED_BY_SECTION:
            del config[name]
        config["section"] = plain.to_plain(self._parts.params)
        config["schedules"] = {
            name: schedule_to_config(schedule)
            for name, schedule in self._parts.section.followed.items()
        }
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Grouped":
        """Rebuilds it from the `config` that `get_config` gave. It needs no `custom_objects`."""
        more = dict(config)
        section = checking.from_plain(more.pop("section"), Optimizer.Params)
        stored = more.pop("schedules")
        schedules = {name: schedule_from_config(stored[name]) for name in stored}
        return cls(section, schedules, **more)


class _Route(NamedTuple):
    """What updates one weight: an optimizer, at a multiple of one of `_Parts.schedules`."""

    optimizer: Uniform
    schedule: int
    lr_scale: float


class _Parts:
    """The inner optimizers, out of the sight of Keras, which would save their variables again.

    Attributes:
        params: The section as it was written.
        section: Its settings.
        schedules: Each schedule of a rate, once. The first is the section's.
        assignments: One for each weight, after `build`.
        routes: One for each weight, after `build`.
    """

    def __init__(self, params: Optimizer.Params, section: Optimizer) -> None:
        self.params = params
        self.section = section
        self.schedules: list[BaseSchedule] = []
        self.assignments: Sequence[Assignment] = []
        self.routes: list[_Route] = []
        self._optimizers: dict[Settings, Uniform] = {}
        self._add("optimizer", section)
        for index, group in enumerate(section.groups):
            self._add(f"optimizer.groups[{index}]", group)

    def _add(self, place: str, settings: Settings) -> None:
        with error_path(place):
            self._optimizers[settings] = optimizers.from_settings(settings)
        if settings.values["learning_rate"] not in self.schedules:
            self.schedules.append(settings.values["learning_rate"])

    def build(
        self, owner: Grouped, variables: Sequence[Any], assignments: Sequence[Assignment]
    ) -> None:
        """Builds each optimizer for the weights that are assigned to it."""
        self.assignments = assignments
        for settings, optimizer in self._optimizers.items():
            taken = [at for at, weight in enumerate(assignments) if weight.settings is settings]
            optimizer.build_as_part(
                owner,
                weights=[variables[at] for at in taken],
                excluded=[assignments[at].excluded for at in taken],
            )
        for weight in assignments:
            schedule = self.schedules.index(weight.settings.values["learning_rate"])
            self.routes.append(_Route(self._optimizers[weight.settings], schedule, weight.lr_scale))
