"""A config of mead-baseline, or just its `train` section."""

import inspect
from typing import Any

from lingsched import limits
from lingsched.config.tools.common import run_facts, unread_keys
from lingsched.config.tools.common.source import Source
from lingsched.config.tools.common.tool import Keys, Tool
from lingsched.converters.mead import table
from lingsched.converters.tables import Count, NonNegative
from lingsched.errors import error_path
from lingsched.optim.settings import DEFAULTS
from lingsched.plan import Plan

_UNIQUE_KEYS = {"train.eta", "train.mom", "train.batchsz", "train.early_stopping_metric"}
_TYPICAL_KEYS = {"train.optim", "train.lr_scheduler_type", "batchsz"}
_TOP_LEVEL_KEYS = {"batchsz", "task", "backend", "loader", "features", "unif"}
_OPTIMIZER_KEYS = {"optim", "mom", "clip", "weight_decay"}.union(*DEFAULTS.values())
# Every key that mead's schedulers take. A standalone `train` section has no other schedule keys.
_SCHEDULER_KEYS = {
    *("lr_scheduler_type", "lr", "eta", "bounds", "plateau_steps", "start_decay_epoch", "epochs"),
    *(
        name
        for converter in table.MEAD.values()
        for name in inspect.signature(converter).parameters
    ),
}
# transformers' Trainer has these too, so they are not evidence of mead.
_SHARED_WITH_TRAINER = {"lr_scheduler_type", "warmup_steps", "optim", "weight_decay"}


def _recognizes(keys: Keys) -> bool:
    if keys & _UNIQUE_KEYS:
        return True
    if keys & _TYPICAL_KEYS:
        if keys >= {"train", "batchsz"} or len(keys & _TOP_LEVEL_KEYS) > 1:
            return True
        # Other trainers use these names too. mead would ignore their schedule keys and give a
        # constant rate, so any such key rules mead out.
        names = {key.rpartition(".")[2] for key in keys}
        return not any(unread_keys.may_affect_lr(name) for name in names - _SCHEDULER_KEYS)
    if "lr_scheduler_type" not in keys or "learning_rate" in keys:
        return False
    is_bare_section = keys <= _SCHEDULER_KEYS | _OPTIMIZER_KEYS
    return "eta" in keys or (is_bare_section and not keys <= _SHARED_WITH_TRAINER)


def _train_section(source: Source) -> Source:
    return source.section("train") if source.has("train") else source


def _read_rate(source: Source, plan: Plan.Params) -> None:
    # mead passes the whole section to its schedulers, which ignore unknown keys.
    source.ignore("*")
    train = _train_section(source)
    if isinstance(train.peek("optim"), dict):
        raise train.error("optim", "is a section, and mead's is a name. Is it another tool's file?")
    run = plan.run
    batch_size = train.find("batchsz", Count) or source.find("batchsz", Count)
    run.batch_size = run.batch_size or batch_size
    epochs = train.find("epochs", NonNegative)
    if epochs and not run.length and run_facts.has_epoch_length(run):
        run.length = f"{epochs:.15g} epochs"

    arguments = {key: train.find(key, Any) for key in sorted(_SCHEDULER_KEYS)}
    arguments = {key: value for key, value in arguments.items() if value is not None}
    if "lr" not in arguments:
        # mead's trainers default to 0.01, but its standalone schedulers default to 1.
        arguments["lr"] = train.get("eta", float, default=0.01 if source.has("train") else 1.0)
    train.get("lr_scheduler_type", Any, default="default")
    with error_path(train.path()):
        names = table.type_names(arguments)
    if "zaremba" in names and "start_decay_epoch" in arguments:
        arguments["boundaries"] = _epoch_boundaries(train, epochs, plan)
    with error_path(train.path()):
        plan.schedules["learning_rate"] = table.from_mead(**arguments)
    for name in names:
        _report_defaults(train, name, arguments)
    for key in train.peek():
        if unread_keys.may_affect_lr(str(key)) and key not in _SCHEDULER_KEYS and train.has(key):
            source.assume(f"{train.path(key)} is ignored, as it is by mead")


def _epoch_boundaries(train: Source, epochs: float | None, plan: Plan.Params) -> list[int]:
    """Returns the step at the end of each epoch from `start_decay_epoch` on."""
    first = train.get("start_decay_epoch", NonNegative)
    if epochs is None or epochs > limits.PARTS:
        raise train.error("epochs", f"must be set, and at most {limits.PARTS}")
    with error_path(train.path("start_decay_epoch")):
        steps = run_facts.steps_per_epoch(plan.run)
    return [int((first + n) * steps) for n in range(int(epochs - first) + 1)]


def _report_defaults(train: Source, name: str, arguments: dict[str, Any]) -> None:
    given = table.select_arguments(name, arguments)
    for parameter in inspect.signature(table.MEAD[name]).parameters.values():
        if parameter.name not in given and parameter.default is not None:
            train.get(parameter.name, Any, default=parameter.default)


def _read_optimizer(source: Source, plan: Plan.Params) -> dict[str, Any] | None:
    if not source.has("train"):
        return None
    train = source.section("train")
    name = train.get("optim", str, default="sgd")
    keys = ("mom", "clip", "weight_decay", *DEFAULTS.get(name.lower(), ()))
    given = {key: train.find(key, Any) for key in keys if train.has(key)}
    if name.lower() == "sgd":
        given["mom"] = train.get("mom", float, default=0.9)
    with error_path("train"):
        return table.optimizer_section({"optim": name, **given})


TOOL = Tool(
    name="mead",
    checked_against="mead-baseline 2.2.6",
    recognizes=_recognizes,
    read_rate=_read_rate,
    read_optimizer=_read_optimizer,
)
