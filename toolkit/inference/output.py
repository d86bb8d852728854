"""Writing predictions a batch at a time: as CSV, JSON Lines or Parquet, or into a DataFrame."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias

from toolkit.errors import inert
from toolkit.scoring.heads import PREDICTION
from toolkit.storage.spreadsheets import as_csv

if TYPE_CHECKING:
    import pandas as pd

Batch: TypeAlias = dict[str, Any]
"""Some rows of the output. Each column is a list, a NumPy array or a PyArrow array."""

# A cell that may need quotes, or that a spreadsheet may take for a formula.
_SUSPECT = r"""[",\t\r\n]|^[\s\pZ\pC]*[=@+\-＝＠＋－]"""
_NEGATIVE = r"^-[0-9.]+([eE][+-]?[0-9]+)?$"


def as_frame(batch: Batch) -> "pd.DataFrame":
    """A batch with its inputs as Python objects, or pandas would turn whole numbers into floats."""
    import pandas as pd

    def column(cells: Any) -> Any:
        listed = cells.to_pylist() if hasattr(cells, "to_pylist") else cells
        return cells if hasattr(cells, "dtype") else pd.Series(listed, dtype=object)

    return pd.DataFrame({name: column(cells) for name, cells in batch.items()})


def write(
    batches: Iterable[Batch],
    file: BinaryIO,
    suffix: str,
    labels: Mapping[Any, str],
    target: str = "",
) -> int:
    """Write the batches in the format of a file's `suffix`, and return the number of rows.

    In CSV, the `labels` that are listed are spelled as given, in the prediction and the `target`.
    """
    import pyarrow as pa
    import pyarrow.parquet

    count, parquet, delimiter = 0, None, "\t" if suffix == ".tsv" else ","
    with ExitStack() as stack:
        for batch in batches:
            if suffix == ".parquet":
                table = pa.table({name: _plain(cells) for name, cells in batch.items()})
                parquet = parquet or stack.enter_context(
                    pa.parquet.ParquetWriter(file, table.schema)
                )
                parquet.write_table(table)
            elif suffix == ".jsonl":
                form: Any = {"force_ascii": False, "double_precision": 15, "date_format": "iso"}
                file.write(as_frame(batch).to_json(orient="records", lines=True, **form).encode())
            else:
                for name in filter(None, (PREDICTION, target)) if labels else ():
                    batch[name] = [labels[each] for each in batch[name].tolist()]
                header = "" if count else as_csv([batch], delimiter)
                text = header.encode(errors="replace") + _lines(batch, delimiter)
                file.write(inert(text.decode()).encode() if file.isatty() else text)
            count += len(next(iter(batch.values())))
    return count


def _plain(cells: Any) -> Any:
    """A column as a PyArrow array that is not dictionary-encoded."""
    import pyarrow as pa

    if isinstance(cells, list):  # A file's name may hold bytes that are not UTF-8.
        cells = [each.encode(errors="replace").decode() for each in cells]
    cells = cells if isinstance(cells, pa.Array) else pa.array(cells)
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def _lines(batch: Batch, delimiter: str) -> bytes:
    """The rows of a batch as CSV. PyArrow's own writer would put quotes around all text."""
    import pyarrow as pa
    import pyarrow.compute as pc

    columns = [_cells(_plain(cells), delimiter, len(batch) == 1) for cells in batch.values()]
    lines = pc.binary_join_element_wise(*columns, delimiter)
    whole = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
    return bytes(whole[0].as_buffer()) + b"\n"


def _cells(cells: Any, delimiter: str, is_alone: bool) -> Any:
    """A column as the text of CSV cells. Only the few that are `_SUSPECT` go through Python."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return cells.cast(pa.string()).fill_null("")
    if not (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
        cells = pa.array(["" if each is None else str(each) for each in cells.to_pylist()])
    cells = cells.cast(pa.string()).fill_null("")
    # Numbers need nothing, and a cast is the quickest way to tell. It is slow for each cell that
    # fails, so a few cells go first.
    with suppress(pa.ArrowInvalid):
        cells[:16].cast(pa.float64())
        cells.cast(pa.float64())
        return cells
    suspects = pc.match_substring_regex(cells, _SUSPECT + "|^$" * is_alone)
    suspects = pc.and_not(suspects, pc.match_substring_regex(cells, _NEGATIVE))
    words = cells.filter(suspects).dictionary_encode()
    written = [as_csv([[word]], delimiter)[:-1] for word in words.dictionary.to_pylist()]
    return pc.replace_with_mask(cells, suspects, pa.array(written, pa.string()).take(words.indices))
