"""Refusing work that cannot fit, before the system would kill it halfway."""

from contextlib import suppress
from pathlib import Path

import psutil

from toolkit.errors import UserError

# The limit, the use and the statistics of this process's control group, in its versions 2 and 1.
_CONTROL_GROUPS = (
    (Path("/sys/fs/cgroup"), "memory.max", "memory.current"),
    (Path("/sys/fs/cgroup/memory"), "memory.limit_in_bytes", "memory.usage_in_bytes"),
)
_NEGLIGIBLE = 64 << 20


def free_bytes() -> int:
    """What this process may still take, with the page cache counted as free."""
    free = int(psutil.virtual_memory().available)
    for folder, limit, use in _CONTROL_GROUPS:
        with suppress(OSError, ValueError):
            counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            cache = sum(int(counts.get(name, 0)) for name in ("active_file", "inactive_file"))
            room = int((folder / limit).read_text()) - int((folder / use).read_text()) + cache
            free = min(free, room)
    return free


def require_room(size: float, what: str, fix: str, key: str = "") -> None:
    if size > _NEGLIGIBLE and size > (free := free_bytes()):
        raise UserError(
            f"{what} would take about {amount(size)} of memory, and {amount(free)} is free. {fix}",
            key,
        )


def amount(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.0f} MiB"
