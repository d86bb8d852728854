"""The sync of a sweep: the parent run, under which its trials are nested."""

import functools
import re
from pathlib import Path

from mlflow.entities import Metric

from toolkit.errors import DamagedFileError, UserError
from toolkit.storage import SweepFolder, SweepRecord, UploadRecord, checksum
from toolkit.tracking.client import find_remote
from toolkit.tracking.naming import key_of, ms, params_of, provenance_tags
from toolkit.tracking.store import Store
from toolkit.tracking.sync import FinalState, FolderSync, RunHeader

_ATTACHED = ("report.html", "summary.json", "trials.csv", "recommended.yaml")


class SweepSync(FolderSync):
    """The sync of a sweep folder, without its trials."""

    def __init__(self, path: Path, store: Store, new: bool, trusted: bool) -> None:
        self.folder = SweepFolder(path)
        super().__init__(self.folder, store, new)

    def _header(self) -> RunHeader:
        record = self.folder.read(SweepRecord)
        given = dict(line.lstrip("+").partition("=")[::2] for line in record.overrides)
        tags = provenance_tags(record) | {"toolkit.kind": record.kind}
        benchmark = self.folder.path.parents[1] if record.task else self.folder.path
        if record.task and sweep_identity(benchmark)[0] == record.task.id:
            tags["mlflow.parentRunId"] = mlflow_id_of(self.store, benchmark)
        params = params_of({"swept": given} | ({} if record.tasks else {"metric": record.metric}))
        return RunHeader(record.id, record.experiment, record.name, record.started, tags, params)

    def _final_state(self) -> FinalState | None:
        state = self._state = self.folder.current_state()
        if state.status == "running":
            return None
        report = self.folder.path / "report.html"
        mark = checksum([state.to_json(), report.is_file() and report.stat().st_size])
        return FinalState(state.status, state.ended or 0, mark[:16])

    def _conclude(self) -> None:
        for name in _ATTACHED:
            self._attach(self.folder.path / name)
        try:
            summary = self.folder.read_summary()
        except DamagedFileError:
            return
        if overall := summary.get("overall"):
            note = _as_markdown(f"{overall['statement']} {overall['scope']}"[:2500])
            self._tag(
                {
                    "toolkit.recommended": overall["recommended"] or "none",
                    "mlflow.note.content": note,
                }
            )
        if self._state.best is None:
            return
        verdict, best = summary.get("verdict"), summary["trials"][self._state.best]
        tags = {
            "toolkit.best_trial": str(best["trial"]),
            "toolkit.best": " ".join(best["overrides"])[:5000],
        }
        if verdict:
            tags["toolkit.winner"] = verdict["winner"] or "none"
            if "recommended" in verdict:
                tags["toolkit.recommended"] = verdict["recommended"] or "none"
                tags["toolkit.decided"] = str(verdict["decided"]).lower()
            note = " ".join([verdict["statement"], *verdict.get("findings", ()), verdict["scope"]])
            tags["mlflow.note.content"] = _as_markdown(note[:2500])
        self._tag(tags)
        if self._state.status == "finished":
            metrics = {f"{name}/of_best_trial": x for name, x in best["metrics"].items()}
            for name, own in summary.get("baselines", {}).items():
                metrics |= {f"baseline/{name}/{key}": value for key, value in own.items()}
            time = ms(self._state.ended or 0)
            self._log([Metric(key_of(name), x, time, 0) for name, x in metrics.items()])


@functools.cache
def sweep_identity(path: Path) -> tuple[str, str]:
    """The id and the experiment of the sweep in a folder. Both are empty if there is none."""
    record = SweepFolder(path).read_if_any(SweepRecord)
    return (record.id, record.experiment) if record else ("", "")


@functools.cache
def mlflow_id_of(store: Store, path: Path) -> str:
    identity, experiment = sweep_identity(path)
    hint = sent.run_id if (sent := SweepFolder(path).read_if_any(UploadRecord)) else None
    if (parent := find_remote(store, experiment, identity, hint)) is None:
        raise UserError(f"its sweep is not there yet. Send {path} as a whole.")
    return str(parent.info.run_id)


def _as_markdown(text: str) -> str:
    """Text escaped for Markdown, as which MLflow renders a run's description."""
    return re.sub(r"[^\w .,=/]|_", lambda found: f"&#{ord(found[0])};", text)[:5000]
