"""Running under a DeepSpeed engine: preparing its config, and checking the engine that results.

ZeRO calls the optimizer's `step` once for each parameter group, on flat shards of the weights. So
the engine must do the clipping, and only the engine knows when an update is complete. It then calls
its `lr_scheduler`, unless the update has overflowed.
"""

import sys
import traceback
import warnings
from collections.abc import MutableMapping
from typing import Any

from lingsched.adapters import trainer_facts, versions
from lingsched.adapters.torch import checkpoint, sharding
from lingsched.adapters.torch.controller import Controller
from lingsched.errors import ConfigError
from lingsched.plan import Plan

Config = MutableMapping[str, Any]

_USE_THE_ADAPTER = (
    "Call lingsched.adapters.deepspeed.initialize(plan, ...) in place of deepspeed.initialize. "
    "With accelerate, make the Accelerator before optimizer(plan, ...)"
)
_FORCES_ITS_ADAM = "zero_force_ds_cpu_optimizer"
# The config's keys that decide each fact.
_SETTINGS = {
    "batch_size": "train_batch_size or train_micro_batch_size_per_gpu",
    "accumulate": "gradient_accumulation_steps",
}


def prepare_config(config: Config, clip_norm: float | None, trainer_limit: float = 0) -> None:
    """Edits a DeepSpeed config so that the engine takes a plan's optimizer, and clips for it.

    Args:
        config: The config, before the engine is made.
        clip_norm: The plan's. If it is None, the config's own limit applies.
        trainer_limit: The limit that applies if the config has none either. DeepSpeed's is 1.

    Raises:
        ConfigError: The config has an optimizer or a scheduler of its own.
    """
    refuse_competitors(config)
    limit = config.get("gradient_clipping", "auto")
    if limit == "auto":
        limit = trainer_limit
    if clip_norm is not None and limit not in (clip_norm, trainer_limit):
        warnings.warn(
            f"The plan's clip_norm of {clip_norm:g} replaces DeepSpeed's gradient_clipping of "
            f"{limit:g}. Remove one of them.",
            stacklevel=3,
        )
    config["gradient_clipping"] = limit if clip_norm is None else clip_norm
    # ZeRO knows optimizers by their exact type, and with offloading insists on its own Adam.
    config["zero_allow_untested_optimizer"] = True
    config[_FORCES_ITS_ADAM] = False


def refuse_competitors(config: Config) -> None:
    """Raises if a DeepSpeed config has an optimizer or a scheduler of its own."""
    sections = [f'"{name}"' for name in ("optimizer", "scheduler") if name in config]
    if sections:
        raise ConfigError(
            f"DeepSpeed's config has its own {' and '.join(sections)}, which would compete with "
            "the plan's. Remove that from the config. `lingsched convert` turns it into a plan."
        )


def accelerate_config() -> Config | None:
    """Returns the config with which accelerate will start DeepSpeed, or None if it will not."""
    module = sys.modules.get("accelerate.state")
    if module is None or not module.is_initialized():
        return None
    versions.require("accelerate")
    state = module.AcceleratorState()
    if state.distributed_type == "MEGATRON_LM":
        raise ConfigError(
            "accelerate gives Megatron-LM an optimizer and a scheduler of its own, which a "
            "schedule cannot drive. Launch with DDP, FSDP2 or DeepSpeed."
        )
    if state.distributed_type != "DEEPSPEED":
        return None
    config: Config = state.deepspeed_plugin.deepspeed_config
    return config


def calling_engine() -> Any:
    """Returns the engine that is calling the optimizer, or None. It leaves no other mark on it."""
    deepspeed = sys.modules.get("deepspeed")
    if deepspeed is None:
        return None
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__", "").startswith("deepspeed."):
            caller = frame.f_locals.get("self")
            if isinstance(caller, deepspeed.DeepSpeedEngine):
                return caller
    return None


def adopt(controller: Controller, optimizer: Any, engine: Any) -> None:
    """Checks the engine that is making the first update, and from now on counts its updates."""
    check(engine, optimizer, controller.plan, controller.step)
    if engine.lr_scheduler is None:
        engine.lr_scheduler = _UpdateCounter(controller, optimizer)
    elif engine.client_lr_scheduler is None:
        refuse_competitors({"scheduler": engine.lr_scheduler})
    controller.is_under_engine = True


def check(engine: Any, optimizer: Any, plan: Plan | None, step: int | None) -> None:
    """Raises unless an engine trains as the plan says.

    Args:
        engine: The engine.
        optimizer: The optimizer that it was given.
        plan: The plan that built that optimizer, or None if there is none or a trainer checks it.
        step: The step of the first update, or None while a checkpoint may still be loaded.
    """
    if engine.optimizer is not optimizer:
        sharding.refuse_flat_shards(optimizer, "DeepSpeed")
    if getattr(optimizer, "is_built_from_plan", False):
        versions.require("deepspeed")
        _refuse_faulty_stage_0(engine)
    if plan is None:
        return
    # Where the plan's batch size changes, the step decides which one the engine must have.
    is_size_known = step is not None or plan.run.params.batch_ramp is None
    facts = trainer_facts.TrainerFacts(
        length=None,
        steps_per_epoch=None,
        batch_size=engine.train_batch_size() if is_size_known else None,
        accumulate=engine.gradient_accumulation_steps(),
        settings=_SETTINGS,
    )
    trainer_facts.check(plan, facts, step or 0)
    wanted = plan.require_optimizer().clip_norm
    if wanted is None:
        # accelerate writes a limit of 1 into a config that `prepare_config` has not seen.
        is_filled_in = accelerate_config() is not None and _FORCES_ITS_ADAM not in engine.config
        wanted = 0 if is_filled_in else engine.config.get("gradient_clipping", 0)
    if engine.gradient_clipping() != wanted:
        raise ConfigError(
            f"asks for {wanted or 'no clipping'}, but DeepSpeed's gradient_clipping is "
            f"{engine.gradient_clipping():g}. {_USE_THE_ADAPTER}",
            "optimizer.clip_norm",
        )


def _refuse_faulty_stage_0(engine: Any) -> None:
    """Raises for two set-ups in which DeepSpeed's own update is wrong."""
    if engine.zero_optimization():
        return
    if engine.fp16_enabled():
        fault = "unscales float16 gradients that it has not scaled"
    elif (
        engine.pipeline_parallelism and engine.gradient_clipping() and not engine.bfloat16_enabled()
    ):
        fault = "clips a float32 pipeline by the norm of only its first stage"
    else:
        return
    raise ConfigError(f'Without ZeRO, DeepSpeed {fault}. Set "zero_optimization": {{"stage": 1}}.')


def refuse_replaced_optimizer() -> None:
    """Raises if accelerate gives ZeRO-Offload another optimizer, whose updates cannot be seen."""
    config = accelerate_config() or {}
    offload = config.get("zero_optimization", {}).get("offload_optimizer", {})
    if offload.get("device", "none") != "none" and config.get(_FORCES_ITS_ADAM, True):
        raise ConfigError(
            "accelerate has replaced the optimizer for ZeRO-Offload, so the schedule cannot follow "
            'its updates. Set "zero_force_ds_cpu_optimizer": false in DeepSpeed\'s config.'
        )


class _UpdateCounter:
    """The `lr_scheduler` of an engine that was given none, as under accelerate and Lightning."""

    def __init__(self, controller: Controller, optimizer: Any) -> None:
        self._controller = controller
        self._optimizer = optimizer

    def step(self) -> None:
        self._controller.finish_engine_update(self._optimizer)

    def state_dict(self) -> dict[str, Any]:
        return checkpoint.save_scheduler(self._controller, self._controller.rates)

    def load_state_dict(self, state: Any) -> None:
        """Does nothing, since the optimizer's state has the same record."""
