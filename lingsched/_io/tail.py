"""Follows a file that grows while it is read."""

import time

from lingsched._io.storage import TO_THE_END, Stat, store_for

# How much of the start, and of the end, of the consumed bytes is kept to compare the file with.
_HEAD_BYTES = 4 * 2**10
_END_BYTES = 64 * 2**10

# File systems take their time stamps from a coarse clock, which ticks at least this often.
_CLOCK_TICK_NS = 20_000_000


class Tail:
    """Gives the new bytes of a file, and notices when it is replaced, shortened or rewritten.

    A reader calls `poll`, and then `consume` with the part that makes whole records. The rest is
    given again once the file has grown.

    A rewrite that leaves the file longer is noticed by its first 4 KiB and the last 64 KiB read.

    Args:
        path: A path or URL.
        limit: The most bytes that the file may have, if there is a limit.

    Attributes:
        head: The first of the consumed bytes.
    """

    def __init__(self, path: str, limit: int | None = None) -> None:
        self.path = path
        self._store = store_for(path)
        self._limit = limit
        self.head = b""
        self._end = b""  # The last of the consumed bytes.
        self._consumed = 0
        self._stat: Stat | None = None  # As of the last poll.
        self._trusts_stat = False  # Whether the same `Stat` again means that nothing is new.

    def poll(self, most: int = TO_THE_END) -> tuple[bool, bytes]:
        """Looks at the file.

        Returns:
            Whether reading starts over, so that all that was read before must be forgotten; and
            up to `most` bytes that are not yet consumed.

        Raises:
            OSError: The file is missing, cannot be read or is beyond the limit.
        """
        stat = self._store.stat(self.path)
        if stat == self._stat and self._trusts_stat:
            return False, b""
        if self._limit and stat.size > self._limit:
            raise OSError(f"it is larger than the limit of {self._limit // 2**20} MiB")
        # Before the read, since a write that comes during it must not be missed either.
        trusts_stat = _next_write_will_show(stat)
        data = self._read_on(stat, most)
        restarted = data is None
        if data is None:
            data = self._store.read(self.path, 0, most)
            self.head = b""
            self._end = b""
            self._consumed = 0
        self._stat = stat
        self._trusts_stat = trusts_stat
        return restarted, data

    def _read_on(self, stat: Stat, most: int) -> bytes | None:
        """The bytes after the consumed ones, or None if the file no longer begins with those."""
        before = self._stat
        if before is None or stat.identity != before.identity or stat.size < self._consumed:
            return None
        end_offset = self._consumed - len(self._end)
        remembers_all = end_offset == 0
        written_in_place = stat.modified != before.modified and stat.size == before.size
        if written_in_place and not remembers_all:
            return None
        # One read gives both the end of the consumed bytes, to compare, and the new ones.
        size = TO_THE_END if most == TO_THE_END else len(self._end) + most
        data = self._store.read(self.path, end_offset, size)
        if not data.startswith(self._end):
            return None
        if not remembers_all and self._store.read(self.path, 0, len(self.head)) != self.head:
            return None
        return data[len(self._end) :]

    def more(self, least: int, most: int) -> bytes:
        """The next `least` to `most` bytes not yet consumed, or none if `poll` saw too few."""
        if self._stat is None or self._consumed + least > self._stat.size:
            return b""
        # If this read fails, the next `poll` must read on although the file has not changed.
        trusted_stat = self._trusts_stat
        self._trusts_stat = False
        data = self._store.read(self.path, self._consumed, most)
        self._trusts_stat = trusted_stat
        return data if len(data) >= least else b""

    def consume(self, data: bytes) -> None:
        """Marks `data`, a prefix of what `poll` or `more` gave, as read."""
        self.head += data[: _HEAD_BYTES - len(self.head)]
        self._end = (self._end + data[-_END_BYTES:])[-_END_BYTES:]
        self._consumed += len(data)

    @property
    def share(self) -> float:
        """How much of the file has been consumed, from 0 to 1."""
        if self._stat is None or self._consumed == 0:
            return 0.0
        # The file may have grown between its `stat` and the read.
        return self._consumed / max(self._stat.size, self._consumed)


def _next_write_will_show(stat: Stat) -> bool:
    """False just after a write: another in the same clock tick would get the same time stamp."""
    if not isinstance(stat.modified, int):
        return True
    return abs(time.time_ns() - stat.modified) > _CLOCK_TICK_NS
