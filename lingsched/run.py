"""The facts of a run, and the types of the fields that count its steps."""

from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from lingsched import limits
from lingsched.errors import InvalidValueError
from lingsched.hyperparams import TypedParams, checking, field
from lingsched.hyperparams.fields import Kind


def _steps(value: Any) -> float:
    number: float = checking.conform(value, float, from_file=True)
    if number != number:
        raise InvalidValueError("a number of steps", value)
    # People write inf or sys.maxsize for "never".
    number = max(-limits.LAST_STEP, min(number, limits.LAST_STEP))
    return int(number) if number % 1 == 0 else number


if TYPE_CHECKING:
    Steps: TypeAlias = float
    Period: TypeAlias = float
else:
    Steps = Annotated[float, Kind("steps", _steps)]
    Period = Annotated[float, Kind("period", _steps)]


class Run:
    """How long a run is."""

    class Params(TypedParams):
        length: Steps | None = field(
            None, gt=0, lt=limits.LAST_STEP, doc="The number of optimizer updates."
        )

    def __init__(self, **fields: Any) -> None:
        self.params = self.Params().Set(**fields)
        checking.check(self.params)
        length = self.params.length
        self.total_steps = None if length is None else int(-(-length // 1))
