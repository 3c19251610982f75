"""Follows the advice of every refusal that a test in this folder provokes, in a real shell."""

import re
import subprocess
import warnings

import pytest

from lingsched.config import other_tools
from lingsched.config.tools.common.questions import Question
from lingsched.plan.file_format import overrides

# What a user might put for `...`, by the first pattern that is found in the override's path.
VALUES = {
    "deepspeed$": "null",
    "base_config$": "base.yml",
    "load_path$": "step1",
    "warmup_style$": "linear",
    "wsd_decay": "2",
    "(style|type|scheduler)$": "cosine",
    "min_lr$|lr_min$|fraction$|_ratio$": "0.0",
    "lr$|learning_rate$|decay$": "0.5",
    "warmup": "2",
    "length$|total_num_steps$|iters$|samples$|tokens$|max_steps$": "1000000",
    "": "8",
}


def words_in_a_shell(text):
    done = subprocess.run(["sh", "-c", f"printf '%s\\0' {text}"], capture_output=True, check=True)
    return done.stdout.decode().split("\0")[:-1]


def filled_in(override):
    path, _, value = override.partition("=")
    if value == "...":
        value = next(each for pattern, each in VALUES.items() if re.search(pattern, path))
    return f"{path}={value}"


@pytest.fixture(autouse=True)
def every_question_is_settled_by_its_flags(monkeypatch):
    load = other_tools.load

    def load_and_follow_advice(document, edits, tool):
        try:
            return load(document, edits, tool)
        except Question as question:
            words = words_in_a_shell(str(question).rpartition("To go on, add ")[2])
            pairs = list(zip(words[::2], words[1::2], strict=True))
            more = overrides.parse([filled_in(value) for flag, value in pairs if flag == "--set"])
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    load(document, edits + more, dict(pairs).get("--from", tool)).Instantiate()
            except ValueError as error:
                pytest.fail(f"{question}\nled to\n{error}")
            raise

    monkeypatch.setattr(other_tools, "load", load_and_follow_advice)
