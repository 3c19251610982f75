"""The checksum of the records in TensorBoard's event files."""

import functools
import importlib
from collections.abc import Callable

_POLYNOMIAL = 0x82F63B78  # Castagnoli's, with its bits reversed.
_MASK = 0xA282EAD8
_ALL_BITS = 0xFFFFFFFF


def masked(data: bytes) -> int:
    """The CRC32C of `data`, rotated and with a constant added, as TensorFlow stores it."""
    crc = _implementation()(data)
    return ((crc >> 15 | crc << 17) + _MASK) & _ALL_BITS


@functools.cache
def _implementation() -> Callable[[bytes], int]:
    try:
        fast: Callable[[bytes], int] = importlib.import_module("google_crc32c").value
    except ImportError:
        # TensorFlow alone must be enough to read event files, and it does not expose its own.
        return _in_python
    return fast


def _in_python(data: bytes) -> int:
    table = _table()
    crc = _ALL_BITS
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    return crc ^ _ALL_BITS


@functools.cache
def _table() -> list[int]:
    """The remainder of each byte."""
    table = []
    for remainder in range(256):
        for _ in range(8):
            remainder = (remainder >> 1) ^ (_POLYNOMIAL * (remainder & 1))
        table.append(remainder)
    return table
