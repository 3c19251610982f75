"""The kinds of argument that count steps, epochs or cycles."""

from typing import Annotated, Any

from lingsched.errors import InvalidValueError
from lingsched.hyperparams import checking
from lingsched.hyperparams.fields import Kind

# Beyond this, the floats that tools count in no longer tell one whole number from the next.
_MOST = 2**53


def whole(least: int, most: int = _MOST) -> Kind:
    """A whole number within these bounds, for use with `Annotated`."""
    expected = f"a whole number from {least} to {most:,}"

    def conform(value: Any) -> int:
        number: int = checking.conform(value, int, from_file=True)
        if not least <= number <= most:
            raise InvalidValueError(expected, value)
        return number

    return Kind(expected, conform)


Whole = Annotated[int, whole(0)]
Size = Annotated[int, whole(1)]
WholeOrAuto = Annotated[int, whole(-1)]
"""A count that may be -1, to leave it to the tool."""
