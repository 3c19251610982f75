"""The names that `--from` and `tool=` accept. They are known without importing any reader."""

import re

from lingsched.errors import ConfigError, brief, suggest

TOOLS = (
    "transformers",
    "TRL",
    "LLaMA-Factory",
    "axolotl",
    "ms-swift",
    "DeepSpeed",
    "Megatron-LM",
    "torchtitan",
    "nanotron",
    "MaxText",
    "OLMo",
    "timm",
    "mead",
    "Keras",
)
"""The tools that have a reader in `tools/`."""

# These two need no reader, since their files are Params already.
LINGVO = "Lingvo"
LINGSCHED = "lingsched"

NAMES = (*TOOLS, LINGVO, LINGSCHED)

OWN_COMMANDS = {
    "swift": ("ms-swift", ("sft", "pt", "rlhf", "dpo")),
    "llamafactory-cli": ("LLaMA-Factory", ("train",)),
    "lmf": ("LLaMA-Factory", ("train",)),
    "trl": ("TRL", ("sft", "dpo", "grpo", "kto", "reward", "rloo")),
    "axolotl": ("axolotl", ("train",)),
}
"""The programs that tools install, each with its tool and the subcommands that train.

No user's code can have changed the defaults of a tool that is run this way.
"""


def canonical_name(name: object) -> str:
    """Returns the entry of `NAMES` for a user's spelling, such as `llamafactory`."""
    for known in NAMES:
        # Megatron-LM may also be called Megatron.
        if _normalize(name) in (_normalize(known), _normalize(known.removesuffix("-LM"))):
            return known
    raise ConfigError(f"is {brief(name)}, which is not read: {suggest(name, NAMES)}", "--from")


def _normalize(name: object) -> str:
    return re.sub(r"[-_ ]", "", str(name)).lower()
