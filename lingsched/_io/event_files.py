"""Reads every scalar from TensorBoard's event files, also while they are being written."""

import functools
import importlib
import re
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
_CHUNK_BYTES = 4 * 2**20

# A record is the length of an event, a checksum of that, the event, and a checksum of the event.
_LENGTH_BYTES = 8
_CHECKSUM_BYTES = 4
_HEADER_BYTES = _LENGTH_BYTES + _CHECKSUM_BYTES

# A length that is above 0 and below 4 GiB, protobuf's bound, and room for its checksum.
_CANDIDATE_HEADER = re.compile(rb"(?=(?!\0{4}).{4}\0{4}.{4})", re.DOTALL)

_CRC_MASK_DELTA = 0xA282EAD8
_SESSION_START = 1  # `SessionLog.START`.


class _TensorLayout(NamedTuple):
    """How a tensor holds a number: packed in `tensor_content`, or else in a list of its own."""

    struct_format: str
    list_field: str


# The numbers are those of TensorFlow's `DataType`.
_TENSOR_LAYOUTS = {
    1: _TensorLayout("<f", "float_val"),
    2: _TensorLayout("<d", "double_val"),
    3: _TensorLayout("<i", "int_val"),
    9: _TensorLayout("<q", "int64_val"),
}
_BFLOAT16 = 14
_FLOAT16 = 19


class EventFile:
    """Follows one event file.

    TensorBoard's own loader keeps its offset in a file that has been replaced, and stops at the
    first corrupt record. This reader continues at the next intact record.

    Args:
        path: A path or URL.
        progress: Called with the fraction of the file that has been read, before each chunk.
        on_restart: Called with the step of each `SessionLog.START`, in order with the points.
            PyTorch's `purge_step` writes one.
        on_damage: Called with the start offset of each damaged range. The default warns.
    """

    def __init__(
        self,
        path: str,
        progress: Callable[[float], None] = lambda _: None,
        *,
        on_restart: Callable[[int], None] | None = None,
        on_damage: Callable[[int], None] | None = None,
    ) -> None:
        self._tail = Tail(path)
        self._progress = progress
        self._on_restart = on_restart
        self._on_damage = on_damage
        self._offset = 0  # Of the first byte that is not consumed.
        self._is_resyncing = False

    def poll(self) -> tuple[bool, Iterator[Point]]:
        """Returns whether to discard the earlier points, and a lazy iterator of the new ones."""
        restarted, data = self._tail.poll(_CHUNK_BYTES)
        if restarted:
            self._offset = 0
            self._is_resyncing = False
        return restarted, self._points(data)

    @property
    def ends_in_mid_record(self) -> bool:
        """Whether bytes were left over when all the points had been read."""
        return self._offset > 0 and self._tail.fraction_read < 1 and not self._is_resyncing

    def _points(self, data: bytes) -> Iterator[Point]:
        for event in self._events(data):
            values = event.summary.value
            if not values and self._on_restart and event.session_log.status == _SESSION_START:
                self._on_restart(event.step)
            for value in values:
                number = _scalar(value)
                if number is not None:
                    yield value.tag, event.step, number

    def _events(self, data: bytes) -> Iterator[Any]:
        """The event in each intact record, in the chunk `data` and then in the rest of the file."""
        while data:
            self._progress(self._tail.fraction_read)
            start = 0
            needed = _HEADER_BYTES
            while start + _HEADER_BYTES <= len(data):
                size = _record_size(data[start : start + _HEADER_BYTES])
                if size is not None and start + size > len(data):
                    needed = size
                    break
                event = None if size is None else _parse_event(data, start, size)
                if size is None or event is None:
                    self._report_damage(self._offset + start)
                    start = _next_header(data, start + 1)
                    continue
                self._is_resyncing = False
                yield event
                start += size
            self._tail.consume(data[:start])
            self._offset += start
            # The next chunk must hold the record that this one cut off, however large that is.
            data = self._tail.read_more(min_bytes=needed, max_bytes=max(needed, _CHUNK_BYTES))

    def _report_damage(self, offset: int) -> None:
        if self._is_resyncing:
            return
        self._is_resyncing = True
        if self._on_damage:
            self._on_damage(offset)
        else:
            message = f"{self._tail.path}: a damaged record is skipped, at byte {offset:,}"
            warnings.warn(message, stacklevel=2)


def masked_crc32c(data: bytes) -> int:
    """Returns the CRC32C of `data`, rotated and with a constant added, as TensorFlow stores it."""
    import google_crc32c  # Imported lazily, to keep `import lingsched` fast.

    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + _CRC_MASK_DELTA) & 0xFFFFFFFF


# A file's records have few different lengths.
@functools.lru_cache(maxsize=1024)
def _record_size(header: bytes) -> int | None:
    """The size of the record that begins with `header`, or None if its checksum is wrong."""
    length, checksum = struct.unpack("<QI", header)
    if masked_crc32c(header[:_LENGTH_BYTES]) != checksum:
        return None
    return _HEADER_BYTES + int(length) + _CHECKSUM_BYTES


def _next_header(data: bytes, start: int) -> int:
    """The offset of the next intact header, or else of the last bytes, which may begin one."""
    for match in _CANDIDATE_HEADER.finditer(data, start):
        if _record_size(data[match.start() : match.start() + _HEADER_BYTES]) is not None:
            return match.start()
    return max(start, len(data) - _HEADER_BYTES + 1)


def _parse_event(data: bytes, start: int, size: int) -> Any | None:
    """The event in the record at `start`, or None if it is damaged."""
    end = start + size - _CHECKSUM_BYTES
    serialized = data[start + _HEADER_BYTES : end]
    event_class, decode_error = _protos()
    try:
        event = event_class.FromString(serialized)
    except decode_error:
        return None
    [checksum] = struct.unpack_from("<I", data, end)
    return event if masked_crc32c(serialized) == checksum else None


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
        return _decode_half(tensor)
    if tensor.dtype not in _TENSOR_LAYOUTS:
        return None
    layout = _TENSOR_LAYOUTS[tensor.dtype]
    if len(tensor.tensor_content) == struct.calcsize(layout.struct_format):
        return _unpack(layout.struct_format, tensor.tensor_content)
    return float(_first_or_zero(getattr(tensor, layout.list_field)))


def _decode_half(tensor: Any) -> float:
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
