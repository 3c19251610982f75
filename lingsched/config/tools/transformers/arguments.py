"""What the Trainer makes of its arguments. The trainers built on it override parts of that."""

import math
from functools import cached_property
from typing import Any, ClassVar

from lingsched import limits
from lingsched.config.tools import facts
from lingsched.config.tools.deepspeed import LR, TOTAL
from lingsched.config.tools.source import Source
from lingsched.config.tools.transformers import curves, engine, keys, length, optimizers
from lingsched.converters.tables import NonNegative, Params, Share
from lingsched.errors import ConfigError, brief
from lingsched.plan import Plan

_ACCELERATES_STEPS = "accelerator_config.gradient_accumulation_kwargs.num_steps"


class Arguments:
    """A config that holds `TrainingArguments`, and the plan that is made of it.

    `read_rate` and `read_optimizer` are the two functions of a `Tool`. Each key is read only once
    it is needed, so that only the defaults that shape the plan are reported.
    """

    scheduler_key = "lr_scheduler_type"
    optimizer_key = "optim"
    epochs_key = "num_train_epochs"
    batch_key = "per_device_train_batch_size"

    default_scheduler = "linear"
    default_epochs = 3.0
    default_batch = 8
    default_weight_decay = 0.0
    default_beta2: ClassVar[float | None] = None

    own_schedulers: tuple[str, ...] = ()
    """Names of schedules that transformers lacks."""
    built_in_deepspeed: tuple[str, ...] = ()
    """Names that stand for a config of DeepSpeed with neither a scheduler nor an optimizer."""
    harmless: tuple[str, ...] = ()
    """Patterns for further keys that do not bear on the rate, whatever their names suggest."""
    uncountable: tuple[str, ...] = length.UNCOUNTABLE
    """The switches under which the examples of an epoch do not tell its updates."""
    freezing: tuple[str, ...] = ()
    """The keys that keep some weights from being trained."""

    def __init__(self, source: Source, plan: Plan.Params) -> None:
        self.source = source
        self.plan = plan
        self.deepspeed = engine.section(source, self.built_in_deepspeed)

    @classmethod
    def read_rate(cls, source: Source, plan: Plan.Params) -> None:
        """Fills in the plan's `learning_rate` and `run`."""
        known = keys.ALL - keys.OF_THE_SCHEDULE - {"deepspeed"}
        source.ignore(*filter(source.has, known), *cls.harmless)
        arguments = cls(source, plan)
        arguments.require_readable()
        for key in cls.freezing:
            if length.is_on(source.peek(key)):
                optimizers.leave_out_freezing(source, key)
        plan.schedules["learning_rate"] = arguments._rate()

    @classmethod
    def read_optimizer(cls, source: Source, plan: Plan.Params) -> dict[str, Any] | None:
        """The plan's `optimizer` section."""
        arguments = cls(source, plan)
        if arguments.deepspeed is not None:
            section = engine.optimizer(arguments.deepspeed, arguments._fillers(), plan.schedules)
            if section is not None:
                return {"accumulate": arguments.accumulated()} | section
        return {name: value for name, value in arguments.optimizer().items() if value is not None}

    def require_readable(self) -> None:
        """Refuses a run whose rate does not come from the scheduler alone, once for each update."""
        # An optimizer that is left unresolved is only left out, when its turn comes.
        written = self.source.peek(self.optimizer_key)
        if isinstance(written, str):
            optimizer = curves.plain_name(written)
            optimizers.require_no_own_rate(self.source, self.optimizer_key, optimizer)

    def ppo_error(self, key: str, state: str) -> ConfigError:
        """The refusal of PPO, whose sentence begins with `key` and goes on with `state`."""
        return self.source.error(
            key,
            f"{state}, which makes several updates for each step of its scheduler, and that is "
            "not converted. `lingsched infer LOG` makes a plan from a log",
        )

    def default_rate(self) -> float:
        """The rate if the file has none."""
        return 5e-5

    @cached_property
    def peak(self) -> float:
        """The rate that the optimizer is given."""
        fixed = engine.fixed_rate(self.deepspeed)
        given = self.source.find("learning_rate", NonNegative)
        if fixed is None and given is None:
            given = self.source.get("learning_rate", NonNegative, self.default_rate())
        return float(given if fixed is None else fixed)

    @cached_property
    def scheduler(self) -> str:
        """The name of the schedule."""
        name = curves.plain_name(self.source.get(self.scheduler_key, str, self.default_scheduler))
        curves.require_known(self.source, self.scheduler_key, name, self.own_schedulers)
        return name

    @cached_property
    def epoch(self) -> length.Epoch | None:
        """An epoch, if the user has said how long one is. The plan's run then has it in steps."""
        run = self.plan.run
        if run.steps_per_epoch or not run.examples_per_epoch:
            return length.Epoch(facts.epoch_steps(run)) if run.steps_per_epoch else None
        for key in self.uncountable:
            if length.is_on(self.source.peek(key)):
                raise length.uncountable(self.source, key)
        accumulated = self.accumulated()
        if not run.batch_size:
            run.batch_size = length.replicas(self.source) * self.device_batch() * accumulated
        epoch = length.count_epoch(self.source, run, accumulated)
        if accumulated > 1:
            self.source.assume("an epoch may end on a partial update (it did not in 4.46)")
        # Unlike a plan's, each of the Trainer's epochs ends on an update.
        run.Set(examples_per_epoch=None, steps_per_epoch=epoch.steps)
        return epoch

    def device_batch(self) -> int:
        """The examples that one device takes at a time."""
        # An old name, which wins in the releases that have it.
        old = length.whole(self.source, "per_gpu_train_batch_size", least=1)
        return old or length.whole(self.source, self.batch_key, 1, self.default_batch) or 1

    def accumulated(self) -> int:
        """The batches in one update."""
        steps = length.whole(self.source, "gradient_accumulation_steps", least=1) or 1
        of_accelerate = 1
        if self.source.has(_ACCELERATES_STEPS):
            of_accelerate = length.whole(self.source, _ACCELERATES_STEPS, least=1) or 1
        elif isinstance(self.source.peek("accelerator_config"), str):
            self.source.assume("no gradient accumulation in accelerator_config")
        # Once it is built, the Trainer has copied the second into the first, or swapped them.
        if steps != of_accelerate and min(steps, of_accelerate) > 1:
            problem = "is set beside gradient_accumulation_steps. The Trainer takes only one"
            raise self.source.error(_ACCELERATES_STEPS, problem)
        return max(steps, of_accelerate)

    def max_steps(self) -> int | None:
        """The updates that the file asks for, unless it counts epochs."""
        return length.given_steps(self.source)

    def steps_in_epochs(self, epoch: length.Epoch) -> int:
        """The updates in all the epochs that the file asks for."""
        count = length.epochs(self.source, self.epochs_key, self.default_epochs)
        return math.ceil(count * epoch.steps)

    @cached_property
    def known_total(self) -> int | None:
        """The updates in the run, if the file or the user says. The plan's run then has them."""
        run = self.plan.run
        self.source.find(self.epochs_key, Any)
        self.source.find("max_steps", int)
        run.length = run.length or self.max_steps()
        if (not run.length or "epoch" in str(run.length)) and self.epoch is not None:
            run.length = run.length or self.steps_in_epochs(self.epoch)
        return facts.total_steps(run)

    @property
    def total(self) -> int:
        """As `known_total`, but asked for if it is not known."""
        if self.known_total is None:
            raise length.not_given(self.source, self.epochs_key)
        return self.known_total

    def warmup(self) -> int:
        """The steps of the warm-up."""
        steps = self.source.find("warmup_steps", NonNegative) or 0
        ratio = self.source.find("warmup_ratio", Share) or 0
        if steps > limits.LAST_STEP:
            raise self.source.error("warmup_steps", f"must be at most 2^62, got {brief(steps)}")
        if steps and ratio and steps != ratio:
            self.source.assume("warmup_steps wins over warmup_ratio, as in transformers 4")
        if steps >= 1:
            return int(steps)
        share = steps or ratio
        return math.ceil(self.total * share) if share else 0

    def own_arguments(self) -> dict[str, Any]:
        """The schedule's arguments, besides the two lengths."""
        return curves.own_arguments(self.source)

    def schedule(self) -> Params:
        """The rate, unless DeepSpeed has a scheduler."""
        return self.named(self.scheduler)

    def named(self, name: str) -> Params:
        """The schedule of transformers with this name."""
        total = self.known_total if name in curves.ENDLESS else self.total
        warmup = 0 if name == "constant" else self.warmup()
        if name == "constant":
            self._report_idle_warmup()
        peak, own = self.peak, self.own_arguments()
        with curves.blaming_arguments(self.source):
            return curves.named(name, peak, warmup, total, own)

    def weight_decay(self) -> float:
        """What all weights are decayed by, but for biases and norms."""
        if self.default_weight_decay:
            return float(self.source.get("weight_decay", NonNegative, self.default_weight_decay))
        return self.source.find("weight_decay", NonNegative) or 0.0

    def optimizer(self) -> dict[str, Any]:
        """The plan's `optimizer` section, unless DeepSpeed has an optimizer. None is unset."""
        source, key = self.source, self.optimizer_key
        source.require_off("adafactor", "chooses Adafactor")
        name = curves.plain_name(source.get(key, str, "adamw_torch"))
        return {
            **optimizers.settings(source, key, name, self.default_beta2),
            **optimizers.decay(source, self.weight_decay()),
            "clip_norm": engine.clip_norm(self.deepspeed, self._max_grad_norm),
            "accumulate": self.accumulated(),
        }

    def _rate(self) -> Params:
        total = self.known_total
        if self.deepspeed is not None:
            rate = engine.rate(self.source, self.deepspeed, self._fillers(), total)
            if rate is not None:
                self.source.assume(f"deepspeed.scheduler wins over {self.scheduler_key}")
                self.source.ignore(*keys.OF_THE_SCHEDULE, self.scheduler_key)
                if total is None and self.deepspeed.has(TOTAL):
                    self.plan.run.length = length.whole(self.deepspeed, TOTAL, least=1)
                return rate
        return self.schedule()

    def _max_grad_norm(self) -> float:
        # Clipping is off at 0 and below.
        return max(0.0, float(self.source.get("max_grad_norm", float, 1.0)))

    def _report_idle_warmup(self) -> None:
        for key in ("warmup_steps", "warmup_ratio"):
            if self.source.find(key, NonNegative):
                self.source.assume(f"no warm-up: {key} needs constant_with_warmup, not constant")

    def _fillers(self) -> engine.Fillers:
        def given(key: str, default: float) -> float:
            value = self.source.find(key, NonNegative)
            return default if value is None else float(value)

        return {
            LR: lambda: self.peak,
            "optimizer.params.betas": lambda: [
                given("adam_beta1", 0.9),
                given("adam_beta2", self.default_beta2 or 0.999),
            ],
            "optimizer.params.eps": lambda: given("adam_epsilon", 1e-8),
            "optimizer.params.weight_decay": self.weight_decay,
            "gradient_clipping": self._max_grad_norm,
            "gradient_accumulation_steps": self.accumulated,
            "scheduler.params.warmup_min_lr": lambda: 0.0,
            "scheduler.params.warmup_max_lr": lambda: self.peak,
            "scheduler.params.warmup_num_steps": lambda: max(1, self.warmup()),
            TOTAL: lambda: self.total,
        }
