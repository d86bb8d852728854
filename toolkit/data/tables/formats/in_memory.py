"""Making a sheet of columns or rows that are in memory, and whose cells have types already."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from toolkit.data.tables.formats.layout import SAMPLE_ROWS
from toolkit.data.tables.parsing.numbers import detect_decimal_mark, reads_both_ways
from toolkit.data.tables.settings import Dialect
from toolkit.data.tables.sheet import (
    Sheet,
    by_name,
    is_text,
    require_room_to_read,
    require_width,
    trimmed_text,
)
from toolkit.errors import UserError

_IN_MEMORY = "the input"


def from_memory(source: Any, dialect: Dialect) -> Sheet:
    """Make a sheet of a DataFrame, an Arrow table, a dict of columns or of one row, or rows."""
    if hasattr(source, "__arrow_c_stream__") and hasattr(source, "schema"):  # Polars has them too.
        table = pa.table(source)
        return typed_sheet(_IN_MEMORY, table.column_names, table.columns, dialect)
    if hasattr(source, "items"):
        pairs = list(source.items())
        is_row = not all(_is_sequence(cells) for _, cells in pairs)
        columns = [[cells] if is_row else cells for _, cells in pairs]
        return typed_sheet(_IN_MEMORY, [name for name, _ in pairs], columns, dialect)
    if not _is_sequence(source):
        raise UserError(f"expected a path, a table or a list of rows, got {type(source).__name__}.")
    if getattr(getattr(source, "dtype", None), "names", None):
        return from_memory({name: source[name] for name in source.dtype.names}, dialect)
    if len(source) and all(isinstance(row, Mapping) for row in source):
        return from_records(_IN_MEMORY, source, dialect)
    return _from_rows(source if all(map(_is_sequence, source)) else [source], dialect)


def typed_sheet(
    source: str,
    names: Iterable[object],
    columns: Sequence[Any],
    dialect: Dialect,
    locate: Callable[[int], str] = lambda row: f"row {row + 1}",
) -> Sheet:
    """Make a sheet of named columns, each a sequence or a PyArrow array.

    `source` is the table's name in messages, and `locate` words the place of a row.
    """
    if len(lengths := set(map(len, columns))) > 1:
        raise UserError(f"the columns of {source} differ in length: {sorted(lengths)}.")
    arrays = by_name(source, names, [as_column(cells) for cells in columns])
    text = [trimmed_text(x[:SAMPLE_ROWS]).to_pylist() for x in arrays.values() if is_text(x)]
    return Sheet(source, arrays, dialect, locate, dialect.decimal or detect_decimal_mark(text))


def as_text(cell: Any) -> str:
    """Write a cell as text. A number is written so that no decimal mark can change its meaning."""
    if isinstance(cell, float | np.floating):
        text = str(cell).removesuffix(".0")
        return f"{text}0" if reads_both_ways(text) else text
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    if isinstance(cell, dict | list):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return "" if cell is None else str(cell).encode(errors="replace").decode()


def as_column(cells: Any) -> Any:
    """Convert cells to a PyArrow array of numbers, truth values or dates, or else of text."""
    if not isinstance(cells, pa.Array | pa.ChunkedArray):
        try:
            cells = pa.array(cells, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError, ValueError):
            cells = pa.array(map(as_text, cells), pa.large_string())
    if pa.types.is_dictionary(cells.type) and not is_text(cells):
        chunks = cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]
        cells = pa.chunked_array([x.dictionary_decode() for x in chunks], cells.type.value_type)
    if pa.types.is_decimal(cells.type):
        cells = cells.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_duration(cells.type):
        cells = pa.array(np.asarray(cells) / np.timedelta64(1, "s"), from_pandas=True)
    elif not (is_text(cells) or pa.types.is_primitive(cells.type)):
        cells = pa.array(map(as_text, cells.to_pylist()), pa.large_string())
    return cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])


def from_records(source: str, rows: Sequence[Any], dialect: Dialect, *locate: Any) -> Sheet:
    """Make a sheet of mappings, one for each row. A key that a row lacks is missing there."""
    if odd := [k for k, row in enumerate(rows) if not isinstance(row, Mapping)]:
        raise UserError(f"record {odd[0] + 1} of {source} is not an object with named values.")
    names = list(dict.fromkeys(name for row in rows for name in row))
    require_width(source, len(names))
    require_room_to_read(source, 16 * len(names) * len(rows))
    columns = [[row.get(name) for row in rows] for name in names]
    return typed_sheet(source, names, columns, dialect, *locate)


def _from_rows(rows: Any, dialect: Dialect) -> Sheet:
    """Make a sheet without a header of sequences, one for each row."""
    if len(widths := set(map(len, rows))) > 1:
        raise UserError(f"the rows of {_IN_MEMORY} differ in length: {sorted(widths)}.")
    is_matrix = isinstance(rows, np.ndarray) and rows.ndim == 2
    columns = list(rows.T if is_matrix else zip(*rows, strict=True))
    return replace(typed_sheet(_IN_MEMORY, range(len(columns)), columns, dialect), header=False)


def _is_sequence(value: Any) -> bool:
    """Whether a value holds several cells. Text, mappings and arrays without axes do not."""
    is_scalar = isinstance(value, str | bytes | Mapping) or getattr(value, "ndim", 1) == 0
    return hasattr(value, "__len__") and not is_scalar
