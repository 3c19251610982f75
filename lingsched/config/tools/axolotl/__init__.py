"""A config of axolotl, or the Trainer's arguments that it makes of one."""

import math
from typing import Any

from lingsched import schedule
from lingsched.config.tools.axolotl import adamw, groups, schedulers
from lingsched.config.tools.source import Source
from lingsched.config.tools.tool import Keys, Tool
from lingsched.config.tools.transformers import curves, length
from lingsched.config.tools.transformers.arguments import Arguments
from lingsched.converters import parts
from lingsched.converters.tables import NonNegative, Params, Share
from lingsched.converters.torch import from_torch
from lingsched.plan import Plan

_ALTERNATE = "alternate_lr_scheduler_type"
_OF_RESTARTS = (
    "jagged_restart_steps",
    "jagged_restart_warmup_steps",
    "jagged_restart_anneal_steps",
)
_OF_THE_SCHEDULE = (
    *("cosine_min_lr_ratio", "cosine_constant_lr_ratio", "lr_quadratic_warmup"),
    *_OF_RESTARTS,
    _ALTERNATE,
)
_SIGNS = {
    *_OF_THE_SCHEDULE,
    *("sample_packing", "dataset_prepared_path", "saves_per_epoch", "evals_per_epoch"),
}
# After their warm-up, these go on as if the run began there.
_SHIFTABLE = ("linear", "cosine", "polynomial", "cosine_with_restarts", "cosine_with_min_lr")


class _Made(Arguments):
    """The arguments that axolotl hands to the Trainer, as in its `training_args.bin`."""

    own_schedulers = ("one_cycle", "rex")
    uncountable: tuple[str, ...] = (*length.UNCOUNTABLE, "sample_packing")
    freezing = ("unfrozen_parameters", "lisa_n_layers", "freeze_mm_modules")
    harmless = (
        *("embedding_lr", "embedding_lr_scale", "lr_groups", "loraplus_lr_*"),
        *("dion_lr", "dion_learning_rate", "diffusion", "lr_div_factor"),
    )

    def require_readable(self) -> None:
        super().require_readable()
        source = self.source
        if source.has("relora_steps"):
            raise source.error(
                "relora_steps",
                "is from an older axolotl, whose restarts are not converted. "
                "The keys are now jagged_restart_steps and jagged_restart_warmup_steps",
            )
        if self.deepspeed is not None and self.deepspeed.peek("scheduler"):
            source.ignore(*_OF_THE_SCHEDULE)

    def is_rl(self) -> bool:
        """Whether it trains on preferences or rewards. Those trainers have fewer extras."""
        return length.is_on(self.source.peek("rl"))

    def schedule(self) -> Params:
        source = self.source
        alternate = source.find(_ALTERNATE, str)
        key, name = (_ALTERNATE, alternate) if alternate else (self.scheduler_key, self.scheduler)
        curves.require_known(source, key, name, self.own_schedulers)
        if name == "rex":
            raise source.error(
                key,
                "is rex, whose curve none of lingsched's schedules has. To check the rest of the "
                f"file, add --set source.{key}=linear",
            )
        share = source.find("cosine_min_lr_ratio", Share) or 0
        floor = parts.tidy(self.peak * share)
        cosine_share = source.find("cosine_constant_lr_ratio", Share) or 1
        is_quadratic = source.find("lr_quadratic_warmup", bool) and not self.is_rl()
        dips = self._dips(lowest=share or 0.001)

        if name == "cosine" and share and not is_quadratic:
            source.find(curves.KWARGS, Any)  # They are not passed on.
            end, warmup = int(self.total * cosine_share), self.warmup()
            if dips is None:
                return schedulers.cosine_to_floor(self.peak, floor, warmup, end)
            self._require_for_restarts(0 < warmup < end)
            return self._with_restarts(parts.cosine(self.peak, floor, end - warmup), dips)
        is_own = name in self.own_schedulers or (name == "cosine" and is_quadratic)
        if dips is not None:
            self._require_for_restarts(not is_own)
            return self._named_with_restarts(name, dips)
        return self._own(name) if is_own else self.named(name)

    def _own(self, name: str) -> Params:
        source, warmup, total = self.source, self.warmup(), self.total
        own = self.own_arguments()
        if name == "cosine":
            return schedulers.quadratic_warmup(self.peak, warmup, total)
        if warmup >= total:
            problem = f"must be less than the run's {total} steps for one_cycle, got {warmup}"
            raise source.error("warmup_steps", problem)
        if source.has("lr_div_factor"):
            source.assume("lr_div_factor does nothing: div_factor goes in lr_scheduler_kwargs")
        if own.get("cycle_momentum", True):
            source.leave_out("The momentum that one_cycle moves is left out.")
        fixed = {"max_lr": self.peak, "total_steps": total}
        if clashing := fixed.keys() & own.keys():
            key = min(clashing)
            raise source.error(f"{curves.KWARGS}.{key}", "is set by axolotl itself. Remove it")
        arguments = {"pct_start": warmup / total} | fixed | own
        with curves.blaming_arguments(source):
            return from_torch("OneCycleLR", self.peak, **arguments)

    def _dips(self, lowest: float) -> Params | None:
        """The factor for the restarts of ReLoRA, if there are any."""
        # A file may turn any of the three off with `false`.
        every, warmup, anneal = (self._steps_or_off(key) for key in _OF_RESTARTS)
        if not every or self.is_rl():
            return None
        if not warmup:
            self.source.assume("jagged_restart_warmup_steps: 10")
        warmup, anneal = warmup or 10, anneal or 1
        if warmup + anneal > every:
            problem = f"must hold its warm-up and annealing ({warmup + anneal}), got {every}"
            raise self.source.error("jagged_restart_steps", problem)
        return schedulers.jagged(every, warmup, anneal, lowest)

    def _steps_or_off(self, key: str) -> int | None:
        return None if self.source.find(key, Any) is False else length.whole(self.source, key)

    def _named_with_restarts(self, name: str, dips: Params) -> Params:
        whole = self.named(name)
        if name == "constant":
            return schedule.Product.Params().Set(schedules=[whole, dips])
        if name == "constant_with_warmup":
            return self._with_restarts(parts.constant(self.peak), dips)
        steps = self.total - self.warmup()
        self._require_for_restarts(name in _SHIFTABLE and steps > 0)
        rest = curves.named(name, self.peak, 0, steps, self.own_arguments())
        return self._with_restarts(rest, dips)

    def _with_restarts(self, after_warmup: Params, dips: Params) -> Params:
        self._require_for_restarts(self.warmup() > 0)
        rate = schedulers.one_step_ahead(self.peak, self.warmup(), after_warmup)
        return schedule.Product.Params().Set(schedules=[rate, dips])

    def _require_for_restarts(self, holds: bool) -> None:
        if not holds:
            raise self.source.error(
                "jagged_restart_steps",
                "is converted only on a constant rate, or on a straight warm-up and then a line, "
                "polynomial or cosine. For the plan without restarts, add "
                "--set source.jagged_restart_steps=null",
            )

    def optimizer(self) -> dict[str, Any]:
        section = super().optimizer()
        name = self.source.peek("optimizer")
        if name in adamw.NAMES:
            section |= adamw.settings(self.source, name)
        schedulers = (self.source.peek(self.scheduler_key), self.source.peek(_ALTERNATE))
        deepspeed_schedules = self.deepspeed is not None and self.deepspeed.has("scheduler")
        # Either of these sets one rate for all groups.
        has_one_rate = "one_cycle" in schedulers or deepspeed_schedules
        return section | {"groups": groups.read(self, has_one_rate=has_one_rate) or None}


class _Config(_Made):
    """The YAML that a user writes."""

    scheduler_key = "lr_scheduler"
    optimizer_key = "optimizer"
    epochs_key = "num_epochs"
    batch_key = "micro_batch_size"
    default_scheduler = "cosine"
    default_epochs = 1.0
    default_batch = 1
    uncountable: tuple[str, ...] = (
        *_Made.uncountable,
        "batch_size",
        "pretraining_dataset",
        "trl.num_generations",
    )

    def require_readable(self) -> None:
        super().require_readable()
        source = self.source
        plugins = source.find("plugins", list[str]) or []
        if any("hatchery" in plugin for plugin in plugins):
            source.require_off("plugins", "has a remote trainer with a rate of its own", off=None)
        if not all(plugin.startswith("axolotl.") for plugin in plugins):
            source.assume("no scheduler or optimizer from the plugins")
        if self._counts_no_steps():
            self.uncountable += ("rl",)

    def default_rate(self) -> float:
        raise self.source.missing("learning_rate", "is not set, and axolotl has no default")

    def accumulated(self) -> int:
        source = self.source
        if source.has("gradient_accumulation_steps") or not source.has("batch_size"):
            return super().accumulated()
        # Despite its name, this is the batch of one device.
        per_update = length.whole(source, "batch_size", least=self.device_batch()) or 1
        return per_update // self.device_batch()

    def max_steps(self) -> int | None:
        return super().max_steps() if self.source.find("max_steps", int) else None

    def _counts_no_steps(self) -> bool:
        """Whether axolotl leaves the length of the run, and shares of it, to the Trainer."""
        return self.source.peek("rl") in ("grpo", "ebft")

    def steps_in_epochs(self, epoch: length.Epoch) -> int:
        source = self.source
        if self._counts_no_steps():
            return super().steps_in_epochs(epoch)
        count = length.epochs(source, self.epochs_key, self.default_epochs)
        # Unlike the Trainer, axolotl rounds once, for all the epochs together.
        if epoch.examples and epoch.batch_size:
            return math.ceil(epoch.examples * count / epoch.batch_size)
        if self.is_rl() or not source.find("sample_packing", bool):
            source.assume("epochs of whole batches (axolotl rounds up only the sum of them)")
            return math.ceil(epoch.steps * count)
        source.require_off("sample_packing_eff_est", "has axolotl estimate its steps", off=None)
        dropped = math.ceil(count) if source.find("dataloader_drop_last", bool) else 0
        return max(1, math.floor(epoch.steps * count) - dropped)

    def warmup(self) -> int:
        source = self.source
        written = source.find("warmup_steps", NonNegative)
        ratio = source.find("warmup_ratio", Share)
        if written and written % 1:
            problem = f"is {written}, and axolotl takes only whole steps. A share is warmup_ratio"
            raise source.error("warmup_steps", problem)
        if written and ratio:
            raise source.error("warmup_ratio", "is set beside warmup_steps. axolotl takes only one")
        if written is not None:
            steps = length.whole(source, "warmup_steps") or 0
        elif self._counts_no_steps():
            share: float = source.get("warmup_ratio", Share, 0.03)
            if share < 1:
                return math.ceil(self.total * share)
            steps = 1  # The Trainer takes 1.0 for one step.
        elif ratio is not None:
            steps = int(ratio * self._counted_steps()) if ratio else 0
        else:
            source.assume("a warm-up of 3% of the run, and at most 100 steps")
            steps = min(int(0.03 * self._counted_steps()), 100)
        return 2 if steps == 1 else steps

    def _counted_steps(self) -> int:
        """What the warm-up is a share of. With `max_steps`, that may not be the run's length."""
        source, total = self.source, self.total
        is_streamed = length.is_on(source.peek("streaming") or source.peek("pretraining_dataset"))
        if not self.max_steps() or (is_streamed and not self.is_rl()):
            return total
        if self.epoch is not None:
            counted = self.steps_in_epochs(self.epoch)
            return counted if self.is_rl() else min(counted, total)
        if self.is_rl():
            raise source.error(
                "rl",
                "makes the warm-up a share of the steps in num_epochs, whatever max_steps is. "
                "Give an epoch's updates with --set run.steps_per_epoch=...",
            )
        source.assume("at least max_steps steps in num_epochs (with fewer, the warm-up is shorter)")
        return total


def _reader(source: Source) -> type[_Made]:
    is_made = source.has("per_device_train_batch_size") and source.has("lr_scheduler_type")
    return _Made if is_made and not source.has("base_model") else _Config


def _read_rate(source: Source, plan: Plan.Params) -> None:
    _reader(source).read_rate(source, plan)


def _read_optimizer(source: Source, plan: Plan.Params) -> dict[str, Any] | None:
    return _reader(source).read_optimizer(source, plan)


def _recognises(keys: Keys) -> bool:
    if "base_model" in keys and keys & {"datasets", "pretraining_dataset", "sequence_len"}:
        return True
    return "learning_rate" in keys and bool(keys & _SIGNS)


AXOLOTL = Tool(
    name="axolotl",
    checked_against="axolotl 0.18.0",
    recognises=_recognises,
    read_rate=_read_rate,
    read_optimizer=_read_optimizer,
    built_on="transformers",
    includes=("deepspeed",),
)
