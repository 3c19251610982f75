"""Reads or streams files in any common encoding or compression, and writes files atomically."""

import errno
import io
import json
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lingsched import limits
from lingsched._io import storage
from lingsched.errors import ConfigError, error_source

PathLike = str | os.PathLike[str]

# Each of these names a file that the process has open. It must be written in place, since the
# descriptor would stay with the old file if a new one were renamed over it.
_OPEN_DESCRIPTORS = ("/dev/fd/", "/dev/stdout", "/dev/stderr", "/proc/self/fd/")

_BLOCK_CHARACTERS = 2**18  # Small enough that a block and its offsets stay in the CPU's cache.
_REQUEST_BYTES = 16 * 2**20


def read_text(path: PathLike, limit: int) -> str:
    """Returns the text of a file, compressed or not, with LF line endings.

    Args:
        path: The file, where `~` is the home folder, or its URL.
        limit: The maximum size in bytes, before and after decompression.

    Raises:
        ConfigError: It cannot be read, is too large or is not text. The message names the file.
    """
    return decode(read_bytes(path, limit), path)


def read_bytes(path: PathLike, limit: int) -> bytes:
    """As `read_text`, without decoding the content."""
    name = os.path.expanduser(path)
    store = storage.store_for(name)
    with reading(path):
        size = store.stat(name).size
        if size > limit:
            raise _too_large(limit)
        # A read allocates all that it is asked for, so it gets the size if that is known.
        is_size_known = size > 0 and os.path.isfile(name)
        data = store.read(name, 0, size if is_size_known else limit + 1)
        # A pipe has no size until it has been read.
        if len(data) > limit:
            raise _too_large(limit)
        return _decompress(data, limit)


def stream_text(path: str, progress: Callable[[float], None], start: int = 0) -> Iterator[str]:
    """Yields the text of a file of any size, compressed or not, in blocks of whole lines.

    CR and CRLF become LF. Bytes that are not text become U+FFFD, so they spoil only their line.

    Args:
        path: The file or its URL.
        progress: Is told the share that has been read, before each block.
        start: The offset of the first byte to read.

    Raises:
        ConfigError: It cannot be read, or has a line beyond the limit.
    """
    from xopen import xopen  # Imported lazily, to keep `import lingsched` fast.

    source = _Source(path, start)
    try:
        with source, xopen(io.BufferedReader(source), "rb", threads=0) as unzipped:
            data = io.BufferedReader(unzipped)  # type: ignore[type-var]
            head = data.peek(4)[:4]
            # A log that was truncated under its writer begins with NULs, which are no UTF-32.
            encoding = json.detect_encoding(head if any(head) else b"")
            text = io.TextIOWrapper(data, encoding, errors="replace")
            while block := text.read(_BLOCK_CHARACTERS):
                rest = text.readline(limits.LOG_LINE_BYTES + 1)
                fix = "That is the limit for one line. Is it the right file?"
                limits.check_limit(len(rest), limits.LOG_LINE_BYTES, "bytes", fix)
                progress(source.share_read)
                yield block + rest
    except (ConfigError, ImportError):
        raise
    except Exception as error:  # The decompressors' errors have no narrower base in common.
        raise _damaged(error) from None


class _Source(io.RawIOBase):
    """The bytes of a file, a pipe or a URL. It has no name for xopen to trust over its content."""

    def __init__(self, path: str, start: int) -> None:
        self._path = path
        self._file: io.BufferedIOBase | None = None  # The local file, or a remote one's last range.
        self._position = start
        self._size = 0

    @property
    def share_read(self) -> float:
        return self._position / max(self._size, self._position, 1)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        store = storage.store_for(self._path)
        try:
            if self._file is None:
                self._size = store.stat(self._path).size
                self._file = io.BytesIO() if storage.is_url(self._path) else open(self._path, "rb")  # noqa: SIM115
                if self._position:  # A pipe cannot seek.
                    self._file.seek(self._position)
            count = self._file.readinto(buffer)
            # A server may not tell the size, and then only a full range suggests another.
            has_more = self._position < self._size or not (
                self._size or self._position % _REQUEST_BYTES
            )
            if count == 0 and has_more and storage.is_url(self._path):
                self._file = io.BytesIO(store.read(self._path, self._position, _REQUEST_BYTES))
                count = self._file.readinto(buffer)
        except OSError as error:
            raise ConfigError(f"cannot be read: {describe_error(error)}") from None
        self._position += count
        return count

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        super().close()


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Turns an `OSError` into a `ConfigError`, and names the file in any of those."""
    with error_source(path):
        try:
            yield
        except OSError as error:
            raise ConfigError(f"cannot be read: {describe_error(error)}") from None


def describe_error(error: OSError) -> str:
    """Returns the cause of a failed read or write, without the path."""
    if isinstance(error, FileNotFoundError):
        return os.strerror(errno.ENOENT)  # A remote store gives only the path.
    return error.strerror or str(error)


def decode(data: bytes, path: PathLike) -> str:
    """Decodes the content that `read_bytes` returned for `path`."""
    try:
        # This detects UTF-16 by a BOM, or by the zero bytes around ASCII, in any text.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problem = "is neither UTF-8 nor UTF-16 text. Save it as UTF-8"
        raise ConfigError(problem, source=f"{path}:{line}") from None
    return _normalize_newlines(text)


def _decompress(data: bytes, limit: int) -> bytes:
    """Decompresses gzip, bzip2, xz or zstd. Other data is returned unchanged."""
    from xopen import xopen  # Imported lazily, to keep `import lingsched` fast.

    # xopen would trust a file's name over its content, so it gets a stream that has no name.
    stream = io.BytesIO(data)
    limit = min(limit, limits.UNZIPPED_BYTES)
    try:
        with xopen(stream, "rb", threads=0) as file:
            if file is stream:
                return data
            content = file.read(limit + 1)
    except Exception as error:  # Its decompressors' errors have no narrower base in common.
        raise _damaged(error) from None
    if len(content) <= limit:
        return content
    if limit == limits.UNZIPPED_BYTES:
        raise _too_large(limit, fix="Unzip it first")
    raise _too_large(limit)


def _damaged(error: Exception) -> ConfigError:
    return ConfigError(
        f"cannot be read: damaged compressed data ({error}). Copy or compress it again"
    )


def _too_large(limit: int, fix: str = "Is it the right file?") -> ConfigError:
    return ConfigError(f"is larger than the limit of {limit // 2**20} MiB. {fix}")


def _normalize_newlines(text: str) -> str:
    """Turns CRLF into LF, and CR too if the text has no other line ends.

    Python's universal newlines would turn every CR into LF. But Params text holds its strings
    unescaped, so a lone CR in it can be part of a value.
    """
    if "\n" in text:
        return text.replace("\r\n", "\n")
    return text.replace("\r", "\n")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a temporary path to write to, which replaces `path` if the block succeeds.

    The outcome is that of a shell's `>`: a read-only file is refused, a file keeps its owner,
    group, permissions and links, and a pipe or a device is written to. But missing folders are
    created, and if the block fails or the disk is full, the file stays as it was.

    Raises:
        ConfigError: The file cannot be written.
    """
    if not os.fspath(path):
        raise ConfigError("the name of the file to write is empty. Give one")
    if storage.is_url(os.fspath(path)):
        raise ConfigError("is a URL. Write a local file, and then upload it", source=str(path))
    try:
        target = file_written_as(path)
        if os.path.isdir(target) or os.path.basename(path) in ("", os.curdir, os.pardir):
            raise IsADirectoryError(errno.EISDIR, "Is a directory. Name a file in it")
        write = _replace_by_rename if _can_rename_over(target) else _replace_by_copy
        with write(target) as scratch:
            yield scratch
    except OSError as error:
        raise ConfigError(f"cannot be written: {describe_error(error)}", source=str(path)) from None


def file_written_as(path: PathLike) -> str:
    """Returns the file that `replacing(path)` writes. Use this for any check before a write."""
    target = os.path.expanduser(path)
    if os.path.exists(target) or os.path.abspath(target).startswith(_OPEN_DESCRIPTORS):
        return target
    # With no folder `out`, the system finds nothing at `out/../plan.yaml`, but a file may be there.
    return os.path.realpath(target)


def _can_rename_over(path: str) -> bool:
    """Whether renaming a new file over this one has the same outcome as writing into it."""
    if os.path.abspath(path).startswith(_OPEN_DESCRIPTORS):
        return False
    try:
        info = os.stat(path)
    except FileNotFoundError:
        return True
    folder = os.path.dirname(os.path.realpath(path))
    return (
        stat.S_ISREG(info.st_mode)
        and info.st_nlink == 1
        and _can_keep_ownership(info)
        and os.access(path, os.W_OK)
        and os.access(folder, os.W_OK)
    )


def _can_keep_ownership(info: os.stat_result) -> bool:
    """Whether this user can create a file with the owner and group in `info`."""
    if sys.platform == "win32":
        return True
    return info.st_uid == os.geteuid() and info.st_gid in (os.getegid(), *os.getgroups())


@contextmanager
def _replace_by_rename(path: str) -> Iterator[Path]:
    import safer  # Imported lazily, to keep `import lingsched` fast.

    target = Path(os.path.realpath(path))
    # With a scratch file of safer's own choosing, only its owner could read a new file. This name
    # also keeps the suffix, from which matplotlib takes the format.
    scratch = target.parent / f".{os.urandom(8).hex()}{target.suffix}"
    with safer.open(target, "wb", temp_file=scratch, make_parents=True):
        yield scratch
        if sys.platform != "win32" and target.exists():
            os.chown(scratch, -1, target.stat().st_gid)  # safer keeps only the permissions.
        # safer does not sync, and a power cut could then leave an empty file under the name.
        with open(scratch, "rb+") as written:
            os.fsync(written.fileno())


@contextmanager
def _replace_by_copy(path: str) -> Iterator[Path]:
    import tempfile  # Imported lazily, to keep `import lingsched` fast.

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder, f"scratch{Path(path).suffix}")
        yield scratch
        data = scratch.read_bytes()
    if not os.path.isfile(path):
        Path(path).write_bytes(data)
        return
    # The file grows to its new size first, so a full disk fails before any content changes.
    old_size = os.path.getsize(path)
    with open(path, "rb+") as file:
        try:
            with open(path, "ab") as end:
                end.write(data[old_size:])
        except OSError:
            file.truncate(old_size)
            raise
        file.write(data[:old_size])
        file.truncate(len(data))
        os.fsync(file.fileno())
