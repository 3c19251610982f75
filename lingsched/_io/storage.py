"""One interface to the local disk and to remote file systems, through fsspec or `tf.io.gfile`.

No one library reaches them all. fsspec is optional, and lacks schemes that TensorFlow has built in
or gets from a plug-in. `store_for` is the only place that chooses between the two.
"""

import contextlib
import fnmatch
import functools
import importlib
import os
import posixpath
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextvars import ContextVar
from types import ModuleType
from typing import Any, NamedTuple

from lingsched.errors import MissingExtraError

TO_THE_END = -1
"""The `size` that reads the rest of a file."""

# Each of fsspec's file systems has its own names for the metadata that changes with a write.
_FSSPEC_VERSION_KEYS = ("mtime", "modify", "updated", "LastModified", "created", "ETag", "etag")


class Stat(NamedTuple):
    """The metadata that shows whether a file has changed.

    Attributes:
        size: In bytes.
        modified: Changes with each write: a time in nanoseconds, or the store's version tags.
        inode: Changes when the file is replaced. Only the local disk has it.
    """

    size: int
    modified: int | tuple[object, ...]
    inode: int | None = None


class Store(ABC):
    """A file system. Failures raise `OSError`, and a missing file `FileNotFoundError`."""

    @abstractmethod
    def stat(self, path: str) -> Stat:
        """Returns the file's current metadata, never from a cache."""

    @abstractmethod
    def read(self, path: str, start: int = 0, size: int = TO_THE_END) -> bytes:
        """Returns up to `size` bytes, from the offset `start`."""

    @abstractmethod
    def is_folder(self, path: str) -> bool:
        """Whether the path is a folder, or in an object store a prefix of keys."""

    @abstractmethod
    def list_names(self, folder: str) -> list[str]:
        """Returns the names of the files and folders directly in `folder`."""

    @abstractmethod
    def list_files(self, folder: str) -> list[str]:
        """Returns the path of each file under `folder` at any depth. Each begins with `folder`."""

    def glob(self, folder: str, pattern: str) -> list[str]:
        """Returns the paths in `folder` whose names match. A missing folder has none."""
        try:
            names = fnmatch.filter(self.list_names(folder), pattern)
        except (FileNotFoundError, NotADirectoryError):
            return []
        # As in a shell, a wildcard skips hidden files, such as the partial copies of rsync.
        return [posixpath.join(folder, name) for name in names if not name.startswith(".")]


class RemoteStore(Store):
    """A file system whose files cannot be appended to, only replaced."""

    @abstractmethod
    def write(self, path: str, data: bytes) -> None:
        """Replaces or creates the file, and creates any missing folders."""


_files_read: ContextVar[set[str] | None] = ContextVar("files_read", default=None)


@contextlib.contextmanager
def tracking_reads() -> Iterator[None]:
    """Makes `files_read` list the local files that the block reads, such as included configs."""
    token = _files_read.set(set())
    try:
        yield
    finally:
        _files_read.reset(token)


def files_read() -> set[str]:
    """Returns the local files that have been read so far inside `tracking_reads`."""
    return _files_read.get() or set()


class _Local(Store):
    def stat(self, path: str) -> Stat:
        # Every reader begins with this.
        if (paths := _files_read.get()) is not None:
            paths.add(path)
        info = os.stat(path)
        return Stat(info.st_size, info.st_mtime_ns, info.st_ino)

    def read(self, path: str, start: int = 0, size: int = TO_THE_END) -> bytes:
        with open(path, "rb") as file:
            if start:  # A pipe cannot seek.
                file.seek(start)
            return file.read(size)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def list_names(self, folder: str) -> list[str]:
        return os.listdir(folder or os.curdir)

    def list_files(self, folder: str) -> list[str]:
        return [os.path.join(top, name) for top, _, names in os.walk(folder) for name in names]


class _Fsspec(RemoteStore):
    def __init__(self, fsspec: ModuleType) -> None:
        self._fsspec = fsspec

    def stat(self, path: str) -> Stat:
        with self._connect(path) as (system, key):
            info = system.info(key)
        return Stat(info["size"] or 0, tuple(info.get(name) for name in _FSSPEC_VERSION_KEYS))

    def read(self, path: str, start: int = 0, size: int = TO_THE_END) -> bytes:
        end = None if size == TO_THE_END else start + size
        try:
            with self._connect(path) as (system, key):
                return bytes(system.cat_file(key, start=start, end=end))
        except OSError:
            # S3 rejects a range that starts at the end of the file, as any range of an empty file.
            if start >= self.stat(path).size:
                return b""
            raise

    def is_folder(self, path: str) -> bool:
        with self._connect(path) as (system, key):
            # To fsspec, every URL that an HTTP server answers is a folder.
            return not system.isfile(key) and bool(system.isdir(key))

    def list_names(self, folder: str) -> list[str]:
        with self._connect(folder) as (system, key):
            return [posixpath.basename(each.rstrip("/")) for each in system.ls(key, detail=False)]

    def list_files(self, folder: str) -> list[str]:
        with self._connect(folder) as (system, key):
            # fsspec returns paths without their scheme and host.
            relative = [posixpath.relpath(each, key) for each in system.find(key)]
        return [posixpath.join(folder, each) for each in relative]

    def write(self, path: str, data: bytes) -> None:
        with self._connect(path) as (system, key):
            system.makedirs(posixpath.dirname(key), exist_ok=True)
            system.pipe_file(key, data)

    @contextlib.contextmanager
    def _connect(self, url: str) -> Iterator[tuple[Any, str]]:
        """Yields the file system for the URL's host and credentials, and the path within it."""
        try:
            # fsspec caches the connection, for each process.
            system, key = self._fsspec.core.url_to_fs(url)
            system.invalidate_cache(key)
            yield system, key
        except OSError:
            raise
        # Each client library has its own errors for missing credentials or an unreachable host.
        except Exception as error:
            raise OSError(f"{type(error).__name__}: {error}") from error


class _GFile(RemoteStore):
    def __init__(self, tf: ModuleType) -> None:
        self._gfile = tf.io.gfile
        self._errors = tf.errors

    def stat(self, path: str) -> Stat:
        with self._as_os_errors():
            info = self._gfile.stat(path)
        if not info.mtime_nsec:
            # This file system has no modification times, so the file always counts as changed.
            return Stat(info.length, time.monotonic_ns())
        return Stat(info.length, info.mtime_nsec)

    def read(self, path: str, start: int = 0, size: int = TO_THE_END) -> bytes:
        with self._as_os_errors(), self._gfile.GFile(path, "rb") as file:
            file.seek(start)
            return bytes(file.read(size))

    def is_folder(self, path: str) -> bool:
        with self._as_os_errors():
            return bool(self._gfile.isdir(path))

    def list_names(self, folder: str) -> list[str]:
        with self._as_os_errors():
            return [name.rstrip("/") for name in self._gfile.listdir(folder)]

    def list_files(self, folder: str) -> list[str]:
        with self._as_os_errors():
            walk = self._gfile.walk(folder)
            return [posixpath.join(top, name) for top, _, names in walk for name in names]

    def write(self, path: str, data: bytes) -> None:
        with self._as_os_errors():
            # `posixpath.dirname` would strip the slashes of `scheme://name`.
            self._gfile.makedirs(path.rpartition("/")[0])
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


LOCAL = _Local()


def is_url(path: str) -> bool:
    """Whether the path has a scheme, such as `s3://`."""
    return "://" in path


def store_for(path: str) -> Store:
    """Returns the file system of a path. For a URL, that is fsspec's if it supports the scheme.

    Raises:
        MissingExtraError: fsspec cannot serve the URL, and TensorFlow is not installed.
    """
    return _store_for_scheme(path.partition("://")[0]) if is_url(path) else LOCAL


@functools.cache
def _store_for_scheme(scheme: str) -> RemoteStore:
    # fsspec raises ValueError for a scheme that it does not know, and ImportError for one whose
    # package is not installed.
    with contextlib.suppress(ImportError, ValueError):
        fsspec = importlib.import_module("fsspec")
        fsspec.get_filesystem_class(scheme)
        return _Fsspec(fsspec)
    with contextlib.suppress(ImportError):
        tf = importlib.import_module("tensorflow")
        if scheme in tf.io.gfile.get_registered_schemes():
            return _GFile(tf)
    raise MissingExtraError(
        f"A {scheme}:// path needs TensorFlow with support for that scheme, or fsspec and its "
        f"package for {scheme}, such as s3fs for s3 or gcsfs for gs. "
        "Install fsspec from a lingsched checkout with: pip install '.[logs]'"
    )
