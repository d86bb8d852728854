"""What a Jupyter notebook shows: progress while the work goes on, and results as HTML."""

import base64
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import jinja2

from toolkit.storage import Result, RunFolder, Summary, SweepRecord, Trial
from toolkit.sweep.report.paper_tables import TextTable, tables_of
from toolkit.sweep.report.scales import number_text
from toolkit.sweep.results.summary import baseline_rows
from toolkit.system.files import shown
from toolkit.tracking.dashboard.links import link_of
from toolkit.tracking.plots.files import plot_files
from toolkit.train.observer import Observer

_REFRESH_SECONDS = 0.25
_MOST_ROWS = 20
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("toolkit.api"), autoescape=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.globals["most_rows"] = _MOST_ROWS


def _rendered(macro: str, *arguments: Any) -> str:
    return str(getattr(_TEMPLATES.get_template("notebook.html").module, macro)(*arguments))


def run_as_html(result: Result) -> str:
    """A run's status, its metrics beside any baselines', and its learning curves."""
    rows = {split: _of_split(result.metrics, split) for split in ("train", "val", "test")}
    held_out = "test" if rows["test"] else "val"
    rows |= {f"{k} ({held_out})": _of_split(x, held_out) for k, x in result.baselines.items()}
    names = [*dict.fromkeys(name for row in rows.values() for name in row)]
    cells = [[k, *(row.get(name, "") for name in names)] for k, row in rows.items() if row]
    best = f"The best checkpoint, of step {result.best_step or 0:,}."
    tables = [TextTable(best, ["", *names], cells)] if cells else []
    has_ended = result.steps and result.status in ("finished", "diverged")
    folder = RunFolder(result.path)
    curves = plot_files(folder).get("curves.png", b"") if has_ended and folder.exists() else b""
    headline = f"{result.status.capitalize()} after {result.steps:,} steps."
    picture, files = base64.b64encode(curves).decode(), {"Folder": shown(result.path)}
    link = link_of(result.path)
    return _rendered("result", headline, [], result.warnings, tables, picture, files, link)


def _of_split(metrics: Mapping[str, float], split: str) -> dict[str, str]:
    parts = ((key.partition("/"), value) for key, value in metrics.items())
    return {name: number_text(value) for (own, _, name), value in parts if own == split}


def study_as_html(path: Path, status: str, summary: Summary) -> str:
    """A study's conclusion, the tables that a paper would show, and its warnings."""
    verdict, tables = summary.get("verdict"), tables_of(summary)
    conclusion = verdict or summary.get("overall")
    headline = f"{status.capitalize()}, with {len(summary['trials']):,} trials."
    more = list(verdict.get("findings", ())) if verdict else []
    if conclusion:
        headline, first = conclusion["statement"], tables[0]
        tables[0] = replace(first, caption=first.caption.removeprefix(headline))
    if verdict and (advice := verdict.get("advice")):
        more.insert(0, advice["statement"])
    metrics, baselines = baseline_rows(summary)
    if rows := [[name, *map(number_text, values)] for name, values in baselines.items()]:
        tables.append(TextTable("Other models on the same rows.", ["baseline", *metrics], rows))
    failed = [x for x in summary["trials"] if x["status"] == "failed"][:_MOST_ROWS]
    warnings = [*(f"trial {x['trial']} failed: {x['error']}" for x in failed), *summary["warnings"]]
    files = {"Report": shown(path / "report.html")} if (path / "report.html").exists() else {}
    return _rendered("result", headline, more, warnings, tables, "", files, link_of(path))


class NotebookProgress(Observer):
    """The observer that shows a progress bar in a Jupyter kernel, and nothing anywhere else.

    It is a context manager. The bar goes when the block ends.
    """

    def __init__(self) -> None:
        shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
        self._is_shown = hasattr(shell, "kernel")
        self._display: Any = None
        self._shown_at, self._total, self._about, self._task = 0.0, 1, "", ""
        self._monitor = ""
        self._shares: dict[int, float] = {}

    def __enter__(self) -> Self:
        self._show(None, "preparing")
        return self

    def __exit__(self, *exception: object) -> None:
        if self._display:
            self._display.update({"text/html": "", "text/plain": ""}, raw=True)

    def started(self, overview: Sequence[tuple[str, str]], steps: int, monitor: str) -> None:
        self._total, self._monitor, self._shown_at = steps, monitor, 0.0
        self._show(None, "loading kernels, which are compiled once on this machine")

    def logged(self, step: int, metrics: Mapping[str, float]) -> None:
        if self._monitor in metrics:
            self._about = f", {self._monitor} {number_text(metrics[self._monitor])}"

    def progressed(self, step: int, loss: float) -> None:
        self._show(step / self._total, f"step {step:,} of {self._total:,}{self._about}")

    def task_started(self, name: str, number: int, count: int) -> None:
        self._task = f"{name} (task {number} of {count}): "

    def sweep_started(self, record: SweepRecord) -> None:
        self._total, self._shares, self._about, self._shown_at = record.expected, {}, "", 0.0
        self._show_trials()

    def looked(self, message: str) -> None:
        self._about = f". So far: {message}"

    def trial_progressed(self, trial: Trial, share: float) -> None:
        self._shares[trial.number] = min(share, 0.99)
        self._show_trials()

    def trial_ended(self, trial: Trial, result: Result, earlier: bool) -> None:
        self._shares[trial.number] = 1
        self._show_trials()

    def _show_trials(self) -> None:
        if self._is_due():
            shares, total = self._shares.values(), max(self._total, len(self._shares))
            ended = f"{sum(x == 1 for x in shares):,} of {total:,} trials"
            self._show(sum(shares) / total, self._task + ended + self._about)

    def _is_due(self) -> bool:
        return self._is_shown and time.monotonic() >= self._shown_at + _REFRESH_SECONDS

    def _show(self, share: float | None, text: str) -> None:
        if not self._is_due():
            return
        content = {"text/html": _rendered("progress", share, text), "text/plain": text}
        if self._display:
            self._display.update(content, raw=True)
        else:
            self._display = sys.modules["IPython"].display.display(
                content, raw=True, display_id=True
            )
        self._shown_at = time.monotonic()
