"""Turning columns into the model's inputs, with all that is fitted taken from the training rows."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from toolkit.backend import Array
from toolkit.data.statistics import moments
from toolkit.data.tables.columns import Columns
from toolkit.errors import UserError, listing

MAX_LEVELS = 100


class _Encoded(NamedTuple):
    """A column's features [N, k], what was fitted for it, and a note for the user."""

    features: Array | None
    fitted: dict[str, Any]
    note: str


def encode_inputs(
    columns: Columns, train: Array, scale: bool
) -> tuple[Array, list[dict[str, Any]], list[str]]:
    encoded = {}
    for name in columns.inputs:
        numbers = columns.numbers(name)
        if numbers is None:
            encoded[name] = _categories(columns.text(name), train)
        else:
            encoded[name] = _numbers(numbers, train, scale)
    notes = [f"{name or '(no name)'}: {each.note}" for name, each in encoded.items() if each.note]
    used = {name: each for name, each in encoded.items() if each.features is not None}
    if not used:
        raise UserError(
            f"no column is left to predict '{columns.target}' from. {'; '.join(notes)}", "path"
        )
    if plain := [name for name, each in used.items() if not each.note]:
        notes.insert(0, f"numbers: {listing(plain, 12)}")
    blocks: list[Array] = [each.features for each in used.values()]
    inputs = np.concatenate(blocks, axis=1, dtype=np.float64)
    return inputs, [{"name": name, **each.fitted} for name, each in used.items()], notes


def _numbers(values: Array, train: Array, scale: bool) -> _Encoded:
    """Gaps get the median. If the training rows have any, a second feature marks them."""
    missing = np.isnan(values)
    known = values[train][~missing[train]]
    if not len(known):
        return _Encoded(None, {}, "left out, since it is empty in the training rows")
    fill, flagged = float(np.median(known)), bool(missing[train].any())
    filled = np.where(missing, fill, values)[:, None]
    mean, std = (each.item() for each in moments(filled, train)[:2]) if scale else (0.0, 1.0)
    features = np.hstack([(filled - mean) / std, *([missing[:, None]] if flagged else [])])
    fitted = {"kind": "number", "fill": fill, "flagged": flagged, "mean": mean, "scale": std}
    note = f"numbers; {missing.sum():,} missing, filled with the median" if missing.any() else ""
    return _Encoded(features, fitted, note + (" and flagged" if flagged else ""))


def _categories(cells: Any, train: Array) -> _Encoded:
    """One feature for each level. Missing is a level; one that training lacks is all zeros."""
    cells = cells.fill_null("")
    counts = Counter(cells.take(train).to_pylist())
    if counts.keys() == {""}:
        return _Encoded(None, {}, "left out, since it is empty in the training rows")
    if len(counts) > max(len(train) / 2, 20):
        return _Encoded(None, {}, "left out, since nearly every row has its own text")
    levels = sorted(sorted(counts, key=lambda level: (-counts[level], level))[:MAX_LEVELS])
    codes = pc.index_in(cells, pa.array(levels)).fill_null(-1).to_numpy()
    note = f"{len(levels)} categories ({listing([level or 'missing' for level in levels], 5)})"
    if others := int((codes < 0).sum()):
        note += f"; {others:,} row(s) of rarer ones have none of them"
    return _Encoded(
        codes[:, None] == np.arange(len(levels)), {"kind": "category", "levels": levels}, note
    )
