"""The process that takes run folders to MLflow, as the training process sees it."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Self

from toolkit.tracking.store import MLFLOW_ENVIRONMENT, Store, redacted

# MLflow's own defaults block for four minutes on a server that is down.
_IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "10"}
_START = (
    "import sys; sys.path.append(sys.argv[1]); from toolkit.tracking.rounds import main; main()"
)


class Courier:
    """Imports MLflow while training starts, and delivers journals as they grow.

    Nothing is created until a folder is handed over. Leaving the block waits for the delivery.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._in_use = False

    def __enter__(self) -> Self:
        return self

    def start(self) -> None:
        if self._process is None:
            self._errors = tempfile.TemporaryFile()  # noqa: SIM115  # Closed by finish.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(Path(__file__).parents[2])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                env={**_IMPATIENT, **os.environ, **MLFLOW_ENVIRONMENT, "OPENBLAS_NUM_THREADS": "1"},
                # Ctrl-C is for training. The courier ends when its input does.
                process_group=0,
            )

    def watch(self, folder: Path, store: Store, experiment: str) -> None:
        """Credentials in the URI go through the pipe, and so into no file or argument list."""
        self.start()
        assert self._process is not None
        assert self._process.stdin is not None
        self._in_use = True
        order = {"folder": str(folder), "uri": store.uri, "experiment": experiment}
        with contextlib.suppress(BrokenPipeError):  # Its death is reported at the end.
            self._process.stdin.write(json.dumps(order).encode() + b"\n")
            self._process.stdin.flush()

    def finish(self) -> list[str]:
        """Wait for the delivery. Returns what could not be delivered, and why."""
        process, self._process = self._process, None
        if process is None:
            return []
        with process, self._errors as errors:
            try:
                if not self._in_use:
                    return []
                problems = [json.loads(line) for line in process.communicate()[0].splitlines()]
                if process.returncode:
                    errors.seek(0)
                    last = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
                    problems.append(f"delivery to MLflow stopped early. {redacted(last)}")
                return problems
            finally:
                process.kill()

    def __exit__(self, *exception: object) -> None:
        self.finish()
