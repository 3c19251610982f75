"""Files that grow while they are read: on the local disk, or behind fsspec or `tf.io.gfile`."""

import contextlib
import functools
import glob
import importlib
import os
import time
from typing import Any, NamedTuple

from lingsched.errors import MissingExtraError


class Stat(NamedTuple):
    """Enough about a file to tell that it has changed."""

    size: int
    modified: object
    identity: object = None


class Local:
    """The local disk. A missing file raises `FileNotFoundError`, in the other stores too."""

    def stat(self, path: str) -> Stat:
        info = os.stat(path)
        return Stat(info.st_size, info.st_mtime_ns, info.st_ino)

    def read(self, path: str, start: int = 0, size: int = -1) -> bytes:
        with self._open(path) as file:
            file.seek(start)
            return bytes(file.read(size))

    def glob(self, folder: str, pattern: str) -> list[str]:
        return glob.glob(os.path.join(glob.escape(folder), pattern))

    def write(self, path: str, data: bytes) -> None:
        """Replaces a remote file. Local ones are appended to in place."""
        raise NotImplementedError

    def _open(self, path: str) -> Any:
        return open(path, "rb")


class _Fsspec(Local):
    def __init__(self, system: Any) -> None:
        self._system = system

    def stat(self, path: str) -> Stat:
        self._system.invalidate_cache(path)
        info = self._system.info(path)
        keys = ("mtime", "updated", "LastModified", "created", "ETag", "etag")
        return Stat(info["size"], tuple(info.get(key) for key in keys))

    def read(self, path: str, start: int = 0, size: int = -1) -> bytes:
        return bytes(self._system.cat_file(path, start, None if size < 0 else start + size))

    def glob(self, folder: str, pattern: str) -> list[str]:
        self._system.invalidate_cache(folder)
        return [self._system.unstrip_protocol(p) for p in self._system.glob(f"{folder}/{pattern}")]

    def write(self, path: str, data: bytes) -> None:
        self._system.makedirs(path.rpartition("/")[0], exist_ok=True)
        self._system.pipe_file(path, data)


class _GFile(Local):
    def __init__(self, tf: Any) -> None:
        self._tf, self._gfile = tf, tf.io.gfile

    @contextlib.contextmanager
    def _os_errors(self) -> Any:
        try:
            yield
        except self._tf.errors.OpError as error:
            missing = isinstance(error, self._tf.errors.NotFoundError)
            raise (FileNotFoundError if missing else OSError)(error.message) from None

    @contextlib.contextmanager
    def _open(self, path: str, mode: str = "rb") -> Any:
        with self._os_errors(), self._gfile.GFile(path, mode) as file:
            yield file

    def stat(self, path: str) -> Stat:
        with self._os_errors():
            info = self._gfile.stat(path)
        return Stat(info.length, info.mtime_nsec or time.monotonic_ns())

    def glob(self, folder: str, pattern: str) -> list[str]:
        with contextlib.suppress(FileNotFoundError), self._os_errors():
            return list(self._gfile.glob(f"{folder}/{pattern}"))
        return []

    def write(self, path: str, data: bytes) -> None:
        with self._os_errors():
            self._gfile.makedirs(path.rpartition("/")[0])
            if self._gfile.exists(path) and path.startswith("ram://"):
                self._gfile.remove(path)  # This file system does not truncate on opening.
        with self._open(path, "wb") as file:
            file.write(data)


LOCAL = Local()


def store_for(path: str) -> Local:
    """The file system that a path or URL is on."""
    scheme, found, _ = path.partition("://")
    return _remote(scheme) if found else LOCAL


@functools.cache
def _remote(scheme: str) -> Local:
    with contextlib.suppress(ImportError, ValueError):
        return _Fsspec(importlib.import_module("fsspec").filesystem(scheme))
    with contextlib.suppress(ImportError):
        return _GFile(importlib.import_module("tensorflow"))
    raise MissingExtraError(
        f"A {scheme}:// path needs TensorFlow, or fsspec and its package for {scheme}. "
        "Install fsspec from a lingsched checkout with: pip install '.[logs]'"
    )


class Tail:
    """Follows a file, and notices when it is replaced, shortened or rewritten.

    A rewrite that leaves the file longer is noticed by its first 4 KiB and the last 64 KiB read.
    """

    _HEAD, _END = 2**12, 2**16
    _CLOCK_TICK_NS = 20_000_000

    def __init__(self, path: str, limit: int | None = None) -> None:
        self.path, self._store, self._limit = path, store_for(path), limit
        self.head = self._end = b""
        self._offset = 0
        self._stat: Stat | None = None
        self._settled = False

    def poll(self, most: int = -1) -> tuple[bool, bytes]:
        """Whether to forget what was read so far, and up to `most` bytes not yet consumed."""
        stat, old = self._store.stat(self.path), self._stat
        if stat == old and self._settled:
            return False, b""
        if self._limit and stat.size > self._limit:
            raise OSError(f"it is larger than the limit of {self._limit >> 20} MiB")
        # A write within the clock tick of the last one would leave the time stamp as it is.
        age = time.time_ns() - stat.modified if isinstance(stat.modified, int) else None
        settled = age is None or abs(age) > self._CLOCK_TICK_NS
        start = self._offset - len(self._end)
        size = most if most < 0 else len(self._end) + most
        data = self._store.read(self.path, start, size) if stat.size >= self._offset else b""
        continues = (
            old is not None
            and stat.identity == old.identity
            and (stat == old or stat.size != old.size or not start)
            and data.startswith(self._end)
            and (not start or self._store.read(self.path, 0, len(self.head)) == self.head)
        )
        if not continues:
            data = self._store.read(self.path, 0, most) if self._offset else data
            self.head, self._end, self._offset = b"", b"", 0
        self._stat, self._settled = stat, settled
        return not continues, data[len(self._end) :]

    def more(self, least: int, most: int) -> bytes:
        """The next bytes that are not yet consumed, or none if `poll` saw fewer than `least`."""
        is_there = self._stat and self._offset + least <= self._stat.size
        settled, self._settled = self._settled, False  # If this read fails, `poll` must go on.
        data = self._store.read(self.path, self._offset, most) if is_there else b""
        self._settled = settled
        return data if len(data) >= least else b""

    @property
    def share(self) -> float:
        """How much of the file has been consumed."""
        return self._offset / max(self._stat.size if self._stat else 0, self._offset, 1)

    def consume(self, data: bytes) -> None:
        """Marks `data`, a prefix of what `poll` or `more` gave, as read."""
        self.head += data[: self._HEAD - len(self.head)]
        self._end = (self._end + data[-self._END :])[-self._END :]
        self._offset += len(data)
