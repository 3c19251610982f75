"""The arguments of transformers' Trainer."""

import json
import math
from typing import Any

from lingsched.converters.tables import NonNegative
from lingsched.converters.tools import facts
from lingsched.converters.tools.source import Source
from lingsched.converters.tools.tool import Keys, Tool
from lingsched.converters.transformers import from_transformers
from lingsched.errors import InvalidValueError, under
from lingsched.plan import Plan

_TRAINER_KEYS = {"lr_scheduler_type", "warmup_steps", "warmup_ratio", "max_steps", "output_dir"}
_ADAMW_KEYS = {
    "beta1": "adam_beta1",
    "beta2": "adam_beta2",
    "epsilon": "adam_epsilon",
    "weight_decay": "weight_decay",
    "clip_norm": "max_grad_norm",
    "accumulate": "gradient_accumulation_steps",
}


def _recognises(keys: Keys) -> bool:
    return "learning_rate" in keys and bool(_TRAINER_KEYS & keys)


def _read_rate(source: Source, plan: Plan.Params) -> None:
    name = source.get("lr_scheduler_type", str, default="linear").rpartition(".")[2].lower()
    most = source.find("max_steps", int) or 0
    epochs = source.find("num_train_epochs", NonNegative)
    run = plan.run
    run.length = run.length or (most if most > 0 else None)
    if epochs and not run.length and facts.knows_epoch(run):
        run.length = f"{epochs:.15g} epochs"
    total = facts.total_steps(run)
    warmup = source.find("warmup_steps", NonNegative) or 0
    ratio = source.find("warmup_ratio", NonNegative) or 0
    share = 0 if warmup >= 1 else warmup or ratio
    if total is None and (share or not name.startswith(("constant", "inverse_sqrt"))):
        raise source.error(
            "max_steps",
            "is not set, so the file does not say how many steps the run has. Give them with "
            "--set run.length=..., or an epoch's updates with --set run.steps_per_epoch=...",
        )
    own = source.find("lr_scheduler_kwargs", Any)
    with under("lr_scheduler_kwargs"):
        try:
            own = json.loads(own) if isinstance(own, str) else own
        except (ValueError, RecursionError):
            raise InvalidValueError("a mapping", own) from None
    plan.schedules["learning_rate"] = from_transformers(
        name,
        source.get("learning_rate", NonNegative),
        num_warmup_steps=math.ceil(total * share) if total and share else int(warmup),
        num_training_steps=total,
        scheduler_specific_kwargs=own,
    )


def _read_optimizer(source: Source, plan: Plan.Params) -> dict[str, Any] | None:
    if not str(source.find("optim", str)).lower().rpartition(".")[2].startswith("adamw"):
        return None
    section = {ours: source.find(key, Any) for ours, key in _ADAMW_KEYS.items() if source.has(key)}
    spared = {"exclude": ["bias", "(?i)norm"]} if section.get("weight_decay") else {}
    return {"name": "adamw"} | section | spared


TRANSFORMERS = Tool(
    name="transformers",
    checked_against="transformers 5.27",
    recognises=_recognises,
    read_rate=_read_rate,
    read_optimizer=_read_optimizer,
)
