"""The sync of one run: its params, metrics, files, plots and model."""

import functools
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Run

from toolkit.storage import (
    DataRecord,
    RunFolder,
    RunRecord,
    SweepFolder,
    SweepRecord,
    SweepState,
    checksum,
)
from toolkit.storage.folders import sweep_around
from toolkit.storage.journal import NOT_METRICS, journal_lines, read_journal
from toolkit.tracking import system_metrics
from toolkit.tracking.datasets import dataset_input
from toolkit.tracking.model.logged import ModelUpload
from toolkit.tracking.naming import (
    DIRECTION_TAG,
    TUNING_TAG,
    best_key,
    mlflow_key,
    ms,
    provenance_tags,
    run_params,
)
from toolkit.tracking.plots.files import plot_files
from toolkit.tracking.store import Store
from toolkit.tracking.sweep_sync import parent_run, sweep_identity
from toolkit.tracking.sync import FinalState, FolderSync, RunHeader

_JOURNAL_BYTES = 1 << 18
_ATTACHED = ("result.json", "data.json", "samples.txt", "profile.txt", "traceback.txt")


class RunSync(FolderSync):
    """The sync of a run folder. Only a `trusted` run's own code goes into its MLflow model."""

    def __init__(self, path: Path, store: Store, new: bool, trusted: bool) -> None:
        self.folder, self._trusted = RunFolder(path), trusted
        super().__init__(self.folder, store, new)

    @functools.cached_property
    def _record(self) -> RunRecord:
        return self.folder.read(RunRecord)

    @functools.cached_property
    def _config(self) -> dict[str, Any]:
        return self.folder.read_config()

    def _header(self) -> RunHeader:
        record, experiment = self._record, self._config["tracking"]["experiment"]
        tags = provenance_tags(record) | {"toolkit.data_digest": record.data_digest}
        tags |= {DIRECTION_TAG: record.direction} if record.direction else {}
        if earlier := record.continues:
            tags["toolkit.continues"] = earlier.mlflow_run_id or earlier.id
        if trial := record.sweep:
            tags |= {"toolkit.trial": str(trial.trial), "toolkit.stage": trial.stage}
        header = RunHeader(record, experiment, tags, run_params(self._config))
        if not (trial and (sweep := self._sweep)):
            return header
        if trial.stage == "tune" and _is_comparison(sweep.path):
            tags[TUNING_TAG] = "true"
        # A study's later trials are resolved later, perhaps under other MLFLOW_ variables.
        joins = trial.stage != "grid" or experiment == sweep_identity(sweep.path)[1]
        return header._replace(parent=parent_run(self.store, sweep.path), joins_parent=joins)

    @functools.cached_property
    def _sweep(self) -> SweepFolder | None:
        """The sweep of which this run is a trial, unless the run has been moved out of it."""
        folder, trial = sweep_around(self.folder), self._record.sweep
        return folder if folder and trial and sweep_identity(folder.path)[0] == trial.id else None

    def _gets_artifacts(self) -> bool:
        """Whether the run's model and plots are sent. Of a sweep's trials, only the best's are."""
        if self._sweep is None or self._record.sweep is None:
            return True
        state = self._sweep.read_if_any(SweepState)
        return state is not None and state.best == self._record.sweep.trial

    def _final_state(self) -> FinalState | None:
        result = self._result = self.folder.current_result()
        if result.status == "running":
            return None
        samples = [file.name for file in self._samples()]
        self._has_artifacts = result.status in ("finished", "diverged") and self._gets_artifacts()
        mark = checksum([result.status, result.steps, result.ended, samples, self._has_artifacts])
        return FinalState(result.status, result.ended or self._record.started, mark[:16])

    def _samples(self) -> list[Path]:
        return sorted(self.folder.path.glob("samples/*.txt"))

    def _begin(self, run: Run) -> None:
        self._offset = self._system_bytes = 0
        if not (run.inputs and run.inputs.dataset_inputs):
            data = self.folder.read_if_any(DataRecord)
            given = dataset_input(self._config, self._record.data_digest, data)
            self.client.log_inputs(self.run_id, [given])
        self._attach(self.folder.config)

    def _continue(self, sent: Callable[[int], None]) -> None:
        # A run's page sorts its charts by name, and these copies put the curves at its top.
        curves = (self._config["trainer"]["monitor"], "val/loss", "train/loss")
        copies = {name: f"Curves/{name.replace('/', '_')}" for name in curves if name}
        while True:
            lines, end = read_journal(self.folder.journal, self._offset, _JOURNAL_BYTES)
            if not lines:
                break
            copied = (x | {new: x[old] for old, new in copies.items() if old in x} for x in lines)
            self._log(_points(copied))
            self._offset = end
            sent(lines[-1]["step"])
        self._send_system_metrics()

    def _send_system_metrics(self) -> None:
        """Send the new samples. A damaged one is left out, so that it holds nothing else up."""
        file = self.folder.path / system_metrics.FILE
        if file.is_file() and (size := file.stat().st_size) != self._system_bytes:
            self._log(points := _points(journal_lines(file)))
            self._latest |= {each.key: each for each in points}
            self._system_bytes = size

    def _conclude(self) -> None:
        result = self._result
        best = {mlflow_key(best_key(name)): value for name, value in result.metrics.items()}
        others: dict[str, float] = {}
        if result.best_step is not None:
            others["val/best/step"] = result.best_step
        others |= {k.replace("/", "/last/", 1): x for k, x in result.last.items() if "test/" in k}
        for name, metrics in result.baselines.items():
            others |= {f"baseline/{name}/{key}": value for key, value in metrics.items()}
        final = best | {mlflow_key(name): value for name, value in others.items()}
        points = self._log_final(final, result.ended or 0)[: len(best)]
        if result.status == "diverged":
            self._tag({"toolkit.diverged_at": str(result.steps)})
        for name in _ATTACHED:
            self._attach(self.folder.path / name)
        for file in self._samples():
            self._attach(file, "samples")
        if self._has_artifacts:
            self._log_model_and_plots(points)

    def _log_model_and_plots(self, metrics: Sequence[Metric]) -> None:
        """Send the model of a run that finished, and the plots, which the run may be drawing."""
        result, upload, uri = self._result, None, None
        if result.status == "finished" and result.best_step is not None:
            run = self.client.get_run(self.run_id)
            upload = ModelUpload(self.client, run, self.folder, result.best_step, self._trusted)
            uri = upload.log(run_params(self._config), metrics)
        with tempfile.TemporaryDirectory() as place:
            for name, image in plot_files(self.folder).items():
                Path(place, name).write_bytes(image)
            self.client.log_artifacts(self.run_id, place, "plots")
        # This comes last, since a registry may refuse a user whom the store accepts.
        if upload and uri and (registered := self._config["tracking"].get("register")):
            upload.register(registered, uri)


def _points(lines: Iterable[dict[str, Any]]) -> list[Metric]:
    """The points in lines of a journal."""
    key = functools.cache(mlflow_key)
    return [
        Metric(key(name), value, ms(line["time"]), line["step"])
        for line in lines
        for name, value in line.items()
        if name not in NOT_METRICS
    ]


@functools.cache
def _is_comparison(path: Path) -> bool:
    return SweepFolder(path).read(SweepRecord).kind == "compare"
