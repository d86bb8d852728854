"""Showing a run: a live bar on a terminal, and plain lines anywhere else."""

import re
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table
from rich.text import Text

from toolkit.cli import summaries
from toolkit.runner.assembly import Assembly
from toolkit.runner.execution import Observer
from toolkit.runner.planning import Plan
from toolkit.tracking.courier import Courier

_LABEL_WIDTH = 11
_SECONDS_BETWEEN_LINES = 5.0


def _inert(text: str) -> Text:
    """Names from the user's data are shown as they are, and never obeyed as markup or escapes."""
    return Text(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "\ufffd", text))


class Terminal(Observer):
    """With a `title`, the run is one trial of many and gets a single line."""

    def __init__(self, title: str | None = None) -> None:
        self._title = title
        self._console = Console(highlight=False, soft_wrap=not sys.stdout.isatty())
        self._bar: Progress | None = None
        self._validation = ""
        self._first: tuple[float, int] | None = None
        self._line_at = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar:
            self._bar.stop()

    def line(self, text: str) -> None:
        self._console.print(_inert(text), soft_wrap=True)

    def rows(self, rows: summaries.Rows) -> None:
        if not self._console.is_terminal:
            for label, text in rows:
                self.line(f"{label:<{_LABEL_WIDTH}}{text}")
            return
        grid = Table.grid()
        grid.add_column(style="bold cyan", width=_LABEL_WIDTH)
        grid.add_column(overflow="fold")
        for label, text in rows:
            grid.add_row(label, _inert(text))
        self._console.print(grid)

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        self.line("")
        for row in (header, *rows):
            self.line(
                "  ".join(
                    cell.ljust(width) for cell, width in zip(row, widths, strict=True)
                ).rstrip()
            )
        self.line("")

    def finish(self, plan: Plan, path: Path, courier: Courier) -> None:
        """Say where the results are, once MLflow has them."""
        shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        self.rows([("folder", str(shown))])
        if plan.store:
            with (
                self._console.status("sending to MLflow")
                if self._console.is_terminal
                else nullcontext()
            ):
                problems = courier.finish()
            for problem in problems:
                self.warned(problem)
            if not problems:
                self.rows([("dashboard", summaries.dashboard(plan))])

    def started(self, assembly: Assembly) -> None:
        self._steps = assembly.trainer.timetable.steps
        self._monitor = assembly.trainer.monitor.metric
        if self._title:
            self.line(self._title)
        else:
            self.rows(summaries.composition(assembly))
            self.line("")
        if self._console.is_terminal:
            columns = BarColumn(20), TextColumn("{task.description}", markup=False)
            self._bar = Progress(
                *columns, console=self._console, auto_refresh=False, transient=True
            )
            self._task = self._bar.add_task(
                "loading kernels (the first run compiles them)", total=self._steps
            )
            self._bar.start()

    def progressed(self, step: int, loss: float) -> None:
        now = time.monotonic()
        # Speed is counted from the first step's end, since that step loads the kernels.
        self._first = self._first or (now, step)
        place, pace = f"step {step:,}/{self._steps:,}", ""
        figures = f"loss {summaries.number(loss)}  {self._validation}".rstrip()
        if step > self._first[1]:
            speed = (step - self._first[1]) / (now - self._first[0])
            minutes, seconds = divmod(round((self._steps - step) / speed), 60)
            pace = f"{speed:,.{0 if speed >= 10 else 2}f} steps/s  {minutes}:{seconds:02} left"
        if self._bar:
            text = f"{place}  {pace}\n{figures}"  # On one line, 80 columns leave the bar no room.
            self._bar.update(self._task, completed=step, description=text, refresh=True)
        elif not self._title and step > self._first[1] and now >= self._line_at:
            self.line(f"{place}  {figures}  {pace}")
            self._line_at = now + _SECONDS_BETWEEN_LINES

    def recorded(self, step: int, metrics: Mapping[str, float]) -> None:
        if self._monitor in metrics:
            self._validation = f"{self._monitor} {summaries.number(metrics[self._monitor])}"
        if step == self._steps and "train/batch_loss" in metrics:
            self._line_at = 0.0
            self.progressed(step, metrics["train/batch_loss"])
            self._line_at = time.monotonic() + _SECONDS_BETWEEN_LINES

    def warned(self, message: str) -> None:
        print(f"warning: {_inert(message)}", file=sys.stderr)
