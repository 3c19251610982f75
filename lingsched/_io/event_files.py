"""Reads every scalar from TensorBoard's event files, also while they are being written."""

import functools
import importlib
import struct
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from lingsched._io.storage import Tail
from lingsched.errors import import_extra

PATTERN = "*tfevents*"
_PIECE = 2**22

# By TensorFlow's DataType: the struct code, and the field that holds an unpacked value.
_TENSOR_TYPES = {
    1: ("f", "float_val"),
    2: ("d", "double_val"),
    3: ("i", "int_val"),
    9: ("q", "int64_val"),
}
_HALF, _BFLOAT16 = 19, 14


class EventFile:
    """Follows one event file. It is read piece by piece, since images can make it gigabytes."""

    def __init__(self, path: str, progress: Callable[[float], None] = lambda _: None) -> None:
        self._tail, self._progress = Tail(path), progress

    def poll(self) -> tuple[bool, Iterator[tuple[str, int, float]]]:
        """Whether to forget the earlier points, and the new `(tag, step, value)` ones."""
        restarted, data = self._tail.poll(_PIECE)
        return restarted, (point for record in self._records(data) for point in self._in(record))

    def _records(self, data: bytes) -> Iterator[bytes]:
        """A record is its length (8 bytes), a checksum (4), the event, and another checksum (4)."""
        while data:
            self._progress(self._tail.share)
            at = 0
            while at + (size := 16 + int.from_bytes(data[at : at + 8], "little")) <= len(data):
                yield data[at + 12 : at + size - 4]
                at += size
            self._tail.consume(data[:at])
            data = self._tail.more(size, max(size, _PIECE))

    def _in(self, record: bytes) -> Iterator[tuple[str, int, float]]:
        event, decode_error = _protos()
        try:
            parsed = event.FromString(record)
        except decode_error:
            warnings.warn(f"{self._tail.path}: a damaged record is skipped", stacklevel=2)
            return
        for value in parsed.summary.value:
            if (number := _scalar(value)) is not None:
                yield value.tag, parsed.step, number


@functools.cache
def _protos() -> tuple[Any, type[Exception]]:
    if sys.modules.get("tensorflow"):
        event = sys.modules["tensorflow"].compat.v1.Event
    else:
        event = import_extra("tensorboard.compat.proto.event_pb2", "logs").Event
    return event, importlib.import_module("google.protobuf.message").DecodeError


def _scalar(value: Any) -> float | None:
    """TensorFlow 1 and PyTorch write a `simple_value`, and TensorFlow 2 a tensor."""
    if value.HasField("simple_value"):
        return float(value.simple_value)
    tensor = value.tensor
    if any(dimension.size != 1 for dimension in tensor.tensor_shape.dim):
        return None
    if tensor.dtype in (_HALF, _BFLOAT16):
        bits = tensor.tensor_content or struct.pack("<H", (tensor.half_val or [0])[0])
        packed = ("<e", bits) if tensor.dtype == _HALF else ("<f", b"\0\0" + bits)
        return float(struct.unpack(*packed)[0])
    if tensor.dtype not in _TENSOR_TYPES:
        return None
    code, field = _TENSOR_TYPES[tensor.dtype]
    if len(tensor.tensor_content) == struct.calcsize(code):
        return float(struct.unpack("<" + code, tensor.tensor_content)[0])
    return float((getattr(tensor, field) or [0])[0])
