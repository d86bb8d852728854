"""The user's own files: finding them, and reading their bytes."""

import json
import os
from pathlib import Path

from toolkit.data.files.archives import unpacked
from toolkit.errors import UserError, nearest


def existing(path: str | os.PathLike[str], key: str = "path", folder: bool = False) -> Path:
    """Check that a path names a file on this machine, or with `folder` a file or a folder.

    A leading `~` is expanded. An error is reported under the setting `key`.
    """
    path = os.fspath(path)
    if not path or "://" in path:
        raise UserError(f"expected the name of a file on this machine, got '{path}'.", key)
    file = Path(os.path.expanduser(path))
    try:
        if file.is_file() or (folder and file.is_dir()):
            return file
        if file.exists():
            if file.is_dir():
                raise UserError(f"{path} is a folder. Name a file in it.", key)
            raise UserError(f"{path} is not a regular file. Save it first.", key)
        siblings = [each.name for each in file.parent.iterdir()] if file.parent.is_dir() else []
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.", key) from error
    match = nearest(file.name, siblings)
    hint = f"Did you mean '{file.with_name(match)}'?" if match else f"Paths start at {Path.cwd()}."
    raise UserError(f"there is no file '{path}'. {hint}", key)


def read_file(path: Path) -> bytes:
    """Read a file's bytes, and unpack them if they are compressed."""
    try:
        return unpacked(path.read_bytes(), str(path))
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.", "path") from error


def marked_encoding(content: bytes) -> str | None:
    """The name of UTF-16 or UTF-32, if the content starts with its byte-order mark."""
    # The guesses that it makes without a mark have a suffix, such as utf-16-le.
    return found if (found := json.detect_encoding(content)) in ("utf-16", "utf-32") else None
