"""The processes of a job that mpiexec has started, and what they tell each other.

Every exchange begins with `gather`. A rank that fails sends its error there in place of a value,
so wherever the others are, they hear of it next and none is left waiting.
"""

import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from toolkit.backend.arrays import Array, namespace, to_host
from toolkit.backend.threads import affinity, usable_cores
from toolkit.errors import RankError, UserError
from toolkit.system import control_groups
from toolkit.system.mpi import launched

T = TypeVar("T")

# A wait longer than _BUSY_SECONDS is not part of a step, so it sleeps and frees the core.
_BUSY_SECONDS, _NAP_SECONDS, _IDLE_SECONDS = 0.2, 0.002, 0.02


@dataclass(frozen=True)
class _Failure:
    """What a failing rank sends to `gather` in place of a value."""

    text: str


class Ranks:
    """This process's place among those of an MPI job, and its exchanges with them.

    `local` counts the ranks before this one on its machine. `cores` is the number of cores for each
    rank.
    """

    def __init__(self, communicator: Any = None) -> None:
        self._communicator = communicator
        self.rank: int = communicator.rank if communicator else 0
        self.size: int = communicator.size if communicator else 1
        self.local, self._cores = 0, 0
        if communicator:
            self._divide_machines()

    @property
    def cores(self) -> int:
        return self._cores or usable_cores()

    def share(self, count: int) -> range:
        """Give this rank's range of `count` things. It is empty for some if there are too few."""
        return range(-(-count * self.rank // self.size), -(-count * (self.rank + 1) // self.size))

    def gather(self, value: T) -> list[T]:
        """Collect every rank's value, in the order of the ranks."""
        if self.size == 1:
            return [value]
        with self._unbroken():
            self._wait(self._communicator.Ibarrier(), _BUSY_SECONDS)
            values: list[T] = self._communicator.allgather(value)
        for rank, each in enumerate(values):
            if isinstance(each, _Failure) and not isinstance(value, _Failure):
                raise RankError(f"rank {rank} failed: {each.text}")
        return values

    def gather_and_sum(self, value: T, array: Array) -> list[T]:
        """Do a `gather`, and replace each rank's array by the sum of them all."""
        from mpi4py import MPI

        on_host = to_host(array)
        with self._unbroken():
            values = self.gather(value)
            self._wait(self._communicator.Iallreduce(MPI.IN_PLACE, on_host), np.inf)
        if on_host is not array:
            array[...] = namespace(array).asarray(on_host)
        return values

    def all(self, holds: bool) -> bool:
        """Say whether a condition holds on every rank."""
        return holds if self.size == 1 else all(self.gather(holds))

    def tell(self, order: Any) -> None:
        """Send an order from rank 0 to all the others, which `listen`."""
        for rank in range(1, self.size):
            self._communicator.send(order, rank)

    def listen(self) -> Any:
        """Wait for rank 0's next order, without keeping a core busy."""
        while not self._communicator.Iprobe(0):
            time.sleep(_IDLE_SECONDS)
        return self._communicator.recv(source=0)

    @contextmanager
    def together(self) -> Iterator[None]:
        """Make all ranks leave a block alike: if one raises, so do the others."""
        try:
            yield
        except RankError:
            raise
        except BaseException as error:
            self.gather(_Failure(_described(error)))
            raise
        self.gather(None)

    @contextmanager
    def _unbroken(self) -> Iterator[None]:
        """Abort the job if this rank leaves an exchange half-way, since it can tell nobody."""
        try:
            yield
        except RankError:
            raise
        except BaseException as error:
            print(f"rank {self.rank} ends the job: {_described(error)}", file=sys.stderr)
            self._communicator.Abort(1)

    def _wait(self, request: Any, busy_seconds: float) -> None:
        """Wait for a request, yielding the core and later napping.

        MPI's own wait spins, which starves a rank that shares the core.
        """
        start = time.monotonic()
        while not request.Test():
            if time.monotonic() - start < busy_seconds:
                os.sched_yield()
            else:
                time.sleep(_NAP_SECONDS)

    def _divide_machines(self) -> None:
        """Find this rank's place on its machine, and its share of the cores.

        A launcher may have bound each rank to cores of its own already.
        """
        machine, cores = os.uname().nodename, affinity()
        everyone = self.gather((machine, cores))
        neighbours = [theirs for name, theirs in everyone if name == machine]
        self.local = sum(name == machine for name, _ in everyone[: self.rank])
        sharers = sum(bool(cores & theirs) for theirs in neighbours)
        own = min(len(cores) / sharers, control_groups.cpu_quota() / len(neighbours))
        self._cores = min(self.gather(max(1, int(own))))


ALONE = Ranks()
_joined: list[Ranks] = []


def world() -> Ranks:
    """Give the ranks of this job: this process alone, until `join` has found others."""
    return _joined[0] if _joined else ALONE


def join() -> Ranks:
    """Connect to the other processes of an MPI job, if there are any. Every rank must call it."""
    if _joined or (size := launched()[1]) == 1:
        return world()
    copies = f"this is one of {size} processes under MPI, and each would train a copy of its own"
    try:
        from mpi4py import MPI
        from mpi4py.util import pkl5
    except (ImportError, RuntimeError) as error:
        raise UserError(
            f"{copies}, since mpi4py cannot be imported ({str(error).splitlines()[0]}). Install "
            "it with pip install '.[mpi]', or start one process without mpiexec."
        ) from error
    if MPI.COMM_WORLD.size != size:
        raise UserError(
            f"{copies}, since the launcher belongs to another MPI than mpi4py's, "
            f"{MPI.get_vendor()[0]}. Use the mpiexec that comes with that."
        )
    # pkl5 lifts the limit of 2 GiB on a message, which a checkpoint may pass.
    _joined.append(Ranks(pkl5.Intracomm(MPI.COMM_WORLD.Dup())))
    return world()


def _described(error: BaseException) -> str:
    if isinstance(error, UserError):
        return str(error)
    return "".join(traceback.format_exception(error)).rstrip()
