"""DeepSpeed's JSON, as a file of its own or as a section of a trainer's arguments."""

import inspect
from collections.abc import Mapping
from typing import Any

from lingsched.config.tools import facts
from lingsched.config.tools.deepspeed import schedulers
from lingsched.config.tools.source import Source
from lingsched.config.tools.tool import Keys, Tool
from lingsched.converters import tables
from lingsched.converters.tables import Count, NonNegative, Params
from lingsched.converters.torch import TORCH
from lingsched.converters.torch import convert as convert_torch
from lingsched.errors import ConfigError, brief, suggest, under
from lingsched.hyperparams import checking
from lingsched.plan import Plan

LR = "optimizer.params.lr"
TOTAL = "scheduler.params.total_num_steps"

_ONLY_DEEPSPEEDS = {
    "zero_optimization",
    "zero_allow_untested_optimizer",
    "train_micro_batch_size_per_gpu",
    "steps_per_print",
    "wall_clock_breakdown",
}
_ITS_SCHEDULER = {"train_batch_size", "scheduler.type", "scheduler.params"}
# GPT-NeoX and others mix DeepSpeed's keys with their own, and bring their own scheduler.
_A_TRAINERS = {"learning_rate", "lr_decay_style", "lr-decay-style", "train_iters", "train-iters"}
# The schedules in these sections are of other things than the rate.
_HARMLESS = (
    *("optimizer", "zero_optimization", "fp16", "bf16", "amp", "autotuning", "flops_profiler"),
    *("compression_training", "quantize_training", "curriculum_learning", "data_efficiency"),
    *("progressive_layer_drop", "compile"),
)
_BATCHES = ("train_batch_size", "train_micro_batch_size_per_gpu")
_ONE_FOR_EACH_GROUP = ("_lr", "_mom")
_ONLY_FOR_MOMENTUM = ("cycle_momentum", "cycle_min_mom", "cycle_max_mom", "decay_mom_rate")
_ADAM_KEYS = {"lr", "betas", "eps", "weight_decay", "bias_correction", "amsgrad", "adam_w_mode"}
_SGD_KEYS = {"lr", "momentum", "nesterov", "weight_decay", "dampening"}
_ONLY_FOR_SPEED = {"torch_adam", "fused", "foreach", "set_grad_none", "fp32_optimizer_states"}


def rate(section: Source, auto: Mapping[str, Any]) -> Params | None:
    """The rate that DeepSpeed's engine applies, or None if its config has no scheduler.

    Args:
        section: DeepSpeed's config.
        auto: What stands for `"auto"`, by its path in `section`. Two entries also serve where the
            config lacks the key: `optimizer.params.lr`, for the rate of the trainer's optimizer,
            and `scheduler.params.total_num_steps`, for the length of the run.
    """
    section.ignore(*_HARMLESS)
    section.require_off(
        "data_efficiency.data_sampling.dynamic_batching.enabled", "scales the rate for each batch"
    )
    if section.peek("scheduler") in (None, {}):
        return None
    name = section.get("scheduler.type", str)
    if name in TORCH and name != "SequentialLR":
        return _torch_rate(section, auto, name)
    if name not in schedulers.DEEPSPEED:
        known = suggest(name, schedulers.DEEPSPEED)
        raise section.error("scheduler.type", f"is {brief(name)}, which is not read: {known}")
    arguments = _arguments(section, auto, name)
    _report_releases(section, name, arguments)
    with under(section.path("scheduler.params")):
        return schedulers.DEEPSPEED.convert(name, **arguments)


def optimizer(
    section: Source, auto: Mapping[str, Any], schedules: dict[str, Params] | None = None
) -> dict[str, Any] | None:
    """A plan's `optimizer` section as plain data, or None if DeepSpeed's config has no optimizer.

    Args:
        section: DeepSpeed's config.
        auto: As for `rate`.
        schedules: The plan's, which get `beta1` if `OneCycle` moves it. Without them, that is left
            out with a warning.
    """
    section.ignore(*_HARMLESS)
    name = section.find("optimizer.type", str)
    if name is None:
        if _cycles_momentum(section):
            section.leave_out("OneCycle's momentum is left out, since the file has no optimizer.")
        return None
    if name.lower() in ("adam", "adamw"):
        settings = _adam(section, auto, name.lower())
    elif name == "SGD":
        settings = _sgd(section, auto)
    else:
        raise section.error("optimizer.type", f"is {brief(name)}, which is not converted")

    clip_norm = _find(section, auto, "gradient_clipping", NonNegative)
    if clip_norm is None:
        clip_norm = 1.0
        section.assume(f"{section.path('gradient_clipping')}: 1.0 (none before DeepSpeed 0.19.3)")
    settings["clip_norm"] = clip_norm or None
    settings["accumulate"] = _find(section, auto, "gradient_accumulation_steps", Count)
    # OneCycle moves only `betas`, so it leaves SGD's momentum alone.
    if name != "SGD" and _cycles_momentum(section):
        settings |= _cycled_betas(section, auto, schedules)
    return {key: value for key, value in settings.items() if value is not None}


def _find(section: Source, auto: Mapping[str, Any], key: str, hint: Any) -> Any:
    """As `Source.find`, but with `"auto"` filled in or asked for."""
    if section.peek(key) != "auto":
        return section.find(key, hint)
    section.find(key, str)
    if auto.get(key) is None:
        raise section.missing(key, 'is "auto", which a trainer fills in')
    with under(section.path(key)):
        return checking.conform(auto[key], hint, from_file=True)


def _given_arguments(section: Source, auto: Mapping[str, Any]) -> dict[str, Any]:
    """The scheduler's `params`. All that are left as `"auto"` are asked for at once."""
    section.require_off(
        "scheduler.params.last_batch_iteration", "starts the schedule part of the way", off=-1
    )
    names = section.peek("scheduler.params") or {}
    keys = {name: f"scheduler.params.{name}" for name in names if name != "last_batch_iteration"}
    unknown = [k for k in keys.values() if section.peek(k) == "auto" and auto.get(k) is None]
    if len(unknown) > 1:
        flags = " ".join(f"--set source.{section.path(key)}=..." for key in unknown)
        raise section.error(
            unknown[0], f'is "auto", which a trainer fills in. Give it and the rest with {flags}'
        )
    given = {name: _find(section, auto, key, Any) for name, key in keys.items()}
    return {name: value for name, value in given.items() if value is not None}


def _arguments(section: Source, auto: Mapping[str, Any], name: str) -> dict[str, Any]:
    """All the arguments of the scheduler's row, checked."""
    row = schedulers.DEEPSPEED[name]
    parameters = inspect.signature(row).parameters
    params = section.section("scheduler.params")
    arguments = _given_arguments(section, auto)
    takes = [key for key in parameters if key not in ("lr", "run_length")]
    for key, value in arguments.items():
        if key not in takes:
            raise params.error(key, f"is no argument of {name}: {suggest(key, takes)}")
        if isinstance(value, list) and value and key.endswith(_ONE_FOR_EACH_GROUP):
            arguments[key] = value[0]
            if any(each != value[0] for each in value):
                section.leave_out(f"{params.path(key)} is taken only for the first param group.")

    if name == "WarmupCosineLR":
        arguments["lr"] = _optimizer_rate(section, auto)
    if name == "WarmupLR" and "warmup_max_lr" not in arguments:
        arguments["warmup_max_lr"] = _optimizer_rate(section, auto)
        section.assume("a warm-up to the optimizer's rate (to 0.001 before DeepSpeed 0.17.2)")
    if name == "LRRangeTest":
        arguments["run_length"] = auto.get(TOTAL)
        if arguments["run_length"] is None:
            problem = "is LRRangeTest, which has no end. Give one with --set run.length=..."
            raise section.error("scheduler.type", problem)
    for key, parameter in parameters.items():
        if key in arguments or key in _ONLY_FOR_MOMENTUM:
            continue
        if parameter.default is parameter.empty:
            raise params.missing(key)
        if parameter.default:
            params.get(key, Any, default=parameter.default)
        else:
            params.find(key, Any)
    with under(params.path()):
        return tables.bind(row, name, (), arguments)


def _optimizer_rate(section: Source, auto: Mapping[str, Any]) -> float:
    for key in ("muon_lr", "adam_lr"):
        section.require_off(f"optimizer.params.{key}", "sets the rate of some weights", off=None)
    lr = _find(section, auto, LR, NonNegative)
    if lr is None and not section.has("optimizer.type"):
        lr = auto.get(LR)
    if lr is None:
        raise section.missing(LR, "is not set, and the scheduler takes its peak from it")
    return float(lr)


def _torch_rate(section: Source, auto: Mapping[str, Any], name: str) -> Params:
    """The engine looks up in PyTorch any scheduler that DeepSpeed lacks."""
    arguments = _given_arguments(section, auto)
    lr = _optimizer_rate(section, auto)
    if name in ("CyclicLR", "OneCycleLR") and arguments.get("cycle_momentum", True):
        section.leave_out(f"The momentum that {name} moves is left out.")
    with under(section.path("scheduler.params")):
        return convert_torch(name, lr, **arguments)


def _report_releases(section: Source, name: str, arguments: dict[str, Any]) -> None:
    if name.startswith("Warmup"):
        section.assume("DeepSpeed 0.15.3 or later (before, update 0 had the optimizer's own rate)")
        if arguments["warmup_num_steps"] < schedulers.SHORTEST_WARMUP:
            section.assume("a warm-up of 2 steps, which is DeepSpeed's shortest")
    if arguments.get("cycle_first_stair_count") or arguments.get("cycle_second_stair_count"):
        section.assume("DeepSpeed 0.19.4 or later (before, the stair counts did nothing)")


def _require_known(section: Source, known: set[str]) -> None:
    params = section.section("optimizer.params")
    params.find("lr", Any)  # For its error if `params` is no mapping.
    for key in params.peek() or {}:
        if key not in known | _ONLY_FOR_SPEED and params.has(str(key)):
            raise params.error(str(key), "is not converted")


def _adam(section: Source, auto: Mapping[str, Any], name: str) -> dict[str, Any]:
    _require_known(section, _ADAM_KEYS)
    params = section.section("optimizer.params")
    params.require_off("amsgrad", "keeps the largest second moment")
    params.require_off("bias_correction", "leaves the moments uncorrected", off=True)
    # Even the type Adam decouples its decay, unless it is told not to.
    is_decoupled = name == "adamw" or params.get("adam_w_mode", bool, default=True)
    decay = _find(section, auto, "optimizer.params.weight_decay", NonNegative)
    if decay is None and is_decoupled and params.find("torch_adam", bool):
        decay = params.get("weight_decay", float, default=0.01)
    betas = _find(section, auto, "optimizer.params.betas", tuple[float, float]) or (None, None)
    return {
        "name": "adamw" if is_decoupled else "adam",
        "beta1": betas[0],
        "beta2": betas[1],
        "epsilon": _find(section, auto, "optimizer.params.eps", NonNegative),
        "weight_decay": decay,
    }


def _sgd(section: Source, auto: Mapping[str, Any]) -> dict[str, Any]:
    _require_known(section, _SGD_KEYS)
    section.require_off("optimizer.params.dampening", "damps the momentum", off=0)
    keys = ("momentum", "nesterov", "weight_decay")
    return {"name": "sgd"} | {k: _find(section, auto, f"optimizer.params.{k}", Any) for k in keys}


def _cycles_momentum(section: Source) -> bool:
    if section.peek("scheduler.type") != "OneCycle":
        return False
    return section.find("scheduler.params.cycle_momentum", bool) is not False


def _cycled_betas(
    section: Source, auto: Mapping[str, Any], schedules: dict[str, Params] | None
) -> dict[str, Any]:
    if schedules is None:
        section.leave_out("The momentum that OneCycle moves is left out.")
        return {}
    arguments = _arguments(section, auto, "OneCycle")
    for key in ("cycle_min_mom", "cycle_max_mom"):
        section.get(f"scheduler.params.{key}", Any, default=arguments[key])
    if arguments["decay_mom_rate"] and arguments["decay_step_size"]:
        section.assume("a run that ends before OneCycle has raised the momentum above 1")
    with under(section.path("scheduler.params")):
        momentum = schedulers.one_cycle_momentum(arguments)
        momentum.Instantiate()
    schedules["beta1"] = momentum
    # OneCycle replaces both betas, and always puts this in the second place.
    return {"beta1": None, "beta2": 0.99}


def _recognises(keys: Keys) -> bool:
    is_evident = bool(keys & _ONLY_DEEPSPEEDS) or keys >= _ITS_SCHEDULER
    return is_evident and not keys & _A_TRAINERS


def _read_rate(source: Source, plan: Plan.Params) -> None:
    run = plan.run
    # Without a scheduler, it would be in vain to ask the user to mend the batch size.
    if source.has("scheduler") and source.peek("train_batch_size") != "auto":
        run.batch_size = run.batch_size or source.find("train_batch_size", schedulers.Length)
    schedule = rate(source, {TOTAL: facts.total_steps(run)})
    if schedule is None:
        raise ConfigError(
            "Is a config of DeepSpeed with no scheduler, so the rate is up to the training script. "
            "Give the file with the trainer's own arguments instead, or make a plan from the "
            "run's log with `lingsched infer LOG`"
        )
    plan.schedules["learning_rate"] = schedule
    if not run.length and source.has(TOTAL):
        run.length = source.find(TOTAL, schedulers.Length)


def _read_optimizer(source: Source, plan: Plan.Params) -> dict[str, Any] | None:
    section = optimizer(source, {}, plan.schedules)
    if section is None or "accumulate" in section or not all(map(source.has, _BATCHES)):
        return section
    if any(source.peek(key) == "auto" for key in _BATCHES):
        source.assume("gradient_accumulation_steps: 1")
    else:
        section["accumulate"] = _implied_accumulation(source)
    return section


def _implied_accumulation(source: Source) -> int:
    """DeepSpeed divides the whole batch by what all the devices take at a time."""
    whole, micro = (source.get(key, schedulers.Length) for key in _BATCHES)
    if whole % micro:
        problem = f"must be a multiple of train_micro_batch_size_per_gpu ({micro}), got {whole}"
        raise source.error("train_batch_size", problem)
    steps: int = whole // micro
    if steps > 1:
        source.assume(f"gradient_accumulation_steps: {steps}, as on one device")
    return steps


DEEPSPEED = Tool(
    name="DeepSpeed",
    checked_against="DeepSpeed 0.20.3",
    recognises=_recognises,
    read_rate=_read_rate,
    read_optimizer=_read_optimizer,
)
