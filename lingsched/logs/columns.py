"""Knows what the names in a log mean: which are steps, rates and evaluations."""

import re
from collections.abc import Collection, Iterable

from lingsched.errors import ConfigError, brief, guess

_MAX_NAME_LENGTH = 300
_PREFIX = r"(\w+/)?"

# In the order of preference. Weights & Biases' own `Step` counts calls, not updates.
_STEPS = [
    re.compile(_PREFIX + pattern)
    for pattern in (
        "global.?steps?",
        "(current.)?steps?",
        "(iter(ation)?s?|(num.)?updates?)",
        "_step",
    )
]
_EPOCHS = re.compile(_PREFIX + "epochs?")

_LR = r"(lr|learning.?rate)"
RATE = re.compile(rf"(?<![a-z])({_LR}|lrm)(?![a-z])")
_PLAIN_RATE = re.compile(rf"(\w+/|train(ing)?_)?{_LR}")
_EVALUATION = re.compile(r"(?<![a-z])(val|valid|validation|eval|evaluation|test|dev)(?![a-z])")
# Lightning logs these under its rates' names, as `lr-AdamW-momentum`.
_OTHER_SETTING = re.compile(r"(?<![a-z])(?<!no_)(momentum|weight.?decay|wd|betas?)(?![a-z])")
# A group that is named for its decay, as in `lr-AdamW/weight_decay`, and the group beside it.
_DECAYED_GROUP = re.compile(r".*/(weight.?decay|wd)")
_NO_DECAY_GROUP = re.compile(r".*/no.?(weight.?decay|decay|wd)")
# What a rate is computed from, such as `base_lr` or `lr_scale`.
_RATE_SETTING = re.compile(
    rf"(?<![a-z])(base|init|initial|start|peak|max|min|end|final|warmup)[_ ]{_LR}"
    rf"|{_LR}[_ ](base|init|max|min|scale|mul|factor|decay|gamma|warmup|sched)|lrm"
)


def _plain(name: str) -> str:
    """The name in lower case, without the `(2)` of a name that a header repeats."""
    return re.sub(r" \(\d+\)$", "", name.strip().lower()[-_MAX_NAME_LENGTH:])


def metric(name: str) -> str:
    """The name in lower case, without the run's name, which Weights & Biases puts first."""
    return _plain(name).rpartition(" - ")[2]


def named(names: Iterable[str], wanted: str) -> list[str]:
    """The names that are `wanted`, exactly or else in another letter case."""
    alike = [name for name in names if name.strip().lower() == wanted.strip().lower()]
    return [wanted] if wanted in alike else alike


def of_schedule(names: Iterable[str], schedule: str) -> list[str]:
    """The names that are the schedule's, alone, after `train/`, or for one group of a record."""
    affixes = re.compile(r"^train/|(/optimizer\d+)?(/group\d+)?$")
    spellings = {schedule.lower(), "wd"} if schedule == "weight_decay" else {schedule.lower()}
    return [
        name for name in names if re.sub("[ -]", "_", affixes.sub("", metric(name))) in spellings
    ]


def steps(names: Collection[str]) -> list[list[str]]:
    """The names of steps, in groups that are equally likely, from the most likely."""
    return [[name for name in names if pattern.fullmatch(_plain(name))] for pattern in _STEPS]


def epochs(names: Iterable[str]) -> list[str]:
    """The names of epochs."""
    return [name for name in names if _EPOCHS.fullmatch(_plain(name))]


def is_counter(name: str) -> bool:
    """Whether it is a name of steps or of epochs."""
    return any(pattern.fullmatch(_plain(name)) for pattern in [*_STEPS, _EPOCHS])


def counts_epochs(step_name: str, value_name: str) -> bool:
    """Whether the steps are epochs. Keras's `epoch_` tags say so only by their prefix."""
    if re.search(r"epochs?$", _plain(step_name)):
        return True
    return value_name.startswith("epoch_")


def is_plain_rate(name: str) -> bool:
    """Whether it is a spelling of the one learning rate, and names no group."""
    return bool(_PLAIN_RATE.fullmatch(_plain(name)))


def is_evaluation(name: str) -> bool:
    """Whether it names something that is measured on held-out data."""
    return bool(_EVALUATION.search(metric(name)))


def rates(names: Collection[str], schedule: str) -> list[list[str]]:
    """The names that may hold a schedule's values, in groups from the most likely."""
    own_name = schedule.lower()
    if RATE.search(own_name):
        found = _rate_names(names)
    else:
        found = [name for name in names if own_name in metric(name)]
    likely: list[str] = named(names, schedule)
    by_epoch: list[str] = []
    unlikely: list[str] = []
    for name in found:
        if name in likely:
            continue
        if _RATE_SETTING.search(metric(name)) or is_evaluation(name):
            unlikely.append(name)
        elif _plain(name).startswith("epoch_"):  # Keras writes these beside any by step.
            by_epoch.append(name)
        else:
            likely.append(name)
    return [likely, by_epoch, unlikely]


def _rate_names(names: Collection[str]) -> list[str]:
    """Those that name a rate, and no other setting that is logged under a rate's name."""
    with_rate = [name for name in names if RATE.search(metric(name))]
    has_no_decay_group = any(_NO_DECAY_GROUP.fullmatch(_plain(name)) for name in with_rate)
    return [
        name
        for name in with_rate
        if not _OTHER_SETTING.search(metric(name))
        or (has_no_decay_group and _DECAYED_GROUP.fullmatch(_plain(name)))
    ]


def decays_or_groups(names: Collection[str]) -> list[str]:
    """Names such as `lr/wd` that are taken for a weight decay, but might be a group's rate."""
    unsure = [name for name in names if _DECAYED_GROUP.fullmatch(_plain(name))]
    taken = _rate_names(names)
    return [name for name in unsure if RATE.search(metric(name)) and name not in taken]


def missing(names: Collection[str], wanted: str | None, what: str, flag: str) -> ConfigError:
    """The error for a log that has no column for `what`, or none of the name that was asked for."""
    lacking = f"no column {brief(wanted)}" if wanted else f"no column for the {what}"
    hint = guess(wanted, names) if wanted else ""
    return ConfigError(f"has {lacking}: {hint}it has {brief(list(names))}. Name one with {flag}")


def several(names: list[str], what: str, flag: str) -> ConfigError:
    """The error for a log whose columns for `what` differ."""
    problem = f"has several columns that could be the {what}: {brief(names)}"
    return ConfigError(f"{problem}. Name one with {flag}")
