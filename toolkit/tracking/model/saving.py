"""A run's best checkpoint as an MLflow model: a pyfunc from code, with no pickle."""

import importlib.metadata
import shutil
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import mlflow.pyfunc
import numpy as np
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema, TensorSpec
from mlflow.types.schema import AnyType

from toolkit.storage import DataRecord, RunFolder
from toolkit.storage.checkpoint import Checkpoint
from toolkit.storage.stored_run import StoredRun
from toolkit.system.files import BUILT_IN, PACKAGE

NAME = "model"

# The toolkit itself travels inside the model, so nothing asks an index for its name.
_REQUIREMENTS = (
    *("mlflow", "numpy", "numba", "safetensors", "hydra-core", "pyyaml", "psutil", "filelock"),
    *("pandas", "pyarrow", "pillow", "python-calamine", "threadpoolctl", "scikit-learn"),
)
_TYPES = {"i": "long", "f": "double", "U": "string", "b": "boolean"}


def save_model(folder: RunFolder, place: Path, model: Model, with_code: bool) -> None:
    """Write the MLflow model into `place`, with a copy of the toolkit and of the run's records."""
    copy = RunFolder(place / "run")
    Checkpoint.read(folder.checkpoint("best")).for_use().write(copy.checkpoint("best"))
    for name in ("config.yaml", "run.json", "data.json"):
        shutil.copyfile(folder.path / name, copy.path / name)
    if with_code and folder.code.is_dir():
        shutil.copytree(folder.code, copy.code, ignore=shutil.ignore_patterns("__pycache__"))
    _pack_toolkit(place / "toolkit.zip")
    run = StoredRun(folder)
    mlflow.pyfunc.save_model(
        str(place / NAME),
        python_model=str(Path(__file__).with_name("served.py")),
        artifacts={"run": str(copy.path), "toolkit": str(place / "toolkit.zip")},
        model_config={"trust_code": with_code},
        signature=_signature(run),
        metadata={"input_shape": run.data.input_shape},
        pip_requirements=[f"{name}=={importlib.metadata.version(name)}" for name in _REQUIREMENTS],
        mlflow_model=model,
    )


def _pack_toolkit(path: Path) -> None:
    archive = ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False)
    with archive:
        for root, pattern in ((PACKAGE, "**/*.py"), (BUILT_IN, "conf/**/*.yaml")):
            for file in sorted(root.glob(pattern)):
                archive.write(file, "toolkit" / file.relative_to(root))


def _signature(run: StoredRun) -> ModelSignature:
    types = run.head.column_types()
    outputs = Schema([ColSpec(_TYPES[kind], name) for name, kind in types.items()])
    return ModelSignature(Schema(_inputs(run.data)), outputs)


def _inputs(data: DataRecord) -> list[Any]:
    """The input schema. It leaves types to the model's own checks.

    MLflow would refuse whole numbers for a double and float32 for float64, and round JSON's
    fractions to fit bytes.
    """
    if data.task["name"] == "sequence":
        return [ColSpec("string")]
    if not (names := data.input_columns):
        return [TensorSpec(np.dtype(object), (-1,))]  # MLflow's way to say any array.
    anything = AnyType()  # type: ignore[no-untyped-call]
    if data.preparation and data.preparation.get("header"):
        return [ColSpec(anything, name) for name in names]
    # To pandas a column's number is a number, and in JSON's records it is text. Numbers come
    # first, since MLflow takes the name 0 for none, and then goes by the place.
    is_table = data.preparation and "header" in data.preparation
    numbers = [int(name) for name in names] if is_table else range(len(names))
    spellings: list[Any] = [*numbers, *dict.fromkeys([*map(str, numbers), *names])]
    return [ColSpec(anything, name, required=False) for name in spellings]
