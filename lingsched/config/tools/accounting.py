"""Finds the keys of a config that may bear on the rate, and that its reader has not understood."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from lingsched.config.tools.source import Account, Steps
from lingsched.errors import ConfigError, closest

_KEYS_SHOWN = 8

# The short ones count only as whole words: `lr` is also in `lrelu`, and `cycle` in `recycle`.
_ABOUT_THE_RATE = re.compile(
    r"learning ?rate|warm ?up|sched|anneal|cool ?down|milestone|plateau|decay"
    r"|\b(lr[s0f]?|[bm]lr|(min|max|base|init)lr|wsd|cosine|cycles?|restarts?|noam)\b"
)
_OTHER_DECAYS = re.compile(r"\b(weight|ema|l2|moving average) ?decay")
# At the top level, these give the run's length, a decay, or another file with further keys.
_BEAR_ON_IT_TOO = re.compile(
    r"((num|n|max|total)_)?(train_|training_)?(epochs|steps|iters|iterations|updates)"
    r"|step_size|defaults|_base_|_target_|extends|deepspeed_config(_file)?"
)
# The Trainer needs only one of these, and so may leave the other unread.
_THE_TRAINERS_LENGTHS = ("max_steps", "num_train_epochs")
_WORD_BREAK = re.compile(r"[^A-Za-z0-9]+|(?<=[a-z])(?=[A-Z])")
# As alike as `warmup_step` is to `warmup_steps`, and more than `eval_steps` is to `max_steps`.
_MISSPELT = 0.9


def may_bear_on_rate(name: str) -> bool:
    """Whether the name of a key suggests that it changes the learning rate.

    >>> [may_bear_on_rate(name) for name in ("min_lr", "decay_method", "weight_decay", "lora_r")]
    [True, True, False, False]
    """
    words = _WORD_BREAK.sub(" ", name).lower()
    return bool(_ABOUT_THE_RATE.search(_OTHER_DECAYS.sub("", words)))


def keys_about_the_rate(data: Any) -> list[str]:
    """The paths of all keys in a config that may bear on the rate."""
    return [".".join(steps) for steps in _unread(data, (), Account()) if _is_suspect(steps)]


def listed(paths: list[str]) -> str:
    """The first few paths, for a message."""
    more = len(paths) - _KEYS_SHOWN
    return ", ".join(paths[:_KEYS_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def refuse_unread(data: Any, account: Account, asked_for_rate: set[Steps], tool: str) -> None:
    """Raises for a key that was not read, and that may bear on the rate or is misspelt.

    Args:
        data: The config.
        account: What its reader did.
        asked_for_rate: The keys that the reader looked up for the rate and the run.
        tool: Whose config it is.
    """
    unread = list(_unread(data, (), account))
    suspects = [".".join(steps) for steps in unread if _is_suspect(steps)]
    if suspects:
        first, *others = dict.fromkeys(path.partition("[")[0] for path in suspects)
        also = f" (nor {listed(others)})" if others else ""
        raise ConfigError(
            f"may bear on the rate, and lingsched's reader for {tool} does not know it{also}. "
            f"If it has no bearing, add --set source.{first}=null. "
            "If the file is another tool's, name that with --from",
            first,
        )
    for steps in unread:
        likely = likely_meant(steps, asked_for_rate)
        if likely is not None:
            path = ".".join(steps)
            raise ConfigError(
                f"is no key of {tool} that lingsched knows: did you mean {likely}? "
                f"If not, add --set source.{path}=null",
                path,
            )


def likely_meant(steps: Steps, asked: set[Steps], similarity: float = _MISSPELT) -> str | None:
    """The path of the key in `asked`, in the same section, that `steps` may be a misspelling of."""
    *section, name = steps
    siblings = sorted(other[-1] for other in asked if other and list(other[:-1]) == section)
    likely = closest(name, siblings, similarity)
    return None if likely is None else ".".join([*section, likely])


def was_read(steps: Steps, account: Account) -> bool:
    """Whether the reader has looked up this key, a section around it, or a key inside it."""
    return any(steps[: len(asked)] == asked[: len(steps)] for asked in account.asked)


def _is_suspect(steps: Steps) -> bool:
    top = steps[0].partition("[")[0]
    if _BEAR_ON_IT_TOO.fullmatch(top) and top not in _THE_TRAINERS_LENGTHS:
        return True
    return any(may_bear_on_rate(name) for name in steps)


def _is_plan(section: dict[str, Any]) -> bool:
    """Whether it is a plan of our own, which the tool around it knows nothing of."""
    schedules = section.get("schedules")
    if not isinstance(schedules, dict):
        return False
    return any(isinstance(each, dict) and "cls" in each for each in schedules.values())


def _unread(value: Any, steps: Steps, account: Account) -> Iterator[Steps]:
    """The innermost keys at or under `steps` that have a value, and are not accounted for."""
    path = ".".join(steps)
    if steps in account.asked or any(fnmatchcase(path, each) for each in account.ignored):
        return
    if isinstance(value, dict):
        if steps and _is_plan(value):
            return
        for name, item in value.items():
            yield from _unread(item, (*steps, str(name)), account)
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        *section, name = steps
        for index, item in enumerate(value):
            yield from _unread(item, (*section, f"{name}[{index}]"), account)
    elif value not in (None, "", []):
        yield steps
