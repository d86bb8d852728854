"""Data that is ready to train on."""

import functools
import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from toolkit.backend import Array
from toolkit.data.tasks import Task


@dataclass(frozen=True)
class Split:
    """Host arrays with one row for each example."""

    inputs: Array
    targets: Array

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: Any) -> "Split":
        return Split(self.inputs[rows], self.targets[rows])


@dataclass(frozen=True)
class Dataset:
    """Three splits and their task.

    `preparation` holds, as JSON, what was fitted on the training split. `notes` tell the user
    what was decided for them, and `warnings` what they should look into.
    """

    task: Task
    train: Split
    val: Split
    test: Split
    preparation: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @functools.cached_property
    def digest(self) -> str:
        """SHA-256 of every value that the model sees, and of the labels and units behind them."""
        digest = hashlib.sha256(json.dumps(self.task.to_json()).encode())
        for split in (self.train, self.val, self.test):
            for array in (split.inputs, split.targets):
                digest.update(f"{array.dtype.str}{array.shape}".encode())
                for start in range(0, len(array), 4096):
                    digest.update(np.ascontiguousarray(array[start : start + 4096]).data)
        return digest.hexdigest()
