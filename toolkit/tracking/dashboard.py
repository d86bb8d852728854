"""MLflow's dashboard on a local store."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from toolkit.errors import UserError
from toolkit.tracking.store import MLFLOW_ENVIRONMENT, Store, redacted

_HOST = "127.0.0.1"
_USUAL_PORTS = range(5000, 5020)


@contextmanager
def serve(store: Store, port: int | None) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """A server on loopback that answers: its address and its process. It ends with the block."""
    port = _free_port(port)
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--host", _HOST, "--port", str(port)]
    # With its default workers and job runners, the server takes three times as long and 3 GB.
    command += ["--workers", "1", "--artifacts-destination", str(store.artifacts)]
    environment = os.environ | MLFLOW_ENVIRONMENT | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    environment["MLFLOW_BACKEND_STORE_URI"] = store.uri
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log, process_group=0)
        try:
            while not _answers(port):
                if server.poll() is not None:
                    log.seek(0)
                    said = redacted(log.read()[-2000:].decode(errors="replace"))
                    raise UserError(f"MLflow could not serve {store}. It said:\n{said}")
                time.sleep(0.2)
            yield f"http://{_HOST}:{port}", server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()


def _free_port(wanted: int | None) -> int:
    for port in _USUAL_PORTS if wanted is None else [wanted]:
        with suppress(OSError, OverflowError), socket.create_server((_HOST, port)) as trial:
            return int(trial.getsockname()[1])
    raise UserError(f"port {wanted or _USUAL_PORTS[0]} is not free. Choose another one.", "--port")


def _answers(port: int) -> bool:
    with suppress(OSError), socket.create_connection((_HOST, port), timeout=1):
        return True
    return False
