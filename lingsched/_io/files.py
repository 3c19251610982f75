"""Reads text as people save it, and writes files whole or not at all."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lingsched import limits
from lingsched._io import storage
from lingsched.errors import ConfigError, reading

PathLike = str | os.PathLike[str]


def read_text(path: PathLike, limit: int) -> str:
    """The text of a local file, compressed or not, with plain line ends.

    Args:
        path: The file.
        limit: The most bytes that it may have, before and after unzipping.

    Raises:
        ConfigError: It cannot be read, is too large or is not text. The message names the file.
    """
    return decode(read_bytes(path, limit), path)


def read_bytes(path: PathLike, limit: int) -> bytes:
    """As `read_text`, for a file that may be no text."""
    with reading(path):
        return _unzipped(_read_bytes(path, limit), limit)


def read_remote_bytes(url: str, limit: int) -> bytes:
    """As `read_bytes`, for a file that fsspec or TensorFlow reaches."""
    store = storage.store_for(url)
    with reading(url):
        try:
            if (store.stat(url).size or 0) > limit:
                raise _too_large(limit)
            data = store.read(url, 0, limit + 1)
        except FileNotFoundError:
            raise ConfigError("cannot be read: No such file or directory") from None
        except OSError as error:
            raise ConfigError(f"cannot be read: {error.strerror or error}") from None
        if len(data) > limit:
            raise _too_large(limit)
        return _unzipped(data, limit)


def decode(data: bytes, path: PathLike) -> str:
    """The text in what `read_bytes` gave."""
    try:
        # This goes by a BOM, or by the zero bytes around ASCII. Nothing in it is about JSON.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problem = "is neither UTF-8 nor UTF-16 text. Save it as UTF-8"
        raise ConfigError(problem, source=f"{path}:{line}") from None
    return _with_plain_line_ends(text)


def _read_bytes(path: PathLike, limit: int) -> bytes:
    try:
        size = os.path.getsize(path)
        if size > limit:
            raise _too_large(limit)
        # `read` reserves all that it is asked for, so it gets the size if that is known.
        is_known = size > 0 and os.path.isfile(path)
        with open(path, "rb") as file:
            data = file.read(size if is_known else limit + 1)
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}") from None
    # A pipe has no size until it has been read.
    if len(data) > limit:
        raise _too_large(limit)
    return data


def _unzipped(data: bytes, limit: int) -> bytes:
    """What compressed data holds. Other data comes back as it is."""
    from xopen import xopen  # Here, to keep `import lingsched` quick.

    # xopen would trust a file's name over its content, so it gets a stream that has no name.
    stream = io.BytesIO(data)
    limit = min(limit, limits.UNZIPPED_BYTES)
    try:
        with xopen(stream, "rb", threads=0) as unzipping:
            if unzipping is stream:
                return data
            unzipped = unzipping.read(limit + 1)
    except Exception as error:  # Its decompressors' errors have no narrower base in common.
        problem = f"cannot be read: damaged compressed data ({error}). Copy or compress it again"
        raise ConfigError(problem) from None
    if len(unzipped) <= limit:
        return unzipped
    if limit == limits.UNZIPPED_BYTES:
        raise _too_large(limit, fix="Unzip it first")
    raise _too_large(limit)


def _too_large(limit: int, fix: str = "Is it the right file?") -> ConfigError:
    return ConfigError(f"is larger than the limit of {limit // 2**20} MiB. {fix}")


def _with_plain_line_ends(text: str) -> str:
    """Turns CRLF into LF, and CR too if the text has no other line ends.

    Python's universal newlines would turn every CR into LF. But Params text holds its strings
    unescaped, so a lone CR in it can be part of a value.
    """
    if "\n" in text:
        return text.replace("\r\n", "\n")
    return text.replace("\r", "\n")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Gives a scratch path to write to, which takes the place of `path` if the block succeeds.

    Missing folders are made. An existing file keeps its permissions, and a symbolic link goes on
    pointing to it. If the block fails, the file stays as it was and the scratch file is removed.

    Raises:
        ConfigError: The file cannot be written.
    """
    import safer  # Here, to keep `import lingsched` quick.

    target = Path(os.path.realpath(path))
    # With a scratch file of safer's own choosing, only its owner could read a new file. This name
    # also keeps the suffix, from which matplotlib takes the format.
    scratch = target.parent / f".{os.urandom(4).hex()}.{target.name}"
    try:
        with safer.open(target, "wb", temp_file=scratch, make_parents=True):
            yield scratch
            # safer does not sync, and a power cut could then leave an empty file under the name.
            with open(scratch, "rb+") as written:
                os.fsync(written.fileno())
    except OSError as error:
        raise ConfigError(f"cannot be written: {error.strerror}", source=str(path)) from None
