"""A config of MaxText, with the configs that it inherits from through `base_config`."""

from typing import Any, Literal

from lingsched.config.tools.common import run_facts
from lingsched.config.tools.common.questions import Question
from lingsched.config.tools.common.source import Source
from lingsched.config.tools.common.tool import Keys, Tool
from lingsched.converters import parts
from lingsched.converters.tables import (
    IntOrAuto,
    NonNegative,
    Params,
    PositiveInt,
    UnitInterval,
)
from lingsched.converters.warmup import Warmup, WarmupDecay
from lingsched.errors import brief
from lingsched.plan import Plan

_PARENT_KEY = "base_config"
_OLD_FLOOR_KEY = "cosine_learning_rate_final_fraction"
_BASE_YML_DEFAULTS: dict[str, Any] = {
    "steps": 150_001,
    "learning_rate": 3e-5,
    "lr_schedule_type": "cosine",
    "learning_rate_final_fraction": 0.1,
    "wsd_decay_steps_fraction": 0.1,
    "wsd_decay_style": "linear",
    "warmup_steps_fraction": 0.1,
    "learning_rate_schedule_steps": -1,
    "opt_type": "adamw",
    "adam_b1": 0.9,
    "adam_b2": 0.95,
    "adam_eps": 1e-8,
    "adam_weight_decay": 0.1,
    "gradient_clipping_threshold": 1.0,
}

# A config is MaxText's if it has all the keys of one of these sets.
_IDENTIFYING_KEY_SETS = [
    {"warmup_steps_fraction", "learning_rate_final_fraction"},
    {"warmup_steps_fraction", _OLD_FLOOR_KEY},
    {"gradient_clipping_threshold", "max_target_length"},
    {"base_emb_dim", "base_num_decoder_layers"},
]
# Other tools have a `base_config` too, so it is evidence only together with one of these.
_CHILD_CONFIG_KEYS = {
    *("warmup_steps_fraction", "learning_rate_schedule_steps", "learning_rate_final_fraction"),
    *("wsd_decay_style", "wsd_decay_steps_fraction", "gradient_clipping_threshold", _OLD_FLOOR_KEY),
    *("per_device_batch_size", "max_target_length", "max_prefill_predict_length", "use_sft"),
    *("logical_axis_rules", "ici_fsdp_parallelism", "base_emb_dim", "base_output_directory"),
}
_IGNORED_KEYS = (
    "*use_*_schedule*",
    "inhomogeneous_layer_cycle_interval",
    "async_scheduling",
    "enable_model_warmup",
    "distill_*_schedule",
    "diloco_outer_lr",
    "wsd_decay_style",
    "wsd_decay_steps_fraction",
)
_OTHER_TRAINERS = {
    "rl": "reinforcement learning",
    "student_overrides": "distillation",
    "teacher_overrides": "distillation",
}


class _ConfigChain:
    """A config and its ancestors. The nearest one that has a key gives its value."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._files = [source]
        while isinstance(self._files[-1].peek(_PARENT_KEY), dict):
            self._files.append(self._files[-1].section(_PARENT_KEY))
        root = self._files[-1]
        # A parent that was found has been replaced by its data, so a name is a missing file.
        parent = root.find(_PARENT_KEY, str)
        # If `base.yml` is not found, MaxText uses its bundled copy.
        self._has_stock_parent = parent == "base.yml"
        if self._has_stock_parent:
            source.assume("MaxText's own base.yml, since none was found")
        elif parent is not None:
            problem = f"names {brief(parent)}, which was not found, and may set the rate"
            raise root.missing(_PARENT_KEY, problem)

    def owner(self, key: str) -> Source:
        """Returns the nearest config that has the key, or else the config that was loaded."""
        return next((file for file in self._files if file.has(key)), self.source)

    def has(self, key: str) -> bool:
        return self.owner(key).has(key)

    def is_complete(self) -> bool:
        return self._has_stock_parent or self.has("learning_rate")

    def ignore(self, *patterns: str) -> None:
        for file in self._files:
            file.ignore(*patterns)

    def find(self, key: str, hint: Any) -> Any:
        self.ignore(key)  # Otherwise an ancestor's overridden value would count as unread.
        return self.owner(key).find(key, hint)

    def get(self, key: str, hint: Any) -> Any:
        value = self.find(key, hint)
        if value is not None:
            return value
        if self._has_stock_parent:
            return self.source.get(key, hint, default=_BASE_YML_DEFAULTS[key])
        raise self.source.missing(key)


def _recognizes(keys: Keys) -> bool:
    # MaxDiffusion has many of MaxText's keys, but a different schedule.
    if "max_train_steps" in keys:
        return False
    if _PARENT_KEY in keys and keys & _CHILD_CONFIG_KEYS:
        return True
    return any(required <= keys for required in _IDENTIFYING_KEY_SETS)


def _read_rate(source: Source, plan: Plan.Params) -> None:
    config = _ConfigChain(source)
    _require_main_trainer(config)
    config.ignore(*_IGNORED_KEYS)
    run = plan.run
    run.tokens_per_example = run.tokens_per_example or config.find("max_target_length", PositiveInt)
    steps = run_facts.total_steps(run) or config.get("steps", IntOrAuto)
    length = config.get("learning_rate_schedule_steps", IntOrAuto)
    # Either may be -1, which means the same as the other.
    if steps == -1:
        steps = length
    if length == -1:
        length = steps
    for key, count in (("steps", steps), ("learning_rate_schedule_steps", length)):
        if count <= 0:
            raise config.owner(key).missing(key, f"must be above 0, got {count}")
    run.length = run.length or steps

    rate = _schedule(config, length)
    if steps > length:
        rate = parts.piecewise([length], [rate, parts.constant(0.0)])
    plan.schedules["learning_rate"] = rate
    if config.find("enable_diloco", bool):
        source.leave_out("enable_diloco", "adds an outer optimizer", off="false")


def _require_main_trainer(config: _ConfigChain) -> None:
    for key, purpose in _OTHER_TRAINERS.items():
        if config.has(key):
            problem = f"is for MaxText's trainer for {purpose}, whose own schedule is not read"
            raise config.owner(key).error(key, problem)
    if not config.is_complete():
        raise Question(
            "Has neither a learning_rate nor a base_config to take one from, like MaxText's files "
            "that only describe a model. Give the config that the run was launched with, unless "
            "that was MaxText's own",
            answers={f"source.{_PARENT_KEY}": "base.yml"},
        )


def _schedule(config: _ConfigChain, length: int) -> Params:
    peak = config.get("learning_rate", NonNegative)
    warmup_fraction = config.get("warmup_steps_fraction", UnitInterval)
    warmup = int(length * warmup_fraction)
    is_old = config.has(_OLD_FLOOR_KEY)
    floor = config.get(_OLD_FLOOR_KEY if is_old else "learning_rate_final_fraction", UnitInterval)
    ramp = Warmup(0.0, peak, warmup)
    final = parts.round_float(peak * floor)
    if is_old:
        # The commit that renamed the key also made the decay end one step earlier.
        config.source.assume(f"MaxText before January 2026, since the file has {_OLD_FLOOR_KEY}")
        return WarmupDecay(ramp, final, warmup, length, "cosine").params()
    if config.get("lr_schedule_type", Literal["cosine", "wsd"]) == "cosine":
        return WarmupDecay(ramp, final, warmup, length - 1, "cosine").params()

    key = "wsd_decay_steps_fraction"
    decay_fraction = config.get(key, UnitInterval)
    if warmup_fraction + decay_fraction > 1:
        problem = "and warmup_steps_fraction add up to more than 1. Lower one of them"
        raise config.owner(key).error(key, problem)
    decay = int(length * decay_fraction)
    shape = config.get("wsd_decay_style", Literal["linear", "cosine"])
    # A one-step linear decay has 0 transition steps, and optax then keeps the initial value.
    if decay == 0 or (decay == 1 and shape == "linear"):
        return ramp.params()
    return WarmupDecay(ramp, final, length - decay, length - 1, shape).params()


def _read_optimizer(source: Source, plan: Plan.Params) -> dict[str, Any]:
    config = _ConfigChain(source)
    if (config.find("model_name", str) or "").startswith("gpt3"):
        problem = "names a model whose own file sets the optimizer to adam_pax, which plans lack"
        raise config.owner("model_name").error("model_name", problem)
    name = config.get("opt_type", Literal["adamw", "sgd"])
    section = {"name": name}
    if name == "adamw":
        if config.find("adam_eps_root", float):
            problem = "is not 0, and a plan's AdamW has no such term"
            raise config.owner("adam_eps_root").error("adam_eps_root", problem)
        section["beta1"] = config.get("adam_b1", float)
        section["beta2"] = config.get("adam_b2", float)
        section["epsilon"] = config.get("adam_eps", float)
        section["weight_decay"] = config.get("adam_weight_decay", float)
        section["exclude"] = config.find("adamw_mask", list[str]) or []
    section["clip_norm"] = config.get("gradient_clipping_threshold", NonNegative) or None
    section["accumulate"] = config.find("gradient_accumulation_steps", PositiveInt) or 1
    if config.find("trainable_parameters_mask", list[str]):
        source.leave_out("trainable_parameters_mask", "freezes some weights", off="[]")
    if config.find("skip_step_on_spikes", bool):
        source.leave_out("skip_step_on_spikes", "skips some updates", off="false")
    return section


TOOL = Tool(
    name="MaxText",
    checked_against="MaxText e591f30",
    recognizes=_recognizes,
    read_rate=_read_rate,
    read_optimizer=_read_optimizer,
    includes=(_PARENT_KEY,),
)
