"""Makes a DeepSpeed engine follow a plan, in a script of your own."""

import copy
from collections.abc import Mapping
from typing import Any

from lingsched import limits
from lingsched._io import files
from lingsched.adapters import summary, trainer_facts, versions
from lingsched.adapters.torch import Scheduler, deepspeed_engine
from lingsched.adapters.torch.for_trainers import model_optimizer
from lingsched.errors import ConfigError, import_extra
from lingsched.optim.factories import Factory
from lingsched.plan import Plan

__all__ = ["initialize"]


def initialize(
    plan: Plan | Plan.Params,
    *,
    factory: Factory | None = None,
    optimizer_options: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> tuple[Any, Any, Any, Scheduler]:
    """Calls `deepspeed.initialize(**kwargs)` with a plan's optimizer, scheduler and clipping.

    The schedules follow the engine's updates, without those that overflow, and are saved in its
    checkpoints. Weights that are frozen, or that `model_parameters` leaves out, are not trained.

    Args:
        plan: A plan with an `optimizer` section, or its Params. Params that lack the batch size
            take it from DeepSpeed's config.
        factory: The class of a `custom` optimizer, or a function that builds one.
        optimizer_options: Further arguments for the optimizer, such as `{"fused": True}`.
        **kwargs: The arguments of `deepspeed.initialize`, except `optimizer` and `lr_scheduler`.
            The config that you pass is not modified.

    Returns:
        What `deepspeed.initialize` returns: the engine, its optimizer, its data loader, and the
        `Scheduler`, whose `observe` takes the metric for a `DevBased`.

    Raises:
        ConfigError: The config has its own optimizer or scheduler, or another batch size or
            accumulation than the plan; or the optimizer needs whole weights, as Muon, LARS and LAMB
            do, and the engine flattens them.
    """
    # Importing DeepSpeed is slow, and probes the machine's accelerators.
    deepspeed = import_extra("deepspeed", "deepspeed")
    versions.require("deepspeed")
    params = trainer_facts.require_plan(plan)
    for name in ("optimizer", "lr_scheduler"):
        if kwargs.pop(name, None) is not None:
            raise ConfigError(f"{name}= is set by the plan. Remove it.")
    model = kwargs.get("model")
    if model is None:
        raise ConfigError("model= is required, as in deepspeed.initialize.")
    config = _take_config(kwargs)
    deepspeed_engine.prepare_config(config, params.Get("optimizer.clip_norm"))

    deepspeed.init_distributed(
        distributed_port=kwargs.get("distributed_port", deepspeed.TORCH_DISTRIBUTED_DEFAULT_PORT),
        dist_init_required=kwargs.get("dist_init_required"),
    )
    is_pipeline = isinstance(model, deepspeed.PipelineModule)
    mpu: Any = model.mpu() if is_pipeline else kwargs.get("mpu")
    if not isinstance(plan, Plan):
        if params.run.batch_size is None:
            params.run.batch_size = int(deepspeed.DeepSpeedConfig(config, mpu).train_batch_size)
        plan = params.Instantiate()

    optimizer = model_optimizer(
        plan.require_optimizer(),
        model,
        optimizer_options or {},
        trained=_trained_weights(model, kwargs.pop("model_parameters", None)),
        factory=factory,
        process_group=mpu.get_pipe_parallel_group() if is_pipeline else None,
    )
    scheduler = Scheduler(optimizer, plan)
    engine, wrapped, loader, _ = deepspeed.initialize(
        optimizer=optimizer, lr_scheduler=scheduler, config=config, **kwargs
    )
    deepspeed_engine.check(engine, optimizer, plan, step=None)
    if engine.global_rank == 0:
        summary.report(plan)
    return engine, wrapped, loader, scheduler


def _take_config(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Removes the config from whichever argument has it, and returns a copy of its contents."""
    given = [kwargs.pop("config", None), kwargs.pop("config_params", None)]
    if getattr(kwargs.get("args"), "deepspeed_config", None) is not None:
        given.append(kwargs["args"].deepspeed_config)
        kwargs["args"] = copy.copy(kwargs["args"])
        kwargs["args"].deepspeed_config = None
    given = [config for config in given if config is not None]
    if len(given) != 1:
        raise ConfigError("Pass DeepSpeed's config once, as config= or args.deepspeed_config.")
    if isinstance(given[0], Mapping):
        return copy.deepcopy(dict(given[0]))
    # The JSON with comments that DeepSpeed itself reads.
    hjson = import_extra("hjson", "deepspeed")
    return dict(hjson.loads(files.read_text(given[0], limits.CONFIG_BYTES)))


def _trained_weights(model: Any, model_parameters: Any) -> list[Any]:
    weights = list(model.parameters() if model_parameters is None else model_parameters)
    if any(isinstance(weight, Mapping) for weight in weights):
        raise ConfigError(
            "has parameter groups, which the plan replaces. Move them to optimizer.groups",
            "model_parameters",
        )
    return [weight for weight in weights if weight.requires_grad]
