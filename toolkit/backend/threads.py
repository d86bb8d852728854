"""How many threads a run uses, and the mailbox through which fused kernels reach them."""

import bisect
import ctypes
import os
import sys
from contextlib import suppress
from contextvars import ContextVar

import numpy as np

from toolkit.backend.arrays import Array, aligned_zeros
from toolkit.system import control_groups

MAX_THREADS = 256
IDLE, OFFERED, TAKEN, DISMISSED = range(4)
"""The states of a worker slot, which are in its first word."""
SLOT_BYTES = 128
"""Slots are two cache lines apart, since processors fetch lines in pairs."""
# Below this many multiply-adds in a forward pass, another thread costs more than it saves.
_WORK_PER_THREAD = 8_000_000


def affinity() -> set[int]:
    """Give the cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def core_after(count: int) -> int | None:
    """Give the usable core that comes `count` places after this thread's, where Linux tells."""
    if sys.platform != "linux":
        return None
    cores = sorted(affinity())
    return cores[(bisect.bisect_left(cores, ctypes.CDLL(None).sched_getcpu()) + count) % len(cores)]


def move_to(core: int | None) -> None:
    """Move this thread to a core, from which it is then free to go elsewhere.

    In a virtual machine, Linux may start or wake a thread on a busy core while another is idle, and
    leave it there for a second.
    """
    if core is not None:
        with suppress(OSError):
            cores = affinity()
            os.sched_setaffinity(0, [core])
            os.sched_setaffinity(0, cores)


def usable_cores() -> int:
    """Count the cores of the process's affinity, up to what its control group's quota pays for."""
    return max(1, int(min(len(affinity()), control_groups.cpu_quota())))


def threads_for(work: int, cores: int | None = None) -> int:
    """Choose the threads for a step of `work` multiply-adds, by a rule, so that results repeat."""
    return max(1, min(cores or usable_cores(), MAX_THREADS, work // _WORK_PER_THREAD))


def new_mailbox(threads: int) -> Array:
    """Allocate a mailbox with a worker slot for each thread. `cpu.kernels.threads` uses it."""
    return aligned_zeros(threads * SLOT_BYTES // 8, np.int64).reshape(threads, -1)


MAILBOX = ContextVar("mailbox", default=new_mailbox(1))  # noqa: B039  One slot is never written.
current_mailbox = MAILBOX.get
"""Give the mailbox through which a job is shared with the active backend's threads."""
