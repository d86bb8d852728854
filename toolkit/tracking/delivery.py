"""Sending one run folder to MLflow. Everything that is sent is read from the folder."""

import functools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Metric, Param, RunTag

from toolkit.tracking.folder import Result, RunFolder
from toolkit.tracking.journal import read_journal
from toolkit.tracking.plots import draw_plots
from toolkit.tracking.store import Store

T = TypeVar("T")

_STATUS = {"finished": "FINISHED", "failed": "FAILED", "diverged": "FAILED"}
_JOURNAL_BYTES = 1 << 18
_ATTACHED = ("result.json", "data.json", "samples.txt", "profile.txt", "traceback.txt")


@functools.cache
def _client(store: Store) -> MlflowClient:
    with store.lock():
        return MlflowClient(store.uri)


@functools.cache
def _experiment_id(store: Store, name: str) -> str:
    client = _client(store)
    with store.lock():
        if found := client.get_experiment_by_name(name):
            return str(found.experiment_id)
        location = None if store.is_server else store.artifacts.as_uri()
        # The tag tells MLflow that these are training runs, and not language-model traces.
        return client.create_experiment(
            name, location, {"mlflow.experimentKind": "custom_model_development"}
        )


class Delivery:
    def __init__(self, folder: RunFolder, store: Store, experiment: str) -> None:
        self.folder, self.store, self.experiment = folder, store, experiment
        self.started = False
        self._run_id = ""
        self._sent = 0

    def advance(self, abandoned: bool) -> bool:
        """Send what is new. True once the run is over and all of it has arrived.

        `abandoned` says that the training process is gone, whatever the folder's status.
        """
        result = self.folder.read_result()
        client = _client(self.store)
        if not self.started:
            self._start(client)
        self._send_journal(client)
        if result.status == "running" and not abandoned:
            return False
        self._finish(client, result)
        return True

    def _start(self, client: MlflowClient) -> None:
        run, config = self.folder.read("run"), self.folder.read_config()
        if not self._run_id:
            experiment = _experiment_id(self.store, self.experiment)
            created = client.create_run(experiment, _ms(run["started"]), run_name=run["name"])
            self._run_id = created.info.run_id
            self.folder.write("mlflow", {"uri": str(self.store), "run_id": self._run_id})
        for params in _batches([Param(*pair) for pair in _params(config).items()], 100):
            client.log_batch(self._run_id, params=params)
        client.log_batch(self._run_id, tags=[RunTag(*pair) for pair in self._tags(run).items()])
        source = json.dumps({"uri": str(config["data"].get("path") or config["choices"]["data"])})
        data = Dataset(config["choices"]["data"], run["data_digest"][:32], "local", source)
        client.log_inputs(self._run_id, [DatasetInput(data, [])])
        client.log_artifact(self._run_id, str(self.folder.config))
        self.started = True

    def _tags(self, run: Mapping[str, Any]) -> dict[str, str]:
        tags = {
            "mlflow.source.name": run["command"],
            "mlflow.source.type": "LOCAL",
            "toolkit.folder": str(self.folder.path),
            "toolkit.data_digest": run["data_digest"],
            **{f"version.{package}": version for package, version in run["versions"].items()},
        }
        if git := run["git"]:
            tags["mlflow.source.git.commit"] = git["commit"]
            tags["toolkit.git_dirty"] = json.dumps(git["dirty"])
        return tags

    def _send_journal(self, client: MlflowClient) -> None:
        while True:
            lines, end = read_journal(self.folder.journal, self._sent, _JOURNAL_BYTES)
            if not lines:
                return
            points = [
                Metric(_key(name), value, _ms(line["time"]), line["step"])
                for line in lines
                for name, value in line.items()
                if name not in ("step", "time")
            ]
            for batch in _batches(points, 1000):
                client.log_batch(self._run_id, metrics=batch)
            self._sent = end

    def _finish(self, client: MlflowClient, result: Result) -> None:
        ended = _ms((self.folder.path / "result.json").stat().st_mtime)
        # MLflow's tables show a metric's last value, so the best one gets a name of its own.
        best = {
            re.sub(r"^(train|val)/", r"\1/best/", name): x for name, x in result.metrics.items()
        }
        best |= {} if result.best_step is None else {"val/best/step": result.best_step}
        points = [Metric(_key(name), x, ended, result.best_step or 0) for name, x in best.items()]
        status = "interrupted" if result.status == "running" else result.status
        client.log_batch(self._run_id, metrics=points, tags=[RunTag("toolkit.status", status)])
        try:
            for name in _ATTACHED:
                if (file := self.folder.path / name).exists():
                    client.log_artifact(self._run_id, str(file))
            for plot in draw_plots(self.folder):
                client.log_artifact(self._run_id, str(plot), "plots")
        finally:
            at = None if result.status == "running" else ended
            client.set_terminated(self._run_id, _STATUS.get(status, "KILLED"), at)


def _params(config: Mapping[str, Any]) -> dict[str, str]:
    """Each group's choice under the group's name, and each setting under its dotted key."""

    def flat(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
        for key, value in values.items():
            if isinstance(value, dict):
                yield from flat(value, f"{prefix}{key}.")
            else:
                text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                yield _key(f"{prefix}{key}"), text[:6000]

    settings = {key: value for key, value in config.items() if key not in ("choices", "tracking")}
    return dict(flat(config["choices"], "")) | dict(flat(settings, ""))


def _key(name: str) -> str:
    return re.sub(r"[^\w\-. /]", "_", name)[:250]


def _ms(seconds: float) -> int:
    return int(seconds * 1000)


def _batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
