"""A training config of LLaMA-Factory: for the Trainer, or for its own loop, which it calls v1."""

from typing import Any

from lingsched.config.tools.common.source import Source
from lingsched.config.tools.common.tool import Keys, Tool, collect_keys
from lingsched.config.tools.transformers import run_length
from lingsched.config.tools.transformers.arguments import TrainerReader
from lingsched.config.tools.transformers.run_length import is_enabled
from lingsched.converters import parts
from lingsched.converters.tables import NonNegative
from lingsched.plan import Plan

# Any two of these identify the tool. Other scripts may have one.
_IDENTIFYING_KEYS = {
    "stage",
    "finetuning_type",
    "template",
    "cutoff_len",
    "lora_target",
    "plot_loss",
}
_V1_KEYS = {"model_class", "dist_config", "kernel_config", "batching_strategy", "peft_config"}
_NON_TRAINING_KEYS = ("do_predict", "do_eval", "export_dir", "infer_backend")
_MEGATRON_KEYS = (
    *("use_mca", "use_megatron_bridge", "use_distributed_optimizer"),
    *("tensor_model_parallel_size", "pipeline_model_parallel_size", "expert_model_parallel_size"),
)
_CUSTOM_OPTIMIZER_KEYS = ("use_galore", "use_apollo", "use_badam", "use_adam_mini", "use_muon")


class _Reader(TrainerReader):
    ignored_keys = ("loraplus_lr_*", "profiler_warmup_steps", "ray_init_kwargs", "vllm_config")

    def validate(self) -> None:
        super().validate()
        source = self.source
        if not (source.find("do_train", bool) or source.has("learning_rate")):
            for key in _NON_TRAINING_KEYS:
                if is_enabled(source.peek(key)):
                    raise source.error(key, "is set and do_train is not, so nothing is trained")
        if source.find("stage", str) == "ppo":
            raise self.ppo_error("stage", "is ppo")
        if source.peek("finetuning_type") == "freeze":
            source.leave_out("finetuning_type", "freezes some weights", off="full")
        for key in _MEGATRON_KEYS:
            if is_enabled(source.peek(key)):
                problem = "is for the Megatron backend, whose own scheduler is not read"
                raise source.error(key, problem)
        # Pre-training packs its examples unless it is told not to.
        if source.peek("stage") == "pt" and not source.has("packing"):
            self.no_epoch_inference_keys += ("stage",)

    def default_processes(self) -> int | None:
        visible = self.source.find("ENV.CUDA_VISIBLE_DEVICES", Any)
        if visible is None:
            return super().default_processes()
        nodes = run_length.read_count(self.source, "ENV.NNODES", minimum=1) or 1
        return nodes * max(1, len(str(visible).replace(",", " ").split()))

    def scheduler_kwargs(self) -> dict[str, Any]:
        given = super().scheduler_kwargs()
        if self.scheduler != "warmup_stable_decay":
            return given
        # Each default applies even if the other length is set.
        remaining = max(0, self.total_steps - self.warmup_steps())
        defaults = {
            "num_stable_steps": remaining // 3,
            "num_decay_steps": remaining - remaining // 3,
        }
        for name, steps in defaults.items():
            if name not in given:
                self.source.assume(f"lr_scheduler_kwargs.{name}: {steps}")
        return defaults | given

    def optimizer(self) -> dict[str, Any]:
        for key in _CUSTOM_OPTIMIZER_KEYS:
            if self.source.find(key, bool):
                raise self.source.error(key, "chooses an optimizer that is not converted")
        return super().optimizer() | {"groups": self._lora_plus_groups()}

    def _lora_plus_groups(self) -> list[dict[str, Any]] | None:
        source = self.source
        ratio = source.find("loraplus_lr_ratio", NonNegative)
        if ratio is None:
            return None
        if not self.peak or (self.deepspeed is not None and self.deepspeed.has("scheduler")):
            raise source.error("loraplus_lr_ratio", "is converted only with the Trainer's own rate")
        source.assume("no trained weight of one dimension, which LoRA+ would also speed up")
        groups = [{"match": "lora_B", "lr_scale": ratio}]
        if "embed" in str(source.peek("lora_target")):
            rate = source.get("loraplus_lr_embedding", NonNegative, 1e-6)
            groups.append(
                {"match": "lora_embedding_B", "lr_scale": parts.round_float(rate / self.peak)}
            )
            # The targets may be only embeddings, or only linear layers with "embed" in their names.
            return [group | {"optional": True} for group in groups]
        return groups


def _is_v1(keys: Keys) -> bool:
    return "train_dataset" in keys and bool(keys & (_V1_KEYS | {"cutoff_len"}))


def _recognizes(keys: Keys) -> bool:
    if "finetuning_type" in keys and keys & {"stage", "learning_rate"}:
        return True
    return _is_v1(keys) or ("model_name_or_path" in keys and len(keys & _IDENTIFYING_KEYS) > 1)


def _read_rate(source: Source, plan: Plan.Params) -> None:
    if not _is_v1(collect_keys(source.peek())):
        _Reader.read_rate(source, plan)
        return
    source.assume("the v1 trainer, whose rate is constant")
    source.require_off("lr_scheduler_config", "names a plugin", off=None)
    source.ignore("optim_config")
    if source.has("dist_config.config_file"):
        problem = (
            "names a file that may have a scheduler, and is not read. null says that it has none"
        )
        raise source.ask("dist_config.config_file", problem, "null")
    run = plan.run
    run.length = run.length or run_length.read_max_steps(source)
    if not run.length and run.steps_per_epoch:
        run.length = f"{run_length.read_epochs(source, 'num_train_epochs', 3):.15g} epochs"
    plan.schedules["learning_rate"] = parts.constant(source.get("learning_rate", NonNegative, 1e-4))


def _read_optimizer(source: Source, plan: Plan.Params) -> dict[str, Any] | None:
    if not _is_v1(collect_keys(source.peek())):
        return _Reader.read_optimizer(source, plan)
    if source.has("optim_config"):
        raise source.error("optim_config", "names a plugin, which is not converted")
    source.assume("PyTorch's AdamW, with a decay of 0.01 for all weights")
    clip_norm = source.get("max_grad_norm", NonNegative, 1.0)
    return {"name": "adamw", "weight_decay": 0.01, "clip_norm": clip_norm}


TOOL = Tool(
    name="LLaMA-Factory",
    checked_against="LLaMA-Factory at ff6d4d1",
    recognizes=_recognizes,
    read_rate=_read_rate,
    read_optimizer=_read_optimizer,
    built_on="transformers",
    includes=("deepspeed",),
)
