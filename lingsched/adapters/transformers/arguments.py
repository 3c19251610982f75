"""The `TrainingArguments` that a plan replaces, and the optimizer that the others describe."""

import copy
import dataclasses
import functools
import inspect
import sys
import warnings
from collections.abc import Mapping
from typing import Any

import torch
import transformers

from lingsched.adapters.torch import deepspeed_engine
from lingsched.adapters.torch.for_trainers import model_optimizer
from lingsched.errors import ConfigError
from lingsched.optim import Optimizer
from lingsched.plan import Plan

_RATE = (
    "learning_rate",
    "lr_scheduler_type",
    "lr_scheduler_kwargs",
    "warmup_steps",
    "warmup_ratio",
)
_ADAM = {"adam_beta1": "beta1", "adam_beta2": "beta2", "adam_epsilon": "epsilon"}
# These choose only between PyTorch's ways of computing, which the plan's Adam follows.
_PLAIN_ADAMW = ("adamw_torch", "adamw_torch_fused")
# With one of these among its arguments, an optimizer has parameter groups of its own.
_OWN_GROUPS = {"params", "model", "optimizer_dict"}


def replaced(args: Any, plan: Plan.Params) -> dict[str, Any]:
    """Returns a copy of the training arguments that have no effect under a plan, by name."""
    section = plan.optimizer
    names = list(_RATE)
    if section is not None:
        names.append("weight_decay")
        if _is_custom(section):
            names += [name for name, field in _ADAM.items() if section.Get(field) is not None]
        else:
            names += ["optim", "optim_args", *_ADAM]
        if section.clip_norm is not None:
            names.append("max_grad_norm")
    return {name: copy.deepcopy(getattr(args, name, None)) for name in names}


def warn_of_replaced(trainer: Any, plan: Plan.Params) -> None:
    """Warns of what the user has set on the trainer, and the plan now decides."""
    defaults = {field.name: field.default for field in dataclasses.fields(trainer.args)}
    ignored = _differing(trainer.args, plan, defaults)
    methods = ["create_scheduler"]
    given = [trainer.lr_scheduler]
    if plan.optimizer is not None:
        methods.append("create_optimizer")
        given.append(trainer.optimizer)
        if not _is_custom(plan.optimizer):
            given.append(trainer.optimizer_cls_and_kwargs)
    is_overridden = any(
        getattr(type(trainer), method) is not getattr(transformers.Trainer, method)
        for method in methods
    )
    if is_overridden or any(part is not None for part in given):
        ignored.append("own scheduler" if plan.optimizer is None else "own optimizer or scheduler")
    if ignored:
        warnings.warn(
            f"The plan replaces the trainer's {', '.join(ignored)}. What you still want of "
            "that belongs in the plan.",
            stacklevel=3,
        )


def refuse_changed(args: Any, plan: Plan.Params, attached: Mapping[str, Any]) -> None:
    """Raises if a replaced argument is no longer as it was when the plan was `attached`."""
    changed = _differing(args, plan, attached)
    if changed:
        raise ConfigError(
            f"The trainer has been given {', '.join(changed)} since attach(), but the plan "
            "replaces that. Change the plan instead, and attach it again."
        )


def _differing(args: Any, plan: Plan.Params, reference: Mapping[str, Any]) -> list[str]:
    """Formats each replaced argument that is set, differs from `reference`, and so is lost."""
    settings = []
    for name, value in replaced(args, plan).items():
        is_planned = name == "max_grad_norm" and value == plan.Get("optimizer.clip_norm")
        if not is_planned and value not in (None, {}, reference.get(name), *_PLAIN_ADAMW):
            settings.append(f"{name}={getattr(value, 'value', value)}")  # An enum, by its value.
    return settings


def _is_custom(section: Optimizer.Params) -> bool:
    return section.name == "custom" or any(group.name == "custom" for group in section.groups)


def deepspeed_config(trainer: Any) -> deepspeed_engine.Config:
    """Returns the config with which the trainer will start DeepSpeed."""
    config: deepspeed_engine.Config = trainer.accelerator.state.deepspeed_plugin.deepspeed_config
    return config


def refuse_updates_in_backward(args: Any) -> None:
    """Raises if `optim` makes its updates in the backward pass, where no schedule reaches them."""
    if "layerwise" in args.optim or "lomo" in args.optim:
        raise ConfigError(
            f"is {args.optim.value}, which updates the weights in the backward pass, at a rate "
            "that a plan cannot set. Choose another optimizer",
            "optim",
        )


def planned_optimizer(trainer: Any, section: Optimizer, model: Any) -> Any:
    """Builds a section's optimizer for the weights of `model` that are not frozen."""
    section = copy.copy(section)
    section.clip_norm = None  # The trainer clips, which it does correctly under FSDP too.
    has_adam = not {"adam", "adamw"}.isdisjoint(section.names)
    options = {"fused": True} if has_adam and trainer.args.optim == "adamw_torch_fused" else {}
    factory = _factory(trainer, model) if "custom" in section.names else None
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    return model_optimizer(section, model, options, trained=trained, factory=factory)


def _factory(trainer: Any, model: Any) -> Any:
    """Returns the class that `optim` names, with the arguments that the trainer would give it."""
    refuse_updates_in_backward(trainer.args)
    chosen, arguments = trainer.optimizer_cls_and_kwargs or trainer.get_optimizer_cls_and_kwargs(
        trainer.args, model
    )
    is_class = isinstance(chosen, type) and issubclass(chosen, torch.optim.Optimizer)
    if not is_class or not _OWN_GROUPS.isdisjoint(arguments):
        raise ConfigError(
            "is custom, but the trainer's optimizer makes its own parameter groups. Remove the "
            "optimizer section, so that the plan drives only its rate",
            "optimizer.name",
        )
    if "weight_decay" in inspect.signature(chosen).parameters:
        arguments = {"weight_decay": 0.0, **arguments}  # The trainer's default, not the class's.
    if chosen.__module__.startswith("bitsandbytes") and arguments.get("optim_bits") == 8:
        # As the trainer does, since an embedding's moments are unstable in 8 bits.
        manager = sys.modules["bitsandbytes"].optim.GlobalOptimManager.get_instance()
        for module in model.modules():
            if isinstance(module, torch.nn.Embedding):
                manager.register_module_override(module, "weight", {"optim_bits": 32})
    return functools.partial(chosen, **arguments)
