"""Refusals that command-line flags settle, and the search that finds all of them at once."""

import json
import re
import shlex
import warnings
from collections.abc import Callable, Mapping, Sequence

from lingsched.errors import UNKNOWN, ConfigError

FROM = "--from"
"""The key of an answer that names the tool. Any other key is the path of an override."""

_MAX_QUESTIONS = 30
# Values to try for an unknown one, to learn what would be asked next.
_STAND_INS = ("1000", "1000000", "0.5", "1", "null", "linear")

Answers = Mapping[str, str]


class Question(ConfigError):
    """A refusal that the flags in `answers` settle. `problem` says why, and what they mean."""

    def __init__(self, problem: str, path: str = "", answers: Answers | None = None) -> None:
        super().__init__(problem, path, answers=answers)

    @property
    def flags(self) -> list[str]:
        """The words to add to a command."""
        words = []
        for key, value in self.answers.items():
            words += [FROM, value] if key == FROM else ["--set", f"{key}={value}"]
        return words

    def __str__(self) -> str:
        # The flags come last, so that no full stop is pasted with them.
        return f"{super().__str__()}. To go on, add {shlex.join(self.flags)}"


class UnknownKeysQuestion(Question):
    """Asks whether keys that the reader does not know can be ignored."""


def override_path(key: Sequence[str]) -> str:
    """Returns the path with which `--set` reaches a key of the tool's file, whatever its name.

    >>> override_path(["optimizer", "lr"]), override_path(["lr.note"])
    ('source.optimizer.lr', 'source["lr.note"]')
    """
    path = "source"
    for name in key:
        quoted = json.dumps(name, ensure_ascii=not name.isprintable()).replace("=", r"\x3d")
        path += f".{name}" if re.fullmatch(r"\w+", name) else f"[{quoted}]"
    return path


def ask_all(first: Question, convert: Callable[[Answers], object]) -> ConfigError:
    """Returns one error for a question and all that would follow it.

    Args:
        first: What the conversion asked.
        convert: Converts the config again, with some answers added.
    """
    asked, given = [first], dict[str, str]()
    while len(asked) < _MAX_QUESTIONS:
        outcome, answers = _next_question(asked, given, convert)
        is_guess = UNKNOWN in (
            value for question in asked[:-1] for value in question.answers.values()
        )
        if isinstance(outcome, UnknownKeysQuestion) and FROM in given | answers:
            return ConfigError(
                f"Has keys of {(given | answers)[FROM]}, but also {outcome.path}, which is not "
                "one. So it is for a program that lingsched does not read",
                source=first.source,
            )
        if not isinstance(outcome, Question):
            # No answer leads past a refusal, unless an earlier guess has caused it.
            if outcome is not None and not is_guess:
                return outcome
            break
        asked.append(outcome)
        given |= answers
    for question in asked[1:]:
        question.source = ""
        first.problem += f". Also, {ConfigError.__str__(question)}"
        first.answers |= question.answers
    return first


def _next_question(
    asked: list[Question], given: Answers, convert: Callable[[Answers], object]
) -> tuple[ConfigError | None, dict[str, str]]:
    """Answers the last question. Returns the next, or a refusal that other answers meet too."""
    known = {key for question in asked for key in question.answers}
    is_concrete = UNKNOWN not in asked[-1].answers.values()
    refusals = set()
    for stand_in in _STAND_INS:
        answers = {k: stand_in if v == UNKNOWN else v for k, v in asked[-1].answers.items()}
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                convert({**given, **answers})
        except Question as question:
            if not known >= question.answers.keys():
                return question, answers
        except ConfigError as error:
            if is_concrete or str(error) in refusals:
                return error, answers
            refusals.add(str(error))
        else:
            break
    return None, {}
