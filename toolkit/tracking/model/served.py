"""The code of every MLflow model. MLflow copies this file, and runs it to load one."""

import importlib
import importlib.util
import sys
import tempfile
import zipfile
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel


class Served(PythonModel):
    """A trained model behind MLflow's interface. Where no toolkit is installed, it brings one."""

    def load_context(self, context: Any) -> None:
        # Any folder of that name is found too, but has no origin.
        if getattr(importlib.util.find_spec("toolkit"), "origin", None) is None:
            self._unpacked = tempfile.TemporaryDirectory()
            with zipfile.ZipFile(context.artifacts["toolkit"]) as archive:
                archive.extractall(self._unpacked.name)
            sys.path.append(self._unpacked.name)
        self._toolkit = importlib.import_module("toolkit")
        self._model = self._toolkit.load(context.artifacts["run"], **context.model_config)

    # It may be an array as well. MLflow warns of a wider annotation, or takes it for a signature.
    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> Any:
        if isinstance(model_input, pd.DataFrame) and model_input.columns.empty:
            # MLflow has dropped every column that the signature does not name.
            raise MlflowException.invalid_parameter_value(
                "the request has none of the model's columns. Those of a table without a header "
                "are named by their numbers, from 0."
            )
        try:
            return self._model.predict_frame(_without_paths(model_input))
        except self._toolkit.UserError as error:
            # The server passes on the message of no other exception.
            raise MlflowException.invalid_parameter_value(str(error)) from error


def _without_paths(rows: Any) -> Any:
    """The request with text arrays read as numbers, so that it cannot name the server's files."""
    if isinstance(rows, np.ndarray) and rows.dtype.kind in "OSU":
        try:
            return [np.array(each, np.float64) for each in rows.tolist()]
        except (TypeError, ValueError) as error:
            raise MlflowException.invalid_parameter_value(
                f"expected numbers or pixels, one example a row: {error}."
            ) from error
    return rows


set_model(Served())
