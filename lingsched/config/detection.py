"""Detects a config's syntax from its content. What matches nothing here is parsed as YAML.

These checks are separate from the parsers in `formats/`, so that loading a plan imports none.
"""

import re

from lingsched import limits
from lingsched.config.tool_names import OWN_COMMANDS

ZIP_MAGIC = b"PK\x03\x04"
_PICKLE_START = re.compile(rb"\x80[\x02-\x05]")

_STATEMENT = re.compile(r"^[ \t]*([^\s#].*)", re.MULTILINE)  # A line that is not a comment.

_TOML_NAME = r"""(?:[\w-]+|"[^"\n]*"|'[^'\n]*')"""
_TOML_KEY = rf"{_TOML_NAME}(?:[ \t]*\.[ \t]*{_TOML_NAME})*"
TOML_HEADER = re.compile(rf"\[\[?[ \t]*(?P<key>{_TOML_KEY})[ \t]*\]\]?[ \t]*(#.*)?$")
TOML_ASSIGNMENT = re.compile(rf"(?P<key>{_TOML_KEY})(?P<space>[ \t]*)=")
_TOML_MULTILINE_QUOTE = re.compile("\"\"\"|'''")

_SHEBANG = re.compile(r"\s*#[ !]{1,3}/.{0,80}\b(ba|da|z|k)?sh\b")
# First lines of YAML, Params text, TOML and JSON that no script has.
_DATA_START = re.compile(
    r"""[^\s$]+[ \t]*:(\s|$)|[\w."'-]+[ \t]+=|\[\S+\]\s*(#|$)|---|- |\{\s*["']"""
)
# First lines that either data or a script may have.
_AMBIGUOUS_START = re.compile(r"""[-\[{"'%?&!|>]|[^="'$]+:(\s|$)""")
_SHELL_LINE = re.compile(
    r"^[ \t]*(\w+=[^\s\"'\[{]*[ \t]+){0,9}(\w+\+?=[($`]|[\w./-]*"
    r"\b(export|source|python[\d.]*|torchrun|deepspeed|accelerate|[sm]\w*run|bash|sbatch|"
    + "|".join(OWN_COMMANDS)
    + r")[ \t]+[^\s=:])"
    r"|^[ \t]*--\w.*\\$",
    re.MULTILINE,
)
_MAX_LINES_SEARCHED = 2000
_MAX_CHARACTERS_SEARCHED = 200  # Of each line.

_CLASS_LINE = re.compile(r"^(?P<indent>[ \t]*)(\S+\.)?cls[ \t]*:[ \t]*type/", re.MULTILINE)
_TOP_LEVEL_SCHEDULES_KEY = re.compile(r"^schedules[ \t]*:[ \t]*(#.*)?$", re.MULTILINE)
_NESTED_SCHEDULES_KEY = re.compile(r"^[ \t][ \t-]*schedules:", re.MULTILINE)


def is_pickle(content: bytes) -> bool:
    """Whether a file begins like a pickle, or like the zip that `torch.save` puts one in."""
    return content.startswith(ZIP_MAGIC) or bool(_PICKLE_START.match(content))


def is_toml(text: str) -> bool:
    r"""Whether text is clearly meant as TOML, even if it is malformed.

    >>> is_toml("[optimizer]\nlr = 3e-4"), is_toml("LR=3e-4\npython train.py")
    (True, False)
    """
    if text.startswith("#!"):
        return False
    has_header = False
    statements = (match[1] for match in _STATEMENT.finditer(text, 0, limits.CONFIG_BYTES))
    for statement in statements:
        # A header alone proves nothing: `[a]` is also a list in YAML.
        if TOML_HEADER.match(statement):
            has_header = True
            continue
        # A shell allows no space before `=`.
        if assignment := TOML_ASSIGNMENT.match(statement):
            return has_header or bool(assignment["space"])
        if not has_header and not re.match(r"\[\w", statement):
            return False
        # This may be a syntax error before the first key. The next statement decides.
        assignment = TOML_ASSIGNMENT.match(next(statements, ""))
        return bool(assignment and assignment["space"])
    return False


def may_be_toml(text: str) -> bool:
    """Whether text begins like `lr=3e-4`, as both TOML and a shell script can."""
    return not text.startswith("#!") and bool(TOML_ASSIGNMENT.match(_first_statement(text)))


def is_script(text: str) -> bool:
    r"""Whether text is clearly a shell script.

    >>> is_script("LR=1e-4\ntorchrun train.py --lr $LR"), is_script("LR=1e-4")
    (True, False)
    """
    first = _first_statement(text)[:_MAX_CHARACTERS_SEARCHED]
    if not first or _DATA_START.match(first):
        return False
    if _SHEBANG.match(text):
        return True
    if _AMBIGUOUS_START.match(first):
        return False
    # TOML can also begin with `a=1`, and can contain a whole script in a multi-line string.
    start = _TOML_MULTILINE_QUOTE.split(text[: limits.CONFIG_BYTES], maxsplit=1)[0]
    lines = start.split("\n", _MAX_LINES_SEARCHED)[:_MAX_LINES_SEARCHED]
    return any(_SHELL_LINE.match(line[:_MAX_CHARACTERS_SEARCHED]) for line in lines)


def _first_statement(text: str) -> str:
    match = _STATEMENT.search(text, 0, limits.CONFIG_BYTES)
    return match[1] if match else ""


def is_params_text(text: str) -> bool:
    """Whether text looks like Lingvo's Params text, which has lines such as `cls : type/...`."""
    # No other syntax may be this large, and the patterns would be slow on it.
    if len(text) > limits.CONFIG_BYTES:
        return "type/" in text
    class_line = _CLASS_LINE.search(text)
    if class_line is None:
        return False
    # A YAML plan may also name a class in Lingvo's notation, but indented under `schedules:`.
    return not (class_line["indent"] and _TOP_LEVEL_SCHEDULES_KEY.search(text))


def may_have_nested_plan(text: str) -> bool:
    """Whether text has an indented `schedules:` key. This is far cheaper than parsing it."""
    return bool(_NESTED_SCHEDULES_KEY.search(text, 0, limits.CONFIG_BYTES))
