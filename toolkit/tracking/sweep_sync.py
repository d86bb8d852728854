"""The sync of a sweep: the parent run, under which its trials are nested."""

import functools
from contextlib import suppress
from pathlib import Path

from mlflow.entities import Run

from toolkit.errors import DamagedFileError, UserError
from toolkit.storage import SweepFolder, SweepRecord, UploadRecord, checksum
from toolkit.tracking.client import find_remote
from toolkit.tracking.dashboard.pages import save_sweep_view
from toolkit.tracking.naming import mlflow_key, params_of, provenance_tags
from toolkit.tracking.store import Store
from toolkit.tracking.sync import FinalState, FolderSync, RunHeader, experiment_of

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
        is_task = record.task and sweep_identity(benchmark)[0] == record.task.id
        parent = parent_run(self.store, benchmark) if is_task else None
        params = params_of({"swept": given} | ({} if record.tasks else {"metric": record.metric}))
        # Each task of a benchmark may name an experiment of its own.
        joins = record.experiment == sweep_identity(benchmark)[1]
        return RunHeader(record, record.experiment, tags, params, parent, joins)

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
        assert self._remote is not None
        with suppress(DamagedFileError):
            self._note_upload(save_sweep_view(self.client, self.folder, self._remote))
        try:
            summary = self.folder.read_summary()
        except DamagedFileError:
            return
        described = self.folder.read(SweepRecord).description or ""
        if overall := summary.get("overall"):
            self._tag({"toolkit.recommended": overall["recommended"] or "none"})
            self._describe(f"{described}\n{overall['statement']} {overall['scope']}")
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
            self._describe(f"{described}\n{note}")
        self._tag(tags)
        if self._state.status == "finished":
            metrics = {f"{name}/of_best_trial": x for name, x in best["metrics"].items()}
            for name, own in summary.get("baselines", {}).items():
                metrics |= {f"baseline/{name}/{key}": value for key, value in own.items()}
            self._log_final({mlflow_key(k): x for k, x in metrics.items()}, self._state.ended or 0)


@functools.cache
def sweep_identity(path: Path) -> tuple[str, str]:
    """The id and the experiment of the sweep in a folder. Both are empty if there is none."""
    record = SweepFolder(path).read_if_any(SweepRecord)
    return (record.id, record.experiment) if record else ("", "")


@functools.cache
def parent_run(store: Store, path: Path) -> Run:
    """The MLflow run of the sweep in a folder."""
    folder, (identity, name) = SweepFolder(path), sweep_identity(path)
    hint = sent.run_id if (sent := folder.read_if_any(UploadRecord)) else None
    experiment = functools.partial(experiment_of, folder, store, name)
    if (parent := find_remote(store, experiment, identity, hint)) is None:
        raise UserError(f"its sweep is not there yet. Send {path} as a whole.")
    return parent
