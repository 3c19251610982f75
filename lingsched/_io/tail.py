"""Follows a file that grows while it is read."""

import time

from lingsched._io.storage import TO_THE_END, Stat, store_for

# How much of the start, and of the end, of the consumed bytes is kept to compare the file with.
_HEAD_BYTES = 4 * 2**10
_END_BYTES = 64 * 2**10

# File systems take their time stamps from a coarse clock, which ticks at least this often.
_CLOCK_TICK_NS = 20_000_000


class Tail:
    """Returns the new bytes of a file, and detects when it is replaced, truncated or rewritten.

    A reader calls `poll`, and then `consume` with the part that makes whole records. The rest is
    returned again once the file has grown.

    A rewrite that leaves the file longer is detected by its first 4 KiB and the last 64 KiB read.

    Args:
        path: A path or URL.
        limit: The maximum file size in bytes, if there is one.
        start: The offset from which to read.

    Attributes:
        head: The first of the consumed bytes.
    """

    def __init__(self, path: str, limit: int | None = None, start: int = 0) -> None:
        self.path = path
        self._store = store_for(path)
        self._limit = limit
        self._start = start
        self.head = b""
        self._end = b""  # The last of the consumed bytes.
        self._consumed = 0
        self._stat: Stat | None = None  # As of the last poll.
        self._is_stat_reliable = False  # Whether an unchanged `Stat` means an unchanged file.

    def poll(self, max_bytes: int = TO_THE_END) -> tuple[bool, bytes]:
        """Checks the file for changes.

        Returns:
            Whether reading restarted from the beginning, so that earlier data must be discarded;
            and up to `max_bytes` bytes that are not yet consumed.

        Raises:
            OSError: The file is missing, cannot be read or is beyond the limit.
        """
        stat = self._store.stat(self.path)
        if stat == self._stat and self._is_stat_reliable:
            return False, b""
        if self._limit and stat.size > self._limit:
            raise OSError(f"it is larger than the limit of {self._limit // 2**20} MiB")
        # Before the read, since a write that comes during it must not be missed either.
        is_stat_reliable = _is_timestamp_settled(stat)
        data = self._read_appended(stat, max_bytes)
        restarted = data is None
        if data is None:
            data = self._store.read(self.path, self._start, max_bytes)
            self.head = b""
            self._end = b""
            self._consumed = self._start
        self._stat = stat
        self._is_stat_reliable = is_stat_reliable
        return restarted, data

    def _read_appended(self, stat: Stat, max_bytes: int) -> bytes | None:
        """Returns the bytes after the consumed ones, or None if the file was rewritten."""
        before = self._stat
        if before is None or stat.inode != before.inode or stat.size < self._consumed:
            return None
        end_offset = self._consumed - len(self._end)
        is_all_buffered = end_offset == self._start
        written_in_place = stat.modified != before.modified and stat.size == before.size
        if written_in_place and not is_all_buffered:
            return None
        # One read gives both the end of the consumed bytes, to compare, and the new ones.
        size = TO_THE_END if max_bytes == TO_THE_END else len(self._end) + max_bytes
        data = self._store.read(self.path, end_offset, size)
        if not data.startswith(self._end):
            return None
        if not is_all_buffered and (
            self._store.read(self.path, self._start, len(self.head)) != self.head
        ):
            return None
        return data[len(self._end) :]

    def read_more(self, min_bytes: int, max_bytes: int) -> bytes:
        """Returns the next unconsumed bytes, or none if `poll` saw fewer than `min_bytes`."""
        if self._stat is None or self._consumed + min_bytes > self._stat.size:
            return b""
        # If this read fails, the next `poll` must read again although the file has not changed.
        was_stat_reliable = self._is_stat_reliable
        self._is_stat_reliable = False
        data = self._store.read(self.path, self._consumed, max_bytes)
        self._is_stat_reliable = was_stat_reliable
        return data if len(data) >= min_bytes else b""

    def consume(self, data: bytes) -> None:
        """Marks `data`, a prefix of what `poll` or `read_more` returned, as read."""
        self.head += data[: _HEAD_BYTES - len(self.head)]
        self._end = (self._end + data[-_END_BYTES:])[-_END_BYTES:]
        self._consumed += len(data)

    @property
    def fraction_read(self) -> float:
        """How much of the file has been consumed, from 0 to 1."""
        if self._stat is None or self._consumed == 0:
            return 0.0
        # The file may have grown between its `stat` and the read.
        return self._consumed / max(self._stat.size, self._consumed)


def _is_timestamp_settled(stat: Stat) -> bool:
    """False just after a write: another in the same clock tick would get the same time stamp."""
    if not isinstance(stat.modified, int):
        return True
    return abs(time.time_ns() - stat.modified) > _CLOCK_TICK_NS
