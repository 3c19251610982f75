"""The whole-number sums in `$((...))`, such as `300 * 10**9 / 2048`."""

import re
from collections.abc import Callable

from lingsched import limits

NAME = re.compile(r"(?<![\w#])[A-Za-z_]\w*", re.ASCII)

# A shell reads a number with a leading 0 as octal, which is left as unknown.
_NUMBER = re.compile(r"0|[1-9][0-9]{0,18}")
_TOKEN = re.compile(r"\w+|\*\*|\S")
_BINDING = {"+": 1, "-": 1, "*": 2, "/": 2, "%": 2, "**": 3}
_LONGEST = 1000


def value_of(expression: str) -> int | None:
    """What a shell makes of numbers, brackets and `+ - * / % **`. For anything else, None.

    >>> value_of("(1 - 8) / 2"), value_of("2 ** 3 ** 2"), value_of("1 > 2")
    (-3, 512, None)
    """
    if len(expression) > _LONGEST:
        return None
    tokens = ["", *reversed(_TOKEN.findall(expression))]
    try:
        number = _sum(tokens, binding=1, depth=0)
    except ArithmeticError:
        return None
    return number if tokens == [""] else None


def _sum(tokens: list[str], binding: int, depth: int) -> int:
    """Takes from the end of `tokens` all that is joined at least as tightly as `binding`."""
    number = _operand(tokens, depth + 1)
    while _BINDING.get(tokens[-1], 0) >= binding:
        sign = tokens.pop()
        # Only powers group from the right.
        right = _sum(tokens, min(_BINDING[sign] + 1, _BINDING["**"]), depth + 1)
        number = _OPERATIONS[sign](number, right)
        if abs(number) >= 2**63:
            raise OverflowError
    return number


def _operand(tokens: list[str], depth: int) -> int:
    token = tokens.pop()
    if depth > limits.NESTING:
        raise OverflowError
    if token == "-":
        return -_operand(tokens, depth + 1)
    if token == "(":
        number = _sum(tokens, 1, depth)
        if tokens.pop() == ")":
            return number
    if _NUMBER.fullmatch(token):
        return int(token)
    raise ArithmeticError


def _quotient(left: int, right: int) -> int:
    """Rounded towards 0."""
    size = abs(left) // abs(right)
    return size if (left < 0) == (right < 0) else -size


def _power(base: int, exponent: int) -> int:
    if not 0 <= exponent < 64:
        raise OverflowError
    return int(base**exponent)


_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "+": lambda left, right: left + right,
    "-": lambda left, right: left - right,
    "*": lambda left, right: left * right,
    "/": _quotient,
    "%": lambda left, right: left - right * _quotient(left, right),
    "**": _power,
}
