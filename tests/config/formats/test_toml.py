"""Detecting TOML, and parsing it within the limits."""

import time

import pytest

from lingsched import limits
from lingsched.config.loading import parse_or_decode
from lingsched.errors import ConfigError
from lingsched.plan.file_format.unresolved import Unreadable


def parse_if_toml(text, file):
    parsed = parse_or_decode(text.encode(), file)
    return parsed if getattr(parsed, "syntax", None) == "toml" else None


@pytest.mark.parametrize(
    "text",
    [
        "[a]\nb = 1",
        "# Note\n\n  [ a ]  # Note\n  b=1\n",
        "[empty]\n[a]\n'b' = 1",
        "a.b = 1",
        "c=2\n[a]\nb=1",
    ],
)
def test_toml_is_detected(text):
    document = parse_if_toml(text, "f")
    assert document.syntax == "toml"
    assert document.data["a"] == {"b": 1}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "a: b = 1",
        '{"a": "b = 1"}',
        "[a]",
        '[1,\n"a = 2"]',
        "notes: |\n  [a]\n  b = 1",
        "train.learning_rate : 0.1\ncls : type/lingvo/Model",
        "LR=3e-4\nSTEPS=100",
        "LR=3e-4\ncat > job.toml <<END\n[a]\nb = 1\nEND",
        "[ -d out ]\nLR=1",
        "#!/bin/sh\n[a]\nb = 1",
    ],
)
def test_other_syntaxes_are_not_taken_for_toml(text):
    assert parse_if_toml(text, "f") is None


def test_keys_have_their_lines():
    text = '[a]\nnote = """\nlr = 1\n[b]\n"""\nurl = "#" # it\'s\nlr = 2\n[c . d]\ne.f = 3'
    lines = parse_if_toml(text, "f").sources
    assert lines["a.lr"] == "f:7"
    assert lines["c.d.e.f"] == "f:9"
    assert "b" not in lines


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("[a]\nb = 1\nc = cosine\nd = 2", 3),
        ("[a]\nb = 1\nb = 2\n", 3),
        ("[a]\nb = [1,\n", 2),
        ("\n[a\nb = 1", 2),
        ("[a]\nb: 1\nc = 1", 2),
    ],
)
def test_a_syntax_error_has_its_line(text, line):
    with pytest.raises(ConfigError, match=f"^f:{line}: .*not valid TOML"):
        parse_if_toml(text, "f")


def test_dates_and_huge_integers_become_plain_data():
    data = parse_if_toml(f"day = 2025-01-02\nhuge = 0x{'f' * 9000}", "f").data
    assert data["day"] == "2025-01-02"
    assert isinstance(data["huge"], Unreadable)


def test_dots_and_brackets_in_strings_are_not_nesting():
    assert parse_if_toml(f"a = '{'[.' * 500}' # {'{.' * 500}", "f").data == {"a": "[." * 500}


HUGE = {
    "size": lambda: "a = '" + "x" * limits.CONFIG_BYTES + "'",
    "list": lambda: "a = [" + "1," * (limits.PARTS + 1) + "]",
    "brackets": lambda: "a = " + "[" * 100_000,
    "inline tables": lambda: "a = " + "{a = " * 100_000,
    "dotted key": lambda: "a." * 150_000 + "a = 1",
    "header": lambda: "[" + '"a".' * 150_000 + "a]\nb = 1",
    "header and key": lambda: "[" + "a." * 40 + "a]\n" + "a." * 40 + "a = 1",
    "many tables": lambda: "".join(f"k{n}{'.a' * 60} = 1\n" for n in range(10_000)),
    "digits": lambda: "a = " + "9" * 100_000,
    "open strings": lambda: "a = " + '"\\' * 200_000,
}


@pytest.mark.parametrize("name", HUGE)
def test_input_over_the_limits_is_rejected_quickly(name):
    text = HUGE[name]()
    start = time.process_time()
    with pytest.raises(ConfigError):
        parse_if_toml(text, "f")
    assert time.process_time() - start < 2
