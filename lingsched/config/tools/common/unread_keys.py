"""Finds the keys that a reader did not read, and refuses any that may affect the learning rate."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from lingsched.config.tools.common.questions import Question, UnknownKeysQuestion, override_path
from lingsched.config.tools.common.source import KeyPath, ReadReport, Source
from lingsched.errors import ConfigError, closest
from lingsched.plan.file_format.loading import is_plan
from lingsched.plan.file_format.unresolved import Unreadable

CONFIG_FILE_KEY = "config"
"""The key under which a launch script's config file appears, whatever flag the script used.

Its value is an `Unreadable`.
"""

_MAX_KEYS_SHOWN = 8

# The short patterns match only whole words: `lr` is also in `lrelu`, and `cycle` in `recycle`.
_LR_WORDS = re.compile(
    r"learning ?rate|warm ?up|sched|anneal|cool ?down|milestone|plateau|decay"
    r"|\b(lr[s0f]?|[bm]lr|(min|max|base|init)lr|wsd|cosine|cycles?|restarts?|noam)\b"
)
_OTHER_DECAYS = re.compile(r"\b(weight|ema|l2|moving average) ?decay")
# At the top level, these set the run's length or a step decay, or include another file.
_OTHER_SCHEDULE_KEYS = re.compile(
    r"((num|n|max|total)_)?(train_|training_)?(epochs|steps|iters|iterations|updates)"
    r"|step_size|defaults|_base_|_target_|extends|deepspeed_config(_file)?"
)
# The Trainer needs only one of these, and so may leave the other unread.
_TRAINER_LENGTH_KEYS = ("max_steps", "num_train_epochs")
_WORD_BREAK = re.compile(r"[^A-Za-z0-9]+|(?<=[a-z])(?=[A-Z])")
# `warmup_step` and `warmup_steps` are above this similarity. `eval_steps` and `max_steps` are not.
_TYPO_SIMILARITY = 0.9


def may_affect_lr(name: str) -> bool:
    """Whether the name of a key suggests that it changes the learning rate.

    >>> [may_affect_lr(name) for name in ("min_lr", "decay_method", "weight_decay", "lora_r")]
    [True, True, False, False]
    """
    words = _WORD_BREAK.sub(" ", name).lower()
    return bool(_LR_WORDS.search(_OTHER_DECAYS.sub("", words)))


def lr_related_keys(data: Any) -> list[str]:
    """Returns the paths of all keys in a config that may affect the learning rate."""
    return [".".join(key) for key in _unread_keys(data, (), ReadReport()) if _is_lr_related(key)]


def format_list(paths: list[str]) -> str:
    """Formats the first few paths for a message."""
    more = len(paths) - _MAX_KEYS_SHOWN
    return ", ".join(paths[:_MAX_KEYS_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def refuse_unread(data: Any, report: ReadReport, schedule_keys: set[KeyPath], tool: str) -> None:
    """Raises for an unread key that may affect the learning rate, or that looks like a typo.

    Args:
        data: The config.
        report: What the reader looked up and ignored.
        schedule_keys: The keys that the reader looked up for the learning rate and the run.
        tool: The name of the tool.
    """
    unread = list(_unread_keys(data, (), report))
    # An override cannot reach into a list's entry, so it removes the whole list.
    lr_related = dict.fromkeys(_up_to_list(key) for key in unread if _is_lr_related(key))
    if lr_related:
        first, *others = (".".join(key) for key in lr_related)
        also = f" (nor {format_list(others)})" if others else ""
        raise UnknownKeysQuestion(
            f"may affect the learning rate, and lingsched's reader for {tool} does not know "
            f"it{also}. If the file is from another tool, name that with --from. "
            "Otherwise null says that it does not affect the rate",
            first,
            dict.fromkeys(map(override_path, lr_related), "null"),
        )
    for key in unread:
        likely = closest_key(key, schedule_keys)
        if likely is not None:
            problem = f"is not a key of {tool} that lingsched knows: did you mean {likely}? "
            raise Question(
                f"{problem}If not, null ignores it", ".".join(key), {override_path(key): "null"}
            )


def _up_to_list(key: KeyPath) -> KeyPath:
    for index, name in enumerate(key):
        if match := re.fullmatch(r"(.*)\[\d+\]", name, re.DOTALL):
            return (*key[:index], match[1])
    return key


def refuse_unread_config_file(source: Source) -> None:
    """Refuses a launch script that takes some of its arguments from a config file.

    A plain file name is allowed: timm saves one with arguments that already include its values.
    """
    file = source.peek(CONFIG_FILE_KEY)
    if isinstance(file, Unreadable) and file.answers:
        source.find(CONFIG_FILE_KEY, Any)  # Asks which of several commands is meant.
    if isinstance(file, Unreadable):
        raise source.error(
            CONFIG_FILE_KEY,
            f"may hold more of the arguments, and is not read ({file.cause}). Give lingsched that "
            "file instead, and each of the script's flags as an override of source.FLAG. "
            f"If the file does not affect the rate, --set source.{CONFIG_FILE_KEY}=null says so",
        )


def refuse_truncated_dump(source: Source, first_keys: list[str]) -> None:
    """Refuses saved arguments, in alphabetical order, that end before the warm-up's keys do.

    Args:
        source: The config.
        first_keys: Some early keys, in order, that every dump has and people seldom write.
    """
    names = list(source.peek())
    if [name for name in names if name in first_keys] == first_keys and "weight_decay" not in names:
        raise ConfigError(
            f"Seems to be saved arguments that are cut off after {names[-1]}. Copy the whole file"
        )


def closest_key(
    key: KeyPath, looked_up: set[KeyPath], similarity: float = _TYPO_SIMILARITY
) -> str | None:
    """Returns the path of the most similar key in `looked_up` within the same section, or None."""
    *section, name = key
    siblings = sorted(other[-1] for other in looked_up if other and list(other[:-1]) == section)
    likely = closest(name, siblings, similarity)
    return None if likely is None else ".".join([*section, likely])


def was_read(key: KeyPath, report: ReadReport) -> bool:
    """Whether the reader has looked up this key, a section around it, or a key inside it."""
    return any(key[: len(looked_up)] == looked_up[: len(key)] for looked_up in report.looked_up)


def _is_lr_related(key: KeyPath) -> bool:
    top = key[0].partition("[")[0]
    if _OTHER_SCHEDULE_KEYS.fullmatch(top) and top not in _TRAINER_LENGTH_KEYS:
        return True
    return any(may_affect_lr(name) for name in key)


def _unread_keys(value: Any, key: KeyPath, report: ReadReport) -> Iterator[KeyPath]:
    """Yields the non-empty leaves at or under `key` that were neither read nor ignored."""
    path = ".".join(key)
    if key in report.looked_up or any(fnmatchcase(path, each) for each in report.ignored):
        return
    if isinstance(value, dict):
        if key and is_plan(value):
            return
        for name, item in value.items():
            yield from _unread_keys(item, (*key, str(name)), report)
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        *section, name = key
        for index, item in enumerate(value):
            yield from _unread_keys(item, (*section, f"{name}[{index}]"), report)
    elif value not in (None, "", []):
        yield key
