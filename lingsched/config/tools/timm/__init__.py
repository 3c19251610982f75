"""The `args.yaml` that timm's `train.py` writes, or a config for its `--config`."""

import math
from typing import Annotated, Any, Literal

from lingsched import limits
from lingsched.config.tools import counts, facts
from lingsched.config.tools.source import Source
from lingsched.config.tools.timm import optimizers, schedulers
from lingsched.config.tools.tool import Keys, Tool
from lingsched.converters import parts
from lingsched.converters.tables import NonNegative, Params, Positive, Share
from lingsched.errors import brief, under
from lingsched.plan import Plan
from lingsched.run import Run

# Many scripts take timm's flags for the scheduler. These are of `train.py` itself.
_ONLY_TRAIN_PYS = {
    *("recovery_interval", "checkpoint_hist", "no_prefetcher", "sched_on_updates"),
    *("warmup_prefix", "lr_base", "lr_k_decay", "lr_cycle_limit", "lr_cycle_decay"),
}
_DEITS = ("unscale_lr", "repeated_aug", "distillation_type", "inat_category", "dist_url")
# `train.py` writes all of these, though each `sched` uses only some.
_KNOWN = (
    *("min_lr", "warmup_lr", "warmup_epochs", "warmup_prefix", "cooldown_epochs", "decay_rate"),
    *("decay_epochs", "decay_milestones", "patience_epochs", "lr_k_decay", "lr_decay_fn"),
    *("lr_cycle_mul", "lr_cycle_decay", "lr_cycle_limit", "lr_stable_timescale", "lr_noise"),
    *("lr_noise_pct", "lr_noise_std", "lr_base", "lr_base_size", "lr_base_scale"),
    *("sched_on_updates", "layer_decay_min_scale", "layer_decay_no_opt_scale"),
)
_HARMLESS = ("model_ema_*", "model_kwargs", "opt_kwargs", "train_size_schedule*", "bias_decay")
_MOST_EPOCHS = 10**7
_MOST_CYCLES = 1000

Sched = Literal[
    "cosine", "poly", "tanh", "step", "multistep", "wsd", "rsqrt", "constant", "none", "plateau"
]

Epochs = Annotated[int, counts.whole(0, _MOST_EPOCHS)]
AtLeastOne = Annotated[int, counts.whole(1, _MOST_EPOCHS)]
CycleCount = Annotated[int, counts.whole(1, _MOST_CYCLES)]


def _recognises(keys: Keys) -> bool:
    # DeiT's arguments are recognised so that they can be refused for what they are.
    is_deits = "warmup_lr" in keys and not keys.isdisjoint(_DEITS)
    return "sched" in keys and (is_deits or bool(keys & _ONLY_TRAIN_PYS))


def _read_rate(source: Source, plan: Plan.Params) -> None:
    _refuse_deit(source)
    source.ignore(*_KNOWN, *_HARMLESS)
    source.assume("timm's own train.py, and no fork that scales the rate")
    sched = source.get("sched", Sched, default="cosine")
    if sched == "plateau":
        raise source.error(
            "sched",
            "is plateau, which follows a metric and is not converted. `lingsched infer LOG` makes "
            "a plan from the run's log, and DevBasedSchedule is our own schedule of that kind",
        )
    if sched != "none":
        source.require_off("lr_noise", "adds random noise to the rate", off=None)
    if source.find("layer_decay", NonNegative) not in (None, 1):
        source.leave_out(
            "layer_decay is left out, since timm asks the model which weights make a layer. "
            "The rate is the last layer's. For the rest, add layer_decay to optimizer.groups."
        )

    if source.peek("resume"):
        if source.find("start_epoch", Epochs) is not None:
            source.assume("start_epoch is where the run that is resumed had stopped")
    else:
        source.require_off("start_epoch", "skips the first epochs of the schedule", off=0)

    lr = _peak(source, plan.run)
    epochs = source.get("epochs", AtLeastOne, default=300)
    with under("epochs"):
        updates = _epoch_steps(source, plan.run)
    if sched == "none":
        rate, length = parts.constant(lr), epochs
        if source.find("warmup_prefix", bool):
            length += source.get("warmup_epochs", Epochs, default=5)
    else:
        setup = _setup(source, lr, updates)
        rate, ticks = _schedule(source, sched, setup, epochs * setup.ticks_per_epoch)
        length = ticks // setup.ticks_per_epoch
    plan.schedules["learning_rate"] = rate
    plan.run.length = plan.run.length or f"{length} epochs"


def _refuse_deit(source: Source) -> None:
    signs = [key for key in _DEITS if source.has(key)]
    if signs:
        flags = " ".join(f"--set source.{key}=null" for key in signs)
        raise source.error(
            signs[0],
            "is no argument of timm's train.py, but of DeiT's script or a fork of it. Those scale "
            "the rate by the batch size and step the scheduler an epoch late, so they are not "
            "read: `lingsched infer LOG` makes a plan from the run's log. "
            f"If your script does neither, add {flags}",
        )


def _peak(source: Source, run: Run.Params) -> float:
    lr = source.find("lr", NonNegative)
    if lr:
        return float(lr)
    batch_size = _global_batch(source, run, "lr", "is not set, so timm scales lr_base to the batch")
    ratio = batch_size / source.get("lr_base_size", Positive, default=256)
    scaling = source.find("lr_base_scale", Literal["", "linear", "sqrt"])
    if not scaling:
        name = source.get("opt", str, default="sgd").lower()
        scaling = "sqrt" if "ada" in name or "lamb" in name else "linear"
    factor = math.sqrt(ratio) if scaling == "sqrt" else ratio
    return parts.tidy(source.get("lr_base", NonNegative, default=0.1) * factor)


def _global_batch(source: Source, run: Run.Params, key: str, cause: str) -> float:
    if not run.batch_size:
        raise source.error(
            key,
            f"{cause}, and the file does not say how many devices share one. Give batch_size "
            "times the devices times grad_accum_steps, with --set run.batch_size=...",
        )
    with under("run"):
        return Run.from_params(run).batch_size_at(0)


def _epoch_steps(source: Source, run: Run.Params) -> int:
    """The updates in an epoch. timm's loader drops the last batch unless it is full."""
    if run.steps_per_epoch or not run.examples_per_epoch:
        return facts.epoch_steps(run)
    is_repeated = source.find("aug_repeats", float) or source.find("epoch_repeats", float)
    has_many_sizes = source.find("train_batch_sizes", Any) or source.find("naflex_loader", bool)
    if is_repeated or has_many_sizes or not run.batch_size:
        return facts.epoch_steps(Run.Params())  # This asks for the steps themselves.
    known = Run.from_params(run)
    examples = known.batch_size_at(0) / known.consumed(1, "epochs")
    accumulate = source.find("grad_accum_steps", AtLeastOne) or 1
    per_device = source.get("batch_size", AtLeastOne, default=128)
    devices = max(1, round(known.batch_size_at(0) / (per_device * accumulate)))
    # The sampler pads the data, to give each device as much.
    padded = math.ceil(round(examples) / devices) * devices
    steps = math.ceil(padded * accumulate // known.batch_size_at(0) / accumulate)
    if steps == 0:
        return facts.epoch_steps(Run.Params())
    run.Set(examples_per_epoch=None, steps_per_epoch=steps)
    source.assume(f"{steps} updates in an epoch, since timm drops the last partial batch")
    return steps


def _setup(source: Source, lr: float, updates: int) -> schedulers.Setup:
    on_updates = bool(source.find("sched_on_updates", bool))
    ticks_per_epoch = updates if on_updates else 1
    warmup = source.get("warmup_epochs", Epochs, default=5)
    has_prefix = bool(source.find("warmup_prefix", bool))
    if warmup and has_prefix:
        source.assume("timm 1.0.12 or later (before, warmup_prefix did not lengthen the run)")
    return schedulers.Setup(
        lr=lr,
        warmup_lr=source.get("warmup_lr", NonNegative, default=1e-5) if warmup else 0.0,
        warmup=warmup * ticks_per_epoch,
        has_prefix=has_prefix,
        updates_per_epoch=updates,
        on_updates=on_updates,
    )


def _schedule(
    source: Source, sched: str, setup: schedulers.Setup, ticks: int
) -> tuple[Params, int]:
    """The rate, and the ticks of the whole run, given those that `epochs` has."""
    if sched in ("constant", "step", "multistep"):
        return _drops(source, sched, setup, ticks), setup.origin + ticks
    min_lr = source.get("min_lr", NonNegative, default=0.0)
    cooldown = (source.find("cooldown_epochs", Epochs) or 0) * setup.ticks_per_epoch
    if sched in ("wsd", "rsqrt"):
        rate = _stable_then_decay(source, sched, setup, ticks, min_lr)
    else:
        cycles = _cycles(source, sched, ticks, min_lr)
        rate, ticks = _cyclic(source, sched, setup, cycles), math.floor(cycles.start(cycles.count))
    return rate, setup.origin + ticks + cooldown


def _drops(source: Source, sched: str, setup: schedulers.Setup, ticks: int) -> Params:
    if sched == "constant":
        return schedulers.drops(setup, [], 1.0)
    factor = source.get("decay_rate", Share, default=0.1)
    if sched == "step":
        every = source.get("decay_epochs", Positive, default=90) * setup.ticks_per_epoch
        return schedulers.drops(setup, schedulers.regular_ticks(every, ticks), factor)
    milestones = source.get("decay_milestones", list[Epochs], default=[90, 180, 270])
    if milestones != sorted(milestones) or len(milestones) > schedulers.MOST_PARTS:
        problem = (
            f"must be in order, and at most {schedulers.MOST_PARTS:,}, got {brief(milestones)}"
        )
        raise source.error("decay_milestones", problem)
    # timm drops a tick before each milestone, and keeps it so for the sake of old recipes.
    return schedulers.drops(
        setup, [epoch * setup.ticks_per_epoch - 1 for epoch in milestones], factor
    )


def _cycles(source: Source, sched: str, ticks: int, min_lr: float) -> schedulers.Cycles:
    count = source.find("lr_cycle_limit", CycleCount) or 1
    # A file that `train.py` wrote has every argument, so one that it lacks dates it.
    is_before_0_5 = source.has("patience_epochs") and not source.has("lr_cycle_decay")
    if is_before_0_5 and (count > 1 or sched == "tanh"):
        raise source.error(
            "lr_cycle_decay",
            "is not set, as before timm 0.5, whose restarts and tanh had other formulas, which are "
            "not converted. For today's, add --set source.lr_cycle_decay=...",
        )
    # This counts even for one cycle, whose length it can round down by a tick.
    growth = source.find("lr_cycle_mul", Positive) or 1.0
    if abs(math.log(growth)) * count + math.log(ticks) > math.log(limits.LAST_STEP / _MOST_CYCLES):
        raise source.error("lr_cycle_mul", f"is too far from 1 for {count} cycles, got {growth}")
    decay = source.get("lr_cycle_decay", NonNegative, default=0.5) if count > 1 else 1.0
    if decay > 2:
        raise source.error("lr_cycle_decay", f"must be at most 2, got {decay}")
    return schedulers.Cycles(first=ticks, growth=growth, decay=decay, count=count, min_lr=min_lr)


def _cyclic(
    source: Source, sched: str, setup: schedulers.Setup, cycles: schedulers.Cycles
) -> Params:
    if sched == "tanh":
        _require_epochs(source, setup, "sched", "is tanh")
        return schedulers.by_epoch(setup, cycles, schedulers.tanh_height, meets_decay=True)
    k = source.find("lr_k_decay", Positive) or 1
    if sched == "cosine":
        if k == 1:
            return schedulers.cosine(setup, cycles)
        _require_epochs(source, setup, "lr_k_decay", f"is {k}")
        return schedulers.by_epoch(
            setup, cycles, lambda share: (1 + math.cos(math.pi * share**k)) / 2
        )
    power = source.get("decay_rate", Positive, default=0.1)
    if k == 1:
        return schedulers.polynomial(setup, cycles, power, origin="limit")
    if power == 1:
        return schedulers.polynomial(setup, cycles, k, origin="start")
    _require_epochs(source, setup, "lr_k_decay", f"is {k}")
    return schedulers.by_epoch(setup, cycles, lambda share: float((1 - share**k) ** power))


def _require_epochs(source: Source, setup: schedulers.Setup, key: str, state: str) -> None:
    if setup.on_updates:
        raise source.error(
            key,
            f"{state}, a shape that lingsched lacks and can only list epoch by epoch. For the rate "
            "held through each epoch, add --set source.sched_on_updates=false",
        )


def _stable_then_decay(
    source: Source, sched: str, setup: schedulers.Setup, ticks: int, min_lr: float
) -> Params:
    if min_lr > setup.lr:
        raise source.error("min_lr", f"must be at most the rate, {setup.lr:g}, got {min_lr:g}")
    length = ticks + setup.origin - setup.warmup
    written = source.get("decay_epochs", Positive, default=0.2)
    decay = written * (length if written < 1 else setup.ticks_per_epoch)
    if not 0 < round(min(decay, length + 1)) <= length:
        problem = f"must give a decay that is not empty and fits after the warm-up, got {written}"
        raise source.error("decay_epochs", problem)
    usual = "linear" if sched == "rsqrt" else "1-sqrt"
    shape = source.get("lr_decay_fn", schedulers.DecayShape, default=usual)
    timescale = None
    if sched == "rsqrt":
        epochs = source.find("lr_stable_timescale", Positive)
        timescale = epochs * setup.ticks_per_epoch if epochs else setup.warmup
        if not timescale:
            raise source.missing("lr_stable_timescale", "is not set, and there is no warm-up")
    return schedulers.stable_then_decay(setup, length, round(decay), shape, min_lr, timescale)


TIMM = Tool(
    name="timm",
    checked_against="timm 1.0.32",
    recognises=_recognises,
    read_rate=_read_rate,
    read_optimizer=optimizers.read,
)
