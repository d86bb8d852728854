"""Preprocessing: what was fitted on the training split, and how it turns examples into inputs.

There are two stages. `read` gives compact rows, such as bytes for pixels or one code for a
category, and `expand` gives what the model sees. Large data is expanded a batch at a time.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from toolkit.backend import Array, Shape
from toolkit.data.rules import stored_fields
from toolkit.data.statistics import Moments
from toolkit.errors import UserError
from toolkit.settings import with_tuples

# The subclasses of `Preparation` by their `kind`. Importing `toolkit.data` defines them all.
_KINDS: dict[str, type["Preparation"]] = {}


@dataclass(frozen=True)
class Reading:
    """New examples as `Preparation.read` gives them.

    `targets` are as the user has them. `shown` gives the columns that tell the examples apart in a
    file of predictions, as batches of rows. Each column is a sequence or a PyArrow array.
    """

    compact: Array
    targets: Any = None
    shown: Callable[[], Iterable[Mapping[str, Any]]] | None = None
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    positions: Array | None = None
    """Each example's place among the source's rows, if some were left out for having no target."""


@dataclass(frozen=True)
class Preparation(ABC):
    """The fitted preprocessing of one kind of data. A subclass with a `kind` can be stored."""

    kind: ClassVar[str]
    options: ClassVar[tuple[str, ...]] = ()
    """The `data` settings that say how to read another file."""

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            _KINDS.setdefault(cls.kind, cls)

    @abstractmethod
    def read(self, source: Any, targets: bool = False, **options: Any) -> Reading:
        """Read new examples from a path or from memory. Without `targets`, none is left out."""

    @abstractmethod
    def expand(self, compact: Array) -> Array:
        """Turn compact rows into a new array of inputs. Rows are expanded independently."""

    @property
    def input_columns(self) -> tuple[str, ...]:
        """The names that raw examples must have, if they are rows of a table."""
        return ()

    def sizes(self) -> dict[str, Any]:
        """The sizes that a model's constructor gets besides the task's, if it names them."""
        return {}

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, **stored_fields(self)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**with_tuples(stored))


def preparation_from_json(stored: Mapping[str, Any]) -> Preparation:
    """Rebuild a preparation of any kind from what its `to_json` gave."""
    fields = dict(stored)
    if (kind := fields.pop("kind")) not in _KINDS:
        raise UserError(f"this version knows no data of the kind '{kind}'. Upgrade it.")
    return _KINDS[kind].from_json(fields)


@dataclass(frozen=True)
class Scaling(Preparation):
    """Standardisation, (x − mean)/scale, along the last axis of examples of one `shape`.

    `low` and `high` are the raw values of black and white, for augmentation.
    """

    shape: Shape
    mean: tuple[float, ...]
    scale: tuple[float, ...]
    low: float
    high: float

    @classmethod
    def of(cls, shape: Shape, found: Moments, scale: bool, **more: Any) -> Self:
        """The scaling for the training rows' moments. Without `scale`, it changes nothing."""
        ones = np.ones(shape[-1])
        mean, std = (found.mean, found.scale) if scale else (0 * ones, ones)
        ends = (float(found.low.min()), float(found.high.max()))
        return cls(shape, tuple(mean.tolist()), tuple(std.tolist()), *ends, **more)

    def expand(self, compact: Array) -> Array:
        """Standardise in float64. Only what came as float32 or in fewer bits is rounded after."""
        mean, scale = self._tiled
        rows = np.subtract(compact.reshape(len(compact), len(mean)), mean)
        rows /= scale
        dtype = np.float64 if compact.itemsize > 4 else np.float32
        return rows.astype(dtype, copy=False).reshape(compact.shape)

    @functools.cached_property
    def _tiled(self) -> tuple[Array, ...]:
        """The mean and scale of a whole flat example. NumPy is slow to broadcast a few channels."""
        return tuple(np.broadcast_to(x, self.shape).ravel() for x in (self.mean, self.scale))
