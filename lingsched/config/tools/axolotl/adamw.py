"""The kinds of AdamW that axolotl builds itself, and not through the Trainer."""

from typing import Any

from lingsched.config.tools.source import Source
from lingsched.config.tools.transformers import optimizers
from lingsched.converters.tables import NonNegative
from lingsched.errors import brief, under
from lingsched.hyperparams import checking

NAMES = ("optimi_adamw", "ao_adamw_fp8", "flash_adamw")

_OPTIMIS_DEFAULTS = {"beta2": 0.99, "epsilon": 1e-6}


def settings(source: Source, name: str) -> dict[str, Any]:
    """The betas and epsilon of a plan's optimizer. None is unset."""
    found: dict[str, Any] = {"beta1": None, "beta2": None}
    betas = source.find("adam_beta1", NonNegative), source.find("adam_beta2", NonNegative)
    if all(betas):
        found["beta1"], found["beta2"] = betas
    elif any(betas):
        source.assume(f"{name}'s own betas: axolotl passes adam_beta1 and adam_beta2 only together")
    found["epsilon"] = source.find("adam_epsilon", NonNegative) or None

    for argument, value in optimizers.extra_arguments(source).items():
        if argument not in ("betas", "eps"):
            raise source.error("optim_args", f"has {brief(argument)}, which is not converted")
        with under(source.path(f"optim_args.{argument}")):
            if argument == "betas":
                pair = checking.conform(value, tuple[float, float], from_file=True)
                found["beta1"], found["beta2"] = pair
            else:
                found["epsilon"] = checking.conform(value, NonNegative, from_file=True)

    if name == "optimi_adamw":
        for field, default in _OPTIMIS_DEFAULTS.items():
            if found[field] is None:
                found[field] = default
                source.assume(f"optimi's {field}: {default}")
    return found
