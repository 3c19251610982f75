"""Says which tool a config is from, on positive evidence, or why that cannot be said."""

import importlib
import re
from typing import Any

from lingsched.config.tools import accounting, others
from lingsched.config.tools.tool import Keys, Tool, keys_of
from lingsched.errors import ConfigError, brief, suggest
from lingsched.plan.file_format.document import Syntax

# Each tool's name, and where in this folder its `Tool` is. A plan of our own loads none of them.
_TOOLS = {
    "transformers": "transformers.TRANSFORMERS",
    "TRL": "trl.TRL",
    "LLaMA-Factory": "llamafactory.LLAMA_FACTORY",
    "axolotl": "axolotl.AXOLOTL",
    "ms-swift": "ms_swift.MS_SWIFT",
    "DeepSpeed": "deepspeed.DEEPSPEED",
    "Megatron-LM": "megatron.MEGATRON",
    "torchtitan": "torchtitan.TORCHTITAN",
    "nanotron": "nanotron.NANOTRON",
    "MaxText": "maxtext.MAXTEXT",
    "OLMo": "olmo.OLMO",
    "timm": "timm.TIMM",
    "mead": "mead.MEAD",
    "Keras": "keras.KERAS",
}

OWN = "lingsched"
LINGVO = "Lingvo"
NAMES = (*_TOOLS, LINGVO, OWN)
"""All that `--from` takes. The last two have no `Tool`, since their files are Params already."""

_KINDS = {
    "yaml": "config",
    "toml": "TOML file",
    "script": "launch script",
    "pickle": "pickle",
}


def proper_name(written: object) -> str:
    """The entry of `NAMES` that a user means by `llamafactory` or `Megatron-LM`."""
    for name in NAMES:
        # Megatron-LM also goes by its first word.
        if _letters(written) in (_letters(name), _letters(name.removesuffix("-LM"))):
            return name
    raise ConfigError(
        f"is {brief(written)}, which is not read: {suggest(written, NAMES)}", "--from"
    )


def named(name: str) -> Tool:
    """The tool with this proper name."""
    module, variable = _TOOLS[name].split(".")
    tool: Tool = getattr(importlib.import_module(f"{__package__}.{module}"), variable)
    return tool


def candidates(keys: Keys, syntax: Syntax = "yaml") -> list[Tool]:
    """The tools that recognise a config, without any that another of them is built on."""
    if others.seems_to_be(keys) is not None:
        return []
    tools = map(named, _TOOLS)
    found = [tool for tool in tools if syntax in tool.syntaxes and tool.recognises(keys)]
    bases = {tool.built_on for tool in found}
    return [tool for tool in found if tool.name not in bases]


def is_known(keys: Keys) -> bool:
    """Whether a config is evidently some tool's, be that one that is read or not."""
    return bool(candidates(keys)) or others.seems_to_be(keys) is not None


def identify(data: dict[str, Any], syntax: Syntax) -> Tool:
    """The one tool that a config is from.

    Raises:
        ConfigError: No tool recognises it, or several do.
    """
    found = candidates(keys_of(data), syntax)
    if not found:
        raise _not_read(data, syntax)
    if len(found) > 1:
        whose = " and of ".join(tool.name for tool in found)
        raise ConfigError(f"Has keys of {whose}. Say whose it is, as with --from {found[0].name}")
    return found[0]


def _not_read(data: dict[str, Any], syntax: Syntax) -> ConfigError:
    keys = keys_of(data)
    in_yaml = candidates(keys)
    if in_yaml:
        name = in_yaml[0].name
        return ConfigError(
            f"Is a {_KINDS[syntax]} with keys of {name}, whose own defaults the program that "
            f"reads it may have changed. If it has not, add --from {name}"
        )
    other = others.seems_to_be(keys)
    if other is not None:
        what = f"Seems to be a config of {other}, which lingsched does not read."
    else:
        what = f"Is a {_KINDS[syntax]} in no format that lingsched knows."
        suspects = accounting.keys_about_the_rate(data)
        if suspects:
            what += f" Its keys about the rate are {accounting.listed(suspects)}."
        else:
            what += " None of its keys seems to be about a rate."
    return ConfigError(
        f"{what} It reads its own configs, which have `schedules:`, and those of "
        f"{', '.join(NAMES[:-1])}. If this is one of them, say which with --from. "
        "For any other tool, `lingsched infer LOG` makes a plan from the log of a run"
    )


def _letters(name: object) -> str:
    return re.sub(r"[-_ ]", "", str(name)).lower()
