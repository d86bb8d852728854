"""The handle of the background process that syncs run folders to MLflow."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

from toolkit.config.schema import DEFAULT_WAIT
from toolkit.errors import UserError, listing, redacted
from toolkit.storage import RunFolder, last_line
from toolkit.system.files import PACKAGE, shown
from toolkit.tracking.plots.files import plot_files
from toolkit.tracking.store import FAIL_FAST_ENVIRONMENT, MLFLOW_ENVIRONMENT, Store

_START = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from toolkit.tracking.upload_process import main; main()"
)


@dataclass
class UploadStatus:
    """How far the upload of one folder has got. The store has its journal up to `step`."""

    folder: Path
    store: Store
    done: bool = False
    changed: bool = False
    step: int = 0
    problem: str = ""


class Uploader:
    """The handle of the upload process, as a context manager.

    The process imports MLflow while training starts, and then sends journals as they grow. It
    creates nothing until it is given a folder, and never outlives this process. Leaving the block
    waits for the upload: for a store on another machine, `wait` seconds at most.
    """

    def __init__(self) -> None:
        self.wait: float | None = DEFAULT_WAIT
        self.statuses: dict[str, UploadStatus] = {}
        self._process: subprocess.Popen[bytes] | None = None
        self._woken_at = 0.0
        self._exit = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def start(self) -> None:
        """Start the process, unless it is running already."""
        if self._process is None:
            # Files, since a full pipe would hold the uploader up. `finish` closes them.
            self._reports, self._errors = (tempfile.TemporaryFile() for _ in range(2))  # noqa: SIM115
            environment = {**FAIL_FAST_ENVIRONMENT, **os.environ, **MLFLOW_ENVIRONMENT}
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(PACKAGE.parent)],
                stdin=subprocess.PIPE,
                stdout=self._reports,
                stderr=self._errors,
                bufsize=0,
                env=environment | {"OPENBLAS_NUM_THREADS": "1"},
                process_group=0,  # Ctrl-C is for training.
            )

    def watch(self, folder: Path, store: Store, new: bool = False, trusted: bool = False) -> None:
        """Keep uploading a folder until its work is over.

        A `new` one is known to be in no store. Only a `trusted` one's code goes into its model.
        Credentials in the URI go through the pipe, and so into no file or argument list.
        """
        self.start()
        store.remember()
        self.statuses[str(folder)] = UploadStatus(folder, store)
        self._send({"folder": str(folder), "uri": store.uri, "new": new, "trusted": trusted})

    def sync_now(self, folder: Path) -> None:
        """Have a run that has ended uploaded at once, and meanwhile draw its plots here."""
        if status := self.statuses.get(str(folder)):
            self._woken_at = time.monotonic()
            self._send({"wake": True})
            with contextlib.suppress(Exception):  # The uploader will try again, and say what fails.
                plot_files(RunFolder(status.folder))

    def afterwards(self, action: Callable[[], None]) -> None:
        """Call `action` when the block is left, unless the wait for the upload is interrupted."""
        self._exit.callback(action)

    def finish(self) -> list[str]:
        """Wait for the upload. Returns warnings that say what has not arrived, and why."""
        if (process := self._process) is None:
            return []
        with process, self._reports, self._errors:
            try:
                why = self._await(process) if self.statuses else ""
            except BaseException:
                self._exit.pop_all()
                raise
            finally:
                self._process = None
                process.kill()
            for line in _lines(self._reports):
                report = json.loads(line)
                vars(self.statuses[report.pop("folder")]).update(report)
        unsent = [each for each in self.statuses.values() if not each.done]
        stores = dict.fromkeys(each.store for each in unsent)
        return [_unsent_warning([x for x in unsent if x.store == store], why) for store in stores]

    def _await(self, process: subprocess.Popen[bytes]) -> str:
        """Ask the process to finish, and wait. Returns the cause of anything left unsent."""
        spent = time.monotonic() - self._woken_at if self._woken_at else 0.0
        self._send({})
        is_remote = any(each.store.file is None for each in self.statuses.values())
        try:
            process.wait(max(self.wait - spent, 0) if is_remote and self.wait is not None else None)
        except subprocess.TimeoutExpired:
            return f"it took longer than tracking.wait, {self.wait:g} s"
        return redacted(f"the upload stopped early. {''.join(_lines(self._errors)[-1:])}".strip())

    def _send(self, order: dict[str, Any]) -> None:
        assert self._process is not None
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # Its death is reported at the end.
            self._process.stdin.write(json.dumps(order).encode() + b"\n")

    def __exit__(self, *exception: object) -> None:
        self.finish()
        self._exit.close()


def _lines(file: IO[bytes]) -> list[str]:
    file.seek(0)
    return file.read().decode(errors="replace").split("\n")[:-1]


def _unsent_warning(statuses: list[UploadStatus], otherwise: str) -> str:
    first, paths = statuses[0], [shown(each.folder) for each in statuses]
    what = f"{len(paths)} runs ({listing(paths, 3)})"
    if len(paths) == 1:
        last = 0
        with contextlib.suppress(UserError, OSError):
            last = last_line(RunFolder(first.folder).journal)[0]
        steps = f"steps {first.step + 1:,} to {last:,} and " if last > first.step else ""
        what = f"{steps}the result of {paths[0]}"
    parent = Path(os.path.commonpath([each.folder for each in statuses]))
    words = [shown(parent), *first.store.as_overrides()]
    return (
        f"not yet in {first.store}: {what}. The cause: {(first.problem or otherwise).rstrip('.')}. "
        f"Nothing is lost. Send it with: toolkit sync {shlex.join(words)}"
    )
