"""The thread pool, which shares one job among threads in about a microsecond.

Waking a sleeping thread takes as long as a small matrix product, so workers spin in compiled code
while a run is busy. `kernels.threads` has that code.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from toolkit.backend.arrays import Array, address_of
from toolkit.backend.cpu.jobs import kernels
from toolkit.backend.threads import DISMISSED, IDLE, affinity, core_after, current_mailbox, move_to

ELEMENTS_PER_THREAD = 32_768
"""Less than this of elementwise work is not worth sending to another core."""

_MOST_PARTS_EACH, _LONG_PART = 4, 4


def parts_for(elements: int) -> int:
    """Decide into how many parts to cut that many elements of elementwise work.

    Long work has several parts for each thread, so that a quick thread can relieve a slow one.
    """
    threads, worth = len(current_mailbox()), elements // ELEMENTS_PER_THREAD
    if threads == 1 or worth <= threads:
        return max(1, min(threads, worth))
    return threads * max(1, min(_MOST_PARTS_EACH, worth // (threads * _LONG_PART)))


@contextmanager
def running(mailbox: Array) -> Iterator[None]:
    """Keep a worker thread on each slot but the first, which is the calling thread's."""
    may_move, workers = len(mailbox) <= len(affinity()), []
    for slot in range(1, len(mailbox)):
        serve = kernels.threads.serve.here(address_of(mailbox), slot, may_move)
        workers.append(threading.Thread(target=_work, args=(serve, mailbox, slot), daemon=True))
    try:
        for worker in workers:
            worker.start()
        yield
    finally:
        mailbox[:, 0] = DISMISSED
        for worker in filter(threading.Thread.is_alive, workers):
            worker.join()
        mailbox[:, 0] = IDLE


def _work(serve: Callable[[], None], mailbox: Array, slot: int) -> None:
    """Serve a slot, and leave the caller's core whenever the system has put this thread there."""
    serve()
    while mailbox[slot, 0] != DISMISSED:
        move_to(core_after(slot))
        serve()


@contextmanager
def subnormals_flushed() -> Iterator[None]:
    """Treat subnormal numbers as zero on this thread, and on those that it starts in the block.

    On x86, arithmetic on them is very slow. They are common late in training, in the gradients of
    examples that the model is sure of.
    """
    swap = kernels.threads.swap_flushing.here(np.full(1, -1))
    swap()
    try:
        yield
    finally:
        swap()
