"""The code of every MLflow model. MLflow copies this file, and runs it to load one."""

import importlib
import importlib.util
import sys
import tempfile
import zipfile
from typing import Any

from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel


class Served(PythonModel):
    def load_context(self, context: Any) -> None:
        if importlib.util.find_spec("toolkit") is None:
            self._unpacked = tempfile.TemporaryDirectory()
            with zipfile.ZipFile(context.artifacts["toolkit"]) as archive:
                archive.extractall(self._unpacked.name)
            sys.path.append(self._unpacked.name)
        load = importlib.import_module("toolkit").load
        self._model = load(context.artifacts["run"], trust_code=context.model_config["trust_code"])

    # MLflow would take annotations here for the model's signature.
    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        return self._model.predict_frame(model_input)


set_model(Served())
