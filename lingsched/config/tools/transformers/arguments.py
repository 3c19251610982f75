"""Reads the Trainer's arguments as the Trainer does. The tools built on it subclass the reader."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ClassVar

from lingsched import limits
from lingsched.config.tools.common import run_facts, unread_keys
from lingsched.config.tools.common.questions import Question
from lingsched.config.tools.common.source import Source
from lingsched.config.tools.deepspeed import LR_KEY, TOTAL_STEPS_KEY
from lingsched.config.tools.transformers import deepspeed_section, keys, optimizers, run_length
from lingsched.config.tools.transformers.run_length import is_enabled, read_count
from lingsched.converters.tables import NonNegative, Params, UnitInterval
from lingsched.converters.transformers import METRIC_BASED, TRANSFORMERS, from_transformers
from lingsched.errors import UNKNOWN, ConfigError, InvalidValueError, brief, error_path, suggest
from lingsched.hyperparams import checking
from lingsched.plan import Plan

KWARGS_KEY = "lr_scheduler_kwargs"

# The schedules that do not depend on the length of the run.
_OPEN_ENDED = ("constant", "constant_with_warmup", "inverse_sqrt")
_FIRST_KEYS_OF_DUMP = ["adam_beta1", "auto_find_batch_size", "bf16_full_eval"]
_ACCELERATE_STEPS_KEY = "accelerator_config.gradient_accumulation_kwargs.num_steps"


class TrainerReader:
    """Converts a config that holds `TrainingArguments` to a plan.

    `read_rate` and `read_optimizer` are the two functions of a `Tool`. Keys are read lazily, so
    that only the defaults that affect the plan are reported.
    """

    scheduler_key = "lr_scheduler_type"
    optimizer_key = "optim"
    epochs_key = "num_train_epochs"
    batch_key = "per_device_train_batch_size"

    default_scheduler = "linear"
    default_epochs = 3.0
    default_batch_size = 8
    default_weight_decay = 0.0
    default_beta2: ClassVar[float | None] = None

    extra_schedulers: tuple[str, ...] = ()
    """The names of the schedules that the tool adds to those of transformers."""
    deepspeed_presets: tuple[str, ...] = ()
    """The names of bundled DeepSpeed configs, which have neither a scheduler nor an optimizer."""
    ignored_keys: tuple[str, ...] = ()
    """Patterns for other keys that do not affect the learning rate, despite their names."""
    no_epoch_inference_keys: tuple[str, ...] = run_length.NO_EPOCH_INFERENCE_KEYS
    """The options under which the steps per epoch cannot be inferred from the examples."""
    shared_batch_keys: tuple[str, ...] = run_length.SHARED_BATCH_KEYS
    """The sizes of the groups of processes that share one batch."""
    freezing_keys: tuple[str, ...] = ()
    """The keys that freeze some weights."""

    def __init__(self, source: Source, plan: Plan.Params) -> None:
        self.source = source
        self.plan = plan
        self.deepspeed = deepspeed_section.find(source, self.deepspeed_presets)

    @classmethod
    def read_rate(cls, source: Source, plan: Plan.Params) -> None:
        """Fills in the plan's `learning_rate` and `run`."""
        unread_keys.refuse_truncated_dump(source, _FIRST_KEYS_OF_DUMP)
        known = keys.ALL_KEYS - keys.SCHEDULE_KEYS - {"deepspeed"}
        source.ignore(*filter(source.has, known), *cls.ignored_keys)
        reader = cls(source, plan)
        reader.validate()
        for key in cls.freezing_keys:
            if is_enabled(source.peek(key)):
                source.leave_out(key, "freezes some weights")
        plan.schedules["learning_rate"] = reader._learning_rate()

    @classmethod
    def read_optimizer(cls, source: Source, plan: Plan.Params) -> dict[str, Any] | None:
        """Returns the plan's `optimizer` section."""
        reader = cls(source, plan)
        if reader.deepspeed is not None:
            section = deepspeed_section.read_optimizer(
                reader.deepspeed, reader._auto_providers(), plan.schedules
            )
            if section is not None:
                return {"accumulate": reader.accumulation_steps()} | section
        return {name: value for name, value in reader.optimizer().items() if value is not None}

    def validate(self) -> None:
        """Refuses a run unless its scheduler alone sets the learning rate, once per update."""
        # An unresolved optimizer name is not an error here: `read_optimizer` leaves it out.
        value = self.source.peek(self.optimizer_key)
        if isinstance(value, str):
            optimizer = enum_value(value)
            optimizers.refuse_internal_schedule(self.source, self.optimizer_key, optimizer)

    def ppo_error(self, key: str, state: str) -> ConfigError:
        """Returns the error that refuses PPO. Its message starts with `key` and then `state`."""
        problem = "which makes several updates for each step of its scheduler, and is not read"
        return self.source.error(key, f"{state}, {problem}")

    def default_lr(self) -> float:
        """Returns the learning rate to use if the file has none."""
        return 5e-5

    @cached_property
    def peak(self) -> float:
        """The learning rate that the optimizer is built with."""
        fixed = deepspeed_section.optimizer_lr(self.deepspeed)
        given = self.source.find("learning_rate", NonNegative)
        if fixed is None and given is None:
            given = self.source.get("learning_rate", NonNegative, self.default_lr())
        return float(given if fixed is None else fixed)

    @cached_property
    def scheduler(self) -> str:
        """The name of the schedule."""
        name = enum_value(self.source.get(self.scheduler_key, str, self.default_scheduler))
        self.require_known_scheduler(self.scheduler_key, name)
        return name

    def require_known_scheduler(self, key: str, name: str) -> None:
        """Refuses the scheduler `name`, which was read from `key`, unless it can be converted."""
        if name in METRIC_BASED:
            raise self.source.error(
                key,
                f"is {name}, which depends on evaluation metrics, so its rates are not known in "
                "advance. For a rate that drops when a metric stalls, write a plan with DevBased",
            )
        known = [*TRANSFORMERS, *self.extra_schedulers]
        if name not in known:
            problem = f"is {brief(name)}, which is not known: {suggest(name, known)}"
            raise self.source.error(key, problem)

    @cached_property
    def epoch(self) -> run_length.Epoch | None:
        """The epoch, if the user has given its length. Also sets `run.steps_per_epoch`."""
        run = self.plan.run
        if run.steps_per_epoch or not run.examples_per_epoch:
            return run_length.Epoch(run_facts.steps_per_epoch(run)) if run.steps_per_epoch else None
        source = self.source
        run_length.require_countable_epoch(source, self.no_epoch_inference_keys)
        if isinstance(source.peek("accelerator_config"), str):
            problem = (
                "names a file that may split or accumulate batches. null says that it does not"
            )
            raise source.ask("accelerator_config", problem, "null")
        accumulation_steps = self.accumulation_steps()
        if not run.batch_size:
            run.batch_size = self.replicas() * self.device_batch_size() * accumulation_steps
        epoch = run_length.count_epoch(source, run, accumulation_steps, self.equal_shards())
        if accumulation_steps > 1:
            self.source.assume(
                "an epoch may end on a partial update (it did not before transformers 4.52)"
            )
        # The Trainer rounds each epoch up to whole updates, which `examples_per_epoch` does not.
        run.Set(examples_per_epoch=None, steps_per_epoch=epoch.steps)
        return epoch

    def default_processes(self) -> int | None:
        """Returns the number of processes if the file names none, or None if that is every GPU."""
        return (
            1 if any(is_enabled(self.source.peek(key)) for key in ("use_cpu", "no_cuda")) else None
        )

    def processes(self) -> int:
        """Returns the number of processes, or asks for it."""
        count = run_length.named_processes(self.source) or self.default_processes()
        if count is None:
            problem = "is not set, and an epoch's updates depend on the number of devices"
            raise self.source.missing("world_size", problem)
        return count

    def replicas(self) -> int:
        """Returns the number of devices with a batch of their own."""
        count = run_length.replica_count(self.source, self.processes(), self.shared_batch_keys)
        self.source.assume(f"{count} device(s) with a batch each (for others, give run.batch_size)")
        return count

    def equal_shards(self) -> int:
        """Returns the number of equal parts that the examples are cut to. The Trainer pads them."""
        return 1

    def device_batch_size(self) -> int:
        """Returns the number of examples in one device's batch."""
        # A deprecated name, which takes precedence in the releases that have it.
        old = read_count(self.source, "per_gpu_train_batch_size", minimum=1)
        return old or read_count(self.source, self.batch_key, 1, self.default_batch_size) or 1

    def accumulation_steps(self) -> int:
        """Returns the number of batches in one update."""
        steps = read_count(self.source, "gradient_accumulation_steps", minimum=1) or 1
        accelerate_steps = 1
        if self.source.has(_ACCELERATE_STEPS_KEY):
            accelerate_steps = read_count(self.source, _ACCELERATE_STEPS_KEY, minimum=1) or 1
        # In saved arguments, the Trainer has copied accelerate's value to its own, or swapped them.
        if steps != accelerate_steps and min(steps, accelerate_steps) > 1:
            problem = "is set beside gradient_accumulation_steps. The Trainer takes only one"
            raise self.source.error(_ACCELERATE_STEPS_KEY, problem)
        return max(steps, accelerate_steps)

    def max_steps(self) -> int | None:
        """Returns the run's length in updates, or None if the file counts epochs."""
        return run_length.read_max_steps(self.source)

    def steps_in_epochs(self, epoch: run_length.Epoch) -> int:
        """Returns the number of updates in all of the run's epochs."""
        count = run_length.read_epochs(self.source, self.epochs_key, self.default_epochs)
        return math.ceil(count * epoch.steps)

    @cached_property
    def total_steps_if_known(self) -> int | None:
        """The number of updates, if the file or the user gives it. Also sets `run.length`."""
        run = self.plan.run
        # Mark both keys as read, although at most one is used.
        self.source.find(self.epochs_key, Any)
        self.source.find("max_steps", int)
        run.length = run.length or self.max_steps()
        if (not run.length or "epoch" in str(run.length)) and self.epoch is not None:
            run.length = run.length or self.steps_in_epochs(self.epoch)
        return run_facts.total_steps(run)

    @property
    def total_steps(self) -> int:
        """The number of updates. If it is unknown, an error asks for it."""
        if self.total_steps_if_known is None:
            raise run_length.missing_length_error(self.source, self.epochs_key)
        return self.total_steps_if_known

    def warmup_steps(self) -> int:
        """Returns the length of the warm-up in steps."""
        steps = self.source.find("warmup_steps", NonNegative) or 0
        ratio = self.source.find("warmup_ratio", UnitInterval)
        if steps > limits.LAST_STEP:
            raise self.source.error("warmup_steps", f"must be at most 2^62, got {brief(steps)}")
        # In saved arguments, the release that ran has already made its choice.
        if steps and ratio not in (None, steps) and not keys.are_saved(self.source.peek()):
            raise self.source.ask(
                "warmup_ratio",
                "is set beside warmup_steps. transformers 4 takes the steps, and 5.0 to 5.14 the "
                "ratio, even one of 0. Remove the key that your release ignores",
                "null",
            )
        if not steps and ratio == 1 and not keys.are_saved(self.source.peek()):
            problem = "is 1, which is the whole run in transformers 4, and one step in 5"
            answers = {"source.warmup_ratio": "null", "source.warmup_steps": UNKNOWN}
            raise Question(problem, self.source.path("warmup_ratio"), answers)
        if steps >= 1:
            return int(steps)
        fraction = steps or ratio
        return math.ceil(self.total_steps * fraction) if fraction else 0

    def scheduler_kwargs(self) -> dict[str, Any]:
        """Parses `lr_scheduler_kwargs`, which is a mapping or a string of JSON."""
        source = self.source
        value = source.find(KWARGS_KEY, Any)
        with error_path(source.path(KWARGS_KEY)):
            if isinstance(value, str) and value:
                try:
                    value = json.loads(value)
                except (ValueError, RecursionError):
                    raise InvalidValueError("a mapping", value) from None
            kwargs = checking.coerce({} if value in (None, "") else value, dict[str, Any])
        for key in ("num_warmup_steps", "num_training_steps"):
            if key in kwargs:
                raise source.error(f"{KWARGS_KEY}.{key}", "is set by the Trainer itself. Remove it")
        return dict(kwargs)

    @contextmanager
    def locating_kwargs_errors(self) -> Iterator[None]:
        """Attributes a converter's errors to `lr_scheduler_kwargs`, or to `max_steps`.

        The converter's other arguments have been validated already.
        """
        try:
            with error_path(self.source.path(KWARGS_KEY)):
                yield
        except ConfigError as error:
            if error.path.endswith(".num_training_steps"):
                error.path = self.source.path("max_steps")
            raise

    def schedule(self) -> Params:
        """Returns the learning rate schedule. It is not called if DeepSpeed has a scheduler."""
        return self.builtin_schedule(self.scheduler)

    def builtin_schedule(self, name: str) -> Params:
        """Returns what transformers' `get_scheduler` gives for `name`."""
        total = self.total_steps_if_known if name in _OPEN_ENDED else self.total_steps
        warmup = 0 if name == "constant" else self.warmup_steps()
        if name == "constant":
            self._report_unused_warmup()
        peak, kwargs = self.peak, self.scheduler_kwargs()
        if name.endswith("with_min_lr") and not kwargs.keys() & {"min_lr", "min_lr_rate"}:
            raise self.source.missing(f"{KWARGS_KEY}.min_lr", "or min_lr_rate must be set")
        with self.locating_kwargs_errors():
            return from_transformers(
                name,
                peak,
                num_warmup_steps=warmup,
                # The Trainer allows a run that ends during its warm-up.
                num_training_steps=None if total is None else max(total, warmup),
                # `get_scheduler` does not pass them to a constant schedule.
                scheduler_specific_kwargs={} if name.startswith("constant") else kwargs,
            )

    def weight_decay(self) -> float:
        """Returns the weight decay, which does not apply to biases and norms."""
        if self.default_weight_decay:
            return float(self.source.get("weight_decay", NonNegative, self.default_weight_decay))
        return self.source.find("weight_decay", NonNegative) or 0.0

    def optimizer(self) -> dict[str, Any]:
        """Returns the plan's `optimizer` section if DeepSpeed has none. None means unset."""
        source, key = self.source, self.optimizer_key
        source.require_off("adafactor", "chooses Adafactor")
        name = enum_value(source.get(key, str, "adamw_torch"))
        return {
            **optimizers.settings(source, key, name, self.default_beta2),
            **optimizers.weight_decay_fields(source, self.weight_decay()),
            "clip_norm": deepspeed_section.clip_norm(self.deepspeed, self._max_grad_norm),
            "accumulate": self.accumulation_steps(),
        }

    def _learning_rate(self) -> Params:
        total = self.total_steps_if_known
        if self.deepspeed is not None:
            rate = deepspeed_section.read_schedule(
                self.source, self.deepspeed, self._auto_providers(), total
            )
            if rate is not None:
                self.source.assume(f"deepspeed.scheduler wins over {self.scheduler_key}")
                self.source.ignore(*keys.SCHEDULE_KEYS, self.scheduler_key)
                if total is None and self.deepspeed.has(TOTAL_STEPS_KEY):
                    self.plan.run.length = read_count(self.deepspeed, TOTAL_STEPS_KEY, minimum=1)
                return rate
        return self.schedule()

    def _max_grad_norm(self) -> float:
        # Clipping is off at 0 and below.
        return max(0.0, float(self.source.get("max_grad_norm", float, 1.0)))

    def _report_unused_warmup(self) -> None:
        for key in ("warmup_steps", "warmup_ratio"):
            if self.source.find(key, NonNegative):
                self.source.assume(f"no warm-up: {key} needs constant_with_warmup, not constant")

    def _auto_providers(self) -> deepspeed_section.AutoProviders:
        def given(key: str, default: float) -> float:
            value = self.source.find(key, NonNegative)
            return default if value is None else float(value)

        return {
            LR_KEY: lambda: self.peak,
            "optimizer.params.betas": lambda: [
                given("adam_beta1", 0.9),
                given("adam_beta2", self.default_beta2 or 0.999),
            ],
            "optimizer.params.eps": lambda: given("adam_epsilon", 1e-8),
            "optimizer.params.weight_decay": self.weight_decay,
            "gradient_clipping": self._max_grad_norm,
            "gradient_accumulation_steps": self.accumulation_steps,
            "scheduler.params.warmup_min_lr": lambda: 0.0,
            "scheduler.params.warmup_max_lr": lambda: self.peak,
            "scheduler.params.warmup_num_steps": lambda: max(1, self.warmup_steps()),
            TOTAL_STEPS_KEY: lambda: self.total_steps,
        }


def enum_value(text: str) -> str:
    """Returns the value of an enum, which some dumps write as `SchedulerType.COSINE`."""
    return text.rpartition(".")[2].lower()
