"""A plan's `optimizer` section."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lingsched.errors import ConfigError, error_path
from lingsched.hyperparams import field, required
from lingsched.optim import groups
from lingsched.optim.groups import Assignment, Group
from lingsched.optim.settings import SCHEDULED, Fields, Name, Settings, explicit_values
from lingsched.schedule import BaseSchedule


class Optimizer(Settings):
    """A plan's `optimizer` section, validated and with its defaults filled in.

    A plan builds this as `plan.optimizer`. It holds only settings: to train with them, give the
    plan to an adapter's `optimizer` function. A field of the Params that is left as None gets the
    named optimizer's default, which is the same in every framework.

    Args:
        params: The section.
        schedules: The plan's schedules. Those named `learning_rate`, `weight_decay`, `momentum`,
            `beta1` and `beta2` drive those values. Any other schedule does so if such a field names
            it.

    Attributes:
        name: Which optimizer it is, such as `"adamw"`.
        values: Every setting of this optimizer, by field. Each is a fixed value or a schedule, and
            `learning_rate` is always a schedule. For `custom`, only those that the plan writes.
        schedules: Those of `values` that are schedules.
        schedule_names: For each of `values` that follows one of the plan's schedules, its name.
        exclusion: Its `covers(path)` says whether `exclude` matches a weight's path.
        clip_norm: The largest global norm of the gradients. None or 0 means no clipping.
        accumulate: The number of batches whose mean gradient makes one update.
        groups: A `Group` for each entry of the field `groups`.
        followed: The plan's schedules that the section or a group follows, by their names.

    Raises:
        ConfigError: There is no rate; a field or a schedule is not used by any of the optimizers; a
            value is both fixed and scheduled; `nesterov` has no momentum; `lower_bound` is above
            `upper_bound`; or a pattern is not a regular expression.

    >>> from lingsched import Plan, schedule
    >>> p = Plan.Params()
    >>> p.schedules["learning_rate"] = schedule.Constant.Params().Set(value=3e-4)
    >>> p.optimizer = Optimizer.Params().Set(name="adamw", beta2=0.95)
    >>> values = p.Instantiate().optimizer.values
    >>> values["beta1"], values["beta2"], values["learning_rate"](0)
    (0.9, 0.95, 0.0003)
    """

    class Params(Fields):
        # With an empty doc, these two keep the one that `Fields` gives them.
        name: Name = required(doc="")
        exclude: list[str] | str = field([], doc="")
        clip_norm: float | None = field(
            None, ge=0, doc="Gradients whose global norm is above this are scaled down to it."
        )
        accumulate: int = field(1, ge=1, doc="The gradient accumulation steps for each update.")
        groups: list[Group.Params] = field(
            [],
            doc="Other settings for some weights. A weight goes to the first group that matches.",
        )

    def __init__(self, params: Params, schedules: Mapping[str, BaseSchedule]) -> None:
        explicit = explicit_values(params)
        by_name = {name: name for name in SCHEDULED if name in schedules}
        given = by_name | explicit
        if "learning_rate" not in given:
            raise ConfigError("must have a learning_rate, for the optimizer", "schedules")
        self.clip_norm = params.clip_norm
        self.accumulate = params.accumulate
        self.groups: list[Group] = []
        with error_path("optimizer"):
            super().__init__(params.name, given, params.exclude, schedules)
            for index, entry in enumerate(params.groups):
                with error_path(f"groups[{index}]"):
                    self.groups.append(Group(entry, self, given, schedules))

        all_settings = [self, *self.groups]
        named = {name for settings in all_settings for name in settings.schedule_names.values()}
        self.followed = {name: schedule for name, schedule in schedules.items() if name in named}
        for name, value in given.items():
            if not any(name in settings.values for settings in all_settings):
                raise self.unused(f"optimizer.{name}" if name in explicit else f"schedules.{name}")
            if name in by_name and value != name:
                raise ConfigError(
                    f"is also given by schedules.{name}. Remove one", f"optimizer.{name}"
                )

    @property
    def names(self) -> list[str]:
        """The names of the section's optimizer and of the groups' others, once each."""
        return list(dict.fromkeys(settings.name for settings in [self, *self.groups]))

    def assign(
        self,
        paths: Iterable[str],
        *,
        shapes: Iterable[Sequence[int]] | None = None,
        warn: bool = True,
    ) -> list[Assignment]:
        r"""Assigns each of a model's weights to a group, with its rate multiplier.

        >>> from lingsched import Plan
        >>> p = Plan.Params().Set(schedules={"learning_rate": {"cls": "Constant", "value": 0.1}})
        >>> layers = {"match": r"blocks/(\d+)/", "layer_decay": 0.5}
        >>> plan = p.Set(optimizer={"name": "sgd", "groups": [layers]}).Instantiate()
        >>> for weight in plan.optimizer.assign(["blocks.0.w", "blocks.1.w", "head.w"]):
        ...     print(weight.path, weight.group, weight.rate(0))
        blocks.0.w 0 0.05
        blocks.1.w 0 0.1
        head.w None 0.1

        Args:
            paths: The paths of all the model's weights, including the frozen ones, since layer-wise
                decay counts from the highest layer among them.
            shapes: Each weight's whole shape, which a group with `ndim` needs. It can be left out
                if `paths` is a mapping from each path to its weight or its shape.
            warn: Whether to check that the patterns match. An empty group is then an error, and an
                unmatched `exclude` a warning. Pass False if `paths` is only a part of the model.

        Returns:
            An `Assignment` for each path, in their order.

        Raises:
            ConfigError: A group gets no weight and is not `optional`; a group with `layer_decay`
                does not capture a number in one of its paths; or a group has `ndim`, and there are
                no shapes.
        """
        weights = self._with_ndim(paths, shapes)
        paths = [path for path, _ in weights]
        assignments = groups.assign(self, self.groups, weights)
        if warn:
            self.exclusion.warn_of_unused(paths)
            for index, group in enumerate(self.groups):
                members = [weight.path for weight in assignments if weight.group == index]
                group.check_matches(f"optimizer.groups[{index}]", members, weights)
                group.warn_of_unused(f"optimizer.groups[{index}]", members)
        return assignments

    def _with_ndim(
        self, paths: Iterable[str], shapes: Iterable[Sequence[int]] | None
    ) -> groups.Weights:
        by_shape = [index for index, group in enumerate(self.groups) if group.ndim is not None]
        if not by_shape:
            return [(path, None) for path in paths]
        if shapes is None and isinstance(paths, Mapping):
            shapes = [each.shape if hasattr(each, "shape") else each for each in paths.values()]
        if shapes is None:
            raise ConfigError(
                "needs the weights' shapes. Pass a dict from each path to its weight or its shape",
                f"optimizer.groups[{by_shape[0]}].ndim",
            )
        return [(path, len(shape)) for path, shape in zip(paths, shapes, strict=True)]

    def table(self, paths: Iterable[str], step: int = 0) -> str:
        """Formats the assignments of `paths` as a table, with each rate and decay at `step`.

        The paths may be any sample of a model's, so a pattern need not match one of them. If a
        group has `ndim`, pass a mapping from each path to its weight or its shape.
        """
        from tabulate import tabulate  # Imported here to keep `import lingsched` fast.

        rows = [_table_row(weight, step) for weight in self.assign(paths, warn=False)]
        headers = ["weight", "group", "optimizer", "schedule", "scale", "rate", "decay"]
        return tabulate(rows, headers, disable_numparse=True)


def _table_row(weight: Assignment, step: int) -> Sequence[Any]:
    settings = weight.settings
    decay = 0 if weight.excluded else settings.values.get("weight_decay")
    if isinstance(decay, BaseSchedule):
        decay = decay(step)
    return [
        weight.path,
        "-" if weight.group is None else weight.group,
        settings.name,
        settings.schedule_names.get("learning_rate", "-"),
        f"{weight.lr_scale:.6g}",
        f"{weight.rate(step):.6g}",
        "-" if decay is None else f"{decay:.6g}",  # A custom optimizer's default is not known.
    ]
