"""A config of axolotl, or the Trainer arguments that axolotl builds from one."""

import math
import re
from typing import Any

from lingsched import schedule
from lingsched.config.tools.common import run_facts
from lingsched.config.tools.common.source import Source
from lingsched.config.tools.common.tool import Keys, Tool
from lingsched.config.tools.transformers import optimizers, run_length
from lingsched.config.tools.transformers.arguments import KWARGS_KEY, TrainerReader
from lingsched.config.tools.transformers.run_length import is_enabled, read_count
from lingsched.converters import parts
from lingsched.converters.tables import NonNegative, Params, UnitInterval
from lingsched.converters.torch import from_torch
from lingsched.converters.transformers import from_transformers
from lingsched.converters.warmup import Warmup, WarmupDecay
from lingsched.errors import ConfigError, brief, error_path
from lingsched.hyperparams import checking
from lingsched.plan import Plan

_ALTERNATE_KEY = "alternate_lr_scheduler_type"
_RESTART_KEYS = (
    "jagged_restart_steps",
    "jagged_restart_warmup_steps",
    "jagged_restart_anneal_steps",
)
_SCHEDULE_KEYS = (
    *("cosine_min_lr_ratio", "cosine_constant_lr_ratio", "lr_quadratic_warmup"),
    *_RESTART_KEYS,
    _ALTERNATE_KEY,
)
_IDENTIFYING_KEYS = {
    *_SCHEDULE_KEYS,
    *("sample_packing", "dataset_prepared_path", "saves_per_epoch", "evals_per_epoch"),
}
# After the warm-up, these equal the same schedule without a warm-up on a shorter run.
_SHIFTABLE = ("linear", "cosine", "polynomial", "cosine_with_restarts", "cosine_with_min_lr")

# The AdamW variants that axolotl builds itself, not through the Trainer.
_CUSTOM_ADAMW = ("optimi_adamw", "ao_adamw_fp8", "flash_adamw")
_OPTIMI_DEFAULTS = {"beta2": 0.99, "epsilon": 1e-6}
_GROUP_KEYS = ("embedding_lr_scale", "embedding_lr", "lr_groups")
_EMBEDDING_PATTERN = r"embed_tokens|lm_head|modules_to_save\.default\.weight$"


class _ArgumentsReader(TrainerReader):
    """Reads the arguments that axolotl passes to the Trainer, as in `training_args.bin`."""

    extra_schedulers = ("one_cycle", "rex")
    no_epoch_inference_keys: tuple[str, ...] = (
        *run_length.NO_EPOCH_INFERENCE_KEYS,
        "sample_packing",
    )
    freezing_keys = ("unfrozen_parameters", "lisa_n_layers", "freeze_mm_modules")
    ignored_keys = (
        *("embedding_lr", "embedding_lr_scale", "lr_groups", "loraplus_lr_*"),
        *("dion_lr", "dion_learning_rate", "diffusion", "lr_div_factor"),
    )

    def validate(self) -> None:
        super().validate()
        source = self.source
        if source.has("relora_steps"):
            raise source.error(
                "relora_steps",
                "is from an older axolotl, whose restarts are not converted. "
                "The keys are now jagged_restart_steps and jagged_restart_warmup_steps",
            )
        if self.deepspeed is not None and self.deepspeed.peek("scheduler"):
            source.ignore(*_SCHEDULE_KEYS)

    def is_rl(self) -> bool:
        """Whether this is an RL trainer, which has no restarts and no quadratic warm-up."""
        return is_enabled(self.source.peek("rl"))

    def schedule(self) -> Params:
        source = self.source
        alternate = source.find(_ALTERNATE_KEY, str)
        key = _ALTERNATE_KEY if alternate else self.scheduler_key
        name = alternate or self.scheduler
        self.require_known_scheduler(key, name)
        if name == "rex":
            raise source.error(key, "is rex, which no lingsched schedule can express")
        min_lr_ratio = source.find("cosine_min_lr_ratio", UnitInterval) or 0
        floor = parts.round_float(self.peak * min_lr_ratio)
        cosine_fraction = source.find("cosine_constant_lr_ratio", UnitInterval) or 1
        is_quadratic = source.find("lr_quadratic_warmup", bool) and not self.is_rl()
        restart_factor = self._read_restart_factor(min_factor=min_lr_ratio or 0.001)

        if name == "cosine" and min_lr_ratio and not is_quadratic:
            source.find(KWARGS_KEY, Any)  # Marked as read: axolotl ignores them here.
            end, warmup = int(self.total_steps * cosine_fraction), self.warmup_steps()
            if restart_factor is None:
                return _cosine_to_floor(Warmup(0.0, self.peak, warmup), floor, end)
            self._require_supported_restarts(0 < warmup < end)
            return self._with_restarts(parts.cosine(self.peak, floor, end - warmup), restart_factor)
        is_custom = name in self.extra_schedulers or (name == "cosine" and is_quadratic)
        if restart_factor is not None:
            self._require_supported_restarts(not is_custom)
            return self._builtin_with_restarts(name, restart_factor)
        return self._custom_schedule(name) if is_custom else self.builtin_schedule(name)

    def _custom_schedule(self, name: str) -> Params:
        source, warmup, total = self.source, self.warmup_steps(), self.total_steps
        kwargs = self.scheduler_kwargs()
        if name == "cosine":
            decay = parts.cosine(self.peak, 0.0, max(1, total - warmup))
            return Warmup(0.0, self.peak, warmup, "quadratic").then(decay)
        if warmup >= total:
            problem = f"must be less than the run's {total} steps for one_cycle, got {warmup}"
            raise source.error("warmup_steps", problem)
        if source.has("lr_div_factor"):
            source.assume("lr_div_factor does nothing: div_factor goes in lr_scheduler_kwargs")
        if kwargs.get("cycle_momentum", True):
            source.leave_out(f"{KWARGS_KEY}.cycle_momentum", "schedules the momentum", off="false")
        fixed = {"max_lr": self.peak, "total_steps": total}
        if conflicts := fixed.keys() & kwargs.keys():
            key = min(conflicts)
            raise source.error(f"{KWARGS_KEY}.{key}", "is set by axolotl itself. Remove it")
        arguments = {"pct_start": warmup / total} | fixed | kwargs
        with self.locating_kwargs_errors():
            return from_torch("OneCycleLR", self.peak, **arguments)

    def _read_restart_factor(self, min_factor: float) -> Params | None:
        """Returns the factor that dips at each ReLoRA restart, or None without restarts."""
        # A file may turn any of the three off with `false`.
        every, warmup, anneal = (self._steps_or_off(key) for key in _RESTART_KEYS)
        if not every or self.is_rl():
            return None
        if not warmup:
            self.source.assume("jagged_restart_warmup_steps: 10")
        warmup, anneal = warmup or 10, anneal or 1
        if warmup + anneal > every:
            problem = f"must hold its warm-up and annealing ({warmup + anneal}), got {every}"
            raise self.source.error("jagged_restart_steps", problem)
        return _jagged_factor(every, warmup, anneal, min_factor)

    def _steps_or_off(self, key: str) -> int | None:
        return None if self.source.find(key, Any) is False else read_count(self.source, key)

    def _builtin_with_restarts(self, name: str, restart_factor: Params) -> Params:
        base = self.builtin_schedule(name)
        if name == "constant":
            return schedule.Product.Params().Set(schedules=[base, restart_factor])
        if name == "constant_with_warmup":
            return self._with_restarts(parts.constant(self.peak), restart_factor)
        steps = self.total_steps - self.warmup_steps()
        self._require_supported_restarts(name in _SHIFTABLE and steps > 0)
        rest = from_transformers(
            name,
            self.peak,
            num_warmup_steps=0,
            num_training_steps=steps,
            scheduler_specific_kwargs=self.scheduler_kwargs(),
        )
        return self._with_restarts(rest, restart_factor)

    def _with_restarts(self, after_warmup: Params, restart_factor: Params) -> Params:
        warmup = self.warmup_steps()
        self._require_supported_restarts(warmup > 0)
        # With restarts, axolotl builds its scheduler as if resumed, so update 0 gets its step 1.
        first = parts.round_float(self.peak / warmup)
        rate = Warmup(first, self.peak, warmup - 1).then(after_warmup)
        return schedule.Product.Params().Set(schedules=[rate, restart_factor])

    def _require_supported_restarts(self, is_supported: bool) -> None:
        if not is_supported:
            raise self.source.ask(
                "jagged_restart_steps",
                "is converted only on a constant rate, or on a linear warm-up followed by a "
                "linear, polynomial or cosine decay. null gives the plan without restarts",
                "null",
            )

    def optimizer(self) -> dict[str, Any]:
        section = super().optimizer()
        name = self.source.peek("optimizer")
        if name in _CUSTOM_ADAMW:
            section |= _adamw_settings(self.source, name)
        schedulers = (self.source.peek(self.scheduler_key), self.source.peek(_ALTERNATE_KEY))
        deepspeed_schedules = self.deepspeed is not None and self.deepspeed.has("scheduler")
        # Either of these gives all parameter groups the same rate.
        has_one_rate = "one_cycle" in schedulers or deepspeed_schedules
        return section | {"groups": _read_groups(self, has_one_rate=has_one_rate) or None}


class _ConfigReader(_ArgumentsReader):
    """Reads the YAML that a user writes."""

    scheduler_key = "lr_scheduler"
    optimizer_key = "optimizer"
    epochs_key = "num_epochs"
    batch_key = "micro_batch_size"
    default_scheduler = "cosine"
    default_epochs = 1.0
    default_batch_size = 1
    shared_batch_keys = (
        "context_parallel_size",
        "sequence_parallel_degree",
        "tensor_parallel_size",
    )
    no_epoch_inference_keys: tuple[str, ...] = (
        *_ArgumentsReader.no_epoch_inference_keys,
        "batch_size",
        "pretraining_dataset",
        "trl.num_generations",
    )

    def validate(self) -> None:
        super().validate()
        source = self.source
        plugins = source.find("plugins", list[str]) or []
        if any("hatchery" in plugin for plugin in plugins):
            source.require_off("plugins", "has a remote trainer with a rate of its own", off=None)
        if not all(plugin.startswith("axolotl.") for plugin in plugins):
            source.assume("no scheduler or optimizer from the plugins")
        if self._trainer_computes_length():
            self.no_epoch_inference_keys += ("rl",)

    def default_lr(self) -> float:
        raise self.source.missing("learning_rate", "is not set, and axolotl has no default")

    def accumulation_steps(self) -> int:
        source = self.source
        if source.has("gradient_accumulation_steps") or not source.has("batch_size"):
            return super().accumulation_steps()
        # Despite its name, `batch_size` is per device.
        per_update = read_count(source, "batch_size", minimum=self.device_batch_size()) or 1
        return per_update // self.device_batch_size()

    def max_steps(self) -> int | None:
        return super().max_steps() if self.source.find("max_steps", int) else None

    def _trainer_computes_length(self) -> bool:
        """Whether the Trainer, not axolotl, computes the run's length and `warmup_ratio`."""
        return self.source.peek("rl") in ("grpo", "ebft")

    def steps_in_epochs(self, epoch: run_length.Epoch) -> int:
        source = self.source
        if self._trainer_computes_length():
            return super().steps_in_epochs(epoch)
        count = run_length.read_epochs(source, self.epochs_key, self.default_epochs)
        # Unlike the Trainer, axolotl rounds once, for all the epochs together.
        if epoch.examples and epoch.batch_size:
            return math.ceil(epoch.examples * count / epoch.batch_size)
        if self.is_rl() or not source.find("sample_packing", bool):
            source.assume("epochs of whole batches (axolotl rounds up only the sum of them)")
            return math.ceil(epoch.steps * count)
        source.require_off("sample_packing_eff_est", "has axolotl estimate its steps", off=None)
        dropped = math.ceil(count) if source.find("dataloader_drop_last", bool) else 0
        return max(1, math.floor(epoch.steps * count) - dropped)

    def warmup_steps(self) -> int:
        source = self.source
        given = source.find("warmup_steps", NonNegative)
        ratio = source.find("warmup_ratio", UnitInterval)
        if given and given % 1:
            raise source.error(
                "warmup_steps",
                f"is {given}, and axolotl takes only whole steps. For a fraction, use warmup_ratio",
            )
        if given and ratio:
            problem = "is set beside warmup_steps. axolotl takes only one, so remove either"
            raise source.ask("warmup_ratio", problem, "null")
        if given is not None:
            steps = read_count(source, "warmup_steps") or 0
        elif self._trainer_computes_length():
            fraction: float = source.get("warmup_ratio", UnitInterval, 0.03)
            if fraction < 1:
                return math.ceil(self.total_steps * fraction)
            steps = 1  # The Trainer reads 1.0 as one step.
        elif ratio is not None:
            steps = int(ratio * self._warmup_ratio_base()) if ratio else 0
        else:
            source.assume("a warm-up of 3% of the run, and at most 100 steps")
            steps = min(int(0.03 * self._warmup_ratio_base()), 100)
        return 2 if steps == 1 else steps  # axolotl lengthens a one-step warm-up.

    def _warmup_ratio_base(self) -> int:
        """Returns the steps that `warmup_ratio` applies to, which may differ from `max_steps`."""
        source, total = self.source, self.total_steps
        is_streamed = is_enabled(source.peek("streaming") or source.peek("pretraining_dataset"))
        if not self.max_steps() or (is_streamed and not self.is_rl()):
            return total
        if self.epoch is not None:
            counted = self.steps_in_epochs(self.epoch)
            return counted if self.is_rl() else min(counted, total)
        if self.is_rl():
            problem = "makes the warm-up a fraction of num_epochs, whatever max_steps is"
            raise run_facts.missing_epoch_length(problem, source.path("rl"))
        source.assume("at least max_steps steps in num_epochs (with fewer, the warm-up is shorter)")
        return total


def _cosine_to_floor(warmup: Warmup, floor: float, end: int) -> Params:
    """Returns the warm-up, and a cosine that reaches `floor` at step `end` and stays there."""
    # If `end` is inside the warm-up, axolotl evaluates the cosine at `end - warmup` half periods.
    # An even number of them gives the peak.
    if end <= warmup.end and (warmup.end - end) % 2 == 0:
        return warmup.params()
    return WarmupDecay(warmup, floor, warmup.end, end, "cosine").params()


def _jagged_factor(every: int, warmup: int, anneal: int, min_factor: float) -> Params:
    """Returns the factor that dips to `min_factor` at each ReLoRA restart, one step early.

    Args:
        every: The steps between restarts, which include `warmup` and `anneal`.
        warmup: The length of the warm-up after a restart.
        anneal: The length of the decay before a restart.
        min_factor: The factor at a restart.
    """
    points = [(0, 1.0), (anneal, min_factor), (anneal + warmup, 1.0)]
    restart_factor = schedule.Cycle.Params().Set(
        schedules=[schedule.Interpolated.Params().Set(points=points)],
        steps=[every],
        pass_absolute_step=False,
    )
    return parts.piecewise([every - anneal - 1], [parts.constant(1.0), restart_factor])


def _adamw_settings(source: Source, name: str) -> dict[str, Any]:
    """Returns the betas and epsilon for one of `_CUSTOM_ADAMW`. None means unset."""
    settings: dict[str, Any] = {"beta1": None, "beta2": None}
    betas = source.find("adam_beta1", NonNegative), source.find("adam_beta2", NonNegative)
    if all(betas):
        settings["beta1"], settings["beta2"] = betas
    elif any(betas):
        source.assume(f"{name}'s own betas: axolotl passes adam_beta1 and adam_beta2 only together")
    settings["epsilon"] = source.find("adam_epsilon", NonNegative) or None

    for argument, value in optimizers.parse_optim_args(source).items():
        if argument not in ("betas", "eps"):
            raise source.error("optim_args", f"has {brief(argument)}, which is not converted")
        with error_path(source.path(f"optim_args.{argument}")):
            if argument == "betas":
                pair = checking.coerce(value, tuple[float, float], from_file=True)
                settings["beta1"], settings["beta2"] = pair
            else:
                settings["epsilon"] = checking.coerce(value, NonNegative, from_file=True)

    if name == "optimi_adamw":
        for field, default in _OPTIMI_DEFAULTS.items():
            if settings[field] is None:
                settings[field] = default
                source.assume(f"optimi's {field}: {default}")
    return settings


def _read_groups(reader: TrainerReader, *, has_one_rate: bool) -> list[dict[str, Any]]:
    """Returns the plan's `optimizer.groups`, for the weights with their own learning rate.

    Args:
        reader: The reader of axolotl's config.
        has_one_rate: Whether the scheduler gives all groups the same rate.
    """
    source = reader.source
    if source.find("loraplus_lr_ratio", NonNegative) is not None:
        source.leave_out("loraplus_lr_ratio", "gives LoRA's B matrices another rate")
        return []
    given = [key for key in _GROUP_KEYS if source.has(key)]
    # With these optimizers axolotl builds the groups itself, even if none has its own rate.
    if not given and source.peek("optimizer") not in _CUSTOM_ADAMW:
        return []
    if given and (has_one_rate or not reader.peak):
        raise source.error(given[0], "is not converted with this scheduler and rate")

    scale = source.find("embedding_lr_scale", NonNegative)
    rate = source.find("embedding_lr", NonNegative)
    if not scale:
        scale = parts.round_float(rate / reader.peak) if rate else 1.0
    groups = [{"match": _EMBEDDING_PATTERN, "lr_scale": scale, "weight_decay": 0.0}]
    module_groups = _module_groups(source, reader.peak) if source.has("lr_groups") else []
    if module_groups:
        # Biases and norms keep the base rate, even inside a module that is listed.
        groups += [{"match": optimizers.NO_DECAY_PATTERN}, *module_groups]
    # Axolotl skips a group that has no weights.
    return [group | {"optional": True} for group in groups]


def _module_groups(source: Source, peak: float) -> list[dict[str, Any]]:
    """Returns a group for each module in `lr_groups`, in order. A module's last `lr` wins."""
    scales: dict[str, float] = {}
    for index, entry in enumerate(source.find("lr_groups", list[dict[str, Any]])):
        with error_path(source.path(f"lr_groups[{index}]")):
            if not entry.keys() >= {"modules", "lr"}:
                raise ConfigError("must have modules and lr")
            with error_path("lr"):
                rate = checking.coerce(entry["lr"], NonNegative, from_file=True)
            with error_path("modules"):
                modules = checking.coerce(entry["modules"], list[str])
        scales |= dict.fromkeys(modules, parts.round_float(rate / peak))
    return [{"match": re.escape(module), "lr_scale": scale} for module, scale in scales.items()]


def _reader_class(source: Source) -> type[_ArgumentsReader]:
    is_saved = source.has("per_device_train_batch_size") and source.has("lr_scheduler_type")
    return _ArgumentsReader if is_saved and not source.has("base_model") else _ConfigReader


def _read_rate(source: Source, plan: Plan.Params) -> None:
    _reader_class(source).read_rate(source, plan)


def _read_optimizer(source: Source, plan: Plan.Params) -> dict[str, Any] | None:
    return _reader_class(source).read_optimizer(source, plan)


def _recognizes(keys: Keys) -> bool:
    if "base_model" in keys and keys & {"datasets", "pretraining_dataset", "sequence_len"}:
        return True
    return "learning_rate" in keys and bool(keys & _IDENTIFYING_KEYS)


TOOL = Tool(
    name="axolotl",
    checked_against="axolotl 0.18.0",
    recognizes=_recognizes,
    read_rate=_read_rate,
    read_optimizer=_read_optimizer,
    built_on="transformers",
    includes=("deepspeed",),
)
