"""The arguments of transformers' Trainer, as JSON or YAML."""

from lingsched.config.tools.tool import Keys, Tool
from lingsched.config.tools.transformers import keys as trainer_keys
from lingsched.config.tools.transformers.arguments import Arguments


def _recognises(keys: Keys) -> bool:
    # These two names are also ms-swift's, whose schedule is a cosine unless the file names another.
    if keys >= {"model", "dataset"} and "lr_scheduler_type" not in keys:
        has_sections = any(key.startswith(("model.", "dataset.")) for key in keys)
        if not has_sections:
            return False
    return trainer_keys.are_the_trainers(keys)


TRANSFORMERS = Tool(
    name="transformers",
    checked_against="transformers 5.27",
    recognises=_recognises,
    read_rate=Arguments.read_rate,
    read_optimizer=Arguments.read_optimizer,
    includes=("deepspeed",),
)
