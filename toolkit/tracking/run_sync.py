"""The sync of one run: its params, metrics, files, plots and model."""

import functools
import json
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mlflow.entities import Dataset, DatasetInput, Metric, Run

from toolkit.storage import (
    RunFolder,
    RunRecord,
    SweepFolder,
    SweepState,
    checksum,
)
from toolkit.storage.folders import sweep_around
from toolkit.storage.journal import NOT_METRICS, read_journal
from toolkit.tracking.model import log_model
from toolkit.tracking.naming import key_of, ms, params_of, provenance_tags
from toolkit.tracking.plot_files import plot_files
from toolkit.tracking.store import Store
from toolkit.tracking.sweep_sync import mlflow_id_of, sweep_identity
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
        record, config = self._record, dict(self._config)
        tags = provenance_tags(record) | {"toolkit.data_digest": record.data_digest}
        if earlier := record.continues:
            tags["toolkit.continues"] = earlier.mlflow_run_id or earlier.id
        if trial := record.sweep:
            tags |= {"toolkit.trial": str(trial.trial), "toolkit.stage": trial.stage}
            tags |= {"mlflow.parentRunId": parent} if (parent := self._parent()) else {}
        experiment, choices = config.pop("tracking")["experiment"], config.pop("choices")
        params = params_of(choices) | params_of(config)
        return RunHeader(record.id, experiment, record.name, record.started, tags, params)

    @functools.cached_property
    def _sweep(self) -> SweepFolder | None:
        """The sweep of which this run is a trial, unless the run has been moved out of it."""
        folder, trial = sweep_around(self.folder), self._record.sweep
        return folder if folder and trial and sweep_identity(folder.path)[0] == trial.id else None

    def _parent(self) -> str | None:
        return mlflow_id_of(self.store, self._sweep.path) if self._sweep else None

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
        self._offset = 0
        if not (run.inputs and run.inputs.dataset_inputs):
            name = self._config["choices"]["data"]
            source = json.dumps({"uri": str(self._config["data"].get("path") or name)})
            data = Dataset(name, self._record.data_digest[:32], "local", source)
            self.client.log_inputs(self.run_id, [DatasetInput(data, [])])
        self._attach(self.folder.config)

    def _continue(self, sent: Callable[[int], None]) -> None:
        key = functools.cache(key_of)
        while True:
            lines, end = read_journal(self.folder.journal, self._offset, _JOURNAL_BYTES)
            if not lines:
                return
            points = [
                Metric(key(name), value, ms(line["time"]), line["step"])
                for line in lines
                for name, value in line.items()
                if name not in NOT_METRICS
            ]
            self._log(points)
            self._offset = end
            sent(lines[-1]["step"])

    def _conclude(self) -> None:
        result = self._result
        # MLflow's tables show a metric's last value, so the best one gets a name of its own.
        best = {re.sub(r"^(train|val)/", r"\1/best/", k): x for k, x in result.metrics.items()}
        if result.best_step is not None:
            best["val/best/step"] = result.best_step
        best |= {k.replace("/", "/last/", 1): x for k, x in result.last.items() if "test/" in k}
        for name, metrics in result.baselines.items():
            best |= {f"baseline/{name}/{key}": value for key, value in metrics.items()}
        time, step = ms(result.ended or 0), result.best_step or 0
        self._log([Metric(key_of(name), value, time, step) for name, value in best.items()])
        if result.status == "diverged":
            self._tag({"toolkit.diverged_at": str(result.steps)})
        for name in _ATTACHED:
            self._attach(self.folder.path / name)
        for file in self._samples():
            self._attach(file, "samples")
        if self._has_artifacts:
            self._log_model_and_plots()

    def _log_model_and_plots(self) -> None:
        """Send the model of a run that finished, and the plots, which the run may be drawing."""
        if self._result.status == "finished" and self._result.best_step is not None:
            log_model(self.client, self.run_id, self.folder, self._trusted)
        with tempfile.TemporaryDirectory() as place:
            for name, image in plot_files(self.folder).items():
                Path(place, name).write_bytes(image)
            self.client.log_artifacts(self.run_id, place, "plots")
