"""The upload process. It reads orders as JSON lines, and syncs their folders every few seconds.

An empty order says that no more will come. Progress goes back as JSON lines on standard output.
"""

import functools
import gc
import json
import os
import queue
import re
import socket
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toolkit.errors import UserError, redacted
from toolkit.tracking.store import Store

if TYPE_CHECKING:
    from toolkit.tracking.sync import FolderSync

_SYNC_SECONDS = 2.0
# After the last order, these pauses come between the attempts at what is still pending.
_LAST_PAUSES = (0.0, 0.3, 1.0)


def main() -> None:
    """Serve orders until the last, try what is pending a few more times, and exit."""
    gc.set_threshold(100_000, 100)  # Until MLflow is loaded, all that is made is there to stay.
    sys.stdout = sys.stderr  # The real one is for reports alone.
    orders: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(orders,), daemon=True).start()
    from toolkit.tracking.run_sync import RunSync
    from toolkit.tracking.sweep_sync import SweepSync

    gc.freeze()
    gc.set_threshold(10_000, 10)
    os.nice(5)  # Training comes first, but on a busy machine the wait at the end must stay short.
    pending: dict[str, FolderSync] = {}
    is_last = False
    while not is_last:
        for order in _take(orders):
            is_last = not order
            if "folder" in order:
                path, store = order.pop("folder"), Store(order.pop("uri"))
                kind = SweepSync if Path(path, "sweep.json").exists() else RunSync
                pending.setdefault(path, kind(Path(path), store, **order))
                _report(path, done=False)
        if not is_last:
            _sync_all(pending)
    for pause in _LAST_PAUSES:
        if pending:
            time.sleep(pause)
            _sync_all(pending)
    # Unloading MLflow takes a noticeable time, which the user would spend waiting.
    os._exit(0)


def _sync_all(pending: "dict[str, FolderSync]") -> None:
    """Advance each sync once. After one fails to reach a store, the others skip that store."""
    unreachable: dict[Store, str] = {}
    for path, sync in list(pending.items()):
        if sync.store in unreachable:
            _report(path, problem=unreachable[sync.store])
            continue
        try:
            done = sync.advance(functools.partial(_report_step, path))
        except Exception as error:  # Whatever MLflow raises, the other runs are still pending.
            if fault := _network_fault(error):
                unreachable[sync.store] = fault
            _report(path, problem=cause_of(error))
            continue
        problem = "" if done else "it is still running"
        _report(path, done=done, changed=sync.changed, problem=problem)
        if done:
            del pending[path]


def _report_step(folder: str, step: int) -> None:
    _report(folder, step=step)


def _report(folder: str, **report: Any) -> None:
    os.write(1, json.dumps({"folder": folder, **report}).encode() + b"\n")


def cause_of(error: Exception) -> str:
    """Why a store could not be asked, in a few words."""
    return _network_fault(error) or _worded(error)


def _network_fault(error: BaseException | None) -> str:
    """Why a server could not be reached, found among an error's causes. Empty if it was reached."""
    while error is not None:
        if isinstance(error, ConnectionRefusedError):
            return "connection refused"
        if isinstance(error, socket.gaierror):
            return "failed to resolve the host's name"
        if isinstance(error, TimeoutError):
            return "the request timed out"
        error = error.__cause__ or error.__context__
    return ""


def _worded(error: Exception) -> str:
    """An error as one short line. MLflow's own messages hold whole URLs and response bodies."""
    text = str(error) or repr(error)
    if isinstance(error, UserError):
        return redacted(text)  # It may end in a command, which must stay whole.
    if answer := re.search(r"(?:too many|error code) (\d{3})", text):
        return f"the server answered {answer[1]}"
    return redacted(text.splitlines()[0])[:500]


def _listen(orders: queue.SimpleQueue[dict[str, Any]]) -> None:
    for line in sys.stdin:
        orders.put(json.loads(line))
    os._exit(1)  # The owner has been killed.


def _take(orders: queue.SimpleQueue[dict[str, Any]]) -> list[dict[str, Any]]:
    """All the orders there are, waiting a while for the first."""
    try:
        taken = [orders.get(timeout=_SYNC_SECONDS)]
    except queue.Empty:
        return []
    while not orders.empty():
        taken.append(orders.get())
    return taken
