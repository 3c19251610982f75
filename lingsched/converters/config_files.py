"""Plans from other tools' files: a mead config, a Keras schedule, transformers' arguments."""

import json
import math
import warnings
from collections.abc import Callable
from typing import Any

from lingsched import converters, limits
from lingsched.converters.mead import table as mead
from lingsched.converters.tables import Count, NonNegative
from lingsched.errors import ConfigError, InvalidValueError, under
from lingsched.hyperparams import checking
from lingsched.optim.section import Optimizer
from lingsched.plan import Plan
from lingsched.run import Run

Reader = Callable[[dict[str, Any], Plan.Params], None]

_TRAINER_KEYS = {"lr_scheduler_type", "warmup_steps", "warmup_ratio", "max_steps", "output_dir"}
_ADAMW_KEYS = {
    "beta1": "adam_beta1",
    "beta2": "adam_beta2",
    "epsilon": "adam_epsilon",
    "weight_decay": "weight_decay",
    "clip_norm": "max_grad_norm",
    "accumulate": "gradient_accumulation_steps",
}


def reader_for(data: Any) -> Reader | None:
    """What fills in a plan from this data, if another tool wrote it.

    The plan comes with the user's overrides of `run`, which supply what the file lacks.
    """
    if not isinstance(data, dict) or "schedules" in data:
        return None
    if {"class_name", "config"} <= data.keys():
        return _keras
    if "learning_rate" in data and _TRAINER_KEYS & data.keys():
        return _transformers
    return _mead if isinstance(data.get("train"), dict) or "lr_scheduler_type" in data else None


def _keras(data: dict[str, Any], plan: Plan.Params) -> None:
    with under("config"):
        plan.schedules["learning_rate"] = converters.from_keras(data)


def _mead(data: dict[str, Any], plan: Plan.Params) -> None:
    with under("train" if "train" in data else ""):
        train, run = dict(data.get("train", data)), plan.run
        run.batch_size = run.batch_size or _number(train if "batchsz" in train else data, "batchsz")
        epochs = _number(train, "epochs")
        _set_epochs(run, epochs)
        first = _number(train, "start_decay_epoch")
        if "zaremba" in mead.type_names(train) and first is not None:
            if epochs is None or epochs > limits.PARTS:
                raise ConfigError(f"must be set, and at most {limits.PARTS}", "epochs")
            with under("start_decay_epoch"):
                steps = _epoch_steps(run)
            train["boundaries"] = [int((first + n) * steps) for n in range(int(epochs - first) + 1)]
        # mead's trainers fall back on this rate, though its schedulers alone fall back on 1.
        train["lr"] = mead.rate(train, 0.01 if "train" in data else 1.0)
        plan.schedules["learning_rate"] = converters.from_mead(**train)
        try:
            section = mead.optimizer_section(train) if "train" in data else None
        except ConfigError as error:
            warnings.warn(f"The optimizer is left out: {error}", stacklevel=2)
        else:
            plan.optimizer = checking.conform(section, Optimizer.Params | None, from_file=True)


def _transformers(data: dict[str, Any], plan: Plan.Params) -> None:
    name = str(data.get("lr_scheduler_type") or "linear").rpartition(".")[2].lower()
    with under("max_steps"):
        most = checking.conform(data.get("max_steps") or 0, int, from_file=True)
    plan.run.length = plan.run.length or (most if most > 0 else None)
    _set_epochs(plan.run, _number(data, "num_train_epochs"))
    total = Run(**vars(plan.run)).total_steps
    warmup = _number(data, "warmup_steps") or 0
    share = warmup if 0 < warmup < 1 else 0 if warmup else _number(data, "warmup_ratio") or 0
    if total is None and (share or not name.startswith(("constant", "inverse_sqrt"))):
        raise ConfigError(
            "is not set, so the file does not say how many steps the run has. Give them with "
            "--set run.length=..., or an epoch's updates with --set run.steps_per_epoch=...",
            "max_steps",
        )
    with under("lr_scheduler_kwargs"):
        own = data.get("lr_scheduler_kwargs")
        try:
            own = json.loads(own) if isinstance(own, str) else own
        except (ValueError, RecursionError):
            raise InvalidValueError("a mapping", own) from None
    plan.schedules["learning_rate"] = converters.from_transformers(
        name,
        _number(data, "learning_rate"),
        num_warmup_steps=math.ceil(total * share) if total and share else int(warmup),
        num_training_steps=total,
        scheduler_specific_kwargs=own,
    )
    if str(data.get("optim")).lower().rpartition(".")[2].startswith("adamw"):
        section = {ours: data[theirs] for ours, theirs in _ADAMW_KEYS.items() if theirs in data}
        spared = {"exclude": ["bias", "(?i)norm"]} if section.get("weight_decay") else {}
        plan.optimizer = checking.from_plain({"name": "adamw"} | section | spared, Optimizer.Params)


def _number(section: dict[str, Any], key: str) -> Any:
    with under(key):
        hint = Count if key == "batchsz" else NonNegative
        return checking.conform(section.get(key), hint | None)


def _set_epochs(run: Run.Params, epochs: float | None) -> None:
    """Gives the run its length in epochs, if the user has said how long one is."""
    if epochs and not run.length and (run.steps_per_epoch or run.examples_per_epoch):
        run.length = f"{epochs:.15g} epochs"


def _epoch_steps(run: Run.Params) -> int:
    if not (run.steps_per_epoch or run.examples_per_epoch):
        raise ConfigError(
            "counts epochs, and the file does not say how many steps one has. "
            "Give that with --set run.steps_per_epoch=..."
        )
    return Run(**vars(run)).step_at("1 epoch")
