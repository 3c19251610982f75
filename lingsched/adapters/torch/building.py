"""A plan's optimizer, from PyTorch's own."""

import inspect
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch

from lingsched.adapters.torch import (
    custom,
    deepspeed_engine,
    param_groups,
    planned,
    sharding,
    updates,
)
from lingsched.adapters.torch.scheduler import Scheduler, SteppingName
from lingsched.backends import Array
from lingsched.errors import ConfigError, suggest
from lingsched.optim import Assignment, Optimizer, factories
from lingsched.optim.factories import Factory
from lingsched.plan import Plan, optimizer_section

# The arguments that have other names than the fields that set them.
_FIELD_FOR_OPTION = {
    "lr": "schedules.learning_rate",
    "eps": "optimizer.epsilon",
    "betas": "optimizer.beta1 and optimizer.beta2",
    "alpha": "optimizer.rho",
    "beta": "optimizer.momentum",
}


def optimizer(
    plan: Plan,
    named_parameters: Iterable[tuple[str, Array]] | Mapping[str, Array],
    *,
    factory: Factory | None = None,
    process_group: Any = None,
    tensor_rate: bool = False,
    stepping: SteppingName | None = None,
    **options: Any,
) -> tuple[Any, Scheduler]:
    """Builds the optimizer that a plan describes, and the scheduler that drives it.

    The optimizer clips the gradients, and trains each weight as the plan's `groups` and `exclude`
    say. So does a copy of it. Accumulation is left to your loop: divide each batch's loss by
    `plan.optimizer.accumulate`, and step the optimizer after that many batches.

    Args:
        plan: An instantiated plan with an `optimizer` section.
        named_parameters: What `model.named_parameters()` gives, or a mapping from names to weights.
        factory: For `name: custom`, an optimizer's class, or a function that builds one. It
            gets the parameter groups, `lr`, the settings that the plan writes, and the `options`.
        process_group: The processes that hold the other parts of the model, as the stages of a
            pipeline do. `clip_norm` and the groups then apply to the whole model. All must call.
        tensor_rate: Keep the rate in a tensor, so that a compiled step does not recompile when it
            changes. `capturable=True` implies it, and `foreach=True` turns it off.
        stepping: As for `Scheduler`. By default the schedules follow the optimizer's updates.
        **options: Further arguments for PyTorch's own optimizers, such as `fused`. Where groups
            have different optimizers, each gets those that it takes.

    Returns:
        The optimizer and its `Scheduler`. It is an instance of `LARS`, `LAMB`, your own class or
        PyTorch's of that name, unless a group names another optimizer than the section.

    Raises:
        ConfigError: The plan has no `optimizer` section; the weights have no names; an option is
            one of the plan's fields; `factory` does not take one of the plan's settings; a fused
            optimizer gets float16 weights; or `muon` gets a weight that is not a matrix, or is not
            in this PyTorch.

    >>> from lingsched import schedule
    >>> warmup = schedule.Linear.Params().Set(start=(0, 0.0), limit=(4, 1.0))
    >>> p = Plan.Params().Set(schedules={"learning_rate": warmup}, optimizer={"name": "adamw"})
    >>> model = torch.nn.Linear(4, 1)
    >>> adamw, scheduler = optimizer(p.Instantiate(), model.named_parameters())
    >>> model(torch.ones(4)).sum().backward()
    >>> adamw.step()
    >>> scheduler.get_last_lr()
    [0.25]
    """
    section = optimizer_section(plan)
    named = param_groups.as_named(named_parameters)
    engine_config = deepspeed_engine.accelerate_config()
    frozen = set()
    if engine_config is not None:
        deepspeed_engine.prepare_config(engine_config, section.clip_norm)
        # ZeRO never trains a weight that was frozen at the start, and fails on a group of them.
        frozen = {path for path, weight in named if not weight.requires_grad}
    built = unscheduled(
        section,
        named,
        options,
        factory=factory,
        process_group=process_group,
        tensor_rate=tensor_rate,
        left_out=frozen,
    )
    if engine_config is None:  # An engine gives the optimizer float32 copies of the weights.
        for group in built.param_groups:
            if param_groups.settings_of(section, group).name != "custom":
                updates.refuse_fused_float16(group)
    return built, Scheduler(built, plan, stepping=stepping)


def unscheduled(
    section: Optimizer,
    everything: param_groups.Named,
    options: Mapping[str, Any],
    *,
    factory: Factory | None = None,
    process_group: Any = None,
    tensor_rate: bool = False,
    left_out: Collection[str] = (),
    transposed: Collection[str] = (),
) -> Any:
    """Builds a section's optimizer, with its values held at those of step 0.

    Args:
        section: The plan's optimizer section.
        everything: All of the model's weights, by name.
        options: Further arguments for PyTorch's optimizers.
        factory: As in `optimizer`.
        process_group: As in `optimizer`.
        tensor_rate: Whether to keep the rate in a tensor.
        left_out: The weights not to train. They still count for the groups and `layer_decay`.
        transposed: The matrices that are stored as `(fan_in, fan_out)`.
    """
    factories.check(section, factory)
    options_by_name = _split_options(options, section)
    named = [(path, weight) for path, weight in everything if path not in left_out]
    # On a CPU, PyTorch's fused SGD leaves most elements of a 16-bit weight unchanged.
    if "sgd" in options_by_name and any(w.is_cpu and w.dtype.itemsize == 2 for _, w in named):
        options_by_name["sgd"].pop("fused", None)
    rate_dtype = _rate_dtype(options) if tensor_rate else None
    assigned = _assign(section, everything, process_group)
    assigned = [each for each in assigned if each.path not in left_out]
    groups = param_groups.split(section, named, assigned, rate_dtype, transposed)
    if len(options_by_name) > 1:
        built = planned.Mixed(groups, options_by_name, section, factory)
    elif factory is not None:
        built = planned.Custom.from_instance(
            custom.build(section, factory, groups, options_by_name["custom"])
        )
    else:
        values = param_groups.first_values(section)
        built = planned.CLASSES[section.name](groups, values["lr"], **options_by_name[section.name])
        built.defaults.update(values)
    sharding.refuse_fsdp1_shards(built)
    built.follow(section, rate_dtype, process_group)
    return built


def _assign(section: Optimizer, named: param_groups.Named, process_group: Any) -> list[Assignment]:
    """Assigns this process's weights, as a part of those that the whole `process_group` holds."""
    sharding.refuse_shards_for_ndim(section, [weight for _, weight in named])
    own = [(path, param_groups.whole_shape(weight)) for path, weight in named]
    by_process: list[Any] = []
    if process_group is not None:
        by_process = [None] * torch.distributed.get_world_size(process_group)
        torch.distributed.all_gather_object(by_process, own, group=process_group)
    whole = own + [weight for weights in by_process for weight in weights]
    assigned = section.assign([path for path, _ in whole], shapes=[shape for _, shape in whole])
    return assigned[: len(own)]


def _rate_dtype(options: Mapping[str, Any]) -> Any:
    """The dtype of a tensor that these options allow as the rate, or None if they need a float."""
    if options.get("foreach") and not options.get("capturable"):
        return None
    return torch.float32 if options.get("fused") else torch.float64


def _split_options(options: Mapping[str, Any], section: Optimizer) -> dict[str, dict[str, Any]]:
    """The options that each of the plan's optimizers takes, by its name."""
    if "muon" in section.names and "muon" not in planned.CLASSES:
        raise ConfigError(
            f"uses muon, which PyTorch {torch.__version__} lacks. Upgrade it to 2.9 or later",
            "optimizer",
        )
    options = {
        key: value for key, value in options.items() if not _repeats_plan(key, value, section)
    }
    # A custom optimizer's own `momentum`, say, may be passed as long as the plan does not set it.
    fields = set() if section.names == ["custom"] else {*Optimizer.Params().GetKeys()}
    for settings in [section, *section.groups]:
        fields.update(param_groups.first_values(settings))
    taken: dict[str, Collection[str]] = {
        name: inspect.signature(planned.CLASSES[name]).parameters.keys()
        for name in section.names
        if name != "custom"
    }
    if "custom" in section.names:
        # Only the factory knows what it takes. It gets the options that no other optimizer does.
        taken["custom"] = options.keys() - set().union(*taken.values())
    known = set().union(*taken.values()) - fields - {"params"}
    for key in options:
        if key in fields:
            field = _FIELD_FOR_OPTION.get(key, f"optimizer.{key}")
            raise ConfigError(f"{key}= is set by the plan. Remove it, and set {field}.")
        if key not in known:
            advice = f": {suggest(key, known)}" if known else ". Remove it."
            raise ConfigError(f"{key}= is not an argument of {' or '.join(taken)}{advice}")
    return {
        name: {key: value for key, value in options.items() if key in keys}
        for name, keys in taken.items()
    }


def _repeats_plan(key: str, value: Any, section: Optimizer) -> bool:
    """Whether an option only says again what a plan without groups says for every step."""
    if section.groups or key == "lr" or len(section.schedules) > 1:
        return False
    values = param_groups.first_values(section)
    return key in values and bool(values[key] == value)
