"""DeepSpeed's JSON, as a file of its own or as a section of a trainer's arguments."""

import inspect
from collections.abc import Mapping
from typing import Any

from lingsched.config.tools.common import run_facts
from lingsched.config.tools.common.questions import Question
from lingsched.config.tools.common.source import Source
from lingsched.config.tools.common.tool import Keys, Tool
from lingsched.config.tools.deepspeed import schedulers
from lingsched.converters import tables
from lingsched.converters.tables import Count, NonNegative, Params
from lingsched.converters.torch import TORCH
from lingsched.converters.torch import convert as convert_torch
from lingsched.errors import UNKNOWN, ConfigError, brief, error_path, suggest
from lingsched.hyperparams import checking
from lingsched.plan import Plan

LR_KEY = "optimizer.params.lr"
TOTAL_STEPS_KEY = "scheduler.params.total_num_steps"

_UNIQUE_KEYS = {
    "zero_optimization",
    "zero_allow_untested_optimizer",
    "train_micro_batch_size_per_gpu",
    "steps_per_print",
    "wall_clock_breakdown",
}
_SCHEDULER_CONFIG_KEYS = {"train_batch_size", "scheduler.type", "scheduler.params"}
# GPT-NeoX and others mix DeepSpeed's keys with their own, and bring their own scheduler.
_OTHER_TRAINER_KEYS = {
    "learning_rate",
    "lr_decay_style",
    "lr-decay-style",
    "train_iters",
    "train-iters",
}
# The schedules in these sections do not control the learning rate.
_IGNORED_SECTIONS = (
    *("optimizer", "zero_optimization", "fp16", "bf16", "amp", "autotuning", "flops_profiler"),
    *("compression_training", "quantize_training", "curriculum_learning", "data_efficiency"),
    *("progressive_layer_drop", "compile"),
)
_PER_GROUP_SUFFIXES = ("_lr", "_mom")
_CYCLE_MOMENTUM_KEY = "scheduler.params.cycle_momentum"
_MOMENTUM_KEYS = ("cycle_momentum", "cycle_min_mom", "cycle_max_mom", "decay_mom_rate")
_ADAM_KEYS = {"lr", "betas", "eps", "weight_decay", "bias_correction", "amsgrad", "adam_w_mode"}
_SGD_KEYS = {"lr", "momentum", "nesterov", "weight_decay", "dampening"}
_PERFORMANCE_KEYS = {"torch_adam", "fused", "foreach", "set_grad_none", "fp32_optimizer_states"}


def read_schedule(section: Source, auto: Mapping[str, Any]) -> Params | None:
    """Returns the schedule that DeepSpeed's engine applies, or None without a scheduler.

    Args:
        section: DeepSpeed's config.
        auto: The value of each `"auto"`, by its path in `section`. Two entries also apply if the
            config lacks the key: `optimizer.params.lr`, for the rate of the trainer's optimizer,
            and `scheduler.params.total_num_steps`, for the length of the run.
    """
    section.ignore(*_IGNORED_SECTIONS)
    section.require_off(
        "data_efficiency.data_sampling.dynamic_batching.enabled", "scales the rate for each batch"
    )
    if section.peek("scheduler") in (None, {}):
        return None
    name = section.get("scheduler.type", str)
    if name in TORCH and name != "SequentialLR":
        return _torch_schedule(section, auto, name)
    if name not in schedulers.DEEPSPEED:
        known = suggest(name, schedulers.DEEPSPEED)
        raise section.error("scheduler.type", f"is {brief(name)}, which is not read: {known}")
    arguments = _scheduler_arguments(section, auto, name)
    _report_assumed_release(section, name, arguments)
    with error_path(section.path("scheduler.params")):
        return schedulers.DEEPSPEED.convert(name, **arguments)


def read_optimizer(
    section: Source, auto: Mapping[str, Any], schedules: dict[str, Params]
) -> dict[str, Any] | None:
    """Returns a plan's `optimizer` section as plain data, or None without an optimizer.

    Args:
        section: DeepSpeed's config.
        auto: As for `read_schedule`.
        schedules: The plan's schedules, which get `beta1` if `OneCycle` schedules it.
    """
    section.ignore(*_IGNORED_SECTIONS)
    name = section.find("optimizer.type", str)
    if name is None:
        if _cycles_momentum(section):
            section.leave_out(_CYCLE_MOMENTUM_KEY, "schedules the trainer's momentum", off="false")
        return None
    if name.lower() in ("adam", "adamw"):
        settings = _adam_settings(section, auto, name.lower())
    elif name == "SGD":
        settings = _sgd_settings(section, auto)
    else:
        raise section.error("optimizer.type", f"is {brief(name)}, which is not converted")

    clip_norm = _find(section, auto, "gradient_clipping", NonNegative)
    if clip_norm is None:
        clip_norm = 1.0
        section.assume(f"{section.path('gradient_clipping')}: 1.0 (none before DeepSpeed 0.19.3)")
    settings["clip_norm"] = clip_norm or None
    settings["accumulate"] = _find(section, auto, "gradient_accumulation_steps", Count)
    # OneCycle schedules only `betas`, so SGD's momentum stays constant.
    if name != "SGD" and _cycles_momentum(section):
        settings |= _cycled_betas(section, auto, schedules)
    return {key: value for key, value in settings.items() if value is not None}


def _find(section: Source, auto: Mapping[str, Any], key: str, hint: Any) -> Any:
    """Like `Source.find`, but replaces `"auto"`, or asks for the value if it is unknown."""
    if section.peek(key) != "auto":
        return section.find(key, hint)
    section.find(key, str)
    if auto.get(key) is None:
        raise section.missing(key, 'is "auto", which a trainer fills in')
    with error_path(section.path(key)):
        return checking.coerce(auto[key], hint, from_file=True)


def _given_arguments(section: Source, auto: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the scheduler's `params`."""
    section.require_off("scheduler.params.last_batch_iteration", "resumes in mid-schedule", off=-1)
    names = section.peek("scheduler.params") or {}
    keys = {name: f"scheduler.params.{name}" for name in names if name != "last_batch_iteration"}
    given = {name: _find(section, auto, key, Any) for name, key in keys.items()}
    return {name: value for name, value in given.items() if value is not None}


def _scheduler_arguments(section: Source, auto: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Returns all the arguments of the scheduler's converter, validated and with defaults."""
    converter = schedulers.DEEPSPEED[name]
    parameters = inspect.signature(converter).parameters
    params = section.section("scheduler.params")
    arguments = _given_arguments(section, auto)
    accepted = [key for key in parameters if key not in ("lr", "run_length")]
    for key, value in arguments.items():
        if key not in accepted:
            raise params.error(key, f"is not an argument of {name}: {suggest(key, accepted)}")
        if isinstance(value, list) and value and key.endswith(_PER_GROUP_SUFFIXES):
            arguments[key] = value[0]
            if any(each != value[0] for each in value):
                params.leave_out(key, "differs between groups", off=str(value[0]))

    if name == "WarmupCosineLR":
        arguments["lr"] = _optimizer_lr(section, auto)
    if name == "WarmupLR" and "warmup_max_lr" not in arguments:
        arguments["warmup_max_lr"] = _optimizer_lr(section, auto)
        section.assume("a warm-up to the optimizer's rate (to 0.001 before DeepSpeed 0.17.2)")
    if name == "LRRangeTest":
        arguments["run_length"] = auto.get(TOTAL_STEPS_KEY)
        if arguments["run_length"] is None:
            problem = "is LRRangeTest, which has no end"
            raise Question(problem, section.path("scheduler.type"), {"run.length": UNKNOWN})
    for key, parameter in parameters.items():
        if key in arguments or key in _MOMENTUM_KEYS:
            continue
        if parameter.default is parameter.empty:
            raise params.missing(key)
        if parameter.default:
            params.get(key, Any, default=parameter.default)
        else:
            params.find(key, Any)
    with error_path(params.path()):
        return tables.bind_arguments(converter, name, (), arguments)


def _optimizer_lr(section: Source, auto: Mapping[str, Any]) -> float:
    for key in ("muon_lr", "adam_lr"):
        section.require_off(f"optimizer.params.{key}", "sets the rate of some weights", off=None)
    lr = _find(section, auto, LR_KEY, NonNegative)
    if lr is None and not section.has("optimizer.type"):
        lr = auto.get(LR_KEY)
    if lr is None:
        raise section.missing(LR_KEY, "is not set, and the scheduler takes its peak from it")
    return float(lr)


def _torch_schedule(section: Source, auto: Mapping[str, Any], name: str) -> Params:
    """Converts a PyTorch scheduler, which the engine uses for any name that DeepSpeed lacks."""
    arguments = _given_arguments(section, auto)
    lr = _optimizer_lr(section, auto)
    if name in ("CyclicLR", "OneCycleLR") and arguments.get("cycle_momentum", True):
        section.leave_out(_CYCLE_MOMENTUM_KEY, "schedules the momentum", off="false")
    with error_path(section.path("scheduler.params")):
        return convert_torch(name, lr, **arguments)


def _report_assumed_release(section: Source, name: str, arguments: dict[str, Any]) -> None:
    if name.startswith("Warmup"):
        section.assume("DeepSpeed 0.15.3 or later (before, update 0 had the optimizer's own rate)")
        if arguments["warmup_num_steps"] < schedulers.MIN_WARMUP_STEPS:
            section.assume("a warm-up of 2 steps, which is DeepSpeed's shortest")
    if arguments.get("cycle_first_stair_count") or arguments.get("cycle_second_stair_count"):
        section.assume("DeepSpeed 0.19.4 or later (before, the stair counts did nothing)")


def _refuse_unknown_optimizer_keys(section: Source, known: set[str]) -> None:
    params = section.section("optimizer.params")
    params.find("lr", Any)  # Raises if `params` is not a mapping.
    for key in params.peek() or {}:
        if key not in known | _PERFORMANCE_KEYS and params.has(str(key)):
            raise params.error(str(key), "is not converted")


def _adam_settings(section: Source, auto: Mapping[str, Any], name: str) -> dict[str, Any]:
    _refuse_unknown_optimizer_keys(section, _ADAM_KEYS)
    params = section.section("optimizer.params")
    params.require_off("amsgrad", "keeps the max of the second moment")
    params.require_off("bias_correction", "leaves the moments uncorrected", off=True)
    # Even `type: Adam` uses decoupled weight decay, unless `adam_w_mode` is false.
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


def _sgd_settings(section: Source, auto: Mapping[str, Any]) -> dict[str, Any]:
    _refuse_unknown_optimizer_keys(section, _SGD_KEYS)
    section.require_off("optimizer.params.dampening", "damps the momentum", off=0)
    keys = ("momentum", "nesterov", "weight_decay")
    return {"name": "sgd"} | {k: _find(section, auto, f"optimizer.params.{k}", Any) for k in keys}


def _cycles_momentum(section: Source) -> bool:
    if section.peek("scheduler.type") != "OneCycle":
        return False
    return section.find(_CYCLE_MOMENTUM_KEY, bool) is not False


def _cycled_betas(
    section: Source, auto: Mapping[str, Any], schedules: dict[str, Params]
) -> dict[str, Any]:
    arguments = _scheduler_arguments(section, auto, "OneCycle")
    for key in ("cycle_min_mom", "cycle_max_mom"):
        section.get(f"scheduler.params.{key}", Any, default=arguments[key])
    if arguments["decay_mom_rate"] and arguments["decay_step_size"]:
        section.assume("a run that ends before OneCycle has raised the momentum above 1")
    with error_path(section.path("scheduler.params")):
        momentum = schedulers.one_cycle_momentum(arguments)
        momentum.Instantiate()
    schedules["beta1"] = momentum
    # OneCycle replaces both betas, and hard-codes beta2.
    return {"beta1": None, "beta2": 0.99}


def _recognizes(keys: Keys) -> bool:
    has_deepspeed_keys = bool(keys & _UNIQUE_KEYS) or keys >= _SCHEDULER_CONFIG_KEYS
    return has_deepspeed_keys and not keys & _OTHER_TRAINER_KEYS


def _read_standalone_rate(source: Source, plan: Plan.Params) -> None:
    run = plan.run
    # A file without a scheduler is refused below, so do not ask the user to fix its batch size.
    if source.has("scheduler") and source.peek("train_batch_size") != "auto":
        run.batch_size = run.batch_size or source.find("train_batch_size", schedulers.PositiveSteps)
    schedule = read_schedule(source, {TOTAL_STEPS_KEY: run_facts.total_steps(run)})
    if schedule is None:
        raise ConfigError(
            "Is a config of DeepSpeed with no scheduler, so the rate is up to the training script. "
            "Give the file with the trainer's own arguments instead"
        )
    plan.schedules["learning_rate"] = schedule
    if not run.length and source.has(TOTAL_STEPS_KEY):
        run.length = source.find(TOTAL_STEPS_KEY, schedulers.PositiveSteps)


TOOL = Tool(
    name="DeepSpeed",
    checked_against="DeepSpeed 0.20.3",
    recognizes=_recognizes,
    read_rate=_read_standalone_rate,
    read_optimizer=lambda source, plan: read_optimizer(source, {}, plan.schedules),
)
