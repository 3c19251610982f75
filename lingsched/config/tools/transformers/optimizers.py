"""The optimizer that the Trainer builds from its arguments."""

import re
from typing import Any

from lingsched.config.tools.common import unread_keys
from lingsched.config.tools.common.source import Source
from lingsched.converters.tables import NonNegative
from lingsched.errors import InvalidValueError, brief, error_path
from lingsched.hyperparams import checking

# A single pattern, since a plan warns of each pattern that matches no weight. The last alternative
# covers names such as GPT-2's `ln_1` and `word_embeddings_ln`.
NO_DECAY_PATTERN = r"(?i)bias|norm|(^|[./_])ln(_\w+|\d*)[./]"
"""Matches the weights that the Trainer excludes from weight decay."""

_PLAIN_ADAMW = re.compile(r"adamw(_hf|_torch(_fused|_xla|_npu_fused)?|_apex_fused)?")
_ADAMW_VARIANTS = re.compile(
    r"(paged_|ao_|optimi_|flash_)?adamw(_torch|_bnb)?(_\d+bit|_fp8|_anyprecision)?"
)
_RMSPROP = ("rmsprop", "rmsprop_bnb", "rmsprop_bnb_8bit", "rmsprop_bnb_32bit")


def refuse_internal_schedule(source: Source, key: str, name: str) -> None:
    """Refuses an optimizer that applies its own schedule on top of the scheduler's."""
    if name.startswith("schedule_free"):
        problem = f"is {name}, which has a warm-up of its own, and that is not converted"
        raise source.ask(key, f"{problem}. AdamW gives the scheduler's part alone", "adamw_torch")
    for argument in parse_optim_args(source):
        if unread_keys.may_affect_lr(argument):
            problem = f"has {argument}, which may affect the learning rate, and is not converted"
            raise source.ask("optim_args", f"{problem}. null gives the plan without it", "null")


def parse_optim_args(source: Source) -> dict[str, Any]:
    """Parses `optim_args`, which is text such as `momentum=0.9,nesterov=true`, or a mapping."""
    value = source.find("optim_args", Any) or {}
    if isinstance(value, dict):
        return {str(name): item for name, item in value.items()}
    if not isinstance(value, str):
        with error_path(source.path("optim_args")):
            raise InvalidValueError("text such as momentum=0.9,nesterov=true", value)
    pairs = (pair.partition("=") for pair in value.replace(" ", "").split(","))
    return {name: item for name, _, item in pairs}


def settings(source: Source, key: str, name: str, beta2: float | None) -> dict[str, Any]:
    """Returns the name and hyperparameters of a plan's optimizer, for the Trainer's `optim`.

    Args:
        source: The Trainer's arguments.
        key: The key that `name` was read from.
        name: The optimizer, such as `paged_adamw_32bit`.
        beta2: The tool's default for `adam_beta2`, if it differs from the Trainer's.
    """
    if name == "sgd":
        return {"name": "sgd"} | _fields_from_optim_args(source, momentum="momentum")
    if name in _RMSPROP:
        given = _fields_from_optim_args(source, momentum="momentum", alpha="rho", eps="epsilon")
        return {"name": "rmsprop", "rho": 0.99} | given
    if not _PLAIN_ADAMW.fullmatch(name):
        if not _ADAMW_VARIANTS.fullmatch(name):
            raise source.error(key, f"is {brief(name)}, which is not converted")
        source.assume(f"plain AdamW for {name}")
    if beta2 is not None:
        source.get("adam_beta2", NonNegative, beta2)
    given_beta2 = source.find("adam_beta2", NonNegative)
    return {
        "name": "adamw",
        "beta1": source.find("adam_beta1", NonNegative),
        "beta2": beta2 if given_beta2 is None else given_beta2,
        "epsilon": source.find("adam_epsilon", NonNegative),
    }


def weight_decay_fields(source: Source, weight_decay: float) -> dict[str, Any]:
    """Returns the optimizer fields that decay all weights except biases and norms."""
    if not weight_decay:
        return {}
    source.assume("no decay for biases and norms, found by name (the Trainer also uses types)")
    return {"weight_decay": weight_decay, "exclude": [NO_DECAY_PATTERN]}


def _fields_from_optim_args(source: Source, **fields: str) -> dict[str, Any]:
    """Converts `optim_args`. `fields` maps each numeric argument to the plan's field."""
    given: dict[str, Any] = {}
    for name, value in parse_optim_args(source).items():
        if name in fields:
            with error_path(source.path(f"optim_args.{name}")):
                given[fields[name]] = checking.coerce(value, NonNegative, from_file=True)
        elif name == "nesterov":
            given[name] = str(value).lower() in ("true", "1", "yes")
        elif name != "weight_decay":  # The Trainer's parameter groups override this one.
            raise source.error("optim_args", f"has {brief(name)}, which is not converted")
    return given
