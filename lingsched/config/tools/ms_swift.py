"""A config of ms-swift, or the `args.json` that it saves."""

import math
from typing import Any

from lingsched.config.tools.common import run_facts
from lingsched.config.tools.common.source import Source
from lingsched.config.tools.common.tool import Keys, Tool
from lingsched.config.tools.transformers import keys as trainer_keys
from lingsched.config.tools.transformers import run_length
from lingsched.config.tools.transformers.arguments import TrainerReader
from lingsched.converters.tables import NonNegative
from lingsched.plan import Plan

_IDENTIFYING_KEYS = {
    *("tuner_type", "sft_type", "rlhf_type", "tuner_backend", "swift_version"),
    *("split_dataset_ratio", "model_author", "vit_lr", "aligner_lr", "freeze_aligner"),
}
# Other scripts have these too, but not together with `model` and `dataset`.
_TYPICAL_KEYS = {"train_type", "freeze_vit", "target_modules", "lora_rank", "torch_dtype"}
_MEGATRON_KEYS = ("lr", "global_batch_size", "micro_batch_size", "train_iters")
_TRAINING_KEYS = {*trainer_keys.SCHEDULE_KEYS, *_MEGATRON_KEYS, "num_train_epochs", "max_steps"}
_OPTIMIZER_PLUGINS = ("default", "multimodal", "galore", "lorap", "muon", "muonclip")
_MODULE_LR_KEYS = {
    "vit_lr": "the vision tower",
    "aligner_lr": "the aligner",
    "lorap_lr_ratio": "LoRA's B matrices",
}
_TARGET_BATCH_SIZE = 16
_SEQUENCE_PARALLEL_KEY = "sequence_parallel_size"


class _Reader(TrainerReader):
    default_scheduler = "cosine"
    default_batch_size = 1
    default_weight_decay = 0.1
    default_beta2 = 0.95
    deepspeed_presets = ("zero0", "zero1", "zero2", "zero3", "zero2_offload", "zero3_offload")
    freezing_keys = (
        *("freeze_parameters", "freeze_parameters_regex", "freeze_parameters_ratio"),
        "lisa_activated_layers",
    )
    # These schedule rewards and the weights of losses.
    ignored_keys = (
        *("cosine_min_len_*", "cosine_max_len*", "chord_mu_*", "rlsd_lambda_*", "fipo_decay_rate"),
        *("multi_turn_scheduler", "lorap_emb_lr", "ENV", "training_args"),
    )

    def __init__(self, source: Source, plan: Plan.Params) -> None:
        super().__init__(source, plan)
        # `args.json` has GRPO's keys for every kind of RLHF, so only `rlhf_type` identifies GRPO.
        self.no_epoch_inference_keys = tuple(
            key for key in run_length.NO_EPOCH_INFERENCE_KEYS if key != "num_generations"
        )
        rlhf_type = source.peek("rlhf_type")
        # Only SFT, pre-training and DPO use ms-swift's own data loader.
        self._has_own_loader = rlhf_type in (None, "dpo")
        self._is_sequence_parallel = source.peek(_SEQUENCE_PARALLEL_KEY) not in (None, 1)
        if rlhf_type in ("grpo", "gkd") or (
            self._is_sequence_parallel and not self._has_own_loader
        ):
            self.no_epoch_inference_keys += ("rlhf_type",)
        if self._is_sequence_parallel:
            self.shared_batch_keys = (_SEQUENCE_PARALLEL_KEY,)
        elif source.has("deepspeed_autotp_size"):
            self.shared_batch_keys = ("deepspeed_autotp_size",)

    def validate(self) -> None:
        source = self.source
        for key in _MEGATRON_KEYS:
            if source.has(key):
                problem = "is a key of Megatron-SWIFT, which has no Trainer, and is not read"
                raise source.error(key, problem)
        super().validate()
        if source.find("rlhf_type", str) == "ppo":
            raise self.ppo_error("rlhf_type", "is ppo")
        if source.find("optimizer", str) not in (None, *_OPTIMIZER_PLUGINS):
            source.require_off("optimizer", "is a plugin that may bring a scheduler", off=None)
        if source.has("sft_type"):
            for key in ("learning_rate", "lr_scheduler_type", "warmup_ratio"):
                if not source.has(key):
                    raise source.missing(key, "is not set, and ms-swift 2 had other defaults")
        for key, weights in _MODULE_LR_KEYS.items():
            if source.find(key, NonNegative) is not None:
                source.leave_out(key, f"gives {weights} another rate")
        if source.find("max_epochs", NonNegative) is not None:
            source.assume("the whole schedule, though max_epochs may stop the run before its end")

    def equal_shards(self) -> int:
        if not self._has_own_loader or self._is_sequence_parallel:
            return 1
        batch_size = run_facts.build(self.plan.run.Copy().Set(length=None)).batch_size_at(0)
        return max(1, int(batch_size) // (self.device_batch_size() * self.accumulation_steps()))

    def default_lr(self) -> float:
        # Before release 4, the key was `train_type`.
        tuner = self.source.find("train_type", str) or self.source.get("tuner_type", str, "lora")
        return 1e-5 if tuner == "full" else 1e-4

    def accumulation_steps(self) -> int:
        key = "gradient_accumulation_steps"
        if self.source.has(key) or self.source.peek("rlhf_type") == "grpo":
            return super().accumulation_steps()
        if not self.plan.run.examples_per_epoch and not run_length.named_processes(self.source):
            return 1  # Nothing needs it, and a plan's `accumulate` of 1 accepts any trainer's.
        steps = math.ceil(_TARGET_BATCH_SIZE / self.device_batch_size() / self.processes())
        self.source.assume(f"{key}: {steps}")
        return steps

    def optimizer(self) -> dict[str, Any]:
        plugin = self.source.find("optimizer", str)
        if plugin in ("galore", "muon", "muonclip"):
            raise self.source.error("optimizer", f"is {plugin}, which is not converted")
        self.source.require_off("use_galore", "chooses GaLore")
        return super().optimizer()


def _recognizes(keys: Keys) -> bool:
    if keys >= {"model", "dataset"} and keys & {"tuner_type", "rlhf_type"}:
        return True
    has_typical_key = keys >= {"model", "dataset"} and bool(keys & _TYPICAL_KEYS)
    if has_typical_key and trainer_keys.match_trainer(keys):
        return True
    return bool(keys & _IDENTIFYING_KEYS and keys & _TRAINING_KEYS)


TOOL = Tool(
    name="ms-swift",
    checked_against="ms-swift at 3602360",
    recognizes=_recognizes,
    read_rate=_Reader.read_rate,
    read_optimizer=_Reader.read_optimizer,
    built_on="transformers",
    includes=("deepspeed",),
)
