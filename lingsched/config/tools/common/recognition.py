"""Identifies the tool that a config is for from its keys, or explains why it cannot."""

import importlib
from typing import Any

from lingsched.config import tool_names
from lingsched.config.tools.common import unread_keys
from lingsched.config.tools.common.questions import FROM, Question
from lingsched.config.tools.common.tool import Keys, Tool, collect_keys
from lingsched.errors import ConfigError
from lingsched.plan.file_format.document import Syntax

# Tools that are not supported. Recognising their configs keeps another reader from misreading them.
# A config matches a row if it has all of the row's keys.
_UNSUPPORTED_TOOLS = [
    ("Composer or LLM Foundry", {"max_duration", "model.name", "train_loader"}),
    ("Composer or LLM Foundry", {"max_duration", "optimizer.lr", "scheduler.t_warmup"}),
    ("diffusers", {"pretrained_model_name_or_path", "lr_scheduler"}),
    ("ESPnet", {"optim", "optim_conf"}),
    ("fairseq", {"lr_scheduler._name", "optimization"}),
    ("fairseq", {"optimization.max_update", "optimization.lr"}),
    ("GPT-NeoX", {"train_iters", "train_micro_batch_size_per_gpu"}),
    ("GPT-NeoX", {"train-iters", "train_micro_batch_size_per_gpu"}),
    ("Levanter", {"optimizer.learning_rate", "trainer.train_batch_size"}),
    ("Levanter", {"optimizer.learning_rate", "trainer.mp"}),
    ("litgpt", {"out_dir", "train.micro_batch_size"}),
    ("NeMo", {"model.optim", "trainer"}),
    ("OLMo-core", {"train_module.optim", "trainer.max_duration"}),
    ("OpenNMT", {"save_model", "train_steps"}),
    ("torchtune", {"optimizer._component_"}),
    ("Ultralytics", {"lr0", "lrf"}),
    ("Weights & Biases", {"_wandb"}),
    ("Weights & Biases", {"wandb_version"}),
    ("verl", {"actor_rollout_ref"}),
]

_SYNTAX_NAMES = {
    "yaml": "config",
    "toml": "TOML file",
    "script": "launch script",
    "pickle": "pickle",
}


def get_tool(name: str) -> Tool:
    """Imports and returns the tool with this name from `tool_names.TOOLS`."""
    module = name.lower().replace("-", "_")
    tool: Tool = importlib.import_module(f"lingsched.config.tools.{module}").TOOL
    return tool


def matching_tools(keys: Keys, syntax: Syntax = "yaml") -> list[Tool]:
    """Returns the tools that recognise a config, omitting any that another match is built on."""
    if _unsupported_tool(keys) is not None:
        return []
    tools = map(get_tool, tool_names.TOOLS)
    found = [tool for tool in tools if syntax in tool.syntaxes and tool.recognizes(keys)]
    bases = {tool.built_on for tool in found}
    return [tool for tool in found if tool.name not in bases]


def is_known(keys: Keys) -> bool:
    """Whether a config belongs to any known tool, supported or not."""
    return bool(matching_tools(keys)) or _unsupported_tool(keys) is not None


def identify(data: dict[str, Any], syntax: Syntax) -> Tool:
    """Returns the one tool that recognises a config.

    Raises:
        ConfigError: No tool recognises it, or several do.
    """
    found = matching_tools(collect_keys(data), syntax)
    if not found:
        raise _unrecognized_error(data, syntax)
    if len(found) > 1:
        names = " and of ".join(tool.name for tool in found)
        raise ConfigError(f"Has keys of {names}. Name the tool, as with --from {found[0].name}")
    return found[0]


def _unrecognized_error(data: dict[str, Any], syntax: Syntax) -> ConfigError:
    keys = collect_keys(data)
    yaml_tools = matching_tools(keys)
    if yaml_tools:
        name = yaml_tools[0].name
        return Question(
            f"Is a {_SYNTAX_NAMES[syntax]} with keys of {name}, but the program that reads it "
            "may have other defaults. Naming the tool says that it has the same",
            answers={FROM: name},
        )
    if "schedules" in data and syntax == "toml":
        return ConfigError(f"Is a TOML file. If it is a plan, add --from {tool_names.LINGSCHED}")
    other = _unsupported_tool(keys)
    if other is not None:
        problem = f"Seems to be a config of {other}, which lingsched does not read."
    else:
        problem = f"Is a {_SYNTAX_NAMES[syntax]} in no format that lingsched knows."
        lr_keys = unread_keys.lr_related_keys(data)
        if lr_keys:
            problem += f" Its learning rate keys are {unread_keys.format_list(lr_keys)}."
        elif syntax != "script":  # A script may set it in a here-document, or as `key=value`.
            problem += " None of its keys seems to set a learning rate."
    return ConfigError(
        f"{problem} It reads its own configs, which have `schedules:`, and those of "
        f"{', '.join(tool_names.NAMES[:-1])}. If this is one of them, say which with --from"
    )


def _unsupported_tool(keys: Keys) -> str | None:
    return next((name for name, required in _UNSUPPORTED_TOOLS if required <= keys), None)
