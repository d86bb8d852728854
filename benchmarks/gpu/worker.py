"""A process that holds the contenders of one row in one precision, and runs them on request.

A failed capture or a bad address spoils a process for good. So any failure ends the worker, and
the next request starts another, which builds what it is asked for anew.
"""

import gc
import math
import multiprocessing
import os
import time
import traceback
import warnings
from collections import defaultdict
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from benchmarks.gpu import with_toolkit
from benchmarks.gpu.workloads import WORKLOADS
from toolkit.backend import Backend

OURS = ("toolkit", "toolkit-graph")
PEERS = ("eager", "graph", "compile-graph", "reduce-overhead", "two-graphs")
COMPILED = PEERS[2:]

# Graphs are captured within four steps, so the later of these are replays.
CHECK_STEPS = 8
# The toolkit's loop reads its losses this often by default.
_WINDOW = 50
_FEWEST_STEPS = 3
_SLOW_TO_COMPILE = ("lm", "resnet", "large_lm")


class Case(NamedTuple):
    """What a worker measures. On the device `cpu` it only tries the benchmark's own code."""

    row: str
    precision: str
    device: str = "cuda"


class ContenderError(Exception):
    """A contender raised, crashed or took too long."""


class Worker:
    """The handle of a worker process. `patience` is the most seconds to wait for an answer."""

    def __init__(self, case: Case, names: Sequence[str], patience: float, profiles: bool) -> None:
        self.case, self.names, self._patience = case, names, patience
        self._needs_torch = profiles or any(name in PEERS for name in names)
        self._process: Any = None

    def ask(self, method: str, name: str, *arguments: object) -> Any:
        """Call a method of `Measured` on a contender."""
        if self._process is None:
            self._start()
        try:
            self._connection.send((method, name, arguments))
            if self._connection.poll(self._patience):
                answer, fault = self._connection.recv()
            else:
                fault = f"no answer within {self._patience:g} s (see --patience)"
        except (EOFError, OSError):
            self._process.join(5)
            fault = f"its process ended with status {self._process.exitcode}"
        if fault:
            self.close()
            raise ContenderError(fault)
        return answer

    def close(self) -> None:
        if (process := self._process) is not None:
            self._process = None
            process.kill()
            process.join()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, self.case, self._needs_torch))
        process.start()
        self._process = process
        theirs.close()


class Measured:
    """A contender that has taken its first steps, which compile and capture."""

    def __init__(self, name: str, case: Case) -> None:
        self._training, self._device, self._losses = _training(name, case), case.device, []
        with self._training.active():
            for _ in range(CHECK_STEPS):
                self._training.step()
                self._losses.append(self._training.read())
        gc.freeze()  # Or a collection of all that the compiler left falls into someone's round.

    def first_losses(self) -> list[float]:
        return self._losses

    def microseconds(self, seconds: float) -> float:
        """The time of a step, over a round of about `seconds`."""
        with self._training.active():
            self._run(1)  # The device and its caches last served another contender.
            steps = max(_FEWEST_STEPS, math.ceil(seconds / self._run(2)))
            if steps > _WINDOW / 2:
                steps = _WINDOW * math.ceil(seconds / self._run(_WINDOW) / _WINDOW)
            return 1e6 * self._run(steps)

    def kernels(self, steps: int) -> list[tuple[str, float, float]]:
        """Each kernel's or copy's name, with its launches and its microseconds in a step."""
        import torch

        kind = self._device.upper()
        torch.zeros(1, device=self._device).item()  # The profiler needs PyTorch to have started.
        activities = [getattr(torch.profiler.ProfilerActivity, kind)]
        with self._training.active(), torch.profiler.profile(activities=activities) as profile:
            self._run(steps)
        times = defaultdict(list)
        for event in profile.events():
            if event.device_type.name == kind and not event.is_user_annotation:
                times[event.name].append(event.time_range.elapsed_us())
        return [(name, len(each) / steps, sum(each) / steps) for name, each in times.items()]

    def _run(self, steps: int) -> float:
        """Take steps, wait for them, and give the seconds of one."""
        step, start = self._training.step, time.perf_counter()
        for done in range(0, steps, _WINDOW):
            for _ in range(min(_WINDOW, steps - done)):
                step()
            if not math.isfinite(loss := self._training.read()):
                raise FloatingPointError(f"the loss became {loss}")
        return (time.perf_counter() - start) / steps


def _training(name: str, case: Case) -> Any:
    workload = WORKLOADS[case.row]
    if name in PEERS:
        from benchmarks.gpu import with_torch

        return with_torch.Training(name, case.row, workload, case.precision, case.device)
    if case.device == "cpu":
        return with_toolkit.Training(workload, Backend())
    backend = with_toolkit.backend_for(case.precision, graph=name == "toolkit-graph")
    return with_toolkit.Training(workload, backend)


def _serve(connection: Connection, case: Case, needs_torch: bool) -> None:
    """The main function of a worker."""
    is_slow = case.row in _SLOW_TO_COMPILE
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4" if is_slow else "1")
    os.nice(0 if is_slow else 5)  # The longest compilations decide when timing can begin.
    warnings.filterwarnings("ignore", ".*(capturable=True|TensorFloat32 tensor cores|Profiler cl)")
    if needs_torch:
        import torch  # Before CuPy, so that both use the CUDA libraries that PyTorch came with.

        torch.set_num_threads(1)
    built: dict[str, Measured] = {}
    while True:
        try:
            method, name, arguments = connection.recv()
        except EOFError:
            return
        try:
            if name not in built:
                built[name] = Measured(name, case)
            connection.send((getattr(built[name], method)(*arguments), ""))
        except Exception as error:
            print(f"{case.row}, {case.precision}, {name}:", traceback.format_exc(-8), flush=True)
            connection.send((None, _reason(error)))


def _reason(error: BaseException) -> str:
    """An error on one line. A failed capture ends in a second one, which hides the cause."""
    while "previous error during capture" in str(error) and error.__context__:
        error = error.__context__
    return f"{type(error).__name__}: {' '.join(str(error).split())[:240]}"
