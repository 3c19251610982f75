"""A config for one of TRL's trainers, such as a recipe of the alignment handbook."""

from lingsched.config.tools import axolotl, llamafactory, ms_swift
from lingsched.config.tools.source import Source
from lingsched.config.tools.tool import Keys, Tool
from lingsched.config.tools.transformers import keys as trainer_keys
from lingsched.config.tools.transformers.arguments import Arguments
from lingsched.plan import Plan

# Each class, its default rate, and keys that show it.
_CLASSES = {
    "SFTConfig": (
        2e-5,
        ("dataset_text_field", "packing", "assistant_only_loss", "completion_only_loss"),
    ),
    "DPOConfig": (1e-6, ("f_divergence_type", "discopop_tau", "use_weighting", "ld_alpha")),
    "KTOConfig": (1e-6, ("desirable_weight", "undesirable_weight")),
    "GRPOConfig or RLOOConfig": (1e-6, ("num_generations",)),
    "RewardConfig": (1e-4, ("center_rewards_coefficient",)),
}
# The classes for distillation have keys of the classes above, and rates of their own.
_OF_DISTILLATION = ("lmbda", "teacher_model_name_or_path")
_OF_PPO = ("total_episodes", "num_ppo_epochs", "num_mini_batches", "rloo_k")
_OF_ASYNC_GRPO = "max_staleness"
_OF_PREFERENCES = {"beta", "loss_type"}
_SIGNS = {
    *(key for _, shown_by in _CLASSES.values() for key in shown_by),
    *_OF_PPO,
    *("dataset_mixture", "dataset_mixer", "dataset_num_proc", "dataset_train_split", "use_peft"),
    *("max_prompt_length", "max_completion_length", "model_init_kwargs", "reward_funcs"),
}
_WITH_TRLS_KEYS = (axolotl.AXOLOTL, llamafactory.LLAMA_FACTORY, ms_swift.MS_SWIFT)


class _Arguments(Arguments):
    harmless = ("model_init_kwargs", "ref_model_init_kwargs", "generation_kwargs", "env")
    uncountable = (*Arguments.uncountable, "max_completion_length", "reward_funcs")

    def __init__(self, source: Source, plan: Plan.Params) -> None:
        super().__init__(source, plan)
        if source.has(_OF_ASYNC_GRPO):
            self.default_scheduler = "constant"

    def require_readable(self) -> None:
        super().require_readable()
        for key in _OF_PPO:
            if self.source.has(key):
                raise self.ppo_error(key, "is a key of PPO")

    def default_rate(self) -> float:
        has = self.source.has
        shown = [name for name, (_, keys) in _CLASSES.items() if any(map(has, keys))]
        if len(shown) != 1 or any(map(has, _OF_DISTILLATION)):
            raise self.source.missing(
                "learning_rate",
                "is not set, and the file does not show which of TRL's defaults applies",
            )
        self.source.assume(f"the defaults of {shown[0]}")
        return _CLASSES[shown[0]][0]


def _recognises(keys: Keys) -> bool:
    if any(tool.recognises(keys) for tool in _WITH_TRLS_KEYS):
        return False
    # TRL's command line needs no more than these. The scripts of transformers have them too, but
    # train only with `do_train`.
    if keys >= {"model_name_or_path", "dataset_name"} and "do_train" not in keys:
        if keys & _SIGNS:
            return True
        if trainer_keys.are_the_trainers(keys) and not keys >= {"output_dir", "learning_rate"}:
            return True
    is_shown = bool(keys & _SIGNS) or keys >= _OF_PREFERENCES
    return is_shown and trainer_keys.are_the_trainers(keys - _SIGNS - _OF_PREFERENCES)


TRL = Tool(
    name="TRL",
    checked_against="TRL at f2cd577",
    recognises=_recognises,
    read_rate=_Arguments.read_rate,
    read_optimizer=_Arguments.read_optimizer,
    built_on="transformers",
    includes=("deepspeed",),
)
