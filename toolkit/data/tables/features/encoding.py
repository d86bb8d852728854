"""Encoding the cells of a sheet as compact rows, with columns that are fitted already."""

import contextvars
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from toolkit.backend import Array
from toolkit.backend.threads import usable_cores
from toolkit.data.outliers import Screening, assumed_range
from toolkit.data.statistics import blocks
from toolkit.data.tables.columns import CategoryColumn, Column, DateColumn, NumberColumn, TextColumn
from toolkit.data.tables.features.levels import level_codes, unseen_warning
from toolkit.data.tables.features.words import word_slots
from toolkit.data.tables.parsing.cells import Cells
from toolkit.data.tables.parsing.dates import Dates, read_dates
from toolkit.data.tables.parsing.numbers import read_numbers, unit_key
from toolkit.data.tables.sheet import Sheet
from toolkit.errors import UserError

T = TypeVar("T")
R = TypeVar("R")

_THREADED_ROWS = 50_000
# Each holds a few copies of its column.
_THREADS = 4


def encode(sheet: Sheet, columns: Sequence[Column]) -> list[Array]:
    """Encode all rows of a sheet, as one array for each slot of the columns."""
    return [slot for column in columns for slot in _slots(Cells(sheet, column.name), column)]


def encoded_rows(sheet: Sheet, columns: Sequence[Column]) -> Array:
    """Encode a sheet as compact rows, a column at a time, and free the cells that it can reread."""
    widths = [column.features()[-1].slot + 1 for column in columns]
    compact = np.empty((sum(widths), len(sheet)), np.float32)
    for column, own in zip(columns, np.split(compact, np.cumsum(widths)), strict=False):
        np.stack(_slots(Cells(sheet, column.name), column), out=own)
        if sheet.reread:
            sheet.release(column.name)
    return compact.T


def screening(cells: Cells, values: Array, scaling: str | None, is_date: bool = False) -> Screening:
    """A column's numbers, ready to be screened for odd ones. Dates are quoted from their cells."""
    sheet, spell = cells.sheet, cells.shown if is_date else None
    marks = None if cells.holds_dates else sheet.dialect.missing
    subject = f"column {cells.name}" if cells.name.isdigit() else f"'{cells.name}'"
    return Screening(subject, values, sheet.name, sheet.place, marks, scaling, spell)


def compact_rows(parts: Sequence[Sequence[Array]]) -> Array:
    """Stack the slots of each file in turn into float32 [rows, slots].

    It goes a block at a time, which stays in the CPU's cache.
    """
    compact = np.empty((sum(len(slots[0]) for slots in parts), len(parts[0])), np.float32)
    own = np.split(compact, np.cumsum([len(slots[0]) for slots in parts]))

    def fill(job: tuple[int, slice]) -> None:
        part, block = job
        own[part][block] = np.array([slot[block] for slot in parts[part]]).T

    jobs = [(part, block) for part in range(len(parts)) for block in blocks(own[part])]
    in_parallel(fill, jobs, len(compact))
    return compact


def in_parallel(work: Callable[[T], R], jobs: Sequence[T], rows: int) -> list[R]:
    """Map `work` over the jobs, on a few threads if the table has many `rows`.

    NumPy and PyArrow release the GIL on large arrays.
    """
    if rows < _THREADED_ROWS:
        return list(map(work, jobs))
    with ThreadPoolExecutor(min(usable_cores(), _THREADS)) as pool:
        contexts = [contextvars.copy_context() for _ in jobs]
        return list(pool.map(lambda context, job: context.run(work, job), contexts, jobs))


def number_slots(cells: Cells, column: NumberColumn, values: Array) -> list[Array]:
    """The slots of a column of numbers, which must fit in float32."""
    with np.errstate(over="ignore"):
        slots = column.slots(values)
    if (huge := np.isinf(slots[0])).any():
        raise UserError(f"{cells.at(int(huge.argmax()))} is too large for float32. Correct it.")
    return slots


def date_slots(column: DateColumn, dates: Dates) -> list[Array]:
    """The slots of a column of dates, computed once for each distinct time."""
    return [slot.take(dates.codes) for slot in column.slots(dates.times)]


def _slots(cells: Cells, column: Column) -> list[Array]:
    """Parse and encode one column, with warnings where it differs from training."""
    if isinstance(column, CategoryColumn):
        codes = level_codes(cells, column)
        cells.sheet.warnings.extend(unseen_warning(cells, codes))
        return column.slots(codes)
    if isinstance(column, TextColumn):
        return word_slots(cells, column)
    usual = assumed_range(column.mean, column.scale)
    if isinstance(column, DateColumn):
        dates = read_dates(cells, column.day_first, column.lenient)
        _report(cells, column, screening(cells, dates.seconds, None, is_date=True), usual)
        return date_slots(column, dates)
    values, _, unit = read_numbers(cells, column.decimal, column.lenient, column.unit)
    if unit and unit_key(unit) != unit_key(column.unit):
        problem = f"'{cells.name}' is in {unit} in {cells.sheet.name}, but in training it "
        if column.unit:
            raise UserError(f"{problem}was in {column.unit}. Convert it.")
        cells.sheet.warnings.append(f"{problem}had no unit. The numbers are taken as they stand.")
    scaling = "robust" if column.curve else "standard"
    _report(cells, column, screening(cells, values, scaling), column.usual or usual)
    return number_slots(cells, column, values)


def _report(cells: Cells, column: NumberColumn | DateColumn, found: Screening, usual: Any) -> None:
    """Warn of values far outside the `usual` range, and of gaps if training had none."""
    cells.sheet.warnings.extend(filter(None, [found.against(*usual)]))
    if not column.flagged and (count := np.count_nonzero(np.isnan(found.values))):
        cells.sheet.warnings.append(
            f"{count:,} row(s) of {cells.sheet.name} have no '{cells.name}', which every training "
            "row had. They get its median."
        )
