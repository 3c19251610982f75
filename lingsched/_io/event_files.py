"""Reads every scalar from TensorBoard's event files, also while they are being written."""

import functools
import importlib
import struct
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from lingsched._io.tail import Tail
from lingsched.errors import import_extra

PATTERN = "*tfevents*"

Point = tuple[str, int, float]
"""A tag, a step and a value."""

# Images can make a file gigabytes long, so only this much is read at once.
_PIECE_BYTES = 4 * 2**20

# A record is the length of an event, a checksum of that, the event, and a checksum of the event.
_LENGTH_BYTES = 8
_CHECKSUM_BYTES = 4
_HEADER_BYTES = _LENGTH_BYTES + _CHECKSUM_BYTES


class _Layout(NamedTuple):
    """How a tensor holds a number: packed in `tensor_content`, or else in a list of its own."""

    struct_format: str
    list_field: str


# The numbers are those of TensorFlow's `DataType`.
_LAYOUTS = {
    1: _Layout("<f", "float_val"),
    2: _Layout("<d", "double_val"),
    3: _Layout("<i", "int_val"),
    9: _Layout("<q", "int64_val"),
}
_BFLOAT16 = 14
_FLOAT16 = 19


class EventFile:
    """Follows one event file.

    TensorBoard's own loader would not do: it keeps its offset in a file that has been replaced.

    Args:
        path: A path or URL.
        progress: Is told the share of the file that has been read, before each piece.
    """

    def __init__(self, path: str, progress: Callable[[float], None] = lambda _: None) -> None:
        self._tail = Tail(path)
        self._progress = progress

    def poll(self) -> tuple[bool, Iterator[Point]]:
        """Whether to forget the earlier points, and the new ones, which are read on demand."""
        restarted, data = self._tail.poll(_PIECE_BYTES)
        return restarted, self._points(data)

    def _points(self, data: bytes) -> Iterator[Point]:
        for serialized in self._serialized_events(data):
            event_class, decode_error = _protos()
            try:
                event = event_class.FromString(serialized)
            except decode_error:
                warnings.warn(f"{self._tail.path}: a damaged record is skipped", stacklevel=2)
                continue
            for value in event.summary.value:
                number = _scalar(value)
                if number is not None:
                    yield value.tag, event.step, number

    def _serialized_events(self, data: bytes) -> Iterator[bytes]:
        """The event in each whole record, in the piece `data` and then in the rest of the file."""
        while data:
            self._progress(self._tail.share)
            start = 0
            size = _record_size(data, start)
            while start + size <= len(data):
                yield data[start + _HEADER_BYTES : start + size - _CHECKSUM_BYTES]
                start += size
                size = _record_size(data, start)
            self._tail.consume(data[:start])
            # The next piece must hold the record that this one cut off, however large that is.
            data = self._tail.more(least=size, most=max(size, _PIECE_BYTES))


def _record_size(data: bytes, start: int) -> int:
    """The size of the record at `start`. If `data` cuts its length off, the least it can be."""
    length = int.from_bytes(data[start : start + _LENGTH_BYTES], "little")
    return _HEADER_BYTES + length + _CHECKSUM_BYTES


@functools.cache
def _protos() -> tuple[Any, type[Exception]]:
    """The `Event` message class, and the error that parsing one raises."""
    # A program that has loaded TensorFlow need not install TensorBoard.
    tf = sys.modules.get("tensorflow")
    if tf is not None:
        event_class = tf.compat.v1.Event
    else:
        event_class = import_extra("tensorboard.compat.proto.event_pb2", "logs").Event
    return event_class, importlib.import_module("google.protobuf.message").DecodeError


def _scalar(value: Any) -> float | None:
    """The number in a summary's value, or None if it holds something else."""
    # TensorFlow 1 and PyTorch write a `simple_value`, and TensorFlow 2 a tensor.
    if value.HasField("simple_value"):
        return float(value.simple_value)
    tensor = value.tensor
    if any(dimension.size != 1 for dimension in tensor.tensor_shape.dim):
        return None
    if tensor.dtype in (_FLOAT16, _BFLOAT16):
        return _sixteen_bit_float(tensor)
    if tensor.dtype not in _LAYOUTS:
        return None
    layout = _LAYOUTS[tensor.dtype]
    if len(tensor.tensor_content) == struct.calcsize(layout.struct_format):
        return _unpack(layout.struct_format, tensor.tensor_content)
    return float(_first_or_zero(getattr(tensor, layout.list_field)))


def _sixteen_bit_float(tensor: Any) -> float:
    # `half_val` holds the bits of either type, as an integer.
    bits = tensor.tensor_content or struct.pack("<H", _first_or_zero(tensor.half_val))
    if tensor.dtype == _FLOAT16:
        return _unpack("<e", bits)
    # A bfloat16 is the upper half of a float32.
    return _unpack("<f", b"\0\0" + bits)


def _first_or_zero(numbers: Sequence[float]) -> float:
    """A tensor of zeros may list no values."""
    return numbers[0] if numbers else 0


def _unpack(struct_format: str, packed: bytes) -> float:
    [number] = struct.unpack(struct_format, packed)
    return float(number)
