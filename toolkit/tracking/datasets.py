"""A run's data as an MLflow dataset, with its file's name, its schema and its size."""

import json
import math
from pathlib import Path
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag

from toolkit.errors import redacted
from toolkit.settings import Config
from toolkit.storage import DataRecord

_TYPES = {"number": "double", "date": "datetime"}
# MLflow refuses a longer schema, and MySQL one of 64 KB.
_MOST_COLUMNS = 400


def dataset_input(config: Config, digest: str, data: DataRecord | None) -> DatasetInput:
    """The dataset of a run. Without its `data` record, it has only a name and a digest."""
    choice, path = config["choices"]["data"], redacted(str(config["data"].get("path") or ""))
    source = json.dumps({"uri": path or choice})
    schema, profile = (json.dumps(f(data)) if data else None for f in (_schema, _profile))
    dataset = Dataset(
        (Path(path).name or choice)[:500], digest[:32], "local", source, schema, profile
    )
    return DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])


def _columns(data: DataRecord) -> dict[str, str]:
    """The type of each column of a table that the run uses, with the targets last."""
    table = data.preparation or {}
    if table.get("kind") != "table":
        return {}
    target = "double" if data.task["name"] == "regression" else "string"
    inputs = {each["name"]: _TYPES.get(each["kind"], "string") for each in table["columns"]}
    return inputs | dict.fromkeys(table["targets"], target)


def _schema(data: DataRecord) -> dict[str, Any]:
    if columns := [*_columns(data).items()]:
        kept = columns if len(columns) <= _MOST_COLUMNS else columns[-_MOST_COLUMNS:]
        return {"mlflow_colspec": [{"type": x, "name": name[:100]} for name, x in kept]}
    has_tokens = data.task["name"] == "sequence" or (data.preparation or {}).get("kind") == "tokens"
    spec = {"dtype": "int64" if has_tokens else "float32", "shape": [-1, *data.input_shape]}
    features = json.dumps([{"type": "tensor", "tensor-spec": spec}])
    return {"mlflow_tensorspec": {"features": features, "targets": None}}


def _profile(data: DataRecord) -> dict[str, int]:
    rows, width = sum(data.examples.values()), len(_columns(data)) or math.prod(data.input_shape)
    splits = {f"{split}_rows": count for split, count in data.examples.items()}
    return {"num_rows": rows, "num_elements": rows * width, **splits}
