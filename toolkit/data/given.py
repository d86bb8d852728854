"""Data that was given in Python, as a file that is kept in the folder of its run or sweep."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from toolkit.backend import Array
from toolkit.data.dataset import Dataset, Examples, Split
from toolkit.data.files.paths import existing
from toolkit.data.numeric.checks import as_array
from toolkit.data.preparation import preparation_from_json
from toolkit.data.sequence_tasks import task_from_json
from toolkit.data.splits import Rows
from toolkit.errors import UserError, listing, under

_KINDS = "a DataFrame, a pair (x, y) or a toolkit.data.Dataset"


class DataFile(NamedTuple):
    """A file of data, the `data` option that reads it, and the target's columns if it has those."""

    path: Path
    option: str
    targets: list[str] | None = None


def write_data(data: Any, folder: Path) -> DataFile:
    """Write a table, a pair of inputs and targets, or a `Dataset` into a folder."""
    with under("data"):
        if isinstance(data, Dataset):
            return DataFile(_write_dataset(data, folder / "dataset.npz"), "dataset")
        if _is_table(data):
            return DataFile(_write_table(_columns_of(data), folder / "frame.parquet"), "table")
        if not (isinstance(data, tuple | list) and len(data) == 2):
            hint = " For a file, set data.path." if isinstance(data, str | Path) else ""
            raise UserError(f"expected {_KINDS}, got {type(data).__name__}.{hint}")
        x, y = data
        if not hasattr(x, "__len__") or hasattr(x, "toarray"):
            raise UserError(f"expected a table or a dense array as x, got {type(x).__name__}.")
        if np.ndim(y) == 0 or len(y) != len(x):
            raise UserError(f"x has {len(x):,} examples, and y has shape {np.shape(y)}.")
        if _is_table(x):
            inputs, targets = _columns_of(x), _target_columns(y)
            if both := inputs.keys() & targets.keys():
                raise UserError(f"x holds the target, '{min(both)}'. Drop it from x.")
            path = _write_table(inputs | targets, folder / "frame.parquet")
            return DataFile(path, "table", [*targets])
        np.savez(folder / "arrays.npz", x=as_array(x), y=_plain_labels(y))
        return DataFile(folder / "arrays.npz", "arrays")


def _is_table(data: Any) -> bool:
    """Say whether something is a DataFrame of pandas or of another library, or an Arrow table."""
    return hasattr(data, "columns") and (
        hasattr(data, "iloc") or hasattr(data, "__arrow_c_stream__")
    )


def _columns_of(table: Any) -> dict[str, Any]:
    import pyarrow as pa

    if not hasattr(table, "iloc"):
        table = pa.table(table)
    pairs = (
        table.items()
        if hasattr(table, "iloc")
        else zip(table.column_names, table.columns, strict=True)
    )
    named = [(str(name), column) for name, column in pairs]
    if len(columns := dict(named)) < len(named):
        names = [name for name, _ in named]
        twice = listing(dict.fromkeys(x for x in names if names.count(x) > 1))
        raise UserError(f"several columns are called {twice}. Give each its own name.")
    return columns


def _target_columns(y: Any) -> dict[str, Any]:
    if _is_table(y):
        return _columns_of(y)
    if np.ndim(y) == 1:
        name = getattr(y, "name", None)
        return {name if isinstance(name, str) and name else "target": y}
    return {f"target_{k}": column for k, column in enumerate(np.asarray(y).T)}


def _write_table(columns: Mapping[str, Any], path: Path) -> Path:
    """Write columns as Parquet, with the types that a trained model gives a table in memory."""
    import pyarrow as pa
    import pyarrow.parquet

    from toolkit.data.tables.formats.in_memory import as_column

    table = pa.table({name: as_column(cells) for name, cells in columns.items()})
    # Parquet has no category of numbers, but pandas's description of a table has.
    kinds = {name: getattr(getattr(x, "dtype", None), "name", "") for name, x in columns.items()}
    empty = table[:0].to_pandas().astype({k: x for k, x in kinds.items() if x == "category"})
    described = pa.Schema.from_pandas(empty, preserve_index=False).metadata
    pyarrow.parquet.write_table(table.replace_schema_metadata(described), path)
    return path


def _plain_labels(y: Any) -> Array:
    """Give targets as an array without Python objects, which a file could only hold as a pickle."""
    targets = np.asarray(y)
    if targets.dtype != object:
        return targets
    require_complete(targets)
    typed = np.array(targets.tolist())
    return typed.astype(str) if typed.dtype == object else typed


def require_complete(y: Array) -> None:
    """Refuse targets with a missing value."""
    import pandas as pd

    if (gaps := pd.isna(y)).any():
        raise UserError(f"y has no value in row {np.nonzero(gaps)[0][0]}. Fill or drop it.")


def _write_dataset(data: Dataset, path: Path) -> Path:
    """Write a data set as its compact examples if those give it again, and else as its splits."""
    about = {
        "task": data.task.to_json(),
        "preparation": data.preparation and data.preparation.to_json(),
        "notes": data.notes,
        "warnings": data.warnings,
    }
    if (origin := data.origin) and origin.dataset().digest == data.digest:
        arrays = origin.stored_arrays()
    else:
        splits = {name: vars(getattr(data, name)) for name in Rows._fields}
        arrays = {f"{name}_{part}": x for name, own in splits.items() for part, x in own.items()}
        arrays["weights"] = data.weights
    stored: dict[str, Any] = {name: np.asarray(x) for name, x in arrays.items() if x is not None}
    np.savez(path, about=json.dumps(about), **stored)
    return path


def stored_dataset(path: str) -> Dataset:
    """The `Dataset` that was given in Python, from the file that its run keeps."""
    try:
        with np.load(existing(path)) as file:
            arrays = dict(file)
        about = json.loads(arrays["about"].item())
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        if isinstance(error, UserError):
            raise
        problem = (
            f"{path} is not a stored Dataset, or is damaged. For other arrays, use data=arrays."
        )
        raise UserError(problem, "path") from error
    task = task_from_json(about["task"])
    preparation = about["preparation"] and preparation_from_json(about["preparation"])
    if "inputs" in arrays:
        data = Examples.from_stored(arrays, task, preparation).dataset()
    else:
        train, val, test = (
            Split(arrays[f"{x}_inputs"], arrays[f"{x}_targets"]) for x in Rows._fields
        )
        data = Dataset(task, train, val, test, preparation, weights=arrays.get("weights"))
    return replace(data, notes=tuple(about["notes"]), warnings=tuple(about["warnings"]))
