"""What MLflow gets of one run."""

import functools
import json
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlflow.entities import Dataset, DatasetInput, Metric, Run

from toolkit.files import write_atomically
from toolkit.formats import checksum
from toolkit.tracking.delivery import (
    Delivery,
    Ending,
    Label,
    key_of,
    ms,
    params_of,
    provenance_tags,
)
from toolkit.tracking.folder import RunFolder
from toolkit.tracking.journal import NOT_METRICS, read_journal
from toolkit.tracking.model import log_model
from toolkit.tracking.plots import draw_plots
from toolkit.tracking.store import Store

_JOURNAL_BYTES = 1 << 18
_ATTACHED = ("result.json", "data.json", "samples.txt", "profile.txt", "traceback.txt")


class RunDelivery(Delivery):
    def __init__(self, path: Path, store: Store, new: bool, trusted: bool) -> None:
        self.folder, self._trusted = RunFolder(path), trusted
        super().__init__(self.folder, store, new)

    @functools.cached_property
    def _about(self) -> dict[str, Any]:
        return self.folder.read("run")

    @functools.cached_property
    def _config(self) -> dict[str, Any]:
        return self.folder.read_config()

    def _label(self) -> Label:
        about, config = self._about, dict(self._config)
        tags = provenance_tags(about) | {"toolkit.data_digest": about["data_digest"]}
        if earlier := about.get("continues"):
            tags["toolkit.continues"] = earlier["mlflow_run_id"] or earlier["id"]
        experiment, choices = config.pop("tracking")["experiment"], config.pop("choices")
        params = params_of(choices) | params_of(config)
        return Label(about["id"], experiment, about["name"], about["started"], tags, params)

    def _ending(self) -> Ending | None:
        result = self._result = self.folder.current_result()
        if result.status == "running":
            return None
        samples = [file.name for file in self._samples()]
        mark = checksum([result.status, result.steps, result.ended, samples])
        return Ending(result.status, result.ended or self._about["started"], mark[:16])

    def _samples(self) -> list[Path]:
        return sorted(self.folder.path.glob("samples/*.txt"))

    def _begin(self, run: Run) -> None:
        self._offset = 0
        if not (run.inputs and run.inputs.dataset_inputs):
            name = self._config["choices"]["data"]
            source = json.dumps({"uri": str(self._config["data"].get("path") or name)})
            data = Dataset(name, self._about["data_digest"][:32], "local", source)
            self.client.log_inputs(self.run_id, [DatasetInput(data, [])])
        self._attach(self.folder.config)

    def _continue(self, sent: Callable[[int], None]) -> None:
        key = functools.cache(key_of)
        while True:
            lines, end = read_journal(self.folder.journal, self._offset, _JOURNAL_BYTES)
            if not lines:
                return
            self._log(
                [
                    Metric(key(name), value, ms(line["time"]), line["step"])
                    for line in lines
                    for name, value in line.items()
                    if name not in NOT_METRICS
                ]
            )
            self._offset = end
            sent(lines[-1]["step"])

    def _conclude(self) -> None:
        result = self._result
        # MLflow's tables show a metric's last value, so the best one gets a name of its own.
        best = {
            re.sub(r"^(train|val)/", r"\1/best/", name): x for name, x in result.metrics.items()
        }
        best |= {} if result.best_step is None else {"val/best/step": result.best_step}
        time, step = ms(result.ended or 0), result.best_step or 0
        self._log([Metric(key_of(name), value, time, step) for name, value in best.items()])
        if result.status == "diverged":
            self._tag({"toolkit.diverged_at": str(result.steps)})
        for name in _ATTACHED:
            self._attach(self.folder.path / name)
        for file in self._samples():
            self._attach(file, "samples")
        if result.status in ("finished", "diverged"):
            self.illustrate()

    def illustrate(self) -> None:
        """The plots, and the model of a run that finished."""
        with tempfile.TemporaryDirectory() as place:
            for name, picture in draw_plots(self.folder).items():
                Path(place, name).write_bytes(picture)
                with suppress(OSError):
                    write_atomically(self.folder.path / "plots" / name, picture)
            self.client.log_artifacts(self.run_id, place, "plots")
        if self._result.status == "finished" and self._result.best_step is not None:
            log_model(self.client, self.run_id, self.folder, self._trusted)
