"""Builds a plan's Keras optimizer."""

from typing import Any

from lingsched.adapters.keras import optimizers
from lingsched.adapters.keras.grouped import Grouped
from lingsched.errors import ConfigError
from lingsched.optim import factories
from lingsched.optim.settings import SCHEDULED
from lingsched.plan import Plan, optimizer_section


def optimizer(plan: Plan, *, factory: factories.Factory | None = None) -> Any:
    """Builds the optimizer that a plan describes, for `model.compile`.

    It follows the plan's rates, and clips, accumulates, groups and excludes weights from decay as
    the plan says. The state of any `DevBased` is saved with its variables. Add a `ScheduleCallback`
    to `fit`, to pass evaluations to that `DevBased` or to log the rates.

    Patterns are searched in paths such as `dense/kernel`. To see each weight's group and rate,
    print `plan.optimizer.table({weight.path: weight for weight in model.weights})`.

    Args:
        plan: An instantiated plan with an `optimizer` section. The optimizer shares its schedules,
            so each model needs its own plan if there is a `DevBased`.
        factory: For `name: custom`, an optimizer class such as `keras.optimizers.Lion`, or a
            function that returns a new optimizer. It gets `learning_rate` and the settings that the
            plan writes, and `weight_decay=0` for the weights in `exclude`. Each set of weights that
            share a group, a scale and a decay gets an instance of its own.

    Returns:
        `LARS`, `LAMB`, or an instance of a subclass of Keras's own optimizer of that name. With
        groups, `muon` or `custom`, one Keras optimizer that dispatches each weight to its group's.
        Its `learning_rate` is the section's.

    Raises:
        ConfigError: The plan has no `optimizer` section; it schedules `weight_decay`, `momentum`,
            `beta1` or `beta2`, where Keras can schedule only the rate; it names `muon` and Keras is
            older than 3.13; or `factory` is missing, unused, or cannot follow the plan. When the
            optimizer is built: `muon` gets a weight that is not a matrix, or a group that is not
            `optional` matches none of the model's weights.

    >>> from lingsched import schedule
    >>> warmup = schedule.Linear.Params().Set(start=(0, 0.25), limit=(100, 1.0))
    >>> p = Plan.Params().Set(schedules={"learning_rate": warmup}, optimizer={"name": "adamw"})
    >>> float(optimizer(p.Instantiate()).learning_rate)
    0.25
    """
    section = optimizer_section(plan)
    _refuse_other_schedules(plan)
    if section.groups or section.name in ("muon", "custom") or factory is not None:
        return Grouped(plan.params.optimizer.Copy(), section.followed, factory=factory)
    return optimizers.from_settings(section, **optimizers.clipping_and_accumulation(section))


def _refuse_other_schedules(plan: Plan) -> None:
    """Raises if any value but a rate follows a schedule, and names its field."""
    written = plan.params.optimizer
    places = {"optimizer": written}
    for index, group in enumerate(written.groups):
        places[f"optimizer.groups[{index}]"] = group
    for name in SCHEDULED:
        if name == "learning_rate":
            continue
        if name in plan:
            raise ConfigError(
                f"cannot be followed: Keras schedules only the rate. Set optimizer.{name} instead",
                f"schedules.{name}",
            )
        for place, fields in places.items():
            value = getattr(fields, name)
            if isinstance(value, str):
                raise ConfigError(
                    f"cannot follow {value}: Keras schedules only the rate. Give it a number",
                    f"{place}.{name}",
                )
