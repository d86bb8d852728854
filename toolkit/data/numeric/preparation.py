"""The stored preprocessing of arrays."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toolkit.backend import Array
from toolkit.data.curves import Curve, ScalingName, fit_curve
from toolkit.data.files.paths import existing
from toolkit.data.numeric.checks import as_array, check_pair, check_values, column_names, screenings
from toolkit.data.numeric.files import ArrayFile, holds_arrays
from toolkit.data.outliers import assumed_range, first_few
from toolkit.data.preparation import Reading, Scaling
from toolkit.data.rules import is_first_version
from toolkit.data.statistics import moments
from toolkit.errors import UserError, listing

_CURVE_VALUES = 1 << 22


@dataclass(frozen=True)
class ArrayPreparation(Scaling):
    """The scaling of examples that come as arrays.

    For each place on the last axis, `usual` has the range of training, `curves` a robust or
    quantile scaling, and `features` the name of the DataFrame's column that it came from.
    """

    kind = "arrays"
    options = ("inputs", "target")

    usual: tuple[tuple[float, float], ...] | None = None
    curves: tuple[Curve, ...] | None = None
    features: tuple[str, ...] | None = None

    @classmethod
    def fit(
        cls, inputs: Array, rows: Array, scale: bool, scaling: ScalingName = "standard"
    ) -> "ArrayPreparation":
        """Fit on some `rows` of the inputs, which are standardised unless a curve is asked for."""
        found = moments(inputs, rows)
        fitted = cls.of(inputs.shape[1:], found, scale and scaling == "standard")
        if is_first_version():
            return fitted
        usual = tuple(zip(found.low.tolist(), found.high.tolist(), strict=True))
        fitted = replace(fitted, usual=usual)
        if scaling == "standard":
            return fitted
        sample = inputs[rows[:: -(-inputs.size // _CURVE_VALUES)]].reshape(-1, inputs.shape[-1])
        curves: Any = tuple(fit_curve(values, scaling) for values in sample.T)
        low, high = min(x[1][0] for x in curves), max(x[1][-1] for x in curves)
        return replace(fitted, curves=curves, low=low, high=high)

    @property
    def input_columns(self) -> tuple[str, ...]:
        return self.features or ()

    def expand(self, compact: Array) -> Array:
        if self.curves is None:
            return super().expand(compact)
        scaled = [np.interp(compact[..., k], *curve) for k, curve in enumerate(self.curves)]
        return np.stack(scaled, -1).astype(np.float64 if compact.itemsize > 4 else np.float32)

    def read(self, source: Any, targets: bool = False, **options: Any) -> Reading:
        """Read an array, a pair of inputs and targets, or a file. A table has an example a row."""
        values = None
        if isinstance(source, str | os.PathLike):
            file = existing(source)
            if not holds_arrays(file):
                from toolkit.data.tables.plain import read_matrix  # It imports PyArrow.

                width, target = math.prod(self.shape), options.get("target")
                return self.read(
                    read_matrix(file, width, targets, target, self.input_columns), targets
                )
            found = ArrayFile(file, options.get("inputs"), options.get("target"))
            split = "test" if found.has("test") else "train"
            source, values = found.pair(split) if targets else (found.inputs(split), None)
        elif targets:
            if not isinstance(source, tuple) or len(source) != 2:
                raise UserError("expected a file, or the pair (inputs, targets).")
            source, values = source[0], np.asarray(source[1])
        inputs = self._shaped(as_array(by_name(source, self.features)))
        check_values("inputs", inputs, numeric=True)
        if values is not None:
            check_pair(inputs, values, None)
        usual = map(assumed_range, self.mean, self.scale) if self.usual is None else self.usual
        scaling = "robust" if self.curves else "standard"
        pairs = zip(screenings(inputs, self.features, "the input", scaling), usual, strict=False)
        return Reading(inputs, values, warnings=first_few(x.against(*ends) for x, ends in pairs))

    def _shaped(self, inputs: Array) -> Array:
        """Reshape examples that come flat, without their one channel, or one alone."""
        forms = {self.shape, (math.prod(self.shape),), self.shape[:-1] * (self.shape[-1] == 1)}
        forms -= set() if self.shape == (1,) else {()}
        if inputs.size and (inputs.shape[1:] in forms or inputs.shape in forms):
            return inputs.reshape(-1, *self.shape)
        raise UserError(
            f"the model takes examples of shape {self.shape}, one a row, got an array of shape "
            f"{inputs.shape}."
        )


def by_name(source: Any, features: tuple[str, ...] | None) -> Any:
    """The `features` of a table, or of rows that have names. Other examples go by position."""
    if features is None:
        return source
    if isinstance(source, list) and source and isinstance(source[0], Mapping):
        return [by_name(row, features) for row in source]
    keys = list(source.keys() if hasattr(source, "keys") else column_names(source) or ())
    if (names := list(map(str, keys))) == [str(k) for k in range(len(names))]:
        return source
    if absent := [name for name in features if name not in names]:
        raise UserError(
            f"the input lacks the column(s) {listing(map(repr, absent), 10)}, which training "
            f"had. It has: {listing(names, 12)}."
        )
    return np.stack([as_array(source[keys[names.index(x)]]) for x in features], -1)
