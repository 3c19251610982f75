"""Text files that grow by lines. A last line with no newline is unfinished, and never counts."""

import codecs
import errno
import json
import os
import sys
import threading
import warnings
from typing import BinaryIO

from lingsched._io import storage
from lingsched._io.tail import Tail
from lingsched.errors import brief

UNFINISHED_MARK = " # unfinished"
"""What `append` ends an unfinished line with. A reader must skip such a line."""

# As many bytes as `json.detect_encoding` looks at.
_ENCODING_BYTES = 4

# Serializes appends between threads. Between processes, a local file is locked.
_append_lock = threading.RLock()
if sys.platform != "win32":
    # A fork waits for an append to end. The child would hold both locks, and never release them.
    os.register_at_fork(
        before=_append_lock.acquire,
        after_in_parent=_append_lock.release,
        after_in_child=_append_lock.release,
    )

# The errors of a file system without locks, such as some Lustre, NFS and FUSE mounts.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)


def consume(tail: Tail, data: bytes, end: str = "\n") -> list[str]:
    """Returns the complete lines in `data`, which `tail` just returned, and marks them as read.

    Bytes that are not text become U+FFFD, so that one bad line does not hide the others.
    """
    encoding = _chunk_encoding(tail.head or data)
    finished = _complete_lines(data, encoding, end)
    tail.consume(finished)
    # Files that were joined have a BOM on a later line too.
    return [line.strip("\ufeff") for line in finished.decode(encoding, "replace").split(end)[:-1]]


def append(path: str, line: str) -> None:
    """Adds a line in the file's own encoding, and creates any missing file or folder.

    A local append is atomic, and synced to disk when this returns. A remote file is rewritten, so
    it must have a single writer, as must a file on a file system without locks.

    An unfinished last line is kept, and ended with `UNFINISHED_MARK`: a crash may have cut it off,
    and a bare newline would make it count.
    """
    store = storage.store_for(path)
    with _append_lock:
        if isinstance(store, storage.RemoteStore):
            _append_remotely(store, path, line)
        else:
            _append_locally(path, line)


def _append_remotely(store: storage.RemoteStore, path: str, line: str) -> None:
    try:
        old = store.read(path)
    except FileNotFoundError:
        old = b""
    encoding = _chunk_encoding(old)
    store.write(path, old + _end_partial_line(old, encoding, path) + f"{line}\n".encode(encoding))


def _append_locally(path: str, line: str) -> None:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "a+b") as file:
        _lock_if_possible(file)
        file.seek(0)
        encoding = _chunk_encoding(file.read(_ENCODING_BYTES))
        newline = "\n".encode(encoding)
        # Only the last character is read, unless the last line is unfinished.
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - len(newline)))
        if size > 0 and file.read() != newline:
            file.seek(0)
            file.write(_end_partial_line(file.read(), encoding, path))
        file.write(f"{line}\n".encode(encoding))
        file.flush()
        os.fsync(file.fileno())


def _lock_if_possible(file: BinaryIO) -> None:
    """Waits until no other process appends. Closing the file releases the lock."""
    if sys.platform == "win32":
        return
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise


def _end_partial_line(data: bytes, encoding: str, path: str) -> bytes:
    """Returns the bytes that end the last line of `data`, if it is unfinished."""
    unfinished = data[len(_complete_lines(data, encoding)) :]
    if not unfinished:
        return b""
    text = brief(unfinished.decode(encoding, "replace"))
    warnings.warn(f"{path}: the unfinished last line {text} does not count", stacklevel=2)
    # In UTF-16 and UTF-32, the cut may be inside a character. Zeros could make it a newline.
    padding = b"\xff" * (-len(data) % len("\n".encode(encoding)))
    return padding + f"{UNFINISHED_MARK}\n".encode(encoding)


def _complete_lines(data: bytes, encoding: str, end: str = "\n") -> bytes:
    """`data` up to and including its last newline."""
    before, newline, _ = data.rpartition(end.encode(encoding))
    return before + newline


def _chunk_encoding(head: bytes) -> str:
    """The encoding in which to read or write any chunk of a file that begins with `head`.

    For a file with a BOM, `json.detect_encoding` names a codec for the file as a whole. On a chunk
    it would write a second BOM, and use this machine's byte order and not the file's. Python has
    no call that tells which order a BOM stood for.
    """
    encoding = json.detect_encoding(head)
    if encoding in ("utf-16", "utf-32"):
        # UTF-32's little-endian BOM begins with UTF-16's.
        byte_order = "le" if head.startswith(codecs.BOM_UTF16_LE) else "be"
        return f"{encoding}-{byte_order}"
    return encoding.removesuffix("-sig")
