"""The optimizer for a plan with groups, or with the user's own optimizer."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from keras import ops

from lingsched.adapters.keras import backend, context, custom, migration, optimizers, state
from lingsched.adapters.keras.base import ScheduledOptimizer
from lingsched.adapters.keras.paths import Weight, describe
from lingsched.adapters.keras.schedules import (
    LearningRate,
    register,
    schedule_from_config,
    schedule_to_config,
    value_in_training,
)
from lingsched.adapters.keras.updates import SingleGroupOptimizer
from lingsched.backends import Array
from lingsched.errors import ConfigError, brief, error_path
from lingsched.hyperparams import checking, plain
from lingsched.optim import Assignment, Optimizer, factories
from lingsched.optim.settings import Settings
from lingsched.schedule import BaseSchedule

# The arguments of any Keras optimizer that the section sets, or that would conflict with it.
_SET_BY_SECTION = (
    "learning_rate",
    "weight_decay",
    "clipnorm",
    "clipvalue",
    "global_clipnorm",
    "gradient_accumulation_steps",
)


@register
class Grouped(ScheduledOptimizer):
    """Counts, accumulates and clips for all weights, and dispatches each to its group's optimizer.

    It owns all the variables, so Keras saves, shards and wraps it like any other. Keras's
    `MultiOptimizer` would clip each group by its own norm.

    Args:
        section: A plan's `optimizer` section.
        schedules: The plan's schedules that the section or a group follows.
        frozen: From `get_config`, the paths and shapes of the model's frozen weights. None means
            that they are ignored and a group may be empty, as in a run that 0.2.0 began.
        factory: The user's class or function, if the section or a group is `custom`.
        **more: The arguments of a Keras optimizer that a plan does not set, such as `name`.
    """

    def __init__(
        self,
        section: Optimizer.Params,
        schedules: Mapping[str, BaseSchedule],
        frozen: Sequence[Weight] | None = (),
        factory: factories.Factory | None = None,
        **more: Any,
    ) -> None:
        settings = Optimizer(section, schedules)
        rate = settings.values["learning_rate"]
        super().__init__(rate, **optimizers.clipping_and_accumulation(settings), **more)
        self._parts = _Parts(section, settings, frozen, factory)
        # Stored `tf.train.Checkpoint`s find their state under this attribute.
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
        """Assigns each of the `variables` to its group. Keras calls it before any update."""
        if self.built:
            return
        # Like the trained weights, the frozen ones keep the paths that they were saved with.
        if not self._paths.may_be_saved(variables):
            self._find_frozen(variables)
        self._parts.shapes = [variable.shape for variable in variables]
        assignments = self._parts.assign(self._paths.bind(variables), self._parts.frozen)
        for variable, assignment in zip(variables, assignments, strict=True):
            assignment.settings.check_shape(assignment.path, tuple(variable.shape))
        super().build(variables)
        for variable in self._parts.build(self, variables, assignments):
            self._track_variable(variable)
        self._finish_restore()
        if not self._counts_frozen():
            self._warn_of_old_grouping()

    def _find_frozen(self, variables: Sequence[Any]) -> None:
        if self._counts_frozen() and self._parts.section.groups:
            self._parts.frozen = describe(context.frozen_weights(self, variables))

    def _match_patterns(self, paths: Sequence[str]) -> None:
        # The groups' variables already exist, so no weight can change its group.
        self._find_frozen(self._trainable_variables)
        assignments = self._parts.assign(paths, self._parts.frozen, check=False)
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
        parts = self._parts
        rates = [learning_rate]
        for schedule in parts.schedules[1:]:
            rates.append(value_in_training(schedule, ops.convert_to_tensor(self.iterations)))
        if backend.ON_TENSORFLOW:
            # Once for all the groups, since this also clips by the global norm.
            reduced = self._all_reduce_sum_gradients(list(zip(grads, variables, strict=True)))
            grads = [gradient for gradient, _ in reduced]
        batches = defaultdict(list)
        for position, variable in enumerate(variables):
            index = self._get_variable_index(variable)
            weight = parts.assignments[index]
            batches[parts.updaters[index], weight.settings, weight.lr_scale].append(position)
        for (optimizer, settings, scale), members in batches.items():
            rate = rates[parts.schedules.index(settings.values["learning_rate"])]
            optimizer._backend_update_step(
                [grads[i] for i in members], [variables[i] for i in members], rate * scale
            )

    def _sgd_momenta(self) -> list[migration.Momentum]:
        parts = self._parts
        momenta = []
        # Whichever scales this run has, the rate that 0.2.0 applied did not count frozen layers.
        for index, weight in enumerate(parts.assign(parts.paths, None)):
            if weight.settings.name == "sgd":
                schedule = weight.settings.values["learning_rate"]
                for moment in parts.updaters[index].moments_of(self._trainable_variables[index]):
                    momenta.append(
                        migration.Momentum(weight.path, moment, schedule, weight.lr_scale)
                    )
        return momenta

    def _counts_frozen(self) -> bool:
        return self._parts.frozen is not None

    def _load_extra_state(self, store: Any) -> None:
        super()._load_extra_state(store)
        if state.COUNTS_FROZEN_KEY in list(store.keys()) or not self._counts_frozen():
            return
        # The file is from a run that 0.2.0 began, which must go on at the same rates.
        parts = self._parts
        parts.frozen = None
        if self.built:
            parts.assignments = parts.assign(parts.paths, None)
            self._warn_of_old_grouping()

    def _warn_of_old_grouping(self) -> None:
        parts = self._parts
        frozen = describe(context.frozen_weights(self, self._trainable_variables))
        try:
            planned = parts.assign(parts.paths, frozen)
        except ConfigError as error:
            difference = f"a new run would be refused: {error}"
        else:
            pairs = zip(planned, parts.assignments, strict=True)
            moved = [new.path for new, old in pairs if new.lr_scale != old.lr_scale]
            if not moved:
                return
            difference = f"a new run would count frozen layers, and so rescale {brief(moved)}"
        warnings.warn(f"The checkpoint's grouping is kept, though {difference}.", stacklevel=2)

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor's arguments, for `from_config`."""
        config: dict[str, Any] = super().get_config()
        for name in _SET_BY_SECTION:
            del config[name]
        config["section"] = plain.to_plain(self._parts.params)
        config["frozen"] = self._parts.frozen
        if self._parts.factory is not None:
            config["factory"] = custom.factory_to_config(self._parts.factory)
        config["schedules"] = {
            name: schedule_to_config(schedule)
            for name, schedule in self._parts.section.followed.items()
        }
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Grouped":
        """Rebuilds the optimizer from `get_config`'s `config`.

        It needs `custom_objects` only for a factory that is neither Keras's own nor registered.
        """
        more: dict[str, Any] = {"frozen": None, **config}
        section = checking.from_plain(more.pop("section"), Optimizer.Params)
        stored = more.pop("schedules")
        schedules = {name: schedule_from_config(stored[name]) for name in stored}
        if "factory" in more:
            more["factory"] = custom.factory_from_config(more["factory"], custom_objects)
        return cls(section, schedules, **more)


class _Parts:
    """The inner optimizers, in an object that Keras does not track, or it would save them twice.

    Attributes:
        params: The section as it was written.
        section: The section's settings.
        frozen: As in `Grouped`.
        factory: As in `Grouped`.
        schedules: Each distinct schedule of a rate. The first is the section's.
        optimizers: The optimizer of the section and of each group, unless it is `custom`.
        shapes: The shape of each trained weight.
        assignments: One for each trained weight, after `build`.
        updaters: The optimizer or the `Custom` of each trained weight, after `build`.
    """

    def __init__(
        self,
        params: Optimizer.Params,
        section: Optimizer,
        frozen: Sequence[Weight] | None,
        factory: factories.Factory | None,
    ) -> None:
        factories.check(section, factory)
        self.params = params
        self.section = section
        self.frozen = None if frozen is None else list(frozen)
        self.factory = factory
        self.schedules: list[BaseSchedule] = []
        self.optimizers: dict[Settings, SingleGroupOptimizer] = {}
        self.shapes: Sequence[Sequence[int]] = []
        self.assignments: Sequence[Assignment] = []
        self.updaters: dict[int, Any] = {}
        self._add("optimizer", section)
        for index, group in enumerate(section.groups):
            self._add(f"optimizer.groups[{index}]", group)

    def _add(self, place: str, settings: Settings) -> None:
        if settings.name == "custom":
            # Only to report any error now. The instances depend on the weights.
            for excluded in (False, bool(settings.exclusion.patterns)):
                self._new_custom(settings, excluded)
        else:
            with error_path(place):
                self.optimizers[settings] = optimizers.from_settings(settings)
        if settings.values["learning_rate"] not in self.schedules:
            self.schedules.append(settings.values["learning_rate"])

    def _new_custom(self, settings: Settings, excluded: bool) -> custom.Custom:
        assert self.factory is not None  # It has been checked.
        return custom.Custom(self.factory, settings, excluded=excluded)

    @property
    def paths(self) -> list[str]:
        """The paths by which the trained weights were assigned."""
        return [weight.path for weight in self.assignments]

    def assign(
        self, paths: Sequence[str], frozen: Sequence[Weight] | None, *, check: bool = True
    ) -> list[Assignment]:
        """Returns the assignments of the trained `paths`, in a model that also has `frozen`."""
        if frozen is None:
            return self.section.assign(paths, shapes=self.shapes, warn=False)
        all_paths = [*paths, *(weight["path"] for weight in frozen)]
        shapes = [*self.shapes, *(weight["shape"] for weight in frozen)]
        return self.section.assign(all_paths, shapes=shapes, warn=check)[: len(paths)]

    def build(
        self, owner: Grouped, variables: Sequence[Any], assignments: Sequence[Assignment]
    ) -> list[Any]:
        """Builds each optimizer for the weights that are assigned to it, and returns its state."""
        self.assignments = assignments
        for settings, optimizer in self.optimizers.items():
            members = [i for i, weight in enumerate(assignments) if weight.settings is settings]
            optimizer.build_for_group(
                owner,
                weights=[variables[i] for i in members],
                excluded=[assignments[i].excluded for i in members],
            )
        created = []
        custom_members = defaultdict(list)
        # In the order of the weights, so that a weight file fits any grouping.
        for index, weight in enumerate(assignments):
            if weight.settings.name == "custom":
                custom_members[weight.settings, weight.lr_scale, weight.excluded].append(index)
            else:
                self.updaters[index] = self.optimizers[weight.settings]
                created += self.updaters[index].moments_of(variables[index])
        # A custom optimizer's update need not be proportional to its rate, so each scale has one.
        for (settings, _, excluded), members in custom_members.items():
            updater = self._new_custom(settings, excluded)
            created += updater.build(owner, [variables[i] for i in members])
            self.updaters.update(dict.fromkeys(members, updater))
        return created
