"""How many threads a run uses, and running compiled code on them."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any

# Below this many multiply-adds in a forward pass, waking a second thread costs more than it saves.
_WORK_PER_THREAD = 8_000_000


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def threads_for(work: int) -> int:
    """The thread count for a step of `work` multiply-adds: a rule, so that results repeat."""
    return max(1, min(usable_cores(), work // _WORK_PER_THREAD))


def limit_blas(threads: int) -> AbstractContextManager[Any]:
    from threadpoolctl import threadpool_limits

    limit: AbstractContextManager[Any] = threadpool_limits(threads, user_api="blas")
    return limit


def run_together(jobs: Sequence[Callable[[], None]]) -> None:
    """Run jobs that release the GIL side by side, the first on the calling thread."""
    if len(jobs) == 1:
        jobs[0]()
        return
    pool = _pool(len(jobs) - 1, os.getpid())
    others = [pool.submit(job) for job in jobs[1:]]
    jobs[0]()
    for other in others:
        other.result()


@functools.cache
def _pool(workers: int, process: int) -> ThreadPoolExecutor:
    """One pool for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(workers, f"toolkit-{process}")
