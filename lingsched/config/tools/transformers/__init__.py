"""The arguments of transformers' Trainer, as JSON or YAML."""

from lingsched.config.tools.common.tool import Keys, Tool
from lingsched.config.tools.transformers import keys as trainer_keys
from lingsched.config.tools.transformers.arguments import TrainerReader


def _recognizes(keys: Keys) -> bool:
    # ms-swift uses these two keys too, and its default schedule is cosine instead of linear.
    if keys >= {"model", "dataset"} and "lr_scheduler_type" not in keys:
        has_sections = any(key.startswith(("model.", "dataset.")) for key in keys)
        if not has_sections:
            return False
    return trainer_keys.match_trainer(keys)


TOOL = Tool(
    name="transformers",
    checked_against="transformers 5.27",
    recognizes=_recognizes,
    read_rate=TrainerReader.read_rate,
    read_optimizer=TrainerReader.read_optimizer,
    includes=("deepspeed",),
)
