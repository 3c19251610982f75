"""The `args.yaml` that timm's `train.py` writes, or a config for its `--config`."""

import math
from typing import Annotated, Any, Literal

from lingsched import limits
from lingsched.config.tools.common import run_facts, unread_keys
from lingsched.config.tools.common.questions import Question
from lingsched.config.tools.common.source import Source
from lingsched.config.tools.common.tool import Keys, Tool
from lingsched.config.tools.timm import schedulers
from lingsched.converters import parts
from lingsched.converters.tables import (
    Count,
    NonNegative,
    Params,
    Positive,
    UnitInterval,
    int_range,
)
from lingsched.errors import UNKNOWN, brief, error_path
from lingsched.plan import Plan
from lingsched.run import Run

# Many scripts copy timm's scheduler flags. These keys identify `train.py` itself.
_TRAIN_SCRIPT_KEYS = {
    *("recovery_interval", "checkpoint_hist", "no_prefetcher", "sched_on_updates"),
    *("warmup_prefix", "lr_base", "lr_k_decay", "lr_cycle_limit", "lr_cycle_decay"),
}
_DEIT_KEYS = ("unscale_lr", "repeated_aug", "distillation_type", "inat_category", "dist_url")
# `train.py` writes all of these, though each `sched` uses only some.
_SCHEDULER_KEYS = (
    *("min_lr", "warmup_lr", "warmup_epochs", "warmup_prefix", "cooldown_epochs", "decay_rate"),
    *("decay_epochs", "decay_milestones", "patience_epochs", "lr_k_decay", "lr_decay_fn"),
    *("lr_cycle_mul", "lr_cycle_decay", "lr_cycle_limit", "lr_stable_timescale", "lr_noise"),
    *("lr_noise_pct", "lr_noise_std", "lr_base", "lr_base_size", "lr_base_scale"),
    *("sched_on_updates", "layer_decay_min_scale", "layer_decay_no_opt_scale"),
)
_IGNORED_KEYS = ("model_ema_*", "model_kwargs", "opt_kwargs", "train_size_schedule*", "bias_decay")
_MAX_EPOCHS = 10**7
_MAX_CYCLES = 1000

# timm's LAMB and LARS are omitted: they have their own rules for clipping and the trust ratio.
_OPTIMIZERS: dict[str, dict[str, Any]] = {
    "sgd": {"name": "sgd", "nesterov": True},
    "nesterov": {"name": "sgd", "nesterov": True},
    "momentum": {"name": "sgd"},
    "adam": {"name": "adam"},
    "adamw": {"name": "adamw"},
    "adadelta": {"name": "adadelta", "rho": 0.9},
    "rmsprop": {"name": "rmsprop"},
}
_NO_DECAY_PATTERNS = ["bias", "(?i)norm", r"(^|/)bn\d*/", "gamma", "pos_embed", "cls_token"]

_SchedulerName = Literal[
    "cosine", "poly", "tanh", "step", "multistep", "wsd", "rsqrt", "constant", "none", "plateau"
]

_EpochCount = Annotated[int, int_range(0, _MAX_EPOCHS)]
_PositiveInt = Annotated[int, int_range(1, _MAX_EPOCHS)]
_CycleCount = Annotated[int, int_range(1, _MAX_CYCLES)]


def _recognizes(keys: Keys) -> bool:
    # DeiT's arguments are recognised only so that the error can name DeiT.
    is_deit = "warmup_lr" in keys and not keys.isdisjoint(_DEIT_KEYS)
    return "sched" in keys and (is_deit or bool(keys & _TRAIN_SCRIPT_KEYS))


def _read_rate(source: Source, plan: Plan.Params) -> None:
    unread_keys.refuse_truncated_dump(source, ["aa", "bn_eps", "bn_momentum"])
    _refuse_deit(source)
    source.ignore(*_SCHEDULER_KEYS, *_IGNORED_KEYS)
    source.assume("timm's own train.py, and no fork that scales the rate")
    sched = source.get("sched", _SchedulerName, default="cosine")
    if sched == "plateau":
        raise source.error(
            "sched",
            "is plateau, which follows a metric and is not converted. DevBased is the like of it",
        )
    if sched != "none":
        source.require_off("lr_noise", "adds random noise to the rate", off=None)
    if source.find("layer_decay", NonNegative) not in (None, 1):
        source.leave_out("layer_decay", "lowers the rate by layers that only the model knows")

    if source.peek("resume"):
        if source.find("start_epoch", _EpochCount) is not None:
            source.assume("start_epoch is where the run that is resumed had stopped")
    else:
        source.require_off("start_epoch", "skips the first epochs of the schedule", off=0)

    lr = _peak_lr(source, plan.run)
    epochs = source.get("epochs", _PositiveInt, default=300)
    with error_path("epochs"):
        updates = _steps_per_epoch(source, plan.run)
    if sched == "none":
        rate, length = parts.constant(lr), epochs
        if source.find("warmup_prefix", bool):
            length += source.get("warmup_epochs", _EpochCount, default=5)
    else:
        setup = _read_setup(source, lr, updates)
        rate, ticks = _schedule(source, sched, setup, epochs * setup.ticks_per_epoch)
        length = ticks // setup.ticks_per_epoch
    plan.schedules["learning_rate"] = rate
    plan.run.length = plan.run.length or f"{length} epochs"


def _refuse_deit(source: Source) -> None:
    deit_keys = [key for key in _DEIT_KEYS if source.has(key)]
    if deit_keys:
        raise Question(
            "is not an argument of timm's train.py, but of DeiT's script or a fork of it. Those "
            "scale the rate by the batch size and step the scheduler an epoch late, so they are "
            "not read. null says that your script does neither",
            deit_keys[0],
            {f"source.{key}": "null" for key in deit_keys},
        )


def _peak_lr(source: Source, run: Run.Params) -> float:
    lr = source.find("lr", NonNegative)
    if lr:
        return float(lr)
    if not run.batch_size:
        raise Question(
            "is not set, so timm scales lr_base to the batch, and the file does not say how many "
            "devices share one. That is batch_size times the devices times grad_accum_steps",
            "lr",
            {"run.batch_size": UNKNOWN},
        )
    batch_size = run_facts.build(run).batch_size_at(0)
    ratio = batch_size / source.get("lr_base_size", Positive, default=256)
    scaling = source.find("lr_base_scale", Literal["", "linear", "sqrt"])
    if not scaling:
        name = source.get("opt", str, default="sgd").lower()
        scaling = "sqrt" if "ada" in name or "lamb" in name else "linear"
    factor = math.sqrt(ratio) if scaling == "sqrt" else ratio
    return parts.round_float(source.get("lr_base", NonNegative, default=0.1) * factor)


def _steps_per_epoch(source: Source, run: Run.Params) -> int:
    """Returns the updates in an epoch. timm's loader drops the last partial batch."""
    if run.steps_per_epoch or not run.examples_per_epoch:
        return run_facts.steps_per_epoch(run)
    is_repeated = source.find("aug_repeats", float) or source.find("epoch_repeats", float)
    has_variable_batch = source.find("train_batch_sizes", Any) or source.find("naflex_loader", bool)
    if is_repeated or has_variable_batch or not run.batch_size:
        raise run_facts.uncountable_epoch("have repeated examples, or no one known batch size")
    facts = Run.from_params(run)
    examples = facts.batch_size_at(0) / facts.consumed(1, "epochs")
    accumulate = source.find("grad_accum_steps", _PositiveInt) or 1
    per_device = source.get("batch_size", _PositiveInt, default=128)
    devices = max(1, round(facts.batch_size_at(0) / (per_device * accumulate)))
    # The sampler pads the dataset, so that every device gets the same number of examples.
    padded = math.ceil(round(examples) / devices) * devices
    steps = math.ceil(padded * accumulate // facts.batch_size_at(0) / accumulate)
    if steps == 0:
        raise run_facts.uncountable_epoch("are shorter than a batch")
    run.Set(examples_per_epoch=None, steps_per_epoch=steps)
    source.assume(f"{steps} updates in an epoch, since timm drops the last partial batch")
    return steps


def _read_setup(source: Source, lr: float, updates: int) -> schedulers.Setup:
    on_updates = bool(source.find("sched_on_updates", bool))
    ticks_per_epoch = updates if on_updates else 1
    warmup = source.get("warmup_epochs", _EpochCount, default=5)
    warmup_prefix = bool(source.find("warmup_prefix", bool))
    if warmup and warmup_prefix:
        source.assume("timm 1.0.12 or later (before, warmup_prefix did not lengthen the run)")
    return schedulers.Setup(
        lr=lr,
        warmup_lr=source.get("warmup_lr", NonNegative, default=1e-5) if warmup else 0.0,
        warmup_ticks=warmup * ticks_per_epoch,
        warmup_prefix=warmup_prefix,
        updates_per_epoch=updates,
        on_updates=on_updates,
    )


def _schedule(
    source: Source, sched: str, setup: schedulers.Setup, ticks: int
) -> tuple[Params, int]:
    """Returns the schedule and the ticks in the whole run. `ticks` is `epochs` in ticks."""
    if sched in ("constant", "step", "multistep"):
        return _step_decay(source, sched, setup, ticks), setup.origin + ticks
    min_lr = source.get("min_lr", NonNegative, default=0.0)
    cooldown = (source.find("cooldown_epochs", _EpochCount) or 0) * setup.ticks_per_epoch
    if sched in ("wsd", "rsqrt"):
        rate = _warmup_stable_decay(source, sched, setup, ticks, min_lr)
    else:
        cycles = _read_cycles(source, sched, ticks, min_lr)
        rate = _cyclic_schedule(source, sched, setup, cycles)
        ticks = math.floor(cycles.start(cycles.count))
    return rate, setup.origin + ticks + cooldown


def _step_decay(source: Source, sched: str, setup: schedulers.Setup, ticks: int) -> Params:
    if sched == "constant":
        return schedulers.step_decay(setup, [], 1.0)
    factor = source.get("decay_rate", UnitInterval, default=0.1)
    if sched == "step":
        every = source.get("decay_epochs", Positive, default=90) * setup.ticks_per_epoch
        return schedulers.step_decay(setup, schedulers.step_decay_ticks(every, ticks), factor)
    milestones = source.get("decay_milestones", list[_EpochCount], default=[90, 180, 270])
    if milestones != sorted(milestones) or len(milestones) > schedulers.MAX_PARTS:
        problem = f"must be in order, and at most {schedulers.MAX_PARTS:,}, got {brief(milestones)}"
        raise source.error("decay_milestones", problem)
    # timm decays one tick before each milestone, and keeps that for backward compatibility.
    return schedulers.step_decay(
        setup, [epoch * setup.ticks_per_epoch - 1 for epoch in milestones], factor
    )


def _read_cycles(source: Source, sched: str, ticks: int, min_lr: float) -> schedulers.Cycles:
    count = source.find("lr_cycle_limit", _CycleCount) or 1
    # `train.py` saves every argument, so a missing one shows that the release is old.
    is_before_0_5 = source.has("patience_epochs") and not source.has("lr_cycle_decay")
    if is_before_0_5 and (count > 1 or sched == "tanh"):
        raise source.missing(
            "lr_cycle_decay",
            "is not set, as before timm 0.5, whose restarts and tanh had other formulas, which are "
            "not converted. A value gives today's",
        )
    # This matters even for a single cycle, whose length it can round down by a tick.
    growth = source.find("lr_cycle_mul", Positive) or 1.0
    if abs(math.log(growth)) * count + math.log(ticks) > math.log(limits.LAST_STEP / _MAX_CYCLES):
        raise source.error("lr_cycle_mul", f"is too far from 1 for {count} cycles, got {growth}")
    decay = source.get("lr_cycle_decay", NonNegative, default=0.5) if count > 1 else 1.0
    if decay > 2:
        raise source.error("lr_cycle_decay", f"must be at most 2, got {decay}")
    return schedulers.Cycles(first=ticks, growth=growth, decay=decay, count=count, min_lr=min_lr)


def _cyclic_schedule(
    source: Source, sched: str, setup: schedulers.Setup, cycles: schedulers.Cycles
) -> Params:
    if sched == "tanh":
        _require_per_epoch_stepping(source, setup, "sched", "is tanh")
        return schedulers.tabulate_by_epoch(
            setup, cycles, schedulers.tanh_decay, warms_up_to_decay=True
        )
    k = source.find("lr_k_decay", Positive) or 1
    if sched == "cosine":
        if k == 1:
            return schedulers.cosine(setup, cycles)
        _require_per_epoch_stepping(source, setup, "lr_k_decay", f"is {k}")
        return schedulers.tabulate_by_epoch(
            setup, cycles, lambda r: (1 + math.cos(math.pi * r**k)) / 2
        )
    power = source.get("decay_rate", Positive, default=0.1)
    if k == 1:
        return schedulers.polynomial(setup, cycles, power, origin="limit")
    if power == 1:
        return schedulers.polynomial(setup, cycles, k, origin="start")
    _require_per_epoch_stepping(source, setup, "lr_k_decay", f"is {k}")
    return schedulers.tabulate_by_epoch(setup, cycles, lambda r: float((1 - r**k) ** power))


def _require_per_epoch_stepping(
    source: Source, setup: schedulers.Setup, key: str, state: str
) -> None:
    if setup.on_updates:
        problem = "a shape that lingsched lacks, and so reads only if it is held for each epoch"
        raise source.error(key, f"{state}, {problem}")


def _warmup_stable_decay(
    source: Source, sched: str, setup: schedulers.Setup, ticks: int, min_lr: float
) -> Params:
    if min_lr > setup.lr:
        raise source.error("min_lr", f"must be at most the rate, {setup.lr:g}, got {min_lr:g}")
    length = ticks + setup.origin - setup.warmup_ticks
    decay_epochs = source.get("decay_epochs", Positive, default=0.2)
    decay = decay_epochs * (length if decay_epochs < 1 else setup.ticks_per_epoch)
    if not 0 < round(min(decay, length + 1)) <= length:
        problem = (
            f"must give a decay that is not empty and fits after the warm-up, got {decay_epochs}"
        )
        raise source.error("decay_epochs", problem)
    default_shape = "linear" if sched == "rsqrt" else "1-sqrt"
    shape = source.get("lr_decay_fn", schedulers.DecayName, default=default_shape)
    timescale = None
    if sched == "rsqrt":
        epochs = source.find("lr_stable_timescale", Positive)
        timescale = epochs * setup.ticks_per_epoch if epochs else setup.warmup_ticks
        if not timescale:
            raise source.missing("lr_stable_timescale", "is not set, and there is no warm-up")
    return schedulers.warmup_stable_decay(setup, length, round(decay), shape, min_lr, timescale)


def _read_optimizer(source: Source, plan: Plan.Params) -> dict[str, Any]:
    opt = source.get("opt", str, default="sgd")
    if opt.lower() not in _OPTIMIZERS:
        raise source.error("opt", f"is {brief(opt)}, which is not converted")
    source.require_off("opt_kwargs", "gives the optimizer further arguments", off={})
    section = dict(_OPTIMIZERS[opt.lower()])
    name = section["name"]
    if name in ("sgd", "rmsprop"):
        section["momentum"] = source.get("momentum", NonNegative, default=0.9)
    if name != "sgd":
        section["epsilon"] = source.find("opt_eps", NonNegative)
    if name in ("adam", "adamw") and source.has("opt_betas"):
        section["beta1"], section["beta2"] = source.find("opt_betas", tuple[float, float])

    section["weight_decay"] = source.get("weight_decay", NonNegative, default=2e-5)
    if section["weight_decay"] and not source.find("bias_decay", bool):
        section["exclude"] = _NO_DECAY_PATTERNS
        source.assume("the usual names for the weights that timm excludes from decay by shape")
    section["clip_norm"] = source.find("clip_grad", NonNegative)
    mode = source.find("clip_mode", str) or "norm"
    if section["clip_norm"] is not None and mode != "norm":
        source.leave_out("clip_grad", f"clips by {brief(mode)} and not by the norm")
    section["accumulate"] = source.find("grad_accum_steps", Count) or None
    return {key: value for key, value in section.items() if value is not None}


TOOL = Tool(
    name="timm",
    checked_against="timm 1.0.32",
    recognizes=_recognizes,
    read_rate=_read_rate,
    read_optimizer=_read_optimizer,
)
