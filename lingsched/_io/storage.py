"""The file systems that a history can be on: the local disk, fsspec's, and `tf.io.gfile`'s.

No one library reaches them all. fsspec is optional, and lacks schemes that TensorFlow has built in
or gets from a plug-in. `store_for` is the only place that chooses between the two.
"""

import contextlib
import functools
import glob
import importlib
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

from lingsched.errors import MissingExtraError

TO_THE_END = -1
"""The `size` that reads the rest of a file."""

# Each of fsspec's file systems has its own names for what changes when a file is written.
_FSSPEC_VERSION_KEYS = ("mtime", "updated", "LastModified", "created", "ETag", "etag")


class Stat(NamedTuple):
    """Enough about a file to tell that it has changed.

    Attributes:
        size: In bytes.
        modified: Changes with each write: a time in nanoseconds, or the store's own tags.
        identity: Changes when another file takes the name. Only the local disk tells.
    """

    size: int
    modified: int | tuple[object, ...]
    identity: int | None = None


class Store(ABC):
    """A file system. A missing file raises `FileNotFoundError` in each of them."""

    @abstractmethod
    def stat(self, path: str) -> Stat:
        """The file's size and version now, never from a cache."""

    @abstractmethod
    def read(self, path: str, start: int = 0, size: int = TO_THE_END) -> bytes:
        """Up to `size` bytes, from the offset `start`."""

    @abstractmethod
    def glob(self, folder: str, pattern: str) -> list[str]:
        """The paths in `folder` whose names match. There are none if the folder is missing."""


class RemoteStore(Store):
    """A file system whose files cannot be appended to, only replaced."""

    @abstractmethod
    def write(self, path: str, data: bytes) -> None:
        """Replaces the file or makes it, and any missing folders."""


class _Local(Store):
    def stat(self, path: str) -> Stat:
        info = os.stat(path)
        return Stat(info.st_size, info.st_mtime_ns, info.st_ino)

    def read(self, path: str, start: int = 0, size: int = TO_THE_END) -> bytes:
        with open(path, "rb") as file:
            file.seek(start)
            return file.read(size)

    def glob(self, folder: str, pattern: str) -> list[str]:
        return glob.glob(os.path.join(glob.escape(folder), pattern))


class _Fsspec(RemoteStore):
    def __init__(self, system: Any) -> None:
        self._system = system

    def stat(self, path: str) -> Stat:
        self._system.invalidate_cache(path)
        info = self._system.info(path)
        return Stat(info["size"], tuple(info.get(key) for key in _FSSPEC_VERSION_KEYS))

    def read(self, path: str, start: int = 0, size: int = TO_THE_END) -> bytes:
        end = None if size == TO_THE_END else start + size
        return bytes(self._system.cat_file(path, start, end))

    def glob(self, folder: str, pattern: str) -> list[str]:
        self._system.invalidate_cache(folder)
        paths = self._system.glob(f"{folder}/{pattern}")
        # fsspec gives them without their scheme, and they would pass for local ones.
        return [self._system.unstrip_protocol(path) for path in paths]

    def write(self, path: str, data: bytes) -> None:
        self._system.makedirs(_folder_of(path), exist_ok=True)
        self._system.pipe_file(path, data)


class _GFile(RemoteStore):
    def __init__(self, tf: ModuleType) -> None:
        self._gfile = tf.io.gfile
        self._errors = tf.errors

    def stat(self, path: str) -> Stat:
        with self._as_os_errors():
            info = self._gfile.stat(path)
        if not info.mtime_nsec:
            # This file system keeps no times, so the file counts as changed at every look.
            return Stat(info.length, time.monotonic_ns())
        return Stat(info.length, info.mtime_nsec)

    def read(self, path: str, start: int = 0, size: int = TO_THE_END) -> bytes:
        with self._as_os_errors(), self._gfile.GFile(path, "rb") as file:
            file.seek(start)
            return bytes(file.read(size))

    def glob(self, folder: str, pattern: str) -> list[str]:
        try:
            with self._as_os_errors():
                return list(self._gfile.glob(f"{folder}/{pattern}"))
        except FileNotFoundError:
            return []

    def write(self, path: str, data: bytes) -> None:
        with self._as_os_errors():
            self._gfile.makedirs(_folder_of(path))
            if path.startswith("ram://") and self._gfile.exists(path):
                self._gfile.remove(path)  # This file system does not truncate on opening.
            with self._gfile.GFile(path, "wb") as file:
                file.write(data)

    @contextlib.contextmanager
    def _as_os_errors(self) -> Iterator[None]:
        try:
            yield
        except self._errors.NotFoundError as error:
            raise FileNotFoundError(error.message) from None
        except self._errors.OpError as error:
            raise OSError(error.message) from None


def _folder_of(url: str) -> str:
    # `posixpath.dirname` would strip the slashes of `scheme://name`.
    return url.rpartition("/")[0]


LOCAL = _Local()


def store_for(path: str) -> Store:
    """The file system that a path or URL is on: for a URL, fsspec's if it has the scheme.

    Raises:
        MissingExtraError: fsspec cannot serve the URL, and TensorFlow is not installed.
    """
    if "://" not in path:
        return LOCAL
    return _remote_store(scheme=path.partition("://")[0])


@functools.cache
def _remote_store(scheme: str) -> RemoteStore:
    # fsspec raises ValueError for a scheme that it does not know, and ImportError for one whose
    # package is not installed.
    with contextlib.suppress(ImportError, ValueError):
        return _Fsspec(importlib.import_module("fsspec").filesystem(scheme))
    with contextlib.suppress(ImportError):
        return _GFile(importlib.import_module("tensorflow"))
    raise MissingExtraError(
        f"A {scheme}:// path needs TensorFlow, or fsspec and its package for {scheme}. "
        "Install fsspec from a lingsched checkout with: pip install '.[logs]'"
    )
