"""`Dataset`, the data that is ready to train on, and `Examples`, the compact form it is made of."""

import functools
import hashlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from toolkit.backend import Array
from toolkit.data.preparation import Preparation
from toolkit.data.splits import Rows, consecutive_blocks, shuffled_blocks
from toolkit.data.statistics import blocks, repeated_rows
from toolkit.data.targets import Target
from toolkit.data.tasks import Task
from toolkit.errors import UserError

# Inputs up to this size are expanded once. Larger ones stay compact, on disk if they came so.
EXPANDED_BYTES = 256 << 20
_DUPLICATES = "held-out examples are duplicates of training examples"


class Deferred:
    """An array of rows that are expanded only when indexed, so they need not fit in memory."""

    def __init__(self, compact: Array, rows: Array, expand: Callable[[Array], Array]) -> None:
        self._compact, self._rows, self._expand = compact, rows, expand
        none = self[:0]
        self.shape, self.dtype, self.ndim = (len(rows), *none.shape[1:]), none.dtype, none.ndim

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: Any) -> Array:
        return self._expand(np.asarray(self._compact[self._rows[rows]]))

    def then(self, change: Callable[[Array], Array]) -> "Deferred":
        """The same rows, with a further change after their expansion."""
        return Deferred(self._compact, self._rows, lambda rows: change(self._expand(rows)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        whole = np.empty(self.shape, dtype or self.dtype)
        for block in blocks(self):
            whole[block] = self[block]
        return whole


class Joined:
    """A concatenation of arrays along their rows, without a copy of any."""

    def __init__(self, parts: Sequence[Array]) -> None:
        self._parts, self._starts = parts, np.cumsum([0, *map(len, parts)])
        self.dtype = np.result_type(*(each.dtype for each in parts))
        self.itemsize = self.dtype.itemsize
        self.shape = (int(self._starts[-1]), *parts[0].shape[1:])
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.nbytes = self.size * self.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Array:
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        taken = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for part, start in zip(self._parts, self._starts, strict=False):
            own = (rows >= start) & (rows < start + len(part))
            taken[own] = part[rows[own] - start]
        return taken


@dataclass(frozen=True)
class Split:
    """The inputs and targets of one split, as arrays with one row for each example.

    A data set's splits are on the host, and large arrays are `Deferred`.
    """

    inputs: Array
    targets: Array

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: Any) -> "Split":
        return Split(self.inputs[rows], self.targets[rows])


@dataclass(frozen=True)
class Dataset:
    """Preprocessed data that is ready to train on: three splits, and the task to learn.

    The functions of `toolkit.data` return one. Use `from_arrays` to make one of your own.
    """

    task: Task
    """What is predicted. `task.name` is, for example, `"classification"` or `"regression"`, and
    `task.outputs` is the number of classes or targets."""
    train: Split
    """The training split. Its `inputs` and `targets` have one row for each example, as the model
    and the loss get them: scaled inputs, and class indices or scaled numbers."""
    val: Split
    """The validation split, in the same form as `train`. It may be empty."""
    test: Split
    """The test split, in the same form as `train`. It may be empty."""
    preparation: Preparation | None = None
    """The fitted preprocessing, which turns new raw examples into inputs."""
    notes: tuple[str, ...] = ()
    """Messages for the user on what was detected or decided."""
    warnings: tuple[str, ...] = ()
    weights: Array | None = None
    """The sampling weight of each training example."""
    origin: "Examples | None" = field(default=None, repr=False)
    """The compact examples that the splits were made from."""

    def merged(self) -> "Dataset":
        """A copy in which the validation and test examples have joined the training split."""
        splits = [each for each in (self.train, self.val, self.test) if len(each)]
        if len(splits) == 1:
            return self
        count, none = sum(map(len, splits)), self.train[:0]

        def joined(parts: list[Array]) -> Array:
            is_large = isinstance(parts[0], Deferred)
            return (
                Deferred(Joined(parts), np.arange(count), np.asarray)
                if is_large
                else np.concatenate(parts)
            )

        train = Split(joined([x.inputs for x in splits]), joined([x.targets for x in splits]))
        weights = self.weights
        if weights is not None:
            weights = np.pad(weights, (0, count - len(weights)), "mean")
        warnings = tuple(each for each in self.warnings if _DUPLICATES not in each)
        whole = replace(self, train=train, val=none, test=none, weights=weights, origin=None)
        return replace(whole, warnings=warnings)

    def sampling_blocks(self, name: str) -> Array:
        """Assign each example of a split to one of some independent blocks, for the jackknife."""
        count = len(getattr(self, name))
        if self.origin is None or len(rows := getattr(self.origin.target.rows, name)) != count:
            return consecutive_blocks(count)
        own = self.origin.target.blocks
        return (shuffled_blocks(len(self.origin.compact)) if own is None else own)[rows]

    @functools.cached_property
    def class_counts(self) -> list[int]:
        """The number of training examples in each class. Empty if the targets are numbers."""
        if (labels := self.train.targets).dtype.kind == "f":
            return []
        parts = (labels[block] for block in blocks(labels))
        counts: Array = sum(np.bincount(x[x >= 0], minlength=self.task.outputs) for x in parts)
        return list(map(int, counts))

    @functools.cached_property
    def digest(self) -> str:
        """SHA-256 of every value that the model sees, and of the labels and units behind them."""
        digest = hashlib.sha256(json.dumps(self.task.to_json()).encode())
        arrays = [x for each in (self.train, self.val, self.test) for x in vars(each).values()]
        if self.origin and isinstance(self.train.inputs, Deferred):
            # These decide the same values, and are much quicker to go through.
            digest.update(json.dumps(self.origin.preparation.to_json()).encode())
            arrays = [self.origin.compact, self.origin.target.values, *self.origin.target.rows]
        for array in arrays + ([] if self.weights is None else [self.weights]):
            digest.update(f"{array.dtype.str}{array.shape}".encode())
            for block in blocks(array):
                digest.update(np.ascontiguousarray(array[block]).data)
        return digest.hexdigest()


@dataclass(frozen=True)
class Examples:
    """All examples in compact form, in the order of their files, with what was fitted on them."""

    compact: Array
    preparation: Preparation
    target: Target
    weights: Array | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.weights is not None:
            usable = np.isfinite(self.weights) & (self.weights >= 0)
            if not usable.all() or not self.weights[self.target.rows.train].any():
                raise UserError(
                    "expected a number of at least 0 for each example, and some above 0. Example "
                    f"{usable.argmin() + 1:,} has {self.weights[usable.argmin()]}.",
                    "sample_weight",
                )

    @classmethod
    def from_stored(
        cls, arrays: Mapping[str, Array], task: Task, preparation: Preparation
    ) -> "Examples":
        """Rebuild examples from their `stored_arrays`, without notes or warnings."""
        rows = Rows(*(arrays[name] for name in Rows._fields))
        target = Target(task, arrays["targets"], rows, blocks=arrays.get("blocks"))
        return cls(arrays["inputs"], preparation, target, arrays.get("weights"))

    def stored_arrays(self) -> dict[str, Array]:
        """The arrays by the names under which they are saved."""
        target = self.target
        arrays = {"inputs": self.compact[:], "targets": target.values, **target.rows._asdict()}
        arrays |= {"blocks": target.blocks, "weights": self.weights}
        return {name: array for name, array in arrays.items() if array is not None}

    def overlap(self, lost: Callable[[], Sequence[Array]] = tuple) -> tuple[str, ...]:
        """A warning if some held-out examples duplicate training examples, and else nothing.

        `lost` gives arrays of details that encoding dropped. Duplicates must agree in those too.
        """
        rows, arrays = self.target.rows, [self.compact, self.target.values]
        if (count := repeated_rows(arrays, rows)) and (others := lost()):
            count = repeated_rows([*arrays, *others], rows)
        warning = (
            f"{count:,} of the {len(rows.val) + len(rows.test):,} {_DUPLICATES}, which "
            "flatters the scores. Remove the copies, or if a column tells which belong together, "
            "set data.split=group data.split_by=COLUMN."
        )
        return (warning,) if count else ()

    def dataset(self) -> Dataset:
        """Divide the examples into their splits, and expand the inputs unless they are large."""
        target, preparation = self.target, self.preparation
        inputs: list[Array] = [Deferred(self.compact, x, preparation.expand) for x in target.rows]
        size = len(self.compact) * math.prod(inputs[0].shape[1:]) * inputs[0].dtype.itemsize
        # Beside large compact rows, an expanded copy costs more memory than the time is worth.
        if size <= EXPANDED_BYTES and self.compact.nbytes <= EXPANDED_BYTES // 4:
            inputs = list(map(np.asarray, inputs))
        train, val, test = map(Split, inputs, (target.values[each] for each in target.rows))
        notes, warnings = (*self.notes, *target.notes), (*self.warnings, *target.warnings)
        weights = None if self.weights is None else self.weights[target.rows.train]
        return Dataset(target.task, train, val, test, preparation, notes, warnings, weights, self)
