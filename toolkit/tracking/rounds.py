"""The courier's own process: it makes its rounds until its input, the orders, ends."""

import json
import os
import queue
import sys
import threading
from pathlib import Path

from toolkit.tracking.folder import RunFolder
from toolkit.tracking.store import Store, redacted

_ROUND_SECONDS = 2.0


def main() -> None:
    os.nice(5)  # Training comes first, but on a busy machine the wait at the end must stay short.
    report, sys.stdout = sys.stdout, sys.stderr
    orders: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(orders,), daemon=True).start()
    from toolkit.tracking.delivery import Delivery

    problems: dict[Delivery, str] = {}
    last_round = False
    while not last_round:
        for line in _take(orders):
            last_round = not line
            if line:
                order = json.loads(line)
                folder, store = RunFolder(Path(order["folder"])), Store(order["uri"])
                problems[Delivery(folder, store, order["experiment"])] = ""
        unreachable: dict[Store, str] = {}
        for delivery in list(problems):
            try:
                if delivery.store in unreachable:
                    problems[delivery] = unreachable[delivery.store]
                elif delivery.advance(abandoned=last_round):
                    del problems[delivery]
            except Exception as error:  # Whatever MLflow raises, the other runs are still owed.
                problems[delivery] = redacted(
                    str(error).splitlines()[0] if str(error) else repr(error)
                )
                if delivery.store.is_server and not delivery.started:
                    unreachable[delivery.store] = problems[delivery]
    for delivery, problem in problems.items():
        message = (
            f"{delivery.folder.path} is complete, but did not all reach {delivery.store}: {problem}"
        )
        print(json.dumps(message), file=report, flush=True)
    # Unloading MLflow takes a noticeable time, which the user would spend waiting.
    os._exit(0)


def _listen(orders: queue.SimpleQueue[str]) -> None:
    for line in sys.stdin:
        orders.put(line)
    orders.put("")


def _take(orders: queue.SimpleQueue[str]) -> list[str]:
    """All the orders there are, waiting one round for the first. An empty one is the last."""
    try:
        lines = [orders.get(timeout=_ROUND_SECONDS)]
    except queue.Empty:
        return []
    while not orders.empty():
        lines.append(orders.get())
    return lines
