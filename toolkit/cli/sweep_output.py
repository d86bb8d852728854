"""A sweep or a study as the terminal shows it."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from toolkit.cli.printing import number
from toolkit.cli.sweep_results import show_results
from toolkit.cli.terminal import SECONDS_BETWEEN_LINES, Terminal
from toolkit.storage import Result, SweepFolder
from toolkit.storage.sweep_records import SweepRecord, Trial
from toolkit.sweep.execution import sweep_resume_command
from toolkit.sweep.results.scores import cause_of
from toolkit.tracking.uploader import Uploader
from toolkit.train.observer import Observer

_REFRESH_SECONDS = 0.1


class SweepTerminal(Terminal):
    """The observer that shows a sweep: its plan, and then its progress over all trials."""

    def __init__(self, uploader: Uploader | None = None) -> None:
        super().__init__(uploader)
        self._ranges: list[tuple[str, str]] = []
        self._count_anew()

    def _count_anew(self) -> None:
        self._running: dict[int, float] = {}
        self._counts: dict[str, int] = {}
        self._best: float | None = None
        self._earlier, self._shown_at = 0, 0.0
        self._start: tuple[float, float] | None = None

    def sweep_started(self, record: SweepRecord) -> None:
        self._record = record
        sizes = "{train:,} train, {val:,} validation, {test:,} test".format(**record.examples)
        threads = f", {record.threads} thread(s) each" if record.threads else ""
        plan = f"{record.expected:,} trials by {record.metric}{threads}"
        if record.comparison:
            plan = f"about {plan}" if any(record.spaces.values()) else plan
            plan += f", on {n} splits" if (n := len(record.comparison.splits)) > 1 else ""
            plan += f", or as many as decide it within {x}" if (x := record.study.budget) else ""
        data = [("data", sizes), *(("", note) for note in record.data_notes)]
        ranges = _spaces(record.spaces)  # The tasks of a benchmark mostly have the same.
        self.rows([(record.kind, plan), *data, *ranges * (ranges != self._ranges)])
        self._ranges = ranges
        self._shown_at = time.monotonic()
        self.start_bar(record.expected)

    def task_started(self, name: str, number: int, count: int) -> None:
        self._count_anew()
        self.rows([("task", f"{name} ({number} of {count})")])

    def task_ended(self, statement: str) -> None:
        self.clear()
        self.rows([("verdict", statement)])
        self.line("")

    def looked(self, message: str) -> None:
        self.rows([("so far", message)])

    def trial_progressed(self, trial: Trial, share: float) -> None:
        self._running[trial.number] = share
        self._show()

    def trial_ended(self, trial: Trial, result: Result, earlier: bool) -> None:
        self._running.pop(trial.number, None)
        self._counts[result.status] = self._counts.get(result.status, 0) + 1
        self._earlier += earlier
        value = result.metrics.get(self._record.metric)
        if result.status == "finished" and value is not None:
            better: Callable[..., Any] = max if self._record.direction == "max" else min
            self._best = value if self._best is None else better(self._best, value)
        if result.status == "failed" and not earlier:
            self.warned(f"trial {trial.number} ({trial.label}) failed: {cause_of(result)}")
        self._show()

    def _show(self) -> None:
        now, bar = time.monotonic(), self.bar
        ended = sum(self._counts.values())
        done = ended + sum(self._running.values())
        total = max(self._record.expected, ended + len(self._running))
        # Speed is counted from the first sign of work, before which the kernels are compiled.
        if self._start is None and done > self._earlier:
            self._start = now, done - self._earlier
        if now < self._shown_at + (_REFRESH_SECONDS if bar else SECONDS_BETWEEN_LINES):
            return
        self._shown_at = now
        words = [f"{ended:,}/{total:,} trials"]
        words += [f"{n} {status}" for status, n in self._counts.items() if status != "finished"]
        words += [] if self._best is None else [f"best {self._record.metric} {number(self._best)}"]
        is_foreseen = total == self._record.expected
        if is_foreseen and self._start and (since := done - self._earlier - self._start[1]) > 0:
            left = (total - done) * (now - self._start[0]) / since
            words.append("{}:{:02} left".format(*divmod(round(left), 60)))
        if bar:
            bar.update(
                self._task, completed=done, total=total, description="  ".join(words), refresh=True
            )
        else:
            self.line("  ".join(words))


def _spaces(spaces: Mapping[str, Mapping[str, Any]]) -> list[tuple[str, str]]:
    def worded(each: Mapping[str, Any]) -> str:
        if "options" in each:
            return ",".join(each["options"][:8]) + ",…" * (len(each["options"]) > 8)
        return f"{each['low']:g} to {each['high']:g}{' (log)' * each['log']}"

    ranges = {
        name: "; ".join(f"{key} {worded(x)}" for key, x in space.items())
        for name, space in spaces.items()
    }
    if not any(ranges.values()):
        return []
    untuned = "no range, so it runs as given"
    texts = [f"{name}: {text or untuned}".removeprefix(": ") for name, text in ranges.items()]
    return [("" if place else "search", text) for place, text in enumerate(texts)]


def watch(work: Callable[[Observer], Result], uploader: Uploader, trusted: bool = True) -> int:
    """Show a sweep at work, and then its results. Returns the exit status."""
    with SweepTerminal(uploader) as terminal:
        result = work(terminal)
        terminal.clear()
        summary = (folder := SweepFolder(result.path)).read_summary()
        show_results(folder, summary, terminal)
        # With a verdict, only tuning trials can have failed, and those are not tried again.
        if result.status == "failed" and not (summary.get("verdict") or summary.get("overall")):
            terminal.rows([("retry", sweep_resume_command(folder, trusted))])
        terminal.finish(result.path)
    return int(result.status == "failed")
