"""Showing a run: a live bar on a terminal, and plain lines anywhere else."""

import os
import signal
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Self

from rich.progress import BarColumn, Progress, TextColumn

from toolkit.backend.cpu import kernel_cache
from toolkit.cli import startup, summaries
from toolkit.cli.printing import Printer, number
from toolkit.errors import KernelWarning
from toolkit.system.files import shown
from toolkit.tracking.uploader import Uploader
from toolkit.train.observer import Observer

SECONDS_BETWEEN_LINES = 5.0


class Terminal(Printer, Observer):
    """The observer that shows a run, as a context manager.

    However the block ends, it waits for the `uploader`, and says what could not be sent.
    """

    def __init__(self, uploader: Uploader | None = None) -> None:
        super().__init__()
        self._uploader = uploader
        self.bar: Progress | None = None
        self._validation = ""
        self._first: tuple[float, int] | None = None
        self._line_at = 0.0
        self._show_warning: Callable[..., None] = warnings.showwarning

    def __enter__(self) -> Self:
        said = "this takes a few seconds, once on this machine"
        kernel_cache.compiling[:] = [lambda: self.rows([("compiling", said)])]
        self._show_warning, warnings.showwarning = warnings.showwarning, self._python_warned
        return self

    def __exit__(self, *exception: object) -> None:
        kernel_cache.compiling.clear()
        warnings.showwarning = self._show_warning
        self.await_upload()

    def _python_warned(self, message: Warning | str, *details: Any, **more: Any) -> None:
        if isinstance(message, KernelWarning):
            self.warned(str(message))
        else:
            self._show_warning(message, *details, **more)

    def clear(self) -> None:
        if self.bar:
            self.bar.stop()

    def await_upload(self) -> bool:
        """Wait for the upload to MLflow, and return whether it is complete."""
        self.clear()
        if self._uploader is None:
            return True
        is_seen = self.console.is_terminal and self._uploader.statuses
        with self.console.status("sending to MLflow") if is_seen else nullcontext():
            problems = self._uploader.finish()
        for problem in problems:
            self.warned(problem)
        return not problems

    def finish(self, path: Path) -> None:
        """Say where the results are, once MLflow has them."""
        self.rows([("folder", shown(path))])
        upload = self._uploader.statuses.get(str(path)) if self._uploader else None
        if upload and self.await_upload():
            self.unbroken_rows(summaries.dashboard(path))

    def noted(self, message: str) -> None:
        self.rows([("resume", message)])

    def aborted(self) -> None:
        if self.bar:
            os.write(1, b"\x1b[?25h\n")  # The bar has hidden the cursor.
        os._exit(128 + signal.SIGINT)

    def started(self, overview: Sequence[tuple[str, str]], steps: int, monitor: str) -> None:
        self._steps, self._monitor = steps, monitor
        self.rows(list(overview))
        self.line("")
        self.start_bar(steps)

    def start_bar(self, total: int) -> None:
        if self.console.is_terminal:
            columns = BarColumn(20), TextColumn("{task.description}", markup=False)
            self.bar = Progress(*columns, console=self.console, auto_refresh=False, transient=True)
            self._task = self.bar.add_task("loading kernels", total=total)
            self.bar.start()

    def progressed(self, step: int, loss: float) -> None:
        now = time.monotonic()
        # Speed is counted from the first step's end, since that step loads the kernels.
        self._first = self._first or (now, step)
        startup.started()
        place, pace = f"step {step:,}/{self._steps:,}", ""
        metrics = f"loss {number(loss)}  {self._validation}".rstrip()
        if step > self._first[1]:
            speed = (step - self._first[1]) / (now - self._first[0])
            minutes, seconds = divmod(round((self._steps - step) / speed), 60)
            pace = f"{speed:,.{0 if speed >= 10 else 2}f} steps/s  {minutes}:{seconds:02} left"
        if self.bar:
            text = f"{place}  {pace}\n{metrics}"  # On one line, 80 columns leave the bar no room.
            self.bar.update(self._task, completed=step, description=text, refresh=True)
        elif step > self._first[1] and now >= self._line_at:
            self.line(f"{place}  {metrics}  {pace}")
            self._line_at = now + SECONDS_BETWEEN_LINES

    def logged(self, step: int, metrics: Mapping[str, float]) -> None:
        if self._monitor in metrics:
            self._validation = f"{self._monitor} {number(metrics[self._monitor])}"
        if step == self._steps and "train/batch_loss" in metrics:
            self._line_at = 0.0
            self.progressed(step, metrics["train/batch_loss"])
            self._line_at = time.monotonic() + SECONDS_BETWEEN_LINES
