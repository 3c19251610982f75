"""The arguments of Megatron-LM and of its fork Megatron-DeepSpeed, from a launch script."""

from typing import Any, Literal

from lingsched.config.tools.common import run_facts
from lingsched.config.tools.common.source import Source
from lingsched.config.tools.common.tool import Keys, Tool
from lingsched.config.tools.megatron_lm import run_length, schedulers
from lingsched.config.tools.megatron_lm.run_length import RunLength
from lingsched.config.tools.megatron_lm.schedulers import ScheduleSpec
from lingsched.converters import parts
from lingsched.converters.tables import NonNegative, Params, PositiveInt
from lingsched.plan import Plan

_LENGTH_KEYS = {"train_iters", "train_samples"}
# ms-swift's `megatron` command has many of the same flags with other defaults, but none of these.
_SEQ_LENGTH_KEYS = {"seq_length", "encoder_seq_length", "decoder_seq_length"}

_IGNORED_KEYS = (
    "coordinator_schedule_output_path",
    "cuda_graph_warmup_steps",
    "dino_warmup_*",
    "ft_num_warmup_iters",
    "inference_*",
    "inprocess_*",
    "mmap_warmup",
    "no_load_lr_state",
    "overlap_p2p_*",
    "override_lr_scheduler",
    "override_opt_param_scheduler",
)
_UNSUPPORTED_KEYS = {
    "yaml_cfg": "replaces the flags with those of another file",
    "skip_train": "leaves no training",
    "iterations_to_skip": "skips updates",
    "skip_train_iteration_range": "skips updates",
    "warmup": "is from Megatron-LM 1, whose decay had another formula",
}
_VARIABLE_TOKEN_KEYS = ("curriculum_learning", "data_efficiency_curriculum_learning", "random_ltd")
_EARLY_EXIT_KEYS = ("exit_interval", "phase_transition_iterations", "exit_duration_in_mins")
_PER_WEIGHT_LR_KEYS = ("use_mup", "head_lr_mult", "lr_mult_router")


def _recognizes(keys: Keys) -> bool:
    return "micro_batch_size" in keys and bool(keys & _LENGTH_KEYS and keys & _SEQ_LENGTH_KEYS)


def _read_rate(source: Source, plan: Plan.Params) -> None:
    source.ignore(*_IGNORED_KEYS)
    for key, effect in _UNSUPPORTED_KEYS.items():
        source.require_off(key, effect)
    is_length_given = bool(plan.run.length)
    length = run_length.read(source, plan.run)
    if _counts_tokens(source):
        _require_fixed_tokens_per_step(source)
        source.assume("Microsoft's Megatron-DeepSpeed, of the forks that count tokens")
    if source.has("lr_warmup_tokens") or source.has("lr_decay_tokens"):
        spec = schedulers.read_spec_in_tokens(source, length)
    else:
        spec = schedulers.read_spec(source, length)
    if source.has("train_tokens") and not is_length_given:
        _stop_at_tokens(source, plan)

    plan.schedules["learning_rate"] = _lr_schedule(source, spec, "lr", "min_lr")
    source.ignore("decoupled_min_lr")
    if source.has("decoupled_lr"):
        floor = "decoupled_min_lr" if source.has("decoupled_min_lr") else "min_lr"
        plan.schedules["decoupled_lr"] = _lr_schedule(source, spec, "decoupled_lr", floor)
    _read_weight_decay(source, plan, length)
    _report_other_flags(source)


def _counts_tokens(source: Source) -> bool:
    return any(source.has(key) for key in ("train_tokens", "lr_warmup_tokens", "lr_decay_tokens"))


def _require_fixed_tokens_per_step(source: Source) -> None:
    for key in _VARIABLE_TOKEN_KEYS:
        source.require_off(key, "changes how many tokens an update counts for")
    # Many of the fork's scripts enable the curriculum in that file, so it cannot be assumed off.
    if source.has("deepspeed_config") and not source.has("curriculum_learning"):
        raise source.ask(
            "deepspeed_config",
            "may turn on curriculum_learning, which changes how many tokens an update counts for "
            "and is not converted. false says that it does not",
            "false",
            of="curriculum_learning",
        )


def _stop_at_tokens(source: Source, plan: Plan.Params) -> None:
    """Megatron-DeepSpeed stops at `--train-tokens` if it gets there first."""
    tokens = source.get("train_tokens", PositiveInt)
    if not plan.run.batch_size:
        source.get("global_batch_size", PositiveInt)
    if not plan.run.tokens_per_example:
        source.get("seq_length", PositiveInt)
    by_tokens = plan.run.Copy().Set(length=f"{tokens} tokens")
    plan.run.length = min(run_facts.total_steps(run) or 0 for run in (plan.run, by_tokens))


def _lr_schedule(source: Source, spec: ScheduleSpec, peak_key: str, floor_key: str) -> Params:
    peak = source.get(peak_key, NonNegative)
    if spec.style == "constant" and not isinstance(source.peek(floor_key), int | float):
        source.ignore(floor_key)
        floor = 0.0
    else:
        floor = source.get(floor_key, NonNegative, default=0.0)
    for key, value in ((floor_key, floor), ("lr_warmup_init", spec.warmup_init)):
        if value > peak:
            raise source.error(key, f"must be at most {peak_key} ({peak:g}), got {value:g}")
    return schedulers.build(spec, peak, floor)


def _read_weight_decay(source: Source, plan: Plan.Params, length: RunLength) -> None:
    styles = Literal["constant", "linear", "cosine"]
    style = source.find("weight_decay_incr_style", styles) or "constant"
    if style == "constant":
        for key in ("start_weight_decay", "end_weight_decay"):
            if source.has(key):
                problem = (
                    "needs a weight_decay_incr_style of linear or cosine. Set that, or drop it"
                )
                raise source.error(key, problem)
        return
    first = source.get("start_weight_decay", NonNegative)
    last = source.get("end_weight_decay", NonNegative)
    if last < first:
        problem = f"must be at least start_weight_decay ({first:g}), got {last:g}"
        raise source.error("end_weight_decay", problem)
    scale = schedulers.choose_scale(length, length.total)
    ramp = parts.cosine if style == "cosine" else parts.polynomial
    plan.schedules["weight_decay"] = scale.wrap(ramp(first, last, scale.convert(length.total)))


def _report_other_flags(source: Source) -> None:
    for key in ("use_checkpoint_opt_param_scheduler", "use_checkpoint_lr_scheduler"):
        source.ignore(key)
        if source.has(key):
            source.assume(f"the checkpoint has the same schedule, since {key} prefers that one")
    source.ignore("deepspeed_config")
    if source.has("deepspeed_config"):
        source.assume("deepspeed_config has no scheduler, optimizer or clipping of its own")
    for key in _EARLY_EXIT_KEYS:
        if source.peek(key):
            source.assume(f"the run is resumed wherever {key} makes it exit early")
    for key in _PER_WEIGHT_LR_KEYS:
        source.ignore(key)
        if source.has(key):
            source.leave_out(key, "scales the rate of some weights")


def _read_optimizer(source: Source, plan: Plan.Params) -> dict[str, Any]:
    name = source.get("optimizer", str, default="adam")
    section: dict[str, Any]
    if name == "adam":
        section = {
            "name": "adamw",
            "beta1": source.get("adam_beta1", float, default=0.9),
            "beta2": source.get("adam_beta2", float, default=0.999),
            "epsilon": source.get("adam_eps", float, default=1e-8),
        }
    elif name == "sgd":
        section = {"name": "sgd", "momentum": source.get("sgd_momentum", float, default=0.9)}
    else:
        raise source.error("optimizer", f"is {name[:40]}, and only adam and sgd are converted")
    section["clip_norm"] = source.get("clip_grad", NonNegative, default=1.0)
    if "weight_decay" not in plan.schedules:
        section["weight_decay"] = source.get("weight_decay", NonNegative, default=0.01)
    if section.get("weight_decay") != 0:
        section["exclude"] = _no_decay_patterns(source)
    if "decoupled_lr" in plan.schedules:
        group = {"match": "word_embeddings|output_layer", "learning_rate": "decoupled_lr"}
        # A middle stage of a pipeline has neither layer.
        section["groups"] = [group | {"optional": True}]
    return section


def _no_decay_patterns(source: Source) -> list[str]:
    source.assume("the 1-D weights, which get no decay, are named bias or norm")
    decays_qk = source.find("apply_wd_to_qk_layernorm", bool)
    if source.find("no_weight_decay_cond_type", str) or decays_qk:
        return ["bias", "(?i)(?<![qk]_layer)norm"]
    return ["bias", "(?i)norm"]


TOOL = Tool(
    name="Megatron-LM",
    checked_against="Megatron-LM d98e8a6",
    recognizes=_recognizes,
    read_rate=_read_rate,
    read_optimizer=_read_optimizer,
    syntaxes=("script",),
)
