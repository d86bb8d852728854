"""A run's model in the store: an MLflow 3 logged model, and its version in the registry."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient, set_tracking_uri
from mlflow.entities import LoggedModel, LoggedModelOutput, Metric, Run
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from toolkit.storage import RunFolder
from toolkit.tracking.model.saving import NAME, save_model

_REGISTERED_TAG = "toolkit.registered"


@dataclass(frozen=True)
class ModelUpload:
    """The upload of a run's best checkpoint, of `step`. Each part is sent if the store lacks it."""

    client: MlflowClient
    run: Run
    folder: RunFolder
    step: int
    with_code: bool

    def log(self, params: Mapping[str, str], metrics: Sequence[Metric]) -> str | None:
        """Log the model with its metrics. Returns its URI, or None if the user has deleted it.

        It also loads as `runs:/<run id>/model`.
        """
        client, info = self.client, self.run.info
        query = f"source_run_id = '{info.run_id}' AND name = '{NAME}'"
        try:
            found = client.search_logged_models([info.experiment_id], query)
        except MlflowException as error:
            if error.error_code != "ENDPOINT_NOT_FOUND":
                raise
            self._send_files(None)  # The server has MLflow 2.
            return f"runs:/{info.run_id}/{NAME}"
        linked = [x.model_id for x in self.run.outputs.model_outputs] if self.run.outputs else []
        if linked and not found:
            return None
        model = (found or [self._create(params)])[0]
        if model.model_id not in linked:
            client.log_outputs(info.run_id, [LoggedModelOutput(model.model_id, self.step)])
        if model.status != "READY":
            self._send_files(model)
            self._link(model, metrics)
            client.finalize_logged_model(model.model_id, "READY")
        return str(model.model_uri)

    def register(self, name: str, uri: str) -> None:
        """Make the model a version of the registered model `name`, which is created if need be."""
        client, run_id = self.client, self.run.info.run_id
        if _REGISTERED_TAG in self.run.data.tags:
            return  # Even if the user has deleted the version since.
        versions = [
            x for x in client.search_model_versions(f"run_id = '{run_id}'") if x.name == name
        ]
        if not versions:
            try:
                client.create_registered_model(name)
            except MlflowException as error:
                if not error.error_code.endswith("ALREADY_EXISTS"):
                    raise
            # A database's registry looks the model up in the process's store, not in the client's.
            set_tracking_uri(client.tracking_uri)
            model_id = uri.removeprefix("models:/") if uri.startswith("models:/") else None
            versions = [client.create_model_version(name, uri, run_id, model_id=model_id)]
        client.set_tag(run_id, _REGISTERED_TAG, f"models:/{name}/{versions[0].version}")

    def _create(self, params: Mapping[str, str]) -> LoggedModel:
        info, tags = self.run.info, self.run.data.tags
        origin = {k: x for k, x in tags.items() if k.startswith(("mlflow.source.", "mlflow.user"))}
        return self.client.create_logged_model(
            info.experiment_id, NAME, info.run_id, origin, dict(params)
        )

    def _send_files(self, model: LoggedModel | None) -> None:
        """Send the model's files. Programs and MLflow 2 look for them in the run's artifacts."""
        run_id = self.run.info.run_id
        with tempfile.TemporaryDirectory() as place:
            described = Model(NAME, run_id, model_id=model.model_id if model else None)
            save_model(self.folder, Path(place), described, self.with_code)
            self.client.log_artifacts(run_id, str(Path(place, NAME)), NAME)
            if model:
                self.client.log_model_artifacts(model.model_id, str(Path(place, NAME)))

    def _link(self, model: LoggedModel, metrics: Sequence[Metric]) -> None:
        """Give the model the run's points and its dataset. The run keeps each point once."""
        assert self.run.inputs
        data, known = (
            self.run.inputs.dataset_inputs[0].dataset,
            {x.key for x in model.metrics or ()},
        )
        points = [
            Metric(x.key, x.value, x.timestamp, x.step, model.model_id, data.name, data.digest)
            for x in metrics
            if x.key not in known
        ]
        self.client.log_batch(self.run.info.run_id, metrics=points)
