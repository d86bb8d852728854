"""Files: atomic writes, the cache folder, digests of source code, and paths in messages."""

import errno
import hashlib
import os
import shlex
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PACKAGE = Path(__file__).parents[1]
BUILT_IN = PACKAGE if (PACKAGE / "conf").is_dir() else PACKAGE.parent
"""The home of the shipped `conf/` and `experiments/`: inside a wheel's package, or beside it."""
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def replacing(path: Path, backup: Path | None = None) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` in one step, once it is whole and on disk.

    If writing fails, what was there stays. Otherwise it goes to `backup`, if there is one.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if backup:
            with suppress(FileNotFoundError):
                path.replace(backup)
        draft.replace(path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write a whole file through `replacing`."""
    with replacing(path) as file:
        file.write(content.encode(errors="replace") if isinstance(content, str) else content)


def remove_drafts(folder: Path) -> None:
    """Remove the temporary files that a killed process left behind in `replacing`."""
    for draft in folder.glob(".*.tmp"):
        draft.unlink(missing_ok=True)


def cache_folder() -> Path:
    """The user's cache. The install folder will not do: it may be read-only."""
    if chosen := os.environ.get("TOOLKIT_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "experiment-toolkit"


def source_digest(package: Path) -> str:
    """SHA-256 of all the Python files in a folder."""
    sources = sorted(package.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()


def quoted(path: Path) -> str:
    """A path as one word of a command that a message prints."""
    return shlex.quote(text if (text := shown(path))[0] != "-" else f"./{text}")


def shown(path: Path) -> str:
    """A path as the user would type it: relative, if it is under the working directory."""
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)
