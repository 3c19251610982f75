"""A config for one of TRL's trainers, such as a recipe of the alignment handbook."""

from typing import Literal

from lingsched.config.tools import axolotl, llama_factory, ms_swift
from lingsched.config.tools.common.source import Source
from lingsched.config.tools.common.tool import Keys, Tool
from lingsched.config.tools.transformers import keys as trainer_keys
from lingsched.config.tools.transformers.arguments import TrainerReader
from lingsched.plan import Plan

# Each config class, with its default learning rate and the keys that identify it.
_CONFIG_CLASSES = {
    "SFTConfig": (
        2e-5,
        ("dataset_text_field", "packing", "assistant_only_loss", "completion_only_loss"),
    ),
    "DPOConfig": (1e-6, ("f_divergence_type", "discopop_tau", "use_weighting", "ld_alpha")),
    "KTOConfig": (1e-6, ("desirable_weight", "undesirable_weight")),
    "GRPOConfig or RLOOConfig": (1e-6, ("num_generations",)),
    "RewardConfig": (1e-4, ("center_rewards_coefficient",)),
}
_Subcommand = Literal["sft", "dpo", "kto", "grpo", "rloo", "reward"]
# The classes for distillation share keys with the classes above, but have other default rates.
_DISTILLATION_KEYS = ("lmbda", "teacher_model_name_or_path")
_PPO_KEYS = ("total_episodes", "num_ppo_epochs", "num_mini_batches", "rloo_k")
_ASYNC_GRPO_KEY = "max_staleness"
_PREFERENCE_KEYS = {"beta", "loss_type"}
_IDENTIFYING_KEYS = {
    *(key for _, class_keys in _CONFIG_CLASSES.values() for key in class_keys),
    *_PPO_KEYS,
    *("dataset_mixture", "dataset_mixer", "dataset_num_proc", "dataset_train_split", "use_peft"),
    *("max_prompt_length", "max_completion_length", "model_init_kwargs", "reward_funcs"),
}
_TOOLS_WITH_TRL_KEYS = (axolotl.TOOL, llama_factory.TOOL, ms_swift.TOOL)


class _Reader(TrainerReader):
    ignored_keys = ("model_init_kwargs", "ref_model_init_kwargs", "generation_kwargs", "env")
    no_epoch_inference_keys = (
        *TrainerReader.no_epoch_inference_keys,
        "max_completion_length",
        "reward_funcs",
    )

    def __init__(self, source: Source, plan: Plan.Params) -> None:
        super().__init__(source, plan)
        if source.has(_ASYNC_GRPO_KEY):
            self.default_scheduler = "constant"
        # These draw several completions for each prompt.
        if source.peek("subcommand") in ("grpo", "rloo"):
            self.no_epoch_inference_keys += ("subcommand",)

    def validate(self) -> None:
        super().validate()
        for key in _PPO_KEYS:
            if self.source.has(key):
                raise self.ppo_error(key, "is a key of PPO")

    def default_lr(self) -> float:
        has = self.source.has
        classes = [name for name, (_, keys) in _CONFIG_CLASSES.items() if any(map(has, keys))]
        if has("subcommand"):
            subcommand = self.source.get("subcommand", _Subcommand)
            classes = [name for name in _CONFIG_CLASSES if subcommand in name.lower()]
        if len(classes) != 1 or any(map(has, _DISTILLATION_KEYS)):
            raise self.source.missing(
                "learning_rate",
                "is not set, and the file does not show which of TRL's defaults applies",
            )
        self.source.assume(f"the defaults of {classes[0]}")
        return _CONFIG_CLASSES[classes[0]][0]


def _recognizes(keys: Keys) -> bool:
    if any(tool.recognizes(keys) for tool in _TOOLS_WITH_TRL_KEYS):
        return False
    # TRL's command line needs no more than these. The scripts of transformers have them too, but
    # train only with `do_train`.
    if keys >= {"model_name_or_path", "dataset_name"} and "do_train" not in keys:
        if keys & _IDENTIFYING_KEYS:
            return True
        if trainer_keys.match_trainer(keys) and not keys >= {"output_dir", "learning_rate"}:
            return True
    has_trl_keys = bool(keys & _IDENTIFYING_KEYS) or keys >= _PREFERENCE_KEYS
    return has_trl_keys and trainer_keys.match_trainer(keys - _IDENTIFYING_KEYS - _PREFERENCE_KEYS)


TOOL = Tool(
    name="TRL",
    checked_against="TRL at f2cd577",
    recognizes=_recognizes,
    read_rate=_Reader.read_rate,
    read_optimizer=_Reader.read_optimizer,
    built_on="transformers",
    includes=("deepspeed",),
)
