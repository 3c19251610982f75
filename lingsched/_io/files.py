"""Reads text as people save it, and writes files whole or not at all."""

import codecs
import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lingsched import limits
from lingsched.errors import ConfigError

PathLike = str | os.PathLike[str]


def encoding_of(head: bytes) -> str:
    """The encoding of a text that begins with these bytes: UTF-8, or UTF-16 in either order."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in head[:2]:
        return "utf-16-be" if head[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def read_text(path: PathLike, limit: int) -> str:
    """The text of a file of at most `limit` bytes, gzipped or not, with plain line ends."""
    try:
        with open(path, "rb") as file:
            is_zipped = file.peek(2).startswith(b"\x1f\x8b")
            stream, data = gzip.GzipFile(fileobj=file) if is_zipped else file, bytearray()
            limit = min(limit, limits.UNZIPPED_BYTES) if is_zipped else limit
            size = os.fstat(file.fileno()).st_size
            while size <= limit and (chunk := stream.read(2**20)):
                data += chunk
                size = len(data)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or f"damaged gzip data ({error})"
        raise ConfigError(f"cannot be read: {cause}", source=str(path)) from None
    if size > limit:
        fix = "Unzip it first" if limit == limits.UNZIPPED_BYTES else "Is it the right file?"
        raise ConfigError(f"is larger than the limit of {limit >> 20} MiB. {fix}", source=str(path))
    try:
        text = data.decode(encoding_of(bytes(data[:2])))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            "is neither UTF-8 nor UTF-16 text. Save it as UTF-8", source=f"{path}:{line}"
        ) from None
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Gives a scratch path, which takes the place of `path` if the block succeeds."""
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".{os.urandom(4).hex()}.{target.name}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with open(scratch, "rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            scratch.chmod(target.stat().st_mode)
        scratch.replace(target)
    except OSError as error:
        raise ConfigError(f"cannot be written: {error.strerror}", source=str(path)) from None
    finally:
        if scratch.exists():
            scratch.unlink()
