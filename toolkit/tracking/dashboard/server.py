"""MLflow's server on loopback, for a store that is a database."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from toolkit.errors import UserError, redacted
from toolkit.storage import locked
from toolkit.system.files import write_atomically
from toolkit.tracking.dashboard.links import HOST, USUAL_PORT, last_port, port_note
from toolkit.tracking.store import MLFLOW_ENVIRONMENT, Store

_USUAL_PORTS = range(USUAL_PORT, USUAL_PORT + 20)
# The server's input ends when its owner does, even by kill -9, and takes its workers along.
_START = """
import os, runpy, signal, threading
def follow_owner():
    os.read(0, 1)
    os.killpg(os.getpgrp(), signal.SIGTERM)
threading.Thread(target=follow_owner, daemon=True).start()
runpy.run_module("mlflow", run_name="__main__", alter_sys=True)
"""


@contextmanager
def serve(store: Store, port: int | None) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Run MLflow's server on loopback for the block. Yields its address and its process."""
    port = _free_port(port, last_port(store))
    _check(store)
    command = [sys.executable, "-P", "-c", _START, "server", "--host", HOST, "--port", str(port)]
    # With its default workers and job runners, the server takes three times as long and 3 GB.
    command += ["--workers", "1", "--artifacts-destination", store.artifacts.as_uri()]
    environment = os.environ | MLFLOW_ENVIRONMENT | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    environment["MLFLOW_BACKEND_STORE_URI"] = store.uri
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=log, stderr=log, process_group=0
        ) as server,
    ):
        try:
            while not _answers(port):
                if server.poll() is not None:
                    log.seek(0)
                    said = redacted(log.read()[-2000:].decode(errors="replace"))
                    raise UserError(f"MLflow could not serve {store}. It said:\n{said}")
                time.sleep(0.2)
            with _port_noted(store, port):
                yield f"http://{HOST}:{port}", server
        finally:
            # macOS refuses to signal a group that has a zombie. Leaving the block closes the
            # server's input, which ends it too, and then waits for it.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(server.pid, signal.SIGTERM)


@contextmanager
def _port_noted(store: Store, port: int) -> Iterator[None]:
    """Note the port for the links that commands print, unless another server has the store."""
    note = port_note(store)
    with ExitStack() as stack:
        with suppress(OSError):
            note.parent.mkdir(parents=True, exist_ok=True)
            if stack.enter_context(locked(note.with_suffix(".lock"), 0)):
                write_atomically(note, str(port))
        yield


def _check(store: Store) -> None:
    """Refuse a store that the server would migrate, or could not open."""
    os.environ.update(MLFLOW_ENVIRONMENT)
    from sqlalchemy.exc import SQLAlchemyError

    from toolkit.tracking.database import require_usable

    with suppress(SQLAlchemyError):  # The server will say what is wrong.
        if store.file is None or store.file.exists():
            require_usable(store)


def _free_port(wanted: int | None, last: int) -> int:
    for port in [last, *_USUAL_PORTS] if wanted is None else [wanted]:
        with suppress(OSError, OverflowError), socket.create_server((HOST, port)) as trial:
            return int(trial.getsockname()[1])
    raise UserError(f"port {wanted or _USUAL_PORTS[0]} is not free. Choose another one.", "--port")


def _answers(port: int) -> bool:
    with suppress(OSError), socket.create_connection((HOST, port), timeout=1):
        return True
    return False
