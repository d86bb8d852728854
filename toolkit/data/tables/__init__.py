"""A data set from a file of rows and columns. Only the modules below import PyArrow."""

from collections.abc import Sequence
from typing import Literal

from toolkit.data.dataset import Dataset, Split
from toolkit.data.splits import Splitting
from toolkit.data.targets import TaskName, fit_target
from toolkit.settings import Fraction


def table(
    path: str,
    target: str,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    task: TaskName | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    val_fraction: Fraction = 0.15,
    test_fraction: Fraction = 0.15,
    split_seed: int = 0,
    scale_inputs: bool = True,
    scale_target: bool = True,
) -> Dataset:
    """A CSV file with a header. Columns may hold numbers or text, and cells may be empty."""
    from toolkit.data.tables.columns import Columns
    from toolkit.data.tables.features import encode_inputs
    from toolkit.data.tables.reading import read_sheet

    columns = Columns(read_sheet(path, delimiter), target, drop, categorical, decimal)
    values = columns.target_values(task)
    splitting = Splitting(None, val_fraction, test_fraction, split_seed=split_seed)
    encoded = fit_target(values, [columns.target], task, scale_target, splitting)
    inputs, _, notes = encode_inputs(columns, encoded.rows.train, scale_inputs)
    if task is None and encoded.task.name == "classification" and values.dtype.kind == "f":
        notes.append(
            f"{columns.target}: taken as classes; data.task=regression takes it as a number"
        )
    train, val, test = (Split(inputs[rows], encoded.values[rows]) for rows in encoded.rows)
    warnings = (*columns.warnings, *encoded.warnings)
    return Dataset(encoded.task, train, val, test, None, tuple(notes), warnings)
