"""Turning Ctrl-C, SIGTERM and SIGHUP into a request to stop after the current step."""

import multiprocessing
import os
import select
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass
class StopRequest:
    """A request to stop. `number` is that of the first signal, or 0 while there is none."""

    number: int = 0


@contextmanager
def graceful_stop(abort: Callable[[], None]) -> Iterator[StopRequest]:
    """Within the block, a signal only sets the request. Ignored signals stay ignored.

    A Ctrl-C after the first signal calls `abort`.
    """
    request = StopRequest()

    def note(number: int, frame: FrameType | None) -> None:
        if request.number and number == signal.SIGINT:
            abort()
        if not request.number:
            request.number = number
            _silence_dead_outputs()
            with suppress(OSError):  # `print` may be what the signal has interrupted.
                if multiprocessing.parent_process() is None:  # A sweep speaks for its workers.
                    os.write(2, b"\nStopping after this step. Another Ctrl-C leaves at once.\n")

    is_main = threading.current_thread() is threading.main_thread()
    heeded = [each for each in SIGNALS if is_main and signal.getsignal(each) != signal.SIG_IGN]
    before = {each: signal.signal(each, note) for each in heeded}
    try:
        yield request
    finally:
        for each, handler in before.items():
            signal.signal(each, handler or signal.SIG_DFL)


def _silence_dead_outputs() -> None:
    """Redirect a closed terminal's output to /dev/null, or the progress bar would raise."""
    outputs = select.poll()
    for descriptor in (1, 2):
        outputs.register(descriptor, select.POLLOUT)
    for descriptor, events in outputs.poll(0):
        if events & (select.POLLHUP | select.POLLERR):
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), descriptor)
