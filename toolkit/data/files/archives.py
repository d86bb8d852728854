"""Unpacking a compressed file, within bounds: gzip, bz2, xz, zstd, or a zip archive of one file."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

from toolkit.errors import UserError, listing
from toolkit.system.memory import amount, free_bytes

MAX_UNPACKED_BYTES = 4 << 30
_BLOCK = 1 << 24
# These are zip archives too, but have readers of their own: workbooks and .npz files.
_PART_OF_A_FORMAT = re.compile(r"\[Content_Types]\.xml|mimetype|xl/.*|.*\.npy")
_NO_DATA = re.compile(r"(.*/)?(\.|readme|licen[sc]e)[^/]*|.*(/|\.md|\.pdf|\.names)", re.IGNORECASE)
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def _open_zstd(file: io.BytesIO) -> Any:
    import pyarrow as pa

    return pa.input_stream(pa.py_buffer(file.getvalue()), compression="zstd")


def _open_zip(file: io.BytesIO) -> Any:
    """Open an archive's one data file. It is None for an archive that is a format of its own."""
    names = (archive := zipfile.ZipFile(file)).namelist()
    if any(map(_PART_OF_A_FORMAT.fullmatch, names)):
        return None
    if len(files := [name for name in names if not _NO_DATA.fullmatch(name)]) != 1:
        raise LookupError(f"{len(files)} data files ({listing(files, 5)})")
    return archive.open(files[0])


_OPENERS: dict[bytes, Callable[[io.BytesIO], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd": _open_zstd,
    rb"PK\x03\x04": _open_zip,
}


def is_packed(start: bytes) -> bool:
    """Whether a file whose first 8 bytes are these is compressed, or is a zip archive."""
    return any(re.match(signature, start) for signature in _OPENERS)


def unpacked(content: bytes, name: str) -> bytes:
    """Decompress content that is compressed, within the limit of `require_unpackable`."""
    opener = next((x for signature, x in _OPENERS.items() if re.match(signature, content)), None)
    try:
        if opener is None or (file := opener(io.BytesIO(content))) is None:
            return content
        # The size is counted first, so that too large a file is refused without taking memory.
        size = len(first := file.read(_BLOCK))
        while block := file.read(_BLOCK):
            require_unpackable(size := size + len(block), name)
        return bytes(first if size == len(first) else opener(io.BytesIO(content)).read(size))
    except LookupError as error:
        raise UserError(f"{name} holds {error}. Unpack it, and name one.") from None
    except RuntimeError as error:
        raise UserError(f"{name} is encrypted, or oddly compressed. Unpack it first.") from error
    except _DAMAGE as error:
        raise UserError(f"{name} is damaged or cut short: {error}. Copy it again.") from error


def require_unpackable(size: int, name: str, taken: int = 0) -> None:
    """Refuse an archive that unpacks to too large a `size`, as even a small one may.

    `taken` bytes of it are in memory already.
    """
    limit = MAX_UNPACKED_BYTES
    if size >= _BLOCK and size > (limit := min(limit, (free_bytes() + taken) // 2)):
        raise UserError(
            f"{name} unpacks to more than {amount(limit)}. The limit is half the free memory, and "
            f"at most {amount(MAX_UNPACKED_BYTES)}. Unpack it first, or use a part of it."
        )
